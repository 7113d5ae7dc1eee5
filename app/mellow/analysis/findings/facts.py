"""What the rules need of each record's content. It is read once, off the event loop."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from mellow.analysis.findings.hidden_errors import Complaint, complaints_in
from mellow.analysis.findings.request_limits import RequestLimits
from mellow.base.records import Entry, Payload, Piece, Record, header
from mellow.base.text import as_text, is_binary
from mellow.capture.linking.history import Tail, chat_dialect, read_tail
from mellow.dialects.conversation import Reply
from mellow.dialects.dialect import Dialect
from mellow.dialects.reading import reply_of
from mellow.dialects.registry import dialect_of
from mellow.dialects.search_text import message_prose
from mellow.formats.otlp.entries import without_span
from mellow.store.read.chain_reader import DAMAGE
from mellow.store.read.reader import LogReader
from mellow.store.read.steps import Excerpt, PackedPiece, excerpts_of, packed_pieces

LONGEST_TEXT = 256 * 1024
KINDS_WITH_INPUT = ("tool", "validation", "sampling")

_KEY_AT_THE_END = re.compile(rb'"(\w+)"\s*:\s*\[?\s*$')

_BATCH = 64
_LAST_PIECES = 256
_REMEMBERED_TRACES = 128  # More than a screen has rows.
_REMEMBERED_BYTES = 16 * 2**20
_BYTES_A_RECORD = 4000


class RequestFacts(NamedTuple):
    """A model request, of which only the end was read. Its numbers are fingerprints."""

    tail: Tail
    newest: Sequence[Piece]
    """The messages from the model's last answer on."""
    length: int
    """In pieces, which are mostly messages."""
    history: int
    resent: int
    """Of all that precedes the last answer. Left alone, it is the `history` of the turn before."""
    closing: int
    """Of what follows the messages, such as the tools."""

    @property
    def last_words(self) -> str:
        return message_prose(self.newest[-1].data) if self.newest else ""


@dataclass(frozen=True, slots=True)
class Facts:
    given: str = ""
    """A step's input, such as a tool's arguments."""
    result: str | None = None
    """A step's output, or a response's body, if it is text. It ends at `LONGEST_TEXT`."""
    complaints: Sequence[Complaint] = ()
    retry_after: str = ""
    reply: Reply | None = None
    sent: RequestFacts | None = None
    load_us: int | None = None
    """How long the server says that it spent loading the model."""
    is_damaged: bool = False


def facts_of(entry: Entry, ids: Sequence[int], last_pieces: Sequence[Piece]) -> Facts:
    """`ids` name all the pieces of a model's request, and `last_pieces` are its end."""
    record, content = entry
    response = content.response or Payload()
    facts = Facts(retry_after=header(response.headers, "retry-after"))
    if record.kind != "model":
        result = _result_of(entry)
        given = as_text(content.request.body[:LONGEST_TEXT]) if content.request else ""
        facts = replace(facts, given=given, result=result and result[:LONGEST_TEXT])
        return replace(facts, complaints=complaints_in(record, response, result or ""))
    dialect = dialect_of(record)
    return replace(
        facts,
        complaints=complaints_in(record, response, as_text(response.body)),
        reply=reply_of(entry) if chat_dialect(record) else None,
        sent=_sent(entry, ids, last_pieces),
        load_us=dialect.load_time_us(response.body) if dialect else None,
    )


def _result_of(entry: Entry) -> str | None:
    response = entry.content.response
    if response is None or is_binary(response.body):
        return None
    if entry.record.source != "otlp":
        return as_text(response.body)
    output = as_text(without_span(response).body)
    return None if output in ("", "__REDACTED__") else output


def _sent(entry: Entry, ids: Sequence[int], pieces: Sequence[Piece]) -> RequestFacts | None:
    dialect = chat_dialect(entry.record)
    if not dialect:
        return None
    end = _end_of_messages(dialect, pieces)
    if not end:
        return None
    tail, unread = read_tail(dialect, pieces[:end]), len(ids) - len(pieces)
    start, length = len(tail.before), unread + end
    spans = (ids[:length], ids[: unread + start], ids[length:])
    return RequestFacts(
        tail, pieces[min(start, end - 1) : end], length, *(hash(tuple(span)) for span in spans)
    )


def _end_of_messages(dialect: Dialect, pieces: Sequence[Piece]) -> int:
    """A system prompt is stored as messages too, and some clients put it after the others."""
    end = len(pieces)
    while end and not pieces[end - 1].is_message:
        end -= 1
    start = end
    while start and pieces[start - 1].is_message:
        start -= 1
    key = _KEY_AT_THE_END.search(pieces[start - 1].data[-64:]) if start else None
    if key and key[1].decode() in dialect.system_keys:
        return _end_of_messages(dialect, pieces[:start])
    return end


@dataclass(slots=True)
class FactsCache:
    facts: dict[str, Facts] = field(default_factory=dict)
    offers: dict[str, RequestLimits | None] = field(default_factory=dict)
    pieces: dict[int, Piece] = field(default_factory=dict)
    size: int = 0


_traces: WeakKeyDictionary[LogReader, dict[str, FactsCache]] = WeakKeyDictionary()
"""From the one asked about longest ago to the latest."""


async def read_facts(log: LogReader, records: Sequence[Record]) -> FactsCache:
    """Afterwards, all of the records are among its `facts`."""
    traces, trace = _traces.setdefault(log, {}), records[0].trace_id or records[0].id
    known = traces.pop(trace, None) or FactsCache()
    size = sum(other.size for other in traces.values())
    while len(traces) >= _REMEMBERED_TRACES or size > _REMEMBERED_BYTES:
        size -= traces.pop(next(iter(traces))).size
    traces[trace] = known
    unread = [record for record in records if record.id not in known.facts]
    for start in range(0, len(unread), _BATCH):
        await _read_batch(log, unread[start : start + _BATCH], known)
    return known


async def _read_batch(log: LogReader, records: Sequence[Record], known: FactsCache) -> None:
    excerpts = await excerpts_of(log, records)
    stored = [(record, excerpts.get(record.seq)) for record in records]
    ids = await asyncio.to_thread(lambda: [_piece_ids(*one) for one in stored])
    wanted = {piece_id for some in ids for piece_id in some[-_LAST_PIECES:]}
    packed = await packed_pieces(log, [one for one in wanted if one not in known.pieces])

    def read() -> None:
        _unpack(packed, known)
        for (record, excerpt), own in zip(stored, ids, strict=True):
            facts = known.facts[record.id] = _facts(record, excerpt, own, known)
            known.size += _size_of(facts)

    await asyncio.to_thread(read)


def _piece_ids(record: Record, excerpt: Excerpt | None) -> list[int]:
    is_wanted = record.kind == "model" or record.kind in KINDS_WITH_INPUT
    return excerpt.piece_ids() if excerpt and is_wanted else []


def _unpack(packed: dict[int, PackedPiece], known: FactsCache) -> None:
    for piece_id, one in packed.items():
        try:
            piece = known.pieces[piece_id] = Piece(one.data(), one.is_message)
        except DAMAGE:
            continue  # The records that hold it will count as damaged.
        known.size += len(piece.data)


def _facts(record: Record, excerpt: Excerpt | None, ids: list[int], known: FactsCache) -> Facts:
    if excerpt is None or record.withheld:
        return Facts()
    try:
        pieces = list(map(known.pieces.__getitem__, ids[-_LAST_PIECES:]))
        given = b"" if record.kind == "model" else b"".join([piece.data for piece in pieces])
        return facts_of(Entry(record, excerpt.content(given)), ids, pieces)
    except DAMAGE:
        return Facts(is_damaged=True)


def _size_of(facts: Facts) -> int:
    said = facts.reply.message.text + facts.reply.message.reasoning if facts.reply else ""
    return _BYTES_A_RECORD + len(facts.given) + len(facts.result or "") + len(said)
