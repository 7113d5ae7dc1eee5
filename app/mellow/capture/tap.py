"""Lets traffic go on at once, and does the work of recording it a moment later.

So no token waits for its own parsing or masking. The work also costs less when it is done for many
exchanges in a row, as its code then stays in the processor's caches.
"""

import asyncio
from collections.abc import Callable
from time import perf_counter_ns

from mellow.capture.exchange import Exchange
from mellow.capture.response import Ending
from mellow.events.bus import Bus
from mellow.events.types import Notice, Streamed
from mellow.records import Headers

_MOMENT_SECONDS = 0.01
_MOST_NEW = 32
# In mid-stream only the live text depends on the work, and only if somebody watches.
_WATCHED_SECONDS, _UNWATCHED_SECONDS = 0.05, 0.25
_MOST_WAITING_BYTES = 16 * 2**10


class Tap:
    """Takes what an `Exchange` takes, and notes when it came."""

    def __init__(self, taps: "Taps", open_exchange: Callable[[int], Exchange]) -> None:
        self.when_answered: Callable[[], None] | None = None
        """Called if the model has said that it is done, and the exchange goes on."""
        self._taps, self._open_exchange = taps, open_exchange
        self._began = perf_counter_ns()
        self._exchange: Exchange | None = None
        self._head: tuple[int, Headers, int] | None = None
        self._chunks: list[tuple[bytes, int]] = []
        self._waiting_bytes = 0
        self._ending: tuple[Ending, str | None, int] | None = None

    def caught_up(self) -> Exchange:
        self._taps.catch_up()
        return self.opened()

    def respond(self, status: int, headers: Headers) -> None:
        self._head = status, headers, perf_counter_ns()
        self._taps.note(self)

    def feed(self, chunk: bytes) -> None:
        self._waiting_bytes += len(chunk)
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self._taps.note(self)
        elif not self._chunks:
            self._taps.note_chunks(self)
        self._chunks.append((chunk, perf_counter_ns()))

    def finish(self, ending: Ending = "closed", problem: str | None = None) -> None:
        if not self._ending:
            self._ending, self.when_answered = (ending, problem, perf_counter_ns()), None
            self._taps.note(self)

    def opened(self) -> Exchange:
        self._exchange = self._exchange or self._open_exchange(self._began)
        return self._exchange

    def hand_over(self) -> None:
        exchange = self.opened()
        if self._head:
            exchange.respond(*self._head)
        for chunk, moment in self._chunks:
            exchange.feed(chunk, moment)
        self._head, self._chunks, self._waiting_bytes = None, [], 0
        if self._ending:
            exchange.finish(*self._ending)
        elif self.when_answered and exchange.is_answered:
            self.when_answered()


class Taps:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._new: list[Tap] = []
        self._behind: dict[float, dict[Tap, None]] = {}
        """By how long each may wait."""

    def add(self, open_exchange: Callable[[int], Exchange]) -> Tap:
        """`open_exchange` is given the `perf_counter_ns` of now."""
        if len(self._new) == _MOST_NEW:
            self._work_off(self._behind[_MOMENT_SECONDS])
        self._new.append(tap := Tap(self, open_exchange))
        self.note(tap)
        return tap

    def note(self, tap: Tap, seconds: float = _MOMENT_SECONDS) -> None:
        if seconds not in self._behind:
            self._behind[seconds] = {}
            asyncio.get_running_loop().call_later(seconds, self._work_off_after, seconds)
        self._behind[seconds][tap] = None

    def note_chunks(self, tap: Tap) -> None:
        self.note(tap, _WATCHED_SECONDS if self._bus.wants(Streamed) else _UNWATCHED_SECONDS)

    def catch_up(self) -> None:
        for taps in self._behind.values():
            self._work_off(taps)

    def _work_off_after(self, seconds: float) -> None:
        self._work_off(self._behind.pop(seconds))

    def _work_off(self, taps: dict[Tap, None]) -> None:
        new, self._new, behind = self._new, [], list(taps)
        taps.clear()
        # Requests first: any response may echo a secret of theirs.
        for work in [tap.opened for tap in new] + [tap.hand_over for tap in behind]:
            try:
                work()
            except Exception as error:  # It must not cost the others their records.
                self._bus.publish(Notice(f"Recording failed: {type(error).__name__}.", "error"))
