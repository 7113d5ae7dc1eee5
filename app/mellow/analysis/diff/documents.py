"""JSON, read so that numbers which differ stay different."""

import json
from decimal import Decimal
from typing import Any, Self

_DEEPEST = 100


class LongNumber(float):
    """A number with more digits than a float holds. Its `repr` is its own spelling."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number

    def __repr__(self) -> str:
        return self.spelling


def read_document(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or list, or None if this is better compared as text."""
    text = text.lstrip("\ufeff \t\r\n")
    if not text.startswith(("{", "[")):
        return None
    try:
        document: dict[str, Any] | list[Any] = _decoder.decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        return None
    return None if _is_too_deep(document) else document


def is_same_scalar(before: Any, after: Any) -> bool:
    """Unlike in Python, true is not 1 and NaN is NaN. As in JSON, 1.0 is 1."""
    if isinstance(before, LongNumber) or isinstance(after, LongNumber):
        return repr(before) == repr(after)
    if isinstance(before, bool) or isinstance(after, bool):
        return before is after
    return bool(before == after or (before != before and after != after))


def _number(spelling: str) -> float:
    number = float(spelling)
    is_exact = repr(number) == spelling or Decimal(repr(number)) == Decimal(spelling)
    return number if is_exact else LongNumber(spelling)


def _is_too_deep(document: Any) -> bool:
    level = [document]
    for _ in range(_DEEPEST):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) in (dict, list)
        ]
        if not level:
            return False
    return True


_decoder = json.JSONDecoder(parse_float=_number)
