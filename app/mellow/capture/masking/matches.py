"""A secret's place in some data."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import stringzilla

# `bytes.find` and `bytes.translate` with vector instructions: ten to twenty times as quick.
fast_find: Callable[..., int] = stringzilla.find
fast_translate: Callable[[bytes, bytes], bytes] = stringzilla.translate


class SecretMatch(NamedTuple):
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


def without_overlaps(finds: Iterable[SecretMatch]) -> list[SecretMatch]:
    """In order. Of two finds with the same place, the first given wins."""
    kept: list[SecretMatch] = []
    for find in sorted(finds, key=lambda find: (find.start, -find.end)):
        if not kept or find.start >= kept[-1].end:
            kept.append(find)
        elif find.end > kept[-1].end:
            kept[-1] = kept[-1]._replace(end=find.end)
    return kept
