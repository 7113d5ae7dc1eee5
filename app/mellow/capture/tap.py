"""Lets traffic go on at once, and does the work of recording it a moment later.

So no token waits for parsing or masking. The work also costs a third less when it is done for many
exchanges in a row, as its code then stays in the processor's caches.
"""

import asyncio
from collections.abc import Callable
from time import perf_counter_ns

from mellow.capture.exchange import Exchange
from mellow.capture.response import Ending
from mellow.records import Headers

_MOMENT_SECONDS = 0.01
_MOST_NEW = 32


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
        self._ending: tuple[Ending, str | None, int] | None = None

    def caught_up(self) -> Exchange:
        self._taps.catch_up()
        return self.opened()

    def respond(self, status: int, headers: Headers) -> None:
        self._head = status, headers, perf_counter_ns()
        self._taps.note(self)

    def feed(self, chunk: bytes) -> None:
        self._chunks.append((chunk, perf_counter_ns()))
        self._taps.note(self)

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
        self._head, self._chunks = None, []
        if self._ending:
            exchange.finish(*self._ending)
        elif self.when_answered and exchange.is_answered:
            self.when_answered()


class Taps:
    def __init__(self) -> None:
        self._new: list[Tap] = []
        self._behind: dict[Tap, None] = {}
        self._timer: asyncio.TimerHandle | None = None

    def add(self, open_exchange: Callable[[int], Exchange]) -> Tap:
        """`open_exchange` is given the `perf_counter_ns` of now."""
        if len(self._new) == _MOST_NEW:
            self.catch_up()
        self._new.append(tap := Tap(self, open_exchange))
        self.note(tap)
        return tap

    def note(self, tap: Tap) -> None:
        self._behind[tap] = None
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_MOMENT_SECONDS, self.catch_up)

    def catch_up(self) -> None:
        if self._timer:
            self._timer.cancel()
        new, behind = self._new, self._behind
        self._new, self._behind, self._timer = [], {}, None
        # Requests first: any response may echo a secret of theirs.
        for tap in new:
            tap.opened()
        for tap in behind:
            tap.hand_over()
