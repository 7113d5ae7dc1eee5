"""Shows the comparison of two traces."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from textwrap import wrap
from typing import Literal

from rich.cells import chop_cells

from mellow.analysis.diff import (
    ActionDifference,
    Change,
    ComparedTrace,
    State,
    StepPair,
    TraceComparison,
)
from mellow.base.records import Record
from mellow.base.text import (
    Line,
    Span,
    Tone,
    common_prefix_length,
    one_line,
    plural,
    split_lines,
    visible,
)
from mellow.views import cells, trace_cells
from mellow.views.diff_changes import change_lines
from mellow.views.lines import BLANK, cut, line_width, note, padded, side_by_side

_LABEL_WIDTH = 9
_GUTTER = 2
_REFERENCE_WIDTH = 9
_LEAST_ROOM = 20
# More than these are folded.
_ANSWER_LINES = 6
_CHANGE_LINES = 10
_EQUAL_STEPS = 4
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
    """The first action that differs, the answers and totals, and then the steps.

    `unfolded` lists long runs of equal steps too.
    """
    column = max(10, (width - _LABEL_WIDTH) // 2)
    table: list[Line] = []
    for label, before, after in _rows(comparison, column - _GUTTER, unfolded):
        table += side_by_side([note(label), before, after], [_LABEL_WIDTH, column, column])
    lead = list(_lead(comparison, width))
    if lead:
        lead.append(BLANK)
    return [*lead, *table, BLANK, *_steps(comparison, width, unfolded)]


def action_lines(action: ActionDifference, width: int) -> Iterator[Line]:
    """A differing action: each run's tool call or answer, from a little before they differ."""
    texts = [one_line(text or "") for text in (action.before_text, action.after_text)]
    room = max(_LEAST_ROOM, width - _GUTTER - _REFERENCE_WIDTH)
    shared = common_prefix_length(*texts)
    if shared > room - _LEAST_ROOM // 2:
        start = "" if action.kind == "answer" else texts[0].partition("(")[0] + "("
        texts = [f"{start}…{text[max(0, shared - _LEAST_ROOM) :]}" for text in texts]
    sides: list[tuple[Literal["removed", "added"], Record | None, str]] = [
        ("removed", action.before, texts[0]),
        ("added", action.after, texts[1]),
    ]
    for state, record, text in sides:
        if not record:
            continue
        sign, tone = _SIGNS[state]
        call = cut([(f"{sign} ", tone), (text or "no answer", state)], room + _GUTTER)
        reference = record.reference if record.seq else ""
        yield [*padded(call, width - len(reference)), (reference, "muted")]


def _lead(comparison: TraceComparison, width: int) -> Iterator[Line]:
    action = comparison.first_action
    if action:
        yield cut(
            [("First action that differs: ", "accent"), (visible(action.description), "strong")],
            width,
        )
        # The table below has both answers.
        if action.kind != "answer":
            yield from action_lines(action, width)
    elif not comparison.is_same and not comparison.unknown:
        yield [("Both runs make the same tool calls, and give the same answer.", "plain")]
    yield from _verdict(comparison)


def _rows(
    comparison: TraceComparison, width: int, unfolded: bool
) -> Iterator[tuple[str, list[Line], list[Line]]]:
    """The rows of the table: a label, and the lines of each trace."""
    before = comparison.before
    after = comparison.after
    yield "trace", _heading(before), _heading(after)
    yield "answer", _answer(before, width, unfolded), _answer(after, width, unfolded)
    old = _figures(before)
    new = _figures(after)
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
    rows: list[str] = []
    for paragraph in split_lines(text):
        for row in wrap(visible(paragraph), width) or [""]:
            # Wrapping counts characters, and a wide one takes two cells.
            rows += chop_cells(row, width) or [""]
    if len(rows) > _ANSWER_LINES and not unfolded:
        del rows[_ANSWER_LINES:]
        rows[-1] = rows[-1][: width - 2].rstrip() + " …"
    return [[(row, "plain")] for row in rows]


def _figures(side: ComparedTrace) -> dict[str, Span | None]:
    summary = side.timeline.summary
    run = side.timeline.run
    calls = f"{side.made('model'):,} model, {side.made('tool'):,} tool"
    if side.reused:
        calls += f", {side.reused:,} reused"
    tokens = trace_cells.tokens(summary)
    cost = trace_cells.cost(summary)
    return {
        "outcome": cells.status(run) if run else None,
        "calls": (calls, "plain"),
        "time": (trace_cells.duration(summary), "plain"),
        "tokens": (tokens, "plain") if tokens else None,
        "cost": (cost, "plain") if cost else None,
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
    """The paired steps with their changes. A long run of equal steps is folded."""
    first = comparison.first_difference
    news = list(_without_repeats(comparison.pairs))
    for is_same, group in groupby(enumerate(comparison.pairs), lambda one: one[1].state == "same"):
        pairs = list(group)
        if is_same and len(pairs) > _EQUAL_STEPS and not unfolded:
            yield _step_line(pairs[0][1], width)
            yield [(f"  ⋯ {len(pairs) - 2:,} more steps are the same", "muted")]
            pairs = pairs[-1:]
        for index, pair in pairs:
            if index == first:
                yield cut([("▼ first difference ", "accent"), ("─" * (width - 19), "faint")], width)
            yield _step_line(pair, width)
            yield from _changes(pair._replace(changes=news[index]), unfolded)


def _without_repeats(pairs: Sequence[StepPair]) -> Iterator[list[Change]]:
    """Each pair's changes, but for those that a step above it has shown.

    A tool's step has the arguments of the model call above it, and often its request's response.
    """
    above: list[set[str]] = []
    for pair in pairs:
        step = pair.after or pair.before
        assert step
        del above[step.timeline_step.depth :]
        above += [set() for _ in range(step.timeline_step.depth + 1 - len(above))]
        new = []
        for change in pair.changes:
            said = repr((change.path, change.before, change.after))
            if step.kind == "model" or not any(said in shown for shown in above):
                new.append(change)
            above[-1].add(said)
        yield new


def _step_line(pair: StepPair, width: int) -> Line:
    steps = [step.timeline_step for step in (pair.before, pair.after) if step]
    taken = next((step.taken for step in steps if step.taken != "here"), "")
    names = " → ".join(dict.fromkeys(step.record.reference for step in steps))
    ending: list[Span] = [(f"  {names}", "muted")]
    if taken:
        ending.insert(0, (f"  {taken}", "accent"))
    tone: Tone = "muted" if pair.state == "same" else "strong"
    summary = visible(steps[-1].record.summary)
    room = width - line_width(ending)
    title = cut([_SIGNS[pair.state], (f" {_indent(pair)}{summary}", tone)], room)
    return [*padded(title, room), *ending]


def _changes(pair: StepPair, unfolded: bool) -> Iterator[Line]:
    indent = f"    {_indent(pair)}"
    lines = list(change_lines(pair.changes))
    shown = lines
    if not unfolded and len(lines) > _CHANGE_LINES + 1:
        shown = lines[:_CHANGE_LINES]
    for line in shown:
        yield [(indent, "plain"), *line]
    if len(shown) < len(lines):
        yield [(f"{indent}⋯ {plural(len(lines) - len(shown), 'more line')}", "muted")]


def _indent(pair: StepPair) -> str:
    step = pair.after or pair.before
    if step is None:
        return ""
    return "  " * min(step.timeline_step.depth, _DEEPEST_INDENT)
