"""One trace as a tree whose steps fold. Only the rows on screen are drawn."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from textual.app import ComposeResult

from mellow.analysis.traces import Trace, TraceStep
from mellow.base.records import Record
from mellow.base.text import Line
from mellow.tui.keygate import KeyGate
from mellow.tui.pane import DashboardSource, Pane
from mellow.views.lines import line_width
from mellow.views.waterfall import lines_above, step_lines, trace_heading
from mellow_widgets.table import Table
from mellow_widgets.viewer import Viewer

_BAD_OUTCOMES = ("failed", "truncated", "denied", "interrupted")


class Overlay(NamedTuple):
    """What a bisection adds to a trace: a gutter beside each step, and lines below them all."""

    gutter: Callable[[Record], Line]
    lines: Sequence[Line]
    step_ids: Collection[str]
    """The steps that it is about. What holds none of them is folded."""


class Waterfall(Pane):
    """A trace's heading, above a table with a row for each step and each warning."""

    DEFAULT_CSS = """
    Waterfall > Viewer { height: auto; padding-left: 1; }
    Waterfall > Table { height: 1fr; }
    Waterfall > #overlay {
        height: auto; max-height: 60%; padding-left: 1;
        border-top: solid $foreground 22%;
    }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.trace: Trace | None = None
        self.table = Table((), has_header=False)
        self._heading = Viewer(wraps=False)
        self._heading.can_focus = False
        self._overlays: dict[str, Overlay] = {}
        self._overlay_text = Viewer(id="overlay")
        self._overlay_text.display = False
        self._folded: set[str] = set()
        self._rows: list[tuple[TraceStep, int]] = []
        """Each row's step, and which of its lines the row shows. The step's own is 0."""

    @property
    def step(self) -> TraceStep | None:
        if not self._rows:
            return None
        return self._rows[self.table.cursor][0]

    @property
    def has_overlay(self) -> bool:
        return self.trace is not None and self.trace.summary.trace_id in self._overlays

    def compose(self) -> ComposeResult:
        yield self._heading
        yield self.table
        yield self._overlay_text

    def show(self, trace: Trace, at: str | None = None) -> None:
        """Shows a trace, with the cursor on the record whose id is `at`.

        If it is the same trace as before and `at` is not given, the cursor and the folds stay.
        """
        if not self.trace or self.trace.summary.trace_id != trace.summary.trace_id or at:
            overlay = self._overlays.get(trace.summary.trace_id)
            self._folded = _around(trace, overlay.step_ids, at) if overlay else set()
            at = at or next((step.record.id for step in trace.steps), None)
        self.trace = trace
        self._show_rows(at)

    def show_overlay(self, trace_id: str, overlay: Overlay, at: str | None = None) -> None:
        """Adds to a trace, whenever it is shown. The cursor goes to `at` if it is shown now."""
        self._overlays[trace_id] = overlay
        if self.trace and self.trace.summary.trace_id == trace_id:
            self.show(self.trace, at)
            if at:
                self.post_message(Table.Moved(self.table))

    def fold(self, folded: bool | None = None) -> None:
        """Folds or unfolds the step; None toggles. Folding a closed step goes to its parent."""
        step = self.step
        if step is None:
            return
        step_id = step.record.id
        is_open = step.has_children and step_id not in self._folded
        if is_open and folded is not False:
            self._folded.add(step_id)
        elif folded:
            above = reversed(self._rows[: self.table.cursor])
            step_id = next(
                (other for other, _ in above if other.depth < step.depth), step
            ).record.id
        else:
            self._folded.discard(step_id)
        self._show_rows(step_id)

    def fold_all(self) -> None:
        """Folds every step but a lone root. If any is folded, it unfolds them all instead."""
        if self.trace is None:
            return
        steps = self.trace.steps
        roots = [step for step in steps if step.depth == 0]
        depth = 1 if len(roots) == 1 else 0
        parents = {step.record.id for step in steps if step.has_children and step.depth >= depth}
        self._folded = set() if self._folded else parents
        self._show_rows()

    def go_to_next_problem(self) -> bool:
        """Goes to the next step that failed or has a warning. Returns whether there is one."""
        if self.trace is None:
            return False
        steps = list(self.trace.steps)
        after = steps.index(self.step) + 1 if self.step else 0
        for step in (*steps[after:], *steps[:after]):
            if step.record.outcome in _BAD_OUTCOMES or step.warnings:
                self._folded = set()
                self._show_rows(step.record.id)
                return True
        return False

    def on_resize(self) -> None:
        self._show_rows()

    def _show_rows(self, cursor: str | None = None) -> None:
        trace = self.trace
        if trace is None:
            return
        rows = list(_visible_rows(trace, self._folded))
        self._rows = rows
        folded = frozenset(self._folded)
        overlay = self._overlays.get(trace.summary.trace_id)
        self._overlay_text.display = overlay is not None
        self._overlay_text.update(overlay.lines if overlay else ())

        def line(index: int) -> Line:
            step, line_number = rows[index]
            gutter = overlay.gutter(step.record) if overlay else ()
            if line_number:
                gutter = [(" " * line_width(gutter), "plain")]
            width = self.table.flexible_width - 1 - line_width(gutter)
            is_held = step.record.id in self.held_ids
            is_folded = step.record.id in folded
            lines = step_lines(trace, step, width, is_folded=is_folded, is_held=is_held)
            line_number += lines_above(trace, step)
            if line_number < len(lines):
                return [*gutter, *lines[line_number]]
            return ()

        self._heading.show(trace_heading(trace, (self.size.width or self.app.size.width) - 2))
        keys = [
            f"{step.record.id} {line_number}" if line_number else step.record.id
            for step, line_number in rows
        ]
        self.table.show(keys, line, cursor)


def _around(trace: Trace, step_ids: Collection[str], at: str | None) -> set[str]:
    """The steps that can be folded without hiding any of these, or the one with the cursor."""
    folded = {step.record.id for step in trace.steps if step.has_children}
    above: list[str] = []
    for step in trace.steps:
        del above[step.depth :]
        if step.record.id in step_ids or step.record.id == at:
            folded.difference_update(above)
        above.append(step.record.id)
    return folded


def _visible_rows(trace: Trace, folded: set[str]) -> Iterator[tuple[TraceStep, int]]:
    """The rows of the steps that no fold hides, one for each of their lines."""
    hidden_below: int | None = None
    for step in trace.steps:
        if hidden_below is None or step.depth <= hidden_below:
            hidden_below = step.depth if step.record.id in folded else None
            for line_number in range(-lines_above(trace, step), 1 + len(step.warnings)):
                yield step, line_number
