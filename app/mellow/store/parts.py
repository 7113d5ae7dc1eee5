"""Cuts a message into parts that its later versions repeat, so that the log stores them once.

A history that is kept in one message grows at its end, and a cache mark moves from message to
message. Either way the message is a new piece, but its long texts are not new.
"""

import re
import zlib
from collections.abc import Iterator

LONG_MESSAGE = 16 * 2**10
"""A longer message is cut."""

_SHORTEST_TEXT = 1024
_SHORTEST_PART = 3 * 2**10
_LONGEST_PART = 16 * 2**10
_BREAKS_PER_CUT = 32
_HASHED_BYTES = 24

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_BREAK = re.compile(rb"\\n|\. ")
# Neither inside an escape nor inside a character.
_SAFE_PLACE = re.compile(rb" |[\w+/]{6}|(?<!\\)(?=[\\\xc2-\xf4])")


def cut_message(data: bytes) -> list[bytes]:
    """Returns `[frame, text, frame, …, text, frame]`, which joined is the data.

    Each text is a stretch of one long JSON string. A frame is what lies between, and may be empty.
    """
    cut = []
    taken = 0
    for string in _STRING.finditer(data):
        start = string.start() + 1
        if string.end() - start > _SHORTEST_TEXT:
            for end in _part_ends(data, start, string.end() - 1):
                cut += [data[taken:start], data[start:end]]
                start = end
                taken = end
    return [*cut, data[taken:]]


def _part_ends(data: bytes, start: int, end: int) -> Iterator[int]:
    while end - start > _SHORTEST_PART:
        start = _next_cut(data, start, end)
        if start < end:
            yield start
    yield end


def _next_cut(data: bytes, start: int, end: int) -> int:
    """The text itself chooses the place, so an edit earlier in it moves no cut further on."""
    limit = min(start + _LONGEST_PART, end)
    for found in _BREAK.finditer(data, start + _SHORTEST_PART, limit):
        at = found.end()
        if zlib.crc32(data[at - _HASHED_BYTES : at]) % _BREAKS_PER_CUT == 0:
            return at
    place = _SAFE_PLACE.search(data, limit, end)
    return place.end() if place else end
