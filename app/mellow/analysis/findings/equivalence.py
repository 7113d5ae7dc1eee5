"""Whether a result is still the same after a program has passed it on."""

import re
from collections.abc import Iterator
from math import isclose, isfinite
from typing import Any

from mellow.analysis.findings.facts import LONGEST_TEXT
from mellow.base import jsontext
from mellow.base.text import one_line
from mellow.dialects.search_text import plain

_TOKEN = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?(?!\w)|[^\W_]+")
_NOTHING = frozenset({"null", "none", "nil"})
_NO_DATA = re.compile(
    r"|None|null|undefined|\[object \w+\]|<Response \[\d+[\w ]*\]>|<.* at 0x[0-9a-f]+>"
)
_CUT_MARK = re.compile(r"\s*(?:\.\.\.|…)?\s*(?:[\[(<][^\n]{0,80}[\])>])?\s*$")
_WRAPPERS = ("content", "text", "output", "result", "data", "value", "kwargs", "structuredContent")
_SHORTEST_CUT = 8
_SHORTEST_CLIPPED_SPAN = 256


def change_in_passing(returned: str, told: str) -> str | None:
    """How a tool's result differs from what the model was told. Its notation does not count."""
    # Some tracers clip a long attribute, and then the model has merely had more.
    is_clipped = len(returned) >= _SHORTEST_CLIPPED_SPAN and told.startswith(returned[:-16])
    if returned == told or (is_clipped and len(told) >= len(returned)):
        return None
    if len(returned) >= LONGEST_TEXT or not _has_data(returned):
        return _cut(returned, told)
    if conflict := _conflict(returned, told):
        return conflict
    given = _tokens(told)
    if any(own and own <= given for own in map(_tokens, _unwrapped(returned))):
        return None
    return _cut(returned, told) or "Part of it is missing, or other text stands in its place."


def change_by_tool(body: str, result: str) -> str | None:
    """A tool may pick from a response and reword it, but not contradict it or lose it."""
    if body == result or not _has_data(body):
        return None
    if _NO_DATA.fullmatch(result.strip()):
        return "None of its data arrived."
    is_json = body.lstrip().startswith(("{", "["))
    return _conflict(body, result) or (_cut(body, result) if is_json else None)


def holds(text: str, result: str) -> bool:
    return _tokens(result) <= _tokens(text)


def _has_data(text: str) -> bool:
    return any(found[0].lower() not in _NOTHING for found in _TOKEN.finditer(text))


def _tokens(text: str) -> set[str | float]:
    words = set(_TOKEN.findall(plain(text).lower())) - _NOTHING
    return {_as_number(word) for word in words}


def _as_number(word: str) -> str | float:
    try:
        return float(word) if len(word) < 16 and word[-1].isdigit() else word
    except ValueError:
        return word


def _unwrapped(text: str) -> Iterator[str]:
    """The text, and what is in it if it is an envelope, as MCP's and LangChain's are."""
    yield text
    waiting = [jsontext.parse(text)]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += value if len(value) == 1 else []
            yield " ".join(jsontext.string(jsontext.mapping(one).get("text")) for one in value)
        for inner in (v for k, v in jsontext.mapping(value).items() if k in _WRAPPERS):
            waiting.append(inner)
            yield inner if isinstance(inner, str) else jsontext.dumps(inner)


def _cut(whole: str, part: str) -> str | None:
    start, end = part[:-100], part[-100:]
    kept = part if whole.startswith(part) else start + _CUT_MARK.sub("", end, count=1)
    is_cut = _SHORTEST_CUT <= len(kept) < len(whole.rstrip()) and whole.startswith(kept)
    return f"It was cut off after {len(kept):,} characters." if is_cut else None


def _conflict(before: str, after: str) -> str | None:
    return next(_conflicts(jsontext.parse(before), jsontext.parse(after), ""), None)


def _conflicts(before: Any, after: Any, path: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        # With keys of its own it is a new document, whose `status` may mean something else.
        for key in after if after.keys() <= before.keys() else ():
            yield from _conflicts(before[key], after[key], f"{path}.{key}".lstrip("."))
    elif isinstance(before, list) and isinstance(after, list):
        if len(before) == len(after) == 1:  # Longer lists may have been sorted or filtered.
            yield from _conflicts(before[0], after[0], f"{path}[0]")
    elif path and _contradicts(before, after):
        old, new = (one_line(jsontext.dumps(value), 60) for value in (before, after))
        yield f"{one_line(path, 60)} was {old} and became {new}."


def _contradicts(before: Any, after: Any) -> bool:
    if before == after or before is None or isinstance(before, dict | list):
        return False
    if isinstance(before, str) and isinstance(after, str):
        return _tokens(before).isdisjoint(_tokens(after)) and bool(_tokens(before))
    if isinstance(before, float) and type(after) in (int, float):
        is_in_range = isfinite(before) and abs(after) < 1e300
        return is_in_range and not isclose(before, after, abs_tol=_rounding(after))
    # A value of another type, such as "42 units" for 42, is a rewording.
    return after is None or type(before) is type(after)


def _rounding(number: float) -> float:
    places = 0 if number % 1 == 0 else len(repr(number).partition(".")[2])
    return float(10.0**-places / 2)
