"""Stores the spans of an export request, a few at a time, so that relayed streams keep flowing."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator

from mellow.base.records import Entry
from mellow.capture.capture import Capture
from mellow.formats.otlp.entries import SpanReader
from mellow.formats.otlp.spans import Arrival
from mellow.store.write.recorder import Recorder

_LONGEST_TURN_SECONDS = 0.002
_SPANS_A_WRITE = 256
_BYTES_A_WRITE = 2**20


async def store_spans(
    arrivals: Iterator[Arrival], capture: Capture, recorder: Recorder
) -> SpanReader:
    """Returns once they are kept, with the reader that knows which were turned down."""
    reader = SpanReader(capture.caught_up_masker())
    writing: asyncio.Future[None] | None = None
    # The next spans are read while the last are written.
    async for entries in _batches(arrivals, reader):
        if writing:
            await writing
        # An exporter that hangs up must not leave records that no screen has heard of.
        writing = asyncio.shield(recorder.record(*entries))
    if writing:
        await writing
    return reader


async def _batches(arrivals: Iterator[Arrival], reader: SpanReader) -> AsyncIterator[list[Entry]]:
    """On the event loop, whose masker knows the secrets that passed through the gateway."""
    batch: list[Entry] = []
    size, turn_began = 0, time.monotonic()
    for arrival in arrivals:
        if entry := reader.entry(arrival):
            batch.append(entry)
            size += len(entry.content.response.body) if entry.content.response else 0
        if len(batch) == _SPANS_A_WRITE or size > _BYTES_A_WRITE:
            yield batch
            batch, size, turn_began = [], 0, time.monotonic()
        elif time.monotonic() - turn_began > _LONGEST_TURN_SECONDS:
            await asyncio.sleep(0)
            turn_began = time.monotonic()
    if batch:
        yield batch
