"""Creates, upgrades and opens the log's database, activity.db."""

import asyncio
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import aiosqlite

from mellow.base.errors import UsageError
from mellow.base.home import network_file_system, open_private
from mellow.store.chain import Link
from mellow.store.disk_space import make_room_to_open
from mellow.store.errors import LogDamaged, as_log_errors, lacks_room
from mellow.store.locks import write_lock
from mellow.store.migrations import VERSION, migrate
from mellow.store.schema import APPLICATION_ID, SCHEMA
from mellow.store.sql import OLDEST_SQLITE, Db, chunked, one_value, placeholders

T = TypeVar("T")

BUSY_SECONDS = 5


async def prepare(path: Path) -> str | None:
    """Creates the log, or upgrades an older one. Returns a warning if it is on a network disk.

    A file that this version cannot use is not touched.
    """
    with as_log_errors(path):
        return await asyncio.to_thread(_prepare, path)


def open_connection(path: Path) -> Db:
    """Opens a blocking connection to an existing log."""
    return _retry_with_reserve(path, lambda: _connect(path))


def _connect(path: Path) -> Db:
    # With mode=rw, a log that was removed is an error and not a new, empty, public file.
    db = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode=rw",
        uri=True,
        isolation_level=None,
        timeout=BUSY_SECONDS,
        # A cached statement keeps its values, and each size of batch is another statement.
        cached_statements=16,
    )
    try:
        db.executescript("PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY")
    except sqlite3.Error:
        db.close()
        raise
    return db


def _retry_with_reserve(path: Path, opening: Callable[[], T]) -> T:
    """Calls `opening`. If the disk is full, frees some of the reserve and tries once more."""
    try:
        return opening()
    except sqlite3.OperationalError as error:
        if not (lacks_room(error) and make_room_to_open(path)):
            raise
    return opening()


@asynccontextmanager
async def connect(path: Path) -> AsyncIterator[aiosqlite.Connection]:
    """Opens an asynchronous connection to an existing log."""
    async with aiosqlite.Connection(lambda: open_connection(path), iter_chunk_size=1000) as db:
        yield db


async def rows(db: aiosqlite.Connection, sql: str, *values: Any) -> list[Any]:
    return list(await db.execute_fetchall(sql, values))


async def select_in(db: aiosqlite.Connection, sql: str, values: Sequence[Any]) -> list[Any]:
    """Runs SQL that ends in `IN`, with the values as its list."""
    found = []
    for chunk in chunked(values):
        found += await rows(db, sql + placeholders(len(chunk)), *chunk)
    return found


def _prepare(path: Path) -> str | None:
    network = network_file_system(path)
    # Without the lock, a log that another process is just creating can look damaged.
    version = None
    with suppress(sqlite3.Error):
        version = format_version(path)
    if version != VERSION:
        if version and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
            raise UsageError(
                f"{path} is in log format {version} and must be upgraded to {VERSION}, but it is "
                "read-only. Make it and its folder writable, or set MELLOW_HOME to a copy."
            )
        with write_lock(path, BUSY_SECONDS) as head:
            if format_version(path) is None:
                _create(path, head, "DELETE" if network else "WAL")
            with closing(open_connection(path)) as db:
                _retry_with_reserve(path, lambda: migrate(db))
    if network:
        return _leave_write_ahead_mode(path, network)
    return None


def _create(path: Path, head: int, journal_mode: str) -> None:
    if path.exists() and Link.read(os.pread(head, 100, 0)):
        raise LogDamaged(path, "it is empty, though it once held records")
    os.ftruncate(head, 0)  # It may still hold the head of a log that was moved aside.
    _rename_old_journals(path)
    os.close(open_private(path))
    with closing(open_connection(path)) as db:
        # Incremental, so that pruning can give space back where there is none for a vacuum.
        db.executescript(
            f"PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = {journal_mode};{SCHEMA}"
        )


def _rename_old_journals(path: Path) -> None:
    """Keeps the journals of a log that was moved away.

    They hold its newest records, and SQLite would delete them.
    """
    if not path.exists():
        Path(f"{path}-shm").unlink(missing_ok=True)
        for journal in (Path(f"{path}-wal"), Path(f"{path}-journal")):
            with suppress(FileNotFoundError):
                journal.rename(path.with_name(f"earlier-{int(time.time())}-{journal.name}"))


def _leave_write_ahead_mode(path: Path, network: str) -> str:
    """Turns off WAL mode, which is unsafe on a network file system, and returns a warning."""
    place = f"{path} is on a network file system ({network})"
    advice = "Set MELLOW_HOME to a folder on a local disk."
    with closing(open_connection(path)) as db:
        if one_value(db, "PRAGMA journal_mode") != "delete":
            with write_lock(path, BUSY_SECONDS), suppress(sqlite3.OperationalError):
                db.execute("PRAGMA journal_mode = DELETE").fetchall()
        if one_value(db, "PRAGMA journal_mode") != "delete":
            raise UsageError(f"{place}, and is open elsewhere in a mode unsafe there. {advice}")
    return f"{place}, so it is slower, and a long search delays new records. {advice}"


def format_version(path: Path) -> int | None:
    """Returns the log's format version, or None if there is no log yet.

    Raises UsageError for a file that this version cannot use.
    """
    _check_sqlite()
    if not path.exists() or not path.stat().st_size:
        return None
    if Path(f"{path}-wal").exists():
        mode = "mode=ro"
    elif Path(f"{path}-journal").exists():
        mode = "mode=rw"
    else:
        # Without a journal the file is complete, and can be read without creating side files.
        mode = "immutable=1"
    address = f"{path.absolute().as_uri()}?{mode}"
    application, version, tables = _retry_with_reserve(path, lambda: _read_header(address))
    if tables and application != APPLICATION_ID:
        raise UsageError(f"{path} is not a Mellow log. Move it, or set MELLOW_HOME.")
    if version > VERSION:
        raise UsageError(
            f"{path} was written by a newer Mellow (log format {version}; this one reads "
            f"{VERSION}). It was left untouched. Upgrade Mellow, or set MELLOW_HOME."
        )
    return version if tables else None


def _check_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        needed = ".".join(map(str, OLDEST_SQLITE))
        raise UsageError(
            f"Mellow needs SQLite {needed} or newer, and this Python has {sqlite3.sqlite_version}. "
            "Install Mellow with another Python, such as one from `uv python install`."
        )


def _read_header(address: str) -> tuple[int, int, int]:
    """Returns the database's application id, its version and the size of its schema."""
    with closing(sqlite3.connect(address, uri=True, timeout=BUSY_SECONDS)) as db:
        [(application, version, tables)] = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        )
    return application, version, tables
