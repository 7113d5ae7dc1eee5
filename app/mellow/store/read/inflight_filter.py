"""Tests a filter on an exchange that is still in flight, and so is in no index."""

from collections.abc import Container

from mellow.base.records import Entry
from mellow.store.filters import AllOf, AnyOf, Between, Filter, Matches, Not, Unknown, Words
from mellow.store.read.filter_sql import (
    any_body_matches,
    any_header_matches,
    header_pattern,
    text_pattern,
)
from mellow.store.read.reader import LogReader
from mellow.store.search_index import has_words, indexed_text

WORDS = "words"
"""In `pending`, it stands for a filter's bare words, which have no key."""


async def verdict(
    log: LogReader, condition: Filter, entry: Entry, pending: Container[str] = ()
) -> bool | None:
    """Returns whether the entry matches the filter.

    Returns None if that depends on the `pending` keys, whose values are not known yet.
    """
    match condition:
        case AllOf(parts) | AnyOf(parts):
            # One match decides an OR, and one mismatch decides an AND.
            decisive = isinstance(condition, AnyOf)
            verdicts = [await verdict(log, part, entry, pending) for part in parts]
            if decisive in verdicts:
                return decisive
            if None in verdicts:
                return None
            return not decisive
        case Not(inner):
            found = await verdict(log, inner, entry, pending)
            return None if found is None else not found
        case Words(text, is_prefix):
            newest = [entry.content.newest.data] if entry.content.newest else []
            found = has_words(indexed_text(entry, newest).decode(), text, is_prefix)
            if not found and WORDS in pending:
                return None
            return found
        case Matches(key) if key.type in ("header", "body"):
            if key.type == "header":
                found = any_header_matches(header_pattern(condition), entry.content)
            else:
                found = any_body_matches(text_pattern(condition), entry.content)
            if not found and key.name in pending:
                return None
            return found
        case Matches(key) | Between(key) | Unknown(key):
            if key.name in pending:
                return None
            return bool(await log.matching(condition, [entry.record]))
