"""Lets traffic go on at once, and does the work of recording it a moment later.

So no token waits for its own parsing or masking. The work also costs less when it is done for many
exchanges in a row, as its code then stays in the processor's caches.
"""

import asyncio
from collections.abc import Callable, Iterable
from time import perf_counter_ns

from mellow.base.records import Headers
from mellow.capture.events.bus import Bus
from mellow.capture.events.types import Notice, Streamed
from mellow.capture.exchange import Exchange
from mellow.capture.response import Ending

_MOMENT_SECONDS = 0.01
_MOST_DUE = 64
# In mid-stream only the live text depends on the work, and only if somebody watches.
_WATCHED_SECONDS, _UNWATCHED_SECONDS = 0.05, 0.25
_MOST_WAITING_BYTES = 16 * 2**10

_Work = Callable[[], object]


class Tap:
    """Takes what an `Exchange` takes, and notes when it came."""

    def __init__(self, taps: "Taps", open_exchange: Callable[[int], Exchange]) -> None:
        self._taps, self._open_exchange = taps, open_exchange
        self._began = perf_counter_ns()
        self._exchange: Exchange | None = None
        self._head: tuple[int, Headers, int] | None = None
        self._chunks: list[tuple[bytes, int]] = []
        self._waiting_bytes = 0
        self._ending: tuple[Ending, str | None, int] | None = None
        taps.soon(self._opened)

    def caught_up(self) -> Exchange:
        self._taps.catch_up()
        self._hand_over()
        return self._opened()

    def respond(self, status: int, headers: Headers) -> None:
        self._head = status, headers, perf_counter_ns()

    def feed(self, chunk: bytes) -> None:
        if not self._chunks:
            self._taps.in_a_while(self._hand_over)
        self._chunks.append((chunk, perf_counter_ns()))
        self._waiting_bytes += len(chunk)
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self._waiting_bytes = 0
            self._taps.soon(self._hand_over)

    def finish(self, ending: Ending = "closed", problem: str | None = None) -> None:
        if not self._ending:
            self._ending = ending, problem, perf_counter_ns()
            self._taps.soon(self._end)

    def _opened(self) -> Exchange:
        self._exchange = self._exchange or self._open_exchange(self._began)
        return self._exchange

    def _hand_over(self) -> None:
        exchange = self._opened()
        if self._head:
            exchange.respond(*self._head)
        for chunk, moment in self._chunks:
            exchange.feed(chunk, moment)
        self._head, self._chunks, self._waiting_bytes = None, [], 0

    def _end(self) -> None:
        self._taps.drop(self._hand_over)
        self._hand_over()
        self._opened().finish(*self._ending or ())


class Taps:
    """Exchanges open and end in the order that they did: each may teach the masker a secret."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._due: list[_Work] = []
        self._streams: dict[_Work, None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._stream_timer: asyncio.TimerHandle | None = None
        self._is_working = False

    def soon(self, work: _Work) -> None:
        if len(self._due) >= _MOST_DUE:
            self.catch_up()
        self._due.append(work)
        self._timer = self._timer or _after(_MOMENT_SECONDS, self.catch_up)

    def in_a_while(self, work: _Work) -> None:
        self._streams[work] = None
        if self._stream_timer is None:
            seconds = _WATCHED_SECONDS if self._bus.wants(Streamed) else _UNWATCHED_SECONDS
            self._stream_timer = _after(seconds, self._catch_up_with_streams)

    def drop(self, work: _Work) -> None:
        self._streams.pop(work, None)

    def catch_up(self) -> None:
        if self._timer and not self._is_working:
            self._timer.cancel()
            due, self._due, self._timer = self._due, [], None
            self._do(due)

    def _catch_up_with_streams(self) -> None:
        self.catch_up()
        streams, self._streams, self._stream_timer = self._streams, {}, None
        self._do(streams)

    def _do(self, works: Iterable[_Work]) -> None:
        self._is_working = True
        for work in works:
            try:
                work()
            except Exception as error:  # It must not cost the others their records.
                self._bus.publish(Notice(f"Recording failed: {type(error).__name__}.", "error"))
        self._is_working = False


def _after(seconds: float, work: _Work) -> asyncio.TimerHandle:
    return asyncio.get_running_loop().call_later(seconds, work)
