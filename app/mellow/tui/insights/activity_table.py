"""The table of records. It follows the bus, and holds a window of the log in memory."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module

from textual.app import ComposeResult
from textual.message import Message

from mellow.base.errors import MellowError
from mellow.base.records import Record
from mellow.base.text import Line, Span, one_line
from mellow.base.units import SECOND, now
from mellow.capture.events import Abandoned, Event, Recorded, Started, Streamed, Subscription
from mellow.store.filters import EVERYTHING, Filter
from mellow.store.read.reader import LogReader
from mellow.store.read.recency import Recency
from mellow.store.schema import BY_TIME, Order
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import FLOODED_TICK_SECONDS, TICK_SECONDS, DashboardSource, Pane
from mellow.views import cells
from mellow.views.matches import excerpts_of_matches, with_match
from mellow_widgets.painting import clipped, width_of
from mellow_widgets.table import Cell, Column, Table

PAGE_SIZE = 100
_MAX_ROWS = 6 * PAGE_SIZE

_WIDE = 120
_KIND = Column("kind/model", 10, wide_width=16, sort_key="kind")
_COLUMNS = {
    "time": Column("time", 8, sort_key="time"),
    "kind": _KIND,
    "source": Column("source", 8, min_table_width=100, sort_key="source"),
    "cloud": Column("", 1, max_table_width=_WIDE),
    "where": Column("where", 6, min_table_width=_WIDE),
    "destination": Column("destination", 15, min_table_width=150, sort_key="destination"),
    "summary": Column("question → answer"),
    "finding": Column("", 1),
    "status": Column("status", 9, sort_key="status"),
    "took": Column("took", 7, min_table_width=48, is_numeric=True, sort_key="duration"),
    "tokens": Column("tokens", 10, min_table_width=96, is_numeric=True, sort_key="tokens"),
    "cost": Column("cost", 8, min_table_width=136, is_numeric=True, sort_key="cost"),
}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_SPIN_SECONDS = 0.25
_INSTANT_SECONDS = 0.03
_QUICK_SECONDS = 0.25
_MARK_SECONDS = 0.3
_STREAM_TAIL = 2000


class Window:
    """The part of the log that the table holds in memory, with the calls in flight merged in.

    Call one method at a time. A new filter or order needs a new window.
    """

    def __init__(
        self,
        log: LogReader,
        in_flight: Callable[[], list[Record]],
        condition: Filter = EVERYTHING,
        order: Order = BY_TIME,
    ) -> None:
        self.condition = condition
        self.order = order
        self.has_start = self.has_end = False
        """Whether the first and the last matching record are among the rows."""
        self.arrivals = 0
        """How many matching records have come since the rows were loaded."""
        self.rows: list[Record] = []
        self._log = log
        self._in_flight = in_flight
        self._seen_in_flight: set[str] = set()
        self._stored: list[Record] = []
        self._anchor_seq = self._seen_seq = 0

    async def load(self, *, around: Record | None = None, at_end: bool = False) -> None:
        """Loads a page at the start or the end, or a page on each side of a record."""
        in_flight = self._in_flight()
        self._anchor_seq = await self._log.anchor_seq()
        self._seen_seq = await self._log.head_seq()
        if around:
            before = await self._page(backwards=True, beyond=around)
            last_before = before[-1] if before else None
            after = await self._page(backwards=False, beyond=last_before)
            self._stored = before + after
            self.has_start = len(before) < PAGE_SIZE
            self.has_end = len(after) < PAGE_SIZE
        else:
            self._stored = await self._page(backwards=at_end, beyond=None)
            is_all = len(self._stored) < PAGE_SIZE
            self.has_start = is_all or not at_end
            self.has_end = is_all or at_end
        await self._merge(in_flight)

    async def extend(self, *, backwards: bool) -> None:
        """Loads one more page at one end, and drops rows at the other if there are too many."""
        edge = None
        if self._stored:
            edge = self._stored[0] if backwards else self._stored[-1]
        more = await self._page(backwards=backwards, beyond=edge)
        if backwards:
            self._stored = more + self._stored
            self.has_start = len(more) < PAGE_SIZE
        else:
            self._stored = self._stored + more
            self.has_end = len(more) < PAGE_SIZE
        self._trim(keep_end=not backwards)
        await self._merge(self._in_flight())

    def count_arrivals_from_now(self) -> None:
        self.arrivals = 0
        self._seen_in_flight = {record.id for record in self.rows if record.outcome is None}

    async def was_pruned(self) -> bool:
        """Whether records were deleted from the log since the rows were loaded."""
        return await self._log.anchor_seq() != self._anchor_seq

    async def catch_up(self, *, following: bool) -> None:
        """Adds the records that were appended to the log since the last call."""
        # Read this first: a call that has left the list is in the log by then, so no row flickers.
        in_flight = self._in_flight()
        seen = self._seen_seq
        head = await self._log.head_seq()
        if head - seen > _MAX_ROWS and following:
            await self.load(at_end=True)
            return
        for after in range(seen, head, _MAX_ROWS):
            up_to = min(head, after + _MAX_ROWS)
            self._add(await self._log.appended(self.condition, after=after, up_to=up_to), following)
            self._seen_seq = up_to
        await self._merge(in_flight)

    def _add(self, new: list[Record], following: bool) -> None:
        self.arrivals += sum(record.id not in self._seen_in_flight for record in new)
        # Under any other order the rows hold still, and the arrivals are only counted.
        if self.order != BY_TIME or not new:
            return
        known = {record.id for record in self._stored}
        added = [record for record in new if record.id not in known and self._covers(record)]
        self._stored = sorted(self._stored + added, key=_time_key)
        self._trim(keep_end=following)

    def _covers(self, record: Record) -> bool:
        """Whether the record's time falls inside the window."""
        if not self._stored:
            return True
        is_after_start = self.has_start or _time_key(record) > _time_key(self._stored[0])
        return is_after_start and (self.has_end or _time_key(record) < _time_key(self._stored[-1]))

    def _trim(self, *, keep_end: bool) -> None:
        if len(self._stored) > _MAX_ROWS:
            if keep_end:
                self._stored = self._stored[-_MAX_ROWS:]
                self.has_start = False
            else:
                self._stored = self._stored[:_MAX_ROWS]
                self.has_end = False

    async def _merge(self, in_flight: list[Record]) -> None:
        """Sets `rows` to the stored records and the matching calls in flight."""
        if self.order != BY_TIME:
            self.rows = self._stored
            return
        known = {record.id for record in self._stored}
        in_flight = [
            record for record in in_flight if record.id not in known and self._covers(record)
        ]
        self.rows = sorted(
            self._stored + await self._log.matching(self.condition, in_flight), key=_time_key
        )

    async def _page(self, *, backwards: bool, beyond: Record | None) -> list[Record]:
        return await self._log.page(
            self.condition, limit=PAGE_SIZE, backwards=backwards, beyond=beyond, order=self.order
        )


def _time_key(record: Record) -> tuple[int, int]:
    return record.started_us, record.seq or 0


class ActivityTable(Pane):
    """The table of Insights. It loads pages as the cursor moves, and adds new records live."""

    DEFAULT_CSS = "ActivityTable Table { height: 1fr; }"

    class Changed(Message):
        """The rows, the cursor or the text of a call in flight changed."""

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.table = Table(list(_COLUMNS.values()))
        self.window = Window(source.log, source.in_flight)
        self.rows: Sequence[Record] = ()
        self.marks: dict[str, Record] = {}
        self.streamed: dict[str, Streamed] = {}
        self.is_following = True
        """The cursor stays on the newest row until the user moves it."""
        self.is_loading = True
        self.is_delayed = False
        """The rows are taking long enough to load that the user should be told."""
        self.is_searching = False
        """They are taking so long that the old rows have been cleared."""
        self.table.marked = self.marks
        self._needs_update = asyncio.Event()
        self._with_findings: set[str] = set()
        self._rows_changed = asyncio.Event()
        self._excerpts: dict[str, Line] = {}
        self._needs_excerpts = asyncio.Event()
        self._shown_as_held: set[str] = set()

    @property
    def current(self) -> Record | None:
        if not self.rows:
            return None
        return self.rows[self.table.cursor]

    def compose(self) -> ComposeResult:
        yield self.table

    def on_mount(self) -> None:
        self._spinner = self.set_interval(_SPIN_SECONDS, self._spin, pause=True)
        core = self.source.core
        if core:
            self.run_worker(
                self._listen(core.bus.subscribe(Started, Streamed, Recorded, Abandoned))
            )
        self.load()
        self.spawn(self._excerpt_matches)
        self.call_after_refresh(self.spawn, self._mark_findings)

    def load(
        self,
        condition: Filter | None = None,
        order: Order | None = None,
        *,
        around: Record | None = None,
        at_end: bool | None = None,
    ) -> None:
        """Reloads the rows. A filter or order that is not given stays as it is.

        By default it goes to the newest rows, or to the first if the order is not by time.
        """
        old = self.window
        if condition is None:
            condition = old.condition
        order = order or old.order
        if at_end is None:
            at_end = order == BY_TIME
        window = Window(self.source.log, self.source.in_flight, condition, order)
        self.window = window
        self._excerpts = {}
        self.table.sorted_by = ("" if order == BY_TIME else order.by, order.descending)
        self.is_following = order == BY_TIME and at_end and not around
        self.is_loading = True
        self.start_action(lambda: self._maintain_window(window, around, at_end), "rows")

    def go_to(self, record: Record) -> bool:
        """Moves the cursor to the record. Returns False if it is not among the loaded rows."""
        if record.id not in self.table.keys:
            return False
        self.table.action_move(self.table.keys.index(record.id) - self.table.cursor)
        return True

    def toggle_mark(self) -> None:
        record = self.current
        if record and record.id in self.marks:
            del self.marks[record.id]
        elif record:
            self.marks[record.id] = record
        self.table.action_move(1)

    def stop_following(self) -> None:
        if self.is_following:
            self.is_following = False
            self.window.count_arrivals_from_now()
            self.post_message(self.Changed())

    def on_table_moved(self, event: Table.Moved) -> None:
        if event.jumped_to_end is None:
            self.stop_following()
            self._needs_update.set()
            self.post_message(self.Changed())
        else:
            self.load(at_end=event.jumped_to_end)

    async def _listen(self, events: Subscription[Event]) -> None:
        with events:
            async for batch in events.batches(TICK_SECONDS, FLOODED_TICK_SECONDS):
                self.streamed |= {
                    event.id: event for event in batch.events if isinstance(event, Streamed)
                }
                self._needs_update.set()

    async def _maintain_window(self, window: Window, around: Record | None, at_end: bool) -> None:
        """Loads the window and keeps it up to date. No other task changes it."""
        loop = asyncio.get_running_loop()
        delayed = loop.call_later(_INSTANT_SECONDS, self._show_delay)
        slow = loop.call_later(_QUICK_SECONDS, self._show_searching)
        try:
            await window.load(around=around, at_end=at_end)
        finally:
            delayed.cancel()
            slow.cancel()
            if window is self.window:
                self.is_loading = self.is_delayed = self.is_searching = False
                self._show(_initial_row(window, around, at_end))
        release_keys()
        while True:
            await self._needs_update.wait()
            self._needs_update.clear()
            if await window.was_pruned():
                self.marks.clear()
                if self.is_following:
                    self.load(around=None)
                else:
                    self.load(around=self.current)
                return
            if self.table.cursor < PAGE_SIZE // 2 and not window.has_start:
                await window.extend(backwards=True)
            elif len(self.rows) - self.table.cursor < PAGE_SIZE // 2 and not window.has_end:
                await window.extend(backwards=False)
            await window.catch_up(following=self.is_following)
            self._show()

    async def _mark_findings(self) -> None:
        """Keeps the marks up to date that show which rows near the cursor have findings."""
        await self._rows_changed.wait()
        # The rules are slow to import, and the first keys should not wait for them.
        module = await asyncio.to_thread(import_module, "mellow.analysis.findings")
        marks = module.FindingMarks(self.source.log)
        while True:
            await self._rows_changed.wait()
            self._rows_changed.clear()
            with suppress(MellowError):  # A record may be pruned as it is read.
                found = await marks.among(self._rows_in_reach)
                if found != self._with_findings:
                    self._with_findings = found
                    self.table.refresh()
            await asyncio.sleep(_MARK_SECONDS)

    def _spin(self) -> None:
        self.table.refresh()
        if self.held_ids != self._shown_as_held:
            self._shown_as_held = self.held_ids
            self.post_message(self.Changed())

    def _show_delay(self) -> None:
        self.is_delayed = True
        self.post_message(self.Changed())

    def _show_searching(self) -> None:
        """Clears the old rows during a slow load, or a key could act on an excluded one."""
        self.is_searching = True
        self._show()
        release_keys()

    def _show(self, cursor: Record | None = None) -> None:
        rows = self.window.rows
        self.rows = rows
        if self.is_following and rows:
            # Not simply the bottom row, which may be a span from a clock that runs fast.
            cursor = max(reversed(rows), key=Recency(now(), now()).rank)
        cursor_key = cursor.id if cursor else None
        self.table.show([row.id for row in rows], lambda i: self._cells(rows[i]), cursor_key)
        running_rows = {row.id for row in rows if not row.outcome}
        running = running_rows | {record.id for record in self.source.in_flight()}
        self.streamed = {key: text for key, text in self.streamed.items() if key in running}
        if rows:
            self._rows_changed.set()
            self._needs_excerpts.set()
        if running_rows:
            self._spinner.resume()
        else:
            self._spinner.pause()
        self.post_message(self.Changed())

    async def _excerpt_matches(self) -> None:
        """Finds what the filter's words matched in the rows near the cursor."""
        while True:
            await self._needs_excerpts.wait()
            self._needs_excerpts.clear()
            window = self.window
            new = [row for row in self._rows_in_reach if row.seq and row.id not in self._excerpts]
            with suppress(MellowError):  # A record may be pruned as it is read.
                found = await excerpts_of_matches(self.source.log, new, window.condition)
                if found and window is self.window:
                    kept = {row.id: self._excerpts.get(row.id) for row in self.rows}
                    self._excerpts = {key: one for key, one in kept.items() if one is not None}
                    self._excerpts |= found
                    self.table.refresh()

    @property
    def _rows_in_reach(self) -> Sequence[Record]:
        reach = self.app.size.height
        return self.rows[max(0, self.table.cursor - reach) : self.table.cursor + reach]

    def _cells(self, record: Record) -> list[Cell]:
        width = self.table.flexible_width
        words = cells.question_and_answer(record, width)
        status = cells.status(record)
        # A failure's status says so already.
        has_finding = record.id in self._with_findings and status[1] != "bad"
        shown: dict[str, Cell] = {
            "time": cells.clock(record),
            "cloud": ("↗" if record.locality == "cloud" else "", "warning"),
            "kind": cells.kind_or_model(record, _KIND.width_in(self.table.size.width)),
            "source": cells.source(record),
            "where": cells.locality(record),
            "destination": cells.destination(record),
            "summary": list(with_match(words, self._excerpts.get(record.id, ()), width)),
            "finding": cells.FINDING if has_finding else ("", "plain"),
            "status": status,
            "took": cells.duration(record),
            "tokens": cells.tokens(record),
            "cost": cells.cost(record),
        }
        if record.outcome is None:
            elapsed = max(0, now() - record.started_us)
            frame = _SPINNER[int(elapsed / SECOND / _SPIN_SECONDS) % len(_SPINNER)]
            shown["status"] = (f"{frame} running", "accent")
            if record.id in self.held_ids:
                shown["status"] = cells.HELD
            shown["took"] = (f"{elapsed // SECOND} s", "muted")
            streamed = self.streamed.get(record.id)
            if streamed and (streamed.text or streamed.reasoning):
                shown["summary"] = _streaming_summary(record, streamed, width)
        return [shown[name] for name in _COLUMNS]


def _streaming_summary(record: Record, streamed: Streamed, width: int) -> list[Span]:
    """The start of the question, and as much of the end of the answer as fits."""
    asked: list[Span] = []
    if record.question:
        asked = [*clipped([(record.question, "muted")], width // 3), (" → ", "accent")]
    text = streamed.text or streamed.reasoning
    room = max(8, width - width_of(asked) - 1)
    tail = one_line(text[-_STREAM_TAIL:], _STREAM_TAIL + 1)
    if len(tail) > room:
        tail = f"…{tail[-room:]}"
    return [*asked, (tail, "plain")]


def _initial_row(window: Window, around: Record | None, at_end: bool) -> Record | None:
    """The row for the cursor after a load: `around`, the first row after it, or one end."""
    rows = window.rows
    if not rows:
        return None
    if around:
        same = (row for row in rows if row.id == around.id)
        later = (row for row in rows if row.started_us >= around.started_us)
        return next(same, None) or next(later, rows[-1])
    if at_end:
        return rows[-1]
    return rows[0]
