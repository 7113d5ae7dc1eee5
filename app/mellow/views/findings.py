"""Findings as lines."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from operator import attrgetter

from mellow.analysis.findings.finding import Finding, try_again
from mellow.base.records import Record
from mellow.base.text import Line, Span, Tone, one_line, plural, split_lines
from mellow.views import cells

_INDENT = "   "
_RECORDS_SHOWN = 3
_COMMAND = re.compile(r"`([^`]*)`")
_TIE = "\ue000"
"""Stands for the spaces of a command while a text is wrapped."""


def verdict_lines(
    records: Sequence[Record], findings: Sequence[Finding], notes: Sequence[str], width: int
) -> list[Line]:
    """All that `mellow why` prints about these records, of which some may be in flight."""
    first = min(records, key=attrgetter("started_us"))
    logged = [record for record in records if record.seq]
    so_far = " so far" * (len(logged) < len(records))
    name = f"trace {first.trace_id[:8]}" if first.trace_id else first.reference
    count = plural(len(findings), "finding") if findings else "No findings"
    heading: Line = [
        (count, "warning" if findings else "good"),
        (f"{so_far} in {name}", "plain"),
        (f" · {plural(len(logged), 'record')}" if first.trace_id else "", "muted"),
    ]
    body = diagnosis_lines(findings, width) or (
        [] if so_far else _where_else_to_look(logged, width)
    )
    title: Line = [(one_line(cells.summary(first)[0], width), "muted")]
    return [heading, title, *[()] * bool(body), *body, *note_lines(notes, width)]


def note_lines(notes: Sequence[str], width: int) -> list[Line]:
    """Each after a blank line."""
    return [line for note in notes for line in ((), *advice_lines(note, width, "Note: "))]


def absence_lines(reasons: Sequence[tuple[str, str]], width: int) -> list[Line]:
    """For `why_no_records`."""
    room = max(len(topic) for topic, _ in reasons) + 2
    checks = (advice_lines(text, width, topic.ljust(room)) for topic, text in reasons)
    title: Line = [("There is no record to explain. If you expected one, check:", "strong")]
    return [title, (), *(line for lines in checks for line in lines)]


def _where_else_to_look(records: Sequence[Record], width: int) -> list[Line]:
    calls = [
        record for record in records if record.kind == "model" and record.source != "breakpoint"
    ]
    last = max(calls or records, key=attrgetter("started_us"))
    show = f"`mellow show {last.seq}` prints what was sent and what came back."
    advice = f"{show} {try_again(last, '--instructions TEXT')}" if calls and last.method else show
    advice = try_again(last) if last.withheld else advice
    return advice_lines(f"No rule applies, which does not prove the result right. {advice}", width)


def diagnosis_lines(findings: Sequence[Finding], width: int) -> list[Line]:
    """All the findings, numbered, with a blank line between them."""
    blocks = (finding_lines(one, number, width) for number, one in enumerate(findings, 1))
    return [line for block in blocks for line in (*block, ())][:-1]


def finding_lines(finding: Finding, number: int, width: int) -> list[Line]:
    titles = _wrapped(finding.title, width, f"{number}. ")
    heading: list[Line] = [[(text, "strong")] for text in titles]
    return [
        *heading,
        *_explanation(finding.explanation, width),
        *_records(finding, width),
        *advice_lines(finding.next_step, width, f"{_INDENT}Next: "),
    ]


def advice_lines(text: str, width: int, label: str = "") -> list[Line]:
    """Its commands stand out, and each stays on one line so that it can be copied."""
    tied = _COMMAND.sub(lambda found: found[0].replace(" ", _TIE), text)
    lines = _wrapped(tied, width, label, break_long_words=False)
    return [
        [(line[: len(label)], "accent"), *_with_commands(line[len(label) :].replace(_TIE, " "))]
        for line in lines
    ]


def _with_commands(text: str) -> Iterator[Span]:
    for index, part in enumerate(_COMMAND.split(text)):
        yield (f"`{part}`", "literal") if index % 2 else (part, "plain")


def _explanation(text: str, width: int) -> Iterator[Line]:
    for paragraph in split_lines(text):
        is_quote = paragraph.startswith("  ")
        tone: Tone = "warning" if is_quote else "plain"
        margin = f"{_INDENT}│ " if is_quote else _INDENT
        for line in textwrap.wrap(paragraph.strip(), max(20, width - len(margin))):
            yield [(margin, "muted"), (line, tone)]


def _records(finding: Finding, width: int) -> Iterator[Line]:
    shown = finding.records[:_RECORDS_SHOWN]
    room = max((len(record.reference) for record in shown), default=0)
    for record in shown:
        name, (kind, tone) = f"{_INDENT}{record.reference:<{room}} ", cells.kind(record)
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
