"""Recovery: spools records while the log cannot take them, and adds them once it can.

It reads every stored answer of a hosted model, so it works in batches, the newest first, and any
process goes on where the last one stopped.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mellow.base.records import Content, Entry, Record
from mellow.base.text import plural
from mellow.capture.events.bus import Bus
from mellow.capture.events.types import Abandoned, BacklogChanged, Level, Notice, Recorded
from mellow.store.disk_space import keep_reserve
from mellow.store.errors import LogError, blames_an_entry, explained
from mellow.store.locks import is_unowned
from mellow.store.read.chain_reader import ChainReader, DamagedContent
from mellow.store.sql import Db, one_value
from mellow.store.write.deduplicate import add_late
from mellow.store.write.markers import Markers
from mellow.store.write.spool import (
    LOST,
    SPOOLED,
    Loss,
    LossCounter,
    count_in,
    prepare_spool,
    read_spooled,
    spool,
    spool_folder,
)
from mellow.store.write.writer import LogWriter

PENDING = "SELECT through_seq FROM repricing"
_BATCH = 500

PATIENCE_SECONDS = 1.0
LOOK_SECONDS = 1.0
_LONGEST_START_SECONDS = 1
_SECONDS_BETWEEN_NOTICES = 10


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
    from mellow.dialects.prices import with_corrected_cost
    from mellow.dialects.reading import reply_of

    corrected = []
    with ChainReader.open(path) as log:
        for sealed in log.records(after, last):
            record = sealed.record
            if record.kind == "model" and record.locality == "cloud":
                with suppress(DamagedContent):  # `mellow verify` reports it.
                    reply = reply_of(Entry(record, log.content(sealed.seq)))
                    entry = Entry(record, Content(bill=reply.bill if reply else None))
                    corrected.append(with_corrected_cost(entry).record)
    return corrected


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
    writer: LogWriter, markers: Markers, own: LossCounter | None = None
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
        tally = LossCounter(writer.path)
        tally.add(count_in(file), error)
        tally.close()
    file.unlink(missing_ok=True)
    return records


def _add_loss(writer: LogWriter, loss: Loss, file: Path, db: Db) -> list[Record]:
    # If it is gone it was added, or its process has just renamed it.
    return add_late(writer, [loss.entry()], db) if file.exists() else []


class Fallback:
    def __init__(self, bus: Bus, writer: LogWriter, markers: Markers) -> None:
        self.lost = 0
        self.failure: str | None = None
        self.loss_told: str | None = None
        self.backlog = Backlog()
        """As it stood at most a second ago."""
        self._bus, self._writer, self._markers = bus, writer, markers
        self._tally = LossCounter(writer.path)
        self._settling = asyncio.Lock()
        self._is_spooling = False
        self._quiet_until: dict[Level, float] = {}

    async def keep(
        self, entries: list[Entry], write: Callable[[float], Awaitable[list[Record]]]
    ) -> None:
        """Writes with the patience that is due, or else spools. Raises if neither can be done."""
        try:
            records = await write(0 if self._is_spooling else PATIENCE_SECONDS)
        except LogError as error:
            if blames_an_entry(error):
                raise
            await self._spool(entries, error)
        else:
            self._is_spooling, self.failure = False, None
            self._announce(records)

    def count_as_lost(self, ids: list[str], error: Exception) -> None:
        self.lost += len(ids)
        self._tally.add(len(ids), error)
        self.failure = self.loss_told = (
            f"{plural(self.lost, 'record')} could not be logged. {error}"
        )
        self._bus.publish(Abandoned(ids))
        self._tell(f"Records are being lost; `mellow status` counts them. {error}", "error")

    async def start(self) -> None:
        with suppress(OSError):
            prepare_spool(self._writer.path)
        await self._look(_LONGEST_START_SECONDS)

    async def keep_up(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            await self._look()

    async def close(self) -> None:
        await self._record_own_loss()
        self._tally.close()
        keep_reserve(self._writer.path)

    async def _spool(self, entries: list[Entry], error: LogError) -> None:
        self._is_spooling = True
        with explained(self._writer.path):
            await asyncio.to_thread(spool, self._writer.path, entries)
        self.failure = f"New records are kept in the spool until the log takes them. {error}"
        self._bus.publish(Abandoned([record.id for record, _ in entries]))
        self._tell(self.failure, "warning")

    async def _look(self, seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        with suppress(LogError, OSError):  # It all stays, for the next process that can write.
            async for records in catch_up(self._writer, self._markers, self._tally):
                self._announce(records)
                if time.monotonic() > deadline:
                    break
        if self._tally.loss:
            await asyncio.shield(self._record_own_loss())
        if (backlog := await asyncio.to_thread(self._look_at_the_disk)) != self.backlog:
            self.backlog = backlog
            self._bus.publish(BacklogChanged())

    def _look_at_the_disk(self) -> Backlog:
        keep_reserve(self._writer.path)
        return Backlog.of(self._writer.path)

    async def _record_own_loss(self) -> None:
        async with self._settling:
            if loss := self._tally.loss:
                job = partial(add_late, self._writer, [loss.entry()])
                with suppress(LogError):
                    self._announce(await self._writer.write(job, patience=0))
                    self._tally.settle(loss)

    def _announce(self, records: list[Record]) -> None:
        if records:
            self._bus.publish(Recorded(records))

    def _tell(self, text: str, level: Level) -> None:
        if time.monotonic() >= self._quiet_until.get(level, 0):
            self._quiet_until[level] = time.monotonic() + _SECONDS_BETWEEN_NOTICES
            self._bus.publish(Notice(text, level))
