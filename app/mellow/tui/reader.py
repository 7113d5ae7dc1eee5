"""The pane in which JSON and conversations are read: a tree, its search, and copying from it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal
from textual.widgets import Input

from mellow.base.records import Entry
from mellow.base.text import Line, Span
from mellow.tui.actions import READER, bindings
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import DashboardSource, Pane, async_action
from mellow_widgets.bar import Bar
from mellow_widgets.line_input import LineInput
from mellow_widgets.nodes import Node
from mellow_widgets.tree_search import MOST_HITS, Address, Query
from mellow_widgets.tree_viewer import TreeViewer

_TYPING_PAUSE_SECONDS = 0.08


class Reader(Pane):
    """Shows a tree. Its last line says where the cursor is, or takes the text to search for."""

    SCOPE = READER
    BINDINGS: ClassVar[list[BindingType]] = bindings(SCOPE)
    DEFAULT_CSS = """
    Reader, Reader > TreeViewer { height: 1fr; }
    Reader > Horizontal { height: 1; padding: 0 1; background: $surface; display: none; }
    Reader:focus-within > Horizontal, Reader.-searched > Horizontal { display: block; }
    Reader #place { width: 1fr; }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.viewer = TreeViewer()
        self.entry: Entry | None = None
        """The record that is shown, which can then be copied whole."""
        self.environment: Mapping[str, str] = {}
        """The values of `{{variables}}`, for copying the request."""
        self.search_elsewhere: Callable[[Query], Awaitable[bool]] | None = None
        """Called when this tree has no match. It may show another tree that has."""
        self._place = Bar(id="place")
        self._slash = Bar([("/", "accent")])
        self._slash.styles.width = 1
        self._input = LineInput(placeholder="Search, also in folded text")
        self._count = Bar()
        self._slash.display = self._input.display = False

    def compose(self) -> ComposeResult:
        yield self.viewer
        yield Horizontal(self._place, self._slash, self._input, self._count)

    def show(
        self, root: Node, entry: Entry | None = None, *, at: Address = (), at_end: bool = False
    ) -> None:
        """Shows a new tree, with the cursor on the node `at`. `at_end` follows a growing one."""
        self.entry = entry
        self.viewer.show_tree(root, at=at, at_end=at_end)

    def update(self, root: Node) -> None:
        """Shows a later version of the same tree, and leaves the cursor where it is."""
        self.viewer.update_tree(root)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self._input.has_focus or action == "stop_search":
            return self._input.has_focus and action == "stop_search"
        if action == "next_match":
            return self.viewer.query_in_use is not None
        if action in ("fold", "fold_all", "jump"):
            return self.viewer.has_folds
        return True

    def action_fold(self) -> None:
        self.viewer.action_fold()

    @async_action
    async def action_fold_all(self) -> None:
        await self.viewer.fold_all()

    def action_jump(self, step: int) -> None:
        self.viewer.jump(step)

    def action_search(self) -> None:
        self._set_typing(True)
        self._input.select_all()
        self.give_focus(self._input)

    @async_action
    async def action_stop_search(self) -> None:
        self.workers.cancel_group(self, "search")
        self.give_focus(self.viewer)
        await self.viewer.search(None)

    @async_action
    async def action_next_match(self, step: int) -> None:
        if self.viewer.hits:
            self.viewer.next_hit(step)
        elif self.viewer.query_in_use:
            await self._search_everywhere(self.viewer.query_in_use)

    @async_action
    async def action_copy(self, to_file: bool) -> None:
        from mellow.tui.copying import copy_from_tree

        await copy_from_tree(self, self.viewer, self.entry, self.environment, to_file=to_file)

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()
        if self._input.has_focus:
            self.spawn(self._search_as_typed, "search")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        self.give_focus(self.viewer)
        if query := self._typed_query():
            self.start_action(lambda: self._search_everywhere(query), "search")

    def on_input_blurred(self, event: Input.Blurred) -> None:
        event.stop()
        self._set_typing(self._input.has_focus)

    def on_tree_viewer_moved(self) -> None:
        self._place.show(_place_of(self.viewer.nodes_at_cursor))
        self._show_count(self._count_of_matches())
        self.set_class(bool(self.viewer.hits), "-searched")
        if self.has_focus_within:
            self.refresh_bindings()

    def _typed_query(self) -> Query | None:
        return Query.typed(self._input.value) if self._input.value.strip() else None

    async def _search_as_typed(self) -> None:
        # A search's thread cannot be stopped, so one for each key would pile up in a large body.
        await asyncio.sleep(_TYPING_PAUSE_SECONDS)
        await self.viewer.search(self._typed_query())

    async def _search_everywhere(self, query: Query) -> None:
        self._show_count(("searching…", "muted"))
        if await self.viewer.search(query):
            return
        if not self.search_elsewhere or not await self.search_elsewhere(query):
            release_keys()
            self.show_status(f"No matches for {query.text!r}.", "warning")

    def _set_typing(self, is_typing: bool) -> None:
        self._slash.display = self._input.display = is_typing
        self._place.display = not is_typing

    def _count_of_matches(self) -> Span:
        viewer = self.viewer
        if viewer.hit_index is None:
            if viewer.query_in_use and self._input.has_focus:
                return "none on this page", "warning"
            return "", "plain"
        more = "+" if len(viewer.hits) == MOST_HITS else ""
        return f"{viewer.hit_index + 1:,} of {len(viewer.hits):,}{more}", "accent"

    def _show_count(self, count: Span) -> None:
        self._count.show([(" ", "plain"), count])
        self._count.styles.width = len(count[0]) + 1


def _place_of(nodes: list[Node]) -> Line:
    """Where the cursor is: the names of the nodes around it, or else its path."""
    names = [node.name for node in reversed(nodes) if node.name]
    path = next((node.path for node in nodes if node.path), "")
    return [(" › ".join(names) + "  " if names else "", "plain"), (path, "muted")]
