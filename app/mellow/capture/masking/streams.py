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
    """Masks text that is still arriving. Its last word is left out, as it may be half a secret."""
    begun = max((len(start) for _, start in masker.known.begun_at_end(text)), default=0)
    return masker.text(text[: len(text) - begun].rstrip(_WORD_CHARACTERS), by_model=by_model)


def remember_cut_secrets(masker: Masker, text: str) -> None:
    """Learns the start of a secret as a secret too, if a text was cut off after most of it."""
    for secret, start in list(masker.known.begun_at_end(text)):
        if 2 * len(start) >= len(secret):
            masker.remember(start)


def mask_fragments(masker: Masker, stream: bytes) -> bytes:
    """Masks secrets that span events. The first fragment gets the token, and the rest empty."""
    cuts: defaultdict[_Fragment, list[SecretMatch]] = defaultdict(list)
    for sequence in _sequences(stream):
        for fragment, cut in _cuts(masker, sequence):
            cuts[fragment].append(cut)
    parts = []
    at = 0
    for fragment in sorted(cuts):
        parts += [stream[at : fragment.start], _rewritten(masker, fragment, cuts[fragment])]
        at = fragment.end
    return b"".join([*parts, stream[at:]])


def _sequences(stream: bytes) -> list[tuple[_Fragment, ...]]:
    """The sequences of strings that may continue one another.

    Those under one key do, unless several answers are interleaved. Then an index tells them
    apart, which servers put before the string or after it.
    """
    sequences: defaultdict[tuple[object, ...], list[_Fragment]] = defaultdict(list)
    for line in _REST_OF_A_LINE.finditer(stream):
        landmarks = list(_LANDMARK.finditer(stream, *line.span()))
        indexes = [found["index"] for found in landmarks if found["index"]]
        seen = 0
        for found in landmarks:
            if found["index"]:
                seen += 1
            elif value := found["value"]:
                text = unescaped(value).encode() if value.find(b"\\") >= 0 else value
                fragment = _Fragment(*found.span("value"), text)
                key = found["key"]
                sequences[key,].append(fragment)
                if indexes:
                    sequences[key, "after", *indexes[max(0, seen - 2) : seen]].append(fragment)
                    sequences[key, "before", *indexes[seen : seen + 2]].append(fragment)
    return list(
        dict.fromkeys(tuple(sequence) for sequence in sequences.values() if len(sequence) > 1)
    )


def _cuts(
    masker: Masker, sequence: tuple[_Fragment, ...]
) -> Iterator[tuple[_Fragment, SecretMatch]]:
    """Each secret's part of each fragment. Only its first part names the secret."""
    starts = [0, *accumulate(len(fragment.text) for fragment in sequence)]
    for match in masker.find(b"".join([fragment.text for fragment in sequence])):
        index = bisect_right(starts, match.start) - 1
        secret = match.secret
        while index < len(sequence) and starts[index] < match.end:
            start = starts[index]
            end = min(match.end, starts[index + 1])
            yield sequence[index], SecretMatch(max(0, match.start - start), end - start, secret)
            index += 1
            secret = ""


def _rewritten(masker: Masker, fragment: _Fragment, cuts: list[SecretMatch]) -> bytes:
    """The fragment as JSON text, with a token or nothing in place of each part of a secret."""
    text = b""
    at = 0
    for cut in without_overlaps(cuts):
        text += fragment.text[at : cut.start]
        if cut.secret:
            text += masker.token(cut.secret).encode()
        at = cut.end
    return jsontext.dumps((text + fragment.text[at:]).decode("utf-8", "replace"))[1:-1].encode()
