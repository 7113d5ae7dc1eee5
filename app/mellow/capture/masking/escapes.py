"""The ways in which JSON and URLs spell a character, so that no spelling hides a secret."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote_plus

from mellow.base.text import as_text, well_formed
from mellow.capture.masking.matches import fast_find

_DEEPEST = 6
_NEEDLESS_HINT = re.compile(rb"\\(?:u00[2-7]|/)")
_NEEDLESS = re.compile(rb"(\\(?<!\\\\)\\*+)(?:u00((?!5[cC])[2-7][0-9a-fA-F])|/)")
_PERCENT = re.compile(rb"%([0-9a-fA-F]{2})")
_COLOUR = re.compile(rb"(?:\x1b|\\(?<!\\\\)\\*+(?:u001[bB]|x1b))\[[\d;]{0,24}[mK]")
# Some tools put an arrow after a line's number, where others put a tab.
_SPACING = ((b"\\n", b" \n"), (b"\\r", b"  "), (b"\\t", b" \t"), (b"\\u2192", b"     \t"))
_DEEPER_ESCAPE = re.compile(rb"\\(?<!\\\\)\\*+(?= )")
_UPPER_HEX = re.compile(r"(?<=\\u)[0-9a-f]{4}")


class View(NamedTuple):
    """Data with some escapes resolved, and the way back to its own offsets."""

    data: bytes
    edges: list[tuple[int, int, int, int]]
    """Each escape's start and end in the view, then in the source."""

    def source_offset(self, offset: int) -> int:
        index = bisect_right(self.edges, offset, key=lambda edge: edge[0]) - 1
        if index < 0:
            return offset
        _, end, source_start, source_end = self.edges[index]
        return source_start if offset < end else source_end + offset - end

    def source_end(self, end: int) -> int:
        """Where a stretch ends in the source. An escape that follows it is not part of it."""
        index = bisect_left(self.edges, end, key=lambda edge: edge[0]) - 1
        if index < 0:
            return end
        _, edge_end, _, source_end = self.edges[index]
        return source_end + max(0, end - edge_end)


def without_needless_escapes(data: bytes) -> View | None:
    """Resolves escapes of plain characters, as Go, .NET and PHP write them. None if none."""
    if (at := data.find(b"\\")) < 0 or not _NEEDLESS_HINT.search(data, at):
        return None
    return _view(data, _NEEDLESS, _plain_character)


def without_percent_escapes(data: bytes) -> View | None:
    if (at := data.find(b"%")) < 0 or not _PERCENT.search(data, at):
        return None
    return _view(data, _PERCENT, lambda found: bytes([int(found[1], 16)]))


def without_colours(data: bytes) -> View | None:
    """Leaves out colour codes, which may split a name from its value. None if there are none."""
    if data.find(b"\x1b") < 0 and fast_find(data, b"1b[") < 0 and fast_find(data, b"1B[") < 0:
        return None
    return _view(data, _COLOUR, lambda _: b"")


def with_line_breaks(data: bytes) -> bytes:
    """A copy of the same length, in which escaped line breaks and tabs are real ones.

    So a rule can read the lines of a file however many JSON strings hold it.
    """
    if data.find(b"\\") < 0:
        return data
    text = data
    for escape, plain in _SPACING:
        if fast_find(text, escape) >= 0:
            text = text.replace(escape, plain)
    if fast_find(text, b"\\ ") < 0:
        return text
    return _DEEPER_ESCAPE.sub(lambda found: b" " * len(found[0]), text)


def spellings(secret: str) -> set[bytes]:
    """The secret as it is, in a URL, and inside JSON strings within JSON strings."""
    forms = {secret, quote_plus(secret)}
    for ensure_ascii in (True, False):
        form = secret
        for _ in range(_DEEPEST):
            form = json.dumps(form, ensure_ascii=ensure_ascii)[1:-1]
            forms |= {form, _UPPER_HEX.sub(lambda found: found[0].upper(), form)}
    return {form.encode() for form in forms}


def holds(data: bytes, value: str) -> bool:
    """Whether the value is in the data, in any spelling."""
    return any(fast_find(data, spelling) >= 0 for spelling in spellings(value))


def unescaped(raw: bytes, depth: int = 1) -> str:
    """The text of a value that stands inside this many JSON strings."""
    text = as_text(raw)
    for _ in range(depth if "\\" in text else 0):
        try:
            text = json.loads(f'"{text}"', strict=False)
        except ValueError:
            break
    return well_formed(text)


def _plain_character(found: re.Match[bytes]) -> bytes:
    character = bytes([int(found[2], 16)]) if found[2] else b"/"
    # A quote must keep its depth, or it would seem to end the string that holds it.
    return b"\\" * (2 * len(found[1]) - 1) + character if character == b'"' else character


def _view(
    data: bytes, escape: re.Pattern[bytes], resolve: Callable[[re.Match[bytes]], bytes]
) -> View:
    parts = []
    edges = []
    at = 0
    size = 0
    for found in escape.finditer(data):
        plain = resolve(found)
        start = size + found.start() - at
        parts += [data[at : found.start()], plain]
        at = found.end()
        size = start + len(plain)
        edges.append((start, size, found.start(), at))
    return View(b"".join([*parts, data[at:]]), edges)
