"""Masks secrets that a stream delivers a few characters at a time."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from mellow.base import jsontext
from mellow.capture.masking.escapes import unescaped
from mellow.capture.masking.masker import ByModel, Masker
from mellow.capture.masking.matches import SecretMatch, without_overlaps

_LANDMARK = re.compile(
    rb'"(?:\w*index"\s*+:\s*+(?P<index>\d+)'
    rb'|(?P<key>\w++)"\s*+:\s*+"(?P<value>(?:[^"\\\n]++|\\.)*+))'
)
_REST_OF_A_LINE = re.compile(rb'"[^\n]*+')
_WORD_CHARACTERS = "".join(map(chr, range(0x21, 0x7F)))


class _Fragment(NamedTuple):
    start: int
    end: int
    text: bytes


def mask_so_far(masker: Masker, text: str, *, by_model: ByModel = False) -> str:
    """Text that is still arriving. Its end may be half a secret, so that waits."""
    begun = max((len(start) for _, start in masker.known.begun_at_end(text)), default=0)
    return masker.text(text[: len(text) - begun].rstrip(_WORD_CHARACTERS), by_model=by_model)


def remember_cut_secrets(masker: Masker, text: str) -> None:
    """Text that was cut off may end in most of a secret, which is then a secret too."""
    for secret, start in list(masker.known.begun_at_end(text)):
        if 2 * len(start) >= len(secret):
            masker.remember(start)


def mask_fragments(masker: Masker, stream: bytes) -> bytes:
    """The token takes the place of a secret's first fragment, and the others become empty."""
    cuts: defaultdict[_Fragment, list[SecretMatch]] = defaultdict(list)
    for strand in _strands(stream):
        for fragment, cut in _cuts(masker, strand):
            cuts[fragment].append(cut)
    parts, at = [], 0
    for fragment in sorted(cuts):
        parts += [stream[at : fragment.start], _rewritten(masker, fragment, cuts[fragment])]
        at = fragment.end
    return b"".join([*parts, stream[at:]])


def _strands(stream: bytes) -> list[tuple[_Fragment, ...]]:
    """Strings that may continue one another.

    Those under one key do, unless several answers are interleaved. Then an index tells them
    apart, which servers put before the string or after it.
    """
    strands: defaultdict[tuple[object, ...], list[_Fragment]] = defaultdict(list)
    for line in _REST_OF_A_LINE.finditer(stream):
        landmarks = list(_LANDMARK.finditer(stream, *line.span()))
        indexes = [found["index"] for found in landmarks if found["index"]]
        seen = 0
        for found in landmarks:
            if found["index"]:
                seen += 1
            elif value := found["value"]:
                text = unescaped(value).encode() if value.find(b"\\") >= 0 else value
                fragment, key = _Fragment(*found.span("value"), text), found["key"]
                strands[key,].append(fragment)
                if indexes:
                    strands[key, "after", *indexes[max(0, seen - 2) : seen]].append(fragment)
                    strands[key, "before", *indexes[seen : seen + 2]].append(fragment)
    return list(dict.fromkeys(tuple(strand) for strand in strands.values() if len(strand) > 1))


def _cuts(masker: Masker, strand: tuple[_Fragment, ...]) -> Iterator[tuple[_Fragment, SecretMatch]]:
    """Each secret's part of each fragment. Only its first part names the secret."""
    starts = [0, *accumulate(len(fragment.text) for fragment in strand)]
    for find in masker.find(b"".join([fragment.text for fragment in strand])):
        index, secret = bisect_right(starts, find.start) - 1, find.secret
        while index < len(strand) and (start := starts[index]) < find.end:
            end = min(find.end, starts[index + 1])
            yield strand[index], SecretMatch(max(0, find.start - start), end - start, secret)
            index, secret = index + 1, ""


def _rewritten(masker: Masker, fragment: _Fragment, cuts: list[SecretMatch]) -> bytes:
    text, at = b"", 0
    for cut in without_overlaps(cuts):
        text += fragment.text[at : cut.start] + (cut.secret and masker.token(cut.secret)).encode()
        at = cut.end
    return jsontext.dumps((text + fragment.text[at:]).decode("utf-8", "replace"))[1:-1].encode()
