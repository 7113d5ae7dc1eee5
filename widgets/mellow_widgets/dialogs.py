"""Modal dialogs. Esc closes any of them with the answer None."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Generic, NamedTuple, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input

from mellow.base.text import Line, Span, visible
from mellow_widgets.bar import Bar, KeyBar, key_hints, without_last_gap
from mellow_widgets.line_input import LineInput
from mellow_widgets.table import Column, Table
from mellow_widgets.viewer import Viewer

T = TypeVar("T")

MAX_DIALOG_WIDTH = 92
_MAX_LABEL_WIDTH = 44
_MAX_SHORT_DETAIL = 16
_MAX_SMALL_MENU = 6
_NEVER_SHOWN = 10_000  # As a column's `min_table_width`.


class Dialog(ModalScreen[None], Generic[T]):
    """The base of all dialogs: a title, a body and a line of key hints.

    The answer is passed to `answer_callback`, exactly once.
    """

    DEFAULT_CSS = """
    Dialog { align: center middle; background: $background 70%; }
    Dialog > Vertical {
        width: 96%; height: auto; max-height: 100%; padding: 0 1;
        background: $surface; border: round $primary;
    }
    Dialog Viewer { height: auto; max-height: 70vh; margin-top: 1; }
    Dialog LineInput, Dialog LineInput:focus { margin-top: 1; background: $background; }
    Dialog .hints { margin-top: 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "answer(None)", show=False)]
    HINTS: ClassVar[Sequence[tuple[str, str]]] = ()

    def __init__(self, title: str, lines: Sequence[Line] = ()) -> None:
        super().__init__()
        self.heading = title
        self._lines = lines
        self._text: Viewer | None = None
        self.hints = self.HINTS
        self._is_answered = False
        self.answer_callback: Callable[[T | None], None] = lambda answer: None

    @property
    def has_work_to_lose(self) -> bool:
        """Whether closing would lose or stop something. If so, only its own keys close it."""
        return False

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.close_if_safe()

    def close_if_safe(self) -> None:
        """Closes the dialog, or points to its keys if that would lose work."""
        if self.has_work_to_lose:
            hints = self.query_one(".hints", KeyBar)
            hints.show(hints.left, [("← choose one", "warning")])
        else:
            self.action_answer(None)

    def compose(self) -> ComposeResult:
        with Vertical() as frame:
            frame.styles.max_width = MAX_DIALOG_WIDTH
            yield Bar([(self.heading, "strong")])
            yield from self.compose_body()
            yield KeyBar(without_last_gap(key_hints(*self.hints)), classes="hints")

    def compose_body(self) -> ComposeResult:
        """The widgets between the title and the hints. By default they show `lines`."""
        if self._lines:
            self._text = Viewer()
            self._text.lines = self._lines
            yield self._text

    def show_lines(self, lines: Sequence[Line]) -> None:
        """Replaces the lines that the dialog was made with."""
        if self._text:
            self._text.show(lines)

    def action_answer(self, answer: T | None) -> None:
        """Gives the answer and closes. If another dialog covers it, it closes once uncovered."""
        if not self._is_answered:
            self._is_answered = True
            self.answer_callback(answer)
            self.on_screen_resume()

    def on_screen_resume(self) -> None:
        if self._is_answered and self.is_active:
            self.dismiss()


class TextDialog(Dialog[None]):
    """A dialog that only shows text."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,q", "answer(None)", show=False)]
    HINTS = (("↑↓", "scroll"), ("esc", "close"))


class Confirm(Dialog[bool]):
    """A yes-or-no question. Enter is not a yes, as it may be left over from earlier typing."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "answer(True)", show=False),
        Binding("n", "answer(False)", show=False),
    ]
    HINTS = (("y", "yes"), ("n", "no"))


class Choice(Dialog[str]):
    """A question with a few answers, each on a key of its own."""

    def __init__(
        self, title: str, lines: Sequence[Line], answers: Mapping[str, str], escape: str
    ) -> None:
        """`answers` maps each key to its answer, and `escape` is the hint for Esc."""
        super().__init__(title, lines)
        self.hints = (*answers.items(), ("esc", escape))
        self._answers = answers

    def on_key(self, event: events.Key) -> None:
        if event.key in self._answers:
            event.stop()
            self.action_answer(self._answers[event.key])


class Prompt(Dialog[str]):
    """Asks for one line of text."""

    AUTO_FOCUS = "LineInput"
    HINTS = (("enter", "ok"), ("esc", "cancel"))

    def __init__(
        self, title: str, lines: Sequence[Line] = (), value: str = "", *, is_secret: bool = False
    ) -> None:
        super().__init__(title, lines)
        self._input = LineInput(visible(value), password=is_secret)
        self._input.select_on_focus = True
        self._first_value = self._input.value

    @property
    def has_work_to_lose(self) -> bool:
        return self._input.value != self._first_value

    def compose_body(self) -> ComposeResult:
        yield from super().compose_body()
        yield self._input

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.action_answer(event.value)


class Option(NamedTuple, Generic[T]):
    """One row of a `Picker`."""

    value: T
    label: str
    detail: str = ""
    tag: str = ""
    """A few characters at the left, such as the option's group or key."""


class Picker(Dialog[Option[T]]):
    """A searchable list of options. Typing keeps those that contain every word.

    A small menu shows its search box only once something is typed.
    """

    DEFAULT_CSS = """
    Picker Table { margin-top: 1; }
    Picker LineInput.-unused, Picker LineInput.-unused:focus { height: 0; margin: 0; }
    """
    AUTO_FOCUS = "LineInput"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,shift+tab", "move(-1)", show=False),
        Binding("down,tab", "move(1)", show=False),
        Binding("pageup", "move(-10)", show=False),
        Binding("pagedown", "move(10)", show=False),
    ]
    HINTS = (("↑↓", "move"), ("enter", "choose"), ("esc", "close"))

    def __init__(
        self, title: str, options: Sequence[Option[T]], query: str = "", current: T | None = None
    ) -> None:
        """The cursor starts on the option whose value is `current`, or else on the first."""
        super().__init__(title)
        self._options = options
        self.input = LineInput(query, placeholder="Type to search")
        self._table = Table(_picker_columns(options), has_header=False)
        self._table.can_focus = False
        self._no_match = Bar([("Nothing matches. Delete some of what you typed.", "muted")])
        self._filter(query)
        for row, key in enumerate(self._table.keys):
            if current is not None and options[int(key)].value == current:
                self._table.cursor = row

    def on_resize(self, event: events.Resize) -> None:
        # Not `max-height`: Textual would size the frame for the table's uncut height.
        self._table.styles.height = max(1, min(len(self._options), event.size.height - 10))

    def compose_body(self) -> ComposeResult:
        yield self.input
        yield self._no_match
        yield self._table

    def action_move(self, rows: int) -> None:
        self._table.action_move(rows)

    def on_input_changed(self, event: Input.Changed) -> None:
        self._filter(event.value)

    def on_input_submitted(self) -> None:
        self._filter(self.input.value)
        self.on_table_chosen()

    def on_table_chosen(self) -> None:
        key = self._table.cursor_key
        if key:
            self.action_answer(self._options[int(key)])

    def _filter(self, query: str) -> None:
        self.input.set_class(len(self._options) <= _MAX_SMALL_MENU and not query, "-unused")
        words = query.lower().split()
        found = [
            index
            for index, option in enumerate(self._options)
            if all(word in " ".join(option[1:]).lower() for word in words)
        ]
        self._no_match.display = not found
        # A match in the label itself comes first.
        found.sort(key=lambda index: query.lower() not in self._options[index].label.lower())

        def cells(row: int) -> Sequence[Span]:
            _, label, detail, tag = self._options[found[row]]
            return (tag, "accent"), (label, "plain"), (detail, "muted")

        keys = [str(index) for index in found]
        if keys != self._table.keys:
            self._table.show(keys, cells, cursor=next(iter(keys), None))


def _picker_columns(options: Sequence[Option[T]]) -> list[Column]:
    """The tag, label and detail columns. One that no option fills is hidden."""
    hidden = Column("", min_table_width=_NEVER_SHOWN)
    tag_width = max((len(option.tag) for option in options), default=0)
    tag = Column("", tag_width + 1) if tag_width else hidden
    if not any(option.detail for option in options):
        return [tag, Column(""), hidden]
    detail_width = max(len(option.detail) for option in options)
    label_width = max(len(option.label) for option in options)
    if label_width > _MAX_LABEL_WIDTH and detail_width <= _MAX_SHORT_DETAIL:
        return [tag, Column(""), Column("", detail_width)]
    label_width = min(label_width, _MAX_LABEL_WIDTH)
    return [tag, Column("", label_width + 1), Column("")]
