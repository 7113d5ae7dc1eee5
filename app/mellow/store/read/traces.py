"""Reads the log by trace."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mellow.base.jsontext import dumps
from mellow.base.records import FAILURES, Outcome, Record
from mellow.capture.http.rules import warnings_in
from mellow.store.content import unpack_content
from mellow.store.database import select_in
from mellow.store.filters.keys import TOKENS
from mellow.store.read.chain_reader import DAMAGE
from mellow.store.read.reader import LogReader
from mellow.store.read.recency import Recency, latest
from mellow.store.schema import RECORD_COLUMNS
from mellow.store.sql import slots
from mellow.store.write.markers import unpack_marker

_IS_A_STEP = "source != 'breakpoint'"
"""What a breakpoint kept is a second version of its parent."""

# Each trace, its latest start, and the latest once no step may start after it was recorded.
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


class TraceCounts(NamedTuple):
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
    trace_id: str
    rank: tuple[int, int]
    """The believed and the stated start of its latest step."""


async def newest_traces(log: LogReader, limit: int) -> list[ActiveTrace]:
    """The traces that were active last, the latest first."""
    recency = await Recency.of(log.query)

    async def by_start(count: int) -> list[ActiveTrace]:
        found = await log.query(_LATEST_STEPS, count)
        return [
            ActiveTrace(trace_id, (recency.believed(stated, capped), stated))
            for trace_id, stated, capped in found
        ]

    return await latest(by_start, lambda trace: trace.rank, limit)


async def newest_trace_ids(log: LogReader, limit: int) -> list[str]:
    return [trace.trace_id for trace in await newest_traces(log, limit)]


async def trace_ids_starting(log: LogReader, start: str) -> set[str]:
    """The first and the last of them, which is enough to tell whether there is just one."""
    among = "FROM records WHERE trace_id >= ?1 AND trace_id < ?1 || '~'"
    sql = f"SELECT (SELECT min(trace_id) {among}), (SELECT max(trace_id) {among})"
    [ends] = await log.query(sql, start)
    return set(ends) - {None}


async def tallies(log: LogReader, trace_ids: Sequence[str]) -> list[TraceCounts]:
    sql = f"""SELECT ended, steps, failures, tokens, spent, uncounted, unpriced, (
        SELECT outcome FROM records WHERE trace_id = trace AND {_IS_A_STEP}
        ORDER BY started_us DESC LIMIT 1
    ), {RECORD_COLUMNS} FROM (
        SELECT trace_id AS trace, max(started_us + coalesce(duration_us, 0)) AS ended,
            sum({_IS_A_STEP}) AS steps,
            sum({_IS_A_STEP} AND outcome IN {slots(len(FAILURES))}) AS failures,
            sum(1.0 * {TOKENS}) FILTER (WHERE kind = 'model') AS tokens,
            sum(cost) FILTER (WHERE kind = 'model') AS spent,
            sum(kind = 'model' AND input_tokens IS NULL AND outcome NOT IN ('failed', 'denied'))
                AS uncounted,
            sum(kind = 'model' AND (cost IS NULL OR cost_is_lower_bound)) AS unpriced
        FROM records WHERE trace_id IN (SELECT value FROM json_each(?)) GROUP BY trace_id
    ) JOIN records ON seq = (
        SELECT seq FROM records WHERE trace_id = trace ORDER BY started_us LIMIT 1
    )"""
    found = await log.query(sql, *FAILURES, dumps(list(trace_ids)))
    return [
        TraceCounts(
            Record._make(first),
            ended,
            steps,
            failures,
            count and int(count),
            cost,
            uncounted,
            unpriced,
            last,
        )
        for ended, steps, failures, count, cost, uncounted, unpriced, last, *first in found
    ]


async def records_in_trace(log: LogReader, trace_id: str, after_seq: int) -> list[Record]:
    sql = f"SELECT {RECORD_COLUMNS} FROM records INDEXED BY records_by_trace "
    found = await log.query(f"{sql} WHERE trace_id = ? AND seq > ?", trace_id, after_seq)
    return list(map(Record._make, found))


async def long_running(log: LogReader) -> list[Record]:
    """What any process has had in flight for long enough to leave a marker."""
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
    return {ids[seq]: found for seq, envelope in stored if (found := _warnings(envelope))}


async def warnings_after(log: LogReader, seqs: Mapping[str, int]) -> list[tuple[str, int, int]]:
    """Of each exchange past its trace's seq: the trace, its own seq, and how many it has."""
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
