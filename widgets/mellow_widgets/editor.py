"""A text editor that is safe for recorded text and gives back exactly what it was given."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate, count
from typing import ClassVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message
from textual.widgets import Input, TextArea
from textual.widgets.text_area import Selection

from mellow_widgets.bar import Bar
from mellow_widgets.line_input import LineInput

# A terminal would act on these, or TextArea would turn them into line breaks.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CONTROL_PICTURES = 0x2400
_PRIVATE_USE = 0xF0000
_JSON_TOKEN = re.compile(
    r'(?P<key>"(?:[^"\\]|\\.)*+"(?=\s*:))|"(?:[^"\\]|\\.)*+"'
    r"|(?P<literal>-?\d[\d.eE+-]*|true|false|null)"
)


class Editor(TextArea):
    """A text area that shows control characters as stand-ins, and restores them in `value`."""

    DEFAULT_CSS = """
    Editor, Editor:focus { border: none; padding: 0; background: transparent; }
    Editor { scrollbar-size-vertical: 1; scrollbar-background: transparent; }
    Editor > .editor--key { color: $text-secondary; }
    Editor > .editor--literal { color: $text-accent; }
    """
    COMPONENT_CLASSES: ClassVar[set[str]] = {"editor--key", "editor--literal"}

    @dataclass
    class Submitted(Message):
        """The user pressed Enter, in an editor where Enter submits."""

        editor: "Editor"

    def __init__(self, *, enter_submits: bool = False, placeholder: str = "") -> None:
        """With `enter_submits`, Enter posts `Submitted` and Ctrl+J starts a new line."""
        super().__init__(highlight_cursor_line=False, placeholder=placeholder)
        self.enter_submits = enter_submits
        # A blinking cursor would keep an idle SSH link busy.
        self.cursor_blink = False
        self.is_json = False
        """Whether to colour the text as JSON. Set it before `load`."""
        self._originals: dict[int, str] = {}

    @property
    def value(self) -> str:
        """The text, with the original characters in place of their stand-ins."""
        if not self._originals:
            return self.text
        return self.text.translate(self._originals)

    def load(self, text: str) -> None:
        """Replaces the text. Each unsafe character gets a stand-in that is not in the text."""
        spare = (code for code in count(_PRIVATE_USE) if chr(code) not in text)
        self._originals = {}
        for character in set(_UNSAFE.findall(text)):
            picture = _CONTROL_PICTURES + ord(character)
            if character < " " and chr(picture) not in text:
                self._originals[picture] = character
            else:
                self._originals[next(spare)] = character
        stand_ins = {ord(character): code for code, character in self._originals.items()}
        if stand_ins:
            text = text.translate(stand_ins)
        with self.prevent(TextArea.Changed):
            self.load_text(text)
        self.move_cursor(self.document.end)

    def select_range(self, start: int, end: int) -> None:
        """Selects the text between two offsets, and scrolls to it."""
        starts = [0, *accumulate(len(line) + 1 for line in self.document.lines)]

        def location(offset: int) -> tuple[int, int]:
            row = min(bisect_right(starts, offset), len(starts) - 1) - 1
            return row, offset - starts[row]

        self.selection = Selection(location(start), location(end))
        # Only after the next layout is it known where the lines wrap.
        self.call_after_refresh(self.scroll_cursor_visible, center=True)

    @property
    def selection_offset(self) -> int:
        """The offset in the text at which the selection, or the cursor, starts."""
        row, column = min(self.selection)
        return sum(len(line) + 1 for line in self.document.lines[:row]) + column

    def check_consume_key(self, key: str, character: str | None = None) -> bool:
        # Textual finds no character for this name, so a footer would offer `/` as a command.
        return key == "slash" or super().check_consume_key(key, character)

    def get_line(self, line_index: int) -> Text:
        line = super().get_line(line_index)
        if self.is_json:
            for token in _JSON_TOKEN.finditer(line.plain):
                if token.lastgroup:
                    colour = self.get_component_rich_style(f"editor--{token.lastgroup}").color
                    line.stylize(Style(color=colour), *token.span())
        return line

    def on_resize(self) -> None:
        if self.has_focus:
            self.call_after_refresh(self.scroll_cursor_visible)

    def on_key(self, event: events.Key) -> None:
        if event.key == "ctrl+j" or (event.key == "enter" and self.enter_submits):
            event.stop()
            event.prevent_default()
            if event.key == "enter":
                self.post_message(self.Submitted(self))
            elif not self.read_only:
                self.insert("\n")

    def on_text_area_changed(self) -> None:
        # TextArea scrolls before it has grown, and so loses a word that wraps onto a new last line.
        self.call_after_refresh(self.scroll_cursor_visible)

    def on_paste(self, event: events.Paste) -> None:
        # Terminals send a pasted line break as a carriage return.
        event.text = _UNSAFE.sub("", re.sub("\r\n?", "\n", event.text))
        event.stop()


class FindBar(Horizontal):
    """A line that searches an editor as the user types, and selects each match in turn."""

    DEFAULT_CSS = """
    FindBar { height: 1; display: none; background: $panel; }
    FindBar > .label { width: 7; }
    FindBar > .count { width: 14; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,down,ctrl+f", "step(1)", "next match", key_display="enter", priority=True),
        Binding("up", "step(-1)", "previous", key_display="↑"),
        Binding("escape", "close", "edit here", key_display="esc"),
    ]

    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self.input = LineInput()
        self._editor = editor
        self._count = Bar(classes="count")

    def compose(self) -> ComposeResult:
        yield Bar([(" Find ", "accent")], classes="label")
        yield self.input
        yield self._count

    def open(self, text: str | None = None) -> None:
        """Takes the focus, and looks for `text` or else for what was looked for last."""
        self.display = True
        self.screen.set_focus(self.input, scroll_visible=False)
        if text is not None:
            self.input.set_text(text)
        self.input.select_all()
        self.action_step(0)

    def action_close(self) -> None:
        """Returns to the editor. The cursor is after the match, so that typing deletes nothing."""
        self.screen.set_focus(self._editor, scroll_visible=False)
        self._editor.move_cursor(self._editor.selection.end)
        self.display = False

    def action_step(self, step: int) -> None:
        """Selects the match at the cursor, the next one or the one before. It wraps around."""
        wanted = self.input.value
        matches = []
        if wanted:
            matches = list(re.finditer(re.escape(wanted), self._editor.text, re.IGNORECASE))
        if not matches:
            self._count.show((), [("No matches " if wanted else "", "warning")])
            return
        starts = [match.start() for match in matches]
        if step > 0:
            index = bisect_right(starts, self._editor.selection_offset)
        else:
            index = bisect_left(starts, self._editor.selection_offset) + step
        index %= len(matches)
        self._editor.select_range(*matches[index].span())
        self._count.show((), [(f"{index + 1} of {len(matches)} ", "muted")])

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()
        self.action_step(0)
