"""Parses and writes JSON from traffic without losing anything.

orjson is only for Mellow's own data: it rounds integers past 64 bits, and refuses NaN and lone
surrogates, all of which occur in traffic. So traffic goes through pydantic's parser, and the
standard library's takes what that refuses.
"""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic_core import from_json

Json = dict[str, Any]
JsonPath = tuple[str | int, ...]

_decoder = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\r\n]*")
# Starting only at a run's first backslash keeps a long run from taking quadratic time.
_ESCAPE = re.compile(r'\\(?<!\\\\)\\*+(?:([nrtbf"/])|u[0-9a-fA-F]{4}(?:\\++u[0-9a-fA-F]{4})*)')
_ESCAPED = dict(zip('nrtbf"/', '\n\r\t\b\f"/', strict=True))
_MAX_DEPTH = 200
_TOO_DEEP = "the JSON is nested too deeply"


def loads(data: bytes | str) -> Any:
    """Parses JSON. Raises ValueError if it is not JSON, or is too deep to write out again."""
    try:
        value = from_json(data, allow_inf_nan=False)
    except (ValueError, TypeError):
        value = _loads_leniently(data)
    if len(data) > 2 * _MAX_DEPTH and _opening_brackets(data) > _MAX_DEPTH:
        check_depth(value)
    return value


def _loads_leniently(data: bytes | str) -> Any:
    """Parses JSON that has NaN, a lone surrogate or bytes that are not UTF-8."""
    if not isinstance(data, str):
        data = data.decode("utf-8", "replace")
    try:
        return _decoder.decode(data)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def _opening_brackets(data: bytes | str) -> int:
    if isinstance(data, str):
        return data.count("[") + data.count("{")
    return data.count(b"[") + data.count(b"{")


def check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(_MAX_DEPTH):
        children = (one.values() if isinstance(one, dict) else one for one in level)
        level = [child for some in children for child in some if type(child) in (dict, list)]
        if not level:
            return
    raise ValueError(_TOO_DEEP)


def parse(data: bytes | str) -> Any:
    """The value, or None if this is not JSON."""
    try:
        return loads(data)
    except ValueError:
        return None


def dumps(value: Any, *, indent: int | None = None) -> str:
    """Returns JSON that is compact unless `indent` is given, and can be encoded as UTF-8."""
    text = _encoder(indent).encode(value)
    if text.isascii():
        return text
    # A lone surrogate has no UTF-8 form, and its backslash form is valid JSON.
    return text.encode("utf-8", "backslashreplace").decode()


@cache
def _encoder(indent: int | None) -> json.JSONEncoder:
    separators = (",", ": " if indent else ":")
    return json.JSONEncoder(ensure_ascii=False, indent=indent, separators=separators)


def unescape(text: str) -> str:
    """Text with its JSON escapes resolved, however many strings deep they are."""
    return _ESCAPE.sub(_resolved, text)


def _resolved(escape: re.Match[str]) -> str:
    return _ESCAPED.get(escape[1]) or loads('"' + re.sub(r"\\+", r"\\", escape[0]) + '"')


def mapping(value: Any) -> Json:
    """Returns the value if it is an object, or else an empty one."""
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    """Returns the value if it is a list, or else an empty one."""
    return value if isinstance(value, list) else []


def string(value: Any) -> str:
    """Returns the value if it is a string, or else an empty one."""
    return value if isinstance(value, str) else ""


class Scanner:
    """Finds where values lie in JSON bytes. Every method raises ValueError on broken JSON."""

    def __init__(self, data: bytes) -> None:
        # One character for each byte, so that offsets are byte offsets.
        self._text = data.decode("latin-1")

    def skip_space(self, at: int) -> int:
        if self._text[at : at + 1] > " ":
            return at
        found = _SPACE.match(self._text, at)
        return found.end() if found else at

    def value_end(self, at: int) -> int:
        try:
            return _decoder.raw_decode(self._text, at)[1]
        except RecursionError:
            raise ValueError(_TOO_DEEP) from None

    def next_child(self, at: int) -> int | None:
        """Returns where the next child starts, given an opening bracket or a child's end."""
        at = self.skip_space(at)
        mark = self._text[at : at + 1]
        if mark in ("}", "]"):
            return None
        if mark not in ("{", "[", ","):
            raise ValueError(f"unexpected character at byte {at}")
        at = self.skip_space(at + 1)
        return None if self._text[at : at + 1] in ("}", "]") else at

    def member(self, at: int) -> tuple[str, int]:
        """The key that starts here, and where its value starts."""
        end = self.value_end(at)
        colon = self.skip_space(end)
        if self._text[at] != '"' or self._text[colon : colon + 1] != ":":
            raise ValueError(f"expected a key at byte {at}")
        key = self._text[at + 1 : end - 1]
        if "\\" in key or not key.isascii():
            key = loads(self._text[at:end].encode("latin-1"))
        return key, self.skip_space(colon + 1)

    def children(self, at: int) -> Iterator[tuple[str | int, int, int]]:
        """The key or index, start and end of each child of the object or array that starts here."""
        is_object = self._text[at] == "{"
        index = 0
        while (start := self.next_child(at)) is not None:
            key: str | int = index
            if is_object:
                key, start = self.member(start)
            at = self.value_end(start)
            yield key, start, at
            index += 1
