"""Text, compared by line and sentence, then by word."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from mellow.analysis.diff.alignment import Effort, align

_SENTENCE = re.compile(r"[^\n]*?(?:\n|\. |\Z)")
# Chinese and Japanese put no spaces between words, so each of their characters stands alone.
_LETTERS = r"[^\W\u3040-\u9fff]+"
_WORD = re.compile(rf"{_LETTERS}(?:[-.:'’]{_LETTERS})*| +|.", re.S)
_LEAST_SHARED = 0.3
_SHORT_TEXT = 80


class Edit(NamedTuple):
    """A stretch of both texts. The two sides are equal where nothing changed."""

    before: str
    after: str

    @property
    def is_change(self) -> bool:
        return self.before != self.after


def diff_text(before: str, after: str, effort: Effort) -> list[Edit]:
    """Joining each side of the edits gives that side's text."""
    edits = []
    for edit in _aligned(_SENTENCE, before, after, effort):
        edits += _by_word(edit, effort) if edit.is_change else [edit]
    return _merged(edits)


def _by_word(whole: Edit, effort: Effort) -> list[Edit]:
    size = len(whole.before) + len(whole.after)
    if not whole.before or not whole.after or not effort.spend(size // 4):
        return [whole]
    edits = list(_aligned(_WORD, *whole, effort))
    shared = sum(len(edit.before) for edit in edits if not edit.is_change)
    shorter = min(map(len, whole))
    # Two unrelated passages share a few small words, and marking those helps nobody.
    if shorter > _SHORT_TEXT and shared < shorter * _LEAST_SHARED:
        return [whole]
    return _merged(edits)


def _aligned(unit: re.Pattern[str], before: str, after: str, effort: Effort) -> Iterator[Edit]:
    old, new = unit.findall(before), unit.findall(after)
    done = 0
    for removed, added in align(old, new, effort):
        if same := "".join(old[done : removed.start]):
            yield Edit(same, same)
        done = removed.stop
        yield Edit("".join(old[removed.start : done]), "".join(new[added.start : added.stop]))
    if same := "".join(old[done:]):
        yield Edit(same, same)


def _merged(edits: list[Edit]) -> list[Edit]:
    """Changed words with only a space between them are one change."""

    def belongs_to_a_change(index: int) -> bool:
        if edits[index] == (" ", " ") and 0 < index < len(edits) - 1:
            return edits[index - 1].is_change and edits[index + 1].is_change
        return edits[index].is_change

    groups = groupby(range(len(edits)), belongs_to_a_change)
    return [_joined(edits[index] for index in indexes) for _, indexes in groups]


def _joined(edits: Iterable[Edit]) -> Edit:
    return Edit(*map("".join, zip(*edits, strict=True)))
