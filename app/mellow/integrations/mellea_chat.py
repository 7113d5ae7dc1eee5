"""Turns a Mellea generation into the request and response that Mellow records for it."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.units import MILLISECOND
from mellow.dialects import reported
from mellow.dialects.conversation import Choice, Message, Part, Reasoning, Text, ToolCall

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
        messages = [reported.write_message(Message("user", [Text(prompt)]))]
    else:
        messages = [reported.rewrite_message(_plain(dict(message))) for message in prompt]
    available = (getattr(log, "extra", None) or {}).get("tools_available") or {}
    tools = [tool.as_json_tool for tool in available.values()]
    parameters = _options(getattr(log, "model_options", None) or {})
    request = reported.write_request(str(generation.model), parameters, tools, messages)

    calls = [call_of(one) for one in output.tool_calls or ()]
    parts: list[Part] = [Reasoning(output.thinking or ""), Text(output.value or ""), *calls]
    reason = next(iter(generation.finish_reasons or ()), None)
    choice = Choice(Message("assistant", parts), reason)
    response = reported.write_response([choice], generation.usage, generation.response_model)
    first_token = None if generation.ttfb_ms is None else round(generation.ttfb_ms * MILLISECOND)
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


def _plain(value: Any) -> Any:
    """The value with whatever JSON cannot hold written as text."""
    return json.loads(json.dumps(value, default=str))


def _encode(value: Any) -> bytes:
    return jsontext.dumps(_plain(value)).encode()
