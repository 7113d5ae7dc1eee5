"""Totals of the records that match a filter, kept up to date by reading only what is new."""

import asyncio
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate

import orjson

from mellow.base.records import CALL_KINDS, REPORTED_SOURCES
from mellow.store.filters import Filter
from mellow.store.read.filter_sql import Where
from mellow.store.read.reader import LogReader
from mellow.store.sql import MATERIALIZED

TIMELINE_BUCKETS = 24
_RECORDS_PER_QUERY = 50_000
_TIME_BINS = 2048

PROGRESS = "SELECT anchor_seq, head_seq, (SELECT min(seq) FROM records WHERE seq > ?) FROM chain"
_TOTALS = {
    "count": "count(*)",
    "failed": "sum(outcome IN ('failed', 'truncated', 'interrupted'))",
    "cloud": "sum(locality = 'cloud')",
    "unknown_localities": "sum(has_unknown_locality)",
    # As reals, since a sum of integers can overflow.
    "input_tokens": "sum(input_tokens + 0.0)",
    "output_tokens": "sum(output_tokens + 0.0)",
    "calls_without_tokens": "sum(kind = 'model' AND ifnull(input_tokens, output_tokens) IS NULL)",
    "cost": "sum(cost)",
    "calls_without_cost": "sum(kind = 'model' AND cost IS NULL)",
    "lower_bounds": "sum(cost_is_lower_bound)",
}


def three_digits(column: str) -> str:
    """SQL that rounds down to three digits, so that a percentile is within 1%."""
    return f"{column} - {column} % substr({10**18}, 1, max(1, length({column}) - 2))"


# SQLite does all the work on rows, outside the GIL. Python sees two small histograms.
_SUMMARY = f"""
WITH found AS {MATERIALIZED} (
    SELECT started_us, duration_us, kind, outcome, locality, input_tokens, output_tokens, cost,
        cost_is_lower_bound,
        host IS NULL AND source IN {REPORTED_SOURCES} AND locality = 'local' AS has_unknown_locality
    FROM records NOT INDEXED WHERE {{}}
), durations (is_call, value, count) AS (
    SELECT kind IN {CALL_KINDS}, {three_digits("duration_us")}, count(*) FROM found
    WHERE duration_us IS NOT NULL GROUP BY 1, 2
), starts (value, count) AS (
    SELECT min(started_us), count(*) FROM found
    GROUP BY started_us / (SELECT (max(started_us) - min(started_us)) / {_TIME_BINS} + 1 FROM found)
)
SELECT
    (SELECT json_group_array(json_array(is_call, value, count)) FROM durations),
    (SELECT json_group_array(json_array(value, count)) FROM starts),
    {", ".join(_TOTALS.values())}
FROM found
"""


@dataclass(frozen=True, slots=True)
class Statistics:
    """The totals of a set of records. An unknown value is None, never 0."""

    count: int
    failed: int
    cloud: int
    p50_us: int | None
    """The median time of the calls, or of the other records if there is no call."""
    p95_us: int | None
    input_tokens: int | None
    output_tokens: int | None
    calls_without_tokens: int
    cost: float | None
    calls_without_cost: int
    timeline: list[int]
    """How many started in each equal interval from the first start to the last."""
    cost_is_lower_bound: bool = False
    unknown_localities: int = 0


class TotalsCounter:
    """Keeps the totals of one filter up to date."""

    def __init__(self, log: LogReader, condition: Filter) -> None:
        self._log = log
        self._condition = condition
        self._lock = asyncio.Lock()
        self._reset(0)

    async def refresh(self) -> Statistics:
        """Counts the new records, and returns the totals. If cancelled, it keeps its progress."""
        async with self._lock:
            while True:
                [(anchor, head, next_seq)] = await self._log.query(PROGRESS, self._counted_to)
                if anchor != self._anchor or head < self._counted_to:
                    self._reset(anchor)
                    continue
                # An opened export may have long gaps between its seqs.
                up_to = min(head, (next_seq or head) + _RECORDS_PER_QUERY)
                if up_to > self._counted_to:
                    await self._count(up_to)
                if up_to == head:
                    return self._statistics()

    def _reset(self, anchor: int) -> None:
        self._anchor = anchor
        self._counted_to = 0
        self._totals: dict[str, float] = {}
        self._call_durations: Counter[int] = Counter()
        self._other_durations: Counter[int] = Counter()
        self._starts: Counter[int] = Counter()

    async def _count(self, up_to: int) -> None:
        where = Where(self._condition, seqs=range(self._counted_to + 1, up_to + 1))
        [(durations, starts, *totals)] = await self._log.query(
            _SUMMARY.format(where.sql), *where.values
        )
        self._counted_to = up_to
        for name, amount in zip(_TOTALS, totals, strict=True):
            if amount is not None:
                self._totals[name] = self._totals.get(name, 0) + amount
        for is_call, duration, count in orjson.loads(durations):
            histogram = self._call_durations if is_call else self._other_durations
            histogram[duration] += count
        self._starts.update(dict(orjson.loads(starts)))
        if len(self._starts) > 2 * _TIME_BINS:
            self._starts = _coarser(self._starts)

    def _statistics(self) -> Statistics:
        whole = {name: int(amount) for name, amount in self._totals.items()}
        # A run's time includes its calls, and an approval's is the wait for a person.
        p50, p95 = percentiles(self._call_durations or self._other_durations, 50, 95)
        has_gaps = bool(whole.get("calls_without_cost") or whole.get("lower_bounds"))
        return Statistics(
            count=whole.get("count", 0),
            failed=whole.get("failed", 0),
            cloud=whole.get("cloud", 0),
            p50_us=p50,
            p95_us=p95,
            input_tokens=whole.get("input_tokens"),
            output_tokens=whole.get("output_tokens"),
            calls_without_tokens=whole.get("calls_without_tokens", 0),
            cost=self._totals.get("cost"),
            calls_without_cost=whole.get("calls_without_cost", 0),
            cost_is_lower_bound=has_gaps and self._totals.get("cost") is not None,
            unknown_localities=whole.get("unknown_localities", 0),
            timeline=_histogram(self._starts, TIMELINE_BUCKETS),
        )


def percentiles(counts: Counter[int], *percents: int) -> list[int | None]:
    """Returns percentiles of a histogram, by nearest rank. Each is None if it is empty."""
    if not counts:
        return [None] * len(percents)
    values = sorted(counts)
    ranks = list(accumulate(counts[value] for value in values))
    return [values[bisect_left(ranks, ranks[-1] * percent / 100)] for percent in percents]


def _histogram(starts: Counter[int], bins: int) -> list[int]:
    first = min(starts, default=0)
    last = max(starts, default=0)
    counts = [0] * bins
    for start, count in starts.items():
        if start == last:
            counts[-1] += count
        else:
            counts[(start - first) * bins // (last - first)] += count
    return counts


def _coarser(starts: Counter[int]) -> Counter[int]:
    """Shrinks a histogram of start times, by merging neighbours into the earliest of them."""
    width = (max(starts) - min(starts)) // _TIME_BINS + 1
    earliest: dict[int, int] = {}
    merged: Counter[int] = Counter()
    for start in sorted(starts):
        merged[earliest.setdefault(start // width, start)] += starts[start]
    return merged
