"""Formats a trace's title and totals as table cells."""

from mellow.analysis.traces import Totals, TraceSummary
from mellow.base.text import Span, visible
from mellow.base.units import format_count
from mellow.views import cells


def title(trace: TraceSummary) -> Span:
    """The trace's title. A fork or a replay is marked first, since the rest is its original's."""
    if not trace.rerun:
        return visible(trace.title), "plain"
    return f"↻ {trace.rerun.capitalize()}: {visible(trace.title_without_role)}", "plain"


def state(trace: TraceSummary) -> Span:
    """How the trace ended, with its count of failures or warnings."""
    if trace.is_running or trace.outcome in ("cancelled", "truncated"):
        return cells.OUTCOMES[trace.outcome]
    if trace.failures:
        return f"✗ {trace.failures:,} failed", "bad"
    if trace.warnings:
        return f"ok ⚠ {trace.warnings:,}", "warning"
    return cells.OUTCOMES["ok"]


def tokens(totals: Totals | TraceSummary) -> str:
    """The total of tokens, or an empty text if it is unknown."""
    if totals.tokens is None:
        return ""
    if totals.uncounted_calls:
        return f"≥{format_count(totals.tokens)}"
    return format_count(totals.tokens)


def cost(totals: Totals | TraceSummary) -> str:
    """The total cost, or an empty text if it is unknown."""
    amount = totals.known_cost if isinstance(totals, Totals) else totals.cost
    if amount is None:
        return ""
    return cells.dollars(amount, is_lower_bound=totals.unpriced_calls > 0)
