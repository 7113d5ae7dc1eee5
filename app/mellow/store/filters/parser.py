"""Parses filter text into a tree. Terms side by side must all match; OR binds more loosely."""

import fnmatch
import math
import re
from decimal import Decimal
from typing import NamedTuple
from unicodedata import combining, east_asian_width

from mellow.base.errors import UsageError, suggestion
from mellow.base.records import REPORTED_SOURCES
from mellow.base.text import visible, well_formed
from mellow.base.units import MILLISECOND, parse_duration
from mellow.store.filters.keys import KEYS_BY_NAME, Key
from mellow.store.filters.times import parse_period
from mellow.store.filters.tree import AllOf, Between, Filter, Matches, Not, Unknown, Words, any_of

_ORDERED_TYPES = ("number", "status", "duration", "time")
LISTABLE_TYPES = ("choice", "name", "names", "host", "id", "status")
_NUMBER = re.compile(r"\$?(\d[\d_]{0,17}(?:\.\d+)?|\.\d+)([km]?)")
_REPEAT = re.compile(r"\{\s*(\d+)[\d,\s]*\}")
_MAX_REPEATS = 100_000

LONGEST_FILTER = 2000
_MAX_DEPTH = 8
_MAX_VALUES = 200
_SHOWN_COLUMNS = 76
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

_NAMES_NO_HOST = AllOf(
    (
        any_of([Matches(KEYS_BY_NAME["source"], source) for source in REPORTED_SOURCES]),
        Unknown(KEYS_BY_NAME["host"]),
    )
)
"""Such a record is stored as local, but nothing says where it went."""


class FilterError(UsageError):
    """A filter that cannot be parsed. The message points at the place in its text."""

    def __init__(self, text: str, start: int, end: int, problem: str) -> None:
        self.start = start
        self.end = max(end, start + 1)
        self.problem = problem
        # Show one terminal row at most, or the pointer would not line up with the text.
        first = max(0, min(start - _SHOWN_COLUMNS // 2, len(text) - _SHOWN_COLUMNS))
        shown = text[first : first + _SHOWN_COLUMNS]
        offset = start - first
        if first:
            shown = f"…{shown}"
            offset += 1
        spot = shown[offset : offset + self.end - self.start]
        pointer = " " * _width(shown[:offset]) + "^" * max(1, _width(spot))
        more = "…" if first + _SHOWN_COLUMNS < len(text) else ""
        super().__init__(f"{problem}\n  {visible(shown)}{more}\n  {pointer}")


class Term(NamedTuple):
    """One term of a filter: its text, and what it parses to."""

    text: str
    meaning: Filter


def parse_filter(text: str) -> Filter:
    """Parses filter text. Raises FilterError if it is not a filter."""
    return _Parser(text).whole()


def top_level_terms(text: str) -> list[Term]:
    """Returns the terms that must all match. A filter with an outer OR is one term, in brackets."""
    parser = _Parser(text)
    whole = parser.whole()
    if parser.has_outer_or:
        return [Term(f"({text.strip()})", whole)]
    return parser.outer_terms


def quote(value: str) -> str:
    """Returns the value with quotes, if a filter needs them to take it literally."""
    if re.fullmatch(r"\w[\w.:/@+-]*", value) and value.lower() not in _RESERVED:
        return value
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


class _Parser:
    """A recursive-descent parser of one filter."""

    def __init__(self, text: str) -> None:
        if len(text) > LONGEST_FILTER:
            problem = f"A filter holds at most {LONGEST_FILTER} characters."
            raise FilterError(text, 0, _SHOWN_COLUMNS, problem)
        self._text = well_formed(text).replace("\0", " ").replace("\ufeff", " ")
        self._position = 0
        self._value_count = 0
        self.outer_terms: list[Term] = []
        self.has_outer_or = False

    def whole(self) -> Filter:
        parsed = self._alternatives(depth=0)
        if self._position < len(self._text):
            raise self._error(self._position, "This bracket closes nothing. Remove it.")
        return parsed

    def _alternatives(self, depth: int) -> Filter:
        options = [self._terms(depth)]
        while or_word := self._take(_OR):
            if depth == 0:
                self.has_outer_or = True
            options.append(self._terms(depth))
            if AllOf(()) in options[-2:]:
                raise FilterError(self._text, *or_word.span(), "OR needs a term on each side.")
        return any_of(options)

    def _terms(self, depth: int) -> Filter:
        terms: list[Filter] = []
        while not self._at_end_of_terms():
            if not terms or not self._take(_AND):
                start = self._position
                terms.append(self._term(depth))
                if depth == 0:
                    self.outer_terms.append(Term(self._text[start : self._position], terms[-1]))
        return terms[0] if len(terms) == 1 else AllOf(tuple(terms))

    def _at_end_of_terms(self) -> bool:
        self._take(_SPACE)
        return self._peek() in ("", ")") or _OR.match(self._text, self._position) is not None

    def _term(self, depth: int) -> Filter:
        start = self._position
        if depth > _MAX_DEPTH:
            raise self._error(start, f"A filter nests at most {_MAX_DEPTH} deep.")
        if self._take(_NOT):
            if self._at_end_of_terms():
                raise self._error(start, "There is nothing here to negate.")
            return Not(self._term(depth + 1))
        if self._peek() == "(":
            self._position += 1
            inner = self._alternatives(depth + 1)
            if self._peek() != ")":
                raise FilterError(self._text, start, start, "This bracket is never closed.")
            self._position += 1
            return inner
        if not self._text.startswith(("http://", "https://"), start):
            head = self._take(KEY_AND_OPERATOR)
            if head:
                return self._condition(head)
        self._count_value()
        text, quoted = self._value()
        if quoted:
            is_prefix = self._take(re.compile(r"\*")) is not None
        else:
            is_prefix = text.endswith("*")
        if not any(character.isalnum() for character in text):
            raise self._error(start, f"Search finds words. For symbols, write body:{quote(text)}.")
        return Words(text.rstrip("*"), is_prefix)

    def _condition(self, head: re.Match[str]) -> Filter:
        name = head[1].lower()
        operator = head[2] or ":"
        if name not in KEYS_BY_NAME:
            nearest = suggestion(name, KEYS_BY_NAME)
            fix = "To search for this text, put it in quotes."
            if nearest.endswith("?"):
                fix = f"{nearest} {fix}"
            raise FilterError(self._text, *head.span(1), f"There is no key {name!r}. {fix}")
        key = KEYS_BY_NAME[name]
        options = [self._option(key, head)]
        while self._is_list(key, operator) and self._take(_COMMAS) and not self._at_break():
            options.append(self._option(key, head))
        if operator == "!=":
            return Not(any_of(options))
        return any_of(options)

    def _option(self, key: Key, head: re.Match[str]) -> Filter:
        self._count_value()
        start = self._position
        operator = head[2] if head[2] not in (None, "!=") else ":"
        if operator == "~" and self._peek() == "/":
            pattern = self._take(_REGEX)
            if not pattern:
                raise self._error(start, "End the regular expression with /, and write \\/ inside.")
            value = pattern[1]
            quoted = True
        elif key.type == "time" and (spaced := self._take(_DAY_AND_CLOCK)):
            value = spaced[0]
            quoted = False
        else:
            bare = _LIST_ITEM if self._is_list(key, operator) else _BARE
            value, quoted = self._value(bare)
        if not value:
            raise self._error(head.start(), f"Put a value right after {head[0]}")
        try:
            return condition(key, operator, value, quoted=quoted)
        except ValueError as error:
            raise self._error(start, str(error)) from None

    def _value(self, bare: re.Pattern[str] = _BARE) -> tuple[str, bool]:
        """Reads a value. Returns its text, and whether it was quoted."""
        name = self._take_text(_NAME_BEFORE_QUOTE)  # As in header:name="two words".
        found = self._take(_QUOTED)
        if found:
            unescaped = re.sub(r'\\(["\\])', r"\1", found[1] or "")
            return name + (unescaped or found[2] or found[3] or ""), True
        if self._peek() in ('"', "“"):
            raise self._error(self._position, "This quote is never closed.")
        return self._take_text(bare), False

    def _count_value(self) -> None:
        self._value_count += 1
        if self._value_count > _MAX_VALUES:
            raise self._error(
                self._position, f"A filter holds at most {_MAX_VALUES} words and values."
            )

    @staticmethod
    def _is_list(key: Key, operator: str) -> bool:
        return key.type in LISTABLE_TYPES and operator != "~"

    def _at_break(self) -> bool:
        return not _BARE.match(self._text, self._position)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Matches the pattern at the current position, and moves past the match."""
        found = pattern.match(self._text, self._position)
        if found:
            self._position = found.end()
        return found

    def _take_text(self, pattern: re.Pattern[str]) -> str:
        found = self._take(pattern)
        return found[0] if found else ""

    def _peek(self) -> str:
        return self._text[self._position : self._position + 1]

    def _error(self, start: int, problem: str) -> FilterError:
        return FilterError(self._text, start, self._position, problem)


def condition(key: Key, operator: str, value: str, *, quoted: bool) -> Filter:
    """Returns the filter for one key, operator and value. Raises ValueError if it is invalid.

    A quoted value is taken literally: no globs and no `null`.
    """
    if operator == "~":
        return _regex(key, value)
    compares = operator not in (":", "=")
    if not quoted and not compares and key.column and value.lower() in ("null", "unknown"):
        if key.name == "locality":
            return AllOf((Matches(key, "local"), _NAMES_NO_HOST))
        return Unknown(key)
    if key.type in _ORDERED_TYPES:
        return _comparison(key, operator, value)
    if compares:
        raise ValueError(f"{key.name} cannot be compared with {operator}. Write {key.name}:VALUE.")
    if key.type == "id" and value.lower() == "last":
        raise ValueError(f"{key.name} takes an id or its start. `mellow trace` lists the ids.")
    # In a URL or a body, a question mark is usually meant literally.
    has_wildcard = "*" in value or ("?" in value and key.type not in ("text", "body"))
    is_glob = has_wildcard and not quoted
    if key.type != "choice":
        return Matches(key, value, "glob" if is_glob else "literal")
    matching = fnmatch.filter(key.choices, value.lower()) if is_glob else []
    return any_of([_choice(key, choice) for choice in matching or [value.lower()]])


def _regex(key: Key, pattern: str) -> Filter:
    import regex

    if key.type in _ORDERED_TYPES:
        raise ValueError(f"{key.name} is not text. Compare it with :, < or >.")
    # The library unrolls counted repeats as it compiles, where no time limit applies.
    if math.prod(int(count) or 1 for count in _REPEAT.findall(pattern)) > _MAX_REPEATS:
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
    if (key.name, value) == ("locality", "local"):
        return AllOf((Matches(key, value), Not(_NAMES_NO_HOST)))
    if key.choices == ("true", "false"):
        return Between(key, value == "true", value == "true")
    return Matches(key, value)


def _comparison(key: Key, operator: str, value: str) -> Filter:
    low, high = _value_range(key, value.lower())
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


def _value_range(key: Key, value: str) -> tuple[float, float]:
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
    if key.type == "duration":
        unit = MILLISECOND
    else:
        unit = {"": 1, "k": 10**3, "m": 10**6}[number[2]]
    # In binary, 1.1 times 1000 is not 1100.
    amount = float(Decimal(number[1].replace("_", "")) * unit)
    return amount, amount


def _width(text: str) -> int:
    """Returns how many terminal columns the text takes."""
    width = 0
    for character in visible(text):
        width += 2 if east_asian_width(character) in "WF" else 1
        if combining(character):
            width -= 1
    return width
