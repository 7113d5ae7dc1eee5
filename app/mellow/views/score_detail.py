"""One tool's or one model's score in full, with its charts."""

import textwrap
from collections.abc import Callable, Sequence
from itertools import chain
from math import ceil
from typing import NamedTuple

from mellow.analysis.scores import (
    MEASURES,
    Bucket,
    ModelScore,
    TimeSeries,
    ToolScore,
    recommendations,
)
from mellow.base.text import Line, Span, Tone, one_line, plural, visible
from mellow.base.units import DAY, HOUR, MINUTE, SECOND, format_count, now, to_datetime
from mellow.views import scores
from mellow.views.cells import dollars
from mellow.views.charts import bar, columns, curve
from mellow.views.lines import BLANK, line_width, side_by_side

_WIDE = 120
_LABEL_WIDTH = 12
_GAP = 4
_MOST_ERRORS = 8
_FACTS_WIDTH = 46
_FEWEST_BUCKETS = 4
_SCALE_WIDTH = 8
_PLOT_GAP = 2
_COMPACT_PLOT_HEIGHT = 4
_TALLEST = 15
_TALL_ENOUGH_FOR_A_CURVE = 5
_ENOUGH_FOR_A_CURVE = 8
_ENOUGH_TO_JUDGE = 10
_ALWAYS_COLUMNS = ("cost", "errors")


def tool_lines(
    tool: ToolScore, width: int, height: int, reword: Callable[[str], str] = str
) -> list[Line]:
    """A tool's figures, latency histogram and advice. They may overflow a small height."""
    if width >= _WIDE:
        return _wide_lines(tool, width, height, reword)
    facts = _facts(tool, is_wide=False)
    advice = _advice(tool, width, reword)
    right = max(24, width - _FACTS_WIDTH)
    histogram = _histogram(tool, right, max(len(facts) - 1, height - len(advice) - 2))
    lines = side_by_side([facts, histogram], [width - right, right])
    if len(lines) + len(advice) < height:
        lines.append(BLANK)
    return lines + advice


def _wide_lines(
    tool: ToolScore, width: int, height: int, reword: Callable[[str], str]
) -> list[Line]:
    left = max(76, width * 11 // 20)
    right = width - left - _GAP
    text = [_heading("Score"), *_facts(tool, is_wide=True), BLANK]
    text += [_heading("Recommendations"), *_advice(tool, left, reword), BLANK]
    text += _errors(tool)
    histogram = _histogram(tool, right, height - 2)
    return [BLANK, *side_by_side([text, [], histogram], [left, _GAP, right])]


def _heading(title: str, remark: str = "") -> Line:
    return [(title, "heading"), (f" {remark}", "muted")]


def _errors(tool: ToolScore) -> list[Line]:
    lines: list[Line] = [
        [
            (f"{format_count(times):>5} × ", "bad"),
            (one_line(error, 54) or "No reason given", "plain"),
            (f"  last #{seq}", "muted"),
        ]
        for times, seq, error in tool.counts.commonest_errors(_MOST_ERRORS)
    ]
    if not lines:
        return []
    return [_heading("Commonest errors"), *lines]


def _facts(tool: ToolScore, is_wide: bool) -> list[Line]:
    facts = [
        _fact("success", scores.success(tool), _outcome_counts(tool, is_wide)),
        _fact(
            "parameters",
            scores.graded_percent(tool.parameters.quality),
            _first_tries(tool, is_wide),
        ),
        _fact("selection", scores.accuracy(tool.selection), _selection_counts(tool, is_wide)),
        *_latency_lines(tool, is_wide),
    ]
    if inferred := tool.counts.inferred:
        text = f"≈ {inferred:,} inferred from traffic"
        if is_wide:
            text += ", where success and time are estimates"
        facts.append([(text, "muted")])
    return facts


def _fact(label: str, figure: Span, remark: str) -> Line:
    text, tone = figure
    return [(label.ljust(_LABEL_WIDTH), "muted"), (text.ljust(5), tone), (f" {remark}", "muted")]


def _outcome_counts(tool: ToolScore, is_wide: bool) -> str:
    endings = tool.counts.endings
    counts = {"ok": tool.successes, "failed": tool.failures}
    counts |= {name: endings[name] for name in ("denied", "cancelled")}
    format_value = "{:,}".format if is_wide else format_count
    return ", ".join(f"{format_value(count)} {name}" for name, count in counts.items() if count)


def _first_tries(tool: ToolScore, is_wide: bool) -> str:
    parameters = tool.parameters
    if not parameters.first_tries:
        return "no schema to check against"
    valid = f"{parameters.valid} of {parameters.first_tries} first tries"
    if not is_wide:
        return valid
    if parameters.read < tool.calls:
        return f"{valid} were valid, in the newest {parameters.read} calls"
    return f"{valid} were valid"


def _selection_counts(tool: ToolScore, is_wide: bool) -> str:
    selection = tool.selection
    if not selection.scored:
        return "until calls are marked in Traces, or judged" if is_wide else ""
    right = f"{selection.right:,} of {selection.scored:,}"
    if not is_wide and selection.judged:
        return right
    if not is_wide:
        return f"{right} marked right"
    raters = []
    if selection.marked:
        raters.append(f"{selection.marked:,} marked by you")
    if selection.judged:
        raters.append(f"{selection.judged:,} by {', '.join(selection.judges)}")
    return f"{right} right: {', '.join(raters)}"


def _latency_lines(tool: ToolScore, is_wide: bool) -> list[Line]:
    latency = tool.counts.latency
    if not latency.counts:
        return []
    p50, p95 = latency.percentiles(50, 95)
    times = {"p50": p50, "p95": p95, "mean": latency.mean_us, "max": latency.max_us}
    pairs: list[Line] = [
        [(f"{name} ", "muted"), scores.optional_cell(time, scores.duration_text), ("  ", "plain")]
        for name, time in times.items()
    ]
    rows = {"latency": pairs}
    if not is_wide:
        rows = {"latency": pairs[:2], "": pairs[2:]}
    return [[(name.ljust(_LABEL_WIDTH), "muted"), *chain(*row)] for name, row in rows.items()]


def _histogram(tool: ToolScore, width: int, most_buckets: int) -> list[Line]:
    buckets = tool.counts.latency.histogram(max(_FEWEST_BUCKETS, most_buckets))
    if not buckets:
        return [[("No call was timed.", "muted")]]
    most = max(bucket.calls for bucket in buckets)
    room = width - len("< 500 ms ┤ ") - max(len(format_count(one.calls)) for one in buckets)
    calls = plural(tool.counts.latency.counts.total(), "call")
    heading = _heading("Latency", f"of {calls}, not counting waits for approval")
    if line_width(heading) > width:
        heading = _heading("Latency", "without approval waits")
    lines = [heading]
    for bucket in buckets:
        line: list[Span] = [(f"{_bucket_label(bucket):>8} ", "muted"), ("│", "faint")]
        if bucket.calls:
            line.append((bar(bucket.calls / most, room), "key"))
            line.append((f" {format_count(bucket.calls)}", "muted"))
        lines.append(line)
    return lines


def _bucket_label(bucket: Bucket) -> str:
    edge = scores.duration_text(bucket.below_us or bucket.from_us)
    edge = edge.replace(".0 ", " ").replace("m 00s", " min").replace("h 00m", " h")
    if bucket.below_us:
        return f"< {edge}"
    return f"≥ {edge}"


def _advice(tool: ToolScore, width: int, reword: Callable[[str], str]) -> list[Line]:
    lines: list[Line] = []
    for advice in recommendations(tool):
        margin = "⚠ "
        for text in textwrap.wrap(visible(reword(advice)), max(20, width - 2)):
            lines.append([(margin, "warning"), (text, "plain")])
            margin = "  "
    if lines:
        return lines
    if tool.calls < _ENOUGH_TO_JUDGE:
        return [[("Too few calls to judge.", "muted")]]
    return [[("No problems found.", "muted")]]


class _Plot(NamedTuple):
    """How to chart one of a model's measures over time."""

    measure: str
    title: str
    format_value: Callable[[float], str]
    tone: Tone
    if_unknown: str = "not reported"
    overall: str = "on average"


_PLOTS = (
    _Plot("latency", "latency", scores.duration_text, "key", if_unknown="no call succeeded"),
    _Plot(
        "first_token", "first token", scores.duration_text, "key", if_unknown="no call was streamed"
    ),
    _Plot("speed", "tokens/s", scores.speed_text, "literal"),
    _Plot("cache_use", "cache use", scores.percent, "literal", overall="of input tokens"),
    _Plot("cost", "cost", dollars, "warning", if_unknown="no price is known", overall="in all"),
    _Plot("errors", "errors", scores.percent, "bad", overall="of calls"),
)


def telling_lines(model: ModelScore, width: int) -> list[Line]:
    """A model's charts, low and without the empty ones. None if it has few calls."""
    plots = [plot for plot in _PLOTS if model.measure(plot.measure)]
    if not plots or model.calls < _ENOUGH_FOR_A_CURVE:
        return []
    rows = ceil(len(plots) / _plots_per_row(width))
    return model_lines(model, width, _COMPACT_PLOT_HEIGHT * rows + 1, plots)


def model_page(model: ModelScore, width: int, height: int) -> list[Line]:
    """A model's charts, and under them the measures that have nothing to chart."""
    plots = [plot for plot in _PLOTS if model.measure(plot.measure)]
    titles = [_title(plot, model) for plot in _PLOTS if plot not in plots]
    per_row = _plots_per_row(width)
    lines: list[Line] = []
    for start in range(0, len(titles), per_row):
        row = [[title] for title in titles[start : start + per_row]]
        lines += side_by_side(row, [width // per_row] * len(row))
    if not plots:
        return lines
    return model_lines(model, width, height - len(lines), plots) + lines


def _plots_per_row(width: int) -> int:
    return 3 if width >= _WIDE else 2


def model_lines(
    model: ModelScore, width: int, height: int, plots: Sequence[_Plot] = _PLOTS
) -> list[Line]:
    """A grid of a model's charts. Where there is room, every row has a time axis."""
    per_row = _plots_per_row(width)
    rows = ceil(len(plots) / per_row)
    cell_width = max(_SCALE_WIDTH + 12, width // per_row)
    plot_width = cell_width - _SCALE_WIDTH - 1 - _PLOT_GAP
    timeline = model.timeline(plot_width)
    is_roomy = height >= rows * 6
    plot_height = _plot_height(height, rows, is_roomy)
    lines: list[Line] = []
    for row in range(rows):
        is_last = row == rows - 1
        blocks = []
        for plot in plots[row * per_row : (row + 1) * per_row]:
            block = _plot(plot, model, timeline, plot_width, plot_height)
            if is_roomy or is_last:
                block.append(_axis(timeline, plot_width))
            blocks.append(block)
        lines += side_by_side(blocks, [cell_width] * len(blocks))
        if is_roomy and not is_last:
            lines.append(BLANK)
    return lines


def _plot_height(grid_height: int, rows: int, is_roomy: bool) -> int:
    """The height that is left for a chart, after titles, axes and blank lines."""
    height = (grid_height - 1) // rows - 1
    if is_roomy:
        height = (grid_height + 1) // rows - 3
    height = min(_TALLEST, max(1, height))
    if height > _TALL_ENOUGH_FOR_A_CURVE and height % 2 == 0:
        height -= 1  # So that it has a middle row to label.
    return height


def _plot(
    plot: _Plot, model: ModelScore, timeline: TimeSeries, width: int, height: int
) -> list[Line]:
    """One chart with its title and scale: a curve if it is tall and has few gaps, else columns."""
    values = list(map(MEASURES[plot.measure], timeline.steps))
    known = [value for value in values if value is not None]
    top = max(known, default=0)
    shares = [value / top if value else value for value in values]
    is_tall = height >= _TALL_ENOUGH_FOR_A_CURVE
    scale = [""] * height
    if top:
        scale[0] = plot.format_value(top)
        if is_tall:
            scale[height // 2] = plot.format_value(top / 2)
            scale[-1] = "0"
    is_dense = len(known) >= max(_ENOUGH_FOR_A_CURVE, len(values) * 0.75)
    if is_tall and is_dense and plot.measure not in _ALWAYS_COLUMNS:
        chart = curve(shares, width, height, plot.tone)
    else:
        chart = columns(shares, width, height, plot.tone)
    lines = [_title(plot, model)]
    for label, row in zip(scale, chart, strict=True):
        tick = "┤" if label else "│"
        lines.append([(label.rjust(_SCALE_WIDTH), "muted"), (tick, "faint"), *row])
    return lines


def _title(plot: _Plot, model: ModelScore) -> Line:
    title: Span = f"{plot.title}  ", "strong"
    value = model.measure(plot.measure)
    if value is None:
        return [title, (plot.if_unknown, "muted")]
    figure: Span = (plot.format_value(value), "plain")
    if plot.measure == "cost":  # It may be a lower bound.
        figure = scores.cost(model)
    return [title, figure, (f" {plot.overall}", "muted")]


def _axis(timeline: TimeSeries, width: int) -> Line:
    """The time axis: its start, its end and, if there is room, the length of a step."""
    start, step, steps = timeline
    end = start + step * len(steps)
    first = _time_label(start, start, end)
    last = _time_label(end, start, end)
    room = width - len(first) - len(last)
    middle = f"{_period(step)} steps"
    if len(middle) + 4 > room:
        middle = ""
    return [(" " * (_SCALE_WIDTH + 1) + first + middle.center(room) + last, "muted")]


def _time_label(moment: int, start: int, end: int) -> str:
    """A moment, as precisely as suits an axis from `start` to `end`."""
    when = to_datetime(moment)
    length = end - start
    if length >= 300 * DAY:
        return f"{when:%b %Y}"
    if length > 3 * DAY:
        return f"{when:%b %d}"
    if to_datetime(start).date() != to_datetime(now()).date():
        return f"{when:%b %d %H:%M}"
    if length > 10 * MINUTE:
        return f"{when:%H:%M}"
    return f"{when:%H:%M:%S}"


def _period(step: int) -> str:
    for size, unit in ((DAY, "d"), (HOUR, "h"), (MINUTE, "min")):
        if step >= size:
            return f"{step / size:.3g} {unit}"
    return f"{step / SECOND:.3g} s"
