"""A trace's context from call to call, in the tree viewer."""

from mellow.analysis.context import TraceContext, trace_context
from mellow.analysis.traces import Trace
from mellow.base.records import Record
from mellow.tui.reader import Reader
from mellow.views.context import trace_tree


class ContextView(Reader):
    """Shows each conversation's chart, and the parts that cost most."""

    _trace_context: TraceContext | None = None

    @property
    def record(self) -> Record | None:
        """The model call that first sent the part under the cursor."""
        subjects = [node.subject for node in self.viewer.nodes_at_cursor]
        return next((subject for subject in subjects if isinstance(subject, Record)), None)

    async def show_trace(self, trace: Trace) -> None:
        self._trace_context = await trace_context(self.source.log, trace)
        self.show(trace_tree(self._trace_context, self.app.size.width))

    def on_resize(self) -> None:
        if self._trace_context:
            self.update(trace_tree(self._trace_context, self.app.size.width))
