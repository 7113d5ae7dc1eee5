"""A one-line input without a frame."""

from textual.widgets import Input


class LineInput(Input):
    """Textual's `Input`, one row high, with no border and no blinking cursor."""

    DEFAULT_CSS = """
    LineInput, LineInput:focus {
        height: 1; width: 1fr; border: none; padding: 0;
        background: transparent; background-tint: transparent;
    }
    """

    def __init__(
        self,
        value: str = "",
        *,
        placeholder: str = "",
        password: bool = False,
        id: str | None = None,
    ) -> None:
        super().__init__(value, placeholder, password=password, select_on_focus=False, id=id)
        # A blinking cursor would keep an idle SSH link busy.
        self.cursor_blink = False

    def set_text(self, text: str, cursor: int | None = None) -> None:
        """Replaces the text. The cursor goes to the end unless a position is given."""
        self.value = text
        self.cursor_position = len(text) if cursor is None else cursor
