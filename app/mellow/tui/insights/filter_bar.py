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
from mellow.store.filters.completion import Completion, complete
from mellow.store.filters.parser import FilterError, parse_filter
from mellow.store.filters.tree import Filter
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import DashboardSource, Pane
from mellow_widgets.bar import Bar
from mellow_widgets.line_input import LineInput
from mellow_widgets.painting import width_of
from mellow_widgets.table import Column, Table

_KEPT = 100

_PROMPT = " / "
_MOST_OFFERS = 7


class FilterHistory:
    def __init__(self, subject: DashboardSource) -> None:
        self._core = subject.core
        self._file = subject.home.data_folder / "filter-history"

    def recent(self) -> list[str]:
        """The newest first."""
        with suppress(FileNotFoundError):
            return list(filter(None, as_text(self._file.read_bytes()).split("\n")))
        return []

    def add(self, text: str) -> None:
        # People search for a key to see whether it leaked.
        if text and not (self._core and self._core.capture.masker.text(text) != text):
            kept = list(dict.fromkeys([text, *self.recent()]))[:_KEPT]
            with suppress(OSError):  # A full disk must not stop a search.
                write_private(self._file, "\n".join(kept).encode())


class FilterBar(Pane):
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
        condition: Filter | None
        """None if the user changed their mind."""

    def __init__(self, subject: DashboardSource, gate: KeyGate) -> None:
        super().__init__(subject, gate)
        self.text = ""
        """The filter in force."""
        self.history = FilterHistory(subject)
        self.input = LineInput(placeholder="filter")
        self.input.can_focus = False
        self._mode = Bar(id="mode")
        self._problem = Bar()
        self._list = Table([Column("", 26), Column("")], has_header=False)
        self._list.can_focus = self._list.display = self._problem.display = False
        self._offers: list[Completion] = []
        self._steps_back = 0

    def compose(self) -> ComposeResult:
        yield Horizontal(Bar([(_PROMPT, "accent")], id="prompt"), self.input, self._mode)
        yield self._problem
        yield self._list

    def start_typing(self) -> None:
        self.input.can_focus = True
        self._steps_back = 0
        with self.input.prevent(Input.Changed):
            self.input.put(self.text and f"{self.text} ")
        self.give_focus(self.input)

    def apply(self, text: str) -> None:
        """Raises FilterError."""
        condition = parse_filter(text)
        self.put(text.strip())
        self.history.add(self.text)
        self._finish(condition)

    def put(self, text: str) -> None:
        self.text = text
        with self.input.prevent(Input.Changed):
            self.input.put(visible(text), cursor=0)

    def show_mode(self, line: Line) -> None:
        self._mode.styles.width = width_of(line)
        self._mode.show(line)

    def action_apply(self) -> None:
        try:
            self.apply(self.input.value)
        except FilterError as error:
            self._offer([])
            self.input.selection = Selection(error.start, min(error.end, len(self.input.value)))
            self._problem.show(
                [(" " * (len(_PROMPT) + error.start) + "^" * (error.end - error.start), "bad")]
            )
            self._problem.display = len(self.input.value) < self.input.size.width
            self.say(error.problem, "bad")

    def action_cancel(self) -> None:
        self._finish(None)

    def action_complete(self) -> None:
        async def take() -> None:
            chosen = self._list.cursor if self._offers else 0
            if offers := (await self._completions())[chosen:]:
                start, end, text, _ = offers[0]
                value = self.input.value
                self.input.put(value[:start] + visible(text) + value[end:], start + len(text))

        self.attempt(take, "completion")

    def action_browse(self, direction: int) -> None:
        if self._offers:
            self._list.action_move(direction)
            return
        texts = [self.text, *(text for text in self.history.recent() if text != self.text)]
        self._steps_back = max(0, min(self._steps_back - direction, len(texts) - 1))
        with self.input.prevent(Input.Changed):
            self.input.put(texts[self._steps_back])

    def on_input_changed(self, event: Input.Changed) -> None:
        async def offer() -> None:
            release_keys()
            self._offer(await self._completions() if event.value[-1:].strip() else [])

        self._problem.display = False
        self.attempt(offer, "completion")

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
        return await complete(self.input.value, self.input.cursor_position, self.subject.log.values)

    def _offer(self, offers: list[Completion]) -> None:
        def cells(row: int) -> list[Span]:
            is_repeat = row > 0 and offers[row].help == offers[row - 1].help
            return [(offers[row].text, "plain"), ("" if is_repeat else offers[row].help, "muted")]

        self._offers = offers
        keys = [offer.text for offer in offers]
        self._list.display = bool(offers)
        self._list.styles.height = min(len(offers), _MOST_OFFERS)
        self._list.show(
            keys,
            cells,
            next(iter(keys), None),
        )

    def _finish(self, condition: Filter | None) -> None:
        self.workers.cancel_group(self, "completion")
        self._offer([])
        self._problem.display = self.input.can_focus = False
        self.put(self.text)
        self.post_message(self.Done(condition))
