"""The recorder: the bus's one lossless subscriber, which writes finished activities to the log.

What the log cannot take goes to the spool, and what the spool cannot take is counted as lost.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path

from mellow.base.errors import MellowError
from mellow.base.home import Home
from mellow.base.records import Content, Entry, Record
from mellow.base.settings import SettingsFile
from mellow.base.units import now
from mellow.capture.context import RUN_VARIABLE
from mellow.capture.events import Abandoned, Bus, Finished, Placed, Recorded, Started, Subscription
from mellow.capture.linking import Linker, with_arguments_hash
from mellow.capture.masking import Masker
from mellow.capture.request import RequestSplitter
from mellow.capture.restoring import restored
from mellow.capture.worker import Worker
from mellow.dialects.prices import load_price_list, may_have_a_price, with_cost
from mellow.store.errors import LogError, is_caused_by_data
from mellow.store.filters import KEYS_BY_NAME, AllOf, Matches
from mellow.store.read.reader import LogReader
from mellow.store.retention.pruning import Progress
from mellow.store.retention.schedule import Retention
from mellow.store.sql import Db
from mellow.store.write.deduplicate import append_unseen
from mellow.store.write.duplicates import DuplicateFinder, is_reported_call
from mellow.store.write.large import abridged, append_in_worker, is_large
from mellow.store.write.markers import Markers, interrupted
from mellow.store.write.recovery import Fallback
from mellow.store.write.writer import LogWriter, storable

_GATEWAY_CALLS = AllOf(
    (Matches(KEYS_BY_NAME["kind"], "model"), Matches(KEYS_BY_NAME["source"], "gateway"))
)
_WARM_UP_CALLS = 200
_WARM_UP_BYTES = 8 * 2**20

QUIET_SECONDS = 1.0
_PAGES_PER_STEP = 64
_PAUSE_SECONDS = 0.005  # For other processes' writers, which poll for the lock.

_QUEUE_LIMIT = 320
_GATHER_SECONDS = 0.025
_LONG_RUNNING_SECONDS = 0.5
_FLUSH_SECONDS = 10
# How long a plugin's report of a call waits for another process to write the call's traffic.
_RUN_WRITES_SECONDS = 3.0
_GATEWAY_WRITES_SECONDS = 0.25


class Recorder:
    """Links, prices and writes this process's records, and runs the log's background tasks."""

    def __init__(
        self,
        bus: Bus,
        writer: LogWriter,
        home: Home,
        settings: SettingsFile,
        masker: Masker,
        worker: Worker,
    ) -> None:
        self.writer = writer
        self._masker = masker
        self._worker = worker
        self.retention = Retention(bus, writer, home)
        bus.withholds_content = self.retention.withholds_content
        self._bus = bus
        self._settings = settings
        self._markers = Markers(writer)
        self.fallback = Fallback(bus, writer, self._markers)
        self._linker = Linker()
        self._link_lock = asyncio.Lock()
        self._last_linked_us = 0
        self._duplicates = DuplicateFinder(writer, bus.in_flight)
        # Two batches that hold the same call must not both find that it is new.
        self._report_lock = asyncio.Lock()
        self._has_prices = False
        # Keeps a marker from being written just after its activity's record.
        self._write_lock = asyncio.Lock()

    @property
    def lost(self) -> int:
        """How many of this process's records could not be kept."""
        return self.fallback.lost

    @property
    def failure(self) -> str | None:
        """Why the last records are not in the log, if they are not."""
        return self.fallback.failure

    @property
    def problem(self) -> str | None:
        """What to tell the user when this process ends."""
        return self.fallback.loss_message or self.failure

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Records for the length of the block.

        On leaving, everything that was announced is written, within a time limit.
        """
        await self.retention.start()
        await self.fallback.start()
        finished = self._bus.subscribe(Finished, limit=_QUEUE_LIMIT, lossless=True)
        writing = asyncio.create_task(self._write_all(finished))
        jobs = (
            self._mark_long_activities(finished),
            self.fallback.keep_up(),
            self.retention.keep_up(),
            merge_index_when_idle(self._bus, self.writer),
        )
        background = list(map(asyncio.create_task, jobs))
        try:
            yield
        finally:
            for task in background:
                task.cancel()
            await asyncio.gather(*background, return_exceptions=True)
            finished.close()
            with suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_SECONDS):
                    await writing
                    await self._write(list(map(interrupted, self._bus.in_flight.values())))
            unwritten = list(self._bus.in_flight)
            if unwritten:
                self.fallback.count_as_lost(unwritten, LogError("The disk was too slow."))
            await self.fallback.close()
            self._markers.close()

    async def recall_conversations(self) -> None:
        """Loads recent conversations into the linker. The server does so before its first call."""
        with suppress(Exception):  # What is in the log must not stop new records.
            await warm_up_linker(self._linker, self.writer.path)

    async def settled(self, record: Record) -> None:
        """Returns once a finished activity is in the log. Raises if it is spooled or lost."""
        with self._bus.subscribe(Recorded, Abandoned, limit=1, local_only=True) as events:
            waiting = events.batches()
            while record.id in self._bus.in_flight:
                await anext(waiting)
        if self.failure:
            raise LogError(self.failure)

    async def settled_if_in_flight(self, record_id: str) -> None:
        """Like `settled`, by id. It does nothing for a record that is no longer in flight."""
        if record := self._bus.in_flight.get(record_id):
            await self.settled(record)

    async def apply_policy(self, *, progress: Progress | None = None) -> int:
        """Puts config.toml's policy in force now. Returns how many records that deleted."""
        return await self.retention.prune(progress)

    async def record(self, *entries: Entry) -> None:
        """Writes entries that were never in flight, unless the log has them. Raises on failure."""
        async with self._report_lock:
            kept = await self.as_kept(await self._duplicates.marked(list(entries)))
            await self.fallback.keep(kept, partial(append_unseen, self.writer, kept))

    async def as_kept(self, entries: list[Entry]) -> list[Entry]:
        """Returns the entries with their costs, and with no more content than the policy allows."""
        prices = self._settings.current().prices
        if any(may_have_a_price(entry, prices) for entry in entries):
            # The price list takes a sixth of a second to load, which must not stall a stream.
            priced = (with_cost(entry, prices) for entry in entries)
            entries = await asyncio.to_thread(list, priced)
        policy = await self.retention.policy()
        return [policy.apply_to(with_arguments_hash(entry, self._masker)) for entry in entries]

    async def _write_all(self, finished: Subscription[Finished]) -> None:
        with finished:
            async for batch in finished.batches(_GATHER_SECONDS):
                self._last_linked_us = now()
                entries = [event.entry for event in batch.events]
                if any(is_reported_call(record) for record, _ in entries):
                    entries = await self._duplicates.marked(entries, _patience_for_traffic())
                await self._write(await self._linked(entries))

    async def _linked(self, entries: list[Entry]) -> list[Entry]:
        async with self._link_lock:
            in_flight = self._bus.in_flight.values()
            if not any(map(is_large, entries)):
                return self._linker.linked(entries, in_flight)
            short = [await abridged(entry, self._worker) for entry in entries]
            linked = await asyncio.to_thread(self._linker.linked, short, list(in_flight))
        whole = {id(one.content): entry.content for one, entry in zip(short, entries, strict=True)}
        return [Entry(record, whole.get(id(content), content)) for record, content in linked]

    async def _write(self, entries: list[Entry]) -> None:
        if not entries:
            return
        async with self._write_lock:
            error = await self._try_to_write(entries)
            if error and is_caused_by_data(error):
                # One odd entry must not take the rest of its batch with it.
                errors = [await self._try_to_write([storable(entry)]) for entry in entries]
                for (record, _), error in zip(entries, errors, strict=True):
                    if error:
                        self.fallback.count_as_lost([record.id], error)
            elif error:
                self.fallback.count_as_lost([entry.record.id for entry in entries], error)
            self._markers.ids.difference_update([record.id for record, _ in entries])

    async def _try_to_write(self, entries: list[Entry]) -> Exception | None:
        marked = [record.id for record, _ in entries if record.id in self._markers.ids]
        try:
            kept = await self.as_kept(entries)
            if any(map(is_large, kept)):
                append = partial(append_in_worker, self._worker, self.writer, kept)
            else:
                append = partial(self.writer.append, kept, marked)
            await self.fallback.keep(kept, append)
        except Exception as error:  # Whatever went wrong, traffic must go on.
            return error
        return None

    async def _mark_long_activities(self, finished: Subscription[Finished]) -> None:
        """Links and leaves a marker for each activity that stays in flight for half a second."""
        with self._bus.subscribe(Started, limit=1, local_only=True) as started:
            events = started.batches()
            while True:
                while unmarked := self._bus.in_flight.keys() - self._markers.ids:
                    pause = asyncio.sleep(_LONG_RUNNING_SECONDS)
                    await asyncio.gather(pause, self._load_prices_if_needed())
                    await asyncio.shield(self._link_in_flight(unmarked, finished))
                    await asyncio.shield(self._leave_markers(unmarked))
                await anext(events)

    async def _link_in_flight(self, ids: set[str], finished: Subscription[Finished]) -> None:
        """Gives slow model calls their places, so that a live trace is drawn as it will end up."""
        tools: list[Entry] = []
        async with self._link_lock:
            requests = self._bus.model_requests
            records = [self._bus.in_flight[id_] for id_ in ids & requests.keys()]
            for record in sorted(records, key=attrgetter("started_us")):
                if finished.has_events and self._last_linked_us < record.started_us:
                    continue  # The call that it continues may still be in the queue.
                entry = requests[record.id]()
                if is_large(entry):
                    continue  # It is linked when it ends, beside the event loop.
                placed, finished_tools = self._linker.linked_in_flight(entry, record)
                tools += finished_tools
                if placed != record:
                    self._bus.publish(Placed(placed))
        await self._write(tools)

    async def _load_prices_if_needed(self) -> None:
        """Loads the price list during the first cloud call, so that its record need not wait."""
        calls = self._bus.in_flight.values()
        if not self._has_prices and any(r.locality == "cloud" and r.model for r in calls):
            self._has_prices = True
            await asyncio.to_thread(load_price_list)

    async def _leave_markers(self, ids: set[str]) -> None:
        async with self._write_lock:
            in_flight = self._bus.in_flight
            entries = [Entry(in_flight[id_], Content()) for id_ in ids if id_ in in_flight]
            if entries:
                with suppress(LogError):  # They are tried again in a moment.
                    kept = await self.as_kept(entries)
                    await self._markers.leave([entry.record for entry in kept])


def _patience_for_traffic() -> float:
    if RUN_VARIABLE in os.environ:
        return _RUN_WRITES_SECONDS
    return _GATEWAY_WRITES_SECONDS


async def warm_up_linker(linker: Linker, path: Path) -> None:
    """Shows the linker the gateway's latest calls, so that conversations go on after a restart."""
    entries: list[Entry] = []
    bytes_left = _WARM_UP_BYTES
    with suppress(MellowError):  # The calls before an unreadable one are left out.
        async with LogReader.open(path) as log:
            for record in reversed(await log.page(_GATEWAY_CALLS, limit=_WARM_UP_CALLS)):
                # A withheld call may have answered a tool call, which would be recorded twice.
                if record.withheld or bytes_left < 0:
                    break
                entry = await log.entry(record)
                entries.append(entry)
                sides = (entry.content.request, entry.content.response)
                bytes_left -= sum([len(side.body) for side in sides if side])
    splitter = RequestSplitter()
    await asyncio.to_thread(lambda: linker.linked([restored(one, splitter) for one in entries]))


async def merge_index_when_idle(bus: Bus, writer: LogWriter) -> None:
    """Merges the search index's segments whenever no records have come for a second.

    Under load they are left to pile up, which takes a quarter off the cost of indexing.
    """
    with bus.subscribe(Recorded, limit=1, local_only=True) as events:
        async for _ in events.batches():
            await asyncio.sleep(QUIET_SECONDS)
            with suppress(LogError):  # It can wait for the next idle time.
                while not events.has_events and await merge_index_step(writer):
                    await asyncio.sleep(_PAUSE_SECONDS)


async def merge_index_step(writer: LogWriter) -> bool:
    """Does one step of merging the search index. Returns whether there may be more to do."""

    def merge(db: Db) -> bool:
        writer.check_room()
        before = db.total_changes
        db.execute("INSERT INTO search (search, rank) VALUES ('merge', ?)", [_PAGES_PER_STEP])
        return db.total_changes - before > 1

    return await writer.write(merge, max_wait=0)
