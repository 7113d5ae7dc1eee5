"""A trace as a tree of steps, loaded from the log."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import attrgetter
from weakref import WeakKeyDictionary

from mellow.analysis.traces.recent import NoSuchTrace
from mellow.analysis.traces.totals import Totals, TraceSummary
from mellow.base.errors import MellowError
from mellow.base.jsontext import Json
from mellow.base.records import TRAFFIC_SOURCES, Content, Entry, Record
from mellow.base.units import now
from mellow.capture.linking.mcp_calls import with_mcp_calls_placed
from mellow.capture.linking.tool_steps import asked_tool, tool_step_id
from mellow.dialects.conversation import ToolCall
from mellow.dialects.reading import reply_of
from mellow.store.read.reader import LogReader
from mellow.store.read.traces import records_in_trace, warnings_of

_MOST_RAILS = 12
_DEEPEST_JSON = 50
"""Parsers refuse deep nesting. Steps below this are listed side by side."""


@dataclass(slots=True)
class StoredTrace:
    trace_id: str
    anchor_seq: int
    last_seq: int = 0
    records: dict[str, Record] = field(default_factory=dict)
    warnings: dict[str, list[str]] = field(default_factory=dict)
    asked: dict[str, list[Record]] = field(default_factory=dict)
    """The tool calls that had no record when their model call was read, by the first one's id."""
    has_observed_tools: bool = False

    def unanswered(self, *, is_running: bool) -> list[Record]:
        if self.has_observed_tools:
            return []
        return [
            call._replace(outcome=None) if is_running else call
            for first_id, calls in self.asked.items()
            if first_id not in self.records
            for call in calls
        ]

    async def catch_up(self, log: LogReader) -> None:
        new = {one.id: one for one in await records_in_trace(log, self.trace_id, self.last_seq)}
        warnings = await warnings_of(log, list(new.values()))
        self.has_observed_tools |= any(r.kind == "tool" and not r.inferred for r in new.values())
        for record in () if self.has_observed_tools else new.values():
            asks = record.kind == "model" and record.tool and record.source in TRAFFIC_SOURCES
            if asks and (first_id := tool_step_id(record, 0)) not in new:
                self.asked[first_id] = await _calls_of(log, record)
        # Last, and with no pause between, so that a cancelled load leaves nothing half read.
        self.records |= new
        self.warnings |= warnings
        self.last_seq = max([self.last_seq, *(record.seq or 0 for record in new.values())])


_read_last: WeakKeyDictionary[LogReader, StoredTrace] = WeakKeyDictionary()


async def stored_trace(log: LogReader, trace_id: str) -> StoredTrace:
    anchor_seq, stored = await log.anchor_seq(), _read_last.get(log)
    if stored is None or (stored.trace_id, stored.anchor_seq) != (trace_id, anchor_seq):
        stored = _read_last[log] = StoredTrace(trace_id, anchor_seq)
    await stored.catch_up(log)
    return stored


async def _calls_of(log: LogReader, asker: Record) -> list[Record]:
    try:
        reply = reply_of(await log.entry(asker))
    except MellowError:  # It was pruned just now, or is damaged. Its row still names the tools.
        reply = None
    if reply:
        return [asked_tool(asker, n, call) for n, call in enumerate(reply.message.tool_calls)]
    named = (ToolCall(None, name, "") for name in (asker.tool or "").split(","))
    calls = (Entry(asked_tool(asker, n, call), Content()) for n, call in enumerate(named))
    return [call.without_content().record for call in calls]


@dataclass(slots=True)
class TraceStep:
    record: Record
    depth: int
    has_children: bool
    warnings: Sequence[str]
    rails: tuple[bool, ...]
    """For the nearest levels above and then its own: whether another step follows there."""
    totals: Totals
    """Of the step and all beneath it."""
    asker: Record | None = None
    """Set for a tool call with no result yet. It is not in the log, but this model call is."""

    @property
    def is_inferred(self) -> bool:
        """Whether its place under its parent was worked out from the traffic."""
        return bool(self.record.inferred and self.record.parent_id)

    @property
    def opens(self) -> Record:
        """The record to show or edit for this step."""
        return self.asker or self.record

    def as_json(self) -> Json:
        return self.record.as_json() | {"depth": self.depth, "warnings": list(self.warnings)}


@dataclass(frozen=True, slots=True)
class Trace:
    summary: TraceSummary
    steps: list[TraceStep]
    """Depth first, and siblings in order of their start."""

    def as_json(self) -> Json:
        levels: list[list[Json]] = [[]]
        for step in self.steps:
            children: list[Json] = []
            depth = min(step.depth, _DEEPEST_JSON)
            levels[depth].append(step.as_json() | {"children": children})
            levels[depth + 1 :] = [children]
        return self.summary.as_json() | {"tree": levels[0]}


async def load_trace(log: LogReader, trace_id: str, in_flight: Iterable[Record] = ()) -> Trace:
    """Loading the same trace again reads only what the log has gained since."""
    records = {record.id: record for record in in_flight if record.trace_id == trace_id}
    stored = await stored_trace(log, trace_id)
    records |= stored.records
    if not records:
        raise NoSuchTrace(f"The trace {trace_id} is not in the log.")
    unanswered = stored.unanswered(is_running=len(records) > len(stored.records))
    steps = _depth_first(with_mcp_calls_placed([*records.values(), *unanswered]), stored.warnings)
    for step in steps:
        if step.record.id not in records:
            step.asker = records[step.record.parent_id or ""]
    totals = reduce(Totals.plus, [step.totals for step in steps if not step.depth])
    first = min(records.values(), key=attrgetter("started_us"))
    own = [record for record in records.values() if record.source != "breakpoint"]
    last = max(own, key=attrgetter("started_us"), default=first)
    # Counted as the list of traces counts them, which reads no content.
    return Trace(TraceSummary.of(first, totals._replace(steps=len(own)), last.outcome), steps)


def _depth_first(records: list[Record], warnings: Mapping[str, Sequence[str]]) -> list[TraceStep]:
    records.sort(key=attrgetter("started_us"))
    parents = _parents(records)
    children: defaultdict[str | None, list[Record]] = defaultdict(list)
    for record in records:
        children[parents[record.id]].append(record)
    moment, steps = now(), dict[str, TraceStep]()
    waiting = children[None][::-1]
    while waiting:
        record = waiting.pop()
        depth, rails = 0, tuple[bool, ...]()
        if parent_id := parents[record.id]:
            parent, has_next = steps[parent_id], children[parent_id][-1] is not record
            depth, rails = parent.depth + 1, (*parent.rails[1 - _MOST_RAILS :], has_next)
        own, below = warnings.get(record.id, ()), children.get(record.id, [])
        totals = Totals.of(record, moment, len(own))
        steps[record.id] = TraceStep(record, depth, bool(below), own, rails, totals)
        waiting += below[::-1]
    for step in reversed(steps.values()):
        if parent_id := parents[step.record.id]:
            steps[parent_id].totals = steps[parent_id].totals.plus(step.totals)
    return list(steps.values())


def _parents(records: list[Record]) -> dict[str, str | None]:
    """A step whose parent is missing goes to the top, and so does one step of each cycle."""
    ids = {record.id for record in records}
    parents = {
        record.id: record.parent_id
        if record.parent_id in ids
        else record.observed_parent_id
        if record.observed_parent_id in ids
        else None
        for record in records
    }
    reached_from: dict[str, str] = {}
    for start in parents:
        at: str | None = start
        while at and at not in reached_from:
            reached_from[at] = start
            at = parents[at]
        if at and reached_from[at] == start:
            parents[at] = None
    return parents
