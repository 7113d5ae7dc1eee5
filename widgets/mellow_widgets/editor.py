"""A text editor that is safe for recorded text and gives back exactly what it was given."""

import re
from dataclasses import dataclass
from itertools import count

from textual import events
from textual.message import Message
from textual.widgets import TextArea

# A terminal would act on these, or TextArea would turn them into line breaks.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CONTROL_PICTURES = 0x2400
_PRIVATE_USE = 0xF0000


class Editor(TextArea):
    """A text area that shows control characters as stand-ins, and restores them in `value`."""

    DEFAULT_CSS = """
    Editor, Editor:focus { border: none; padding: 0; background: transparent; }
    Editor { scrollbar-size-vertical: 1; }
    """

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
