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
from mellow.capture.events import Peer
from mellow.capture.providers import POINTED_AT, Provider, look_up
from mellow.doctor.check import Check
from mellow.doctor.context import NEEDS_SETTINGS, CheckContext
from mellow.doctor.files import check_keys
from mellow.ingest.server.control import listening_host, try_port

_PROC = Path("/proc")
_LISTENING = "0A"

_RESTART = "`mellow stop`, then start it again."


async def check_server(context: CheckContext) -> AsyncGenerator[Check, None]:
    """Check the port, the server's health, the access keys, and where this shell points SDKs."""
    settings = context.settings.server if context.settings else None
    if settings:
        context.hosts.add(listening_host(settings.host))
    server = context.server
    url = server.url if server else None
    if server and url:
        yield _check_own_port(server, context.origin(url).port, settings)
        yield await _check_health(context, url)
    else:
        if settings:
            yield await asyncio.to_thread(
                _check_free_port, listening_host(settings.host), settings.port
            )
        else:
            yield Check("port", "not tried", NEEDS_SETTINGS)
        if context.server_problem:
            advice = "Bring it back with `fg`, or end it and start it again."
            yield Check.of_error("health", context.server_problem, advice)
        else:
            advice = "`mellow serve` starts it."
            yield Check("health", "not tried", "your server is not running.", advice)
    yield check_keys(context.home)
    pointed = os.environ.get(POINTED_AT)
    if pointed and pointed != url:
        detail = f"This shell points SDKs at {pointed}, where your server is not."
        yield Check("shell", "warning", detail, 'Start the server, then `eval "$(mellow env)"`.')


def _check_own_port(server: Peer, port: int, settings: ServerSettings | None) -> Check:
    own = f"{port} is your server's (pid {server.pid})"
    if settings and settings.port not in (0, port):
        advice = f"Point SDKs at {port} with `mellow env`, or restart the server."
        return Check("port", "warning", f"{own}, but server.port is {settings.port}.", advice)
    return Check("port", "ok", f"{own}.")


def _check_free_port(host: str, port: int) -> Check:
    try:
        try_port(host, port)
    except (OSError, TypeError) as error:  # A name that cannot be encoded is a TypeError.
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            return _port_in_use(port)
        reason = f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}."
        return Check("port", "failed", reason, "Check server.host and server.port.")
    if not port:
        return Check("port", "ok", "The server takes any free one.")
    return Check("port", "ok", f"{port} is free.")


def _port_in_use(port: int) -> Check:
    listener = listener_on(port)
    quoted = None
    who = "another program"
    advice = f"`lsof -i :{port}` names it. Stop it, or set server.port."
    if listener and listener.uid != os.getuid():
        who = "another user"
        advice = "Set server.port to another."
        quoted = listener.user
    elif listener and listener.pid:
        who = f"pid {listener.pid} ({listener.program})"
        advice = "Stop it, or set server.port."
    danger = "SDKs that point there give it their keys and prompts."
    return Check("port", "failed", f"{port} is held by {who}. {danger}", advice, quoted)


async def _check_health(context: CheckContext, url: str) -> Check:
    try:
        gateway = Provider("mellow", "openai", url)
        status, health = await look_up(context.sender, gateway, f"{url}/health", None)
    except MellowError as error:
        return Check("health", "failed", str(error), _RESTART)
    if status != 200:
        return Check("health", "failed", f"{url}/health answers HTTP {status}.", _RESTART)
    version = health.get("version")
    if version != __version__:
        detail = f"The server is Mellow {version}, and this is {__version__}."
        return Check("health", "warning", detail, _RESTART)
    return Check("health", "ok", f"The gateway is up at {url}. Providers are checked separately.")


class Listener(NamedTuple):
    """The user and the process that listen on a port."""

    uid: int
    pid: int | None
    """None for another user's process, which cannot be inspected."""
    program: str | None

    @property
    def user(self) -> str:
        with suppress(KeyError):
            return pwd.getpwuid(self.uid).pw_name
        return f"uid {self.uid}"


def listener_on(port: int) -> Listener | None:
    """Who listens on a TCP port, or None if /proc does not say."""
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for row in (_PROC / "net" / table).read_text().splitlines()[1:]:
                _, address, _, state, _, _, _, uid, _, inode, *_ = row.split()
                if state == _LISTENING and address.endswith(f":{port:04X}"):
                    pid, program = _process_holding(f"socket:[{inode}]")
                    return Listener(int(uid), pid, program)
    return None


def _process_holding(socket: str) -> tuple[int | None, str | None]:
    """The pid and name of the process that has this socket open."""
    for process in _PROC.glob("[0-9]*"):
        with suppress(OSError):
            if any(_link_target(descriptor) == socket for descriptor in (process / "fd").iterdir()):
                return int(process.name), (process / "comm").read_text(errors="replace").strip()
    return None, None


def _link_target(descriptor: Path) -> str | None:
    with suppress(OSError):  # It was closed just now.
        return os.fspath(descriptor.readlink())
    return None
