"""A tool call's result as the model gets it, and the results that a retry must not redo."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from mellow.base.jsontext import Json
from mellow.base.records import Outcome
from mellow.base.text import one_line, well_formed
from mellow.capture.masking import Masker

LONGEST_RESULT = 100_000
"""In bytes of UTF-8."""
_LONGEST_SECRET = 8192
_NOTE = re.compile(r"\[[\w ]+ changed the arguments\. The call ran with: (\{.*\}).*\]\n")


class Result(NamedTuple):
    """How a tool call ended, and its output or error."""

    outcome: Outcome
    text: str
    note: str = ""
    """Goes before the text, if the call did not run with the model's own arguments."""


def note_of_change(who: str, arguments: str, hidden: Sequence[str] = ()) -> str:
    """The line that tells the model who changed its arguments, and to what.

    `hidden` names the arguments that the model is not shown, since a secret was put in them.
    """
    note = f"{who} changed the arguments. The call ran with: {arguments}"
    if hidden:
        note += f", and a secret value for {one_line(', '.join(hidden))}"
    return f"[{note}]\n"


def arguments_noted(text: str) -> str | None:
    """The arguments in a result's note of change, as JSON, or None if it has no such note."""
    found = _NOTE.match(text)
    return found[1] if found else None


def within_limit(text: str, masker: Masker) -> str:
    """Truncates a result that is too long for the model, and says so at its end."""
    text = well_formed(text)
    data = text.encode()
    if len(data) <= LONGEST_RESULT:
        return text
    # Half a secret would not be recognised, and so not be masked.
    finds = masker.find(data[: LONGEST_RESULT + _LONGEST_SECRET])
    end = next((f.start for f in finds if f.start < LONGEST_RESULT < f.end), LONGEST_RESULT)
    kept = data[:end].decode("utf-8", "ignore")
    return f"{kept}\n[Cut off: this is the first {end:,} of {len(data):,} bytes. Ask for less.]"


def canonical(arguments: Json) -> str:
    """The arguments as JSON with sorted keys, for comparing calls."""
    return json.dumps(arguments, sort_keys=True)


class SideEffects:
    """The calls of one run that may have changed something."""

    def __init__(self) -> None:
        self._results: dict[str, dict[str, Result]] = {}
        self._ran_before_retry: set[str] = set()

    def add(self, tool: str, arguments: Json, result: Result) -> None:
        self._results.setdefault(tool, {})[canonical(arguments)] = result

    def begin_retry(self) -> None:
        self._ran_before_retry.update(self._results)

    def ran_in_earlier_attempt(self, tool: str) -> bool:
        return tool in self._ran_before_retry

    def earlier(self, tool: str, arguments: Json) -> Result | None:
        """The result of the tool's call with the same arguments, if there was one."""
        return self._results[tool].get(canonical(arguments))
