"""Erases deleted content from the search index, free pages and the write-ahead log."""

import asyncio
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from mellow.store import disk_space, locks
from mellow.store.database import open_connection
from mellow.store.errors import LogError, LogHeld
from mellow.store.locks import watch_for_waiters
from mellow.store.read.sizes import used_bytes
from mellow.store.sql import Db, one_value
from mellow.store.write.writer import LogWriter

STEP_PAUSE = 0.003
"""Long enough for a writer that is waiting to take the lock."""

_PAGES_PER_STEP = 200
_READER_WAIT_SECONDS = 15
_SMALL_LOG_BYTES = 32 * 2**20
_MARGIN = 2**20
_STRUCTURE = "search_data WHERE id = 10"


async def erase_remains(writer: LogWriter, *, gives_way: bool) -> bool:
    """Erases what SQLite still holds of deleted records.

    Returns False if it gave way to a writer or had no room, and must be done again later.
    """
    await _merge_search_index(writer)

    def has_room(db: Db) -> bool:
        return has_room_to_vacuum(writer.path, db)

    if not await writer.run(has_room):
        await _give_back_free_pages(writer)
    is_done = False
    if await writer.run(has_room):
        is_done = await writer.run(lambda db: _vacuum(writer, db, gives_way))
    await _empty_write_ahead_log(writer)
    return is_done


def has_room_to_vacuum(path: Path, db: Db) -> bool:
    """Whether two copies of the log fit: VACUUM makes a temporary one and one in the journal."""
    return disk_space.free_bytes(path) > 2 * used_bytes(db) + _MARGIN


async def _give_back_free_pages(writer: LogWriter) -> None:
    def step(db: Db) -> bool:
        with writer.locked():
            db.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP}); PRAGMA wal_checkpoint")
        return bool(one_value(db, "PRAGMA freelist_count"))

    while await writer.run(step):
        await asyncio.sleep(STEP_PAUSE)
    await _empty_write_ahead_log(writer)


async def _merge_search_index(writer: LogWriter) -> None:
    """Runs FTS5's `optimize` in steps. Until then, the index still holds deleted words."""
    await writer.run(lambda _: _drop_empty_levels(writer))
    await writer.write(_begin_merge)
    while await writer.write(lambda db: _merge(db, _PAGES_PER_STEP)):
        await asyncio.sleep(STEP_PAUSE)


def _begin_merge(db: Db) -> None:
    # An index of one segment counts as merged, whatever it holds. This adds another.
    db.execute("INSERT INTO search (rowid, words) VALUES (0, 'x')")
    db.execute("INSERT INTO search (search, rowid, words) VALUES ('delete', 0, 'x')")
    _merge(db, -_PAGES_PER_STEP)


def _merge(db: Db, pages: int) -> bool:
    """Does one step of merging, and returns whether there was any work.

    A negative number of pages starts a merge of everything.
    """
    before = db.total_changes
    db.execute("INSERT INTO search (search, rank) VALUES ('merge', ?)", [pages])
    return db.total_changes - before > 1


def _drop_empty_levels(writer: LogWriter) -> None:
    """Removes empty levels from the search index's structure.

    SQLite 3.40 adds two levels with each full merge, and never removes one. Past 2,000 it calls the
    index malformed, and a merge below an empty level keeps deleted words.
    """
    # FTS5 notices a change to its structure only if another connection made it.
    with writer.locked(), closing(open_connection(writer.path)) as db:
        structure = one_value(db, f"SELECT block FROM {_STRUCTURE}")
        sql = f"UPDATE search_data SET block = ? WHERE id IN (SELECT id FROM {_STRUCTURE})"
        db.execute(sql, [_without_empty_levels(structure)])


def _without_empty_levels(structure: bytes) -> bytes:
    """Rewrites an FTS5 structure record. See "Structure Record Format" in the FTS5 manual."""
    cookie = structure[:4]
    numbers = _split_varints(structure[4:])
    level_count, segment_count, writes = islice(numbers, 3)
    levels = []
    for _ in range(_decode_varint(level_count)):
        merging, segments = islice(numbers, 2)
        if _decode_varint(segments):
            levels.append(
                b"".join([merging, segments, *islice(numbers, 3 * _decode_varint(segments))])
            )
    if len(levels) > 0x7F:
        return structure
    return b"".join([cookie, bytes([len(levels)]), segment_count, writes, *levels])


def _split_varints(data: bytes) -> Iterator[bytes]:
    start = 0
    for end, byte in enumerate(data, 1):
        if byte < 0x80:
            yield data[start:end]
            start = end


def _decode_varint(varint: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(reversed(varint)))


def _vacuum(writer: LogWriter, db: Db, gives_way: bool) -> bool:
    """Rewrites the database file. Returns False if it stopped for another writer or to close.

    `secure_delete` is not enough: it misses the copy that a row can leave when it moves between
    pages.
    """
    gives_way = gives_way and writer.path.stat().st_size > _SMALL_LOG_BYTES
    db.execute("PRAGMA temp_store = FILE")  # It makes a copy of the whole log.
    with writer.locked() as lock:
        has_waiters = watch_for_waiters(lock)
        is_suspending = locks.suspend_pending.is_set
        db.set_progress_handler(
            lambda: writer.is_closing or is_suspending() or (gives_way and has_waiters()), 5000
        )
        try:
            db.execute("VACUUM")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_INTERRUPT":
                raise
            if is_suspending():
                raise LogHeld(writer.path) from error  # So it is tried again after Ctrl-Z.
            return False
        finally:
            db.set_progress_handler(None, 0)
    return True


async def _empty_write_ahead_log(writer: LogWriter) -> None:
    """Truncates the write-ahead log. Raises LogError if a reader keeps that from happening."""

    def checkpoint(db: Db) -> bool:
        # This waits for readers while it keeps writers out, so each try is brief.
        db.executescript("PRAGMA wal_checkpoint(PASSIVE); PRAGMA busy_timeout = 20")
        with writer.locked():
            return not one_value(db, "PRAGMA wal_checkpoint(TRUNCATE)")

    deadline = time.monotonic() + _READER_WAIT_SECONDS
    while not await writer.run(checkpoint):
        if time.monotonic() > deadline:
            raise LogError(_still_on_disk_message(writer.path))
        await asyncio.sleep(0.1)


def _still_on_disk_message(path: Path) -> str:
    return (
        f"The records are deleted, but their bytes are still in {path} because another program "
        "is in the middle of reading it. Close that program, then run `mellow prune`."
    )
