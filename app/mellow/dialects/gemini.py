"""Gemini's generateContent, on Google's own API and on Vertex."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

from mellow.base import jsontext
from mellow.base.jsontext import Json, JsonPath, mapping, sequence, string
from mellow.base.records import Bill
from mellow.dialects.assembler import FILTERS, TOKEN_LIMITS, Assembler, Fragments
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
    add_citations,
    add_result,
    arguments_text,
    holds_only_results,
    other_fields,
    token_count,
    token_sum,
)
from mellow.dialects.dialect import DeclaredTool, Dialect, ProviderApi, StandardPath
from mellow.dialects.editing import (
    HeldRequest,
    ReplyEditor,
    ResponseBody,
    as_event_stream,
    as_json_lines,
    first_choice,
    object_at,
    objects_in,
)
from mellow.dialects.errors import error_message

NO_SIGNATURE = "skip_thought_signature_validator"
"""Google's stand-in for the signature of a call that the model did not make. Gemini 3 needs one."""


_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\[["'](.*?)["']\]""")
_VALUE_KEYS = ("stringValue", "numberValue", "boolValue")
_DEEPEST = 100
_SOURCE_KEYS = ("groundingMetadata", "urlContextMetadata", "citationMetadata")

_FAILURES = (
    "MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS",
    "MISSING_THOUGHT_SIGNATURE", "NO_IMAGE", "IMAGE_OTHER", "LANGUAGE", "OTHER",
)  # fmt: skip
_MODALITIES = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}
_MODALITY_UNITS = {
    "promptTokensDetails": "input_{}_tokens",
    "toolUsePromptTokensDetails": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
}


class Gemini(Dialect):
    """Messages hold lists of parts. Every key of a request may be in camelCase or snake_case."""

    name = "Gemini"
    path_pattern = (
        r"/(?:models|tunedModels|endpoints)/([^/:]+)(?::|%3[Aa])(?:streamG|g)enerateContent"
    )
    history_key = "contents"
    content_key = "parts"
    system_keys = ("systemInstruction", "system_instruction")
    tools_path = ("tools",)
    schema_keys = ("parameters", "parametersJsonSchema", "parameters_json_schema")
    argument_keys = ("args",)
    id_keys = ("id",)
    signature_keys = ("thoughtSignature",)
    usage_keys: ClassVar[tuple[str, ...]] = ("usageMetadata",)
    cache_marker_key = None
    streams_arrays = True
    standard_paths: ClassVar[Sequence[StandardPath]] = (
        StandardPath("gemini", r"/models/[^/]+:\w+$", "/v1beta"),
    )
    provider_api: ClassVar[ProviderApi | None] = ProviderApi(
        "gemini",
        models_path="/v1beta/models?pageSize=1000",
        key_header="x-goog-api-key",
        openai_path="/v1beta/openai",
    )

    def read_request(self, request: Json) -> Conversation:
        return read_conversation(request, ())

    def token_limit(self, request: Json) -> int | None:
        config = mapping(_get(request, "generationConfig"))
        return token_count(_get(config, "maxOutputTokens")) or None

    def forces_tool_call(self, request: Json) -> bool:
        config = mapping(_get(request, "toolConfig"))
        mode = string(mapping(_get(config, "functionCallingConfig")).get("mode"))
        return mode.upper() == "ANY"

    def declared_tools(self, request: Json) -> list[DeclaredTool]:
        declared = []
        for tool in self.tool_list(request):
            fields = mapping(tool)
            functions = _get(fields, "functionDeclarations")
            if len(fields) == 1 and isinstance(functions, list):
                for function in functions:
                    declared.append(DeclaredTool(string(mapping(function).get("name")), function))
            else:
                declared.append(DeclaredTool(next(iter(fields), ""), tool))
        return declared

    def write_message(self, role: str, text: str) -> Json:
        return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}

    def write_system_prompt(self, text: str) -> Json | None:
        return {"systemInstruction": {"parts": [{"text": text}]}}

    def assembler(self) -> Assembler:
        return GeminiAssembler()

    def reply_editor(self, request: HeldRequest, response: ResponseBody | None) -> ReplyEditor:
        return GeminiEditor(request, response)


DIALECT = Gemini()


def read_conversation(request: Json, root: JsonPath) -> Conversation:
    """The request that stands at `root`. Its model is in the URL, so it usually names none."""
    system_key = _key(request, "systemInstruction")
    messages = [Message("system", _read_parts(*one)) for one in _each(request, system_key, root)]
    for content, path in _each(request, "contents", root):
        parts = _read_parts(content, path)
        role = string(content.get("role")) or "user"
        if holds_only_results(parts):
            role = "tool"
        elif role == "model":
            role = "assistant"
        messages.append(Message(role, parts))
    tools = [spec for tool, _ in _each(request, "tools", root) for spec in _read_tool(tool)]
    parameters = other_fields(request, ("model", system_key, "contents", "tools"))
    return Conversation(string(request.get("model")), messages, tools, parameters)


def _key(fields: Json, name: str) -> str:
    """The spelling that an object has for a name. The API takes camelCase or snake_case."""
    return name if name in fields else _snake_case(name)


@cache
def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", r"_\g<0>", name).lower()


def _get(fields: Json, name: str) -> Any:
    """The value under either spelling of a name."""
    return fields.get(_key(fields, name))


def _each(fields: Json, key: str, path: JsonPath) -> Iterator[tuple[Json, JsonPath]]:
    """The objects under a key, with their paths. The API takes one object in place of a list."""
    value = fields.get(key)
    if isinstance(value, dict):
        yield value, (*path, key)
    for index, inner in enumerate(sequence(value)):
        yield mapping(inner), (*path, key, index)


def _read_tool(tool: Json) -> Iterator[ToolSpec]:
    """The functions that one item of `tools` declares, and the built-in tools that it turns on."""
    key = _key(tool, "functionDeclarations")
    for function, _ in _each(tool, key, ()):
        schema = mapping(function.get("parameters") or _get(function, "parametersJsonSchema"))
        yield ToolSpec(string(function.get("name")), string(function.get("description")), schema)
    yield from (ToolSpec(built_in, "", {}) for built_in in tool if built_in != key)


def _read_parts(content: Json, path: JsonPath) -> list[Part]:
    parts: list[Part] = []
    for fields, part_path in _each(content, "parts", path):
        part = _read_part(fields, part_path)
        _append_part(parts, part)
        if isinstance(part, ToolResult):
            files = _each(mapping(_get(fields, "functionResponse")), "parts", ())
            parts += [_read_attachment(file) for file, _ in files]
    return parts


def _read_part(part: Json, path: JsonPath = ()) -> Part:
    text = part.get("text")
    if isinstance(text, str):
        if part.get("thought"):
            return Reasoning(text)
        return Text(text, (*path, "text"))
    call = mapping(_get(part, "functionCall"))
    if call:
        signature = string(_get(part, "thoughtSignature"))
        return ToolCall(
            string(call.get("id")) or None,
            string(call.get("name")),
            arguments_text(call.get("args")),
            {"thoughtSignature": signature} if signature else {},
        )
    key = _key(part, "functionResponse")
    result = mapping(part.get(key))
    if result:
        return _read_result(result, (*path, key, "response"))
    code = _get(part, "executableCode")
    if code:
        return ToolCall(None, "code_execution", arguments_text(code), run_by_provider=True)
    call = mapping(_get(part, "toolCall"))
    if call:
        call_id = string(call.get("id")) or None
        arguments = arguments_text(call.get("args"))
        return ToolCall(call_id, _tool_name(call), arguments, run_by_provider=True)
    result = mapping(_get(part, "toolResponse"))
    if result:
        return Attachment(f"{_tool_name(result)} result", part)
    return _read_attachment(part)


def _read_attachment(part: Json) -> Attachment:
    file = mapping(_get(part, "inlineData") or _get(part, "fileData"))
    kinds = (key for key in part if not key.startswith("thought"))
    media_type = string(_get(file, "mimeType"))
    media = None
    if file:
        name = string(_get(file, "displayName"))
        media = Media(media_type, name, string(_get(file, "fileUri")), string(file.get("data")))
    return Attachment(media_type or next(kinds, "data"), part, media)


def _read_citations(candidate: Json) -> Iterator[Citation]:
    """The sources that a candidate was grounded in, the pages that it read and what it recites."""
    for chunk in sequence(mapping(candidate.get("groundingMetadata")).get("groundingChunks")):
        for source in map(mapping, mapping(chunk).values()):  # Under `web`, `maps` and the like.
            url = string(source.get("uri") or source.get("fileSearchStore"))
            yield Citation(string(source.get("title")), url, string(source.get("text")))
    for page in map(
        mapping, sequence(mapping(candidate.get("urlContextMetadata")).get("urlMetadata"))
    ):
        was_read = string(page.get("urlRetrievalStatus")).endswith("SUCCESS")
        yield Citation("" if was_read else "Could not be read:", string(page.get("retrievedUrl")))
    recited = mapping(candidate.get("citationMetadata"))
    for source in map(
        mapping, sequence(recited.get("citationSources") or recited.get("citations"))
    ):
        if source.get("uri") or source.get("title"):
            yield Citation(string(source.get("title")), string(source.get("uri")))


def _tool_name(call: Json) -> str:
    return string(_get(call, "toolType")).lower() or "tool"


def _read_result(result: Json, path: JsonPath) -> ToolResult:
    """A functionResponse. It must stay an object, so it is text only if it wraps one string."""
    call_id = string(result.get("id")) or None
    name = string(result.get("name")) or None
    response = mapping(result.get("response"))
    failed = bool(response.get("error"))
    match list(response.items()):
        case [(key, str(wrapped))]:
            return ToolResult(call_id, wrapped, name, failed, (*path, key))
    text = arguments_text(result.get("response"))
    return ToolResult(call_id, text, name, failed, object_path=path)


class GeminiAssembler(Assembler):
    """Reads a response candidate by candidate."""

    NATURAL_ENDS = ("stop",)

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[tuple[Part, Fragments]] = []
        self._searches: list[Any] = []
        self._citations: list[Citation] = []
        self._streamed_calls: dict[int, StreamedCall] = {}
        """By their place in `_parts`."""

    def add_event(self, event: Json) -> None:
        self.model = self.model or string(event.get("modelVersion")) or None
        self.add_usage_report(event.get("usageMetadata"))
        if "error" in event:
            self.error = self.error or error_message(event)
        reason = string(mapping(event.get("promptFeedback")).get("blockReason"))
        if reason:
            self.complete = True
            self.finish_reason = reason
            self.error = self.error or f"The provider blocked the prompt: {reason}."
        for candidate in sequence(event.get("candidates")):
            fields = mapping(candidate)
            reason = string(fields.get("finishReason")).removesuffix("FINISH_REASON_UNSPECIFIED")
            self.assembler_of_choice(fields.get("index"), reason)._add_candidate(fields, reason)

    def _add_candidate(self, candidate: Json, reason: str) -> None:
        if reason in _FAILURES:
            detail = string(candidate.get("finishMessage"))
            self.error = self.error or f"The model stopped with {reason}. {detail}".rstrip()
        elif reason and reason.upper() != "STOP" and reason not in (*TOKEN_LIMITS, *FILTERS):
            self.cut_off_by = f"The model stopped with {reason}."
        grounding = mapping(candidate.get("groundingMetadata"))
        if grounding:
            self._searches = sequence(grounding.get("webSearchQueries")) or self._searches
        if not candidate.keys().isdisjoint(_SOURCE_KEYS):
            self._citations += _read_citations(candidate)
        for part in sequence(mapping(candidate.get("content")).get("parts")):
            # A part may carry nothing but a signature.
            if isinstance(part, dict) and part.keys() - {"thought", "thoughtSignature"}:
                if "functionCall" in part:
                    self._add_call(part)
                else:
                    self._add_part(_read_part(part))

    def _add_call(self, part: Json) -> None:
        fields = mapping(part["functionCall"])
        latest = next(reversed(self._streamed_calls.values()), None)
        if latest and latest.is_open:
            latest.add(fields)
            return
        call = _read_part(part)
        if isinstance(call, ToolCall) and (fields.get("willContinue") or "partialArgs" in fields):
            streamed = self._streamed_calls[len(self._parts)] = StreamedCall(call)
            streamed.add(fields)
        self._add_part(call)

    def _add_part(self, part: Part) -> None:
        if not isinstance(part, Text | Reasoning):
            self._parts.append((part, Fragments()))
        elif not part.text:
            return
        elif self._parts and type(self._parts[-1][0]) is type(part):
            self._parts[-1][1].append(part.text)
        else:
            self._parts.append((part, Fragments([part.text])))
        self.has_output = True

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        for part, fragments in self._parts:
            if isinstance(part, Text | Reasoning):
                parts.append(type(part)(fragments.text()))
                continue
            _append_part(parts, part)
        for place, streamed in self._streamed_calls.items():
            parts[place] = streamed.so_far()
        if self._searches and not any(map(_is_a_search, parts)):
            queries = arguments_text({"queries": self._searches})
            parts.insert(0, ToolCall(None, "google_search", queries, run_by_provider=True))
        add_citations(parts, list(dict.fromkeys(self._citations)))
        return parts

    def usage(self) -> Usage:
        prompt, from_tools, answer, thoughts, cached = (
            token_count(self.usage_report.get(f"{name}TokenCount"))
            for name in ("prompt", "toolUsePrompt", "candidates", "thoughts", "cachedContent")
        )
        return Usage(token_sum(prompt, from_tools), token_sum(answer, thoughts), cached, thoughts)

    def bill(self, usage: Usage) -> Bill:
        counts = self.usage_report
        units = token_units(usage)
        units["output_tokens"] = usage.output_tokens or 0  # Gemini leaves out a count of zero.
        for key, pattern in _MODALITY_UNITS.items():
            for detail in map(mapping, sequence(counts.get(key))):
                modality = _MODALITIES.get(string(detail.get("modality")))
                if modality:
                    unit = pattern.format(modality)
                    units[unit] = token_sum(units.get(unit), token_count(detail.get("tokenCount")))
                    if "cacheTokensDetails" in counts:
                        units.setdefault(f"cache_{modality}_read_tokens", 0)
        # Vertex says ON_DEMAND_FLEX where Google's own API says flex.
        traffic = string(counts.get("trafficType")).removeprefix("ON_DEMAND_")
        tier = service_tier(counts.get("serviceTier") or traffic.removeprefix("TRAFFIC_TYPE_"))
        # A search is free within a quota, and no response says whether that is used up.
        return Bill(self.model, units, tier, is_partial=bool(self._searches))


def _is_a_search(part: Part) -> bool:
    return isinstance(part, ToolCall) and part.name.startswith("google_search")


def _append_part(parts: list[Part], part: Part) -> None:
    """Adds a part. The result of a tool that the provider ran is also copied to its call."""
    if not isinstance(part, Attachment):
        parts.append(part)
        return
    execution = mapping(_get(part.block, "codeExecutionResult"))
    response = mapping(_get(part.block, "toolResponse"))
    is_copied = False
    if execution:
        has_failed = execution.get("outcome") in ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")
        is_copied = add_result(parts, None, string(execution.get("output")), has_failed)
    elif response:
        result = arguments_text(response.get("response"))
        is_copied = add_result(parts, string(response.get("id")) or None, result, False)
    parts.append(replace(part, repeats_result=True) if is_copied else part)


class StreamedCall:
    """A tool call whose arguments arrive as values at JSON paths, as Vertex streams them."""

    def __init__(self, opening: ToolCall) -> None:
        self.is_open = True
        self._opening = opening
        self._values: dict[str, Any] = {}
        """By JSON path."""

    def add(self, function_call: Json) -> None:
        """Takes in the next fragment of the call."""
        self.is_open = function_call.get("willContinue") is True
        for piece in map(mapping, sequence(function_call.get("partialArgs"))):
            path = string(piece.get("jsonPath"))
            value = next((piece[key] for key in _VALUE_KEYS if key in piece), None)
            if isinstance(value, str):
                self._values[path] = string(self._values.get(path)) + value
            elif value is not None or "nullValue" in piece:
                self._values[path] = value

    def so_far(self) -> ToolCall:
        arguments = self._opening.parsed_arguments() or {}
        for path, value in self._values.items():
            steps = _steps_of(path)
            if 0 < len(steps) <= _DEEPEST:
                with suppress(LookupError, TypeError):  # The path contradicts an earlier one.
                    _set_at_path(arguments, steps, value)
        text = jsontext.dumps(arguments)
        # Without its last brace, an unfinished call cannot pass for a whole one.
        return replace(self._opening, arguments=text[:-1] if self.is_open else text)


def _steps_of(json_path: str) -> list[str | int]:
    """The keys and indexes of a path such as `$.items[0]["name"]`."""
    steps: list[str | int] = []
    for key, index, quoted_key in _STEP.findall(json_path):
        if index:
            steps.append(int(index))
        else:
            steps.append(key or quoted_key)
    return steps


def _set_at_path(container: Any, steps: list[Any], value: Any) -> None:
    """Puts a value at a path, and makes the lists and objects that lead to it."""
    step, *rest = steps
    if isinstance(container, list) and step == len(container):
        container.append(None)
    elif isinstance(container, dict):
        container.setdefault(step, None)
    if not rest:
        container[step] = value
        return
    if container[step] is None:
        container[step] = [] if isinstance(rest[0], int) else {}
    _set_at_path(container[step], rest, value)


class GeminiEditor(ReplyEditor):
    """Edits the parts of the first candidate."""

    def blank(self) -> ResponseBody:
        candidate = {"content": {"role": "model", "parts": []}, "index": 0}
        reply = {"candidates": [candidate], "modelVersion": self.request.model}
        if "streamGenerateContent" not in self.request.url:
            return as_json_lines([reply])
        if "alt=sse" in self.request.url:
            return as_event_stream([reply])
        return as_json_lines([[reply]])

    def _part_lists(self) -> list[list[Json]]:
        """The list of parts in each event. A change to a list changes its event."""
        lists = []
        for candidate in first_choice(self.events, "candidates"):
            content = object_at(candidate, "content")
            content.setdefault("role", "model")
            # An empty text is only a filler, unless it carries a signature.
            content["parts"] = [p for p in objects_in(content.get("parts")) if p != {"text": ""}]
            lists.append(content["parts"])
        return lists

    def set_text(self, text: str) -> None:
        lists = self._part_lists()
        parts = [part for event_parts in lists for part in event_parts]
        holders = [part for part in parts if "text" in part and not part.get("thought")]
        for holder in holders:
            holder["text"] = ""
        if holders:
            holders[0]["text"] = text
            return
        for event_parts in lists:
            for at, part in enumerate(event_parts):
                if "functionCall" in part:
                    event_parts.insert(at, {"text": text})
                    return
        lists[-1].append({"text": text})

    def set_call(self, index: int, call: ToolCall | None) -> None:
        lists = self._part_lists()
        parts = [part for event_parts in lists for part in event_parts if part.get("functionCall")]
        # Gemini looks for its signature on the first call.
        signature = parts[0].get("thoughtSignature") if parts else NO_SIGNATURE
        if call is None:
            removed = parts.pop(index)
            for event_parts in lists:
                event_parts[:] = [part for part in event_parts if part is not removed]
        else:
            if index == len(parts):
                parts.append({"functionCall": {"id": call.id}})
                lists[-1].append(parts[-1])
            parts[index]["functionCall"] |= {"name": call.name, "args": call.parsed_arguments()}
        if parts and signature:
            parts[0].setdefault("thoughtSignature", signature)

    def finish(self) -> None:
        for parts in self._part_lists():
            if not parts:
                parts.append({"text": ""})
        last = first_choice(self.events, "candidates")[-1]
        last["finishReason"] = "STOP"
        last.pop("finishMessage", None)
