"""Formats a trace's title and totals as table cells."""

import re

from mellow.analysis.traces import Totals, TraceSummary
from mellow.base.text import Line, Span, one_line, visible
from mellow.base.units import format_count, format_duration
from mellow.store.read.labels import RunLabels
from mellow.views import cells
from mellow.views.lines import cut, line_width

_FOLDERS = re.compile(r"^/\S*/")
"""Where a command's program is installed."""
_SHORTEST_NAME = 16
_LONGEST_NAME = 40
_ROOM_FOR_AN_ANSWER = 36
_JUDGES: dict[str | None, str] = {"user": "your mark", "requirements": "requirements"}


def title(trace: TraceSummary) -> Span:
    """The trace's title. A fork or a replay is marked first, since the rest is its original's."""
    if not trace.rerun:
        return visible(trace.title), "plain"
    return f"↻ {trace.rerun.capitalize()}: {visible(trace.title_without_role)}", "plain"


def row_title(trace: TraceSummary, width: int) -> Line:
    """The trace's tags and case, what it was asked, and its last answer."""
    labels = trace.labels
    lead: list[Span] = [(f"[{visible(tag)}] ", "accent") for tag in labels.tags]
    if labels.given_case:
        lead.append((f"{visible(one_line(labels.given_case, _LONGEST_NAME))} · ", "muted"))
    room = width - line_width(lead)
    asked = _task(trace, room)
    call = labels.last_call
    if call is None or call.withheld or trace.is_running or room < _ROOM_FOR_AN_ANSWER:
        return [*lead, *asked]
    if trace.first_kind == "model" and not labels.question:
        return [*lead, *asked]  # Its title is an answer already.
    answer = cells.answer(call)[0]
    if not answer:
        return [*lead, *asked]
    # The task tells runs apart, so it gets more of the room.
    shown = cut([(visible(answer), "muted")], max(room // 3, room - line_width(asked) - 3))
    return [*lead, *cut(asked, room - line_width(shown) - 3), (" → ", "accent"), *shown]


def _task(trace: TraceSummary, width: int) -> Line:
    """What a trace set out to do: its title, its first question, or both."""
    text, tone = title(trace)
    question = visible(trace.labels.question or "")
    if trace.source == "run":
        text = _FOLDERS.sub("", text, 1)
    if not question or (trace.source != "run" and question[:_LONGEST_NAME] in text):
        return [(text, tone)]
    if trace.first_kind == "model":
        return [(question, "plain")]
    if trace.labels.given_case:
        return [(text, tone)]
    name = cut([(text, "muted")], max(_SHORTEST_NAME, min(_LONGEST_NAME, width // 3)))
    return [*name, (" · ", "muted"), (question, "plain")]


def state(trace: TraceSummary) -> Span:
    """How the trace ended, with its count of failures or warnings."""
    if trace.is_running or trace.outcome in ("cancelled", "truncated"):
        return cells.OUTCOMES[trace.outcome]
    if trace.labels.judged_by not in (None, "exit status") and trace.labels.passed is not None:
        return verdict(trace.labels)
    if trace.failures and trace.labels.passed:  # It exited with 0, though some steps failed.
        return f"ok ✗ {trace.failures:,}", "warning"
    if trace.failures:
        return f"✗ {trace.failures:,} failed", "bad"
    if trace.warnings:
        return f"ok ⚠ {trace.warnings:,}", "warning"
    return cells.OUTCOMES["ok"]


def verdict(labels: RunLabels) -> Span:
    """Whether the run passed, or an empty text if nothing says."""
    if labels.passed is None:
        return "", "muted"
    if labels.passed:
        return "✓ passed", "good"
    return "✗ failed", "bad"


def label_line(labels: RunLabels) -> Line:
    """The verdict with its source and note, the tags, and the case if the run was given one."""
    line: list[Span] = []
    if labels.passed is not None and labels.judged_by != "exit status":
        line += [verdict(labels), (f" ({_JUDGES.get(labels.judged_by, 'imported')})", "muted")]
        if labels.note:
            line.append((f": {visible(one_line(labels.note))}", "plain"))
    line += [(f" [{visible(tag)}]", "accent") for tag in labels.tags]
    if labels.given_case:
        line += [(" case ", "muted"), (visible(labels.given_case), "plain")]
    if line:
        line[0] = line[0][0].lstrip(), line[0][1]
    return line


def duration(trace: TraceSummary) -> str:
    """How long the trace took, or a dash if that is unknown."""
    if trace.duration_us is None:
        return cells.UNKNOWN[0]
    return format_duration(trace.duration_us)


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
