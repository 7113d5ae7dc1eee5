"""Puts together a function call whose arguments Vertex streams one value at a time."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mellow import jsontext
from mellow.dialects.conversation import ToolCall
from mellow.jsontext import Json, mapping, sequence, string

_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\[["'](.*?)["']\]""")
_VALUE_KEYS = ("stringValue", "numberValue", "boolValue")
_DEEPEST = 100


class StreamedCall:
    def __init__(self, opening: ToolCall) -> None:
        self.is_open = True
        self._opening = opening
        self._values: dict[str, Any] = {}
        """By JSON path."""

    def add(self, function_call: Json) -> None:
        self.is_open = function_call.get("willContinue") is True
        for piece in map(mapping, sequence(function_call.get("partialArgs"))):
            path = string(piece.get("jsonPath"))
            value = next((piece[key] for key in _VALUE_KEYS if key in piece), None)
            if isinstance(value, str):
                self._values[path] = string(self._values.get(path)) + value
            elif value is not None or "nullValue" in piece:
                self._values[path] = value

    def so_far(self) -> ToolCall:
        arguments = self._opening.parsed_arguments() or {}
        for path, value in self._values.items():
            steps = [int(index) if index else a or b for a, index, b in _STEP.findall(path)]
            if 0 < len(steps) <= _DEEPEST:
                with suppress(LookupError, TypeError):  # The path contradicts an earlier one.
                    _place(arguments, steps, value)
        text = jsontext.dumps(arguments)
        # Without its last brace, an unfinished call cannot pass for a whole one.
        return replace(self._opening, arguments=text[:-1] if self.is_open else text)


def _place(container: Any, steps: list[Any], value: Any) -> None:
    step, *rest = steps
    if isinstance(container, list) and step == len(container):
        container.append(None)
    elif isinstance(container, dict):
        container.setdefault(step, None)
    if not rest:
        container[step] = value
        return
    if container[step] is None:
        container[step] = [] if isinstance(rest[0], int) else {}
    _place(container[step], rest, value)
