"""Finds one page of a filter while reading as little of the log as it can."""

import math
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import aiosqlite

from mellow.base.records import Record
from mellow.store.database import rows
from mellow.store.filters import KEYS_BY_NAME, AllOf, Between, Filter
from mellow.store.read.filter_sql import (
    Where,
    names_an_id,
    plan_query,
    shortest_allowed,
    starts_allowed,
    terms_of,
)
from mellow.store.read.vocabulary import expand_glob
from mellow.store.schema import RECORD_COLUMNS, SORT_EXPRESSIONS, SPAN

_FEW = 2000
# Asking the full-text index about one record costs as much as listing this many.
_RECORDS_PER_PROBE = 500
_AT_LEAST_AS_LONG = f"{SORT_EXPRESSIONS['duration']} >= ?"
_ALL_SEQS = range(2**62)
_STARTED = KEYS_BY_NAME["started_at"]
_SEARCH = "SELECT rowid AS hit FROM search WHERE search MATCH ? AND rowid >= ? AND rowid < ?"
_SPANS_OF_TIMES = f"""
SELECT last_seq FROM spans WHERE latest_us >= ?1 AND earliest_us <= ?2
UNION ALL SELECT filled + {SPAN} FROM (SELECT head_seq - head_seq % {SPAN} AS filled FROM chain)
WHERE EXISTS (SELECT 1 FROM records NOT INDEXED WHERE seq > filled AND started_us BETWEEN ?1 AND ?2)
"""


@dataclass(frozen=True, slots=True)
class PageQuery:
    """The records that come next after `beyond`, going up or down in the order `by`."""

    db: aiosqlite.Connection
    by: str
    downwards: bool
    beyond: Record | None
    limit: int

    async def fetch(self, condition: Filter) -> list[Record]:
        terms = list(terms_of(condition))
        id_term = next(filter(names_an_id, terms), None)
        if id_term:
            by_id = Where(id_term)
            return await self._select_by_index(by_id.sql, by_id.values, condition)
        shortest = shortest_allowed(terms)
        if shortest and await self._are_few(f"records WHERE {_AT_LEAST_AS_LONG}", shortest):
            return await self._select_by_index(_AT_LEAST_AS_LONG, [shortest], condition)
        search, rest = plan_query([await expand_glob(self.db, term) for term in terms])
        if search and self.by == "time":
            return await self._search_by_time(search, list(rest))
        if search and await self._are_few("search(?)", search):
            return await self._search(search, list(rest), _ALL_SEQS)
        return await self._select("records", [], Where(condition))

    async def _select_by_index(
        self, indexed: str, values: list[Any], condition: Filter
    ) -> list[Record]:
        """Selects the page from the records that the `indexed` condition finds by a B-tree."""
        indexed_rows = f"FROM records WHERE {indexed}"
        extent = f"SELECT count(*), min(+seq), max(+seq) {indexed_rows}"
        [(count, first, last)] = await rows(self.db, extent, *values)
        if not count:
            return []
        seqs = range(first, last + 1)
        where = Where(condition, seqs=seqs, on_few=count * _RECORDS_PER_PROBE < len(seqs))
        # The plus keeps SQLite from reading that whole run of seqs instead of the index.
        return await self._select(
            _join_records(f"SELECT +seq AS hit {indexed_rows}"), values, where
        )

    async def _are_few(self, source: str, value: object) -> bool:
        return not await rows(self.db, f"SELECT 1 FROM {source} LIMIT 1 OFFSET {_FEW}", value)

    async def _search_by_time(self, search: str, rest: list[Filter]) -> list[Record]:
        """Selects a page of full-text hits in order of start time.

        The index is ordered by seq, which is close to that order but not the same. So first take a
        page by seq, from where the wanted times begin. Any record that should displace one of those
        started within that page's times, and the `spans` table says where else such records can be.
        """
        earliest, latest = starts_allowed(rest)
        if self.beyond and self.downwards:
            latest = min(latest, self.beyond.started_us)
        elif self.beyond:
            earliest = max(earliest, self.beyond.started_us)
        runs = await self._seq_ranges_between(earliest, latest)
        if not runs:
            return []
        pivot = await self._nearest_seq(earliest, latest)
        if pivot is None:
            return []
        if self.downwards:
            read = range(runs[0].start, pivot + 1)
        else:
            read = range(pivot, runs[-1].stop)
        found = await self._search(search, rest, read, order="hit")
        if found and len(found) == self.limit:
            reached = found[-1].seq or 0
            read = range(min(pivot, reached), max(pivot, reached) + 1)
            starts = [record.started_us for record in found]
            if self.downwards:
                earliest = min(starts)
            else:
                latest = max(starts)
            runs = await self._seq_ranges_between(earliest, latest)
            rest = [*rest, Between(_STARTED, earliest, latest)]
        for run in runs:
            before = range(run.start, min(run.stop, read.start))
            after = range(max(run.start, read.stop), run.stop)
            for unread in (before, after):
                found += await self._search(search, rest, unread)
            found.sort(key=attrgetter("started_us", "seq"), reverse=self.downwards)
            del found[self.limit :]
        return found

    async def _seq_ranges_between(self, earliest: float, latest: float) -> list[range]:
        """Returns ranges of seqs, in order, that hold all that started between these times."""
        if earliest == -math.inf and latest == math.inf:
            [bounds] = await rows(self.db, "SELECT anchor_seq + 1, head_seq + 1 FROM chain")
            return [range(*bounds)]
        runs: list[range] = []
        for (last,) in await rows(self.db, _SPANS_OF_TIMES, earliest, latest):
            first = last + 1 - SPAN
            if runs and runs[-1].stop == first:
                first = runs.pop().start
            runs.append(range(first, last + 1))
        return runs

    async def _nearest_seq(self, earliest: float, latest: float) -> int | None:
        order = self._ordered_by("started_us", "seq")
        sql = f"SELECT seq FROM records WHERE started_us BETWEEN ? AND ? {order} LIMIT 1"
        found = await rows(self.db, sql, earliest, latest)
        return int(found[0][0]) if found else None

    async def _search(
        self, search: str, rest: list[Filter], seqs: range, order: str | None = None
    ) -> list[Record]:
        if not seqs:
            return []
        where = Where(AllOf(tuple(rest)), seqs=seqs)
        return await self._select(
            _join_records(_SEARCH), [search, seqs.start, seqs.stop], where, order
        )

    async def _select(
        self, source: str, values: list[Any], where: Where, order: str | None = None
    ) -> list[Record]:
        key = SORT_EXPRESSIONS[self.by]
        sql = where.sql
        values = [*values, *where.values]
        if self.beyond:
            columns = ", ".join(f"? AS {column}" for column in Record._fields)
            edge = f"(SELECT {key} FROM (SELECT {columns}))"
            past = "<" if self.downwards else ">"
            # No row value here: SQLite cannot seek by one in an index on an expression.
            sql += f" AND {key} {past}= {edge} AND ({key} {past} {edge} OR +seq {past} ?)"
            values += [*self.beyond, *self.beyond, self.beyond.seq or 0]
        if order:
            ordering = self._ordered_by(order)
            page_ordering = self._ordered_by("seq")
        else:
            ordering = self._ordered_by(key, "seq")
            page_ordering = ordering
        # Only the seqs are sorted; whole rows are read for those that make the page.
        page = f"SELECT seq AS chosen FROM {source} WHERE {sql} {ordering} LIMIT ?"
        sql = f"SELECT {RECORD_COLUMNS} FROM records WHERE seq IN ({page}) {page_ordering}"
        return list(map(Record._make, await rows(self.db, sql, *values, self.limit)))

    def _ordered_by(self, *keys: str) -> str:
        direction = " DESC" if self.downwards else ""
        return "ORDER BY " + ", ".join(key + direction for key in keys)


def _join_records(hits: str) -> str:
    # CROSS fixes the order of the join: the hits are read first.
    return f"({hits}) CROSS JOIN records NOT INDEXED ON seq = hit"
