"""Turns a filter into SQL. Users' text only ever travels as a bound value."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import aiosqlite
import orjson

from mellow.base.errors import MellowError, UsageError
from mellow.base.records import Content
from mellow.base.text import as_text
from mellow.dialects.search_text import plain
from mellow.store.content import unpack, unpack_content, unpack_numbers
from mellow.store.database import LogError
from mellow.store.filters.tree import AllOf, AnyOf, Between, Filter, Matches, Not, Unknown, Words
from mellow.store.search_index import TAGGED_FIELDS, has_words, match_expression, tag

if TYPE_CHECKING:
    import regex

_HEADERS = "(SELECT headers_match(?, envelope) FROM contents WHERE contents.seq = records.seq)"
_BODIES = """(SELECT response_matches(?, envelope, response) OR EXISTS (
    SELECT 1 FROM json_each(unpack_numbers(contents.pieces)) AS part
    JOIN pieces ON pieces.id = part.value WHERE piece_matches(?, pieces.id, pieces.data)
) FROM contents WHERE contents.seq = records.seq)"""

# A model call's summary starts with the model's name, which is not among its words.
_SAID_SO_FAR = "iif(kind = 'model', ifnull(gist, summary), summary)"

_INDEXED_IDS = ("id", "trace_id", "replay_of")

REGEX_SECONDS = 2
_REMEMBERED_PIECES = 50_000


class Where:
    def __init__(
        self,
        condition: Filter,
        *,
        in_flight: bool = False,
        seqs: range | None = None,
        on_few: bool = False,
    ) -> None:
        """An activity in flight is not indexed yet, so words are sought in its summary.

        `seqs` confines the condition, and the work of its word searches, to those records.
        `on_few` says that it will be tested on so few that the index is best asked about each.
        """
        self.values: list[Any] = []
        self._in_flight, self._seqs, self._on_few = in_flight, seqs, on_few
        self.sql = f"({self._confined('seq')} AND {self._compile(condition)})"

    def _confined(self, column: str) -> str:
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
            return self._bind(f"has_words({_SAID_SO_FAR}, ?, ?)", words.text, words.is_prefix)
        if self._on_few and not words.is_prefix:
            probe = "SELECT 1 FROM search WHERE search MATCH ? AND rowid = records.seq"
            return self._bind(f"EXISTS ({probe})", match_expression(words))
        found = f"SELECT rowid FROM search WHERE search MATCH ? AND {self._confined('rowid')}"
        return self._bind(f"seq IN ({found})", match_expression(words))

    def _matches(self, match: Matches) -> str:
        key, value, column = match.key, match.value, match.key.column
        if key.type == "header":
            return self._bind(_HEADERS, header_pattern(match))
        if key.type == "body":
            return self._bind(_BODIES, text_pattern(match), text_pattern(match))
        if match.syntax == "regex" and key.type == "names":
            return self._bind(f"replace({column}, ',', char(10)) REGEXP ?", f"(?m){value}")
        if match.syntax == "regex":
            return self._bind(f"{column} REGEXP ?", value)
        if match.syntax == "literal" and key.type == "choice":
            return self._bind(f"{column} = ?", value)
        if match.syntax == "literal" and key.type == "id":
            return self._bind(f"{column} >= ? AND {column} < ?", value.lower(), f"{value.lower()}~")
        if key.type == "names":
            pattern = _wildcards(match, re.escape(value), "[^,]*", "[^,]", spelled="\\")
            return self._bind(f"{column} REGEXP ?", f"(?:^|,){pattern}(?:,|$)")
        if not value.isascii():  # LIKE ignores the case of ASCII letters only.
            port = "(?::.*)?" if key.type == "host" else ""
            pattern = (
                text_pattern(match) if key.type == "text" else f"^{text_pattern(match)}{port}$"
            )
            return self._bind(f"{column} REGEXP ?", pattern)
        like, test = _like(match), f"{column} LIKE ? ESCAPE '\\'"
        if key.type == "host":
            return self._bind(f"{test} OR {test}", like, f"{like}:%")
        return self._bind(test, f"%{like}%" if key.type == "text" else like)

    def _bind(self, sql: str, *values: Any) -> str:
        self.values += values
        return f"({sql})"


def _wildcards(match: Matches, escaped: str, star: str, mark: str, spelled: str) -> str:
    if match.syntax != "glob":
        return escaped
    escaped = escaped.replace(f"{spelled}*", star)
    # In a URL or a body, a question mark is usually just that.
    return escaped if match.key.type in ("text", "body") else escaped.replace(f"{spelled}?", mark)


def _like(match: Matches) -> str:
    return _wildcards(match, re.sub(r"[\\%_]", r"\\\g<0>", match.value), "%", "_", spelled="")


def text_pattern(match: Matches) -> str:
    if match.syntax == "regex":
        return match.value
    return _wildcards(match, re.escape(match.value), "(?s:.*)", ".", spelled="\\")


def header_pattern(match: Matches) -> str:
    """Headers are matched as lines of `name: value`."""
    if match.syntax == "regex":
        return match.value
    name, *value = (
        text_pattern(Matches(match.key, part.strip(), match.syntax))
        for part in re.split("[=:]", match.value, maxsplit=1)
    )
    return f"^{name.replace('(?s:.*)', '[^:]*')}: .*{''.join(value)}"


class QueryPlan(NamedTuple):
    search: str | None
    """A query for the full-text index."""
    rest: Sequence[Filter]
    """What must hold besides."""


def terms_of(condition: Filter) -> Iterator[Filter]:
    """The conditions that must all hold."""
    if isinstance(condition, AllOf):
        for part in condition.parts:
            yield from terms_of(part)
    else:
        yield condition


def narrow(terms: Sequence[Filter]) -> QueryPlan:
    wanted, unwanted, rest = [], [], []
    for term in terms:
        if search := _search_for(term):
            wanted.append(search)
        elif isinstance(term, Not) and (search := _search_for(term.inner)):
            unwanted.append(search)
        else:
            rest.append(term)
    if not wanted:  # The index can only take away from what it has found.
        return QueryPlan(None, terms)
    found = f"({' AND '.join(wanted)})"
    return QueryPlan(f"({found} NOT ({' OR '.join(unwanted)}))" if unwanted else found, rest)


def names_an_id(term: Filter) -> bool:
    return (
        isinstance(term, Matches) and term.syntax == "literal" and term.key.column in _INDEXED_IDS
    )


def starts_allowed(terms: Sequence[Filter]) -> tuple[float, float]:
    """The earliest and the latest start that the terms leave open."""
    return _bounds(terms, "started_us")


def shortest_allowed(terms: Sequence[Filter]) -> float:
    return max(0, _bounds(terms, "duration_us")[0])


def _bounds(terms: Sequence[Filter], column: str) -> tuple[float, float]:
    limits = [term for term in terms if isinstance(term, Between) and term.key.column == column]
    return (
        max((limit.low for limit in limits if limit.low is not None), default=-math.inf),
        min((limit.high for limit in limits if limit.high is not None), default=math.inf),
    )


def _search_for(condition: Filter) -> str | None:
    """A query that finds exactly the records that match, if there is one."""
    match condition:
        case Words():
            return match_expression(condition)
        case Matches(key, value, "literal") if key.column in TAGGED_FIELDS:
            return tag(key.column, value) if value.isascii() and "," not in value else None
        case Between(key, low, high) if key.column == "status" and low is not None:
            if low == high == int(low):
                return tag("status", int(low))
            if low in range(100, 1000, 100) and high == low + 99:
                return tag("status", f"{int(low) // 100}xx")
        case AnyOf(parts):
            searches = [search for part in parts if (search := _search_for(part))]
            return f"({' OR '.join(searches)})" if len(searches) == len(parts) else None
        case AllOf(parts):
            search, rest = narrow(parts)
            return None if rest else search
    return None


class FilterFunctions:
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
            "unpack_numbers": _numbers_as_json,
        }
        for name, function in functions.items():
            await db.create_function(name, -1, partial(self._call, function))

    def _call(self, function: Callable[..., object], *arguments: object) -> object:
        try:
            return function(*arguments)
        except TimeoutError:
            self.problem = UsageError(
                f"The regular expression took over {REGEX_SECONDS} s on one record. "
                "Make it simpler."
            )
            raise
        except (ValueError, TypeError):
            self.problem = LogError("A record's content is damaged. `mellow verify` names it.")
            raise

    def _piece_matches(self, pattern: str, piece_id: int, data: bytes) -> bool:
        results = self._piece_results
        if (pattern, piece_id) not in results:
            if len(results) > _REMEMBERED_PIECES:
                results.clear()
            results[pattern, piece_id] = _body_matches(pattern, unpack(data))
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
    """As sent, or as read: `units":0` is also found where it stands as `units\\":0`."""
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


def _numbers_as_json(packed: bytes) -> str:
    return orjson.dumps(unpack_numbers(packed)).decode()
