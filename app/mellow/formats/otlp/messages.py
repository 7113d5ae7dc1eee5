"""Converts the messages of a model span, in any convention, to the OpenAI Chat format."""

from collections.abc import Iterator
from typing import Any

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.dialects.conversation import arguments_text, other_fields

_ROLE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_ROLES = {"model": "assistant", "ai": "assistant", "human": "user"}


def input_messages(attributes: Json, events: list[Json]) -> list[Json]:
    """Returns the messages that were sent to the model."""
    given = (
        _as_list(attributes.get("gen_ai.input.messages"))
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
    return [message for item in given for message in _as_chat(item, "user")]


def choices(attributes: Json, events: list[Json]) -> list[Json]:
    """Returns the model's answers, as the `choices` of a Chat response."""
    given = (
        _as_list(attributes.get("gen_ai.output.messages"))
        or numbered(attributes, "llm.output_messages.", "message.")
        or numbered(attributes, "gen_ai.completion.")
        or [_event_message(event) for event in events if event["name"] == "gen_ai.choice"]
        or _as_list(attributes.get("gen_ai.completion"))
        or [item.get("text") for item in numbered(attributes, "llm.choices.", "completion.")]
        or _in_whole_value(attributes.get("output.value"), "choices")
    )
    found: list[Json] = []
    for item in given:
        reason = string(mapping(item).get("finish_reason")) or None
        for message in _as_chat(item, "assistant"):
            if message["role"] != "tool":
                found.append({"index": len(found), "message": message, "finish_reason": reason})
    # OpenInference splits one Responses answer into messages. Real choices have finish reasons.
    if len(found) > 1 and not any(choice["finish_reason"] for choice in found):
        return [found[0] | {"message": _joined([choice["message"] for choice in found])}]
    return found


def tools(attributes: Json) -> list[Json]:
    """Returns the definitions of the tools that the model was offered."""
    given = (
        _as_list(attributes.get("gen_ai.tool.definitions"))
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


def _event_message(event: Json) -> Json:
    fields: Json = event["attributes"]
    body = mapping(decoded(fields.get("gen_ai.event.content"))) or fields
    return {"role": _ROLE_EVENTS.get(event["name"]), "tool_call_id": body.get("id"), **body}


def _as_chat(item: Any, default_role: str) -> Iterator[Json]:
    """Yields one message in Chat's form, after a separate one for each tool result in it."""
    fields = item if isinstance(item, dict) else {"content": item}
    if "message" in fields:
        inner = decoded(fields["message"])
        fields = inner if isinstance(inner, dict) else {"content": fields["message"]}
    role = string(fields.get("role")).lower() or default_role
    message: Json = {"role": _ROLES.get(role, role)}
    blocks = []
    calls = _calls(fields)
    results = []
    executed: list[Json] = []
    for part in _parts(fields):
        kind = string(part.get("type"))
        if kind in ("tool_call", "tool_use"):
            calls.append(_call(part))
        elif kind in ("tool_call_response", "tool_result"):
            results.append(_result(part))
        elif kind == "server_tool_call":
            executed.append(_server_tool_call(part))
        elif kind == "server_tool_call_response":
            _add_output(executed, part)
        elif kind in ("reasoning", "thinking"):
            message["reasoning_content"] = message.get("reasoning_content", "") + _text_of(part)
        elif kind in ("text", "input_text", "output_text", "refusal", ""):
            text = _text_of(part)
            if text:
                blocks.append({"type": "text", "text": text})
        else:
            blocks.append({"type": string(part.get("modality")) or kind})
    if blocks or role == "tool":
        if len(blocks) < 2 and all("text" in block for block in blocks):
            message["content"] = "".join([block["text"] for block in blocks])
        else:
            message["content"] = blocks
    if calls:
        message["tool_calls"] = calls
    if executed:
        message["executed_tools"] = executed
    call_id = string(fields.get("tool_call_id"))
    if call_id:
        message["tool_call_id"] = call_id
    yield from results
    if blocks or calls or executed or not results:
        yield message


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
    return {"text": part}


def _text_of(part: Json) -> str:
    return arguments_text(part.get("content") or part.get("text") or part.get("thinking"))


def _calls(fields: Json) -> list[Json]:
    if fields.keys() <= {"role", "content", "parts"}:
        return []
    given = _as_list(fields.get("tool_calls")) or numbered(fields, "tool_calls.", "tool_call.")
    name = fields.get("function_call_name") or fields.get("function_call.name")
    if name:
        text = fields.get("function_call_arguments_json") or fields.get("function_call.arguments")
        given = [*given, {"name": name, "arguments": text}]
    return [_call(mapping(call)) for call in given]


def _call(call: Json) -> Json:
    fields = call | mapping(call.get("function"))
    arguments = fields.get("arguments", fields.get("function.arguments", fields.get("input")))
    name = string(fields.get("name") or fields.get("function.name"))
    function = {"name": name, "arguments": arguments_text(arguments)}
    return {"id": string(call.get("id")) or None, "type": "function", "function": function}


def _server_tool_call(part: Json) -> Json:
    """Returns a call of a tool that the provider ran, as Groq's form of Chat lists it."""
    details = mapping(part.get("server_tool_call"))
    return {
        "id": string(part.get("id")) or None,
        "name": string(part.get("name") or details.get("type")),
        "arguments": arguments_text(details.get("arguments", other_fields(details, ("type",)))),
    }


def _add_output(executed: list[Json], part: Json) -> None:
    details = mapping(part.get("server_tool_call_response"))
    call_id = string(part.get("id")) or None
    calls = [call for call in executed if call_id in (None, call["id"])]
    if not calls:
        calls = [{"id": call_id, "name": string(details.get("type"))}]
        executed += calls
    calls[-1]["output"] = arguments_text(other_fields(details, ("type",)))


def _result(part: Json) -> Json:
    result = part.get("response", part.get("result", part.get("content")))
    call_id = string(part.get("id") or part.get("tool_use_id")) or None
    return {"role": "tool", "content": arguments_text(result), "tool_call_id": call_id}


def _tool(tool: Json) -> Json:
    fields = mapping(tool.get("function")) or tool
    function = {
        "name": string(fields.get("name") or tool.get("type")),
        "description": string(fields.get("description")),
        "parameters": mapping(decoded(fields.get("parameters") or fields.get("input_schema"))),
    }
    return {"type": "function", "function": function}


def _joined(messages: list[Json]) -> Json:
    blocks: list[Json] = []
    for content in (message.get("content", []) for message in messages):
        if isinstance(content, str):
            blocks.append({"type": "text", "text": content})
        else:
            blocks += content
    fields = {
        "content": blocks,
        "reasoning_content": "".join([m.get("reasoning_content", "") for m in messages]),
        "tool_calls": [call for message in messages for call in message.get("tool_calls", ())],
        "executed_tools": [tool for m in messages for tool in m.get("executed_tools", ())],
    }
    return {"role": "assistant"} | {key: value for key, value in fields.items() if value}
