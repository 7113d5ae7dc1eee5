"""Upgrades the tables of a log from one format version to the next.

A new log starts with the tables of version 1 and takes the same steps, so there is one schema.
"""

from mellow.store.statements import Db, one_value

MIGRATIONS = {
    2: [
        "ALTER TABLE records ADD COLUMN cost_is_lower_bound INTEGER NOT NULL DEFAULT 0",
    ],
}
"""For each version, the statements that make it out of the version before."""

VERSION = max(MIGRATIONS)


def migrate(db: Db) -> None:
    """Brings the log to the current version in one transaction, or leaves it as it was."""
    db.execute("BEGIN EXCLUSIVE")
    with db:
        # Read inside the transaction: another process may have just done this.
        found = one_value(db, "PRAGMA user_version")
        for version in range(found + 1, VERSION + 1):
            for statement in MIGRATIONS[version]:
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {version}")
