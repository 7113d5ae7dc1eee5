"""Reads a JSONL export line by line, and follows a chain to the first record that does not fit."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self, TextIO

from pydantic import ValidationError

from mellow import __version__
from mellow.base import jsontext
from mellow.base.errors import MellowError, UsageError
from mellow.base.records import Entry
from mellow.base.units import format_size, rfc3339
from mellow.formats.file_kinds import seems_to_be
from mellow.formats.jsonl import (
    CLOSING_FENCE,
    FORMAT,
    FORMAT_VERSION,
    OPENING_FENCE,
    UNREADABLE,
    Manifest,
    OmittedRecord,
    as_version_1,
    differing_fields,
    read_record,
    record_line,
)
from mellow.formats.pieces import PieceReader
from mellow.store.chain import ChainedRecord, Link, RequestHashes, content_digest, leaf, next_hash
from mellow.store.retention.pruning import Progress

Problem = Literal["edited", "missing", "reordered", "cut off", "rebuilt", "not comparable"]

_LONGEST_MANIFEST = 16 * 2**20
# Two bodies of 64 MB and the answer read from one, with every byte escaped.
_LONGEST_LINE = 1200 * 2**20
_CHUNK_SIZE = 2**20
_EXPORT_MARK = re.compile(rf'"format":\s*"{FORMAT}"|\n{OPENING_FENCE}'.encode())


class Fault(Exception):
    """The chain does not verify. The message is a whole sentence that names the record."""

    def __init__(self, problem: Problem, seq: int | None, message: str) -> None:
        super().__init__(message)
        self.problem = problem
        self.seq = seq


def edited(seq: int, reason: str) -> Fault:
    return Fault("edited", seq, f"Record #{seq} was edited: {reason}.")


def follow(
    start: Link, end: Link, items: Iterator[ChainedRecord | OmittedRecord]
) -> Iterator[tuple[Link, ChainedRecord | OmittedRecord]]:
    """Checks the items from `start` to `end`, and yields each with its link. Raises Fault."""
    link = start
    hashes = RequestHashes()
    unchecked_from = None  # The first of the omitted records since the last one that was checked.
    for item in items:
        seq = link.seq + 1
        if item.seq != seq:
            raise _out_of_place(seq, item, items)
        if seq > end.seq:
            raise Fault("edited", seq, f"Record #{seq} was added after the end of the chain.")
        if isinstance(item, OmittedRecord):
            link = Link(seq, next_hash(link.hash, item.leaf))
            unchecked_from = unchecked_from or seq
        else:
            _check_content(item, hashes)
            _check_place(item, link, items, unchecked_from)
            link = Link(seq, item.hash)
            unchecked_from = None
        yield link, item
    if link.seq < end.seq:
        raise cut_off(link.seq, end.seq)
    if link != end:
        raise edited(end.seq, "the chain does not end with the hash that is stated for it")


def cut_off(last: int, expected: int, claim: str = "it should go") -> Fault:
    """Returns the fault of a chain that stops early. `claim` says who expected more."""
    reason = f"the chain stops before it, but {claim} on to #{expected}"
    return Fault("cut off", last + 1, f"Record #{last + 1} was cut off: {reason}.")


def _check_content(item: ChainedRecord, hashes: RequestHashes) -> None:
    """Raises Fault unless the record's content matches its digest."""
    seq = item.seq
    content = None if item.is_remasked else item.content
    try:
        content_fits = not content or item.digest == content_digest(
            Entry(item.record, content), item.salt, hashes.of(content)
        )
        has_own_parts = not content or item.record.summary_holds_its_parts
    except TypeError:
        content_fits = has_own_parts = False
    if not content_fits:
        raise edited(seq, "its content does not match its digest")
    if not has_own_parts:
        raise edited(seq, "its label or gist is not a part of its summary")


def _check_place(
    item: ChainedRecord,
    previous: Link,
    rest: Iterator[ChainedRecord | OmittedRecord],
    unchecked_from: int | None,
) -> None:
    """Raises Fault unless the record's fields match its hash, right after `previous`."""
    seq = item.seq
    if item.record.observed_parent_id is not None and not item.record.inferred:
        raise edited(seq, "it has an observed_parent_id, though nothing about it was inferred")
    if _fits(item, previous):
        return
    if _comes_later(previous, rest):
        raise Fault("reordered", seq, f"Record #{seq} was reordered: it stands later in the chain.")
    if unchecked_from:
        before = f"a left-out record before it, from #{unchecked_from} on,"
        raise Fault("edited", seq, f"Record #{seq} or {before} was edited.")
    raise edited(seq, "its fields do not match its hash")


def _fits(item: ChainedRecord, previous: Link) -> bool:
    """Whether the record was chained right after this link, whatever seq it now claims."""
    record = item.record
    if record.seq != previous.seq + 1:
        record = record._replace(seq=previous.seq + 1)
    try:
        return item.hash == next_hash(previous.hash, item.leaf or leaf(record, item.digest))
    except (TypeError, AttributeError):  # A column holds a type that Mellow never writes.
        return False


def _comes_later(previous: Link, rest: Iterator[ChainedRecord | OmittedRecord]) -> bool:
    later = _readable(rest)
    return any(isinstance(item, ChainedRecord) and _fits(item, previous) for item in later)


def _out_of_place(
    seq: int, found: ChainedRecord | OmittedRecord, rest: Iterator[ChainedRecord | OmittedRecord]
) -> Fault:
    if found.seq < seq:
        message = f"Record #{found.seq} was reordered or repeated: it stands after #{seq - 1}."
        return Fault("reordered", found.seq, message)
    if any(item.seq == seq for item in _readable(rest)):
        return Fault(
            "reordered", seq, f"Record #{seq} was reordered: it stands after #{found.seq}."
        )
    return Fault("missing", seq, f"Record #{seq} is missing: the next one is #{found.seq}.")


def _readable(
    items: Iterator[ChainedRecord | OmittedRecord],
) -> Iterator[ChainedRecord | OmittedRecord]:
    """Yields items up to the first fault. While looking ahead, only the earlier one counts."""
    with suppress(Fault):
        yield from items


class ExportFile:
    """An open JSONL export, or a report that ends with one. It can be read once."""

    def __init__(self, path: Path, file: TextIO, pieces: PieceReader, report: Progress) -> None:
        self.path = path
        self.output_differs = False
        """Another version of Mellow read some answer differently than this one does."""
        self.is_in_a_report = False
        self._file = file
        self._report = report
        self._size = os.fstat(file.fileno()).st_size
        self._done = 0
        self._pieces = pieces
        self._piece_problem: str | None = None
        self.manifest = self._read_manifest()

    @classmethod
    @contextmanager
    def open(cls, path: Path, report: Progress) -> Iterator[Self]:
        try:
            # A damaged byte then fails its own record's check, and not the whole file.
            file = path.open(encoding="utf-8-sig", errors="surrogateescape")
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
        with file, closing(PieceReader()) as pieces:
            yield cls(path, file, pieces, report)

    def checked(self) -> Iterator[tuple[Link, ChainedRecord | OmittedRecord]]:
        """Yields the records as they verify, then checks the manifest. Raises Fault."""
        manifest = self.manifest
        position = manifest.chain
        has_all = manifest.records == position.last_seq - position.first_seq + 1
        count = 0
        models = set()
        earliest = 2**63
        latest = 0
        for link, item in follow(position.start, position.end, self._items()):
            if self._piece_problem:
                raise edited(link.seq, self._piece_problem)
            if isinstance(item, ChainedRecord):
                if (item.content is not None) != manifest.content:
                    raise edited(link.seq, "its content was taken out or put in")
                count += 1
                models.add(item.record.model or "")
                started = item.record.started_us
                earliest = min(earliest, started)
                latest = max(latest, started)
            elif has_all:
                message = f"Record #{link.seq} is missing: only its leaf is left."
                raise Fault("missing", link.seq, message)
            yield link, item
        if self._pieces.end_record():
            raise Fault("edited", None, "A piece was added after the last record.")
        if count != manifest.records or not count:
            message = f"The manifest lists {manifest.records:,} records, and {count:,} are here."
            raise Fault("missing", None, message)
        times = {"from": rfc3339(earliest), "to": rfc3339(latest)}
        if (times, models - {""}) != (manifest.time_range, set(manifest.models)):
            message = "The manifest was edited: its time range or models are not the records'."
            raise Fault("edited", None, message)

    def readable_records(self) -> Iterator[ChainedRecord]:
        """Yields every record that can be read, without verifying any."""
        for text in self._lines(_LONGEST_LINE):
            with suppress(*UNREADABLE):
                line = jsontext.loads(text)
                if not self._pieces.take(line):
                    yield read_record(line, self._pieces)

    def _items(self) -> Iterator[ChainedRecord | OmittedRecord]:
        seq = self.manifest.chain.first_seq - 1
        for text in self._lines(_LONGEST_LINE):
            try:
                line = jsontext.loads(text)
                if self.manifest.format_version > 1 and self._pieces.take(line):
                    continue
                item = self._item(line)
            except UNREADABLE:
                if text.endswith("\n") or jsontext.parse(text) is not None:
                    raise edited(seq + 1, "its line is not a record") from None
                message = f"Record #{seq + 1} was cut off: the file ends in the middle of it."
                raise Fault("cut off", seq + 1, message) from None
            seq = item.seq
            self._piece_problem = self._pieces.end_record()
            yield item

    def _item(self, line: Any) -> ChainedRecord | OmittedRecord:
        # Whatever a reader of the line would see must follow from what the chain covers.
        item: ChainedRecord | OmittedRecord
        if line["type"] == "leaf":
            item = OmittedRecord.read(line)
            expected = item.line()
        else:
            item = read_record(line, self._pieces)
            expected = record_line(item, jsontext.mapping(line.get("request")).get("pieces"))
        if self.manifest.format_version == 1:
            expected = as_version_1(expected)
        fields = differing_fields(expected, line)
        written_by = (self.manifest.version, self.manifest.format_version)
        if fields == ["output"] and written_by != (__version__, FORMAT_VERSION):
            self.output_differs = True
        elif fields and not self._pieces.problem:
            raise edited(item.seq, f"its {fields[0]!r} does not fit the rest of it")
        return item

    def _lines(self, limit: int) -> Iterator[str]:
        while text := self._next_line(limit):
            self._done += len(text)
            self._report(self._done, max(self._size, self._done + 1))
            if self.is_in_a_report and text.startswith(CLOSING_FENCE):
                break
            if not text.isspace():
                yield text
        self._report(max(self._size, self._done), max(self._size, self._done))

    def _next_line(self, limit: int) -> str:
        """Reads a line in chunks, so that one over the limit is refused before it is joined."""
        chunks = [self._file.readline(_CHUNK_SIZE)]
        while len(chunks[-1]) == _CHUNK_SIZE and not chunks[-1].endswith("\n"):
            if len(chunks) * _CHUNK_SIZE >= limit:
                raise UsageError(
                    f"{self.path} has a line of over {format_size(limit)}, so it is damaged. "
                    "Export it again."
                )
            chunks.append(self._file.readline(_CHUNK_SIZE))
        return "".join(chunks)

    def _first_line(self) -> str:
        """Returns the manifest's line. In a report it follows the text, which is skipped."""
        lines = self._lines(_LONGEST_MANIFEST)
        for number, text in enumerate(lines):
            if not number and text.lstrip().startswith("{"):
                return text
            if text.rstrip() == OPENING_FENCE:
                self.is_in_a_report = True
                return next(lines, "")
            if self._done > _LONGEST_MANIFEST:
                break
        return ""

    def _read_manifest(self) -> Manifest:
        first = jsontext.mapping(jsontext.parse(self._first_line()))
        if first.get("format") != FORMAT:
            raise UsageError(
                f"{seems_to_be(self.path)} Only a report, or a file from "
                "`mellow export --format jsonl`, has the records with their chain."
            )
        version = first.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UsageError(
                f"{self.path} is from a newer Mellow (export format {version}; this one reads "
                f"{FORMAT_VERSION}). Upgrade Mellow."
            )
        try:
            return Manifest.model_validate(first)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise MellowError(
                f"The manifest of {self.path} was edited: its {field} is missing or wrong."
            ) from None


def is_export(path: Path) -> bool:
    """Whether a file starts as an export or a report does."""
    with path.open("rb") as file:
        return _EXPORT_MARK.search(file.read(_LONGEST_MANIFEST)) is not None
