"""Writes a model call that was reported, and not seen as HTTP, as an OpenAI Chat exchange.

Spans, imported conversations and Mellea's generations are stored this way, so that whatever reads
conversations reads them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.base.records import Piece
from mellow.dialects import anthropic, openai_chat
from mellow.dialects.conversation import (
    Attachment,
    Choice,
    Message,
    Part,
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
            blocks.append(_write_attachment(part))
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
    if any(result.is_error for result in results):
        written["is_error"] = True
    return written


def write_messages(message: Message) -> list[Json]:
    """A message with any number of results. Each result becomes a message of its own."""
    groups: list[Message] = []
    parts: list[Part] = []
    call_id: str | None = None
    for part in message.parts:
        if isinstance(part, ToolResult):
            if not groups or groups[-1].role != "tool" or part.call_id != call_id:
                parts = []
                groups.append(Message("tool", parts))
            call_id = part.call_id
        elif not groups or (groups[-1].role == "tool" and not isinstance(part, Attachment)):
            parts = []
            groups.append(Message("user" if message.role == "tool" else message.role, parts))
        parts.append(part)
    return [write_message(group) for group in groups or [message]]


def as_chat_messages(message: Json) -> list[Json]:
    """A message as OpenAI Chat or Anthropic writes it, in OpenAI's form."""
    blocks = map(mapping, sequence(message.get("content")))
    if not any(_is_anthropic_block(block) for block in blocks):
        return [message]
    return write_messages(anthropic.DIALECT.read_message(message))


def _is_anthropic_block(block: Json) -> bool:
    kind = string(block.get("type"))
    return "source" in block or kind.endswith(("tool_use", "tool_result", "thinking"))


def as_chat_tools(tools: Sequence[Any]) -> list[Json]:
    """Tools as OpenAI Chat, Responses or Anthropic declares them, in the form of Chat."""
    written = []
    for tool in map(mapping, tools):
        if "function" not in tool:
            schema = mapping(tool.get("input_schema") or tool.get("parameters"))
            name = string(tool.get("name") or tool.get("type"))
            tool = write_tool(ToolSpec(name, string(tool.get("description")), schema))
        written.append(tool)
    return written


def system_messages(system: Any) -> list[Json]:
    """A system prompt that is a string or a list of text blocks, as no message or one."""
    texts = [string(mapping(block).get("text") or block) for block in sequence(system)]
    text = string(system) or "\n\n".join(texts)
    return [{"role": "system", "content": text}] if text else []


def _write_attachment(attachment: Attachment) -> Json:
    media = attachment.media
    if media and media.encoded and attachment.label == "image":
        url = f"data:{media.media_type};base64,{media.encoded}"
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": attachment.label}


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
