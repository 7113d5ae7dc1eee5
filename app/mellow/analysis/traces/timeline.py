"""A trace as a flat list of steps, in which a fork's reused steps read as the originals."""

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
_CONTAINER_KINDS = ("run", "sampling")


class TimelineStep(NamedTuple):
    """A step, and whether it ran in this trace or was taken from elsewhere."""

    record: Record
    """For a reused step, the record that holds its content."""
    depth: int
    taken: Taken
    """`given` is a result that the user put in a tool's place, or a replay from PingMate."""
    shown: Record
    """The record in this trace."""


@dataclass(frozen=True, slots=True)
class Timeline:
    """The steps of one run, in order."""

    summary: TraceSummary
    run: Record | None
    steps: list[TimelineStep]
    """Without the run and its attempts, which only hold other steps."""


async def load_timeline(log: LogReader, trace_id: str, around: Record | None = None) -> Timeline:
    """The timeline of a trace.

    One program may make several runs. With `around`, it is only of the run that holds that step.
    """
    trace = await load_trace(log, trace_id)
    steps = _run_around(trace.steps, around) if around else trace.steps
    records = [step.record for step in steps]
    reused = await records_by_id(log, [r.replay_of or "" for r in records if _is_placeholder(r)])
    run = next((s.record for s in steps if not s.depth and s.record.kind == "run"), None)
    timeline_steps = []
    # For each depth in the tree, the depth in the timeline, which leaves some levels out.
    depths = [0]
    for step in steps:
        depth = depths[step.depth]
        if step.record.kind not in _CONTAINER_KINDS and not _is_left_out(step.record, run):
            timeline_steps.append(_timeline_step(step.record, depth, reused))
            depth += 1
        depths[step.depth + 1 :] = [depth]
    return Timeline(trace.summary, run, timeline_steps)


def _run_around(steps: list[TraceStep], record: Record) -> list[TraceStep]:
    """The steps of the nested run that holds the record, or else all of them."""
    for start, run in enumerate(steps):
        if run.depth and run.record.kind == "run":
            end = start + 1
            while end < len(steps) and steps[end].depth > run.depth:
                end += 1
            if any(step.record.id == record.id for step in steps[start:end]):
                return [replace(step, depth=step.depth - run.depth) for step in steps[start:end]]
    return steps


def _is_placeholder(record: Record) -> bool:
    """Whether the record stands in a fork for a step that did not run again."""
    return record.kind == "span" and record.replay_of is not None


def _is_left_out(record: Record, run: Record | None) -> bool:
    """Whether the program never saw it, or it is an MCP server's start, which forks lack."""
    is_start = record.kind == "mcp" and record.source in RUNTIME_SOURCES and record.outcome == "ok"
    return record.source in SECOND_VERSIONS or bool(is_start and run and record.parent_id == run.id)


def _timeline_step(shown: Record, depth: int, reused: dict[str, Record]) -> TimelineStep:
    if not _is_placeholder(shown):
        return TimelineStep(shown, depth, "here", shown)
    if shown.tool:
        return TimelineStep(_as_tool(shown), depth, "given", shown)
    record = reused.get(shown.replay_of or "", shown)
    taken: Taken = "given" if record.source == "pingmate" else "reused"
    if record.kind == "span" and record.tool:
        record = _as_tool(record)
    return TimelineStep(record, depth, taken, shown)


def _as_tool(given: Record) -> Record:
    return given._replace(kind="tool", role=None, summary=given.summary_without_role)
