"""Two traces, compared step by step in the Traces tab."""

from mellow.analysis.diff import TraceComparison, compare_traces, forked_from
from mellow.analysis.traces import recent_traces
from mellow.base.errors import UsageError
from mellow.tui.pane import Pane
from mellow.views import cells
from mellow.views.trace_diff import trace_diff_lines
from mellow_widgets.dialogs import Option
from mellow_widgets.viewer import Viewer


class TraceDiff(Viewer):
    """Two traces, compared step by step."""

    DEFAULT_CSS = "TraceDiff { height: 1fr; padding-left: 1; }"

    def __init__(self) -> None:
        super().__init__()
        self._comparison: TraceComparison | None = None
        self._is_unfolded = False

    async def compare(self, pane: Pane, trace_id: str) -> None:
        self.show_comparison(await _choose_comparison(pane, trace_id))

    def show_comparison(self, comparison: TraceComparison) -> None:
        self._comparison = comparison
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
