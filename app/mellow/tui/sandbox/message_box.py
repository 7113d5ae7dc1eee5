"""The Sandbox's message box, which recalls earlier messages and keeps unsent text on disk."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.message import Message
from textual.timer import Timer

from mellow.base.home import write_private
from mellow.base.text import as_text, well_formed
from mellow.core import Core
from mellow_widgets.editor import Editor

_UNSENT_FILE = "unsent-message.txt"
_SAVE_SECONDS = 0.5


class MessageBox(Editor):
    """An editor with a shell's history: ↑ on the first row goes back, ↓ on the last forward."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "recall(-1)", show=False),
        Binding("down", "recall(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
    ]

    @dataclass
    class Paged(Message):
        """The user pressed Page Up or Page Down, which are meant for the conversation."""

        direction: int

    def __init__(self, core: Core) -> None:
        super().__init__(enter_submits=True, placeholder="Enter sends. Ctrl+J adds a line.")
        self._core = core
        self._file = core.home.data_file(_UNSENT_FILE)
        self._earlier: list[str] = []
        self._place = 0
        """The index in `_earlier` of the text that is shown, or its length for a new text."""
        self._set_aside = ""
        """Unsent text that left the box, for a recalled message or by Ctrl+C."""
        self._new_text = ""
        """What the box had before the first ↑, which ↓ brings back."""
        self._save_timer: Timer | None = None
        self.saved_text = ""
        """What the file has, with its secrets masked."""
        with suppress(OSError):
            self.saved_text = as_text(self._file.read_bytes())

    def on_mount(self) -> None:
        self.load(self.saved_text)

    def on_unmount(self) -> None:
        self._save()

    def on_text_area_changed(self) -> None:
        self._save_soon()

    def remember(self, text: str) -> None:
        """Adds a message to those that ↑ recalls."""
        if text.strip() and self._earlier[-1:] != [text]:
            self._earlier.append(text)
        self._place = len(self._earlier)

    def remember_older(self, texts: Iterable[str]) -> None:
        """Puts messages of earlier conversations, the oldest first, behind those that ↑ recalls."""
        older = [text for text in dict.fromkeys(texts) if text not in self._earlier]
        self._earlier[:0] = older
        self._place += len(older)

    def take(self) -> None:
        """Empties the box, whose text is being sent."""
        if self._is_recalled:
            self.remember(self._set_aside)
        self.remember(self.value.strip())
        self._set_aside = ""
        self.load("")
        self._save()

    def replace_text(self, text: str) -> None:
        """Puts another text in the box. ↑ recalls the one that was there."""
        if self._is_recalled:
            self.remember(self._set_aside)
        elif self.value.strip():
            self._set_aside = self.value
        self.remember(self.value)
        self.load(text)
        self._save_soon()

    def action_recall(self, direction: int) -> None:
        if direction < 0 and not self.navigator.is_first_wrapped_line(self.cursor_location):
            self.action_cursor_up()
        elif direction > 0 and not self.navigator.is_last_wrapped_line(self.cursor_location):
            self.action_cursor_down()
        elif 0 <= self._place + direction <= len(self._earlier):
            if self._is_recalled:
                self._earlier[self._place] = self.value
            else:
                self._new_text = self.value
                self._set_aside = self.value or self._set_aside
            self._place += direction
            self.load([*self._earlier, self._new_text][self._place])

    def action_page(self, direction: int) -> None:
        self.post_message(self.Paged(direction))

    @property
    def _is_recalled(self) -> bool:
        return self._place < len(self._earlier)

    def _save_soon(self) -> None:
        if self._save_timer is None:
            self._save_timer = self.set_timer(_SAVE_SECONDS, self._save)

    def _save(self) -> None:
        self._save_timer = None
        unsent = self.value
        if self._is_recalled or not unsent:
            unsent = self._set_aside or unsent
        masked = self._core.capture.caught_up_masker().text(well_formed(unsent))
        if masked == self.saved_text:
            return
        try:
            if masked:
                write_private(self._file, masked.encode())
            else:
                self._file.unlink(missing_ok=True)
            self.saved_text = masked
        except OSError as error:
            self._core.capture.notice(f"The unsent message was not saved: {error}", "warning")
