"""Long documents whose lines are styled only when shown, and fitted to the terminal's width."""

import json
import re
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, chain, zip_longest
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
_ENCODED_DATA = re.compile(r'"(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/]{1024}[A-Za-z0-9+/=]*"')


class _Lazy(Sequence[Line]):
    @abstractmethod
    def _line(self, index: int) -> Line: ...

    @overload
    def __getitem__(self, index: int) -> Line: ...
    @overload
    def __getitem__(self, index: slice) -> list[Line]: ...
    def __getitem__(self, index: int | slice) -> Line | list[Line]:
        chosen = range(len(self))[index]
        return self._line(chosen) if isinstance(chosen, int) else list(map(self._line, chosen))


class Styled(_Lazy, Generic[T]):
    def __init__(self, items: Sequence[T], style: Callable[[T], Line]) -> None:
        self._items, self._style = items, style

    def __len__(self) -> int:
        return len(self._items)

    def _line(self, index: int) -> Line:
        return self._style(self._items[index])


class Joined(_Lazy):
    def __init__(self, *parts: Sequence[Line]) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(map(len, parts))]

    def __len__(self) -> int:
        return self._starts[-1]

    def _line(self, index: int) -> Line:
        part = bisect_right(self._starts, index) - 1
        return self._parts[part][index - self._starts[part]]


def paragraph(text: str, tone: Tone = "plain", indent: str = "") -> Sequence[Line]:
    return Styled(split_lines(text), lambda line: [(indent + line, tone)])


def note(text: str) -> list[Line]:
    return [[(text, "muted")]]


def body(payload: Payload) -> Sequence[Line]:
    gap: list[Line] = []
    if payload.gap:
        gap = [[(f"This body is not whole: {payload.gap}.", "warning")]]
    if not payload.body:
        return gap or note("No body.")
    if is_binary(payload.body):
        return Joined(gap, note(f"{format_size(len(payload.body))} of binary data."))
    return Joined(gap, json_or_text(as_text(payload.body)))


def raw(payload: Payload) -> Sequence[Line]:
    """Text exactly as it was sent, and anything else as a hex dump."""
    data = payload.body
    if not is_binary(data) and (text := as_text(data)).encode() == data:
        return Styled(text.split("\n"), lambda line: [(line, "plain")])

    def row(offset: int) -> Line:
        some = data[offset : offset + _HEX_ROW]
        letters = "".join(chr(byte) if 32 <= byte < 127 else "·" for byte in some)
        return [(f"{offset:08x}  ", "muted"), (f"{some.hex(' '):<49}", "plain"), (letters, "muted")]

    return Styled(range(0, len(data), _HEX_ROW), row)


def json_or_text(text: str) -> Sequence[Line]:
    try:
        # Numbers keep their spelling, so that 1.0 and 20-digit ids show as they were sent.
        exact = orjson.Fragment
        value = json.loads(text, parse_int=exact, parse_float=exact, parse_constant=exact)
        indented = orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
    except (ValueError, TypeError, RecursionError):
        return paragraph(text)
    return Styled(indented.split("\n"), _json_line)


def _json_line(text: str) -> Line:
    found = _JSON_LINE.fullmatch(text) if len(text) < 1024 else _long_json_line(text)
    if not found:
        return [(text, "plain")]
    indent, key, value, comma = found.groups("")
    return [(indent + key, "key"), _json_value(value), (comma, "muted")]


def _long_json_line(text: str) -> re.Match[str] | None:
    return re.fullmatch(r'( *)("[^"\\]*": )?(.*")(,?)', text, re.S)


def _json_value(value: str) -> Span:
    if data := _ENCODED_DATA.fullmatch(value):
        return f'"{data[1] or ""}…" ({format_size(len(value) - 2)} of base64)', "muted"
    if value.startswith('"'):
        return value, "plain"
    return value, "muted" if value[:1] in "{}[]" else "literal"


def line_width(line: Line) -> int:
    # Span by span: most are plain or repeated, and those are measured at once.
    return sum(cell_len(text) for text, _ in line)


def padded(line: Line, width: int) -> Line:
    return [*line, (" " * (width - line_width(line)), "plain")]


def cut(line: Line, width: int) -> Line:
    if line_width(line) <= width:
        return line
    kept: list[Span] = []
    for text, tone in line if width > 0 else ():
        if cell_len(text) >= width:
            return [*kept, (set_cell_size(text, width - 1) + "…", tone)]
        kept.append((text, tone))
        width -= cell_len(text)
    return kept


def side_by_side(blocks: Sequence[Sequence[Line]], widths: Sequence[int]) -> list[Line]:
    def fitted(line: Line | None, width: int) -> Line:
        return padded(cut([(visible(text), tone) for text, tone in line or ()], width), width)

    return [[*chain(*map(fitted, row, widths))] for row in zip_longest(*blocks)]
