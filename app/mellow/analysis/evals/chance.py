"""How much of a difference in pass rates could be chance."""

from collections.abc import Iterable
from math import comb, sqrt
from typing import NamedTuple

SIGNIFICANCE = 0.05
_Z = 1.96


class Count(NamedTuple):
    """How many of some runs passed."""

    passed: int
    runs: int

    @property
    def share(self) -> float | None:
        return self.passed / self.runs if self.runs else None


def interval(passed: int, runs: int) -> tuple[float, float]:
    """The range in which the true pass rate lies, with 95% confidence (Wilson's)."""
    if not runs:
        return 0.0, 1.0
    middle = passed + _Z**2 / 2
    margin = _Z * sqrt(passed * (runs - passed) / runs + _Z**2 / 4)
    size = runs + _Z**2
    return max(0.0, (middle - margin) / size), min(1.0, (middle + margin) / size)


def p_value(cases: Iterable[tuple[Count, Count]]) -> float:
    """How often chance alone would move the passes this far, in either direction.

    Each case gives its counts before and after. If the change does nothing, any of a case's runs
    could as well have been the later ones. That is Fisher's exact test for one case, and the sign
    test for one run of each.
    """
    # Indexed by the number of later runs that pass, counted from the fewest that could.
    chances = [1.0]
    seen = 0
    for before, after in cases:
        passed = before.passed + after.passed
        failed = before.runs + after.runs - passed
        fewest = max(0, after.runs - failed)
        ways = comb(passed + failed, after.runs)
        own = [
            comb(passed, count) * comb(failed, after.runs - count) / ways
            for count in range(fewest, min(passed, after.runs) + 1)
        ]
        seen += after.passed - fewest
        chances = _chances_of_sum(chances, own)
    return min(1.0, 2 * min(sum(chances[: seen + 1]), sum(chances[seen:])))


def _chances_of_sum(first: list[float], second: list[float]) -> list[float]:
    if len(second) == 1:
        return first
    sums = [0.0] * (len(first) + len(second) - 1)
    for one, chance in enumerate(first):
        for other, other_chance in enumerate(second):
            sums[one + other] += chance * other_chance
    return sums
