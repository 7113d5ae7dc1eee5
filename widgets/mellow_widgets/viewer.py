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
_TALLEST = 200


class Place(NamedTuple):
    line: int
    offset: int


class Viewer(Painted, can_focus=True):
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
        self._sought: re.Pattern[str] | None = None
        self._match: Place | None = None

    def show(self, lines: Sequence[Line], *, at_end: bool = False) -> None:
        self._top = Place(0, 0)
        self._match = None
        self.is_following = at_end or self._follows
        self.update(lines)

    def update(self, lines: Sequence[Line]) -> None:
        """Keeps the place."""
        self.lines = lines
        self._wrapped.clear()
        self._repaint(layout=self.styles.is_auto_height)

    def set_wrapping(self, wraps: bool) -> None:
        self._wraps = wraps
        self.update(self.lines)

    async def find(self, text: str, *, backwards: bool = False) -> bool:
        """Scrolls to the next match, going round at the end."""
        sought = re.compile(re.escape(visible(text)), re.IGNORECASE) if text else None
        start = self._match if self._match and sought == self._sought else None
        self._sought = sought
        self._match = sought and await self._search(sought, start, backwards)
        if self._match:
            row = Place(self._match.line, self._line(self._match.line).row_at(self._match.offset))
            self.go_to(self.moved(row, -(self.size.height // 3)))
        self._repaint()
        return self._match is not None

    def action_step(self, direction: int) -> None:
        self.action_move(direction)

    def action_move(self, rows: int) -> None:
        if shown := self.rows_on_screen:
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
        for line in self.lines[:_TALLEST]:
            wrapped = Wrapped(line, width - 1 - self.GUTTER)
            offset = 0
            height += 1
            while (offset := wrapped.row_end(offset)) < len(wrapped.text) and height < _TALLEST:
                height += 1
        return height

    def render_line(self, y: int) -> Strip:
        rows = self.rows_on_screen
        if y >= len(rows):
            return self.paint(())
        line = self._line(rows[y].line)
        offset = rows[y].offset
        row = self.paint_row(rows[y], line.row(offset, self._marks(line, offset)))
        if y not in self._thumb(rows):
            return row
        thumb = self.paint([("▐", "accent" if self.has_focus else "faint")])
        return Strip.join([row.crop(0, self.size.width - 1), thumb.crop(0, 1)])

    def paint_row(self, place: Place, row: Line) -> Strip:
        return self.paint(row)

    def _marks(self, line: Wrapped, offset: int) -> list[tuple[int, int]]:
        if not self._sought:
            return []
        margin = len(self._sought.pattern)
        near = self._sought.finditer(line.text, offset - margin, offset + self.size.width + margin)
        return [found.span() for found in near]

    def _thumb(self, rows: list[Place]) -> range:
        at_top = rows[0] == (0, 0)
        at_end = self._next(rows[-1]) is None
        if at_top and at_end:
            return range(0)
        height = len(rows)
        first, last = (
            (place.line + place.offset / max(1, len(self._line(place.line).text))) / len(self.lines)
            for place in (rows[0], rows[-1])
        )
        size = min(max(1, round((last - first) * height)), max(1, height - 1))
        start = height - size if at_end else min(int(first * height), height - size)
        return range(start, start + size)

    def go_to(self, top: Place) -> None:
        self._top = min(top, self._last_top())
        self.is_following = self._follows and self._top == self._last_top()
        self._repaint()
        self.post_message(self.Scrolled())

    def _repaint(self, layout: bool = False) -> None:
        self._rows = None
        self.refresh(layout=layout)

    @property
    def rows_on_screen(self) -> list[Place]:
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
        return self.moved(Place(len(self.lines), 0), -max(1, self.size.height))

    def moved(self, place: Place, rows: int) -> Place:
        for _ in range(abs(rows)):
            place = (self._next if rows > 0 else self._previous)(place) or place
        return place

    def _next(self, place: Place) -> Place | None:
        line = self._line(place.line)
        if (end := line.row_end(place.offset)) < len(line.text):
            return Place(place.line, end)
        return Place(place.line + 1, 0) if place.line + 1 < len(self.lines) else None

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
            # The last column is the scroll thumb's.
            line = self.lines[index]
            width = (self.size.width or 80) - 1 - self.GUTTER
            self._wrapped[index] = Wrapped(line if self._wraps else clipped(line, width), width)
        return self._wrapped[index]

    async def _search(
        self, sought: re.Pattern[str], after: Place | None, backwards: bool
    ) -> Place | None:
        lines = self.lines
        step = -1 if backwards else 1
        first = min((after or self._top).line, len(lines) - 1)
        order = chain(
            range(first, -1 if backwards else len(lines), step), range(len(lines))[::step]
        )
        for count, index in enumerate(order if lines else ()):
            if count % _LINES_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
                if lines is not self.lines:
                    return None
            text = visible(plain_text(lines[index]))
            start = 0
            end = len(text)
            if after and not count:
                start, end = (0, after.offset) if backwards else (after.offset + 1, end)
            if found := sought.search(text, start, end):
                if backwards:
                    *_, found = sought.finditer(text, start, end)
                return Place(index, found.start())
        return None
