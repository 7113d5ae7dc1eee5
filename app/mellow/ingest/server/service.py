"""Runs the gateway on a port until it is told to stop."""

import asyncio
import errno
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

from aiohttp import web

from mellow.base.errors import MellowError, UsageError
from mellow.base.home import Home, open_private
from mellow.base.settings import SettingsFile
from mellow.capture.context import Context
from mellow.core import Core, open_core
from mellow.ingest.server.acceptor import Acceptor
from mellow.ingest.server.control import listening_host, url_of
from mellow.ingest.server.gateway import Gateway
from mellow.ingest.server.relay import Relay
from mellow.ingest.server.requests import web_server
from mellow.store.locks import try_lock

_GRACE_SECONDS = 1
_BACKLOG = 1024


@asynccontextmanager
async def serving(
    home: Home, host: str | None = None, port: int | None = None
) -> AsyncIterator[Core]:
    """Run the gateway for as long as the context lasts.

    The server's URL is `core.bridge.me.url`. Port 0 takes any free one.
    """
    configured = SettingsFile(home.settings_file).current().server
    host = listening_host(host or configured.host)
    if port is None:
        port = configured.port
    with _server_lock(home), _listen(host, port) as listener:
        port = listener.getsockname()[1]
        url = url_of(host, port)
        async with open_core(home, "server", url=url) as core:
            core.catalogue.gateway_port = port
            await core.recorder.recall_conversations()
            relay = Relay(core)
            gateway = Gateway(core, relay, url)
            server = web_server(gateway.handle, core.capture)
            runner = web.ServerRunner(server, shutdown_timeout=_GRACE_SECONDS / 10)
            await runner.setup()
            acceptor = Acceptor(listener, partial(_serve, server), core.capture, Context("gateway"))
            try:
                yield core
            finally:
                await acceptor.close()
                listener.close()
                await gateway.shut_down(_GRACE_SECONDS)
                await runner.cleanup()
                relay.pool.close()


async def _serve(server: web.Server, client: socket.socket) -> None:
    with suppress(OSError):  # The client has already left.
        await asyncio.get_running_loop().connect_accepted_socket(server, client)


@contextmanager
def _server_lock(home: Home) -> Iterator[None]:
    """Hold the lock that allows one server for each home."""
    lock = open_private(home.run_folder() / "server.lock")
    try:
        if not try_lock(lock):
            raise MellowError("The server is already running. See `mellow status`.")
        yield
    finally:
        os.close(lock)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:  # A name that cannot be encoded is a TypeError.
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise MellowError(
                f"Port {port} is in use by another program. Stop it, or set server.port."
            ) from error
        raise UsageError(
            f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}. "
            "Check server.host and server.port."
        ) from error
