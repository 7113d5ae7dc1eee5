"""Reads the parts of a conversation's requests. A message that is resent is read only once."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from mellow.analysis.context.parts import (
    KEPT,
    UNRECORDED,
    ContextPart,
    deferred_tools,
    message_parts,
    tool_parts,
)
from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.records import Entry, Piece, Record
from mellow.capture.linking import key_before
from mellow.dialects.conversation import Conversation, Reply, ToolCall
from mellow.dialects.dialect import Dialect
from mellow.dialects.reading import reply_of
from mellow.dialects.registry import dialect_of
from mellow.store.read.steps import Excerpt


class RequestParts(NamedTuple):
    """What one request put in the context."""

    parts: list[ContextPart]
    unseen: ContextPart | None
    """Set if there was more: the part that stands for it."""
    gap: str | None = None


class _Frame(NamedTuple):
    """A request without its history."""

    request: Json
    parts: list[ContextPart]
    deferred: list[ContextPart]


class RequestReader:
    """Reads one conversation's requests, which it must be given in order."""

    def __init__(self, pieces: Mapping[int, Piece]) -> None:
        self.called: set[str] = set()
        """The names of the tools that the requests' histories and the answers call."""
        self._pieces = pieces
        self._calls: dict[str | None, ToolCall] = {}
        self._messages: dict[int, list[ContextPart]] = {}
        self._frames: dict[tuple[int, ...], _Frame | None] = {}
        self._tools: dict[str, ContextPart] = {}
        self._unread_answers: list[tuple[Entry, RequestParts]] = []
        self._kept: dict[str | None, RequestParts] = {}
        """The history that the provider keeps, by the id of the response that ends it."""

    def read(self, record: Record, excerpt: Excerpt) -> RequestParts:
        """Raises one of `DAMAGE` if the stored content is not what was written."""
        dialect = dialect_of(record)
        content = excerpt.content(b"")
        if dialect is None or content.request is None:
            return RequestParts([], UNRECORDED)
        ids = excerpt.piece_ids()
        span = self._history_span(dialect, ids)
        frame = self._frame(dialect, (*ids[: span.start], *ids[span.stop :]))
        if frame is None:  # The history does not come apart, so it is read whole.
            span = range(0)
            frame = self._frame(dialect, tuple(ids))
        gap = content.request.gap
        if frame is None:
            return RequestParts([], UNRECORDED, gap)

        earlier = RequestParts([], UNRECORDED if gap else None)
        if dialect.continues(frame.request):
            earlier = self._kept_history(frame.request.get(dialect.continuation_key or ""))
        history = list(earlier.parts)
        for piece_id in ids[span.start : span.stop]:
            history += self._messages.get(piece_id) or self._message(dialect, piece_id)
        self.called.update(filter(None, (record.tool or "").split(",")))
        asked = [part for part in frame.parts if part.kind in ("message", "result")]
        answered = RequestParts([*history, *asked] if asked else history, earlier.unseen)
        self._unread_answers.append((Entry(record, content), answered))
        if not dialect.keeps_history:
            del self._unread_answers[:-1]
        loaded = [part for part in frame.deferred if part.name in self.called]
        return RequestParts([*frame.parts, *loaded, *history], earlier.unseen, gap)

    def finish(self) -> None:
        """Notes the calls in the last answer, which no request has sent back."""
        for entry, _ in self._unread_answers[-1:]:
            self._answer_parts(reply_of(entry))

    def _history_span(self, dialect: Dialect, ids: Sequence[int]) -> range:
        """Which of the pieces are the items of the history."""
        pieces = self._pieces
        others = [at for at, piece_id in enumerate(ids) if not pieces[piece_id].is_message]
        for at, following in pairwise(others):
            before = pieces[ids[at]]
            if before.data.rstrip().endswith(b"[") and key_before(before) == dialect.history_key:
                return range(at + 1, following)
        return range(0)

    def _frame(self, dialect: Dialect, ids: tuple[int, ...]) -> _Frame | None:
        if ids not in self._frames:
            request = jsontext.parse(b"".join([self._pieces[piece_id].data for piece_id in ids]))
            self._frames[ids] = None
            if isinstance(request, dict):
                parts = self._parts_of(dialect.read_request(request))
                names = deferred_tools(dialect, request)
                deferred = [part for part in parts if part.tool and part.name in names]
                sent = [part for part in parts if part not in deferred]
                self._frames[ids] = _Frame(request, sent, deferred)
        return self._frames[ids]

    def _message(self, dialect: Dialect, piece_id: int) -> list[ContextPart]:
        item = jsontext.parse(self._pieces[piece_id].data.lstrip(b", \t\r\n"))
        parts = self._parts_of(dialect.read_request({dialect.history_key: [item]}))
        self._messages[piece_id] = parts
        return parts

    def _parts_of(self, conversation: Conversation) -> list[ContextPart]:
        parts = []
        for message in conversation.messages:
            parts += message_parts(message, self._calls)
            self.called.update(call.name for call in message.tool_calls)
            self.called.update(call.name for call in message.server_tool_calls)
        for tool in conversation.tools:
            known = self._tools.get(tool.name)
            if known is None or known.tool != tool:
                [known] = tool_parts([tool], ())
                self._tools[tool.name] = known
            parts.append(known)
        return parts

    def _answer_parts(self, reply: Reply | None) -> list[ContextPart]:
        if reply is None or not reply.message.parts:
            return []
        return self._parts_of(Conversation("", [reply.message]))

    def _kept_history(self, response_id: object) -> RequestParts:
        """The history up to that response. Without an id, it is that of the latest."""
        for entry, request in self._unread_answers:
            reply = reply_of(entry)
            history = request._replace(parts=[*request.parts, *self._answer_parts(reply)])
            self._kept[None] = history
            if reply and reply.id:
                self._kept[reply.id] = history
        self._unread_answers = []
        return self._kept.get(jsontext.string(response_id) or None) or RequestParts([], KEPT)
