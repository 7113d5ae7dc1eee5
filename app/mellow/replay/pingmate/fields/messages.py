"""The fields of a model call: its model, its parameters, its tools and each of its messages."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsonedit import insert_item, parse_path, read_value, remove_value
from mellow.base.jsontext import Json, JsonPath
from mellow.base.text import as_text
from mellow.dialects.chat_api import ChatApi
from mellow.dialects.conversation import Conversation, Message, Text, ToolResult, ToolSpec
from mellow.dialects.dialect import Dialect
from mellow.dialects.registry import dialect_for
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.fields.field import Addition, Field

_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|\{\s*\}|\[\s*\]|[{}\[\],:]|[^\s"{}\[\],:]+', re.S)
_LONGEST_INDENTED = 30_000
_TOOL_DEPTH = 2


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


def tool_fields(draft: Draft) -> Iterator[Field]:
    """For each tool, its description as plain text, and then its whole definition as JSON."""
    dialect = _dialect_of(draft)
    tools = dialect.tool_list(jsontext.parse(draft.body))
    if not tools:
        return
    listed = read_value(draft.body, dialect.tool_list_path) or b"[]"
    for index, start, end in jsontext.Scanner(listed).children(0):
        path = (*dialect.tool_list_path, index)
        tool = tools[int(index)]
        # Providers refuse an empty list of tools.
        remove = partial(_remove, path if len(tools) > 1 else dialect.holder_of(path))
        named = list(_named_objects(tool, path))
        for at, found in named:
            if isinstance(found.get("description"), str):
                place = (*at, "description")
                write = partial(_write_text, place)
                yield Field(
                    f"tool {place}",
                    found["name"],
                    found["description"],
                    write,
                    remove if len(named) == 1 else partial(_remove, at),
                    help="The tool's description.",
                    is_multiline=True,
                    path=place,
                )
        name = ", ".join(found["name"] for _, found in named) or "tool"
        whole = _json_field(f"tool {path}", f"{name} {{}}", path, listed[start:end])
        yield replace(whole, remove=remove, help="The tool's whole definition, as JSON.")


def paths_of(draft: Draft, message: int) -> list[JsonPath]:
    """Where a message of the conversation stands in the JSON: its texts, and then its item."""
    conversation = draft.conversation()
    if not conversation or not -len(conversation.messages) <= message < len(conversation.messages):
        return []
    wanted = conversation.messages[message]
    paths = [p.path for p in wanted.parts if isinstance(p, Text | ToolResult) and p.text and p.path]
    dialect = _dialect_of(draft)
    for index, raw in enumerate(_outline(dialect, draft.body)[1]):
        if any(part in wanted.parts for part in dialect.read_message(jsontext.parse(raw)).parts):
            paths.append((*dialect.history_path, index))
    return paths


def indented(text: str) -> str:
    """JSON with a line for each value, spelt as it was. Other text, and long text, is unchanged."""
    if len(text) > _LONGEST_INDENTED or not isinstance(jsontext.parse(text), dict | list):
        return text
    pieces = []
    depth = 0
    for token in _JSON_TOKEN.findall(text):
        if token in ("}", "]"):
            depth -= 1
            pieces.append("\n" + "  " * depth)
        pieces.append(token)
        if token in ("{", "["):
            depth += 1
        if token in ("{", "[", ","):
            pieces.append("\n" + "  " * depth)
        elif token == ":":
            pieces.append(" ")
    return "".join(pieces)


def model_additions(
    draft: Draft, conversation: Conversation, at: Field | None
) -> Iterator[Addition]:
    """What can be added to a model call. A message goes after the selected one, or at the end."""
    dialect = _dialect_of(draft).form_of(jsontext.mapping(jsontext.parse(draft.body)))
    members, history = _outline(dialect, draft.body)
    if dialect.is_chat and members.get(dialect.history_path, b"").startswith(b"["):
        index = len(history)
        if at and at.message_index is not None:
            index = at.message_index + 1
        for role in ("user", "assistant"):
            yield Addition(
                f"Message: {role}", None, partial(_add_message, dialect, index, role), "Messages"
            )
        if all(message.role != "system" for message in conversation.messages):
            yield Addition("System prompt", None, partial(_add_system_prompt, dialect), "Messages")
    yield Addition("Model parameter", "name=value, such as temperature=0", _add_parameter, "Params")
    api = dialect.chat_api
    if _named_tools(dialect, draft):
        question = "Its name. It starts as a copy of the last tool."
        yield Addition("Tool", question, partial(_copy_tool, dialect), "Tools")
    elif api and dialect.is_chat:
        yield Addition("Tool", "Its name", partial(_add_blank_tool, dialect, api), "Tools")


def _named_objects(value: Any, path: JsonPath, depth: int = 0) -> Iterator[tuple[JsonPath, Json]]:
    """The objects in a tool's definition that name a tool. Gemini groups several in one."""
    if isinstance(value, dict) and isinstance(value.get("name"), str):
        yield path, value
    elif isinstance(value, dict | list) and depth < _TOOL_DEPTH:
        children = value.items() if isinstance(value, dict) else enumerate(value)
        for step, child in children:
            yield from _named_objects(child, (*path, step), depth + 1)


def _named_tools(dialect: Dialect, draft: Draft) -> list[JsonPath]:
    """Where each tool with a name is defined. A provider's own tools may have none."""
    tools = dialect.tool_list(jsontext.parse(draft.body))
    return [
        path
        for index, tool in enumerate(tools)
        for path, _ in _named_objects(tool, (*dialect.tool_list_path, index))
    ]


def _tool_name(typed: str) -> str:
    if not typed.strip():
        raise UsageError("Give the tool a name.")
    return typed.strip()


def _add_blank_tool(dialect: Dialect, api: ChatApi, draft: Draft, name: str) -> Draft:
    blank = ToolSpec(_tool_name(name), "What it does.", {"type": "object", "properties": {}})
    [tool] = dialect.tool_list(api.write_request(Conversation("", (), (blank,))))
    tools = [*dialect.tool_list(jsontext.parse(draft.body)), tool]
    return draft.with_json(dialect.tool_list_path, jsontext.dumps(tools))


def _copy_tool(dialect: Dialect, draft: Draft, name: str) -> Draft:
    at = _named_tools(dialect, draft)[-1]
    # The item to copy is the innermost one of a list.
    depth = max(depth for depth, step in enumerate(at) if isinstance(step, int))
    copied = as_text(read_value(draft.body, at[: depth + 1]) or b"")
    index = int(at[depth]) + 1
    draft = replace(draft, body=insert_item(draft.body, at[:depth], index, copied))
    return draft.with_text((*at[:depth], index, *at[depth + 1 :], "name"), _tool_name(name))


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
        f"text {part.path}",
        label,
        part.text,
        write,
        remove,
        is_multiline=True,
        interest=4,
        path=part.path,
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
        key,
        label,
        indented(as_text(raw)),
        write,
        remove,
        help="A JSON value.",
        is_multiline=raw[:1] in b"{[",
        path=path,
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
