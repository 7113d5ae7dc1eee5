"""The retention policy: how long records are kept, and which of them have expired.

config.toml says what the user wants. Whichever process first sees it differ records the change.
"""

from pathlib import Path
from typing import NamedTuple, Self

from mellow.base.errors import UsageError
from mellow.base.records import Entry, Record
from mellow.base.settings import LogSettings, Settings
from mellow.base.tomlfile import read_toml
from mellow.base.units import DAY
from mellow.store.retention import clock
from mellow.store.sql import Db, one_value
from mellow.store.write.writer import LogWriter, system_entry


class Policy(NamedTuple):
    retention_days: float | None
    content: str

    @classmethod
    def of(cls, settings: LogSettings) -> Self:
        return cls(settings.retention, settings.content)

    @property
    def retention(self) -> str:
        return "forever" if self.retention_days is None else f"{self.retention_days:g}d"

    def kept(self, entry: Entry) -> Entry:
        return entry.without_content() if self.content == "metadata" else entry


def policy_in_force(db: Db) -> Policy:
    found = db.execute("SELECT retention_days, content FROM policy").fetchall()
    return Policy(*found[0]) if found else Policy.of(LogSettings())


async def adopt_policy(
    writer: LogWriter, settings_file: Path, patience: float
) -> tuple[Policy, list[Record]]:
    """Returns the policy now in force, and the record of its change if this call made one."""

    def adopt(db: Db) -> tuple[Policy, list[Record]]:
        # Read under the lock, so that a process with older settings cannot undo a newer change.
        old, new = policy_in_force(db), wanted(settings_file)
        if new is None or new == old:
            return old, []
        db.execute("DELETE FROM policy")
        db.execute("INSERT INTO policy VALUES (?, ?)", new)
        return new, writer.add(db, [_change(old, new)])

    old, new = await writer.run(lambda db: (policy_in_force(db), wanted(settings_file)), patience)
    return (old, []) if new in (None, old) else await writer.write(adopt, patience)


def wanted(settings_file: Path) -> Policy | None:
    """None if the file is missing, empty or broken, as it is for a moment while an editor saves.

    Taking that for the defaults would delete all but the last 30 days.
    """
    try:
        settings = read_toml(settings_file, Settings)
    except UsageError:
        return None
    return Policy.of(settings.log) if settings.model_fields_set else None


def _change(old: Policy, new: Policy) -> Entry:
    pairs = {"retention": (old.retention, new.retention), "content": (old.content, new.content)}
    changes = ", ".join(f"{name} {was} → {now}" for name, (was, now) in pairs.items() if was != now)
    return system_entry(
        "policy", f"Policy changed: {changes}", old=old._asdict(), new=new._asdict()
    )


def expired(db: Db, retention_days: float | None, *, unattended: bool = False) -> range:
    """The places of the records that are past this retention and not yet being pruned.

    Only a user who asks for it gets a pruning by a clock that has jumped forward.
    """
    [(low, head)] = db.execute(
        "SELECT coalesce((SELECT through_seq FROM pruning), anchor_seq), head_seq FROM chain"
    )
    if retention_days is None:
        return range(0)
    retention = int(retention_days * DAY)
    sighting = clock.sight(db, retention)
    cutoff = sighting.clock_us - retention - (sighting.doubted_us if unattended else 0)
    first, low, high = low + 1, max(low, clock.surely_older(db, sighting, retention)), head
    # Times of recording never decrease, so no index is needed to find the last one that is due.
    while low < high:
        middle = (low + high + 1) // 2
        sql = "SELECT recorded_us < ? FROM records WHERE seq >= ? ORDER BY seq LIMIT 1"
        low, high = (middle, high) if one_value(db, sql, cutoff, middle) else (low, middle - 1)
    return range(first, low + 1)


def has_work(db: Db, *, unattended: bool) -> bool:
    due = expired(db, policy_in_force(db).retention_days, unattended=unattended)
    return bool(due) or is_unfinished(db)


def is_unfinished(db: Db) -> bool:
    return bool(one_value(db, "SELECT count(*) FROM pruning"))
