"""Finds the words in the JSON that frameworks give as a step's input or output."""

from typing import Any

from mellow.base.jsontext import mapping, sequence, string
from mellow.dialects.conversation import Message, Text, arguments_text
from mellow.formats.otlp import messages

_MAX_DEPTH = 8


def gist_of(value: Any) -> str:
    """What the last message in a value says, or else the value as text."""
    return _last_words(messages.decoded(value), _MAX_DEPTH) or arguments_text(value)


def words_of(message: Message) -> str:
    """How a message ends: its last text, or else its tool calls or results."""
    texts = [part.text for part in message.parts if isinstance(part, Text)]
    if texts:
        return texts[-1]
    calls = [str(call) for call in message.tool_calls]
    return ", ".join(calls or [result.text for result in message.tool_results])


def tool_input(value: Any) -> Any:
    """A tool's arguments, without what a Python wrapper or Gemini CLI reports around them."""
    call = mapping(messages.decoded(value))
    if "callId" in call and isinstance(call.get("args"), dict):
        return call["args"]
    positional = call.get("args")
    named = call.get("kwargs")
    if not isinstance(positional, list) or not isinstance(named, dict):
        return value
    if not positional:
        return named
    if len(positional) == 1 and not named:
        return positional[0]
    return value


def tool_output(value: Any) -> Any:
    """What a tool returned, without the message that LangChain or Gemini CLI wraps it in."""
    wrapper = mapping(messages.decoded(value))
    for part in sequence(mapping(wrapper.get("response")).get("responseParts")):
        if response := mapping(mapping(mapping(part).get("functionResponse")).get("response")):
            return response.get("output", response)
    fields = mapping(wrapper.get("data")) or wrapper
    if wrapper.get("type") == "tool" and "tool_call_id" in fields:
        return fields.get("content")
    return value


def _last_words(value: Any, depth: int) -> str:
    if not depth:
        return ""
    if isinstance(value, list):
        return _last_words(value[-1], depth - 1) if value else ""
    fields = mapping(value)
    # LangGraph gives its state, or a command that updates it.
    for key in ("update", "messages"):
        if key in fields:
            return _last_words(fields[key], depth - 1)
    # LangChain serialises a message in either of two ways.
    if "type" in fields:
        fields = mapping(fields.get("data") or fields.get("kwargs")) or fields
    if not ("role" in fields or string(fields.get("type")) in ("ai", "human", "tool")):
        return ""
    said = list(messages.read_messages(fields, "assistant"))
    return words_of(said[-1]) if said else ""
