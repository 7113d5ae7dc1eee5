"""Bedrock's Converse and ConverseStream. Amazon's Nova models take this form at InvokeModel too."""

import mimetypes
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from mellow.base import jsontext
from mellow.base.jsontext import Json, JsonPath, mapping, sequence, string
from mellow.base.records import Bill
from mellow.dialects.assembler import FILTERS, Assembler, Fragments
from mellow.dialects.billing import service_tier, token_units
from mellow.dialects.conversation import (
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
from mellow.dialects.dialect import DeclaredTool, Dialect, invoke_path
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

_MEDIA_KINDS = ("image", "document", "video", "audio")
_FAILURES = {
    "malformed_model_output": "The model's output was malformed.",
    "malformed_tool_use": "The model's tool call was malformed.",
}


class BedrockConverse(Dialect):
    """Messages hold lists of blocks. A block is an object whose one key says what it is."""

    name = "Bedrock Converse"
    path_pattern = r"/model/(.+)/converse(?:-stream)?|" + invoke_path(
        r"amazon\.nova(?![^/]*(?:embed|canvas|reel))"
    )
    history_key = "messages"
    content_key = "content"
    system_keys = ("system",)
    tools_path = ("toolConfig", "tools")
    schema_keys = ("inputSchema",)
    argument_keys = ("input", "json")
    id_keys = ("toolUseId",)
    signature_keys = ("signature", "redactedContent")
    usage_keys = ("usage", "metrics")
    cache_marker_key = "cachePoint"
    transport_keys = ("requestMetadata",)

    def read_request(self, request: Json) -> Conversation:
        messages = []
        system = _read_content(request.get("system"), ("system",))
        if system:
            messages.append(Message("system", system))
        for index, message in enumerate(map(mapping, sequence(request.get("messages")))):
            parts = _read_content(message.get("content"), ("messages", index, "content"))
            role = "tool" if holds_only_results(parts) else string(message.get("role"))
            messages.append(Message(role, parts))
        tools = [spec for spec in map(_read_tool, self.tool_list(request)) if spec]
        parameters = other_fields(request, ("model", "system", "messages", "toolConfig"))
        tool_settings = other_fields(mapping(request.get("toolConfig")), ("tools",))
        if tool_settings:
            parameters["toolConfig"] = tool_settings
        return Conversation(string(request.get("model")), messages, tools, parameters)

    def token_limit(self, request: Json) -> int | None:
        config = mapping(request.get("inferenceConfig"))
        return token_count(config.get("maxTokens") or config.get("max_new_tokens")) or None

    def forces_tool_call(self, request: Json) -> bool:
        choice = mapping(mapping(request.get("toolConfig")).get("toolChoice"))
        return "any" in choice or "tool" in choice

    def declared_tools(self, request: Json) -> list[DeclaredTool]:
        declared = []
        for tool in self.tool_list(request):
            spec = _read_tool(tool)
            if spec:
                declared.append(DeclaredTool(spec.name, tool, wrapper_key="toolSpec"))
        return declared

    def write_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": [{"text": text}]}

    def write_system_prompt(self, text: str) -> Json | None:
        return {"system": [{"text": text}]}

    def success_flag(self, result: ToolResult) -> tuple[JsonPath, Any] | None:
        result_path = (result.path or result.object_path)[:5]  # messages[i].content[j].toolResult
        return (*result_path, "status"), "success"

    def assembler(self) -> Assembler:
        return ConverseAssembler()

    def reply_editor(self, request: HeldRequest, response: ResponseBody | None) -> ReplyEditor:
        return ConverseEditor(request, response)


DIALECT = BedrockConverse()


def _read_tool(tool: Any) -> ToolSpec | None:
    """An item of the list of tools. None for a cache point."""
    fields = mapping(mapping(tool).get("toolSpec") or mapping(tool).get("systemTool"))
    if not fields:
        return None
    schema = mapping(mapping(fields.get("inputSchema")).get("json"))
    return ToolSpec(string(fields.get("name")), string(fields.get("description")), schema)


def _read_content(content: Any, path: JsonPath = ()) -> list[Part]:
    parts: list[Part] = []
    for index, block in enumerate(map(mapping, sequence(content))):
        if "toolResult" in block:
            _add_tool_result(parts, block, (*path, index, "toolResult", "content"))
        elif "cachePoint" not in block or len(block) > 1:
            parts.append(_read_block(block, (*path, index)))
    return parts


def _add_tool_result(parts: list[Part], block: Json, path: JsonPath) -> None:
    """Adds a toolResult block. That of a tool which the provider ran goes on its call."""
    result = mapping(block["toolResult"])
    call_id = string(result.get("toolUseId")) or None
    failed = result.get("status") == "error"
    read: list[Part] = []
    for index, inner in enumerate(map(mapping, sequence(result.get("content")))):
        part = _read_block(inner, (*path, index))
        if "json" in inner:
            text = jsontext.dumps(inner["json"])
            part = ToolResult(call_id, text, is_error=failed, object_path=(*path, index, "json"))
        elif isinstance(part, Text):
            part = ToolResult(call_id, part.text, is_error=failed, path=part.path)
        read.append(part)
    texts = [part.text for part in read if isinstance(part, ToolResult)]
    if add_result(parts, call_id, "\n".join(texts), failed):
        parts.append(Attachment("toolResult", block, repeats_result=True))
        parts += [part for part in read if isinstance(part, Attachment)]
        return
    if not texts:
        parts.append(ToolResult(call_id, "", is_error=failed))
    parts += read


def _read_block(block: Json, path: JsonPath) -> Part:
    if isinstance(block.get("text"), str):
        return Text(block["text"], (*path, "text"))
    if "toolUse" in block:
        call = mapping(block["toolUse"])
        return ToolCall(
            string(call.get("toolUseId")) or None,
            string(call.get("name")),
            arguments_text(call.get("input")),
            run_by_provider=call.get("type") == "server_tool_use",
        )
    if "reasoningContent" in block:
        reasoning = mapping(block["reasoningContent"])
        fields = mapping(reasoning.get("reasoningText")) or reasoning
        return Reasoning(string(fields.get("text")), other_fields(fields, ("text",)))
    if "citationsContent" in block:
        cited = mapping(block["citationsContent"])
        citations = [_read_citation(mapping(one)) for one in sequence(cited.get("citations"))]
        return Text(_joined_text(cited.get("content")), citations=citations)
    guarded = mapping(mapping(block.get("guardContent")).get("text"))
    if isinstance(guarded.get("text"), str):
        return Text(guarded["text"], (*path, "guardContent", "text", "text"))
    kind = next(iter(block), "data")
    fields = mapping(block.get(kind))
    if kind in _MEDIA_KINDS:
        return Attachment(kind, block, _read_media(kind, fields))
    return Attachment(kind, block, text=_joined_text(fields.get("content")))


def _joined_text(blocks: Any) -> str:
    return "".join([string(mapping(block).get("text")) for block in sequence(blocks)])


def _read_citation(citation: Json) -> Citation:
    page = mapping(mapping(citation.get("location")).get("web"))
    url = string(page.get("url") or citation.get("source"))
    return Citation(string(citation.get("title")), url, _joined_text(citation.get("sourceContent")))


def _read_media(kind: str, fields: Json) -> Media:
    source = mapping(fields.get("source"))
    name = string(fields.get("name"))
    extension = string(fields.get("format"))
    if kind == "document":
        media_type = mimetypes.types_map.get(f".{extension}", extension)
    else:
        media_type = f"{kind}/{extension}"
    text = string(source.get("text")) or _joined_text(source.get("content"))
    if text:
        return Media.of_text(text, name=name)
    url = string(mapping(source.get("s3Location")).get("uri"))
    return Media(media_type, name, url, string(source.get("bytes")))


@dataclass(slots=True)
class _OpenBlock:
    """A content block that is still being streamed."""

    start: Json
    texts: defaultdict[str, Fragments] = field(default_factory=lambda: defaultdict(Fragments))
    citations: list[Any] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)

    def add(self, delta: Json) -> None:
        fragments = {
            "text": delta.get("text"),
            "input": mapping(delta.get("toolUse")).get("input"),
            "image": mapping(mapping(delta.get("image")).get("source")).get("bytes"),
        }
        for key, text in mapping(delta.get("reasoningContent")).items():
            fragments["reasoning" if key == "text" else key] = text
        for key, text in fragments.items():
            if isinstance(text, str):
                self.texts[key].append(text)
        if "citation" in delta:
            self.citations.append(delta["citation"])
        self.results += sequence(delta.get("toolResult"))

    def so_far(self) -> Json:
        """The block as a whole response has it, but with a call's input still as text."""
        if "image" in self.start:
            image = Media.of_fragments(self.texts.get("image", ()))
            return {"image": mapping(self.start["image"]) | {"source": {"bytes": image.encoded}}}
        texts = {key: fragments.text() for key, fragments in self.texts.items()}
        if "toolUse" in self.start or "input" in texts:
            call = mapping(self.start.get("toolUse"))
            return {"toolUse": call | {"input": texts.get("input", "")}}
        if "toolResult" in self.start:
            return {"toolResult": mapping(self.start["toolResult"]) | {"content": self.results}}
        if "redactedContent" in texts:
            return {"reasoningContent": {"redactedContent": texts["redactedContent"]}}
        if "reasoning" in texts or "signature" in texts:
            reasoning = {"text": texts.get("reasoning", "")}
            if "signature" in texts:
                reasoning["signature"] = texts["signature"]
            return {"reasoningContent": {"reasoningText": reasoning}}
        text = {"text": texts.get("text", "")}
        if self.citations:
            return {"citationsContent": {"content": [text], "citations": self.citations}}
        return text


class ConverseAssembler(Assembler):
    """Reads a response block by block. Each event is an object with one key, its name."""

    NATURAL_ENDS = ("end_turn", "tool_use", "stop_sequence")
    FILTERS = (*FILTERS, "guardrail_intervened", "content_filtered")

    def __init__(self) -> None:
        super().__init__()
        self._whole_blocks: list[Json] = []
        self._open_blocks: dict[int | None, _OpenBlock] = {}
        self._tier: dict[str, str] = {}

    def add_event(self, event: Json) -> None:
        if "contentBlockDelta" in event:
            fields = mapping(event["contentBlockDelta"])
            self._block(fields).add(mapping(fields.get("delta")))
            self.has_output = True
        elif "contentBlockStart" in event:
            fields = mapping(event["contentBlockStart"])
            self._block(fields).start = mapping(fields.get("start"))
            self.has_output = True
        elif "messageStop" in event:
            self._add_ending(mapping(event["messageStop"]))
        elif "metadata" in event:
            self._add_metadata(mapping(event["metadata"]))
            self.has_ended = self.complete
        else:
            self.error = self.error or error_message(event)

    def add_whole(self, response: Json) -> None:
        self.error = error_message(response)
        message = mapping(mapping(response.get("output")).get("message"))
        self._whole_blocks = objects_in(message.get("content"))
        self._add_ending(response)
        self._add_metadata(response)

    def _block(self, event: Json) -> _OpenBlock:
        index = token_count(event.get("contentBlockIndex"))
        if index not in self._open_blocks:
            self._open_blocks[index] = _OpenBlock({})
        return self._open_blocks[index]

    def _add_ending(self, fields: Json) -> None:
        self.complete = True
        self.finish_reason = string(fields.get("stopReason")) or None
        self.error = self.error or _FAILURES.get(self.finish_reason or "")

    def _add_metadata(self, fields: Json) -> None:
        self.add_usage_report(fields.get("usage"))
        self._tier = service_tier(mapping(fields.get("serviceTier")).get("type"))
        router = mapping(mapping(fields.get("trace")).get("promptRouter"))
        self.model = string(router.get("invokedModelId")).rpartition("/")[2] or None

    def blocks(self) -> list[Json]:
        """The content so far, in the provider's form."""
        return self._whole_blocks or [block.so_far() for block in self._open_blocks.values()]

    def parts(self) -> list[Part]:
        return _read_content(self.blocks())

    def _is_whole(self, last_call: ToolCall) -> bool:
        # Unless it was streamed, a cut-off input arrives as an object that only looks whole.
        if self._whole_blocks and "toolUse" in self._whole_blocks[-1]:
            return False
        return super()._is_whole(last_call)

    def usage(self) -> Usage:
        report = self.usage_report
        # Nova's own form ends the cache's keys in Count.
        fresh, output, cached, written = (
            token_count(report.get(f"{name}Tokens", report.get(f"{name}TokenCount")))
            for name in ("input", "output", "cacheReadInput", "cacheWriteInput")
        )
        return Usage(token_sum(fresh, cached, written), output, cached, None, written)

    def bill(self, usage: Usage) -> Bill:
        units = token_units(usage)
        for detail in map(mapping, sequence(self.usage_report.get("cacheDetails"))):
            if detail.get("ttl") == "1h":
                units["cache_write_1h_tokens"] = token_count(detail.get("inputTokens"))
        # The provider's own tools have fees that the usage does not spell out.
        has_fees = any("toolResult" in block for block in self.blocks())
        return Bill(self.model, units, self._tier, is_partial=has_fees)


class ConverseEditor(ReplyEditor):
    """Edits a response as a list of content blocks. A stream is written anew from them."""

    def __init__(self, request: HeldRequest, response: ResponseBody | None = None) -> None:
        super().__init__(request, response)
        assembler = ConverseAssembler()
        self.read_with(assembler)
        self._blocks = assembler.blocks()

    def blank(self) -> ResponseBody:
        usage = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}
        metadata = {"usage": usage, "metrics": {"latencyMs": 0}}
        if self.request.wants_stream:
            return as_event_stream([{"metadata": metadata}])
        return as_json_lines([metadata])

    def _calls(self) -> list[int]:
        """The indexes of the calls that the client is to run."""
        read = (Message("assistant", _read_content([block])) for block in self._blocks)
        return [at for at, message in enumerate(read) if message.tool_calls]

    def set_text(self, text: str) -> None:
        indexes = [
            at
            for at, block in enumerate(self._blocks)
            if block.keys() & {"text", "citationsContent"}
        ]
        at = index_for_text(indexes, self._calls(), len(self._blocks))
        for index in reversed(indexes):
            del self._blocks[index]
        if text.strip():
            self._blocks.insert(at, {"text": text})

    def set_call(self, index: int, call: ToolCall | None) -> None:
        at = [*self._calls(), len(self._blocks)][index]
        fields: Json = {"toolUseId": random_id("tooluse")}
        if at < len(self._blocks):
            fields = mapping(self._blocks.pop(at)["toolUse"])
        if call:
            fields |= {"name": call.name, "input": call.parsed_arguments()}
            self._blocks.insert(at, {"toolUse": fields})

    def finish(self) -> None:
        ending = {"stopReason": "tool_use" if self._calls() else "end_turn"}
        if not self.is_streamed:
            message = {"role": "assistant", "content": self._blocks}
            object_at(self.events[0], "output")["message"] = message
            self.events[0] |= ending
            return
        events: list[Json] = [{"messageStart": {"role": "assistant"}}]
        for index, block in enumerate(self._blocks):
            for name, fields in [*_block_events(block), ("contentBlockStop", {})]:
                events.append({name: fields | {"contentBlockIndex": index}})
        metadata = [event for event in self.events if "metadata" in event]
        self.events = [*events, {"messageStop": ending}, *metadata]


def _block_events(block: Json) -> Iterator[tuple[str, Json]]:
    """The names and the fields of the events that stream one block."""
    kind, value = next(iter(block.items()))
    fields = mapping(value)
    deltas: list[Json] = [block]
    if kind == "toolUse":
        deltas = [{kind: {"input": arguments_text(fields.get("input"))}}]
    elif kind == "toolResult":
        deltas = [{kind: fields["content"]}]
    elif kind == "image":
        deltas = [{kind: {"source": fields["source"]}}]
    elif kind == "reasoningContent":
        reasoning = mapping(fields.get("reasoningText")) or fields
        deltas = [{kind: {key: text}} for key, text in reasoning.items()]
    elif kind == "citationsContent":
        deltas = [*fields["content"], *({"citation": one} for one in fields["citations"])]
    if kind in ("toolUse", "toolResult", "image"):
        start = other_fields(fields, ("input", "content", "source"))
        yield "contentBlockStart", {"start": {kind: start}}
    for delta in deltas:
        yield "contentBlockDelta", {"delta": delta}
