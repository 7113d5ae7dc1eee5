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
from mellow_widgets.painting import Painted, clipped
from mellow_widgets.wrapping import Wrapped

_CACHED_LINES = 512
_LINES_BETWEEN_PAUSES = 1000
_MAX_AUTO_HEIGHT = 200


class Place(NamedTuple):
    """A position in the document: a line's index, and a character offset in that line."""

    line: int
    offset: int


class Viewer(Painted, can_focus=True):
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
        self._top = Place(0, 0)
        self._wrapped: dict[int, Wrapped] = {}
        self._wrapped_for = Size(0, 0)
        self._rows: list[Place] | None = None
        self._pattern: re.Pattern[str] | None = None
        self._match: Place | None = None

    def show(self, lines: Sequence[Line], *, at_end: bool = False) -> None:
        """Shows a new document, from its start or from its end."""
        self._top = Place(0, 0)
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
            row = Place(self._match.line, self._line(self._match.line).row_at(self._match.offset))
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
        self.go_to(Place(0, 0))

    def action_bottom(self) -> None:
        self.go_to(Place(len(self.lines), 0))

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.action_move(-3)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.action_move(3)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        height = 0
        for line in self.lines[:_MAX_AUTO_HEIGHT]:
            wrapped = Wrapped(line, width - 1 - self.GUTTER)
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

    def paint_row(self, place: Place, row: Line) -> Strip:
        """Renders one row. A subclass can draw in the gutter here."""
        return self.paint(row)

    def _matches_near(self, line: Wrapped, offset: int) -> list[tuple[int, int]]:
        """The ranges of the search's matches around the row that starts at `offset`."""
        if not self._pattern:
            return []
        margin = len(self._pattern.pattern)
        near = self._pattern.finditer(line.text, offset - margin, offset + self.size.width + margin)
        return [found.span() for found in near]

    def _thumb(self, rows: list[Place]) -> range:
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

    def _fraction_before(self, place: Place) -> float:
        length = max(1, len(self._line(place.line).text))
        return (place.line + place.offset / length) / len(self.lines)

    def go_to(self, top: Place) -> None:
        """Scrolls so that `top` is the first row, or as near to that as the end allows."""
        self._top = min(top, self._last_top())
        self.is_following = self._follows and self._top == self._last_top()
        self._repaint()
        self.post_message(self.Scrolled())

    def _repaint(self, layout: bool = False) -> None:
        self._rows = None
        self.refresh(layout=layout)

    @property
    def rows_on_screen(self) -> list[Place]:
        """Where each visible row starts."""
        if self.size != self._wrapped_for:
            self._wrapped = {}
            self._wrapped_for = self.size
            self._rows = None
        if self._rows is None:
            last = self._last_top()
            self._top = last if self.is_following else min(self._top, last)
            place: Place | None = None
            if self.lines:
                place = Place(self._top.line, self._line(self._top.line).row_at(self._top.offset))
            self._rows = []
            while place and len(self._rows) < self.size.height:
                self._rows.append(place)
                place = self._next(place)
        return self._rows

    def _last_top(self) -> Place:
        """The first row on screen when the view is scrolled to the end."""
        return self.moved(Place(len(self.lines), 0), -max(1, self.size.height))

    def moved(self, place: Place, rows: int) -> Place:
        """The place that many rows below, or above if negative. It stops at either end."""
        step = self._next if rows > 0 else self._previous
        for _ in range(abs(rows)):
            place = step(place) or place
        return place

    def _next(self, place: Place) -> Place | None:
        line = self._line(place.line)
        end = line.row_end(place.offset)
        if end < len(line.text):
            return Place(place.line, end)
        if place.line + 1 < len(self.lines):
            return Place(place.line + 1, 0)
        return None

    def _previous(self, place: Place) -> Place | None:
        if place.offset:
            return Place(place.line, self._line(place.line).row_at(place.offset - 1))
        if not place.line:
            return None
        above = self._line(place.line - 1)
        return Place(place.line - 1, above.row_at(len(above.text)))

    def _line(self, index: int) -> Wrapped:
        if index not in self._wrapped:
            if len(self._wrapped) > _CACHED_LINES:
                self._wrapped.clear()
            line = self.lines[index]
            # The last column is the scroll bar's.
            width = (self.size.width or 80) - 1 - self.GUTTER
            if not self._wraps:
                line = clipped(line, width)
            self._wrapped[index] = Wrapped(line, width)
        return self._wrapped[index]

    async def _search(
        self, pattern: re.Pattern[str], after: Place | None, backwards: bool
    ) -> Place | None:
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
                return Place(index, found.start())
        return None
