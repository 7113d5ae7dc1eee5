"""The Traces tab's tables: the recent traces, and two traces step by step."""

from collections.abc import Sequence

from mellow.analysis.diff import TraceComparison, compare_traces, forked_from
from mellow.analysis.traces import TraceSummary, recent_traces
from mellow.base.errors import UsageError
from mellow.base.text import Span
from mellow.base.units import format_count, format_duration
from mellow.tui.pane import Pane
from mellow.views import cells, trace_cells
from mellow.views.trace_diff import trace_diff_lines
from mellow_widgets.dialogs import Option
from mellow_widgets.table import Column, Table
from mellow_widgets.viewer import Viewer

_COLUMNS = (
    Column("time", 8),
    Column("source", 9, min_table_width=100),
    Column("trace", 8, min_table_width=120),
    Column("run"),
    Column("state", 10),
    Column("steps", 5, is_numeric=True),
    Column("took", 7, is_numeric=True),
    Column("tokens", 6, is_numeric=True),
    Column("cost", 8, min_table_width=100, is_numeric=True),
)


class TraceList(Table):
    """The table of recent traces."""

    def __init__(self) -> None:
        super().__init__(_COLUMNS)

    def show_traces(self, traces: Sequence[TraceSummary], cursor: str | None = None) -> None:
        self.show([trace.trace_id for trace in traces], lambda row: _cells(traces[row]), cursor)


def _cells(trace: TraceSummary) -> list[Span]:
    duration = tokens = cost = cells.UNKNOWN
    if trace.duration_us is not None:
        duration = (format_duration(trace.duration_us), "plain")
    if trace.tokens is not None:
        tokens = (trace_cells.tokens(trace), "muted")
    if trace.cost is not None:
        cost = (trace_cells.cost(trace), "muted")
    return [
        cells.moment(trace.started_us),
        (trace.source, "muted"),
        (trace.trace_id[:8], "muted"),
        trace_cells.title(trace),
        trace_cells.state(trace),
        (format_count(trace.steps), "muted"),
        duration,
        tokens,
        cost,
    ]


class TraceDiff(Viewer):
    """Two traces, compared step by step."""

    DEFAULT_CSS = "TraceDiff { height: 1fr; padding-left: 1; }"

    def __init__(self) -> None:
        super().__init__()
        self._comparison: TraceComparison | None = None
        self._is_unfolded = False

    async def compare(self, pane: Pane, trace_id: str) -> None:
        self._comparison = await _choose_comparison(pane, trace_id)
        self.show(())
        self.on_resize()

    def toggle_fold(self) -> None:
        self._is_unfolded = not self._is_unfolded
        self.on_resize()

    def on_resize(self) -> None:
        if self._comparison:
            width = (self.size.width or self.app.size.width - 1) - 1
            self.update(trace_diff_lines(self._comparison, width, unfolded=self._is_unfolded))


async def _choose_comparison(pane: Pane, trace_id: str) -> TraceComparison:
    """Compares a fork with its origin, or any other trace with one that the user picks."""
    log = pane.source.log
    other = await forked_from(log, trace_id)
    if other is None:
        options = [
            Option(
                trace.trace_id, trace.title, trace.trace_id[:8], cells.moment(trace.started_us)[0]
            )
            for trace in await recent_traces(log)
            if trace.trace_id != trace_id
        ]
        if not options:
            raise UsageError("There is no other trace to compare this one with.")
        other = await pane.ask.pick("Compare with", options)
    return await compare_traces(log, other, trace_id)
