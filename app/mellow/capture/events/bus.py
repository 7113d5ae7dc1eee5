"""A typed publish-and-subscribe bus whose every queue is bounded."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any, Generic, NamedTuple, Self, TypeVar

from mellow.base.records import Content, Entry, Record
from mellow.capture.events.types import Abandoned, Event, Placed, Recorded, Started, Streamed

E = TypeVar("E", bound=Event)

QUEUE_LIMIT = 2048
_FLOOD = 300
"""More events a second than anyone could read."""


class Batch(NamedTuple, Generic[E]):
    """The events that a subscriber gets in one read."""

    events: list[E]
    skipped: int
    """How many events were dropped before these because the subscriber fell behind."""


class Subscription(Generic[E]):
    """A subscriber's queue of events, read in batches.

    After it is closed, reading ends once the queue is empty.
    """

    def __init__(
        self, *, limit: int, lossless: bool, local_only: bool, on_close: Callable[[Any], None]
    ) -> None:
        self.lossless = lossless
        self.local_only = local_only
        self.gets_withheld_text = False
        self._limit = limit
        self._on_close = on_close
        self._events: deque[E] = deque()
        self._weight = 0
        self._skipped = 0
        self._closed = False
        self._arrived = asyncio.Event()
        self._emptied = asyncio.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._on_close(self)
            self._arrived.set()
            self._emptied.set()

    @property
    def has_events(self) -> bool:
        return bool(self._events)

    def put(self, event: E) -> None:
        """Adds an event. Unless the queue is lossless, a full one drops its oldest."""
        self._events.append(event)
        self._weight += event.weight
        while not self.lossless and self._weight > self._limit and len(self._events) > 1:
            dropped = self._events.popleft()
            self._weight -= dropped.weight
            self._skipped += dropped.count
        self._arrived.set()

    def take(self) -> Batch[E]:
        """Removes and returns all the waiting events, which may be none."""
        batch = Batch(list(self._events), self._skipped)
        self._events.clear()
        self._weight = self._skipped = 0
        if not self._closed:
            self._arrived.clear()
        self._emptied.set()
        return batch

    async def batches(
        self, pause: float = 0, flooded_pause: float | None = None
    ) -> AsyncIterator[Batch[E]]:
        """Events as they come, with `pause` seconds between two batches unless the queue fills.

        `flooded_pause` applies instead while events come faster than anyone could read them.
        """
        last = time.monotonic()
        while True:
            await self._arrived.wait()
            if self._closed and not self._events:
                return
            batch = self.take()
            now = time.monotonic()
            interval = now - last
            last = now
            yield batch
            # A queue of one only says that something has changed, so it is never too full.
            if not self._closed and (self._limit == 1 or self._weight < self._limit // 2):
                if flooded_pause and _count(batch) > _FLOOD * max(pause, interval):
                    await asyncio.sleep(flooded_pause - pause)
                await asyncio.sleep(pause)

    async def wait_for_capacity(self) -> None:
        while self._weight >= self._limit and not self._closed:
            self._emptied.clear()
            await self._emptied.wait()


class Bus:
    """Delivers events to the subscribers of their type.

    Publishing never waits, so a task that is being cancelled can still announce its end. Producers
    instead await `wait_for_capacity` before they begin an activity.
    """

    def __init__(self) -> None:
        self.in_flight: dict[str, Record] = {}
        """This process's activities that have started and are not yet in the log."""
        self.model_requests: dict[str, Callable[[], Entry]] = {}
        """For each of this process's model calls that has not ended, a way to read its request."""
        self.withholds_content: Callable[[], bool] = lambda: False
        """Whether the content policy is `metadata`, which holds for live events as for the log."""
        self._subscribers: dict[type[Event], list[Subscription[Event]]] = {}
        self._lossless: list[Subscription[Event]] = []

    def subscribe(
        self,
        *types: type[E],
        limit: int = QUEUE_LIMIT,
        lossless: bool = False,
        local_only: bool = False,
        gets_withheld_text: bool = False,
    ) -> Subscription[E]:
        """Opens a queue for events of these types.

        A full queue drops its oldest events; a lossless one holds producers back instead.
        `local_only` leaves out other processes' events. `gets_withheld_text` is for a screen that
        shows only the answers to its own requests.
        """
        subscription: Subscription[Event] = Subscription(
            limit=limit, lossless=lossless, local_only=local_only, on_close=self._remove
        )
        subscription.gets_withheld_text = gets_withheld_text
        for event_type in types:
            self._subscribers.setdefault(event_type, []).append(subscription)
        if lossless:
            self._lossless.append(subscription)
        return subscription  # type: ignore[return-value]  # It gets only the types it named.

    def wants(self, event_type: type[Event]) -> bool:
        """Whether anyone subscribes to this type, so that a producer can skip needless work."""
        return bool(self._subscribers.get(event_type))

    def publish(self, event: Event) -> None:
        """Delivers an event of this process, with no more content than the policy allows."""
        subscribers = self._subscribers.get(type(event), [])
        if isinstance(event, Started) and self.withholds_content():
            event = Started(Entry(event.record, Content()).without_content().record)
        elif isinstance(event, Streamed) and self.withholds_content():
            subscribers = [one for one in subscribers if one.gets_withheld_text]
        track(self.in_flight, event)
        for subscription in subscribers:
            subscription.put(event)

    def publish_from_peer(self, event: Event) -> None:
        """Delivers an event that came from another process."""
        for subscription in self._subscribers.get(type(event), ()):
            if not subscription.local_only:
                subscription.put(event)

    async def wait_for_capacity(self) -> None:
        """Wait until every lossless subscriber can take more."""
        for subscription in tuple(self._lossless):
            await subscription.wait_for_capacity()

    def _remove(self, subscription: Subscription[Event]) -> None:
        for subscribers in (self._lossless, *self._subscribers.values()):
            if subscription in subscribers:
                subscribers.remove(subscription)


class NullBus(Bus):
    """A bus that drops every event, so that nothing is recorded or counted as in flight."""

    def publish(self, event: Event) -> None:
        pass


def _count(batch: Batch[E]) -> int:
    return batch.skipped + sum(event.count for event in batch.events)


def track(in_flight: dict[str, Record], event: Event) -> None:
    """Bring a table of activities in flight up to date with one event."""
    if isinstance(event, Started):
        in_flight[event.record.id] = event.record
    elif isinstance(event, Placed):
        if event.record.id in in_flight:
            in_flight[event.record.id] = event.record
    elif isinstance(event, Recorded):
        for record in event.records:
            in_flight.pop(record.id, None)
    elif isinstance(event, Abandoned):
        for record_id in event.ids:
            in_flight.pop(record_id, None)
