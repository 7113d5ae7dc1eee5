"""Lines up two sequences, and decides which item of one became which item of the other."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

_DEFAULT_STEPS = 2_000_000
_CELLS_PER_STEP = 1000
_MAX_CELLS = 2**28
"""Aligning two sequences in full takes a bit of memory for each pair of items: 32 MB here."""
_MAX_BAND_CELLS = 2**29
"""Longer sequences are aligned if their length times their edits is no more than this."""
_FIELDS_TRIED = 8
_ITEMS_SAMPLED = 1000


class Effort:
    """The work that one comparison may still do. Counted, not timed, so that results repeat."""

    def __init__(self, steps: int = _DEFAULT_STEPS) -> None:
        self._left = steps

    def spend(self, steps: int) -> bool:
        """Takes the steps and returns True, or returns False if not so many are left."""
        if steps > self._left:
            return False
        self._left -= steps
        return True


class Gap(NamedTuple):
    """The indexes, on each side, of a stretch that differs. Between gaps the sides are equal."""

    before: range
    after: range


def align(before: Sequence[Hashable], after: Sequence[Hashable], effort: Effort) -> list[Gap]:
    """The stretches that differ, in order. Where finding them costs too much, they are one."""
    whole = _without_equal_ends(before, after)
    gaps = []
    next_i = whole.before.start
    next_j = whole.after.start
    end = whole.before.stop, whole.after.stop
    for i, j in [*_equal_pairs(before, after, whole, effort), end]:
        if i > next_i or j > next_j:
            gaps.append(Gap(range(next_i, i), range(next_j, j)))
        next_i = i + 1
        next_j = j + 1
    return gaps


def _without_equal_ends(before: Sequence[Hashable], after: Sequence[Hashable]) -> Gap:
    i = j = 0
    i_end = len(before)
    j_end = len(after)
    while i < i_end and j < j_end and before[i] == after[j]:
        i += 1
        j += 1
    while i < i_end and j < j_end and before[i_end - 1] == after[j_end - 1]:
        i_end -= 1
        j_end -= 1
    return Gap(range(i, i_end), range(j, j_end))


def _equal_pairs(
    before: Sequence[Hashable], after: Sequence[Hashable], gap: Gap, effort: Effort
) -> Iterator[tuple[int, int]]:
    """The two indexes of each item that the sides have in common within the gap."""
    if not gap.before or not gap.after or not effort.spend(len(gap.before) + len(gap.after)):
        return
    # An item that only one side has cannot match. Without those, long texts are often the same.
    shared = {before[i] for i in gap.before} & {after[j] for j in gap.after}
    old_indexes = [i for i in gap.before if before[i] in shared]
    new_indexes = [j for j in gap.after if after[j] in shared]
    # rapidfuzz compares items by their hashes, so each gets a number of its own.
    numbers = {item: number for number, item in enumerate(shared)}
    old = [numbers[before[i]] for i in old_indexes]
    new = [numbers[after[j]] for j in new_indexes]
    for i, j, size in _matching_blocks(old, new, effort):
        yield from zip(old_indexes[i : i + size], new_indexes[j : j + size], strict=True)


def _matching_blocks(old: list[int], new: list[int], effort: Effort) -> list[tuple[int, int, int]]:
    """Where each run of equal items starts on each side, and its length."""
    from rapidfuzz.distance import Indel, Levenshtein  # Slow to import, and only a diff needs it.

    cells = len(old) * len(new)
    if cells <= _MAX_CELLS and effort.spend(cells // _CELLS_PER_STEP):
        edits = Indel.editops(old, new)
    elif effort.spend(_MAX_BAND_CELLS // _CELLS_PER_STEP):
        # Levenshtein can search just a band of the table, which is enough if edits are few.
        max_edits = _MAX_BAND_CELLS // max(len(old), len(new))
        distance = Levenshtein.distance(old, new, score_cutoff=max_edits, score_hint=0)
        if distance > max_edits:
            return []
        edits = Levenshtein.editops(old, new, score_hint=distance)
    else:
        return []
    return [(block.a, block.b, block.size) for block in edits.as_matching_blocks()]


def differing_stretches(
    before: Sequence[Any], after: Sequence[Any], effort: Effort
) -> Iterator[Gap]:
    """Where two lists of JSON values differ. Within each stretch, items correspond by position."""
    for gap in align(list(map(repr, before)), list(map(repr, after)), effort):
        old = before[gap.before.start : gap.before.stop]
        new = after[gap.after.start : gap.after.stop]
        field = _identifying_field(old, new)
        if field is None:
            yield gap
            continue
        i = j = 0
        for removed, added in align(_values(old, field), _values(new, field), effort):
            yield Gap(gap.before[i : removed.start], gap.after[j : added.start])
            i = removed.stop
            j = added.stop
            yield Gap(gap.before[removed.start : i], gap.after[added.start : j])
        yield Gap(gap.before[i:], gap.after[j:])


def pairs(
    stretch: Gap, correspond: Callable[[int, int], bool] = lambda i, j: True
) -> Iterator[tuple[int | None, int | None]]:
    """The two indexes of each item in a stretch, with None on the side that lacks it.

    Items are paired by position for as long as they `correspond`.
    """
    paired = 0
    for i, j in zip(stretch.before, stretch.after, strict=False):
        if not correspond(i, j):
            break
        paired += 1
        yield i, j
    for i in stretch.before[paired:]:
        yield i, None
    for j in stretch.after[paired:]:
        yield None, j


def _identifying_field(old: Sequence[Any], new: Sequence[Any]) -> str | None:
    """The field, such as a SKU, by which most changed objects can still be recognised."""
    if not old or not new or len(old) == len(new) == 1 or not isinstance(old[0], dict):
        return None
    old = old[:_ITEMS_SAMPLED]
    new = new[:_ITEMS_SAMPLED]
    shared = {
        field: len(set(_values(old, field)) & set(_values(new, field)))
        for field in list(old[0])[:_FIELDS_TRIED]
    }
    best: str | None = max(shared, key=shared.__getitem__, default=None)
    if best is None:
        return None
    # With nothing inserted, a count or a flag that happens to recur must not shift the items.
    needed = len(old) // 2 + 1 if len(old) == len(new) else 1
    if shared[best] >= needed:
        return best
    return None


def _values(items: Sequence[Any], field: str) -> list[str]:
    return [repr(item.get(field) if isinstance(item, dict) else item) for item in items]
