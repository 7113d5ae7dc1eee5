"""The Scores tab's pane."""

import asyncio
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from mellow.analysis.scores import Board, ModelScore, Scorer, ToolScore
from mellow.base.text import Line, plural
from mellow.capture.events import Recorded
from mellow.store.filters import EVERYTHING, quote, with_term
from mellow.tui import tabs, welcome
from mellow.tui.actions import bindings
from mellow.tui.insights.filter_bar import FilterBar
from mellow.tui.keygate import KeyGate, current_hold, release_keys
from mellow.tui.pane import DashboardSource, Pane, ShowFilter, async_action
from mellow.tui.scores.sheet import Sheet
from mellow.views.lines import BLANK, note
from mellow_widgets.bar import PageBar
from mellow_widgets.dialogs import Option
from mellow_widgets.table import Table
from mellow_widgets.viewer import Viewer

_PAGES = {
    "Tools": "Each gets a score for success, latency, valid arguments and selection.",
    "Models": "Each gets plots of latency, speed, cache use, cost and errors.",
}
_REFRESH_SECONDS = 1
_QUICK_SECONDS = 0.2


class Scores(Pane):
    """Shows the scores of tools or of models, and recounts them while the tab is in front."""

    SCOPE = tabs.SCORES.name
    BINDINGS: ClassVar[list[BindingType]] = bindings(SCOPE)
    DEFAULT_CSS = """
    Scores > PageBar { padding: 0 1; }
    Scores > #none { height: 1fr; padding: 1 0 0 3; }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.filter_bar = FilterBar(source, gate)
        self.sheet = Sheet(self.with_keys).add_class("zoomable")
        self.board: Board | None = None
        self._page_bar = PageBar()
        self._empty_text = Viewer(id="none")
        self._page = "Tools"
        self._scorer = Scorer(source.log, EVERYTHING)
        self._is_stale = asyncio.Event()

    def compose(self) -> ComposeResult:
        yield from (self.filter_bar, self._page_bar, self.sheet, self._empty_text)

    def on_mount(self) -> None:
        self.spawn(self._listen)

    def activate(self) -> None:
        self._show()
        self._focus()
        self.start_action(self._refresh_while_shown, "scoring")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        conditions = {
            "open": self.sheet.score is not None,
            "sort": self.sheet.score is not None,
            "clear_filter": bool(self.filter_bar.text),
            "judge": bool(self.source.core and isinstance(self.sheet.score, ToolScore)),
        }
        return not self.filter_bar.input.has_focus and conditions.get(action, True)

    def on_filter_bar_done(self, event: FilterBar.Done) -> None:
        if event.condition is not None:
            self.board = None
            self._scorer = Scorer(self.source.log, event.condition)
        if self.display:
            self.activate()

    def on_page_bar_chosen(self, event: PageBar.Chosen) -> None:
        self._page = event.page
        self._show()

    def on_table_title_clicked(self, event: Table.TitleClicked) -> None:
        if event.title in self.sheet.orders:
            self.sheet.sort_by(event.title)
            self._show()

    def on_table_chosen(self) -> None:
        self.action_open()

    def action_filter(self) -> None:
        self.filter_bar.start_typing()

    def action_clear_filter(self) -> None:
        self.filter_bar.apply("")

    def action_turn_page(self, step: int) -> None:
        pages = list(_PAGES)
        self._page = pages[(pages.index(self._page) + step) % len(pages)]
        self._show()

    @async_action
    async def action_open(self) -> None:
        score = self.sheet.score
        if score:
            text = self.filter_bar.text
            for key, value in _terms_for(score).items():
                text = with_term(text, key, f"{key}:{value}")
            self.post_message(ShowFilter(text))

    @async_action
    async def action_sort(self) -> None:
        options = [Option(name, name) for name in self.sheet.orders]
        self.sheet.sort_by(
            await self.ask.pick("Sort by, worst first", options, current=self.sheet.order)
        )
        self._show()

    @async_action
    async def action_judge(self) -> None:
        from mellow.tui.scores.judging import judge_with_consent

        self.show_status(await judge_with_consent(self, self._scorer))

    async def _listen(self) -> None:
        core = self.source.core
        if core is None:
            return
        with core.bus.subscribe(Recorded, limit=1) as changes:
            async for _ in changes.batches(_REFRESH_SECONDS):
                self._is_stale.set()

    async def _refresh_while_shown(self) -> None:
        # Keys typed ahead are meant for the rows, so they wait for them, but only briefly.
        hold = current_hold.get(None)
        if hold:
            asyncio.get_running_loop().call_later(_QUICK_SECONDS, hold.release)
        while self.display:
            self._is_stale.clear()
            self.board = await self._scorer.refresh(self._show_progress)
            self._show()
            release_keys()
            await self._is_stale.wait()

    def _show_progress(self, done: int, total: int) -> None:
        if self.board is None:
            self._empty_text.update(note(f"Scoring… {done / total:.0%} of {total:,} records"))

    def _show(self) -> None:
        self.sheet.show(self.board or Board([], []), of_tools=self._page == "Tools")
        self._page_bar.show_pages(list(_PAGES), self._page, self._totals())
        had_rows = self.sheet.display
        has_rows = bool(self.sheet.scores)
        self.sheet.display = has_rows
        self._empty_text.display = not has_rows
        if self.board:
            self._empty_text.update(self._empty_lines())
        else:
            self._empty_text.update(note("Scoring…"))
        focused = self.screen.focused
        may_take_focus = focused is None or (
            self.has_focus_within and focused is not self.filter_bar.input
        )
        if had_rows != has_rows and self.display and may_take_focus:
            self._focus()
        self.refresh_bindings()

    def _focus(self) -> None:
        if self.sheet.display:
            self.give_focus(self.sheet.table)
        else:
            self.give_focus(self._empty_text)

    def _totals(self) -> Line:
        scores = self.sheet.scores
        if not scores:
            return []
        noun = self._page[:-1].lower()
        calls = plural(sum(score.calls for score in scores), "call")
        return [(f"{plural(len(scores), noun)} · {calls} · sorted by {self.sheet.order}", "muted")]

    def _empty_lines(self) -> list[Line]:
        noun = self._page[:-1].lower()
        text = self.filter_bar.text
        if text:
            missing: Line = [(f"No {noun} call matches this filter.", "strong")]
            return [missing, BLANK, welcome.step(self.key_of("filter"), "change it")]
        steps: list[Line] = [
            BLANK,
            [("Record your agent with ", "plain"), ("mellow run -- python agent.py", "literal")],
            welcome.step(tabs.SANDBOX.key, "or chat with an agent in the Sandbox"),
            welcome.step(self.key_of("demo"), "or play the demo"),
        ]
        title: Line = [(f"No {noun} has been called yet.", "strong")]
        if self.source.core is None:
            steps = []
        elif self.board and any(self.board):
            other_page = "models" if noun == "tool" else "tools"
            steps = [BLANK, welcome.step(self.key_of("turn_page(1)"), f"see the {other_page}")]
        return [title, *note(_PAGES[self._page]), *steps]


def _terms_for(score: ToolScore | ModelScore) -> dict[str, str]:
    """The filter terms that select the calls behind a score."""
    if isinstance(score, ToolScore):
        return {"kind": "tool,mcp", "tool": quote(score.name)}
    provider = quote(score.provider) if score.provider else "null"
    return {"kind": "model", "provider": provider, "model": quote(score.model)}
