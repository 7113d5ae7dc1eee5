"""A viewer whose lines are grouped into items, with a cursor that moves from item to item."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, chain

from textual import events
from textual.strip import Strip

from mellow.base.text import Line
from mellow_widgets.viewer import Place, Viewer


class ItemViewer(Viewer):
    """While it follows, the cursor rides the last item."""

    GUTTER = 1

    def __init__(self, *, wraps: bool = True) -> None:
        super().__init__(wraps=wraps, follows=True)
        self._starts = [0]
        self._cursor = 0

    @property
    def cursor(self) -> int | None:
        last = len(self._starts) - 2
        return None if last < 0 else last if self.is_following else min(self._cursor, last)

    def show_items(self, items: Sequence[Sequence[Line]]) -> None:
        """Keeps the place."""
        self._starts = [0, *accumulate(map(len, items))]
        self.update(list(chain.from_iterable(items)))

    def show_message(self, lines: Sequence[Line]) -> None:
        """Instead of items."""
        self._starts = [0]
        self.show(lines)

    def pause(self) -> None:
        self._cursor = self.cursor or 0
        self.is_following = False
        self.post_message(self.Scrolled())

    def action_step(self, direction: int) -> None:
        """To the next item, after any of this one that is still out of sight."""
        if (cursor := self.cursor) is None:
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
            is_in_sight = any(self._item_at(row.line) == target for row in rows)
            self._select(target, rows[0] if is_in_sight else self.moved(rows[0], direction))

    def on_viewer_scrolled(self) -> None:
        # A page or the wheel may have left the cursor behind.
        if rows := self.rows_on_screen:
            first = self._item_at(rows[0].line)
            last = self._item_at(rows[-1].line)
            self._cursor = max(first, min(self._cursor, last))
            self.refresh()

    def action_page(self, direction: int) -> None:
        self._cursor = self.cursor or 0
        super().action_page(direction)

    def on_click(self, event: events.Click) -> None:
        if event.y < len(rows := self.rows_on_screen):
            self._select(self._item_at(rows[event.y].line), rows[0])

    def on_focus(self) -> None:
        self.refresh()

    def on_blur(self) -> None:
        self.refresh()

    def paint_row(self, place: Place, row: Line) -> Strip:
        if (
            self.has_focus
            and self._item_at(place.line) == self.cursor
            and any(text.strip() for text, _ in row)
        ):
            return self.paint([("▎", "accent"), *row], self.palette.idle_cursor)
        return self.paint([(" ", "plain"), *row])

    def _item_at(self, line: int) -> int:
        return bisect_right(self._starts, line) - 1

    def _select(self, item: int, top: Place) -> None:
        self.go_to(top)
        self._cursor = item
        self.is_following = False
