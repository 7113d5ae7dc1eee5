"""Keeps the log to its policy: at start, when config.toml changes, and every hour."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from mellow.base.home import Home, file_version
from mellow.base.settings import LogSettings
from mellow.base.units import DAY
from mellow.capture.events.bus import Bus
from mellow.capture.events.types import Notice, Recorded
from mellow.store.disk_space import reserve_spent
from mellow.store.errors import DiskFull, LogError, LogHeld, explained
from mellow.store.locks import pruning_lock
from mellow.store.retention import clock
from mellow.store.retention.policy import (
    Policy,
    adopt_policy,
    expired,
    has_work,
    policy_in_force,
    wanted,
)
from mellow.store.retention.pruning import Progress, Pruning
from mellow.store.sql import Db
from mellow.store.write.spool import SPOOLED, spool_folder
from mellow.store.write.writer import PATIENCE_SECONDS, LogWriter

# The first look comes after one of these, so that it delays no first frame and no quick command.
LOOK_SECONDS = 1.0
# Each pruning rewrites the whole log, which is too much work to do for every record.
PRUNE_SECONDS = 3600.0
_CLOCK_JUMPED = (
    "The clock is far ahead of when Mellow last saw it, so retention is holding back. "
    "If the date is right, `mellow prune` applies it now."
)
_NO_ROOM = (
    "There is no room to rewrite the log, so fragments of deleted records can remain in it. "
    "`mellow prune` removes them once twice the log's size is free."
)


class Retention:
    def __init__(self, bus: Bus, writer: LogWriter, home: Home) -> None:
        self.warning: str | None = None
        """What the last pruning that a user asked for left undone."""
        self._bus, self._writer, self._settings_file = bus, writer, home.settings_file
        self._drafts = home.drafts_folder
        self._known: tuple[tuple[int, ...] | None, Policy] = None, Policy.of(LogSettings())
        self._unadopted: tuple[tuple[int, ...] | None, Policy | None] | None = None

    async def start(self) -> None:
        """Reads the policy while it can be read, for when the log is held or failing."""
        self._known = None, await self._writer.run(policy_in_force)

    async def policy(self) -> Policy:
        """The policy in force. A change to config.toml holds even before it can be recorded."""
        try:
            return await self._adopted(patience=0)
        except LogError:
            return wanted(self._settings_file) or self._known[1]

    def withholds_content(self) -> bool:
        """Whether the content policy is `metadata`, for a caller that cannot wait for the log."""
        version, policy = self._known
        current = file_version(self._settings_file)
        if current != version:
            if self._unadopted is None or self._unadopted[0] != current:
                self._unadopted = current, wanted(self._settings_file)
            policy = self._unadopted[1] or policy
        return policy.content == "metadata"

    async def would_delete(self, retention_days: float | None) -> int:
        """How many records this retention would delete at once."""
        return len(await self._writer.run(lambda db: expired(db, retention_days)))

    async def prune(self, progress: Progress | None = None, *, unattended: bool = False) -> int:
        """Unattended, it doubts a clock that has jumped, and gives way to other writers."""
        self._known, self.warning = (None, self._known[1]), None
        await self._adopted_at_any_cost()
        if not await self._writer.run(lambda db: has_work(db, unattended=unattended)):
            return 0
        async with self._pruning(progress) as pruning:
            count = await pruning.prune(unattended=unattended)
        if not unattended and not pruning.is_erased:
            self.warning = _NO_ROOM
        return count

    async def clear(self, progress: Progress | None = None) -> int:
        await self._adopted_at_any_cost()
        async with self._pruning(progress) as pruning:
            for file in list(spool_folder(self._writer.path).glob(SPOOLED)):
                file.unlink(missing_ok=True)
            return await pruning.clear()

    async def keep_up(self) -> None:
        applied, applied_at, problem = None, 0.0, None
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            try:
                policy = await self.policy()
                # The wall clock, since the monotonic one stops while a laptop sleeps.
                if policy != applied or abs(time.time() - applied_at) >= PRUNE_SECONDS:
                    applied, applied_at = policy, time.time()
                    await self.apply_unattended()
            except LogError as error:
                if isinstance(error, LogHeld):
                    applied = None
                if problem != (problem := f"Retention could not be applied. {error}"):
                    self._bus.publish(Notice(problem, "error"))

    async def apply_unattended(self) -> None:
        await self.prune(unattended=True)
        days = (await self.policy()).retention_days
        retention = int((days or 0) * DAY)
        if await self._writer.run(lambda db: clock.is_news(db, clock.sight(db, retention))):
            with suppress(DiskFull):  # The next sighting will do as well.
                await self._writer.write(lambda db: clock.note(db, retention))

        def holds_back(db: Db) -> bool:
            return len(expired(db, days, unattended=True)) < len(expired(db, days))

        if await self._writer.run(holds_back):
            self._bus.publish(Notice(_CLOCK_JUMPED, "warning"))

    async def _adopted(self, patience: float = PATIENCE_SECONDS) -> Policy:
        version = file_version(self._settings_file)
        if self._known[0] != version:
            policy, records = await adopt_policy(self._writer, self._settings_file, patience)
            self._known = version, policy
            if records:
                self._bus.publish(Recorded(records))
        return self._known[1]

    async def _adopted_at_any_cost(self) -> None:
        """On a full disk, a shorter retention is the way out."""
        try:
            await self._adopted()
        except DiskFull:
            with reserve_spent(self._writer.path):
                await self._adopted()

    @asynccontextmanager
    async def _pruning(self, progress: Progress | None) -> AsyncIterator[Pruning]:
        path, pruning = self._writer.path, None
        try:
            with explained(path):
                async with pruning_lock(path), AsyncExitStack() as stack:
                    stack.enter_context(reserve_spent(path))
                    # A connection of its own, so that the recorder never queues behind it.
                    writer = await stack.enter_async_context(LogWriter.open(path))
                    try:
                        yield (pruning := Pruning(writer, progress))
                    finally:
                        writer.is_closing = True  # A vacuum that was cancelled must not go on.
                        await writer.run(self._delete_drafts_of_deleted_records)
        finally:
            if pruning and pruning.records:
                self._bus.publish(Recorded(pruning.records))

    def _delete_drafts_of_deleted_records(self, db: Db) -> None:
        """A draft holds a copy of its record's request."""
        [(anchor,)] = db.execute("SELECT anchor_seq FROM chain")
        for draft in self._drafts.glob("record-*.json"):
            if (seq := draft.stem.split("-")[1]).isdecimal() and int(seq) <= anchor:
                draft.unlink(missing_ok=True)
