"""Tries a filter on an exchange that is still under way, and so is in no index."""

from collections.abc import Container

from mellow.base.records import Entry
from mellow.store.filters.tree import AllOf, AnyOf, Between, Filter, Matches, Not, Unknown, Words
from mellow.store.read.filter_sql import (
    any_body_matches,
    any_header_matches,
    header_pattern,
    text_pattern,
)
from mellow.store.read.reader import LogReader
from mellow.store.search_index import has_words, indexed_text

WORDS = "words"
"""Stands among the names of keys for a filter's bare words."""


async def verdict(
    log: LogReader, condition: Filter, entry: Entry, pending: Container[str] = ()
) -> bool | None:
    """None if it depends on the `pending` keys, whose values are still to come."""
    match condition:
        case AllOf(parts) | AnyOf(parts):
            decisive = isinstance(condition, AnyOf)
            verdicts = [await verdict(log, part, entry, pending) for part in parts]
            return decisive if decisive in verdicts else None if None in verdicts else not decisive
        case Not(inner):
            found = await verdict(log, inner, entry, pending)
            return None if found is None else not found
        case Words(text, is_prefix):
            newest = [entry.content.newest.data] if entry.content.newest else []
            found = has_words(indexed_text(entry, newest).decode(), text, is_prefix)
            return found or (None if WORDS in pending else False)
        case Matches(key) if key.type in ("header", "body"):
            if key.type == "header":
                found = any_header_matches(header_pattern(condition), entry.content)
            else:
                found = any_body_matches(text_pattern(condition), entry.content)
            return found or (None if key.name in pending else False)
        case Matches(key) | Between(key) | Unknown(key):
            if key.name in pending:
                return None
            return bool(await log.matching(condition, [entry.record]))
