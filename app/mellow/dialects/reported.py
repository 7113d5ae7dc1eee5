"""Writes a model call that was reported, and not seen as HTTP, as an OpenAI Chat exchange.

Spans and Mellea's generations are stored this way, so that whatever reads conversations reads them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mellow.base.jsontext import Json
from mellow.base.records import Piece
from mellow.dialects import openai_chat
from mellow.dialects.conversation import (
    Attachment,
    Choice,
    Message,
    Reply,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
    arguments_text,
    other_fields,
)

URL = "http://localhost/chat/completions"
"""Nothing is sent to it. It makes a recorded exchange read in the right dialect."""


def write_request(model: str, parameters: Json, tools: list[Json], messages: list[Json]) -> Json:
    request = parameters | {"model": model}
    if tools:
        request["tools"] = tools
    return request | {"messages": messages}


def request_pieces(request: Json, encode: Callable[[Any], bytes]) -> list[Piece]:
    """A request's bytes, split at its messages as a recorded request is."""
    opening = encode(other_fields(request, ("messages",)))
    pieces = [Piece(opening[:-1] + b',"messages":[')]
    comma = b""
    for message in request["messages"]:
        pieces.append(Piece(comma + encode(message), is_message=True))
        comma = b","
    pieces.append(Piece(b"]}"))
    return pieces


def write_tool(tool: ToolSpec) -> Json:
    return openai_chat.write_tool(tool)


def write_message(message: Message) -> Json:
    """A message with at most one tool call's result. Nothing in it is left out or repaired."""
    written: Json = {"role": message.role}
    if message.reasoning:
        written["reasoning_content"] = message.reasoning
    blocks = []
    for part in message.parts:
        if isinstance(part, Text | ToolResult) and part.text:
            blocks.append({"type": "text", "text": part.text})
        elif isinstance(part, Attachment):
            blocks.append({"type": part.label})
    if len(blocks) == 1 and "text" in blocks[0]:
        written["content"] = blocks[0]["text"]
    elif blocks:
        written["content"] = blocks
    elif message.role == "tool":
        written["content"] = ""
    if message.tool_calls:
        written["tool_calls"] = [_write_call(call) for call in message.tool_calls]
    if message.server_tool_calls:
        written["executed_tools"] = [_write_server_call(c) for c in message.server_tool_calls]
    results = message.tool_results
    if results and results[0].call_id:
        written["tool_call_id"] = results[0].call_id
    return written


def rewrite_message(given: Mapping[str, Any]) -> Json:
    """A message as a client gave it to OpenAI or to Ollama, in OpenAI's form.

    Ollama's differ in their reasoning, images and tool calls.
    """
    message = _without_nulls(given)
    thinking = message.pop("thinking", None)
    if thinking:
        message["reasoning_content"] = thinking
    images = message.pop("images", None)
    if images:
        blocks: list[Json] = [{"type": "text", "text": message.get("content", "")}]
        for image in images:
            url = f"data:image/*;base64,{image}"
            blocks.append({"type": "image_url", "image_url": {"url": url}})
        message["content"] = blocks
    if message.get("tool_calls"):
        calls = []
        for call in message["tool_calls"]:
            function = call["function"]
            arguments = arguments_text(function.get("arguments")) or "{}"
            calls.append(_write_call(ToolCall(call.get("id"), function["name"], arguments)))
        message["tool_calls"] = calls
    return message


def write_response(
    choices: Sequence[Choice], usage: Json | None, model: str | None, tier: str | None = None
) -> Json:
    """`usage` is in OpenAI's form, as `write_usage` gives it."""
    written = []
    for index, (message, reason) in enumerate(choices):
        written.append({"index": index, "message": write_message(message), "finish_reason": reason})
    response = _without_nulls({"model": model, "service_tier": tier})
    return response | {"choices": written, "usage": usage}


def write_usage(
    usage: Usage, *, input_audio: int | None, output_audio: int | None, output_images: int | None
) -> Json:
    """Token counts in OpenAI's form. Those that are None are left out."""
    input_details = {
        "cached_tokens": usage.cached_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "audio_tokens": input_audio,
    }
    output_details = {
        "reasoning_tokens": usage.reasoning_tokens,
        "audio_tokens": output_audio,
        "image_tokens": output_images,
    }
    counts = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "prompt_tokens_details": _without_nulls(input_details) or None,
        "completion_tokens_details": _without_nulls(output_details) or None,
    }
    return _without_nulls(counts)


def read_response(response: Json) -> Reply:
    """The reply in what `write_response` wrote, as it will read from the log."""
    assembler = openai_chat.DIALECT.assembler()
    assembler.add_whole(response)
    assembler.complete = True
    return assembler.reply()


def _write_call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _write_server_call(call: ToolCall) -> Json:
    """A tool that the provider ran, as Groq's form of Chat lists one."""
    written = {"id": call.id, "name": call.name, "arguments": call.arguments}
    if call.result:
        written["output"] = call.result
    return written


def _without_nulls(fields: Mapping[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
