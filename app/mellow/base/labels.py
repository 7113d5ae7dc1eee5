"""A run's labels: its tags, its case and its verdict.

A record keeps them as JSON in its `labels` field. The root record of a run has those that it ended
with. A later change is a `system` record of its own, which names the trace.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.text import well_formed

Judge = Literal["exit status", "import", "requirements", "user"]
"""What gave a run its verdict."""

LONGEST_TAG = 100
LONGEST_CASE = 1000
_TAG = re.compile(r"[\w@+][\w.:/@+=-]*")


@dataclass(frozen=True, slots=True)
class Labels:
    """The labels of a run, or a change to them. A field that is None is not set."""

    tags: tuple[str, ...] | None = None
    case: str | None = None
    passed: bool | None = None
    judged_by: Judge | None = None
    """Set without `passed`, it says that the run neither passed nor failed."""

    @classmethod
    def typed(cls, tags: Iterable[str] | None = None, case: str | None = None) -> "Labels":
        """The tags and the case that a user gave. Raises UsageError if one cannot be used."""
        if case is not None:
            case = well_formed(case).strip()
            if not 0 < len(case) <= LONGEST_CASE:
                raise UsageError(f"A case needs a name of 1 to {LONGEST_CASE:,} characters.")
        return cls(checked_tags(tags or ()) or None, case)

    def stored(self, trace_id: str | None = None) -> str | None:
        """The value of a record's `labels` field. A record outside the trace names `trace_id`."""
        fields = {
            "trace": trace_id,
            "tags": self.tags,
            "case": self.case,
            "passed": self.passed,
            "judged_by": self.judged_by,
        }
        given = {name: value for name, value in fields.items() if value is not None}
        return jsontext.dumps(given) if given else None

    @classmethod
    def read(cls, stored: str | None) -> "Labels":
        """Reads a record's `labels` field. Raises ValueError if Mellow did not write it."""
        fields: dict[str, Any] = jsontext.mapping(jsontext.loads(stored or "{}"))
        types = {"trace": str, "tags": list, "case": str, "passed": bool, "judged_by": str}
        if any(type(value) is not types.get(name) for name, value in fields.items()):
            raise ValueError("the labels are not of the format")
        tags = fields.get("tags")
        if tags is not None:
            tags = tuple(map(str, tags))
        return cls(tags, fields.get("case"), fields.get("passed"), fields.get("judged_by"))


def labelled_trace(stored: str | None) -> str | None:
    """The trace whose labels a record outside it changes. `stored` is its `labels` field."""
    return jsontext.string(jsontext.mapping(jsontext.parse(stored or "")).get("trace")) or None


def checked_tags(tags: Iterable[str]) -> tuple[str, ...]:
    """The tags without repeats. `a,b` is two tags, as it is in a filter."""
    found: dict[str, str] = {}
    for listed in tags:
        for tag in map(str.strip, listed.split(",")):
            if not _TAG.fullmatch(tag) or len(tag) > LONGEST_TAG:
                raise UsageError(
                    f"{tag[:LONGEST_TAG]!r} cannot be a tag. Use up to {LONGEST_TAG} letters, "
                    "digits and . _ - : / @ + =, such as prompt-v2."
                )
            found.setdefault(tag.casefold(), tag)
    return tuple(found.values())
