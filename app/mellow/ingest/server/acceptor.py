"""Accepts connections while there are open files to spare, and counts those that it turns away.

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
from mellow.capture.step import Step
from mellow.ingest.server.heads import spelled
from mellow.ingest.server.replies import Refusal

_TALLY_SECONDS = 1
_PAUSE_SECONDS = 0.1
_MOST_AT_ONCE = 100


class Acceptor:
    """Runs `receive` on each new connection. What it turns away is recorded under `context`."""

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
        self._arrivals: set[asyncio.Task[None]] = set()
        self._turned_away = 0
        self._tally: Step | None = None
        self._pause: asyncio.TimerHandle | None = None
        open_files.raise_limit()
        listener.setblocking(False)
        self._listen()

    async def close(self, grace: float = 0) -> None:
        """Connections that are still being received get `grace` seconds."""
        self._loop.remove_reader(self._listener.fileno())
        if self._pause:
            self._pause.cancel()
        self._finish_tally()
        if self._arrivals:
            await asyncio.wait(self._arrivals, timeout=grace)
        for arrival in self._arrivals:
            arrival.cancel()
        await asyncio.gather(*self._arrivals, return_exceptions=True)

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
                    self._pause = self._loop.call_later(_PAUSE_SECONDS, self._listen)
                return
            client.setblocking(False)
            # Each arrival is about to need a second descriptor.
            if open_files.is_in_reserve(client, promised=len(self._arrivals)):
                self._turn_away(client)
            else:
                arrival = self._loop.create_task(self._receive(client))
                self._arrivals.add(arrival)
                arrival.add_done_callback(self._arrivals.discard)

    def _turn_away(self, client: socket.socket) -> None:
        refusal = Refusal(503, open_files.advice())
        framing = [("Content-Length", str(len(refusal.body))), ("Connection", "close")]
        head = spelled("HTTP/1.1 503 Service Unavailable", [*refusal.headers, *framing])
        with client, suppress(OSError):
            client.send(head + refusal.body)
            client.recv(2**20)  # To close with the request unread would reset the connection.
        self._turned_away += 1
        if self._tally is None:
            bus = self._capture.bus
            title = "Too many connections"
            self._tally = Step(bus, self._capture.masker, self._context, "system", title, "", None)
            self._loop.call_later(_TALLY_SECONDS, self._finish_tally)

    def _finish_tally(self) -> None:
        if self._tally is None:
            return
        problem = f"Turned away {plural(self._turned_away, 'connection')}. {open_files.advice()}"
        self._tally.finish("failed", problem)
        self._capture.notice(problem, "error")
        self._tally = None
        self._turned_away = 0
