"""OpenAI Responses."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mellow.base.jsontext import Json, JsonPath, mapping, sequence, string
from mellow.base.records import Bill
from mellow.base.units import SECOND, now
from mellow.dialects.assembler import Assembler, Fragments
from mellow.dialects.billing import service_tier
from mellow.dialects.chat_api import ChatApi
from mellow.dialects.conversation import (
    COMPACTION,
    Attachment,
    Conversation,
    Media,
    Message,
    Part,
    Reasoning,
    Reply,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    arguments_text,
    other_fields,
    token_count,
)
from mellow.dialects.dialect import DeclaredTool, Dialect, StandardPath
from mellow.dialects.editing import (
    HeldRequest,
    ReplyEditor,
    ResponseBody,
    as_event_stream,
    as_json_lines,
    index_for_text,
    objects_in,
    random_id,
)
from mellow.dialects.errors import error_message
from mellow.dialects.openai_chat import (
    content_parts,
    declared_tool,
    free_text_arguments,
    free_text_input,
    is_forced_choice,
    read_media,
    read_tools,
    read_units,
    read_usage,
)
from mellow.dialects.responses_requests import ResponsesApi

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
_ITEMS_THAT_ADD_TOOLS = ("tool_search_output", "additional_tools")
_COMPACTIONS = ("compaction", "compaction_summary")
_FINAL_STATUSES = ("completed", "incomplete", "failed", "cancelled")
_UNFINISHED_STATUSES = ("queued", "in_progress")
_NOT_ARGUMENTS = (
    "type", "id", "call_id", "status", "result", "results", "output", "outputs", "error",
)  # fmt: skip
# The usage leaves out what these cost: a container, and another model's tokens.
_TOOLS_WITH_HIDDEN_FEES = ("code_interpreter_call", "image_generation_call")
# Tools that OpenAI defines and the client runs: how their items' ids start, and the field that
# holds the arguments. With no field, the arguments are the item's own fields.
_BUILT_IN_CALLS = {
    "shell": ("sh", "action"),
    "local_shell": ("lsh", "action"),
    "apply_patch": ("apc", None),
}


class OpenAIResponses(Dialect):
    """The input and the output are lists of items, and the provider may keep the history."""

    name = "OpenAI Responses"
    path_pattern = r"/responses(?:/compact)?"
    history_key = "input"
    content_key = "content"
    system_keys = ("instructions",)
    tools_path = ("tools",)
    schema_keys = ("parameters",)
    argument_keys = ("arguments", "input")
    id_keys = ("id", "call_id")
    bookkeeping_keys = ("internal_chat_message_metadata_passthrough",)  # Codex's turn id
    signature_keys = ("encrypted_content", "signature")
    usage_keys = ("usage", "timings")
    cache_marker_key = "cache_control"  # Proxies pass it on to Anthropic.
    prompt_keys = ("prompt",)
    transport_keys = ("stream", "stream_options", "previous_response_id", "conversation")
    continuation_key = "previous_response_id"
    continuation_url = "/responses"
    conversation_key = "conversation"
    conversations_url = "/conversations"
    standard_paths = (StandardPath("openai", r"/responses$", "/v1"),)

    @property
    def chat_api(self) -> ChatApi:
        return RESPONSES_API

    def read_request(self, request: Json) -> Conversation:
        messages = []
        instructions = string(request.get("instructions"))
        if instructions:
            messages.append(Message("system", [Text(instructions, ("instructions",))]))
        given = request.get("input")
        if isinstance(given, str):
            messages.append(Message("user", [Text(given, ("input",))]))
        tools = read_tools(request.get("tools"))
        for index, item in enumerate(map(mapping, sequence(given))):
            if item.get("type") in _ITEMS_THAT_ADD_TOOLS:
                tools += read_tools(item.get("tools"))
            message = _read_item(item, ("input", index))
            # One turn of the model is several items: its reasoning, its text and each call.
            if messages and messages[-1].role == message.role == "assistant":
                message = Message("assistant", [*messages.pop().parts, *message.parts])
            messages.append(message)
        parameters = other_fields(request, ("model", "instructions", "input", "tools"))
        return Conversation(string(request.get("model")), messages, tools, parameters)

    def token_limit(self, request: Json) -> int | None:
        return token_count(request.get("max_output_tokens")) or None

    def forces_tool_call(self, request: Json) -> bool:
        return is_forced_choice(request.get("tool_choice"))

    def role_of(self, item: Any) -> str:
        fields = mapping(item)
        return string(fields.get("role") or fields.get("type"))

    def declared_tools(self, request: Json) -> list[DeclaredTool]:
        return [declared_tool(tool) for tool in self.tool_list(request)]

    def write_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def write_system_prompt(self, text: str) -> Json | None:
        return None

    def assembler(self) -> Assembler:
        return ResponsesAssembler()

    def reply_editor(self, request: HeldRequest, response: ResponseBody | None) -> ReplyEditor:
        return ResponsesEditor(request, response)


RESPONSES_API = ResponsesApi()
DIALECT = OpenAIResponses()


def _read_item(item: Json, path: JsonPath = ()) -> Message:
    """One item of the input or the output, as a message."""
    kind = string(item.get("type")) or "message"
    if kind == "message":
        parts = list(content_parts(item.get("content"), (*path, "content")))
        return Message(string(item.get("role")), parts)
    if kind == "reasoning":
        text = _paragraphs(item.get("content")) or _paragraphs(item.get("summary"))
        return Message("assistant", [Reasoning(text, item)])
    if kind.endswith("_call"):
        return Message("assistant", [_read_call(kind, item), *_images_made_by(item)])
    if kind.endswith("_call_output"):
        return Message("tool", _read_output(item, (*path, "output")))
    if kind == "tool_search_output" and item.get("execution") != "server":
        names = ", ".join([tool.name for tool in read_tools(item.get("tools"))])
        return Message("tool", [ToolResult(string(item.get("call_id")) or None, names)])
    if kind in _COMPACTIONS:
        return Message("assistant", [Attachment(COMPACTION, item)])
    names = ", ".join([string(mapping(tool).get("name")) for tool in sequence(item.get("tools"))])
    text = string(item.get("error")) or names
    return Message(string(item.get("role")) or "assistant", [Attachment(kind, item, text=text)])


def _images_made_by(call: Json) -> list[Attachment]:
    """The images that a tool of the provider's gave back."""
    if call.get("type") == "image_generation_call" and string(call.get("result")):
        media_type = f"image/{string(call.get('output_format')) or 'png'}"
        return [Attachment("image", media=Media(media_type, encoded=call["result"]))]
    outputs = map(mapping, sequence(call.get("outputs")))
    return [Attachment("image", media=read_media(one)) for one in outputs if "url" in one]


def _paragraphs(content: Any) -> str:
    return "\n\n".join([part.text for part in content_parts(content) if isinstance(part, Text)])


def _read_call(kind: str, item: Json) -> ToolCall:
    """Any item whose type ends in `_call`."""
    if kind == "custom_tool_call":
        arguments = free_text_arguments(string(item.get("input")))
    elif "arguments" in item or kind == "function_call":
        arguments = arguments_text(item.get("arguments"))
    else:
        action = other_fields(mapping(item.get("action")), ("sources",)) or item.get("action")
        arguments = arguments_text(action or other_fields(item, _NOT_ARGUMENTS))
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
    error = call.get("error")
    if error:
        fields = mapping(error)
        message = string(fields.get("message")) or _paragraphs(fields.get("content"))
        return message or arguments_text(error)
    if call.get("type") == "image_generation_call":
        return string(call.get("revised_prompt"))
    outputs = list(map(mapping, sequence(call.get("outputs"))))
    if outputs:
        return "\n".join([one["logs"] for one in outputs if string(one.get("logs"))])
    sources = map(mapping, sequence(mapping(call.get("action")).get("sources")))
    urls = "\n".join([string(source.get("url") or source.get("name")) for source in sources])
    if urls and not call.get("results"):
        return urls
    return arguments_text(call.get("output") or call.get("results") or None)


def _read_output(item: Json, path: JsonPath) -> list[Part]:
    """Any item whose type ends in `_call_output`."""
    call_id = string(item.get("call_id")) or None
    output = item.get("output")
    parts = list(content_parts(output, path))
    if isinstance(output, dict) and "image_url" in output:
        return [ToolResult(call_id, ""), Attachment("image", output, read_media(output))]
    if not any(isinstance(part, Text) for part in parts):
        files = [p for p in parts if isinstance(p, Attachment) and p.label in ("image", "file")]
        if files:
            return [ToolResult(call_id, ""), *files]
        return [ToolResult(call_id, arguments_text(output))]
    return [ToolResult(call_id, p.text, path=p.path) if isinstance(p, Text) else p for p in parts]


@dataclass(slots=True)
class _OpenItem:
    """An output item, which may still be streaming."""

    fields: Json
    deltas: dict[str, Fragments] = field(default_factory=dict)
    parts: list[Part] | None = None
    """Set once the item is done."""

    def so_far(self) -> list[Part]:
        if self.parts is not None:
            return self.parts
        streamed = {key: fragments.text() for key, fragments in self.deltas.items()}
        return list(_read_item(self.fields | streamed).parts)

    def finish(self, fields: Json) -> "_OpenItem":
        # A compacted history repeats what the user said, and that is no part of the answer.
        is_repeated = fields.get("role") in ("user", "system", "developer")
        self.fields = fields
        self.parts = [] if is_repeated else list(_read_item(fields).parts)
        return self


class ResponsesAssembler(Assembler):
    """Reads a response item by item."""

    NATURAL_ENDS = ("completed",)

    def __init__(self) -> None:
        super().__init__()
        self._items: list[_OpenItem] = []
        self._by_key: dict[str | int, _OpenItem] = {}
        self._tier: Any = None
        self._status = ""
        self._is_background = False

    def add_event(self, event: Json) -> None:
        kind = string(event.get("type"))
        if kind in _DELTAS:
            text = string(event.get("delta"))
            if text:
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
        elif "response" in event or kind.removeprefix("response.") in _FINAL_STATUSES:
            self._add_response(mapping(event.get("response")), kind.removeprefix("response."))
        else:
            self.error = self.error or error_message(event)

    def add_whole(self, response: Json) -> None:
        self._add_response(response, "")
        self._add_output(sequence(response.get("output")))
        if self._status in _UNFINISHED_STATUSES:
            self.finish_reason = self._status

    def _add_response(self, response: Json, event_name: str) -> None:
        self.id = string(response.get("id")) or self.id
        self.model = string(response.get("model")) or self.model
        self.error = self.error or error_message(response)
        self.add_usage_report(response.get("usage"))
        self._tier = response.get("service_tier") or self._tier
        self._status = string(response.get("status")) or self._status
        self._is_background = self._is_background or response.get("background") is True
        # A proxy may send response.completed for a response whose status says otherwise.
        endings = [name for name in _FINAL_STATUSES if name in (event_name, response.get("status"))]
        if not endings:
            return
        reason = string(mapping(response.get("incomplete_details")).get("reason"))
        self.complete = True
        self.finish_reason = reason or endings[-1]
        self.has_ended = True
        self._add_output(sequence(response.get("output")))
        if endings[-1] == "failed":
            self.error = self.error or "The response failed, and the provider gave no reason."
        elif endings[-1] != "completed" and reason not in (*self.TOKEN_LIMITS, *self.FILTERS):
            detail = f": {reason}" if reason else ""
            self.cut_off_by = f"The response is {endings[-1]}{detail}."

    def _add_output(self, output: list[Any]) -> None:
        """Takes in the final list of items, unless the stream gave more. It may be short."""
        items = self._items
        is_as_long = len(output) == len(items)
        if len(output) > len(items) or (is_as_long and any(item.parts is None for item in items)):
            self._items = [_OpenItem({}).finish(mapping(fields)) for fields in output]

    def _fragments(self, event: Json, kind: str, key: str) -> Fragments:
        item_id = event.get("item_id")
        item = self._find(event, item_id, kind) or self._open(event, {"type": kind, "id": item_id})
        if key not in item.deltas:
            item.deltas[key] = Fragments()
        return item.deltas[key]

    def _open(self, event: Json, fields: Json) -> _OpenItem:
        item = _OpenItem(fields)
        self._items.append(item)
        self.has_output = self.has_output or "name" in fields
        for key in (fields.get("id"), fields.get("call_id"), event.get("output_index")):
            if isinstance(key, str | int):
                self._by_key[key] = item
        return item

    def _find(self, event: Json, item_id: Any, kind: Any) -> _OpenItem | None:
        """The item that an event belongs to.

        Servers leave out the id or the index, change the id, or use one index twice.
        """
        item = self._by_key.get(string(item_id)) if item_id else None
        if item:
            return item
        index = event.get("output_index")
        if isinstance(index, int):
            item = self._by_key.get(index)
        else:
            item = self._items[-1] if self._items else None
        if item and item.parts is None and item.fields.get("type") == kind:
            return item
        return None

    def reply(self, usage: Usage | None = None) -> Reply:
        blocks = (block for item in self._items for block in sequence(item.fields.get("content")))
        self.refusal = "".join(string(mapping(block).get("refusal")) for block in blocks) or None
        reply = super().reply(usage)
        is_queued = self.finish_reason in _UNFINISHED_STATUSES
        reply.is_in_background = is_queued or (self._is_background and not self.has_ended)
        return reply

    def parts(self) -> list[Part]:
        return [part for item in self._items for part in item.so_far()]

    def usage(self) -> Usage:
        return read_usage(self.usage_report, "input_tokens", "output_tokens")

    def bill(self, usage: Usage) -> Bill:
        counts = self.usage_report
        input_details = counts.get("input_tokens_details")
        output_details = counts.get("output_tokens_details")
        web_searches = 0
        file_searches = 0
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
        units = read_units(usage, input_details, output_details)
        units |= {"web_searches": web_searches, "storage_searches": file_searches}
        return Bill(self.model, units, service_tier(self._tier), is_partial=has_fees)


class _EditedItem(NamedTuple):
    """An output item in the editor."""

    fields: Json
    events: list[Json]
    """Those that streamed it. Empty if it is new, changed or was not streamed."""


class ResponsesEditor(ReplyEditor):
    """Edits a response as a list of output items, and streams a changed item anew."""

    def __init__(self, request: HeldRequest, response: ResponseBody | None = None) -> None:
        super().__init__(request, response)
        responses = self.events
        if self.is_streamed:
            responses = [mapping(event["response"]) for event in self.events if "response" in event]
        self._response = dict(responses[-1]) if responses else {}
        self._items = self._streamed_items()
        # The final list may be empty, and some servers send nothing else.
        output = objects_in(self._response.get("output"))
        if len(output) > len(self._items):
            self._items = [_EditedItem(fields, []) for fields in output]
        elif len(output) == len(self._items):
            self._items = [
                _EditedItem(final, item.events)
                for final, item in zip(output, self._items, strict=True)
            ]

    def _streamed_items(self) -> list[_EditedItem]:
        items = []
        open_items: dict[str, list[Json]] = {}
        for event in self.events:
            index = str(event.get("output_index"))
            if "output_index" in event:
                open_items.setdefault(index, []).append(event)
            if event.get("type") == "response.output_item.done":
                items.append(_EditedItem(mapping(event.get("item")), open_items.pop(index, [])))
        return sorted(items, key=_output_index)

    def blank(self) -> ResponseBody:
        reply: Json = {
            "id": self.request.reply_id,
            "object": "response",
            "model": self.request.model,
        }
        reply |= {"created_at": now() // SECOND, "status": "in_progress", "output": []}
        reply |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        if self.request.body.get("stream"):
            return as_event_stream([{"type": "response.created", "response": reply}])
        return as_json_lines([reply])

    def _calls(self) -> list[int]:
        """The indexes of the items that are calls for the client to run."""
        read = (_read_item(item.fields) for item in self._items)
        return [at for at, message in enumerate(read) if message.tool_calls]

    def set_text(self, text: str) -> None:
        indexes = [
            at for at, item in enumerate(self._items) if item.fields.get("type") == "message"
        ]
        at = index_for_text(indexes, self._calls(), len(self._items))
        message: Json = {"type": "message", "id": random_id("msg"), "role": "assistant"}
        if indexes:
            message |= self._items[indexes[-1]].fields
        for position in reversed(indexes):
            del self._items[position]
        if text:
            part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
            self._items.insert(
                at, _EditedItem(message | {"content": [part], "status": "completed"}, [])
            )

    def set_call(self, index: int, call: ToolCall | None) -> None:
        at = [*self._calls(), len(self._items)][index]
        old = self._items.pop(at).fields if at < len(self._items) else None
        if call is None:
            return
        if old and _read_item(old).tool_calls[0].name == call.name:
            item = old
        else:
            item = self._new_call(call)
        self._items.insert(
            at, _EditedItem(_with_arguments(item, call) | {"status": "completed"}, [])
        )

    def _new_call(self, call: ToolCall) -> Json:
        """An item of the type that the request gives this tool."""
        item = {
            "type": "function_call",
            "id": random_id("fc"),
            "call_id": call.id,
            "name": call.name,
        }
        holders = [self.request.body, *objects_in(self.request.body.get("input"))]
        for group in (tool for holder in holders for tool in objects_in(holder.get("tools"))):
            for tool in objects_in(group.get("tools")) or [group]:
                if tool.get("type") == call.name and call.name in _BUILT_IN_CALLS:
                    item_id = random_id(_BUILT_IN_CALLS[call.name][0])
                    return {"type": f"{call.name}_call", "id": item_id, "call_id": call.id}
                if tool.get("name") != call.name:
                    continue
                if tool.get("type") == "custom":
                    item |= {"type": "custom_tool_call", "id": random_id("ctc")}
                if group.get("type") == "namespace":
                    item["namespace"] = group.get("name")
                return item
        return item

    def finish(self) -> None:
        response = self._response | {"status": "completed", "incomplete_details": None}
        response["output"] = [item.fields for item in self._items]
        response.pop("output_text", None)
        if not self.is_streamed:
            self.events = [response]
            return
        openings = ("response.created", "response.queued", "response.in_progress")
        events = [event for event in self.events if event.get("type") in openings]
        for index, item in enumerate(self._items):
            streamed = item.events or _item_events(item.fields)
            events += [event | {"output_index": index} for event in streamed]
        events.append({"type": "response.completed", "response": response})
        self.events = [event | {"sequence_number": n} for n, event in enumerate(events)]


def _output_index(item: _EditedItem) -> int:
    if item.events and isinstance(item.events[0]["output_index"], int):
        return item.events[0]["output_index"]
    return 0


def _with_arguments(item: Json, call: ToolCall) -> Json:
    """Puts the arguments where `_read_call` reads them from."""
    arguments = call.parsed_arguments() or {}
    if item["type"] == "custom_tool_call":
        return item | {"input": free_text_input(call)}
    if item["type"] == "function_call" or isinstance(item.get("arguments"), str):
        return item | {"arguments": call.arguments}
    if "arguments" in item:
        return item | {"arguments": arguments}
    _, field = _BUILT_IN_CALLS.get(call.name, (None, None))
    if field or item.get("action"):
        return item | {"action": arguments}
    return arguments | {key: item[key] for key in ("type", "id", "call_id") if key in item}


def _item_events(item: Json) -> Iterator[Json]:
    """The events that stream one item."""
    added = "response.output_item.added"
    position: Json = {"item_id": item.get("id")}
    if item.get("type") == "message":
        yield {"type": added, "item": item | {"content": [], "status": "in_progress"}}
        for index, part in enumerate(objects_in(item.get("content"))):
            yield from (one | position | {"content_index": index} for one in _part_events(part))
    elif item.get("type") == "function_call":
        kind = "response.function_call_arguments"
        arguments = item.get("arguments")
        yield {"type": added, "item": item | {"arguments": "", "status": "in_progress"}}
        yield {"type": f"{kind}.delta", "delta": arguments} | position
        yield {"type": f"{kind}.done", "arguments": arguments, "name": item.get("name")} | position
    elif item.get("type") == "custom_tool_call":
        kind = "response.custom_tool_call_input"
        yield {"type": added, "item": item | {"input": "", "status": "in_progress"}}
        yield {"type": f"{kind}.delta", "delta": item.get("input")} | position
        yield {"type": f"{kind}.done", "input": item.get("input")} | position
    else:
        yield {"type": added, "item": item}
    yield {"type": "response.output_item.done", "item": item}


def _part_events(part: Json) -> Iterator[Json]:
    """The events that stream one part of a message."""
    if "text" in part:
        yield {"type": "response.content_part.added", "part": part | {"text": ""}}
        yield {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []}
        yield {"type": "response.output_text.done", "text": part["text"], "logprobs": []}
    else:
        yield {"type": "response.content_part.added", "part": part}
    yield {"type": "response.content_part.done", "part": part}
