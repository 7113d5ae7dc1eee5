"""The fields of a model call: its model, its parameters and each of its messages."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsonedit import insert_item, parse_path, remove_value
from mellow.base.jsontext import JsonPath
from mellow.base.text import as_text
from mellow.dialects.conversation import Conversation, Message, Text, ToolResult
from mellow.dialects.dialect import Dialect
from mellow.dialects.registry import dialect_for
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.fields.field import Addition, Field


def model_fields(draft: Draft, conversation: Conversation) -> Iterator[Field]:
    """The model, then the parameters, then the texts in the order of the conversation."""
    dialect = _dialect_of(draft)
    if conversation.model:
        write = partial(_write_text, (dialect.model_key,))
        yield Field("model", "model", conversation.model, write)
    texts = _text_fields(dialect, conversation)
    members, history = _outline(dialect, draft.body)
    for path, raw in members.items():
        if path not in ((dialect.model_key,), dialect.history_path) and path not in texts:
            yield _parameter_field(path, raw)
    for holder, fields in texts.items():
        if holder in members:
            yield from fields
    for index, raw in enumerate(history):
        path = (*dialect.history_path, index)
        for field in _message_fields(dialect, path, raw, texts[path]):
            yield replace(field, message_index=index)


def model_additions(draft: Draft, conversation: Conversation, at: Field) -> Iterator[Addition]:
    """What can be added to a model call. A message goes after the selected one, or at the end."""
    dialect = _dialect_of(draft).form_of(jsontext.mapping(jsontext.parse(draft.body)))
    members, history = _outline(dialect, draft.body)
    if dialect.is_chat and members.get(dialect.history_path, b"").startswith(b"["):
        index = len(history) if at.message_index is None else at.message_index + 1
        for role in ("user", "assistant"):
            yield Addition(f"Message: {role}", None, partial(_add_message, dialect, index, role))
        if all(message.role != "system" for message in conversation.messages):
            yield Addition("System prompt", None, partial(_add_system_prompt, dialect))
    yield Addition("Model parameter", "name=value, such as temperature=0", _add_parameter)


def _dialect_of(draft: Draft) -> Dialect:
    dialect = dialect_for(draft.method, draft.url)
    assert dialect, "A draft that reads as a conversation has a dialect."
    return dialect


def _outline(dialect: Dialect, body: bytes) -> tuple[dict[JsonPath, bytes], list[bytes]]:
    """The JSON text of each member, also of those in an envelope, and of the history's items."""
    scanner = jsontext.Scanner(body)
    members: dict[JsonPath, bytes] = {}
    history: list[bytes] = []

    def add_members(holder: JsonPath, position: int) -> None:
        for name, start, end in scanner.children(position):
            path = (*holder, name)
            if path == dialect.root and body.startswith(b"{", start):
                add_members(path, start)
                continue
            members[path] = body[start:end]
            if path == dialect.history_path and body.startswith(b"[", start):
                history[:] = [body[first:last] for _, first, last in scanner.children(start)]

    add_members((), scanner.skip_space(0))
    return members, history


def _text_fields(
    dialect: Dialect, conversation: Conversation
) -> defaultdict[JsonPath, list[Field]]:
    """A field for each editable text, by the path of the message or member that holds it."""
    fields: defaultdict[JsonPath, list[Field]] = defaultdict(list)
    for message in conversation.messages:
        for part in message.parts:
            if isinstance(part, Text | ToolResult) and part.path:
                holder = dialect.holder_of(part.path)
                fields[holder].append(_text_field(part, message, holder))
    return fields


def _message_fields(
    dialect: Dialect, path: JsonPath, raw: bytes, texts: list[Field]
) -> list[Field]:
    """A message's texts. One with tool calls, or with no text, is also offered whole, as JSON."""
    item = jsontext.parse(raw)
    calls = dialect.read_message(item).tool_calls
    if texts and not calls:
        return texts
    whole = _json_field(f"json {path}", f"{dialect.role_of(item) or 'item'} →", path, raw)
    whole = replace(whole, summary=", ".join(map(str, calls)))
    return [*(field for field in texts if field.text), whole]


def _text_field(part: Text | ToolResult, message: Message, holder: JsonPath) -> Field:
    label = "tool" if isinstance(part, ToolResult) else message.role
    write = partial(_write_text, part.path)
    remove = partial(_remove, _removed_with(part, message, holder))
    return Field(
        f"text {part.path}", label, part.text, write, remove, is_multiline=True, interest=4
    )


def _removed_with(part: Text | ToolResult, message: Message, holder: JsonPath) -> JsonPath:
    """What removing a text takes out: its block, or the whole message if it has no other."""
    if len(message.parts) > 1:
        for depth in range(len(holder), len(part.path)):
            if isinstance(part.path[depth], int):
                return part.path[: depth + 1]
    return holder


def _parameter_field(path: JsonPath, raw: bytes) -> Field:
    name = ".".join(map(str, path))
    field = _json_field(f"parameter {name}", name, path, raw)
    if raw.startswith(b'"'):
        return replace(field, text=jsontext.loads(raw), write=partial(_write_text, path), help="")
    return field


def _json_field(key: str, label: str, path: JsonPath, raw: bytes) -> Field:
    write = partial(_write_json, path)
    remove = partial(_remove, path)
    return Field(
        key, label, as_text(raw), write, remove, help="JSON.", is_multiline=raw[:1] in b"{["
    )


def _write_text(path: JsonPath, draft: Draft, text: str) -> Draft:
    return draft.with_text(path, text)


def _write_json(path: JsonPath, draft: Draft, text: str) -> Draft:
    return draft.with_json(path, text)


def _remove(path: JsonPath, draft: Draft) -> Draft:
    return replace(draft, body=remove_value(draft.body, path))


def _add_message(dialect: Dialect, index: int, role: str, draft: Draft, text: str) -> Draft:
    message = jsontext.dumps(dialect.write_message(role, text))
    return replace(draft, body=insert_item(draft.body, dialect.history_path, index, message))


def _add_system_prompt(dialect: Dialect, draft: Draft, text: str) -> Draft:
    members = dialect.write_system_prompt(text)
    if members is None:
        return _add_message(dialect, 0, "system", draft, text)
    for key, value in members.items():
        draft = draft.with_json((*dialect.root, key), jsontext.dumps(value))
    return draft


def _add_parameter(draft: Draft, text: str) -> Draft:
    path, equals, value = text.partition("=")
    if not equals:
        raise UsageError("Write the parameter as name=value, such as temperature=0.")
    return draft.with_value(parse_path(path), value)
