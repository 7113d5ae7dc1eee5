"""Sets answers side by side, and marks the words in which two of them differ."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from mellow.analysis.diff import Edit, diff_words
from mellow.base.text import Line, Span, Tone, plain_text
from mellow.views.lines import BLANK, cut, padded
from mellow_widgets.wrapping import WrappedLine

_NARROWEST = 22
_GAP: Span = (" │ ", "faint")
_MOST_LINES = 1500
_LONGEST_LINE = 50_000
_SHORT_TEXT = 200


class AnswerColumn(NamedTuple):
    """An answer's heading and text."""

    heading: Sequence[Line]
    lines: Sequence[Line]


def pair_lines(before: AnswerColumn, after: AnswerColumn, width: int) -> list[Line]:
    """Two answers in two columns. Lines that both have stand level."""
    old = _shortened(before.lines)
    new = _shortened(after.lines)
    edits = diff_words("\n".join(map(plain_text, old)), "\n".join(map(plain_text, new)))
    rows = _rows([before.heading, after.heading], width)
    # Marking every word of two long answers would only make them hard to read.
    if len(edits) == 1 and len(edits[0].before + edits[0].after) > _SHORT_TEXT:
        return rows + _rows([old, new], width)
    old_marked = _marked(old, [(edit.before, edit.is_change) for edit in edits], "removed")
    new_marked = _marked(new, [(edit.after, edit.is_change) for edit in edits], "added")
    for old_range, new_range in _level_stretches(edits):
        sides = [old_marked[old_range], new_marked[new_range]]
        # Lines that only one side has may stand before a line that both have.
        if len(sides[0]) != len(sides[1]) and sides[0][-1:] == sides[1][-1:]:
            rows += _rows([side[:-1] for side in sides], width)
            sides = [side[-1:] for side in sides]
        rows += _rows(sides, width)
    return rows


def grid_lines(columns: Sequence[AnswerColumn], width: int) -> list[Line]:
    """Any number of answers, as many abreast as fit."""
    abreast = max(1, (width + len(_GAP[0])) // (_NARROWEST + len(_GAP[0])))
    lines: list[Line] = []
    for start in range(0, len(columns), abreast):
        band = columns[start : start + abreast]
        lines += [BLANK, *_rows([column.heading for column in band], width)]
        lines += _rows([_shortened(column.lines) for column in band], width)
    return lines[1:]


def is_cut(lines: Sequence[Line]) -> bool:
    """Whether a column would show only the start of this answer."""
    if len(lines) > _MOST_LINES:
        return True
    return any(len(plain_text(line)) > _LONGEST_LINE for line in lines)


def _shortened(lines: Sequence[Line]) -> list[Line]:
    shown = [cut(line, _LONGEST_LINE) for line in lines[:_MOST_LINES]]
    if len(lines) > _MOST_LINES:
        shown.append([("… Cut here. The whole answer is below.", "muted")])
    return shown or [BLANK]


def _rows(blocks: Sequence[Sequence[Line]], width: int) -> list[Line]:
    """The blocks wrapped to equal widths, and joined row by row."""
    each = max(2, (width - len(_GAP[0]) * (len(blocks) - 1)) // len(blocks))
    wrapped = [[row for line in block for row in _wrapped(line, each)] for block in blocks]
    rows: list[Line] = []
    for *cells, last in zip_longest(*wrapped, fillvalue=BLANK):
        rows.append([*(span for cell in cells for span in (*padded(cell, each), _GAP)), *last])
    return rows


def _wrapped(line: Line, width: int) -> Iterator[Line]:
    wrapped = WrappedLine(line, width)
    start = 0
    yield wrapped.row(start, [])
    while (start := wrapped.row_end(start)) < len(wrapped.text):
        yield wrapped.row(start, [])


def _marked(lines: Sequence[Line], pieces: list[tuple[str, bool]], tone: Tone) -> list[Line]:
    """The lines, with `tone` on the pieces of their text that changed."""
    changed = []
    offset = 0
    for text, is_change in pieces:
        if is_change and text:
            changed.append((offset, offset + len(text)))
        offset += len(text)
    changed.reverse()
    marked: list[Line] = []
    offset = 0
    for line in lines:
        spans: list[Span] = []
        for text, own_tone in line:
            at = offset
            end = offset + len(text)
            while at < end:
                while changed and changed[-1][1] <= at:
                    changed.pop()
                first, last = changed[-1] if changed else (end, end)
                stop = min(end, last if first <= at else first)
                spans.append((text[at - offset : stop - offset], tone if first <= at else own_tone))
                at = stop
            offset = end
        marked.append(spans)
        offset += 1
    return marked


def _level_stretches(edits: Sequence[Edit]) -> Iterator[tuple[slice, slice]]:
    """The two texts' lines in pairs of stretches, cut at each line break that they share."""
    old_start = 0
    new_start = 0
    old_line = 0
    new_line = 0
    for edit in edits:
        if edit.is_change:
            old_line += edit.before.count("\n")
            new_line += edit.after.count("\n")
            continue
        for _ in range(edit.before.count("\n")):
            old_line += 1
            new_line += 1
            yield slice(old_start, old_line), slice(new_start, new_line)
            old_start = old_line
            new_start = new_line
    yield slice(old_start, None), slice(new_start, None)
