"""The log's size, and what takes it."""

from mellow.base.text import Line, one_line, plural
from mellow.base.units import format_size
from mellow.store.read.sizes import LogSize
from mellow.views.lines import BLANK

_GROUPS_SHOWN = 8
_WIDTH = 48


def size_lines(measured: LogSize, budget: int | None) -> list[Line]:
    """The total, and the largest groups of records."""
    total = f"The log takes {format_size(measured.size)} for {plural(measured.records, 'record')}."
    limit = f" Its budget is {format_size(budget)}." if budget else " It has no budget."
    lines: list[Line] = [[(total, "strong"), (limit, "plain")], BLANK]
    lines.append([(f"{'size':>9}  {'records':>9}  content of", "muted")])
    for size, records, kind, name in measured.groups[:_GROUPS_SHOWN]:
        lines.append(_row(size, f"{records:,}", f"{kind} {name}"))
    rest = measured.groups[_GROUPS_SHOWN:]
    if rest:
        records = sum(group.records for group in rest)
        lines.append(_row(sum(group.size for group in rest), f"{records:,}", "all the others"))
    return [*lines, _row(measured.overhead, "", "(metadata, indexes and free space)")]


def largest_lines(measured: LogSize) -> list[Line]:
    lines: list[Line] = [[(f"{'size':>9}  {'record':>9}  the largest", "muted")]]
    return lines + [_row(one.size, f"#{one.seq}", one.summary) for one in measured.largest]


def _row(size: int, number: str, text: str) -> Line:
    return [(f"{format_size(size):>9}  {number:>9}  {one_line(text, _WIDTH)}", "plain")]
