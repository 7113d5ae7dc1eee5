"""OpenAI Responses, whose input and output are lists of items."""

from dataclasses import dataclass, field
from typing import Any

from mellow.base.jsontext import Json, JsonPath, mapping, sequence, string
from mellow.base.records import Bill
from mellow.dialects.assembler import Assembler, Fragments
from mellow.dialects.billing import service_tier
from mellow.dialects.conversation import (
    Attachment,
    Conversation,
    Message,
    Part,
    Reasoning,
    Reply,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    arguments_text,
    free_text_arguments,
)
from mellow.dialects.dialect import Dialect, error_message, other_fields
from mellow.dialects.openai_chat import read_tools
from mellow.dialects.openai_chat_reply import content_parts, read_units, read_usage

# For each kind of delta: the type of item that it adds to, and the field.
_DELTAS = {
    "response.output_text.delta": ("message", "content"),
    "response.refusal.delta": ("message", "content"),
    "response.reasoning_text.delta": ("reasoning", "content"),
    "response.reasoning_summary_text.delta": ("reasoning", "summary"),
    "response.function_call_arguments.delta": ("function_call", "arguments"),
    "response.custom_tool_call_input.delta": ("custom_tool_call", "input"),
    "response.mcp_call_arguments.delta": ("mcp_call", "arguments"),
    "response.code_interpreter_call_code.delta": ("code_interpreter_call", "code"),
}
_ADD_TOOLS = ("tool_search_output", "additional_tools")
_ENDINGS = ("completed", "incomplete", "failed", "cancelled")
_NOT_ARGUMENTS = (
    "type", "id", "call_id", "status", "result", "results", "output", "outputs", "error",
)  # fmt: skip
# The usage leaves out what these cost: a container, and another model's tokens.
_TOOLS_WITH_HIDDEN_FEES = ("code_interpreter_call", "image_generation_call")


def read_request(request: Json) -> Conversation:
    messages = []
    if instructions := string(request.get("instructions")):
        messages.append(Message("system", [Text(instructions, ("instructions",))]))
    if isinstance(given := request.get("input"), str):
        messages.append(Message("user", [Text(given, ("input",))]))
    tools = read_tools(request.get("tools"))
    for index, item in enumerate(map(mapping, sequence(given))):
        if item.get("type") in _ADD_TOOLS:
            tools += read_tools(item.get("tools"))
        message = _read_item(item, ("input", index))
        # One turn of the model is several items: its reasoning, its text and each call.
        if messages and messages[-1].role == message.role == "assistant":
            message = Message("assistant", [*messages.pop().parts, *message.parts])
        messages.append(message)
    parameters = other_fields(request, ("model", "instructions", "input", "tools"))
    return Conversation(string(request.get("model")), messages, tools, parameters)


def _read_item(item: Json, path: JsonPath = ()) -> Message:
    kind = string(item.get("type")) or "message"
    if kind == "message":
        parts = list(content_parts(item.get("content"), (*path, "content")))
        return Message(string(item.get("role")), parts)
    if kind == "reasoning":
        text = _paragraphs(item.get("content")) or _paragraphs(item.get("summary"))
        return Message("assistant", [Reasoning(text, other_fields(item, ("content", "summary")))])
    if kind.endswith("_call"):
        return Message("assistant", [_read_call(kind, item)])
    if kind.endswith("_call_output"):
        return Message("tool", _read_output(item, (*path, "output")))
    if kind == "tool_search_output" and item.get("execution") != "server":
        names = ", ".join([tool.name for tool in read_tools(item.get("tools"))])
        return Message("tool", [ToolResult(string(item.get("call_id")) or None, names)])
    return Message(string(item.get("role")) or "assistant", [Attachment(kind, item)])


def _paragraphs(content: Any) -> str:
    return "\n\n".join([part.text for part in content_parts(content) if isinstance(part, Text)])


def _read_call(kind: str, item: Json) -> ToolCall:
    if kind == "custom_tool_call":
        arguments = free_text_arguments(string(item.get("input")))
    elif "arguments" in item or kind == "function_call":
        arguments = arguments_text(item.get("arguments"))
    else:
        arguments = arguments_text(item.get("action") or other_fields(item, _NOT_ARGUMENTS))
    call_id = string(item.get("call_id"))
    # A call_id is what the client answers to, so the provider's own tools mostly have none.
    by_provider = not call_id or _is_in_a_container(item) or item.get("execution") == "server"
    by_provider = by_provider and kind not in ("function_call", "custom_tool_call")
    has_failed = by_provider and bool(item.get("error") or item.get("status") == "failed")
    return ToolCall(
        call_id or string(item.get("id")) or None,
        string(item.get("name")) or kind.removesuffix("_call"),
        arguments,
        run_by_provider=by_provider,
        result=_result_of(item) if by_provider else "",
        has_failed=has_failed,
    )


def _is_in_a_container(call: Json) -> bool:
    return string(mapping(call.get("environment")).get("type")).startswith("container")


def _result_of(call: Json) -> str:
    """What a tool that the provider ran gave back, or its error."""
    if error := call.get("error"):
        fields = mapping(error)
        told = string(fields.get("message")) or _paragraphs(fields.get("content"))
        return told or arguments_text(error)
    if call.get("type") == "image_generation_call":
        return "[image]" if call.get("result") else ""
    if outputs := list(map(mapping, sequence(call.get("outputs")))):
        return "\n".join([string(one.get("logs")) or f"[{one.get('type')}]" for one in outputs])
    return arguments_text(call.get("output") or call.get("results") or None)


def _read_output(item: Json, path: JsonPath) -> list[Part]:
    call_id, output = string(item.get("call_id")) or None, item.get("output")
    parts = list(content_parts(output, path))
    if "image_url" in mapping(output):
        return [ToolResult(call_id, ""), Attachment("image", mapping(output))]
    if not any(isinstance(part, Text) for part in parts):
        files = [p for p in parts if isinstance(p, Attachment) and p.label in ("image", "file")]
        return [ToolResult(call_id, "" if files else arguments_text(output)), *files]
    return [ToolResult(call_id, p.text, path=p.path) if isinstance(p, Text) else p for p in parts]


@dataclass(slots=True)
class _Item:
    fields: Json
    deltas: dict[str, Fragments] = field(default_factory=dict)
    parts: list[Part] | None = None
    """Set once the item is done."""

    def so_far(self) -> list[Part]:
        if self.parts is not None:
            return self.parts
        streamed = {key: fragments.text() for key, fragments in self.deltas.items()}
        return list(_read_item(self.fields | streamed).parts)

    def finish(self, fields: Json) -> "_Item":
        # A compacted history repeats what the user said, and that is no part of the answer.
        is_repeated = fields.get("role") in ("user", "system", "developer")
        self.fields, self.parts = fields, [] if is_repeated else list(_read_item(fields).parts)
        return self


class ResponsesAssembler(Assembler):
    NATURAL_ENDS = ("completed",)

    def __init__(self) -> None:
        super().__init__()
        self._items: list[_Item] = []
        self._by_key: dict[str | int, _Item] = {}
        self._tier: Any = None

    def add_event(self, event: Json) -> None:
        kind = string(event.get("type"))
        if kind in _DELTAS:
            if text := string(event.get("delta")):
                self._fragments(event, *_DELTAS[kind]).append(text)
                self.has_output = True
        elif kind == "response.output_item.added":
            self._open(event, mapping(event.get("item")))
        elif kind == "response.output_item.done":
            fields = mapping(event.get("item"))
            item = self._find(event, fields.get("id"), fields.get("type"))
            (item or self._open(event, fields)).finish(fields)
            self.has_output = True
        elif kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            self._fragments(event, "reasoning", "summary").append("\n\n")
        elif "response" in event or kind.removeprefix("response.") in _ENDINGS:
            self._add_response(mapping(event.get("response")), kind.removeprefix("response."))
        else:
            self.error = self.error or error_message(event)

    def add_whole(self, response: Json) -> None:
        self._add_response(response, "")
        self._add_output(sequence(response.get("output")))

    def _add_response(self, response: Json, event_name: str) -> None:
        self.id = string(response.get("id")) or self.id
        self.model = string(response.get("model")) or self.model
        self.error = self.error or error_message(response)
        self._add_counts(response.get("usage"))
        self._tier = response.get("service_tier") or self._tier
        # A proxy may send response.completed for a response whose status says otherwise.
        endings = [name for name in _ENDINGS if name in (event_name, response.get("status"))]
        if not endings:
            return
        reason = string(mapping(response.get("incomplete_details")).get("reason"))
        self.complete, self.finish_reason = True, reason or endings[-1]
        self.has_ended = True
        self._add_output(sequence(response.get("output")))
        if endings[-1] == "failed":
            self.error = self.error or "The response failed, and the provider gave no reason."
        elif endings[-1] != "completed":
            self.cut_off_by = f"The response is {endings[-1]}{f': {reason}' if reason else ''}."

    def _add_output(self, output: list[Any]) -> None:
        """The final list may be empty or short, so it counts only if it has more to tell."""
        items = self._items
        is_as_long = len(output) == len(items)
        if len(output) > len(items) or (is_as_long and any(item.parts is None for item in items)):
            self._items = [_Item({}).finish(mapping(fields)) for fields in output]

    def _fragments(self, event: Json, kind: str, key: str) -> Fragments:
        item_id = event.get("item_id")
        item = self._find(event, item_id, kind) or self._open(event, {"type": kind, "id": item_id})
        if key not in item.deltas:
            item.deltas[key] = Fragments()
        return item.deltas[key]

    def _open(self, event: Json, fields: Json) -> _Item:
        item = _Item(fields)
        self._items.append(item)
        self.has_output = self.has_output or "name" in fields
        for key in (fields.get("id"), fields.get("call_id"), event.get("output_index")):
            if isinstance(key, str | int):
                self._by_key[key] = item
        return item

    def _find(self, event: Json, item_id: Any, kind: Any) -> _Item | None:
        """Servers leave out the id or the index, change the id, or use one index twice."""
        if item_id and (item := self._by_key.get(string(item_id))):
            return item
        if isinstance(index := event.get("output_index"), int):
            item = self._by_key.get(index)
        else:
            item = self._items[-1] if self._items else None
        return item if item and item.parts is None and item.fields.get("type") == kind else None

    def reply(self) -> Reply:
        blocks = (block for item in self._items for block in sequence(item.fields.get("content")))
        self.refusal = "".join(string(mapping(block).get("refusal")) for block in blocks) or None
        return super().reply()

    def parts(self) -> list[Part]:
        return [part for item in self._items for part in item.so_far()]

    def usage(self) -> Usage:
        return read_usage(self._counts, "input_tokens", "output_tokens")

    def bill(self, usage: Usage) -> Bill:
        counts = self._counts
        given, made = counts.get("input_tokens_details"), counts.get("output_tokens_details")
        web_searches = file_searches = 0
        has_fees = False
        for item in self._items:
            kind = item.fields.get("type")
            if kind == "web_search_call":
                # Opening a page, or looking in one, is free.
                if mapping(item.fields.get("action")).get("type", "search") == "search":
                    web_searches += 1
            elif kind == "file_search_call":
                file_searches += 1
            elif kind in _TOOLS_WITH_HIDDEN_FEES or _is_in_a_container(item.fields):
                has_fees = True
        units = read_units(usage, given, made)
        units |= {"web_searches": web_searches, "storage_searches": file_searches}
        return Bill(self.model, units, service_tier(self._tier), is_partial=has_fees)


DIALECT = Dialect(
    "OpenAI Responses",
    r"/responses(?:/compact)?",
    read_request,
    ResponsesAssembler,
    keeps_history=True,
)
