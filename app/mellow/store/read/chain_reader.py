"""Reads records in the order of the chain, for verifying, exporting and pruning."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import orjson

from mellow.base.records import Content, Record, join_pieces
from mellow.store.chain import ChainedRecord, Link
from mellow.store.content import PieceData, unpack, unpack_content, unpack_numbers
from mellow.store.database import open_connection
from mellow.store.errors import LogError, as_log_errors
from mellow.store.filters import Filter
from mellow.store.locks import head_file
from mellow.store.masks import masks_among
from mellow.store.read import label_sql
from mellow.store.read.filter_sql import Where
from mellow.store.read.reader import LogReader
from mellow.store.schema import RECORD_COLUMNS
from mellow.store.sql import Db, one_value

DAMAGE = (ValueError, KeyError, TypeError, IndexError)
"""What unpacking raises when the stored bytes are not those that were written."""

_PAGE = 500


class Extent(NamedTuple):
    """Where the chain starts and ends, according to the database and to the head file."""

    anchor: Link
    head: Link
    kept_head: Link | None
    lowest_seq: int | None
    highest_seq: int | None


class DamagedContent(LogError):
    """A record's stored content cannot be unpacked."""

    def __init__(self, seq: int | None) -> None:
        super().__init__(f"The content of record #{seq} is damaged. See `mellow verify`.")


class ChainReader:
    """Reads records by seq. Its methods block, so they belong on a thread."""

    def __init__(self, path: Path, db: Db) -> None:
        self._path = path
        self._db = db
        self.pieces = PieceData(db)

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[Self]:
        with as_log_errors(path):
            db = open_connection(path)
        with closing(db):
            yield cls(path, db)

    def extent(self) -> Extent:
        kept_head = None
        # The head file is written after the commit, so it must be read before the database.
        with suppress(FileNotFoundError):
            kept_head = Link.read(head_file(self._path).read_bytes())
        found = self._rows(
            "SELECT anchor_seq, anchor_hash, head_seq, head_hash, "
            "(SELECT min(seq) FROM records), (SELECT max(seq) FROM records) FROM chain"
        )
        if len(found) != 1 or list(map(type, found[0][:4])) != [int, bytes] * 2:
            raise LogError(f"{self._path} is damaged: it no longer says where its chain ends.")
        [(*ends, lowest, highest)] = found
        return Extent(Link(*ends[:2]), Link(*ends[2:]), kept_head, lowest, highest)

    def records_with_ids(self, ids: Sequence[str]) -> dict[str, Record]:
        """Returns those of the records that the log holds, by id."""
        sql = f"SELECT {RECORD_COLUMNS} FROM records WHERE id IN (SELECT value FROM json_each(?))"
        found = map(Record._make, self._rows(sql, orjson.dumps(ids).decode()))
        return {record.id: record for record in found}

    def imported_ids(self, trace_id: str) -> list[str]:
        """Returns the ids of a trace's imported records."""
        sql = "SELECT id FROM records WHERE trace_id = ? AND source = 'import'"
        return [record_id for (record_id,) in self._rows(sql, trace_id)]

    def records(self, after: int, up_to: int) -> Iterator[ChainedRecord]:
        """Yields records in order, without content. No transaction stays open between pages."""
        sql = (
            "SELECT seq, coalesce(hash, x''), coalesce(digest, x''), coalesce(salt, x''), "
            f"{RECORD_COLUMNS} FROM records LEFT JOIN contents USING (seq) "
            f"WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT {_PAGE}"
        )
        while page := self._rows(sql, after, up_to):
            for seq, link, digest, salt, *columns in page:
                yield ChainedRecord(seq, link, Record._make(columns), digest, salt)
            after = page[-1][0]

    def content(self, seq: int, without_pieces: set[int] | None = None) -> Content:
        """Returns a record's content with its request's pieces, or raises DamagedContent.

        If `without_pieces` is given, the request leaves out those pieces, and its own are added to
        the set.
        """
        found = self._rows("SELECT pieces, envelope, response FROM contents WHERE seq = ?", seq)
        try:
            [(recipe, envelope, response)] = found
            ids = unpack_numbers(recipe)
            if without_pieces is not None:
                ids = [piece_id for piece_id in ids if piece_id not in without_pieces]
                without_pieces.update(ids)
            with as_log_errors(self._path):
                pieces = self.pieces.of(ids)
            request = join_pieces(pieces)
            content = unpack_content(envelope, request, unpack(response))
            content.pieces = pieces
            return content
        except DAMAGE as error:
            raise DamagedContent(seq) from error

    def masks_among(self, tokens: Collection[str]) -> list[str]:
        with as_log_errors(self._path):
            return masks_among(self._db, tokens)

    def hash_at(self, seq: int) -> bytes | None:
        """Returns the chain's hash at this seq, or None if the log does not have it."""
        sql = "SELECT hash FROM contents WHERE seq = ?1 UNION ALL "
        sql += "SELECT anchor_hash FROM chain WHERE anchor_seq = ?1"
        with as_log_errors(self._path):
            found: bytes | None = one_value(self._db, sql, seq)
        return found

    def _rows(self, sql: str, *values: Any) -> list[Any]:
        with as_log_errors(self._path):
            return self._db.execute(sql, values).fetchall()


class ExportSummary(NamedTuple):
    """Counts and bounds of the records that an export will hold."""

    records: int
    withheld: int
    earliest_us: int
    latest_us: int
    first_seq: int
    last_seq: int
    models: list[str]


class SelectedRecords:
    """The records that match a filter and, if `seqs` is given, are among those.

    `with_labels` adds the later changes to the labels of each run that has a selected record.
    """

    def __init__(
        self,
        log: LogReader,
        condition: Filter,
        seqs: Collection[int] | None,
        *,
        with_labels: bool = False,
    ) -> None:
        where = Where(condition)
        self._log = log
        self._sql = where.sql
        self._values = where.values
        if seqs is not None:
            self._sql += " AND seq IN (SELECT value FROM json_each(?))"
            self._values.append(orjson.dumps(list(seqs)).decode())
        self._wants_labels = with_labels

    async def _add_label_changes(self) -> None:
        self._wants_labels = False
        found = await self._log.query(label_sql.changes_to_runs(self._sql), *self._values)
        if found:
            self._sql = f"({self._sql} OR seq IN (SELECT value FROM json_each(?)))"
            self._values.append(orjson.dumps([seq for (seq,) in found]).decode())

    async def summary(self) -> ExportSummary | None:
        """Summarises the selected records. Returns None if there are none."""
        if self._wants_labels:
            await self._add_label_changes()
        [(count, *figures, models)] = await self._log.query(
            "SELECT count(*), sum(withheld), min(started_us), max(started_us), min(seq), max(seq), "
            f"json_group_array(DISTINCT model) FROM records WHERE {self._sql}",
            *self._values,
        )
        if not count:
            return None
        named = sorted(filter(None, orjson.loads(models)))
        return ExportSummary._make([count, *figures, named])

    async def flags(self, summary: ExportSummary) -> bytearray:
        """Returns a byte for each seq from the summary's first to its last: 1 if it is selected."""
        first = summary.first_seq
        last = summary.last_seq
        if summary.records == last - first + 1:
            return bytearray([1]) * summary.records
        flags = bytearray(last - first + 1)
        sql = f"SELECT seq FROM records WHERE {self._sql} AND seq <= ?"
        async with self._log.connection() as db, db.execute(sql, [*self._values, last]) as found:
            async for (seq,) in found:
                flags[seq - first] = 1
        return flags
