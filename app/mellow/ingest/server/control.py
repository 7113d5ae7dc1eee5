"""Finds, starts and stops the user's own server.

It is found through its private socket and never by its port, which may be another user's.
"""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from mellow.base.addresses import Origin
from mellow.base.errors import MellowError
from mellow.base.home import Home, open_private
from mellow.base.settings import SettingsFile
from mellow.capture.events import SERVER, Hello, read_greeting, socket_path
from mellow.store.locks import try_lock

_POLL_SECONDS = 0.02
_ANSWER_SECONDS = 5
_STOP_SECONDS = 20


def listening_host(given: str) -> str:
    """The host to bind. An empty one becomes loopback, and not every interface."""
    return given.strip(" []") or "127.0.0.1"


def url_of(host: str, port: int) -> str:
    """Where a program on this machine reaches a server that listens on this address."""
    loopback_for_wildcard = {"0.0.0.0": "127.0.0.1", "::": "::1"}
    return str(Origin("http", loopback_for_wildcard.get(host, host), port))


def configured_url(home: Home) -> str:
    server = SettingsFile(home.settings_file).current().server
    return url_of(listening_host(server.host), server.port)


def try_port(host: str, port: int) -> None:
    """Raise OSError if a server could not listen there. Nothing is sent to the port."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # It does not listen, so that a server which is just starting can still take the port.
        probe.bind((host, port))


def future_url(home: Home) -> str:
    """The URL that the server will have once started. Raises if its port is taken."""
    server = SettingsFile(home.settings_file).current().server
    if not server.port:
        raise MellowError("The server is not running, and its port is chosen as it starts.")
    try:
        try_port(listening_host(server.host), server.port)
    except OSError:
        raise MellowError(
            f"Your server is not running, and port {server.port} is not free: another program "
            "would get your keys and prompts. Set server.port."
        ) from None
    return configured_url(home)


async def find_server(home: Home) -> Hello | None:
    """The running server's greeting, with its pid and URL, or None if none is running."""
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            return await read_greeting(socket_path(home.run_folder(), SERVER))
    except TimeoutError:
        raise MellowError("The server is running but does not answer. Is it suspended?") from None


async def stop_server(home: Home, pid: int) -> None:
    """Stop the server, and wait until it has written its last records."""
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
    lock = open_private(home.run_folder() / "server.lock")
    try:
        async with asyncio.timeout(_STOP_SECONDS):
            while not try_lock(lock):
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        raise MellowError(f"The server (pid {pid}) has not stopped. Try `kill -9 {pid}`.") from None
    finally:
        os.close(lock)


class ChildServer:
    """A `mellow serve` in a session of its own, so that it outlives a dropped terminal."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._output = home.data_file("server.log")
        environment = dict(os.environ)
        if home.config_folder == home.data_folder:
            environment["MELLOW_HOME"] = str(home.data_folder)
        with os.fdopen(open_private(self._output, os.O_WRONLY | os.O_TRUNC), "wb") as output:
            # -P keeps the current directory off the import path.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "mellow", "serve", "--quiet"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    async def wait_until_ready(self) -> Hello:
        """Wait for the server's greeting. Raises with its output if it exits first."""
        while not (hello := await find_server(self._home)):
            if not self.is_running:
                output = self._output.read_text(errors="replace").strip()
                raise MellowError(output.removeprefix("mellow: ") or "The server ended at once.")
            await asyncio.sleep(_POLL_SECONDS)
        return hello

    async def stop(self) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._process.wait, _STOP_SECONDS)
