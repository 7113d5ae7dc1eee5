"""Small charts made of characters."""

from collections.abc import Sequence
from itertools import groupby
from math import ceil
from operator import itemgetter

from mellow.base.text import Line, Span, Tone

_BARS = "▁▂▃▄▅▆▇█"
_BAR_ENDS = " ▏▎▍▌▋▊▉"
_WIDEST_COLUMN = 6


def sparkline(values: Sequence[float]) -> str:
    """One bar for each value. Zero is a dot, so that it differs from a small value."""
    top = max(values, default=0)
    bars = []
    for value in values:
        if value:
            bars.append(_BARS[round(value / top * (len(_BARS) - 1))])
        else:
            bars.append("·")
    return "".join(bars)


def bar(share: float, width: int) -> str:
    """A horizontal bar for a share from 0 to 1. Any share above zero is visible."""
    whole, eighths = divmod(ceil(share * width * 8), 8)
    return ("█" * whole + _BAR_ENDS[eighths]).rstrip()


def columns(shares: Sequence[float | None], width: int, height: int, tone: Tone) -> list[Line]:
    """A column chart of shares from 0 to 1. Zero is a faint line, and None is a gap."""
    gap = 1 if width >= 3 * len(shares) else 0
    share_at: list[float | None] = [None] * width
    for index, share in enumerate(shares):
        start = index * width // len(shares)
        end = (index + 1) * width // len(shares)
        size = min(end - start - gap, _WIDEST_COLUMN)
        share_at[start : start + size] = [share] * size
    return [
        _merged([_column_cell(share, height, level, tone) for share in share_at])
        for level in reversed(range(height))
    ]


def layered_columns(shares: Sequence[tuple[float, float]], step: int, height: int) -> list[Line]:
    """A chart with `step` cells to a column. Each has a whole share, and a shaded lower part."""
    gap = 1 if step > 2 else 0
    lines = []
    for level in reversed(range(height)):
        cells: list[Span] = []
        for whole, lower in shares:
            cell = _column_cell(whole, height, level, "accent")
            filled = min(1, whole * height - level)
            # A cell has one shade, so the layer that has most of it takes it.
            if filled > 0 and lower * height - level > filled / 2:
                cell = ("▒" if cell[0] == "█" else cell[0], "good")
            cells += [cell] * (step - gap) + [(" ", cell[1])] * gap
        lines.append(_merged(cells))
    return lines


def curve(shares: Sequence[float | None], width: int, height: int, tone: Tone) -> list[Line]:
    """A line chart of shares from 0 to 1. It breaks at None, and a lone point is a dot."""
    share_at = [shares[x * len(shares) // width] for x in range(width)]
    levels = [None if share is None else round(share * (height - 1)) for share in share_at]
    neighbours = list(zip([None, *levels], levels, [*levels[1:], None], strict=False))
    lines: list[Line] = []
    for y in reversed(range(height)):
        row = "".join(_curve_cell(y, before, level, after) for before, level, after in neighbours)
        lines.append([(row, tone)])
    return lines


def _curve_cell(y: int, before: int | None, level: int | None, after: int | None) -> str:
    """The character in row `y` of a column, given the curve's level there and on each side."""
    if level is None:
        return " "
    if before is None or before == level:
        if y != level:
            return " "
        return "•" if before is None and after is None else "─"
    is_rising = level > before
    if y == level:
        return "╭" if is_rising else "╰"
    if y == before:
        return "╯" if is_rising else "╮"
    if min(before, level) < y < max(before, level):
        return "│"
    return " "


def _column_cell(share: float | None, height: int, level: int, tone: Tone) -> Span:
    if share == 0 and level == 0:
        return _BARS[0], "faint"
    if share is None:
        return " ", tone
    eighths = ceil(share * height * 8) - level * 8
    if eighths <= 0:
        return " ", tone
    return _BARS[min(eighths, 8) - 1], tone


def _merged(cells: Sequence[Span]) -> Line:
    """Joins neighbouring cells of one tone into one span."""
    runs = groupby(cells, itemgetter(1))
    return [("".join(text for text, _ in run), tone) for tone, run in runs]
