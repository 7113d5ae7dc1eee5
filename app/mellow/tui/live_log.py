"""The live log: an entry for each thing that happens, in any of the user's Mellow processes."""

from collections.abc import Iterable
from operator import attrgetter
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from mellow.base.errors import UsageError
from mellow.base.text import Tone, plain_text, plural
from mellow.capture.events import (
    Event,
    Explained,
    Notice,
    PeerJoined,
    PeerLeft,
    Recorded,
    Started,
)
from mellow.tui.actions import LIVE_LOG, bindings
from mellow.tui.keygate import KeyGate
from mellow.tui.pane import (
    FLOODED_TICK_SECONDS,
    TICK_SECONDS,
    DashboardSource,
    Pane,
    ShowRecord,
    async_action,
)
from mellow.views.lines import note
from mellow.views.livelog import Category, LogEntry, log_entries, system_entry, text_column
from mellow_widgets.bar import Bar
from mellow_widgets.item_viewer import ItemViewer
from mellow_widgets.wrapping import WrappedLine

_MAX_ENTRIES = 2000
_MIN_TEXT_WIDTH = 30
_MAX_EVENTS_PER_TICK = 2500
_CATEGORIES: dict[Category, str] = {
    "generation": "model calls and their replies",
    "validation": "checks of an answer against requirements",
    "sampling": "attempts and repairs",
    "tools": "tool calls and approvals",
    "requests": "HTTP, MCP and other requests",
    "runs": "the start and the end of each run",
    "system": "Mellow's own notices",
}


class _Entries(ItemViewer):
    """The entries. A long text wraps within its own column, where there is room for that."""

    def wrap(self, index: int, width: int) -> WrappedLine:
        line = self.lines[index]
        column = text_column(line)
        if self.has_focus and column and width - column >= _MIN_TEXT_WIDTH:
            return WrappedLine(line, width, column)
        return super().wrap(index, width)


class LiveLog(Pane):
    """The pane under the tabs. It follows the bus, and can be paused, searched and filtered."""

    SCOPE = LIVE_LOG
    BINDINGS: ClassVar[list[BindingType]] = bindings(SCOPE)
    DEFAULT_CSS = """
    LiveLog { height: 5; }
    LiveLog.-tall { height: 7; }
    LiveLog:focus-within { height: 45%; }
    LiveLog.-beside, LiveLog.-beside:focus-within {
        width: 4fr; height: 1fr; border-left: solid $foreground 22%;
    }
    LiveLog.-beside:focus-within { border-left: solid $primary; }
    LiveLog ItemViewer { height: 1fr; }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.add_class("zoomable")
        self.viewer = _Entries(wraps=False)
        self._title = Bar(fill="─")
        self._entries: list[LogEntry] = []
        self._shown: list[LogEntry] = []
        self._unseen = 0
        self._shows_plugins = False
        self._shows_detail = False
        self._is_paused_by_key = False
        self._hidden: set[Category] = set()
        self._search_text = ""
        kinds = (Started, Recorded, Explained, Notice, PeerJoined, PeerLeft)
        self._events = source.live_core.bus.subscribe(*kinds, limit=_MAX_EVENTS_PER_TICK)

    def compose(self) -> ComposeResult:
        yield self._title
        yield self.viewer

    def on_mount(self) -> None:
        self._show()
        self.spawn(self._listen)

    def place(self, *, is_tall: bool, is_beside: bool) -> None:
        """Sizes the pane for a tall screen, or for a place beside the tab."""
        self.set_class(is_tall, "-tall")
        self.set_class(is_beside, "-beside")

    def add(self, new: list[LogEntry]) -> None:
        """Adds entries in the order of their times. While the log is paused, it counts them."""
        entries = sorted(self._entries + new, key=attrgetter("moment"))
        self._entries = entries[-_MAX_ENTRIES:]
        arrivals = sum(map(self._is_shown, new))
        if arrivals and self.viewer.is_following:
            self._show()
        elif arrivals:
            self._unseen += arrivals
            self._show_title()

    def on_viewer_scrolled(self) -> None:
        if self.viewer.is_following and self._unseen:
            self._show()
        self._show_title()

    def on_descendant_focus(self) -> None:
        self.viewer.set_wrapping(True)
        self._show_title()

    def on_descendant_blur(self) -> None:
        self.viewer.set_wrapping(False)
        # A click or a scroll pauses it only for as long as the user is here.
        if not self._is_paused_by_key and self.screen.is_active:
            self._show()
        self._show_title()

    @async_action
    async def action_reveal(self) -> None:
        cursor = self.viewer.cursor
        core = self.source.live_core
        record_id = None if cursor is None else self._shown[cursor].record_id
        if not record_id:
            raise UsageError("This line belongs to no record.")
        running = (record for record in core.bridge.in_flight() if record.id == record_id)
        self.post_message(ShowRecord(next(running, None) or await core.log.find(record_id)))

    async def action_back(self) -> None:
        if self._search_text:
            self._search_text = ""
            self._show()
        else:
            await self.app.run_action("visit_log")

    def action_pause(self) -> None:
        self._is_paused_by_key = self.viewer.is_following
        if self.viewer.is_following:
            self.viewer.pause()
        else:
            self.viewer.action_bottom()

    def action_toggle_plugins(self) -> None:
        self._shows_plugins = not self._shows_plugins
        self._shows_detail = False
        self._show()

    def action_toggle_detail(self) -> None:
        self._shows_detail = not self._shows_detail
        self._shows_plugins = True
        self._show()

    @async_action
    async def action_categories(self) -> None:
        from mellow_widgets.form import CheckField, Form

        async def unchecked(form: Form) -> set[Category]:
            return {category for category in _CATEGORIES if not form.is_checked(category)}

        boxes = [
            CheckField(category, category, category not in self._hidden, about)
            for category, about in _CATEGORIES.items()
        ]
        self._hidden = await self.ask.form(Form("Show in the live log", boxes), unchecked)
        self._show()

    @async_action
    async def action_search(self) -> None:
        typed = await self.ask.text(
            "Search the live log", "Leave it empty to show every line.", self._search_text
        )
        self._search_text = typed.strip()
        self._show()

    async def _listen(self) -> None:
        with self._events:
            async for batch in self._events.batches(TICK_SECONDS, FLOODED_TICK_SECONDS):
                new = [entry for event in batch.events for entry in log_entries(event)]
                self._tell_if_hidden(batch.events)
                if any(map(_clears_the_log, batch.events)):
                    self._entries = []
                    self.viewer.is_following = True
                if batch.skipped:
                    skipped = f"{plural(batch.skipped, 'event')} skipped here; the log has them all"
                    new.append(system_entry("…", "warning", skipped))
                self.add(new)

    def _tell_if_hidden(self, events: Iterable[Event]) -> None:
        """Shows Mellow's errors as a status while this pane cannot show them."""
        for event in events:
            if isinstance(event, Notice) and event.level != "info" and not self.display:
                self.show_status(event.text, "bad" if event.level == "error" else "warning")

    def _is_shown(self, entry: LogEntry) -> bool:
        if entry.category in self._hidden or (entry.is_detail and not self._shows_detail):
            return False
        if entry.is_from_plugin and not self._shows_plugins:
            return False
        if entry.is_explained and self._shows_plugins:
            return False
        wanted = self._search_text.lower()
        return not wanted or any(wanted in plain_text(line).lower() for line in entry.lines)

    def _show(self) -> None:
        self._shown = list(filter(self._is_shown, self._entries))
        self._unseen = 0
        self._is_paused_by_key = False
        self.viewer.is_following = True
        if self._shown:
            self.viewer.show_items([entry.lines for entry in self._shown])
        elif self._entries:
            self.viewer.show_message(note("The search or the categories hide every line."))
        else:
            self.viewer.show_message(
                note("Model calls, tools and requests appear here as they happen.")
            )
        self._show_title()

    def _show_title(self) -> None:
        state = []
        if self._search_text:
            state.append(f"/{self._search_text}")
        if self._hidden:
            state.append(f"{len(self._hidden)} of {len(_CATEGORIES)} categories hidden")
        if self._shows_detail:
            state.append("plugin lines, with DEBUG")
        elif self._shows_plugins:
            state.append("plugin lines")
        state_tone: Tone
        if self.viewer.is_following:
            state.append("following")
            state_tone = "muted"
        else:
            state.append(f"paused · {self._unseen:,} new")
            if self.viewer.has_focus:
                state.append(f"{self.key_of('pause')} resumes")
            state_tone = "warning"
        title_tone: Tone = "selected" if self.viewer.has_focus else "muted"
        self._title.show(
            [("─", "faint"), (" live log ", title_tone)],
            [(f" {' · '.join(state)} ", state_tone), ("─", "faint")],
        )


def _clears_the_log(event: Event) -> bool:
    if not isinstance(event, Recorded):
        return False
    return any(record.kind == "system" and record.tool == "clear" for record in event.records)
