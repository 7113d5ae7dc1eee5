"""OpenAI Chat Completions and the older Completions, with the variations of compatible servers.

Ollama and Responses are close to this API, and use some of its functions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsontext import Json, JsonPath, mapping, sequence, string
from mellow.base.records import Bill
from mellow.base.text import plural
from mellow.base.units import SECOND, now
from mellow.dialects.assembler import Assembler, Fragments
from mellow.dialects.billing import service_tier, token_units
from mellow.dialects.chat_api import ChatApi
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
    arguments_text,
    other_fields,
    token_count,
)
from mellow.dialects.dialect import DeclaredTool, Dialect, ProviderApi, StandardPath
from mellow.dialects.editing import (
    NO_CALLS_HERE,
    HeldRequest,
    ReplyEditor,
    ResponseBody,
    as_event_stream,
    as_json_lines,
    first_choice,
    object_at,
    objects_in,
    random_id,
)
from mellow.dialects.errors import error_message
from mellow.dialects.gemini import NO_SIGNATURE

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_DETAIL_TEXT_KEYS = {"reasoning.text": "text", "reasoning.summary": "summary"}
# Where DeepSeek, Mistral, Moonshot and proxies for Claude count cache hits.
_CACHED_KEYS = (
    "prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens",
)  # fmt: skip
_TOKEN_LIMIT_KEYS = (
    "max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "num_predict",
)  # fmt: skip
_SENT_BACK = (*REASONING_KEYS, "reasoning_details")


class ChatCompletionsApi(ChatApi):
    """Writes an agent's requests to OpenAI, or to a server that imitates it."""

    path = "/v1/chat/completions"
    history_key = "messages"

    def write_request(self, conversation: Conversation) -> Json:
        request: Json = {
            "model": conversation.model,
            "messages": [
                out for message in conversation.messages for out in _write_message(message)
            ],
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if conversation.tools:
            request["tools"] = [write_tool(tool) for tool in conversation.tools]
        request |= conversation.parameters
        if not request["stream_options"]:
            del request["stream_options"]
        return request


class OpenAIChat(Dialect):
    """The system prompt, tool calls and their results are all messages of one list."""

    name = "OpenAI Chat"
    path_pattern = r"/completions"
    history_key = "messages"
    content_key = "content"
    system_keys: ClassVar[tuple[str, ...]] = ()
    tools_path = ("tools",)
    schema_keys = ("parameters",)
    argument_keys = ("arguments", "input")
    id_keys: ClassVar[tuple[str, ...]] = ("id", "tool_call_id")
    signature_keys = ("signature", "encrypted_content")
    usage_keys: ClassVar[tuple[str, ...]] = ("usage", "timings", "x_groq")
    cache_marker_key: ClassVar[str | None] = "cache_control"  # Proxies pass it on to Anthropic.
    prompt_keys: ClassVar[tuple[str, ...]] = ("prompt",)
    transport_keys: ClassVar[tuple[str, ...]] = ("stream", "stream_options")
    standard_paths: ClassVar[Sequence[StandardPath]] = (
        StandardPath("openai", r"/(?:chat/)?completions$", "/v1"),
    )
    provider_api: ClassVar[ProviderApi | None] = ProviderApi(
        "openai", models_path="/v1/models", chat=ChatCompletionsApi()
    )

    def read_request(self, request: Json) -> Conversation:
        messages = [*read_messages(request.get("messages")), *read_prompts(request, "prompt")]
        tools = read_tools(request.get("tools") or request.get("functions"))
        parameters = other_fields(request, ("model", "messages", "prompt", "tools", "functions"))
        return Conversation(string(request.get("model")), messages, tools, parameters)

    def read_for_resending(self, request: Json) -> Conversation:
        """Keeps reasoning under the server's own keys, which is how it wants it back."""
        conversation = self.read_request(request)
        messages = []
        items = sequence(request.get("messages"))
        for message, item in zip(conversation.messages, items, strict=False):
            extra = other_fields(mapping(item), ("role", "content", "tool_calls"))
            if message.role == "assistant" and extra:
                others = [part for part in message.parts if not isinstance(part, Reasoning)]
                message = Message(message.role, [Reasoning(message.reasoning, extra), *others])
            messages.append(message)
        return replace(conversation, messages=messages)

    def token_limit(self, request: Json) -> int | None:
        # A call that a span reported keeps the parameters of whichever API it was made in.
        nested = mapping(request.get("options")) | mapping(request.get("generationConfig"))
        for key in _TOKEN_LIMIT_KEYS:
            limit = token_count(nested.get(key) or request.get(key))
            if limit:
                return limit
        return None

    def forces_tool_call(self, request: Json) -> bool:
        return is_forced_choice(request.get("tool_choice"))

    def declared_tools(self, request: Json) -> list[DeclaredTool]:
        return [declared_tool(tool) for tool in self.tool_list(request)]

    def write_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def write_system_prompt(self, text: str) -> Json | None:
        return None

    def assembler(self) -> Assembler:
        return ChatAssembler()

    def reply_editor(self, request: HeldRequest, response: ResponseBody | None) -> ReplyEditor:
        return ChatEditor(request, response)


DIALECT = OpenAIChat()


def is_forced_choice(tool_choice: Any) -> bool:
    """Whether a request's `tool_choice` makes the model call a tool."""
    if isinstance(tool_choice, dict):
        tool_choice = tool_choice.get("type")
    return tool_choice not in (None, "auto", "none", "AUTO", "NONE", "allowed_tools")


def declared_tool(tool: Any) -> DeclaredTool:
    """An item of a request's `tools`. Chat nests its fields, and Responses does not."""
    fields = mapping(tool) | mapping(mapping(tool).get("function"))
    name = string(fields.get("name") or fields.get("type")) or next(iter(fields), "")
    is_deferred = bool(mapping(tool).get("defer_loading"))
    return DeclaredTool(name, tool, is_deferred, wrapper_key="function")


def read_tools(tools: Any) -> list[ToolSpec]:
    """A request's tools.

    Chat nests a tool's fields under its type. Responses does not, but may group its tools.
    """
    specs = []
    for tool in map(mapping, sequence(tools)):
        if tool.get("type") == "namespace":
            specs += read_tools(tool.get("tools"))
            continue
        fields = mapping(tool.get("function") or tool.get("custom")) or tool
        name = string(fields.get("name") or tool.get("type"))
        schema = mapping(fields.get("parameters"))
        specs.append(ToolSpec(name, string(fields.get("description")), schema))
    return specs


def read_prompts(request: Json, key: str) -> list[Message]:
    """The prompts under a key, each as a user's message.

    A prompt is a text or a list of token numbers, and a request may hold a list of them.
    """
    given = request.get(key)
    if isinstance(given, list) and given and not isinstance(given[0], int):
        return [_read_prompt(prompt, (key, index)) for index, prompt in enumerate(given)]
    return [_read_prompt(given, (key,))] if given else []


def _read_prompt(prompt: Any, path: JsonPath) -> Message:
    if isinstance(prompt, str):
        return Message("user", [Text(prompt, path)])
    label = plural(len(prompt), "token") if isinstance(prompt, list) else "data"
    return Message("user", [Attachment(label)])


def read_messages(messages: Any) -> list[Message]:
    return [
        _read_message(mapping(message), ("messages", index))
        for index, message in enumerate(sequence(messages))
    ]


def _read_message(message: Json, path: JsonPath) -> Message:
    role = string(message.get("role"))
    parts: list[Part] = list(content_parts(message.get("content"), (*path, "content")))
    if role in ("tool", "function"):
        call_id = string(message.get("tool_call_id")) or None
        name = string(message.get("name") or message.get("tool_name")) or None
        # Not of the API: a conversation from another dialect keeps its failures this way.
        is_error = message.get("is_error") is True
        for index, part in enumerate(parts):
            if isinstance(part, Text):
                parts[index] = ToolResult(call_id, part.text, name, is_error, path=part.path)
        if not any(isinstance(part, ToolResult) for part in parts):
            parts.insert(0, ToolResult(call_id, "", name, is_error))
    key = reasoning_key(message)
    if key:
        parts.insert(0, Reasoning(message[key]))
    parts += read_images(message.get("images"))
    add_citations(parts, read_citations(message.get("annotations")))
    parts += [executed_call(mapping(tool)) for tool in sequence(message.get("executed_tools"))]
    calls = ToolCalls()
    calls.add_whole(calls_in(message))
    return Message(role, [*parts, *calls.finished()])


def write_tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
    return {"type": "function", "function": function}


def _write_message(message: Message) -> list[Json]:
    """A message as the API takes it. Each tool result is a message of its own."""
    results = message.tool_results
    if results:
        return [{"role": "tool", "tool_call_id": r.call_id, "content": r.text} for r in results]
    written: Json = {"role": message.role, "content": message.text}
    calls = message.tool_calls
    if calls:
        written["tool_calls"] = [_write_call(call) for call in calls]
    for part in message.parts:
        if isinstance(part, Reasoning):
            # Servers want their reasoning back as they sent it. Another API's fields stay out.
            written |= {key: part.extra[key] for key in _SENT_BACK if key in part.extra}
    return [written]


def _write_call(call: ToolCall) -> Json:
    # Servers refuse a history that holds broken JSON; the call's result says what was wrong.
    arguments = call.arguments if call.parsed_arguments() else "{}"
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function, **call.extra}


def content_parts(content: Any, path: JsonPath = ()) -> Iterator[Text | Reasoning | Attachment]:
    """The parts of a message's content, which is a string or a list of blocks."""
    if isinstance(content, str):
        yield Text(content, path)
    for index, block in enumerate(map(mapping, sequence(content))):
        key = "refusal" if "refusal" in block else "text"
        if isinstance(block.get(key), str):
            yield Text(block[key], (*path, index, key), read_citations(block.get("annotations")))
        elif "thinking" in block:
            inner = (string(mapping(item).get("text")) for item in sequence(block["thinking"]))
            yield Reasoning(string(block["thinking"]) or "".join(inner))
        else:
            label = string(block.get("type")).removeprefix("input_").removesuffix("_url")
            yield Attachment(label or "data", block, read_media(block))


def read_media(block: Json) -> Media | None:
    """The image, sound or file in a block. Chat nests its fields, and Responses does not."""
    kind = string(block.get("type"))
    fields = block | mapping(block.get(kind))
    name = string(fields.get("filename") or fields.get("document_name"))
    data = string(fields.get("file_data") or fields.get("data"))
    if data and not data.startswith("data:"):
        sound_format = string(fields.get("format"))
        return Media(f"audio/{sound_format}" if sound_format else "", name, encoded=data)
    urls = (string(fields.get(key)) for key in ("url", kind, "image_url", "file_url", "file_id"))
    url = data or next(filter(None, urls), "")
    return Media.at(url, name=name) if url else None


def read_images(images: Any) -> list[Attachment]:
    """A message's `images`. Ollama's are bare base64, and OpenRouter's are content blocks."""
    attachments = []
    for image in sequence(images):
        media = Media(encoded=image) if isinstance(image, str) else read_media(mapping(image))
        attachments.append(Attachment("image", media=media))
    return attachments


def read_citations(annotations: Any) -> Sequence[Citation]:
    """The sources in a list of annotations, search results or bare URLs."""
    if not annotations:
        return ()
    citations = []
    for annotation in sequence(annotations):
        fields = mapping(annotation)
        fields = fields | mapping(fields.get(string(fields.get("type"))))
        title = fields.get("title") or fields.get("filename") or fields.get("name")
        url = fields.get("url") or fields.get("file_id") or annotation
        quote = fields.get("content") or fields.get("snippet")
        citations.append(Citation(string(title), string(url), string(quote)))
    return [citation for citation in citations if any(citation)]


def reasoning_key(message: Json) -> str | None:
    """The key that holds a message's reasoning. Some servers use two, and the first counts."""
    for key in REASONING_KEYS:
        if key in message and string(message[key]):
            return key
    return None


def read_usage(usage: Json, input_key: str, output_key: str) -> Usage:
    """A usage report. Chat and Responses differ only in their keys for input and output."""
    input_tokens = token_count(usage.get(input_key))
    output_tokens = token_count(usage.get(output_key))
    cache = mapping(usage.get(f"{input_key}_details"))
    reasoning = token_count(mapping(usage.get(f"{output_key}_details")).get("reasoning_tokens"))
    total = token_count(usage.get("total_tokens"))
    # Some compatible servers count reasoning in the total alone.
    if (
        total
        and input_tokens
        and output_tokens is not None
        and total > input_tokens + output_tokens
    ):
        left_out = total - input_tokens - output_tokens
        output_tokens = output_tokens + left_out
        reasoning = reasoning or left_out
    cached = cache.get("cached_tokens")
    for key in _CACHED_KEYS:
        if not cached and key in usage:
            cached = usage[key]
    written = cache.get("cache_write_tokens", usage.get("cache_creation_input_tokens"))
    return Usage(input_tokens, output_tokens, token_count(cached), reasoning, token_count(written))


def read_units(usage: Usage, input_details: Any, output_details: Any) -> dict[str, int | None]:
    """The units that a call is charged for, given the details of its input and its output."""
    units = token_units(usage)
    if input_details:
        units["input_audio_tokens"] = token_count(mapping(input_details).get("audio_tokens"))
    if output_details:
        units["output_audio_tokens"] = token_count(mapping(output_details).get("audio_tokens"))
        units["output_image_tokens"] = token_count(mapping(output_details).get("image_tokens"))
    return units


class ChatAssembler(Assembler):
    """Reads a response choice by choice."""

    NATURAL_ENDS = (
        "stop", "tool_calls", "function_call",
        # Together and local servers have words of their own, and proxies pass on a provider's.
        "eos", "eos_token", "end", "stop_sequence", "end_turn", "tool_use", "tool_call",
        "complete", "completed",
    )  # fmt: skip

    def __init__(self) -> None:
        super().__init__()
        self._text = Fragments()
        self._reasoning = Fragments()
        self._reasoning_key: str | None = None
        self._reasoning_details: list[Json] = []
        self._calls = ToolCalls()
        self._executed: dict[int | None, Json] = {}
        self._attachments: list[Attachment] = []
        self._annotations: list[Any] = []
        self._sources: list[Any] = []
        self._audio = Fragments()
        self._tier: Any = None

    def add_event(self, event: Json) -> None:
        self.model = self.model or string(event.get("model")) or None
        if "error" in event or "message" in event:
            self.error = self.error or error_message(event)
        for choice in sequence(event.get("choices")):
            if isinstance(choice, dict):
                reason = string(choice.get("finish_reason"))
                self.assembler_of_choice(choice.get("index"), reason)._add_choice(choice, reason)
        if "citations" in event or "search_results" in event:
            # Perplexity and xAI list the sources beside the choices, and repeat them in each event.
            sources = sequence(event.get("search_results") or event.get("citations"))
            self._sources = sources or self._sources
        if "x_groq" in event:
            self.add_usage_report(mapping(event["x_groq"]).get("usage"))
        usage = event.get("usage")
        if usage:
            self.add_usage_report(usage)
            self._tier = event.get("service_tier") or self._tier
        elif self._tier is None:
            self._tier = event.get("service_tier", "")

    def _add_choice(self, choice: Json, reason: str) -> None:
        if reason and "usage" in choice:
            self.add_usage_report(choice["usage"])
        if reason == "error":
            self.error = self.error or error_message(choice) or "The model stopped with an error."
        delta = mapping(choice.get("delta"))
        if delta:
            self._add_content(delta)
            calls = calls_in(delta)
            if calls:
                self._calls.add_deltas(calls)
                self.has_output = True
        elif self.has_output and "message" in choice:
            return  # Some streams end with the whole message again.
        elif message := mapping(choice.get("message")):
            self._add_content(message)
            self._calls.add_whole(calls_in(message))
        else:
            self._add_content({"content": choice.get("text")})

    def _add_content(self, delta: Json) -> None:
        if "refusal" in delta and string(delta["refusal"]):
            self.refusal = (self.refusal or "") + delta["refusal"]
        content = delta.get("content") or delta.get("refusal")
        if "audio" in delta:
            audio = mapping(delta["audio"])
            content = content or audio.get("transcript")
            if string(audio.get("data")):
                self._audio.append(audio["data"])
        if "annotations" in delta:
            self._annotations += sequence(delta["annotations"])
        if content:
            self.has_output = True
            if isinstance(content, str):
                self._text.append(content)
            else:
                self._add_parts(content)
        key = reasoning_key(delta)
        if key:
            self._reasoning.append(delta[key])
            self._reasoning_key = key
            self.has_output = True
        if "reasoning_details" in delta:
            for detail in sequence(delta["reasoning_details"]):
                self._add_detail(mapping(detail))
        if "images" in delta:
            self._add_parts(delta["images"])
        if "executed_tools" in delta:
            for tool in map(mapping, sequence(delta["executed_tools"])):
                # A stream sends each twice: when it starts, and with its output.
                self._executed[token_count(tool.get("index", len(self._executed)))] = tool

    def _add_parts(self, content: Any) -> None:
        for part in content_parts(content):
            if isinstance(part, Attachment):
                self._attachments.append(part)
            elif isinstance(part, Text):
                self._text.append(part.text)
            else:
                self._reasoning.append(part.text)

    def _add_detail(self, detail: Json) -> None:
        """Joins a `reasoning_details` fragment to its block, which OpenRouter wants back whole."""
        key = _DETAIL_TEXT_KEYS.get(string(detail.get("type")))
        last = self._reasoning_details[-1] if self._reasoning_details else {}
        if key and all(last.get(name) == detail.get(name) for name in ("type", "index")):
            text = string(last.get(key)) + string(detail.get(key))
            last |= {name: value for name, value in detail.items() if value} | {key: text}
        else:
            self._reasoning_details.append(dict(detail))

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        reasoning = self._reasoning.text()
        if reasoning or self._reasoning_details:
            extra: Json = {}
            if self._reasoning_key:
                extra[self._reasoning_key] = reasoning
            if self._reasoning_details:
                extra["reasoning_details"] = self._reasoning_details
            parts.append(Reasoning(reasoning or self._text_of_details(), extra))
        if self._executed:
            parts += map(executed_call, self._executed.values())
        text = self._text.text()
        if text:
            parts.append(Text(text))
        if self._annotations or self._sources:
            add_citations(parts, read_citations([*self._annotations, *self._sources]))
        if self._audio:
            parts.append(Attachment("audio", media=Media.of_fragments(self._audio)))
        return [*parts, *self._attachments, *self._calls.finished()]

    def _text_of_details(self) -> str:
        return "".join([string(d.get("text") or d.get("summary")) for d in self._reasoning_details])

    def usage(self) -> Usage:
        return read_usage(self.usage_report, "prompt_tokens", "completion_tokens")

    def bill(self, usage: Usage) -> Bill:
        counts = self.usage_report
        input_details = counts.get("prompt_tokens_details")
        output_details = counts.get("completion_tokens_details")
        # These searches and tools have fees that the usage does not spell out.
        has_fees = (
            self._executed or "num_search_queries" in counts or "-search" in (self.model or "")
        )
        units = read_units(usage, input_details, output_details)
        return Bill(self.model, units, service_tier(self._tier), None, bool(has_fees))


@dataclass(slots=True)
class _OpenCall:
    """A tool call that is still being streamed."""

    id: str | None
    index: int | None
    name: str = ""
    arguments: Fragments = field(default_factory=Fragments)
    extra: Json = field(default_factory=dict)
    takes_free_text: bool = False

    def add(self, delta: Json) -> None:
        function = mapping(delta.get("function"))
        if not function and mapping(delta.get("custom")):
            custom = delta["custom"]
            function = {"name": custom.get("name"), "arguments": custom.get("input")}
            self.takes_free_text = True
        name = string(function.get("name"))
        if name != self.name:
            self.name += name
        self.arguments.append(arguments_text(function.get("arguments")))
        extra_content = delta.get("extra_content")
        if extra_content:
            self.extra["extra_content"] = extra_content

    def is_followed_by(self, delta: Json) -> bool:
        """Whether this call is whole and the delta begins another, though no new id says so."""
        function = mapping(delta.get("function"))
        name = function.get("name")
        # Some servers repeat the name with each fragment, so rule those out before joining any.
        opens_arguments = arguments_text(function.get("arguments")).lstrip().startswith("{")
        if not name or (name == self.name and not opens_arguments):
            return False
        arguments = self.arguments.text()
        return arguments.endswith("}") and jsontext.parse(arguments) is not None

    def finished(self) -> ToolCall:
        text = self.arguments.text()
        arguments = free_text_arguments(text) if self.takes_free_text else text
        return ToolCall(self.id, self.name, arguments, self.extra)


class ToolCalls:
    """Gathers tool calls, whole or from fragments.

    Neither `id` nor `index` can be relied on to be there, or to differ.
    """

    def __init__(self) -> None:
        self._calls: list[_OpenCall] = []
        self._latest: dict[tuple[str | None, int | None], _OpenCall] = {}
        """By id and index. None stands for any."""

    def add_whole(self, calls: Any) -> None:
        for call in sequence(calls):
            if isinstance(call, dict):
                self._open(string(call.get("id")) or None, None).add(call)

    def add_deltas(self, deltas: Any) -> None:
        for delta in sequence(deltas):
            if isinstance(delta, dict):
                call_id = string(delta.get("id")) or None
                index = delta.get("index")
                index = index if isinstance(index, int) else None
                call = self._continued(call_id, index, delta) or self._open(call_id, index)
                if call_id and not call.id:
                    call.id = call_id
                    self._latest[call_id, call.index] = self._latest[call_id, None] = call
                call.add(delta)

    def finished(self) -> list[ToolCall]:
        # Some servers fill every field that they do not use with an empty value.
        return [c.finished() for c in self._calls if c.id or c.name or c.arguments.text()]

    def _open(self, call_id: str | None, index: int | None) -> _OpenCall:
        call = _OpenCall(call_id, index)
        self._calls.append(call)
        for key in ((call_id, index), (call_id, None), (None, index), (None, None)):
            self._latest[key] = call
        return call

    def _continued(self, call_id: str | None, index: int | None, delta: Json) -> _OpenCall | None:
        """The call that a fragment continues: by id, then by index, or else the latest."""
        if call_id and (call_id, None) in self._latest:
            # Some servers give all the calls of a turn one id, and tell them apart by index.
            if (call_id, index) in self._latest:
                return self._latest[call_id, index]
            if mapping(delta.get("function")).get("name"):
                return None
            return self._latest[call_id, None]
        call = self._latest.get((None, index))
        if call is None or (call_id and call.id) or call.is_followed_by(delta):
            return None
        return call


def calls_in(message: Json) -> Any:
    """A message's list of tool calls. The older API had one `function_call` instead."""
    calls = message.get("tool_calls")
    if calls:
        return calls
    function = message.get("function_call")
    if function and any(mapping(function).values()):
        return [{"function": function}]
    return None


def executed_call(tool: Json) -> ToolCall:
    """An item of `executed_tools`, which is how Groq lists the tools that it ran itself."""
    return ToolCall(
        string(tool.get("id")) or None,
        string(tool.get("name")) or string(tool.get("type")),
        arguments_text(tool.get("arguments")),
        run_by_provider=True,
        result=arguments_text(tool.get("output")),
    )


def free_text_arguments(text: str) -> str:
    """The plain text input of a custom tool as JSON arguments, so that it does not look broken."""
    return jsontext.dumps({"input": text})


def free_text_input(call: ToolCall) -> str:
    """The reverse of `free_text_arguments`. Raises UsageError for any other arguments."""
    match call.parsed_arguments():
        case {"input": str(text), **others} if not others:
            return text
    raise UsageError(f'{call.name} takes plain text. Write {call.name} {{"input": "…"}}.')


class ChatEditor(ReplyEditor):
    """Edits the first choice."""

    LAST_EVENT = "data: [DONE]\n\n"

    def blank(self) -> ResponseBody:
        is_streamed = self.request.wants_stream
        choice: Json = {"index": 0, "finish_reason": "stop"}
        if self._is_completion:
            kind = "text_completion"
            choice["text"] = ""
        elif is_streamed:
            kind = "chat.completion.chunk"
            choice["delta"] = {"role": "assistant", "content": ""}
        else:
            kind = "chat.completion"
            choice["message"] = {"role": "assistant", "content": ""}
        reply = {"id": self.request.reply_id, "object": kind, "created": now() // SECOND}
        reply |= {"model": self.request.model, "choices": [choice]}
        if is_streamed:
            return as_event_stream([reply])
        return as_json_lines([reply])

    @property
    def _is_completion(self) -> bool:
        return "messages" not in self.request.body

    def _messages(self) -> list[Json]:
        """The message of a whole response, or each delta of a stream."""
        choices = first_choice(self.events, "choices")
        if not self.is_streamed:
            return [object_at(choices[0], "message")]
        for choice in choices:
            # Some streams end with the whole message again, which an edit would contradict.
            whole = choice.pop("message", None)
            if len(choices) == 1 and not choice.get("delta"):
                choice["delta"] = whole
        return [object_at(choice, "delta") for choice in choices]

    def set_text(self, text: str) -> None:
        choices = first_choice(self.events, "choices")
        for choice in choices:
            if choice.get("logprobs"):
                choice["logprobs"] = None
        if self._is_completion:
            for choice in choices:
                choice["text"] = ""
            choices[0]["text"] = text
            return
        messages = self._messages()
        holders = [message for message in messages if message.get("content")]
        for message in messages:
            for key in ("refusal", "annotations", "audio"):
                if message.get(key):
                    del message[key]
        for message in holders:
            # Mistral's thinking is a block of the content.
            others = [block for block in objects_in(message["content"]) if "text" not in block]
            message["content"] = others or ""
        last = (holders or messages)[-1]
        if last.get("content"):
            last["content"].append({"type": "text", "text": text})
        else:
            last["content"] = text

    def set_call(self, index: int, call: ToolCall | None) -> None:
        if self._is_completion:
            raise UsageError(NO_CALLS_HERE)
        messages = self._messages()
        holder = next((message for message in messages if calls_in(message)), messages[-1])
        gathered = ToolCalls()
        described = objects_in(self.request.body.get("tools"))
        for message in messages:
            described += objects_in(calls_in(message))
            if self.is_streamed:
                gathered.add_deltas(calls_in(message))
            else:
                gathered.add_whole(calls_in(message))
            message.pop("tool_calls", None)
            message.pop("function_call", None)
        custom_tools = {string(mapping(one.get("custom")).get("name")) for one in described}
        calls = gathered.finished()
        first_extra = calls[0].extra if calls else {}
        if call:
            calls[index : index + 1] = [call]
        else:
            del calls[index : index + 1]
        written = [self._written_call(one, one.name in custom_tools) for one in calls]
        if not written:
            return
        if "functions" in self.request.body and "tools" not in self.request.body:
            if len(written) > 1:
                raise UsageError("A request with `functions` takes one call in its answer.")
            holder["function_call"] = written[0]["function"]
            return
        # Gemini looks for its signature on the first call.
        written[0] = first_extra | written[0]
        if "gemini" in self.request.model.lower():
            written[0].setdefault("extra_content", {"google": {"thought_signature": NO_SIGNATURE}})
        if self.is_streamed:
            written = [one | {"index": number} for number, one in enumerate(written)]
        holder["tool_calls"] = written

    def _written_call(self, call: ToolCall, is_custom: bool) -> Json:
        kind = "function"
        fields = {"name": call.name, "arguments": call.arguments}
        if is_custom:
            kind = "custom"
            fields = {"name": call.name, "input": free_text_input(call)}
        return {"id": call.id or random_id("call"), "type": kind, kind: fields, **call.extra}

    def finish(self) -> None:
        reason = "stop"
        messages = [] if self._is_completion else self._messages()
        for message in messages:
            if message.get("tool_calls"):
                reason = "tool_calls"
            elif mapping(message.get("function_call")).get("name"):
                reason = "function_call"
        choices = first_choice(self.events, "choices")
        for choice in choices:
            choice["finish_reason"] = None
        choices[-1]["finish_reason"] = reason
