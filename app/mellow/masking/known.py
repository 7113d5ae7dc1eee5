"""The secrets that a process has met. Servers and models echo them, with no name before them."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from mellow.masking.escapes import spellings
from mellow.masking.finds import Find, occurrences, place_of

_REMEMBERED = 64
_PLAIN_STRETCH = re.compile(r"[A-Za-z0-9]+")
# These could be taken for a part of JSON's own structure.
_NUMBER_OR_PUNCTUATION = re.compile(r'\A-?\d+\.\d+\Z|"\s*[,:\]}]')
_TELLING_START = 4


class _Secret:
    def __init__(self, text: str, lesson: int) -> None:
        self.text, self.lesson = text, lesson
        # No encoder escapes these characters, so they are a cheap test for the secret's presence.
        stretch: str = max(_PLAIN_STRETCH.findall(text), key=len, default="")
        self.stretch = stretch.encode()
        self._spellings: set[bytes] = set()

    def places(self, data: bytes) -> Iterator[Find]:
        self._spellings = self._spellings or spellings(self.text)
        for spelling in self._spellings:
            for at in occurrences(spelling, data):
                yield Find(at, at + len(spelling), self.text)


class KnownSecrets:
    def __init__(self) -> None:
        self.lessons = 0
        """Rises with each secret that is learnt."""
        self._pinned: dict[str, _Secret] = {}
        self._recent: dict[str, _Secret] = {}

    def __iter__(self) -> Iterator[str]:
        return chain(self._pinned, self._recent)

    def pin(self, secret: str) -> None:
        """Never to be forgotten."""
        if secret not in self._pinned:
            self.lessons += 1
            self._pinned[secret] = _Secret(secret, self.lessons)

    def remember(self, secret: str) -> None:
        if secret in self._recent:
            self._recent[secret] = self._recent.pop(secret)
        elif secret not in self._pinned and is_distinctive(secret):
            self.lessons += 1
            self._recent[secret] = _Secret(secret, self.lessons)
            if len(self._recent) > _REMEMBERED:
                del self._recent[next(iter(self._recent))]

    def find(self, data: bytes) -> list[Find]:
        finds: list[Find] = []
        for secret in self._all():
            if place_of(data, secret.stretch) >= 0:
                finds += secret.places(data)
        return finds

    def signs_since(self, lessons: int) -> list[bytes]:
        """Data that holds none of these holds no secret that was learnt after that lesson."""
        return [secret.stretch for secret in self._all() if secret.lesson > lessons]

    def begun_at_end(self, text: str) -> Iterator[tuple[str, str]]:
        """Each secret whose start, and no more of it, ends the text, and that start."""
        for secret in self:
            at = text.find(secret[:_TELLING_START], max(0, len(text) - len(secret) + 1))
            while at >= 0 and not secret.startswith(text[at:]):
                at = text.find(secret[:_TELLING_START], at + 1)
            if at >= 0:
                yield secret, text[at:]

    def _all(self) -> Iterable[_Secret]:
        return chain(self._pinned.values(), self._recent.values())


def is_distinctive(secret: str) -> bool:
    """Whether it can be masked wherever it appears without eating ordinary words and numbers."""
    if secret.isdigit():
        return 16 <= len(secret) <= 4096
    if _NUMBER_OR_PUNCTUATION.search(secret):
        return False
    is_word = secret.isalpha() and secret[1:].islower()
    return (12 if is_word else 6) <= len(secret) <= 4096
