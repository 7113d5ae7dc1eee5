"""Lists traces, and finds one by what a user typed."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from mellow.analysis.traces.totals import Totals, TraceSummary
from mellow.base.errors import UsageError
from mellow.base.records import Record
from mellow.base.units import now
from mellow.store.filters import parse_filter
from mellow.store.read.labels import labels_of
from mellow.store.read.reader import LogReader
from mellow.store.read.recency import Recency
from mellow.store.read.traces import (
    TraceCounts,
    newest_trace_ids,
    newest_traces,
    trace_counts,
    trace_ids_starting,
    warnings_after,
)

_MAX_STEPS_READ = 2000
"""How many steps one listing reads for warnings. A trace that does not fit waits for the next."""

__all__ = [
    "NoSuchTrace",
    "TraceSummary",
    "find_trace",
    "is_filter",
    "is_last",
    "loose_last_record",
    "recent_traces",
    "summarise_traces",
]

_MAX_SEQ_DIGITS = 7
"""Up to this many digits are a seq first, and only then the start of a trace's id."""


class _WarningCount(NamedTuple):
    """The warnings in the steps of a trace that have been read."""

    steps: int = 0
    last_seq: int = 0
    warnings: int = 0


_counts_by_log: WeakKeyDictionary[LogReader, dict[str, _WarningCount]] = WeakKeyDictionary()


class NoSuchTrace(UsageError):
    """The user named a trace that is not there."""


async def recent_traces(
    log: LogReader, *, limit: int = 200, in_flight: Iterable[Record] = ()
) -> list[TraceSummary]:
    """The traces that were active last, the latest to start first."""
    running = list(in_flight)
    trace_ids = [record.trace_id for record in running if record.trace_id]
    trace_ids += await newest_trace_ids(log, limit)
    return await summarise_traces(log, list(dict.fromkeys(trace_ids))[:limit], running)


async def summarise_traces(
    log: LogReader, trace_ids: Sequence[str], in_flight: Iterable[Record] = ()
) -> list[TraceSummary]:
    """The summaries of these traces, the latest to start first."""
    wanted = set(trace_ids)
    running = [(one.trace_id, one) for one in in_flight if one.trace_id in wanted]
    logged = await trace_counts(log, trace_ids)
    labels = await labels_of(log, trace_ids)
    warnings = await _warning_counts(log, logged)
    found = {one.first.trace_id: (one.first, _totals(one, warnings)) for one in logged}
    last_outcomes = {one.first.trace_id: one.last_outcome for one in logged}
    for trace_id, record in running:
        first = record
        totals = Totals.of(record, now())
        if trace_id in found:
            earlier_first, earlier_totals = found[trace_id]
            first = min(record, earlier_first, key=attrgetter("started_us"))
            totals = earlier_totals.plus(totals)
        found[trace_id] = first, totals
    recency = await Recency.of(log.query)
    ordered = sorted(found, key=lambda key: recency.rank(found[key][0]), reverse=True)
    return [
        TraceSummary.of(*found[key], last_outcomes.get(key), labels[key or ""]) for key in ordered
    ]


def is_filter(reference: str) -> bool:
    """Whether what a user typed in place of an id is a filter: it has a key, or several words."""
    return any(sign in reference.strip() for sign in ':=<>~ "')


def is_last(reference: str) -> bool:
    return reference.strip().lower() == "last"


async def loose_last_record(log: LogReader, in_flight: Iterable[Record] = ()) -> Record | None:
    """The last record if it is in no trace, as a replay is. `last` then has two meanings."""
    # Mellow's own housekeeping is not what anyone asks about.
    newest = await log.last(parse_filter("-kind:system -source:system"))
    recency = await Recency.of(log.query)
    last = max(filter(None, [newest, *in_flight]), key=recency.rank, default=None)
    if last and last.seq and not last.trace_id:
        return last
    return None


async def find_trace(log: LogReader, reference: str, in_flight: Iterable[Record] = ()) -> str:
    """The id of the trace that a user means.

    `reference` is `last`, a trace's id, its unique start, or any ID of one of its records.
    """
    wanted = reference.strip().lower()
    found: set[str] = set()
    if wanted == "last":
        found.update(await _last_trace(log, in_flight))
    elif wanted.isascii() and wanted.isalnum():
        found = await trace_ids_starting(log, wanted) | {
            record.trace_id
            for record in in_flight
            if record.trace_id and (record.trace_id.startswith(wanted) or record.id == wanted)
        }
    may_be_seq = wanted.isdigit() and len(wanted) <= _MAX_SEQ_DIGITS
    if (may_be_seq or not found) and (record := await _find_record(log, reference)):
        if not record.trace_id:
            raise NoSuchTrace(f"Record {record.reference} is in no trace. Try `mellow show`.")
        return record.trace_id
    if len(found) > 1:
        raise UsageError(f"Several traces' ids start with {wanted}. Give more of the id.")
    if not found:
        raise NoSuchTrace(f"There is no trace {reference!r}. `mellow trace` lists the traces.")
    return found.pop()


async def _last_trace(log: LogReader, in_flight: Iterable[Record]) -> list[str]:
    """The id of the newest trace, if any. One that has just begun may not be in the log yet."""
    running = [record for record in in_flight if record.trace_id]
    begun = max(running, key=attrgetter("started_us"), default=None)
    newest = await newest_traces(log, 1)
    if begun and all(begun.started_us >= trace.rank[0] for trace in newest):
        return [begun.trace_id or ""]
    return [trace.trace_id for trace in newest]


async def _find_record(log: LogReader, reference: str) -> Record | None:
    try:
        return await log.find(reference)
    except UsageError:
        return None


def _totals(trace: TraceCounts, warnings: Mapping[str, int]) -> Totals:
    first = trace.first
    warning_count = warnings.get(trace.first.trace_id or "", 0)
    return Totals(first.started_us, *trace[1:-1], warnings=warning_count)


async def _warning_counts(log: LogReader, traces: Sequence[TraceCounts]) -> dict[str, int]:
    """Counts the warnings in each trace. It reads only steps that it has not read before."""
    known = _counts_by_log.get(log, {})
    counts = {}
    read_after = {}
    steps_left = _MAX_STEPS_READ
    for trace in sorted(traces, key=lambda one: -one.first.started_us):
        trace_id = trace.first.trace_id or ""
        count = known.get(trace_id, _WarningCount())
        if count.steps > trace.steps:  # It was pruned.
            count = _WarningCount()
        new_steps = trace.steps - count.steps
        if 0 < new_steps <= steps_left:
            steps_left -= new_steps
            read_after[trace_id] = count.last_seq
            count = count._replace(steps=trace.steps)
        counts[trace_id] = count
    for trace_id, seq, warnings in await warnings_after(log, read_after):
        steps, last_seq, earlier = counts[trace_id]
        counts[trace_id] = _WarningCount(steps, max(seq, last_seq), earlier + warnings)
    _counts_by_log[log] = counts
    return {trace_id: count.warnings for trace_id, count in counts.items()}
