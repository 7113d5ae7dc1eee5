"""The fields of a model call: its model, its parameters and each of its messages."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsonedit import insert_item, parse_path, remove_value
from mellow.base.jsontext import Json, JsonPath
from mellow.base.text import as_text
from mellow.dialects.conversation import Conversation, Message, Text, ToolResult
from mellow.dialects.registry import dialect_for
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.fields.field import Addition, Field

_HISTORY_KEYS = ("messages", "contents", "input")
_NOT_PARAMETERS = (*_HISTORY_KEYS, "model")


def model_fields(draft: Draft, conversation: Conversation) -> Iterator[Field]:
    if conversation.model:
        yield Field("model", "model", conversation.model, partial(_write_text, ("model",)))
    texts: defaultdict[JsonPath, list[Field]] = defaultdict(list)
    for message in conversation.messages:
        for part in message.parts:
            if isinstance(part, Text | ToolResult) and part.path:
                label = "tool" if isinstance(part, ToolResult) else message.role
                texts[_holder(part.path)].append(_text_field(label, part, message))
    members, history = _outline(draft.body)
    for name, raw in members.items():
        if name not in _NOT_PARAMETERS and (name,) not in texts:
            yield _parameter_field(name, raw)
    for holder, fields in texts.items():
        if len(holder) == 1:
            yield from fields
    for index, (path, raw) in enumerate(history.items()):
        fields = [field for field in texts[path] if field.text or not _calls_tools(raw)]
        if not fields or _calls_tools(raw):
            role = jsontext.string(jsontext.mapping(jsontext.parse(raw)).get("role")) or "item"
            whole = _json_field(f"json {path}", f"{role} →", path, raw)
            fields.append(replace(whole, summary=_calls_in(draft, path, raw)))
        yield from (replace(field, message_index=index) for field in fields)


def model_additions(draft: Draft, conversation: Conversation, at: Field) -> Iterator[Addition]:
    """A message goes after the one that is selected, or else at the end."""
    members, history = _outline(draft.body)
    if key := next((k for k in _HISTORY_KEYS if members.get(k, b"").startswith(b"[")), None):
        index = len(history) if at.message_index is None else at.message_index + 1
        for role in ("user", "assistant"):
            yield Addition(f"Message: {role}", None, partial(_add_message, key, index, role))
        if all(message.role != "system" for message in conversation.messages):
            yield Addition("System prompt", None, partial(_add_system_prompt, key))
    yield Addition("Model parameter", "name=value, such as temperature=0", _add_parameter)


def _holder(path: JsonPath) -> JsonPath:
    """The message, or the top-level member, in which a text stands."""
    return path[:2] if path[0] in _HISTORY_KEYS else path[:1]


def _outline(body: bytes) -> tuple[dict[str, bytes], dict[JsonPath, bytes]]:
    """The top-level members and the items of the history, as they are spelled."""
    scanner = jsontext.Scanner(body)
    members: dict[str, bytes] = {}
    history: dict[JsonPath, bytes] = {}
    for name, start, end in scanner.children(scanner.skip_space(0)):
        members[str(name)] = body[start:end]
        if name in _HISTORY_KEYS and body.startswith(b"[", start):
            history |= {(name, i): body[first:last] for i, first, last in scanner.children(start)}
    return members, history


def _calls_tools(message: bytes) -> bool:
    return any(mark in message for mark in (b'"function"', b'"tool_use"', b'"functionCall"'))


def _calls_in(draft: Draft, path: JsonPath, message: bytes) -> str:
    dialect = dialect_for(draft.method, draft.url)
    alone = (
        dialect.read_request({str(path[0]): [jsontext.parse(message)]}).messages if dialect else ()
    )
    return ", ".join(str(call) for one in alone for call in one.tool_calls)


def _text_field(label: str, part: Text | ToolResult, message: Message) -> Field:
    holder = _holder(part.path)
    # One block among several is dropped alone, and a message's last takes the message with it.
    depth = next(
        (n for n in range(len(holder), len(part.path)) if isinstance(part.path[n], int)), 0
    )
    dropped = part.path[: depth + 1] if depth and len(message.parts) > 1 else holder
    write, remove = partial(_write_text, part.path), partial(_remove, dropped)
    return Field(
        f"text {part.path}", label, part.text, write, remove, is_multiline=True, interest=4
    )


def _parameter_field(name: str, raw: bytes) -> Field:
    field = _json_field(f"parameter {name}", name, (name,), raw)
    if raw.startswith(b'"'):
        return replace(
            field, text=jsontext.loads(raw), write=partial(_write_text, (name,)), help=""
        )
    return field


def _json_field(key: str, label: str, path: JsonPath, raw: bytes) -> Field:
    write, remove = partial(_write_json, path), partial(_remove, path)
    return Field(key, label, as_text(raw), write, remove, "JSON.", is_multiline=raw[:1] in b"{[")


def _write_text(path: JsonPath, draft: Draft, text: str) -> Draft:
    return draft.with_text(path, text)


def _write_json(path: JsonPath, draft: Draft, text: str) -> Draft:
    return draft.with_json(path, text)


def _remove(path: JsonPath, draft: Draft) -> Draft:
    return replace(draft, body=remove_value(draft.body, path))


def _add_message(key: str, index: int, role: str, draft: Draft, text: str) -> Draft:
    message: Json = {"role": role, "content": text}
    if key == "contents":
        message = {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}
    return replace(draft, body=insert_item(draft.body, (key,), index, jsontext.dumps(message)))


def _add_system_prompt(key: str, draft: Draft, text: str) -> Draft:
    if key == "contents":
        return draft.with_json(("systemInstruction",), jsontext.dumps({"parts": [{"text": text}]}))
    if draft.url.partition("?")[0].endswith("/messages"):
        return draft.with_text(("system",), text)
    return _add_message(key, 0, "system", draft, text)


def _add_parameter(draft: Draft, text: str) -> Draft:
    path, equals, value = text.partition("=")
    if not equals:
        raise UsageError("Write the parameter as name=value, such as temperature=0.")
    return draft.with_value(parse_path(path), value)
