"""Checks the user's own server: who listens on its port, and whether it answers."""

import asyncio
import errno
import os
import pwd
from collections.abc import AsyncGenerator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mellow import __version__
from mellow.base.errors import MellowError
from mellow.base.settings import ServerSettings
from mellow.capture.events.types import Peer
from mellow.capture.providers.discovery import POINTED_AT
from mellow.capture.providers.listing import look_up
from mellow.capture.providers.provider import Provider
from mellow.doctor.check import Check
from mellow.doctor.context import NEEDS_SETTINGS, CheckContext
from mellow.doctor.files import check_keys
from mellow.ingest.server.control import listening_host, try_port

_PROC = Path("/proc")
_LISTENING = "0A"

_RESTART = "`mellow stop`, then start it again."


class Listener(NamedTuple):
    uid: int
    pid: int | None
    """Only a user's own processes can be looked into."""
    program: str | None

    @property
    def user(self) -> str:
        with suppress(KeyError):
            return pwd.getpwuid(self.uid).pw_name
        return f"uid {self.uid}"


def listener_on(port: int) -> Listener | None:
    """None on a system that has no table of sockets."""
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for row in (_PROC / "net" / table).read_text().splitlines()[1:]:
                _, address, _, state, _, _, _, uid, _, inode, *_ = row.split()
                if state == _LISTENING and address.endswith(f":{port:04X}"):
                    return Listener(int(uid), *_holder_of(f"socket:[{inode}]"))
    return None


def _holder_of(socket: str) -> tuple[int | None, str | None]:
    for process in _PROC.glob("[0-9]*"):
        with suppress(OSError):
            if any(_target(descriptor) == socket for descriptor in (process / "fd").iterdir()):
                return int(process.name), (process / "comm").read_text(errors="replace").strip()
    return None, None


def _target(descriptor: Path) -> str | None:
    with suppress(OSError):  # It was closed just now.
        return os.fspath(descriptor.readlink())
    return None


async def check_server(visit: CheckContext) -> AsyncGenerator[Check, None]:
    wanted = visit.settings.server if visit.settings else None
    if wanted:
        visit.hosts.add(listening_host(wanted.host))
    if (server := visit.server) and server.url:
        yield _own_port(server, visit.origin(server.url).port, wanted)
        yield await _health(visit, server.url)
    else:
        if wanted:
            yield await asyncio.to_thread(_other_port, listening_host(wanted.host), wanted.port)
        else:
            yield Check("port", "not tried", NEEDS_SETTINGS)
        if visit.server_problem:
            advice = "Bring it back with `fg`, or end it and start it again."
            yield Check.of_error("health", visit.server_problem, advice)
        else:
            advice = "`mellow serve` or `mellow tui` starts it."
            yield Check("health", "not tried", "your server is not running.", advice)
    yield check_keys(visit.home)
    if (pointed := os.environ.get(POINTED_AT)) and pointed != (server and server.url):
        astray = f"This shell points SDKs at {pointed}, where your server is not."
        yield Check("shell", "warning", astray, 'Start the server, then `eval "$(mellow env)"`.')


def _own_port(server: Peer, port: int, wanted: ServerSettings | None) -> Check:
    own = f"{port} is your server's (pid {server.pid})"
    if wanted and wanted.port not in (0, port):
        advice = f"Point SDKs at {port} with `mellow env`, or restart the server."
        return Check("port", "warning", f"{own}, but server.port is {wanted.port}.", advice)
    return Check("port", "ok", f"{own}.")


def _other_port(host: str, port: int) -> Check:
    try:
        try_port(host, port)
    except (OSError, TypeError) as error:  # A name that cannot be encoded is a TypeError.
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            return _taken(port)
        reason = f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}."
        return Check("port", "failed", reason, "Check server.host and server.port.")
    return Check("port", "ok", f"{port} is free." if port else "The server takes any free one.")


def _taken(port: int) -> Check:
    listener, quoted = listener_on(port), None
    who, advice = "another program", f"`lsof -i :{port}` names it. Stop it, or set server.port."
    if listener and listener.uid != os.getuid():
        who, advice, quoted = "another user", "Set server.port to another.", listener.user
    elif listener and listener.pid:
        who, advice = f"pid {listener.pid} ({listener.program})", "Stop it, or set server.port."
    danger = "SDKs that point there give it their keys and prompts."
    return Check("port", "failed", f"{port} is held by {who}. {danger}", advice, quoted)


async def _health(visit: CheckContext, url: str) -> Check:
    try:
        gateway = Provider("mellow", "openai", url)
        status, health = await look_up(visit.sender, gateway, f"{url}/health", None)
    except MellowError as error:
        return Check("health", "failed", str(error), _RESTART)
    if status != 200:
        return Check("health", "failed", f"{url}/health answers HTTP {status}.", _RESTART)
    if (version := health.get("version")) != __version__:
        older = f"The server is Mellow {version}, and this is {__version__}."
        return Check("health", "warning", older, _RESTART)
    return Check("health", "ok", f"{url} answers, which proves no provider.")
