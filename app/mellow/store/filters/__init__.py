"""The filter language: its keys, its parser and its completion. The store turns it into SQL."""

from mellow.store.filters.completion import Completion, complete, term_for, with_term
from mellow.store.filters.keys import KEYS, KEYS_BY_NAME, TOKENS, Key
from mellow.store.filters.parser import FilterError, parse_filter, quote
from mellow.store.filters.times import parse_period
from mellow.store.filters.tree import (
    EVERYTHING,
    AllOf,
    AnyOf,
    Between,
    Filter,
    Matches,
    Not,
    Unknown,
    Words,
)

__all__ = [
    "EVERYTHING",
    "KEYS",
    "KEYS_BY_NAME",
    "TOKENS",
    "AllOf",
    "AnyOf",
    "Between",
    "Completion",
    "Filter",
    "FilterError",
    "Key",
    "Matches",
    "Not",
    "Unknown",
    "Words",
    "complete",
    "parse_filter",
    "parse_period",
    "quote",
    "term_for",
    "with_term",
]
