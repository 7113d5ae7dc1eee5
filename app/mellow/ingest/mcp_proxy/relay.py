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
Tap = Callable[[bytes], None]
"""Is given each chunk before the other side can answer it, and then `b""`."""

AFTER_END_OF_INPUT_SECONDS = 3.0
# Clients kill two seconds after they signal, and the log must be written by then.
AFTER_SIGNAL_SECONDS = 1.0

_STDIN, _STDOUT = 0, 1
_CHUNK_BYTES = 2**18
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
# Its input ends only if the proxy is killed, and that would have killed an unproxied server.
_WATCHDOG = ("/bin/sh", "-c", 'read _; kill -s KILL -- "-$0"')

LINE_LIMIT = 64 * 2**20


class StdioRelay:
    """Starts the server when it is made, in a process group of its own."""

    def __init__(self, command: Sequence[str]) -> None:
        self.ended_by: Side = "server"
        self.signals_sent: set[int] = set()
        self._news: SimpleQueue[signal.Signals | Literal["left", "exited"]] = SimpleQueue()
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda got, _: self._news.put(signal.Signals(got)))
        its_input, self._to_server = os.pipe()
        self._from_server, its_output = os.pipe()
        self._server = subprocess.Popen(
            command, stdin=its_input, stdout=its_output, start_new_session=True
        )
        os.close(its_input)
        os.close(its_output)
        self._watchdog = subprocess.Popen(
            [*_WATCHDOG, str(self._server.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._group_gone, self._tell_group_gone = os.pipe()
        self._is_signalled = False

    def run(self, from_client: Tap, from_server: Tap) -> int:
        """Returns the server's status, which is negative if a signal ended it."""
        _spawn(lambda: self._pass_input(from_client))
        output = _spawn(lambda: self._pass_output(from_server))
        _spawn(self._await_exit)
        self._supervise()
        self._end_group()
        os.close(self._tell_group_gone)
        # The client may be slow to read the last answer. One that signals is not reading.
        output.join(AFTER_SIGNAL_SECONDS)
        while output.is_alive() and not self._is_signalled:
            with suppress(Empty):
                self._is_signalled = isinstance(self._news.get(timeout=0.05), signal.Signals)
        return self._server.returncode

    def _await_exit(self) -> None:
        self._server.wait()
        self._news.put("exited")

    def _pass_input(self, tap: Tap) -> None:
        while chunk := _read(_STDIN):
            tap(chunk)
            _write(self._to_server, chunk)
        tap(b"")
        self._news.put("left")
        os.close(self._to_server)

    def _pass_output(self, tap: Tap) -> None:
        # A child that left the group may hold the pipe open for ever.
        watched = [self._from_server, self._group_gone]
        while self._from_server in select.select(watched, [], [])[0]:
            if not (chunk := _read(self._from_server)):
                break
            tap(chunk)
            if not _write(_STDOUT, chunk):
                self._news.put("left")
                break
        tap(b"")
        os.close(self._from_server)
        # The client learns now that its calls have failed, not once the log is written.
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STDOUT)

    def _supervise(self) -> None:
        """Until the server exits: after the end of its input comes TERM, and after that KILL."""
        deadline: float | None = None
        is_warned = False
        while True:
            try:
                wait = None if deadline is None else max(0, deadline - time.monotonic())
                news = self._news.get(timeout=wait)
                self._is_signalled |= isinstance(news, signal.Signals)
            except Empty:
                news, deadline = signal.SIGKILL if is_warned else signal.SIGTERM, None
            if news == "exited":
                return
            self.ended_by = "client"
            if news == "left":
                deadline = deadline or time.monotonic() + AFTER_END_OF_INPUT_SECONDS
                continue
            self.signals_sent.add(news)
            self._signal_group(news)
            if not is_warned:
                deadline, is_warned = time.monotonic() + AFTER_SIGNAL_SECONDS, True

    def _end_group(self) -> None:
        deadline = time.monotonic() + AFTER_SIGNAL_SECONDS / 2
        self._signal_group(signal.SIGTERM)
        while self._signal_group(0) and time.monotonic() < deadline:
            time.sleep(0.01)
        self._signal_group(signal.SIGKILL)
        self._watchdog.kill()
        self._watchdog.wait()

    def _signal_group(self, number: int) -> bool:
        """Whether anyone is left in it."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._server.pid, number)
            return True
        return False


def _spawn(job: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=job, daemon=True)
    thread.start()
    return thread


def _read(source: int) -> bytes:
    while True:
        try:
            return os.read(source, _CHUNK_BYTES)
        except BlockingIOError:  # The client chose how its pipes behave.
            select.select([source], [], [])
        except OSError:
            return b""


def _write(target: int, data: bytes) -> bool:
    """Whether the other end still reads."""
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
    side: Side
    data: bytes | None
    """None if the line was over the limit."""
    seen_us: int


class Ending(NamedTuple):
    """Follows the last line."""

    by: Side
    is_clean: bool
    reason: str
    seen_us: int


class Lines:
    def __init__(self, side: Side, deliver: Callable[[Line, int], None]) -> None:
        self._side, self._deliver = side, deliver
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> None:
        """An empty chunk is the end of the stream."""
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
        self._parts, self._size = [], 0
