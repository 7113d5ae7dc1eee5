"""Lays out the doctor's checks for the dashboard."""

from collections.abc import Sequence
from itertools import zip_longest

from mellow.base.text import Line
from mellow.doctor.check import Section
from mellow.doctor.render import section_lines
from mellow.views.lines import BLANK, padded

_TWO_COLUMNS = 140
_GAP = 4
_ON_THE_LEFT = 3
"""How many sections are about Mellow itself. They are always there, so none changes sides."""


def doctor_lines(sections: Sequence[Section], width: int) -> list[Line]:
    """The sections in one column, or in two on a wide screen."""
    if width < _TWO_COLUMNS:
        return _column(sections, width)
    half = (width - _GAP) // 2
    left_column = _column(sections[:_ON_THE_LEFT], half)
    right_column = _column(sections[_ON_THE_LEFT:], half)
    return [
        [*padded(left, half + _GAP), *right]
        for left, right in zip_longest(left_column, right_column, fillvalue=BLANK)
    ]


def _column(sections: Sequence[Section], width: int) -> list[Line]:
    lines: list[Line] = []
    for section in sections:
        lines += section_lines(section, width)
        if not section.is_done:
            lines.append([("  … checking", "accent")])
        lines.append(BLANK)
    return lines[:-1]
