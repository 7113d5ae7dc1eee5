"""Scores as tables: a line for each tool, and one for each model."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mellow.analysis.scores import ModelScore, SelectionScore, ToolScore, recommendations
from mellow.base.text import Line, Span, visible
from mellow.base.units import format_count, format_duration
from mellow.store.read.statistics import percentiles
from mellow.views.cells import UNKNOWN, dollars
from mellow.views.lines import cut, line_width, padded

_GAP = 2
_ROOM_FOR_A_NAME = 20
_LONGEST_NAME = 48
_ROOM_FOR_A_SENTENCE = 40


class _Column(NamedTuple):
    title: str
    is_numeric: bool = True
    drop_order: int = 0
    """When the table is too wide, the highest is dropped first. A column with 0 always stays."""


_TOOL_COLUMNS = (
    _Column("tool", is_numeric=False),
    _Column("calls"),
    _Column("success"),
    _Column("p50", drop_order=2),
    _Column("p95", drop_order=1),
    _Column("params"),
    _Column("selection"),
    _Column("advice", is_numeric=False),
    _Column("", is_numeric=False, drop_order=3),
)
_MODEL_COLUMNS = (
    _Column("model", is_numeric=False),
    _Column("calls"),
    _Column("errors"),
    _Column("p50"),
    _Column("p95", drop_order=3),
    _Column("first token", drop_order=1),
    _Column("tok/s"),
    _Column("cache", drop_order=2),
    _Column("cost"),
)


def _by_failures(score: ToolScore | ModelScore) -> tuple[float, ...]:
    """What fails most often comes first, then what has the most advice, then what is used most."""
    if isinstance(score, ModelScore):
        return -(score.measure("errors") or 0), -score.calls
    return _lowest_first(score.success_rate), -len(recommendations(score)), -score.calls


def _lowest_first(value: float | None) -> float:
    return math.inf if value is None else value


def _highest_first(value: float | None) -> float:
    return math.inf if value is None else -value


TOOL_ORDERS: dict[str, Callable[[ToolScore], Any]] = {
    "success": _by_failures,
    "calls": lambda tool: -tool.calls,
    "p50": lambda tool: _highest_first(tool.counts.latency.percentiles(50)[0]),
    "p95": lambda tool: _highest_first(tool.counts.latency.percentiles(95)[0]),
    "params": lambda tool: _lowest_first(tool.parameters.quality),
    "selection": lambda tool: _lowest_first(tool.selection.accuracy),
    "advice": lambda tool: -len(recommendations(tool)),
    "tool": lambda tool: tool.name.casefold(),
}
"""A sort key for each column's title, which puts the worst first. The first is the default."""

MODEL_ORDERS: dict[str, Callable[[ModelScore], Any]] = {
    "errors": _by_failures,
    "calls": lambda model: -model.calls,
    "p50": lambda model: _highest_first(percentiles(model.counts.latencies, 50)[0]),
    "p95": lambda model: _highest_first(percentiles(model.counts.latencies, 95)[0]),
    "first token": lambda model: _highest_first(percentiles(model.counts.first_tokens, 50)[0]),
    "tok/s": lambda model: _lowest_first(model.measure("speed")),
    "cache": lambda model: _lowest_first(model.measure("cache_use")),
    "cost": lambda model: _highest_first(model.measure("cost")),
    "model": lambda model: model.name.casefold(),
}


def tool_table(
    tools: Sequence[ToolScore], width: int, reword: Callable[[str], str] = str
) -> list[Line]:
    """A line of titles, then a line for each tool. `reword` adapts advice to where it is shown."""
    return _table(_TOOL_COLUMNS, [_tool_cells(tool, reword) for tool in tools], width)


def model_table(models: Sequence[ModelScore], width: int) -> list[Line]:
    """A line of titles, then a line for each model."""
    return _table(_MODEL_COLUMNS, list(map(_model_cells, models)), width)


def percent(share: float) -> str:
    """A share as a percentage. It is never rounded to 0% or to 100%."""
    if share >= 1:
        return "100%"
    if 0 < share < 0.01:
        return "<1%"
    return f"{min(share, 0.99):.0%}"


def graded_percent(share: float | None, prefix: str = "") -> Span:
    """A percentage, in a tone that says how good it is."""
    if share is None:
        return UNKNOWN
    text = prefix + percent(share)
    if share > 0.95:
        return text, "good"
    if share >= 0.75:
        return text, "warning"
    return text, "bad"


def duration_text(duration_us: float) -> str:
    return format_duration(round(duration_us))


def speed_text(tokens_per_second: float) -> str:
    if tokens_per_second < 9.95:
        return f"{tokens_per_second:.1f}"
    return format_count(round(tokens_per_second))


def optional_cell(value: float | None, format_value: Callable[[float], str]) -> Span:
    """A cell for a value that may be unknown."""
    if value is None:
        return UNKNOWN
    return format_value(value), "plain"


def success(tool: ToolScore) -> Span:
    """The tool's success rate, marked as an estimate if any call was inferred."""
    return graded_percent(tool.success_rate, "≈" if tool.counts.inferred else "")


def accuracy(selection: SelectionScore) -> Span:
    if selection.accuracy is None:
        return "not scored", "muted"
    text, tone = graded_percent(selection.accuracy)
    if selection.judged:
        text += " model-labelled"
    return text, tone


def cost(model: ModelScore) -> Span:
    is_lower_bound = model.sums.cost_is_lower_bound
    return optional_cell(model.measure("cost"), lambda amount: dollars(amount, is_lower_bound))


def _tool_cells(tool: ToolScore, reword: Callable[[str], str]) -> list[Span]:
    advice = recommendations(tool)
    advice_cells: list[Span] = [("", "warning"), ("", "muted")]
    if advice:
        advice_cells = [(f"⚠ {len(advice)}", "warning"), (reword(advice[0]), "muted")]
    return [
        (tool.name, "literal"),
        (format_count(tool.calls), "plain"),
        success(tool),
        *(
            optional_cell(duration, duration_text)
            for duration in tool.counts.latency.percentiles(50, 95)
        ),
        graded_percent(tool.parameters.quality),
        accuracy(tool.selection),
        *advice_cells,
    ]


def _model_cells(model: ModelScore) -> list[Span]:
    errors = model.measure("errors") or 0
    return [
        (model.name, "accent"),
        (format_count(model.calls), "plain"),
        (percent(errors), "bad" if errors else "muted"),
        *(
            optional_cell(duration, duration_text)
            for duration in percentiles(model.counts.latencies, 50, 95)
        ),
        optional_cell(percentiles(model.counts.first_tokens, 50)[0], duration_text),
        optional_cell(model.measure("speed"), speed_text),
        optional_cell(model.measure("cache_use"), percent),
        cost(model),
    ]


def _table(columns: Sequence[_Column], rows: list[list[Span]], width: int) -> list[Line]:
    titles: list[Span] = [(column.title, "muted") for column in columns]
    rows = [titles, *([(visible(text), tone) for text, tone in row] for row in rows)]
    widths = _widths(columns, rows, width)
    last = max(widths)

    def aligned(cell: Span, index: int) -> Line:
        text = cut([cell], widths[index])
        indent = 0
        if columns[index].is_numeric:
            indent = widths[index] - line_width(text)
        gap = 0 if index == last else _GAP
        return padded([(" " * indent, "plain"), *text], widths[index] + gap)

    return [[span for index in widths for span in aligned(row[index], index)] for row in rows]


def _widths(columns: Sequence[_Column], rows: list[list[Span]], width: int) -> dict[int, int]:
    """The width of each column that fits, by its index.

    The first column, the name, shrinks to fit. A last one without a title takes what is left.
    """
    widths = {}
    for index, column in enumerate(columns):
        if column.title:
            widths[index] = max(line_width([row[index]]) for row in rows)
        else:
            widths[index] = _ROOM_FOR_A_SENTENCE
    name_width = min(widths[0], _LONGEST_NAME)
    widths[0] = 0

    def room() -> int:
        return width - sum(widths.values()) - _GAP * (len(widths) - 1)

    for index in sorted(widths, key=lambda index: -columns[index].drop_order):
        if columns[index].drop_order and room() < min(name_width, _ROOM_FOR_A_NAME):
            del widths[index]
    widths[0] = max(8, min(name_width, room()))
    last = max(widths)
    if not columns[last].title:
        widths[last] += max(0, room())
    return widths
