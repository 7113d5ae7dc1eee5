"""`Change`: one difference between two records, and the path to it."""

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
    """One value that differs between two records."""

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
    """Set if such a change comes with every call. Screens fold it away."""

    def as_json(self) -> Json:
        document: Json = {"part": self.part, "subject": self.subject, "path": path_text(self.path)}
        for side, value in (("before", self.before), ("after", self.after)):
            if value is not ABSENT:
                document[side] = _exact(value)
        if self.edits:
            document["edits"] = [_edit_json(edit) for edit in self.edits]
        return document | {"folded": self.noise}


def path_text(path: Path) -> str:
    """A path in the notation of `mellow replay --set`, such as `messages[0].content`."""
    return "".join(map(_step_text, path)).removeprefix(".")


def _step_text(step: str | int | range) -> str:
    if isinstance(step, range):
        return f"[{step.start}:{step.stop}]"
    if isinstance(step, int):
        return f"[{step}]"
    if _PLAIN_KEY.fullmatch(step):
        return f".{step}"
    return f"[{jsontext.dumps(step)}]"


def _edit_json(edit: Edit) -> Json:
    if edit.is_change:
        return {"removed": edit.before, "added": edit.after}
    return {"kept": len(edit.before)}


def _exact(value: Any) -> Any:
    """The value, with numbers that JSON output would round or refuse turned into text."""
    if isinstance(value, dict):
        return {key: _exact(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_exact, value))
    if isinstance(value, LongNumber) or (isinstance(value, float) and not math.isfinite(value)):
        return repr(value)
    return value
