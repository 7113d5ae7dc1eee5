"""Compares two model requests by their parameters, tools, system prompt and messages."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from mellow.analysis.diff.alignment import Effort, differing_stretches, pairs
from mellow.analysis.diff.changes import ABSENT, Change
from mellow.analysis.diff.documents import read_document
from mellow.analysis.diff.payloads import text_of
from mellow.analysis.diff.values import ValueDiff
from mellow.base.jsontext import Json, dumps
from mellow.base.records import Entry
from mellow.dialects.conversation import (
    Attachment,
    Message,
    Part,
    Reasoning,
    ToolCall,
    other_fields,
)
from mellow.dialects.dialect import DeclaredTool, Dialect
from mellow.dialects.registry import REPORTED_DIALECT, dialect_of

SYSTEM = "system prompt"


@dataclass(frozen=True)
class Prompt:
    """A model request, in the parts that a provider caches.

    The parts stay as they were sent, since the conversation model leaves fields out and any
    field may be the one that changed.
    """

    dialect: Dialect
    document: Json

    @classmethod
    def of(cls, entry: Entry) -> Self | None:
        record = entry.record
        request = entry.content.request
        dialect = dialect_of(record)
        if dialect is None or request is None:
            return None
        document = read_document(text_of(request))
        if not isinstance(document, dict):
            return None
        document = dialect.unwrapped(document)
        model = dialect.model_in(record.url or "")
        if model:
            document[dialect.model_key] = model
        return cls(dialect, document)

    @cached_property
    def tools(self) -> list[DeclaredTool]:
        return self.dialect.declared_tools(self.document)

    @cached_property
    def messages(self) -> list[Any]:
        history = self.document.get(self.dialect.history_key, [])
        if isinstance(history, str):
            return [self.dialect.write_message("user", history)]
        if isinstance(history, list):
            return history
        return [history]

    @property
    def system(self) -> Any:
        for key in self.dialect.system_keys:
            if key in self.document:
                return self.document[key]
        return ABSENT

    @property
    def parameters(self) -> Json:
        """All but the system prompt, the messages and the tools."""
        dialect = self.dialect
        others = other_fields(self.document, (*dialect.system_keys, dialect.history_key))
        return _without_list(others, dialect.tools_path)

    def role(self, index: int) -> str:
        return self.dialect.role_of(self.messages[index])

    def message_name(self, index: int) -> str:
        return f"{self.dialect.history_key}[{index}] {self.role(index)}".rstrip()

    def message_text(self, index: int) -> str:
        item = self.messages[index]
        return _message_text(self.dialect.read_message(item)) or dumps(item)

    def neutral(self) -> Self:
        """The prompt in a form that is the same for every dialect."""
        conversation = self.dialect.read_request(self.document)
        common = REPORTED_DIALECT
        messages = [common.write_message(m.role, _message_text(m)) for m in conversation.messages]
        tools = [
            {"name": tool.name, "description": tool.description, "parameters": tool.schema}
            for tool in conversation.tools
        ]
        parts = {common.model_key: conversation.model, common.history_key: messages, "tools": tools}
        return replace(self, dialect=common, document=conversation.parameters | parts)


def tool_name(tool: DeclaredTool) -> str:
    return f"tool {tool.name}".rstrip()


def prompt_changes(before: Prompt, after: Prompt, effort: Effort) -> Iterator[Change]:
    if before.dialect is not after.dialect:
        before = before.neutral()
        after = after.neutral()
    yield from ValueDiff(effort, "parameter").changes(before.parameters, after.parameters)
    yield from _tool_changes(before.tools, after.tools, effort)
    yield from ValueDiff(effort, "message", SYSTEM).changes(before.system, after.system)
    yield from _message_changes(before, after, effort)


def _tool_changes(
    before: list[DeclaredTool], after: list[DeclaredTool], effort: Effort
) -> Iterator[Change]:
    old = {tool_name(tool): tool.definition for tool in before}
    new = {tool_name(tool): tool.definition for tool in after}
    if len(old) < len(before) or len(new) < len(after):
        # Some tools share a name, so they can only be compared as lists.
        yield from ValueDiff(effort, "tool", "tools").changes(
            [tool.definition for tool in before], [tool.definition for tool in after]
        )
        return
    wrapper_keys = {tool_name(tool): tool.wrapper_key for tool in [*before, *after]}
    for name, wrapper_key in wrapper_keys.items():
        diff = ValueDiff(effort, "tool", name)
        for change in diff.changes(old.get(name, ABSENT), new.get(name, ABSENT)):
            yield _without_first_key(wrapper_key, change)
    old_order = ", ".join(name.removeprefix("tool ") for name in old if name in new)
    new_order = ", ".join(name.removeprefix("tool ") for name in new if name in old)
    yield from ValueDiff(effort, "tool", "order of tools").changes(old_order, new_order)


def _message_changes(before: Prompt, after: Prompt, effort: Effort) -> Iterator[Change]:
    old = before.messages
    new = after.messages
    for stretch in differing_stretches(old, new, effort):
        for i, j in pairs(stretch, lambda i, j: before.role(i) == after.role(j)):
            if i is not None and j is not None:
                diff = ValueDiff(effort, "message", after.message_name(j))
                for change in diff.changes(old[i], new[j]):
                    yield _without_first_key(after.dialect.content_key, change)
            elif i is not None:
                yield Change("message", before.message_name(i), (), before.message_text(i), ABSENT)
            elif j is not None:
                yield Change("message", after.message_name(j), (), ABSENT, after.message_text(j))


def _without_first_key(key: str | None, change: Change) -> Change:
    """The change without an obvious first key, such as `content`, in its path."""
    is_whole = len(change.path) == 1 and ABSENT in (change.before, change.after)
    if change.path[:1] != (key,) or is_whole:
        return change
    return change._replace(path=change.path[1:])


def _message_text(message: Message) -> str:
    return "\n".join(filter(None, map(_part_text, message.parts)))


def _part_text(part: Part) -> str:
    match part:
        case ToolCall():
            return f"→ {part}"
        case Attachment():
            return f"[{part.label}]"
        case Reasoning():
            return f"(thinking) {part.text}"
    return part.text


def _without_list(document: Json, path: tuple[str, ...]) -> Json:
    """A copy without the list at `path`, or an object that held nothing else."""
    key = path[0]
    value = document.get(key)
    if len(path) == 1:
        if isinstance(value, list):
            return other_fields(document, (key,))
        return document
    if not isinstance(value, dict):
        return document
    inner = _without_list(value, path[1:])
    if inner:
        return document | {key: inner}
    return other_fields(document, (key,))
