"""The totals above the table."""

from mellow.base.text import Line, Span, plural
from mellow.base.units import format_count, format_duration
from mellow.store.read.statistics import Statistics
from mellow.views.cells import dollars
from mellow.views.charts import sparkline

_SEPARATOR = " · "
_NARROW = 120


def totals_line(totals: Statistics, width: int) -> tuple[Line, Line]:
    """The figures, and a chart of activity over time if there is room for it."""
    is_narrow = width < _NARROW
    items: list[Span] = [(plural(totals.count, "event"), "plain")]
    if totals.count:
        cloud = "↗cloud" if is_narrow else "left this machine"
        items.append((f"{totals.failed:,} failed", "bad" if totals.failed else "muted"))
        items.append((f"{totals.cloud:,} {cloud}", "warning" if totals.cloud else "muted"))
    if totals.p50_us is not None and totals.p95_us is not None:
        p50, p95 = format_duration(totals.p50_us), format_duration(totals.p95_us)
        items.append((f"p50 {p50}, p95 {p95}".replace(" ms", "ms").replace(" s", "s"), "muted"))
    if totals.input_tokens is not None or totals.output_tokens is not None:
        tokens = format_count((totals.input_tokens or 0) + (totals.output_tokens or 0))
        items.append((_at_least(f"{tokens} tok", totals.calls_without_tokens, is_narrow), "muted"))
    elif totals.calls_without_tokens and not is_narrow:
        items.append(("tokens unknown", "muted"))
    if totals.cost is not None:
        cost = dollars(totals.cost, totals.cost_is_lower_bound)
        if totals.calls_without_cost and not is_narrow:
            cost += f" ({plural(totals.calls_without_cost, 'call')} unknown)"
        items.append((cost, "muted"))
    elif totals.calls_without_cost and not is_narrow:
        items.append(("cost unknown", "muted"))
    line: list[Span] = [span for item in items for span in ((_SEPARATOR, "faint"), item)][1:]
    room = width - sum(len(text) for text, _ in line) - 2
    chart = _chart(totals.timeline, room) if totals.count > 1 else ""
    return line, [("▁", "faint") if bar == "·" else (bar, "accent") for bar in chart]


def _at_least(total: str, unknown_calls: int, is_narrow: bool) -> str:
    if not unknown_calls:
        return total
    return f"≥{total}" if is_narrow else f"{total} + {plural(unknown_calls, 'call')} unknown"


def _chart(timeline: list[int], room: int) -> str:
    for merged in (1, 2, 3, 4):
        if len(timeline) / merged <= room:
            return sparkline(
                [sum(timeline[i : i + merged]) for i in range(0, len(timeline), merged)]
            )
    return ""
