"""The nodes of a parsed filter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mellow.store.filters.keys import Key


@dataclass(frozen=True, slots=True)
class Words:
    """A search for whole words, in this order, in the text that a record added."""

    text: str
    is_prefix: bool = False


@dataclass(frozen=True, slots=True)
class Between:
    """A number or a time within bounds, both included."""

    key: Key
    low: float | None
    high: float | None


@dataclass(frozen=True, slots=True)
class Matches:
    """A key whose text matches a literal value, a glob or a regular expression."""

    key: Key
    value: str
    syntax: Literal["literal", "glob", "regex"] = "literal"


@dataclass(frozen=True, slots=True)
class Unknown:
    """A key that has no value."""

    key: Key


@dataclass(frozen=True, slots=True)
class Not:
    """The opposite of a filter."""

    inner: "Filter"


@dataclass(frozen=True, slots=True)
class AllOf:
    """Filters that must all match. With none, every record matches."""

    parts: tuple["Filter", ...]


@dataclass(frozen=True, slots=True)
class AnyOf:
    """Filters of which at least one must match."""

    parts: tuple["Filter", ...]


Filter = Words | Between | Matches | Unknown | Not | AllOf | AnyOf

EVERYTHING = AllOf(())


def any_of(options: Sequence[Filter]) -> Filter:
    return options[0] if len(options) == 1 else AnyOf(tuple(options))
