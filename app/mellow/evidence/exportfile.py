"""Reads a JSONL export, one line at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TextIO

from pydantic import ValidationError

from mellow import __version__, jsontext
from mellow.errors import MellowError, UsageError
from mellow.evidence.checking import Fault, edited, follow
from mellow.evidence.lines import (
    CLOSING_FENCE,
    FORMAT,
    FORMAT_VERSION,
    OPENING_FENCE,
    UNREADABLE,
    Bare,
    Manifest,
    as_version_1,
    differing_fields,
    read_record,
    record_line,
)
from mellow.store.chain import Link, Sealed
from mellow.store.pruning import Progress
from mellow.units import format_size, rfc3339

_LONGEST_MANIFEST = 16 * 2**20
# Two bodies of 64 MB and the answer read from one, with every byte escaped.
_LONGEST_LINE = 1200 * 2**20
_STRETCH = 2**20


class ExportFile:
    def __init__(self, path: Path, file: TextIO, report: Progress) -> None:
        self.path = path
        self.output_differs = False
        """Another version of Mellow read some answer differently than this one does."""
        self.is_in_a_report = False
        self._file, self._report = file, report
        self._size, self._done = os.fstat(file.fileno()).st_size, 0
        self.manifest = self._read_manifest()

    @classmethod
    @contextmanager
    def open(cls, path: Path, report: Progress) -> Iterator[Self]:
        try:
            # A damaged byte then fails its own record's check, and not the whole file.
            file = path.open(encoding="utf-8-sig", errors="surrogateescape")
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
        with file:
            yield cls(path, file, report)

    def checked(self) -> Iterator[tuple[Link, Sealed | Bare]]:
        """Raises Fault at the first record that does not verify, or at the end for the manifest."""
        manifest, position = self.manifest, self.manifest.chain
        has_all = manifest.records == position.last_seq - position.first_seq + 1
        count, models, earliest, latest = 0, set(), 2**63, 0
        for link, item in follow(position.start, position.end, self._items()):
            if isinstance(item, Sealed):
                if (item.content is not None) != manifest.content:
                    raise edited(link.seq, "its content was taken out or put in")
                count += 1
                models.add(item.record.model or "")
                started = item.record.started_us
                earliest, latest = min(earliest, started), max(latest, started)
            elif has_all:
                message = f"Record #{link.seq} is missing: only its leaf is left."
                raise Fault("missing", link.seq, message)
            yield link, item
        if count != manifest.records or not count:
            message = f"The manifest lists {manifest.records:,} records, and {count:,} are here."
            raise Fault("missing", None, message)
        times = {"from": rfc3339(earliest), "to": rfc3339(latest)}
        if (times, models - {""}) != (manifest.time_range, set(manifest.models)):
            message = "The manifest was edited: its time range or models are not the records'."
            raise Fault("edited", None, message)

    def readable_records(self) -> Iterator[Sealed]:
        """With no check at all."""
        for text in self._lines(_LONGEST_LINE):
            with suppress(*UNREADABLE):
                yield read_record(jsontext.loads(text))

    def _items(self) -> Iterator[Sealed | Bare]:
        seq = self.manifest.chain.first_seq - 1
        for text in self._lines(_LONGEST_LINE):
            try:
                item = self._item(jsontext.loads(text))
            except UNREADABLE:
                if text.endswith("\n") or jsontext.parse(text) is not None:
                    raise edited(seq + 1, "its line is not a record") from None
                message = f"Record #{seq + 1} was cut off: the file ends in the middle of it."
                raise Fault("cut off", seq + 1, message) from None
            seq = item.seq
            yield item

    def _item(self, line: Any) -> Sealed | Bare:
        item = Bare.read(line) if line["type"] == "leaf" else read_record(line)
        # Whatever a reader of the line would see must follow from what the chain covers.
        expected = item.line() if isinstance(item, Bare) else record_line(item)
        if self.manifest.format_version == 1:
            expected = as_version_1(expected)
        fields = differing_fields(expected, line)
        written_by = (self.manifest.version, self.manifest.format_version)
        if fields == ["output"] and written_by != (__version__, FORMAT_VERSION):
            self.output_differs = True
        elif fields:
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
        """In stretches, so that a line past the limit is given up before it is copied."""
        stretches = [self._file.readline(_STRETCH)]
        while len(stretches[-1]) == _STRETCH and not stretches[-1].endswith("\n"):
            if len(stretches) * _STRETCH >= limit:
                raise UsageError(
                    f"{self.path} has a line of over {format_size(limit)}, so it is damaged or "
                    "not a Mellow export. Export it again."
                )
            stretches.append(self._file.readline(_STRETCH))
        return "".join(stretches)

    def _first_line(self) -> str:
        """Past the text of a report, which its author may have edited."""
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
                f"{self.path} is not a Mellow export: its first line is not a manifest. "
                "Only a report, or a file from `mellow export --format jsonl`, carries the chain. "
                "It must be in UTF-8. `mellow import` also takes HAR and OTLP JSON, uncompressed."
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
