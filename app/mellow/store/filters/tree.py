"""A parsed filter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from mellow.store.filters.keys import Key


@dataclass(frozen=True, slots=True)
class Words:
    """Whole words in this order, in what a record added."""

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
    key: Key
    value: str
    syntax: Literal["literal", "glob", "regex"] = "literal"


@dataclass(frozen=True, slots=True)
class Unknown:
    key: Key


@dataclass(frozen=True, slots=True)
class Not:
    inner: "Filter"


@dataclass(frozen=True, slots=True)
class AllOf:
    parts: tuple["Filter", ...]


@dataclass(frozen=True, slots=True)
class AnyOf:
    parts: tuple["Filter", ...]


Filter = Words | Between | Matches | Unknown | Not | AllOf | AnyOf

EVERYTHING = AllOf(())


def any_of(options: Sequence[Filter]) -> Filter:
    return options[0] if len(options) == 1 else AnyOf(tuple(options))
