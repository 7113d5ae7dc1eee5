"""Upgrades the tables of a log from one format version to the next.

A new log starts with the tables of version 1 and takes the same steps, so there is one schema.
"""

from collections.abc import Callable
from pathlib import Path

from mellow.base import clock
from mellow.base.units import DAY
from mellow.store.masks import note_stored_masks
from mellow.store.sql import Db, one_value


def _move_clock_readings(db: Db) -> None:
    """Saves the last clock reading of a version 1 log to the clock file, with any recent jump."""
    folder = Path(one_value(db, "SELECT file FROM pragma_database_list")).parent
    last = db.execute(
        "SELECT clock_us, boot, uptime_us, doubted_us, doubted_until_us - lived_us "
        "FROM sightings ORDER BY rowid DESC LIMIT 1"
    ).fetchall()
    recorded_us = one_value(db, "SELECT recorded_us FROM chain")
    if last:
        [(clock_us, boot_id, uptime_us, ahead_us, remaining_us)] = last
        jump = clock.Jump(ahead_us, age_us=0, is_certain=remaining_us > DAY)
        clock.save(folder, clock.Reading(clock_us, boot_id, uptime_us, [jump]))
    elif recorded_us:
        clock.save(folder, clock.Reading(recorded_us))


MIGRATIONS: dict[int, list[str | Callable[[Db], None]]] = {
    2: [
        "ALTER TABLE records ADD COLUMN cost_is_lower_bound INTEGER NOT NULL DEFAULT 0",
        "CREATE TABLE masks (token TEXT PRIMARY KEY ON CONFLICT REPLACE, seq INTEGER NOT NULL) "
        "WITHOUT ROWID",
        note_stored_masks,
        # At most one row: records up to here still have the costs of version 1 (recovery.py).
        "CREATE TABLE repricing (through_seq INTEGER NOT NULL)",
        "INSERT INTO repricing SELECT head_seq FROM chain WHERE head_seq > anchor_seq",
        _move_clock_readings,
        "DROP TABLE sightings",
        # Records up to through_seq existed at clock_us, though they are dated later (policy.py).
        "CREATE TABLE future_dated (through_seq INTEGER PRIMARY KEY, clock_us INTEGER NOT NULL)",
    ],
}
"""For each version, the statements and functions that make it out of the version before."""

VERSION = max(MIGRATIONS)


def migrate(db: Db) -> None:
    """Brings the log to the current version in one transaction, or leaves it as it was."""
    db.execute("BEGIN EXCLUSIVE")
    with db:
        # Read inside the transaction: another process may have just done this.
        found = one_value(db, "PRAGMA user_version")
        for version in range(found + 1, VERSION + 1):
            for step in MIGRATIONS[version]:
                if isinstance(step, str):
                    db.execute(step)
                else:
                    step(db)
            db.execute(f"PRAGMA user_version = {version}")
