"""Reads records' facts off the event loop, and remembers them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from mellow.findings.facts import KINDS_WITH_INPUT, Facts, facts_of
from mellow.findings.offers import Offer
from mellow.records import Entry, Piece, Record
from mellow.store.excerpts import Excerpt, PackedPiece, excerpts_of, packed_pieces
from mellow.store.reader import LogReader
from mellow.store.sealed import DAMAGE

_BATCH = 64
_LAST_PIECES = 256
_REMEMBERED_TRACES = 128  # More than a screen has rows.
_REMEMBERED_BYTES = 16 * 2**20
_BYTES_A_RECORD = 4000


@dataclass(slots=True)
class Known:
    facts: dict[str, Facts] = field(default_factory=dict)
    offers: dict[str, Offer | None] = field(default_factory=dict)
    pieces: dict[int, Piece] = field(default_factory=dict)
    size: int = 0


_traces: WeakKeyDictionary[LogReader, dict[str, Known]] = WeakKeyDictionary()
"""From the one asked about longest ago to the latest."""


async def read_facts(log: LogReader, records: Sequence[Record]) -> Known:
    """Afterwards, all of the records are among its `facts`."""
    traces, trace = _traces.setdefault(log, {}), records[0].trace_id or records[0].id
    known = traces.pop(trace, None) or Known()
    size = sum(other.size for other in traces.values())
    while len(traces) >= _REMEMBERED_TRACES or size > _REMEMBERED_BYTES:
        size -= traces.pop(next(iter(traces))).size
    traces[trace] = known
    unread = [record for record in records if record.id not in known.facts]
    for start in range(0, len(unread), _BATCH):
        await _read_batch(log, unread[start : start + _BATCH], known)
    return known


async def _read_batch(log: LogReader, records: Sequence[Record], known: Known) -> None:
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


def _unpack(packed: dict[int, PackedPiece], known: Known) -> None:
    for piece_id, one in packed.items():
        try:
            piece = known.pieces[piece_id] = Piece(one.data(), one.is_message)
        except DAMAGE:
            continue  # The records that hold it will count as damaged.
        known.size += len(piece.data)


def _facts(record: Record, excerpt: Excerpt | None, ids: list[int], known: Known) -> Facts:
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
