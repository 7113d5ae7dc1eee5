"""Writes the requests of Mellow's own agents for OpenAI Responses.

An agent's file may name its parameters as OpenAI Chat does, so that one file suits both APIs.
"""

from collections.abc import Iterator

from mellow.base.jsontext import Json, mapping
from mellow.dialects.chat_api import ChatApi
from mellow.dialects.conversation import (
    Conversation,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    other_fields,
)

# Chat's name for a parameter, and the object and the key that hold it in Responses.
_NESTED = {
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
    "response_format": ("text", "format"),
}
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens")


class ResponsesApi(ChatApi):
    """Sends the whole history each time, and asks the provider to store nothing."""

    path = "/v1/responses"
    history_key = "input"

    def write_request(self, conversation: Conversation) -> Json:
        request: Json = {"model": conversation.model}
        system = [one.text for one in conversation.messages if one.role == "system"]
        if system:
            request["instructions"] = "\n\n".join(system)
        others = [one for one in conversation.messages if one.role != "system"]
        request["input"] = [item for message in others for item in _write_items(message)]
        if conversation.tools:
            request["tools"] = list(map(_write_tool, conversation.tools))
        # A provider that stores nothing needs its reasoning back, in encrypted form.
        request |= {"stream": True, "store": False, "include": ["reasoning.encrypted_content"]}
        request |= _from_chat(conversation.parameters)
        if not request["include"]:
            del request["include"]
        return request

    def read_parameters(self, sent: Json) -> Json:
        return _to_chat(super().read_parameters(sent))


def _write_tool(tool: ToolSpec) -> Json:
    # Strict mode is the default here, and would make every optional argument required.
    fields = {"name": tool.name, "description": tool.description, "parameters": tool.schema}
    return {"type": "function", **fields, "strict": False}


def _write_items(message: Message) -> Iterator[Json]:
    # The API refuses reasoning that nothing follows.
    has_output = bool(message.text or message.tool_calls)
    for part in message.parts:
        match part:
            case Text(text=text) if text:
                yield {"role": message.role, "content": text}
            case Reasoning(extra={"type": "reasoning"} as item) if has_output:
                # With only an id and a summary, the provider would look for a stored item.
                if item.get("encrypted_content") or item.get("content"):
                    yield other_fields(item, ("status",))
            case ToolCall(run_by_provider=False):
                # Servers refuse broken JSON in the history. The call's result says what was wrong.
                arguments = part.arguments if part.parsed_arguments() else "{}"
                call = {"call_id": part.id, "name": part.name, "arguments": arguments}
                yield {"type": "function_call", **call}
            case ToolResult():
                yield {"type": "function_call_output", "call_id": part.call_id, "output": part.text}


def _from_chat(parameters: Json) -> Json:
    """The parameters under the names that Responses has for them. Its own names win."""
    written = other_fields(parameters, (*_NESTED, *_TOKEN_LIMITS, "stream_options"))
    for name in _TOKEN_LIMITS:
        if name in parameters:
            written.setdefault("max_output_tokens", parameters[name])
    for name, (holder, key) in _NESTED.items():
        if name in parameters:
            written[holder] = {key: _flattened(parameters[name])} | mapping(written.get(holder))
    if "tool_choice" in written:
        written["tool_choice"] = _flattened(written["tool_choice"])
    return written


def _to_chat(parameters: Json) -> Json:
    """The reverse of `_from_chat`, for what Chat has a name for."""
    read = dict(parameters)
    if "max_output_tokens" in read:
        read["max_tokens"] = read.pop("max_output_tokens")
    for name, (holder, key) in _NESTED.items():
        if key in mapping(read.get(holder)):
            read[name] = _wrapped(read[holder][key])
            read[holder] = other_fields(read[holder], (key,))
            if not read[holder]:
                del read[holder]
    if "tool_choice" in read:
        read["tool_choice"] = _wrapped(read["tool_choice"])
    return read


def _flattened(value: object) -> object:
    """Chat puts a schema's or a function's fields under the type's name, and Responses does not."""
    match value:
        case {"type": "json_schema" | "function" as kind} if kind in mapping(value):
            return {"type": kind} | mapping(mapping(value)[kind])
    return value


def _wrapped(value: object) -> object:
    match value:
        case {"type": "json_schema" | "function" as kind, **fields}:
            return {"type": kind, kind: fields}
    return value
