"""The detail of one record, which Insights and Traces both show."""

import asyncio
from collections.abc import Callable, Sequence

from textual.app import ComposeResult

from mellow.base.records import Content, Entry, Record
from mellow.base.text import Line
from mellow.capture.events import Streamed
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import DashboardSource, Pane
from mellow.views import cells
from mellow.views.detail import Detail
from mellow.views.lines import BLANK, Joined
from mellow.views.stream import is_stream, live_lines
from mellow_widgets.bar import Bar, PageBar
from mellow_widgets.viewer import Viewer

ExtraPage = Callable[[bool], Sequence[Line]]
"""Renders a page that is not the record's own, such as a diff. Its argument is `unfolded`."""

_COMPARISON = "Diff"


class DetailPane(Pane):
    """Shows one record as pages: Overview, Request, Response and so on."""

    DEFAULT_CSS = """
    DetailPane > Viewer { height: 1fr; padding-left: 1; }
    DetailPane > #title { padding: 0 1; }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.viewer = Viewer()
        self.record: Record | None = None
        self.page = "Overview"
        self._title = Bar(id="title")
        self._page_bar = PageBar(fill="─", lead=[("─", "faint")])
        self._detail: Detail | None = None
        self._comparison: ExtraPage | None = None
        self._is_unfolded = False
        self._search_text = ""

    @property
    def has_pages(self) -> bool:
        """Whether there are pages to turn. A call in flight has only its overview."""
        return self.record is not None and self.record.outcome is not None

    def compose(self) -> ComposeResult:
        yield self._page_bar
        yield self._title
        yield self.viewer

    def show(self, record: Record, streamed: Streamed | None) -> None:
        """Shows the record. `streamed` is its text so far, if it is still in flight."""
        is_same = self.record is not None and self.record.id == record.id
        if is_same and record.outcome and self.record == record:
            return
        self.record = record
        self._detail = None
        if not is_same:
            self._comparison = None
        self._title.show(
            [(f"{record.reference} ", "muted"), (record.summary, "strong")],
            [("  ", "plain"), *cells.verdict(record)],
        )
        if record.outcome:
            self._render_page()
            return
        self.workers.cancel_group(self, "page")
        self._page_bar.show_pages(["Overview"], "Overview")
        self._title.display = True
        facts = Detail(Entry(record, Content())).facts()
        self.viewer.show(Joined(facts, [BLANK], live_lines(streamed)), at_end=True)

    def show_comparison(self, page: ExtraPage) -> None:
        self._comparison = page
        self.page = _COMPARISON
        self._render_page()

    def turn_page(self, step: int) -> None:
        if self._detail:
            pages = list(self._pages(self._detail))
            index = pages.index(self.page) if self.page in pages else 0
            self.page = pages[(index + step) % len(pages)]
            self._render_page()

    def toggle_fold(self) -> None:
        self._is_unfolded = not self._is_unfolded
        self._render_page()

    async def find(self, *, again: bool, backwards: bool = False) -> None:
        """Searches the current page. It asks for the text, unless `again` can reuse the last."""
        if not again or not self._search_text:
            self._search_text = await self.ask.text("Search this page", value=self._search_text)
        release_keys()
        if not await self.viewer.find(self._search_text, backwards=backwards) and self._search_text:
            self.show_status(f"This page does not hold {self._search_text!r}.", "warning")

    def on_page_bar_chosen(self, event: PageBar.Chosen) -> None:
        event.stop()
        self.page = event.page
        self._render_page()

    def _pages(self, detail: Detail) -> dict[str, Callable[[], Sequence[Line]]]:
        """The pages that this record has, in order, each with the function that renders it."""
        record, content = detail.entry
        unfolded = self._is_unfolded
        comparison = self._comparison
        width = None if unfolded else max(40, self.viewer.size.width - 1)
        pages: dict[str, Callable[[], Sequence[Line]]] = {"Overview": detail.overview}
        if record.kind == "model":
            pages["Conversation"] = lambda: detail.messages(width)
        pages["Request"] = detail.request
        pages["Response"] = detail.response
        if record.method:
            pages["Headers"] = detail.headers
        if content.response and is_stream(content.response):
            pages["Events"] = detail.events
        pages["Raw"] = detail.raw
        if comparison:
            pages[_COMPARISON] = lambda: comparison(unfolded)
        return pages

    def _render_page(self) -> None:
        async def render(record: Record) -> None:
            # Moving through the table must not wait for bodies, but keys meant for this pane must.
            if not self.has_focus_within:
                release_keys()
            detail = self._detail or Detail(await self.source.log.entry(record))
            self._detail = detail
            pages = self._pages(detail)
            page = self.page if self.page in pages else "Overview"
            self._page_bar.show_pages(list(pages), page)
            self._title.display = page != _COMPARISON  # It names its own two records.
            self.viewer.show(await asyncio.to_thread(pages[page]), at_end=page == "Conversation")

        record = self.record
        if record and record.outcome:
            self.start_action(lambda: render(record), "page")
