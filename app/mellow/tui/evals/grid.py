"""The grid of cases by variants, with its totals. Only the rows on screen are drawn."""

from collections.abc import Mapping, Sequence

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical

from mellow.analysis.evals import Grid, Trial, Variant
from mellow.base.text import Line, Span, one_line
from mellow.views import eval_grid
from mellow.views.evals import doubts
from mellow.views.lines import cut, line_width, padded
from mellow_widgets.bar import Bar
from mellow_widgets.table import Cell, Column, Table
from mellow_widgets.viewer import Viewer

_CELL_WIDTH = 15
_WIDE_CELL_WIDTH = 19
"""For counts of repeats, such as `[✗ broken 10/20?]`."""
_CASE_WIDTHS = (24, 60)
_LEAST_FOR_REASONS = 30
_GUTTER = 2


class GridView(Vertical):
    """A heading, the table, each variant's totals, and the selected cell in words."""

    DEFAULT_CSS = """
    GridView { height: 1fr; }
    GridView > Bar { padding: 0 1; }
    GridView > Table { height: 1fr; }
    GridView > Viewer { height: auto; border-top: solid $foreground 22%; }
    GridView > #cell { height: 5; padding-left: 1; }
    GridView.-tall > #cell { height: 12; }
    """

    def __init__(self) -> None:
        super().__init__()
        self.grid = Grid()
        self.table = Table(())
        self._heading = Bar()
        self._totals = Viewer(wraps=False)
        self._totals.can_focus = False
        self._cell = Viewer(id="cell")
        self._chosen: str | None = None
        """The selected variant's name, or "" for the baseline. None follows the newest."""
        self._has_moved = False
        """Until the user moves, the cursor stays on the first row, where broken cases come."""
        self._progress = ""
        self._answers: Mapping[str, str] = {}

    @property
    def variant(self) -> Variant:
        """The selected column."""
        return self.grid.columns[self._index]

    @property
    def runs(self) -> tuple[Trial | None, Trial | None]:
        """The baseline's run and the selected cell's."""
        if not self.grid.columns or self.table.cursor_key is None:
            return None, None
        return eval_grid.runs_of(self.variant, self.table.cursor_key)

    @property
    def _index(self) -> int:
        names = ["", *(variant.name for variant in self.grid.columns[1:])]
        if self._chosen is None or self._chosen not in names:
            return len(names) - 1
        return names.index(self._chosen)

    def compose(self) -> ComposeResult:
        yield from (self._heading, self.table, self._totals, self._cell)

    def show(self, grid: Grid, progress: str = "") -> None:
        self.grid = grid
        self._progress = progress
        self._draw()

    def show_answers(self, answers: Mapping[str, str]) -> None:
        """Takes the answers of the selected runs, by their trace ids."""
        self._answers = answers
        self._draw_cell()

    def start_over(self, variant: str | None = None) -> None:
        """Selects a variant, or else the newest, and its first row."""
        self._chosen = variant
        self._has_moved = False

    def move(self, step: int) -> None:
        self._select(max(0, min(self._index + step, len(self.grid.columns) - 1)))

    def on_table_moved(self) -> None:
        self._has_moved = True
        self._draw_cell()

    def on_click(self, event: events.Click) -> None:
        if event.widget is not self.table:
            return
        left = _GUTTER + self.table.columns[0].width + 1
        place = (event.x - left) // (self._cell_width() + 1)
        shown = self._shown()
        if 0 <= place < len(shown):
            self._select(shown[place])
            self.post_message(Table.Moved(self.table))

    def on_resize(self) -> None:
        self._draw()

    def _select(self, index: int) -> None:
        self._chosen = self.grid.columns[index].name if index else ""
        self._has_moved = True
        self._draw()

    def _cell_width(self) -> int:
        columns = self.grid.columns
        has_repeats = any(len(variant.trials) > len(variant.sides) for variant in columns)
        return _WIDE_CELL_WIDTH if has_repeats else _CELL_WIDTH

    def _width(self) -> int:
        return (self.size.width or self.app.size.width) - _GUTTER

    def _shown(self) -> list[int]:
        """The columns that fit: the baseline, and the newest that include the selected one."""
        count = len(self.grid.columns)
        fitting = max(2, (self._width() - _CASE_WIDTHS[0] - 1) // (self._cell_width() + 1))
        first = max(1, min(self._index, count - fitting + 1))
        return [0, *range(first, min(count, first + fitting - 1))]

    def _draw(self) -> None:
        grid = self.grid
        if not grid.columns:
            return
        selected = self.variant
        shown = [grid.columns[index] for index in self._shown()]
        # The baseline has no verdicts of its own to sort by, so the rows stay as they were.
        cases = grid.cases_by(selected if self._index else shown[-1])
        cell_width = self._cell_width()
        room = self._width() - len(shown) * (cell_width + 1) - 1
        longest = max((len(case) + 1 for case in cases), default=0)
        case_width = min(room, max(_CASE_WIDTHS[0], min(longest, _CASE_WIDTHS[1])))
        has_reasons = room - case_width >= _LEAST_FOR_REASONS

        def cells(row: int) -> list[Cell]:
            case = cases[row]
            line: list[Cell] = [(one_line(case, 200), "plain")]
            for variant in shown:
                is_cursor = variant is selected and row == self.table.cursor
                line.append(_framed(eval_grid.cell(grid, variant, case), cell_width, is_cursor))
            if has_reasons:
                line.append((one_line(eval_grid.reason(selected, case), 200), "muted"))
            return line

        columns = [Column("case", case_width)]
        for variant in shown:
            sort_key = "selected" if variant is selected else ""
            columns.append(Column(f"   {variant.name}", cell_width, sort_key=sort_key))
        self.table.columns = [*columns, Column("why")] if has_reasons else columns
        self.table.sorted_by = ("selected", True)
        self.table.show(cases, cells, None if self._has_moved or not cases else cases[0])
        self._totals.show(_total_lines(shown, case_width, cell_width))
        self._draw_heading(len(grid.columns) - len(shown))
        self._draw_cell()

    def _draw_heading(self, hidden: int) -> None:
        right: list[Span] = []
        if self._progress:
            right = [(f" {self._progress}", "accent")]
        elif hidden:
            right = [(f" {hidden} more ←→", "muted")]
        heading = eval_grid.heading(self.grid, self.variant)
        self._heading.show(cut(heading, self._width() - line_width(right)), right)

    def _draw_cell(self) -> None:
        case = self.table.cursor_key
        if case is None or not self.grid.columns:
            self._cell.show(())
            return
        variant = self.variant
        lines = list(eval_grid.cell_lines(self.grid, variant, case, self._answers))
        if variant.comparison and not self._progress:
            # The grid itself shows which cases still fail, or have no run.
            lines += [[(text, "muted")] for text in doubts(variant.comparison)]
        self._cell.update(lines)


def _framed(spans: list[Span], width: int, is_cursor: bool) -> list[Span]:
    if not is_cursor:
        return [(" ", "plain"), *spans]
    return [("[", "accent"), *padded(cut(spans, width - 2), width - 2), ("]", "accent")]


def _total_lines(variants: Sequence[Variant], case_width: int, cell_width: int) -> list[Line]:
    columns = [eval_grid.totals(variant) for variant in variants]
    lines: list[Line] = []
    for row, name in enumerate(eval_grid.TOTALS):
        if row and not any(column[row] for column in columns):
            continue
        line = list(padded([(f"  {name}", "muted")], _GUTTER + case_width + 4))
        for column in columns:
            line += padded(cut(column[row] or [("–", "faint")], cell_width), cell_width + 1)
        lines.append(line)
    return lines
