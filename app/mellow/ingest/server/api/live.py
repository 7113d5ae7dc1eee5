"""The live log of all the user's Mellow processes, as server-sent events."""

import asyncio
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from aiohttp import web
from pydantic import BaseModel

from mellow.base.errors import UsageError
from mellow.base.units import rfc3339
from mellow.capture.events import (
    Abandoned,
    Bridge,
    Bus,
    Event,
    Explained,
    Level,
    Notice,
    Recorded,
    Started,
    Subscription,
)
from mellow.ingest.server.api.activity import RecordRow, record_row
from mellow.ingest.server.api.route import ApiRequest
from mellow.ingest.server.api.streaming import HEADERS, EventStream
from mellow.runtime.events import Wire
from mellow.runtime.protocol import Skipped


class DebugLine(Wire):
    category: Literal["generation", "validation", "sampling"]
    level: Literal["debug", "info"]
    text: str
    record_id: str
    time: str


class NoticeLine(Wire):
    level: Level
    text: str


class Gone(Wire):
    """These started, but no `recorded` will follow: their process died, or events were skipped."""

    ids: list[str]


LIVE_EVENTS: dict[str, type[BaseModel]] = {
    "started": RecordRow,
    "recorded": RecordRow,
    "abandoned": Gone,
    "debug": DebugLine,
    "notice": NoticeLine,
}


async def events(call: ApiRequest) -> web.StreamResponse:
    """GET /v1/events: stream the live log.

    Each client joins the bridge as a watcher, so that other processes send events only while
    someone listens.
    """
    bus = Bus()
    stream = EventStream()
    peer = replace(call.core.bridge.me, name=os.urandom(6).hex(), role="command", watches=True)
    with bus.subscribe(Started, Recorded, Abandoned, Explained, Notice) as subscription:
        async with Bridge(bus, peer, call.core.home.run_folder()).open():
            # Finished at once, or stopping the server would wait for it as a call in flight.
            call.exchange.respond(200, HEADERS)
            call.exchange.finish()
            forwarding = asyncio.create_task(_forward(call, subscription, stream))
            try:
                await stream.write_to(call.incoming)
            finally:
                forwarding.cancel()
    return stream.response


async def _forward(
    call: ApiRequest, subscription: Subscription[Event], stream: EventStream
) -> None:
    try:
        async for batch in subscription.batches():
            if not call.is_still_allowed:
                return
            if batch.skipped:
                stream.send("skipped", Skipped(count=batch.skipped))
            for event in batch.events:
                for name, payload in _payloads(event):
                    stream.send(name, payload)
    except UsageError:
        return  # keys.json cannot be read, so the caller's key cannot be checked.
    finally:
        stream.end()


def _payloads(event: Event) -> Iterator[tuple[str, BaseModel]]:
    """The name and data of each server-sent event that a bus event becomes."""
    match event:
        case Started(record):
            yield "started", record_row(record)
        case Recorded(records):
            yield from (("recorded", record_row(record)) for record in records)
        case Abandoned(ids) if ids:
            yield "abandoned", Gone(ids=ids)
        case Notice(text, level):
            yield "notice", NoticeLine(level=level, text=text)
        case Explained():
            line = DebugLine(
                category=event.category,
                level=event.level,
                text=event.text,
                record_id=event.record_id,
                time=rfc3339(event.moment_us),
            )
            yield "debug", line
