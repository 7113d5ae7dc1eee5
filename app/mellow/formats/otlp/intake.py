"""Stores the spans of an export request, a few at a time, so that relayed streams keep flowing."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator

from mellow.base.records import Entry
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.formats.otlp.entries import SpanReader
from mellow.formats.otlp.spans import SpanOrError
from mellow.store.write.recorder import Recorder

_YIELD_AFTER_SECONDS = 0.002
_SPANS_PER_WRITE = 256
_BYTES_PER_WRITE = 2**20


async def store_spans(
    spans: Iterator[SpanOrError], capture: Capture, recorder: Recorder, run: Context | None = None
) -> SpanReader:
    """Stores the spans. Returns their reader, which knows which were rejected."""
    reader = SpanReader(capture.caught_up_masker(), run)
    writing: asyncio.Future[None] | None = None
    # The next spans are read while the last are written.
    async for entries in _batches(spans, reader):
        if writing:
            await writing
        # Shielded, so that stored records are announced even if the exporter hangs up.
        writing = asyncio.shield(recorder.record(*entries))
    if writing:
        await writing
    return reader


async def _batches(spans: Iterator[SpanOrError], reader: SpanReader) -> AsyncIterator[list[Entry]]:
    """Yields entries in batches, and lets other tasks run in between.

    It stays on the event loop, whose masker knows the secrets that passed through the gateway.
    """
    batch: list[Entry] = []
    size = 0
    yielded_at = time.monotonic()
    for span in spans:
        entry = reader.entry(span)
        if entry:
            batch.append(entry)
            if entry.content.response:
                size += len(entry.content.response.body)
        if len(batch) == _SPANS_PER_WRITE or size > _BYTES_PER_WRITE:
            yield batch
            batch = []
            size = 0
            yielded_at = time.monotonic()
        elif time.monotonic() - yielded_at > _YIELD_AFTER_SECONDS:
            await asyncio.sleep(0)
            yielded_at = time.monotonic()
    if batch:
        yield batch
