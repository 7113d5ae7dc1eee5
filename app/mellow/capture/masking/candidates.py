"""The stretches of a clear text that could each be a whole secret."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from mellow.base.text import as_text
from mellow.capture.masking.escapes import unescaped, with_line_breaks, without_needless_escapes

_SHORTEST = 7
_LONGEST = 4096
_LONGEST_PHRASE = 120
_MOST_SEEN = 500_000

_QUOTES_AS_BREAKS = bytes.maketrans(b'"`\r', b"\n\n\n")
_BOUNDARY = re.compile(r"\A-p|[^A-Za-z0-9_]")
_UNICODE_ESCAPE = re.compile(r"(?:\\+u[0-9a-fA-F]{4})+")
_FIRST_STARTS = 4
_NEXT_ENDS = 6
_LAST_ENDS = 4


class Candidates:
    """Cuts texts into words and quoted phrases, and skips those that it has seen."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()

    def in_text(self, data: bytes) -> set[str]:
        if len(self._seen) > _MOST_SEEN:
            self._seen.clear()
        view = without_needless_escapes(data)
        text = with_line_breaks(view.data if view else data).translate(_QUOTES_AS_BREAKS)
        words = set(text.split()) - self._seen
        self._seen |= words
        found = {part for word in words if len(word) >= _SHORTEST for part in _parts(as_text(word))}
        # A passphrase has spaces, so it is known only where it is a whole line or string.
        lines = {line.strip(b" \t\\") for line in text.split(b"\n") if len(line) <= _LONGEST_PHRASE}
        lines -= self._seen
        self._seen |= lines
        return found | {as_text(line) for line in lines if len(line) >= _SHORTEST}


def _character(escapes: re.Match[str]) -> str:
    return unescaped(re.sub(r"\\+", r"\\", escapes[0]).encode())


def _parts(word: str) -> Iterator[str]:
    """The word, and its stretches from one punctuation mark to another."""
    if word.isalnum() and word.isascii():
        yield word
        return
    if len(word) > _LONGEST:
        return
    if "%" in word and (decoded := unquote(word)) != word:
        yield from _parts(decoded)
    word = _UNICODE_ESCAPE.sub(_character, word)
    marks = list(_BOUNDARY.finditer(word))
    starts = [0, *(mark.end() for mark in marks)]
    ends = [*(mark.start() for mark in marks), len(word)]
    for index, start in enumerate(starts):
        # Trying every pair of marks would take the square of a long word's length.
        last_ends = ends[-_LAST_ENDS:]
        own_ends = ends[index:] if index < _FIRST_STARTS else ends[index : index + _NEXT_ENDS]
        for end in own_ends + last_ends:
            if end - start >= _SHORTEST:
                yield word[start:end]
