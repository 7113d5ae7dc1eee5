"""OpenAI Chat Completions and the older Completions: reading and writing their requests."""

from typing import Any

from mellow.base.jsontext import Json, JsonPath, mapping, sequence, string
from mellow.base.text import plural
from mellow.dialects.conversation import (
    Attachment,
    Conversation,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from mellow.dialects.dialect import ChatApi, Dialect, other_fields
from mellow.dialects.openai_calls import ToolCalls, calls_in, executed_call
from mellow.dialects.openai_chat_reply import (
    REASONING_KEYS,
    ChatAssembler,
    content_parts,
    reasoning_key,
)

_SENT_BACK = (*REASONING_KEYS, "reasoning_details")


def read_request(request: Json) -> Conversation:
    messages = [*read_messages(request.get("messages")), *read_prompts(request, "prompt")]
    tools = read_tools(request.get("tools") or request.get("functions"))
    parameters = other_fields(request, ("model", "messages", "prompt", "tools", "functions"))
    return Conversation(string(request.get("model")), messages, tools, parameters)


def read_tools(tools: Any) -> list[ToolSpec]:
    """Chat nests a tool's fields under its type. Responses does not, but may group its tools."""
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
    """A prompt is a text or a list of token numbers, and a request may hold a list of them."""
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
        parts = [
            ToolResult(call_id, part.text, name, path=part.path) if isinstance(part, Text) else part
            for part in parts
        ]
        if not any(isinstance(part, ToolResult) for part in parts):
            parts.insert(0, ToolResult(call_id, "", name))
    if key := reasoning_key(message):
        parts.insert(0, Reasoning(message[key]))
    parts += [Attachment("image") for _ in sequence(message.get("images"))]
    parts += [executed_call(mapping(tool)) for tool in sequence(message.get("executed_tools"))]
    calls = ToolCalls()
    calls.add_whole(calls_in(message))
    return Message(role, [*parts, *calls.finished()])


def write_request(conversation: Conversation) -> Json:
    request: Json = {
        "model": conversation.model,
        "messages": [out for message in conversation.messages for out in _write_message(message)],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if conversation.tools:
        request["tools"] = [write_tool(tool) for tool in conversation.tools]
    request |= conversation.parameters
    if not request["stream_options"]:
        del request["stream_options"]
    return request


def write_tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
    return {"type": "function", "function": function}


def _write_message(message: Message) -> list[Json]:
    if results := message.tool_results:
        return [{"role": "tool", "tool_call_id": r.call_id, "content": r.text} for r in results]
    written: Json = {"role": message.role, "content": message.text}
    if calls := message.tool_calls:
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


DIALECT = Dialect("OpenAI Chat", r"/completions", read_request, ChatAssembler)
CHAT_API = ChatApi("/v1/chat/completions", write_request)
