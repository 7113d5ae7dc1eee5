"""Reads the log: pages of records, counts, single records and their content."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Self

import aiosqlite

from mellow.base.errors import MellowError, UsageError
from mellow.base.records import Entry, Record
from mellow.store.content import (
    PIECES_BY_ID,
    part_ids_in,
    unpack,
    unpack_content,
    unpack_numbers,
    unpack_piece,
)
from mellow.store.database import connect, rows, select_in
from mellow.store.errors import LogError, as_log_errors
from mellow.store.filters import EVERYTHING, AllOf, Between, Filter, Key
from mellow.store.read.filter_sql import FilterFunctions, Where, plan_query, terms_of
from mellow.store.read.paging import PageQuery
from mellow.store.read.recency import Recency, latest
from mellow.store.read.vocabulary import values_of
from mellow.store.schema import BY_TIME, RECORD_COLUMNS, Order
from mellow.store.sql import placeholders

_SELECT = f"SELECT {RECORD_COLUMNS} FROM records"
_PAGE = 1000
_IN_FLIGHT_PER_QUERY = 400
_INTERRUPT_SECONDS = 0.005
# The plus keeps SQLite from reading by seq when the order wants the index of start times.
_SEQ = Key("seq", "number", "+seq", "")


class LogReader:
    """Reads the log from the event loop.

    Each query has a connection to itself, so a long scan delays no other, and can be cancelled.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._idle: list[tuple[aiosqlite.Connection, FilterFunctions]] = []
        self._opened = AsyncExitStack()
        self._connecting: set[asyncio.Task[None]] = set()

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path) -> AsyncIterator[Self]:
        reader = cls(path)
        async with reader._opened:
            try:
                yield reader
            finally:
                await asyncio.gather(*reader._connecting, return_exceptions=True)

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[aiosqlite.Connection]:
        """Lends a connection. Cancelling the block interrupts its query."""
        with as_log_errors(self.path):
            db, functions = await self._idle_connection()
            functions.problem = None
            try:
                yield db
            except asyncio.CancelledError:
                await _interrupt(db)
                raise
            except sqlite3.OperationalError:
                if functions.problem:
                    raise functions.problem from None
                raise
            finally:
                self._idle.append((db, functions))

    async def query(self, sql: str, *values: Any) -> list[Any]:
        async with self.connection() as db:
            return await rows(db, sql, *values)

    async def page(
        self,
        condition: Filter = EVERYTHING,
        *,
        limit: int,
        backwards: bool = True,
        beyond: Record | None = None,
        order: Order = BY_TIME,
    ) -> list[Record]:
        """Returns up to `limit` matching records, in the given order.

        They are those just before `beyond`, or just after it if `backwards` is false. Without
        `beyond`, they are the last or the first.
        """
        async with self.connection() as db:
            query = PageQuery(db, order.by, backwards != order.descending, beyond, limit)
            found = await query.fetch(condition)
        return found[::-1] if backwards else found

    async def newest(
        self, condition: Filter, limit: int | None, up_to_seq: int
    ) -> AsyncIterator[list[Record]]:
        """Yields the last `limit` matching records, or all, in pages in order of start."""
        condition = AllOf((condition, Between(_SEQ, None, up_to_seq)))
        if limit is not None and limit <= _PAGE:
            yield await self.page(condition, limit=limit)
            return
        last = None
        if limit is not None:
            where = Where(condition)
            order = "ORDER BY started_us DESC, seq DESC LIMIT 1 OFFSET ?"
            before = await self.query(f"{_SELECT} WHERE {where.sql} {order}", *where.values, limit)
            if before:
                last = Record._make(before[0])
        while page := await self.page(condition, limit=_PAGE, backwards=False, beyond=last):
            yield page
            last = page[-1]

    async def follow(
        self, condition: Filter, seq: int, pause: float
    ) -> AsyncIterator[list[Record]]:
        """Yields the matching records after `seq` as any process appends them, for ever."""
        while True:
            head = min(await self.head_seq(), seq + _PAGE)
            if head == seq:
                await asyncio.sleep(pause)
            elif records := await self.appended(condition, after=seq, up_to=head):
                yield records
            seq = head

    async def appended(self, condition: Filter, *, after: int, up_to: int) -> list[Record]:
        """Returns the matching records in a range of seqs, in order."""
        where = Where(condition, seqs=range(after + 1, up_to + 1))
        sql = f"{_SELECT} NOT INDEXED WHERE {where.sql} ORDER BY seq"
        return list(map(Record._make, await self.query(sql, *where.values)))

    async def count(self, condition: Filter = EVERYTHING) -> int:
        search, rest = plan_query(list(terms_of(condition)))
        if rest:
            where = Where(condition)
            source = f"records WHERE {where.sql}"
            values = where.values
        elif search:
            source = "search(?)"
            values = [search]
        else:
            source = "records"
            values = []
        [(count,)] = await self.query(f"SELECT count(*) FROM {source}", *values)
        return int(count)

    async def anchor_seq(self) -> int:
        """Returns the seq of the last record that was pruned or cleared."""
        [(seq,)] = await self.query("SELECT anchor_seq FROM chain")
        return int(seq)

    async def head_seq(self) -> int:
        [(seq,)] = await self.query("SELECT head_seq FROM chain")
        return int(seq)

    async def last_recorded_by(self, moment: int) -> int:
        """Returns the head's seq at that moment. It scans from the end, so give a recent one."""
        last = "SELECT seq FROM records WHERE recorded_us <= ? ORDER BY seq DESC LIMIT 1"
        [(seq,)] = await self.query(f"SELECT coalesce(({last}), anchor_seq) FROM chain", moment)
        return int(seq)

    async def matching(self, condition: Filter, in_flight: Sequence[Record]) -> list[Record]:
        """Applies a filter to records that are not in the log yet, by the same SQL."""
        if condition == EVERYTHING or not in_flight:
            return list(in_flight)
        where = Where(condition, in_flight=True)
        found = []
        for start in range(0, len(in_flight), _IN_FLIGHT_PER_QUERY):
            chunk = in_flight[start : start + _IN_FLIGHT_PER_QUERY]
            table = ",".join([placeholders(len(Record._fields))] * len(chunk))
            sql = f"WITH records ({RECORD_COLUMNS}) AS (VALUES {table}) {_SELECT} WHERE {where.sql}"
            found += await self.query(sql, *chain.from_iterable(chunk), *where.values)
        return list(map(Record._make, found))

    async def last(self, condition: Filter = EVERYTHING) -> Record | None:
        """Returns the matching record that started last, allowing for clocks that ran fast."""

        async def by_start(count: int) -> list[Record]:
            return (await self.page(condition, limit=count))[::-1]

        recency = await Recency.of(self.query)
        found = await latest(by_start, recency.rank, 1)
        return found[0] if found else None

    async def find(self, reference: str) -> Record:
        """Returns the record with this id, unique id prefix or seq, or the `last` one."""
        wanted = reference.strip().lower().removeprefix("#")
        found: list[Any]
        if wanted == "last":
            last = await self.last()
            found = [last] if last else []
        elif wanted.isascii() and wanted.isdigit() and len(wanted) < 19:
            found = await self.query(f"{_SELECT} WHERE seq = ?", int(wanted))
        elif wanted.isalnum():
            sql = f"{_SELECT} WHERE id >= ? AND id < ? LIMIT 2"
            found = await self.query(sql, wanted, f"{wanted}~")
        else:
            found = []
        if len(found) > 1:
            raise UsageError(f"Several records' ids start with {wanted}. Give more of the id.")
        if not found:
            missing = f"There is no record {reference!r}"
            if wanted == "last":
                missing = "The log is empty"
            raise UsageError(f"{missing}. `mellow log` lists the records.")
        return Record._make(found[0])

    async def entry(self, record: Record) -> Entry:
        """The record with its content."""
        async with self.connection() as db:
            stored = await rows(
                db, "SELECT pieces, envelope, response FROM contents WHERE seq = ?", record.seq
            )
            if not stored:
                raise UsageError(f"Record {record.reference} is no longer in the log.")
            [(recipe, envelope, response)] = stored
            try:
                ids = unpack_numbers(recipe)
                data = dict(await select_in(db, PIECES_BY_ID, ids))
                parts = dict(await select_in(db, PIECES_BY_ID, part_ids_in(data.values())))
                request = b"".join([unpack_piece(data[piece_id], parts) for piece_id in ids])
                return Entry(record, unpack_content(envelope, request, unpack(response)))
            except (ValueError, KeyError, TypeError) as error:
                raise LogError(f"The content of record {record.reference} is damaged.") from error

    async def entry_at(self, seq: int | None) -> Entry | None:
        """The entry with this seq, or None if it has been pruned or is damaged."""
        if seq is None:
            return None
        try:
            return await self.entry(await self.find(str(seq)))
        except MellowError:
            return None

    async def values(self, key: Key) -> list[str]:
        """Values of this key that are in the log, for completion."""
        async with self.connection() as db:
            return await values_of(db, key)

    async def next_in_workflow(self, record: Record, *, backwards: bool = False) -> Record | None:
        """Returns the step of the record's trace that started next, or the one before."""
        beyond = "<" if backwards else ">"
        direction = "DESC" if backwards else "ASC"
        found = await self.query(
            f"{_SELECT} INDEXED BY records_by_trace "
            f"WHERE trace_id = ? AND id != ? AND (started_us, seq) {beyond} (?, ?) "
            f"ORDER BY started_us {direction}, seq {direction} LIMIT 1",
            *(record.trace_id, record.id, record.started_us, record.seq or 0),
        )
        return Record._make(found[0]) if found else None

    async def _idle_connection(self) -> tuple[aiosqlite.Connection, FilterFunctions]:
        while not self._idle:
            # A connection that was left half open would keep the process from ending.
            connecting = asyncio.create_task(self._connect())
            self._connecting.add(connecting)
            connecting.add_done_callback(self._connecting.discard)
            await asyncio.shield(connecting)
        return self._idle.pop()

    async def _connect(self) -> None:
        db = await self._opened.enter_async_context(connect(self.path))
        functions = FilterFunctions()
        await functions.install(db)
        self._idle.append((db, functions))


async def _interrupt(db: aiosqlite.Connection) -> None:
    """Stops the connection's query.

    An interrupt misses a query that has not begun yet, so it is repeated until the connection is
    free.
    """
    finished = asyncio.ensure_future(db.cursor())
    while not finished.done():
        await db.interrupt()
        await asyncio.wait([finished], timeout=_INTERRUPT_SECONDS)
