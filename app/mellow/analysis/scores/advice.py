"""What to do about a tool's score. Each recommendation gives the figures that it follows from."""

import re
from collections.abc import Iterator

from mellow.analysis.scores.tools import ToolScore
from mellow.base.records import WITHHELD
from mellow.base.text import one_line, plural
from mellow.base.units import SECOND, format_duration

_NOTABLE_SHARE = 0.05
_LARGE_SHARE = 0.25
_SLOW_MEDIAN = 5 * SECOND
_MIN_CALLS_FOR_P95 = 20
_REMEDIES = (
    (r"timed? ?out|deadline", "Raise its timeout, or have it do less in one call."),
    (r"\b429\b|rate.?limit|too many requests", "Call it less often, or cache its results."),
    (r"\b40[13]\b|unauthori[sz]ed|forbidden", "Check its credentials."),
    (r"\b404\b|not found|no such", "Tell the model which values exist, or give it a search tool."),
    (r"\b4(?:00|22)\b", "Put the rules that the service enforces into the tool's schema."),
    (r"\b50\d\b|connect|unavailable", "Check the service behind it, or retry within the tool."),
)


def recommendations(tool: ToolScore) -> list[str]:
    rules = (_not_offered, _chosen_wrongly, _failing, _bad_arguments, _denied, _repeated, _slow)
    return [advice for rule in rules for advice in rule(tool)]


def _not_offered(tool: ToolScore) -> Iterator[str]:
    count = tool.parameters.unoffered
    if count:
        yield (
            f"The model called it {plural(count, 'time')} when it was not on offer. "
            "Add the tool, or take its name out of the prompt."
        )


def _chosen_wrongly(tool: ToolScore) -> Iterator[str]:
    selection = tool.selection
    wrong = selection.scored - selection.right
    if wrong and wrong >= selection.scored * _NOTABLE_SHARE:
        label = " (model-labelled)" if selection.judged else ""
        yield (
            f"It was the wrong choice in {wrong:,} of {plural(selection.scored, 'call')}{label}. "
            "Say in its description when to use it, and when not to."
        )


def _failing(tool: ToolScore) -> Iterator[str]:
    failed = tool.counts.endings["failed"]
    ran = failed + tool.successes
    if not failed or failed < ran * _NOTABLE_SHARE:
        return
    [(times, seq, error)] = tool.counts.commonest_errors(1)
    figures = f"{failed:,} of {plural(ran, 'call')} that ran failed"
    if error not in ("", WITHHELD):
        lead = f"{times:,} like" if times > 1 else "such as"
        figures += f", {lead} “{one_line(error, 90)}”"
    remedies = [remedy for pattern, remedy in _REMEDIES if re.search(pattern, error, re.I)]
    yield " ".join([f"{figures}.", *remedies[:1], f"See `mellow why {seq}`."])


def _bad_arguments(tool: ToolScore) -> Iterator[str]:
    parameters = tool.parameters
    invalid = parameters.first_tries - parameters.valid
    if invalid and invalid >= parameters.first_tries * _NOTABLE_SHARE:
        yield (
            f"{invalid:,} of {parameters.first_tries:,} first tries had invalid arguments: "
            f"“{one_line(parameters.commonest_fault, 120)}” "
            "Give an example of a valid call in its description."
        )


def _denied(tool: ToolScore) -> Iterator[str]:
    denied = tool.counts.endings["denied"]
    if denied >= tool.calls * _LARGE_SHARE:
        yield (
            f"{denied:,} of {plural(tool.calls, 'call')} were denied. "
            "Say in the instructions what is allowed, or stop offering it."
        )


def _repeated(tool: ToolScore) -> Iterator[str]:
    repeats = tool.parameters.repeats
    read = tool.parameters.read
    if repeats > 1 and repeats >= read * _LARGE_SHARE:
        yield (
            f"{repeats:,} of {plural(read, 'call')} repeated an earlier one of the same trace. "
            "Unless it polls, make its result answer the question, or say why it cannot."
        )


def _slow(tool: ToolScore) -> Iterator[str]:
    latency = tool.counts.latency
    p50, p95 = (duration or 0 for duration in latency.percentiles(50, 95))
    if p50 >= _SLOW_MEDIAN:
        yield (
            f"Half its calls take {format_duration(p50)} or more. "
            "Cache its results, or have it do less in one call."
        )
    elif latency.counts.total() >= _MIN_CALLS_FOR_P95 and p95 >= max(SECOND, 10 * p50):
        yield (
            f"One call in 20 takes {format_duration(p95)} or more, against a median of "
            f"{format_duration(p50)}. Find them with `duration>={p95 // 1000}ms`, or set a timeout."
        )
