"""The place in a recorded run where a fork starts, and what can be changed there."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mellow.analysis.traces.recent import NoSuchTrace, find_trace, is_last
from mellow.analysis.traces.timeline import (
    SECOND_VERSIONS,
    TimelineStep,
    course_of,
)
from mellow.analysis.traces.tree import load_trace
from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsontext import Json
from mellow.base.records import RUNTIME_SOURCES, Entry, Record
from mellow.base.text import as_text
from mellow.core import Core
from mellow.runtime.fields import is_model_name
from mellow.runtime.reuse import Reused
from mellow.store.read.reader import LogReader
from mellow.store.read.steps import records_by_id

_REUSABLE = ("model", "tool", "validation", "span")
_IMPORTED = (
    "was imported, so it cannot be forked: a file must not choose which of your agents, tools and "
    "keys are used. Ask its question again with `mellow ask`, and fork that run."
)
_NOT_OURS = (
    "is not a step of a run of Mellow's runtime, so it cannot be forked. For another program, "
    "replay a tool's request and go on from the replay, or use `mellow run --replay --from`."
)

Subject = Literal["result", "arguments", "message", "instructions", "model", "parameters"]
Changes = Mapping[Subject, str]
"""The new text of each."""


async def find_step(log: LogReader, reference: str) -> Record:
    """A record, or a trace's run. `last` is a replay if that came last, and else the last run."""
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
    """A program under `mellow run` may have made several."""
    records = [
        step.record for step in (await load_trace(log, await find_trace(log, reference))).steps
    ]
    runs = [one for one in records if one.kind == "run" and one.source in RUNTIME_SOURCES]
    if runs[1:] and not is_last(reference):
        raise UsageError(
            f"This trace holds {len(runs):,} runs, "
            f"from {runs[0].reference} to {runs[-1].reference}. "
            "Name one, by its number or its reply's record_id."
        )
    return runs[-1] if runs else records[0]


def is_replay(record: Record) -> bool:
    return record.source == "pingmate" and record.replay_of is not None


async def stored(core: Core, record: Record) -> Record:
    """A record that has just finished may still be on its way to the log."""
    if record.outcome is None:
        raise UsageError("This is still running. Wait until it has ended.")
    if record.seq is not None:
        return record
    await core.recorder.settled(record)
    return await core.log.find(record.id)


async def original_of(log: LogReader, record: Record) -> Record:
    """The record that a line of replays began with, or the record itself."""
    while record.source in SECOND_VERSIONS and record.replay_of:
        found = await records_by_id(log, [record.replay_of])
        if not found:
            raise UsageError(f"{record.reference} replays a record that is no longer in the log.")
        record = found[record.replay_of]
    return record


async def whole(log: LogReader, record: Record, *, with_response: bool = True) -> Entry:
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


async def answered(log: LogReader, replay: Record) -> Entry:
    """An error status is an answer too."""
    is_broken = replay.outcome != "ok" and (replay.status or 0) < 300
    if is_broken:
        reason = (replay.error or "it was cut short").rstrip(".")
        raise UsageError(f"{replay.reference} got no whole response to go on with: {reason}.")
    return await whole(log, replay)


def request_text(entry: Entry) -> str:
    return as_text(entry.content.request.body) if entry.content.request else ""


def response_text(entry: Entry) -> str:
    return as_text(entry.content.response.body) if entry.content.response else ""


@dataclass(frozen=True, slots=True)
class Branch:
    """A step of the run with all beneath it."""

    moves: list[TimelineStep]

    @property
    def record(self) -> Record:
        return self.moves[0].record

    @property
    def reused(self) -> list[Reused]:
        return [Reused(move.record, move.depth) for move in self.moves]


@dataclass(frozen=True, slots=True)
class ForkPoint:
    run: Record
    before: list[Branch]
    call: Branch
    """The model call that is made again, or that asked for `tool`."""
    after: list[Branch]
    tool: Branch | None = None
    is_start: bool = False
    replay: Record | None = None
    """Stands in for the tool's request, or else for the model call."""

    @property
    def tools(self) -> list[Branch]:
        """Those that `call` asked for."""
        end = next((i for i, b in enumerate(self.after) if b.record.kind != "tool"), None)
        return self.after[:end]

    @property
    def next_call(self) -> Record | None:
        """The first that was made in this very trace."""
        calls = (one.moves[0] for one in self.after if one.record.kind == "model")
        return next((call.record for call in calls if call.taken == "here"), None)


async def point_at(log: LogReader, record: Record) -> ForkPoint:
    step = await original_of(log, record)
    run, branches = await _run_of(log, step)
    calls = [at for at, one in enumerate(branches) if one.record.kind == "model"]
    if not calls:
        raise UsageError("This run made no model call here, so there is nothing to go on from.")
    if not branches[calls[0]].record.method:
        raise UsageError(f"{step.reference} {_NOT_OURS}")
    place = _place_of(step, branches)
    at = max([call for call in calls if call <= (place or 0)], default=calls[0])
    target = None if place is None else branches[place]
    tool = target if target and target.record.kind == "tool" else None
    if tool and tool not in branches[at:]:
        raise UsageError(f"The model call that asked for {step.reference} is no longer in the log.")
    replay = None if step is record else record
    if replay and step.kind != ("http" if tool else "model"):
        raise UsageError(
            f"{record.reference} replays neither a model call nor a tool's HTTP request."
        )
    if replay and not tool and step.id != branches[at].record.id:
        raise UsageError(f"{record.reference} replays a judge's call, and not one of the agent's.")
    before = [one for one in branches[:at] if one.record.kind in _REUSABLE and place is not None]
    return ForkPoint(run, before, branches[at], branches[at + 1 :], tool, place is None, replay)


async def _run_of(log: LogReader, step: Record) -> tuple[Record, list[Branch]]:
    if step.source == "import":
        raise UsageError(f"{step.reference} {_IMPORTED}")
    if not step.trace_id or step.source not in RUNTIME_SOURCES:
        raise UsageError(f"{step.reference} {_NOT_OURS}")
    course = await course_of(log, step.trace_id, step)
    if course.run is None:
        raise UsageError("This run has not ended yet, or its first record is no longer in the log.")
    branches: list[Branch] = []
    for move in course.moves:
        if move.depth:
            branches[-1].moves.append(move)
        else:
            branches.append(Branch([move]))
    return course.run, branches


def _place_of(step: Record, branches: list[Branch]) -> int | None:
    """An attempt stands for its first step. None is the start of the run."""
    for at, branch in enumerate(branches):
        is_in_attempt = step.kind == "sampling" and branch.moves[0].shown.parent_id == step.id
        if is_in_attempt or any(move.shown.id == step.id for move in branch.moves):
            return at
    return None


class Changeable(NamedTuple):
    subject: Subject
    label: str
    text: str
    """As it was in the run, masked."""

    @property
    def is_multiline(self) -> bool:
        return self.subject != "model"


def checked_model(text: str) -> str:
    if not is_model_name(model := text.strip()):
        raise UsageError("Write the model as provider/model, such as ollama/llama3.2.")
    return model


def checked_object(subject: Subject, text: str) -> Json:
    try:
        value = jsontext.loads(text)
    except ValueError as error:
        raise UsageError(f"The {subject} are not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise UsageError(f'The {subject} must be a JSON object, such as {{"name": 1}}.')
    return value
