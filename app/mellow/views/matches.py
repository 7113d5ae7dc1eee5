"""Shows what a filter's words matched in a record, which its summary may not hold."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from itertools import islice

from mellow.base.records import Record
from mellow.base.text import Line, Span, visible
from mellow.store.filters import AllOf, AnyOf, Filter, Matches, Words
from mellow.store.read.reader import LogReader
from mellow.store.read.steps import searched_texts
from mellow.views.lines import cut, line_width
from mellow_widgets.tree_search import Query

_BEFORE = 40
_AFTER = 200
_CLOSE = 100
_MOST_COMPARED = 500
_ROOM_FOR_BOTH = 64
RESENT_HINT: Span = ('body:"…" also finds text that was resent', "muted")


def queries_of(condition: Filter) -> list[Query]:
    """How to find a filter's words in a text, the closest way first. Empty if it has none."""
    phrases = _phrases_in(condition)
    if not phrases:
        return []
    if len(phrases) == 1:
        return [Query.any_of(phrases)]
    # People type a sentence without its quotes, and mean the place where it stands whole.
    return [Query.any_of([" ".join(phrases)]), Query.any_of(phrases)]


def searches_words(condition: Filter) -> bool:
    """Whether a filter has plain words, which match a resent text only where it first appears."""
    if isinstance(condition, AllOf | AnyOf):
        return any(map(searches_words, condition.parts))
    return isinstance(condition, Words)


async def excerpts_of_matches(
    log: LogReader, records: Sequence[Record], condition: Filter
) -> Mapping[str, Line]:
    """For each record's id, the text around its match. It is empty where none was found."""
    queries = queries_of(condition)
    if not queries or not records:
        return {}
    texts = await searched_texts(log, records)

    def excerpts() -> dict[str, Line]:
        return {record.id: _excerpt(texts.get(record.id, ""), queries) for record in records}

    return await asyncio.to_thread(excerpts)


def with_match(row: Line, excerpt: Line, width: int) -> Line:
    """A row's text with its match marked. If the match is not in sight, the excerpt joins it."""
    if not excerpt:
        return row
    (before, _), match, after = excerpt
    shown = cut(row, width)
    for index, (text, tone) in enumerate(shown):
        start, found, end = text.partition(match[0])
        if found and not start[-1:].isalnum():
            return [*shown[:index], (start, tone), match, (end, tone), *shown[index + 1 :]]
    lead: list[Span] = []
    if width >= _ROOM_FOR_BOTH:
        lead = [*cut(row, width * 2 // 5), ("  ", "plain")]
    room = max(0, (width - line_width(lead) - len(match[0])) // 3)
    if len(before) > room:
        before = "…" + before[len(before) - room :]
    return [*lead, ("⌕ ", "accent"), (before, "muted"), match, after]


def _excerpt(text: str, queries: Sequence[Query]) -> Line:
    """The text before the best match, the match, and the text after it."""
    for query in queries:
        found = _best_match(text, query)
        if found is None:
            continue
        start, end = found.span()
        before = text[max(0, start - _BEFORE) : start].rpartition("\n")[2].lstrip()
        after = text[end : end + _AFTER].partition("\n")[0]
        match = " ".join(found[0].split())
        return [(visible(before), "muted"), (visible(match), "selected"), (visible(after), "muted")]
    return ()


def _best_match(text: str, query: Query) -> re.Match[str] | None:
    """The first of the matches that have the most different words close after them, in a line."""
    matches = list(islice(query.pattern.finditer(text), _MOST_COMPARED))

    def words_near(index: int) -> int:
        start = matches[index].end()
        end = start + len(text[start : start + _CLOSE].partition("\n")[0])
        return len({one[0].lower() for one in matches[index : index + 8] if one.start() < end})

    if not matches:
        return None
    return matches[max(range(len(matches)), key=words_near)]


def _phrases_in(condition: Filter) -> list[str]:
    """The words that a filter looks for, with `*` after a prefix."""
    if isinstance(condition, Words):
        return [f"{condition.text}*" if condition.is_prefix else condition.text]
    if isinstance(condition, Matches) and condition.key.name == "body":
        return [f"{condition.value}*"] if condition.syntax == "literal" else []
    if isinstance(condition, AllOf | AnyOf):
        return [phrase for part in condition.parts for phrase in _phrases_in(part)]
    return []
