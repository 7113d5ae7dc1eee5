"""What `mellow why --all` shows: the causes of many runs, commonest first."""

from mellow.analysis.findings import Cause, Causes
from mellow.base.text import Line, one_line, plural
from mellow.views.findings import advice_lines
from mellow.views.lines import BLANK

_CAUSES_SHOWN = 15
_COUNTS_WIDTH = len(" runs  failed  passed  ")


def causes_lines(found: Causes, width: int) -> list[Line]:
    """All that `mellow why --all` prints."""
    lines = [causes_heading(found)]
    if found.causes:
        lines += [BLANK, causes_titles()]
    for cause in found.causes[:_CAUSES_SHOWN]:
        lines += cause_lines(cause, width)
    rest = len(found.causes) - _CAUSES_SHOWN
    if rest > 0:
        lines.append([(f"and {plural(rest, 'rarer cause')}, which --json lists", "muted")])
    return [*lines, BLANK, *advice_lines(_advice(found), width)]


def causes_heading(found: Causes) -> Line:
    count = len(found.with_findings)
    heading = f"{count:,} of {plural(len(found.verdicts), 'run')} with a finding"
    detail = ""
    if found.failed:
        explained = len(found.failed) - len(found.unexplained)
        detail = f" · {explained:,} of the {len(found.failed):,} that failed"
    return [(heading, "warning" if count else "good"), (detail, "muted")]


def causes_titles() -> Line:
    return [(" runs  failed  passed  cause", "muted")]


def cause_lines(cause: Cause, width: int) -> list[Line]:
    """A cause's counts and title, and below that its rule and a run that has it."""
    example = cause.example
    room = max(20, width - _COUNTS_WIDTH)
    name = cause.rule
    if cause.subject:
        name += f" · {cause.subject}"
    return [
        [
            (f"{len(cause.runs):5,}", "strong"),
            (f"{cause.count(passed=False):8,}", "bad"),
            (f"{cause.count(passed=True):8,}  ", "muted"),
            (one_line(example.finding.title, room), "plain"),
        ],
        [
            (" " * _COUNTS_WIDTH + f"{example.trace_id[:8]}  ", "accent"),
            (one_line(name, room - 10), "muted"),
        ],
    ]


def _advice(found: Causes) -> str:
    sentences = []
    if found.causes:
        example = found.causes[0].example.trace_id[:8]
        sentences.append(f"`mellow why {example}` explains the first example.")
    else:
        sentences.append("No rule applies to any of them, which does not prove them right.")
    if found.unexplained:
        sentences.append(
            f"No finding explains {plural(len(found.unexplained), 'failed run')}: "
            f"`mellow why {found.unexplained[0][:8]}` shows what one of those did."
        )
    return " ".join(sentences)
