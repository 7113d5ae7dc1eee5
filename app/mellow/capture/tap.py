"""Defers the recording of relayed traffic, so that the traffic never waits for it.

The work also costs less when it is done for many exchanges in a row, as its code then stays in the
processor's caches.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from time import perf_counter, perf_counter_ns
from typing import Any

from mellow.base.records import Headers
from mellow.capture.bodies import BODY_LIMIT
from mellow.capture.events import Bus, Notice, Streamed
from mellow.capture.exchange import Exchange
from mellow.capture.response import Ending
from mellow.capture.worker import LARGE_BODY, Steps, Worker

_DELAY_SECONDS = 0.01
_MOST_DUE = 64
_JOBS_IN_A_TURN = 96
# In mid-stream only the live text depends on this work, and only if somebody watches.
_WATCHED_SECONDS = 0.05
_UNWATCHED_SECONDS = 0.25
_MOST_WAITING_BYTES = 16 * 2**10
# A stream that floods in is read for a millisecond at a time, with as long a pause between.
_READING_SECONDS = 0.001
_PAUSE_SECONDS = 0.001
_BYTES_READ_AT_ONCE = 32 * 2**10

BACKLOG_LIMIT = 32 * 2**20
"""How much may wait to be recorded, of small calls and of large ones, before they are slowed."""
_BYTES_PER_CALL = 4096


class Tap:
    """Stands in for an `Exchange`: buffers each call with its time, and passes it on later."""

    def __init__(
        self, taps: "Taps", open_exchange: Callable[[int], Steps[Exchange]], request_size: int = 0
    ) -> None:
        self._taps = taps
        self._exchange: Exchange | None = None
        self._head: tuple[int, Headers, int] | None = None
        self._chunks: deque[tuple[bytes, int]] = deque()
        self._size = 0
        self._size_when_flushed = 0
        self._is_flush_due = False
        self._has_ended = False
        taps.schedule(self._open(open_exchange, perf_counter_ns()), request_size + _BYTES_PER_CALL)

    async def exchange(self) -> Exchange:
        """Waits until all that is buffered has been passed on, and returns the real exchange."""
        while True:
            await self._taps.settle()
            if not self._exchange:
                raise RuntimeError("the call could not be recorded")
            if self._flush():
                return self._exchange
            await asyncio.sleep(_PAUSE_SECONDS)

    async def is_mid_answer(self) -> bool:
        """Whether a model's stream has begun and not ended."""
        return (await self.exchange()).is_mid_answer

    async def wait_for_room(self) -> None:
        """Slows a large response while other large bodies wait to be recorded."""
        await self._taps.wait_for_room(self._size)

    def then(self, change: Callable[[Exchange], object]) -> None:
        """Applies a change to the exchange, once it has been given the response's head."""

        def apply() -> None:
            if self._exchange:
                self._flush()
                change(self._exchange)

        self._taps.schedule(_as_steps(apply))

    def record_now(self) -> None:
        """Does this call's deferred work at once, unless that would have to wait."""
        self._taps.keep_up()

    def respond(self, status: int, headers: Headers) -> None:
        self._head = status, headers, perf_counter_ns()

    def feed(self, chunk: bytes) -> bool:
        """Buffers a chunk. Returns False if the caller should `wait_for_room`."""
        if self._size > BODY_LIMIT + LARGE_BODY:
            return True  # No record keeps this much, even if it is compressed.
        if not self._chunks:
            self._taps.schedule_stream(self._flush_or_schedule)
        moment = perf_counter_ns()
        self._size += len(chunk)
        if len(chunk) <= _BYTES_READ_AT_ONCE:
            self._chunks.append((chunk, moment))
        else:
            for at in range(0, len(chunk), _BYTES_READ_AT_ONCE):
                self._chunks.append((chunk[at : at + _BYTES_READ_AT_ONCE], moment))
        if self._size - self._size_when_flushed <= _MOST_WAITING_BYTES:
            return True
        self._schedule_flush()
        return self._taps.has_room(self._size)

    def finish(self, ending: Ending = "closed", problem: str | None = None) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._taps.unschedule_stream(self._flush_or_schedule)
            self._taps.schedule(self._end(ending, problem, perf_counter_ns()), self._size)

    def _open(self, open_exchange: Callable[[int], Steps[Exchange]], began: int) -> Steps[None]:
        self._exchange = yield from open_exchange(began)

    def _flush(self) -> bool:
        """Passes on what is buffered, for about a millisecond. Returns whether that was all."""
        exchange = self._exchange
        chunks = self._chunks
        self._size_when_flushed = self._size
        if not exchange:  # It failed to open.
            chunks.clear()
            return True
        if self._head:
            exchange.respond(*self._head)
            self._head = None
        deadline = perf_counter() + _READING_SECONDS
        while chunks and perf_counter() < deadline:
            exchange.feed(*chunks.popleft())
        return not chunks

    def _flush_or_schedule(self) -> None:
        if not self._flush():
            self._schedule_flush()

    def _schedule_flush(self) -> None:
        if not self._is_flush_due and not self._has_ended:
            self._is_flush_due = True
            self._taps.schedule(self._flush_once())

    def _flush_once(self) -> Steps[None]:
        """What is left goes to the back of the queue, so that other calls are recorded too."""
        is_all = self._flush()
        if not is_all:
            yield None
        self._is_flush_due = False
        if self._chunks:
            self._schedule_flush()

    def _end(self, ending: Ending, problem: str | None, moment: int) -> Steps[None]:
        while not self._flush():
            yield None
        if self._exchange:
            yield from self._exchange.finishing(self._taps.worker, ending, problem, moment)


class Taps:
    """The queue of all taps' deferred work.

    Exchanges open and end in the order in which they really did, since each may teach the masker a
    secret that a later one repeats. So while the worker has a large body, the queue stands still:
    later calls pass, and their records wait here.
    """

    def __init__(self, bus: Bus) -> None:
        self.worker = Worker()
        self._bus = bus
        self._due: deque[Steps[None]] = deque()
        self._newly_due = 0
        self._is_paused = False
        self._awaited: Future[Any] | None = None
        self._small_backlog = 0
        self._large_backlog = 0
        self._streams: dict[Callable[[], None], None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._stream_timer: asyncio.TimerHandle | None = None
        self._is_working = False

    def schedule(self, job: Steps[None], size: int = 0) -> None:
        """Runs the job within a few milliseconds, after those scheduled before it.

        `size` is the number of bytes that it keeps in memory until then.
        """
        if self._newly_due >= _MOST_DUE:
            self.keep_up()
        self._due.append(job)
        self._newly_due += 1
        if size > LARGE_BODY:
            self._large_backlog += min(size, BACKLOG_LIMIT // 2)
        else:
            self._small_backlog += size
        if self._timer is None:
            self._timer = _call_later(_DELAY_SECONDS, self.keep_up)

    def in_order(self, job: Callable[[], object]) -> None:
        """Runs a job after all the scheduled ones: now, unless that would have to wait."""
        self.keep_up()
        if self._due and not self._is_working:
            self.schedule(_as_steps(job))
        else:
            job()

    def schedule_stream(self, job: Callable[[], None]) -> None:
        """Runs a job for the middle of a stream, which can wait longer."""
        self._streams[job] = None
        if self._stream_timer is None:
            seconds = _WATCHED_SECONDS if self._bus.wants(Streamed) else _UNWATCHED_SECONDS
            self._stream_timer = _call_later(seconds, self._keep_up_with_streams)

    def unschedule_stream(self, job: Callable[[], None]) -> None:
        self._streams.pop(job, None)

    def has_room(self, size: int) -> bool:
        """Whether a body of this size may come in. Only large ones wait for large ones."""
        if size > LARGE_BODY:
            return self._large_backlog < BACKLOG_LIMIT
        return self._small_backlog < BACKLOG_LIMIT

    async def wait_for_room(self, size: int = 0) -> None:
        while not self.has_room(size):
            await asyncio.sleep(_DELAY_SECONDS)

    def keep_up(self) -> None:
        """Runs as many of the scheduled jobs as can be done without a wait or a long stall."""
        if not self._due or self._is_working:
            return
        self._newly_due = 0
        for _ in range(_JOBS_IN_A_TURN):
            if not self._due or self.worker.is_busy:
                break
            self._advance()
            if self._is_paused:
                break
        self._set_timer()

    async def settle(self) -> None:
        """Returns once the jobs that are scheduled now have been run."""
        self.keep_up()
        if self._due:
            reached = asyncio.Event()
            self.schedule(_as_steps(reached.set))
            await reached.wait()

    def catch_up(self) -> None:
        """Runs all the scheduled jobs now, unless one of them is the caller. It may block."""
        if not self._due or self._is_working:
            return
        while self._due:
            if self._awaited:
                wait([self._awaited])
            self._advance()
        self._set_timer()

    async def close(self) -> None:
        try:
            await self.settle()
        finally:
            self.catch_up()

    def _advance(self) -> None:
        """Runs the first job up to its next pause, or to its end."""
        self._is_working = True
        self._is_paused = False
        self._awaited = None
        try:
            self._awaited = next(self._due[0])
            self._is_paused = True
        except StopIteration:
            self._due.popleft()
        except Exception as error:  # It must not cost the others their records.
            self._due.popleft()
            self._report(error)
        finally:
            self._is_working = False

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if not self._due:
            self._newly_due = 0
            self._small_backlog = 0
            self._large_backlog = 0
        elif self._is_paused and not self.worker.is_busy:
            self._timer = _call_later(_PAUSE_SECONDS, self.keep_up)
        else:
            self._timer = _call_later(_DELAY_SECONDS, self.keep_up)

    def _keep_up_with_streams(self) -> None:
        self._stream_timer = None
        self.schedule(self._flush_streams(list(self._streams)))
        self._streams = {}
        self.keep_up()

    def _flush_streams(self, jobs: list[Callable[[], None]]) -> Steps[None]:
        for job in jobs:
            try:
                job()
            except Exception as error:
                self._report(error)
        yield from ()

    def _report(self, error: Exception) -> None:
        self._bus.publish(Notice(f"Recording failed: {type(error).__name__}.", "error"))


def _as_steps(job: Callable[[], object]) -> Steps[None]:
    job()
    yield from ()


def _call_later(seconds: float, job: Callable[[], None]) -> asyncio.TimerHandle:
    return asyncio.get_running_loop().call_later(seconds, job)
