"""Counts, latency, tokens and cost of all that the filter matches."""

import asyncio

from textual.app import ComposeResult

from mellow.capture.events import Recorded
from mellow.store.filters import EVERYTHING, Filter
from mellow.store.read.statistics import Statistics, TotalsCounter
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import DashboardSource, Pane
from mellow.views.matches import RESENT_HINT, searches_words
from mellow.views.totals import totals_line
from mellow_widgets.bar import Bar

_REFRESH_SECONDS = 0.5
_QUICK_SECONDS = 0.2


class TotalsBar(Pane):
    """The line of totals above the table. It is recounted as records arrive."""

    DEFAULT_CSS = "TotalsBar { height: 1; padding: 0 1; }"

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.totals: Statistics | None = None
        self._bar = Bar()
        self._searches_words = False
        # Kept, so that clearing a filter does not count the whole log again.
        self._unfiltered = TotalsCounter(source.log, EVERYTHING)

    def compose(self) -> ComposeResult:
        yield self._bar

    def count(self, condition: Filter) -> None:
        """Starts counting the records that match, in place of any earlier filter."""
        self.totals = None
        self._searches_words = searches_words(condition)
        if condition == EVERYTHING:
            counter = self._unfiltered
        else:
            counter = TotalsCounter(self.source.log, condition)
        self.start_action(lambda: self._keep_counting(counter), "counting")

    def on_resize(self) -> None:
        self._show()

    async def _keep_counting(self, counter: TotalsCounter) -> None:
        release_keys()
        core = self.source.core
        if core is None:
            await self._refresh_totals(counter)
            return
        with core.bus.subscribe(Recorded, limit=1) as changes:
            await self._refresh_totals(counter)
            async for _ in changes.batches(_REFRESH_SECONDS):
                await self._refresh_totals(counter)

    async def _refresh_totals(self, counter: TotalsCounter) -> None:
        slow = asyncio.get_running_loop().call_later(_QUICK_SECONDS, self._show)
        try:
            self.totals = await counter.refresh()
        finally:
            slow.cancel()
        self._show()

    def _show(self) -> None:
        if self.totals is None:
            self._bar.show([("counting…", "muted")])
            return
        figures, chart = totals_line(self.totals, self.size.width)
        has_hint = self._searches_words and self.totals.count > 0
        self._bar.show(figures, [RESENT_HINT] if has_hint else chart)
