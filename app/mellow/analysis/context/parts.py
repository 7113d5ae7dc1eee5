"""Breaks one model call's input down into its parts, and shares the provider's count among them."""

import re
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from mellow.analysis.context.estimates import MESSAGE_OVERHEAD, part_tokens, tool_tokens
from mellow.base.jsontext import Json
from mellow.base.records import Entry, Record
from mellow.base.text import one_line, well_formed
from mellow.capture.programs import STAMPS, users_words, without_notes
from mellow.dialects.conversation import (
    INSTRUCTION_ROLES,
    Conversation,
    Message,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from mellow.dialects.dialect import Dialect
from mellow.dialects.prices import context_window
from mellow.dialects.reading import request_of

PartKind = Literal["system", "tool", "message", "result", "unseen"]

_NAME_LENGTH = 60
_DIGITS = re.compile(r"\S*\d\S*")


@dataclass(frozen=True, slots=True, eq=False)
class ContextPart:
    """A system prompt, a tool's schema, a message, a tool's result, or what cannot be seen."""

    kind: PartKind
    name: str
    estimate: int
    """Its tokens, judged by its text alone."""
    key: Hashable = None
    """Equal for the same part in another call."""
    message: Message | None = None
    index: int | None = None
    """Which of the conversation's messages it is, or is part of."""
    call: ToolCall | None = None
    """The call that a result answers."""
    tool: ToolSpec | None = None

    @property
    def is_providers_tool(self) -> bool:
        """Whether it is a tool such as web search, which the request only names."""
        return self.tool is not None and not (self.tool.description or self.tool.schema)


UNRECORDED = ContextPart("unseen", "not in the recording", 0, "unrecorded")
KEPT = ContextPart("unseen", "kept by the provider", 0, "kept")
_ADDED = ContextPart("unseen", "added by the provider", 0, "added")


class Share(NamedTuple):
    """A part, and its share of the call's input tokens."""

    part: ContextPart
    tokens: int

    def as_json(self) -> Json:
        part = self.part
        number = None if part.index is None else part.index + 1
        return {"kind": part.kind, "name": part.name, "tokens": self.tokens, "message": number}


@dataclass(frozen=True, slots=True)
class CallContext:
    """What fills one model call's context."""

    record: Record
    shares: Sequence[Share]
    """Largest first. They add up to the provider's count, if it gave one."""
    gap: str | None
    """Why some of the request is not in the recording."""
    window: int | None

    @property
    def tokens(self) -> int:
        return sum(share.tokens for share in self.shares)

    @property
    def is_scaled(self) -> bool:
        return bool(self.record.input_tokens)

    @property
    def unscaled_tokens(self) -> int:
        """What the text alone suggests."""
        return sum(share.part.estimate for share in self.shares)

    def as_json(self) -> Json:
        record = self.record
        return {
            "id": record.id,
            "seq": record.seq,
            "model": record.model,
            "tokens": self.tokens,
            "input_tokens": record.input_tokens,
            "cached_tokens": record.cached_tokens,
            "context_window": self.window,
            "estimated": True,
            "scaled": self.is_scaled,
            "gap": self.gap,
            "parts": [share.as_json() for share in self.shares],
        }


def call_context(entry: Entry, whole: Conversation | None = None) -> CallContext | None:
    """What fills a call's context. None if its request is not one that Mellow can read.

    `whole` is its conversation with the history that the provider kept, if that is known.
    """
    found = request_of(entry)
    if found is None or entry.content.request is None:
        return None
    dialect, request = found
    own = dialect.read_request(request)
    conversation = whole or own
    calls: dict[str | None, ToolCall] = {}
    parts: list[ContextPart] = []
    for index, message in enumerate(conversation.messages):
        parts += message_parts(message, calls, index)
    called = {call.name for call in calls.values()}
    parts += tool_parts(conversation.tools, deferred_tools(dialect, request) - called)
    gap = entry.content.request.gap
    unseen = None
    if gap:
        unseen = UNRECORDED
    elif dialect.continues(request) and len(conversation.messages) == len(own.messages):
        unseen = KEPT
    record = entry.record
    parts, tokens = apportion(parts, record.input_tokens, unseen)
    shares = sorted(map(Share, parts, tokens), key=lambda share: -share.tokens)
    return CallContext(record, shares, gap, context_window(record))


def apportion(
    parts: list[ContextPart], count: int | None, unseen: ContextPart | None
) -> tuple[list[ContextPart], list[int]]:
    """The parts, and each one's tokens, which add up to the provider's `count`.

    If some of the request is `unseen`, that part gets what the others leave of the count.
    """
    estimates = [part.estimate for part in parts]
    total = sum(estimates)
    if not count:
        return parts, estimates
    if not total:
        return [*parts, unseen or UNRECORDED], [*estimates, count]
    # A provider's tool brings its own prompt and results. Scaling would blame them on the user.
    if not unseen and count > 2 * total and any(part.is_providers_tool for part in parts):
        unseen = _ADDED
    if unseen and total < count:
        return [*parts, unseen], [*estimates, count - total]
    # Rounding the running total, and not each part, keeps the sum exact.
    ends = [(so_far * count + total // 2) // total for so_far in accumulate(estimates, initial=0)]
    return parts, [end - start for start, end in pairwise(ends)]


def message_parts(
    message: Message, calls: dict[str | None, ToolCall], index: int | None = None
) -> list[ContextPart]:
    """The parts of one message. Its tool calls join `calls`, so that later results find them."""
    calls |= {call.id: call for call in [*message.tool_calls, *message.server_tool_calls]}
    parts = []
    for portion in _portions(message):
        estimate = MESSAGE_OVERHEAD + sum(map(part_tokens, portion.parts))
        result = next(iter(portion.tool_results), None)
        call = None
        kind: PartKind
        if result:
            call = _call_of(result, calls)
            kind = "result"
            name = call.title if call else result.name or "tool result"
            key: Hashable = (result.call_id, name, result.text)
        elif message.role in INSTRUCTION_ROLES:
            kind = "system"
            name = "system prompt" if message.role == "system" else "developer message"
            # It is the same prompt, also where a program stamps it with a date or a request's id.
            key = (name, _DIGITS.sub("", _unstamped(portion)[:200])[:24])
        else:
            kind = "message"
            name = f"{message.role}: {_opening_of(portion)}"
            key = (name, portion.text, *[call.id for call in portion.tool_calls])
        parts.append(ContextPart(kind, well_formed(name), estimate, key, portion, index, call))
    return parts


def tool_parts(tools: Sequence[ToolSpec], left_out: Container[str]) -> list[ContextPart]:
    """A part for each tool's schema, but for the tools named in `left_out`."""
    return [
        ContextPart("tool", tool.name, tool_tokens(tool), ("tool", tool.name), tool=tool)
        for tool in tools
        if tool.name not in left_out
    ]


def deferred_tools(dialect: Dialect, request: Json) -> set[str]:
    """The tools that a request declares, and that the model sees only once it asks for them."""
    return {tool.name for tool in dialect.declared_tools(request) if tool.is_deferred}


def _portions(message: Message) -> list[Message]:
    """Its results, the notes that a program put in it, and the rest.

    A note, such as a project's instructions, may be a hundred times the size of the user's words.
    """
    portions = []
    for portion in message.split_at_results():
        notes = []
        if portion.role == "user" and len(portion.parts) > 1:
            notes = [p for p in portion.parts if isinstance(p, Text) and not users_words([p.text])]
        portions += [Message(portion.role, [note]) for note in notes if note.text]
        rest = [part for part in portion.parts if part not in notes]
        if rest or not notes:
            portions.append(Message(portion.role, rest))
    return portions


def _unstamped(message: Message) -> str:
    texts = [without_notes(part.text) for part in message.parts if isinstance(part, Text)]
    return "".join([text for text in texts if not STAMPS.compiled().match(text)])


def _call_of(result: ToolResult, calls: dict[str | None, ToolCall]) -> ToolCall | None:
    call = calls.get(result.call_id)
    # Where calls have no ids, the latest may be another tool's.
    if call and result.call_id is None and result.name not in (None, call.name):
        return None
    return call


def _opening_of(message: Message) -> str:
    texts = [part.text for part in message.parts if isinstance(part, Text)]
    words = users_words(texts) if message.role == "user" else ""
    others = [call.title for call in message.tool_calls] + list(map(str, message.attachments))
    return one_line(words or message.text or ", ".join(others) or "thinking", _NAME_LENGTH)
