"""The Insights tab's pane."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container

from mellow.base.errors import UsageError
from mellow.base.records import Record
from mellow.base.text import Line
from mellow.store.filters import EVERYTHING, parse_period
from mellow.store.schema import BY_TIME, SORT_EXPRESSIONS, Order
from mellow.tui import tabs
from mellow.tui.actions import bindings
from mellow.tui.detail_pane import DetailPane
from mellow.tui.filtered_pane import FilteredPane, order_name
from mellow.tui.insights.activity_table import ActivityTable
from mellow.tui.insights.empty_state import EmptyState
from mellow.tui.insights.filter_bar import FilterBar
from mellow.tui.insights.totals_bar import TotalsBar
from mellow.tui.keygate import KeyGate
from mellow.tui.pane import (
    TALL_SCREEN,
    DashboardSource,
    EditRequest,
    RequestPlace,
    ShowTrace,
    async_action,
)
from mellow.tui.request_options import find_request
from mellow.views.matches import queries_of

_WIDE = 130
_VERY_WIDE = 200
_NEEDS_A_ROW = (
    "trace",
    "export",
    "mark",
    "edit",
    "replay",
    "diff",
    "copy",
    "copy_to_file",
    "filter_by_cell",
    "step",
)


class Insights(FilteredPane):
    """Lays out the filter bar, the table and the detail, and passes each action to its part."""

    SCOPE = tabs.INSIGHTS.name
    WRITE_ACTIONS = ("edit", "replay", "export", "import_file")
    SORT_KEYS = tuple(SORT_EXPRESSIONS)
    BINDINGS: ClassVar[list[BindingType]] = bindings(SCOPE)
    DEFAULT_CSS = """
    Insights > Container { height: 1fr; }
    Insights.-beside > Container { layout: horizontal; }
    Insights.-beside ActivityTable { width: 3fr; }
    Insights.-beside DetailPane { width: 2fr; border-left: solid $foreground 22%; }
    Insights.-beside DetailPane:focus-within { width: 4fr; border-left: solid $primary; }
    Insights.-stacked DetailPane:focus-within { height: 3fr; }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.totals = TotalsBar(source, gate)
        self.activity = ActivityTable(source, gate).add_class("zoomable")
        self.detail = DetailPane(source, gate).add_class("zoomable")
        self.empty = EmptyState(source, gate)
        self.detail.display = False
        self._is_open = False
        self._had_rows = False

    @property
    def order(self) -> Order:
        return self.activity.window.order

    def sort_by(self, order: Order) -> None:
        self.activity.load(order=order)

    def compose(self) -> ComposeResult:
        yield self.filter_bar
        yield self.totals
        yield Container(self.activity, self.detail, self.empty)

    def on_mount(self) -> None:
        self.totals.count(EVERYTHING)

    def activate(self) -> None:
        if self.empty.display:
            self.give_focus(self.empty.viewer)
        elif self._is_open:
            self.give_focus(self.detail.viewer)
        else:
            self.give_focus(self.activity.table)

    def reveal(self, record: Record) -> None:
        """Goes to a record, and clears the filter so that it cannot hide the record."""
        self.filter_bar.set_text("")
        self.totals.count(EVERYTHING)
        self.activity.load(EVERYTHING, BY_TIME, around=record)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self.filter_bar.input.has_focus or self.is_blocked_by_read_only(action):
            return False
        is_open = self._is_open
        has_rows = bool(self.activity.rows)
        conditions = {
            "open": has_rows and not is_open,
            "why": has_rows or self.source.core is not None,
            "close": is_open,
            "filter": not is_open,
            "clear_filter": not is_open and bool(self.filter_bar.text),
            "turn_page": self.detail.display and self.detail.has_pages,
        }
        return conditions.get(action, has_rows or action not in _NEEDS_A_ROW)

    def on_filter_bar_done(self, event: FilterBar.Done) -> None:
        if event.condition is not None:
            self._is_open = False
            self.activity.load(event.condition)
            self.totals.count(event.condition)
        self._arrange()
        self.activate()

    def on_activity_table_changed(self) -> None:
        self._arrange()

    def on_resize(self) -> None:
        self._arrange()

    def on_table_chosen(self) -> None:
        self.action_open()

    def on_descendant_focus(self) -> None:
        if self.detail.has_focus_within or self.activity.has_focus_within:
            self._is_open = self.detail.has_focus_within
            self.refresh_bindings()

    def action_open(self) -> None:
        if self.open_if_held(self.activity.current):
            return
        self.activity.stop_following()
        self._is_open = True
        self._arrange()
        self.activate()

    def action_close(self) -> None:
        self._is_open = False
        self._arrange()
        self.activate()

    def action_turn_page(self, step: int) -> None:
        self.detail.turn_page(step)

    def action_unfold(self) -> None:
        self.detail.toggle_fold()

    @async_action
    async def action_edit(self) -> None:
        if self.open_if_held(self.activity.current):
            return
        row = self._finished_row()
        record = await find_request(self.source.log, row)
        place = self.detail.place if record == row else None
        queries = queries_of(self.activity.window.condition)
        # The editor opens on the question anyway. A match elsewhere would be out of sight.
        if (
            place is None
            and queries
            and queries[0].text.lower() not in (row.question or "").lower()
        ):
            place = RequestPlace(passage=queries[0].text)
        self.post_message(EditRequest(record, place=place))

    @async_action
    async def action_replay(self) -> None:
        record = await find_request(self.source.log, self._finished_row())
        self.post_message(EditRequest(record, send_at_once=True))

    @async_action
    async def action_trace(self) -> None:
        self.post_message(ShowTrace(self._row()))

    @async_action
    async def action_why(self) -> None:
        from mellow.analysis.findings import records_of_trace
        from mellow.tui.why import explain, explain_absence

        record = self.activity.current
        if record is None:
            await explain_absence(self, self.filter_bar.text)
            return
        records = list(await records_of_trace(self.source.log, record))
        if record.trace_id:
            in_flight = self.source.in_flight()
            records += [other for other in in_flight if other.trace_id == record.trace_id]
        await explain(self, records or [record], self.filter_bar.text)

    @async_action
    async def action_diff(self) -> None:
        from mellow.tui.insights.commands import comparison_page

        record = self._finished_row()
        marked = list(self.activity.marks.values())
        page = await comparison_page(self, record, marked)
        self.action_open()
        self.detail.show_comparison(page)

    @async_action
    async def action_copy(self, to_file: bool = False) -> None:
        from mellow.tui.copying import choose_and_copy, draft_to_copy

        entry = await self.source.log.entry(self._finished_row())
        await choose_and_copy(self, draft_to_copy(self, entry), entry, to_file=to_file)

    def action_copy_to_file(self) -> None:
        self.action_copy(to_file=True)

    @async_action
    async def action_step(self, backwards: bool) -> None:
        record = await self.source.log.next_in_workflow(self._finished_row(), backwards=backwards)
        if record is None:
            self.show_status(
                f"This is the {'first' if backwards else 'last'} record of its workflow."
            )
        elif not self.activity.go_to(record):
            self.reveal(record)

    @async_action
    async def action_filter_by_cell(self) -> None:
        from mellow.tui.insights.quick_filters import choose_cell

        self.filter_bar.apply(await choose_cell(self.ask, self.filter_bar.text, self._row()))

    def action_follow(self) -> None:
        if self.activity.is_following:
            self.activity.stop_following()
        else:
            self.activity.load(order=BY_TIME)

    @async_action
    async def action_jump_to_time(self) -> None:
        typed = await self.ask.text(
            "Jump to a time", "Such as 14:30, 2h, yesterday or 2027-01-31 9:00."
        )
        try:
            moment, _ = parse_period(typed)
        except ValueError as error:
            raise UsageError(str(error)) from None
        # Only the time of this stand-in is used.
        self.activity.load(order=BY_TIME, around=Record("", moment, "system", "system", ""))

    def action_mark(self) -> None:
        self.activity.toggle_mark()

    def action_unmark_all(self) -> None:
        self.activity.marks.clear()
        self.activity.table.action_move(0)

    @async_action
    async def action_export(self) -> None:
        from mellow.tui.insights.commands import export_rows

        await export_rows(self, self.filter_bar.text, list(self.activity.marks.values()))

    @async_action
    async def action_verify(self) -> None:
        from mellow.tui.insights.commands import verify

        await verify(self)

    @async_action
    async def action_import_file(self) -> None:
        from mellow.tui.insights.commands import import_rows

        await import_rows(self)

    def _row(self) -> Record:
        record = self.activity.current
        if record is None:
            raise UsageError("There is no row to act on.")
        return record

    def _finished_row(self) -> Record:
        record = self._row()
        if record.id in self.held_ids:
            raise UsageError("A breakpoint holds this call. Enter opens it.")
        if record.outcome is None:
            raise UsageError("This is still in flight. Its content is here once it has ended.")
        return record

    def _arrange(self) -> None:
        """Shows, hides and places the parts, for the screen's size and the current row."""
        activity = self.activity
        record = self.activity.current
        had_focus = self.has_focus_within and not self.filter_bar.has_focus_within
        was_empty = self.empty.display
        width, height = self.app.size
        # A table needs its width more than its height, so the detail goes below it if it can.
        is_tall = height >= TALL_SCREEN
        is_beside = width >= _VERY_WIDE or (width >= _WIDE and not is_tall)
        shows_both = is_beside or is_tall
        self.set_class(is_beside, "-beside")
        self.set_class(shows_both and not is_beside, "-stacked")
        if record:
            self.empty.hide()
        elif activity.is_searching or not activity.is_loading:
            self.empty.explain(self.filter_bar.text, is_searching=activity.is_searching)
        self._is_open = self._is_open and record is not None
        self.detail.display = record is not None and (shows_both or self._is_open)
        activity.display = not self.empty.display and (shows_both or not self._is_open)
        self.totals.display = record is not None or bool(self.filter_bar.text)
        if record and self.detail.display:
            had_pages = self.detail.has_pages
            self.detail.show(record, activity.streamed.get(record.id), activity.window.condition)
            if had_pages != self.detail.has_pages:
                self.refresh_bindings()
        if record:
            self.filter_bar.show_mode(self._mode())
        else:
            self.filter_bar.show_mode(())
        if self._had_rows != bool(activity.rows):
            self._had_rows = bool(activity.rows)
            self.refresh_bindings()
        if was_empty != self.empty.display and had_focus:
            self.activate()

    def _mode(self) -> Line:
        """The table's state, for the filter bar: marks, order, and following or new rows."""
        activity = self.activity
        window = self.activity.window
        if activity.is_delayed:
            work = "searching" if window.order == BY_TIME else f"sorting by {window.order.by}"
            return [(f" {work}… ", "accent")]
        words = []
        if activity.marks:
            words.append(f"● {len(activity.marks)} marked")
        if window.order != BY_TIME:
            words.append(order_name(window.order))
        if activity.is_following and self.source.core:
            words.append("following")
        elif not activity.is_following and window.arrivals:
            words.append(f"{window.arrivals:,} new, f follows")
        return [(f" {' · '.join(words)} ", "accent")]
