"""Defers the recording of relayed traffic, so that the traffic never waits for it.

The work also costs less when it is done for many exchanges in a row, as its code then stays in the
processor's caches.
"""

import asyncio
from collections.abc import Callable, Iterable
from time import perf_counter_ns

from mellow.base.records import Headers
from mellow.capture.events import Bus, Notice, Streamed
from mellow.capture.exchange import Exchange
from mellow.capture.response import Ending

_DELAY_SECONDS = 0.01
_MOST_DUE = 64
# In mid-stream only the live text depends on this work, and only if somebody watches.
_WATCHED_SECONDS = 0.05
_UNWATCHED_SECONDS = 0.25
_MOST_WAITING_BYTES = 16 * 2**10

_Job = Callable[[], object]


class Tap:
    """Stands in for an `Exchange`: buffers each call with its time, and passes it on later."""

    def __init__(self, taps: "Taps", open_exchange: Callable[[int], Exchange]) -> None:
        self._taps = taps
        self._open_exchange = open_exchange
        self._began = perf_counter_ns()
        self._exchange: Exchange | None = None
        self._head: tuple[int, Headers, int] | None = None
        self._chunks: list[tuple[bytes, int]] = []
        self._waiting_bytes = 0
        self._ending: tuple[Ending, str | None, int] | None = None
        taps.schedule(self._opened)

    def caught_up(self) -> Exchange:
        """Passes on all that is buffered, and returns the real exchange."""
        self._taps.catch_up()
        self._flush()
        return self._opened()

    def respond(self, status: int, headers: Headers) -> None:
        self._head = status, headers, perf_counter_ns()

    def feed(self, chunk: bytes) -> None:
        if not self._chunks:
            self._taps.schedule_stream(self._flush)
        self._chunks.append((chunk, perf_counter_ns()))
        self._waiting_bytes += len(chunk)
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self._waiting_bytes = 0
            self._taps.schedule(self._flush)

    def finish(self, ending: Ending = "closed", problem: str | None = None) -> None:
        if not self._ending:
            self._ending = ending, problem, perf_counter_ns()
            self._taps.schedule(self._end)

    def _opened(self) -> Exchange:
        if self._exchange is None:
            self._exchange = self._open_exchange(self._began)
        return self._exchange

    def _flush(self) -> None:
        exchange = self._opened()
        if self._head:
            exchange.respond(*self._head)
        for chunk, moment in self._chunks:
            exchange.feed(chunk, moment)
        self._head = None
        self._chunks = []
        self._waiting_bytes = 0

    def _end(self) -> None:
        self._taps.unschedule_stream(self._flush)
        self._flush()
        if self._ending:
            self._opened().finish(*self._ending)


class Taps:
    """The queue of all taps' deferred work.

    Exchanges open and end in the order in which they really did, since each may teach the masker a
    secret that a later one repeats.
    """

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._due: list[_Job] = []
        self._streams: dict[_Job, None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._stream_timer: asyncio.TimerHandle | None = None
        self._is_working = False

    def schedule(self, job: _Job) -> None:
        """Runs the job within a few milliseconds, after those scheduled before it."""
        if len(self._due) >= _MOST_DUE:
            self.catch_up()
        self._due.append(job)
        if self._timer is None:
            self._timer = _call_later(_DELAY_SECONDS, self.catch_up)

    def schedule_stream(self, job: _Job) -> None:
        """Runs a job for the middle of a stream, which can wait longer."""
        self._streams[job] = None
        if self._stream_timer is None:
            seconds = _WATCHED_SECONDS if self._bus.wants(Streamed) else _UNWATCHED_SECONDS
            self._stream_timer = _call_later(seconds, self._catch_up_with_streams)

    def unschedule_stream(self, job: _Job) -> None:
        self._streams.pop(job, None)

    def catch_up(self) -> None:
        """Runs the scheduled jobs now, unless one of them is the caller."""
        if self._timer and not self._is_working:
            self._timer.cancel()
            self._timer = None
            due = self._due
            self._due = []
            self._run(due)

    def _catch_up_with_streams(self) -> None:
        self.catch_up()
        self._stream_timer = None
        streams = self._streams
        self._streams = {}
        self._run(streams)

    def _run(self, jobs: Iterable[_Job]) -> None:
        self._is_working = True
        for job in jobs:
            try:
                job()
            except Exception as error:  # It must not cost the others their records.
                self._bus.publish(Notice(f"Recording failed: {type(error).__name__}.", "error"))
        self._is_working = False


def _call_later(seconds: float, job: _Job) -> asyncio.TimerHandle:
    return asyncio.get_running_loop().call_later(seconds, job)
