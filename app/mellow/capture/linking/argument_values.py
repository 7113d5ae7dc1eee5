"""Looks for the values of tool calls' arguments in an HTTP request or a task."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any
from urllib.parse import unquote_plus

from mellow.base.addresses import target_of
from mellow.base.records import Entry
from mellow.base.text import as_text
from mellow.dialects.conversation import ToolCall
from mellow.dialects.search_text import plain

MIN_DISTINCTIVE_CHARS = 4

_STRING_LITERAL = re.compile(r'"""(.+?)"""|"([^"\n]+)"|' + r"'([^'\n]+)'", re.S)
_MAX_VALUES = 16
_MAX_VALUE_CHARS = 200
_SEARCHED_BYTES = 16_384


def searchable_values(call: ToolCall) -> list[str]:
    """The first strings and numbers in a call's arguments, as they would appear in a request."""
    values = []
    for value in islice(_leaves(call.parsed_arguments()), _MAX_VALUES):
        if value.startswith(("http://", "https://")):
            value = target_of(value)
        if value.strip(" /"):
            values.append(_shortened(value))
    return values


def prompt_values(call: ToolCall) -> list[str]:
    """The whole texts in a call's arguments, any of which may be a sub-agent's task."""
    arguments = call.parsed_arguments() or {}
    values = list(islice(_leaves(arguments), _MAX_VALUES))
    code = arguments.get("code")
    if isinstance(code, str):
        literals = islice(_STRING_LITERAL.finditer(code[:_SEARCHED_BYTES]), _MAX_VALUES)
        values += [plain(found[found.lastindex or 0]) for found in literals]
    return [value.strip() for value in values if len(value.strip()) >= MIN_DISTINCTIVE_CHARS]


def calls_found_in(
    entry: Entry, values_by_call: Sequence[Sequence[str]], min_chars: int
) -> list[int]:
    """The indexes of the calls that have values in the request.

    A call is left out if the request holds all the same values of another call, and more.
    """
    text = _request_text(entry)
    searched = [[value for value in values if len(value) >= min_chars] for values in values_by_call]
    found = [_found_in(text, values) for values in searched]
    if not any(found):
        text = text.lower()
        found = [_found_in(text, [value.lower() for value in values]) for values in searched]
    return [
        index
        for index, own in enumerate(found)
        if own and not any(_covers(other, own) and not _covers(own, other) for other in found)
    ]


def _request_text(entry: Entry) -> str:
    """The request's target and the start of its body, in each way that they may be decoded."""
    request = entry.content.request
    body = as_text(request.body[:_SEARCHED_BYTES]) if request else ""
    target = target_of(entry.record.url or "")
    return "\n".join([target, unquote_plus(target), plain(body), unquote_plus(body)])


def _found_in(text: str, values: Sequence[str]) -> set[str]:
    """The values that stand in the text as whole words."""
    return {value for value in values if holds_word(text, value)}


def holds_word(text: str, value: str) -> bool:
    """Whether the value stands in the text as whole words."""
    return value in text and bool(re.search(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", text))


def _covers(values: set[str], others: set[str]) -> bool:
    """Whether each of `others` is part of one of `values`: `New York` covers `York`."""
    return all(any(other in value for value in values) for other in others)


def _shortened(value: str) -> str:
    """The start of a long value, cut between words."""
    if len(value) <= _MAX_VALUE_CHARS:
        return value
    return re.sub(r"[^\W_]+$", "", value[:_MAX_VALUE_CHARS]).rstrip(" \n") or value


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
