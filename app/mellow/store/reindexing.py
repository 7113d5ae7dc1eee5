"""Keeps the search index true while a pruning deletes records and hands their pieces on.

Taking a record out of the index makes the index grow, until the next merge. So where there is no
room, the index is emptied instead, and what remains of the log is indexed again afterwards.
"""

from contextlib import suppress
from pathlib import Path

from mellow.records import Entry, Record
from mellow.store.packing import unpack_numbers
from mellow.store.sealed import DAMAGE, DamagedContent, SealedLog
from mellow.store.search import indexed_text
from mellow.store.statements import Db, one_value

_RECORDS_A_STEP = 200
_BYTES_A_STEP = 2**18


def unindex(db: Db, log: SealedLog, record: Record, added: list[int]) -> None:
    if _is_indexed(db, record):
        sql = "INSERT INTO search (search, rowid, words) VALUES ('delete', ?, ?)"
        db.execute(sql, [record.seq, _words(log, record, added)])


def reindex(db: Db, log: SealedLog, record: Record, had: list[int], has: list[int]) -> None:
    if _is_indexed(db, record):
        words = _words(log, record, has)
        unindex(db, log, record, had)
        _index(db, record, words)


def empty_index(db: Db) -> None:
    db.execute("INSERT INTO search (search) VALUES ('delete-all')")
    db.execute("UPDATE pruning SET (unindexed_after, unindexed_to) = (0, head_seq) FROM chain")


def index_some(path: Path, db: Db) -> bool:
    """Returns whether any records are still to be indexed again."""
    [(after, end)] = db.execute("SELECT unindexed_after, unindexed_to FROM pruning")
    log, done, size = SealedLog(path, db), end, 0
    for count, (seq, _, record, *_) in enumerate(log.records(after, end), 1):
        with suppress(DamagedContent, *DAMAGE):
            added = one_value(db, "SELECT added FROM contents WHERE seq = ?", seq)
            _index(db, record, words := _words(log, record, unpack_numbers(added)))
            size += len(words)
        if count == _RECORDS_A_STEP or size > _BYTES_A_STEP:
            done = seq
            break
    db.execute("UPDATE pruning SET unindexed_after = ?", [done])
    return bool(done < end)


def _is_indexed(db: Db, record: Record) -> bool:
    sql = "SELECT ?1 <= unindexed_after OR ?1 > unindexed_to FROM pruning"
    return bool(one_value(db, sql, record.seq))


def _index(db: Db, record: Record, words: bytes) -> None:
    db.execute("INSERT INTO search (rowid, words) VALUES (?, ?)", [record.seq, words])


def _words(log: SealedLog, record: Record, added: list[int]) -> bytes:
    return indexed_text(Entry(record, log.content(record.seq or 0)), log.pieces.of(added))
