"""One trace as a tree whose steps fold. Only the rows on screen are drawn."""

from collections.abc import Iterator, Sequence

from textual.app import ComposeResult

from mellow.analysis.traces.tree import Trace, TraceStep
from mellow.base.text import Line
from mellow.tui.keygate import KeyGate
from mellow.tui.pane import DashboardSource, Pane
from mellow.views.waterfall import step_lines, trace_heading
from mellow_widgets.table import Table
from mellow_widgets.viewer import Viewer

_TROUBLE = ("failed", "truncated", "denied", "interrupted")


class Waterfall(Pane):
    DEFAULT_CSS = """
    Waterfall > Viewer { height: auto; padding-left: 1; }
    Waterfall > Table { height: 1fr; }
    """

    def __init__(self, subject: DashboardSource, gate: KeyGate) -> None:
        super().__init__(subject, gate)
        self.trace: Trace | None = None
        self.table = Table((), has_header=False)
        self._heading = Viewer(wraps=False)
        self._heading.can_focus = False
        self._folded: set[str] = set()
        self._rows: list[tuple[TraceStep, int]] = []
        """Each with which of its step's lines it is."""

    @property
    def step(self) -> TraceStep | None:
        return self._rows[self.table.cursor][0] if self._rows else None

    def compose(self) -> ComposeResult:
        yield self._heading
        yield self.table

    def show(self, trace: Trace, at: str | None = None) -> None:
        """`at` is a record's id. In a trace that has only grown, the cursor and folds stay."""
        if not self.trace or self.trace.summary.trace_id != trace.summary.trace_id or at:
            self._folded = set()
            at = at or next((step.record.id for step in trace.steps), None)
        self.trace = trace
        self._list(at)

    def fold(self, folded: bool | None = None) -> None:
        """None toggles. Folding what has nothing to fold goes to its parent."""
        if (step := self.step) is None:
            return
        step_id = step.record.id
        is_open = step.has_children and step_id not in self._folded
        if is_open and folded is not False:
            self._folded.add(step_id)
        elif folded:
            above = reversed(self._rows[: self.table.cursor])
            step_id = next((s for s, _ in above if s.depth < step.depth), step).record.id
        else:
            self._folded.discard(step_id)
        self._list(step_id)

    def fold_all(self) -> None:
        """Down to the first level that has several steps. Pressed again, it unfolds all."""
        steps = self.trace.steps if self.trace else ()
        depth = 1 if sum(step.depth == 0 for step in steps) == 1 else 0
        parents = {s.record.id for s in steps if s.has_children and s.depth >= depth}
        self._folded = set() if self._folded else parents
        self._list()

    def go_to_trouble(self) -> bool:
        """To the next step that failed or was warned of. Returns whether there is one."""
        steps = list(self.trace.steps) if self.trace else []
        after = steps.index(self.step) + 1 if self.step else 0
        for step in (*steps[after:], *steps[:after]):
            if step.record.outcome in _TROUBLE or step.warnings:
                self._folded = set()
                self._list(step.record.id)
                return True
        return False

    def on_resize(self) -> None:
        self._list()

    def _list(self, cursor: str | None = None) -> None:
        if (trace := self.trace) is None:
            return
        rows = self._rows = list(_unfolded(trace.steps, self._folded))
        folded = frozenset(self._folded)

        def line(index: int) -> Line:
            step, which = rows[index]
            width = self.table.flexible_width - 1
            lines = step_lines(trace, step, width, is_folded=step.record.id in folded)
            return lines[which] if which < len(lines) else ()

        self._heading.show(trace_heading(trace, (self.size.width or self.app.size.width) - 2))
        keys = [f"{step.record.id} {which}" if which else step.record.id for step, which in rows]
        self.table.show(keys, line, cursor)


def _unfolded(steps: Sequence[TraceStep], folded: set[str]) -> Iterator[tuple[TraceStep, int]]:
    hidden_below: int | None = None
    for step in steps:
        if hidden_below is None or step.depth <= hidden_below:
            hidden_below = step.depth if step.record.id in folded else None
            yield from ((step, which) for which in range(1 + len(step.warnings)))
