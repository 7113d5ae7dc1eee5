"""Ratings of whether a tool was the right one to call: the user's marks, and a judge's verdicts.

Each is a record of its own.
"""

from collections import Counter, defaultdict
from typing import Literal, NamedTuple

from mellow.analysis.scores.tools import SelectionScore
from mellow.base.errors import UsageError
from mellow.base.records import Content, Entry, Payload, Record, new_id
from mellow.base.text import one_line, well_formed
from mellow.base.units import now
from mellow.core import Core
from mellow.store.filters import Filter
from mellow.store.read.reader import LogReader
from mellow.store.read.scoring import actions_after, stored_calls
from mellow.store.read.traces import records_in_trace

Mark = Literal["right", "wrong", "unmarked"]

# They stand in a record's `tool`, which the log keeps under any content policy.
_ACTIONS = ("mark-right", "mark-wrong", "mark-unmarked", "judge-right", "judge-wrong")


class Rating(NamedTuple):
    """Whether one call of a tool was the right choice, and who says so."""

    tool: str
    is_right: bool
    judge: str | None
    """None for the user's own mark."""


class Ratings:
    """The ratings of the calls that a filter matches."""

    def __init__(self, log: LogReader, condition: Filter) -> None:
        self._log = log
        self._condition = condition
        self._read_to = 0
        self._marks: dict[str, Rating] = {}
        self._verdicts: dict[str, Rating] = {}

    def on(self, call_id: str) -> Rating | None:
        """A call's rating. The user's mark overrides a judge's verdict."""
        return self._marks.get(call_id) or self._verdicts.get(call_id)

    async def catch_up(self) -> None:
        """Reads the ratings that the log has gained."""
        found = await actions_after(self._log, _ACTIONS, self._condition, self._read_to)
        for seq, action, judge, call_id, tool in found:
            self._read_to = seq
            if action == "mark-unmarked":
                self._marks.pop(call_id, None)
            elif tool:
                ratings = self._verdicts if judge else self._marks
                ratings[call_id] = Rating(tool, action.endswith("right"), judge)

    def by_tool(self) -> dict[str, SelectionScore]:
        tools: dict[str, SelectionScore] = defaultdict(SelectionScore)
        for rating, count in Counter((self._verdicts | self._marks).values()).items():
            right, marked, judged, judges = tools[rating.tool]
            if rating.is_right:
                right += count
            if rating.judge:
                judges = tuple(sorted({*judges, rating.judge}))
                tools[rating.tool] = SelectionScore(right, marked, judged + count, judges)
            else:
                tools[rating.tool] = SelectionScore(right, marked + count, judged, judges)
        return tools


async def mark_call(core: Core, record: Record, mark: Mark) -> str:
    """Marks a tool call, and returns a sentence that says so."""
    call = await _tool_call_for(core.log, record)
    name = f"{call.tool} ({call.reference})"
    if mark == "unmarked":
        summary = f"Took the mark off {name}"
    else:
        summary = f"Marked {name} {mark}"
    await core.recorder.record(_rating_entry(call, f"mark-{mark}", summary))
    return f"{summary}."


async def note_verdict(core: Core, call: Record, judge: str, is_right: bool, reason: str) -> None:
    """Records a judge's verdict on a tool call."""
    verdict = "right" if is_right else "wrong"
    summary = f"Model-labelled {verdict}: {call.tool} ({call.reference}). {reason}"
    await core.recorder.record(_rating_entry(call, f"judge-{verdict}", summary, judge, reason))


def _rating_entry(
    call: Record, action: str, summary: str, judge: str | None = None, reason: str = ""
) -> Entry:
    # Outside the call's trace, which would otherwise seem to last until now.
    record = Record(
        id=new_id(),
        started_us=now(),
        kind="system",
        source="system",
        summary=one_line(well_formed(summary)),
        outcome="ok",
        tool=action,
        model=judge,
        parent_id=call.id,
    )
    return Entry(record, Content(response=Payload(body=well_formed(reason).encode())))


async def _tool_call_for(log: LogReader, record: Record) -> Record:
    """The tool call that a record is, is beneath, or asks for. Raises UsageError if not one."""
    if record.seq is None:
        raise UsageError("This step is not in the log yet. Mark it once it has a result.")
    if record.kind == "span" and record.replay_of:  # A step that a fork took over.
        return await _tool_call_for(log, await log.find(record.replay_of))
    if _is_call(record):
        return record
    trace = []
    if record.trace_id:
        trace = await records_in_trace(log, record.trace_id, 0)
    calls = list(filter(_is_call, trace))
    matches = [call for call in calls if call.id == record.parent_id]
    if not matches and record.kind == "model" and record.tool:
        later = [call.seq or 0 for call in calls if call.started_us >= record.started_us]
        stored = await stored_calls(log, later)
        matches = [call.record for call in stored if call.asker_seq == record.seq]
    if len(matches) > 1:
        names = ", ".join(f"{call.tool} ({call.reference})" for call in matches)
        raise UsageError(f"{record.reference} asks for several calls. Mark one of them: {names}.")
    if not matches:
        raise UsageError(
            f"{record.reference} is not a tool call. `mellow log kind:tool,mcp` lists them."
        )
    return matches[0]


def _is_call(record: Record) -> bool:
    return record.kind in ("tool", "mcp") and record.tool is not None
