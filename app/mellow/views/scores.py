"""Scores as tables: a line for each tool, and one for each model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mellow.analysis.scores.advice import recommendations
from mellow.analysis.scores.models import ModelScore
from mellow.analysis.scores.tools import SelectionScore, ToolScore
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
    spared: int = 0
    """When the table is too wide, the columns with the highest go first. With 0 it stays."""


_TOOL_COLUMNS = (
    _Column("tool", False),
    _Column("calls"),
    _Column("success"),
    _Column("p50", spared=2),
    _Column("p95", spared=1),
    _Column("params"),
    _Column("selection"),
    _Column("advice", False),
    _Column("", False, spared=3),
)
_MODEL_COLUMNS = (
    _Column("model", False),
    _Column("calls"),
    _Column("errors"),
    _Column("p50"),
    _Column("p95", spared=3),
    _Column("first token", spared=1),
    _Column("tok/s"),
    _Column("cache", spared=2),
    _Column("cost"),
)


def tool_table(tools: Sequence[ToolScore], width: int) -> list[Line]:
    """The titles, and then the rows."""
    return _table(_TOOL_COLUMNS, list(map(_tool_cells, tools)), width)


def model_table(models: Sequence[ModelScore], width: int) -> list[Line]:
    return _table(_MODEL_COLUMNS, list(map(_model_cells, models)), width)


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < share < 0.01:
        return "<1%"
    return f"{min(share, 0.99) if share < 1 else 1:.0%}"


def graded(share: float | None, sign: str = "") -> Span:
    if share is None:
        return UNKNOWN
    return sign + percent(share), "good" if share > 0.95 else "warning" if share >= 0.75 else "bad"


def took(duration_us: float) -> str:
    return format_duration(round(duration_us))


def speed(tokens_per_second: float) -> str:
    is_slow = tokens_per_second < 9.95
    return f"{tokens_per_second:.1f}" if is_slow else format_count(round(tokens_per_second))


def known(value: float | None, spell: Callable[[float], str]) -> Span:
    return UNKNOWN if value is None else (spell(value), "plain")


def success(tool: ToolScore) -> Span:
    return graded(tool.success_rate, "≈" if tool.counts.inferred else "")


def accuracy(selection: SelectionScore) -> Span:
    if selection.accuracy is None:
        return "not scored", "muted"
    text, tone = graded(selection.accuracy)
    return text + " model-labelled" * bool(selection.judged), tone


def cost(model: ModelScore) -> Span:
    is_lower_bound = model.sums.cost_is_lower_bound
    return known(model.measure("cost"), lambda amount: dollars(amount, is_lower_bound))


def _tool_cells(tool: ToolScore) -> list[Span]:
    advice = recommendations(tool)
    return [
        (tool.name, "literal"),
        (format_count(tool.calls), "plain"),
        success(tool),
        *(known(duration, took) for duration in tool.counts.latency.percentiles(50, 95)),
        graded(tool.parameters.quality),
        accuracy(tool.selection),
        (f"⚠ {len(advice)}" if advice else "", "warning"),
        (advice[0] if advice else "", "muted"),
    ]


def _model_cells(model: ModelScore) -> list[Span]:
    errors = model.measure("errors") or 0
    return [
        (model.name, "accent"),
        (format_count(model.calls), "plain"),
        (percent(errors), "bad" if errors else "muted"),
        *(known(duration, took) for duration in percentiles(model.counts.latencies, 50, 95)),
        known(percentiles(model.counts.first_tokens, 50)[0], took),
        known(model.measure("speed"), speed),
        known(model.measure("cache_use"), percent),
        cost(model),
    ]


def _table(columns: Sequence[_Column], rows: list[list[Span]], width: int) -> list[Line]:
    titles: list[Span] = [(column.title, "muted") for column in columns]
    rows = [titles, *([(visible(text), tone) for text, tone in row] for row in rows)]
    widths = _widths(columns, rows, width)

    def placed(cell: Span, place: int) -> Line:
        text = cut([cell], widths[place])
        lead = widths[place] - line_width(text) if columns[place].is_numeric else 0
        return padded([(" " * lead, "plain"), *text], widths[place] + _GAP * (place < max(widths)))

    return [[span for place in widths for span in placed(row[place], place)] for row in rows]


def _widths(columns: Sequence[_Column], rows: list[list[Span]], width: int) -> dict[int, int]:
    """By place, for the columns that fit. One without a title takes the room that is left."""
    widths = {
        place: max(line_width([row[place]]) for row in rows) if title else _ROOM_FOR_A_SENTENCE
        for place, (title, *_) in enumerate(columns)
    }
    name, widths[0] = min(widths[0], _LONGEST_NAME), 0

    def room() -> int:
        return width - sum(widths.values()) - _GAP * (len(widths) - 1)

    for place in sorted(widths, key=lambda place: -columns[place].spared):
        if columns[place].spared and room() < min(name, _ROOM_FOR_A_NAME):
            del widths[place]
    widths[0] = max(8, min(name, room()))
    if not columns[max(widths)].title:
        widths[max(widths)] += max(0, room())
    return widths
