"""A request as lines that can be compared with those of a recorded one.

What neither a model nor a tool acts on is left out, and so is what the user's rules name.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote, unquote_plus

from mellow.analysis.diff import volatile_header
from mellow.base.addresses import origin_of, target_of
from mellow.base.ignore_rules import ANY_STEP, IgnoreRules
from mellow.base.jsontext import Json, JsonPath, mapping
from mellow.base.records import Entry, Payload, header, new_trace_id
from mellow.base.text import as_text
from mellow.capture.masking import is_secret_header
from mellow.capture.programs import Program, is_bookkeeping_field, program_of, steady_text
from mellow.capture.request import RequestSplitter
from mellow.dialects.dialect import Dialect
from mellow.dialects.registry import dialect_for, needs_no_model
from mellow.ingest.run.offline.ids import looks_random, words_in

_CLIENT_HEADER = re.compile(
    r"user-agent|accept-(encoding|language)|baggage|priority|(.*-)?idempotency-key|x-stainless-.*"
    r"|x-mellow-recorded|sec-.*|x-goog-api-client|amz-sdk-.*|x-amz-content-sha256|x-datadog-.*|x-b3-.*|b3"
    r"|openai-(organization|project)|(.*-)?(session-?id|timestamp|nonce|signature)"
)
_BOOKKEEPING_HEADER = re.compile(
    r"(?!.*(model|deployment))(.*[-_]id|.*(session|metadata|affinity|turn-state).*"
    r"|helicone-(property|session|user)-.*|x-title|http-referer)"
)
"""Headers that do not count in a model call or a coding agent's own request.

Elsewhere they do, since a tool's server may act on them.
"""
_NAMES_A_SESSION = re.compile(
    r"(?i).*(session|thread|agent|conversation|turn|run|request|correlation)[-_]?id"
    r"|prompt_cache_key"
)
_SHORTEST_SESSION_ID = 16
_ID_IN_AN_ANSWER = re.compile(r'"(?:\w+_)?id"\s*:\s*"([^"\\]+)"')
_HOLDS_A_RESULT = ("response", "json")
_BOUNDARY = re.compile(r'boundary="?([^";]+)')
_HISTORY_MARK = new_trace_id()
"""Stands for a history while the rest of its request is parsed or written."""

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_WEEKDAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]{0,3}day)?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm]\b)?(?:Z|[+-]\d\d:?\d\d)?"
_DATE = re.compile(
    rf"(?:{_WEEKDAY},? +)?(?:{_MONTH} +{_DAY}\b(?:,? \d{{4}}\b)?|{_MONTH} \d{{4}}\b"
    rf"|(?<!\d)(?:{_DAY} (?:of )?{_MONTH}(?:,? \d{{4}})?|\d{{4}}[-/]\d\d[-/]\d\d(?:T{_TIME})?"
    rf"|\d\d?[./]\d\d?[./]\d{{4}}|{_TIME})(?!\d))"
    r"|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
    r"|(?<![\w.-])(?:1\d{9}(?:\d{3}){0,3}(?:\.\d+)?|20\d{6}T\d{6}Z?)(?![\w-])"
)


class Field(NamedTuple):
    """One part of a request that is compared."""

    place: str
    """Such as `query sku`, `header accept` or `field messages`."""
    value: Any


class ComparedRequest(NamedTuple):
    """The parts of a request that a replay compares."""

    fields: list[Field]
    """Its parts. The first is the method and the origin, with the path."""
    own_ids: dict[str, str]
    """The ids that its bookkeeping shows to be the program's own, by their places."""
    history: "History | None" = None
    """A model call's messages. It is also in `fields`, in the place of their list."""


@dataclass(slots=True)
class _Message:
    """A message of a history as it is compared. The requests that resend it share this."""

    value: Any
    numbers: dict[str, str]
    """The program's own ids in it, each with the number that stands in its place."""
    lines: dict[bool, list[str]] = field(default_factory=dict)
    """Its lines with sorted keys and without, once they are made. The last ends with a comma."""


class History:
    """A model call's messages, in the place of their list. Each is read once for all requests."""

    def __init__(self, texts: list[bytes]) -> None:
        self.texts = texts
        self.left_out: dict[int, tuple[JsonPath, ...]] = {}
        """By a message's index, the paths in it that the rules name."""
        self.messages: list[_Message] = []

    def __len__(self) -> int:
        return len(self.texts)

    def lines(self, before: str, after: str, *, sort_keys: bool) -> list[str]:
        """The lines that the list would have, between the texts that stand around it."""
        lines = []
        for message in self.messages:
            if sort_keys not in message.lines:
                text = _encoder(sort_keys).encode(message.value)
                message.lines[sort_keys] = list(map(sys.intern, f"{text},".split("\n")))
            lines += message.lines[sort_keys]
        lines[0] = f"{before}[{lines[0]}"
        lines[-1] = f"{lines[-1].removesuffix(',')}]{after}"
        return lines


@dataclass(slots=True)
class _PromptCache:
    """One program's normalised texts and messages, kept since each call sends them again."""

    texts: dict[str, str] = field(default_factory=dict)
    messages: dict[tuple[bytes, tuple[JsonPath, ...]], _Message] = field(default_factory=dict)


class _PromptNormaliser:
    """Rewrites the values of one model call, so that they are the same in every run."""

    def __init__(
        self,
        dialect: Dialect,
        program: Program | None,
        from_models: set[str],
        known: _PromptCache,
    ) -> None:
        self.numbers: dict[str, str] = {}
        """A number for each id that the program gave a message or a call.

        Such an id only ties a result to its call, so its value does not count.
        """
        self._dialect = dialect
        self._program = program
        self._from_models = from_models
        self._known = known
        self._ids_met: list[str] = []

    def normalised(self, value: Any, key: str, is_data: bool) -> Any:
        """The value under `key`, rewritten. In data, such as a tool's result, ids are kept."""
        if isinstance(value, dict):
            is_data = is_data or key in self._dialect.argument_keys or key in _HOLDS_A_RESULT
            return {
                name: self.normalised(inner, name, is_data)
                for name, inner in value.items()
                if is_data or "metadata" not in name
            }
        if isinstance(value, list):
            items = [self.normalised(item, "", is_data) for item in value]
            if key == "enum" and self._program and self._program.shuffled:
                items.sort(key=str)
            return items
        if isinstance(value, History):
            left_out = value.left_out
            value.messages = [
                self._message(text, left_out.get(index, ()))
                for index, text in enumerate(value.texts)
            ]
        if not isinstance(value, str):
            return value
        if is_data or key not in self._dialect.id_keys or value in self._from_models:
            return self._steady(value)
        self._ids_met.append(value)
        return self._number(value)

    def _steady(self, text: str) -> str:
        if text not in self._known.texts:
            self._known.texts[text] = steady_text(text, self._program)
        return self._known.texts[text]

    def _number(self, own_id: str) -> str:
        if own_id not in self.numbers:
            self.numbers[own_id] = f"<id {len(self.numbers) + 1}>"
        return self.numbers[own_id]

    def _message(self, text: bytes, left_out: tuple[JsonPath, ...]) -> _Message:
        key = text, left_out
        cached = self._known.messages.get(key)
        # Its ids get other numbers if an earlier message has gone.
        if cached and all(self._number(one) == number for one, number in cached.numbers.items()):
            return cached
        holder = [_parsed(text.lstrip(b", \t\r\n").decode("utf-8", "surrogateescape"))]
        for path in left_out:
            _leave_out(holder, (0, *path))
        self._ids_met = []
        value = self.normalised(holder[0], "", is_data=False)
        message = _Message(value, {one: self.numbers[one] for one in self._ids_met})
        self._known.messages[key] = message
        return message


class RequestKeys:
    """Decides which parts of a request count, for the requests of one recording."""

    def __init__(self, rules: IgnoreRules | None = None, entries: Sequence[Entry] = ()) -> None:
        self.rules = rules or IgnoreRules()
        self._from_models: set[str] = set()
        """The ids that models gave to their messages and tool calls."""
        for record, content in entries:
            if record.kind == "model" and content.response:
                self._from_models.update(_ID_IN_AN_ANSWER.findall(as_text(content.response.body)))
        # A history is sent again with each call.
        self._splitter = RequestSplitter()
        self._prompt_caches: defaultdict[tuple[Dialect, str], _PromptCache] = defaultdict(
            _PromptCache
        )
        self._dateless = cache(_dateless)
        self._ids_in = cache(lambda name, value: list(_session_ids(name, value)))

    def key(self, request: ComparedRequest, *, sort_keys: bool = True) -> list[str]:
        """The request as lines. Each holds one value, written as JSON.

        Those of a parameter, a header or a top-level field start with its place, as in
        `"query sku": "AB-100"`.
        """
        fields = list(request.fields)
        if sort_keys:
            # The sort is stable, so the values of one name keep their order.
            fields[1:] = sorted(fields[1:], key=lambda field: field.place)
        encode = _encoder(sort_keys).encode
        lines = []
        for place, value in fields:
            for line in f"{encode(place)}: {encode(value)}".split("\n"):
                if request.history and _HISTORY_MARK in line:
                    before, _, after = line.partition(f'"{_HISTORY_MARK}"')
                    lines += request.history.lines(before, after, sort_keys=sort_keys)
                else:
                    lines.append(line)
        if self.rules.dates:
            return list(map(self._dateless, lines))
        return lines

    def read(self, method: str, url: str, payload: Payload) -> ComparedRequest:
        """Reads a request. Of a model call's messages, only those that are new are parsed."""
        dialect = dialect_for(method, url)
        split = self._splitter.split(payload.body, dialect) if dialect else None
        if split and split.history:
            texts = [part.raw for part in split.slices]
            start = split.history.start
            end = split.history.stop
            rest = b"".join([*texts[:start], f'"{_HISTORY_MARK}"'.encode(), *texts[end:]])
            history = History(texts[start:end])
            with suppress(ValueError):
                request = self.read_whole(method, url, Payload(payload.headers, rest), history)
                if history.messages:
                    return request
        return self.read_whole(method, url, payload)

    def read_whole(
        self, method: str, url: str, payload: Payload, history: History | None = None
    ) -> ComparedRequest:
        """Reads a request into plain values. `history` has the messages that were cut out of it."""
        path, _, query = target_of(url).partition("?")
        segments = [unquote(one, errors="surrogateescape") for one in path.split("/")]
        path = "/".join(one.replace("%", "%25").replace("/", "%2F") for one in segments)
        content_type = header(payload.headers, "content-type")
        headers = [(name.lower(), value) for name, value in payload.headers]
        text = payload.body.decode("utf-8", "surrogateescape")
        boundary = _BOUNDARY.search(content_type)
        if boundary:
            text = text.replace(boundary[1], "boundary")
            headers = [(name, value.replace(boundary[1], "boundary")) for name, value in headers]
        body = _json_in(text)
        dialect = _model_dialect(method, url, body)
        program = program_of(payload.headers)
        if dialect and history:
            for members in _top_levels(dialect, body):
                if members.get(dialect.history_key) == [_HISTORY_MARK]:
                    members[dialect.history_key] = history

        fields = [Field(f"{method} {origin_of(url)}", path)]
        for name, value in _form_pairs(query):
            if not self.rules.has_parameter(name):
                fields.append(Field(f"query {name}", value))
        own_ids: dict[str, str] = {}
        for name, value in headers:
            is_bookkeeping = (dialect or program) and _BOOKKEEPING_HEADER.fullmatch(name)
            if is_bookkeeping or not is_compared_header(name):
                own_ids.update(_session_ids(name, value))
            elif not self.rules.has_header(name):
                fields.append(Field(f"header {name}", value))
        if body is None:
            return ComparedRequest([*fields, *self._text_fields(text, content_type)], own_ids)

        for ignored in self.rules.paths:
            _leave_out(body, ignored)
        if isinstance(body, dict) and "jsonrpc" in body:
            own_ids.update(_session_ids("request_id", body.get("id")))
        if dialect:
            for members in _top_levels(dialect, body):
                for name in list(filter(is_bookkeeping_field, members)):
                    own_ids.update(_session_ids(name, members.pop(name)))
            with suppress(RecursionError):
                self._normalise_prompt(dialect, program, body, own_ids)
        if isinstance(body, dict) and body:
            fields += [Field(f"field {name}", value) for name, value in body.items()]
        else:
            fields.append(Field("json", body))
        return ComparedRequest(fields, own_ids, history)

    def _text_fields(self, text: str, content_type: str) -> list[Field]:
        paths = self.rules.paths
        if (ANY_STEP,) in paths:
            return []
        if "x-www-form-urlencoded" not in content_type.lower():
            return [Field("body", text)]
        pairs = _form_pairs(text)
        return [Field(f"form {name}", value) for name, value in pairs if (name,) not in paths]

    def _normalise_prompt(
        self, dialect: Dialect, program: Program | None, body: Json, own_ids: dict[str, str]
    ) -> None:
        """Rewrite a model call's body, so that it is the same in every run of the program."""
        known = self._prompt_caches[dialect, program.name if program else ""]
        normaliser = _PromptNormaliser(dialect, program, self._from_models, known)
        for members in _top_levels(dialect, body):
            for name, value in members.items():
                if name != dialect.envelope_key:
                    members[name] = normaliser.normalised(value, "", name != dialect.history_key)
        for own_id, number in normaliser.numbers.items():
            own_ids.update(self._ids_in(f"{number} request_id", own_id))


def is_compared_header(name: str) -> bool:
    """Whether a replay compares this header. Credentials and headers that vary are left out."""
    name = name.lower()
    return not (volatile_header(name) or is_secret_header(name) or _CLIENT_HEADER.fullmatch(name))


def is_model_line(line: str) -> bool:
    """Whether a key's line names the model. A date or an id in that name always counts."""
    return line.startswith('"field model"')


def without_dates(text: str) -> str:
    """The text with a placeholder for each date, time of day and Unix time."""
    return _DATE.sub("<date>", text)


def _json_in(text: str) -> Any:
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return _parsed(text)
    return None


def _parsed(text: str) -> Any:
    return json.loads(text, parse_float=_exact_float)


@cache
def _encoder(sort_keys: bool) -> json.JSONEncoder:
    """Writes one value on each line, and a mark for a History."""
    return json.JSONEncoder(
        sort_keys=sort_keys, separators=(",\n", ": "), default=lambda _: _HISTORY_MARK
    )


def _dateless(line: str) -> str:
    if is_model_line(line):
        return line
    return without_dates(line)


def _model_dialect(method: str, url: str, body: Any) -> Dialect | None:
    """The dialect of a model call. Another API may have such a path, but has no such body."""
    dialect = dialect_for(method, url)
    if not dialect or not isinstance(body, dict):
        return None
    if dialect.model_key in body or needs_no_model(url) or dialect.model_in(url):
        return dialect
    return None


def _top_levels(dialect: Dialect, body: Json) -> tuple[Json, Json]:
    """A request's own members, and those in its envelope if it has one."""
    return body, mapping(body.get(dialect.envelope_key or ""))


def _session_ids(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """The ids of sessions, agents and requests in a piece of bookkeeping, with their places."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _session_ids(f"{name}.{key}", inner)
    elif isinstance(value, str) and _NAMES_A_SESSION.fullmatch(name):
        for number, word in enumerate(words_in(value)):
            if len(word[0]) >= _SHORTEST_SESSION_ID and looks_random(word[0]):
                yield f"{name} {number}", word[0]


def _leave_out(value: Any, path: JsonPath) -> None:
    """Remove what a path names from a JSON value. An item of a list becomes null."""
    step = str(path[0])
    places: list[Any] = []
    if isinstance(value, dict):
        places = [key for key in value if step in (key, ANY_STEP)]
    elif isinstance(value, list | History):
        size = len(value)
        places = [n for n in range(size) if step in (str(n), str(n - size), ANY_STEP)]
    for place in places:
        if isinstance(value, History):
            value.left_out[place] = (*value.left_out.get(place, ()), path[1:])
        elif path[1:]:
            _leave_out(value[place], path[1:])
        elif isinstance(value, dict):
            del value[place]
        else:
            value[place] = None


def _exact_float(number: str) -> float | str:
    """Parse a JSON float. A long one stays text, since rounding could make two of them equal."""
    if len(number) > 15:
        return f"\0{number}"
    return float(number)


def _form_pairs(text: str) -> Iterator[tuple[str, str]]:
    for pair in filter(None, text.split("&")):
        name, _, value = pair.partition("=")
        yield (
            unquote_plus(name, errors="surrogateescape"),
            unquote_plus(value, errors="surrogateescape"),
        )
