"""The doctor's results as lines, headed by this build's version and platform."""

import hashlib
import os
import platform
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import mellow
from mellow.base.text import Line, Span, Tone, plain_text, split_lines, visible
from mellow.base.units import format_size
from mellow.doctor.check import Check, Section, State

_MARKS: dict[State, Span] = {
    "ok": ("✓", "good"),
    "warning": ("!", "warning"),
    "failed": ("✗", "bad"),
    "not tried": ("○", "muted"),
}
_STAGE_WIDTH = 11
_MARGIN = " " * (_STAGE_WIDTH + 4)
_TEXT_WIDTH = 80


@cache
def this_build() -> str:
    """One line with Mellow's version, build and platform.

    Installs from git share a version number, so a digest of the source tells them apart.
    """
    digest = hashlib.sha256()
    for source in sorted(Path(mellow.__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return (
        f"Mellow {mellow.__version__}, build {digest.hexdigest()[:8]}, "
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    )


def physical_memory() -> str:
    return format_size(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))


def as_text(sections: Sequence[Section]) -> str:
    """The whole report as plain text, to paste elsewhere."""
    lines = [*document(sections, _TEXT_WIDTH), (), count_line(sections)]
    return "\n".join(visible(plain_text(line)).rstrip() for line in lines)


def document(sections: Sequence[Section], width: int) -> list[Line]:
    """The report's lines. A new check adds lines to its section, and changes no others."""
    lines: list[Line] = [[(this_build(), "muted")]]
    for section in sections:
        lines += [(), *section_lines(section, width)]
    return lines


def section_lines(section: Section, width: int) -> list[Line]:
    heading: Line = [(section.title, "heading"), (f"  {section.place}", "muted")]
    return [heading, *(line for check in section.checks for line in _check_lines(check, width))]


def count_line(sections: Sequence[Section]) -> Line:
    """The line that says how many checks are in each state."""
    counts = Counter(check.state for section in sections for check in section.checks)
    order: tuple[State, ...] = ("failed", "warning", "ok", "not tried")
    spans: list[Span] = []
    for state in filter(counts.get, order):
        mark, tone = _MARKS[state]
        text = f"{mark} {counts[state]} {state}"
        if state == "warning" and counts[state] > 1:
            text += "s"
        if spans:
            text = f"  {text}"
        spans.append((text, tone))
    return spans


def _check_lines(check: Check, width: int) -> Iterator[Line]:
    """A check's mark and stage, with its text in a column beside them."""
    mark, tone = _MARKS[check.state]
    stage_tone: Tone = "plain" if check.state == "ok" else tone
    margin: list[Span] = [(f"  {mark} ", tone), (check.stage.ljust(_STAGE_WIDTH), stage_tone)]
    for row in _text_rows(check, max(20, width - len(_MARGIN))):
        yield [*margin, *row]
        margin = [(_MARGIN, "plain")]


def _text_rows(check: Check, width: int) -> list[list[Span]]:
    """A check's detail, quoted text and next step, wrapped to `width`."""
    detail = check.detail
    text_tone: Tone = "plain"
    arrow_tone: Tone = "accent"
    if check.state == "not tried":
        detail = f"Not tried: {detail}"
        text_tone = "muted"
        arrow_tone = "muted"
    rows = _wrapped(detail, width, text_tone)
    if check.quoted and check.state == "ok" and len(f"{detail} {check.quoted}") <= width:
        rows[-1] += [(f" {check.quoted}", "muted")]
    elif check.quoted:
        rows += [[("│ ", "muted"), *row] for row in _wrapped(check.quoted, width - 2, "muted")]
    arrow = "→ "
    for row in _wrapped(check.next_step or "", width - 2, text_tone):
        rows.append([(arrow, arrow_tone), *row])
        arrow = "  "
    return rows


def _wrapped(text: str, width: int, tone: Tone) -> list[list[Span]]:
    """Wrap text into rows. A command between backticks stays on one row if it fits."""

    def make_unbreakable(command: re.Match[str]) -> str:
        if len(command[0]) >= width:
            return command[0]
        return command[0].replace(" ", "\0")

    rows = []
    for line in split_lines(text):
        tied = re.sub(r"`[^`]+`", make_unbreakable, visible(line))
        for row in textwrap.wrap(tied, width, break_on_hyphens=False):
            parts = re.split(r"(`[^`]+`)", row.replace("\0", " "))
            rows.append([(part, "literal" if n % 2 else tone) for n, part in enumerate(parts)])
    return rows
