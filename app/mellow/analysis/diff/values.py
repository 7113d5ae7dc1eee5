"""JSON values, compared by path."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mellow.analysis.diff.alignment import Effort, Gap, differing_stretches, pairs
from mellow.analysis.diff.changes import ABSENT, Change, Part, Path
from mellow.analysis.diff.documents import is_same_scalar, read_document
from mellow.analysis.diff.words import diff_text

_STEPS_AN_ITEM = 60
_STEPS_A_TEXT = 150
_FEW_ITEMS = 20
_DEEPEST_EMBEDDING = 100


@dataclass(frozen=True, slots=True)
class ValueDiff:
    """Finds the changes within one subject."""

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
                yield from self._items(before, after, stretch, path)
        elif isinstance(before, str) and isinstance(after, str):
            if before != after:
                yield from self._embedded(before, after, path) or [self.text(before, after, path)]
        elif not is_same_scalar(before, after):
            yield Change(self.part, self.subject, path, before, after)

    def text(self, before: str, after: str, path: Path = ()) -> Change:
        edits = diff_text(before, after, self.effort) if self.effort.spend(_STEPS_A_TEXT) else ()
        return Change(self.part, self.subject, path, before, after, edits)

    def _embedded(self, before: str, after: str, path: Path) -> list[Change]:
        """JSON held in strings. If only its spelling differs, that is a change of text."""
        old = read_document(before) if len(path) < _DEEPEST_EMBEDDING else None
        new = None if old is None else read_document(after)
        return [] if new is None else list(self.changes(old, new, path))

    def _items(
        self, before: list[Any], after: list[Any], stretch: Gap, path: Path
    ) -> Iterator[Change]:
        count = max(map(len, stretch))
        if self.effort.spend(count * _STEPS_AN_ITEM) or count <= _FEW_ITEMS:
            for i, j in pairs(stretch):
                old, new = ABSENT if i is None else before[i], ABSENT if j is None else after[j]
                yield from self.changes(old, new, (*path, (i or 0) if j is None else j))
            return
        removed, added = [before[i] for i in stretch.before], [after[j] for j in stretch.after]
        if len(removed) != len(added) or any(map(self._differs, removed, added)):
            place = (*path, stretch.after or stretch.before)
            yield Change(self.part, self.subject, place, removed or ABSENT, added or ABSENT)

    def _differs(self, before: Any, after: Any) -> bool:
        return any(self.changes(before, after))
