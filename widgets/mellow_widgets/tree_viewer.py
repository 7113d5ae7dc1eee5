"""A viewer for a tree of nodes, with a cursor, folding, and a search that sees folded text."""

import asyncio
from bisect import bisect_left
from collections.abc import Sequence

from rich.cells import cell_len
from rich.style import Style
from textual import events
from textual.message import Message

from mellow.base.text import Line, Span, plain_text
from mellow_widgets.folding import Branch, Outline, Spot
from mellow_widgets.nodes import Lazy, Node
from mellow_widgets.painting import clipped
from mellow_widgets.tree_search import HEADING, Address, Hit, Query, find_all
from mellow_widgets.viewer import Position, Viewer
from mellow_widgets.wrapping import Mark, WrappedLine

_MOST_UNFOLDED = 20_000
_INDENT = 2


class TreeViewer(Viewer):
    """Shows a tree. The cursor is on one row, and so on the node that the row belongs to.

    It binds only the keys that move. Its owner gives keys to `action_fold`, `search` and the rest.
    """

    GUTTER = 1

    class Moved(Message):
        """The cursor, the tree or the search changed."""

    def __init__(self, root: Node | None = None, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.query_in_use: Query | None = None
        self.hits: list[Hit] = []
        self.hit_index: int | None = None
        self._root = Branch(root or Node())
        self._cursor = Position(0, 0)
        self._opened_by_search: list[Branch] = []
        self._is_all_open = False
        self._lay_out()

    @property
    def root(self) -> Node:
        return self._root.node

    @property
    def nodes_at_cursor(self) -> list[Node]:
        """The node under the cursor, then its parent, and so on to the root."""
        return [branch.node for branch in self._spot.branch.lineage]

    @property
    def line_at_cursor(self) -> str:
        """The text of the cursor's line, without a folded node's preview."""
        branch, line = self._spot
        if line == HEADING:
            return plain_text(branch.node.head)
        return plain_text(branch.lines[line])

    @property
    def match_at_cursor(self) -> str:
        """The text of the current match, if the cursor is on its row."""
        if self.hit_index is None or not self._is_on_hit:
            return ""
        hit = self.hits[self.hit_index]
        return self._line(self._cursor_row.line).text[hit.offset : hit.offset + hit.length]

    @property
    def fold_at_cursor(self) -> Branch | None:
        """What folding would act on: the nearest node that can fold."""
        return next((branch for branch in self._spot.branch.lineage if branch.node.can_fold), None)

    @property
    def has_folds(self) -> bool:
        return self.fold_at_cursor is not None or any(self._root.foldable(limit=500))

    def show(self, lines: Sequence[Line], *, at_end: bool = False) -> None:
        self.show_tree(Node(lines=lines), at_end=at_end)

    def update(self, lines: Sequence[Line]) -> None:
        self.update_tree(Node(lines=lines))

    def show_tree(self, root: Node, *, at: Address = (), at_end: bool = False) -> None:
        """Shows a new tree, with the cursor on the node `at`. `at_end` follows a growing one."""
        self._root = Branch(root)
        self._is_all_open = False
        self._opened_by_search = []
        self.hits = []
        self.hit_index = None
        self._follows = self.is_following = at_end
        self._lay_out()
        self._cursor = Position(self._outline.line_of(Spot(self._root.descend(at))), 0)
        self._top = self._cursor
        self._repaint()
        self.post_message(self.Moved())

    def update_tree(self, root: Node) -> None:
        """Shows a later version of the tree. The folds, the cursor and the view stay."""
        old = self._root
        self._root = Branch(root)
        self._root.fold_like(old)
        self._opened_by_search = []
        self._lay_out_in_place()

    async def search(self, query: Query | None) -> bool:
        """Goes to the first match from the cursor on. Returns whether there is any."""
        root = self._root
        hits = await asyncio.to_thread(find_all, root.node, query) if query else []
        if root is not self._root and not self._follows:
            return bool(hits)  # Another tree has taken its place.
        self.show_hits(query, hits, bisect_left(hits, self._place_of_cursor()))
        return bool(hits)

    def show_hits(self, query: Query | None, hits: list[Hit], first: int) -> None:
        """Shows the matches that `find_all` found in this tree, and goes to one of them."""
        self.query_in_use = query
        self._pattern = query.pattern if query else None
        self.hits = hits
        self.hit_index = None
        if hits:
            self._go_to_hit(first)
        else:
            self._refold()
            self._lay_out_in_place()

    def next_hit(self, step: int) -> None:
        """Goes to the match after the cursor, or before it. It wraps around at the ends."""
        if not self.hits:
            return
        if self.hit_index is not None and self._is_on_hit:
            self._go_to_hit(self.hit_index + step)
        else:
            self._go_to_hit(bisect_left(self.hits, self._place_of_cursor()) + min(step, 0))

    def action_fold(self) -> None:
        """Folds or unfolds the node at the cursor. On a leaf, it folds the leaf's parent."""
        branch = self.fold_at_cursor
        if branch is None:
            return
        self._opened_by_search = []
        branch.set_open(not branch.is_open)
        self._lay_out_in_place()
        heading = Position(self._outline.line_of(Spot(branch)), 0)
        self._move_cursor(heading)
        if branch.is_open:
            # Brings as much of it into view as fits under its heading.
            end = Position(self._line_after(branch), 0)
            top = min(self.moved(end, -self.size.height), self.moved(heading, -1))
            self.go_to(max(self._top, top))

    def unfold_all(self) -> None:
        for branch in self._root.foldable(_MOST_UNFOLDED):
            branch.set_open(True)
        self._lay_out()

    async def fold_all(self) -> None:
        """Unfolds everything, or folds everything if that was done last."""
        root = self._root
        is_opening = not self._is_all_open

        def prepare() -> list[Branch]:
            branches = list(root.foldable(_MOST_UNFOLDED))
            if is_opening:
                for branch in branches:
                    _ = branch.lines  # Formatting them all would stall the screen.
            return branches

        branches = await asyncio.to_thread(prepare)
        if root is not self._root:
            return
        self._is_all_open = is_opening and not all(branch.is_open for branch in branches)
        for branch in branches:
            branch.set_open(self._is_all_open)
        self._opened_by_search = []
        self._lay_out_in_place()
        self._move_cursor(self._cursor)

    def jump(self, step: int) -> None:
        """Goes to the next heading that is not inside this node, or back to the one before."""
        spot = self._spot
        branch = next((each for each in spot.branch.lineage if each.node.head), spot.branch)
        line = self._outline.line_of(Spot(branch))
        if step > 0:
            line = min(self._line_after(branch), len(self.lines) - 1)
        elif line == self._cursor.line and line > 0:
            above = self._outline.spot(line - 1).branch.lineage
            peers = [each for each in above if each.depth <= branch.depth and each.node.head]
            line = self._outline.line_of(Spot(peers[0])) if peers else 0
        self._move_cursor(Position(max(line, 0), 0))

    def action_step(self, direction: int) -> None:
        if self.lines:
            self._move_cursor(self.moved(self._cursor_row, direction))

    def action_page(self, direction: int) -> None:
        if self.lines:
            cursor = self.moved(self._cursor_row, direction * max(1, self.size.height - 1))
            super().action_page(direction)
            self._move_cursor(cursor)

    def action_move(self, rows: int) -> None:
        """Scrolls, and takes the cursor along if it would leave the screen."""
        cursor = self._cursor_row
        super().action_move(rows)
        shown = self.rows_on_screen
        if shown:
            self._move_cursor(max(shown[0], min(cursor, shown[-1])))

    def action_top(self) -> None:
        self._move_cursor(Position(0, 0))

    def action_bottom(self) -> None:
        self._move_cursor(self._last_row)

    def on_click(self, event: events.Click) -> None:
        rows = self.rows_on_screen
        offset = event.get_content_offset(self)
        if offset is None or offset.y >= len(rows) or self.text_selection or event.chain > 1:
            return
        self._move_cursor(rows[offset.y])
        branch, line = self._spot
        if line == HEADING and branch.node.can_fold:
            self.action_fold()

    def on_focus(self) -> None:
        self.refresh()

    def on_blur(self) -> None:
        self.refresh()

    def on_resize(self) -> None:
        rows = self.rows_on_screen
        if rows and not rows[0] <= self._cursor_row <= rows[-1]:
            self.go_to(self.moved(self._cursor_row, -(self.size.height // 3)))

    def gutter_of(self, position: Position) -> Line:
        branch, line = self._outline.spot(position.line)
        node = branch.node
        cursor: Span = (" ", "plain")
        if self.has_focus and position == self._cursor_row:
            cursor = ("▎", "accent")
        width = self._indent_of(position.line)
        mark: Line = ()
        if line != HEADING:
            mark = node.rule
        elif node.can_fold:
            mark = [("▾ " if branch.is_open else "▸ ", "muted")]
        return [cursor, (" " * (width - len(plain_text(mark))), "plain"), *mark]

    def note_of(self, position: Position) -> str:
        branch, line = self._outline.spot(position.line)
        if line != HEADING or position.offset:
            return ""
        note = branch.node.margin_note(branch.is_open)
        # In a narrow pane the content matters more.
        return note if cell_len(note) * 5 <= self.size.width * 2 else ""

    def style_of(self, position: Position) -> Style | None:
        if self.has_focus and position == self._cursor_row:
            return self.palette.cursor
        return None

    def marks_of(self, position: Position) -> list[Mark]:
        marks = super().marks_of(position)
        if self.hit_index is None:
            return marks
        hit = self.hits[self.hit_index]
        branch, line = self._outline.spot(position.line)
        if branch is not self._root.descend(hit.address) or line != hit.line:
            return marks
        end = hit.offset + hit.length
        others = [mark for mark in marks if mark.end <= hit.offset or mark.start >= end]
        return sorted([*others, Mark(hit.offset, end, "current")])

    def wrap(self, index: int, width: int) -> WrappedLine:
        line = self.lines[index]
        width -= self._indent_of(index)
        branch, inner = self._outline.spot(index)
        if note := self.note_of(Position(index, 0)):
            width -= cell_len(note) + 2
        if inner == HEADING and branch.node.can_fold:
            line = clipped(line, width)
        return WrappedLine(line, width)

    @property
    def _spot(self) -> Spot:
        if not self.lines:
            return Spot(self._root)
        return self._outline.spot(self._cursor_row.line)

    @property
    def _last_row(self) -> Position:
        if not self.lines:
            return Position(0, 0)
        return self.moved(Position(len(self.lines), 0), -1)

    @property
    def _cursor_row(self) -> Position:
        """The start of the cursor's row, as the lines are wrapped now."""
        if self.is_following or self._cursor.line >= len(self.lines):
            return self._last_row
        return self.row_at(self._cursor)

    def _indent_of(self, index: int) -> int:
        branch, line = self._outline.spot(index)
        levels = branch.depth
        if line != HEADING and branch.node.head:
            levels += 1
        if self.root.children:
            levels += 1  # The place of the mark that says whether it is folded.
        return min(levels * _INDENT, max(_INDENT, self.size.width // 3))

    def _line_at(self, index: int) -> Line:
        branch, line = self._outline.spot(index)
        node = branch.node
        if line != HEADING:
            return branch.lines[line]
        heading = [*node.label, *node.head]
        if branch.is_open or not node.can_fold:
            return heading
        return [*heading, *node.preview()]

    def _line_after(self, branch: Branch) -> int:
        """The first line that is no longer inside the branch."""
        for inner in branch.lineage:
            if inner.parent and inner.index + 1 < len(inner.parent.node.children):
                return self._outline.line_of(Spot(inner.parent.child(inner.index + 1)))
        return len(self.lines)

    def _lay_out(self) -> None:
        self._outline = Outline(self._root)
        super().update(Lazy(self._outline.length, self._line_at))

    def _lay_out_in_place(self) -> None:
        """Lays the tree out again, and keeps the cursor and the view on the same text."""
        before = self._outline
        self._lay_out()

        def again(position: Position) -> Position:
            if position.line >= before.length:
                return Position(0, 0)
            branch, line = before.spot(position.line)
            spot = Spot(self._root.descend(branch.address), line)
            return Position(self._outline.line_of(spot), position.offset)

        self._cursor = again(self._cursor)
        self._top = again(self._top)
        self.post_message(self.Moved())

    def _move_cursor(self, position: Position, *, context: int = 0) -> None:
        """Scrolls as little as shows it. From afar it comes to rest `context` rows from the top."""
        rows = self.rows_on_screen
        self.is_following = False
        self._cursor = position
        cursor = self._cursor_row
        if not rows or cursor < rows[0] or (context and cursor > rows[-1]):
            self.go_to(self.moved(cursor, -context))
        elif cursor > rows[-1]:
            self.go_to(self.moved(cursor, 1 - self.size.height))
        self.is_following = self._follows and cursor == self._last_row
        self._repaint()
        self.post_message(self.Moved())

    def _place_of_cursor(self) -> Hit:
        branch, line = self._spot
        return Hit(branch.address, line, self._cursor_row.offset)

    def _row_of(self, hit: Hit) -> Position:
        line = self._outline.line_of(Spot(self._root.descend(hit.address), hit.line))
        return self.row_at(Position(line, hit.offset))

    @property
    def _is_on_hit(self) -> bool:
        if self.hit_index is None:
            return False
        return self._cursor_row == self._row_of(self.hits[self.hit_index])

    def _refold(self) -> None:
        """Folds again what was unfolded only to show the last match."""
        for branch in self._opened_by_search:
            branch.set_open(False)
        self._opened_by_search = []

    def _go_to_hit(self, index: int) -> None:
        self.hit_index = index % len(self.hits)
        hit = self.hits[self.hit_index]
        self._refold()
        found = self._root.descend(hit.address)
        found.shows_source = hit.is_in_source
        hiding = found.lineage[1:] if hit.line == HEADING else found.lineage
        self._opened_by_search = [branch for branch in hiding if not branch.is_open]
        for branch in self._opened_by_search:
            branch.set_open(True)
        self._lay_out_in_place()
        self._move_cursor(self._row_of(hit), context=max(1, self.size.height // 3))
