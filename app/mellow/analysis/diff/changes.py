"""One difference between two records."""

import math
import re
from collections.abc import Sequence
from enum import Enum
from typing import Any, Literal, NamedTuple

from mellow.analysis.diff.documents import LongNumber
from mellow.analysis.diff.words import Edit
from mellow.base import jsontext
from mellow.base.jsontext import Json

Part = Literal[
    "record", "url", "query", "header", "body", "size", "text", "reasoning", "tool_call",
    "attachment", "parameter", "tool", "message",
]  # fmt: skip
Noise = Literal[
    "id", "date", "timing", "rate limit", "fingerprint", "usage count", "transport detail",
    "encoding",
]  # fmt: skip
Path = tuple[str | int | range, ...]
"""A range stands for a stretch of a list that was too long to go through item by item."""

_PLAIN_KEY = re.compile(r"[^\s.\[\]\"]+")


class Absent(Enum):
    """Not there at all, which differs from JSON's null."""

    ABSENT = "absent"


ABSENT = Absent.ABSENT


class Change(NamedTuple):
    part: Part
    subject: str
    """Which header, message, tool or call. Empty where the part says it all."""
    path: Path
    """Where within the subject."""
    before: Any
    after: Any
    edits: Sequence[Edit] = ()
    """The difference by word, if both sides are text."""
    noise: Noise | None = None
    """Why the change is folded, if it is."""

    def as_json(self) -> Json:
        document: Json = {"part": self.part, "subject": self.subject, "path": path_text(self.path)}
        for side, value in (("before", self.before), ("after", self.after)):
            if value is not ABSENT:
                document[side] = _exact(value)
        if self.edits:
            document["edits"] = [
                {"removed": edit.before, "added": edit.after}
                if edit.is_change
                else {"kept": len(edit.before)}
                for edit in self.edits
            ]
        return document | {"folded": self.noise}


def path_text(path: Path) -> str:
    """As `mellow replay --set` spells paths."""
    return "".join(map(_step_text, path)).removeprefix(".")


def _step_text(step: str | int | range) -> str:
    if isinstance(step, range):
        return f"[{step.start}:{step.stop}]"
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if _PLAIN_KEY.fullmatch(step) else f"[{jsontext.dumps(step)}]"


def _exact(value: Any) -> Any:
    """Numbers that JSON output would round or refuse become text."""
    if isinstance(value, dict):
        return {key: _exact(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_exact, value))
    if isinstance(value, LongNumber) or (isinstance(value, float) and not math.isfinite(value)):
        return repr(value)
    return value
