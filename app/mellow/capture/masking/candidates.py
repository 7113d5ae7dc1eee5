"""The stretches of a clear text that could each be a whole secret."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from mellow.base.text import as_text
from mellow.capture.masking.escapes import unescaped, with_line_breaks, without_colours

_SHORTEST = 7
_LONGEST = 4096
_LONGEST_PHRASE = 120
_MOST_SEEN = 500_000

_QUOTES_AS_BREAKS = bytes.maketrans(b'"\r', b"\n\n")
_BOUNDARY = re.compile(r"\A-p|[^A-Za-z0-9_]")
_JSON_STRING = re.compile(rb'"((?:[^"\\\n]++|\\.)*+)"?')
_DEEPEST = 4
_LONGEST_TRIED_WHOLE = 40
_FIRST_STARTS = 4
_NEXT_ENDS = 6
_LAST_ENDS = 4


class Candidates:
    """Cuts texts into words and quoted phrases, and skips those that it has seen."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()

    def in_text(self, data: bytes, depth: int = 0) -> set[str]:
        """The candidates in some data, and in each JSON string in it."""
        if len(self._seen) > _MOST_SEEN:
            self._seen.clear()
        if view := without_colours(data):
            data = view.data
        lines = with_line_breaks(data).translate(_QUOTES_AS_BREAKS)
        words = set(lines.split())
        if b'"' in data:
            # A quote may also be one of a password's characters.
            words.update(word for word in data.split() if word.count(b'"') in (1, 2))
        if depth:
            # So may a backslash, once the JSON around it is gone.
            words.update(word for word in data.split() if b"\\" in word)
        found = {part for word in self._unseen(words) for part in _parts(word)}
        # A passphrase has spaces, so it is known only where it is a whole line or string.
        phrases = {line.strip(b" \t\\") for line in lines.split(b"\n")}
        found.update(self._unseen({one for one in phrases if len(one) <= _LONGEST_PHRASE}))
        if depth < _DEEPEST and b"\\" in data:
            escaped = [string for string in _JSON_STRING.findall(data) if b"\\" in string]
            inner = "\n".join(unescaped(string) for string in escaped).encode()
            found |= self.in_text(inner, depth + 1)
        return found

    def _unseen(self, texts: set[bytes]) -> list[str]:
        texts -= self._seen
        self._seen |= texts
        return [as_text(text) for text in texts if len(text) >= _SHORTEST]


def _parts(word: str) -> Iterator[str]:
    """The word, and its stretches from one punctuation mark to another."""
    if word.isalnum() and word.isascii():
        yield word
        return
    if len(word) > _LONGEST:
        return
    if "%" in word and (decoded := unquote(word)) != word:
        yield from _parts(decoded)
    marks = list(_BOUNDARY.finditer(word))
    starts = [0, *(mark.end() for mark in marks)]
    ends = [*(mark.start() for mark in marks), len(word)]
    for index, start in enumerate(starts):
        # Trying every pair of marks would take the square of a long word's length.
        last_ends = ends[-_LAST_ENDS:]
        own_ends = ends[index:]
        if index >= _FIRST_STARTS and len(word) > _LONGEST_TRIED_WHOLE:
            own_ends = own_ends[:_NEXT_ENDS]
        for end in own_ends + last_ends:
            if end - start >= _SHORTEST:
                yield word[start:end]
