"""The score of one tool."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from mellow.base.units import HOUR, MILLISECOND, MINUTE, SECOND
from mellow.store.read.scoring import ToolRows
from mellow.store.read.statistics import percentiles

_SHORT = [step * 10**power * MILLISECOND for power in range(4) for step in (1, 2, 5)]
_FINE = (*_SHORT, *(n * SECOND for n in (10, 20, 30)), MINUTE, 2 * MINUTE, 5 * MINUTE, HOUR)
_MIDDLING = (*(n * MILLISECOND for n in (1, 3, 10, 30, 100, 300, 1000, 3000)), *_FINE[12::2])
_COARSE = (*_FINE[:13:3], MINUTE)

NEWEST_CALLS = 200
"""Of each tool. Only these have their content read."""
_MOST_ERRORS = 100
# Errors that differ only in a number are of one sort, unless the number is a status.
_NUMBER = re.compile(r"(?<=.)(?<!\d)(?<!http )(?<!status )(?<!error )(?<!code )\d+", re.I)


class Bucket(NamedTuple):
    from_us: int
    below_us: int | None
    calls: int


@dataclass(slots=True)
class Latency:
    counts: Counter[int] = field(default_factory=Counter)
    """By duration, rounded down to three digits."""
    total_us: float = 0
    least_us: int | None = None
    most_us: int | None = None

    def note(self, rounded: int, count: int, total: float, least: int, most: int) -> None:
        self.counts[rounded] += count
        self.total_us += total
        self.least_us = least if self.least_us is None else min(self.least_us, least)
        self.most_us = max(self.most_us or 0, most)

    def plus(self, other: "Latency") -> "Latency":
        ends = (self.least_us, self.most_us, other.least_us, other.most_us)
        known = [end for end in ends if end is not None]
        counts, total = self.counts + other.counts, self.total_us + other.total_us
        return Latency(counts, total, min(known, default=None), max(known, default=None))

    @property
    def mean_us(self) -> float | None:
        return self.total_us / self.counts.total() if self.counts else None

    def percentiles(self, *percents: int) -> list[int | None]:
        return percentiles(self.counts, *percents)

    def histogram(self, most_buckets: int = len(_FINE) + 1) -> list[Bucket]:
        """From the fastest call to the slowest, on the finest round scale that fits."""
        for edges in (_FINE, _MIDDLING, _COARSE):
            if len(buckets := self._between(edges)) <= most_buckets:
                return buckets
        fast, slow = buckets[: 1 - most_buckets], buckets[1 - most_buckets :]
        return [Bucket(0, fast[-1].below_us, sum(one.calls for one in fast)), *slow]

    def _between(self, edges: tuple[int, ...]) -> list[Bucket]:
        calls: Counter[int] = Counter()
        for duration, count in self.counts.items():
            calls[bisect_right(edges, duration)] += count
        starts, ends = (0, *edges), (*edges, None)
        places = range(min(calls, default=0), max(calls, default=-1) + 1)
        return [Bucket(starts[place], ends[place], calls[place]) for place in places]


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


@dataclass(slots=True)
class ToolCounts:
    endings: Counter[str] = field(default_factory=Counter)
    """`ok`, `failed`, `denied`, `cancelled`, and `refused` for a call that could not be made."""
    inferred: int = 0
    latency: Latency = field(default_factory=Latency)
    errors: Counter[str] = field(default_factory=Counter)
    examples: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each sort of error, the seq and the text of the latest."""
    newest: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, rows: ToolRows) -> dict[str, Self]:
        tools: dict[str, Self] = defaultdict(cls)
        for name, ending, count, inferred, seqs in rows.endings:
            tools[name].endings[ending] = count
            tools[name].inferred += inferred
            tools[name].newest += seqs
        for name, rounded, count, total, least, most in rows.times:
            tools[name].latency.note(rounded, count, total, least, most)
        for name, error, count, seq in rows.errors:
            tool, sort = tools[name], _NUMBER.sub("0", error or "")
            tool.errors[sort] += count
            tool.examples[sort] = max(tool.examples.get(sort, (0, "")), (seq, error or ""))
        return tools

    def commonest_errors(self, limit: int) -> list[tuple[int, int, str]]:
        """How often each sort came, and the seq and the text of the latest."""
        return [(times, *self.examples[sort]) for sort, times in self.errors.most_common(limit)]

    def plus(self, later: "ToolCounts") -> "ToolCounts":
        errors = Counter(dict((self.errors + later.errors).most_common(_MOST_ERRORS)))
        examples = self.examples | later.examples
        return ToolCounts(
            self.endings + later.endings,
            self.inferred + later.inferred,
            self.latency.plus(later.latency),
            errors,
            {sort: examples[sort] for sort in errors},
            sorted(self.newest + later.newest)[-NEWEST_CALLS:],
        )


class Parameters(NamedTuple):
    """What the arguments of a tool's newest calls show."""

    read: int = 0
    first_tries: int = 0
    """Those that could be checked."""
    valid: int = 0
    commonest_fault: str = ""
    unoffered: int = 0
    repeats: int = 0

    @property
    def quality(self) -> float | None:
        return share(self.valid, self.first_tries)


class SelectionScore(NamedTuple):
    right: int = 0
    marked: int = 0
    judged: int = 0
    """Those that only a model has ruled on."""
    judges: tuple[str, ...] = ()

    @property
    def scored(self) -> int:
        return self.marked + self.judged

    @property
    def accuracy(self) -> float | None:
        return share(self.right, self.scored)


class ToolScore(NamedTuple):
    name: str
    counts: ToolCounts
    parameters: Parameters
    selection: SelectionScore

    @property
    def calls(self) -> int:
        return self.counts.endings.total()

    @property
    def successes(self) -> int:
        return self.counts.endings["ok"]

    @property
    def failures(self) -> int:
        return self.counts.endings["failed"] + self.counts.endings["refused"]

    @property
    def success_rate(self) -> float | None:
        return share(self.successes, self.successes + self.failures)
