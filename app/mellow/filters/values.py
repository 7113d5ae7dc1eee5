"""Gives meaning to one `key operator value` of a filter. Raises ValueError with the fix."""

import fnmatch
import math
import re
from decimal import Decimal

from mellow.errors import suggestion
from mellow.filters.keys import Key
from mellow.filters.times import parse_period
from mellow.filters.tree import Between, Filter, Matches, Unknown, any_of
from mellow.units import MILLISECOND, parse_duration

_ORDERED_TYPES = ("number", "status", "duration", "time")
LISTABLE_TYPES = ("choice", "name", "names", "host", "id", "status")
_NUMBER = re.compile(r"\$?(\d[\d_]{0,17}(?:\.\d+)?|\.\d+)([km]?)")
_REPEAT = re.compile(r"\{\s*(\d+)[\d,\s]*\}")
_MOST_REPEATS = 100_000


def condition(key: Key, operator: str, value: str, *, quoted: bool) -> Filter:
    """A quoted value is taken literally: no globs and no `null`."""
    if operator == "~":
        return _regex(key, value)
    compares = operator not in (":", "=")
    if not quoted and not compares and key.column and value.lower() in ("null", "unknown"):
        return Unknown(key)
    if key.type in _ORDERED_TYPES:
        return _comparison(key, operator, value)
    if compares:
        raise ValueError(f"{key.name} cannot be compared with {operator}. Write {key.name}:VALUE.")
    if key.type == "id" and value.lower() == "last":
        raise ValueError(f"{key.name} takes an id or its start. `mellow trace` lists the ids.")
    is_glob = not quoted and ("*" in value or ("?" in value and key.type not in ("text", "body")))
    if key.type != "choice":
        return Matches(key, value, "glob" if is_glob else "literal")
    fitting = fnmatch.filter(key.choices, value.lower()) if is_glob else []
    return any_of([_choice(key, choice) for choice in fitting or [value.lower()]])


def _regex(key: Key, pattern: str) -> Filter:
    import regex

    if key.type in _ORDERED_TYPES:
        raise ValueError(f"{key.name} is not text. Compare it with :, < or >.")
    # The library unrolls counted repeats as it compiles, where no time limit applies.
    if math.prod(int(count) or 1 for count in _REPEAT.findall(pattern)) > _MOST_REPEATS:
        raise ValueError("This regular expression repeats too much. Use + or * for the counts.")
    try:
        regex.compile(pattern)
    except Exception as error:  # It raises many kinds, such as KeyError for flags that clash.
        raise ValueError(f"This is not a valid regular expression: {error}.") from None
    return Matches(key, pattern, "regex")


def _choice(key: Key, value: str) -> Filter:
    if value not in key.choices:
        raise ValueError(f"{key.name} is never {value!r}. {suggestion(value, key.choices)}")
    if value == "running":
        return Unknown(key)
    if key.choices == ("true", "false"):
        return Between(key, value == "true", value == "true")
    return Matches(key, value)


def _comparison(key: Key, operator: str, value: str) -> Filter:
    low, high = _extent(key, value.lower())
    if key.name in ("since", "until"):
        if operator not in (":", "="):
            raise ValueError(f"Write {key.name}:{value}, or compare with started_at.")
        operator = ">=" if key.name == "since" else "<="
    bounds = {
        ">": (math.nextafter(high, math.inf), None),
        ">=": (low, None),
        "<": (None, math.nextafter(low, -math.inf)),
        "<=": (None, high),
    }
    return Between(key, *bounds.get(operator, (low, high)))


def _extent(key: Key, value: str) -> tuple[float, float]:
    """The lowest and highest number that a value stands for."""
    if key.type == "time":
        return parse_period(value)
    if key.type == "status" and re.fullmatch(r"[1-5](xx|\*)", value):
        return int(value[0]) * 100, int(value[0]) * 100 + 99
    number = _NUMBER.fullmatch(value)
    if key.type == "duration" and (not number or number[2]):
        return parse_duration(value), parse_duration(value)
    if not number:
        example = "404 or 5xx" if key.type == "status" else "500 or 2k"
        raise ValueError(f"{key.name} takes a number, such as {example}.")
    unit = MILLISECOND if key.type == "duration" else {"": 1, "k": 10**3, "m": 10**6}[number[2]]
    # In binary, 1.1 times 1000 is not 1100.
    amount = float(Decimal(number[1].replace("_", "")) * unit)
    return amount, amount
