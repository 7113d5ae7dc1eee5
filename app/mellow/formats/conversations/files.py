"""Reads the JSON values in a file of conversations, and keeps count of what had to be skipped."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from io import TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import IO, Any

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsontext import string
from mellow.base.units import format_size, from_datetime
from mellow.formats.json_stream import LARGEST_VALUE, JsonStream
from mellow.formats.jsonl import MOMENTS
from mellow.store.retention.pruning import Progress

_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".xz": lzma.open,
    ".bz2": bz2.open,
}
_READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error)
_REASONS_SHOWN = 5


@dataclass(slots=True)
class Reading:
    """The progress of reading some files, and what was skipped in them."""

    report: Progress
    total_bytes: int
    done_bytes: int = 0
    skipped: list[str] = field(default_factory=list)
    unfinished: int = 0
    """How many answers were still being written, and so wait for the next import."""

    @property
    def left_out(self) -> int:
        return len(self.skipped) + self.unfinished

    def skip(self, place: str, reason: str) -> None:
        self.skipped.append(f"Skipped {place}: {reason}.")

    def pass_over(self, size: int) -> None:
        """Counts bytes that need not be read."""
        self._advance(self.done_bytes + size)

    def notes(self) -> list[str]:
        """Sentences that say what was skipped, and why."""
        notes = self.skipped[:_REASONS_SHOWN]
        if len(self.skipped) > _REASONS_SHOWN:
            notes.append(f"Skipped {len(self.skipped) - _REASONS_SHOWN:,} more.")
        return notes

    def lines(self, path: Path) -> Iterator[tuple[str, Any]]:
        """Yields the place and the value of each line of JSON. A damaged line is skipped."""
        for number, line in self._text_lines(path):
            yield from self._parsed(f"line {number} of {path.name}", line)

    def values(self, path: Path) -> Iterator[tuple[str, Any]]:
        """Like `lines`, for a file that may also be one JSON document on many lines.

        The list that a .json file may be comes as an iterator, which reads one item at a time.
        """
        if plain_suffix(path) == ".json" and opening_text(path, 1024).lstrip().startswith("["):
            yield path.name, self._list_items(path)
            return
        lines = self._text_lines(path)
        head = [pair for _, pair in zip(range(2), lines, strict=False)]
        if any(isinstance(jsontext.parse(line), dict) for _, line in head):
            for number, line in chain(head, lines):
                yield from self._parsed(f"line {number} of {path.name}", line)
            return
        try:
            yield path.name, jsontext.loads(_joined(path, chain(head, lines)))
        except ValueError as error:
            raise _not_json(path, error) from None

    def _list_items(self, path: Path) -> Iterator[Any]:
        before = self.done_bytes
        try:
            with path.open("rb") as raw, as_text_file(raw, path) as file:
                stream = JsonStream(file)
                for _ in stream.items():
                    item = stream.value()
                    jsontext.check_depth(item)
                    yield item
                    self._advance(before + raw.tell())
                stream.expect_end()
        except (ValueError, *_READ_ERRORS) as error:
            raise _not_json(path, error) from None

    def _advance(self, done_bytes: int) -> None:
        self.done_bytes = done_bytes
        self.report(done_bytes, max(self.total_bytes, done_bytes))

    def _parsed(self, place: str, line: str) -> Iterator[tuple[str, Any]]:
        try:
            value = jsontext.loads(line)
        except ValueError:
            self.skip(place, "it is not valid JSON" if line.endswith("\n") else "it is cut off")
        else:
            yield place, value

    def _text_lines(self, path: Path) -> Iterator[tuple[int, str]]:
        before = self.done_bytes
        try:
            with path.open("rb") as raw, as_text_file(raw, path) as file:
                for number, line in enumerate(iter(lambda: file.readline(LARGEST_VALUE), ""), 1):
                    if len(line) == LARGEST_VALUE:
                        raise _too_large(path)
                    self._advance(before + raw.tell())
                    if not line.isspace():
                        yield number, line
        except _READ_ERRORS as error:
            self.skip(f"the rest of {path.name}", str(error).rstrip("."))


def _joined(path: Path, lines: Iterator[tuple[int, str]]) -> str:
    """The file's text. Blank lines are put back, so that an error names the right line."""
    parts = []
    size = 0
    last_number = 0
    for number, line in lines:
        size += len(line)
        if size > LARGEST_VALUE:
            raise _too_large(path)
        parts.append("\n" * (number - last_number - 1) + line)
        last_number = number
    return "".join(parts)


def _not_json(path: Path, error: Exception) -> UsageError:
    return UsageError(f"{path} is not valid JSON: {error}. Mend it, and try again.")


def _too_large(path: Path) -> UsageError:
    return UsageError(
        f"{path} has a JSON value of over {format_size(LARGEST_VALUE)}. "
        "Save it as JSON Lines, with one transcript on each line."
    )


@contextmanager
def as_text_file(raw: IO[bytes], path: Path) -> Iterator[TextIOWrapper]:
    """The file's text, decompressed if its name ends in .gz, .xz or .bz2."""
    decompressor = _DECOMPRESSORS.get(path.suffix.lower())
    if decompressor:
        raw = decompressor(raw)
    with TextIOWrapper(raw, "utf-8-sig", errors="replace") as file:
        yield file


def opening_text(path: Path, characters: int) -> str:
    """The start of a file's text, or nothing if it cannot be read."""
    with suppress(*_READ_ERRORS), path.open("rb") as raw, as_text_file(raw, path) as file:
        return file.read(characters)
    return ""


def plain_suffix(path: Path) -> str:
    """A file's suffix in lower case, before any of a compressed file."""
    if path.suffix.lower() in _DECOMPRESSORS:
        path = path.with_suffix("")
    return path.suffix.lower()


def moment_of(value: Any) -> int | None:
    """A log's timestamp in microseconds, or None if it is not one. Without a zone it is in UTC."""
    with suppress(ValueError, OverflowError):
        stated = datetime.fromisoformat(string(value).strip().upper())
        moment = from_datetime(stated.replace(tzinfo=stated.tzinfo or UTC))
        if moment in MOMENTS:
            return moment
    return None
