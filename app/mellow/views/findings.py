"""What `mellow why` shows: findings, their evidence and the next step to take."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from mellow.analysis.findings import Conduct, Diagnosis, Finding, can_fork, try_again
from mellow.base.records import Record
from mellow.base.text import Line, Span, Tone, one_line, plural, shell_word, split_lines
from mellow.views import cells
from mellow.views.lines import BLANK, spaced

_INDENT = "   "
_RECORDS_SHOWN = 3
_WRITES_SHOWN = 5
_OUTLINE_LINES = 3
_LABEL_WIDTH = len("Answered  ")
_NO_PROOF = "No rule applies, which does not prove the result right. If it is wrong:"
_COMMAND = re.compile(r"`([^`]*)`")
_UNBREAKABLE_SPACE = "\ue000"
"""Stands for the spaces of a command while a text is wrapped."""


def verdict_lines(
    diagnosis: Diagnosis, width: int, reword: Callable[[str], str] = str
) -> list[Line]:
    """All that `mellow why` prints. `reword` adapts its advice to where it is shown."""
    records = diagnosis.records
    first = min(records, key=attrgetter("started_us"))
    logged = [record for record in records if record.seq]
    lines: list[Line] = [
        _heading(first, len(diagnosis.findings), len(logged), diagnosis.is_running)
    ]
    title = cells.summary(first)[0]
    # The outline says what was asked, which is the title of most runs.
    if diagnosis.findings or one_line(diagnosis.asked or "", 40) != one_line(title, 40):
        lines.append([(one_line(title, width), "muted")])
    lines += _stored_failure(diagnosis, width)
    notes = note_lines([reword(note) for note in diagnosis.notes], width)
    if diagnosis.findings:
        return [*lines, BLANK, *diagnosis_lines(diagnosis.findings, width), *notes]
    outline = list(_outline(diagnosis, width))
    if outline:
        lines += [BLANK, *outline]
    lines += notes
    if not diagnosis.is_running:
        lines += [BLANK, *advice_lines(_NO_PROOF, width)]
        for advice in _next_steps(diagnosis):
            lines += advice_lines(reword(advice), width, "  ")
    return lines


def _stored_failure(diagnosis: Diagnosis, width: int) -> Iterator[Line]:
    """The reason that came with a failing verdict, from requirements or from the user."""
    if diagnosis.conduct:
        labels = diagnosis.conduct.run.timeline.summary.labels
        if labels.passed is False and labels.note:
            yield from _labelled("Failed", labels.note, width, "bad")


def _outline(diagnosis: Diagnosis, width: int) -> Iterator[Line]:
    """What the user last asked, what the run changed, and what it answered."""
    conduct = diagnosis.conduct
    if conduct is None or not (diagnosis.asked or diagnosis.answer or conduct.calls):
        return
    yield from _labelled("Asked", diagnosis.asked or "(not recorded)", width)
    label = "Changed"
    for write in conduct.writes[-_WRITES_SHOWN:]:
        name = f"{write.step.reference} "
        call = one_line(str(write.call), max(10, width - _LABEL_WIDTH - len(name)))
        yield [(label.ljust(_LABEL_WIDTH), "strong"), (name, "accent"), (call, "plain")]
        label = ""
    yield from _labelled(label, _other_calls(conduct), width, "muted")
    if not diagnosis.is_running:
        yield from _labelled("Answered", diagnosis.answer or "(no answer in words)", width)


def _other_calls(conduct: Conduct) -> str:
    """What to say of the calls that are not listed as changes."""
    earlier = len(conduct.writes) - _WRITES_SHOWN
    unknown = [one.call.name for one in conduct.calls if one.effect == "unknown" and one.has_worked]
    sentences = []
    if earlier > 0:
        sentences.append(f"And {plural(earlier, 'earlier change')}.")
    elif not conduct.calls:
        sentences.append("Nothing: no tool was called.")
    elif not conduct.writes:
        sentences.append(f"Nothing that shows in {plural(len(conduct.calls), 'tool call')}.")
    if unknown:
        sentences.append(f"{', '.join(dict.fromkeys(unknown))} may have changed something.")
    return " ".join(sentences)


def _labelled(label: str, text: str, width: int, tone: Tone = "plain") -> Iterator[Line]:
    room = max(20, width - _LABEL_WIDTH)
    shown = one_line(text, room * _OUTLINE_LINES)
    for line in textwrap.wrap(shown, room, max_lines=_OUTLINE_LINES, placeholder="…"):
        yield [(label.ljust(_LABEL_WIDTH), "strong"), (line, tone)]
        label = ""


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
    """The notes, after a blank line."""
    lines: list[Line] = [BLANK] if notes else []
    for note in notes:
        lines += advice_lines(note, width, "Note: ")
    return lines


def absence_lines(reasons: Sequence[tuple[str, str]], width: int) -> list[Line]:
    """What to check when nothing was recorded. Each reason is a topic and its advice."""
    title = "There is no record to explain. If you expected one, check:"
    lines: list[Line] = [[(title, "strong")], BLANK]
    topic_width = max(len(topic) for topic, _ in reasons) + 2
    for topic, advice in reasons:
        lines += advice_lines(advice, width, topic.ljust(topic_width))
    return lines


def _next_steps(diagnosis: Diagnosis) -> Iterator[str]:
    """Where else to look when there is no finding."""
    records = diagnosis.records
    calls = [one for one in records if one.kind == "model" and one.source != "breakpoint"]
    last = max(calls or records, key=attrgetter("started_us"))
    if last.withheld:
        yield try_again(last)
        return
    if calls and diagnosis.trace_id:
        trace = shell_word(diagnosis.trace_id[:8])
        if not diagnosis.good_runs:
            yield f"`mellow why {trace} --against ID` sets it beside a good run."
        yield f"`mellow why {trace} --judge PROVIDER/MODEL` asks a model."
        if can_fork(last):
            yield f"`mellow bisect {trace}` reruns it to find where it was lost."
    yield f"`mellow show {last.seq}` prints what was sent and what came back."
    if calls and last.method:
        yield try_again(last, "--instructions TEXT")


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
