"""The nodes of a document that folds. It needs no Textual, so a command can print the same tree."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar, overload

from mellow.base.text import Line, Tone, one_line, plain_text, split_lines

T = TypeVar("T")

PREVIEW_LENGTH = 240
"""More of a preview than this fits on no screen."""


class Lazy(Sequence[T]):
    """A sequence that makes each item when it is asked for."""

    def __init__(self, length: int, make: Callable[[int], T]) -> None:
        self._indexes = range(length)
        self._make = make

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        chosen = self._indexes[index]
        if isinstance(chosen, int):
            return self._make(chosen)
        return list(map(self._make, chosen))


@dataclass(eq=False)
class Node:
    """A part of a document: a heading, then its own lines, then its children.

    A node without a heading cannot be folded, and shows its content in its parent's place.
    """

    head: Line = ()
    text: str = ""
    """Its own content, exactly. This is what is copied."""
    children: Sequence["Node"] = ()
    lines: Sequence[Line] = ()
    """Its own content, if that is already styled and so is not `text`."""
    tone: Tone = "plain"
    render: Callable[[str], Sequence[Line]] | None = None
    """Formats `text` for reading, as Markdown is."""
    label: Line = ()
    """Stands before the heading, and is not searched: a number, say."""
    gist: Line = ()
    """What follows the heading while it is folded. By default, the start of `text`."""
    note: str = ""
    """Stands at the right of the heading: a size, say."""
    rule: Line = ()
    """Two cells that are drawn beside each of its own lines, to set them apart."""
    is_open: bool = False
    """Whether it starts unfolded."""
    name: str = ""
    """What to call it while the cursor is inside it."""
    path: str = ""
    """Where it is in the data that it came from."""
    copied: str = ""
    """What copying it gives, if that is not all of its content."""
    subject: object = None
    """What it stands for, for the program that made it."""

    @property
    def can_fold(self) -> bool:
        return bool(self.head) and bool(self.text or self.lines or self.children)

    def own_lines(self, *, as_source: bool = False) -> Sequence[Line]:
        """Its content without its children. `as_source` leaves `text` unformatted."""
        if not self.text:
            return self.lines
        if self.render and not as_source:
            return self.render(self.text)
        texts = split_lines(self.text.removesuffix("\n"))
        return Lazy(len(texts), lambda index: [(texts[index], self.tone)])

    def preview(self) -> Line:
        return self.gist or [(f"  {one_line(self.text, PREVIEW_LENGTH)}", "muted")]

    def margin_note(self, is_open: bool) -> str:
        return self.note

    def open_children(self) -> Iterable[int]:
        """The indexes of the children that start unfolded."""
        if isinstance(self.children, Lazy):
            return ()
        return [i for i, child in enumerate(self.children) if child.is_open or not child.head]

    def children_to_search(self, words: Sequence[str]) -> Iterable[int]:
        """The indexes of the children that may contain one of these lower-case words."""
        return range(len(self.children))

    def value(self) -> str:
        """What copying the node gives."""
        if self.copied:
            return self.copied
        parts = [self.text or "\n".join(map(plain_text, self.lines))]
        parts += [child.value() for child in self.children]
        return "\n\n".join(filter(None, parts)) or plain_text(self.head)
