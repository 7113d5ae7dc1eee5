"""A table with a cursor. It asks for the cells of the rows on screen, and of no others."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.strip import Strip

from mellow.base.text import Line, Span
from mellow_widgets.painting import PaintedWidget, clipped, width_of

_GUTTER = 2
_WIDE_TABLE = 140

Cell = Span | list[Span]


class Column(NamedTuple):
    """A table column's title and layout."""

    title: str
    width: int = 0
    """With 0 it takes the room that the others leave."""
    min_table_width: int = 0
    """The column is left out of a table narrower than this."""
    is_numeric: bool = False
    wide_width: int = 0
    """Its width in a wide table, if it could use more."""
    max_table_width: int = 0
    """If set, the column is left out of a table this wide or wider."""
    sort_key: str = ""
    """What a click on its title sorts by."""

    def fits(self, table_width: int) -> bool:
        is_too_wide = 0 < self.max_table_width <= table_width
        return self.min_table_width <= table_width and not is_too_wide

    def width_in(self, table_width: int) -> int:
        if self.wide_width and table_width >= _WIDE_TABLE:
            return self.wide_width
        return self.width


class Table(PaintedWidget, can_focus=True):
    """A table whose rows are identified by keys, and whose cells come from a callback."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home,g", "jump(False)", show=False),
        Binding("end,G", "jump(True)", show=False),
    ]

    @dataclass
    class Moved(Message):
        """The user moved the cursor."""

        table: "Table"
        jumped_to_end: bool | None = None
        """True for the end, False for the start, None for a step."""

        @property
        def control(self) -> "Table":
            return self.table

    @dataclass
    class Chosen(Message):
        """The user clicked the row that the cursor was on."""

        table: "Table"

        @property
        def control(self) -> "Table":
            return self.table

    @dataclass
    class TitleClicked(Message):
        """The user clicked a column's title."""

        table: "Table"
        title: str
        sort_key: str = ""

        @property
        def control(self) -> "Table":
            return self.table

    def __init__(
        self, columns: Sequence[Column], *, has_header: bool = True, id: str | None = None
    ) -> None:
        """With no columns, the callback returns each row as a finished line."""
        super().__init__(id=id)
        self.columns = columns
        self.keys: Sequence[str] = ()
        self.cursor = 0
        self.marked: Collection[str] = ()
        self.sorted_by: tuple[str, bool] = ("", False)
        """The `sort_key` whose title gets an arrow, and whether the order is descending."""
        self._cells: Callable[[int], Sequence[Cell]] = lambda index: ()
        self._header_rows = int(has_header)
        self._top = 0

    @property
    def cursor_key(self) -> str | None:
        if not self.keys:
            return None
        return self.keys[self.cursor]

    @property
    def flexible_width(self) -> int:
        """The width that is left for the column with no fixed width."""
        room = self.size.width
        taken = sum(column.width_in(room) + 1 for column in self.columns if column.fits(room))
        return max(0, room - _GUTTER - taken)

    def show(
        self, keys: Sequence[str], cells: Callable[[int], Sequence[Cell]], cursor: str | None = None
    ) -> None:
        """Replaces the rows. `cells` gives the cells of the row at an index.

        The cursor moves to the key `cursor`, if given. Otherwise it stays on its row, and that row
        stays at the same height on screen.
        """
        wanted = cursor or self.cursor_key
        height_above = self.cursor - self._top
        self.keys = keys
        self._cells = cells
        if wanted in keys:
            self.cursor = keys.index(wanted)
        else:
            self.cursor = min(self.cursor, len(keys) - 1)
        if cursor and self.cursor >= self._page_size:
            height_above = max(height_above, self._page_size // 2)
        self._top = self.cursor - height_above
        self._set_cursor(self.cursor)

    def action_move(self, rows: int) -> None:
        self._set_cursor(self.cursor + rows)
        self.post_message(self.Moved(self))

    def action_page(self, direction: int) -> None:
        self._top += direction * self._page_size
        self.action_move(direction * self._page_size)

    def action_jump(self, to_end: bool) -> None:
        self._set_cursor(len(self.keys) if to_end else 0)
        self.post_message(self.Moved(self, to_end))

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None:
            return
        if offset.y < self._header_rows:
            self._click_title(offset.x)
            return
        index = self._top + offset.y - self._header_rows
        if index == self.cursor and self.keys:
            self.post_message(self.Chosen(self))
        elif self._top <= index < len(self.keys):
            self.action_move(index - self.cursor)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.action_move(-1)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.action_move(1)

    def on_focus(self) -> None:
        self.refresh()

    def on_blur(self) -> None:
        self.refresh()

    def render_line(self, y: int) -> Strip:
        self._keep_cursor_in_view()
        if y < self._header_rows:
            titles = [self._title_of(column) for column in self.columns]
            return self.paint([(" " * _GUTTER, "plain"), *self._lay_out(titles)])
        index = self._top + y - self._header_rows
        if index >= len(self.keys):
            return self.paint(())
        is_cursor = index == self.cursor
        pointer = "▸" if is_cursor else " "
        mark = "●" if self.keys[index] in self.marked else " "
        line: Line = [(pointer, "accent"), (mark, "warning"), *self._lay_out(self._cells(index))]
        if not is_cursor:
            return self.paint(line)
        if self.has_focus or not self.can_focus:
            return self.paint(line, self.palette.cursor)
        return self.paint(line, self.palette.idle_cursor)

    @property
    def _page_size(self) -> int:
        return max(1, self.size.height - self._header_rows)

    def _click_title(self, x: int) -> None:
        start = _GUTTER
        for column, width in zip(self.columns, self._widths(), strict=True):
            if width is None:
                continue
            if start <= x <= start + width:
                self.post_message(self.TitleClicked(self, column.title, column.sort_key))
                return
            start += width + 1

    def _widths(self) -> list[int | None]:
        """Each column's width, or None for one that the table is too narrow to show."""
        room = self.size.width
        spare = self.flexible_width
        return [
            column.width_in(room) or spare if column.fits(room) else None for column in self.columns
        ]

    def _set_cursor(self, cursor: int) -> None:
        self.cursor = max(0, min(cursor, len(self.keys) - 1))
        self._keep_cursor_in_view()
        self.refresh()

    def _keep_cursor_in_view(self) -> None:
        if self.size.height:  # A hidden table has no height, and must not lose its place.
            top = min(max(self._top, self.cursor - self._page_size + 1), self.cursor)
            self._top = max(0, min(top, len(self.keys) - self._page_size))

    def _title_of(self, column: Column) -> Span:
        sort_key, is_descending = self.sorted_by
        if not sort_key or column.sort_key != sort_key:
            return column.title, "muted"
        return column.title + ("↓" if is_descending else "↑"), "accent"

    def _lay_out(self, cells: Sequence[Cell]) -> Line:
        spans = [cell if isinstance(cell, list) else [cell] for cell in cells]
        if not self.columns:
            return [span for cell in spans for span in cell]
        line: list[Span] = []
        for column, width, cell in zip(self.columns, self._widths(), spans, strict=True):
            if width is None:
                continue
            text = clipped(cell, width)
            padding: Span = (" " * (width - width_of(text)), "plain")
            if column.is_numeric:
                line += [padding, *text]
            else:
                line += [*text, padding]
            line.append((" ", "plain"))
        return line
