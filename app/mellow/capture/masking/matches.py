"""A secret's place in some data."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import stringzilla

# `bytes.find` and `bytes.translate` with vector instructions: ten to twenty times as quick.
fast_find: Callable[..., int] = stringzilla.find
fast_translate: Callable[[bytes, bytes], bytes] = stringzilla.translate


class SecretMatch(NamedTuple):
    """A secret, and its offsets in the data."""

    start: int
    end: int
    secret: str
    """The value with its escapes resolved."""
    is_shaped: bool = False
    """Whether it has the form of a vendor's key."""


def occurrences(needle: bytes, data: bytes, start: int = 0) -> Iterator[int]:
    at = fast_find(data, needle, start)
    while at >= 0:
        yield at
        at = fast_find(data, needle, at + len(needle))


def without_overlaps(matches: Iterable[SecretMatch]) -> list[SecretMatch]:
    """The matches in order, with those that overlap joined. The first given names the secret."""
    kept: list[SecretMatch] = []
    for match in sorted(matches, key=lambda match: (match.start, -match.end)):
        if not kept or match.start >= kept[-1].end:
            kept.append(match)
        elif match.end > kept[-1].end:
            kept[-1] = kept[-1]._replace(end=match.end)
    return kept
