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
from mellow.base.records import Entry, Piece, join_pieces, new_id
from mellow.base.text import plural
from mellow.base.units import now, rfc3339
from mellow.store.content import envelope_of, pack, request_pieces, unpack, unpack_content
from mellow.store.disk_space import check_room
from mellow.store.errors import DiskFull
from mellow.store.locks import is_unowned, try_lock
from mellow.store.migrations import record_from_values
from mellow.store.write.writer import storable, system_entry

SPOOLED = "*-*-*.records"
_ABANDONED_SECONDS = 600

LOST = "*.lost"
_REASONS = {"full": "the disk was full", "failed": "writing failed"}


def spool_folder(log: Path) -> Path:
    return log.with_name("spool")


def prepare_spool(log: Path) -> None:
    """Creates the spool's folder while there is space, and removes killed processes' files."""
    folder = spool_folder(log)
    folder.mkdir(mode=0o700, exist_ok=True)
    for file in (*folder.glob(".*"), *folder.glob("*.lock")):
        if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS and is_unowned(file):
            file.unlink(missing_ok=True)


def spool(log: Path, entries: Sequence[Entry]) -> None:
    """Writes entries to a new spool file. They must be masked, with the content policy applied."""
    check_room(log)
    folder = spool_folder(log)
    folder.mkdir(mode=0o700, exist_ok=True)
    name = f"{now():019}-{os.urandom(4).hex()}-{len(entries)}.records"
    write_private(folder / name, _encode_entries(entries))


def count_in(file: Path) -> int:
    """How many records a file in the spool's folder stands for."""
    count = file.stem.rpartition("-")[2]
    return int(count) if count.isdecimal() else 0


def read_spooled(file: Path) -> list[Entry]:
    """Reads the entries of one spool file."""
    index, _, data = unpack(file.read_bytes()).partition(b"\n")
    sizes, rows = orjson.loads(index)
    blobs = [data[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]
    entries = []
    for columns, envelope, response, parts, newest in rows:
        pieces = [Piece(blobs[at], is_message) for at, is_message in parts]
        request = join_pieces(pieces)
        content = unpack_content(blobs[envelope], request, blobs[response])
        last = None
        if newest is not None:
            last = Piece(blobs[newest], is_message=True)
        record = record_from_values(columns)
        entries.append(Entry(record, replace(content, pieces=pieces, newest=last)))
    return entries


def _encode_entries(entries: Sequence[Entry]) -> bytes:
    """Encodes a spool file: a line of JSON, then the blobs that it refers to by index.

    Equal blobs, such as a resent history, are stored once.
    """
    blobs: dict[bytes, int] = {}

    def index_of(data: bytes) -> int:
        return blobs.setdefault(data, len(blobs))

    rows = [
        (
            tuple(record),
            index_of(pack(envelope_of(content))),
            index_of(content.response.body if content.response else b""),
            [(index_of(piece.data), piece.is_message) for piece in request_pieces(content)],
            index_of(content.newest.data) if content.newest else None,
        )
        for record, content in map(storable, entries)
    ]
    return pack(b"".join([orjson.dumps([list(map(len, blobs)), rows]), b"\n", *blobs]))


class Loss(NamedTuple):
    """A count of records that were lost in one period, and why."""

    id: str
    """The id of the record that will report the loss, so that it is reported only once."""
    cause: str
    from_us: int
    to_us: int
    records: int

    @property
    def file_name(self) -> str:
        return f"{'-'.join(map(str, self))}.lost"

    @classmethod
    def named_by(cls, file: Path) -> Self | None:
        """Reads a loss from its file's name. Returns None for any other name."""
        found = re.fullmatch(r"(\w+)-(full|failed)-(\d{1,17})-(\d{1,17})-(\d{1,17})", file.stem)
        if not found:
            return None
        return cls(found[1], found[2], int(found[3]), int(found[4]), int(found[5]))

    def entry(self) -> Entry:
        """Returns the system record that reports this loss."""
        summary = f"{plural(self.records, 'record')} could not be logged: {_REASONS[self.cause]}"
        period = {"from": rfc3339(self.from_us), "to": rfc3339(self.to_us)}
        record, content = system_entry(
            "lost", summary, "failed", records=self.records, period=period
        )
        duration = max(0, self.to_us - self.from_us)
        placed = record._replace(id=self.id, started_us=self.from_us, duration_us=duration)
        return Entry(placed, content)


class LossCounter:
    """Counts this process's lost records, until the log has a record of the loss."""

    def __init__(self, log: Path) -> None:
        self.loss: Loss | None = None
        self.file: Path | None = None
        self._folder = spool_folder(log)
        self._lock: int | None = None

    def add(self, count: int, error: Exception) -> None:
        cause = "full" if isinstance(error, DiskFull) else "failed"
        so_far = self.loss or Loss(new_id(), cause, now(), 0, 0)
        self._save(so_far._replace(to_us=now(), records=so_far.records + count))

    def settle(self, recorded: Loss) -> None:
        """Takes a loss that is now in the log off the count. More may have been lost since."""
        latest = self.loss
        if self.file:
            self.file.unlink(missing_ok=True)
        self.close()
        if latest and latest.records != recorded.records:
            more = latest.records - recorded.records
            self._save(Loss(new_id(), latest.cause, recorded.to_us, latest.to_us, more))

    def close(self) -> None:
        """Unlocks the count's file, so that any process can record the loss."""
        if self._lock is not None:
            os.close(self._lock)
        self.loss = self.file = self._lock = None

    def _save(self, loss: Loss) -> None:
        self.loss = loss
        with suppress(OSError):  # Then the count lasts only as long as this process.
            self.file = (self.file or self._locked_file()).rename(self._folder / loss.file_name)

    def _locked_file(self) -> Path:
        """Creates and locks a file. Its name is hidden, so that nobody finds it unlocked."""
        file = self._folder / f".{new_id()}"
        self._lock = open_private(file)
        try_lock(self._lock)
        return file
