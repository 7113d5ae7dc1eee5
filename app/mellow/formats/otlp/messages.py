"""Reads the messages and tools of a model span, in any convention, into the conversation model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.dialects.conversation import (
    Attachment,
    Choice,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    arguments_text,
    other_fields,
)

_ROLE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_ROLES = {"model": "assistant", "ai": "assistant", "human": "user"}


def input_messages(attributes: Json, events: list[Json]) -> list[Message]:
    """What the model was given, from the first convention that has it."""
    given = (
        _as_list(attributes.get("gen_ai.input.messages"))
        or _as_list(attributes.get("ai.prompt.messages") or attributes.get("ai.values"))
        or numbered(attributes, "llm.input_messages.", "message.")
        or numbered(attributes, "gen_ai.prompt.")
        or [_event_message(event) for event in events if event["name"] in _ROLE_EVENTS]
        or _as_list(attributes.get("gen_ai.prompt") or attributes.get("llm.prompts"))
        or [item.get("text") for item in numbered(attributes, "llm.prompts.", "prompt.")]
        or [
            item.get("text") for item in numbered(attributes, "embedding.embeddings.", "embedding.")
        ]
        or _in_whole_value(attributes.get("input.value"), "messages")
    )
    instructions = _as_list(attributes.get("gen_ai.system_instructions"))
    if instructions:
        given = [{"role": "system", "parts": instructions}, *given]
    return [message for item in given for message in read_messages(item, "user")]


def choices(attributes: Json, events: list[Json]) -> list[Choice]:
    """What the model answered, from the first convention that has it."""
    given = (
        _as_list(attributes.get("gen_ai.output.messages"))
        or _vercel_answer(attributes)
        or numbered(attributes, "llm.output_messages.", "message.")
        or numbered(attributes, "gen_ai.completion.")
        or [_event_message(event) for event in events if event["name"] == "gen_ai.choice"]
        or _as_list(attributes.get("gen_ai.completion"))
        or [item.get("text") for item in numbered(attributes, "llm.choices.", "completion.")]
        or _in_whole_value(attributes.get("output.value"), "choices")
    )
    found = []
    for item in given:
        reason = string(mapping(item).get("finish_reason")) or None
        for message in read_messages(item, "assistant"):
            if message.role != "tool":
                found.append(Choice(message, reason))
    # OpenInference lists each item of one Responses answer as a message. Choices end separately.
    if len(found) > 1 and not any(choice.finish_reason for choice in found):
        parts = [part for choice in found for part in choice.message.parts]
        return [Choice(Message("assistant", parts), None)]
    return found


def tools(attributes: Json) -> list[ToolSpec]:
    """Returns the definitions of the tools that the model was offered."""
    given = (
        _as_list(attributes.get("gen_ai.tool.definitions") or attributes.get("ai.prompt.tools"))
        or [item.get("json_schema") for item in numbered(attributes, "llm.tools.", "tool.")]
        or numbered(attributes, "llm.request.functions.")
    )
    definitions = [mapping(decoded(item)) for item in given]
    return [_tool(fields) for fields in definitions if fields]


def decoded(value: Any) -> Any:
    """Parses a string that holds a JSON object or list. Any other value is returned as it is.

    Most SDKs have no structured attributes, and send JSON in a string.
    """
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        parsed = jsontext.parse(value)
        if parsed is not None:
            return parsed
    return value


def numbered(attributes: Json, prefix: str, inner: str = "") -> list[Json]:
    """Returns the list that was flattened to keys like `prefix.N.inner.key`, in order of N."""
    items: dict[int, Json] = {}
    for key in attributes:
        if prefix in key and key.startswith(prefix):  # The first test is the quicker to fail.
            number, _, rest = key[len(prefix) :].partition(".")
            if number.isdecimal() and len(number) < 10:
                items.setdefault(int(number), {})[rest.removeprefix(inner)] = attributes[key]
    return [items[number] for number in sorted(items)] if items else []


def _as_list(value: Any) -> list[Any]:
    value = decoded(value)
    if isinstance(value, list):
        return value
    return [value] if value else []


def _in_whole_value(value: Any, key: str) -> list[Any]:
    """Returns the list under `key` in a JSON value, or else the whole value as one text."""
    if not value:
        return []
    return sequence(mapping(decoded(value)).get(key)) or [arguments_text(value)]


def _vercel_answer(attributes: Json) -> list[Json]:
    """The answer in the Vercel AI SDK's own attributes, as one message."""
    text = attributes.get("ai.response.text") or attributes.get("ai.response.object")
    calls = _as_list(attributes.get("ai.response.toolCalls"))
    parts = [{"type": "text", "text": text}]
    if reasoning := attributes.get("ai.response.reasoning"):
        parts.insert(0, {"type": "reasoning", "text": reasoning})
    if not (text or calls or reasoning):
        return []
    return [{"role": "assistant", "parts": parts, "tool_calls": calls}]


def _event_message(event: Json) -> Json:
    fields: Json = event["attributes"]
    body = mapping(decoded(fields.get("gen_ai.event.content"))) or fields
    return {"role": _ROLE_EVENTS.get(event["name"]), "tool_call_id": body.get("id"), **body}


def read_messages(item: Any, usual_role: str) -> Iterator[Message]:
    """One message for each tool result in the item, and one for the rest of it."""
    fields = item if isinstance(item, dict) else {"content": item}
    if "message" in fields:
        inner = decoded(fields["message"])
        fields = inner if isinstance(inner, dict) else {"content": fields["message"]}
    role = string(fields.get("role")).lower() or usual_role
    parts: list[Part] = [*_calls(fields)]
    server_calls: list[ToolCall] = []
    has_results = False
    for part in _parts(fields):
        kind = string(part.get("type"))
        if kind in ("tool_call", "tool_use", "tool-call"):
            parts.append(_call(part))
        elif kind in ("tool_call_response", "tool_result", "tool-result"):
            has_results = True
            yield Message("tool", [_result(part)])
        elif kind == "server_tool_call":
            server_calls.append(_server_call(part))
        elif kind == "server_tool_call_response":
            _add_server_result(server_calls, part)
        elif kind in ("reasoning", "thinking"):
            parts.append(Reasoning(_text_of(part)))
        elif kind in ("text", "input_text", "output_text", "refusal", ""):
            if _text_of(part):
                parts.append(Text(_text_of(part)))
        else:
            parts.append(Attachment(string(part.get("modality")) or kind))
    parts += server_calls
    if has_results and not parts:
        return
    call_id = string(fields.get("tool_call_id"))
    if call_id:
        parts.insert(0, ToolResult(call_id, ""))  # The message's text is this call's result.
    yield Message(_ROLES.get(role, role), parts)


def _parts(fields: Json) -> list[Json]:
    content = fields.get("parts") or fields.get("content")
    if content is None:
        return numbered(fields, "contents.", "message_content.")
    # Older instrumentation writes a list of content blocks as JSON text.
    if isinstance(content, str) and content.startswith('[{"type"') and fields.get("role") != "tool":
        content = decoded(content)
    if not isinstance(content, list):
        content = [content]
    return list(map(_as_part, content))


def _as_part(part: Any) -> Json:
    if isinstance(part, dict) and "type" in part:
        return part
    if isinstance(part, dict) and "text" in part:
        return {"text": part["text"]}
    # Gemini CLI reports its messages in Gemini's own form.
    if call := mapping(mapping(part).get("functionCall")):
        return call | {"type": "tool_call"}
    if result := mapping(mapping(part).get("functionResponse")):
        response = result.get("response")
        output = mapping(response).get("output", response)
        return {"type": "tool_result", "id": result.get("id"), "response": output}
    return {"text": part}


def _text_of(part: Json) -> str:
    return arguments_text(part.get("content") or part.get("text") or part.get("thinking"))


def _calls(fields: Json) -> list[ToolCall]:
    if fields.keys() <= {"role", "content", "parts"}:
        return []
    given = _as_list(fields.get("tool_calls")) or numbered(fields, "tool_calls.", "tool_call.")
    name = fields.get("function_call_name") or fields.get("function_call.name")
    if name:
        text = fields.get("function_call_arguments_json") or fields.get("function_call.arguments")
        given = [*given, {"name": name, "arguments": text}]
    return [_call(mapping(call)) for call in given]


def _call(call: Json) -> ToolCall:
    fields = call | mapping(call.get("function"))
    arguments = _first(fields, "arguments", "function.arguments", "input", "args")
    name = string(fields.get("name") or fields.get("function.name") or fields.get("toolName"))
    return ToolCall(
        string(_first(call, "id", "toolCallId")) or None, name, arguments_text(arguments)
    )


def _first(fields: Json, *names: str) -> Any:
    return next((fields[name] for name in names if name in fields), None)


def _server_call(part: Json) -> ToolCall:
    """A call of a tool that the provider ran."""
    details = mapping(part.get("server_tool_call"))
    name = string(part.get("name") or details.get("type"))
    arguments = arguments_text(details.get("arguments", other_fields(details, ("type",))))
    return ToolCall(string(part.get("id")) or None, name, arguments, run_by_provider=True)


def _add_server_result(calls: list[ToolCall], part: Json) -> None:
    """Puts the result on the latest call with its id, or on a new call if there is none."""
    details = mapping(part.get("server_tool_call_response"))
    call_id = string(part.get("id")) or None
    result = arguments_text(other_fields(details, ("type",)))
    for index in reversed(range(len(calls))):
        if call_id in (None, calls[index].id):
            calls[index] = replace(calls[index], result=result)
            return
    name = string(details.get("type"))
    calls.append(ToolCall(call_id, name, "", run_by_provider=True, result=result))


def _result(part: Json) -> ToolResult:
    result = _first(part, "response", "result", "content")
    if "output" in part:  # The Vercel AI SDK's, with a type such as `json` or `error-text`.
        result = mapping(part["output"]).get("value", part["output"])
    call_id = string(part.get("id") or part.get("tool_use_id") or part.get("toolCallId")) or None
    return ToolResult(call_id, arguments_text(result))


def _tool(tool: Json) -> ToolSpec:
    fields = mapping(tool.get("function")) or tool
    name = string(fields.get("name") or tool.get("type"))
    schema = mapping(
        decoded(fields.get("parameters") or _first(fields, "input_schema", "inputSchema"))
    )
    return ToolSpec(name, string(fields.get("description")), schema)
