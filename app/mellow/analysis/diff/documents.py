"""Reads JSON so that numbers which differ stay different."""

import json
from decimal import Decimal
from typing import Any, Self

_MAX_DEPTH = 100


class LongNumber(float):
    """A number with more digits than a float holds. Its `repr` is the text that was read."""

    literal: str

    def __new__(cls, literal: str) -> Self:
        number = super().__new__(cls, literal)
        number.literal = literal
        return number

    def __repr__(self) -> str:
        return self.literal


def read_document(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or list, or None if this is better compared as text."""
    text = text.lstrip("\ufeff \t\r\n")
    if not text.startswith(("{", "[")):
        return None
    try:
        document: dict[str, Any] | list[Any] = _decoder.decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        return None
    if _is_too_deep(document):
        return None
    return document


def is_same_scalar(before: Any, after: Any) -> bool:
    """Whether two JSON scalars are equal. True is not 1, NaN is NaN, and 1.0 is 1."""
    if isinstance(before, LongNumber) or isinstance(after, LongNumber):
        return repr(before) == repr(after)
    if isinstance(before, bool) or isinstance(after, bool):
        return before is after
    return bool(before == after or (before != before and after != after))


def _parse_float(literal: str) -> float:
    number = float(literal)
    is_exact = repr(number) == literal or Decimal(repr(number)) == Decimal(literal)
    if is_exact:
        return number
    return LongNumber(literal)


def _is_too_deep(document: Any) -> bool:
    level = [document]
    for _ in range(_MAX_DEPTH):
        below = []
        for container in level:
            items = container
            if type(container) is dict:
                items = container.values()
            below += [item for item in items if type(item) in (dict, list)]
        level = below
        if not level:
            return False
    return True


_decoder = json.JSONDecoder(parse_float=_parse_float)
