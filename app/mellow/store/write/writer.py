"""Appends records to the log.

A whole transaction runs on the connection's thread. So the lock is never held across a turn of
the event loop, and a caller that is cancelled cannot leave a transaction half done.
"""

import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar

import aiosqlite
import orjson

from mellow.base.home import file_version
from mellow.base.records import (
    Content,
    Entry,
    Headers,
    Mask,
    Outcome,
    Payload,
    Piece,
    Record,
    new_id,
)
from mellow.base.text import well_formed
from mellow.base.units import now
from mellow.store import disk_space
from mellow.store.chain import ChainedRecord, Link, RequestHashes, content_digest, leaf, next_hash
from mellow.store.content import PieceIds, encode_numbers, envelope_of, pack_all
from mellow.store.database import open_connection
from mellow.store.errors import DiskFull, LogDamaged, LogError, LogHeld, as_log_errors
from mellow.store.locks import write_lock
from mellow.store.masks import note_masks
from mellow.store.search_index import indexed_text
from mellow.store.sql import Db, chunked, insert, insert_sparse, run_in

_SALT_BYTES = 16
_request_hashes = RequestHashes()

Action = Literal["policy", "prune", "clear", "gap", "lost", "export", "import"]

T = TypeVar("T")

_BLOBS_PER_RECORD = 4
MAX_WAIT_SECONDS = 30
"""How long a job waits, by default, for a log that another process holds."""
_TRY_SECONDS = 0.1
_FILE_CHECK_SECONDS = 0.1
_PRAGMAS = (
    "PRAGMA secure_delete = ON; PRAGMA cache_size = -8000; PRAGMA journal_size_limit = 16777216; "
    f"PRAGMA wal_autocheckpoint = 4000; PRAGMA busy_timeout = {_TRY_SECONDS * 1000:.0f}"
)


class Digested(NamedTuple):
    """An entry that is ready to be chained: its content is hashed, with a random salt."""

    entry: Entry
    salt: bytes
    digest: bytes
    place: ChainedRecord | None = None
    """Set for a record that keeps the seq and hash that it had in another log."""


class _Connection(aiosqlite.Connection):
    """An aiosqlite connection that can run a whole function on its thread."""

    async def run(self, job: Callable[[Db], T]) -> T:
        result: T = await self._execute(job, self._conn)  # type: ignore[no-untyped-call]
        return result


class LogWriter:
    """One write connection to the log. It runs jobs, which are functions of the connection."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection = _Connection(lambda: open_connection(path), iter_chunk_size=1)
        self._piece_ids = PieceIds()
        self.is_closing = False
        self._head: Link | None = None
        """During a transaction: what the head file holds, or will hold after the commit."""
        self._inode = file_version(path)[:1]
        self._free_bytes = 0
        self._next_file_check = 0.0
        self._fatal_error: LogError | None = None
        """Set once the log is damaged, moved or removed. No more is written then."""

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path) -> AsyncIterator[Self]:
        writer = cls(path)
        with as_log_errors(path):
            await writer._connection
        try:
            await writer.run(lambda db: db.executescript(_PRAGMAS).close())
            yield writer
        finally:
            writer.is_closing = True
            await writer._connection.close()

    async def run(self, job: Callable[[Db], T], max_wait: float = MAX_WAIT_SECONDS) -> T:
        """Runs the job on the connection's thread, with no lock and no transaction.

        While the log is held, the job is retried for `max_wait` seconds. Each try is short, so that
        other jobs do not queue behind it.
        """
        # Tries are counted, not seconds: this process may itself be suspended in between.
        for _ in range(round(max_wait / _TRY_SECONDS) - 1):
            with suppress(LogHeld):
                return await self._try(job)
        return await self._try(job)

    async def _try(self, job: Callable[[Db], T]) -> T:
        try:
            with as_log_errors(self.path):
                return await self._connection.run(job)
        except LogDamaged as damage:
            self._fatal_error = damage
            raise

    async def write(self, job: Callable[[Db], T], max_wait: float = MAX_WAIT_SECONDS) -> T:
        """Runs the job as one transaction, with no other writer in any process."""

        def transact(db: Db) -> T:
            self._check_files()
            with self.locked() as head_file:
                file_head = Link.read(os.pread(head_file, 100, 0))
                self._head = file_head
                with self._transaction(db):
                    result = job(db)
                if self._head and self._head != file_head:
                    # The records are committed. A stale head file only vouches for fewer of them.
                    with suppress(OSError):
                        os.pwrite(head_file, self._head.encoded(), 0)
                return result

        return await self.run(transact, max_wait)

    def locked(self) -> AbstractContextManager[int]:
        """Takes the write lock, for a job that cannot be a transaction."""
        return write_lock(self.path, _TRY_SECONDS)

    def check_room(self) -> None:
        """Raises DiskFull if space is low. Every job calls it, except those that free space."""
        if self._free_bytes < disk_space.FLOOR:
            raise DiskFull(self.path)

    def _check_files(self) -> None:
        """Now and then measures free space, and checks that the file is still in place."""
        if time.monotonic() > self._next_file_check or self._free_bytes < disk_space.FLOOR:
            self._next_file_check = time.monotonic() + _FILE_CHECK_SECONDS
            self._free_bytes = disk_space.free_bytes(self.path)
            if file_version(self.path)[:1] != self._inode:
                self._fatal_error = LogError(
                    f"{self.path} was moved or removed. Start Mellow again."
                )
        if self._fatal_error:
            raise self._fatal_error.with_traceback(None)

    async def append(
        self,
        entries: Sequence[Entry],
        marked: Sequence[str] = (),
        max_wait: float = MAX_WAIT_SECONDS,
    ) -> list[Record]:
        """Appends the entries, and returns their records with seqs.

        The markers with the ids in `marked` are removed in the same transaction.
        """
        batch = digested(entries)

        def job(db: Db) -> list[Record]:
            self.check_room()
            run_in(db, "DELETE FROM markers WHERE id IN", marked)
            return self.add_batch(db, batch)

        return await self.write(job, max_wait)

    def add(self, db: Db, entries: Sequence[Entry]) -> list[Record]:
        """Like `append`, for a job that `write` is running."""
        return self.add_batch(db, digested(entries))

    def add_batch(self, db: Db, items: list[Digested]) -> list[Record]:
        """Chains, stores and indexes the items, inside a transaction."""
        # Read inside the transaction: another process may have appended since our last batch.
        [(seq, link, recorded_us, last_piece, cuts)] = db.execute(
            "SELECT head_seq, head_hash, recorded_us, last_piece, piece_cuts FROM chain"
        )
        head = Link(seq, link)
        known = self._head
        if known and known.seq >= head.seq and known != head:
            # The end of the log is missing. Only the head file shows it, and that will change now.
            items = digested([_gap_entry(known, head)]) + items
        # Retention cuts the start of the chain by this time, so it must never go back.
        recorded_us = max(recorded_us, now())
        contents = [item.entry.content for item in items]
        recipes = self._piece_ids.store(db, contents, last_id=last_piece, cuts=cuts)
        ids = self._piece_ids.by_digest

        records = []
        chain_rows = []
        blobs = []
        words = []
        for (entry, salt, digest, place), recipe in zip(items, recipes, strict=True):
            record, content = entry
            if place:
                seq = place.seq
                link = place.hash
                digest = place.digest
                salt = place.salt
            else:
                seq += 1
                if not record.summary_holds_its_parts:  # It would not verify.
                    record = record._replace(label=None, gist=None)
                record = record._replace(seq=seq, recorded_us=recorded_us)
                link = next_hash(link, leaf(record, digest))
            added = _added_messages(entry, recipe.new_pieces)
            records.append(record)
            chain_rows.append((seq, link, digest, salt))
            blobs += [
                encode_numbers(recipe.ids),
                encode_numbers([ids[piece.digest] for piece in added]),
                envelope_of(content),
                content.response.body if content.response else b"",
            ]
            messages = [self._piece_ids.as_indexed(db, piece) for piece in added]
            words.append((seq, indexed_text(entry, messages)))
            if seq > head.seq:
                head = Link(seq, link)

        insert_sparse(db, "records", Record._fields, records)
        packed = chunked(pack_all(blobs), _BLOBS_PER_RECORD)
        insert(db, "contents", [(*row, *own) for row, own in zip(chain_rows, packed, strict=True)])
        insert(db, "search (rowid, words)", words)
        new_pieces = [piece.data for recipe in recipes for piece in recipe.new_pieces]
        errors = [record.error.encode() for record in records if record.error]
        note_masks(db, head.seq, [*blobs, *new_pieces, *errors])
        db.execute(
            "UPDATE chain SET head_seq = ?, head_hash = ?, recorded_us = ?, last_piece = ?",
            (*head, recorded_us, self._piece_ids.last_id),
        )
        self._head = head
        return records

    @contextmanager
    def _transaction(self, db: Db) -> Iterator[None]:
        try:
            # All locks are taken first, so that a log which is held never fails a job halfway.
            db.execute("BEGIN EXCLUSIVE")
            with db:
                yield
        except BaseException:
            self._piece_ids.forget()
            raise


def digested(entries: Sequence[Entry]) -> list[Digested]:
    """Salts and hashes the entries' content. This needs no lock."""
    random = os.urandom(_SALT_BYTES * len(entries))
    salts = (random[at : at + _SALT_BYTES] for at in range(0, len(random), _SALT_BYTES))
    return [
        Digested(entry, salt, content_digest(entry, salt, _request_hashes.of(entry.content)))
        for entry, salt in zip(entries, salts, strict=True)
    ]


def storable(entry: Entry) -> Entry:
    """Returns the entry without values that SQLite refuses.

    A lone surrogate is replaced, and a number beyond 64 bits becomes unknown.
    """
    record, content = entry
    return Entry(
        storable_record(record),
        replace(
            content,
            request=_storable_payload(content.request),
            response=_storable_payload(content.response),
            masks=[Mask(*map(_storable_value, mask)) for mask in content.masks],
            output=well_formed(content.output),
        ),
    )


def storable_record(record: Record) -> Record:
    return Record._make([value and _storable_value(value) for value in record])


def _storable_payload(payload: Payload | None) -> Payload | None:
    if payload is None:
        return None
    headers: Headers = [(well_formed(name), well_formed(value)) for name, value in payload.headers]
    return Payload(headers, payload.body, _storable_value(payload.gap))


def _storable_value(value: Any) -> Any:
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, int) and abs(value) >= 2**63:
        return None
    return value


def system_entry(action: Action, summary: str, outcome: Outcome = "ok", **facts: Any) -> Entry:
    """Returns a record of something that Mellow did to the log, such as pruning it.

    The action becomes the record's `tool`, and the facts its response body.
    """
    summary = well_formed(summary)
    record = Record(new_id(), now(), "system", "system", summary, outcome=outcome, tool=action)
    body = Payload([("Content-Type", "application/json")], orjson.dumps(facts))
    return Entry(record, Content(response=body))


def _added_messages(entry: Entry, new_pieces: list[Piece]) -> list[Piece]:
    """Returns the messages to index: those that are new to the log, and always the last."""
    added = [piece for piece in new_pieces if piece.is_message]
    newest = entry.content.newest
    if newest and all(piece.digest != newest.digest for piece in added):
        added.append(newest)
    return added


def _gap_entry(known: Link, found: Link) -> Entry:
    """Returns the record that says that the end of the log was cut off or replaced."""
    summary = f"The log ended at #{found.seq}, which is not its last known record, #{known.seq}"
    return system_entry(
        "gap",
        summary,
        "failed",
        ended_at=found.seq,
        known_seq=known.seq,
        known_hash=known.hash.hex(),
    )
