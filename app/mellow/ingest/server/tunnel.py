"""Joins two connections whose bytes Mellow does not read."""

import asyncio
from contextlib import suppress
from typing import NamedTuple, Protocol

_CHUNK_BYTES = 2**16


class Writer(Protocol):
    def write(self, data: bytes, /) -> None: ...

    async def drain(self) -> None: ...

    def close(self) -> None: ...


class End(NamedTuple):
    reader: asyncio.StreamReader
    writer: Writer


async def splice(one: End, other: End) -> None:
    """Returns when either side has closed."""
    ways = [asyncio.create_task(_pass_on(*ends)) for ends in ((one, other), (other, one))]
    try:
        await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for way in ways:
            way.cancel()


async def _pass_on(source: End, target: End) -> None:
    with suppress(OSError, RuntimeError):  # uvloop's word for a write after the close.
        while chunk := await source.reader.read(_CHUNK_BYTES):
            target.writer.write(chunk)
            await target.writer.drain()
