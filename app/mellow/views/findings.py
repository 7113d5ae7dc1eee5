"""What `mellow why` shows: findings, their evidence and the next step to take."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from mellow.analysis.findings import Finding, try_again
from mellow.base.records import Record
from mellow.base.text import Line, Span, Tone, one_line, plural, split_lines
from mellow.views import cells
from mellow.views.lines import BLANK, spaced

_INDENT = "   "
_RECORDS_SHOWN = 3
_COMMAND = re.compile(r"`([^`]*)`")
_UNBREAKABLE_SPACE = "\ue000"
"""Stands for the spaces of a command while a text is wrapped."""


def verdict_lines(
    records: Sequence[Record],
    findings: Sequence[Finding],
    notes: Sequence[str],
    width: int,
    reword: Callable[[str], str] = str,
) -> list[Line]:
    """All that `mellow why` prints about these records, of which some may be in flight.

    `reword` adapts the advice that is added here to where it is shown.
    """
    first = min(records, key=attrgetter("started_us"))
    logged = [record for record in records if record.seq]
    is_running = len(logged) < len(records)
    lines: list[Line] = [
        _heading(first, len(findings), len(logged), is_running),
        [(one_line(cells.summary(first)[0], width), "muted")],
    ]
    if findings:
        lines += [BLANK, *diagnosis_lines(findings, width)]
    elif not is_running:
        lines += [BLANK, *advice_lines(reword(_where_else_to_look(logged)), width)]
    return lines + note_lines(notes, width)


def _heading(first: Record, findings: int, records: int, is_running: bool) -> Line:
    count: Span = ("No findings", "good")
    if findings:
        count = (plural(findings, "finding"), "warning")
    so_far = " so far" if is_running else ""
    if not first.trace_id:
        return [count, (f"{so_far} in {first.reference}", "plain")]
    return [
        count,
        (f"{so_far} in trace {first.trace_id[:8]}", "plain"),
        (f" · {plural(records, 'record')}", "muted"),
    ]


def note_lines(notes: Sequence[str], width: int) -> list[Line]:
    """The notes, each after a blank line."""
    lines: list[Line] = []
    for note in notes:
        lines += [BLANK, *advice_lines(note, width, "Note: ")]
    return lines


def absence_lines(reasons: Sequence[tuple[str, str]], width: int) -> list[Line]:
    """What to check when nothing was recorded. Each reason is a topic and its advice."""
    title = "There is no record to explain. If you expected one, check:"
    lines: list[Line] = [[(title, "strong")], BLANK]
    topic_width = max(len(topic) for topic, _ in reasons) + 2
    for topic, advice in reasons:
        lines += advice_lines(advice, width, topic.ljust(topic_width))
    return lines


def _where_else_to_look(records: Sequence[Record]) -> str:
    calls = [
        record for record in records if record.kind == "model" and record.source != "breakpoint"
    ]
    last = max(calls or records, key=attrgetter("started_us"))
    advice = f"`mellow show {last.seq}` prints what was sent and what came back."
    if last.withheld:
        advice = try_again(last)
    elif calls and last.method:
        advice += f" {try_again(last, '--instructions TEXT')}"
    return f"No rule applies, which does not prove the result right. {advice}"


def diagnosis_lines(findings: Sequence[Finding], width: int) -> list[Line]:
    """All the findings, numbered, with a blank line between them."""
    return spaced(
        finding_lines(finding, number, width) for number, finding in enumerate(findings, 1)
    )


def finding_lines(finding: Finding, number: int, width: int) -> list[Line]:
    """One finding: its title, explanation, records and next step."""
    titles = _wrapped(finding.title, width, f"{number}. ")
    heading: list[Line] = [[(text, "strong")] for text in titles]
    return [
        *heading,
        *_explanation(finding.explanation, width),
        *_records(finding, width),
        *advice_lines(finding.next_step, width, f"{_INDENT}Next: "),
    ]


def advice_lines(text: str, width: int, label: str = "") -> list[Line]:
    """Wraps advice. Each command in it is highlighted, and kept on one line for copying."""
    protected = _COMMAND.sub(lambda found: found[0].replace(" ", _UNBREAKABLE_SPACE), text)
    lines: list[Line] = []
    for line in _wrapped(protected, width, label, break_long_words=False):
        rest = line[len(label) :].replace(_UNBREAKABLE_SPACE, " ")
        lines.append([(line[: len(label)], "accent"), *_with_commands(rest)])
    return lines


def _with_commands(text: str) -> Iterator[Span]:
    for index, part in enumerate(_COMMAND.split(text)):
        if index % 2:  # The split gives text and commands in turn.
            yield f"`{part}`", "literal"
        else:
            yield part, "plain"


def _explanation(text: str, width: int) -> Iterator[Line]:
    for paragraph in split_lines(text):
        tone: Tone = "plain"
        margin = _INDENT
        if paragraph.startswith("  "):  # A quotation from a record.
            tone = "warning"
            margin += "│ "
        for line in textwrap.wrap(paragraph.strip(), max(20, width - len(margin))):
            yield [(margin, "muted"), (line, tone)]


def _records(finding: Finding, width: int) -> Iterator[Line]:
    shown = finding.records[:_RECORDS_SHOWN]
    room = max((len(record.reference) for record in shown), default=0)
    for record in shown:
        name = f"{_INDENT}{record.reference:<{room}} "
        kind, tone = cells.kind(record)
        summary = one_line(record.summary, max(10, width - len(name) - len(kind) - 2))
        yield [(name, "accent"), (kind, tone), (f"  {summary}", "muted")]
    if more := len(finding.records) - len(shown):
        yield [(f"{_INDENT}and {more:,} more", "muted")]


def _wrapped(text: str, width: int, label: str, *, break_long_words: bool = True) -> list[str]:
    return textwrap.wrap(
        text,
        max(width, len(label) + 20),
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=break_long_words,
        break_on_hyphens=False,
    ) or [label]
