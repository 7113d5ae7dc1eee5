"""The line of totals above the activity table."""

from mellow.base.text import Line, Span, plain_text, plural
from mellow.base.units import format_count, format_duration
from mellow.store.read.statistics import Statistics
from mellow.views.cells import dollars
from mellow.views.charts import sparkline
from mellow.views.lines import separated

_NARROW = 120


def totals_line(totals: Statistics, width: int) -> tuple[Line, Line]:
    """The figures, and a chart of activity over time if there is room for it."""
    is_narrow = width < _NARROW
    counts = _counts(totals, is_narrow)
    figures = [_latency(totals), _tokens(totals, is_narrow), _cost(totals, is_narrow)]
    line = _joined(counts, figures)
    # A figure that is cut reads as another number, so whole ones go, from the left.
    while figures and len(plain_text(line)) > width:
        del figures[0]
        line = _joined(counts, figures)
    if totals.count <= 1:
        return line, []
    room = width - len(plain_text(line)) - 2
    chart = _chart(totals.timeline, room)
    return line, [("▁", "faint") if bar == "·" else (bar, "accent") for bar in chart]


def _joined(counts: list[Span], figures: list[str | None]) -> Line:
    known: list[Span] = [(text, "muted") for text in figures if text]
    return separated([*counts, *known], (" · ", "faint"))


def _counts(totals: Statistics, is_narrow: bool) -> list[Span]:
    items: list[Span] = [(plural(totals.count, "event"), "plain")]
    if totals.count:
        items.append((f"{totals.failed:,} failed", "bad" if totals.failed else "muted"))
        if totals.cloud:
            cloud = "↗cloud" if is_narrow else "sent to the cloud"
            items.append((f"{totals.cloud:,} {cloud}", "warning"))
        elif not totals.unknown_localities:
            items.append(("all local", "muted"))
    return items


def _latency(totals: Statistics) -> str | None:
    if totals.p50_us is None or totals.p95_us is None:
        return None
    text = f"p50 {format_duration(totals.p50_us)}, p95 {format_duration(totals.p95_us)}"
    return text.replace(" ms", "ms").replace(" s", "s")


def _tokens(totals: Statistics, is_narrow: bool) -> str | None:
    unknown_calls = totals.calls_without_tokens
    if totals.input_tokens is None and totals.output_tokens is None:
        if unknown_calls and not is_narrow:
            return "tokens unknown"
        return None
    total = format_count((totals.input_tokens or 0) + (totals.output_tokens or 0))
    if not unknown_calls:
        return f"{total} tokens"
    if is_narrow:
        return f"≥{total} tokens"
    return f"{total} tokens ({plural(unknown_calls, 'call')} reported none)"


def _cost(totals: Statistics, is_narrow: bool) -> str | None:
    shows_unknown = totals.calls_without_cost > 0 and not is_narrow
    # Beside calls that have no price, a sum of zero says nothing.
    if totals.cost is None or (not totals.cost and totals.calls_without_cost):
        return "cost unknown" if shows_unknown else None
    cost = dollars(totals.cost, totals.cost_is_lower_bound)
    if shows_unknown:
        cost += f" ({plural(totals.calls_without_cost, 'call')} not priced)"
    return cost


def _chart(timeline: list[int], room: int) -> str:
    """A sparkline that fits, with up to four buckets to a bar. Empty if none fits."""
    for per_bar in (1, 2, 3, 4):
        if len(timeline) / per_bar <= room:
            starts = range(0, len(timeline), per_bar)
            return sparkline([sum(timeline[start : start + per_bar]) for start in starts])
    return ""
