"""Reads a large JSON file one value at a time, so that only that value is in memory.

The standard library parses each value. Streaming parsers do not say where a value stands in the
file, and refuse or alter some of what traffic holds, such as a lone surrogate.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from mellow.base.units import format_size

LARGEST_VALUE = 512 * 2**20

_CHUNK_SIZE = 4 * 2**20
_LONGEST_TOKEN = 16
"""An error this near the end of the text may only mean that the rest has not been read."""
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_DECODER = json.JSONDecoder()


class InvalidJson(ValueError):
    """The text is not JSON. The message says why, and on which line."""

    def __init__(self, reason: str, line: int, *, is_on_last_line: bool = False) -> None:
        super().__init__(f"{reason}, on line {line}")
        self.line = line
        self.is_on_last_line = is_on_last_line


class JsonStream:
    """A position in a file of JSON. Its methods raise InvalidJson."""

    def __init__(self, file: TextIO, decoder: json.JSONDecoder = _DECODER) -> None:
        self._file = file
        self._decoder = decoder
        self._text = ""
        self._at = 0
        self._dropped = 0
        self._dropped_lines = 0

    @property
    def position(self) -> int:
        """How many characters lie behind."""
        return self._dropped + self._at

    @property
    def line(self) -> int:
        return self._line_of(self._at)

    def peek(self) -> str:
        """Skips space, and returns the next character, or "" at the end of the file."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def value(self) -> Any:
        """Reads the next value whole."""
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_unfinished = error.msg.startswith("Unterminated") or self._is_near_end(error.pos)
                if not is_unfinished or not self._read_more():
                    raise self._error(error.msg.removesuffix(" at"), error.pos) from None
            except RecursionError:
                raise self._error("It is nested too deeply") from None
            except (ValueError, ArithmeticError):
                raise self._error("A number is too long") from None
            else:
                # A number may go on.
                if not self._is_near_end(end) or not self._read_more():
                    self._at = end
                    return value

    def items(self) -> Iterator[None]:
        """Enters an array, and stops before each item. The caller must read that."""
        return self._children("[", "]")

    def keys(self) -> Iterator[str]:
        """Enters an object, and stops after each key. The caller must read its value."""
        for _ in self._children("{", "}"):
            if self.peek() != '"':
                raise self._error("Expecting a name in double quotes")
            key = self.value()
            self._take(":")
            yield key

    def expect_end(self) -> None:
        if self.peek():
            raise self._error("Extra data")

    def _error(self, reason: str, at: int | None = None) -> InvalidJson:
        """An error at this index of the text in memory, or else at the position."""
        line = self._line_of(at or self._at)
        is_last = self._text.find("\n", self._at) < 0 and not self._read_more()
        return InvalidJson(reason, line, is_on_last_line=is_last)

    def _children(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        is_first = True
        while self.peek() != closing:
            if not is_first:
                self._take(",")
            is_first = False
            self.peek()
            yield
        self._take(closing)

    def _take(self, character: str) -> None:
        if self.peek() != character:
            raise self._error(f"Expecting {character!r}")
        self._at += 1

    def _line_of(self, index: int) -> int:
        return self._dropped_lines + self._text.count("\n", 0, index) + 1

    def _is_near_end(self, index: int) -> bool:
        return index > len(self._text) - _LONGEST_TOKEN

    def _read_more(self) -> bool:
        """Drops what lies behind and reads on. At the end of the file it changes nothing."""
        unread = len(self._text) - self._at
        if unread > LARGEST_VALUE:
            raise InvalidJson(f"One value is over {format_size(LARGEST_VALUE)}", self.line)
        # A value that does not fit is parsed again, so the text doubles each time.
        more = self._file.read(max(_CHUNK_SIZE, min(unread, LARGEST_VALUE + 1 - unread)))
        if not more:
            return False
        self._dropped += self._at
        self._dropped_lines += self._text.count("\n", 0, self._at)
        self._text = self._text[self._at :] + more
        self._at = 0
        return True
