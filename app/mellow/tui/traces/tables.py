"""The Traces tab's tables: the recent traces, and two traces step by step."""

from collections.abc import Sequence

from mellow.analysis.diff.traces import TraceComparison, compare_traces, forked_from
from mellow.analysis.traces.recent import TraceSummary, recent_traces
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
    Column("source", 9, needs=100),
    Column("trace", 8, needs=120),
    Column("run"),
    Column("state", 10),
    Column("steps", 5, is_numeric=True),
    Column("took", 7, is_numeric=True),
    Column("tokens", 6, is_numeric=True),
    Column("cost", 8, needs=100, is_numeric=True),
)


class TraceList(Table):
    def __init__(self) -> None:
        super().__init__(_COLUMNS)

    def show_traces(self, traces: Sequence[TraceSummary], cursor: str | None = None) -> None:
        self.show([trace.trace_id for trace in traces], lambda row: _cells(traces[row]), cursor)


def _cells(trace: TraceSummary) -> list[Span]:
    return [
        cells.moment(trace.started_us),
        (trace.source, "muted"),
        (trace.trace_id[:8], "muted"),
        trace_cells.title(trace),
        trace_cells.state(trace),
        (format_count(trace.steps), "muted"),
        cells.UNKNOWN
        if trace.duration_us is None
        else (format_duration(trace.duration_us), "plain"),
        cells.UNKNOWN if trace.tokens is None else (trace_cells.tokens(trace), "muted"),
        cells.UNKNOWN if trace.cost is None else (trace_cells.cost(trace), "muted"),
    ]


class TraceDiff(Viewer):
    DEFAULT_CSS = "TraceDiff { height: 1fr; padding-left: 1; }"

    def __init__(self) -> None:
        super().__init__()
        self._comparison: TraceComparison | None = None
        self._is_unfolded = False

    async def compare(self, pane: Pane, trace_id: str) -> None:
        self._comparison = await _comparison_with(pane, trace_id)
        self.show(())
        self.on_resize()

    def toggle_fold(self) -> None:
        self._is_unfolded = not self._is_unfolded
        self.on_resize()

    def on_resize(self) -> None:
        if self._comparison:
            width = (self.size.width or self.app.size.width - 1) - 1
            self.update(trace_diff_lines(self._comparison, width, unfolded=self._is_unfolded))


async def _comparison_with(pane: Pane, trace_id: str) -> TraceComparison:
    """A fork is compared with its origin. For any other trace, the user picks the second."""
    log = pane.subject.log
    if (other := await forked_from(log, trace_id)) is None:
        options = [
            Option(one.trace_id, one.title, one.trace_id[:8], cells.moment(one.started_us)[0])
            for one in await recent_traces(log)
            if one.trace_id != trace_id
        ]
        if not options:
            raise UsageError("There is no other trace to compare this one with.")
        other = await pane.ask.pick("Compare with", options)
    return await compare_traces(log, other, trace_id)
