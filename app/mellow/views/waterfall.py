"""A trace as a waterfall: one line a step, with a bar on the trace's own time scale."""

from mellow.analysis.traces.totals import Totals, TraceSummary
from mellow.analysis.traces.tree import Trace, TraceStep
from mellow.base.records import FAILURES
from mellow.base.text import Line, Span, Tone, plural, visible
from mellow.base.units import format_count, format_duration, to_datetime
from mellow.views import cells, trace_cells
from mellow.views.charts import sparkline
from mellow.views.lines import cut, line_width, padded

_INFERRED = "≈"
_STATUS, _DURATION, _TOKENS, _COST = 10, 8, 10, 9
_ROOM_FOR_BAR, _ROOM_FOR_TOKENS, _ROOM_FOR_COST, _ROOM_FOR_KIND = 56, 72, 100, 120
_SEPARATOR: Span = (" · ", "faint")


def step_lines(trace: Trace, step: TraceStep, width: int, *, is_folded: bool = False) -> list[Line]:
    """One line for the step, and one for each of its warning headers."""
    is_folded = is_folded and step.has_children
    columns = _columns(trace.summary, step, width, is_folded)
    room = width - line_width(columns)
    rails = step.rails[-max(1, room // 6) :]
    fold = ("▸ " if is_folded else "▾ ") if step.has_children else "─ " if rails else "  "
    lead: Line = [(_guides(rails), "faint"), (fold, "muted" if step.has_children else "faint")]
    hidden = _hidden(step) if is_folded else []
    title = cut([*lead, *_title(step)], room - line_width(hidden))
    lines: list[Line] = [cut([*padded([*title, *hidden], room), *columns], width)]
    below = "".join(["│ " if goes_on else "  " for goes_on in rails])
    below += "│ " if step.has_children and not is_folded else "  "
    for warning in step.warnings:
        lines.append(cut([(below, "faint"), (f"⚠ {visible(warning)}", "warning")], width))
    return lines


def trace_heading(trace: Trace, width: int) -> list[Line]:
    summary = trace.summary
    started = f"  {to_datetime(summary.started_us):%b %d %H:%M:%S}"
    shown_id = summary.trace_id if width >= _ROOM_FOR_KIND else summary.trace_id[:8]
    origin: Line = [(f"{started} · {summary.source} · {shown_id}", "muted")]
    room = width - line_width(origin)
    title = padded(cut([(trace_cells.title(summary)[0], "strong")], room), room)
    totals = _totals(trace)
    lines: list[Line] = [[*title, *origin], totals]
    notes = [note for note in (_context(trace, width), _legend(trace)) if note]
    for note in notes:
        joined = [*lines[-1], _SEPARATOR, *note]
        lines[-1:] = [joined] if line_width(joined) <= width else [lines[-1], note]
    return [cut(line, width) for line in lines]


def summary_line(summary: TraceSummary, width: int) -> Line:
    """A trace as one row of a list."""
    columns = [
        _right(trace_cells.state(summary), _STATUS + 1),
        _right((plural(summary.steps, "step"), "muted"), 10),
        _right((format_duration(summary.duration_us), "plain"), _DURATION),
    ]
    if width >= _ROOM_FOR_COST:
        columns.append(_right(_token_total(summary), _TOKENS + 1))
        columns.append(_right(_cost_total(summary), _COST + 1))
    lead = f"{summary.trace_id[:8]}  {cells.moment(summary.started_us)[0]:<8}  "
    source = f"{summary.source:<10}" * (width >= _ROOM_FOR_COST)
    room = width - line_width(columns)
    title = cut([(lead + source, "muted"), trace_cells.title(summary)], room)
    return cut([*padded(title, room), *columns], width)


def _guides(rails: tuple[bool, ...]) -> str:
    above = "".join(["│ " if goes_on else "  " for goes_on in rails[:-1]])
    return above + ("├─" if rails[-1] else "└─") if rails else ""


def _title(step: TraceStep) -> Line:
    record = step.record
    text, tone = cells.summary(record)
    if record.outcome in FAILURES:
        tone = "bad"
        if record.error and record.error[:20] not in text:
            text += f": {record.error}"
    elif record.kind in ("run", "sampling", "tool") and not record.withheld:
        tone = "literal" if record.kind == "tool" else "strong"
    mark: Line = [(f"{_INFERRED} ", "muted")] if step.is_inferred else []
    return [*mark, (visible(text), tone)]


def _hidden(step: TraceStep) -> Line:
    totals = step.totals
    failures = totals.failures - (step.record.outcome in FAILURES)
    warnings = totals.warnings - len(step.warnings)
    counts: list[tuple[str, int, Tone]] = [
        ("+", totals.steps - 1, "muted"),
        ("✗", failures, "bad"),
        ("⚠", warnings, "warning"),
    ]
    return [(f" {mark}{count:,}", tone) for mark, count, tone in counts if count]


def _columns(summary: TraceSummary, step: TraceStep, width: int, is_folded: bool) -> list[Span]:
    record, totals = step.record, step.totals
    is_unanswered = step.model_call and record.outcome
    status: Span = ("no result", "warning") if is_unanswered else cells.status(record)
    start, duration = record.started_us, record.duration_us or 0
    took, tokens, cost = cells.duration(record), cells.tokens(record), cells.cost(record)
    if is_folded:
        start, tokens, cost = totals.started_us, _token_total(totals), _cost_total(totals)
    if is_folded or record.outcome is None:
        duration = totals.ended_us - start
        took = format_duration(duration), "plain"
    columns = []
    if width >= _ROOM_FOR_KIND:
        columns.append(_right(cells.kind(record), 11))
    columns.append(_right(status, _STATUS))
    if width >= _ROOM_FOR_BAR:
        columns += _bar(summary, step, start, duration, width // (4 if width >= 140 else 7))
    columns.append(_right(took, _DURATION))
    if width >= _ROOM_FOR_TOKENS and summary.tokens is not None:
        columns.append(_right(tokens, _TOKENS))
    if width >= _ROOM_FOR_COST and summary.cost:
        columns.append(_right(cost, _COST))
    return columns


def _bar(
    summary: TraceSummary, step: TraceStep, start: int, duration: int, size: int
) -> list[Span]:
    """Drawn in half cells, and never shorter than one of them."""
    scale = 2 * size / max(summary.duration_us, 1)
    first = min(int((start - summary.started_us) * scale), 2 * size - 1)
    last = min(max(round((start + duration - summary.started_us) * scale), first + 1), 2 * size)
    bar = "╺" * (first % 2) + "━" * (last // 2 - (first + 1) // 2) + "╸" * (last % 2)
    tone = "bad" if step.record.outcome in FAILURES else cells.kind(step.record)[1]
    before = first // 2
    return [(" " + "·" * before, "faint"), (bar, tone), ("·" * (size - before - len(bar)), "faint")]


def _totals(trace: Trace) -> Line:
    summary = trace.summary
    warnings = summary.warnings
    uncounted = summary.uncounted_calls if summary.tokens else 0
    figures: list[tuple[object, Span]] = [
        (summary.outcome in (None, "cancelled", "truncated"), cells.OUTCOMES[summary.outcome]),
        (True, (plural(summary.steps, "step"), "plain")),
        (summary.failures, (f"✗ {summary.failures:,} failed", "bad")),
        (warnings, (f"⚠ {plural(warnings, 'warning')}", "warning")),
        (True, (format_duration(summary.duration_us), "plain")),
        (summary.tokens, _token_total(summary)),
        (uncounted, (f"{plural(uncounted, 'call')} uncounted", "muted")),
        (summary.cost, _cost_total(summary)),
    ]
    return [span for is_shown, figure in figures if is_shown for span in (_SEPARATOR, figure)][1:]


def _context(trace: Trace, width: int) -> Line:
    calls = [step.record for step in trace.steps if step.record.kind == "model"]
    sizes = [call.input_tokens for call in calls if call.input_tokens]
    if len(sizes) < 2:
        return []
    merged = -(-len(sizes) // max(1, width // 4))
    chart = sparkline([max(sizes[at : at + merged]) for at in range(0, len(sizes), merged)])
    growth = f" {format_count(sizes[0])} → {format_count(sizes[-1])}"
    return [("context ", "muted"), (chart, "accent"), (growth, "muted")]


def _legend(trace: Trace) -> Line:
    if any(step.is_inferred for step in trace.steps):
        return [(f"{_INFERRED} inferred", "muted")]
    is_joined = len(trace.steps) > 1 and any(step.record.inferred for step in trace.steps)
    return [("joined by inference", "muted")] if is_joined else []


def _token_total(sums: Totals | TraceSummary) -> Span:
    tokens = trace_cells.tokens(sums)
    return tokens and f"{tokens} tok", "muted"


def _cost_total(sums: Totals | TraceSummary) -> Span:
    return trace_cells.cost(sums), "muted"


def _right(span: Span, size: int) -> Span:
    return f" {span[0]}".rjust(size), span[1]
