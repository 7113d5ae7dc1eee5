"""Markers for long activities, so that a killed process leaves `interrupted` records behind.

A marker's owner holds a lock on a file, which the kernel frees however the process ends. A process
id would not do: ids are reused, and mean nothing across containers.
"""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import orjson

from mellow.base.home import open_private
from mellow.base.records import Content, Entry, Record
from mellow.store.errors import as_log_errors
from mellow.store.locks import is_unowned, try_lock
from mellow.store.migrations import record_from_values
from mellow.store.sql import Db, insert
from mellow.store.write.deduplicate import add_late
from mellow.store.write.spool import spool_folder
from mellow.store.write.writer import LogWriter, storable_record


class Markers:
    """Writes this process's markers, and turns those of dead processes into records."""

    def __init__(self, writer: LogWriter) -> None:
        self.ids: set[str] = set()
        self._writer = writer
        # Beside the log, since its other writers may be on other machines.
        self._folder = spool_folder(writer.path)
        self._owner = os.urandom(8).hex()
        self._lock: int | None = None

    async def leave(self, records: Sequence[Record]) -> None:
        """Writes a marker for each of these activities, which are still in flight."""
        if self._lock is None:
            with as_log_errors(self._writer.path):
                self._lock = open_private(self._lock_file(self._owner))
            try_lock(self._lock)
        new = [(r.id, self._owner, orjson.dumps(tuple(storable_record(r)))) for r in records]

        def job(db: Db) -> None:
            self._writer.check_room()
            insert(db, "markers", new)

        await self._writer.write(job, max_wait=0)
        self.ids.update(record.id for record in records)

    async def dead_owners(self) -> list[str]:
        """Returns the owners of markers whose processes have ended."""
        sql = "SELECT DISTINCT owner FROM markers WHERE owner != ?"

        def job(db: Db) -> list[str]:
            # Over NFS a process can take its own lock again, so its own is not tried.
            owners = db.execute(sql, [self._owner]).fetchall()
            return [owner for (owner,) in owners if is_unowned(self._lock_file(owner))]

        return await self._writer.run(job, max_wait=0)

    async def collect_orphans(self, owner: str) -> list[Record]:
        """Records the activities of a process that died, and returns them."""
        recorded = await self._writer.write(partial(self._record_orphans, owner), max_wait=0)
        self._lock_file(owner).unlink(missing_ok=True)
        return recorded

    def close(self) -> None:
        if self._lock is not None:
            self._lock_file(self._owner).unlink(missing_ok=True)
            os.close(self._lock)

    def _record_orphans(self, owner: str, db: Db) -> list[Record]:
        sql = "SELECT record FROM markers WHERE owner = ?"
        left = [unpack_marker(packed) for (packed,) in db.execute(sql, [owner]).fetchall()]
        db.execute("DELETE FROM markers WHERE owner = ?", [owner])
        return add_late(self._writer, list(map(interrupted, left)), db)

    def _lock_file(self, owner: str) -> Path:
        return self._folder / f"{owner}.lock"


def unpack_marker(packed: bytes) -> Record:
    return record_from_values(orjson.loads(packed))


def interrupted(record: Record) -> Entry:
    """Returns the entry for an activity whose process ended before it did."""
    reason = "The process that was recording this ended before it did."
    return Entry(record._replace(outcome="interrupted", error=reason), Content())
