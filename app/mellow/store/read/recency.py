"""Finds the latest records, even when some have start times from a clock that ran fast.

A span's start comes from its sender's clock, and this machine's own clock may have been set back.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

from mellow.base.records import Record
from mellow.base.units import now

T = TypeVar("T")

# The start of the first record that was appended after all those that are dated in the future.
_FIRST_AFTER_THE_FUTURE = """SELECT started_us FROM records WHERE seq > (
    SELECT max(seq) FROM records INDEXED BY records_by_start WHERE started_us > ?
) ORDER BY seq LIMIT 1"""
_GROWTH = 8


class Recency(NamedTuple):
    """Ranks records by when they can really have started."""

    now_us: int
    set_back_us: int
    """The start to assume for records that this machine's own clock dated in the future."""

    @classmethod
    async def of(cls, query: Callable[..., Awaitable[list[Any]]]) -> Self:
        moment = now()
        found = await query(_FIRST_AFTER_THE_FUTURE, moment)
        return cls(moment, found[0][0] - 1 if found else moment)

    def corrected_start(self, started_us: int, recorded_us: int | None) -> int:
        """Returns the corrected start time: nothing can start after it was recorded."""
        if recorded_us is None:
            return min(started_us, self.now_us)
        moment = min(started_us, recorded_us)
        return self.set_back_us if moment > self.now_us else moment

    def rank(self, record: Record) -> tuple[int, int]:
        """A sort key, by which the latest record is the greatest."""
        return self.corrected_start(record.started_us, record.recorded_us), record.started_us


async def latest(
    by_start: Callable[[int], Awaitable[Sequence[T]]],
    rank: Callable[[T], tuple[int, int]],
    limit: int,
) -> list[T]:
    """Returns the `limit` items of highest rank. A rank is a corrected start, then the stated one.

    `by_start` gives a number of items by stated start, the latest first. An index has that order,
    and a corrected start is never later, so one small query is usually enough.
    """
    count = limit
    while True:
        found = await by_start(count)
        best = sorted(found, key=rank, reverse=True)[:limit]
        if not best or len(found) < count:
            return best
        corrected_us, _ = rank(best[-1])
        _, earliest_stated_us = rank(found[-1])
        if corrected_us >= earliest_stated_us:
            return best
        count *= _GROWTH
