"""Server-sent events for a reader of any speed. The producer never waits, and memory is bounded."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web
from pydantic import BaseModel

from mellow.capture.events import Batch, Event, Subscription
from mellow.runtime.events import Wire
from mellow.runtime.protocol import Skipped, as_json, enveloped

BACKLOG_BYTES = 4 * 2**20
HEARTBEAT_SECONDS = 15.0
HEADERS = (
    ("Content-Type", "text/event-stream"),
    ("Cache-Control", "no-store"),
    ("X-Accel-Buffering", "no"),
)


@dataclass(frozen=True, slots=True)
class _Frame(Event):
    """One encoded event or heartbeat, as the queue holds it."""

    data: bytes

    @property
    def weight(self) -> int:
        return len(self.data)

    @property
    def count(self) -> int:
        """How many events are lost if it is dropped. A heartbeat is none."""
        return int(self.data.startswith(b"data:"))


class EventStream:
    """A response of server-sent events.

    When the client is too far behind, it drops the oldest events and says how many. The last event
    is never dropped.
    """

    def __init__(self, on_write: Callable[[bytes], None] | None = None) -> None:
        self.response = web.StreamResponse(headers=HEADERS)
        self._on_write = on_write
        self._frames: Subscription[_Frame] = Subscription(
            limit=BACKLOG_BYTES, lossless=False, local_only=True, on_close=lambda _: None
        )
        self._is_ended = False

    def send(self, name: str, payload: BaseModel) -> None:
        self._put(_frame(enveloped(name, payload)))

    def end(self, last: Wire | None = None) -> None:
        """End the stream, after `last` if that is given."""
        if last:
            self._put(_frame(last))
        self._is_ended = True
        self._frames.close()

    async def write_to(self, incoming: web.BaseRequest) -> None:
        """Write events to the client until the stream ends.

        After a cancel it may be called again, to write what is left.
        """
        await self.response.prepare(incoming)
        heartbeat = asyncio.create_task(self._send_heartbeats())
        try:
            async for batch in self._frames.batches():
                await self._write(batch)
        finally:
            heartbeat.cancel()

    def _put(self, data: bytes) -> None:
        if not self._is_ended:
            self._frames.put(_Frame(data))

    async def _write(self, batch: Batch[_Frame]) -> None:
        data = b"".join(frame.data for frame in batch.events)
        if batch.skipped:
            data = _frame(enveloped("skipped", Skipped(count=batch.skipped))) + data
        if self._on_write:
            self._on_write(data)
        await self.response.write(data)

    async def _send_heartbeats(self) -> None:
        """Keep the connection alive, since a run may wait a long time for an approval."""
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._put(b": waiting\n\n")


def _frame(message: Wire) -> bytes:
    return b"data: %s\n\n" % as_json(message)
