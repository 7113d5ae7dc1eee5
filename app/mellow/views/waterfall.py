"""A trace as a waterfall: one line a step, with a bar on the trace's own time scale."""

import re
from collections.abc import Sequence
from math import ceil

from mellow.analysis.traces import Totals, Trace, TraceStep, TraceSummary
from mellow.base.records import FAILURES, Record, Role
from mellow.base.text import Line, Span, Tone, plural, visible
from mellow.base.units import format_count, format_duration, to_datetime
from mellow.views import cells, trace_cells
from mellow.views.charts import sparkline
from mellow.views.lines import cut, line_width, padded, separated
from mellow.views.matches import with_match

_INFERRED = "≈"
_STATUS_WIDTH = 10
_DURATION_WIDTH = 8
_TOKENS_WIDTH = 10
_COST_WIDTH = 9
# The width of screen from which each optional column is shown.
_ROOM_FOR_BAR = 56
_ROOM_FOR_TOKENS = 72
_ROOM_FOR_COST = 100
_ROOM_FOR_KIND = 120
_TITLE_TONES: dict[str, Tone] = {"run": "strong", "sampling": "strong", "tool": "literal"}
_SEPARATOR: Span = (" · ", "faint")
_MIN_MODEL_WIDTH = 10
_PURPOSES: dict[Role | None, str] = {
    "compaction": "compaction",
    "title": "title",
    "topic-check": "topic check",
    "routing": "routing",
    "quota-check": "quota check",
    "side-call": "side call",
}


def lines_above(trace: Trace, step: TraceStep) -> int:
    """How many of a step's lines come before its own."""
    return int(bool(_change_before(trace, step)))


def step_lines(
    trace: Trace, step: TraceStep, width: int, *, is_folded: bool = False, is_held: bool = False
) -> list[Line]:
    """A line for the step and for each warning header, below one for a turn or a hand-off."""
    is_folded = is_folded and step.has_children
    columns = _columns(trace.summary, step, width, is_folded or bool(step.sub_agent), is_held)
    room = width - line_width(columns)
    rails = step.rails[-max(1, room // 6) :]
    hidden = _hidden_counts(step) if is_folded else []
    lead: Line = [(_branch(rails), "faint"), _fold_mark(step, is_folded)]
    title_room = room - line_width(hidden)
    words = _title(step, title_room - line_width(lead), max(_MIN_MODEL_WIDTH, room // 4))
    title = cut([*lead, *words], title_room)
    lines: list[Line] = [cut([*padded([*title, *hidden], room), *columns], width)]
    if change := _change_before(trace, step):
        above = _guides([*rails[:-1], True]) if rails else ""
        lines.insert(0, cut([(above, "faint"), *change], width))
    below = _guides([*rails, step.has_children and not is_folded])
    for warning in step.warnings:
        lines.append(cut([(below, "faint"), (f"⚠ {visible(warning)}", "warning")], width))
    return lines


def trace_heading(trace: Trace, width: int) -> list[Line]:
    """The lines above the steps: the title, the totals and the growth of the context."""
    summary = trace.summary
    started = f"  {to_datetime(summary.started_us):%b %d %H:%M:%S}"
    shown_id = summary.trace_id if width >= _ROOM_FOR_KIND else summary.trace_id[:8]
    origin: Line = [(f"{started} · {summary.source} · {shown_id}", "muted")]
    room = width - line_width(origin)
    title = padded(cut([(trace_cells.title(summary)[0], "strong")], room), room)
    totals = _totals(trace)
    lines: list[Line] = [[*title, *origin], totals]
    for note in filter(None, (_context_growth(trace, width), _legend(trace))):
        joined = [*lines[-1], _SEPARATOR, *note]
        if line_width(joined) <= width:
            lines[-1] = joined
        else:
            lines.append(note)
    if labels := trace_cells.label_line(summary.labels):
        lines.append(labels)
    return [cut(line, width) for line in lines]


def summary_line(summary: TraceSummary, width: int, match: Line = ()) -> Line:
    """A trace as one row of a list. `match` is an excerpt of what a filter found in it."""
    columns = [
        _right_aligned(trace_cells.state(summary), _STATUS_WIDTH + 1),
        _right_aligned((plural(summary.steps, "step"), "muted"), 10),
        _right_aligned((trace_cells.duration(summary), "plain"), _DURATION_WIDTH),
    ]
    lead = f"{summary.trace_id[:8]}  {cells.moment(summary.started_us)[0]:<8}  "
    if width >= _ROOM_FOR_COST:
        lead += f"{summary.source:<10}"
        columns.append(_right_aligned(_token_total(summary), _TOKENS_WIDTH + 1))
        columns.append(_right_aligned(_cost_total(summary), _COST_WIDTH + 1))
    room = width - line_width(columns)
    words = with_match(trace_cells.row_title(summary, room - len(lead)), match, room - len(lead))
    title = cut([(lead, "muted"), *words], room)
    return cut([*padded(title, room), *columns], width)


def _guides(rails: Sequence[bool]) -> str:
    """The tree's vertical lines. A rail is true where another step follows at that level."""
    return "".join(["│ " if continues else "  " for continues in rails])


def _branch(rails: Sequence[bool]) -> str:
    """The tree's lines before a step."""
    if not rails:
        return ""
    corner = "├─" if rails[-1] else "└─"
    return _guides(rails[:-1]) + corner


def _fold_mark(step: TraceStep, is_folded: bool) -> Span:
    if is_folded:
        return "▸ ", "muted"
    if step.has_children:
        return "▾ ", "muted"
    if step.rails:
        return "─ ", "faint"
    return "  ", "faint"


def _change_before(trace: Trace, step: TraceStep) -> Line:
    """What happened to the conversation just before a model call, if anything did."""
    record = step.record
    if record.role == "handoff":
        return [(visible(f"⇄ hand-off to {record.agent or 'another agent'}"), "accent")]
    if record.role == "compacted":
        return [("≡ history compacted", "accent")]
    if record.role != "user-turn" or not trace.has_several_turns:
        return []
    if record.question:
        return [("» user: ", "accent"), (visible(record.question), "strong")]
    return [("» user", "accent")]


def _with_short_model(record: Record, text: str, width: int) -> str:
    """A model call's summary, with only as many of the last words of the model's name as fit."""
    name = record.model or ""
    if record.kind != "model" or len(name) <= width:
        return text
    return text.replace(name, cells.short_model(name, width), 1)


def _with_short_call(record: Record, text: str, width: int) -> str:
    """A text that holds a tool call. If it is too wide, its first argument loses its name."""
    if len(text) <= width or not record.tool:
        return text
    name = re.escape(record.tool.partition(",")[0])
    return re.sub(rf"({name}\()\w+=(?!true|false|null)", r"\1", text, count=1)


def _title(step: TraceStep, room: int, model_width: int) -> Line:
    record = step.record
    text, tone = cells.summary(record)
    text = _with_short_call(record, _with_short_model(record, text, model_width), room)
    if record.outcome in FAILURES:
        tone = "bad"
        if record.error and record.error[:20] not in text:
            text += f": {record.error}"
    elif not record.withheld:
        tone = _TITLE_TONES.get(record.kind, tone)
    marks: list[Span] = []
    if step.is_inferred:
        marks.append((f"{_INFERRED} ", "muted"))
    if step.sub_agent:
        marks.append((f"@{visible(step.sub_agent)}", "accent"))
        if text.startswith(f"{step.sub_agent}("):
            text = text.removeprefix(step.sub_agent)
        else:
            text = f" {text}"
    if record.role in _PURPOSES:
        marks.append((f"[{_PURPOSES[record.role]}] ", "accent"))
    if record.inferred == "record" and record.gist and not step.sub_agent:
        # The row above has the arguments too, so they give way to the result.
        result: Span = (visible(f" → {record.gist}"), tone)
        left = room - line_width(marks)
        call_width = max(left - line_width([result]), left // 2, len(record.tool or "") + 2)
        call = _with_short_call(record, record.title, call_width)
        return [*marks, *cut([(visible(call), tone)], call_width), result]
    return [*marks, (visible(text), tone)]


def _hidden_counts(step: TraceStep) -> Line:
    """How many steps, failures and warnings a folded step hides."""
    totals = step.totals
    failures = totals.failures
    if step.record.outcome in FAILURES:
        failures -= 1
    warnings = totals.warnings - len(step.warnings)
    counts: list[tuple[str, int, Tone]] = [
        ("+", totals.steps - 1, "muted"),
        ("✗", failures, "bad"),
        ("⚠", warnings, "warning"),
    ]
    return [(f" {mark}{count:,}", tone) for mark, count, tone in counts if count]


def _columns(
    summary: TraceSummary, step: TraceStep, width: int, has_totals: bool, is_held: bool
) -> list[Span]:
    """The cells to the right of a step's title. A fold and a sub-agent show totals."""
    record = step.record
    status = cells.HELD if is_held else cells.status(record)
    if step.model_call and record.outcome == "cancelled":
        status = ("no result", "warning")
    if has_totals:
        start = step.totals.started_us
        tokens = _token_total(step.totals)
        cost = _cost_total(step.totals)
    else:
        start = record.started_us
        tokens = cells.tokens(record)
        cost = cells.cost(record)
    if has_totals or record.outcome is None:
        duration = step.totals.ended_us - start
        duration_cell: Span = (format_duration(duration), "plain")
    else:
        duration = record.duration_us or 0
        duration_cell = cells.duration(record)

    columns = []
    if width >= _ROOM_FOR_KIND:
        columns.append(_right_aligned(cells.kind(record), 11))
    columns.append(_right_aligned(status, _STATUS_WIDTH))
    has_times = summary.duration_us is not None
    if width >= _ROOM_FOR_BAR and has_times:
        bar_width = width // 4 if width >= 140 else width // 7
        columns += _bar(summary, step, start, duration, bar_width)
    if has_times:
        columns.append(_right_aligned(duration_cell, _DURATION_WIDTH))
    if width >= _ROOM_FOR_TOKENS and summary.tokens is not None:
        columns.append(_right_aligned(tokens, _TOKENS_WIDTH))
    if width >= _ROOM_FOR_COST and summary.cost:
        columns.append(_right_aligned(cost, _COST_WIDTH))
    return columns


def _bar(
    summary: TraceSummary, step: TraceStep, start: int, duration: int, width: int
) -> list[Span]:
    """A step's bar on the trace's time scale. It is drawn in half cells, and is at least one."""
    halves = 2 * width
    scale = halves / max(summary.duration_us or 0, 1)
    offset = start - summary.started_us
    first = min(int(offset * scale), halves - 1)
    last = min(max(round((offset + duration) * scale), first + 1), halves)
    bar = "━" * (last // 2 - (first + 1) // 2)
    if first % 2:
        bar = "╺" + bar
    if last % 2:
        bar += "╸"
    _, tone = cells.kind(step.record)
    if step.record.outcome in FAILURES:
        tone = "bad"
    before = first // 2
    after = width - before - len(bar)
    return [(" " + "·" * before, "faint"), (bar, tone), ("·" * after, "faint")]


def _totals(trace: Trace) -> Line:
    summary = trace.summary
    figures: list[Span] = []
    if summary.outcome in (None, "cancelled", "truncated"):
        figures.append(cells.OUTCOMES[summary.outcome])
    figures.append((plural(summary.steps, "step"), "plain"))
    if summary.failures:
        figures.append((f"✗ {summary.failures:,} failed", "bad"))
    if summary.warnings:
        figures.append((f"⚠ {plural(summary.warnings, 'warning')}", "warning"))
    if summary.duration_us is not None:
        figures.append((trace_cells.duration(summary), "plain"))
    if summary.tokens:
        figures.append(_token_total(summary))
        if summary.uncounted_calls:
            figures.append((f"{plural(summary.uncounted_calls, 'call')} uncounted", "muted"))
    if summary.cost:
        figures.append(_cost_total(summary))
    return separated(figures, _SEPARATOR)


def _context_growth(trace: Trace, width: int) -> Line:
    """A sparkline of the input tokens of the main conversation's calls."""
    calls = [step.record for step in trace.main_conversation]
    sizes = [call.input_tokens for call in calls if call.input_tokens]
    if len(sizes) < 2:
        return []
    per_bar = ceil(len(sizes) / max(1, width // 4))
    chart = sparkline([max(sizes[at : at + per_bar]) for at in range(0, len(sizes), per_bar)])
    growth = f" {format_count(sizes[0])} → {format_count(sizes[-1])}"
    return [("context ", "muted"), (chart, "accent"), (growth, "muted")]


def _legend(trace: Trace) -> Line:
    if any(step.is_inferred for step in trace.steps):
        return [(f"{_INFERRED} inferred", "muted")]
    if len(trace.steps) > 1 and any(step.record.inferred for step in trace.steps):
        return [("joined by inference", "muted")]
    return []


def _token_total(totals: Totals | TraceSummary) -> Span:
    tokens = trace_cells.tokens(totals)
    if not tokens:
        return "", "muted"
    return f"{tokens} tok", "muted"


def _cost_total(totals: Totals | TraceSummary) -> Span:
    return trace_cells.cost(totals), "muted"


def _right_aligned(span: Span, width: int) -> Span:
    text, tone = span
    return f" {text}".rjust(width), tone
