"""How a refused request differs from a recorded one, and which `--ignore` rules would allow it."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import urlencode

from mellow.analysis.diff import ABSENT, path_text
from mellow.base import jsontext
from mellow.base.ignore_rules import ANY_STEP
from mellow.base.jsontext import JsonPath
from mellow.base.records import Content, Entry, Payload
from mellow.capture.masking import TOKEN
from mellow.dialects.registry import dialect_for
from mellow.ingest.run.offline.ids import looks_random, without_ids, words_in
from mellow.ingest.run.offline.recording import Recording
from mellow.ingest.run.offline.request_key import Field, without_dates

_MAX_RULES = 4
_ANY_MASK = "__masked__"
"""Replaces every mask, since two homes give one secret different masks."""
_RULE_KINDS = {"header": "header", "query": "query", "form": "body"}


class Difference(NamedTuple):
    """Two requests, each with only the parts that a replay compares."""

    recorded: Entry
    asked: Entry
    rules: list[str]
    """The `--ignore` rules that together allow the difference. Empty if it takes too many."""


def difference(recording: Recording, nearest: Entry, asked: Entry) -> Difference:
    """Compares a refused request with the recorded one that is most like it."""
    before = _fields(recording, nearest)
    after = _fields(recording, asked)
    rules = _rules_allowing(recording, asked, before, after)
    # With the ids paired as far as is known, so that they do not hide the real difference.
    before = [Field(place, _rewritten(value, recording.ids.renamed)) for place, value in before]
    return Difference(_as_entry(nearest, before), _as_entry(asked, after), rules)


def _fields(recording: Recording, entry: Entry) -> list[Field]:
    def plain(text: str) -> str:
        return TOKEN.sub(_ANY_MASK, text).replace('"\\u0000', '"')  # It marks a long number.

    record = entry.record
    request = recording.keys.read_whole(
        record.method or "", record.url or "", entry.content.request or Payload()
    )
    return [Field(place, _rewritten(value, plain)) for place, value in request.fields]


def _rewritten(value: Any, rewrite: Callable[[str], str]) -> Any:
    """A JSON value after a change to its text."""
    return json.loads(rewrite(json.dumps(value)))


def _as_entry(entry: Entry, fields: list[Field]) -> Entry:
    """The entry with a request that is rebuilt from these fields alone."""
    headers = []
    query = []
    form = []
    top_level = {}
    body = ""
    for place, value in fields[1:]:
        kind, _, name = place.partition(" ")
        if kind == "header":
            headers.append((name, value))
        elif kind == "query":
            query.append((name, value))
        elif kind == "form":
            form.append((name, value))
        elif kind == "field":
            top_level[name] = value
        elif kind == "json":
            body = jsontext.dumps(value)
        else:
            body = value
    if top_level:
        body = jsontext.dumps(top_level)
    body = body or urlencode(form, errors="surrogateescape")
    url = fields[0].place.partition(" ")[2] + fields[0].value
    if query:
        url += "?" + urlencode(query, errors="surrogateescape")
    request = Payload(headers, body.encode("utf-8", "surrogateescape"))
    return Entry(entry.record._replace(url=url), Content(request))


def _rules_allowing(
    recording: Recording, asked: Entry, before: list[Field], after: list[Field]
) -> list[str]:
    """The `--ignore` rules under which two requests match. Empty if a few rules are not enough."""
    if before[0].place != after[0].place:
        return []
    dialect = dialect_for(asked.record.method, asked.record.url)
    history = dialect.history_path if dialect else None
    rules: dict[str, None] = {}
    for (place, *path), old, new in _differing_leaves((), _by_place(before), _by_place(after)):
        kind, _, name = str(place).partition(" ")
        general = _general_rules(recording, old, new)
        if general is not None:
            rules |= dict.fromkeys(general)
        elif kind in _RULE_KINDS:
            rules[f"{_RULE_KINDS[kind]}:{name}"] = None
        elif kind in ("field", "json"):
            # The first step says which of the values under this name it is.
            steps = tuple(path[1:]) if kind == "json" else (name, *path[1:])
            if steps == history:
                return []  # It is another conversation, or another step of it.
            rules[f"body:{path_text(steps) or ANY_STEP}"] = None
        elif kind == "body":
            rules[f"body:{ANY_STEP}"] = None
        else:
            return []
    if recording.keys.rules.dates:
        rules.pop("dates", None)
    found = list(rules)
    if len(found) > _MAX_RULES:
        found = list(dict.fromkeys(re.sub(r"\[\d+\]", "[*]", rule) for rule in found))
    if len(found) > _MAX_RULES:
        return []
    return found


def _general_rules(recording: Recording, old: Any, new: Any) -> list[str] | None:
    """Which of `dates` and `ids` make two values the same. None if they do not."""

    def may_be_made_up(word: str) -> bool:
        return looks_random(word) and word not in recording.issued_ids

    if old is ABSENT or new is ABSENT:
        return None
    old_text = json.dumps(old)
    new_text = json.dumps(new)
    if recording.ids.renamed(old_text) == new_text:
        return []
    if without_dates(recording.ids.renamed(old_text)) == without_dates(new_text):
        return ["dates"]
    rules = []
    if without_ids(old_text, may_be_made_up) != without_ids(new_text, may_be_made_up):
        rules.append("dates")
        old_text = without_dates(old_text)
        new_text = without_dates(new_text)
    if without_ids(old_text, may_be_made_up) != without_ids(new_text, may_be_made_up):
        return None
    renamed = recording.ids.renamed(old_text)
    pairs = zip(words_in(old_text), words_in(renamed), words_in(new_text), strict=False)
    differing = [(was[0], now[0]) for was, now, sent in pairs if now[0] != sent[0]]
    if any(was != now for was, now in differing):
        return None  # The program has used another id in this one's place.
    if any(was not in recording.made_up_ids for was, _ in differing):
        rules.append("ids")
    return rules


def _by_place(fields: list[Field]) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {}
    for place, value in fields:
        values.setdefault(place, []).append(value)
    return values


def _differing_leaves(path: JsonPath, old: Any, new: Any) -> Iterator[tuple[JsonPath, Any, Any]]:
    """The innermost places at which two JSON values differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differing_leaves((*path, key), old.get(key, ABSENT), new.get(key, ABSENT))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differing_leaves((*path, index), *pair)
    elif old != new or type(old) is not type(new):
        yield path, old, new
