"""A trace's figures, each short enough for a table cell."""

from mellow.analysis.traces.totals import Totals, TraceSummary
from mellow.base.text import Span, visible
from mellow.base.units import format_count
from mellow.views import cells


def title(trace: TraceSummary) -> Span:
    """A fork opens as its original does, so what tells them apart comes first."""
    if not trace.rerun:
        return visible(trace.title), "plain"
    return (f"↻ {trace.rerun.capitalize()}: {visible(trace.title_without_role)}", "plain")


def state(trace: TraceSummary) -> Span:
    if trace.is_running or trace.outcome in ("cancelled", "truncated"):
        return cells.OUTCOMES[trace.outcome]
    if trace.failures:
        return f"✗ {trace.failures:,} failed", "bad"
    return (f"ok ⚠ {trace.warnings:,}", "warning") if trace.warnings else cells.OUTCOMES["ok"]


def tokens(sums: Totals | TraceSummary) -> str:
    """Empty if unknown."""
    return (
        "" if sums.tokens is None else "≥" * bool(sums.uncounted_calls) + format_count(sums.tokens)
    )


def cost(sums: Totals | TraceSummary) -> str:
    """Empty if unknown."""
    known = sums.known_cost if isinstance(sums, Totals) else sums.cost
    return "" if known is None else cells.dollars(known, sums.unpriced_calls > 0)
