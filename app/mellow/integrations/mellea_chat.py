"""Writes a Mellea generation as an OpenAI Chat exchange, which Mellow reads as a conversation."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.units import MILLISECOND
from mellow.dialects.conversation import ToolCall

_OPTION_NAMES = {"max_new_tokens": "max_tokens"}
_OMITTED_OPTIONS = ("system_prompt", "stream", "stream_timeout")


class Chat(NamedTuple):
    """One generation, as the bodies of an OpenAI Chat request and its response."""

    request: bytes
    response: bytes
    first_token_us: int | None
    calls: list[ToolCall]


def chat_of(prompt: Any, output: Any) -> Chat:
    """Converts a Mellea prompt and its output."""
    generation = output.generation
    log = output.generate_log
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    request = _options(getattr(log, "model_options", None) or {})
    request |= {"model": str(generation.model), "messages": [_message(one) for one in prompt]}
    if tools := (getattr(log, "extra", None) or {}).get("tools_available"):
        request["tools"] = [tool.as_json_tool for tool in tools.values()]
    reason = next(iter(generation.finish_reasons or ()), None)
    choice = {"index": 0, "message": _answer(output), "finish_reason": reason}
    response = {"model": generation.response_model, "choices": [choice], "usage": generation.usage}
    first_token = None if generation.ttfb_ms is None else round(generation.ttfb_ms * MILLISECOND)
    calls = [call_of(one) for one in output.tool_calls or ()]
    return Chat(_encode(request), _encode(response), first_token, calls)


def call_of(call: Any) -> ToolCall:
    """Converts a Mellea tool call."""
    return ToolCall(call.tool_call_id, call.name, _encode(dict(call.args)).decode())


def _options(options: Mapping[str, Any]) -> Json:
    """Mellea's model options as request parameters. It marks its own names with @ signs."""
    named = ((name.strip("@"), value) for name, value in options.items())
    return {
        _OPTION_NAMES.get(name, name): value
        for name, value in named
        if isinstance(value, str | int | float) and name not in _OMITTED_OPTIONS
    }


def _message(given: Mapping[str, Any]) -> Json:
    """Converts a message. The Ollama backend's differ in images, reasoning and tool calls."""
    message = {name: value for name, value in given.items() if value is not None}
    if thinking := message.pop("thinking", None):
        message["reasoning_content"] = thinking
    if images := message.pop("images", None):
        urls = [f"data:image/*;base64,{image}" for image in images]
        pictures = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        message["content"] = [{"type": "text", "text": message.get("content", "")}, *pictures]
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [
            _tool_call_json(
                call.get("id"), call["function"]["name"], call["function"].get("arguments")
            )
            for call in calls
        ]
    return message


def _answer(output: Any) -> Json:
    message: Json = {"role": "assistant", "content": output.value}
    if output.thinking:
        message["reasoning_content"] = output.thinking
    if calls := output.tool_calls:
        message["tool_calls"] = [
            _tool_call_json(one.tool_call_id, one.name, dict(one.args)) for one in calls
        ]
    return message


def _tool_call_json(call_id: str | None, name: str, arguments: Any) -> Json:
    text = arguments if isinstance(arguments, str) else _encode(arguments or {}).decode()
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def _encode(value: Any) -> bytes:
    """Encodes as JSON, writing whatever JSON cannot hold as text."""
    return jsontext.dumps(json.loads(json.dumps(value, default=str))).encode()
