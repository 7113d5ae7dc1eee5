"""A dialog of several fields. It stays open until its owner accepts what was entered."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Input

from mellow.base.text import Line, Span, Tone, split_lines, visible
from mellow_widgets.bar import Bar, KeyBar, key_hints
from mellow_widgets.dialogs import Dialog
from mellow_widgets.editor import Editor
from mellow_widgets.line_input import LineInput
from mellow_widgets.painting import width_of
from mellow_widgets.viewer import Viewer

_MAX_LISTED_PATHS = 12


class FieldError(Exception):
    """What was entered in one field is wrong. The form puts the cursor there."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@dataclass
class FieldChanged(Message):
    """The user changed a choice or a checkbox."""


class Field:
    """One row of a form. `help` shows under the fields while the cursor is in it."""

    HINTS: ClassVar[Sequence[tuple[str, str]]] = ()

    def __init__(self, name: str, label: str, widget: Widget, help: str) -> None:
        self.name = name
        self.label = label
        self.widget = widget
        self.help = help

    @property
    def text(self) -> str:
        raise NotImplementedError


class TextField(Field):
    """One line of text. A first value is selected, so that typing replaces it."""

    def __init__(
        self,
        name: str,
        label: str,
        value: str = "",
        *,
        placeholder: str = "",
        help: str = "",
        is_secret: bool = False,
    ) -> None:
        self.input = LineInput(visible(value), placeholder=placeholder, password=is_secret)
        self.input.select_on_focus = True
        super().__init__(name, label, self.input, help)

    @property
    def text(self) -> str:
        return self.input.value


class PathField(TextField):
    """A file's path, which Tab completes."""

    HINTS = (("tab", "complete"),)

    def complete(self) -> list[str]:
        """Extends the path as far as it is certain. Returns the names that could follow."""
        folder, start = os.path.split(self.text)
        try:
            with os.scandir(os.path.expanduser(folder) or ".") as entries:  # noqa: PTH111
                names = sorted(
                    entry.name + ("/" if entry.is_dir() else "")
                    for entry in entries
                    if entry.name.startswith(start) and (start or not entry.name.startswith("."))
                )
        except (OSError, ValueError):
            return []
        if names == [start]:
            return []
        shared = os.path.commonprefix(names)  # noqa: RUF071
        self.input.set_text(self.text + visible(shared[len(start) :]))
        return names


class LongTextField(Field):
    """Text of several lines."""

    HINTS = (("ctrl+j", "new line"),)

    def __init__(
        self, name: str, label: str, value: str = "", *, placeholder: str = "", help: str = ""
    ) -> None:
        self.editor = Editor(enter_submits=True, placeholder=placeholder)
        self.first_value = value
        super().__init__(name, label, self.editor, help)

    @property
    def text(self) -> str:
        return self.editor.value


class _Choices(Bar, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l,space", "step(1)", show=False),
        Binding("left,h", "step(-1)", show=False),
    ]

    def __init__(self, choices: Sequence[str], value: str) -> None:
        super().__init__()
        self._choices = choices
        self.value = value

    def on_resize(self) -> None:
        self._draw()

    def action_step(self, direction: int) -> None:
        index = self._choices.index(self.value) + direction
        self._choose(self._choices[index % len(self._choices)])

    def on_click(self, event: events.Click) -> None:
        clicked = len(self.spans_up_to(event)) - 1
        if len(self.left) < len(self._choices):
            self.action_step(1)
        elif 0 <= clicked < len(self._choices):
            self._choose(self._choices[clicked])

    def _choose(self, value: str) -> None:
        self.value = value
        self._draw()
        self.post_message(FieldChanged())

    def _draw(self) -> None:
        line: list[Span] = []
        for choice in self._choices:
            if choice == self.value:
                line.append((f"● {choice}  ", "strong"))
            else:
                line.append((f"○ {choice}  ", "muted"))
        if width_of(line) > self.size.width:
            place = f"{self._choices.index(self.value) + 1} of {len(self._choices)}"
            self.show([(f"‹ {self.value} ›", "strong")], [(place, "muted")])
        else:
            self.show(line)


class ChoiceField(Field):
    """One of a few choices."""

    HINTS = (("→", "next choice"),)

    def __init__(
        self, name: str, label: str, choices: Sequence[str], value: str = "", *, help: str = ""
    ) -> None:
        self._choices = _Choices(choices, value or choices[0])
        super().__init__(name, label, self._choices, help)

    @property
    def text(self) -> str:
        return self._choices.value


class _Checkbox(Bar, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "flip", show=False)]

    def __init__(self, is_checked: bool, detail: str) -> None:
        super().__init__()
        self.is_checked = is_checked
        self._detail = detail

    def on_mount(self) -> None:
        box = "[x] " if self.is_checked else "[ ] "
        self.show([(box, "strong"), (self._detail, "muted")])

    def on_click(self) -> None:
        self.action_flip()

    def action_flip(self) -> None:
        self.is_checked = not self.is_checked
        self.on_mount()
        self.post_message(FieldChanged())


class CheckField(Field):
    """A checkbox, with `detail` beside it. Its text is empty unless it is checked."""

    HINTS = (("space", "toggle"),)

    def __init__(self, name: str, label: str, is_checked: bool, detail: str = "") -> None:
        self._box = _Checkbox(is_checked, detail)
        super().__init__(name, label, self._box, "")

    @property
    def text(self) -> str:
        return "yes" if self._box.is_checked else ""


class Form(Dialog[bool]):
    """Fields, one above the other. Enter sets `submitted`, from any of them.

    The form's owner then reads the fields, and either closes the form or shows an error in it.
    """

    DEFAULT_CSS = """
    Form .field { height: auto; }
    Form .field.-first { margin-top: 1; }
    Form .field > .value, Form .field > .value:focus {
        width: 1fr; margin: 0; background: $background;
    }
    Form .field > .value:focus { background: $panel; }
    Form .field > Editor { height: auto; min-height: 3; max-height: 30vh; }
    Form #remark { min-height: 2; max-height: 25vh; }
    """
    AUTO_FOCUS = ".value"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "submit", show=False),
        Binding("escape", "cancel", show=False),
        Binding("tab", "complete_or_move", show=False),
        Binding("down", "move(1)", show=False),
        Binding("up,shift+tab", "move(-1)", show=False),
    ]

    def __init__(
        self, title: str, fields: Sequence[Field], lines: Sequence[Line] = (), verb: str = "ok"
    ) -> None:
        """`verb` is the hint for Enter."""
        super().__init__(title, lines)
        self.fields = {field.name: field for field in fields}
        self.is_shown = asyncio.Event()
        self.submitted = asyncio.Event()
        self._verb = verb
        self._labels = {field.name: Bar() for field in fields}
        self._remark = Viewer(id="remark")
        self._first_texts: list[str] = []
        self._shows_error = False
        self._has_warned = False

    def text(self, name: str) -> str:
        return self.fields[name].text

    def is_checked(self, name: str) -> bool:
        return bool(self.text(name))

    @property
    def has_work_to_lose(self) -> bool:
        return self._first_texts != [field.text for field in self.fields.values()]

    def show_error(self, text: str, field: str | None = None) -> None:
        """Shows an error until the next edit, and puts the cursor in the field that it is about."""
        if field:
            self.set_focus(self.fields[field].widget)
        self._shows_error = bool(text)
        self._show_remark(text and f"✗ {text}", "bad")

    def show_busy(self, text: str) -> None:
        self._show_remark(text, "accent")

    def compose_body(self) -> ComposeResult:
        yield from super().compose_body()
        label_width = max(len(field.label) for field in self.fields.values()) + 4
        for index, field in enumerate(self.fields.values()):
            label = self._labels[field.name]
            label.styles.width = label_width
            row = Horizontal(label, field.widget.add_class("value"), classes="field")
            yield row.set_class(index == 0, "-first")
        yield self._remark

    def on_mount(self) -> None:
        for viewer in self.query(Viewer):
            viewer.can_focus = False
        for field in self.fields.values():
            if isinstance(field, LongTextField):
                field.editor.load(field.first_value)
        self._first_texts = [field.text for field in self.fields.values()]
        self.is_shown.set()

    def on_descendant_focus(self) -> None:
        for field in self.fields.values():
            if field is self._current:
                self._labels[field.name].show([(f"▸ {field.label}", "accent")])
            else:
                self._labels[field.name].show([(f"  {field.label}", "muted")])
        self.query_one(KeyBar).show(key_hints(*self.current_hints(), ("esc", "cancel")))
        if not self._shows_error:
            self._show_remark(self._current.help, "muted")

    def current_hints(self) -> list[tuple[str, str]]:
        hints = [("enter", self._verb), *self._current.HINTS]
        if len(self.fields) > 1:
            hints.append(("↓" if isinstance(self._current, PathField) else "tab", "next field"))
        return hints

    def on_input_changed(self) -> None:
        self._clear_error()

    def on_text_area_changed(self) -> None:
        self._clear_error()

    def on_field_changed(self) -> None:
        self._clear_error()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.action_submit()

    def on_editor_submitted(self) -> None:
        self.action_submit()

    def action_cancel(self) -> None:
        """Closes the form. If that would lose a long text, it takes a second Esc."""
        texts = [field for field in self.fields.values() if isinstance(field, LongTextField)]
        if self._has_warned or all(field.text == field.first_value for field in texts):
            self.action_answer(None)
            return
        self._has_warned = True
        self._shows_error = True
        self._show_remark("Your edits are not saved. Esc again discards them.", "warning")

    def action_submit(self) -> None:
        self.submitted.set()

    def action_move(self, direction: int) -> None:
        fields = list(self.fields.values())
        self.set_focus(fields[(fields.index(self._current) + direction) % len(fields)].widget)

    def action_complete_or_move(self) -> None:
        field = self._current
        names = field.complete() if isinstance(field, PathField) else []
        if not names:
            self.action_move(1)
            return
        listed = names[:_MAX_LISTED_PATHS]
        if len(names) > len(listed):
            listed.append(f"and {len(names) - len(listed):,} more")
        self._shows_error = False
        self._show_remark("  ".join(listed), "muted")

    @property
    def _current(self) -> Field:
        fields = list(self.fields.values())
        return next((field for field in fields if field.widget is self.focused), fields[0])

    def _clear_error(self) -> None:
        self._has_warned = False
        if self._shows_error:
            self._shows_error = False
            self._show_remark(self._current.help, "muted")

    def _show_remark(self, text: str, tone: Tone) -> None:
        self._remark.show([[(line, tone)] for line in split_lines(text)])
