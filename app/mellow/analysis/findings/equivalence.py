"""Tells whether a tool's result is still the same after a program has passed it on."""

import re
from collections.abc import Iterator
from math import isclose, isfinite
from typing import Any

from mellow.analysis.findings.facts import MAX_TEXT_LENGTH
from mellow.base import jsontext
from mellow.base.text import one_line
from mellow.dialects.search_text import plain

_TOKEN = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?(?!\w)|[^\W_]+")
_NULL_WORDS = frozenset({"null", "none", "nil"})
_NO_DATA = re.compile(
    r"|None|null|undefined|\[object \w+\]|<Response \[\d+[\w ]*\]>|<.* at 0x[0-9a-f]+>"
)
_CUT_MARK = re.compile(r"\s*(?:\.\.\.|…)?\s*(?:[\[(<][^\n]{0,80}[\])>])?\s*$")
_WRAPPERS = ("content", "text", "output", "result", "data", "value", "kwargs", "structuredContent")
_MIN_CUT_CHARS = 8
_MIN_CLIPPED_SPAN_CHARS = 256


def change_in_passing(returned: str, received: str) -> str | None:
    """A sentence on how the model's copy of a result differs, or None. Notation does not count."""
    # Some tracers clip a long attribute, and then the model has merely had more.
    is_clipped = len(returned) >= _MIN_CLIPPED_SPAN_CHARS and received.startswith(returned[:-16])
    if returned == received or (is_clipped and len(received) >= len(returned)):
        return None
    if len(returned) >= MAX_TEXT_LENGTH or not _has_data(returned):
        return _describe_cut(returned, received)
    if conflict := _describe_conflict(returned, received):
        return conflict
    received_tokens = _tokens(received)
    if any(own and own <= received_tokens for own in map(_tokens, _unwrapped(returned))):
        return None
    return (
        _describe_cut(returned, received)
        or "Part of it is missing, or other text stands in its place."
    )


def change_by_tool(body: str, result: str) -> str | None:
    """A sentence on how a tool's result departs from the response that it got, or None.

    A tool may pick from a response and reword it, but not contradict it or lose it.
    """
    if body == result or not _has_data(body):
        return None
    if _NO_DATA.fullmatch(result.strip()):
        return "None of its data arrived."
    if conflict := _describe_conflict(body, result):
        return conflict
    if body.lstrip().startswith(("{", "[")):
        return _describe_cut(body, result)
    return None


def contains_words(text: str, result: str) -> bool:
    """Whether the text holds every word and number of the result."""
    return _tokens(result) <= _tokens(text)


def _has_data(text: str) -> bool:
    return any(found[0].lower() not in _NULL_WORDS for found in _TOKEN.finditer(plain(text)))


def _tokens(text: str) -> set[str | float]:
    """The words and numbers in a text."""
    words = set(_TOKEN.findall(plain(text).lower())) - _NULL_WORDS
    return {_as_number(word) for word in words}


def _as_number(word: str) -> str | float:
    if len(word) >= 16 or not word[-1].isdigit():
        return word
    try:
        return float(word)
    except ValueError:
        return word


def _unwrapped(text: str) -> Iterator[str]:
    """The text, and what is in it if it is an envelope, as MCP's and LangChain's are."""
    yield text
    stack = [jsontext.parse(text)]
    while stack:
        value = stack.pop()
        if isinstance(value, list):
            if len(value) == 1:
                stack.append(value[0])
            yield " ".join(jsontext.string(jsontext.mapping(one).get("text")) for one in value)
        for key, inner in jsontext.mapping(value).items():
            if key in _WRAPPERS:
                stack.append(inner)
                yield inner if isinstance(inner, str) else jsontext.dumps(inner)


def _describe_cut(whole: str, part: str) -> str | None:
    """A sentence if `part` is the start of `whole`, perhaps with a mark such as `…` after it."""
    kept = part
    if not whole.startswith(part):
        kept = part[:-100] + _CUT_MARK.sub("", part[-100:], count=1)
    if _MIN_CUT_CHARS <= len(kept) < len(whole.rstrip()) and whole.startswith(kept):
        return f"It was cut off after {len(kept):,} characters."
    return None


def _describe_conflict(before: str, after: str) -> str | None:
    """A sentence on the first value in which two JSON texts contradict each other."""
    return next(_conflicts(jsontext.parse(before), jsontext.parse(after), ""), None)


def _conflicts(before: Any, after: Any, path: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        # With keys of its own it is a new document, whose `status` may mean something else.
        if after.keys() <= before.keys():
            for key in after:
                yield from _conflicts(before[key], after[key], f"{path}.{key}".lstrip("."))
    elif isinstance(before, list) and isinstance(after, list):
        if len(before) == len(after) == 1:  # Longer lists may have been sorted or filtered.
            yield from _conflicts(before[0], after[0], f"{path}[0]")
    elif path and _contradicts(before, after):
        old = one_line(jsontext.dumps(before), 60)
        new = one_line(jsontext.dumps(after), 60)
        yield f"{one_line(path, 60)} was {old} and became {new}."


def _contradicts(before: Any, after: Any) -> bool:
    if before == after or before is None or isinstance(before, dict | list):
        return False
    if isinstance(before, str) and isinstance(after, str):
        return _tokens(before).isdisjoint(_tokens(after)) and bool(_tokens(before))
    if isinstance(before, float) and type(after) in (int, float):
        is_in_range = isfinite(before) and abs(after) < 1e300
        return is_in_range and not isclose(before, after, abs_tol=_rounding_error(after))
    # A value of another type, such as "42 units" for 42, is a rewording.
    return after is None or type(before) is type(after)


def _rounding_error(number: float) -> float:
    """How far the number may be from the one that it was rounded from."""
    places = 0 if number % 1 == 0 else len(repr(number).partition(".")[2])
    return float(10.0**-places / 2)
