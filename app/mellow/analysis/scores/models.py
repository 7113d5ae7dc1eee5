"""The score of one model, in all and over time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import orjson

from mellow.analysis.scores.tools import share
from mellow.base.units import SECOND
from mellow.store.read.scoring import BIN_WIDTHS, MOST_BINS, ModelRows, Sums

MEASURES: dict[str, Callable[[Sums], float | None]] = {
    "latency": lambda sums: share(sums.duration_us, sums.timed),
    "first_token": lambda sums: share(sums.first_token_us, sums.streamed),
    "speed": lambda sums: share(sums.written_tokens * SECOND, sums.writing_us),
    "cache_use": lambda sums: share(sums.cached_tokens, sums.cacheable_tokens),
    "cost": lambda sums: sums.cost if sums.priced else None,
    "errors": lambda sums: share(sums.failures, sums.calls),
}


class TimeSeries(NamedTuple):
    """A model's sums in each of a row of equal periods."""

    start_us: int
    step_us: int
    steps: list[Sums]


@dataclass(slots=True)
class ModelCounts:
    """One model's calls: their sums in bins of time, and their durations."""

    bin_width: int = BIN_WIDTHS[0]
    bins: dict[int, Sums] = field(default_factory=dict)
    """By their start."""
    latencies: Counter[int] = field(default_factory=Counter)
    """How many calls took each duration."""
    first_tokens: Counter[int] = field(default_factory=Counter)

    @classmethod
    def of(cls, rows: ModelRows) -> dict[str, Self]:
        """The counts of each model in the rows, by its provider and name as a JSON list."""
        models: dict[str, Self] = defaultdict(cls)
        for name, width, start, *sums in rows.bins:
            models[name].bin_width = width
            models[name].bins[start - start % width] = Sums(*sums)
        for name, duration, count in rows.latencies:
            models[name].latencies[duration] = count
        for name, duration, count in rows.first_tokens:
            models[name].first_tokens[duration] = count
        return models

    def plus(self, later: "ModelCounts") -> "ModelCounts":
        """The two added up, in wider bins if there would be too many."""
        bins = [*self.bins.items(), *later.bins.items()]
        period = max(bins)[0] - min(bins)[0]
        fitting = next((w for w in BIN_WIDTHS if w * MOST_BINS > period), BIN_WIDTHS[-1])
        width = max(self.bin_width, later.bin_width, fitting)
        return ModelCounts(
            width,
            _merged((start - start % width, sums) for start, sums in bins),
            self.latencies + later.latencies,
            self.first_tokens + later.first_tokens,
        )


class ModelScore(NamedTuple):
    """One model's counts, and their total."""

    provider: str | None
    model: str
    counts: ModelCounts
    sums: Sums

    @classmethod
    def of(cls, key: str, counts: ModelCounts) -> Self:
        provider, model = orjson.loads(key)
        return cls(provider, model, counts, _total(counts.bins.values()))

    @property
    def name(self) -> str:
        if self.provider:
            return f"{self.provider}/{self.model}"
        return self.model

    @property
    def calls(self) -> int:
        return int(self.sums.calls)

    def measure(self, name: str) -> float | None:
        return MEASURES[name](self.sums)

    def timeline(self, max_steps: int) -> TimeSeries:
        """The sums in at most `max_steps` equal periods, from the first call to the last."""
        bins = self.counts.bins
        width = self.counts.bin_width
        first = min(bins)
        last = max(bins)
        step = width * ((last - first) // width // max_steps + 1)
        steps = _merged(((start - first) // step, sums) for start, sums in bins.items())
        return TimeSeries(first, step, [steps.get(n, Sums()) for n in range(max(steps) + 1)])


def _merged(keyed: Iterable[tuple[int, Sums]]) -> dict[int, Sums]:
    """Adds up the sums that have the same key."""
    merged: dict[int, Sums] = {}
    for key, sums in keyed:
        if key in merged:
            merged[key] = _total([merged[key], sums])
        else:
            merged[key] = sums
    return merged


def _total(sums: Iterable[Sums]) -> Sums:
    return Sums(*map(sum, zip(*sums, strict=True)))
