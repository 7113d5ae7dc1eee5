"""Puts real secrets back in place of masks, for replays, breakpoints, threads, notes and forks."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import islice, product
from typing import Protocol
from urllib.parse import quote, quote_plus

from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.text import well_formed
from mellow.capture.masking.masker import TOKEN, Masker

LEFT_OUT = "[secret left out]"
"""What a model reads if the user chooses to go on without a secret."""

_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"', re.S)
_WORDS = (re.compile(r"\S+"), re.compile(r"""[^\s"'`\\,;=&]+"""), re.compile(r"[\w.~+/-]+"))
_MOST_SPELLINGS = 256


class Asker(Protocol):
    """The user. Either method raises if there is nobody to ask, or if they call the send off."""

    async def secret(self, question: str) -> str: ...

    async def confirm(self, question: str) -> None: ...


class MissingSecret(UsageError):
    """A mask's secret is not available, so nothing that holds the mask may be sent."""


class Restorer:
    """Finds the secret behind a mask. A mask is a keyed hash, so each candidate can be tested."""

    def __init__(
        self,
        masker: Masker,
        asker: Asker | None = None,
        given: Iterable[str] = (),
        earlier: Iterable[Masker] = (),
    ) -> None:
        """`given` is unmasked text that may hold the secrets, such as the user's new message.

        `earlier` are the maskers of this process's earlier runs.
        """
        self._earlier = earlier
        self._masker = masker
        self._asker = asker
        self._given = given
        self._typed: dict[str, str] = {}

    def look_up(self, token: str, *, only_given: bool = False) -> str | None:
        """The secret, if this process, its environment or the given text has it."""
        secret = None if only_given else self._in_process(token)
        secret = secret or self._in_given.get(token)
        if secret:
            self._masker.remember(secret)  # It is about to be sent, and so recorded, again.
        return secret

    async def ask(self, token: str, problem: str, advice: str) -> str:
        """What the user types, once for each mask. Raises MissingSecret if nobody can be asked."""
        if self._asker is None:
            raise MissingSecret(f"{problem} {advice}")
        if token not in self._typed:
            self._typed[token] = (await self._asker.secret(problem)).strip()
        self._masker.remember(self._typed[token])
        return self._typed[token]

    async def secret(self, token: str, place: str, otherwise: str) -> str:
        """Looked up, or else typed. `otherwise` says how to do without it."""
        problem = f"{token} in {place} stands for a secret that Mellow does not store."
        advice = f"Write it in your message or in any environment variable, or {otherwise}."
        return self.look_up(token) or await self.ask(token, problem, advice)

    def as_written(self, text: str, secrets: Mapping[str, str], original: str) -> str:
        """Like `put_back`, with each secret spelled as it was. `original` is that text's token."""
        masks = [token for token in TOKEN.findall(text) if token in secrets]
        choices = product(*(_spellings(secrets[token]) for token in masks))
        for choice in islice(choices, _MOST_SPELLINGS):
            candidate = text
            for token, spelling in zip(masks, choice, strict=True):
                candidate = candidate.replace(token, spelling, 1)
            if self._masker.token(candidate) == original:
                return candidate
        return put_back(text, secrets)

    def _in_process(self, token: str) -> str | None:
        for masker in (self._masker, *self._earlier):
            if secret := masker.look_up(token):
                return secret
        return self._in_environment.get(token)

    @cached_property
    def _in_environment(self) -> dict[str, str]:
        values = [well_formed(value) for value in os.environ.values()]
        return self._by_token([*values, *map(str.strip, values)])

    @cached_property
    def _in_given(self) -> dict[str, str]:
        return self._by_token(one for text in self._given for one in self._candidates(text))

    def _candidates(self, text: str) -> Iterator[str]:
        text = well_formed(text)
        yield text.strip()
        yield text.partition(" ")[2]  # A header's value after its scheme.
        yield from (match.secret for match in self._masker.find(text.encode()))
        for pattern in _WORDS:
            for word in pattern.findall(text):
                yield word
                yield word.rstrip(".,:;!?)")

    def _by_token(self, candidates: Iterable[str]) -> dict[str, str]:
        return {self._masker.token(one): one for one in set(candidates) if one}


def put_back(
    text: str, secrets: Mapping[str, str], escape: Callable[[str], str] | None = None
) -> str:
    """Replaces the masks that `secrets` has. By default, a secret is escaped only within JSON."""
    if not any(token in text for token in secrets):
        return text
    if escape is None and jsontext.parse(text) is not None:
        return _JSON_STRING.sub(partial(_put_back_in_string, secrets), text)

    def secret(found: re.Match[str]) -> str:
        if found[0] not in secrets:
            return found[0]
        return escape(secrets[found[0]]) if escape else secrets[found[0]]

    return TOKEN.sub(secret, text)


def _put_back_in_string(secrets: Mapping[str, str], string: re.Match[str]) -> str:
    if not TOKEN.search(string[0]):
        return string[0]
    # A tool call's arguments are JSON within a JSON string.
    if isinstance(jsontext.parse(jsontext.loads(string[0])), dict | list):
        return put_back(string[0], secrets, lambda secret: _escaped(_escaped(secret)))
    return put_back(string[0], secrets, _escaped)


def _escaped(secret: str) -> str:
    return jsontext.dumps(secret)[1:-1]


def _spellings(secret: str) -> list[str]:
    in_json = _escaped(secret)
    in_ascii = json.dumps(secret)[1:-1]
    forms = [secret, in_json, in_ascii, _escaped(in_json), in_json.replace("/", "\\/")]
    return list(dict.fromkeys([*forms, quote(secret, safe=""), quote_plus(secret)]))
