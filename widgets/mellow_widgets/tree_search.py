"""Finds text anywhere in a tree of nodes, folded or not."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from mellow.base.text import Line, plain_text, visible
from mellow_widgets.nodes import Node

Address = tuple[int, ...]
"""The index of each child on the way from the root to a node."""

HEADING = -1
"""In place of the index of one of a node's own lines."""
MOST_HITS = 10_000

_FIRST_UNSPACED = "\u0e00"
"""From here on, most scripts put no spaces between their words."""
_NO_LETTER_BEFORE = r"(?<![^\W_\u0e00-\U0010ffff])"
_NO_LETTER_AFTER = r"(?![^\W_\u0e00-\U0010ffff])"


class Query(NamedTuple):
    """What to look for. Letter case never matters."""

    text: str
    pattern: re.Pattern[str]
    words: Sequence[str]
    """Every match contains one of these, so a branch that has none need not be read."""

    @staticmethod
    def typed(text: str) -> "Query":
        """The text as it is, though any white space or line break may stand for a space."""
        pattern = r"\s+".join(re.escape(visible(word)) for word in text.split())
        return Query(text, re.compile(pattern, re.IGNORECASE), [_longest_word(text)])

    @staticmethod
    def any_of(phrases: Sequence[str]) -> "Query":
        """Any of the phrases as whole words, whatever parts them. A final `*` makes a prefix."""
        patterns = []
        for phrase in phrases:
            words = r"[\W_]+".join(re.findall(r"[^\W_]+", phrase)) or re.escape(phrase)
            start = "" if phrase[:1] >= _FIRST_UNSPACED else _NO_LETTER_BEFORE
            is_open_ended = phrase.endswith("*") or phrase[-1:] >= _FIRST_UNSPACED
            patterns.append(start + words + ("" if is_open_ended else _NO_LETTER_AFTER))
        pattern = re.compile("|".join(patterns), re.IGNORECASE)
        return Query(" ".join(phrases), pattern, list(map(_longest_word, phrases)))


class Hit(NamedTuple):
    """Where a match starts. Hits sort in the order of the document."""

    address: Address
    line: int
    offset: int
    length: int = 0
    is_in_source: bool = False
    """Formatting hides it, so the node's text must be shown as it was written."""


def find_all(root: Node, query: Query) -> list[Hit]:
    """The first `MOST_HITS` matches in the tree."""
    return list(islice(_hits(root, query), MOST_HITS))


def _hits(root: Node, query: Query) -> Iterator[Hit]:
    yield from _own_hits(root, (), query)
    # A stack, since JSON may nest more deeply than Python's calls can.
    stack: list[tuple[Node, Address, Iterator[int]]] = []
    stack.append((root, (), iter(root.children_to_search(query.words))))
    while stack:
        parent, above, indexes = stack[-1]
        index = next(indexes, None)
        if index is None:
            stack.pop()
            continue
        node = parent.children[index]
        address = (*above, index)
        yield from _own_hits(node, address, query)
        if node.children:
            stack.append((node, address, iter(node.children_to_search(query.words))))


def _own_hits(node: Node, address: Address, query: Query) -> Iterator[Hit]:
    for _, offset, length in _matches([node.head], query):
        yield Hit(address, HEADING, len(visible(plain_text(node.label))) + offset, length)
    if node.text:
        lower = node.text.lower()
        if not any(word in lower for word in query.words):
            return
    found = _matches(node.own_lines(), query)
    is_in_source = False
    if node.render:
        in_source = _matches(node.own_lines(as_source=True), query)
        if len(in_source) > len(found):
            found = in_source
            is_in_source = True
    for line, offset, length in found:
        yield Hit(address, line, offset, length, is_in_source)


def _matches(lines: Sequence[Line], query: Query) -> list[tuple[int, int, int]]:
    """The line, offset and length of each match. A match may go on into the next line."""
    text = "\n".join([visible(plain_text(line)) for line in lines])
    matches = []
    line = 0
    line_start = 0
    read = 0
    for found in islice(query.pattern.finditer(text), MOST_HITS):
        start = found.start()
        if breaks := text.count("\n", read, start):
            line += breaks
            line_start = text.rfind("\n", read, start) + 1
        read = start
        matches.append((line, start - line_start, len(found[0])))
    return matches


def _longest_word(text: str) -> str:
    # Only ASCII letters and digits are spelt the same however JSON is escaped.
    return max(re.findall("[a-z0-9]+", text.lower()), key=len, default="")
