"""What `mellow run` prints at its end, for a recording and for an offline replay."""

import shlex
from collections.abc import Callable, Iterator, Sequence

from mellow.analysis.diff import compare
from mellow.base.records import FAILURES, SIDE_ROLES, Record
from mellow.base.text import Line, Span, Tone, first_few, one_line, plural
from mellow.base.units import format_count
from mellow.capture.linking import unread_traffic
from mellow.dialects.registry import hit_token_limit
from mellow.ingest.run.offline.playback import Miss, Playback
from mellow.ingest.run.session import RunSummary
from mellow.views.cells import dollars
from mellow.views.diff_changes import change_lines
from mellow.views.lines import BLANK, separated

_NOTHING_CAPTURED = (
    "nothing was captured. The program made no HTTP request, or its client ignores https_proxy, "
    "has a proxy of its own, or runs in a container or under sudo."
)


def closing_line(report: RunSummary) -> Line:
    """The last line of a run: its totals and its trace's id."""
    if not report.is_logged:
        return [(f"mellow: the log does not hold all of trace {report.trace_id}.", "warning")]
    if not report.calls:
        problem = "no request was made." if report.playback else _NOTHING_CAPTURED
        return [(f"mellow: {problem}", "warning")]
    items: list[Span] = [*_figures(report), (f"trace {report.trace_id}", "strong")]
    return [("mellow: ", "muted"), *separated(items, (" · ", "muted"))]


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
    stopped = [call for call in calls if call.outcome in ("truncated", "cancelled")]
    if cut_off := sum(not hit_token_limit(call) for call in stopped):
        yield f"{cut_off:,} cut off", "warning"
    if at_limit := sum(hit_token_limit(call) and call.role not in SIDE_ROLES for call in calls):
        yield f"{at_limit:,} at the token limit", "warning"
    if unread := len(unread_traffic(calls)):
        yield f"{plural(unread, 'likely model call')} not read", "warning"
    if report.warnings:
        yield plural(report.warnings, "warning"), "warning"


def _tokens(models: Sequence[Record]) -> str:
    counted = [call for call in models if (call.input_tokens, call.output_tokens) != (None, None)]
    if not counted:
        return "tokens unknown"
    total = sum((call.input_tokens or 0) + (call.output_tokens or 0) for call in counted)
    if len(counted) < len(models):
        return f"≥{format_count(total)} tokens"
    return f"{format_count(total)} tokens"


def _cost(models: Sequence[Record]) -> str:
    costs = [call.cost for call in models if call.cost is not None]
    if all(call.has_exact_cost for call in models):
        return dollars(sum(costs))
    if any(costs):
        return dollars(sum(costs), is_lower_bound=True)
    return "cost unknown"


def replay_lines(playback: Playback) -> Iterator[Line]:
    """An offline replay's refused and unused requests, stand-ins and direct connections."""
    for miss in playback.misses:
        yield from miss_lines(miss)
    if any(miss.could_go_live and miss.asked.record.kind == "model" for miss in playback.misses):
        yield _message(
            "To ask the model anew and replay only the tools, add --live kind:model", "plain"
        )
    unlisted = playback.refused - len(playback.misses)
    if unlisted:
        yield _message(f"{plural(unlisted, 'more request')} refused.", "bad")
    if not playback.misses:
        recording = playback.recording
        unused = recording.unused
        if playback.has_asked_a_model:
            unused = [call for call in unused if call.kind != "model"]
        if playback.failure:
            yield _message(playback.failure, "bad")
        elif unused:
            names = [f"{recording.name(call)} {one_line(call.summary, 40)}" for call in unused]
            count = plural(len(unused), "recorded request")
            yield _message(f"{count} not made: {first_few(names)}", "warning")
    if playback.dropped:
        count = plural(playback.dropped.total(), "request")
        hosts = first_few([one_line(host) for host in playback.dropped])
        yield _message(f"{count} to {hosts} ignored, and not sent.", "muted")
    if playback.stand_ins:
        answers = first_few(playback.stand_ins)
        text = f"The program got a mask in place of a session token or cookie in {answers}."
        yield _message(f"{text} A copy that it saved will not work.", "warning")
    guard = playback.guard
    if guard.unreachable:
        places = first_few(list(guard.unreachable.values()))
        text = f"The program tried to connect to {places} directly, and could not."
        yield _message(text, "warning")
    if guard.unwatched:
        programs = first_few([one_line(name) for name in sorted(guard.unwatched)])
        yield _message(f"The connections of {programs} could not be watched.", "warning")


def _message(text: str, tone: Tone) -> Line:
    return [("mellow: ", "muted"), (text, tone)]


def as_options(rules: Sequence[str]) -> str:
    return " ".join(f"--ignore {shlex.quote(rule)}" for rule in rules)


def miss_lines(
    miss: Miss, spell_rules: Callable[[Sequence[str]], str] = as_options
) -> Iterator[Line]:
    """A refused request, how it differs from the nearest recorded one, and how to allow that."""
    record = miss.asked.record
    yield _message(f"Refused {record.method} {one_line(record.url or '')}", "bad")
    yield [(f"  {miss.reason}", "plain")]
    if miss.difference:
        changes = compare(miss.difference.recorded, miss.difference.asked).request
        for line in change_lines([change for change in changes if not change.noise] or changes):
            yield [("  ", "plain"), *line]
    if miss.rules:
        options = spell_rules([one_line(rule) for rule in miss.rules])
        yield [("  If that does not matter, add ", "plain"), (options, "strong")]
    yield BLANK
