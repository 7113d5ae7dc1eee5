"""How a comparison of two traces reads."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from textwrap import wrap

from rich.cells import chop_cells

from mellow.analysis.diff.traces import ComparedTrace, State, StepPair, TraceComparison
from mellow.base.text import Line, Span, Tone, one_line, plural, split_lines, visible
from mellow.base.units import format_duration
from mellow.views import cells, trace_cells
from mellow.views.diff_changes import change_lines
from mellow.views.lines import BLANK, cut, line_width, padded, side_by_side

_LABEL, _GUTTER = 9, 2
_ANSWER_LINES, _CHANGE_LINES, _EQUAL_STEPS = 6, 10, 4
_DEEPEST_INDENT = 4
_SIGNS: dict[State, Span] = {
    "same": ("=", "muted"),
    "changed": ("≠", "warning"),
    "removed": ("-", "bad"),
    "added": ("+", "good"),
    "unknown": ("?", "warning"),
}


def trace_diff_lines(
    comparison: TraceComparison, width: int, *, unfolded: bool = False
) -> Sequence[Line]:
    """The answers and totals, then the steps. `unfolded` lists long runs of equal steps too."""
    column = max(10, (width - _LABEL) // 2)
    table = [
        line
        for label, *sides in _rows(comparison, column - _GUTTER, unfolded)
        for line in side_by_side([[[(label, "muted")]], *sides], [_LABEL, column, column])
    ]
    return [*table, BLANK, *_verdict(comparison), *_steps(comparison, width, unfolded)]


def _rows(
    comparison: TraceComparison, width: int, unfolded: bool
) -> Iterator[tuple[str, list[Line], list[Line]]]:
    before, after = comparison.before, comparison.after
    yield "trace", _heading(before), _heading(after)
    yield "answer", _answer(before, width, unfolded), _answer(after, width, unfolded)
    old, new = _figures(before), _figures(after)
    for label in old:
        if old[label] or new[label]:
            yield label, [[old[label] or cells.UNKNOWN]], [[new[label] or cells.UNKNOWN]]


def _heading(side: ComparedTrace) -> list[Line]:
    summary = side.timeline.summary
    rerun = f" · {summary.rerun}" if summary.rerun else ""
    when = cells.moment(summary.started_us)[0]
    return [[(summary.trace_id[:8], "strong"), (f" · {when}{rerun}", "muted")]]


def _answer(side: ComparedTrace, width: int, unfolded: bool) -> list[Line]:
    if side.answer is None:
        return [[cells.UNKNOWN]]
    text = side.answer if unfolded else one_line(side.answer, width * (_ANSWER_LINES + 1))
    rows = [
        part
        for paragraph in split_lines(text)
        for row in wrap(visible(paragraph), width) or [""]
        for part in chop_cells(row, width) or [""]
    ]
    if len(rows) > _ANSWER_LINES and not unfolded:
        rows[_ANSWER_LINES - 1 :] = [rows[_ANSWER_LINES - 1][: width - 2].rstrip() + " …"]
    return [[(row, "plain")] for row in rows]


def _figures(side: ComparedTrace) -> dict[str, Span | None]:
    summary, run = side.timeline.summary, side.timeline.run
    reused = f", {side.reused:,} reused" if side.reused else ""
    calls = f"{side.made('model'):,} model, {side.made('tool'):,} tool{reused}"
    return {
        "outcome": run and cells.status(run),
        "calls": (calls, "plain"),
        "time": (format_duration(summary.duration_us), "plain"),
        "tokens": None if summary.tokens is None else (trace_cells.tokens(summary), "plain"),
        "cost": None if summary.cost is None else (trace_cells.cost(summary), "plain"),
    }


def _verdict(comparison: TraceComparison) -> Iterator[Line]:
    if count := comparison.unknown:
        reason = "withheld, cut or gone"
        yield [
            (f"⚠ The content of {plural(count, 'step')} is {reason}, and not compared.", "warning")
        ]
    elif comparison.is_same:
        yield [("✓ The two traces are the same, apart from ids and times.", "good")]


def _steps(comparison: TraceComparison, width: int, unfolded: bool) -> Iterator[Line]:
    first = comparison.first_difference
    for is_same, group in groupby(enumerate(comparison.pairs), lambda one: one[1].state == "same"):
        pairs = list(group)
        if is_same and len(pairs) > _EQUAL_STEPS and not unfolded:
            yield _step_line(pairs[0][1], width)
            yield [(f"  ⋯ {len(pairs) - 2:,} more steps are the same", "muted")]
            pairs = pairs[-1:]
        for at, pair in pairs:
            if at == first:
                yield cut([("▼ first difference ", "accent"), ("─" * (width - 19), "faint")], width)
            yield _step_line(pair, width)
            yield from _changes(pair, unfolded)


def _step_line(pair: StepPair, width: int) -> Line:
    moves = [step.timeline_step for step in (pair.before, pair.after) if step]
    taken = next((move.taken for move in moves if move.taken != "here"), "")
    names = " → ".join(dict.fromkeys(move.record.reference for move in moves))
    ending: Line = [(f"  {taken}" if taken else "", "accent"), (f"  {names}", "muted")]
    tone: Tone = "muted" if pair.state == "same" else "strong"
    summary = visible(moves[-1].record.summary)
    room = width - line_width(ending)
    title = cut([_SIGNS[pair.state], (f" {_indent(pair)}{summary}", tone)], room)
    return [*padded(title, room), *ending]


def _changes(pair: StepPair, unfolded: bool) -> Iterator[Line]:
    indent = f"    {_indent(pair)}"
    lines = list(change_lines(pair.changes))
    shown = lines if unfolded or len(lines) <= _CHANGE_LINES + 1 else lines[:_CHANGE_LINES]
    yield from ([(indent, "plain"), *line] for line in shown)
    if len(shown) < len(lines):
        yield [(f"{indent}⋯ {plural(len(lines) - len(shown), 'more line')}", "muted")]


def _indent(pair: StepPair) -> str:
    step = pair.after or pair.before
    return "  " * min(step.timeline_step.depth if step else 0, _DEEPEST_INDENT)
