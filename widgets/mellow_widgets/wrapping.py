"""Wraps one line into rows, at a cost that depends on the rows wanted and not on its length."""

from typing import NamedTuple

from rich.cells import cell_len

from mellow.base.text import Line, Span, Tone, plain_text, visible

# Rows always break at a multiple of this, so that wrapping can start there instead of at 0.
_BLOCK = 16_384


class Mark(NamedTuple):
    """A range of a line to highlight."""

    start: int
    end: int
    tone: Tone = "selected"


class WrappedLine:
    """One line, wrapped on demand. A row is identified by the offset of its first character."""

    def __init__(self, line: Line, width: int, indent: int | None = None) -> None:
        """`indent` is that of the rows after the first. By default the line's start decides it."""
        self._spans = [(visible(text), tone) for text, tone in line]
        self._width = max(width, 2)
        self.text = plain_text(self._spans)
        if indent is None:
            indent = min(self._hanging_indent(), self._width // 2)
        self._indent = indent

    def row_end(self, start: int) -> int:
        """The offset at which the row after this one starts."""
        room = self._width
        if start:
            room -= self._indent
        limit = min(len(self.text), start + room, (start // _BLOCK + 1) * _BLOCK)
        end = limit
        if not self.text[start:end].isascii():
            while (excess := cell_len(self.text[start:end]) - room) > 0 and end > start + 1:
                end -= (excess + 1) // 2
        if end == len(self.text) or end % _BLOCK == 0:
            return end
        space = self.text.rfind(" ", start + room // 2, end + 1)
        if space > 0:
            return space + 1
        return end

    def row_at(self, offset: int) -> int:
        """The start of the row that holds the character at `offset`."""
        offset = max(0, min(offset, len(self.text) - 1))
        start = offset - offset % _BLOCK
        while (end := self.row_end(start)) <= offset and end > start:
            start = end
        return start

    def indent_at(self, start: int) -> int:
        """How far the row that starts here is indented."""
        return self._indent if start else 0

    def row(self, start: int, marks: list[Mark]) -> Line:
        """The spans of one row, without its indent. `marks` are in order."""
        end = start + len(self.text[start : self.row_end(start)].rstrip(" ") or " ")
        spans: list[Span] = []
        at = start
        for first, last, tone in marks:
            first = max(first, at)
            last = min(last, end)
            if first < last:
                spans += [*self._between(at, first), (self.text[first:last], tone)]
                at = last
        return [*spans, *self._between(at, end)]

    def _between(self, start: int, end: int) -> list[Span]:
        spans = []
        at = 0
        for text, tone in self._spans:
            if at < end and at + len(text) > start:
                spans.append((text[max(0, start - at) : end - at], tone))
            at += len(text)
        return spans

    def _hanging_indent(self) -> int:
        """The indent of later rows: the width of a leading label, or else the line's own."""
        first = self._spans[0][0][:40] if self._spans else ""
        is_label = len(self._spans) > 1 and len(first) <= 14 and first.endswith(" ")
        if is_label:
            return cell_len(first)
        return len(first) - len(first.lstrip(" "))
