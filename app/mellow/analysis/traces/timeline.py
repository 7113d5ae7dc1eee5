"""The course that a trace took: its steps in order, with a fork's reused steps read as the real."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from mellow.analysis.traces.totals import TraceSummary
from mellow.analysis.traces.tree import TraceStep, load_trace
from mellow.base.records import RUNTIME_SOURCES, Record
from mellow.store.read.reader import LogReader
from mellow.store.read.steps import records_by_id

SECOND_VERSIONS = ("pingmate", "breakpoint")
"""The sources of records that are another version of the one that `replay_of` names."""

Taken = Literal["here", "reused", "given"]
_FRAMES = ("run", "sampling")


class TimelineStep(NamedTuple):
    record: Record
    """For a reused step, the record that holds its content."""
    depth: int
    taken: Taken
    """`given` is a result that the user put in a tool's place, or a replay from PingMate."""
    shown: Record
    """The record in this trace."""


@dataclass(frozen=True, slots=True)
class Timeline:
    summary: TraceSummary
    run: Record | None
    moves: list[TimelineStep]
    """Without the run and its attempts, which only frame them."""


async def course_of(log: LogReader, trace_id: str, around: Record | None = None) -> Timeline:
    """With `around`, only of the run that holds that step. One program may make several."""
    trace = await load_trace(log, trace_id)
    steps = _run_around(trace.steps, around) if around else trace.steps
    records = [step.record for step in steps]
    reused = await records_by_id(log, [r.replay_of or "" for r in records if _points_back(r)])
    run = next((s.record for s in steps if not s.depth and s.record.kind == "run"), None)
    moves, depths = [], [0]
    for step in steps:
        record, depth = step.record, depths[step.depth]
        is_move = record.kind not in _FRAMES and not _is_aside(record, run)
        depths[step.depth + 1 :] = [depth + is_move]
        if is_move:
            moves.append(_move(record, depth, reused))
    return Timeline(trace.summary, run, moves)


def _run_around(steps: list[TraceStep], record: Record) -> list[TraceStep]:
    for at, run in enumerate(steps):
        if run.depth and run.record.kind == "run":
            after = (n for n in range(at + 1, len(steps)) if steps[n].depth <= run.depth)
            own = [replace(s, depth=s.depth - run.depth) for s in steps[at : next(after, None)]]
            if any(step.record.id == record.id for step in own):
                return own
    return steps


def _points_back(record: Record) -> bool:
    return record.kind == "span" and record.replay_of is not None


def _is_aside(record: Record, run: Record | None) -> bool:
    """What the program itself never saw, and an MCP server's start, which only a first run has."""
    is_start = record.kind == "mcp" and record.source in RUNTIME_SOURCES and record.outcome == "ok"
    return record.source in SECOND_VERSIONS or bool(is_start and run and record.parent_id == run.id)


def _move(shown: Record, depth: int, reused: dict[str, Record]) -> TimelineStep:
    if not _points_back(shown):
        return TimelineStep(shown, depth, "here", shown)
    if shown.tool:
        return TimelineStep(_as_tool(shown), depth, "given", shown)
    record = reused.get(shown.replay_of or "", shown)
    taken: Taken = "given" if record.source == "pingmate" else "reused"
    return TimelineStep(
        _as_tool(record) if record.kind == "span" and record.tool else record, depth, taken, shown
    )


def _as_tool(given: Record) -> Record:
    return given._replace(kind="tool", role=None, summary=given.summary_without_role)
