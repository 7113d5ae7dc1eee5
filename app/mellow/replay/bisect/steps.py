"""Finds the step at which a run was lost, from reruns that each tell only a little.

A rerun from a step asks the model afresh there. So reruns from the step that lost the run, or from
an earlier one, pass more often than reruns from a later one. Neither rate is known. The search
keeps a probability for each step and each pair of rates, and reruns where it would learn most.
"""

from itertools import accumulate
from math import log2
from typing import Literal, NamedTuple

from mellow.analysis.evals import Count

Explanation = int | Literal["chance", "always"]
"""The index of the step that lost the run; or reruns pass alike from every step; or none passes."""

_CONFIDENCE = 0.96
_DOUBT_ALLOWED = 0.006
"""A step is blamed only once it is this unlikely that no step is to blame."""
_LEAST_RERUNS = 8

_RATES_BEFORE = (0.35, 0.55, 0.7, 0.85, 0.98)
_RATES_AFTER = (0.01, 0.06, 0.15)
_DROPS = [(high, low) for high in _RATES_BEFORE for low in _RATES_AFTER if low <= 0.3 * high]
_LEVEL_RATES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98)
_NEVER = 0.005
_PRIOR_OF_A_STEP = 0.5
_PRIOR_OF_CHANCE = 0.2
_PRIOR_OF_ALWAYS = 0.3


class _Belief(NamedTuple):
    """How likely an explanation is, and the pass rates that it expects."""

    probability: float
    before: float
    after: float


class StepSearch:
    """What the reruns so far say about where a run was lost."""

    def __init__(self, steps: int) -> None:
        self.counts = [Count(0, 0)] * steps
        """Of the reruns from each step."""
        # The last step has no later one to compare with, so it cannot be told from chance.
        suspects = steps - 1
        self._weights: dict[Explanation, list[float]] = {
            step: [_PRIOR_OF_A_STEP / suspects / len(_DROPS)] * len(_DROPS)
            for step in range(suspects)
        }
        self._weights["chance"] = [_PRIOR_OF_CHANCE / len(_LEVEL_RATES)] * len(_LEVEL_RATES)
        self._weights["always"] = [_PRIOR_OF_ALWAYS]
        self._beliefs = self._summed()

    def note(self, step: int, has_passed: bool) -> None:
        """Takes in a rerun from a step."""
        passed, runs = self.counts[step]
        self.counts[step] = Count(passed + has_passed, runs + 1)
        total = sum(map(sum, self._weights.values()))
        for explanation, weights in self._weights.items():
            is_before = not isinstance(explanation, int) or step <= explanation
            for index, (high, low) in enumerate(_rates_of(explanation)):
                rate = high if is_before else low
                weights[index] *= (rate if has_passed else 1 - rate) / total
        self._beliefs = self._summed()

    def probability(self, explanation: Explanation) -> float:
        belief = self._beliefs.get(explanation)
        return belief.probability if belief else 0.0

    @property
    def conclusion(self) -> Explanation | None:
        """The explanation that the reruns have shown, if they have shown one."""
        best = max(self._beliefs, key=self.probability)
        if self.probability(best) < _CONFIDENCE or self.total().runs < _LEAST_RERUNS:
            return None
        doubt = self.probability("chance") + self.probability("always")
        if isinstance(best, int) and doubt > _DOUBT_ALLOWED:
            return None
        return best

    def total(self, start: int = 0, end: int | None = None) -> Count:
        """Of the reruns from the steps in a range."""
        counts = self.counts[start:end]
        return Count(sum(count.passed for count in counts), sum(count.runs for count in counts))

    def suspects(self, share: float = 0.9) -> list[int]:
        """The fewest steps that hold this share of the belief that a step is to blame."""
        steps = sorted(range(len(self.counts) - 1), key=self.probability, reverse=True)
        wanted = share * sum(map(self.probability, steps))
        held = accumulate(map(self.probability, steps))
        enough = next((count for count, sum_ in enumerate(held, 1) if sum_ >= wanted), 0)
        return sorted(steps[:enough])

    def next_step(self) -> int:
        """The step from which a rerun is expected to tell most about the explanation."""
        beliefs = self._beliefs.values()
        rate = sum(one.probability * one.before for one in beliefs)
        noise = sum(one.probability * _entropy(one.before) for one in beliefs)
        gains = [_entropy(rate) - noise]
        for step in range(len(self.counts) - 1):
            probability, before, after = self._beliefs[step]
            rate += probability * (after - before)
            noise += probability * (_entropy(after) - _entropy(before))
            gains.append(_entropy(rate) - noise)
        return gains.index(max(gains))

    def _summed(self) -> dict[Explanation, _Belief]:
        total = sum(map(sum, self._weights.values()))
        beliefs = {}
        for explanation, weights in self._weights.items():
            weight = sum(weights) or 1e-300
            pairs = list(zip(weights, _rates_of(explanation), strict=True))
            before = sum(one * rates[0] for one, rates in pairs) / weight
            after = sum(one * rates[1] for one, rates in pairs) / weight
            beliefs[explanation] = _Belief(weight / total, before, after)
        return beliefs


def _rates_of(explanation: Explanation) -> list[tuple[float, float]]:
    """The pass rates, before and after the step, that an explanation allows."""
    if explanation == "chance":
        return [(rate, rate) for rate in _LEVEL_RATES]
    if explanation == "always":
        return [(_NEVER, _NEVER)]
    return _DROPS


def _entropy(rate: float) -> float:
    if not 0 < rate < 1:
        return 0.0
    return -rate * log2(rate) - (1 - rate) * log2(1 - rate)
