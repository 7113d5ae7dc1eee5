"""The detail of one record, which Insights and Traces both show."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter

from textual.app import ComposeResult

from mellow.base.records import Content, Entry, Record
from mellow.base.text import Line
from mellow.capture.events import Streamed
from mellow.store.filters import EVERYTHING, Filter
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import DashboardSource, Pane, RequestPlace
from mellow.tui.reader import Reader
from mellow.views import cells
from mellow.views.conversation import InRequest
from mellow.views.detail import Detail
from mellow.views.matches import queries_of
from mellow.views.stream import live_tree
from mellow_widgets.bar import Bar, PageBar
from mellow_widgets.nodes import Node
from mellow_widgets.tree_search import Hit, Query, find_all

ExtraPage = Callable[[bool], Sequence[Line]]
"""Renders a page that is not the record's own, such as a diff. Its argument is `unfolded`."""

_QUICK_SECONDS = 0.15
_COMPARISON = "Diff"
_HELD_NOTE = "A breakpoint holds this call. Enter on its row opens it, to edit, release or fail."
# The others only repeat these.
_SEARCHED_PAGES = ("Conversation", "Tools", "Overview", "Response", "Request", "Headers")


class DetailPane(Pane):
    """Shows one record as pages: Overview, Request, Response and so on."""

    DEFAULT_CSS = "DetailPane > #title { padding: 0 1; }"

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.reader = Reader(source, gate)
        self.reader.search_elsewhere = self._go_to_match
        self.viewer = self.reader.viewer
        self.record: Record | None = None
        self.page = "Overview"
        """The page that the user chose. A record that lacks it shows its overview."""
        self._shown_page = ""
        self._title = Bar(id="title")
        self._page_bar = PageBar(fill="─", lead=[("─", "faint")])
        self._detail: Detail | None = None
        self._comparison: ExtraPage | None = None
        self._is_unfolded = False
        self._filter_words: Sequence[Query] = ()

    @property
    def has_pages(self) -> bool:
        """Whether there are pages to turn. A call in flight has only its overview."""
        return self.record is not None and self.record.outcome is not None

    @property
    def place(self) -> RequestPlace | None:
        """The part of the request that the cursor is on, while the pane has the focus."""
        if not self.has_focus_within:
            return None
        for node in self.viewer.nodes_at_cursor:
            if isinstance(node.subject, InRequest):
                passage = self.viewer.match_at_cursor
                return RequestPlace(node.subject.message, node.subject.path, passage)
            if self._shown_page == "Request" and isinstance(node.subject, tuple):
                return RequestPlace(path=node.subject)
        return None

    def compose(self) -> ComposeResult:
        yield self._page_bar
        yield self._title
        yield self.reader

    def show(
        self, record: Record, streamed: Streamed | None, found_by: Filter = EVERYTHING
    ) -> None:
        """Shows the record. `streamed` is its text so far, if it is still in flight.

        If the filter that it was `found_by` has words, the page starts where they are.
        """
        words = queries_of(found_by)
        is_same = self.record is not None and self.record.id == record.id
        if is_same and record.outcome and (self.record, self._filter_words) == (record, words):
            return
        was_in_flight = is_same and not self.has_pages
        self.record = record
        self._detail = None
        self._filter_words = words
        if not is_same:
            self._comparison = None
        is_held = record.id in self.held_ids
        self._title.show(
            [(f"{record.reference} ", "muted"), (record.summary, "strong")],
            [("  ", "plain"), *([cells.HELD] if is_held else cells.verdict(record))],
        )
        if record.outcome:
            is_being_read = was_in_flight and not self.viewer.is_following
            if is_being_read:
                self.page = "Overview"
            self._render_page(in_place=is_being_read, start_at=words)
            return
        self.workers.cancel_group(self, "page")
        self._show_pages(["Overview"], "Overview")
        progress = Node(text=_HELD_NOTE, tone="warning") if is_held else live_tree(streamed)
        tree = Detail(Entry(record, Content())).with_facts(progress)
        if was_in_flight:
            self.reader.update(tree)
        else:
            self.reader.show(tree, at_end=True)

    def show_comparison(self, page: ExtraPage) -> None:
        self._comparison = page
        self.page = _COMPARISON
        self._render_page()

    def turn_page(self, step: int) -> None:
        if self._detail:
            pages = list(self._pages(self._detail))
            index = pages.index(self._shown_page) if self._shown_page in pages else 0
            self.page = pages[(index + step) % len(pages)]
            self._render_page()

    def toggle_fold(self) -> None:
        if self._shown_page == _COMPARISON:
            self._is_unfolded = not self._is_unfolded
            self._render_page()
        else:
            self.reader.action_fold_all()

    def on_page_bar_chosen(self, event: PageBar.Chosen) -> None:
        event.stop()
        self.page = event.page
        self._render_page()

    def _pages(self, detail: Detail) -> dict[str, Callable[[], Node]]:
        pages = detail.pages()
        if comparison := self._comparison:
            pages[_COMPARISON] = lambda: Node(lines=comparison(self._is_unfolded))
        return pages

    def _show_pages(self, pages: list[str], page: str) -> None:
        self._shown_page = page
        self._page_bar.show_pages(pages, page)
        self._title.display = page != _COMPARISON  # It names its own two records.

    def _render_page(self, *, in_place: bool = False, start_at: Sequence[Query] = ()) -> None:
        async def render(record: Record) -> None:
            # Moving through the table must not wait for bodies, but keys meant for this pane must.
            if not self.has_focus_within:
                release_keys()
            detail = self._detail or await Detail.load(self.source.log, record)
            self._detail = detail
            for query in start_at:
                if not in_place and await self._go_to_match(query):
                    return
            pages = await asyncio.to_thread(self._pages, detail)
            page = self.page if self.page in pages else "Overview"
            tree = await asyncio.to_thread(pages[page])
            self._show_tree(detail, page, tree, in_place=in_place)

        async def render_or_say_so(record: Record) -> None:
            # The last record's page must not stay for long under this one's title.
            slow = asyncio.get_running_loop().call_later(_QUICK_SECONDS, self._show_loading)
            try:
                await render(record)
            finally:
                slow.cancel()

        record = self.record
        if record and record.outcome:
            self.start_action(lambda: render_or_say_so(record), "page")

    def _show_loading(self) -> None:
        if self.reader.entry and self.reader.entry.record != self.record:
            self.reader.show(Node(text="Loading…", tone="muted"))

    def _show_tree(self, detail: Detail, page: str, tree: Node, *, in_place: bool = False) -> None:
        self._show_pages(list(self._pages(detail)), page)
        if in_place:
            self.reader.entry = detail.entry
            self.reader.update(tree)
        elif page == "Conversation":
            self.reader.show(tree, detail.entry, at=detail.newest_in(tree))
        else:
            self.reader.show(tree, detail.entry)

    async def _go_to_match(self, query: Query) -> bool:
        """Shows the first page that has a match, at that match. Returns whether one has."""
        detail = self._detail
        if detail is None:
            return False
        pages = await asyncio.to_thread(detail.pages)
        for page in dict.fromkeys((self.page, *_SEARCHED_PAGES)):
            if page not in pages or page not in _SEARCHED_PAGES:
                continue
            tree = await asyncio.to_thread(pages[page])
            hits = await asyncio.to_thread(find_all, tree, query)
            if detail is not self._detail:
                return True
            if hits:
                self._show_tree(detail, page, tree)
                first = 0
                if query in self._filter_words:
                    # A filter matches what a record added, which is at the end of its conversation.
                    first = _richest(hits, prefers_last=page == "Conversation")
                self.viewer.show_hits(query, hits, first)
                return True
        return False


def _richest(hits: Sequence[Hit], *, prefers_last: bool) -> int:
    """The index of the first hit in the line that has the most of a filter's words."""
    lines = [list(line) for _, line in groupby(hits, attrgetter("address", "line"))]
    if prefers_last:
        lines.reverse()
    # A hit does not say which word it is. Its length tells them apart well enough.
    return hits.index(max(lines, key=lambda line: len({hit.length for hit in line}))[0])
