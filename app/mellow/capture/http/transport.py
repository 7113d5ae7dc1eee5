"""What lies between an exchange and the network, so that a breakpoint can stand there."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from mellow.base.records import Headers
from mellow.capture.exchange import Exchange, Request


class Response(NamedTuple):
    status: int
    headers: Headers
    chunks: AsyncIterator[bytes]
    """The body as it arrives, in its content-encoding."""


Fetch = Callable[[Request], AbstractAsyncContextManager[Response]]
Detour = Callable[[Exchange, Request, Fetch], AbstractAsyncContextManager[Response] | None]
"""Gives None if the exchange is to take the straight way."""
