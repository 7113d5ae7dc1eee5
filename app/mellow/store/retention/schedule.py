"""Applies the log's policy: at start, when config.toml changes, past the budget, and hourly."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from mellow.base.clock import Jump, recent_jumps
from mellow.base.home import Home, file_version
from mellow.base.settings import LogSettings
from mellow.capture.events import Bus, Notice, Recorded
from mellow.store.disk_space import reserve_released
from mellow.store.errors import DiskFull, LogError, LogHeld, as_log_errors
from mellow.store.locks import pruning_lock
from mellow.store.retention.policy import (
    Policy,
    adopt_policy,
    configured_policy,
    expired,
    has_future_dates,
    has_work,
    is_over_budget,
    note_future_dated,
    over_budget,
    policy_in_force,
)
from mellow.store.retention.pruning import Progress, Pruning
from mellow.store.sql import Db
from mellow.store.write.spool import SPOOLED, spool_folder
from mellow.store.write.writer import MAX_WAIT_SECONDS, LogWriter

# How often config.toml is checked. The first check waits too, so that it does not delay start-up.
LOOK_SECONDS = 1.0
# Each pruning rewrites the whole log, which is too much work to do for every record.
PRUNE_SECONDS = 3600.0
BUDGET_SECONDS = 30.0
_CLOCK_JUMPED = (
    "The clock is far ahead of when Mellow last saw it, so retention is holding back. "
    "If the date is right, `mellow prune` applies it now."
)
_NO_ROOM = (
    "There is no room to rewrite the log, so fragments of deleted records can remain in it. "
    "`mellow prune` removes them once twice the log's size is free."
)


class Retention:
    """Keeps track of the policy, and prunes and clears the log for one process."""

    def __init__(self, bus: Bus, writer: LogWriter, home: Home) -> None:
        self.warning: str | None = None
        """What the last pruning that a user asked for left undone."""
        self._bus = bus
        self._writer = writer
        self._settings_file = home.settings_file
        self._drafts = home.drafts_folder
        # The policy in force, and the version of config.toml that it was last compared with.
        self._policy = Policy.of(LogSettings())
        self._policy_version: tuple[int, ...] | None = None
        # The policy in a version of config.toml that the log has not recorded yet.
        self._pending: Policy | None = None
        self._pending_version: tuple[int, ...] | None = None

    async def start(self) -> None:
        """Reads the policy while it can be read, for when the log is held or failing."""
        self._policy = await self._writer.run(policy_in_force)
        self._policy_version = None
        await self._clock_jumps()  # A later jump is measured from this reading.

    async def policy(self) -> Policy:
        """The policy in force. A change to config.toml holds even before it can be recorded."""
        try:
            return await self._adopt_policy(max_wait=0)
        except LogError:
            return configured_policy(self._settings_file) or self._policy

    def withholds_content(self) -> bool:
        """Whether the content policy is `metadata`, for a caller that cannot wait for the log."""
        policy = self._policy
        version = file_version(self._settings_file)
        if version != self._policy_version:
            if version != self._pending_version:
                self._pending = configured_policy(self._settings_file)
                self._pending_version = version
            policy = self._pending or policy
        return policy.content == "metadata"

    async def would_delete(self, retention_days: float | None) -> int:
        """How many records this retention would delete at once."""
        return len(await self._writer.run(lambda db: expired(db, retention_days)))

    async def would_delete_for_size(self, max_size: int | None) -> int:
        """About how many records this budget would delete at once."""
        return len(await self._writer.run(lambda db: over_budget(db, max_size)))

    async def prune(self, progress: Progress | None = None, *, unattended: bool = False) -> int:
        """Deletes the records that are expired or over the budget, and returns how many.

        An unattended pruning discounts jumps of the clock, and gives way to other writers.
        """
        self._policy_version = None
        self.warning = None
        await self._adopt_policy_using_reserve()
        jumps = await self._clock_jumps() if unattended else ()
        if not await self._writer.run(lambda db: has_work(db, jumps)):
            return 0
        async with self._pruning(progress) as pruning:
            count = await pruning.prune(jumps, unattended=unattended)
        if not unattended and not pruning.is_erased:
            self.warning = _NO_ROOM
        return count

    async def clear(self, progress: Progress | None = None) -> int:
        """Deletes every record, also those in the spool, and returns how many the log held."""
        await self._adopt_policy_using_reserve()
        async with self._pruning(progress) as pruning:
            for file in list(spool_folder(self._writer.path).glob(SPOOLED)):
                file.unlink(missing_ok=True)
            return await pruning.clear()

    async def keep_up(self) -> None:
        """Applies the policy whenever it changes and every hour, until cancelled."""
        applied = None
        applied_at = 0.0
        last_problem = None
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            try:
                policy = await self.policy()
                # The wall clock, since the monotonic one stops while a laptop sleeps.
                waited = abs(time.time() - applied_at)
                is_due = policy != applied or waited >= PRUNE_SECONDS
                if not is_due and policy.max_size and waited >= BUDGET_SECONDS:
                    is_due = await self._writer.run(
                        partial(is_over_budget, max_size=policy.max_size)
                    )
                if is_due:
                    applied = policy
                    applied_at = time.time()
                    await self.apply_unattended()
            except LogError as error:
                if isinstance(error, LogHeld):
                    applied = None
                problem = f"Retention could not be applied. {error}"
                if problem != last_problem:
                    last_problem = problem
                    self._bus.publish(Notice(problem, "error"))

    async def apply_unattended(self) -> None:
        """Prunes in the background, and warns if a jump of the clock holds records back."""
        await self.prune(unattended=True)
        if await self._writer.run(has_future_dates):
            with suppress(DiskFull):  # It is tried again in an hour.
                await self._writer.write(note_future_dated)
        days = (await self.policy()).retention_days
        jumps = await self._clock_jumps()

        def holds_back(db: Db) -> bool:
            return len(expired(db, days, jumps)) < len(expired(db, days))

        if await self._writer.run(holds_back):
            self._bus.publish(Notice(_CLOCK_JUMPED, "warning"))

    async def _clock_jumps(self) -> Sequence[Jump]:
        return await asyncio.to_thread(recent_jumps, self._writer.path.parent)

    async def _adopt_policy(self, max_wait: float = MAX_WAIT_SECONDS) -> Policy:
        version = file_version(self._settings_file)
        if self._policy_version != version:
            policy, records = await adopt_policy(self._writer, self._settings_file, max_wait)
            self._policy = policy
            self._policy_version = version
            if records:
                self._bus.publish(Recorded(records))
        return self._policy

    async def _adopt_policy_using_reserve(self) -> None:
        """Adopts the policy even on a full disk, where a shorter retention is the way out."""
        try:
            await self._adopt_policy()
        except DiskFull:
            with reserve_released(self._writer.path):
                await self._adopt_policy()

    @asynccontextmanager
    async def _pruning(self, progress: Progress | None) -> AsyncIterator[Pruning]:
        """Takes the pruning lock and frees the disk reserve for one pruning."""
        path = self._writer.path
        pruning = None
        try:
            with as_log_errors(path):
                async with pruning_lock(path), AsyncExitStack() as stack:
                    stack.enter_context(reserve_released(path))
                    # A connection of its own, so that the recorder never queues behind it.
                    writer = await stack.enter_async_context(LogWriter.open(path))
                    try:
                        pruning = Pruning(writer, progress)
                        yield pruning
                    finally:
                        writer.is_closing = True  # A vacuum that was cancelled must not go on.
                        await writer.run(self._delete_drafts_of_deleted_records)
        finally:
            if pruning and pruning.records:
                self._bus.publish(Recorded(pruning.records))

    def _delete_drafts_of_deleted_records(self, db: Db) -> None:
        """Deletes those drafts, since each holds a copy of its record's request."""
        [(anchor,)] = db.execute("SELECT anchor_seq FROM chain")
        for draft in self._drafts.glob("record-*.json"):
            seq = draft.stem.split("-")[1]
            if seq.isdecimal() and int(seq) <= anchor:
                draft.unlink(missing_ok=True)
