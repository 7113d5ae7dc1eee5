"""Rulings on whether a tool was the right one to call. Each is a record of its own."""

from collections import Counter, defaultdict
from typing import Literal, NamedTuple

from mellow.analysis.scores.tools import SelectionScore
from mellow.base.errors import UsageError
from mellow.base.records import Content, Entry, Payload, Record, new_id
from mellow.base.text import one_line, well_formed
from mellow.base.units import now
from mellow.core import Core
from mellow.store.filters.tree import Filter
from mellow.store.read.reader import LogReader
from mellow.store.read.scoring import rulings_after, stored_calls
from mellow.store.read.traces import records_in_trace

Mark = Literal["right", "wrong", "unmarked"]

# They stand in a record's `tool`, which the log keeps under any content policy.
_ACTIONS = ("mark-right", "mark-wrong", "mark-unmarked", "judge-right", "judge-wrong")


class Rating(NamedTuple):
    tool: str
    is_right: bool
    judge: str | None
    """None for the user's own mark."""


class Ratings:
    """On the calls that a filter matches."""

    def __init__(self, log: LogReader, condition: Filter) -> None:
        self._log, self._condition, self._read_to = log, condition, 0
        self._marks: dict[str, Rating] = {}
        self._verdicts: dict[str, Rating] = {}

    def on(self, call_id: str) -> Rating | None:
        return self._marks.get(call_id) or self._verdicts.get(call_id)

    async def catch_up(self) -> None:
        found = await rulings_after(self._log, _ACTIONS, self._condition, self._read_to)
        for seq, action, judge, call_id, tool in found:
            self._read_to = seq
            if action == "mark-unmarked":
                self._marks.pop(call_id, None)
            elif tool:
                rulings = self._verdicts if judge else self._marks
                rulings[call_id] = Rating(tool, action.endswith("right"), judge)

    def by_tool(self) -> dict[str, SelectionScore]:
        tools: dict[str, SelectionScore] = defaultdict(SelectionScore)
        for ruling, count in Counter((self._verdicts | self._marks).values()).items():
            right, marked, judged, judges = tools[ruling.tool]
            right += count * ruling.is_right
            if ruling.judge:
                judges = tuple(sorted({*judges, ruling.judge}))
                tools[ruling.tool] = SelectionScore(right, marked, judged + count, judges)
            else:
                tools[ruling.tool] = SelectionScore(right, marked + count, judged, judges)
        return tools


async def mark_call(core: Core, record: Record, mark: Mark) -> str:
    """Marks a tool call, or the one that a record is beneath or asks for. Says what was done."""
    call = await _call_meant(core.log, record)
    name = f"{call.tool} ({call.reference})"
    said = f"Took the mark off {name}" if mark == "unmarked" else f"Marked {name} {mark}"
    await core.recorder.record(_ruling(call, f"mark-{mark}", said))
    return f"{said}."


async def note_verdict(core: Core, call: Record, judge: str, is_right: bool, reason: str) -> None:
    verdict = "right" if is_right else "wrong"
    summary = f"Model-labelled {verdict}: {call.tool} ({call.reference}). {reason}"
    await core.recorder.record(_ruling(call, f"judge-{verdict}", summary, judge, reason))


def _ruling(
    call: Record, action: str, summary: str, judge: str | None = None, reason: str = ""
) -> Entry:
    # Outside the call's trace, which would otherwise seem to last until now.
    record = Record(new_id(), now(), "system", "system", one_line(well_formed(summary)))
    record = record._replace(outcome="ok", tool=action, model=judge, parent_id=call.id)
    return Entry(record, Content(response=Payload(body=well_formed(reason).encode())))


async def _call_meant(log: LogReader, record: Record) -> Record:
    if record.seq is None:
        raise UsageError("This step is not in the log yet. Mark it once it has a result.")
    if record.kind == "span" and record.replay_of:  # A step that a fork took over.
        return await _call_meant(log, await log.find(record.replay_of))
    if _is_call(record):
        return record
    trace = await records_in_trace(log, record.trace_id, 0) if record.trace_id else []
    calls = list(filter(_is_call, trace))
    meant = [call for call in calls if call.id == record.parent_id]
    if not meant and record.kind == "model" and record.tool:
        later = [call.seq or 0 for call in calls if call.started_us >= record.started_us]
        meant = [c.record for c in await stored_calls(log, later) if c.asker_seq == record.seq]
    if len(meant) > 1:
        names = ", ".join(f"{call.tool} ({call.reference})" for call in meant)
        raise UsageError(f"{record.reference} asks for several calls. Mark one of them: {names}.")
    if not meant:
        raise UsageError(
            f"{record.reference} is not a tool call. `mellow log kind:tool,mcp` lists them."
        )
    return meant[0]


def _is_call(record: Record) -> bool:
    return record.kind in ("tool", "mcp") and record.tool is not None
