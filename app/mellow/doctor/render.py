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
_WIDTH_OF_A_PASTE = 80


@cache
def this_build() -> str:
    """Installs from git share a version number, so a digest of the source tells them apart."""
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
    lines = [*document(sections, _WIDTH_OF_A_PASTE), (), tally(sections)]
    return "\n".join(visible(plain_text(line)).rstrip() for line in lines)


def document(sections: Sequence[Section], width: int) -> list[Line]:
    """A check that arrives adds lines after those of its section, and changes none."""
    lines: list[Line] = [[(this_build(), "muted")]]
    for section in sections:
        lines += [(), *section_lines(section, width)]
    return lines


def section_lines(section: Section, width: int) -> list[Line]:
    heading: Line = [(section.title, "heading"), (f"  {section.place}", "muted")]
    return [heading, *(line for check in section.checks for line in _check_lines(check, width))]


def tally(sections: Sequence[Section]) -> Line:
    counts = Counter(check.state for section in sections for check in section.checks)
    order: tuple[State, ...] = ("failed", "warning", "ok", "not tried")
    spans: list[Span] = []
    for state in filter(counts.get, order):
        mark, tone = _MARKS[state]
        ending = "s" * (state == "warning" and counts[state] > 1)
        spans.append((f"{'  ' * bool(spans)}{mark} {counts[state]} {state}{ending}", tone))
    return spans


def _check_lines(check: Check, width: int) -> Iterator[Line]:
    room, is_untried = max(20, width - len(_MARGIN)), check.state == "not tried"
    mark, tone = _MARKS[check.state]
    detail = f"Not tried: {check.detail}" if is_untried else check.detail
    ink: Tone = "muted" if is_untried else "plain"
    rows = _wrapped(detail, room, ink)
    if check.quoted and check.state == "ok" and len(f"{detail} {check.quoted}") <= room:
        rows[-1] += [(f" {check.quoted}", "muted")]
    elif check.quoted:
        rows += [[("│ ", "muted"), *row] for row in _wrapped(check.quoted, room - 2, "muted")]
    for index, row in enumerate(_wrapped(check.next_step or "", room - 2, ink)):
        rows.append([("  " if index else "→ ", "muted" if is_untried else "accent"), *row])
    stage: Span = (f"{check.stage:<{_STAGE_WIDTH}}", ink if check.state == "ok" else tone)
    for index, row in enumerate(rows):
        yield [(_MARGIN, "plain"), *row] if index else [(f"  {mark} ", tone), stage, *row]


def _wrapped(text: str, width: int, tone: Tone) -> list[list[Span]]:
    """What stands between backticks is a command, and is kept on one line if it fits."""
    rows = []
    for line in split_lines(text):
        tied = re.sub(
            r"`[^`]+`",
            lambda m: m[0].replace(" ", "\0") if len(m[0]) < width else m[0],
            visible(line),
        )
        for row in textwrap.wrap(tied, width, break_on_hyphens=False):
            parts = re.split(r"(`[^`]+`)", row.replace("\0", " "))
            rows.append([(part, "literal" if n % 2 else tone) for n, part in enumerate(parts)])
    return rows
