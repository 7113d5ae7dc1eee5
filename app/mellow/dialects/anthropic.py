"""Anthropic Messages, on Anthropic's own API, on Vertex and on Bedrock."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from mellow.base import jsontext
from mellow.base.jsontext import Json, JsonPath, mapping, sequence, string
from mellow.base.records import Bill
from mellow.dialects.assembler import Assembler, Fragments
from mellow.dialects.billing import service_tier, token_units
from mellow.dialects.chat_api import ChatApi
from mellow.dialects.conversation import (
    COMPACTION,
    Attachment,
    Citation,
    Conversation,
    Media,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    add_result,
    arguments_text,
    holds_only_results,
    other_fields,
    token_count,
    token_sum,
)
from mellow.dialects.dialect import DeclaredTool, Dialect, ProviderApi, StandardPath, invoke_path
from mellow.dialects.editing import (
    HeldRequest,
    ReplyEditor,
    ResponseBody,
    as_event_stream,
    as_json_lines,
    index_for_text,
    object_at,
    objects_in,
    random_id,
)
from mellow.dialects.errors import error_message

# The API refuses a request without a limit.
_DEFAULT_MAX_TOKENS = 4096
_DELTA_FIELDS = {
    "text": "text",
    "thinking": "thinking",
    "signature": "signature",
    "partial_json": "input",
}
_RESULT_KEYS = (
    "error_code", "error_message", "text", "stdout", "stderr", "content", "lines",
    "tool_references", "tool_name",
)  # fmt: skip
_DEEPEST_RESULT = 4


class MessagesApi(ChatApi):
    """Writes an agent's requests to Anthropic."""

    path = "/v1/messages"
    history_key = "messages"

    def write_request(self, conversation: Conversation) -> Json:
        # Thinking counts toward the limit, and the API refuses a budget that is not below it.
        thinking = mapping(conversation.parameters.get("thinking"))
        limit = _DEFAULT_MAX_TOKENS + (token_count(thinking.get("budget_tokens")) or 0)
        request: Json = {"model": conversation.model, "max_tokens": limit, "stream": True}
        system = [m.text for m in conversation.messages if m.role == "system"]
        if system:
            request["system"] = "\n\n".join(system)
        messages: list[Json] = []
        for message in conversation.messages:
            role = "assistant" if message.role == "assistant" else "user"
            blocks = list(filter(None, map(_write_block, message.parts)))
            if message.role == "system" or not blocks:
                continue
            # The results of parallel calls must share one message.
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            else:
                messages.append({"role": role, "content": blocks})
        request["messages"] = messages
        if conversation.tools:
            request["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
                for tool in conversation.tools
            ]
        return request | conversation.parameters


class AnthropicMessages(Dialect):
    """Messages hold lists of typed blocks, and the system prompt stands apart from them."""

    name = "Anthropic Messages"
    path_pattern = (
        # OpenAI's threads have messages too. Vertex names the model in the path.
        r"^(?!.*/threads/).*/messages"
        r"|/anthropic/models/(?!count-tokens)([^/:]+)(?::|%3[Aa])(?:streamR|r)awPredict|"
        + invoke_path(r"anthropic\.")
    )
    history_key = "messages"
    content_key = "content"
    system_keys = ("system",)
    tools_path = ("tools",)
    schema_keys = ("input_schema",)
    argument_keys = ("input",)
    id_keys = ("id", "tool_use_id")
    signature_keys = ("signature", "encrypted_content")
    usage_keys = ("usage", "timings")
    cache_marker_key = "cache_control"
    settings_cached_with_messages = ("tool_choice", "thinking")
    standard_paths = (StandardPath("anthropic", r"/messages$", "/v1"),)
    provider_api = ProviderApi(
        "anthropic",
        models_path="/v1/models?limit=1000",
        key_header="x-api-key",
        headers=(("anthropic-version", "2023-06-01"),),
        chat=MessagesApi(),
    )

    def read_request(self, request: Json) -> Conversation:
        messages = []
        system = _read_content(request.get("system"), ("system",))
        if system:
            messages.append(Message("system", system))
        for index, message in enumerate(map(mapping, sequence(request.get("messages")))):
            parts = _read_content(message.get("content"), ("messages", index, "content"))
            role = "tool" if holds_only_results(parts) else string(message.get("role"))
            messages.append(Message(role, parts))
        tools = [
            ToolSpec(
                string(t.get("name")), string(t.get("description")), mapping(t.get("input_schema"))
            )
            for t in map(mapping, sequence(request.get("tools")))
        ]
        parameters = other_fields(request, ("model", "system", "messages", "tools"))
        return Conversation(string(request.get("model")), messages, tools, parameters)

    def token_limit(self, request: Json) -> int | None:
        return token_count(request.get("max_tokens")) or None

    def forces_tool_call(self, request: Json) -> bool:
        return mapping(request.get("tool_choice")).get("type") in ("any", "tool")

    def declared_tools(self, request: Json) -> list[DeclaredTool]:
        declared = []
        for tool in self.tool_list(request):
            fields = mapping(tool)
            name = string(fields.get("name") or fields.get("type"))
            declared.append(DeclaredTool(name, tool, is_deferred=bool(fields.get("defer_loading"))))
        return declared

    def write_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def write_system_prompt(self, text: str) -> Json | None:
        return {"system": text}

    def success_flag(self, result: ToolResult) -> tuple[JsonPath, Any] | None:
        block_path = result.path[:4]  # messages[i].content[j]
        return (*block_path, "is_error"), False

    def assembler(self) -> Assembler:
        return MessagesAssembler()

    def reply_editor(self, request: HeldRequest, response: ResponseBody | None) -> ReplyEditor:
        return MessagesEditor(request, response)


DIALECT = AnthropicMessages()


def _read_content(content: Any, path: JsonPath) -> list[Part]:
    """The parts of a message's content, which is a string or a list of blocks."""
    if isinstance(content, str):
        return [Text(content, path)]
    parts: list[Part] = []
    for index, block in enumerate(map(mapping, sequence(content))):
        if block.get("type") == "tool_result":
            parts += _read_result(block, (*path, index, "content"))
        elif "tool_use_id" in block:
            _add_server_result(parts, block)
        else:
            parts.append(_read_block(block, (*path, index)))
    return parts


def _read_result(block: Json, path: JsonPath) -> Iterator[Part]:
    """A tool_result block, as one ToolResult for each text in it, and any attachments."""
    call_id = string(block.get("tool_use_id")) or None
    failed = block.get("is_error") is True
    content = block.get("content")
    blocks = enumerate(map(mapping, sequence(content)))
    parts = [_read_block(inner, (*path, index)) for index, inner in blocks]
    if parts and not any(isinstance(part, Text) for part in parts):
        yield ToolResult(call_id, "", is_error=failed)
    for part in parts or [Text(string(content), path)]:
        if isinstance(part, Text):
            yield ToolResult(call_id, part.text, is_error=failed, path=part.path)
        else:
            yield part


def _read_block(block: Json, path: JsonPath = ()) -> Part:
    kind = string(block.get("type"))
    if kind == "text":
        citations = [_read_citation(mapping(one)) for one in sequence(block.get("citations"))]
        return Text(string(block.get("text")), (*path, "text"), citations)
    if kind in ("thinking", "redacted_thinking"):
        return Reasoning(string(block.get("thinking")), other_fields(block, ("thinking",)))
    if kind.endswith("tool_use"):
        return ToolCall(
            string(block.get("id")) or None,
            string(block.get("name")),
            arguments_text(block.get("input")),
            extra=other_fields(block, ("id", "name", "input")) if kind != "tool_use" else {},
            run_by_provider=kind != "tool_use",
        )
    if kind == "compaction":
        return Attachment(COMPACTION, block, text=string(block.get("content")))
    if kind == "search_result":
        return Attachment(kind, block, text=_result_text(block))
    return Attachment(kind or "data", block, _read_media(block), string(block.get("tool_name")))


def _read_citation(citation: Json) -> Citation:
    title = string(citation.get("title") or citation.get("document_title"))
    index = token_count(citation.get("document_index"))
    if not title and index is not None:
        title = f"document {index + 1}"
    url = string(citation.get("url") or citation.get("source"))
    return Citation(title, url, string(citation.get("cited_text")))


def _read_media(block: Json) -> Media | None:
    source = mapping(block.get("source")) or block
    media_type = string(source.get("media_type"))
    name = string(block.get("title"))
    data = string(source.get("data"))
    if source.get("type") == "text":
        return Media.of_text(data, media_type, name)
    url = string(source.get("url") or source.get("file_id"))
    return Media(media_type, name, url, data) if data or url else None


def _write_block(part: Part) -> Json | None:
    """A part as a content block. None for one that the API would refuse."""
    match part:
        # The API refuses a blank text.
        case Text(text=text) if text.strip():
            return {"type": "text", "text": text}
        case Reasoning(extra={"type": "thinking"}):
            return {"type": "thinking", "thinking": part.text} | part.extra
        case Reasoning(extra={"type": "redacted_thinking"}):
            return part.extra
        case ToolCall():
            call = {"id": part.id, "name": part.name, "input": part.parsed_arguments() or {}}
            if part.run_by_provider:
                call |= part.extra
            return {"type": "tool_use"} | call
        case ToolResult():
            result: Json = {
                "type": "tool_result",
                "tool_use_id": part.call_id,
                "content": part.text,
            }
            if part.is_error:
                result["is_error"] = True
            return result
        case Attachment():
            return part.block
    return None


@dataclass(slots=True)
class _OpenBlock:
    """A content block that is still being streamed."""

    start: Json
    deltas: defaultdict[str, Fragments] = field(default_factory=lambda: defaultdict(Fragments))
    citations: list[Any] = field(default_factory=list)

    def so_far(self) -> Json:
        joined = {key: deltas.text() for key, deltas in self.deltas.items()}
        block = self.start | {k: string(self.start.get(k)) + v for k, v in joined.items() if v}
        if self.citations:
            block["citations"] = [*sequence(block.get("citations")), *self.citations]
        return block


class MessagesAssembler(Assembler):
    """Reads a response block by block."""

    # Servers that imitate this API may pass on OpenAI's words.
    NATURAL_ENDS = ("end_turn", "stop_sequence", "tool_use", "stop", "tool_calls")
    PAUSES = ("pause_turn", "compaction")

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[_OpenBlock] = []
        self._by_index: dict[int | None, _OpenBlock] = {}

    def add_event(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._add_delta(token_count(event.get("index")), mapping(event.get("delta")))
            case "content_block_start":
                self._open(token_count(event.get("index")), mapping(event.get("content_block")))
            case "message_start":
                self.add_whole(mapping(event.get("message")))
            case "message_delta":
                self._add_ending(mapping(event.get("delta")) | {"usage": event.get("usage")})
            case "message_stop":
                self.complete = True
                self.has_ended = True
            case _:
                self.error = self.error or error_message(event)

    def add_whole(self, response: Json) -> None:
        self.model = string(response.get("model")) or self.model
        self.error = self.error or error_message(response)
        for index, block in enumerate(sequence(response.get("content"))):
            self._open(index, mapping(block))
        self._add_ending(response)

    def _add_ending(self, fields: Json) -> None:
        self.add_usage_report(fields.get("usage"))
        reason = string(fields.get("stop_reason"))
        if reason:
            self.finish_reason = reason
            self.complete = True
        if reason == "refusal":
            details = mapping(fields.get("stop_details"))
            self.refusal = string(details.get("explanation") or details.get("category")) or None
        elif reason == "schema_enforcement_failed":
            self.error = self.error or "The model's output does not match the schema it was given."
        elif reason == "server_timeout":
            self.cut_off_by = "The provider ran out of time before the model finished."

    def _open(self, index: int | None, start: Json) -> _OpenBlock:
        block = self._by_index[index] = _OpenBlock(start)
        self._blocks.append(block)
        self.has_output = self.has_output or "name" in start
        if start.get("type") == "fallback":
            self.model = string(mapping(start.get("to")).get("model")) or self.model
        return block

    def _add_delta(self, index: int | None, delta: Json) -> None:
        block = self._by_index.get(index)
        if block is None:
            block = self._open(index, {"type": "thinking" if "thinking" in delta else "text"})
        if delta.get("type") == "compaction_delta":  # It holds the whole block, and no fragment.
            block.start = block.start | other_fields(delta, ("type",))
        elif "citation" in delta:
            block.citations.append(delta["citation"])
        for name, key in _DELTA_FIELDS.items():
            if name in delta and string(delta[name]):
                block.deltas[key].append(delta[name])
                self.has_output = True

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        for block in self._blocks:
            if "tool_use_id" in block.start:
                _add_server_result(parts, block.start)
            else:
                parts.append(_read_block(block.so_far()))
        return parts

    def _is_whole(self, last_call: ToolCall) -> bool:
        # Unless it was streamed, a cut-off input arrives as an object that only looks whole.
        last = self._blocks[-1]
        if last.start.get("type") == "tool_use" and not last.deltas.get("input"):
            return False
        return super()._is_whole(last_call)

    def usage(self) -> Usage:
        # Summarising a long context is paid for, but left out of the totals.
        return _read_usage(self.usage_report, *self._iterations("compaction"))

    def bill(self, usage: Usage) -> Bill:
        counts = self.usage_report
        tier = service_tier(counts.get("service_tier"))
        if counts.get("speed") == "fast":
            tier["speed"] = "fast"
        if counts.get("inference_geo") == "us":
            tier["inference_geo"] = "us"
        extras = [
            Bill(string(step.get("model")) or None, _read_units(step, _read_usage(step)), tier)
            for step in self._iterations("compaction")
        ]
        units = _read_units(counts, _read_usage(counts) if extras else usage)
        extras += [
            Bill(string(step.get("model")) or None, _read_units(step, _read_usage(step)), {})
            for step in self._iterations("advisor_message")
        ]
        # A model that declined, and was replaced by another, may be charged for as well.
        has_fallback = bool(self._iterations("fallback_message"))
        return Bill(self.model, units, tier, None, has_fallback, extras)

    def _iterations(self, kind: str) -> list[Json]:
        """The usage reports of the provider's own extra steps of one kind."""
        steps = map(mapping, sequence(self.usage_report.get("iterations")))
        return [step for step in steps if step.get("type") == kind]


def _read_usage(*reports: Json) -> Usage:
    """The sum of some usage reports."""
    fresh, cached, written, output = (
        token_sum(*(token_count(report.get(f"{name}_tokens")) for report in reports))
        for name in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    thinking = mapping(reports[0].get("output_tokens_details")).get("thinking_tokens")
    # Unlike other providers' counts of input, these three do not overlap.
    input_tokens = token_sum(fresh, cached, written)
    return Usage(input_tokens, output, cached, token_count(thinking), written)


def _read_units(report: Json, usage: Usage) -> dict[str, int | None]:
    """The units that a usage report is charged for."""
    writes = mapping(report.get("cache_creation"))
    tools = mapping(report.get("server_tool_use"))
    return token_units(usage) | {
        "cache_write_1h_tokens": token_count(writes.get("ephemeral_1h_input_tokens")),
        "web_searches": token_count(tools.get("web_search_requests")),
    }


def _add_server_result(parts: list[Part], block: Json) -> None:
    """Adds a server tool's result, which stays whole, and copies its text to its call."""
    content = block.get("content")
    fields = mapping(content)
    text = _result_text(content)
    has_failed = block.get("is_error") is True or string(fields.get("type")).endswith("_error")
    is_copied = add_result(parts, string(block.get("tool_use_id")), text, has_failed)
    label = string(block.get("type")) or "data"
    parts.append(Attachment(label, block, text=text, repeats_result=is_copied))
    # Files that its code wrote, or a document that it fetched.
    inner = fields.get("content") or content
    for file in map(mapping, sequence(inner) or [inner]):
        media = _read_media(file)
        if media and ("source" in file or "file_id" in file) and not _is_plain_text(file):
            parts.append(Attachment("file", media=media))


def _is_plain_text(document: Json) -> bool:
    return mapping(document.get("source")).get("type") == "text"


def _result_text(content: Any, depth: int = 0) -> str:
    """What can be read in a server tool's result. Each tool nests it in its own way."""
    if isinstance(content, str) or depth > _DEEPEST_RESULT:
        return string(content)
    fields = mapping(content)
    texts = [_result_text(inner, depth + 1) for inner in sequence(content)]
    texts.append(" ".join(filter(None, (string(fields.get("title")), string(fields.get("url"))))))
    texts += [_result_text(fields[key], depth + 1) for key in _RESULT_KEYS if key in fields]
    if _is_plain_text(fields):
        texts.append(string(fields["source"].get("data")))
    return "\n".join(filter(None, texts))


class MessagesEditor(ReplyEditor):
    """Edits a response as a list of content blocks, and numbers them again at the end."""

    def __init__(self, request: HeldRequest, response: ResponseBody | None = None) -> None:
        super().__init__(request, response)
        self._blocks: list[list[Json]] = []
        """Each block as its events. The first one holds the block."""
        if not self.is_streamed:
            for block in objects_in(self.events[0].get("content")):
                self._blocks.append([{"content_block": block}])
            return
        by_index: dict[str, list[Json]] = {}
        for event in self.events:
            if string(event.get("type")).startswith("content_block_"):
                by_index.setdefault(str(event.get("index")), []).append(event)
        self._blocks = list(by_index.values())

    def blank(self) -> ResponseBody:
        reply: Json = {"id": self.request.reply_id, "type": "message", "role": "assistant"}
        reply |= {"model": self.request.model, "content": [], "stop_reason": None}
        reply |= {"stop_sequence": None, "usage": {"input_tokens": 0, "output_tokens": 0}}
        if self.request.wants_stream:
            return as_event_stream([{"type": "message_start", "message": reply}])
        return as_json_lines([reply])

    def _indexes_of(self, kind: str) -> list[int]:
        """The indexes of the blocks of one type."""
        blocks = (mapping(events[0].get("content_block")) for events in self._blocks)
        return [at for at, block in enumerate(blocks) if block.get("type", "text") == kind]

    def _events_of(self, block: Json, emptied: Json, delta: Json) -> list[Json]:
        """The events that carry a block. In a stream it starts `emptied`, and `delta` fills it."""
        if not self.is_streamed:
            return [{"content_block": block}]
        return [
            {"type": "content_block_start", "content_block": block | emptied},
            {"type": "content_block_delta", "delta": delta},
            {"type": "content_block_stop"},
        ]

    def set_text(self, text: str) -> None:
        indexes = self._indexes_of("text")
        at = index_for_text(indexes, self._indexes_of("tool_use"), len(self._blocks))
        for index in reversed(indexes):
            del self._blocks[index]
        if text.strip():
            delta = {"type": "text_delta", "text": text}
            events = self._events_of({"type": "text", "text": text}, {"text": ""}, delta)
            self._blocks.insert(at, events)

    def set_call(self, index: int, call: ToolCall | None) -> None:
        at = [*self._indexes_of("tool_use"), len(self._blocks)][index]
        block: Json = {"type": "tool_use", "id": random_id("toolu")}
        if at < len(self._blocks):
            block = self._blocks.pop(at)[0]["content_block"]
        if call:
            block |= {"name": call.name, "input": call.parsed_arguments()}
            delta = {"type": "input_json_delta", "partial_json": jsontext.dumps(block["input"])}
            self._blocks.insert(at, self._events_of(block, {"input": {}}, delta))

    def finish(self) -> None:
        if self.is_streamed:
            starts = [event for event in self.events if event.get("type") == "message_start"]
            ends = [event for event in self.events if event.get("type") == "message_delta"]
            ends = ends or [{"type": "message_delta", "usage": {"output_tokens": 0}}]
            ending = object_at(ends[-1], "delta")
            middle = [one | {"index": n} for n, events in enumerate(self._blocks) for one in events]
            self.events = [*starts, *middle, *ends, {"type": "message_stop"}]
        else:
            ending = self.events[0]
            ending["content"] = [events[0]["content_block"] for events in self._blocks]
        if self._indexes_of("tool_use"):
            ending |= {"stop_reason": "tool_use", "stop_sequence": None}
        elif ending.get("stop_reason") not in ("stop_sequence", "pause_turn"):
            ending |= {"stop_reason": "end_turn", "stop_sequence": None}
        ending.pop("stop_details", None)
