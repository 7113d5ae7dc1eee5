"""Shows a document of any size. Only the rows on screen are ever styled or wrapped."""

import asyncio
import re
from collections.abc import Sequence
from itertools import chain
from typing import ClassVar, NamedTuple

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Offset, Size
from textual.message import Message
from textual.selection import Selection
from textual.strip import Strip

from mellow.base.text import Line, plain_text, visible
from mellow_widgets.painting import PaintedWidget, clipped
from mellow_widgets.wrapping import Mark, WrappedLine

_CACHED_LINES = 512
_LINES_BETWEEN_PAUSES = 1000
_MAX_AUTO_HEIGHT = 200
_WORD = re.compile(r"\w(?:[\w./:@-]*\w)?")
_LONGEST_WORD = 1000


class Position(NamedTuple):
    """A position in the document: a line's index, and a character offset in that line."""

    line: int
    offset: int


class Viewer(PaintedWidget, can_focus=True):
    """A scrollable, searchable view of lines, whose text can be selected with the mouse.

    A selection's offsets are a line's index and a character in it, so scrolling leaves it alone.
    """

    ALLOW_SELECT = True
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
        self._drop_stale_selection(lines)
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
            self.go_to(self.moved(self.row_at(self._match), -(self.size.height // 3)))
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
        for index in range(min(len(self.lines), _MAX_AUTO_HEIGHT)):
            wrapped = self.wrap(index, width - 1 - self.GUTTER)
            offset = 0
            height += 1
            while (offset := wrapped.row_end(offset)) < len(
                wrapped.text
            ) and height < _MAX_AUTO_HEIGHT:
                height += 1
        return height

    def on_click(self, event: events.Click) -> None:
        """A double click selects a word, and a triple click its line."""
        event.prevent_default()  # Textual would select the whole document.
        _, offset = self.screen.get_widget_and_offset_at(event.screen_x, event.screen_y)
        if event.chain < 2 or offset is None or offset.y >= len(self.lines):
            return
        event.stop()
        text = self._line(offset.y).text
        start, end = 0, len(text)
        if event.chain == 2:
            near = _WORD.finditer(text, max(0, offset.x - _LONGEST_WORD), offset.x + _LONGEST_WORD)
            spans = (word.span() for word in near if word.start() <= offset.x < word.end())
            start, end = next(spans, (offset.x, offset.x + 1))
        self.screen.selections = {self: Selection(Offset(start, offset.y), Offset(end, offset.y))}

    def get_selection(self, selection: Selection) -> tuple[str, str] | None:
        """The selected text, with its lines whole however they are wrapped."""
        if not self.lines:
            return None
        start, end = self._ends_of(selection)
        texts = [visible(plain_text(line)) for line in self.lines[start.line : end.line + 1]]
        if not texts:
            return None
        texts[-1] = texts[-1][: end.offset]
        texts[0] = texts[0][start.offset :]
        return "\n".join(texts), "\n"

    def _ends_of(self, selection: Selection) -> tuple[Position, Position]:
        """Where it starts and ends. A drag that leaves the widget takes only what is on screen."""
        rows = self.rows_on_screen or [Position(0, 0)]
        start = rows[0]
        end = Position(rows[-1].line, self._line(rows[-1].line).row_end(rows[-1].offset))
        if selection.start is not None:
            start = Position(selection.start.y, selection.start.x)
        if selection.end is not None:
            end = Position(selection.end.y, selection.end.x)
        return start, end

    def _drop_stale_selection(self, lines: Sequence[Line]) -> None:
        """Clears the selection, unless it starts on a line that the new lines leave as it is."""
        selection = self.text_selection if self.is_attached else None
        if selection is None or not self.lines:
            return
        first = self._ends_of(selection)[0].line
        if first >= len(lines) or visible(plain_text(lines[first])) != self._line(first).text:
            self.screen.clear_selection()

    def render_line(self, y: int) -> Strip:
        rows = self.rows_on_screen
        if y >= len(rows):
            return self.paint(())
        position = rows[y]
        line = self._line(position.line)
        base = self.rich_style + self.style_of(position)
        tones = self.palette.tones
        gutter = [*self.gutter_of(position), (" " * line.indent_at(position.offset), "plain")]
        # Each cell of the gutter stands for the row's first character, so a drag can start there.
        at_start = Style.from_meta({"offset": (position.offset, position.line)})
        segments = []
        for text, tone in gutter:
            style = base + tones[tone] + at_start
            segments += [Segment(character, style) for character in text]
        spans = line.row(position.offset, self.marks_of(position)) or [(" ", "plain")]
        content = Strip([Segment(text, base + tones[tone]) for text, tone in spans])
        segments += content.apply_offsets(position.offset, position.line)
        note = visible(self.note_of(position))
        edge = Segment(" ", base)
        if y in self._thumb(rows):
            edge = Segment("▐", base + tones["accent" if self.has_focus else "faint"])
        right = Strip([Segment(note, base + tones["muted"]), edge])
        left = Strip(segments).adjust_cell_length(max(0, self.size.width - right.cell_length), base)
        return Strip.join([left, right])

    def gutter_of(self, position: Position) -> Line:
        """What a subclass draws left of a row. It is not part of the text."""
        return ()

    def note_of(self, position: Position) -> str:
        """What a subclass draws at the right end of a row."""
        return ""

    def style_of(self, position: Position) -> Style | None:
        """What a subclass lays over a whole row."""
        return None

    def marks_of(self, position: Position) -> list[Mark]:
        """The ranges to highlight around a row: the selection, or else the search's matches."""
        line = self._line(position.line)
        if selection := self.text_selection:
            start, end = self._ends_of(selection)
            if not start.line <= position.line <= end.line:
                return []
            first = start.offset if position.line == start.line else 0
            last = end.offset if position.line == end.line else len(line.text)
            return [Mark(first, last)]
        if not self._pattern:
            return []
        margin = len(self._pattern.pattern)
        reach = position.offset + self.size.width + margin
        near = self._pattern.finditer(line.text, position.offset - margin, reach)
        return [Mark(*found.span()) for found in near]

    def wrap(self, index: int, width: int) -> WrappedLine:
        """Fits a line to the width."""
        line = self.lines[index]
        if not self._wraps:
            line = clipped(line, width)
        return WrappedLine(line, width)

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
        self._follow_resize()
        if self._rows is None:
            last = self._last_top()
            if self.is_following or self._top > last:
                self._top = last
            position: Position | None = None
            if self.lines:
                position = self.row_at(self._top)
            self._rows = []
            while position and len(self._rows) < self.size.height:
                self._rows.append(position)
                position = self._next(position)
        return self._rows

    def row_at(self, position: Position) -> Position:
        """The start of the row that holds the position."""
        self._follow_resize()
        return Position(position.line, self._line(position.line).row_at(position.offset))

    def _follow_resize(self) -> None:
        if self.size != self._wrapped_for:
            self._wrapped = {}
            self._wrapped_for = self.size
            self._rows = None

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
            # The last column is the scroll bar's.
            self._wrapped[index] = self.wrap(index, (self.size.width or 80) - 1 - self.GUTTER)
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
