"""A model request, in the parts that a provider caches.

The parts stay as they were sent, since the conversation model leaves fields out and any field may
be the one that changed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from mellow.analysis.diff.alignment import Effort, differing_stretches, pairs
from mellow.analysis.diff.changes import ABSENT, Change
from mellow.analysis.diff.documents import read_document
from mellow.analysis.diff.payloads import text_of
from mellow.analysis.diff.values import ValueDiff
from mellow.base.jsontext import Json, dumps, mapping, sequence, string
from mellow.base.records import Entry
from mellow.dialects.conversation import (
    Attachment,
    Message,
    Part,
    Reasoning,
    ToolCall,
    other_fields,
)
from mellow.dialects.dialect import Dialect
from mellow.dialects.registry import dialect_of

SYSTEM = "system prompt"

_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
_MESSAGES_KEYS = ("messages", "input", "contents")


@dataclass(frozen=True)
class Prompt:
    dialect: Dialect
    document: Json

    @classmethod
    def of(cls, entry: Entry) -> Self | None:
        record, request = entry.record, entry.content.request
        dialect = dialect_of(record)
        document = read_document(text_of(request)) if dialect and request else None
        if dialect is None or not isinstance(document, dict):
            return None
        model = dialect.model_in(record.url or "")
        return cls(dialect, document | {"model": model} if model else document)

    @property
    def messages_key(self) -> str:
        return self._key(_MESSAGES_KEYS)

    @property
    def system_key(self) -> str:
        return self._key(_SYSTEM_KEYS)

    @cached_property
    def tools(self) -> list[Any]:
        return [each for tool in sequence(self.document.get("tools")) for each in _declared(tool)]

    @cached_property
    def messages(self) -> list[Any]:
        given = self.document.get(self.messages_key, [])
        if isinstance(given, str):
            return [{"role": "user", "content": given}]
        return given if isinstance(given, list) else [given]

    @property
    def system(self) -> Any:
        return self.document.get(self.system_key, ABSENT)

    @property
    def parameters(self) -> Json:
        tools = ["tools"] if isinstance(self.document.get("tools"), list) else []
        return other_fields(self.document, (self.system_key, self.messages_key, *tools))

    def role(self, index: int) -> str:
        message = mapping(self.messages[index])
        return string(message.get("role") or message.get("type"))

    def message_name(self, index: int) -> str:
        return f"{self.messages_key}[{index}] {self.role(index)}".rstrip()

    def message_text(self, index: int) -> str:
        message = self.messages[index]
        read = self.dialect.read_request({self.messages_key: [message]}).messages
        return "\n".join(filter(None, map(_spoken, read))) or dumps(message)

    def neutral(self) -> Self:
        """In a form that is the same for every dialect."""
        conversation = self.dialect.read_request(self.document)
        messages = [{"role": m.role, "content": _spoken(m)} for m in conversation.messages]
        tools = [
            {"name": tool.name, "description": tool.description, "parameters": tool.schema}
            for tool in conversation.tools
        ]
        parts = {"model": conversation.model, "messages": messages, "tools": tools}
        return replace(self, document=conversation.parameters | parts)

    def _key(self, spellings: tuple[str, ...]) -> str:
        return next((key for key in spellings if key in self.document), spellings[0])


def _declared(tool: Any) -> list[Any]:
    """Gemini puts all functions in one tool."""
    match list(mapping(tool).items()):
        case [("functionDeclarations" | "function_declarations", list(functions))]:
            return functions
    return [tool]


def tool_name(tool: Any) -> str:
    fields = mapping(tool) | mapping(mapping(tool).get("function"))
    name = string(fields.get("name") or fields.get("type")) or next(iter(fields), "")
    return f"tool {name}".rstrip()


def prompt_changes(before: Prompt, after: Prompt, effort: Effort) -> Iterator[Change]:
    if before.dialect is not after.dialect:
        before, after = before.neutral(), after.neutral()
    yield from ValueDiff(effort, "parameter").changes(before.parameters, after.parameters)
    yield from _tool_changes(before.tools, after.tools, effort)
    yield from ValueDiff(effort, "message", SYSTEM).changes(before.system, after.system)
    yield from _message_changes(before, after, effort)


def _tool_changes(before: list[Any], after: list[Any], effort: Effort) -> Iterator[Change]:
    old, new = ({tool_name(tool): tool for tool in tools} for tools in (before, after))
    if len(old) < len(before) or len(new) < len(after):
        yield from ValueDiff(effort, "tool", "tools").changes(before, after)
        return
    for name in old | new:
        changes = ValueDiff(effort, "tool", name).changes(
            *(s.get(name, ABSENT) for s in (old, new))
        )
        yield from (_without_step("function", change) for change in changes)
    orders = (
        ", ".join(name.removeprefix("tool ") for name in names if name in old and name in new)
        for names in (old, new)
    )
    yield from ValueDiff(effort, "tool", "order of tools").changes(next(orders), next(orders))


def _message_changes(before: Prompt, after: Prompt, effort: Effort) -> Iterator[Change]:
    old, new = before.messages, after.messages
    for stretch in differing_stretches(old, new, effort):
        for i, j in pairs(stretch, lambda i, j: before.role(i) == after.role(j)):
            if i is not None and j is not None:
                changes = ValueDiff(effort, "message", after.message_name(j)).changes(
                    old[i], new[j]
                )
                yield from (_without_step("content", change) for change in changes)
            elif i is not None:
                yield Change("message", before.message_name(i), (), before.message_text(i), ABSENT)
            elif j is not None:
                yield Change("message", after.message_name(j), (), ABSENT, after.message_text(j))


def _without_step(obvious: str, change: Change) -> Change:
    is_whole = len(change.path) == 1 and ABSENT in (change.before, change.after)
    if change.path[:1] != (obvious,) or is_whole:
        return change
    return change._replace(path=change.path[1:])


def _spoken(message: Message) -> str:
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
