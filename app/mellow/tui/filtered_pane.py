"""What Insights and Traces share: a filter bar with its keys, and the ways to sort a table."""

from collections.abc import Collection
from typing import ClassVar

from mellow.store.schema import Order
from mellow.tui.insights.filter_bar import FilterBar
from mellow.tui.keygate import KeyGate
from mellow.tui.pane import DashboardSource, Pane, async_action
from mellow_widgets.dialogs import Option
from mellow_widgets.table import Table

_NUMBERS = ("duration", "tokens", "cost", "status", "steps", "failures")


class FilteredPane(Pane):
    """A tab whose table has a filter and an order. A subclass handles `FilterBar.Done`."""

    ERRORS: ClassVar[str] = "outcome:failed,truncated,interrupted,denied"
    """The term that shows only errors."""
    SORT_KEYS: ClassVar[Collection[str]] = ()

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.filter_bar = FilterBar(source, gate)

    @property
    def order(self) -> Order:
        raise NotImplementedError

    def sort_by(self, order: Order) -> None:
        raise NotImplementedError

    def action_filter(self) -> None:
        self.filter_bar.start_typing()

    def action_clear_filter(self) -> None:
        self.filter_bar.apply("")

    @async_action
    async def action_errors_only(self) -> None:
        from mellow.tui.insights.quick_filters import toggle_errors

        self.filter_bar.apply(toggle_errors(self.filter_bar.text, self.ERRORS))

    @async_action
    async def action_filter_by(self, key: str) -> None:
        from mellow.tui.insights.quick_filters import choose_value

        self.filter_bar.apply(await choose_value(self.ask, self.filter_bar.text, key))

    @async_action
    async def action_saved_filters(self) -> None:
        from mellow.tui.insights.quick_filters import choose_saved

        bar = self.filter_bar
        bar.apply(await choose_saved(self, bar.text, bar.history.recent()))

    @async_action
    async def action_sort(self) -> None:
        orders = [Order(by, by in _NUMBERS) for by in self.SORT_KEYS]
        orders += [Order(order.by, not order.descending) for order in orders]
        options = [Option(order, order_name(order)) for order in orders]
        self.sort_by(await self.ask.pick("Sort by", options))

    def on_table_title_clicked(self, event: Table.TitleClicked) -> None:
        """Sorts by that column, or turns the order round if it is sorted by it already."""
        by = event.sort_key
        if not by:
            self.show_status(f"The table sorts by {', '.join(self.SORT_KEYS)}.")
        elif by == self.order.by:
            self.sort_by(Order(by, not self.order.descending))
        else:
            self.sort_by(Order(by, by in _NUMBERS))


def order_name(order: Order) -> str:
    """Such as `tokens, largest first`."""
    if order.by == "time":
        ascending, descending = "oldest first", "newest first"
    elif order.by in _NUMBERS:
        ascending, descending = "smallest first", "largest first"
    else:
        ascending, descending = "A to Z", "Z to A"
    return f"{order.by}, {descending if order.descending else ascending}"
