"""Accepts connections while there are file descriptors to spare, and rejects the rest.

An event loop's own server would use up the last descriptor, then drop connections in silence.
"""

import asyncio
import errno
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress

from mellow.base.text import plural
from mellow.capture import open_files
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.http.rules import encode_head
from mellow.capture.step import Step
from mellow.ingest.server.replies import Refusal

_REPORT_SECONDS = 1
_PAUSE_SECONDS = 0.1
_MOST_AT_ONCE = 100


class Acceptor:
    """Runs `receive` on each new connection. Rejections are recorded under `context`."""

    def __init__(
        self,
        listener: socket.socket,
        receive: Callable[[socket.socket], Coroutine[None, None, None]],
        capture: Capture,
        context: Context,
    ) -> None:
        self._listener = listener
        self._receive = receive
        self._capture = capture
        self._context = context
        self._loop = asyncio.get_running_loop()
        self._receiving: set[asyncio.Task[None]] = set()
        self._rejected = 0
        self._report: Step | None = None
        self._resume_timer: asyncio.TimerHandle | None = None
        open_files.raise_limit()
        listener.setblocking(False)
        self._listen()

    async def close(self, grace: float = 0) -> None:
        """Stop accepting. Connections that are still in `receive` get `grace` seconds."""
        self._loop.remove_reader(self._listener.fileno())
        if self._resume_timer:
            self._resume_timer.cancel()
        self._finish_report()
        if self._receiving:
            await asyncio.wait(self._receiving, timeout=grace)
        for task in self._receiving:
            task.cancel()
        await asyncio.gather(*self._receiving, return_exceptions=True)

    def _listen(self) -> None:
        self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(_MOST_AT_ONCE):
            try:
                client, _ = self._listener.accept()
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    # The connection waits in the backlog. To try again at once would spin.
                    self._loop.remove_reader(self._listener.fileno())
                    self._resume_timer = self._loop.call_later(_PAUSE_SECONDS, self._listen)
                return
            client.setblocking(False)
            # Each connection being received is about to need a second descriptor.
            if open_files.is_in_reserve(client, promised=len(self._receiving)):
                self._reject(client)
            else:
                task = self._loop.create_task(self._receive(client))
                self._receiving.add(task)
                task.add_done_callback(self._receiving.discard)

    def _reject(self, client: socket.socket) -> None:
        """Answer with a 503. All the rejections within a second share one record."""
        refusal = Refusal(503, open_files.advice())
        framing = [("Content-Length", str(len(refusal.body))), ("Connection", "close")]
        head = encode_head("HTTP/1.1 503 Service Unavailable", [*refusal.headers, *framing])
        with client, suppress(OSError):
            client.send(head + refusal.body)
            client.recv(2**20)  # To close with the request unread would reset the connection.
        self._rejected += 1
        if self._report is None:
            self._report = Step(
                self._capture.bus,
                self._capture.caught_up_masker(),
                self._context,
                kind="system",
                label="Too many connections",
                given="",
                tool=None,
            )
            self._loop.call_later(_REPORT_SECONDS, self._finish_report)

    def _finish_report(self) -> None:
        if self._report is None:
            return
        problem = f"Turned away {plural(self._rejected, 'connection')}. {open_files.advice()}"
        self._report.finish("failed", problem)
        self._capture.notice(problem, "error")
        self._report = None
        self._rejected = 0
