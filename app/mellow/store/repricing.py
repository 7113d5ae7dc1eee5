"""Corrects the costs in a log that was upgraded from format version 1.

It reads every stored answer of a hosted model, so it works in batches, the newest first, and any
process goes on where the last one stopped.
"""

import asyncio
from contextlib import suppress
from pathlib import Path

from mellow.records import Content, Entry, Record
from mellow.store.sealed import DamagedContent, SealedLog
from mellow.store.statements import Db, one_value
from mellow.store.writer import LogWriter

PENDING = "SELECT through_seq FROM repricing"
_BATCH = 500


async def reprice_some(writer: LogWriter) -> bool:
    """Returns whether there may be more to do."""
    last = await writer.run(lambda db: one_value(db, PENDING), patience=0)
    if last is None:
        return False
    after = last - _BATCH
    corrected = await asyncio.to_thread(_corrected, writer.path, after, last)

    def job(db: Db) -> None:
        costs = [(record.cost, record.cost_is_lower_bound, record.seq) for record in corrected]
        db.executemany("UPDATE records SET cost = ?, cost_is_lower_bound = ? WHERE seq = ?", costs)
        db.execute("UPDATE repricing SET through_seq = min(through_seq, ?)", [after])
        db.execute("DELETE FROM repricing WHERE through_seq <= (SELECT anchor_seq FROM chain)")

    await writer.write(job, patience=0)
    return True


def _corrected(path: Path, after: int, last: int) -> list[Record]:
    # Imported here, so that a command which only lists records starts without them.
    from mellow.dialects.reading import reply_of
    from mellow.prices import with_corrected_cost

    corrected = []
    with SealedLog.open(path) as log:
        for sealed in log.records(after, last):
            record = sealed.record
            if record.kind == "model" and record.locality == "cloud":
                with suppress(DamagedContent):  # `mellow verify` reports it.
                    reply = reply_of(Entry(record, log.content(sealed.seq)))
                    entry = Entry(record, Content(bill=reply.bill if reply else None))
                    corrected.append(with_corrected_cost(entry).record)
    return corrected
