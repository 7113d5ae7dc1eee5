"""A trace as a tree of steps, loaded from the log."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import attrgetter
from weakref import WeakKeyDictionary

from mellow.analysis.traces.recent import NoSuchTrace
from mellow.analysis.traces.totals import Totals, TraceSummary
from mellow.base.errors import MellowError
from mellow.base.jsontext import Json
from mellow.base.records import SIDE_ROLES, TRAFFIC_SOURCES, Content, Entry, Record
from mellow.base.units import now
from mellow.capture.linking import (
    calls_in_text,
    tool_step_id,
    unanswered_tool_step,
    with_mcp_calls_placed,
    with_reports_merged,
    with_sub_agents_placed,
)
from mellow.dialects.conversation import ToolCall
from mellow.dialects.reading import reply_of
from mellow.store.read.labels import labels_of
from mellow.store.read.reader import LogReader
from mellow.store.read.traces import records_in_trace, warnings_of

_MAX_RAILS = 12
_MAX_JSON_DEPTH = 50
"""Parsers refuse deep nesting. Steps below this are listed side by side."""
_MAX_CALLS_SEARCHED = 64
_MAX_TOOLS_PER_CALL = 32


@dataclass(slots=True)
class TraceStep:
    """A record at its place in a trace's tree."""

    record: Record
    depth: int
    has_children: bool
    warnings: Sequence[str]
    rails: tuple[bool, ...]
    """Whether a sibling follows, at each nearby level above and at its own. It draws the tree."""
    totals: Totals
    """Of the step and all beneath it."""
    model_call: Record | None = None
    """Set for a tool call with no result yet. It is not in the log, but this model call is."""
    sub_agent: str | None = None
    """Set for a tool call that started a sub-agent: its name."""
    is_in_sub_agent: bool = False

    @property
    def is_inferred(self) -> bool:
        """Whether its place under its parent was worked out from the traffic."""
        return bool(self.record.inferred and self.record.parent_id)

    @property
    def record_to_open(self) -> Record:
        """The record to show or edit for this step."""
        return self.model_call or self.record

    def as_json(self) -> Json:
        sub_agent = None
        if self.sub_agent:
            sub_agent = {"name": self.sub_agent, **self.totals.as_json()}
        place = {"depth": self.depth, "warnings": list(self.warnings), "sub_agent": sub_agent}
        return self.record.as_json() | place


@dataclass(frozen=True)
class Trace:
    """A trace's summary and its steps."""

    summary: TraceSummary
    steps: list[TraceStep]
    """Depth first, and siblings in order of their start."""

    @cached_property
    def conversations(self) -> list[list[TraceStep]]:
        """The model calls of each conversation, in order. Side calls are in none.

        Calls that were not linked from traffic are told apart by their agent.
        """
        found: defaultdict[object, list[TraceStep]] = defaultdict(list)
        for step in self.steps:
            record = step.record
            is_call = record.kind == "model" and record.source != "breakpoint"
            if is_call and record.role not in SIDE_ROLES:
                found[record.conversation_id or (record.agent, step.is_in_sub_agent)].append(step)
        return [sorted(steps, key=attrgetter("record.started_us")) for steps in found.values()]

    @cached_property
    def main_conversation(self) -> list[TraceStep]:
        """The longest conversation that no tool started."""
        own = [steps for steps in self.conversations if not steps[0].is_in_sub_agent]
        return max(own, key=len, default=[])

    @cached_property
    def has_several_turns(self) -> bool:
        """Whether it is more than one task done in one conversation, or than unrelated calls."""
        roles = [step.record.role for step in self.steps if step.record.kind == "model"]
        is_plain = len(self.conversations) == 1 and len(list(filter(None, roles))) == 1
        return len(self.main_conversation) > 1 and not is_plain

    def as_json(self) -> Json:
        levels: list[list[Json]] = [[]]
        for step in self.steps:
            children: list[Json] = []
            depth = min(step.depth, _MAX_JSON_DEPTH)
            levels[depth].append(step.as_json() | {"children": children})
            levels[depth + 1 :] = [children]
        return self.summary.as_json() | {"tree": levels[0]}


async def load_trace(log: LogReader, trace_id: str, in_flight: Iterable[Record] = ()) -> Trace:
    """The trace as a tree. Loading it again reads only what the log has gained since."""
    records = {record.id: record for record in in_flight if record.trace_id == trace_id}
    cached = await _cached_trace(log, trace_id)
    records |= cached.records
    if not records:
        raise NoSuchTrace(f"The trace {trace_id} is not in the log.")
    await cached.find_missing_parents(log, records)
    unanswered = cached.unanswered(is_running=len(records) > len(cached.records))
    records = {one.id: one for one in with_reports_merged(list(records.values()))}
    placed = with_sub_agents_placed(with_mcp_calls_placed([*records.values(), *unanswered]))
    steps = _depth_first(placed, cached.warnings)
    for step in steps:
        if step.record.id not in records:
            step.model_call = records[step.record.parent_id or ""]
    totals = reduce(Totals.plus, [step.totals for step in steps if not step.depth])
    first = min(records.values(), key=attrgetter("started_us"))
    counted = [record for record in records.values() if record.source != "breakpoint"]
    last = max(counted, key=attrgetter("started_us"), default=first)
    # Counted as the list of traces counts them, which reads no content.
    totals = totals._replace(steps=len(counted))
    labels = await labels_of(log, [trace_id])
    return Trace(TraceSummary.of(first, totals, last.outcome, labels[trace_id]), steps)


def _depth_first(records: list[Record], warnings: Mapping[str, Sequence[str]]) -> list[TraceStep]:
    records.sort(key=attrgetter("started_us"))
    parents = _parents(records)
    children: defaultdict[str | None, list[Record]] = defaultdict(list)
    for record in records:
        children[parents[record.id]].append(record)
    moment = now()
    steps: dict[str, TraceStep] = {}
    stack = children[None][::-1]
    while stack:
        record = stack.pop()
        depth = 0
        rails: tuple[bool, ...] = ()
        if parent_id := parents[record.id]:
            parent = steps[parent_id]
            has_next = children[parent_id][-1] is not record
            depth = parent.depth + 1
            rails = (*parent.rails[1 - _MAX_RAILS :], has_next)
        own_warnings = warnings.get(record.id, ())
        below = children.get(record.id, [])
        totals = Totals.of(record, moment, len(own_warnings))
        steps[record.id] = TraceStep(record, depth, bool(below), own_warnings, rails, totals)
        if parent_id:
            _note_sub_agent(steps[parent_id], steps[record.id])
        stack += below[::-1]
    for step in reversed(steps.values()):
        if parent_id := parents[step.record.id]:
            steps[parent_id].totals = steps[parent_id].totals.plus(step.totals)
    return list(steps.values())


def _note_sub_agent(parent: TraceStep, step: TraceStep) -> None:
    """A conversation or an agent's run right below a tool call is a sub-agent."""
    record = step.record
    has_other_agent = record.agent not in (None, parent.record.agent)
    is_conversation = record.kind == "model" and record.conversation_id
    is_sub_agent = parent.record.kind == "tool" and bool(has_other_agent or is_conversation)
    if is_sub_agent and not parent.sub_agent:
        parent.sub_agent = record.agent or parent.record.tool
    step.is_in_sub_agent = is_sub_agent or parent.is_in_sub_agent


def _parents(records: list[Record]) -> dict[str, str | None]:
    """The id of each record's parent in the tree.

    A step whose parent is missing goes to the top, and so does one step of each cycle.
    """
    ids = {record.id for record in records}
    parents: dict[str, str | None] = {}
    for record in records:
        if record.parent_id in ids:
            parents[record.id] = record.parent_id
        elif record.observed_parent_id in ids:
            parents[record.id] = record.observed_parent_id
        else:
            parents[record.id] = None
    reached_from: dict[str, str] = {}
    for start in parents:
        at: str | None = start
        while at and at not in reached_from:
            reached_from[at] = start
            at = parents[at]
        if at and reached_from[at] == start:
            parents[at] = None
    return parents


@dataclass(slots=True)
class _CachedTrace:
    """What has been read of one trace."""

    trace_id: str
    anchor_seq: int
    last_seq: int = 0
    records: dict[str, Record] = field(default_factory=dict)
    warnings: dict[str, list[str]] = field(default_factory=dict)
    requested_calls: dict[str, list[Record]] = field(default_factory=dict)
    """The tool calls that had no record when their model call was read, by the first one's id."""
    has_observed_tools: bool = False
    """The program reports its tool calls itself, so none is inferred."""
    writes_calls_as_text: set[str | None] = field(default_factory=set)
    """The conversations in which a call that was written as text has got a result."""

    def unanswered(self, *, is_running: bool) -> list[Record]:
        """Stand-in records for the tool calls that a model asked for, and that have no result."""
        if self.has_observed_tools:
            return []
        calls = []
        for first_id, requested in self.requested_calls.items():
            if first_id not in self.records:
                calls += requested
        if is_running:
            return [call._replace(outcome=None) if call.error else call for call in calls]
        return calls

    async def find_missing_parents(self, log: LogReader, records: Mapping[str, Record]) -> None:
        """Adds stand-ins for running tool calls that a model call's row does not name.

        Those are calls written as text, and further calls of one tool where content is withheld.
        """
        missing = {
            record.parent_id
            for record in records.values()
            if record.inferred and record.parent_id and record.parent_id not in records
        }
        missing -= {call.id for calls in self.requested_calls.values() for call in calls}
        if not missing or self.has_observed_tools:
            return
        model_calls = [one for one in self.records.values() if one.conversation_id]
        for call in model_calls[-_MAX_CALLS_SEARCHED:]:
            ids = [tool_step_id(call, index) for index in range(_MAX_TOOLS_PER_CALL)]
            found = [index for index, step_id in enumerate(ids) if step_id in missing]
            if found and ids[0] not in records:
                self.requested_calls[ids[0]] = await _requested_calls(log, call, found[-1] + 1)

    async def catch_up(self, log: LogReader) -> None:
        """Reads the records that the trace has gained."""
        new = {one.id: one for one in await records_in_trace(log, self.trace_id, self.last_seq)}
        if {one.duplicate_of for one in new.values()} - {None, *self.records, *new}:
            # A span has brought older traffic into its trace.
            every = await records_in_trace(log, self.trace_id, 0)
            new = {one.id: one for one in every if one.id not in self.records}
        warnings = await warnings_of(log, list(new.values()))
        if any(record.kind == "tool" and not record.inferred for record in new.values()):
            self.has_observed_tools = True
        if not self.has_observed_tools:
            self._note_calls_as_text(new)
            for record in filter(self._may_request_tools, new.values()):
                first_id = tool_step_id(record, 0)
                if first_id not in new:
                    self.requested_calls[first_id] = await _requested_calls(log, record)
        # Last, and with no pause between, so that a cancelled load leaves nothing half read.
        self.records |= new
        self.warnings |= warnings
        self.last_seq = max([self.last_seq, *(record.seq or 0 for record in new.values())])

    def _note_calls_as_text(self, new: Mapping[str, Record]) -> None:
        for record in new.values():
            if record.inferred == "record" and record.parent_id:
                call = new.get(record.parent_id) or self.records.get(record.parent_id)
                if call and call.conversation_id and not call.tool:
                    self.writes_calls_as_text.add(call.conversation_id)

    def _may_request_tools(self, record: Record) -> bool:
        if record.kind != "model" or record.source not in TRAFFIC_SOURCES:
            return False
        if record.tool:
            return True
        return record.conversation_id in self.writes_calls_as_text


_last_read: WeakKeyDictionary[LogReader, _CachedTrace] = WeakKeyDictionary()


async def _cached_trace(log: LogReader, trace_id: str) -> _CachedTrace:
    """The trace, up to date. Only the last one is kept, and only until the log is pruned."""
    anchor_seq = await log.anchor_seq()
    cached = _last_read.get(log)
    if cached is None or (cached.trace_id, cached.anchor_seq) != (trace_id, anchor_seq):
        cached = _last_read[log] = _CachedTrace(trace_id, anchor_seq)
    await cached.catch_up(log)
    return cached


async def _requested_calls(log: LogReader, model_call: Record, at_least: int = 0) -> list[Record]:
    """A stand-in record for each tool call that a model call asked for."""
    try:
        reply = reply_of(await log.entry(model_call))
    except MellowError:  # It was pruned just now, or is damaged. Its row still names the tools.
        reply = None
    if reply:
        calls = reply.message.tool_calls or calls_in_text(reply.message.text)
        return [unanswered_tool_step(model_call, n, call) for n, call in enumerate(calls)]
    if not model_call.tool and not at_least:
        return []
    names = (model_call.tool or "tool").split(",")
    # The row names each tool once, so which one a further call used is known only if it has one.
    further_name = names[0] if len(names) == 1 else "tool"
    names += [further_name] * (at_least - len(names))
    named = (ToolCall(None, name, "") for name in names)
    steps = (unanswered_tool_step(model_call, n, call) for n, call in enumerate(named))
    return [Entry(step, Content()).without_content().record for step in steps]
