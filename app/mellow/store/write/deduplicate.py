"""Adds records from a file or an exporter, leaving out those that the log already holds."""

from collections.abc import Sequence
from functools import partial

from mellow.base.records import Entry, Record
from mellow.store.chain import ChainedRecord
from mellow.store.retention.policy import policy_in_force
from mellow.store.schema import SPAN
from mellow.store.sql import Db, run_in
from mellow.store.write.writer import MAX_WAIT_SECONDS, Digested, LogWriter, digested, storable


async def add_unseen(writer: LogWriter, entries: Sequence[Entry]) -> int:
    """Appends the entries that the log does not hold yet. Returns how many were new."""
    return len(await append_unseen(writer, entries))


async def append_unseen(
    writer: LogWriter, entries: Sequence[Entry], max_wait: float = MAX_WAIT_SECONDS
) -> list[Record]:
    """Appends the entries that the log does not hold yet. Returns their records, with seqs."""
    return await writer.write(partial(add_unseen_batch, writer, digested(entries)), max_wait)


def add_unseen_batch(writer: LogWriter, batch: list[Digested], db: Db) -> list[Record]:
    """Like `append_unseen`, inside a transaction that the writer is running."""
    writer.check_room()
    return writer.add_batch(db, _unseen(db, batch))


def add_late(writer: LogWriter, entries: Sequence[Entry], db: Db) -> list[Record]:
    """Adds entries that had to wait, such as spooled ones, inside a transaction.

    The content policy is applied again, since it may have become stricter.
    """
    policy = policy_in_force(db)
    run_in(db, "DELETE FROM markers WHERE id IN", [record.id for record, _ in entries])
    kept = []
    for entry in entries:
        if entry.record.kind != "system":
            entry = policy.apply_to(entry)
        kept.append(entry)
    return add_unseen_batch(writer, digested(kept), db)


async def add_in_place(writer: LogWriter, placed: Sequence[tuple[Entry, ChainedRecord]]) -> None:
    """Adds entries with the seqs and hashes that they had in another log, without checking."""
    batch = digested([storable(entry) for entry, _ in placed])
    items = [item._replace(place=at) for item, (_, at) in zip(batch, placed, strict=True)]
    await writer.write(partial(add_unseen_batch, writer, items))


async def close_gaps(writer: LogWriter) -> None:
    """Recomputes the anchor and the spans after `add_in_place`, which can leave gaps in seqs."""

    def job(db: Db) -> None:
        db.execute("UPDATE chain SET anchor_seq = coalesce((SELECT min(seq) - 1 FROM records), 0)")
        db.execute(
            f"INSERT OR REPLACE INTO spans SELECT (seq + {SPAN - 1}) / {SPAN} * {SPAN} AS last, "
            "min(started_us), max(started_us) FROM records "
            "GROUP BY last HAVING last <= (SELECT head_seq FROM chain)"
        )

    await writer.write(job)


def _unseen(db: Db, batch: list[Digested]) -> list[Digested]:
    """Returns the items whose id and seq are both new.

    It runs inside the transaction, so that two imports at once add each record once.
    """
    ids = [item.entry.record.id for item in batch]
    seqs = [item.place.seq for item in batch if item.place]
    taken = set(run_in(db, "SELECT id FROM records WHERE id IN", ids))
    taken.update(run_in(db, "SELECT seq FROM records WHERE seq IN", seqs))
    items: list[Digested] = []
    for item in batch:
        keys: list[tuple[str | int]] = [(item.entry.record.id,)]
        if item.place:
            keys.append((item.place.seq,))
        if taken.isdisjoint(keys):
            taken.update(keys)
            items.append(item)
    return items
