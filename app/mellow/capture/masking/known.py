"""The secrets that a process has met. Servers and models echo them, with no name before them."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick

from mellow.capture.masking.escapes import spellings
from mellow.capture.masking.matches import SecretMatch, fast_find, occurrences
from mellow.capture.masking.values import is_distinctive

_MOST_LASTING = 10_000
_MOST_ROTATING = 2000
_MOST_UNINDEXED = 48
_PLAIN_STRETCH = re.compile(r"[A-Za-z0-9]+")
_LONGEST_SIGN = 12
_TELLING_START = 4


class _Secret:
    def __init__(self, text: str) -> None:
        self.text = text
        # No encoder escapes letters and digits, so they are a cheap test for the secret's presence.
        stretch: str = max(_PLAIN_STRETCH.findall(text), key=len, default="")
        self.sign = stretch[-_LONGEST_SIGN:].encode()
        self._spellings: set[bytes] = set()

    def places(self, data: bytes) -> Iterator[SecretMatch]:
        self._spellings = self._spellings or spellings(self.text)
        for spelling in self._spellings:
            for at in occurrences(spelling, data):
                yield SecretMatch(at, at + len(spelling), self.text)


class SecretLists(NamedTuple):
    """The known secrets as plain lists, for another process."""

    pinned: list[str]
    lasting: list[str]
    rotating: list[str]


class KnownSecrets:
    """Pinned secrets are never forgotten. Of the others, the least recently met go first."""

    def __init__(self) -> None:
        self.generation = 0
        """Rises with each secret that is learnt."""
        self._pinned: dict[str, _Secret] = {}
        self._lasting: dict[str, _Secret] = {}
        self._rotating: dict[str, _Secret] = {}
        # A few secrets are quickest to look for one by one, and many through an index.
        self._unindexed: list[_Secret] = []
        self._indexed: list[_Secret] = []
        self._index: BytesAhoCorasick | None = None

    def __iter__(self) -> Iterator[str]:
        return chain(self._pinned, self._lasting, self._rotating)

    def __contains__(self, secret: object) -> bool:
        return secret in self._pinned or secret in self._lasting or secret in self._rotating

    def as_lists(self) -> SecretLists:
        return SecretLists(list(self._pinned), list(self._lasting), list(self._rotating))

    def add_all(self, lists: SecretLists) -> None:
        for secret in lists.pinned:
            self.pin(secret)
        for secret in lists.lasting:
            self.remember(secret)
        for secret in lists.rotating:
            self.remember(secret, rotates=True)

    def pin(self, secret: str) -> None:
        if secret not in self._pinned:
            self._pinned[secret] = self._learn(secret)

    def remember(self, secret: str, *, rotates: bool = False) -> None:
        """Learns a secret, if it is distinctive. Cookies rotate, and push out only each other."""
        for kept in (self._lasting, self._rotating):
            if secret in kept:
                kept[secret] = kept.pop(secret)
                return
        if secret in self._pinned or not is_distinctive(secret):
            return
        kept = self._rotating if rotates else self._lasting
        kept[secret] = self._learn(secret)
        if len(kept) > (_MOST_ROTATING if rotates else _MOST_LASTING):
            del kept[next(iter(kept))]

    def find(self, data: bytes) -> list[SecretMatch]:
        if len(self._unindexed) > _MOST_UNINDEXED:
            self._build_index()
        present = [secret for secret in self._unindexed if fast_find(data, secret.sign) >= 0]
        if self._index:
            matches = self._index.find_matches_as_indexes(data, overlapping=True)
            present += [self._indexed[index] for index in {match[0] for match in matches}]
        return [match for secret in present for match in secret.places(data)]

    def begun_at_end(self, text: str) -> Iterator[tuple[str, str]]:
        """Each secret whose start, and no more of it, ends the text, and that start."""
        for secret in self:
            at = text.find(secret[:_TELLING_START], max(0, len(text) - len(secret) + 1))
            while at >= 0 and not secret.startswith(text[at:]):
                at = text.find(secret[:_TELLING_START], at + 1)
            if at >= 0:
                yield secret, text[at:]

    def _learn(self, text: str) -> _Secret:
        self.generation += 1
        secret = _Secret(text)
        self._unindexed.append(secret)
        return secret

    def _build_index(self) -> None:
        secrets = [*self._pinned.values(), *self._lasting.values(), *self._rotating.values()]
        self._indexed = [secret for secret in secrets if secret.sign]
        self._index = BytesAhoCorasick([secret.sign for secret in self._indexed])
        # Without a letter or a digit, a secret has no sign, and is always looked for.
        self._unindexed = [secret for secret in secrets if not secret.sign][-_MOST_UNINDEXED // 2 :]
