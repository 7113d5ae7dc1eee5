"""The interface between an exchange and the network, where a breakpoint can step in."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from mellow.base.records import Headers
from mellow.capture.exchange import Exchange, Request


class Response(NamedTuple):
    """A response whose head has arrived."""

    status: int
    headers: Headers
    chunks: AsyncIterator[bytes]
    """The body as it arrives, in its content-encoding."""
    is_framed: bool = False
    """Whether the body is known to be whole when the chunks end, whatever the headers say."""
    trailers: Headers = ()
    """Filled in by the time that the chunks end."""


class Writer(Protocol):
    """The part of `asyncio.StreamWriter` that a tunnel or a WebSocket needs."""

    def write(self, data: bytes, /) -> None: ...

    async def drain(self) -> None: ...

    def close(self) -> None: ...


class StreamPair(NamedTuple):
    """Both directions of one connection."""

    reader: asyncio.StreamReader
    writer: Writer


Fetch = Callable[[Request], AbstractAsyncContextManager[Response]]
"""Sends a request over the network."""
SendHook = Callable[[Exchange, Request, Fetch], AbstractAsyncContextManager[Response] | None]
"""A hook that may take over the sending of a request. It returns None to leave it alone."""
