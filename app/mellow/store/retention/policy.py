"""The log's policy: how long records are kept, with what content, and which have expired.

config.toml says what the user wants. The first process to see it change records the change.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from mellow.base.clock import Jump, expiry_cutoff
from mellow.base.errors import UsageError
from mellow.base.records import Entry, Record
from mellow.base.settings import LogSettings, Settings
from mellow.base.tomlfile import read_toml
from mellow.base.units import DAY, format_size, now
from mellow.store.read.sizes import record_sizes, used_bytes
from mellow.store.sql import Db, one_value
from mellow.store.write.writer import LogWriter, system_entry

_SHARE_OF_BUDGET_KEPT = 0.8
"""Each pruning rewrites the whole log, so it makes room for a while."""
_BYTES_BESIDE_CONTENT = 600
"""About what a record takes in rows and indexes."""


class Policy(NamedTuple):
    """How long records are kept, whether with their content, and in how many bytes.

    None is no limit.
    """

    retention_days: float | None
    content: str
    max_size: int | None = None

    @classmethod
    def of(cls, settings: LogSettings) -> Self:
        return cls(settings.retention, settings.content, settings.max_size)

    @property
    def retention(self) -> str:
        """The retention as it is written in config.toml."""
        return "forever" if self.retention_days is None else f"{self.retention_days:g}d"

    @property
    def budget(self) -> str:
        return "unlimited" if self.max_size is None else format_size(self.max_size)

    def apply_to(self, entry: Entry) -> Entry:
        """Returns the entry with no more content than the policy allows."""
        return entry.without_content() if self.content == "metadata" else entry


def policy_in_force(db: Db) -> Policy:
    """Returns the policy that the log last recorded, or else the default."""
    found = db.execute("SELECT retention_days, content, max_size FROM policy").fetchall()
    return Policy(*found[0]) if found else Policy.of(LogSettings())


async def adopt_policy(
    writer: LogWriter, settings_file: Path, max_wait: float
) -> tuple[Policy, list[Record]]:
    """Puts the policy of config.toml in force.

    Returns the policy now in force, and the record of its change if this call made one.
    """

    def adopt(db: Db) -> tuple[Policy, list[Record]]:
        # Read under the lock, so that a process with older settings cannot undo a newer change.
        old = policy_in_force(db)
        new = configured_policy(settings_file)
        if new is None or new == old:
            return old, []
        db.execute("DELETE FROM policy")
        db.execute("INSERT INTO policy VALUES (?, ?, ?)", new)
        return new, writer.add(db, [_change_entry(old, new)])

    def read_both(db: Db) -> tuple[Policy, Policy | None]:
        return policy_in_force(db), configured_policy(settings_file)

    old, new = await writer.run(read_both, max_wait)
    if new is None or new == old:
        return old, []
    return await writer.write(adopt, max_wait)


def configured_policy(settings_file: Path) -> Policy | None:
    """Returns the policy in config.toml, or None if the file is missing, empty or broken.

    It is so for a moment while an editor saves. Taking that for the defaults would delete all but
    the last 30 days.
    """
    try:
        settings = read_toml(settings_file, Settings)
    except UsageError:
        return None
    if not settings.model_fields_set:
        return None
    return Policy.of(settings.log)


def _change_entry(old: Policy, new: Policy) -> Entry:
    changes = []
    if old.retention != new.retention:
        changes.append(f"retention {old.retention} → {new.retention}")
    if old.content != new.content:
        changes.append(f"content {old.content} → {new.content}")
    if old.max_size != new.max_size:
        changes.append(f"max_size {old.budget} → {new.budget}")
    summary = f"Policy changed: {', '.join(changes)}"
    return system_entry("policy", summary, old=old._asdict(), new=new._asdict())


def expired(db: Db, retention_days: float | None, jumps: Sequence[Jump] = ()) -> range:
    """Returns the seqs of the records that are past this retention and not yet being pruned.

    The given jumps of the clock do not count towards a record's age.
    """
    if retention_days is None:
        return range(0)
    [(pruned_through, head)] = db.execute(
        "SELECT coalesce((SELECT through_seq FROM pruning), anchor_seq), head_seq FROM chain"
    )
    cutoff = expiry_cutoff(int(retention_days * DAY), jumps)
    low = max(pruned_through, _last_expired_of_future_dated(db, cutoff))
    high = head
    # `recorded_us` never decreases, so a binary search by seq finds the last expired record.
    while low < high:
        middle = (low + high + 1) // 2
        sql = "SELECT recorded_us < ? FROM records WHERE seq >= ? ORDER BY seq LIMIT 1"
        if one_value(db, sql, cutoff, middle):
            low = middle
        else:
            high = middle - 1
    return range(pruned_through + 1, low + 1)


def is_over_budget(db: Db, max_size: int | None) -> bool:
    return max_size is not None and used_bytes(db) > max_size


def over_budget(db: Db, max_size: int | None) -> range:
    """Returns the seqs of the oldest records, without which the log would fit its budget."""
    if max_size is None or not is_over_budget(db, max_size):
        return range(0)
    anchor = one_value(db, "SELECT anchor_seq FROM chain")
    total = one_value(
        db,
        "SELECT total(length(envelope) + length(response) + length(pieces) + ?) "
        "+ (SELECT total(length(data)) FROM pieces) FROM contents",
        _BYTES_BESIDE_CONTENT,
    )
    excess = total * (1 - _SHARE_OF_BUDGET_KEPT * max_size / used_bytes(db))
    last = anchor
    for record in record_sizes(db):
        last = record.seq
        excess -= record.size + _BYTES_BESIDE_CONTENT
        if excess <= 0:
            break
    return range(anchor + 1, last + 1)


def has_future_dates(db: Db) -> bool:
    """Whether the clock was set back to before the newest record's `recorded_us`."""
    return bool(one_value(db, "SELECT recorded_us FROM chain") > now())


def note_future_dated(db: Db) -> None:
    """Notes that all records exist by now, so that they need not wait for their date to expire."""
    db.execute("DELETE FROM future_dated WHERE through_seq <= (SELECT anchor_seq FROM chain)")
    db.execute("INSERT OR IGNORE INTO future_dated SELECT head_seq, ? FROM chain", [now()])


def _last_expired_of_future_dated(db: Db, cutoff: int) -> int:
    # Once the clock has passed a record's date, that date counts: the note's clock may be wrong.
    sql = (
        "SELECT coalesce(max(seq), 0) FROM future_dated CROSS JOIN records ON seq = through_seq "
        "WHERE clock_us < ? AND recorded_us > ?"
    )
    return int(one_value(db, sql, cutoff, now()))


def has_work(db: Db, jumps: Sequence[Jump]) -> bool:
    """Whether records are too old or too many, or an earlier pruning is unfinished."""
    policy = policy_in_force(db)
    if expired(db, policy.retention_days, jumps) or is_unfinished(db):
        return True
    return is_over_budget(db, policy.max_size)


def is_unfinished(db: Db) -> bool:
    """Whether a pruning has been recorded and not completed."""
    return bool(one_value(db, "SELECT count(*) FROM pruning"))
