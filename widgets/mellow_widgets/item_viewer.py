"""A viewer whose lines are grouped into items, with a cursor that moves from item to item."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, chain

from rich.style import Style
from textual import events

from mellow.base.text import Line
from mellow_widgets.viewer import Position, Viewer


class ItemViewer(Viewer):
    """A viewer with a cursor on one item. While it follows, that is the last item."""

    GUTTER = 1

    def __init__(self, *, wraps: bool = True) -> None:
        super().__init__(wraps=wraps, follows=True)
        self._starts = [0]
        """The first line of each item, and then the number of lines."""
        self._cursor = 0

    @property
    def cursor(self) -> int | None:
        """The index of the selected item, or None if there are no items."""
        last = len(self._starts) - 2
        if last < 0:
            return None
        if self.is_following:
            return last
        return min(self._cursor, last)

    def show_items(self, items: Sequence[Sequence[Line]]) -> None:
        """Replaces the items, and keeps the scroll position."""
        self._starts = [0, *accumulate(map(len, items))]
        self.update(list(chain.from_iterable(items)))

    def show_message(self, lines: Sequence[Line]) -> None:
        """Shows plain lines in place of the items."""
        self._starts = [0]
        self.show(lines)

    def pause(self) -> None:
        """Stops following, and leaves the cursor where it is."""
        self._cursor = self.cursor or 0
        self.is_following = False
        self.post_message(self.Scrolled())

    def action_step(self, direction: int) -> None:
        """Moves to the next item, or scrolls if more of this one is off screen."""
        cursor = self.cursor
        if cursor is None:
            self.action_move(direction)
            return
        rows = self.rows_on_screen
        edge = -1 if direction > 0 else 0
        beyond = self.moved(rows[edge], direction)
        target = cursor + direction
        if beyond != rows[edge] and self._item_at(beyond.line) == cursor:
            self._select(cursor, self.moved(rows[0], direction))
        elif target >= len(self._starts) - 1:
            self.action_bottom()
        elif target >= 0:
            top = rows[0]
            if not any(self._item_at(row.line) == target for row in rows):
                top = self.moved(top, direction)
            self._select(target, top)

    def on_viewer_scrolled(self) -> None:
        # A page or the wheel may have left the cursor behind.
        rows = self.rows_on_screen
        if rows:
            first = self._item_at(rows[0].line)
            last = self._item_at(rows[-1].line)
            self._cursor = max(first, min(self._cursor, last))
            self.refresh()

    def action_page(self, direction: int) -> None:
        self._cursor = self.cursor or 0
        super().action_page(direction)

    def on_click(self, event: events.Click) -> None:
        rows = self.rows_on_screen
        if event.y < len(rows) and not self.text_selection:
            self._select(self._item_at(rows[event.y].line), rows[0])

    def on_focus(self) -> None:
        self.refresh()

    def on_blur(self) -> None:
        self.refresh()

    def gutter_of(self, position: Position) -> Line:
        if self._is_at_cursor(position):
            return [("▎", "accent")]
        return [(" ", "plain")]

    def style_of(self, position: Position) -> Style | None:
        return self.palette.idle_cursor if self._is_at_cursor(position) else None

    def _is_at_cursor(self, position: Position) -> bool:
        if not self.has_focus or self._item_at(position.line) != self.cursor:
            return False
        return any(text.strip() for text, _ in self.lines[position.line])

    def _item_at(self, line: int) -> int:
        return bisect_right(self._starts, line) - 1

    def _select(self, item: int, top: Position) -> None:
        self.go_to(top)
        self._cursor = item
        self.is_following = False
