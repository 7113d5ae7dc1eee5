"""Parses a filter. Terms side by side must all hold, and OR binds more loosely than that."""

import fnmatch
import math
import re
from decimal import Decimal
from typing import NamedTuple
from unicodedata import combining, east_asian_width

from mellow.base.errors import UsageError, suggestion
from mellow.base.text import visible, well_formed
from mellow.base.units import MILLISECOND, parse_duration
from mellow.store.filters.keys import KEYS_BY_NAME, Key
from mellow.store.filters.times import parse_period
from mellow.store.filters.tree import AllOf, Between, Filter, Matches, Not, Unknown, Words, any_of

_ORDERED_TYPES = ("number", "status", "duration", "time")
LISTABLE_TYPES = ("choice", "name", "names", "host", "id", "status")
_NUMBER = re.compile(r"\$?(\d[\d_]{0,17}(?:\.\d+)?|\.\d+)([km]?)")
_REPEAT = re.compile(r"\{\s*(\d+)[\d,\s]*\}")
_MOST_REPEATS = 100_000

LONGEST_FILTER = 2000
_DEEPEST = 8
_MOST_VALUES = 200
_SHOWN = 76
_RESERVED = ("null", "unknown", "or", "and", "not")

KEY_AND_OPERATOR = re.compile(r"([A-Za-z_]\w*)(?::?(>=|<=|!=|[<>~=])|:)")
_SPACE = re.compile(r"\s*")
_OR = re.compile(r"OR(?![^\s(])", re.IGNORECASE)
_AND = re.compile(r"AND(?![^\s(])", re.IGNORECASE)
_NOT = re.compile(r"[-!](?=\S)|NOT(?![^\s(])")
_BARE = re.compile(r"[^\s()]+")
_LIST_ITEM = re.compile(r"[^\s(),]+")
_COMMAS = re.compile(",+")
_NAME_BEFORE_QUOTE = re.compile(r"""[^\s()"'“=]+=(?=")""")
_DAY_AND_CLOCK = re.compile(r"(?i:[\d./-]{8,10}|today|yesterday) +\d\d?:\d\d[^\s()]*")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"|\'([^\']*)\'|“([^”]*)”', re.DOTALL)
_REGEX = re.compile(r"/((?:[^/\\]|\\.)*)/i?(?![^\s)])")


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


class FilterError(UsageError):
    def __init__(self, text: str, start: int, end: int, problem: str) -> None:
        self.start, self.end, self.problem = start, max(end, start + 1), problem
        # One row of a terminal, or the pointer would not stand under its spot.
        first = max(0, min(start - _SHOWN // 2, len(text) - _SHOWN))
        shown = "…" * bool(first) + text[first : first + _SHOWN]
        start += bool(first) - first
        spot = shown[start : start + self.end - self.start]
        pointer = " " * _width(shown[:start]) + "^" * max(1, _width(spot))
        more = "…" * (first + _SHOWN < len(text))
        super().__init__(f"{problem}\n  {visible(shown)}{more}\n  {pointer}")


def _width(text: str) -> int:
    """In a terminal's columns."""
    return sum(1 + (east_asian_width(c) in "WF") - bool(combining(c)) for c in visible(text))


class Term(NamedTuple):
    text: str
    meaning: Filter


def parse_filter(text: str) -> Filter:
    return _Parser(text).whole()


def top_level_terms(text: str) -> list[Term]:
    """The terms that must all hold, each spelled so that it can stand beside another."""
    parser = _Parser(text)
    whole = parser.whole()
    return [Term(f"({text.strip()})", whole)] if parser.has_outer_or else parser.outer_terms


def quote(value: str) -> str:
    """The value as a filter must spell it to mean just that."""
    if re.fullmatch(r"\w[\w.:/@+-]*", value) and value.lower() not in _RESERVED:
        return value
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > LONGEST_FILTER:
            problem = f"A filter holds at most {LONGEST_FILTER} characters."
            raise FilterError(text, 0, _SHOWN, problem)
        self._text = well_formed(text).replace("\0", " ").replace("\ufeff", " ")
        self._at = 0
        self._values = 0
        self.outer_terms: list[Term] = []
        self.has_outer_or = False

    def whole(self) -> Filter:
        parsed = self._alternatives(depth=0)
        if self._at < len(self._text):
            raise self._error(self._at, "This bracket closes nothing. Remove it.")
        return parsed

    def _alternatives(self, depth: int) -> Filter:
        options = [self._terms(depth)]
        while joint := self._take(_OR):
            self.has_outer_or |= depth == 0
            options.append(self._terms(depth))
            if AllOf(()) in options[-2:]:
                raise FilterError(self._text, *joint.span(), "OR needs a term on each side.")
        return any_of(options)

    def _terms(self, depth: int) -> Filter:
        terms: list[Filter] = []
        while not self._at_end_of_terms():
            if not terms or not self._take(_AND):
                start = self._at
                terms.append(self._term(depth))
                if depth == 0:
                    self.outer_terms.append(Term(self._text[start : self._at], terms[-1]))
        return terms[0] if len(terms) == 1 else AllOf(tuple(terms))

    def _at_end_of_terms(self) -> bool:
        self._take(_SPACE)
        return self._next() in ("", ")") or _OR.match(self._text, self._at) is not None

    def _term(self, depth: int) -> Filter:
        start = self._at
        if depth > _DEEPEST:
            raise self._error(start, f"A filter nests at most {_DEEPEST} deep.")
        if self._take(_NOT):
            if self._at_end_of_terms():
                raise self._error(start, "There is nothing here to negate.")
            return Not(self._term(depth + 1))
        if self._next() == "(":
            self._at += 1
            inner = self._alternatives(depth + 1)
            if self._next() != ")":
                raise FilterError(self._text, start, start, "This bracket is never closed.")
            self._at += 1
            return inner
        if not re.match(r"https?://", self._text[start:]) and (
            head := self._take(KEY_AND_OPERATOR)
        ):
            return self._condition(head)
        self._count_value()
        text, quoted = self._value()
        is_prefix = text.endswith("*") if not quoted else self._take(re.compile(r"\*")) is not None
        if not any(character.isalnum() for character in text):
            raise self._error(start, f"Search finds words. For symbols, write body:{quote(text)}.")
        return Words(text.rstrip("*"), is_prefix)

    def _condition(self, head: re.Match[str]) -> Filter:
        name, operator = head[1].lower(), head[2] or ":"
        if name not in KEYS_BY_NAME:
            nearest = suggestion(name, KEYS_BY_NAME)
            fix = "To search for this text, put it in quotes."
            fix = f"{nearest} {fix}" if nearest.endswith("?") else fix
            raise FilterError(self._text, *head.span(1), f"There is no key {name!r}. {fix}")
        key = KEYS_BY_NAME[name]
        options = [self._option(key, head)]
        while self._is_list(key, operator) and self._take(_COMMAS) and not self._at_break():
            options.append(self._option(key, head))
        return Not(any_of(options)) if operator == "!=" else any_of(options)

    def _option(self, key: Key, head: re.Match[str]) -> Filter:
        self._count_value()
        start, operator = self._at, head[2] if head[2] not in (None, "!=") else ":"
        if operator == "~" and self._next() == "/":
            if not (pattern := self._take(_REGEX)):
                raise self._error(start, "End the regular expression with /, and write \\/ inside.")
            value, quoted = pattern[1], True
        elif key.type == "time" and (spaced := self._take(_DAY_AND_CLOCK)):
            value, quoted = spaced[0], False
        else:
            value, quoted = self._value(_LIST_ITEM if self._is_list(key, operator) else _BARE)
        if not value:
            raise self._error(head.start(), f"Put a value right after {head[0]}")
        try:
            return condition(key, operator, value, quoted=quoted)
        except ValueError as error:
            raise self._error(start, str(error)) from None

    def _value(self, bare: re.Pattern[str] = _BARE) -> tuple[str, bool]:
        """The text, and whether it was quoted."""
        # header:name="two words"
        name = found[0] if (found := self._take(_NAME_BEFORE_QUOTE)) else ""
        if found := self._take(_QUOTED):
            unescaped = re.sub(r'\\(["\\])', r"\1", found[1] or "")
            return name + (unescaped or found[2] or found[3] or ""), True
        if self._next() in ('"', "“"):
            raise self._error(self._at, "This quote is never closed.")
        return found[0] if (found := self._take(bare)) else "", False

    def _count_value(self) -> None:
        self._values += 1
        if self._values > _MOST_VALUES:
            raise self._error(self._at, f"A filter holds at most {_MOST_VALUES} words and values.")

    @staticmethod
    def _is_list(key: Key, operator: str) -> bool:
        return key.type in LISTABLE_TYPES and operator != "~"

    def _at_break(self) -> bool:
        return not _BARE.match(self._text, self._at)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _next(self) -> str:
        return self._text[self._at : self._at + 1]

    def _error(self, start: int, problem: str) -> FilterError:
        return FilterError(self._text, start, self._at, problem)
