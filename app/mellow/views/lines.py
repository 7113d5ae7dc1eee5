"""Building blocks for views: lazy sequences of lines, bodies as lines, and fitting to a width.

A line is a sequence of spans, each a text and a tone. The lines of a long document are styled only
when they are shown.
"""

import json
import re
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, zip_longest
from typing import Generic, TypeVar, overload

import orjson
from rich.cells import cell_len, set_cell_size

from mellow.base.records import Payload
from mellow.base.text import Line, Span, Tone, as_text, is_binary, split_lines, visible
from mellow.base.units import format_size

BLANK: Line = ()

T = TypeVar("T")
_HEX_ROW = 16
_JSON_LINE = re.compile(r'( *)("[^"\\]*(?:\\.[^"\\]*)*": )?(.*?)(,?)', re.S)
# Only a string makes a line long, and this pattern reads one quickly.
_LONG_JSON_LINE = re.compile(r'( *)("[^"\\]*": )?(.*")(,?)', re.S)
_ENCODED_DATA = re.compile(r'"(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/]{1024}[A-Za-z0-9+/=]*"')


class _Lazy(Sequence[Line]):
    """A sequence that makes each line when it is asked for."""

    @abstractmethod
    def _line(self, index: int) -> Line: ...

    @overload
    def __getitem__(self, index: int) -> Line: ...
    @overload
    def __getitem__(self, index: slice) -> list[Line]: ...
    def __getitem__(self, index: int | slice) -> Line | list[Line]:
        chosen = range(len(self))[index]
        if isinstance(chosen, int):
            return self._line(chosen)
        return list(map(self._line, chosen))


class Styled(_Lazy, Generic[T]):
    """One line for each item, made by `style` when it is shown."""

    def __init__(self, items: Sequence[T], style: Callable[[T], Line]) -> None:
        self._items = items
        self._style = style

    def __len__(self) -> int:
        return len(self._items)

    def _line(self, index: int) -> Line:
        return self._style(self._items[index])


class Joined(_Lazy):
    """Several sequences of lines as one, without copying them."""

    def __init__(self, *parts: Sequence[Line]) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(map(len, parts))]

    def __len__(self) -> int:
        return self._starts[-1]

    def _line(self, index: int) -> Line:
        part = bisect_right(self._starts, index) - 1
        return self._parts[part][index - self._starts[part]]


def paragraph(text: str, tone: Tone = "plain", indent: str = "") -> Sequence[Line]:
    """The lines of a text, all in one tone."""
    return Styled(split_lines(text), lambda line: [(indent + line, tone)])


def note(text: str) -> list[Line]:
    """One muted line."""
    return [[(text, "muted")]]


def separated(spans: Iterable[Span], separator: Span) -> list[Span]:
    """The spans with the separator between each two."""
    line: list[Span] = []
    for span in spans:
        if line:
            line.append(separator)
        line.append(span)
    return line


def spaced(blocks: Iterable[Sequence[Line]]) -> list[Line]:
    """The blocks that are not empty, with a blank line between each two."""
    lines: list[Line] = []
    for block in blocks:
        if lines and block:
            lines.append(BLANK)
        lines += block
    return lines


def raw(payload: Payload) -> Sequence[Line]:
    """A body exactly as it was sent: as text if it is UTF-8, and otherwise as a hex dump."""
    data = payload.body
    if not is_binary(data):
        text = as_text(data)
        if text.encode() == data:
            return Styled(text.split("\n"), lambda line: [(line, "plain")])

    def hex_row(offset: int) -> Line:
        chunk = data[offset : offset + _HEX_ROW]
        letters = "".join(chr(byte) if 32 <= byte < 127 else "·" for byte in chunk)
        digits = f"{chunk.hex(' '):<49}"
        return [(f"{offset:08x}  ", "muted"), (digits, "plain"), (letters, "muted")]

    return Styled(range(0, len(data), _HEX_ROW), hex_row)


def json_or_text(text: str) -> Sequence[Line]:
    """Indented and highlighted JSON, or plain lines if the text is not JSON."""
    try:
        # Numbers keep their spelling, so that 1.0 and 20-digit ids show as they were sent.
        exact = orjson.Fragment
        value = json.loads(text, parse_int=exact, parse_float=exact, parse_constant=exact)
        indented = orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
    except (ValueError, TypeError, RecursionError):
        return paragraph(text)
    return Styled(indented.split("\n"), _json_line)


def _json_line(text: str) -> Line:
    pattern = _JSON_LINE if len(text) < 1024 else _LONG_JSON_LINE
    found = pattern.fullmatch(text)
    if not found:
        return [(text, "plain")]
    indent, key, value, comma = found.groups("")
    return [(indent + key, "key"), _json_value(value), (comma, "muted")]


def _json_value(value: str) -> Span:
    if data := _ENCODED_DATA.fullmatch(value):
        return f'"{data[1] or ""}…" ({format_size(len(value) - 2)} of base64)', "muted"
    if value.startswith('"'):
        return value, "plain"
    if value[:1] in "{}[]":
        return value, "muted"
    return value, "literal"


def line_width(line: Line) -> int:
    """How many terminal cells the line takes."""
    # Measured span by span, because cell_len is quick for plain or repeated text.
    return sum(cell_len(text) for text, _ in line)


def padded(line: Line, width: int) -> Line:
    """The line with spaces added up to the width."""
    return [*line, (" " * (width - line_width(line)), "plain")]


def cut(line: Line, width: int) -> Line:
    """The line shortened to the width, with an ellipsis if anything was cut off."""
    if line_width(line) <= width:
        return line
    if width <= 0:
        return []
    kept: list[Span] = []
    for text, tone in line:
        if cell_len(text) >= width:
            return [*kept, (set_cell_size(text, width - 1) + "…", tone)]
        kept.append((text, tone))
        width -= cell_len(text)
    return kept


def side_by_side(blocks: Sequence[Sequence[Line]], widths: Sequence[int]) -> list[Line]:
    """Lays blocks of lines out as columns, each cut or padded to its width."""
    lines: list[Line] = []
    for row in zip_longest(*blocks, fillvalue=BLANK):
        spans: list[Span] = []
        for line, width in zip(row, widths, strict=False):
            printable = [(visible(text), tone) for text, tone in line]
            spans += padded(cut(printable, width), width)
        lines.append(spans)
    return lines
