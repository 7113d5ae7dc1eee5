"""The messages of a model span, in any convention, written as OpenAI Chat writes them."""

from collections.abc import Iterator
from typing import Any

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.dialects.conversation import arguments_text, other_fields

_ROLE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_ROLES = {"model": "assistant", "ai": "assistant", "human": "user"}


def input_messages(attributes: Json, events: list[Json]) -> list[Json]:
    given = (
        _listed(attributes.get("gen_ai.input.messages"))
        or numbered(attributes, "llm.input_messages.", "message.")
        or numbered(attributes, "gen_ai.prompt.")
        or [_of_event(event) for event in events if event["name"] in _ROLE_EVENTS]
        or _listed(attributes.get("gen_ai.prompt") or attributes.get("llm.prompts"))
        or [item.get("text") for item in numbered(attributes, "llm.prompts.", "prompt.")]
        or [
            item.get("text") for item in numbered(attributes, "embedding.embeddings.", "embedding.")
        ]
        or _in_whole_value(attributes.get("input.value"), "messages")
    )
    if instructions := _listed(attributes.get("gen_ai.system_instructions")):
        given = [{"role": "system", "parts": instructions}, *given]
    return [message for item in given for message in _as_chat(item, "user")]


def choices(attributes: Json, events: list[Json]) -> list[Json]:
    given = (
        _listed(attributes.get("gen_ai.output.messages"))
        or numbered(attributes, "llm.output_messages.", "message.")
        or numbered(attributes, "gen_ai.completion.")
        or [_of_event(event) for event in events if event["name"] == "gen_ai.choice"]
        or _listed(attributes.get("gen_ai.completion"))
        or [item.get("text") for item in numbered(attributes, "llm.choices.", "completion.")]
        or _in_whole_value(attributes.get("output.value"), "choices")
    )
    found: list[Json] = []
    for item in given:
        reason = string(mapping(item).get("finish_reason")) or None
        for message in _as_chat(item, "assistant"):
            if message["role"] != "tool":
                found.append({"index": len(found), "message": message, "finish_reason": reason})
    # OpenInference lists each item of one Responses answer as a message. Choices end separately.
    if len(found) > 1 and not any(choice["finish_reason"] for choice in found):
        return [found[0] | {"message": _joined([choice["message"] for choice in found])}]
    return found


def tools(attributes: Json) -> list[Json]:
    given = (
        _listed(attributes.get("gen_ai.tool.definitions"))
        or [item.get("json_schema") for item in numbered(attributes, "llm.tools.", "tool.")]
        or numbered(attributes, "llm.request.functions.")
    )
    return [_tool(fields) for item in given if (fields := mapping(decoded(item)))]


def decoded(value: Any) -> Any:
    """Most SDKs have no structured attributes, and send JSON in a string."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        parsed = jsontext.parse(value)
        return value if parsed is None else parsed
    return value


def numbered(attributes: Json, prefix: str, inner: str = "") -> list[Json]:
    """The items that were flattened to `prefix.N.inner.key`, with 2 before 10."""
    items: dict[int, Json] = {}
    for key in attributes:
        if prefix in key and key.startswith(prefix):  # The first test is the quicker to fail.
            number, _, rest = key[len(prefix) :].partition(".")
            if number.isdecimal() and len(number) < 10:
                items.setdefault(int(number), {})[rest.removeprefix(inner)] = attributes[key]
    return [items[number] for number in sorted(items)] if items else []


def _listed(value: Any) -> list[Any]:
    value = decoded(value)
    return value if isinstance(value, list) else [value] if value else []


def _in_whole_value(value: Any, key: str) -> list[Any]:
    document = decoded(value)
    return sequence(mapping(document).get(key)) or ([arguments_text(value)] if value else [])


def _of_event(event: Json) -> Json:
    fields: Json = event["attributes"]
    body = mapping(decoded(fields.get("gen_ai.event.content"))) or fields
    return {"role": _ROLE_EVENTS.get(event["name"]), "tool_call_id": body.get("id"), **body}


def _as_chat(item: Any, usual_role: str) -> Iterator[Json]:
    """Several messages if it holds tools' results, since Chat has one message for each."""
    fields = item if isinstance(item, dict) else {"content": item}
    if "message" in fields:
        inner = decoded(fields["message"])
        fields = inner if isinstance(inner, dict) else {"content": fields["message"]}
    role = string(fields.get("role")).lower() or usual_role
    message: Json = {"role": _ROLES.get(role, role)}
    blocks, calls, results = [], _calls(fields), []
    executed: list[Json] = []
    for part in _parts(fields):
        kind = string(part.get("type"))
        if kind in ("tool_call", "tool_use"):
            calls.append(_call(part))
        elif kind in ("tool_call_response", "tool_result"):
            results.append(_result(part))
        elif kind == "server_tool_call":
            executed.append(_executed(part))
        elif kind == "server_tool_call_response":
            _add_output(executed, part)
        elif kind in ("reasoning", "thinking"):
            message["reasoning_content"] = message.get("reasoning_content", "") + _said(part)
        elif kind in ("text", "input_text", "output_text", "refusal", ""):
            blocks += [{"type": "text", "text": text}] if (text := _said(part)) else []
        else:
            blocks.append({"type": string(part.get("modality")) or kind})
    if blocks or role == "tool":
        is_plain = all("text" in block for block in blocks) and len(blocks) < 2
        message["content"] = "".join([block["text"] for block in blocks]) if is_plain else blocks
    if calls:
        message["tool_calls"] = calls
    if executed:
        message["executed_tools"] = executed
    if call_id := string(fields.get("tool_call_id")):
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
    return [
        part if isinstance(part, dict) and "type" in part else {"text": _unwrapped(part)}
        for part in (content if isinstance(content, list) else [content])
    ]


def _unwrapped(part: Any) -> Any:
    return part["text"] if isinstance(part, dict) and "text" in part else part


def _said(part: Json) -> str:
    return arguments_text(part.get("content") or part.get("text") or part.get("thinking"))


def _calls(fields: Json) -> list[Json]:
    if fields.keys() <= {"role", "content", "parts"}:
        return []
    given = _listed(fields.get("tool_calls")) or numbered(fields, "tool_calls.", "tool_call.")
    if name := fields.get("function_call_name") or fields.get("function_call.name"):
        text = fields.get("function_call_arguments_json") or fields.get("function_call.arguments")
        given = [*given, {"name": name, "arguments": text}]
    return [_call(mapping(call)) for call in given]


def _call(call: Json) -> Json:
    fields = call | mapping(call.get("function"))
    arguments = fields.get("arguments", fields.get("function.arguments", fields.get("input")))
    name = string(fields.get("name") or fields.get("function.name"))
    function = {"name": name, "arguments": arguments_text(arguments)}
    return {"id": string(call.get("id")) or None, "type": "function", "function": function}


def _executed(part: Json) -> Json:
    """A tool that the provider ran, as Groq's form of Chat lists one."""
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
        blocks += [{"type": "text", "text": content}] if isinstance(content, str) else content
    fields = {
        "content": blocks,
        "reasoning_content": "".join([m.get("reasoning_content", "") for m in messages]),
        "tool_calls": [call for message in messages for call in message.get("tool_calls", ())],
        "executed_tools": [tool for m in messages for tool in m.get("executed_tools", ())],
    }
    return {"role": "assistant"} | {key: value for key, value in fields.items() if value}
