"""Deletes the oldest records, in steps so short that other writers barely wait.

The record of a pruning is written first. If the process then ends, the next pruning finishes the
work, so records are never missing from the start without the chain saying why.

A later request may resend pieces of a deleted one. Those stay, and are indexed under the first
remaining record that holds them.

Taking a record out of the search index makes the index grow until the next merge. So on a full disk
the index is emptied instead, and the remaining records are indexed again afterwards.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from mellow.base.clock import Jump
from mellow.base.records import Entry, Record
from mellow.base.text import plural
from mellow.store import disk_space
from mellow.store.content import STORED_IN_PARTS, pack_numbers, part_ids_in, unpack_numbers
from mellow.store.errors import LogError
from mellow.store.read.chain_reader import DAMAGE, ChainReader, DamagedContent
from mellow.store.retention.erasing import STEP_PAUSE, erase_remains, has_room_to_vacuum
from mellow.store.retention.policy import expired, is_unfinished, over_budget, policy_in_force
from mellow.store.schema import RECORD_COLUMNS
from mellow.store.search_index import indexed_text
from mellow.store.sql import Db, one_value, run_in
from mellow.store.write.writer import LogWriter, system_entry

_RECORDS_PER_STEP = 200
_BYTES_PER_STEP = 2**18

T = TypeVar("T")

Progress = Callable[[int, int], None]
"""A callback that is given the amount done and the total."""

_STEP_SECONDS = 0.03
_ROWS_PER_STEP = 1000
_ROWS_PER_LOW_DISK_STEP = 100
_LOW_DISK_PRAGMAS = (
    "PRAGMA secure_delete = FAST; PRAGMA wal_autocheckpoint = 1; PRAGMA wal_checkpoint"
)


class Pruning:
    """One run of pruning or clearing. It needs the pruning lock and a writer of its own."""

    def __init__(self, writer: LogWriter, progress: Progress | None) -> None:
        self.records: list[Record] = []
        """What this run appended, even if it was cancelled."""
        self.is_erased = True
        """False if the last step was put off, so that fragments of deleted records can remain."""
        self._writer = writer
        self._progress = progress or (lambda done, total: None)
        self._pieces_in_use: set[int] = set()
        self._scanned_to = 0
        self._is_low_on_disk = False

    async def prune(self, jumps: Sequence[Jump], *, unattended: bool) -> int:
        """Applies the retention and the budget in force. Returns how many records were due."""
        if not await self._writer.run(lambda db: has_room_to_vacuum(self._writer.path, db)):
            # Zeroing freed pages would copy each into the journal. They are cut off the file.
            await self._writer.run(lambda db: db.execute("PRAGMA secure_delete = FAST").fetchall())
        count = await self._begin(partial(self._record_expiry, jumps))
        await self._finish(gives_way=unattended)
        return count + await self._keep_budget(gives_way=unattended)

    async def clear(self) -> int:
        """Deletes every record, and returns how many there were."""
        # Zeroing every page would take minutes on a large log. The vacuum drops them instead.
        await self._writer.run(lambda db: db.execute("PRAGMA secure_delete = OFF").fetchall())
        count = await self._begin(self._delete_everything)
        await self._writer.run(lambda db: db.execute("PRAGMA secure_delete = ON").fetchall())
        await self._finish(gives_way=False)
        return count

    async def _begin(self, job: Callable[[Db], int]) -> int:
        committed = len(self.records)
        try:
            return await self._writer.write(job)
        except LogError:
            del self.records[committed:]
            raise

    async def _keep_budget(self, *, gives_way: bool) -> int:
        """Deletes the oldest records until the log fits its budget. Returns how many."""
        count = 0
        # Pieces that later records resent stay, so one round may not be enough.
        while True:
            policy = await self._writer.run(policy_in_force)
            due = await self._writer.run(partial(over_budget, max_size=policy.max_size))
            # The last record is that of the round before.
            if not due or (count and due[0] == self.records[-1].seq):
                return count
            reason = f"to keep the log under {policy.budget}"
            count += await self._begin(partial(self._record_pruning, due, reason))
            await self._finish(gives_way)

    def _record_expiry(self, jumps: Sequence[Jump], db: Db) -> int:
        policy = policy_in_force(db)
        due = expired(db, policy.retention_days, jumps)
        return self._record_pruning(due, f"older than {policy.retention}", db)

    def _record_pruning(self, due: range, reason: str, db: Db) -> int:
        """Writes the record of this pruning, and notes how far it must delete."""
        if due:
            summary = f"Pruned {plural(len(due), 'record')} {reason}"
            entry = system_entry("prune", summary, records=len(due), through_seq=due[-1])
            self.records += self._writer.add(db, [entry])
            if not is_unfinished(db):
                db.execute("INSERT INTO pruning (through_seq) VALUES (0)")
            db.execute("UPDATE pruning SET through_seq = ?", [due[-1]])
        return len(due)

    def _delete_everything(self, db: Db) -> int:
        self._writer.add(db, [])  # If the end of the log was cut off, that is cleared too.
        count: int = one_value(db, "SELECT count(*) FROM records")
        head = one_value(db, "SELECT head_seq FROM chain")
        for table in ("records", "contents", "pieces", "masks", "pruning"):
            db.execute(f"DELETE FROM {table}")
        db.execute("INSERT INTO search (search) VALUES ('delete-all')")
        db.execute("INSERT INTO pruning (through_seq) VALUES (?)", [head])
        db.execute(
            "UPDATE chain SET anchor_seq = head_seq, anchor_hash = head_hash, "
            "piece_cuts = piece_cuts + 1, recorded_us = 0"
        )
        summary = f"Cleared {plural(count, 'record')}"
        entry = system_entry("clear", summary, records=count, through_seq=head)
        self.records += self._writer.add(db, [entry])
        return count

    async def _finish(self, gives_way: bool) -> None:
        """Does the pruning that is noted: deletes records, then pieces, then erases remains."""
        sql = "SELECT anchor_seq, through_seq, head_seq FROM chain, pruning"
        found = await self._writer.run(lambda db: db.execute(sql).fetchall())
        if not found:
            return
        [(start, through, head)] = found
        total = head - start + 1
        anchor = start
        while anchor < through:
            if await self._switch_to_low_disk_mode():
                await self._step(empty_index)
            end = through
            if self._is_low_on_disk:
                end = min(through, anchor + _ROWS_PER_LOW_DISK_STEP)
            anchor = await self._step(partial(self._delete_records, anchor, end))
            self._progress(anchor - start, total)
        await self._switch_to_low_disk_mode()
        self._scanned_to = through
        self._pieces_in_use.clear()  # This round may have deleted the records that held them.
        while await self._reassign_some_pieces():
            self._progress(min(self._scanned_to, head) - start, total)
        last_piece = None
        while last_piece := await self._step(partial(self._delete_pieces, last_piece)):
            pass
        while await self._step(partial(index_some, self._writer.path)):
            pass
        self.is_erased = await erase_remains(self._writer, gives_way=gives_way)
        if self.is_erased:
            await self._writer.write(lambda db: db.execute("DELETE FROM pruning").close())
        self._progress(total, total)

    async def _switch_to_low_disk_mode(self) -> bool:
        """Switches to small steps, each with a checkpoint, if disk space has run low.

        Returns whether this call switched.
        """
        if self._is_low_on_disk or not disk_space.is_low(self._writer.path):
            return False
        self._is_low_on_disk = True
        await self._writer.run(lambda db: db.executescript(_LOW_DISK_PRAGMAS).close())
        return True

    async def _step(self, job: Callable[[Db], T]) -> T:
        result = await self._writer.write(job)
        await asyncio.sleep(STEP_PAUSE)
        return result

    def _delete_records(self, anchor: int, through: int, db: Db) -> int:
        """Deletes as many records after the anchor as one step allows. Returns the new anchor."""
        log = ChainReader(self._writer.path, db)
        deadline = time.monotonic() + _STEP_SECONDS
        for seq, link, record, *_ in log.records(anchor, through):
            # A damaged record must still expire, though its words cannot be taken out of search.
            with suppress(DamagedContent, *DAMAGE):
                sql = "SELECT pieces, added FROM contents WHERE seq = ?"
                [(pieces, added)] = db.execute(sql, [seq])
                sql = "UPDATE pruning SET through_piece = max(through_piece, ?)"
                db.execute(sql, [max(unpack_numbers(pieces), default=0)])
                unindex(db, log, record, unpack_numbers(added))
            db.execute("UPDATE chain SET anchor_hash = ?", [link])
            if time.monotonic() > deadline:
                through = seq
                break
        db.execute("UPDATE chain SET anchor_seq = ?", [through])
        for table in ("records", "contents", "masks"):
            db.execute(f"DELETE FROM {table} WHERE seq <= ?", [through])
        return through

    async def _reassign_some_pieces(self) -> bool:
        """Scans the next records for pieces of deleted ones. Returns whether it found records."""
        before = self._scanned_to
        for seq, ids in await self._writer.run(self._find_new_owners):
            await self._step(partial(self._reassign_pieces, seq, ids))
        return self._scanned_to != before

    def _find_new_owners(self, db: Db) -> list[tuple[int, list[int]]]:
        """Finds which of the next records are now the first to hold a deleted record's piece.

        Returns the seq of each, with the ids of those pieces. This needs no lock.
        """
        owners = []
        highest = one_value(db, "SELECT through_piece FROM pruning")
        if not highest:
            return []
        sql = f"SELECT seq, pieces FROM contents WHERE seq > ? ORDER BY seq LIMIT {_ROWS_PER_STEP}"
        seen: set[int] = set()
        for seq, recipe in db.execute(sql, [self._scanned_to]).fetchall():
            self._scanned_to = seq
            with suppress(*DAMAGE):
                held = [i for i in unpack_numbers(recipe) if i not in seen]
                seen.update(held)
                old_ids = [i for i in [*held, *_parts_of(db, held)] if i <= highest]
                ids = [i for i in old_ids if i not in self._pieces_in_use]
                if ids:
                    self._pieces_in_use.update(ids)
                    owners.append((seq, ids))
        return owners

    def _reassign_pieces(self, seq: int, ids: list[int], db: Db) -> None:
        """Indexes the messages among these pieces under the record with this seq."""
        log = ChainReader(self._writer.path, db)
        messages = run_in(db, "SELECT id FROM pieces WHERE is_message AND id IN", ids)
        with suppress(DamagedContent, *DAMAGE):
            sql = f"SELECT added, {RECORD_COLUMNS} FROM records JOIN contents USING (seq)"
            [(packed, *columns)] = db.execute(f"{sql} WHERE seq = ?", [seq])
            record = Record._make(columns)
            old_pieces = unpack_numbers(packed)
            gained = sorted({piece_id for (piece_id,) in messages} - set(old_pieces))
            if gained:
                reindex(db, log, record, old_pieces, gained + old_pieces)
                sql = "UPDATE contents SET added = ? WHERE seq = ?"
                db.execute(sql, [pack_numbers(gained + old_pieces), seq])

    def _delete_pieces(self, below: int | None, db: Db) -> int:
        """Deletes the next pieces that no record holds.

        Returns the last id that it looked at, or 0 when there are no more. It goes downwards, so a
        message is gone before its parts are: a new record may take it up again at any moment.
        """
        # Records that were appended since the last step may hold pieces that were about to go.
        before = None
        while before != self._scanned_to:
            before = self._scanned_to
            for seq, ids in self._find_new_owners(db):
                self._reassign_pieces(seq, ids, db)
        sql = (
            "SELECT id FROM pieces WHERE id < coalesce(?, (SELECT through_piece + 1 FROM pruning))"
        )
        limit = _ROWS_PER_LOW_DISK_STEP if self._is_low_on_disk else _ROWS_PER_STEP
        ids = [i for (i,) in db.execute(f"{sql} ORDER BY id DESC LIMIT ?", [below, limit])]
        run_in(
            db, "DELETE FROM pieces WHERE id IN", [i for i in ids if i not in self._pieces_in_use]
        )
        db.execute("UPDATE chain SET piece_cuts = piece_cuts + 1")
        return min(ids, default=0)


def _parts_of(db: Db, piece_ids: list[int]) -> list[int]:
    """The ids of the parts in which these pieces are stored. A damaged piece has none."""
    sql = f"SELECT data FROM pieces WHERE is_message = {STORED_IN_PARTS} AND id IN"
    part_ids: dict[int, None] = {}
    for stored in run_in(db, sql, piece_ids):
        with suppress(*DAMAGE):
            part_ids |= dict.fromkeys(part_ids_in(stored))
    return list(part_ids)


def unindex(db: Db, log: ChainReader, record: Record, added: list[int]) -> None:
    """Takes a record out of the search index. `added` has the pieces it was indexed with."""
    if _is_indexed(db, record):
        sql = "INSERT INTO search (search, rowid, words) VALUES ('delete', ?, ?)"
        db.execute(sql, [record.seq, _indexed_words(log, record, added)])


def reindex(
    db: Db, log: ChainReader, record: Record, old_pieces: list[int], new_pieces: list[int]
) -> None:
    """Indexes a record again, with other pieces than before."""
    if _is_indexed(db, record):
        words = _indexed_words(log, record, new_pieces)
        unindex(db, log, record, old_pieces)
        _index(db, record, words)


def empty_index(db: Db) -> None:
    """Empties the search index, and notes that every record must be indexed again."""
    db.execute("INSERT INTO search (search) VALUES ('delete-all')")
    db.execute("UPDATE pruning SET (unindexed_after, unindexed_to) = (0, head_seq) FROM chain")


def index_some(path: Path, db: Db) -> bool:
    """Indexes the next records after `empty_index`. Returns whether any are left."""
    [(after, end)] = db.execute("SELECT unindexed_after, unindexed_to FROM pruning")
    log = ChainReader(path, db)
    done = end
    size = 0
    for count, (seq, _, record, *_) in enumerate(log.records(after, end), 1):
        with suppress(DamagedContent, *DAMAGE):
            added = one_value(db, "SELECT added FROM contents WHERE seq = ?", seq)
            words = _indexed_words(log, record, unpack_numbers(added))
            _index(db, record, words)
            size += len(words)
        if count == _RECORDS_PER_STEP or size > _BYTES_PER_STEP:
            done = seq
            break
    db.execute("UPDATE pruning SET unindexed_after = ?", [done])
    return bool(done < end)


def _is_indexed(db: Db, record: Record) -> bool:
    sql = "SELECT ?1 <= unindexed_after OR ?1 > unindexed_to FROM pruning"
    return bool(one_value(db, sql, record.seq))


def _index(db: Db, record: Record, words: bytes) -> None:
    db.execute("INSERT INTO search (rowid, words) VALUES (?, ?)", [record.seq, words])


def _indexed_words(log: ChainReader, record: Record, added: list[int]) -> bytes:
    messages = log.pieces.as_indexed(added)
    return indexed_text(Entry(record, log.content(record.seq or 0)), messages)
