"""Shows a document of any size. Only the rows on screen are ever styled or wrapped."""

import asyncio
import re
from collections.abc import Sequence
from itertools import chain
from typing import ClassVar, NamedTuple

from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.strip import Strip

from mellow.base.text import Line, plain_text, visible
from mellow_widgets.painting import PaintedWidget, clipped
from mellow_widgets.wrapping import WrappedLine

_CACHED_LINES = 512
_LINES_BETWEEN_PAUSES = 1000
_MAX_AUTO_HEIGHT = 200


class Position(NamedTuple):
    """A position in the document: a line's index, and a character offset in that line."""

    line: int
    offset: int


class Viewer(PaintedWidget, can_focus=True):
    """A scrollable, searchable view of lines."""

    GUTTER: ClassVar[int] = 0
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "step(-1)", show=False),
        Binding("down,j", "step(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home,g", "top", show=False),
        Binding("end,G", "bottom", show=False),
    ]

    class Scrolled(Message):
        """The user moved the view."""

    def __init__(self, *, wraps: bool = True, follows: bool = False, id: str | None = None) -> None:
        """A viewer that `follows` stays at the end as lines arrive, until the user scrolls up."""
        super().__init__(id=id)
        self.lines: Sequence[Line] = ()
        self.is_following = self._follows = follows
        self._wraps = wraps
        self._top = Position(0, 0)
        self._wrapped: dict[int, WrappedLine] = {}
        self._wrapped_for = Size(0, 0)
        self._rows: list[Position] | None = None
        self._pattern: re.Pattern[str] | None = None
        self._match: Position | None = None

    def show(self, lines: Sequence[Line], *, at_end: bool = False) -> None:
        """Shows a new document, from its start or from its end."""
        self._top = Position(0, 0)
        self._match = None
        self.is_following = at_end or self._follows
        self.update(lines)

    def update(self, lines: Sequence[Line]) -> None:
        """Replaces the lines, and keeps the scroll position."""
        self.lines = lines
        self._wrapped.clear()
        self._repaint(layout=self.styles.is_auto_height)

    def set_wrapping(self, wraps: bool) -> None:
        self._wraps = wraps
        self.update(self.lines)

    async def find(self, text: str, *, backwards: bool = False) -> bool:
        """Scrolls to the next match, wrapping around at the end. Returns whether there is one."""
        if not text:
            self._pattern = None
            self._match = None
            self._repaint()
            return False
        pattern = re.compile(re.escape(visible(text)), re.IGNORECASE)
        previous_match = self._match if pattern == self._pattern else None
        self._pattern = pattern
        self._match = await self._search(pattern, previous_match, backwards)
        if self._match:
            row = Position(
                self._match.line, self._line(self._match.line).row_at(self._match.offset)
            )
            self.go_to(self.moved(row, -(self.size.height // 3)))
        self._repaint()
        return self._match is not None

    def action_step(self, direction: int) -> None:
        self.action_move(direction)

    def action_move(self, rows: int) -> None:
        shown = self.rows_on_screen
        if shown:
            self.go_to(self.moved(shown[0], rows))

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(1, self.size.height - 1))

    def action_top(self) -> None:
        self.go_to(Position(0, 0))

    def action_bottom(self) -> None:
        self.go_to(Position(len(self.lines), 0))

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.action_move(-3)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.action_move(3)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        height = 0
        for line in self.lines[:_MAX_AUTO_HEIGHT]:
            wrapped = WrappedLine(line, width - 1 - self.GUTTER)
            offset = 0
            height += 1
            while (offset := wrapped.row_end(offset)) < len(
                wrapped.text
            ) and height < _MAX_AUTO_HEIGHT:
                height += 1
        return height

    def render_line(self, y: int) -> Strip:
        rows = self.rows_on_screen
        if y >= len(rows):
            return self.paint(())
        line = self._line(rows[y].line)
        offset = rows[y].offset
        row = self.paint_row(rows[y], line.row(offset, self._matches_near(line, offset)))
        if y not in self._thumb(rows):
            return row
        thumb = self.paint([("▐", "accent" if self.has_focus else "faint")])
        return Strip.join([row.crop(0, self.size.width - 1), thumb.crop(0, 1)])

    def paint_row(self, position: Position, row: Line) -> Strip:
        """Renders one row. A subclass can draw in the gutter here."""
        return self.paint(row)

    def _matches_near(self, line: WrappedLine, offset: int) -> list[tuple[int, int]]:
        """The ranges of the search's matches around the row that starts at `offset`."""
        if not self._pattern:
            return []
        margin = len(self._pattern.pattern)
        near = self._pattern.finditer(line.text, offset - margin, offset + self.size.width + margin)
        return [found.span() for found in near]

    def _thumb(self, rows: list[Position]) -> range:
        """The screen rows of the scroll bar's thumb. Empty if the whole document fits."""
        at_top = rows[0] == (0, 0)
        at_end = self._next(rows[-1]) is None
        if at_top and at_end:
            return range(0)
        height = len(rows)
        first = self._fraction_before(rows[0])
        last = self._fraction_before(rows[-1])
        size = min(max(1, round((last - first) * height)), max(1, height - 1))
        start = height - size
        if not at_end:
            start = min(int(first * height), start)
        return range(start, start + size)

    def _fraction_before(self, position: Position) -> float:
        length = max(1, len(self._line(position.line).text))
        return (position.line + position.offset / length) / len(self.lines)

    def go_to(self, top: Position) -> None:
        """Scrolls so that `top` is the first row, or as near to that as the end allows."""
        self._top = min(top, self._last_top())
        self.is_following = self._follows and self._top == self._last_top()
        self._repaint()
        self.post_message(self.Scrolled())

    def _repaint(self, layout: bool = False) -> None:
        self._rows = None
        self.refresh(layout=layout)

    @property
    def rows_on_screen(self) -> list[Position]:
        """Where each visible row starts."""
        if self.size != self._wrapped_for:
            self._wrapped = {}
            self._wrapped_for = self.size
            self._rows = None
        if self._rows is None:
            last = self._last_top()
            if self.is_following or self._top > last:
                self._top = last
            position: Position | None = None
            if self.lines:
                position = Position(
                    self._top.line, self._line(self._top.line).row_at(self._top.offset)
                )
            self._rows = []
            while position and len(self._rows) < self.size.height:
                self._rows.append(position)
                position = self._next(position)
        return self._rows

    def _last_top(self) -> Position:
        """The first row on screen when the view is scrolled to the end."""
        return self.moved(Position(len(self.lines), 0), -max(1, self.size.height))

    def moved(self, position: Position, rows: int) -> Position:
        """The place that many rows below, or above if negative. It stops at either end."""
        step = self._next if rows > 0 else self._previous
        for _ in range(abs(rows)):
            position = step(position) or position
        return position

    def _next(self, position: Position) -> Position | None:
        line = self._line(position.line)
        end = line.row_end(position.offset)
        if end < len(line.text):
            return Position(position.line, end)
        if position.line + 1 < len(self.lines):
            return Position(position.line + 1, 0)
        return None

    def _previous(self, position: Position) -> Position | None:
        if position.offset:
            return Position(position.line, self._line(position.line).row_at(position.offset - 1))
        if not position.line:
            return None
        above = self._line(position.line - 1)
        return Position(position.line - 1, above.row_at(len(above.text)))

    def _line(self, index: int) -> WrappedLine:
        if index not in self._wrapped:
            if len(self._wrapped) > _CACHED_LINES:
                self._wrapped.clear()
            line = self.lines[index]
            # The last column is the scroll bar's.
            width = (self.size.width or 80) - 1 - self.GUTTER
            if not self._wraps:
                line = clipped(line, width)
            self._wrapped[index] = WrappedLine(line, width)
        return self._wrapped[index]

    async def _search(
        self, pattern: re.Pattern[str], after: Position | None, backwards: bool
    ) -> Position | None:
        """Finds the next match, pausing for other tasks. Gives up if the lines are replaced."""
        lines = self.lines
        if not lines:
            return None
        first = min((after or self._top).line, len(lines) - 1)
        if backwards:
            order = chain(range(first, -1, -1), reversed(range(len(lines))))
        else:
            order = chain(range(first, len(lines)), range(len(lines)))
        for count, index in enumerate(order):
            if count % _LINES_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
                if lines is not self.lines:
                    return None
            text = visible(plain_text(lines[index]))
            start = 0
            end = len(text)
            if after and count == 0:
                if backwards:
                    end = after.offset
                else:
                    start = after.offset + 1
            found = pattern.search(text, start, end)
            if found:
                if backwards:
                    *_, found = pattern.finditer(text, start, end)
                return Position(index, found.start())
        return None
