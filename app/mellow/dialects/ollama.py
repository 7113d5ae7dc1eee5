"""Ollama's own API: /api/chat and /api/generate. Its requests are close to OpenAI's."""

from dataclasses import replace

from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.dialects import openai_chat
from mellow.dialects.assembler import Assembler, Fragments
from mellow.dialects.conversation import (
    Attachment,
    Conversation,
    Message,
    Part,
    Reasoning,
    Text,
    Usage,
    token_count,
)
from mellow.dialects.dialect import ChatApi, Dialect, error_message, other_fields
from mellow.dialects.openai_calls import ToolCalls

# Every other parameter belongs under `options`, and is ignored outside it.
_TOP_LEVEL_PARAMETERS = (
    "format", "keep_alive", "think", "logprobs", "top_logprobs", "truncate", "shift",
)  # fmt: skip


def read_request(request: Json) -> Conversation:
    conversation = openai_chat.read_request(other_fields(request, ("system", "images")))
    messages = list(conversation.messages)
    if images := [Attachment("image") for _ in sequence(request.get("images"))]:
        prompt = messages.pop().parts if messages else ()
        messages.append(Message("user", [*prompt, *images]))
    if system := string(request.get("system")):
        messages.insert(0, Message("system", [Text(system, ("system",))]))
    return replace(conversation, messages=messages)


def write_request(conversation: Conversation) -> Json:
    given = conversation.parameters
    request: Json = {
        "model": conversation.model,
        "messages": [out for message in conversation.messages for out in _write_message(message)],
        "stream": True,
        **{key: given[key] for key in _TOP_LEVEL_PARAMETERS if key in given},
    }
    options = other_fields(given, (*_TOP_LEVEL_PARAMETERS, "options", "max_tokens"))
    if "max_tokens" in given:
        options["num_predict"] = given["max_tokens"]
    if options := options | mapping(given.get("options")):
        request["options"] = options
    if conversation.tools:
        request["tools"] = [openai_chat.write_tool(tool) for tool in conversation.tools]
    return request


def _write_message(message: Message) -> list[Json]:
    if results := message.tool_results:
        return [
            {"role": "tool", "content": r.text, "tool_name": r.name, "tool_call_id": r.call_id}
            for r in results
        ]
    written: Json = {"role": message.role, "content": message.text}
    if message.reasoning:
        written["thinking"] = message.reasoning
    if calls := message.tool_calls:
        written["tool_calls"] = [
            {"id": c.id, "function": {"name": c.name, "arguments": c.parsed_arguments() or {}}}
            for c in calls
        ]
    return [written]


class OllamaAssembler(Assembler):
    NATURAL_ENDS = ("stop", "tool_calls")

    def __init__(self) -> None:
        super().__init__()
        self._text, self._reasoning = Fragments(), Fragments()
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
        if calls := message.get("tool_calls"):
            self._calls.add_whole(calls)
        self.has_output = self.has_output or bool(text or reasoning or calls)
        if event.get("done") is True:
            self.complete = True
            self.has_ended = True
            self.finish_reason = string(event.get("done_reason")) or None
            keys = ("prompt_eval_count", "eval_count", "prompt_eval_cached_count")
            self._usage = Usage(*(token_count(event.get(key)) for key in keys))

    def parts(self) -> list[Part]:
        said = (Reasoning(self._reasoning.text()), Text(self._text.text()))
        return [*(part for part in said if part.text), *self._calls.finished()]

    def usage(self) -> Usage:
        return self._usage


DIALECT = Dialect("Ollama", r"/api/(?:chat|generate)", read_request, OllamaAssembler)
CHAT_API = ChatApi("/api/chat", write_request)
