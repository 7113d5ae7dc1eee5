"""The interface between an exchange and the network, where a breakpoint can step in."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from mellow.base.records import Headers
from mellow.capture.exchange import Exchange, Request


class Response(NamedTuple):
    """A response whose head has arrived."""

    status: int
    headers: Headers
    chunks: AsyncIterator[bytes]
    """The body as it arrives, in its content-encoding."""


Fetch = Callable[[Request], AbstractAsyncContextManager[Response]]
"""Sends a request over the network."""
SendHook = Callable[[Exchange, Request, Fetch], AbstractAsyncContextManager[Response] | None]
"""A hook that may take over the sending of a request. It returns None to leave it alone."""
