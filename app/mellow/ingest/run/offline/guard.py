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
import shutil
import socket
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from functools import cached_property

from mellow.base.addresses import Origin, is_loopback, origin_of
from mellow.ingest.run.endpoint import ProxyEndpoint
from mellow.ingest.run.offline import seccomp
from mellow.ingest.run.offline.first_bytes import FirstBytes, http_in, read_first_bytes
from mellow.ingest.run.offline.recording import Recording

Address = tuple[str, int]
NoteEscape = Callable[[str, str, str], None]
"""Records a request that was stopped. It takes a method, a URL and a remark."""

_WEB_PORTS = (80, 443, 8443)
# SSH, mail, DNS, LDAP, and the usual databases and queues. These are not even led through Mellow.
_NON_HTTP_PORTS = (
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
_CONNECT_SECONDS = 1
_GRACE_SECONDS = 2
_CHUNK_BYTES = 2**16


class Guard:
    """Keeps a replayed program's HTTP from leaving. Make it before the program starts."""

    def __init__(self, endpoint: ProxyEndpoint, recording: Recording) -> None:
        self.unreachable: dict[int, str] = {}
        """By port, the addresses that refused a connection before it showed what it was for."""
        self.unwatched: set[str] = set()
        """The names of the programs whose sockets Mellow was not permitted to inspect."""
        self._folder = endpoint.folder / "replay"
        self._folder.mkdir()
        (self._folder / "offline").touch()
        self._is_live = False
        self._escapes_read = 0
        self._proxy = endpoint.listener.getsockname()
        self._recorded = {
            origin_of(exchange.entry.record.url or "") for exchange in recording.exchanges
        }
        self._thread = ThreadPoolExecutor(1)
        self._notify_fd: int | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    @cached_property
    def _tls_ports(self) -> set[int]:
        """The ports at which the environment's URLs show TLS that is not HTTP."""
        return {int(port) for value in os.environ.values() for port in _TLS_URL.findall(value)}

    def starter(self) -> Executor:
        """Install the filter on a thread, and return it. The program must be started there.

        Mellow's other threads stay unfiltered.
        """
        self._notify_fd = self._thread.submit(seccomp.install).result()
        return self._thread

    def close(self) -> None:
        self._thread.shutdown()
        if self._notify_fd is not None:
            os.close(self._notify_fd)
        shutil.rmtree(self._folder, ignore_errors=True)  # The next rerun may use the endpoint.

    def go_live(self) -> None:
        """Let everything through from now on."""
        if not self._is_live:
            self._is_live = True
            (self._folder / "offline").unlink()

    def is_served_by_program(self, origin: Origin) -> bool:
        """Whether the program serves it, and the recording has no answers in its place."""
        is_served = origin.is_local and (self._folder / f"own-{origin.port}").exists()
        return is_served and origin not in self._recorded

    @asynccontextmanager
    async def watching(self, note_escape: NoteEscape) -> AsyncIterator[None]:
        """Inspect connections while the context lasts. On leaving, every escape is noted."""
        self._note_escape = note_escape
        loop = asyncio.get_running_loop()
        if self._notify_fd is not None:
            loop.add_reader(self._notify_fd, self._receive, self._notify_fd)
        try:
            yield
        finally:
            if self._notify_fd is not None:
                loop.remove_reader(self._notify_fd)
            if self._tasks:  # What the program wrote last may still be on its way to a database.
                await asyncio.wait(self._tasks, timeout=_GRACE_SECONDS)
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self.read_escapes()

    def read_escapes(self) -> None:
        """Report the requests that the shims have stopped since the last time."""
        with suppress(FileNotFoundError):
            lines = (self._folder / "escapes").read_text(errors="replace").splitlines()
            for line in lines[self._escapes_read :]:
                self._escapes_read += 1
                method, _, rest = line.partition(" ")
                url, _, remark = rest.partition(" ")
                self._report(method, url, remark)

    def _report(self, method: str, url: str, remark: str) -> None:
        try:
            origin_of(url)
        except ValueError:
            url = "http://unknown/"
        self._note_escape(method, url, remark)

    def _receive(self, notify_fd: int) -> None:
        if call := seccomp.receive(notify_fd):
            task = asyncio.create_task(self._decide(notify_fd, call))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _decide(self, notify_fd: int, call: seccomp.Syscall) -> None:
        """Allow a system call, or intercept the connection that it makes."""
        try:
            connection = self._connection_to_inspect(call)
        except PermissionError:
            self.unwatched.add(call.program_name)
            connection = None
        except (OSError, ValueError, OverflowError):  # The kernel will say what is wrong with it.
            connection = None
        if connection:
            client, destination, process = connection
            await self._intercept(notify_fd, call, client, destination, process)
        else:
            seccomp.allow(notify_fd, call)

    def _connection_to_inspect(
        self, call: seccomp.Syscall
    ) -> tuple[socket.socket, Address, int] | None:
        """The socket, its destination and its process, if the connection may carry HTTP.

        A `listen` is only noted, as a port of the program's own.
        """
        if self._is_live:
            return None
        if not call.is_connect:
            with call.socket() as server:
                if server.family in (socket.AF_INET, socket.AF_INET6):
                    (self._folder / f"own-{server.getsockname()[1]}").touch()
            return None
        address = call.address()
        if not address or address[1] in _NON_HTTP_PORTS or not call.shares_our_network():
            return None
        is_own_port = (self._folder / f"own-{address[1]}").exists() or address[1] == self._proxy[1]
        if is_own_port and is_loopback(address[0]):
            return None
        process = call.process
        client = call.socket()
        if client.type == socket.SOCK_STREAM and not _is_connected(client):
            return client, address, process
        client.close()
        return None

    async def _intercept(
        self,
        notify_fd: int,
        call: seccomp.Syscall,
        client: socket.socket,
        destination: Address,
        process: int,
    ) -> None:
        """Connect the program to Mellow in its server's place, and relay unless it is HTTP."""
        name = call.program_name
        is_web = destination[1] in _WEB_PORTS or any(
            _is_at(one, destination) for one in self._recorded
        )
        with client, socket.socket(client.family) as server:
            server.setblocking(False)
            # A closed port must refuse the program, which may then try its next address.
            connecting = asyncio.create_task(self._connect_to_server(server, destination))
            try:
                if is_web:
                    connecting.cancel()
                else:
                    await asyncio.wait([connecting], timeout=_CONNECT_SECONDS)
                    if connecting.done() and connecting.result():
                        seccomp.finish(notify_fd, call, connecting.result())
                        return
                try:
                    local_end, error = await _connect_to_us(client, destination)
                except OSError as problem:
                    seccomp.finish(notify_fd, call, problem.errno or errno.ECONNREFUSED)
                    return
                client.close()
                seccomp.finish(notify_fd, call, error)
                with local_end, suppress(OSError):
                    request = await self._relay(
                        local_end, server, connecting, destination, process, is_web=is_web
                    )
                    if request:
                        self._report_stopped(request, destination, name)
            finally:
                connecting.cancel()

    async def _connect_to_server(self, server: socket.socket, destination: Address) -> int:
        """Connect to the real server. Returns an errno, or 0."""
        try:
            await asyncio.get_running_loop().sock_connect(server, destination)
        except OSError as error:
            self.unreachable[destination[1]] = Origin("http", *destination).authority
            return error.errno or errno.ECONNREFUSED
        self.unreachable.pop(destination[1], None)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return 0

    async def _relay(
        self,
        local_end: socket.socket,
        server: socket.socket,
        connecting: asyncio.Task[int],
        destination: Address,
        process: int,
        *,
        is_web: bool,
    ) -> FirstBytes | None:
        """Passes bytes both ways. If the program's first ones are HTTP, returns them instead."""

        async def copy_back() -> None:
            error = await connecting
            if error:
                local_end.shutdown(socket.SHUT_RDWR)
            else:
                await _copy(server, local_end)

        # Some servers speak first.
        copying_back = None
        if not is_web:
            copying_back = asyncio.create_task(copy_back())
        try:
            first = await read_first_bytes(local_end)
            request = http_in(first)
            if (
                request
                and not self._is_live
                and self._must_stop(request, destination, process, is_web)
            ):
                return request
            if copying_back is None:
                if not first:
                    return None
                connecting = asyncio.create_task(self._connect_to_server(server, destination))
                copying_back = asyncio.create_task(copy_back())
            error = await connecting
            if not error:
                await asyncio.get_running_loop().sock_sendall(server, first)
                await _copy(local_end, server)
                await copying_back
        finally:
            if copying_back:
                copying_back.cancel()
                await asyncio.gather(copying_back, return_exceptions=True)
        return None

    def _must_stop(
        self, request: FirstBytes, destination: Address, process: int, is_web: bool
    ) -> bool:
        """Whether to stop a connection. TLS of an unknown protocol may be left to a shim."""
        if request.is_surely_http:
            return True
        if destination[1] in self._tls_ports:
            return False
        return is_web or not (self._folder / f"shim-{process}").exists()

    def _report_stopped(self, request: FirstBytes, destination: Address, program_name: str) -> None:
        if request.is_tls:
            base = str(Origin("https", request.host or destination[0], destination[1]))
        else:
            base = f"http://{request.host or Origin('http', *destination).authority}"
        remark = f"It came from {program_name}."
        if not request.is_surely_http:
            remark += f" {_UNNAMED_TLS}"
        self._report(request.method, base + request.path, remark)


def _is_at(origin: Origin, destination: Address) -> bool:
    is_host = origin.host == destination[0] or (origin.is_local and is_loopback(destination[0]))
    return is_host and origin.port == destination[1]


def _is_connected(client: socket.socket) -> bool:
    """Whether a socket is connected. Programs call `connect` again to learn how it went."""
    with suppress(OSError):
        return bool(client.getpeername())
    return False


async def _connect_to_us(client: socket.socket, destination: Address) -> tuple[socket.socket, int]:
    """Connects the program's socket to Mellow. Returns our end, and the errno for the program."""
    family = socket.AF_INET6
    host = "::1"
    if client.family == socket.AF_INET or destination[0].startswith("::ffff:"):
        family = socket.AF_INET
        host = "127.0.0.1"
    with closing(socket.create_server((host, 0), family=family)) as acceptor:
        acceptor.setblocking(False)
        if client.family != family:
            host = f"::ffff:{host}"
        error = client.connect_ex((host, acceptor.getsockname()[1]))
        if error not in (0, errno.EINPROGRESS):
            raise OSError(error, os.strerror(error))
        while True:
            local_end, peer = await asyncio.get_running_loop().sock_accept(acceptor)
            if peer[1] == client.getsockname()[1]:
                local_end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return local_end, error
            local_end.close()


async def _copy(source: socket.socket, target: socket.socket) -> None:
    """Copy bytes until the source ends, then close that direction only."""
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        while chunk := await loop.sock_recv(source, _CHUNK_BYTES):
            await loop.sock_sendall(target, chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
