"""Lists traces, and finds one by what a user typed."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from mellow.analysis.traces.totals import Totals, TraceSummary
from mellow.base.errors import UsageError
from mellow.base.records import Record
from mellow.base.units import now
from mellow.store.filters.parser import parse_filter
from mellow.store.read.reader import LogReader
from mellow.store.read.recency import Recency
from mellow.store.read.traces import (
    TraceCounts,
    newest_trace_ids,
    newest_traces,
    tallies,
    trace_ids_starting,
    warnings_after,
)

_MOST_READ = 2000
"""Steps for one listing. A trace that does not fit in them waits for the next."""

__all__ = [
    "NoSuchTrace",
    "TraceSummary",
    "find_trace",
    "is_last",
    "loose_last_record",
    "recent_traces",
]

_LONGEST_SEQ = 7
"""Up to this many digits are a seq first, and only then the start of a trace's id."""


class _Count(NamedTuple):
    steps: int = 0
    last_seq: int = 0
    warnings: int = 0


_counted: WeakKeyDictionary[LogReader, dict[str, _Count]] = WeakKeyDictionary()


async def warning_counts(log: LogReader, tallies: Sequence[TraceCounts]) -> dict[str, int]:
    known, counts, unread, room = _counted.get(log, {}), {}, {}, _MOST_READ
    for tally in sorted(tallies, key=lambda one: -one.first.started_us):
        trace_id = tally.first.trace_id or ""
        count = known.get(trace_id, _Count())
        count = _Count() if count.steps > tally.steps else count  # It was pruned.
        if 0 < (new := tally.steps - count.steps) <= room:
            room, unread[trace_id] = room - new, count.last_seq
            count = count._replace(steps=tally.steps)
        counts[trace_id] = count
    for trace_id, seq, warnings in await warnings_after(log, unread):
        steps, last_seq, earlier = counts[trace_id]
        counts[trace_id] = _Count(steps, max(seq, last_seq), earlier + warnings)
    _counted[log] = counts
    return {trace_id: count.warnings for trace_id, count in counts.items()}


class NoSuchTrace(UsageError):
    pass


async def recent_traces(
    log: LogReader, *, limit: int = 200, in_flight: Iterable[Record] = ()
) -> list[TraceSummary]:
    """The traces that were active last, the latest to start first."""
    running = [(record.trace_id, record) for record in in_flight if record.trace_id]
    trace_ids = [trace_id for trace_id, _ in running] + await newest_trace_ids(log, limit)
    tallied = await tallies(log, list(dict.fromkeys(trace_ids))[:limit])
    warnings = await warning_counts(log, tallied)
    found = {one.first.trace_id: (one.first, _totals(one, warnings)) for one in tallied}
    endings = {one.first.trace_id: one.last_outcome for one in tallied}
    for trace_id, record in running:
        own = Totals.of(record, now())
        first, totals = found.get(trace_id, (record, None))
        earliest = record if record.started_us <= first.started_us else first
        found[trace_id] = earliest, totals.plus(own) if totals else own
    recency = await Recency.of(log.query)
    ordered = sorted(found, key=lambda key: recency.rank(found[key][0]), reverse=True)
    return [TraceSummary.of(*found[key], endings.get(key)) for key in ordered[:limit]]


def _totals(tally: TraceCounts, warnings: Mapping[str, int]) -> Totals:
    first, warned = tally.first, warnings.get(tally.first.trace_id or "", 0)
    return Totals(first.started_us, *tally[1:-1], warnings=warned)


def is_last(reference: str) -> bool:
    return reference.strip().lower() == "last"


async def loose_last_record(log: LogReader, in_flight: Iterable[Record] = ()) -> Record | None:
    """The last record if it is in no trace, as a replay is. `last` then has two meanings."""
    # Mellow's own housekeeping is not what anyone asks about.
    newest = await log.last(parse_filter("-kind:system"))
    recency = await Recency.of(log.query)
    last = max(filter(None, [newest, *in_flight]), key=recency.rank, default=None)
    return last if last and last.seq and not last.trace_id else None


async def find_trace(log: LogReader, reference: str, in_flight: Iterable[Record] = ()) -> str:
    """Takes a trace's id, its unique start, or any ID of one of its records."""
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
    may_be_seq = wanted.isdigit() and len(wanted) <= _LONGEST_SEQ
    if (may_be_seq or not found) and (record := await _record(log, reference)):
        if not record.trace_id:
            raise NoSuchTrace(f"Record {record.reference} is in no trace. Try `mellow show`.")
        return record.trace_id
    if len(found) > 1:
        raise UsageError(f"Several traces' ids start with {wanted}. Give more of the id.")
    if not found:
        raise NoSuchTrace(f"There is no trace {reference!r}. `mellow trace` lists the traces.")
    return found.pop()


async def _last_trace(log: LogReader, in_flight: Iterable[Record]) -> list[str]:
    """One that has just begun may have nothing in the log yet."""
    begun = max(
        (one for one in in_flight if one.trace_id), key=attrgetter("started_us"), default=None
    )
    newest = await newest_traces(log, 1)
    if begun and all(begun.started_us >= trace.rank[0] for trace in newest):
        return [begun.trace_id or ""]
    return [trace.trace_id for trace in newest]


async def _record(log: LogReader, reference: str) -> Record | None:
    try:
        return await log.find(reference)
    except UsageError:
        return None
