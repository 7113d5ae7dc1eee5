"""What the model is told about a call, and what a retry remembers of it."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from mellow.base.jsontext import Json
from mellow.base.records import Outcome
from mellow.base.text import one_line, well_formed
from mellow.capture.masking.masker import Masker

LONGEST_RESULT = 100_000
"""In bytes of UTF-8."""
_LONGEST_SECRET = 8192
_NOTE = re.compile(r"\[[\w ]+ changed the arguments\. The call ran with: (\{.*\}).*\]\n")


class Result(NamedTuple):
    outcome: Outcome
    text: str
    note: str = ""
    """Goes before the text, if the call did not run with the model's own arguments."""


def note_of_change(who: str, arguments: str, hidden: Sequence[str] = ()) -> str:
    """`hidden` names the arguments that the model is not shown, since a secret was put in them."""
    rest = f", and a secret value for {one_line(', '.join(hidden))}" if hidden else ""
    return f"[{who} changed the arguments. The call ran with: {arguments}{rest}]\n"


def arguments_noted(text: str) -> str | None:
    """Those that a call ran with, if its result says that they were changed."""
    found = _NOTE.match(text)
    return found[1] if found else None


def within_limit(text: str, masker: Masker) -> str:
    text = well_formed(text)
    if len(data := text.encode()) <= LONGEST_RESULT:
        return text
    # Half a secret would not be recognised, and so not be masked.
    finds = masker.find(data[: LONGEST_RESULT + _LONGEST_SECRET])
    end = next((f.start for f in finds if f.start < LONGEST_RESULT < f.end), LONGEST_RESULT)
    kept = data[:end].decode("utf-8", "ignore")
    return f"{kept}\n[Cut off: this is the first {end:,} of {len(data):,} bytes. Ask for less.]"


def canonical(arguments: Json) -> str:
    return json.dumps(arguments, sort_keys=True)


class SideEffects:
    """The calls of one run that may have changed something."""

    def __init__(self) -> None:
        self._made: dict[str, dict[str, Result]] = {}
        self._spent: set[str] = set()

    def add(self, tool: str, arguments: Json, result: Result) -> None:
        self._made.setdefault(tool, {})[canonical(arguments)] = result

    def begin_retry(self) -> None:
        self._spent.update(self._made)

    def is_spent(self, tool: str) -> bool:
        """Whether it ran in an earlier attempt."""
        return tool in self._spent

    def earlier(self, tool: str, arguments: Json) -> Result | None:
        return self._made[tool].get(canonical(arguments))
