"""How much of the disk the log takes, and which records take it."""

import heapq
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mellow.base.jsontext import Json
from mellow.store.content import unpack_numbers
from mellow.store.database import open_connection
from mellow.store.errors import as_log_errors
from mellow.store.sql import Db, one_value

_LARGEST_LISTED = 5
_RECORDS = """SELECT seq, kind, coalesce(model, host, tool, ''), summary, contents.pieces,
    length(envelope) + length(response) + length(contents.pieces)
FROM records JOIN contents USING (seq) ORDER BY seq"""


class RecordSize(NamedTuple):
    """The stored bytes of one record's content. A resent piece counts for its first record."""

    size: int
    seq: int
    kind: str
    name: str
    """Its model, or else its host or its tool."""
    summary: str


class GroupSize(NamedTuple):
    """The stored bytes of the records with one kind and name."""

    size: int
    records: int
    kind: str
    name: str


@dataclass(frozen=True, slots=True)
class LogSize:
    """The bytes that the log's files take, and its groups and records, the largest first."""

    size: int
    groups: list[GroupSize]
    largest: list[RecordSize]

    @property
    def records(self) -> int:
        return sum(group.records for group in self.groups)

    @property
    def overhead(self) -> int:
        """What is not content: metadata, indexes and free pages."""
        return max(0, self.size - sum(group.size for group in self.groups))

    def as_json(self) -> Json:
        return {
            "size": self.size,
            "records": self.records,
            "groups": [group._asdict() for group in self.groups],
            "largest": [record._asdict() for record in self.largest],
        }


def file_size(log: Path) -> int:
    """The bytes of the database and its write-ahead log."""
    files = (log, Path(f"{log}-wal"))
    return sum(file.stat().st_size for file in files if file.exists())


def used_bytes(db: Db) -> int:
    """The size of the database, without the free pages that new records will fill."""
    sql = "SELECT (page_count - freelist_count) * page_size FROM "
    return int(one_value(db, f"{sql} pragma_page_count, pragma_freelist_count, pragma_page_size"))


def record_sizes(db: Db) -> Iterator[RecordSize]:
    """The size of each record, the oldest first."""
    # Pieces are numbered in the order in which records first sent them.
    with (
        closing(db.execute("SELECT id, length(data) FROM pieces ORDER BY id")) as pieces,
        closing(db.execute(_RECORDS)) as records,
    ):
        piece = pieces.fetchone()
        for seq, kind, name, summary, recipe, size in records:
            last_id = 0
            with suppress(ValueError, TypeError):  # Damage is for `mellow verify` to report.
                last_id = max(unpack_numbers(recipe), default=0)
            while piece and piece[0] <= last_id:
                size += piece[1]
                piece = pieces.fetchone()
            yield RecordSize(size, seq, kind, name, summary)


def measure_log(log: Path) -> LogSize:
    """Reads the size of every record. It blocks, so call it on a thread."""
    sizes: Counter[tuple[str, str]] = Counter()
    counts: Counter[tuple[str, str]] = Counter()

    def counted(db: Db) -> Iterator[RecordSize]:
        for record in record_sizes(db):
            sizes[record.kind, record.name] += record.size
            counts[record.kind, record.name] += 1
            yield record

    with as_log_errors(log), closing(open_connection(log)) as db:
        largest = heapq.nlargest(_LARGEST_LISTED, counted(db))
    groups = [GroupSize(size, counts[key], *key) for key, size in sizes.most_common()]
    return LogSize(file_size(log), groups, largest)
