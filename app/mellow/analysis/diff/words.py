"""Compares two texts: first by line and sentence, then by word."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from mellow.analysis.diff.alignment import Effort, align

_SENTENCE = re.compile(r"[^\n]*?(?:\n|\. |\Z)")
# Chinese and Japanese put no spaces between words, so each of their characters stands alone.
_LETTERS = r"[^\W\u3040-\u9fff]+"
_WORD = re.compile(rf"{_LETTERS}(?:[-.:'’]{_LETTERS})*| +|.", re.S)
_MIN_SHARED_FRACTION = 0.3
_SHORT_TEXT_CHARS = 80
_LONG_TEXT_CHARS = 400


class Edit(NamedTuple):
    """A stretch of both texts. The two sides are equal where nothing changed."""

    before: str
    after: str

    @property
    def is_change(self) -> bool:
        return self.before != self.after


def diff_text(before: str, after: str, effort: Effort) -> list[Edit]:
    """The texts as a list of edits. Joining one side of the edits gives that side's text."""
    edits = []
    for edit in _edits_by(_SENTENCE, before, after, effort):
        if edit.is_change:
            edits += _split_into_words(edit, effort)
        else:
            edits.append(edit)
    return _merged(edits)


def diff_words(before: str, after: str) -> list[Edit]:
    """`diff_text`, for texts that are no part of a larger comparison."""
    return diff_text(before, after, Effort())


def _split_into_words(whole: Edit, effort: Effort) -> list[Edit]:
    size = len(whole.before) + len(whole.after)
    if not whole.before or not whole.after or not effort.spend(size // 4):
        return [whole]
    edits = list(_edits_by(_WORD, whole.before, whole.after, effort))
    if _are_unrelated(whole, edits):
        return [whole]
    return _merged(edits)


def _are_unrelated(whole: Edit, edits: Sequence[Edit]) -> bool:
    """Whether the passages share only a few small words. Marking those helps nobody."""
    shorter, longer = sorted(map(len, whole))
    shared = [edit.before for edit in edits if not edit.is_change]
    if longer > _LONG_TEXT_CHARS:
        # A long text has a space for each one of the other's.
        shared = [text.strip() for text in shared]
    elif shorter <= _SHORT_TEXT_CHARS:
        return False
    return sum(map(len, shared)) < shorter * _MIN_SHARED_FRACTION


def _edits_by(unit: re.Pattern[str], before: str, after: str, effort: Effort) -> Iterator[Edit]:
    old = unit.findall(before)
    new = unit.findall(after)
    done = 0
    for removed, added in align(old, new, effort):
        if same := "".join(old[done : removed.start]):
            yield Edit(same, same)
        done = removed.stop
        yield Edit("".join(old[removed.start : done]), "".join(new[added.start : added.stop]))
    if same := "".join(old[done:]):
        yield Edit(same, same)


def _merged(edits: list[Edit]) -> list[Edit]:
    """Joins neighbouring edits of one kind. Changes with only a space between them are one."""

    def belongs_to_a_change(index: int) -> bool:
        if edits[index] == (" ", " ") and 0 < index < len(edits) - 1:
            return edits[index - 1].is_change and edits[index + 1].is_change
        return edits[index].is_change

    merged = []
    for _, indexes in groupby(range(len(edits)), belongs_to_a_change):
        group = [edits[index] for index in indexes]
        before = "".join(edit.before for edit in group)
        after = "".join(edit.after for edit in group)
        merged.append(Edit(before, after))
    return merged
