"""The score of one tool."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from mellow.base.units import MILLISECOND, MINUTE, SECOND
from mellow.store.read.scoring import ToolRows
from mellow.store.read.statistics import percentiles

# The edges of a histogram's buckets, on three scales.
_FINE = (
    *(n * MILLISECOND for n in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    *(n * SECOND for n in (1, 2, 5, 10, 20, 30)),
    *(n * MINUTE for n in (1, 2, 5, 60)),
)
_MEDIUM = (
    *(n * MILLISECOND for n in (1, 3, 10, 30, 100, 300)),
    *(n * SECOND for n in (1, 3, 10, 30)),
    *(n * MINUTE for n in (2, 60)),
)
_COARSE = (MILLISECOND, 10 * MILLISECOND, 100 * MILLISECOND, SECOND, 10 * SECOND, MINUTE)

NEWEST_CALLS = 200
"""How many of each tool's newest calls have their arguments read."""
_MAX_ERROR_KINDS = 100
# Errors that differ only in a number are of one kind, unless the number is a status.
_NUMBER = re.compile(r"(?<=.)(?<!\d)(?<!http )(?<!status )(?<!error )(?<!code )\d+", re.I)


class Bucket(NamedTuple):
    """One bar of a latency histogram. The last has no upper edge."""

    from_us: int
    below_us: int | None
    calls: int


@dataclass(slots=True)
class Latency:
    """The durations of a tool's calls."""

    counts: Counter[int] = field(default_factory=Counter)
    """By duration, rounded down to three digits."""
    total_us: float = 0
    min_us: int | None = None
    max_us: int | None = None

    def add(self, rounded: int, count: int, total: float, min_us: int, max_us: int) -> None:
        """Counts a group of calls whose durations round to the same value."""
        self.counts[rounded] += count
        self.total_us += total
        if self.min_us is None or min_us < self.min_us:
            self.min_us = min_us
        self.max_us = max(self.max_us or 0, max_us)

    def plus(self, other: "Latency") -> "Latency":
        ends = (self.min_us, self.max_us, other.min_us, other.max_us)
        known = [end for end in ends if end is not None]
        counts = self.counts + other.counts
        total = self.total_us + other.total_us
        return Latency(counts, total, min(known, default=None), max(known, default=None))

    @property
    def mean_us(self) -> float | None:
        if not self.counts:
            return None
        return self.total_us / self.counts.total()

    def percentiles(self, *percents: int) -> list[int | None]:
        return percentiles(self.counts, *percents)

    def histogram(self, max_buckets: int = len(_FINE) + 1) -> list[Bucket]:
        """Buckets from the fastest call to the slowest, on the finest scale that fits."""
        for edges in (_FINE, _MEDIUM, _COARSE):
            buckets = self._buckets(edges)
            if len(buckets) <= max_buckets:
                return buckets
        # Even the coarsest has too many, so the fastest share one.
        fast = buckets[: 1 - max_buckets]
        slow = buckets[1 - max_buckets :]
        return [Bucket(0, fast[-1].below_us, sum(one.calls for one in fast)), *slow]

    def _buckets(self, edges: tuple[int, ...]) -> list[Bucket]:
        calls: Counter[int] = Counter()
        for duration, count in self.counts.items():
            calls[bisect_right(edges, duration)] += count
        starts = (0, *edges)
        ends = (*edges, None)
        indexes = range(min(calls, default=0), max(calls, default=-1) + 1)
        return [Bucket(starts[index], ends[index], calls[index]) for index in indexes]


def share(part: float, whole: float) -> float | None:
    """`part` as a fraction of `whole`, or None if that is zero."""
    return part / whole if whole else None


@dataclass(slots=True)
class ToolCounts:
    """What one tool's records add up to."""

    endings: Counter[str] = field(default_factory=Counter)
    """`ok`, `failed`, `denied`, `cancelled`, and `refused` for a call that could not be made."""
    inferred: int = 0
    latency: Latency = field(default_factory=Latency)
    errors: Counter[str] = field(default_factory=Counter)
    examples: dict[str, tuple[int, str]] = field(default_factory=dict)
    """For each kind of error, the seq and the text of the latest."""
    newest: list[int] = field(default_factory=list)
    """The seqs of the newest calls."""

    @classmethod
    def of(cls, rows: ToolRows) -> dict[str, Self]:
        """The counts of each tool in the rows, by its name."""
        tools: dict[str, Self] = defaultdict(cls)
        for name, ending, count, inferred, seqs in rows.endings:
            tools[name].endings[ending] = count
            tools[name].inferred += inferred
            tools[name].newest += seqs
        for name, rounded, count, total, min_us, max_us in rows.times:
            tools[name].latency.add(rounded, count, total, min_us, max_us)
        for name, error, count, seq in rows.errors:
            tool = tools[name]
            kind = _NUMBER.sub("0", error or "")
            tool.errors[kind] += count
            tool.examples[kind] = max(tool.examples.get(kind, (0, "")), (seq, error or ""))
        return tools

    def commonest_errors(self, limit: int) -> list[tuple[int, int, str]]:
        """How often each kind came, and the seq and the text of the latest."""
        return [(times, *self.examples[kind]) for kind, times in self.errors.most_common(limit)]

    def plus(self, later: "ToolCounts") -> "ToolCounts":
        errors = Counter(dict((self.errors + later.errors).most_common(_MAX_ERROR_KINDS)))
        examples = self.examples | later.examples
        return ToolCounts(
            self.endings + later.endings,
            self.inferred + later.inferred,
            self.latency.plus(later.latency),
            errors,
            {kind: examples[kind] for kind in errors},
            sorted(self.newest + later.newest)[-NEWEST_CALLS:],
        )


class Parameters(NamedTuple):
    """What the arguments of a tool's newest calls show."""

    read: int = 0
    """How many calls were read."""
    first_tries: int = 0
    """The first tries whose arguments could be checked."""
    valid: int = 0
    commonest_fault: str = ""
    unoffered: int = 0
    """Calls that were made when the tool was not on offer."""
    repeats: int = 0
    """Calls that repeated an earlier one of their trace."""

    @property
    def quality(self) -> float | None:
        return share(self.valid, self.first_tries)


class SelectionScore(NamedTuple):
    """How often the tool was the right one to call."""

    right: int = 0
    marked: int = 0
    """Calls that the user has rated."""
    judged: int = 0
    """Calls that only a model has rated."""
    judges: tuple[str, ...] = ()

    @property
    def scored(self) -> int:
        return self.marked + self.judged

    @property
    def accuracy(self) -> float | None:
        return share(self.right, self.scored)


class ToolScore(NamedTuple):
    """All that is scored of one tool."""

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
