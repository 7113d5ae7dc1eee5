"""Compares JSON values, and gives the path to each change."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mellow.analysis.diff.alignment import Effort, Gap, differing_stretches, pairs
from mellow.analysis.diff.changes import ABSENT, Change, Part, Path
from mellow.analysis.diff.documents import is_same_scalar, read_document
from mellow.analysis.diff.words import diff_text

_STEPS_PER_ITEM = 60
_STEPS_PER_TEXT = 150
_FEW_ITEMS = 20
_MAX_EMBEDDING_DEPTH = 100


@dataclass(frozen=True, slots=True)
class ValueDiff:
    """Finds the changes within one subject, such as a message or a body."""

    effort: Effort
    part: Part
    subject: str = ""

    def changes(self, before: Any, after: Any, path: Path = ()) -> Iterator[Change]:
        if isinstance(before, dict) and isinstance(after, dict):
            for key in before | after:
                yield from self.changes(
                    before.get(key, ABSENT), after.get(key, ABSENT), (*path, key)
                )
        elif isinstance(before, list) and isinstance(after, list):
            for stretch in differing_stretches(before, after, self.effort):
                yield from self._item_changes(before, after, stretch, path)
        elif isinstance(before, str) and isinstance(after, str):
            if before != after:
                yield from self._embedded(before, after, path) or [self.text(before, after, path)]
        elif not is_same_scalar(before, after):
            yield Change(self.part, self.subject, path, before, after)

    def text(self, before: str, after: str, path: Path = ()) -> Change:
        """A change of text, with its edits by word if there is effort left for them."""
        change = Change(self.part, self.subject, path, before, after)
        if self.effort.spend(_STEPS_PER_TEXT):
            return change._replace(edits=diff_text(before, after, self.effort))
        return change

    def _embedded(self, before: str, after: str, path: Path) -> list[Change]:
        """The changes in JSON that two strings hold. Empty if only its formatting differs."""
        if len(path) >= _MAX_EMBEDDING_DEPTH:
            return []
        old = read_document(before)
        if old is None:
            return []
        new = read_document(after)
        if new is None:
            return []
        return list(self.changes(old, new, path))

    def _item_changes(
        self, before: list[Any], after: list[Any], stretch: Gap, path: Path
    ) -> Iterator[Change]:
        count = max(map(len, stretch))
        if self.effort.spend(count * _STEPS_PER_ITEM) or count <= _FEW_ITEMS:
            for i, j in pairs(stretch):
                if i is not None and j is not None:
                    yield from self.changes(before[i], after[j], (*path, j))
                elif i is not None:
                    yield from self.changes(before[i], ABSENT, (*path, i))
                elif j is not None:
                    yield from self.changes(ABSENT, after[j], (*path, j))
            return
        # Too many to go through one by one, so the whole stretch is one change.
        removed = [before[i] for i in stretch.before]
        added = [after[j] for j in stretch.after]
        if len(removed) != len(added) or any(map(self._differs, removed, added)):
            place = (*path, stretch.after or stretch.before)
            yield Change(self.part, self.subject, place, removed or ABSENT, added or ABSENT)

    def _differs(self, before: Any, after: Any) -> bool:
        return any(self.changes(before, after))
