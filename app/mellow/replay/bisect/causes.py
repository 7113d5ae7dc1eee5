"""Finds what makes a run fail every time, by taking parts of its prompts away.

It looks for any group of parts without which the run passes, and halves that until the rest is
needed. A removal can also fail because it takes away something that the run needs, so a group that
fails is split and tried again.
"""

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from math import ceil, log

from mellow.analysis.evals import Count, p_value

Removal = frozenset[int]
"""The parts that are taken away, by their numbers."""

_NOTHING: Removal = frozenset()
_FEW_PARTS = 16
_HALVINGS = 3
_LEAST_TO_CONFIRM = 4
_MOST_TO_CONFIRM = 16
_SIGNIFICANCE = 0.01
"""Lower than usual, since many removals are tried and one could pass by chance."""
_MISS_RATE = 0.03


class CauseSearch:
    """The search, and what it has shown so far. It may be stopped at any rerun."""

    def __init__(self, passes: Callable[[Removal], Awaitable[bool]], unchanged: Count) -> None:
        """`passes` makes one rerun. `unchanged` counts the reruns with nothing taken away."""
        self.counts: defaultdict[Removal, Count] = defaultdict(lambda: Count(0, 0))
        self.counts[_NOTHING] = unchanged
        self.fixes: list[Removal] = []
        """The smallest removals that let the run pass. Parts of two cause it only together."""
        self.narrowed_to: Removal = _NOTHING
        """A removal that lets it pass, and may not be the smallest yet."""
        self._passes = passes

    async def run(self, groups: Sequence[Sequence[int]], partners: Sequence[int]) -> None:
        """Searches the groups, and then `partners` for what the first cause needs beside it."""
        waiting = deque(list(group) for group in groups if group)
        kinds = len(waiting)
        is_small = sum(map(len, groups)) <= _FEW_PARTS
        while waiting and not self.fixes:
            group = waiting.popleft()
            # A group that fails by chance gets another try in its halves.
            tries = 2 if is_small or kinds > 0 else 1
            kinds -= 1
            if not await self._finds_a_fix_in(group, tries):
                waiting += _halves(group)
        if self.fixes:
            await self._find_partners(partners)

    async def _finds_a_fix_in(self, group: Sequence[int], tries: int) -> bool:
        whole = frozenset(group)
        if not await self._first_to_pass([whole], tries) or not await self._is_confirmed(whole):
            return False
        for _ in range(_HALVINGS):
            self.narrowed_to = whole
            smallest = await self._without_spare_parts(await self._needed(group, _NOTHING))
            if await self._is_confirmed(smallest):
                self.fixes.append(smallest)
                break
            # A pass by chance led the halving astray, so each group that passed once is tried anew.
            for removal, count in list(self.counts.items()):
                if smallest < removal < whole and count.passed == 1:
                    del self.counts[removal]
        self.narrowed_to = _NOTHING
        return smallest in self.fixes

    async def _without_spare_parts(self, removal: Removal) -> Removal:
        """A half that failed by chance leaves a part in the removal that need not go."""
        while len(removal) > 1:
            smaller = [removal - {part} for part in sorted(removal)]
            passing = await self._first_to_pass(smaller, self._tries + 2)
            if not passing:
                break
            removal = passing
        return removal

    async def _needed(self, group: Sequence[int], gone: Removal) -> Removal:
        """The parts of a group that must go as well as `gone`. Without all of them it passes."""
        if len(group) == 1:
            return frozenset(group)
        first, second = _halves(group)
        passing = await self._first_to_pass([gone.union(first), gone.union(second)], self._tries)
        if passing:
            self.narrowed_to = passing
            return await self._needed(first if first[0] in passing else second, gone)
        in_first = await self._needed(first, gone.union(second))
        return in_first | await self._needed(second, gone | in_first)

    async def _find_partners(self, parts: Sequence[int]) -> None:
        others = [part for part in parts if part not in self.fixes[0]]
        spare = await self._spare_among(others)
        while spare and await self._finds_a_fix_in(spare, self._tries + 1):
            spare = [part for part in spare if part not in self.fixes[-1]]

    async def _spare_among(self, parts: Sequence[int]) -> list[int]:
        """The parts that the run can pass without, once the cause is gone."""
        is_single = len(parts) == 1
        if not parts or await self._first_to_pass([self.fixes[0].union(parts)], 1 + is_single):
            return list(parts)
        return [part for half in _halves(parts) for part in await self._spare_among(half)]

    async def _first_to_pass(self, removals: Sequence[Removal], most: int) -> Removal | None:
        """Tries each in turn, until one passes or all have failed `most` times."""
        for tries in range(1, most + 1):
            for removal in removals:
                if self.counts[removal].runs < tries:
                    await self._rerun(removal)
                if self._seems_to_pass(removal):
                    return removal
        return None

    def _seems_to_pass(self, removal: Removal) -> bool:
        passed, runs = self.counts[removal]
        return passed > 0 and passed * 6 >= runs

    async def _is_confirmed(self, removal: Removal) -> bool:
        """Whether it passes clearly more often than the unchanged run."""
        while self.counts[removal].runs < _MOST_TO_CONFIRM:
            count = self.counts[removal]
            unchanged = self.counts[_NOTHING]
            is_clear = p_value([(unchanged, count)]) <= _SIGNIFICANCE and self._passes_more(count)
            if count.runs >= _LEAST_TO_CONFIRM and is_clear:
                return True
            if count.runs >= _LEAST_TO_CONFIRM and not self._seems_to_pass(removal):
                return False
            await self._rerun(_NOTHING if unchanged.runs < 2 * count.runs else removal)
        return False

    @property
    def _tries(self) -> int:
        """How many failures show that a removal is no fix, given how often a fix passes."""
        counts = [count for one, count in self.counts.items() if one and self._seems_to_pass(one)]
        rate = (sum(one.passed for one in counts) + 1) / (sum(one.runs for one in counts) + 2)
        return ceil(log(_MISS_RATE) / log(1 - rate))

    def _passes_more(self, count: Count) -> bool:
        return (count.share or 0) > (self.counts[_NOTHING].share or 0)

    async def _rerun(self, removal: Removal) -> None:
        has_passed = await self._passes(removal)
        passed, runs = self.counts[removal]
        self.counts[removal] = Count(passed + has_passed, runs + 1)


def _halves(group: Sequence[int]) -> list[list[int]]:
    if len(group) < 2:
        return []
    middle = len(group) // 2
    return [list(group[:middle]), list(group[middle:])]
