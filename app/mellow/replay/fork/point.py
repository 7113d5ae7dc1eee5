"""The place in a recorded run where a fork starts, and what can be changed there."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal, NamedTuple

from mellow.analysis.traces import (
    SECOND_VERSIONS,
    NoSuchTrace,
    TimelineStep,
    find_trace,
    is_last,
    load_timeline,
    load_trace,
)
from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsontext import Json
from mellow.base.records import RUNTIME_SOURCES, Entry, Record
from mellow.base.text import as_text
from mellow.core import Core
from mellow.runtime.fields import is_model_name
from mellow.runtime.reuse import ReusedStep
from mellow.store.read.reader import LogReader
from mellow.store.read.steps import records_by_id

_REUSABLE_KINDS = ("model", "tool", "validation", "span")
_IMPORTED = (
    "was imported, so it cannot be forked: a file must not choose which of your agents, tools and "
    "keys are used. Ask its question again with `mellow ask`, and fork that run."
)
_NOT_A_RUNTIME_STEP = (
    "is not a step of a run of Mellow's runtime, so it cannot be forked. For another program, "
    "replay a tool's request and go on from the replay, or use `mellow run --replay --from`."
)

ChangeKind = Literal["result", "arguments", "message", "instructions", "model", "parameters"]
Changes = Mapping[ChangeKind, str]
"""What the user changes in a fork, and its new text."""


class Changeable(NamedTuple):
    """Something that the user can change at a fork point, for a form to offer."""

    kind: ChangeKind
    label: str
    text: str
    """Its text in the run, masked."""

    @property
    def is_multiline(self) -> bool:
        return self.kind != "model"


@dataclass(frozen=True, slots=True)
class Branch:
    """A top-level step of a run, followed by all the steps beneath it."""

    steps: list[TimelineStep]

    @property
    def record(self) -> Record:
        return self.steps[0].record

    @property
    def reused(self) -> list[ReusedStep]:
        return [ReusedStep(step.record, step.depth) for step in self.steps]


@dataclass(frozen=True, slots=True)
class ForkPoint:
    """Where a fork starts: one model call of a run, and the steps before and after it."""

    run: Record
    before: list[Branch]
    call: Branch
    """The model call that is made again, or that asked for `tool`."""
    after: list[Branch]
    tool: Branch | None = None
    """The tool call, if the fork starts at one."""
    is_start: bool = False
    replay: Record | None = None
    """A replay whose response replaces that of the tool's request, or else of the model call."""

    @property
    def tools(self) -> list[Branch]:
        """The tool calls that `call` asked for."""
        return list(takewhile(lambda branch: branch.record.kind == "tool", self.after))

    @property
    def next_call(self) -> Record | None:
        """The next model call that this run made itself, and did not reuse."""
        calls = (one.steps[0] for one in self.after if one.record.kind == "model")
        return next((call.record for call in calls if call.taken == "here"), None)


async def point_at(log: LogReader, record: Record) -> ForkPoint:
    """The fork point for a step, or for a replay of one. Raises UsageError if there is none."""
    step = await original_of(log, record)
    run, branches = await _run_of(log, step)
    calls = [
        call_index for call_index, branch in enumerate(branches) if branch.record.kind == "model"
    ]
    if not calls:
        raise UsageError("This run made no model call here, so there is nothing to go on from.")
    if not branches[calls[0]].record.method:
        raise UsageError(f"{step.reference} {_NOT_A_RUNTIME_STEP}")
    index = _branch_index(step, branches)
    call_index = max([call for call in calls if call <= (index or 0)], default=calls[0])
    tool = None
    if index is not None and branches[index].record.kind == "tool":
        tool = branches[index]
    if tool and tool not in branches[call_index:]:
        raise UsageError(f"The model call that asked for {step.reference} is no longer in the log.")
    replay = None if step is record else record
    if replay and step.kind != ("http" if tool else "model"):
        raise UsageError(
            f"{record.reference} replays neither a model call nor a tool's HTTP request."
        )
    if replay and not tool and step.id != branches[call_index].record.id:
        raise UsageError(f"{record.reference} replays a judge's call, and not one of the agent's.")
    before = []
    if index is not None:
        before = [
            branch for branch in branches[:call_index] if branch.record.kind in _REUSABLE_KINDS
        ]
    return ForkPoint(
        run=run,
        before=before,
        call=branches[call_index],
        after=branches[call_index + 1 :],
        tool=tool,
        is_start=index is None,
        replay=replay,
    )


async def _run_of(log: LogReader, step: Record) -> tuple[Record, list[Branch]]:
    """The record of the run that a step belongs to, and that run's branches."""
    if step.source == "import":
        raise UsageError(f"{step.reference} {_IMPORTED}")
    if not step.trace_id or step.source not in RUNTIME_SOURCES:
        raise UsageError(f"{step.reference} {_NOT_A_RUNTIME_STEP}")
    timeline = await load_timeline(log, step.trace_id, step)
    if timeline.run is None:
        raise UsageError("This run has not ended yet, or its first record is no longer in the log.")
    branches: list[Branch] = []
    for timeline_step in timeline.steps:
        if timeline_step.depth:
            branches[-1].steps.append(timeline_step)
        else:
            branches.append(Branch([timeline_step]))
    return timeline.run, branches


def _branch_index(step: Record, branches: list[Branch]) -> int | None:
    """The index of the branch that holds a step, or None for the start of the run.

    An attempt counts as its first step.
    """
    for at, branch in enumerate(branches):
        is_in_attempt = step.kind == "sampling" and branch.steps[0].shown.parent_id == step.id
        if is_in_attempt or any(inner.shown.id == step.id for inner in branch.steps):
            return at
    return None


async def find_step(log: LogReader, reference: str) -> Record:
    """Finds the record that an ID names. A trace's ID gives that trace's run.

    `last` is the latest record if that is a replay, and otherwise the latest run.
    """
    try:
        record = await log.find(reference)
    except UsageError as error:
        try:
            return await _run_in(log, reference)
        except NoSuchTrace:
            raise error from None
    is_a_program = (record.kind, record.source) == ("run", "run")
    if is_a_program or (is_last(reference) and not is_replay(record)):
        return await _run_in(log, reference)
    return record


async def _run_in(log: LogReader, reference: str) -> Record:
    """The run in a trace. Raises UsageError if it has several, unless `last` was asked for."""
    trace = await load_trace(log, await find_trace(log, reference))
    records = [step.record for step in trace.steps]
    runs = [one for one in records if one.kind == "run" and one.source in RUNTIME_SOURCES]
    if len(runs) > 1 and not is_last(reference):
        raise UsageError(
            f"This trace holds {len(runs):,} runs, "
            f"from {runs[0].reference} to {runs[-1].reference}. "
            "Name one, by its number or its reply's record_id."
        )
    return runs[-1] if runs else records[0]


def is_replay(record: Record) -> bool:
    """Whether PingMate made the record by sending an earlier one again."""
    return record.source == "pingmate" and record.replay_of is not None


async def wait_until_stored(core: Core, record: Record) -> Record:
    """Returns a finished record as the log has it, once the recorder has written it."""
    if record.outcome is None:
        raise UsageError("This is still running. Wait until it has ended.")
    if record.seq is not None:
        return record
    await core.recorder.settled(record)
    return await core.log.find(record.id)


async def original_of(log: LogReader, record: Record) -> Record:
    """The record that a chain of replays began with, or the record itself."""
    while record.source in SECOND_VERSIONS and record.replay_of:
        found = await records_by_id(log, [record.replay_of])
        if not found:
            raise UsageError(f"{record.reference} replays a record that is no longer in the log.")
        record = found[record.replay_of]
    return record


async def complete_entry(log: LogReader, record: Record, *, with_response: bool = True) -> Entry:
    """Loads a record's content. Raises UsageError if any of it was withheld or lost."""
    if record.withheld:
        raise UsageError(
            f"The content policy withheld {record.reference}, so nothing can go on from it. "
            'Set log.content = "full" to keep new records.'
        )
    entry = await log.entry(record)
    sides = {"request": entry.content.request}
    if with_response:
        sides["response"] = entry.content.response
    for side, payload in sides.items():
        if payload and payload.gap:
            raise UsageError(
                f"The {side} of {record.reference} is not whole, because {payload.gap}."
            )
    return entry


async def answered_replay(log: LogReader, replay: Record) -> Entry:
    """Loads a replay that got a whole response, even one with an error status."""
    is_broken = replay.outcome != "ok" and (replay.status or 0) < 300
    if is_broken:
        reason = (replay.error or "it was cut short").rstrip(".")
        raise UsageError(f"{replay.reference} got no whole response to go on with: {reason}.")
    return await complete_entry(log, replay)


def request_text(entry: Entry) -> str:
    if entry.content.request:
        return as_text(entry.content.request.body)
    return ""


def response_text(entry: Entry) -> str:
    if entry.content.response:
        return as_text(entry.content.response.body)
    return ""


def checked_model(text: str) -> str:
    model = text.strip()
    if not is_model_name(model):
        raise UsageError("Write the model as provider/model, such as ollama/llama3.2.")
    return model


def checked_object(kind: ChangeKind, text: str) -> Json:
    """Parses the JSON object that the user typed. Raises UsageError."""
    try:
        value = jsontext.loads(text)
    except ValueError as error:
        raise UsageError(f"The {kind} are not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise UsageError(f'The {kind} must be a JSON object, such as {{"name": 1}}.')
    return value
