"""Queries about traces: the newest ones, their totals, their records and their warnings."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mellow.base.jsontext import dumps
from mellow.base.records import FAILURES, Outcome, Record
from mellow.capture.http.rules import warnings_in
from mellow.store.content import unpack_content
from mellow.store.database import select_in
from mellow.store.filters import EVERYTHING, TOKENS, Filter
from mellow.store.read import label_sql
from mellow.store.read.chain_reader import DAMAGE
from mellow.store.read.filter_sql import Where
from mellow.store.read.reader import LogReader
from mellow.store.read.recency import Recency, latest
from mellow.store.schema import RECORD_COLUMNS, Order
from mellow.store.write.markers import unpack_marker

_IS_A_STEP = "source != 'breakpoint'"
"""A breakpoint's record is no step: it is a second version of its parent."""
# Nor is a duplicate, or an inferred call of a tool whose calls the program reports itself.
_COUNTS_UNLESS = f"""{_IS_A_STEP} AND (duplicate_of IS NULL OR trace_id IS NOT (
    SELECT trace_id FROM records AS first WHERE id = records.duplicate_of
)) AND NOT (inferred IS 'record' AND (trace_id, tool) IN (
    SELECT trace_id, tool FROM records AS reported
    WHERE trace_id IN (SELECT value FROM json_each(?1))
        AND kind = 'tool' AND inferred IS NOT 'record' AND tool IS NOT NULL AND {{reported}}
))"""
_COUNTS = _COUNTS_UNLESS.format(reported="1")
# A span may call a tool a success, and only the result that the model got say otherwise.
_HAS_FAILED = f"outcome IN {FAILURES}"
_COUNTS_AS_FAILURE = f"{_HAS_FAILED} AND {_COUNTS_UNLESS.format(reported=_HAS_FAILED)}"

# For each trace: its id, its latest start, and the same with starts capped at `recorded_us`.
# The innermost query keeps that maximum from reading every step of a long trace.
_LATEST_STEPS = """
SELECT trace, (SELECT max(started_us) FROM records WHERE trace_id = trace) AS stated, (
    SELECT max(min(started_us, recorded_us)) FROM records INDEXED BY records_by_trace
    WHERE trace_id = trace AND started_us >= (
        SELECT min(started_us, recorded_us) FROM records
        WHERE trace_id = trace ORDER BY started_us DESC LIMIT 1
    )
) FROM (
    SELECT DISTINCT trace_id AS trace FROM records INDEXED BY traced_by_start
    WHERE trace_id IS NOT NULL ORDER BY started_us DESC LIMIT ?
) ORDER BY stated DESC, trace DESC
"""

# A start is capped at when it was recorded, so that a fast clock keeps no trace on top.
_START = "min(min(started_us, recorded_us))"
TRACE_SORT_EXPRESSIONS = {
    "time": _START,
    "duration": "max(started_us + coalesce(duration_us, 0)) - min(started_us)",
    "tokens": f"sum(1.0 * {TOKENS}) FILTER (WHERE kind = 'model')",
    "cost": "sum(cost) FILTER (WHERE kind = 'model')",
    "steps": f"sum({_IS_A_STEP} AND duplicate_of IS NULL)",
    "failures": f"sum(outcome IN {FAILURES} AND {_IS_A_STEP} AND duplicate_of IS NULL)",
    "source": "min(source)",
}
NEWEST_FIRST = Order("time", descending=True)


class TraceListing(NamedTuple):
    """All the traces that a filter matches."""

    first_matches: dict[str, int]
    """For each trace's id, in order: the seq of its first record that matches."""
    passed: int
    failed: int


class TraceCounts(NamedTuple):
    """The totals of one trace, with its first record."""

    first: Record
    ended_us: int
    steps: int
    failures: int
    tokens: int | None
    cost: float | None
    uncounted_calls: int
    unpriced_calls: int
    last_outcome: Outcome | None


class ActiveTrace(NamedTuple):
    """A trace, ranked by when it was last active."""

    trace_id: str
    rank: tuple[int, int]
    """The corrected and the stated start of its latest step."""


async def newest_traces(log: LogReader, limit: int) -> list[ActiveTrace]:
    """The traces that were active last, the latest first."""
    recency = await Recency.of(log.query)

    async def by_start(count: int) -> list[ActiveTrace]:
        found = await log.query(_LATEST_STEPS, count)
        return [
            ActiveTrace(trace_id, (recency.corrected_start(stated, capped), stated))
            for trace_id, stated, capped in found
        ]

    return await latest(by_start, lambda trace: trace.rank, limit)


async def newest_trace_ids(log: LogReader, limit: int) -> list[str]:
    return [trace.trace_id for trace in await newest_traces(log, limit)]


async def list_traces(log: LogReader, condition: Filter, order: Order) -> TraceListing:
    """Lists the traces in which any record matches. They sort by the totals of all their steps."""
    where = Where(condition)
    matches = f"SELECT trace_id AS trace, min(seq) AS first FROM records WHERE {where.sql}"
    source = f"({matches} GROUP BY trace_id) JOIN records ON trace_id = trace"
    first = "first"
    values = where.values
    if condition == EVERYTHING:
        source = "records WHERE trace_id IS NOT NULL"
        first = "min(seq)"
        values = []
    direction = "DESC" if order.descending else "ASC"
    keys = (TRACE_SORT_EXPRESSIONS[order.by], _START, "min(seq)")
    ordering = ", ".join(f"{key} {direction}" for key in keys)
    sql = f"SELECT trace_id, {first} FROM {source} GROUP BY trace_id ORDER BY {ordering}"
    listed = dict(await log.query(sql, *values))
    verdicts = [
        passed for run, passed, *_ in await log.query(label_sql.verdicts()) if run in listed
    ]
    return TraceListing(listed, passed=verdicts.count(1), failed=verdicts.count(0))


async def records_at(log: LogReader, seqs: Sequence[int]) -> list[Record]:
    async with log.connection() as db:
        found = await select_in(db, f"SELECT {RECORD_COLUMNS} FROM records WHERE seq IN", seqs)
    return list(map(Record._make, found))


async def trace_ids_starting(log: LogReader, start: str) -> set[str]:
    """Returns the lowest and highest trace id with this prefix, to tell if it is unique."""
    among = "FROM records WHERE trace_id >= ?1 AND trace_id < ?1 || '~'"
    sql = f"SELECT (SELECT min(trace_id) {among}), (SELECT max(trace_id) {among})"
    [ends] = await log.query(sql, start)
    return set(ends) - {None}


async def trace_counts(log: LogReader, trace_ids: Sequence[str]) -> list[TraceCounts]:
    """Returns the totals of each of these traces."""
    sql = f"""SELECT ended, steps, failures, tokens, spent, uncounted, unpriced, (
        SELECT outcome FROM records WHERE trace_id = trace AND {_IS_A_STEP}
        ORDER BY started_us DESC LIMIT 1
    ), {RECORD_COLUMNS} FROM (
        SELECT trace_id AS trace, max(started_us + coalesce(duration_us, 0)) AS ended,
            sum({_COUNTS}) AS steps,
            sum({_COUNTS_AS_FAILURE}) AS failures,
            sum(1.0 * {TOKENS}) FILTER (WHERE kind = 'model') AS tokens,
            sum(cost) FILTER (WHERE kind = 'model') AS spent,
            sum(kind = 'model' AND input_tokens IS NULL AND outcome NOT IN ('failed', 'denied'))
                AS uncounted,
            sum(kind = 'model' AND (cost IS NULL OR cost_is_lower_bound)) AS unpriced
        FROM records WHERE trace_id IN (SELECT value FROM json_each(?1)) GROUP BY trace_id
    ) JOIN records ON seq = (
        SELECT seq FROM records WHERE trace_id = trace ORDER BY started_us LIMIT 1
    )"""
    found = await log.query(sql, dumps(list(trace_ids)))
    return [
        TraceCounts(
            first=Record._make(first),
            ended_us=ended,
            steps=steps,
            failures=failures,
            tokens=None if count is None else int(count),
            cost=cost,
            uncounted_calls=uncounted,
            unpriced_calls=unpriced,
            last_outcome=last,
        )
        for ended, steps, failures, count, cost, uncounted, unpriced, last, *first in found
    ]


async def records_in_trace(log: LogReader, trace_id: str, after_seq: int) -> list[Record]:
    sql = f"SELECT {RECORD_COLUMNS} FROM records INDEXED BY records_by_trace "
    found = await log.query(f"{sql} WHERE trace_id = ? AND seq > ?", trace_id, after_seq)
    return list(map(Record._make, found))


async def long_running(log: LogReader) -> list[Record]:
    """Returns the activities, of any process, that are in flight and have left a marker."""
    return [unpack_marker(packed) for (packed,) in await log.query("SELECT record FROM markers")]


async def warnings_of(log: LogReader, records: Sequence[Record]) -> dict[str, list[str]]:
    """The warning headers of each record that has any, by its id."""
    ids = {
        record.seq: record.id
        for record in records
        if record.status and record.source != "breakpoint"
    }
    async with log.connection() as db:
        stored = await select_in(db, "SELECT seq, envelope FROM contents WHERE seq IN", list(ids))
    warnings = {ids[seq]: _warnings(envelope) for seq, envelope in stored}
    return {record_id: found for record_id, found in warnings.items() if found}


async def warnings_after(log: LogReader, seqs: Mapping[str, int]) -> list[tuple[str, int, int]]:
    """Counts warning headers, in the exchanges after the seq that is given for each trace.

    Returns the trace id, the seq and the count of each exchange.
    """
    found = await log.query(
        f"""SELECT trace_id, seq, envelope FROM json_each(?)
        CROSS JOIN records INDEXED BY records_by_trace ON trace_id = key AND seq > value
        JOIN contents USING (seq) WHERE status AND {_IS_A_STEP}""",
        dumps(dict(seqs)),
    )
    return [(trace_id, seq, len(_warnings(envelope))) for trace_id, seq, envelope in found]


def _warnings(envelope: bytes) -> list[str]:
    try:
        response = unpack_content(envelope).response
    except DAMAGE:
        return ["Its content is damaged. See `mellow verify`."]
    return warnings_in(response.headers) if response else []


async def model_times(log: LogReader, trace_ids: Sequence[str]) -> dict[str, int | None]:
    """The microseconds that each of these traces spent in model calls."""
    sql = """SELECT trace_id, sum(duration_us) FROM records INDEXED BY records_by_trace
        WHERE trace_id IN (SELECT value FROM json_each(?)) AND kind = 'model' GROUP BY trace_id"""
    return dict(await log.query(sql, dumps(list(trace_ids))))
