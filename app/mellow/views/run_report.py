"""The line that `mellow run` ends with."""

from collections.abc import Iterator, Sequence

from mellow.intercept.session import Report
from mellow.records import FAILURES, Record
from mellow.text import Line, Span, plural
from mellow.units import format_count
from mellow.views.cells import dollars

_NOTHING = (
    "nothing was captured. The program made no HTTP request, or its client ignores https_proxy, "
    "has a proxy of its own, or runs in a container or under sudo."
)


def closing_line(report: Report) -> Line:
    if not report.is_logged:
        return [(f"mellow: the log does not hold all of trace {report.trace_id}.", "warning")]
    if not report.calls:
        told = "no request was made." if report.playback else _NOTHING
        return [(f"mellow: {told}", "warning")]
    items = [*_figures(report), (f"trace {report.trace_id}", "strong")]
    return [("mellow: ", "muted"), *[s for one in items for s in ((" · ", "muted"), one)][1:]]


def _figures(report: Report) -> Iterator[Span]:
    calls = [call for call in report.calls if call.source != "breakpoint"]
    others = sum(call.kind != "model" for call in calls)
    yield plural(len(calls) - others, "model call"), "plain"
    if others:
        yield plural(others, "request"), "plain"
    if report.playback:
        yield f"{report.playback.replayed:,} replayed", "plain"
    if models := [call for call in report.calls if call.kind == "model"]:
        yield _tokens(models), "plain"
        yield _cost(models), "plain"
    failed = sum(call.outcome in FAILURES for call in calls)
    yield f"{failed:,} failed", "bad" if failed else "plain"
    if cut_off := sum(call.outcome in ("truncated", "cancelled") for call in calls):
        yield f"{cut_off:,} cut off", "warning"
    if report.warnings:
        yield plural(report.warnings, "warning"), "warning"


def _tokens(models: Sequence[Record]) -> str:
    told = [call for call in models if (call.input_tokens, call.output_tokens) != (None, None)]
    total = sum((call.input_tokens or 0) + (call.output_tokens or 0) for call in told)
    at_least = "≥" * (len(told) < len(models))
    return f"{at_least}{format_count(total)} tokens" if told else "tokens unknown"


def _cost(models: Sequence[Record]) -> str:
    costs = [call.cost for call in models if call.cost is not None]
    if all(call.has_exact_cost for call in models):
        return dollars(sum(costs))
    return dollars(sum(costs), is_lower_bound=True) if any(costs) else "cost unknown"
