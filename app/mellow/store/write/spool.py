"""The spool: records that wait in files for the log, and a count of those that were lost.

The count is the name of an empty file, since a full disk still has room for that. Its process
holds a lock on it and renames it as the count grows.
"""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple, Self

import orjson

from mellow.base.home import open_private, write_private
from mellow.base.records import Entry, Piece, new_id
from mellow.base.text import plural
from mellow.base.units import now, rfc3339
from mellow.store.content import envelope_of, pack, unpack, unpack_content
from mellow.store.disk_space import check_room
from mellow.store.errors import DiskFull
from mellow.store.locks import is_unowned, try_lock
from mellow.store.migrations import record_from_values
from mellow.store.write.writer import request_pieces, storable, system_entry

SPOOLED = "*-*-*.records"
_ABANDONED_SECONDS = 600

LOST = "*.lost"
_REASONS = {"full": "the disk was full", "failed": "writing failed"}


def spool_folder(log: Path) -> Path:
    return log.with_name("spool")


def prepare_spool(log: Path) -> None:
    """Makes its folder before the disk is full, and removes what killed processes left there."""
    folder = spool_folder(log)
    folder.mkdir(mode=0o700, exist_ok=True)
    for file in (*folder.glob(".*"), *folder.glob("*.lock")):
        if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS and is_unowned(file):
            file.unlink(missing_ok=True)


def spool(log: Path, entries: Sequence[Entry]) -> None:
    """The entries are masked, and the content policy has been applied to them."""
    check_room(log)
    folder = spool_folder(log)
    folder.mkdir(mode=0o700, exist_ok=True)
    name = f"{now():019}-{os.urandom(4).hex()}-{len(entries)}.records"
    write_private(folder / name, _packed(entries))


def count_in(file: Path) -> int:
    """How many records a file in the spool's folder stands for."""
    count = file.stem.rpartition("-")[2]
    return int(count) if count.isdecimal() else 0


def read_spooled(file: Path) -> list[Entry]:
    index, _, data = unpack(file.read_bytes()).partition(b"\n")
    sizes, rows = orjson.loads(index)
    blobs = [data[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]
    entries = []
    for columns, envelope, response, parts, newest in rows:
        pieces = [Piece(blobs[place], is_message) for place, is_message in parts]
        request = b"".join([piece.data for piece in pieces])
        content = unpack_content(blobs[envelope], request, blobs[response])
        last = None if newest is None else Piece(blobs[newest], is_message=True)
        entries.append(
            Entry(record_from_values(columns), replace(content, pieces=pieces, newest=last))
        )
    return entries


def _packed(entries: Sequence[Entry]) -> bytes:
    """A line of JSON, then the bytes that it refers to by place. Resent history is there once."""
    blobs: dict[bytes, int] = {}

    def place(data: bytes) -> int:
        return blobs.setdefault(data, len(blobs))

    rows = [
        (
            tuple(record),
            place(pack(envelope_of(content))),
            place(content.response.body if content.response else b""),
            [(place(piece.data), piece.is_message) for piece in request_pieces(content)],
            content.newest and place(content.newest.data),
        )
        for record, content in map(storable, entries)
    ]
    return pack(b"".join([orjson.dumps([list(map(len, blobs)), rows]), b"\n", *blobs]))


class Loss(NamedTuple):
    id: str
    """Of the record that will tell of it, so that it is told once."""
    cause: str
    from_us: int
    to_us: int
    records: int

    @property
    def file_name(self) -> str:
        return f"{'-'.join(map(str, self))}.lost"

    @classmethod
    def named_by(cls, file: Path) -> Self | None:
        found = re.fullmatch(r"(\w+)-(full|failed)-(\d{1,17})-(\d{1,17})-(\d{1,17})", file.stem)
        return found and cls(found[1], found[2], int(found[3]), int(found[4]), int(found[5]))

    def entry(self) -> Entry:
        summary = f"{plural(self.records, 'record')} could not be logged: {_REASONS[self.cause]}"
        period = {"from": rfc3339(self.from_us), "to": rfc3339(self.to_us)}
        record, content = system_entry(
            "lost", summary, "failed", records=self.records, period=period
        )
        duration = max(0, self.to_us - self.from_us)
        placed = record._replace(id=self.id, started_us=self.from_us, duration_us=duration)
        return Entry(placed, content)


class LossCounter:
    """This process's loss that the log does not tell of yet."""

    def __init__(self, log: Path) -> None:
        self.loss: Loss | None = None
        self.file: Path | None = None
        self._folder = spool_folder(log)
        self._lock: int | None = None

    def add(self, count: int, error: Exception) -> None:
        cause = "full" if isinstance(error, DiskFull) else "failed"
        so_far = self.loss or Loss(new_id(), cause, now(), 0, 0)
        self._count(so_far._replace(to_us=now(), records=so_far.records + count))

    def settle(self, recorded: Loss) -> None:
        """More may have been lost while that was being recorded."""
        latest = self.loss
        if self.file:
            self.file.unlink(missing_ok=True)
        self.close()
        if latest and (more := latest.records - recorded.records):
            self._count(Loss(new_id(), latest.cause, recorded.to_us, latest.to_us, more))

    def close(self) -> None:
        """Leaves the count to whichever process next finds room."""
        if self._lock is not None:
            os.close(self._lock)
        self.loss = self.file = self._lock = None

    def _count(self, loss: Loss) -> None:
        self.loss = loss
        with suppress(OSError):  # Then the count lasts only as long as this process.
            self.file = (self.file or self._locked_file()).rename(self._folder / loss.file_name)

    def _locked_file(self) -> Path:
        """Under a name that nobody looks for, until it is locked."""
        file = self._folder / f".{new_id()}"
        self._lock = open_private(file)
        try_lock(self._lock)
        return file
