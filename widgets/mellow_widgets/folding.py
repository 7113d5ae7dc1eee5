"""Which nodes of a tree are unfolded, and so which lines it has."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mellow.base.text import Line
from mellow_widgets.nodes import Node
from mellow_widgets.tree_search import HEADING, Address


class Branch:
    """A node in its place in a tree, with the state of its folding."""

    def __init__(self, node: Node, parent: "Branch | None" = None, index: int = 0) -> None:
        self.node = node
        self.parent = parent
        self.index = index
        self.depth: int = 0
        """How many headings it stands under."""
        if parent:
            self.depth = parent.depth + bool(parent.node.head)
        self.shows_source = False
        self._children: dict[int, Branch] = {}
        self._opened: set[int] | None = None
        self._lines: dict[bool, Sequence[Line]] = {}

    @property
    def opened(self) -> set[int]:
        """The indexes of the children that are unfolded."""
        if self._opened is None:
            self._opened = set(self.node.open_children())
        return self._opened

    @property
    def is_open(self) -> bool:
        return self.parent is None or self.index in self.parent.opened

    @property
    def lines(self) -> Sequence[Line]:
        if self.shows_source not in self._lines:
            self._lines[self.shows_source] = self.node.own_lines(as_source=self.shows_source)
        return self._lines[self.shows_source]

    @property
    def lineage(self) -> list["Branch"]:
        """The branch, then its parent, and so on to the root."""
        branches = [self]
        while parent := branches[-1].parent:
            branches.append(parent)
        return branches

    @property
    def address(self) -> Address:
        return tuple(branch.index for branch in reversed(self.lineage[:-1]))

    def child(self, index: int) -> "Branch":
        if index not in self._children:
            _ = self.opened  # A node may decide what its children are like as it picks these.
            self._children.setdefault(index, Branch(self.node.children[index], self, index))
        return self._children[index]

    def descend(self, address: Address) -> "Branch":
        """The branch at the address, or the nearest above it that exists."""
        branch = self
        for index in address:
            if index >= len(branch.node.children):
                break
            branch = branch.child(index)
        return branch

    def set_open(self, is_open: bool) -> None:
        if self.parent is None or not self.node.can_fold:
            return
        if is_open:
            self.parent.opened.add(self.index)
        else:
            self.parent.opened.discard(self.index)

    def foldable(self, limit: int) -> Iterator["Branch"]:
        """The branches that can fold, level by level, among the first `limit` below this one."""
        waiting = deque([self])
        while waiting:
            parent = waiting.popleft()
            for index in range(min(limit, len(parent.node.children))):
                limit -= 1
                child = parent.child(index)
                waiting.append(child)
                if child.node.can_fold:
                    yield child

    def fold_like(self, other: "Branch") -> None:
        """Takes over the folding of an earlier version of the same tree."""
        pairs = [(self, other)]
        while pairs:
            new, old = pairs.pop()
            if old.node.can_fold:
                new.set_open(old.is_open)
            for index, child in old._children.items():
                if index < len(new.node.children):
                    pairs.append((new.child(index), child))


class Spot(NamedTuple):
    """A line of the outline: a branch's heading, or one of its own lines."""

    branch: Branch
    line: int = HEADING


class _Run(NamedTuple):
    """Neighbouring lines: a branch's own, or the headings of its children from `first_child` on."""

    branch: Branch
    first_child: int | None


class Outline:
    """The lines that a tree has as it is folded now. The cost is by open node, and not by line."""

    def __init__(self, root: Branch) -> None:
        self.length = 0
        self._runs: list[_Run] = []
        self._starts: list[int] = []
        self._runs_of: dict[Branch, list[int]] = {}
        # Each entry is a branch, the open children still to come, and its next child.
        stack = [(root, self._enter(root), 0)]
        while stack:
            branch, opened, first = stack.pop()
            index = next(opened, None)
            if index is None:
                self._add(_Run(branch, first), len(branch.node.children) - first)
                continue
            child = branch.child(index)
            self._add(_Run(branch, first), index - first + bool(child.node.head))
            stack.append((branch, opened, index + 1))
            stack.append((child, self._enter(child), 0))

    def spot(self, line: int) -> Spot:
        run = bisect_right(self._starts, line) - 1
        branch, first_child = self._runs[run]
        within = line - self._starts[run]
        if first_child is None:
            return Spot(branch, within)
        return Spot(branch.child(first_child + within))

    def line_of(self, spot: Spot) -> int:
        """Where the spot is. If it is folded away, where the heading that hides it is."""
        branch, line = spot
        for run in self._runs_of.get(branch, ()):
            is_inside = line != HEADING or not branch.node.head
            if is_inside and self._runs[run].first_child is None:
                return self._starts[run] + max(0, min(line, len(branch.lines) - 1))
            if not branch.node.head:
                return self._starts[run]
        for inner in branch.lineage[:-1]:
            assert inner.parent
            for run in reversed(self._runs_of.get(inner.parent, ())):
                first_child = self._runs[run].first_child
                if first_child is not None and first_child <= inner.index:
                    return min(self._starts[run] + inner.index - first_child, self.length - 1)
        return 0

    def _enter(self, branch: Branch) -> Iterator[int]:
        self._add(_Run(branch, None), len(branch.lines))
        return iter(sorted(branch.opened))

    def _add(self, run: _Run, length: int) -> None:
        if length:
            self._runs_of.setdefault(run.branch, []).append(len(self._runs))
            self._runs.append(run)
            self._starts.append(self.length)
            self.length += length
