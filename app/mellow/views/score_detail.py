"""One tool's or one model's score in full, with its charts."""

import textwrap
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from mellow.analysis.scores.advice import recommendations
from mellow.analysis.scores.models import MEASURES, ModelScore, TimeSeries
from mellow.analysis.scores.tools import Bucket, ToolScore
from mellow.base.text import Line, Span, Tone, one_line, plural, visible
from mellow.base.units import DAY, HOUR, MINUTE, SECOND, format_count, now, to_datetime
from mellow.views import scores
from mellow.views.cells import dollars
from mellow.views.charts import bar, columns, curve
from mellow.views.lines import BLANK, side_by_side

_WIDE = 120
_LABEL = 12
_GAP = 4
_MOST_ERRORS = 8
_FACTS_WIDTH = 46
_FEWEST_BUCKETS = 4
_SCALE = 8
_SCORES_MODEL_GAP = 2
_LOW = 4
_TALLEST = 15
_TALL_ENOUGH_FOR_A_CURVE = 5
_ENOUGH_FOR_A_CURVE = 8
_AMOUNTS = ("cost", "errors")


def tool_lines(tool: ToolScore, width: int, height: int) -> list[Line]:
    """It tries to fit the height, and may be longer."""
    if width >= _WIDE:
        return _wide_lines(tool, width, height)
    facts, advice = _facts(tool, False), _advice(tool, width)
    right = max(24, width - _FACTS_WIDTH)
    histogram = _histogram(tool, right, max(len(facts) - 1, height - len(advice) - 2))
    figures = side_by_side([facts, histogram], [width - right, right])
    return [*figures, *[BLANK] * (len(figures) + len(advice) < height), *advice]


def _wide_lines(tool: ToolScore, width: int, height: int) -> list[Line]:
    left = max(76, width * 11 // 20)
    words = [
        *(_heading("Score"), *_facts(tool, True), BLANK),
        *(_heading("Recommendations"), *_advice(tool, left), BLANK),
        *_errors(tool),
    ]
    histogram = _histogram(tool, width - left - _GAP, height - 2)
    return [BLANK, *side_by_side([words, [], histogram], [left, _GAP, width - left - _GAP])]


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
    return [_heading("Commonest errors"), *lines] if lines else []


def _facts(tool: ToolScore, is_wide: bool) -> list[Line]:
    facts = [
        _fact("success", scores.success(tool), _endings(tool, is_wide)),
        _fact("parameters", scores.graded(tool.parameters.quality), _first_tries(tool, is_wide)),
        _fact("selection", scores.accuracy(tool.selection), _rulings(tool, is_wide)),
        *_times(tool, is_wide),
    ]
    if inferred := tool.counts.inferred:
        why = ", where success and time are estimates" if is_wide else ""
        facts.append([(f"≈ {inferred:,} inferred from traffic{why}", "muted")])
    return facts


def _fact(label: str, figure: Span, remark: str) -> Line:
    return [
        (label.ljust(_LABEL), "muted"),
        (figure[0].ljust(5), figure[1]),
        (f" {remark}", "muted"),
    ]


def _endings(tool: ToolScore, is_wide: bool) -> str:
    endings = tool.counts.endings
    counts = {"ok": tool.successes, "failed": tool.failures}
    counts |= {name: endings[name] for name in ("denied", "cancelled")}
    spell = "{:,}".format if is_wide else format_count
    return ", ".join(f"{spell(count)} {name}" for name, count in counts.items() if count)


def _first_tries(tool: ToolScore, is_wide: bool) -> str:
    parameters = tool.parameters
    if not parameters.first_tries:
        return "no schema to check against"
    valid = f"{parameters.valid} of {parameters.first_tries} first tries"
    if not is_wide:
        return valid
    is_sample = parameters.read < tool.calls
    return f"{valid} were valid" + f", in the newest {parameters.read} calls" * is_sample


def _rulings(tool: ToolScore, is_wide: bool) -> str:
    selection = tool.selection
    if not selection.scored:
        return "until calls are marked in Traces, or judged" if is_wide else ""
    right = f"{selection.right:,} of {selection.scored:,}"
    if not is_wide:
        return right if selection.judged else f"{right} marked right"
    marked = f"{selection.marked:,} marked by you" if selection.marked else ""
    judged = f"{selection.judged:,} by {', '.join(selection.judges)}" if selection.judged else ""
    return f"{right} right: {', '.join(filter(None, [marked, judged]))}"


def _times(tool: ToolScore, is_wide: bool) -> list[Line]:
    latency = tool.counts.latency
    p50, p95 = latency.percentiles(50, 95)
    times = {"p50": p50, "p95": p95, "mean": latency.mean_us, "max": latency.max_us}
    pairs: list[Line] = [
        [(f"{name} ", "muted"), scores.known(time, scores.took), ("  ", "plain")]
        for name, time in times.items()
    ]
    rows = {"latency": pairs} if is_wide else {"latency": pairs[:2], "": pairs[2:]}
    lines: list[Line] = [[(name.ljust(_LABEL), "muted"), *chain(*rows[name])] for name in rows]
    return lines if latency.counts else []


def _histogram(tool: ToolScore, width: int, most_buckets: int) -> list[Line]:
    buckets = tool.counts.latency.histogram(max(_FEWEST_BUCKETS, most_buckets))
    if not buckets:
        return [[("No call was timed.", "muted")]]
    most = max(bucket.calls for bucket in buckets)
    room = width - len("< 500 ms ┤ ") - max(len(format_count(one.calls)) for one in buckets)
    lines = [_heading("Latency", f"of {plural(tool.counts.latency.counts.total(), 'call')}")]
    for bucket in buckets:
        drawn: Span = bar(bucket.calls / most, room), "key"
        count: Span = f" {format_count(bucket.calls)}" if bucket.calls else "", "muted"
        lines.append([(f"{_bound(bucket):>8} ", "muted"), ("│", "faint"), drawn, count])
    return lines


def _bound(bucket: Bucket) -> str:
    edge = scores.took(bucket.below_us or bucket.from_us)
    edge = edge.replace(".0 ", " ").replace("m 00s", " min").replace("h 00m", " h")
    return f"{'<' if bucket.below_us else '≥'} {edge}"


def _advice(tool: ToolScore, width: int) -> list[Line]:
    lines: list[Line] = [
        [("  " if number else "⚠ ", "warning"), (text, "plain")]
        for advice in recommendations(tool)
        for number, text in enumerate(textwrap.wrap(visible(advice), max(20, width - 2)))
    ]
    return lines or [[("These figures call for no change.", "muted")]]


class _Plot(NamedTuple):
    measure: str
    title: str
    spell: Callable[[float], str]
    tone: Tone
    if_unknown: str = "not reported"
    overall: str = "on average"


_PLOTS = (
    _Plot("latency", "latency", scores.took, "key", "no call succeeded"),
    _Plot("first_token", "first token", scores.took, "key", "no call was streamed"),
    _Plot("speed", "tokens/s", scores.speed, "literal"),
    _Plot("cache_use", "cache use", scores.percent, "literal", overall="of input tokens"),
    _Plot("cost", "cost", dollars, "warning", "no price is known", "in all"),
    _Plot("errors", "errors", scores.percent, "bad", overall="of calls"),
)


def telling_lines(model: ModelScore, width: int) -> list[Line]:
    """Only the plots that show something, and none for a model with few calls."""
    plots = [plot for plot in _PLOTS if model.measure(plot.measure)]
    if not plots or model.calls < _ENOUGH_FOR_A_CURVE:
        return []
    return model_lines(model, width, _LOW * -(-len(plots) // _across(width)) + 1, plots)


def _across(width: int) -> int:
    return 3 if width >= _WIDE else 2


def model_lines(
    model: ModelScore, width: int, height: int, shown: Sequence[_Plot] = _PLOTS
) -> list[Line]:
    """Where there is room, each plot has its own time axis."""
    across = _across(width)
    down, size = -(-len(shown) // across), max(_SCALE + 12, width // across)
    bars = size - _SCALE - 1 - _SCORES_MODEL_GAP
    timeline = model.timeline(bars)
    is_roomy = height >= down * 6
    tall = min(_TALLEST, max(1, (height + 1) // down - 3 if is_roomy else (height - 1) // down - 1))
    tall -= tall > _TALL_ENOUGH_FOR_A_CURVE and tall % 2 == 0  # So that it has a middle row.
    lines: list[Line] = []
    for row in range(down):
        is_last = row == down - 1
        axis = [_axis(timeline, bars)] if is_roomy or is_last else []
        plots = shown[row * across : (row + 1) * across]
        drawn = [[*_plot(plot, model, timeline, bars, tall), *axis] for plot in plots]
        lines += side_by_side(drawn, [size] * len(drawn)) + [BLANK] * (is_roomy and not is_last)
    return lines


def _plot(
    plot: _Plot, model: ModelScore, timeline: TimeSeries, width: int, height: int
) -> list[Line]:
    values = list(map(MEASURES[plot.measure], timeline.steps))
    top = max((value for value in values if value is not None), default=0)
    shares = [value and value / top for value in values]
    scale = [plot.spell(top) if top else "", *[""] * (height - 1)]
    is_tall = height >= _TALL_ENOUGH_FOR_A_CURVE
    if top and is_tall:
        scale[height // 2], scale[-1] = plot.spell(top / 2), "0"
    is_dense = len(values) - values.count(None) >= max(_ENOUGH_FOR_A_CURVE, len(values) * 0.75)
    draw = curve if is_tall and is_dense and plot.measure not in _AMOUNTS else columns
    lines = [_title(plot, model)]
    for label, row in zip(scale, draw(shares, width, height, plot.tone), strict=True):
        lines.append([(label.rjust(_SCALE), "muted"), ("┤" if label else "│", "faint"), *row])
    return lines


def _title(plot: _Plot, model: ModelScore) -> Line:
    title: Span = f"{plot.title}  ", "strong"
    if (value := model.measure(plot.measure)) is None:
        return [title, (plot.if_unknown, "muted")]
    figure = scores.cost(model) if plot.measure == "cost" else scores.known(value, plot.spell)
    return [title, figure, (f" {plot.overall}", "muted")]


def _axis(timeline: TimeSeries, width: int) -> Line:
    start, step, steps = timeline
    end = start + step * len(steps)
    first, last = (_moment(moment, start, end) for moment in (start, end))
    room = width - len(first) - len(last)
    middle = f"{_period(step)} steps"
    middle = (middle if len(middle) + 4 <= room else "").center(room)
    return [(" " * (_SCALE + 1) + first + middle + last, "muted")]


def _moment(moment: int, start: int, end: int) -> str:
    when = to_datetime(moment)
    if end - start > 3 * DAY:
        return f"{when:%b %d}" if end - start < 300 * DAY else f"{when:%b %Y}"
    if to_datetime(start).date() != to_datetime(now()).date():
        return f"{when:%b %d %H:%M}"
    return f"{when:%H:%M}" if end - start > 10 * MINUTE else f"{when:%H:%M:%S}"


def _period(step: int) -> str:
    units = ((DAY, "d"), (HOUR, "h"), (MINUTE, "min"))
    size, name = next((unit for unit in units if step >= unit[0]), (SECOND, "s"))
    return f"{step / size:.3g} {name}"
