"""Lines up two sequences, and decides which item of one became which item of the other."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

_STEPS = 2_000_000
_MOST_EDITS = 200
_STEPS_A_PATH = 4

Items = Sequence[Hashable]
_Run = tuple[int, int, int]
"""Where equal items start on each side, and how many they are."""


_FIELDS_TRIED = 8
_ITEMS_SAMPLED = 1000


class Effort:
    """The work that one comparison may still do. Counted, not timed, so that results repeat."""

    def __init__(self, steps: int = _STEPS) -> None:
        self._left = steps

    def spend(self, steps: int) -> bool:
        if steps > self._left:
            return False
        self._left -= steps
        return True


class Gap(NamedTuple):
    """The indexes, on each side, of a stretch that differs. Between gaps the sides are equal."""

    before: range
    after: range


def align(before: Items, after: Items, effort: Effort) -> list[Gap]:
    gaps = []
    waiting = [Gap(range(len(before)), range(len(after)))]
    while waiting:
        gap = _trimmed(before, after, waiting.pop())
        old, new = (
            before[gap.before.start : gap.before.stop],
            after[gap.after.start : gap.after.stop],
        )
        if runs := _common_runs(old, new, effort):
            waiting += reversed(list(_around(runs, gap)))
        elif old or new:
            gaps.append(gap)
    return gaps


def _trimmed(before: Items, after: Items, gap: Gap) -> Gap:
    i, i_end, j, j_end = gap.before.start, gap.before.stop, gap.after.start, gap.after.stop
    while i < i_end and j < j_end and before[i] == after[j]:
        i, j = i + 1, j + 1
    while i < i_end and j < j_end and before[i_end - 1] == after[j_end - 1]:
        i_end, j_end = i_end - 1, j_end - 1
    return Gap(range(i, i_end), range(j, j_end))


def _around(runs: list[_Run], gap: Gap) -> Iterator[Gap]:
    ends = [(0, 0, 0), *runs, (len(gap.before), len(gap.after), 0)]
    for (i, j, size), (next_i, next_j, _) in pairwise(ends):
        if next_i > i + size or next_j > j + size:
            yield Gap(gap.before[i + size : next_i], gap.after[j + size : next_j])


def _common_runs(old: Items, new: Items, effort: Effort) -> list[_Run]:
    if not old or not new or not effort.spend(len(old) + len(new)) or set(old).isdisjoint(new):
        return []
    return _fewest_edits(old, new, effort) or _anchors(old, new)


def _fewest_edits(old: Items, new: Items, effort: Effort) -> list[_Run]:
    """Myers's search, given up past a number of edits. Each path carries its runs as a chain."""
    old_size, new_size = len(old), len(new)
    furthest: dict[int, tuple[int, _Chain]] = {1: (0, None)}
    unreached: tuple[int, _Chain] = (-2, None)
    for edits in range(_MOST_EDITS):
        steps = 0
        for diagonal in range(-edits, edits + 1, 2):
            down, right = (
                furthest.get(diagonal + 1, unreached),
                furthest.get(diagonal - 1, unreached),
            )
            start, chain = down if down[0] > right[0] else (right[0] + 1, right[1])
            i, j = start, start - diagonal
            while i < old_size and j < new_size and old[i] == new[j]:
                i, j = i + 1, j + 1
            if i > start:
                chain = _Link((start, start - diagonal, i - start), chain)
            if i >= old_size and j >= new_size:
                return _unchained(chain)
            furthest[diagonal] = i, chain
            steps += _STEPS_A_PATH + i - start
        if not effort.spend(steps):
            break
    return []


def _anchors(old: Items, new: Items) -> list[_Run]:
    """The longest chain, in order on both sides, of items that each side holds once."""
    old_counts, new_counts = Counter(old), Counter(new)
    places = {item: j for j, item in enumerate(new) if new_counts[item] == 1}
    ends: list[int] = []
    chains: list[_Chain] = [None]
    for i, item in enumerate(old):
        if item in places and old_counts[item] == 1:
            j = places[item]
            length = bisect_left(ends, j)
            ends[length : length + 1] = [j]
            chains[length + 1 : length + 2] = [_Link((i, j, 1), chains[length])]
    return _unchained(chains[-1])


class _Link(NamedTuple):
    run: _Run
    earlier: "_Chain"


_Chain = _Link | None


def _unchained(chain: _Chain) -> list[_Run]:
    runs = []
    while chain:
        run, chain = chain
        runs.append(run)
    return runs[::-1]


def differing_stretches(
    before: Sequence[Any], after: Sequence[Any], effort: Effort
) -> Iterator[Gap]:
    """Within each stretch, items correspond by position."""
    for gap in align(list(map(repr, before)), list(map(repr, after)), effort):
        old = before[gap.before.start : gap.before.stop]
        new = after[gap.after.start : gap.after.stop]
        field = _naming_field(old, new)
        if field is None:
            yield gap
            continue
        i = j = 0
        for removed, added in align(_values(old, field), _values(new, field), effort):
            yield Gap(gap.before[i : removed.start], gap.after[j : added.start])
            i, j = removed.stop, added.stop
            yield Gap(gap.before[removed.start : i], gap.after[added.start : j])
        yield Gap(gap.before[i:], gap.after[j:])


def pairs(
    stretch: Gap, correspond: Callable[[int, int], bool] = lambda i, j: True
) -> Iterator[tuple[int | None, int | None]]:
    """The two indexes of each item, with None on the side that lacks it."""
    paired = list(takewhile(lambda pair: correspond(*pair), zip(*stretch, strict=False)))
    yield from paired
    yield from ((i, None) for i in stretch.before[len(paired) :])
    yield from ((None, j) for j in stretch.after[len(paired) :])


def _naming_field(old: Sequence[Any], new: Sequence[Any]) -> str | None:
    """The field, such as a SKU, by which most changed objects can still be recognised."""
    if not old or not new or len(old) == len(new) == 1 or not isinstance(old[0], dict):
        return None
    old, new = old[:_ITEMS_SAMPLED], new[:_ITEMS_SAMPLED]
    shared = {
        field: len(set(_values(old, field)) & set(_values(new, field)))
        for field in list(old[0])[:_FIELDS_TRIED]
    }
    best: str | None = max(shared, key=shared.__getitem__, default=None)
    if best is None:
        return None
    # With nothing inserted, a count or a flag that happens to recur must not shift the items.
    needed = len(old) // 2 + 1 if len(old) == len(new) else 1
    return best if shared[best] >= needed else None


def _values(items: Sequence[Any], field: str) -> list[str]:
    return [repr(item.get(field) if isinstance(item, dict) else item) for item in items]
