"""PingMate's results: the response beside the original, their diff, and earlier sends."""

import asyncio
from collections.abc import Callable, Sequence

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from mellow.analysis.diff import Comparison, compare
from mellow.base.records import Entry, Record
from mellow.base.text import Line, Span
from mellow.capture.events import Streamed
from mellow.replay.pingmate.repeats import Samples
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import DashboardSource, Pane
from mellow.views import cells
from mellow.views.detail import Detail
from mellow.views.diff import diff_headline, diff_lines
from mellow.views.lines import BLANK, Joined, note
from mellow.views.samples import samples_lines, uptime
from mellow.views.stream import live_lines
from mellow.views.timing import timing_lines
from mellow_widgets.bar import Bar, PageBar
from mellow_widgets.table import Column, Table
from mellow_widgets.viewer import Viewer

_HISTORY_COLUMNS = (
    Column("time", 8),
    Column("status", 9),
    Column("took", 7, is_numeric=True),
    Column("summary"),
)


class Results(Pane):
    """Shows the outcome of a send as pages: Compare, Response, Headers, Timing and so on."""

    DEFAULT_CSS = """
    Results > Viewer, Results > Table { height: 1fr; }
    Results Viewer, Results .side > Bar { padding-left: 1; }
    Results > Horizontal { height: 1fr; }
    Results .side { width: 1fr; height: 100%; }
    Results .side > Viewer { height: 1fr; }
    Results #old { border-right: solid $foreground 22%; }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.original: Entry | None = None
        """What the result is compared with."""
        self.result: Entry | None = None
        self.history: list[Record] = []
        self.samples: Samples | None = None
        self.watched: Samples | None = None
        self.page = "Compare"
        self.viewer = Viewer()
        self.left = Viewer()
        self.right = Viewer()
        self.history_table = Table(_HISTORY_COLUMNS, has_header=False)
        self._page_bar = PageBar(fill="─", lead=[("─", "faint")])
        self._left_title = Bar()
        self._right_title = Bar()
        self._left_side = Vertical(self._left_title, self.left, classes="side", id="old")
        self._sides = Horizontal(
            self._left_side, Vertical(self._right_title, self.right, classes="side")
        )
        self._diff_title = Bar(fill="─")
        self._comparison: Comparison | None = None
        self._in_flight: Record | None = None
        self._streamed: Streamed | None = None
        self._is_unfolded = False

    def compose(self) -> ComposeResult:
        yield from (self._page_bar, self._sides, self._diff_title, self.viewer, self.history_table)

    def reset(self, original: Entry | None, history: list[Record], watched: Samples | None) -> None:
        """Starts afresh, for another request."""
        self.original = original
        self.history = history
        self.watched = watched
        self.result = self.samples = self._comparison = self._in_flight = None
        self.show_page("Compare")

    def start(self, record: Record) -> None:
        """Shows that a send has begun."""
        # A request with no original is compared with its own last send.
        replays_original = self.original and self.original.record.id == record.replay_of
        if self.result and not replays_original and not record.parent_id:
            self.original = self.result
        self.result = None
        self._comparison = None
        self._in_flight = record
        self._streamed = None
        if self.page in ("Compare", "Samples"):
            self.show_page(self.page)
        else:
            self.show_page("Compare")

    def stream(self, event: Streamed) -> None:
        if self._in_flight and self._in_flight.id == event.id:
            self._streamed = event
            self.right.show(live_lines(event), at_end=True)

    def finish(self, entry: Entry) -> None:
        """Shows the entry if it is the one in flight."""
        if self._in_flight and self._in_flight.id == entry.record.id and self.is_attached:
            self.history = [entry.record, *self.history]
            self._set_result(entry)

    def turn_page(self, step: int) -> None:
        pages = list(self._pages())
        self.show_page(pages[(pages.index(self.page) + step) % len(pages)])

    def toggle_fold(self) -> None:
        self._is_unfolded = not self._is_unfolded
        self.show_page("Compare")

    def show_page(self, page: str | None = None) -> None:
        """Shows a page. Without one, or if it does not exist, it redraws the current page."""
        pages = self._pages()
        if page in pages:
            self.page = page
        elif self.page not in pages:
            self.page = "Compare"
        self._arrange()
        self.start_action(lambda: self._fill(pages[self.page]), "page")

    async def open_history_row(self) -> None:
        record = self.history[self.history_table.cursor]
        await self.source.live_core.recorder.settled(record)
        self._set_result(await self.source.log.entry(await self.source.log.find(record.id)))
        self.show_page("Compare")

    def on_page_bar_chosen(self, event: PageBar.Chosen) -> None:
        event.stop()
        self.show_page(event.page)

    def on_descendant_focus(self) -> None:
        self._arrange()

    def _set_result(self, entry: Entry) -> None:
        self.result = entry
        self._comparison = None
        self._in_flight = None
        self.show_page()

    def _pages(self) -> dict[str, Callable[[], Sequence[Line]]]:
        """The pages that there are now, in order, each with the function that renders it."""
        shown = self.result or self.original
        named = [("original", self.original), ("this send", self.result)]
        entries = [(name, entry) for name, entry in named if entry]
        pages: dict[str, Callable[[], Sequence[Line]]] = {"Compare": self._diff}
        if shown:
            pages["Response"] = Detail(shown).response
            pages["Headers"] = Detail(shown).headers
            pages["Timing"] = lambda: timing_lines(entries)
        if self.history:
            pages["History"] = lambda: ()  # It is a table, and has no lines.
        if self.samples:
            pages["Samples"] = self._samples
        if self.watched:
            pages["Watch"] = self._watch
        return pages

    def _diff(self) -> Sequence[Line]:
        if not self._comparison:
            return ()
        return diff_lines(self._comparison, unfolded=self._is_unfolded)

    def _samples(self) -> Sequence[Line]:
        if not self.samples:
            return ()
        return samples_lines(self.samples)

    def _watch(self) -> Sequence[Line]:
        if not self.watched:
            return ()
        return Joined([[uptime(self.watched)], BLANK], samples_lines(self.watched))

    def _arrange(self) -> None:
        is_comparing = self.page == "Compare"
        has_diff = is_comparing and self.original is not None and self.result is not None
        had_focus = self.has_focus_within
        self._sides.display = is_comparing
        self._left_side.display = self.original is not None
        self._diff_title.display = has_diff
        folding = f" u {'folds' if self._is_unfolded else 'unfolds'} ids and dates "
        self._diff_title.show(
            [("─", "faint"), (" diff ", "muted")], [(folding, "muted"), ("─", "faint")]
        )
        self.history_table.display = self.page == "History"
        self.viewer.display = has_diff or self.page not in ("Compare", "History")
        self._sides.styles.height = "45%" if has_diff else "1fr"
        right: Line = ()
        if self._comparison and (headline := diff_headline(self._comparison)):
            right = [(" ", "plain"), *headline, (" ", "plain")]
        self._page_bar.show_pages(list(self._pages()), self.page, right)
        focused = self.screen.focused
        if had_focus and focused and not all(node.display for node in focused.ancestors_with_self):
            self.give_focus(self._focus_target)

    @property
    def _focus_target(self) -> Viewer | Table:
        if self.history_table.display:
            return self.history_table
        if self.viewer.display:
            return self.viewer
        return self.right

    async def _fill(self, page: Callable[[], Sequence[Line]]) -> None:
        release_keys()
        original = self.original
        result = self.result
        history = self.history
        self.history_table.show(
            [record.id for record in history], lambda i: _history_cells(history[i])
        )
        if self.page == "Compare":
            # This side first, or it would say "Not sent yet" for as long as the other takes.
            await self._fill_side(self._right_title, self.right, "this send", result)
            name = "original" if self._is_replay else "last send"
            await self._fill_side(self._left_title, self.left, name, original)
        if original and result and not self._comparison:
            self._comparison = await asyncio.to_thread(compare, original, result)
            self._arrange()
        if self.page in ("Samples", "Watch"):
            # Samples change on this thread, so they are read on it.
            self.viewer.show(page())
        else:
            self.viewer.show(await asyncio.to_thread(page))

    @property
    def _is_replay(self) -> bool:
        """Whether `original` is a recorded request, and not one of this draft's own sends."""
        return self.original is not None and all(
            record.id != self.original.record.id for record in self.history
        )

    async def _fill_side(self, title: Bar, viewer: Viewer, name: str, entry: Entry | None) -> None:
        if entry:
            title.show([(f"{name}  ", "strong"), *cells.verdict(entry.record)])
            viewer.show(await asyncio.to_thread(Detail(entry).result))
        elif self._in_flight:
            title.show([(f"{name}  ", "strong"), ("running · esc cancels", "accent")])
            viewer.show(live_lines(self._streamed), at_end=True)
        else:
            title.show([(name, "muted")])
            viewer.show(note("Not sent yet. r sends it as a new record."))


def _history_cells(record: Record) -> list[Span]:
    return [
        cells.clock(record),
        cells.status(record),
        cells.duration(record),
        (record.summary, "plain"),
    ]
