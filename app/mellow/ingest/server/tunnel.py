"""Joins two connections whose bytes Mellow does not read."""

import asyncio
from contextlib import suppress

from mellow.capture.http.transport import StreamPair

__all__ = ["StreamPair", "splice"]

_CHUNK_BYTES = 2**16


async def splice(one: StreamPair, other: StreamPair) -> None:
    """Copy bytes both ways between two connections, until either closes."""
    copiers = [asyncio.create_task(_copy(one, other)), asyncio.create_task(_copy(other, one))]
    try:
        await asyncio.wait(copiers, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for copier in copiers:
            copier.cancel()


async def _copy(source: StreamPair, target: StreamPair) -> None:
    with suppress(OSError, RuntimeError):  # uvloop raises RuntimeError on a closed socket.
        while chunk := await source.reader.read(_CHUNK_BYTES):
            target.writer.write(chunk)
            await target.writer.drain()
