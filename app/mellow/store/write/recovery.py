"""Recovery: spools records while the log cannot take them, and adds them once it can.

Catching up also records what dead processes left behind, and corrects the costs in a log that was
upgraded from version 1.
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
from mellow.capture.events import Abandoned, BacklogChanged, Bus, Level, Notice, Recorded
from mellow.store.disk_space import keep_reserve
from mellow.store.errors import LogError, as_log_errors, is_caused_by_data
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
_REPRICE_BATCH = 500

MAX_WAIT_SECONDS = 1.0
LOOK_SECONDS = 1.0
_LONGEST_START_SECONDS = 1
_SECONDS_BETWEEN_NOTICES = 10


class Backlog(NamedTuple):
    """How many records, from all processes, wait in the spool or were lost without a record."""

    waiting: int = 0
    lost: int = 0

    @classmethod
    def of(cls, log: Path) -> "Backlog":
        folder = spool_folder(log)
        waiting = sum(map(count_in, folder.glob(SPOOLED)))
        lost = sum(map(count_in, folder.glob(LOST)))
        return cls(waiting, lost)

    def lines(self) -> list[str]:
        """Describes the backlog for the user. Empty if there is none."""
        states = [
            (self.lost, "could not be logged; the log will say so once it has room"),
            (self.waiting, "in the spool, waiting for the log"),
        ]
        return [f"{plural(count, 'record')} {state}" for count, state in states if count]


class Fallback:
    """Spools the records that the log cannot take, and catches up every second."""

    def __init__(self, bus: Bus, writer: LogWriter, markers: Markers) -> None:
        self.lost = 0
        self.failure: str | None = None
        self.loss_message: str | None = None
        self.backlog = Backlog()
        """As it stood at most a second ago."""
        self._bus = bus
        self._writer = writer
        self._markers = markers
        self._losses = LossCounter(writer.path)
        self._loss_lock = asyncio.Lock()
        self._is_spooling = False
        self._quiet_until: dict[Level, float] = {}

    async def keep(
        self, entries: list[Entry], write: Callable[[float], Awaitable[list[Record]]]
    ) -> None:
        """Writes the entries, or else spools them. Raises if neither can be done.

        `write` is given the seconds that it may wait for the log.
        """
        try:
            records = await write(0 if self._is_spooling else MAX_WAIT_SECONDS)
        except LogError as error:
            if is_caused_by_data(error):
                raise
            await self._spool(entries, error)
        else:
            self._is_spooling = False
            self.failure = None
            self._publish(records)

    def count_as_lost(self, ids: list[str], error: Exception) -> None:
        self.lost += len(ids)
        self._losses.add(len(ids), error)
        self.loss_message = f"{plural(self.lost, 'record')} could not be logged. {error}"
        self.failure = self.loss_message
        self._bus.publish(Abandoned(ids))
        self._notify(f"Records are being lost; `mellow status` counts them. {error}", "error")

    async def start(self) -> None:
        with suppress(OSError):
            prepare_spool(self._writer.path)
        await self._catch_up(_LONGEST_START_SECONDS)

    async def keep_up(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            await self._catch_up()

    async def close(self) -> None:
        await self._record_own_loss()
        self._losses.close()
        keep_reserve(self._writer.path)

    async def _spool(self, entries: list[Entry], error: LogError) -> None:
        self._is_spooling = True
        with as_log_errors(self._writer.path):
            await asyncio.to_thread(spool, self._writer.path, entries)
        self.failure = f"New records are kept in the spool until the log takes them. {error}"
        self._bus.publish(Abandoned([record.id for record, _ in entries]))
        self._notify(self.failure, "warning")

    async def _catch_up(self, seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        with suppress(LogError, OSError):  # It all stays, for the next process that can write.
            async for records in catch_up(self._writer, self._markers, self._losses):
                self._publish(records)
                if time.monotonic() > deadline:
                    break
        if self._losses.loss:
            await asyncio.shield(self._record_own_loss())
        backlog = await asyncio.to_thread(self._check_disk)
        if backlog != self.backlog:
            self.backlog = backlog
            self._bus.publish(BacklogChanged())

    def _check_disk(self) -> Backlog:
        keep_reserve(self._writer.path)
        return Backlog.of(self._writer.path)

    async def _record_own_loss(self) -> None:
        async with self._loss_lock:
            loss = self._losses.loss
            if loss:
                job = partial(add_late, self._writer, [loss.entry()])
                with suppress(LogError):
                    self._publish(await self._writer.write(job, max_wait=0))
                    self._losses.settle(loss)

    def _publish(self, records: list[Record]) -> None:
        if records:
            self._bus.publish(Recorded(records))

    def _notify(self, text: str, level: Level) -> None:
        """Publishes a notice, unless one of this level went out in the last few seconds."""
        if time.monotonic() >= self._quiet_until.get(level, 0):
            self._quiet_until[level] = time.monotonic() + _SECONDS_BETWEEN_NOTICES
            self._bus.publish(Notice(text, level))


async def catch_up(
    writer: LogWriter, markers: Markers, own_losses: LossCounter | None = None
) -> AsyncIterator[list[Record]]:
    """Adds spooled records, counts of losses and interrupted activities to the log.

    Yields the records of each write. Raises LogError if the log cannot take them yet.
    """
    # Find the dead first, or a call spooled just before its process died counts as interrupted.
    dead = await markers.dead_owners()
    folder = spool_folder(writer.path)
    for file in await asyncio.to_thread(sorted, folder.glob(SPOOLED)):
        yield await _add_spooled(writer, file)
    for file in list(folder.glob(LOST)):
        loss = Loss.named_by(file)
        if loss and not (own_losses and file == own_losses.file) and is_unowned(file):
            yield await writer.write(partial(_add_loss, writer, loss, file), max_wait=0)
            file.unlink(missing_ok=True)
    for owner in dead:
        yield await markers.collect_orphans(owner)
    while await reprice_some(writer):
        yield []


async def _add_spooled(writer: LogWriter, file: Path) -> list[Record]:
    def job(db: Db) -> list[Record]:
        # Read under the lock: another process may have added it, and even cleared the log since.
        if not file.exists():
            return []
        return add_late(writer, read_spooled(file), db)

    try:
        records = await writer.write(job, max_wait=0)
    except Exception as error:
        if not is_caused_by_data(error):
            raise
        records = []
        counter = LossCounter(writer.path)
        counter.add(count_in(file), error)
        counter.close()
    file.unlink(missing_ok=True)
    return records


def _add_loss(writer: LogWriter, loss: Loss, file: Path, db: Db) -> list[Record]:
    # If it is gone it was added, or its process has just renamed it.
    if not file.exists():
        return []
    return add_late(writer, [loss.entry()], db)


async def reprice_some(writer: LogWriter) -> bool:
    """Corrects one batch of version 1 costs. Returns whether there may be more to do.

    This reads every stored answer of a hosted model. So it works in batches, the newest first, and
    any process goes on where the last one stopped.
    """
    last = await writer.run(lambda db: one_value(db, PENDING), max_wait=0)
    if last is None:
        return False
    after = last - _REPRICE_BATCH
    corrected = await asyncio.to_thread(_with_corrected_costs, writer.path, after, last)

    def job(db: Db) -> None:
        costs = [(record.cost, record.cost_is_lower_bound, record.seq) for record in corrected]
        db.executemany("UPDATE records SET cost = ?, cost_is_lower_bound = ? WHERE seq = ?", costs)
        db.execute("UPDATE repricing SET through_seq = min(through_seq, ?)", [after])
        db.execute("DELETE FROM repricing WHERE through_seq <= (SELECT anchor_seq FROM chain)")

    await writer.write(job, max_wait=0)
    return True


def _with_corrected_costs(path: Path, after: int, last: int) -> list[Record]:
    # Imported here, so that a command which only lists records starts without them.
    from mellow.dialects.prices import with_corrected_cost
    from mellow.dialects.reading import reply_of

    corrected = []
    with ChainReader.open(path) as log:
        for chained in log.records(after, last):
            record = chained.record
            if record.kind == "model" and record.locality == "cloud":
                with suppress(DamagedContent):  # `mellow verify` reports it.
                    reply = reply_of(Entry(record, log.content(chained.seq)))
                    entry = Entry(record, Content(bill=reply.bill if reply else None))
                    corrected.append(with_corrected_cost(entry).record)
    return corrected
