"""Turns a filter into SQL and full-text queries. Users' text is only ever a bound value."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import aiosqlite
import orjson

from mellow.base.errors import MellowError, UsageError
from mellow.base.records import Content
from mellow.base.text import as_text, one_line
from mellow.dialects.search_text import plain
from mellow.store.content import part_ids_in, unpack, unpack_content, unpack_numbers, unpack_piece
from mellow.store.errors import LogError
from mellow.store.filters import AllOf, AnyOf, Between, Filter, Matches, Not, Unknown, Words
from mellow.store.read import label_sql
from mellow.store.search_index import TAGGED_FIELDS, has_words, match_expression, tag

if TYPE_CHECKING:
    import regex

_HEADERS = "(SELECT headers_match(?, envelope) FROM contents WHERE contents.seq = records.seq)"
_BODIES = """(SELECT response_matches(?, envelope, response) OR EXISTS (
    SELECT 1 FROM json_each(unpack_numbers(contents.pieces)) AS part
    JOIN pieces_with_parts AS piece ON piece.id = part.value
    WHERE coalesce(piece_matches(?, piece.id, data), piece_matches(?, piece.id, data, parts))
) FROM contents WHERE contents.seq = records.seq)"""
# It is a view, since SQLite's parser has no room for it inside a deeply nested filter.
_PIECES_WITH_PARTS = """CREATE TEMP VIEW IF NOT EXISTS pieces_with_parts AS SELECT id, data, (
    SELECT json_group_object(CAST(one.id AS TEXT), hex(one.data))
    FROM json_each(part_ids(pieces.data)) AS wanted JOIN pieces AS one ON one.id = wanted.value
) AS parts FROM pieces"""

# A model call's summary starts with the model's name, which is not among its words.
_SUMMARY_TEXT = "iif(kind = 'model', ifnull(gist, summary), summary)"

_INDEXED_IDS = ("id", "trace_id", "replay_of")

REGEX_SECONDS = 2
_MAX_CACHED_RESULTS = 50_000


class Where:
    """A filter as an SQL condition: `sql`, and the `values` to bind to it."""

    def __init__(
        self,
        condition: Filter,
        *,
        in_flight: bool = False,
        seqs: range | None = None,
        on_few: bool = False,
    ) -> None:
        """Compiles the filter.

        `in_flight` is for activities that are not indexed yet: words are looked for in the summary.
        `seqs` limits the condition, and the work of its word searches, to those records. `on_few`
        says that so few records will be tested that it is quicker to ask the index about each.
        """
        self.values: list[Any] = []
        self._in_flight = in_flight
        self._seqs = seqs
        self._on_few = on_few
        self.sql = f"({self._in_seq_range('seq')} AND {self._compile(condition)})"

    def _in_seq_range(self, column: str) -> str:
        if self._seqs is None:
            return "1"
        return f"{column} >= {self._seqs.start} AND {column} < {self._seqs.stop}"

    def _compile(self, condition: Filter) -> str:
        match condition:
            case AllOf(parts):
                return f"({' AND '.join(map(self._compile, parts)) or 1})"
            case AnyOf(parts):
                return f"({' OR '.join(map(self._compile, parts))})"
            case Not(inner):
                # A record with no model is "not gpt-4", though SQL would call that unknown.
                return f"{self._compile(inner)} IS NOT TRUE"
            case Unknown(key) if key.is_of_run:
                known = label_sql.runs_where(key.column, f"{key.column} IS NOT NULL")
                return f"(trace_id IS NOT NULL AND trace_id NOT IN ({known}))"
            case Matches(key) | Between(key) if key.is_of_run:
                runs = label_sql.runs_where(key.column, self._label_test(condition))
                return f"(trace_id IN ({runs}))"
            case _:
                return self._test(condition)

    def _label_test(self, condition: Matches | Between) -> str:
        test = self._test(condition)
        if isinstance(condition, Matches) and condition.syntax == "literal":
            # Of a first question, the log's rows have one line.
            line = one_line(condition.value)
            if line != condition.value:
                return f"({test} OR {self._test(Matches(condition.key, line))})"
        return test

    def _test(self, condition: Unknown | Between | Words | Matches) -> str:
        match condition:
            case Unknown(key):
                return f"({key.column} IS NULL)"
            case Between(key, low, high):
                bounds = [(">=", low), ("<=", high)]
                tests = [self._bind(f"{key.column} {op} ?", n) for op, n in bounds if n is not None]
                return f"({' AND '.join(tests)})"
            case Words():
                return self._words(condition)
            case Matches():
                return self._matches(condition)

    def _words(self, words: Words) -> str:
        if self._in_flight:
            return self._bind(f"has_words({_SUMMARY_TEXT}, ?, ?)", words.text, words.is_prefix)
        if self._on_few and not words.is_prefix:
            probe = "SELECT 1 FROM search WHERE search MATCH ? AND rowid = records.seq"
            return self._bind(f"EXISTS ({probe})", match_expression(words))
        found = f"SELECT rowid FROM search WHERE search MATCH ? AND {self._in_seq_range('rowid')}"
        return self._bind(f"seq IN ({found})", match_expression(words))

    def _matches(self, match: Matches) -> str:
        key = match.key
        value = match.value
        column = key.column
        if key.type == "header":
            return self._bind(_HEADERS, header_pattern(match))
        if key.type == "body":
            return self._bind(_BODIES, *[text_pattern(match)] * 3)
        if match.syntax == "regex" and key.type == "names":
            return self._bind(f"replace({column}, ',', char(10)) REGEXP ?", f"(?m){value}")
        if match.syntax == "regex":
            return self._bind(f"{column} REGEXP ?", value)
        if match.syntax == "literal" and key.type == "choice":
            return self._bind(f"{column} = ?", value)
        if match.syntax == "literal" and key.type == "id":
            return self._bind(f"{column} >= ? AND {column} < ?", value.lower(), f"{value.lower()}~")
        if key.type == "names":
            pattern = _replace_wildcards(match, re.escape(value), "[^,]*", "[^,]", escape="\\")
            return self._bind(f"{column} REGEXP ?", f"(?:^|,){pattern}(?:,|$)")
        if not value.isascii():  # LIKE ignores the case of ASCII letters only.
            pattern = text_pattern(match)
            if key.type == "host":
                pattern += "(?::.*)?"  # Any port.
            if key.type != "text":
                pattern = f"^{pattern}$"
            return self._bind(f"{column} REGEXP ?", pattern)
        like = _like(match)
        test = f"{column} LIKE ? ESCAPE '\\'"
        if key.type == "host":
            return self._bind(f"{test} OR {test}", like, f"{like}:%")
        return self._bind(test, f"%{like}%" if key.type == "text" else like)

    def _bind(self, sql: str, *values: Any) -> str:
        self.values += values
        return f"({sql})"


def _replace_wildcards(
    match: Matches, escaped: str, star: str, question_mark: str, escape: str
) -> str:
    """Translates a glob's `*` and `?`, each of which follows `escape` in the escaped text."""
    if match.syntax != "glob":
        return escaped
    escaped = escaped.replace(f"{escape}*", star)
    if match.key.type in ("text", "body"):
        return escaped  # In a URL or a body, a question mark is usually meant literally.
    return escaped.replace(f"{escape}?", question_mark)


def _like(match: Matches) -> str:
    return _replace_wildcards(
        match, re.sub(r"[\\%_]", r"\\\g<0>", match.value), "%", "_", escape=""
    )


def text_pattern(match: Matches) -> str:
    """Returns the match's value as a regular expression."""
    if match.syntax == "regex":
        return match.value
    return _replace_wildcards(match, re.escape(match.value), "(?s:.*)", ".", escape="\\")


def header_pattern(match: Matches) -> str:
    """Returns a regular expression that matches headers written as `name: value`."""
    if match.syntax == "regex":
        return match.value
    name, *value = (
        text_pattern(Matches(match.key, part.strip(), match.syntax))
        for part in re.split("[=:]", match.value, maxsplit=1)
    )
    return f"^{name.replace('(?s:.*)', '[^:]*')}: .*{''.join(value)}"


class QueryPlan(NamedTuple):
    """A filter split into the part that the full-text index answers, and the rest."""

    search: str | None
    """A query for the full-text index."""
    rest: Sequence[Filter]
    """The terms that must be tested in SQL."""


def terms_of(condition: Filter) -> Iterator[Filter]:
    """Yields the terms that must all match."""
    if isinstance(condition, AllOf):
        for part in condition.parts:
            yield from terms_of(part)
    else:
        yield condition


def plan_query(terms: Sequence[Filter]) -> QueryPlan:
    """Splits the terms into one full-text query and those that it cannot answer."""
    wanted = []
    unwanted = []
    rest = []
    for term in terms:
        if search := _index_query(term):
            wanted.append(search)
        elif isinstance(term, Not) and (search := _index_query(term.inner)):
            unwanted.append(search)
        else:
            rest.append(term)
    if not wanted:  # In FTS5, NOT needs something on its left.
        return QueryPlan(None, terms)
    query = f"({' AND '.join(wanted)})"
    if unwanted:
        query = f"({query} NOT ({' OR '.join(unwanted)}))"
    return QueryPlan(query, rest)


def names_an_id(term: Filter) -> bool:
    """Whether the term asks for an id that a B-tree index can look up."""
    return (
        isinstance(term, Matches) and term.syntax == "literal" and term.key.column in _INDEXED_IDS
    )


def starts_allowed(terms: Sequence[Filter]) -> tuple[float, float]:
    """Returns the earliest and the latest start time that the terms allow."""
    return _bounds(terms, "started_us")


def shortest_allowed(terms: Sequence[Filter]) -> float:
    """Returns the shortest duration that the terms allow."""
    return max(0, _bounds(terms, "duration_us")[0])


def _bounds(terms: Sequence[Filter], column: str) -> tuple[float, float]:
    limits = [term for term in terms if isinstance(term, Between) and term.key.column == column]
    return (
        max((limit.low for limit in limits if limit.low is not None), default=-math.inf),
        min((limit.high for limit in limits if limit.high is not None), default=math.inf),
    )


def _index_query(condition: Filter) -> str | None:
    """Returns a full-text query that finds exactly the matching records, if there is one."""
    match condition:
        case Words():
            return match_expression(condition)
        case Matches(key, value, "literal") if key.column in TAGGED_FIELDS:
            if value.isascii() and "," not in value:
                return tag(key.column, value)
        case Between(key, low, high) if key.column == "status" and low is not None:
            if low == high == int(low):
                return tag("status", int(low))
            if low in range(100, 1000, 100) and high == low + 99:
                return tag("status", f"{int(low) // 100}xx")
        case AnyOf(parts):
            searches = list(filter(None, map(_index_query, parts)))
            if len(searches) == len(parts):
                return f"({' OR '.join(searches)})"
        case AllOf(parts):
            search, rest = plan_query(parts)
            if not rest:
                return search
    return None


class FilterFunctions:
    """The Python functions that a filter's SQL calls, for one connection."""

    def __init__(self) -> None:
        self.problem: MellowError | None = None
        """SQLite hides why a function failed, so it is noted here."""
        # Ids are never reused, so a resent history is searched once.
        self._piece_results: dict[tuple[str, int], bool] = {}

    async def install(self, db: aiosqlite.Connection) -> None:
        functions: dict[str, Callable[..., object]] = {
            "regexp": _search,
            "has_words": has_words,
            "headers_match": _headers_match,
            "response_matches": _response_matches,
            "piece_matches": self._piece_matches,
            "part_ids": _part_ids_as_json,
            "unpack_numbers": _numbers_as_json,
        }
        for name, function in functions.items():
            await db.create_function(name, -1, partial(self._call, function))
        await db.execute_fetchall(_PIECES_WITH_PARTS)

    def _call(self, function: Callable[..., object], *arguments: object) -> object:
        try:
            return function(*arguments)
        except TimeoutError:
            self.problem = UsageError(
                f"The regular expression took over {REGEX_SECONDS} s on one record. "
                "Make it simpler."
            )
            raise
        except (ValueError, TypeError, KeyError):
            self.problem = LogError("A record's content is damaged. `mellow verify` names it.")
            raise

    def _piece_matches(
        self, pattern: str, piece_id: int, data: bytes, parts: str = "{}"
    ) -> bool | None:
        """None asks for the piece's parts. They come as JSON, in hexadecimal by id."""
        results = self._piece_results
        if (pattern, piece_id) not in results:
            packed = {int(key): bytes.fromhex(part) for key, part in orjson.loads(parts).items()}
            if not packed and part_ids_in([data]):
                return None
            if len(results) > _MAX_CACHED_RESULTS:
                results.clear()
            results[pattern, piece_id] = _body_matches(pattern, unpack_piece(data, packed))
        return results[pattern, piece_id]


def any_header_matches(pattern: str, content: Content) -> bool:
    sides = filter(None, (content.request, content.response))
    return any(_search(pattern, f"{name}: {value}") for s in sides for name, value in s.headers)


def any_body_matches(pattern: str, content: Content) -> bool:
    bodies = (side.body for side in (content.request, content.response) if side and side.body)
    return _search(pattern, content.output or None) or any(
        _body_matches(pattern, body) for body in bodies
    )


def _headers_match(pattern: str, envelope: bytes) -> bool:
    return any_header_matches(pattern, unpack_content(envelope))


def _response_matches(pattern: str, envelope: bytes, response: bytes) -> bool:
    return any_body_matches(pattern, unpack_content(envelope, b"", unpack(response)))


def _body_matches(pattern: str, body: bytes) -> bool:
    """Searches a body as sent, and unescaped: `units":0` also finds `units\\":0`."""
    text = as_text(body)
    return _search(pattern, text) or ("\\" in text and _search(pattern, plain(text)))


def _search(pattern: str, text: object) -> bool:
    if text is None:
        return False
    # `concurrent` lets go of the GIL, so that a slow match does not freeze the screen.
    return bool(_compiled(pattern).search(str(text), concurrent=True, timeout=REGEX_SECONDS))


@lru_cache(maxsize=64)
def _compiled(pattern: str) -> "regex.Pattern[str]":
    # Unlike `re`, this library can give up on a pattern that would run for ever.
    import regex

    return regex.compile(pattern, regex.IGNORECASE)


def _part_ids_as_json(packed: bytes) -> str:
    return orjson.dumps(part_ids_in([packed])).decode()


def _numbers_as_json(packed: bytes) -> str:
    return orjson.dumps(unpack_numbers(packed)).decode()
