"""Edits filter text: completes keys and values, and reads or replaces the term of one key."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from mellow.store.filters.keys import KEYS, KEYS_BY_NAME, Key
from mellow.store.filters.parser import (
    KEY_AND_OPERATOR,
    LISTABLE_TYPES,
    LONGEST_FILTER,
    Term,
    quote,
    top_level_terms,
)
from mellow.store.filters.tree import AllOf, AnyOf, Filter, Not, Words

_MAX_COMPLETIONS = 50
# Unlike the parser, this accepts quotes and regular expressions that are not closed yet.
_OPEN_QUOTE = r'"(?:[^"\\]|\\.?)*"?'
_TERM = re.compile(
    rf"(?![-!])(?:\w+:?~/(?:[^/\\]|\\.?)*/?|'[^']*'|“[^”]*”?|{_OPEN_QUOTE}"
    rf"""|(?<=[:=])'[^']*'?|[^\s()"])+"""
)
_LIST_ITEM = re.compile(rf"(?:^|(?<=,))(?:{_OPEN_QUOTE}|'[^']*'?|[^,]*)")

ValuesInLog = Callable[[Key], Awaitable[list[str]]]


class Completion(NamedTuple):
    """One suggestion: replace `filter[start:end]` with `text`."""

    start: int
    end: int
    text: str
    help: str


async def complete(text: str, cursor: int, values: ValuesInLog) -> list[Completion]:
    """Returns the completions at the cursor, the best first.

    `values` gives the values that a key has in the log.
    """
    if len(text) > LONGEST_FILTER:
        return []
    start, end = _span_at(cursor, (term.span() for term in _TERM.finditer(text)))
    head = KEY_AND_OPERATOR.match(text, start, end)
    if not head:
        return _complete_keys(text[start:cursor], start, end)
    if cursor <= head.end(1):
        return _complete_keys(text[start:cursor], start, head.end())
    key = KEYS_BY_NAME.get(head[1].lower())
    if not key or head[2] == "~" or cursor < head.end():
        return []
    start = head.end()
    listed = []
    if key.type in LISTABLE_TYPES:
        items = list(_LIST_ITEM.finditer(text[start:end]))
        start, end = _span_at(cursor, ((start + i.start(), start + i.end()) for i in items))
        listed = [item[0] for item in items if head.end() + item.start() != start]
    known = list(key.choices)
    if key.type != "choice":
        known = await values(key) + known
    typed = re.sub(r"""^["']|["']$|\\(?=["\\])""", "", text[start:cursor])  # Without quoting.
    quoted = [quote(value) for value in _matching_values(typed, known)]
    suggestions = [value for value in quoted if value not in listed]
    return [Completion(start, end, value, key.help) for value in suggestions[:_MAX_COMPLETIONS]]


def _span_at(cursor: int, spans: Iterable[tuple[int, int]]) -> tuple[int, int]:
    return next((span for span in spans if span[0] <= cursor <= span[1]), (cursor, cursor))


def _complete_keys(typed: str, start: int, end: int) -> list[Completion]:
    return [
        Completion(start, end, f"{name}:", KEYS_BY_NAME[name].help)
        for name in [key.name for key in KEYS]
        if name.startswith(typed.lower())
    ]


def _matching_values(typed: str, known: Iterable[str]) -> list[str]:
    """Returns the values that start with what was typed, then those that contain it."""
    typed = typed.lower()
    containing = [value for value in dict.fromkeys(known) if value and typed in value.lower()]
    return sorted(containing, key=lambda value: not value.lower().startswith(typed))


def term_for(text: str, key_name: str) -> str | None:
    """Returns the filter's terms that are about this key alone, such as `-kind:system`.

    Raises FilterError if the text is not a filter.
    """
    about = [term.text for term in top_level_terms(text) if _is_about(term, key_name)]
    return " ".join(about) or None


def with_term(text: str, key_name: str, term: str | None) -> str:
    """Returns the filter with this key's terms replaced by `term`, such as `kind:model`.

    Raises FilterError if the text is not a filter.
    """
    terms = top_level_terms(text)
    texts = [old.text for old in terms if not _is_about(old, key_name)]
    if not term and len(texts) == len(terms):
        return text
    place = next((at for at, old in enumerate(terms) if _is_about(old, key_name)), len(terms))
    texts[place:place] = [new.text for new in top_level_terms(term or "")]
    return " ".join(texts)


def _is_about(term: Term, key_name: str) -> bool:
    return _keys_in(term.meaning) == {KEYS_BY_NAME[key_name]}


def _keys_in(condition: Filter) -> set[Key | None]:
    match condition:
        case AllOf(parts) | AnyOf(parts):
            return {key for part in parts for key in _keys_in(part)}
        case Not(inner):
            return _keys_in(inner)
        case Words():
            return {None}
        case _:
            return {condition.key}
