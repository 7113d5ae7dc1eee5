"""Ollama's own API: /api/chat and /api/generate."""

import re
from dataclasses import replace

from mellow.base.errors import UsageError
from mellow.base.jsontext import Json, mapping, string
from mellow.base.units import now, rfc3339
from mellow.dialects import openai_chat
from mellow.dialects.assembler import Assembler, Fragments
from mellow.dialects.chat_api import ChatApi
from mellow.dialects.conversation import (
    Conversation,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    Usage,
    other_fields,
    token_count,
)
from mellow.dialects.dialect import DeclaredTool, Dialect, ProviderApi, StandardPath
from mellow.dialects.editing import (
    JSON_LINES_TYPE,
    JSON_TYPE,
    NO_CALLS_HERE,
    HeldRequest,
    ReplyEditor,
    ResponseBody,
    as_json_lines,
    object_at,
    objects_in,
)
from mellow.dialects.errors import error_message
from mellow.dialects.openai_chat import ToolCalls

# Every other parameter belongs under `options`, and is ignored outside it.
_TOP_LEVEL_PARAMETERS = (
    "format", "keep_alive", "think", "logprobs", "top_logprobs", "truncate", "shift",
)  # fmt: skip
_LOAD_NANOSECONDS = re.compile(rb'"load_duration":\s*(\d{1,18})')
_LAST_BYTES = 1024


class OllamaApi(ChatApi):
    """Writes an agent's requests to Ollama."""

    path = "/api/chat"
    history_key = "messages"

    def write_request(self, conversation: Conversation) -> Json:
        given = conversation.parameters
        request: Json = {
            "model": conversation.model,
            "messages": [
                out for message in conversation.messages for out in _write_message(message)
            ],
            "stream": True,
            **{key: given[key] for key in _TOP_LEVEL_PARAMETERS if key in given},
        }
        options = other_fields(given, (*_TOP_LEVEL_PARAMETERS, "options", "max_tokens"))
        if "max_tokens" in given:
            options["num_predict"] = given["max_tokens"]
        options = options | mapping(given.get("options"))
        if options:
            request["options"] = options
        if conversation.tools:
            request["tools"] = [openai_chat.write_tool(tool) for tool in conversation.tools]
        return request

    def read_parameters(self, sent: Json) -> Json:
        given = super().read_parameters(sent)
        options = mapping(given.pop("options", None))
        for key, value in options.items():
            given["max_tokens" if key == "num_predict" else key] = value
        return given


class Ollama(Dialect):
    """Requests are close to OpenAI Chat's. Responses stream as JSON lines."""

    name = "Ollama"
    path_pattern = r"/api/(?:chat|generate)"
    history_key = "messages"
    content_key = "content"
    system_keys = ("system",)  # Only /api/generate has it.
    tools_path = ("tools",)
    schema_keys = ("parameters",)
    argument_keys = ("arguments",)
    id_keys = ("id", "tool_call_id")
    signature_keys = ()
    usage_keys = ("prompt_eval_count", "eval_count")
    cache_marker_key = None
    prompt_keys = ("prompt",)
    standard_paths = (StandardPath("ollama", r"/api/(?:chat|generate)$", ""),)
    provider_api = ProviderApi("ollama", models_path="/api/tags", chat=OllamaApi())

    def read_request(self, request: Json) -> Conversation:
        as_chat = other_fields(request, ("system", "images"))
        conversation = openai_chat.DIALECT.read_request(as_chat)
        messages = list(conversation.messages)
        images = openai_chat.read_images(request.get("images"))
        if images:
            prompt = messages.pop().parts if messages else ()
            messages.append(Message("user", [*prompt, *images]))
        system = string(request.get("system"))
        if system:
            messages.insert(0, Message("system", [Text(system, ("system",))]))
        return replace(conversation, messages=messages)

    def token_limit(self, request: Json) -> int | None:
        return token_count(mapping(request.get("options")).get("num_predict")) or None

    def forces_tool_call(self, request: Json) -> bool:
        return False  # The API has no way to.

    def declared_tools(self, request: Json) -> list[DeclaredTool]:
        return openai_chat.DIALECT.declared_tools(request)

    def write_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def write_system_prompt(self, text: str) -> Json | None:
        return None

    def load_time_us(self, body: bytes) -> int | None:
        found = _LOAD_NANOSECONDS.search(body[-_LAST_BYTES:])
        return int(found[1]) // 1000 if found else None

    def assembler(self) -> Assembler:
        return OllamaAssembler()

    def reply_editor(self, request: HeldRequest, response: ResponseBody | None) -> ReplyEditor:
        return OllamaEditor(request, response)


DIALECT = Ollama()


def _write_message(message: Message) -> list[Json]:
    """A message as the API takes it. Each tool result is a message of its own."""
    results = message.tool_results
    if results:
        return [
            {"role": "tool", "content": r.text, "tool_name": r.name, "tool_call_id": r.call_id}
            for r in results
        ]
    written: Json = {"role": message.role, "content": message.text}
    if message.reasoning:
        written["thinking"] = message.reasoning
    calls = message.tool_calls
    if calls:
        written["tool_calls"] = [
            {"id": c.id, "function": {"name": c.name, "arguments": c.parsed_arguments() or {}}}
            for c in calls
        ]
    return [written]


class OllamaAssembler(Assembler):
    """Reads a response line by line. The last line has the counts."""

    NATURAL_ENDS = ("stop", "tool_calls")

    def __init__(self) -> None:
        super().__init__()
        self._text = Fragments()
        self._reasoning = Fragments()
        self._calls = ToolCalls()
        self._usage = Usage()

    def add_event(self, event: Json) -> None:
        self.model = self.model or string(event.get("model")) or None
        if "error" in event:
            self.error = self.error or error_message(event)
        message = mapping(event.get("message"))
        text = string(message.get("content") or event.get("response"))
        reasoning = string(message.get("thinking") or event.get("thinking"))
        if text:
            self._text.append(text)
        if reasoning:
            self._reasoning.append(reasoning)
        calls = message.get("tool_calls")
        if calls:
            self._calls.add_whole(calls)
        self.has_output = self.has_output or bool(text or reasoning or calls)
        if event.get("done") is True:
            self.complete = True
            self.has_ended = True
            self.finish_reason = string(event.get("done_reason")) or None
            keys = ("prompt_eval_count", "eval_count", "prompt_eval_cached_count")
            self._usage = Usage(*(token_count(event.get(key)) for key in keys))

    def parts(self) -> list[Part]:
        texts = (Reasoning(self._reasoning.text()), Text(self._text.text()))
        return [*(part for part in texts if part.text), *self._calls.finished()]

    def usage(self) -> Usage:
        return self._usage


class OllamaEditor(ReplyEditor):
    """Edits the message of /api/chat, or the text of /api/generate."""

    def blank(self) -> ResponseBody:
        reply: Json = {"model": self.request.model, "created_at": rfc3339(now())}
        if self._is_chat:
            reply["message"] = {"role": "assistant", "content": ""}
        else:
            reply["response"] = ""
        is_streamed = self.request.body.get("stream", True)
        return as_json_lines([reply], JSON_LINES_TYPE if is_streamed else JSON_TYPE)

    @property
    def _is_chat(self) -> bool:
        return "messages" in self.request.body

    def _messages(self) -> list[Json]:
        messages = [object_at(event, "message") for event in self.events]
        for message in messages:
            message.setdefault("role", "assistant")
        return messages

    def set_text(self, text: str) -> None:
        if self._is_chat:
            key = "content"
            pieces = self._messages()
        else:
            key = "response"
            pieces = self.events
        holders = [piece for piece in pieces if piece.get(key)]
        for holder in holders:
            holder[key] = ""
        (holders or pieces)[0][key] = text

    def set_call(self, index: int, call: ToolCall | None) -> None:
        if not self._is_chat:
            raise UsageError(NO_CALLS_HERE)
        messages = self._messages()
        holder = next((message for message in messages if message.get("tool_calls")), messages[-1])
        calls = [one for message in messages for one in objects_in(message.pop("tool_calls", None))]
        if call is None:
            del calls[index]
        else:
            if index == len(calls):
                calls.append({"id": call.id})
            function = object_at(calls[index], "function")
            function |= {"name": call.name, "arguments": call.parsed_arguments()}
        if calls:
            holder["tool_calls"] = calls

    def finish(self) -> None:
        self.events[-1] |= {"done": True, "done_reason": "stop"}
