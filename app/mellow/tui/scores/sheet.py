"""A table of scores, and under it the full score of the row that the cursor is on."""

from collections.abc import Callable

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical

from mellow.analysis.scores import Board, ModelScore, ToolScore
from mellow.views.score_detail import model_page, tool_lines
from mellow.views.scores import MODEL_ORDERS, TOOL_ORDERS, model_table, tool_table
from mellow_widgets.bar import Bar
from mellow_widgets.table import Table
from mellow_widgets.viewer import Viewer

_MARGINS = 3
_MIN_ROWS = 3


class _Detail(Viewer):
    """One score in full, redrawn to fit whenever its size changes."""

    DEFAULT_CSS = "_Detail { height: 1fr; padding-left: 2; }"
    score: ToolScore | ModelScore | None = None

    def __init__(self, reword: Callable[[str], str]) -> None:
        super().__init__(wraps=False)
        self._reword = reword

    def on_resize(self) -> None:
        self.draw()

    def draw(self) -> None:
        width = self.size.width - 1
        height = self.size.height
        if isinstance(self.score, ToolScore) and height:
            self.update(tool_lines(self.score, width, height, self._reword))
        elif isinstance(self.score, ModelScore) and height:
            self.update(model_page(self.score, width, height))


class _Titles(Bar):
    """The titles of a table whose rows come laid out. A click is reported as the table's own."""

    def __init__(self, table: Table) -> None:
        super().__init__(id="titles")
        self._table = table

    def on_click(self, event: events.Click) -> None:
        for title, _ in self.spans_up_to(event)[-1:]:
            self.post_message(Table.TitleClicked(self._table, title))


class Sheet(Vertical):
    """The table of scores, above the detail of the selected one."""

    DEFAULT_CSS = "Sheet { height: 1fr; } Sheet > #titles { padding-left: 2; }"

    def __init__(self, reword: Callable[[str], str]) -> None:
        """`reword` puts keys in the place of commands in advice."""
        super().__init__()
        self._reword = reword
        self.table = Table((), has_header=False)
        self.detail = _Detail(reword)
        self._titles = _Titles(self.table)
        self._rule = Bar(fill="─")
        self._board = Board([], [])
        self._of_tools = True
        self._tool_order = next(iter(TOOL_ORDERS))
        self._model_order = next(iter(MODEL_ORDERS))

    def compose(self) -> ComposeResult:
        yield from (self._titles, self.table, self._rule, self.detail)

    @property
    def scores(self) -> list[ToolScore] | list[ModelScore]:
        if self._of_tools:
            return self._board.tools
        return self._board.models

    @property
    def orders(self) -> list[str]:
        """The titles of the columns that this page can be sorted by."""
        return list(TOOL_ORDERS if self._of_tools else MODEL_ORDERS)

    @property
    def order(self) -> str:
        return self._tool_order if self._of_tools else self._model_order

    @property
    def score(self) -> ToolScore | ModelScore | None:
        if not self.scores:
            return None
        return self.scores[self.table.cursor]

    def show(self, board: Board, *, of_tools: bool) -> None:
        page_changed = of_tools != self._of_tools
        board = Board(
            sorted(board.tools, key=TOOL_ORDERS[self._tool_order]),
            sorted(board.models, key=MODEL_ORDERS[self._model_order]),
        )
        self._board = board
        self._of_tools = of_tools
        width = self.size.width - _MARGINS
        names = [score.name for score in self.scores]
        if of_tools:
            titles, *rows = tool_table(board.tools, width, self._reword)
        else:
            titles, *rows = model_table(board.models, width)
        self._titles.show(titles)
        self.table.styles.height = min(len(rows), max(_MIN_ROWS, self.size.height * 2 // 5))
        cursor = names[0] if page_changed and names else None
        self.table.show(names, rows.__getitem__, cursor)
        self._show_row()

    def sort_by(self, order: str) -> None:
        if self._of_tools:
            self._tool_order = order
        else:
            self._model_order = order
        self.show(self._board, of_tools=self._of_tools)
        self.table.action_jump(False)

    def on_resize(self) -> None:
        self.show(self._board, of_tools=self._of_tools)

    def on_table_moved(self) -> None:
        self._show_row()
        self.detail.action_top()

    def _show_row(self) -> None:
        score = self.score
        if score:
            place = f" {self.table.cursor + 1} of {len(self.scores)} "
            title = f" {score.name} "
            self._rule.show([("─", "faint"), (title, "strong")], [(place, "muted"), ("─", "faint")])
            self.detail.score = score
            self.detail.draw()
