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
    """Zero is a dot, so that a quiet stretch differs from a nearly quiet one."""
    top = max(values, default=0)
    return "".join(
        _BARS[round(value / top * (len(_BARS) - 1))] if value else "·" for value in values
    )


def bar(share: float, width: int) -> str:
    """Anything above zero shows."""
    whole, eighths = divmod(ceil(share * width * 8), 8)
    return ("█" * whole + _BAR_ENDS[eighths]).rstrip()


def columns(shares: Sequence[float | None], width: int, height: int, tone: Tone) -> list[Line]:
    """One for each share, spread over the width. Zero is a faint line, and unknown is a gap."""
    placed: list[float | None] = [None] * width
    for index, share in enumerate(shares):
        start, end = (n * width // len(shares) for n in (index, index + 1))
        size = min(end - start - (width >= 3 * len(shares)), _WIDEST_COLUMN)
        placed[start : start + size] = [share] * size
    rows = ([_cell(share, height, level, tone) for share in placed] for level in range(height))
    return [_joined(row) for row in rows][::-1]


def curve(shares: Sequence[float | None], width: int, height: int, tone: Tone) -> list[Line]:
    """A line through the shares. It breaks where one is unknown, and a lone one is a dot."""
    spread = (shares[x * len(shares) // width] for x in range(width))
    levels = [None if share is None else round(share * (height - 1)) for share in spread]
    neighbours = list(zip([None, *levels], levels, [*levels[1:], None], strict=False))
    rows = ("".join(_stroke(y, *near) for near in neighbours) for y in reversed(range(height)))
    return [[(row, tone)] for row in rows]


def _stroke(y: int, before: int | None, level: int | None, after: int | None) -> str:
    if level is None:
        return " "
    if before is None or before == level:
        return " " if y != level else "•" if before is None and after is None else "─"
    if y in (level, before):
        return "╭╯╰╮"[(y == before) + 2 * (level < before)]
    return "│" if min(before, level) < y < max(before, level) else " "


def _cell(share: float | None, height: int, level: int, tone: Tone) -> Span:
    if share == 0 and level == 0:
        return _BARS[0], "faint"
    eighths = ceil((share or 0) * height * 8) - level * 8
    return _BARS[min(eighths, 8) - 1] if eighths > 0 else " ", tone


def _joined(cells: Sequence[Span]) -> Line:
    runs = groupby(cells, itemgetter(1))
    return [("".join(text for text, _ in run), tone) for tone, run in runs]
