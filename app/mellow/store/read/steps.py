"""Reads the steps of a trace in bulk, without the history that their requests repeat."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from mellow.base.records import Content, Entry, Record
from mellow.store.content import (
    PIECES_BY_ID,
    part_ids_in,
    unpack,
    unpack_content,
    unpack_numbers,
    unpack_piece,
)
from mellow.store.database import select_in
from mellow.store.errors import LogError
from mellow.store.read.chain_reader import DAMAGE
from mellow.store.read.reader import LogReader
from mellow.store.schema import RECORD_COLUMNS
from mellow.store.search_index import searched_text

_CONTENTS = "SELECT seq, pieces, envelope, response FROM contents WHERE seq IN"
_ADDED = "SELECT seq, added FROM contents WHERE seq IN"
_PIECES = "SELECT id, data, is_message FROM pieces WHERE id IN"

_SELECT = f"SELECT {RECORD_COLUMNS} FROM records"
_DAMAGED = "The content of a step is damaged. See `mellow verify`."


class Excerpt(NamedTuple):
    """A record's stored content, still packed, and without the pieces of its request."""

    recipe: bytes
    envelope: bytes
    response: bytes

    def piece_ids(self) -> list[int]:
        """Returns the ids of the request's pieces, or none if they are damaged.

        Equal pieces have equal ids.
        """
        try:
            return unpack_numbers(self.recipe)
        except DAMAGE:
            return []

    def content(self, request_body: bytes) -> Content:
        return unpack_content(self.envelope, request_body, unpack(self.response))


class PackedPiece(NamedTuple):
    """A piece of a request as it is stored."""

    packed: bytes
    is_message: bool
    parts: Mapping[int, bytes]

    def data(self) -> bytes:
        return unpack_piece(self.packed, self.parts)

    def as_indexed(self) -> bytes:
        return unpack_piece(self.packed, self.parts, as_indexed=True)


async def excerpts_of(log: LogReader, records: Sequence[Record]) -> dict[int | None, Excerpt]:
    """Returns the records' stored content by seq. A record that was pruned has none."""
    async with log.connection() as db:
        stored = await select_in(db, _CONTENTS, [record.seq for record in records])
    return {seq: Excerpt(*columns) for seq, *columns in stored}


async def packed_pieces(log: LogReader, ids: Collection[int]) -> dict[int, PackedPiece]:
    async with log.connection() as db:
        stored = await select_in(db, _PIECES, list(ids))
        part_ids: set[int] = set()
        for _, data, _ in stored:
            with suppress(*DAMAGE):  # It is reported when the piece is unpacked.
                part_ids.update(part_ids_in([data]))
        parts = dict(await select_in(db, PIECES_BY_ID, list(part_ids)))
    return {
        piece_id: PackedPiece(data, bool(is_message), parts)
        for piece_id, data, is_message in stored
    }


async def searched_texts(log: LogReader, records: Sequence[Record]) -> dict[str, str]:
    """Returns the text that search holds for each record, by id. A damaged one is left out."""
    excerpts = await excerpts_of(log, records)
    async with log.connection() as db:
        added = dict(await select_in(db, _ADDED, list(excerpts)))
    wanted: dict[Record, tuple[list[int], list[int]]] = {}
    for record in records:
        with suppress(*DAMAGE):
            # A model's request counts only by the messages that it added.
            body = [] if record.kind == "model" else excerpts[record.seq].piece_ids()
            wanted[record] = body, unpack_numbers(added[record.seq])
    pieces = await packed_pieces(log, {one for both in wanted.values() for one in chain(*both)})

    def read() -> dict[str, str]:
        texts = {}
        for record, (body, messages) in wanted.items():
            with suppress(*DAMAGE):
                content = excerpts[record.seq].content(b"".join([pieces[n].data() for n in body]))
                entry = Entry(record, content)
                texts[record.id] = searched_text(entry, [pieces[n].as_indexed() for n in messages])
        return texts

    return await asyncio.to_thread(read)


async def records_by_id(log: LogReader, ids: Sequence[str]) -> dict[str, Record]:
    async with log.connection() as db:
        found = await select_in(db, f"{_SELECT} WHERE id IN", ids)
    return {record.id: record for record in map(Record._make, found)}


async def forks_of(log: LogReader, run: Record) -> list[Record]:
    """Returns the runs that were forked from this one."""
    sql = f"{_SELECT} INDEXED BY records_by_original WHERE replay_of = ? AND kind = 'run'"
    return list(map(Record._make, await log.query(sql, run.id)))


async def forked_from(log: LogReader, trace_id: str) -> str | None:
    """Returns the id of the trace that this one was forked from, if the log has one."""
    found = await log.query(
        "SELECT origin.trace_id FROM records AS fork INDEXED BY records_by_trace "
        "JOIN records AS origin ON origin.id = fork.replay_of "
        "WHERE fork.trace_id = ? AND fork.kind = 'run' AND origin.kind = 'run' LIMIT 1",
        trace_id,
    )
    return found[0][0] if found else None


async def responses_of(log: LogReader, records: Sequence[Record]) -> dict[str, Entry]:
    """Returns the records with their responses, by id. A request's body is left empty."""
    stored = await excerpts_of(log, records)
    try:
        return {
            record.id: Entry(record, stored[record.seq].content(b""))
            for record in records
            if record.seq in stored
        }
    except DAMAGE as error:
        raise LogError(_DAMAGED) from error


async def entries_without_repeats(log: LogReader, records: Sequence[Record]) -> dict[str, Entry]:
    """Returns the records with their content, by id.

    A request keeps its first and last message, and those that no earlier request held.
    """
    try:
        return await _read_without_repeats(log, records)
    except DAMAGE as error:
        raise LogError(_DAMAGED) from error


async def _read_without_repeats(log: LogReader, records: Sequence[Record]) -> dict[str, Entry]:
    stored = await excerpts_of(log, records)
    recipes = {seq: unpack_numbers(excerpt.recipe) for seq, excerpt in stored.items()}
    packed = await packed_pieces(log, set[int]().union(*recipes.values()))
    data = {piece: one.data() for piece, one in packed.items()}
    # A message that starts with its comma can go, and what remains is still JSON.
    droppable = {p for p, one in packed.items() if one.is_message and data[p].lstrip()[:1] == b","}
    seen: set[int] = set()
    entries = {}
    for record in records:
        if record.seq in stored:
            pieces = recipes[record.seq]
            last = next((piece for piece in reversed(pieces) if piece in droppable), None)
            seen.discard(last or 0)
            kept = [piece for piece in pieces if piece not in seen]
            seen.update(droppable.intersection(kept))
            request = b"".join([data[piece] for piece in kept])
            entries[record.id] = Entry(record, stored[record.seq].content(request))
    return entries
