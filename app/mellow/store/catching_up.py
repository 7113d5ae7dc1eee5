"""Adds to the log what could not be written at the time, each thing exactly once."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mellow.records import Record
from mellow.store.adding import add_late
from mellow.store.failures import blames_an_entry
from mellow.store.locks import is_unowned
from mellow.store.losses import LOST, Loss, Tally
from mellow.store.markers import Markers
from mellow.store.repricing import reprice_some
from mellow.store.spool import SPOOLED, count_in, read_spooled, spool_folder
from mellow.store.statements import Db
from mellow.store.writer import LogWriter
from mellow.text import plural


class Backlog(NamedTuple):
    """What the log lacks and does not tell of yet, from all processes."""

    waiting: int = 0
    lost: int = 0

    @classmethod
    def of(cls, log: Path) -> "Backlog":
        folder = spool_folder(log)
        return cls(*(sum(map(count_in, folder.glob(kind))) for kind in (SPOOLED, LOST)))

    def lines(self) -> list[str]:
        told = [
            (self.lost, "could not be logged; the log will say so once it has room"),
            (self.waiting, "in the spool, waiting for the log"),
        ]
        return [f"{plural(count, 'record')} {state}" for count, state in told if count]


async def catch_up(
    writer: LogWriter, markers: Markers, own: Tally | None = None
) -> AsyncIterator[list[Record]]:
    """Yields the records of each write. Raises LogError if the log cannot take them yet."""
    # In this order, or a call that was spooled just before a death would count as interrupted.
    dead = await markers.dead_owners()
    folder = spool_folder(writer.path)
    for file in await asyncio.to_thread(sorted, folder.glob(SPOOLED)):
        yield await _add_spooled(writer, file)
    for file in list(folder.glob(LOST)):
        loss = Loss.named_by(file)
        if loss and not (own and file == own.file) and is_unowned(file):
            yield await writer.write(partial(_add_loss, writer, loss, file), patience=0)
            file.unlink(missing_ok=True)
    for owner in dead:
        yield await markers.collect_orphans(owner)
    while await reprice_some(writer):
        yield []


async def _add_spooled(writer: LogWriter, file: Path) -> list[Record]:
    def job(db: Db) -> list[Record]:
        # Read under the lock: another process may have added it, and even cleared the log since.
        return add_late(writer, read_spooled(file), db) if file.exists() else []

    try:
        records = await writer.write(job, patience=0)
    except Exception as error:
        if not blames_an_entry(error):
            raise
        records = []
        tally = Tally(writer.path)
        tally.add(count_in(file), error)
        tally.close()
    file.unlink(missing_ok=True)
    return records


def _add_loss(writer: LogWriter, loss: Loss, file: Path, db: Db) -> list[Record]:
    # If it is gone it was added, or its process has just renamed it.
    return add_late(writer, [loss.entry()], db) if file.exists() else []
