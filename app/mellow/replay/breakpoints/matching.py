"""Checks a breakpoint's filter, and says which filter keys are unknown at each stage of a call."""

from collections.abc import Iterator
from typing import get_args

from mellow.base.errors import UsageError
from mellow.base.records import Kind
from mellow.capture.events import Breakpoint
from mellow.store.filters import (
    KEYS,
    AllOf,
    AnyOf,
    Between,
    Filter,
    Matches,
    Not,
    Unknown,
    Words,
    parse_filter,
)
from mellow.store.read.inflight_filter import WORDS

_OF_THE_REQUEST = frozenset(
    {"kind", "source", "locality", "model", "provider", "agent", "host", "method", "url"}
    | {"since", "until", "started_at", "trace", "parent", "replay_of", "id"}
)
_OF_BOTH_SIDES = frozenset({"header", "body", "summary", WORDS})
_NEVER_HELD = {
    *(("kind", kind) for kind in get_args(Kind) if kind not in ("model", "http", "workspace")),
    *(("source", source) for source in ("pingmate", "mcp-proxy", "otlp", "import", "breakpoint")),
}

PENDING_AT_THE_START = frozenset({WORDS, *(key.name for key in KEYS)}) - _OF_THE_REQUEST
"""The keys whose values may still change before a response has begun."""
PENDING_AFTER_THE_HEAD = PENDING_AT_THE_START - {"status", "header"}
"""The keys whose values may still change once the response's headers are in."""


def checked(breakpoint: Breakpoint) -> Breakpoint:
    """Returns the breakpoint. Raises UsageError if its filter is malformed or can never match."""
    terms = list(_terms_in(parse_filter(breakpoint.filter)))
    for term in terms:
        if isinstance(term, Matches) and (term.key.name, term.value) in _NEVER_HELD:
            raise UsageError(
                f"{term.key.name}:{term.value} is never held. Hold a tool's request by its url:, "
                "or the response that asks for the tool by tool:NAME."
            )
    used = {term.key.name for term in terms}
    of_the_response = used & (PENDING_AT_THE_START - _OF_BOTH_SIDES)
    if breakpoint.side == "request" and of_the_response:
        raise UsageError(
            f"A request has no {min(of_the_response)} yet. Hold responses to filter by it."
        )
    return breakpoint


def request_filter(text: str) -> Filter:
    """Parses a filter for requests that have not been sent. Raises UsageError."""
    condition = parse_filter(text)
    used = {term.key.name for term in _terms_in(condition)}
    of_the_response = used & (PENDING_AT_THE_START - _OF_BOTH_SIDES)
    if of_the_response:
        raise UsageError(
            f"A request has no {min(of_the_response)} before it is sent. "
            "Choose it by kind:, host:, url:, method: or body:."
        )
    return condition


def _terms_in(condition: Filter) -> Iterator[Matches | Between | Unknown]:
    if isinstance(condition, AllOf | AnyOf):
        yield from (term for part in condition.parts for term in _terms_in(part))
    elif isinstance(condition, Not):
        yield from _terms_in(condition.inner)
    elif not isinstance(condition, Words):
        yield condition
