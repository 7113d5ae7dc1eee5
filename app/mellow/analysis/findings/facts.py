"""What the rules need of each record's content. It is read once, off the event loop."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from mellow.analysis.findings.hidden_errors import HiddenError, hidden_errors_in
from mellow.analysis.findings.request_limits import RequestLimits
from mellow.base.records import Entry, Payload, Piece, Record, header, join_pieces
from mellow.base.text import as_text, is_binary
from mellow.capture.linking import Tail, chat_dialect, key_before, last_message_words, read_tail
from mellow.dialects.conversation import Reply
from mellow.dialects.dialect import Dialect
from mellow.dialects.reading import reply_of
from mellow.dialects.registry import dialect_of
from mellow.formats.otlp.entries import without_span
from mellow.store.read.chain_reader import DAMAGE
from mellow.store.read.reader import LogReader
from mellow.store.read.steps import Excerpt, PackedPiece, excerpts_of, packed_pieces

MAX_TEXT_LENGTH = 256 * 1024
_KINDS_WITH_INPUT = ("tool", "validation", "sampling")

_BATCH_SIZE = 64
_MAX_PIECES_READ = 256
_MAX_CACHED_TRACES = 128  # More than a screen has rows.
_MAX_CACHED_BYTES = 16 * 2**20
_BYTES_PER_RECORD = 4000


class RequestFacts(NamedTuple):
    """The end of a model request, and fingerprints of the rest."""

    dialect: Dialect
    tail: Tail
    newest: Sequence[Piece]
    """The messages from the model's last answer on."""
    length: int
    """How many pieces it has up to the end of its messages. Most pieces are messages."""
    history: int
    """A fingerprint of the request up to the end of its messages."""
    history_before_answer: int
    """The same up to the last answer. Unless edited, it equals the turn before's `history`."""
    after_messages: int
    """A fingerprint of what follows the messages, such as the tools."""

    @property
    def last_message_words(self) -> str:
        return last_message_words(self.dialect, self.newest)


@dataclass(frozen=True, slots=True)
class Facts:
    """What the rules need of one record's content."""

    input: str = ""
    """A step's input, such as a tool's arguments."""
    result: str | None = None
    """A step's output, or a response's body, if it is text. It ends at `MAX_TEXT_LENGTH`."""
    hidden_errors: Sequence[HiddenError] = ()
    retry_after: str = ""
    """The response's header of that name."""
    reply: Reply | None = None
    request: RequestFacts | None = None
    load_us: int | None = None
    """How long the server says that it spent loading the model."""
    is_damaged: bool = False


def facts_of(entry: Entry, piece_ids: Sequence[int], last_pieces: Sequence[Piece]) -> Facts:
    """The facts of one entry.

    `piece_ids` name all the pieces of a model's request, and `last_pieces` are its end.
    """
    record, content = entry
    response = content.response or Payload()
    retry_after = header(response.headers, "retry-after")
    if record.kind != "model":
        request = content.request or Payload()
        result = _result_of(entry)
        given = as_text(request.body[:MAX_TEXT_LENGTH])
        return Facts(
            input=given,
            result=None if result is None else result[:MAX_TEXT_LENGTH],
            hidden_errors=hidden_errors_in(record, response, result or "", given),
            retry_after=retry_after,
        )
    dialect = dialect_of(record)
    return Facts(
        hidden_errors=hidden_errors_in(record, response, as_text(response.body)),
        retry_after=retry_after,
        reply=reply_of(entry) if chat_dialect(record) else None,
        request=_request_facts(entry, piece_ids, last_pieces),
        load_us=dialect.load_time_us(response.body) if dialect else None,
    )


def _result_of(entry: Entry) -> str | None:
    response = entry.content.response
    if response is None or is_binary(response.body):
        return None
    if entry.record.source != "otlp":
        return as_text(response.body)
    output = as_text(without_span(response).body)
    if output in ("", "__REDACTED__"):
        return None
    return output


def _request_facts(
    entry: Entry, ids: Sequence[int], pieces: Sequence[Piece]
) -> RequestFacts | None:
    dialect = chat_dialect(entry.record)
    if not dialect:
        return None
    end = _end_of_messages(dialect, pieces)
    if not end:
        return None
    tail = read_tail(dialect, pieces[:end])
    answer_start = len(tail.before)
    skipped = len(ids) - len(pieces)
    length = skipped + end
    return RequestFacts(
        dialect,
        tail,
        newest=pieces[min(answer_start, end - 1) : end],
        length=length,
        history=hash(tuple(ids[:length])),
        history_before_answer=hash(tuple(ids[: skipped + answer_start])),
        after_messages=hash(tuple(ids[length:])),
    )


def _end_of_messages(dialect: Dialect, pieces: Sequence[Piece]) -> int:
    """The index after the last piece of the history.

    A system prompt is stored as messages too, and some clients put it after the others.
    """
    end = len(pieces)
    while end and not pieces[end - 1].is_message:
        end -= 1
    start = end
    while start and pieces[start - 1].is_message:
        start -= 1
    if start and key_before(pieces[start - 1]) in dialect.system_keys:
        return _end_of_messages(dialect, pieces[:start])
    return end


@dataclass(slots=True)
class FactsCache:
    """What has been read of one trace, and roughly how many bytes it takes."""

    facts: dict[str, Facts] = field(default_factory=dict)
    limits: dict[str, RequestLimits | None] = field(default_factory=dict)
    pieces: dict[int, Piece] = field(default_factory=dict)
    size: int = 0


_caches: WeakKeyDictionary[LogReader, dict[str, FactsCache]] = WeakKeyDictionary()
"""Each log's caches, by trace id, the least recently used first."""


async def read_facts(log: LogReader, records: Sequence[Record]) -> FactsCache:
    """The cache of the records' trace, which then holds the facts of all of them."""
    traces = _caches.setdefault(log, {})
    trace = records[0].trace_id or records[0].id
    cache = traces.pop(trace, None) or FactsCache()
    size = sum(other.size for other in traces.values())
    while len(traces) >= _MAX_CACHED_TRACES or size > _MAX_CACHED_BYTES:
        size -= traces.pop(next(iter(traces))).size
    traces[trace] = cache
    unread = [record for record in records if record.id not in cache.facts]
    for start in range(0, len(unread), _BATCH_SIZE):
        await _read_batch(log, unread[start : start + _BATCH_SIZE], cache)
    return cache


async def _read_batch(log: LogReader, records: Sequence[Record], cache: FactsCache) -> None:
    excerpts = await excerpts_of(log, records)
    stored = [(record, excerpts.get(record.seq)) for record in records]
    ids = await asyncio.to_thread(lambda: [_piece_ids(*one) for one in stored])
    wanted = {piece_id for own in ids for piece_id in own[-_MAX_PIECES_READ:]}
    packed = await packed_pieces(log, [one for one in wanted if one not in cache.pieces])

    def read() -> None:
        _unpack(packed, cache)
        for (record, excerpt), own in zip(stored, ids, strict=True):
            facts = cache.facts[record.id] = _stored_facts(record, excerpt, own, cache)
            cache.size += _size_of(facts)

    await asyncio.to_thread(read)


def _piece_ids(record: Record, excerpt: Excerpt | None) -> list[int]:
    if excerpt and (record.kind == "model" or record.kind in _KINDS_WITH_INPUT):
        return excerpt.piece_ids()
    return []


def _unpack(packed: dict[int, PackedPiece], cache: FactsCache) -> None:
    for piece_id, one in packed.items():
        try:
            piece = cache.pieces[piece_id] = Piece(one.data(), one.is_message)
        except DAMAGE:
            continue  # The records that hold it will count as damaged.
        cache.size += len(piece.data)


def _stored_facts(
    record: Record, excerpt: Excerpt | None, ids: list[int], cache: FactsCache
) -> Facts:
    if excerpt is None or record.withheld:
        return Facts()
    try:
        pieces = [cache.pieces[piece_id] for piece_id in ids[-_MAX_PIECES_READ:]]
        request_body = b""
        if record.kind != "model":
            request_body = join_pieces(pieces)
        return facts_of(Entry(record, excerpt.content(request_body)), ids, pieces)
    except DAMAGE:
        return Facts(is_damaged=True)


def _size_of(facts: Facts) -> int:
    size = _BYTES_PER_RECORD + len(facts.input) + len(facts.result or "")
    if facts.reply:
        size += len(facts.reply.message.text) + len(facts.reply.message.reasoning)
    return size
