"""The list of traces. It holds the ids of all that match, and the totals of the rows in sight."""

import asyncio
import time
from collections.abc import Sequence

from textual.app import ComposeResult

from mellow.analysis.traces import TraceSummary, summarise_traces
from mellow.base.records import Record
from mellow.base.text import Line, Span, plural
from mellow.base.units import format_count
from mellow.store.filters import EVERYTHING, Filter
from mellow.store.read.traces import (
    NEWEST_FIRST,
    TraceListing,
    list_traces,
    newest_trace_ids,
    records_at,
)
from mellow.store.schema import Order
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import DashboardSource, Pane
from mellow.views import cells, trace_cells
from mellow.views.lines import separated
from mellow.views.matches import (
    RESENT_HINT,
    excerpts_of_matches,
    queries_of,
    searches_words,
    with_match,
)
from mellow_widgets.bar import Bar
from mellow_widgets.table import Cell, Column, Table

_COLUMNS = (
    Column("time", 8, sort_key="time"),
    Column("source", 8, min_table_width=120, sort_key="source"),
    Column("trace", 8, min_table_width=140),
    Column("run"),
    Column("state", 10, sort_key="failures"),
    Column("steps", 6, is_numeric=True, sort_key="steps"),
    Column("took", 7, min_table_width=90, is_numeric=True, sort_key="duration"),
    Column("tokens", 7, is_numeric=True, sort_key="tokens"),
    Column("cost", 8, min_table_width=100, is_numeric=True, sort_key="cost"),
)
_REACH = 60
"""How many rows on each side of the cursor have their totals loaded."""
_REST_PER_SECOND_OF_WORK = 5
_QUICK_SECONDS = 0.1


class TraceList(Pane):
    """A count, above a table of the traces that a filter matches."""

    DEFAULT_CSS = "TraceList > Bar { padding: 0 1; } TraceList > Table { height: 1fr; }"

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.table = Table(_COLUMNS)
        self.condition: Filter = EVERYTHING
        self.order = NEWEST_FIRST
        self.table.sorted_by = (self.order.by, self.order.descending)
        self._count = Bar()
        self._listing: TraceListing | None = None
        self._summaries: dict[str, TraceSummary] = {}
        self._excerpts: dict[str, Line] = {}
        self._is_shown = False
        self._is_listing_stale = True
        self._next_listing_at = 0.0
        self._one_load = asyncio.Lock()

    @property
    def is_filtered(self) -> bool:
        return self.condition != EVERYTHING

    @property
    def needs_polling(self) -> bool:
        """Whether the rows will change even if no event comes."""
        return self._is_listing_stale or any(one.is_running for one in self._summaries.values())

    @property
    def is_due_for_listing(self) -> bool:
        return self._is_listing_stale and time.monotonic() >= self._next_listing_at

    def compose(self) -> ComposeResult:
        yield self._count
        yield self.table

    async def first_match(self, trace_id: str) -> Record | None:
        """The first of the trace's records that the filter matches, if there is a filter."""
        matches = await self._first_matches([trace_id])
        return matches[0] if matches else None

    async def load(self, condition: Filter, order: Order, cursor: str | None = None) -> None:
        """Lists the traces anew, with the cursor on the trace `cursor` or else on the first."""
        async with self._one_load:
            self.condition = condition
            self.order = order
            self.table.sorted_by = (order.by, order.descending)
            self._listing = None
            self._summaries = {}
            self._excerpts = {}
            self._count.show([("searching…", "muted")])
            self.table.show((), lambda row: ())
            await self._list()
            await self._show(cursor)

    async def catch_up(self, cursor: str | None, *, has_log_changed: bool) -> None:
        """Loads the rows around the cursor, and takes in what the log has gained."""
        before = self.table.cursor_key
        async with self._one_load:
            if has_log_changed:
                self._summaries = {}
                self._is_listing_stale = True
            # At first the newest are shown alone, since they need no pass over the whole log.
            if self.is_due_for_listing and (self._is_shown or not self._is_plain):
                release_keys()
                await self._list()
            await self._show(cursor if self.table.cursor_key == before else None)

    @property
    def _is_plain(self) -> bool:
        return not self.is_filtered and self.order == NEWEST_FIRST

    async def _list(self) -> None:
        began = time.monotonic()
        self._listing = await list_traces(self.source.log, self.condition, self.order)
        self._is_listing_stale = False
        # A pass over a huge log is not repeated at each event.
        took = time.monotonic() - began
        self._next_listing_at = 0
        if took > _QUICK_SECONDS:
            self._next_listing_at = time.monotonic() + took * _REST_PER_SECOND_OF_WORK

    async def _trace_ids(self) -> list[str]:
        """The listing, after the traces that began since it was made."""
        listed = self._listing.first_matches if self._listing else {}
        running = await self.source.log.matching(self.condition, self.source.in_flight())
        running.sort(key=lambda record: -record.started_us)
        newest = [record.trace_id for record in running if record.trace_id]
        if self._is_plain and self._is_listing_stale:
            newest += await newest_trace_ids(self.source.log, _REACH)
        return [*(one for one in dict.fromkeys(newest) if one not in listed), *listed]

    async def _show(self, cursor: str | None) -> None:
        was_at = self.table.cursor_key
        ids = await self._trace_ids()
        wanted = cursor or was_at
        at = ids.index(wanted) if wanted in ids else min(self.table.cursor, len(ids))
        near = ids[max(0, at - _REACH) : at + _REACH]
        summaries = {one: self._summaries[one] for one in near if one in self._summaries}
        missing = [one for one in near if one not in summaries or summaries[one].is_running]
        if missing:
            loaded = await summarise_traces(self.source.log, missing, self.source.in_flight())
            summaries |= {summary.trace_id: summary for summary in loaded}
            await self._load_excerpts(missing)
        self._summaries = summaries
        self._is_shown = True
        if cursor == was_at or self.table.cursor_key != was_at:
            cursor = None  # The user's own moves come first.
        self.table.show(ids, lambda row: self._cells(ids[row], summaries.get(ids[row])), cursor)
        self._count.show(self._counts(len(ids)))

    async def _first_matches(self, trace_ids: Sequence[str]) -> list[Record]:
        if self._listing is None or not self.is_filtered:
            return []
        seqs = self._listing.first_matches
        return await records_at(self.source.log, [seqs[one] for one in trace_ids if one in seqs])

    async def _load_excerpts(self, trace_ids: Sequence[str]) -> None:
        if not queries_of(self.condition):
            return
        records = await self._first_matches([one for one in trace_ids if one not in self._excerpts])
        found = await excerpts_of_matches(self.source.log, records, self.condition)
        self._excerpts |= {record.trace_id or "": found[record.id] for record in records}

    def _counts(self, count: int) -> Line:
        listing = self._listing
        if listing is None:
            return [("counting…", "muted")]
        if not count:
            return [("No trace matches. Esc clears the filter.", "warning")]
        items: list[Span] = [(plural(count, "trace"), "plain")]
        if judged := listing.passed + listing.failed:
            items.append((f"{listing.passed:,} of {plural(judged, 'run')} passed", "muted"))
        if searches_words(self.condition):
            items.append(RESENT_HINT)
        return separated(items, (" · ", "faint"))

    def _cells(self, trace_id: str, trace: TraceSummary | None) -> list[Cell]:
        if trace is None:
            return [("…" if column.title == "run" else "", "muted") for column in _COLUMNS]
        width = self.table.flexible_width
        title = trace_cells.row_title(trace, width)
        return [
            cells.moment(trace.started_us),
            (trace.source, "muted"),
            (trace_id[:8], "muted"),
            list(with_match(title, self._excerpts.get(trace_id, ()), width)),
            trace_cells.state(trace),
            (format_count(trace.steps), "muted"),
            (trace_cells.duration(trace), "plain"),
            (trace_cells.tokens(trace) or cells.UNKNOWN[0], "muted"),
            (trace_cells.cost(trace) or cells.UNKNOWN[0], "muted"),
        ]
