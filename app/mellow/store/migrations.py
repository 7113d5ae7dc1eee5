"""Upgrades the tables of a log from one format version to the next.

A new log starts with the tables of version 1 and takes the same steps, so there is one schema.
"""

from collections.abc import Callable

from mellow.store.masks import note_stored_masks
from mellow.store.sql import Db, one_value

MIGRATIONS: dict[int, list[str | Callable[[Db], None]]] = {
    2: [
        "ALTER TABLE records ADD COLUMN cost_is_lower_bound INTEGER NOT NULL DEFAULT 0",
        "CREATE TABLE masks (token TEXT PRIMARY KEY ON CONFLICT REPLACE, seq INTEGER NOT NULL) "
        "WITHOUT ROWID",
        note_stored_masks,
        # At most one row: records up to here still have the costs of version 1 (repricing.py).
        "CREATE TABLE repricing (through_seq INTEGER NOT NULL)",
        "INSERT INTO repricing SELECT head_seq FROM chain WHERE head_seq > anchor_seq",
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
