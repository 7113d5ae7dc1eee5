"""Upgrades a log, and the records in spools and exports, from one format version to the next.

A new log starts with the tables of version 1 and takes the same steps, so there is one schema.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mellow.base import clock
from mellow.base.records import FIELDS_SINCE_VERSION_2, ROLE_PREFIXES, Kind, Record, Role
from mellow.base.units import DAY
from mellow.store.masks import note_stored_masks
from mellow.store.read.label_sql import IS_LABELLED
from mellow.store.sql import Db, one_value

_FIELDS_OF_VERSION_1 = Record._fields[: -len(FIELDS_SINCE_VERSION_2)]
_ROLES_BY_KIND: dict[Kind, list[Role]] = {
    "span": ["reused", "resent", "given"],
    "tool": ["repeat"],
    "run": ["replay"],
    "channel": ["delivery", "acknowledgment"],
    "workspace": ["agent-list"],
    "mcp": ["tool-call"],
}
_ROWS_PER_BATCH = 5000


def record_from_values(values: Sequence[Any]) -> Record:
    """A record from a spool file or a marker of any version, which hold its fields by position."""
    record = Record(*values)
    if len(values) <= len(_FIELDS_OF_VERSION_1):
        return upgraded_from_version_1(record)
    return record


def upgraded_from_version_1(record: Record) -> Record:
    """Gives a step the role, label and gist that version 1 kept only in its summary.

    This is the one place that parses a summary.
    """
    is_system_note = record.kind == "system" and record.tool is not None
    if record.url or record.kind == "model" or is_system_note:
        return record
    if record.withheld or not record.summary:
        return record
    title, _, gist = record.summary.partition(" → ")
    role = _role_in_version_1(record, title)
    label = title.removeprefix(ROLE_PREFIXES.get(role, ""))
    return record._replace(role=role, label=label or None, gist=gist or None)


def _role_in_version_1(record: Record, title: str) -> Role | None:
    if record.kind == "span" and not record.replay_of:  # A program's own span, with any name.
        return None
    if record.kind == "run" and record.agent:  # An agent's title may be anything too.
        return None
    if record.kind == "mcp" and title.startswith("tools/list"):
        return "tool-list"
    if record.kind == "sampling" and "rejection" in title.lower():
        return "rejection"
    for role in _ROLES_BY_KIND.get(record.kind, ()):
        if title.startswith(ROLE_PREFIXES[role]):
            return role
    return None


def _split_summaries(db: Db) -> None:
    """Fills the role, label and gist columns of a version 1 log."""
    select = (
        f"SELECT {', '.join(_FIELDS_OF_VERSION_1)} FROM records "
        "WHERE seq > ? AND url IS NULL AND kind != 'model' ORDER BY seq LIMIT ?"
    )
    last_seq = 0
    while rows := db.execute(select, [last_seq, _ROWS_PER_BATCH]).fetchall():
        changes = []
        for row in rows:
            with suppress(TypeError):  # Damage is for `mellow verify` to report.
                record = record_from_values(row)
                changes.append((record.role, record.label, record.gist, record.seq))
        db.executemany("UPDATE records SET role = ?, label = ?, gist = ? WHERE seq = ?", changes)
        last_seq = rows[-1][_FIELDS_OF_VERSION_1.index("seq")]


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
        "ALTER TABLE records ADD COLUMN role TEXT",
        "ALTER TABLE records ADD COLUMN label TEXT",
        "ALTER TABLE records ADD COLUMN gist TEXT",
        "ALTER TABLE records ADD COLUMN arguments_hash TEXT",
        "ALTER TABLE records ADD COLUMN question TEXT",
        "ALTER TABLE records ADD COLUMN labels TEXT",
        "ALTER TABLE records ADD COLUMN duplicate_of TEXT",
        f"CREATE INDEX labelled ON records (seq) WHERE {IS_LABELLED}",
        "ALTER TABLE records ADD COLUMN conversation_id TEXT",
        "ALTER TABLE policy ADD COLUMN max_size INTEGER",
        _split_summaries,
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
