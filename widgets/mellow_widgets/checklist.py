"""A dialog for choosing several options from a searchable list."""

from collections.abc import Collection, Sequence
from typing import ClassVar, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input

from mellow.base.text import Line
from mellow_widgets.bar import Bar
from mellow_widgets.dialogs import Dialog, Option
from mellow_widgets.line_input import LineInput
from mellow_widgets.table import Table

T = TypeVar("T")


class _Rows(Table, can_focus=False):
    """A table in which one click chooses a row."""

    def on_click(self, event: events.Click) -> None:
        self.call_later(self._choose_if_moved, self.cursor)

    def _choose_if_moved(self, before: int) -> None:
        if self.cursor != before:
            self.post_message(self.Chosen(self))


class Checklist(Dialog[list[T]]):
    """Space checks a row, and typing narrows the list. The answer is the checked values."""

    DEFAULT_CSS = "Checklist Table { margin-top: 1; max-height: 55vh; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,shift+tab", "move(-1)", show=False),
        Binding("down,tab", "move(1)", show=False),
        Binding("pageup", "move(-10)", show=False),
        Binding("pagedown", "move(10)", show=False),
    ]
    HINTS = (("↑↓", "move"), ("space", "check"), ("enter", "ok"), ("esc", "cancel"))

    def __init__(
        self, title: str, options: Sequence[Option[T]], checked: Collection[T] = ()
    ) -> None:
        super().__init__(title)
        self._options = options
        self._checked = {index for index, option in enumerate(options) if option.value in checked}
        self._input = LineInput(placeholder="Type to search")
        self._table = _Rows((), has_header=False)
        self._table.styles.height = max(1, len(options))
        self._count = Bar()
        self._show_rows()

    def compose_body(self) -> ComposeResult:
        yield self._input
        yield self._table
        yield self._count

    def action_move(self, rows: int) -> None:
        self._table.action_move(rows)

    def on_input_changed(self, event: Input.Changed) -> None:
        if " " in event.value:
            self._input.set_text("")
            self.on_table_chosen()
        else:
            self._show_rows()

    def on_input_submitted(self) -> None:
        self.action_answer([self._options[index].value for index in sorted(self._checked)])

    def on_table_chosen(self) -> None:
        key = self._table.cursor_key
        if key:
            self._checked ^= {int(key)}
        self._show_rows()

    def _show_rows(self) -> None:
        query = self._input.value.lower()
        found = [
            index
            for index, option in enumerate(self._options)
            if query in f"{option.label} {option.detail} {option.tag}".lower()
        ]
        keys = [str(index) for index in found]
        cursor = keys[0] if query and keys else None
        self._table.show(keys, lambda row: self._row(found[row]), cursor)
        self._count.show([(f"{len(self._checked)} of {len(self._options)} checked", "muted")])

    def _row(self, index: int) -> Line:
        option = self._options[index]
        box = "[x] " if index in self._checked else "[ ] "
        notes = "  ".join(filter(None, (option.tag, option.detail)))
        return [(box, "accent"), (option.label, "plain"), (f"  {notes}", "muted")]
