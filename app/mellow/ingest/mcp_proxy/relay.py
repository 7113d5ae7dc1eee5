"""Passes bytes between an MCP client and its server, and gathers a copy into lines."""

import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Literal, NamedTuple

from mellow.base.units import now

Side = Literal["client", "server"]
ChunkObserver = Callable[[bytes], None]
"""Called with each chunk before the other side gets it, and with `b""` at the end."""

AFTER_END_OF_INPUT_SECONDS = 3.0
# Clients kill two seconds after they signal, and the log must be written by then.
AFTER_SIGNAL_SECONDS = 1.0

_STDIN = 0
_STDOUT = 1
_CHUNK_BYTES = 2**18
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
# Kills the server's group if the proxy is killed, as a server without a proxy would have been.
# It learns of that when its input ends.
_WATCHDOG = ("/bin/sh", "-c", 'read _; kill -s KILL -- "-$0"')

LINE_LIMIT = 64 * 2**20


class StdioRelay:
    """Copies standard input to an MCP server, and the server's output back.

    It starts the server when it is made, in a process group of its own.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self.ended_by: Side = "server"
        self.signals_sent: set[int] = set()
        self._events: SimpleQueue[signal.Signals | Literal["client_left", "exited"]] = SimpleQueue()
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda got, _: self._events.put(signal.Signals(got)))
        server_stdin, self._to_server = os.pipe()
        self._from_server, server_stdout = os.pipe()
        self._server = subprocess.Popen(
            command, stdin=server_stdin, stdout=server_stdout, start_new_session=True
        )
        os.close(server_stdin)
        os.close(server_stdout)
        self._watchdog = subprocess.Popen(
            [*_WATCHDOG, str(self._server.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._group_gone_reader, self._group_gone_writer = os.pipe()
        self._is_signalled = False

    def run(self, from_client: ChunkObserver, from_server: ChunkObserver) -> int:
        """Relay until the server exits. Returns its status, negative if a signal ended it."""
        _spawn(lambda: self._pass_input(from_client))
        output = _spawn(lambda: self._pass_output(from_server))
        _spawn(self._await_exit)
        self._supervise()
        self._kill_group()
        os.close(self._group_gone_writer)
        # The client may be slow to read the last answer. One that signals is not reading.
        output.join(AFTER_SIGNAL_SECONDS)
        while output.is_alive() and not self._is_signalled:
            with suppress(Empty):
                event = self._events.get(timeout=0.05)
                self._is_signalled = isinstance(event, signal.Signals)
        return self._server.returncode

    def _await_exit(self) -> None:
        self._server.wait()
        self._events.put("exited")

    def _pass_input(self, observe: ChunkObserver) -> None:
        while chunk := _read(_STDIN):
            observe(chunk)
            _write(self._to_server, chunk)
        observe(b"")
        self._events.put("client_left")
        os.close(self._to_server)

    def _pass_output(self, observe: ChunkObserver) -> None:
        # A child that left the group may hold the pipe open for ever.
        watched = [self._from_server, self._group_gone_reader]
        while self._from_server in select.select(watched, [], [])[0]:
            chunk = _read(self._from_server)
            if not chunk:
                break
            observe(chunk)
            if not _write(_STDOUT, chunk):
                self._events.put("client_left")
                break
        observe(b"")
        os.close(self._from_server)
        # The client learns now that its calls have failed, not once the log is written.
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STDOUT)

    def _supervise(self) -> None:
        """Wait for the server to exit, and pass signals on to it.

        If it outlives its client it gets SIGTERM, and if it outlives a signal it gets SIGKILL.
        """
        deadline: float | None = None
        was_signalled = False
        while True:
            timeout = None
            if deadline is not None:
                timeout = max(0, deadline - time.monotonic())
            try:
                event = self._events.get(timeout=timeout)
                if isinstance(event, signal.Signals):
                    self._is_signalled = True
            except Empty:
                event = signal.SIGKILL if was_signalled else signal.SIGTERM
                deadline = None
            if event == "exited":
                return
            self.ended_by = "client"
            if event == "client_left":
                if deadline is None:
                    deadline = time.monotonic() + AFTER_END_OF_INPUT_SECONDS
                continue
            self.signals_sent.add(event)
            self._signal_group(event)
            if not was_signalled:
                deadline = time.monotonic() + AFTER_SIGNAL_SECONDS
                was_signalled = True

    def _kill_group(self) -> None:
        """End any process that the server left behind, and then the watchdog."""
        deadline = time.monotonic() + AFTER_SIGNAL_SECONDS / 2
        self._signal_group(signal.SIGTERM)
        while self._signal_group(0) and time.monotonic() < deadline:
            time.sleep(0.01)
        self._signal_group(signal.SIGKILL)
        self._watchdog.kill()
        self._watchdog.wait()

    def _signal_group(self, number: int) -> bool:
        """Signal the server's process group. Returns whether any process was left in it."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._server.pid, number)
            return True
        return False


def _spawn(job: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=job, daemon=True)
    thread.start()
    return thread


def _read(source: int) -> bytes:
    """The next chunk from a file descriptor, or `b""` at its end or on an error."""
    while True:
        try:
            return os.read(source, _CHUNK_BYTES)
        except BlockingIOError:  # The client may have made its pipes non-blocking.
            select.select([source], [], [])
        except OSError:
            return b""


def _write(target: int, data: bytes) -> bool:
    """Write all of `data`. Returns False if the other end no longer reads."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(target, rest) :]
        except BlockingIOError:
            select.select([], [target], [])
        except OSError:
            return False
    return True


class Line(NamedTuple):
    """One line that the client or the server wrote, and when."""

    side: Side
    data: bytes | None
    """None if the line was over the limit."""
    seen_us: int


class ConnectionEnd(NamedTuple):
    """Which side ended the connection, and why. It follows the last line."""

    by: Side
    is_clean: bool
    reason: str
    seen_us: int


class LineSplitter:
    """Splits one side's chunks into lines, and gives each to `deliver` with its size."""

    def __init__(self, side: Side, deliver: Callable[[Line, int], None]) -> None:
        self._side = side
        self._deliver = deliver
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> None:
        """Take the next chunk. An empty one is the end of the stream."""
        *whole, rest = (chunk or b"\n").split(b"\n")
        for part in whole:
            self._add(part)
            self._end_line()
        self._add(rest)

    def _add(self, part: bytes) -> None:
        self._size += len(part)
        self._parts.append(part)
        if self._size > LINE_LIMIT:
            self._parts.clear()

    def _end_line(self) -> None:
        data = b"".join(self._parts)
        if self._size:
            self._deliver(Line(self._side, data or None, now()), len(data))
        self._parts = []
        self._size = 0
