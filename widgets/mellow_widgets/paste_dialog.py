"""The multi-line text dialog. It has its own module because TextArea is slow to import."""

from collections.abc import Sequence

from textual.app import ComposeResult

from mellow.base.text import Line
from mellow_widgets.dialogs import Dialog
from mellow_widgets.editor import Editor


class PasteDialog(Dialog[str]):
    """Asks for text of several lines."""

    DEFAULT_CSS = """
    PasteDialog Editor, PasteDialog Editor:focus {
        height: 10; margin-top: 1; background: $background;
    }
    """
    AUTO_FOCUS = "Editor"
    HINTS = (("enter", "ok"), ("ctrl+j", "new line"), ("esc", "cancel"))

    def __init__(self, title: str, lines: Sequence[Line] = (), value: str = "") -> None:
        super().__init__(title, lines)
        self._value = value

    @property
    def has_work_to_lose(self) -> bool:
        return self.query_one(Editor).value != self._value

    def on_mount(self) -> None:
        self.query_one(Editor).load(self._value)

    def compose_body(self) -> ComposeResult:
        yield from super().compose_body()
        yield Editor(enter_submits=True)

    def on_editor_submitted(self, event: Editor.Submitted) -> None:
        self.action_answer(event.editor.value)
