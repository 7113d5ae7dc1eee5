"""The box where a filter is typed, with completion and a history that is kept between runs."""

from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message
from textual.widgets import Input
from textual.widgets.input import Selection

from mellow.base.home import write_private
from mellow.base.text import Line, Span, as_text, visible
from mellow.store.filters import Completion, Filter, FilterError, complete, parse_filter
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import DashboardSource, Pane
from mellow_widgets.bar import Bar
from mellow_widgets.line_input import LineInput
from mellow_widgets.painting import width_of
from mellow_widgets.table import Column, Table

_MAX_HISTORY = 100

_PROMPT = " / "
_MAX_SUGGESTIONS = 7


class FilterHistory:
    """The filters that the user has applied, kept in a file."""

    def __init__(self, source: DashboardSource) -> None:
        self._core = source.core
        self._file = source.home.data_folder / "filter-history"

    def recent(self) -> list[str]:
        """The saved history, the newest first."""
        with suppress(FileNotFoundError):
            return list(filter(None, as_text(self._file.read_bytes()).split("\n")))
        return []

    def add(self, text: str) -> None:
        if not text:
            return
        # People search for a key to see whether it leaked. Such a filter is not saved.
        if self._core and self._core.capture.caught_up_masker().text(text) != text:
            return
        kept = list(dict.fromkeys([text, *self.recent()]))[:_MAX_HISTORY]
        with suppress(OSError):  # A full disk must not stop a search.
            write_private(self._file, "\n".join(kept).encode())


class FilterBar(Pane):
    """The filter's input line, with its list of completions and its error marker."""

    DEFAULT_CSS = """
    FilterBar { height: auto; }
    FilterBar > Horizontal { height: 1; }
    FilterBar > Horizontal:focus-within { background: $panel; }
    FilterBar #prompt { width: 3; }
    FilterBar #mode { width: 0; }
    FilterBar Table { overlay: screen; width: 100%; max-width: 100; background: $panel; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "apply", "apply", priority=True),
        Binding("tab", "complete", "complete"),
        Binding("up", "browse(-1)", "history, choices", key_display="↑↓"),
        Binding("down", "browse(1)", show=False),
        Binding("escape", "cancel", "cancel", key_display="esc"),
    ]

    @dataclass
    class Done(Message):
        """The user applied a filter, or left the bar."""

        condition: Filter | None
        """None if the user changed their mind."""

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.text = ""
        """The filter in force."""
        self.history = FilterHistory(source)
        self.input = LineInput(placeholder="filter")
        self.input.can_focus = False
        self._mode = Bar(id="mode")
        self._problem = Bar()
        self._list = Table([Column("", 26), Column("")], has_header=False)
        self._list.can_focus = self._list.display = self._problem.display = False
        self._suggestions: list[Completion] = []
        self._steps_back = 0

    def compose(self) -> ComposeResult:
        yield Horizontal(Bar([(_PROMPT, "accent")], id="prompt"), self.input, self._mode)
        yield self._problem
        yield self._list

    def start_typing(self) -> None:
        self.input.can_focus = True
        self._steps_back = 0
        with self.input.prevent(Input.Changed):
            if self.text:
                self.input.set_text(f"{self.text} ")
            else:
                self.input.set_text("")
        self.give_focus(self.input)

    def apply(self, text: str) -> None:
        """Puts the filter in force and posts `Done`. Raises FilterError if it is invalid."""
        condition = parse_filter(text)
        self.set_text(text.strip())
        self.history.add(self.text)
        self._finish(condition)

    def set_text(self, text: str) -> None:
        """Sets the text without applying it."""
        self.text = text
        with self.input.prevent(Input.Changed):
            self.input.set_text(visible(text), cursor=0)

    def show_mode(self, line: Line) -> None:
        """Shows the table's state, such as "following", at the right of the bar."""
        self._mode.styles.width = width_of(line)
        self._mode.show(line)

    def action_apply(self) -> None:
        try:
            self.apply(self.input.value)
        except FilterError as error:
            self._suggest([])
            self.input.selection = Selection(error.start, min(error.end, len(self.input.value)))
            indent = " " * (len(_PROMPT) + error.start)
            carets = "^" * (error.end - error.start)
            self._problem.show([(indent + carets, "bad")])
            self._problem.display = len(self.input.value) < self.input.size.width
            self.show_status(error.problem, "bad")

    def action_cancel(self) -> None:
        self._finish(None)

    def action_complete(self) -> None:
        async def insert() -> None:
            chosen = self._list.cursor if self._suggestions else 0
            completions = await self._completions()
            if chosen < len(completions):
                start, end, text, _ = completions[chosen]
                value = self.input.value
                self.input.set_text(value[:start] + visible(text) + value[end:], start + len(text))

        self.start_action(insert, "completion")

    def action_browse(self, direction: int) -> None:
        """Moves through the completions if they are open, or else through the history."""
        if self._suggestions:
            self._list.action_move(direction)
            return
        texts = [self.text, *(text for text in self.history.recent() if text != self.text)]
        self._steps_back = max(0, min(self._steps_back - direction, len(texts) - 1))
        with self.input.prevent(Input.Changed):
            self.input.set_text(texts[self._steps_back])

    def on_input_changed(self, event: Input.Changed) -> None:
        async def suggest() -> None:
            release_keys()
            if event.value[-1:].strip():
                self._suggest(await self._completions())
            else:
                self._suggest([])

        self._problem.display = False
        self.start_action(suggest, "completion")

    def on_click(self, event: events.Click) -> None:
        if not self.input.can_focus:
            self.start_typing()

    def on_descendant_blur(self) -> None:
        if self.input.can_focus and self.screen.focused is not self.input:
            self._finish(None)

    def on_table_moved(self, event: Table.Moved) -> None:
        event.stop()

    def on_table_chosen(self, event: Table.Chosen) -> None:
        event.stop()
        self.action_complete()

    async def _completions(self) -> list[Completion]:
        return await complete(self.input.value, self.input.cursor_position, self.source.log.values)

    def _suggest(self, suggestions: list[Completion]) -> None:
        def cells(row: int) -> list[Span]:
            is_repeat = row > 0 and suggestions[row].help == suggestions[row - 1].help
            return [
                (suggestions[row].text, "plain"),
                ("" if is_repeat else suggestions[row].help, "muted"),
            ]

        self._suggestions = suggestions
        keys = [suggestion.text for suggestion in suggestions]
        self._list.display = bool(suggestions)
        self._list.styles.height = min(len(suggestions), _MAX_SUGGESTIONS)
        self._list.show(keys, cells, cursor=next(iter(keys), None))

    def _finish(self, condition: Filter | None) -> None:
        self.workers.cancel_group(self, "completion")
        self._suggest([])
        self._problem.display = self.input.can_focus = False
        self.set_text(self.text)
        self.post_message(self.Done(condition))
