"""Stops HTTP that goes round the proxy in a replay, and leaves the other sockets alone.

On Linux each TCP connection is led through Mellow, which reads its first bytes. On every system
the shims do the same inside Python and Node, where they also see inside TLS. They share a folder:

    offline     is there until the replay goes live
    own-PORT    the program listens on this port, so what it sends there stays within it
    shim-PID    a shim reads what this process sends over TLS
    escapes     a line for each request that a shim stopped
"""

import asyncio
import errno
import os
import re
import socket
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from ipaddress import ip_address
from typing import NamedTuple

from mellow.base.addresses import Origin, origin_of
from mellow.ingest.run.endpoint import ProxyEndpoint
from mellow.ingest.run.offline import seccomp
from mellow.ingest.run.offline.recording import Recording

_REQUEST_LINE = re.compile(rb"[\r\n]*([A-Z][A-Z-]{2,19}) (\S+) HTTP/\d")
_LONG_TARGET = re.compile(rb"([A-Z]{3,7}) (/\S*)\Z")
_COULD_BECOME_ONE = re.compile(rb"[\r\n]*[A-Z-]{0,20}(?: \S*(?: H?T?T?P?/?)?)?")
_HOST = re.compile(rb"\r\nhost: *([\w.:\[\]-]+)", re.IGNORECASE)
_TLS = b"\x16\x03"
_TLS_HEAD = 5
_ALPN = re.compile(rb"\x00\x10\x00.\x00..{0,40}(?:\x02h2|\x08http/1\.[01])", re.S)
_SERVER_NAME = re.compile(rb"\x00\x00\x00.\x00.\x00\x00(.)([\w.-]+)", re.S)
_SOCKS = re.compile(rb"\x05(?:\x01.|\x02..|\x03...)", re.S)

Address = tuple[str, int]
NoteEscape = Callable[[str, str, str], None]
"""Takes a method, a URL and a remark."""

_WEB_PORTS = (80, 443, 8443)
# SSH, mail, DNS, LDAP, and the usual databases and queues. These are not even led through Mellow.
_OTHER_PORTS = (
    22, 25, 53, 389, 465, 587, 636, 853, 993, 995, 1433, 1521, 3306, 5432, 5671, 5672, 6379, 6380,
    7687, 8883, 9042, 9093, 9440, 11211, 27017,
)  # fmt: skip
_TLS_URL = re.compile(
    r"\b(?:rediss|valkeys|amqps|mqtts|mongodb|postgres(?:ql)?|tls|ssl)://[^/\s]*:(\d+)(?![^/\s]*@)"
)
_UNNAMED_TLS = (
    "It is TLS that does not name its protocol. If it is not HTTP, put its address in any "
    "environment variable, as tls://HOST:PORT."
)
_DIAL_SECONDS = 1
_REST_SECONDS = 0.5
_GRACE_SECONDS = 2
_CHUNK_BYTES = 2**16


class FirstBytes(NamedTuple):
    method: str
    """CONNECT where the request cannot be read."""
    host: str = ""
    path: str = "/"
    is_tls: bool = False
    is_sure: bool = True
    """False for TLS that does not say what it carries."""


def is_too_short(data: bytes) -> bool:
    if data.startswith(_TLS):
        return len(data) < _TLS_HEAD + int.from_bytes(data[3:_TLS_HEAD], "big")
    return _TLS.startswith(data) or _COULD_BECOME_ONE.fullmatch(data) is not None


def http_in(data: bytes) -> FirstBytes | None:
    """None if these bytes start another protocol."""
    if data.startswith(_TLS):
        name = _SERVER_NAME.search(data)
        host = name[2][: name[1][0]].decode() if name else ""
        return FirstBytes("CONNECT", host, is_tls=True, is_sure=_ALPN.search(data) is not None)
    if _SOCKS.fullmatch(data):
        return FirstBytes("CONNECT")
    if not (line := _REQUEST_LINE.match(data) or _LONG_TARGET.match(data)):
        return None
    named = _HOST.search(data)
    host = named[1].decode() if named else ""
    if not line[2].startswith(b"/"):  # HTTP/2's preface, or a request to a proxy.
        return FirstBytes("CONNECT", host)
    return FirstBytes(line[1].decode(), host, line[2].partition(b"?")[0].decode("latin-1"))


class Guard:
    """Make it before the program starts."""

    def __init__(self, entrance: ProxyEndpoint, recording: Recording) -> None:
        self.unreachable: dict[int, str] = {}
        """By port, the addresses that refused a connection before it showed what it was for."""
        self.unwatched: set[str] = set()
        self._folder = entrance.folder / "replay"
        self._folder.mkdir()
        (self._folder / "offline").touch()
        self._is_live = False
        self._proxy = entrance.listener.getsockname()
        self._recorded = {origin_of(take.entry.record.url or "") for take in recording.takes}
        named = (port for value in os.environ.values() for port in _TLS_URL.findall(value))
        self._tls_ports = set(map(int, named))
        self._thread = ThreadPoolExecutor(1)
        self._listener: int | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def starter(self) -> Executor:
        """The thread that must start the program. Mellow's other threads stay unfiltered."""
        self._listener = self._thread.submit(seccomp.install).result()
        return self._thread

    def close(self) -> None:
        self._thread.shutdown()
        if self._listener is not None:
            os.close(self._listener)

    def go_live(self) -> None:
        if not self._is_live:
            self._is_live = True
            (self._folder / "offline").unlink()

    def is_the_programs_own(self, origin: Origin) -> bool:
        """Whether the program serves it, and the recording has no answers in its place."""
        is_served = origin.is_local and (self._folder / f"own-{origin.port}").exists()
        return is_served and origin not in self._recorded

    @asynccontextmanager
    async def watching(self, note_escape: NoteEscape) -> AsyncIterator[None]:
        """On leaving, every escape has been noted."""
        self._note_escape = note_escape
        loop = asyncio.get_running_loop()
        if self._listener is not None:
            loop.add_reader(self._listener, self._receive, self._listener)
        try:
            yield
        finally:
            if self._listener is not None:
                loop.remove_reader(self._listener)
            if self._tasks:  # What the program wrote last may still be on its way to a database.
                await asyncio.wait(self._tasks, timeout=_GRACE_SECONDS)
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self._read_escapes()

    def _read_escapes(self) -> None:
        with suppress(FileNotFoundError):
            for line in (self._folder / "escapes").read_text(errors="replace").splitlines():
                method, _, rest = line.partition(" ")
                url, _, remark = rest.partition(" ")
                self._report(method, url, remark)

    def _report(self, method: str, url: str, remark: str) -> None:
        try:
            origin_of(url)
        except ValueError:
            url = "http://unknown/"
        self._note_escape(method, url, remark)

    def _receive(self, listener: int) -> None:
        if call := seccomp.receive(listener):
            task = asyncio.create_task(self._decide(listener, call))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _decide(self, listener: int, call: seccomp.Syscall) -> None:
        try:
            watched = self._watched(call)
        except PermissionError:
            self.unwatched.add(call.program_name)
            watched = None
        except (OSError, ValueError, OverflowError):  # The kernel will say what is wrong with it.
            watched = None
        if watched:
            await self._lead_through(listener, call, *watched)
        else:
            seccomp.let_through(listener, call)

    def _watched(self, call: seccomp.Syscall) -> tuple[socket.socket, Address, int] | None:
        """The socket, its goal and its process, if this is a connection that may carry HTTP."""
        if self._is_live:
            return None
        if not call.is_connect:
            with call.socket() as server:
                if server.family in (socket.AF_INET, socket.AF_INET6):
                    (self._folder / f"own-{server.getsockname()[1]}").touch()
            return None
        address = call.address()
        if not address or address[1] in _OTHER_PORTS or not call.shares_our_network():
            return None
        is_own = (self._folder / f"own-{address[1]}").exists() or address[1] == self._proxy[1]
        if is_own and _is_local(address[0]):
            return None
        process = call.process
        client = call.socket()
        if client.type == socket.SOCK_STREAM and not _is_connected(client):
            return client, address, process
        client.close()
        return None

    async def _lead_through(
        self,
        listener: int,
        call: seccomp.Syscall,
        client: socket.socket,
        goal: Address,
        process: int,
    ) -> None:
        name = call.program_name
        is_web = goal[1] in _WEB_PORTS or any(_is_at(one, goal) for one in self._recorded)
        with client, socket.socket(client.family) as server:
            server.setblocking(False)
            # A closed port must refuse the program, which may then try its next address.
            dial = asyncio.create_task(self._dial(server, goal))
            try:
                if not is_web:
                    await asyncio.wait([dial], timeout=_DIAL_SECONDS)
                    if dial.done() and dial.result():
                        seccomp.finish(listener, call, dial.result())
                        return
                else:
                    dial.cancel()
                try:
                    near, error = await _connect_to_us(client, goal)
                except OSError as problem:
                    seccomp.finish(listener, call, problem.errno or errno.ECONNREFUSED)
                    return
                client.close()
                seccomp.finish(listener, call, error)
                with near, suppress(OSError):
                    opening = await self._relay(near, server, dial, goal, process, is_web=is_web)
                    if opening:
                        self._refuse(opening, goal, name)
            finally:
                dial.cancel()

    async def _dial(self, server: socket.socket, goal: Address) -> int:
        """Returns an errno, or 0."""
        try:
            await asyncio.get_running_loop().sock_connect(server, goal)
        except OSError as error:
            self.unreachable[goal[1]] = Origin("http", *goal).authority
            return error.errno or errno.ECONNREFUSED
        self.unreachable.pop(goal[1], None)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return 0

    async def _relay(
        self,
        near: socket.socket,
        server: socket.socket,
        dial: asyncio.Task[int],
        goal: Address,
        process: int,
        *,
        is_web: bool,
    ) -> FirstBytes | None:
        """Passes bytes both ways. If the program's first ones are HTTP, returns them instead."""

        async def pass_back() -> None:
            if await dial:
                near.shutdown(socket.SHUT_RDWR)
            else:
                await _pass_on(server, near)

        # Some servers speak first.
        back = None if is_web else asyncio.create_task(pass_back())
        try:
            first = await _first_bytes(near)
            opening = http_in(first)
            if opening and not self._is_live and self._must_stop(opening, goal, process, is_web):
                return opening
            if back is None:
                if not first:
                    return None
                dial = asyncio.create_task(self._dial(server, goal))
                back = asyncio.create_task(pass_back())
            if not await dial:
                await asyncio.get_running_loop().sock_sendall(server, first)
                await _pass_on(near, server)
                await back
        finally:
            if back:
                back.cancel()
                await asyncio.gather(back, return_exceptions=True)
        return None

    def _must_stop(self, opening: FirstBytes, goal: Address, process: int, is_web: bool) -> bool:
        if opening.is_sure:
            return True
        if goal[1] in self._tls_ports:
            return False
        return is_web or not (self._folder / f"shim-{process}").exists()

    def _refuse(self, opening: FirstBytes, goal: Address, program_name: str) -> None:
        if opening.is_tls:
            base = str(Origin("https", opening.host or goal[0], goal[1]))
        else:
            base = f"http://{opening.host or Origin('http', *goal).authority}"
        remark = f"It came from {program_name}."
        if not opening.is_sure:
            remark += f" {_UNNAMED_TLS}"
        self._report(opening.method, base + opening.path, remark)


def _is_local(host: str) -> bool:
    address = ip_address(host.removeprefix("::ffff:"))
    return address.is_loopback or address.is_unspecified


def _is_at(origin: Origin, goal: Address) -> bool:
    is_host = origin.host == goal[0] or (origin.is_local and _is_local(goal[0]))
    return is_host and origin.port == goal[1]


def _is_connected(client: socket.socket) -> bool:
    """Programs call `connect` again to learn how the first call went."""
    with suppress(OSError):
        return bool(client.getpeername())
    return False


async def _connect_to_us(client: socket.socket, goal: Address) -> tuple[socket.socket, int]:
    """Connects the program's socket to Mellow. Returns our end, and the errno for the program."""
    is_ipv4 = client.family == socket.AF_INET or goal[0].startswith("::ffff:")
    family = socket.AF_INET if is_ipv4 else socket.AF_INET6
    host = "127.0.0.1" if is_ipv4 else "::1"
    with closing(socket.create_server((host, 0), family=family)) as entry:
        entry.setblocking(False)
        if client.family != family:
            host = f"::ffff:{host}"
        error = client.connect_ex((host, entry.getsockname()[1]))
        if error not in (0, errno.EINPROGRESS):
            raise OSError(error, os.strerror(error))
        while True:
            near, peer = await asyncio.get_running_loop().sock_accept(entry)
            if peer[1] == client.getsockname()[1]:
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return near, error
            near.close()


async def _first_bytes(near: socket.socket) -> bytes:
    loop = asyncio.get_running_loop()
    data = await loop.sock_recv(near, _CHUNK_BYTES)
    with suppress(TimeoutError):
        while data and is_too_short(data) and len(data) < _CHUNK_BYTES:
            more = await asyncio.wait_for(loop.sock_recv(near, _CHUNK_BYTES), _REST_SECONDS)
            if not more:
                break
            data += more
    return data


async def _pass_on(source: socket.socket, target: socket.socket) -> None:
    """Also passes on the end of one direction, after which the other may go on."""
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while chunk := await loop.sock_recv(source, _CHUNK_BYTES):
            await loop.sock_sendall(target, chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
