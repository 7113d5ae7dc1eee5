"""What `mellow run` prints at its end, for a recording and for an offline replay."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mellow.analysis.diff.changes import Change
from mellow.analysis.diff.records import compare
from mellow.base.records import FAILURES, Content, Entry, Payload, Record
from mellow.base.text import Line, Span, Tone, one_line, plural
from mellow.base.units import format_count
from mellow.capture.masking.masker import TOKEN
from mellow.ingest.run.offline.playback import Miss, Playback
from mellow.ingest.run.offline.request_key import is_compared_header
from mellow.ingest.run.session import RunSummary
from mellow.views.cells import dollars
from mellow.views.diff_changes import change_lines
from mellow.views.lines import BLANK

_NOTHING = (
    "nothing was captured. The program made no HTTP request, or its client ignores https_proxy, "
    "has a proxy of its own, or runs in a container or under sudo."
)

_MOST_NAMED = 3
_ANY_MASK = "__masked__"
"""Every mask reads so in a difference, since each home masks a secret in its own way."""


def closing_line(report: RunSummary) -> Line:
    if not report.is_logged:
        return [(f"mellow: the log does not hold all of trace {report.trace_id}.", "warning")]
    if not report.calls:
        told = "no request was made." if report.playback else _NOTHING
        return [(f"mellow: {told}", "warning")]
    items = [*_figures(report), (f"trace {report.trace_id}", "strong")]
    return [("mellow: ", "muted"), *[s for one in items for s in ((" · ", "muted"), one)][1:]]


def _figures(report: RunSummary) -> Iterator[Span]:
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


def replay_lines(playback: Playback) -> Iterator[Line]:
    name = playback.recording.name
    for miss in playback.misses:
        yield from _miss_lines(miss)
    if more := playback.refused - len(playback.misses):
        yield _said(f"{plural(more, 'more request')} refused.", "bad")
    if playback.failure and not playback.misses:
        yield _said(playback.failure, "bad")
    elif not playback.misses and (unused := playback.recording.unused):
        named = _some([f"{name(one)} {one_line(one.summary, 40)}" for one in unused])
        yield _said(f"{plural(len(unused), 'recorded request')} not made: {named}", "warning")
    if unreachable := playback.guard.unreachable:
        named = _some(list(unreachable.values()))
        yield _said(f"The program tried to connect to {named} directly, and could not.", "warning")
    if unwatched := playback.guard.unwatched:
        named = _some([one_line(name) for name in sorted(unwatched)])
        yield _said(f"The connections of {named} could not be watched.", "warning")


def _said(text: str, tone: Tone) -> Line:
    return [("mellow: ", "muted"), (text, tone)]


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    first = ", ".join(names[:_MOST_NAMED])
    return f"{first} and {more:,} more" if more > 0 else first


def _miss_lines(miss: Miss) -> Iterator[Line]:
    record = miss.asked.record
    yield _said(f"Refused {record.method} {one_line(record.url or '')}", "bad")
    yield [(f"  {miss.reason}", "plain")]
    if miss.nearest:
        yield from ([("  ", "plain"), *line] for line in change_lines(_changes(miss.nearest, miss)))
    yield BLANK


def _changes(nearest: Entry, miss: Miss) -> list[Change]:
    changes = compare(_as_matched(nearest), _as_matched(miss.asked)).request
    return [change for change in changes if not change.noise] or list(changes)


def _as_matched(entry: Entry) -> Entry:
    """Without the differences that a replay overlooks."""
    record, request = entry.record, entry.content.request or Payload()
    headers = [(n, TOKEN.sub(_ANY_MASK, v)) for n, v in request.headers if is_compared_header(n)]
    body = TOKEN.sub(_ANY_MASK, request.body.decode("latin-1")).encode("latin-1")
    alike = replace(request, headers=headers, body=body)
    return Entry(record._replace(url=TOKEN.sub(_ANY_MASK, record.url or "")), Content(alike))
