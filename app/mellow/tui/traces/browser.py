"""The parts of the Traces tab, the ways between them, and keeping them up to date."""

import asyncio
import re
from contextlib import suppress
from typing import Literal

from textual.app import ComposeResult
from textual.containers import Container
from textual.widget import Widget

from mellow.analysis.traces import NoSuchTrace, Trace, find_trace, load_trace
from mellow.base.errors import UsageError
from mellow.base.records import Record
from mellow.capture.events import Abandoned, Placed, Recorded, Started
from mellow.store.filters import EVERYTHING, Filter
from mellow.store.read.traces import NEWEST_FIRST, TRACE_SORT_EXPRESSIONS
from mellow.store.schema import Order
from mellow.tui import welcome
from mellow.tui.detail_pane import DetailPane
from mellow.tui.filtered_pane import FilteredPane, order_name
from mellow.tui.insights.filter_bar import FilterBar
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import TALL_SCREEN, DashboardSource, async_action
from mellow.tui.traces.context_view import ContextView
from mellow.tui.traces.trace_diff import TraceDiff
from mellow.tui.traces.trace_list import TraceList
from mellow.tui.traces.waterfall import Waterfall
from mellow_widgets.table import Table
from mellow_widgets.viewer import Viewer

Level = Literal["list", "tree", "detail", "diff", "context"]

_REFRESH_SECONDS = 0.25
_WIDE = 130
_SURELY_AN_ID = re.compile(r"[0-9a-f]{6,32}|#\d+|last", re.IGNORECASE)


class TraceBrowser(FilteredPane):
    """Leads from the list of traces to one's tree, and from there to a step, a diff or a chart."""

    ERRORS = f"({FilteredPane.ERRORS} OR passed:false)"
    SORT_KEYS = tuple(TRACE_SORT_EXPRESSIONS)
    DEFAULT_CSS = """
    TraceBrowser > TraceList { height: 1fr; }
    TraceBrowser > #trace { height: 2fr; }
    TraceBrowser.-tall > TraceList { border-bottom: solid $foreground 22%; }
    TraceBrowser.-tall.-open > TraceList { height: 8; }
    TraceBrowser Waterfall { height: 2fr; }
    TraceBrowser DetailPane:focus-within { height: 4fr; }
    TraceBrowser.-wide > #trace { layout: horizontal; }
    TraceBrowser.-wide Waterfall { width: 3fr; height: 1fr; }
    TraceBrowser.-wide DetailPane { width: 2fr; border-left: solid $foreground 22%; }
    TraceBrowser.-wide DetailPane:focus-within {
        width: 4fr; height: 1fr; border-left: solid $primary;
    }
    TraceBrowser > #none { height: 1fr; padding: 1 0 0 3; }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.list = TraceList(source, gate).add_class("zoomable")
        self.waterfall = Waterfall(source, gate).add_class("zoomable")
        self.detail = DetailPane(source, gate).add_class("zoomable")
        self._diff = TraceDiff().add_class("zoomable")
        self._context_view = ContextView(source, gate).add_class("zoomable")
        self._trace_area = Container(self.waterfall, self.detail, id="trace")
        self._empty_text = Viewer(id="none")
        self._empty_text.lines = welcome.no_traces()
        self._level: Level = "list"
        self._trace_id: str | None = None
        self._is_stale = asyncio.Event()
        self._has_log_changed = True
        self._opens_a_lone_trace = source.holds_runs

    @property
    def order(self) -> Order:
        return self.list.order

    def compose(self) -> ComposeResult:
        yield from (self.filter_bar, self.list, self._trace_area)
        yield from (self._diff, self._context_view, self._empty_text)

    def on_mount(self) -> None:
        self._arrange()
        self.spawn(self._listen)

    def activate(self) -> None:
        self._go_to_level(self._level)
        self.start_action(self._refresh_while_shown, "refreshing")

    async def open_trace(self, trace_id: str, at: str | None = None) -> None:
        """Opens a trace's waterfall, with the cursor on the record whose id is `at`."""
        if self.list.is_filtered and trace_id not in self.list.table.keys:
            self.filter_bar.set_text("")
            await self.list.load(EVERYTHING, self.order, trace_id)
        self._trace_id = trace_id
        self._level = "tree"
        self._is_stale.set()
        await self._load_trace(at)

    def sort_by(self, order: Order) -> None:
        self.start_action(lambda: self._list_anew(self.list.condition, order), "listing")

    def on_filter_bar_done(self, event: FilterBar.Done) -> None:
        condition = event.condition
        if condition is None:
            self._go_to_level(self._level)
        else:
            self.start_action(lambda: self._filter_or_look_up(condition), "listing")

    def on_resize(self) -> None:
        self._arrange()

    def on_descendant_focus(self) -> None:
        # Tab and the mouse move the focus too.
        for level, widget in self._widgets_by_level().items():
            if widget.has_focus and level != self._level:
                self._level = level
                self._arrange()

    def on_table_moved(self, event: Table.Moved) -> None:
        if event.table is self.list.table:
            self._trace_id = self.list.table.cursor_key
            self._is_stale.set()
        else:
            self._show_step()

    def on_table_chosen(self) -> None:
        self.action_open()

    def action_filter(self) -> None:
        self.filter_bar.display = True
        super().action_filter()

    @async_action
    async def action_open(self) -> None:
        if self._level == "list" and self._trace_id:
            await self._load_trace()
            self._go_to_level("tree")
        elif not self.open_if_held(self._record()):
            self._go_to_level("detail")

    def action_back(self) -> None:
        self._go_to_level("list" if self._level == "tree" else "tree")

    async def _trace(self) -> Trace:
        return await load_trace(self.source.log, self._trace_id or "", self.source.in_flight())

    def _record(self) -> Record:
        """The record under the cursor."""
        if self._level == "context":
            if self._context_view.record is None:
                raise UsageError("Move to a row that stands for one part, or for one call.")
            return self._context_view.record
        step = self.waterfall.step
        if step is None:
            raise UsageError("This trace has no steps in the log.")
        return step.record_to_open

    def _widgets_by_level(self) -> dict[Level, Widget]:
        return {
            "list": self.list.table,
            "tree": self.waterfall.table,
            "detail": self.detail.viewer,
            "diff": self._diff,
            "context": self._context_view.viewer,
        }

    def _go_to_level(self, level: Level) -> None:
        self._level = level
        self._arrange()
        if self._empty_text.display:
            self.give_focus(self._empty_text)
        else:
            self.give_focus(self._widgets_by_level()[level])

    def _arrange(self) -> None:
        level = self._level
        is_tall = self.app.size.height >= TALL_SCREEN
        is_wide = self.app.size.width >= _WIDE
        is_open = level in ("tree", "detail")
        is_empty = not self._trace_id and not self.list.is_filtered
        self.set_class(is_tall, "-tall").set_class(is_wide, "-wide").set_class(is_open, "-open")
        self._empty_text.display = is_empty
        self.list.display = not is_empty and (level == "list" or (is_tall and is_open))
        self.filter_bar.display = self.list.display or self.filter_bar.has_focus_within
        self._trace_area.display = bool(self._trace_id) and (
            is_open or (is_tall and level == "list")
        )
        self.waterfall.display = level != "detail" or is_tall or is_wide
        needs_room = self.waterfall.has_overlay and not is_tall and not is_wide
        self.detail.display = is_open and not (level == "tree" and needs_room)
        self._diff.display = level == "diff"
        self._context_view.display = level == "context"
        self._show_step()
        self.refresh_bindings()

    def _show_step(self) -> None:
        step = self.waterfall.step
        if step and self.detail.display:
            self.detail.show(step.record_to_open, None, self.list.condition)

    async def _filter_or_look_up(self, condition: Filter) -> None:
        """Applies a filter. One word that is a trace's or a record's id opens that trace."""
        text = self.filter_bar.text
        self._go_to_level("list")
        if _SURELY_AN_ID.fullmatch(text) and await self._look_up(text):
            return
        await self._list_anew(condition, self.order)
        if not self._trace_id and text.isalnum():
            await self._look_up(text)

    async def _look_up(self, reference: str) -> bool:
        try:
            trace_id = await find_trace(self.source.log, reference, self.source.in_flight())
        except NoSuchTrace:
            return False
        self.filter_bar.set_text("")
        await self.list.load(EVERYTHING, self.order, trace_id)
        await self.open_trace(trace_id)
        self._go_to_level("tree")
        return True

    async def _list_anew(self, condition: Filter, order: Order) -> None:
        # Clearing a filter keeps the cursor on the trace that the filter found.
        is_cleared = self.list.is_filtered and condition == EVERYTHING
        await self.list.load(condition, order, self._trace_id if is_cleared else None)
        self._trace_id = self.list.table.cursor_key
        mode = "" if order == NEWEST_FIRST else f" {order_name(order)} "
        self.filter_bar.show_mode([(mode, "accent")])
        self.waterfall.trace = None
        self._go_to_level("list")
        self._is_stale.set()

    async def _listen(self) -> None:
        core = self.source.core
        if core is None:
            return
        with core.bus.subscribe(Started, Placed, Recorded, Abandoned, limit=1) as changes:
            async for _ in changes.batches(_REFRESH_SECONDS):
                self._has_log_changed = True
                self._is_stale.set()

    async def _refresh_while_shown(self) -> None:
        """Reloads the list and the open trace on each change, while the tab is in front."""
        while self.display:
            self._is_stale.clear()
            has_log_changed, self._has_log_changed = self._has_log_changed, False
            await self.list.catch_up(self._trace_id, has_log_changed=has_log_changed)
            had_trace = bool(self._trace_id)
            if self._level == "list":
                self._trace_id = self.list.table.cursor_key
            if self._opens_a_lone_trace and len(self.list.table.keys) == 1:
                self._level = "tree"
            self._opens_a_lone_trace = False
            if had_trace != bool(self._trace_id) and self.display:
                self._arrange()
                if not self.filter_bar.has_focus_within:
                    self._go_to_level(self._level)
            if self._trace_area.display:
                await self._load_trace()
            release_keys()
            if self.list.is_due_for_listing:
                continue
            # The bar of a step in flight grows even when no event comes.
            with suppress(TimeoutError):
                async with asyncio.timeout(1 if self.list.needs_polling else None):
                    await self._is_stale.wait()

    async def _load_trace(self, at: str | None = None) -> None:
        trace_id = self._trace_id
        if not trace_id:
            return
        trace = await self._trace()
        shown = self.waterfall.trace
        if at is None and (shown is None or shown.summary.trace_id != trace_id):
            match = await self.list.first_match(trace_id)
            at = match.id if match else None
        if trace_id != self._trace_id:  # The user moved on while it loaded.
            return
        had_overlay = self.waterfall.has_overlay
        self.waterfall.show(trace, at)
        if had_overlay != self.waterfall.has_overlay:
            self._arrange()
        self._show_step()
