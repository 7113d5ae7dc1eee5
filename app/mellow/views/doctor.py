"""The doctor's findings, laid out for a screen."""

from collections.abc import Sequence
from itertools import zip_longest

from rich.cells import cell_len

from mellow.base.text import Line, plain_text
from mellow.doctor.check import Section
from mellow.doctor.render import section_lines
from mellow.views.lines import BLANK

_TWO_COLUMNS = 140
_GAP = 4
_ON_THE_LEFT = 3
"""The sections about Mellow itself. They are always there, so no section changes sides."""


def doctor_lines(sections: Sequence[Section], width: int) -> list[Line]:
    if width < _TWO_COLUMNS:
        return _column(sections, width)
    half = (width - _GAP) // 2
    columns = _column(sections[:_ON_THE_LEFT], half), _column(sections[_ON_THE_LEFT:], half)
    return [
        [*left, (" " * (half + _GAP - cell_len(plain_text(left))), "plain"), *right]
        for left, right in zip_longest(*columns, fillvalue=BLANK)
    ]


def _column(sections: Sequence[Section], width: int) -> list[Line]:
    lines: list[Line] = []
    for section in sections:
        waiting: list[Line] = [] if section.is_done else [[("  … checking", "accent")]]
        lines += [*section_lines(section, width), *waiting, BLANK]
    return lines[:-1]
