"""Learns what a recording's masks stand for, from what the program sends in their place."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from mellow.base.records import Headers, header
from mellow.base.text import well_formed
from mellow.capture.masking import TOKEN, Masker
from mellow.ingest.run.offline.credentials import MaskedLine
from mellow.ingest.run.offline.escaping import (
    MaskPosition,
    Quoting,
    escape_for,
    escape_nested,
    needs_escapes,
    open_string,
    position_after,
    respellings,
    unescape,
)
from mellow.ingest.run.offline.request_key import is_compared_header

_MAX_NESTING = 6
_REST_OF_A_STRING = re.compile(r'(?:[^"\\]++|\\.)*+')
_LONGEST_SECRET = 32_768
_WORDS = (re.compile(r"[\w-]{4,}"), re.compile(r"[^\s\"'\\,;&=]{4,}"), re.compile(r"[^\s\"\\]{4,}"))
_AFTER_A_NAME = re.compile(r"(?:[:=] ?|\Afield |\A)\Z")
_KEY_BLOCK = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY")


class SentValue(NamedTuple):
    """What the program sent where the recording has a mask."""

    token: str
    secret: str
    is_proved: bool
    """Whether the mask is this value's keyed hash."""
    is_credential: bool
    quoting: Quoting = "plain"
    written: str = ""
    """The secret as it was written there, with its escapes."""


class ReplaySecrets:
    """The values behind a recording's masks, as far as this replay has learnt them."""

    def __init__(
        self, masker: Masker, placeholders: set[str], real: set[str], *, has_mask_key: bool
    ):
        """`placeholders` are the masks that the program was given in place of keys.

        `real` are those known to hide something, unlike text that only looks like a mask.
        `has_mask_key` says that this home made the masks, so a value must hash to its mask.
        """
        self.placeholders = placeholders
        self.has_mask_key = has_mask_key
        self._masker = masker
        self._real = real
        self._unproved: dict[str, str] = {}
        self._credentials: dict[str, str] = {}
        self._escaped_forms: dict[tuple[str, Quoting], str] = {}

    @cached_property
    def _values(self) -> dict[str, str]:
        """The known values, by their masks. Many recordings have no mask, and never need them."""
        return {self._token(value): value for value in os.environ.values() if value}

    def match(self, masked: Sequence[MaskedLine], asked: Sequence[str]) -> list[SentValue] | None:
        """The values behind the masks, or None if the asked lines cannot be the recorded ones."""
        found: list[SentValue] = []
        for line in masked:
            text = asked[line.number]
            if not text.startswith(line.text.partition("__masked_")[0]):
                return None
            in_line = self._match_line(line, text, found)
            if in_line is not None:
                found += in_line
            # One mask can cover two secrets that overlap, and is then the hash of neither.
            elif text == line.text or self._masker.text(text) != line.text:
                return None
        return found

    def learn(self, found: Iterable[SentValue]) -> None:
        """Remember the values of a request that matched, to put them back into responses."""
        for sent in found:
            if sent.is_credential and not sent.is_proved:
                self._credentials[sent.token] = sent.secret
                continue
            self._values[sent.token] = sent.secret
            if sent.written:
                self._escaped_forms[sent.token, sent.quoting] = sent.written
            if not sent.is_proved:
                self._unproved[sent.secret] = sent.token
            if sent.secret != sent.token:
                # The replay's own record must not hold in clear what the recording masked.
                self._masker.remember(sent.secret)

    def in_headers(self, recorded: Headers, asked: Headers) -> Iterator[SentValue]:
        """The credentials in the headers that are not compared."""
        for name, value in recorded:
            if is_compared_header(name):
                continue
            mask = TOKEN.search(value)
            if not mask:
                continue
            secret = header(asked, name.lower()).removeprefix(value[: mask.start()])
            secret = secret.removesuffix(value[mask.end() :])
            if secret:
                is_proved = self._token(secret) == mask[0]
                yield SentValue(mask[0], secret, is_proved, is_credential=True)

    def value_of(self, token: str) -> str | None:
        """The value behind a mask, if it is known."""
        return self._values.get(token) or self._masker.look_up(token)

    def credential_for(self, token: str) -> str | None:
        """What the program sends in this credential's place, which need not be what it was."""
        return self._credentials.get(token)

    def find_respelled(self, token: str) -> str | None:
        """Look for a spelling of a known value, such as its XML form, that hashes to this mask."""
        for value in {*self._values.values(), *self._masker.known}:
            for spelling in respellings(well_formed(value)):
                if self._token(spelling) == token:
                    self._values[token] = spelling
                    self._masker.remember(spelling)
                    return spelling
        return None

    def search(self, token: str, texts: Iterable[str]) -> str | None:
        """Look in `texts` for a word that hashes to this mask.

        A value that was masked only from some point on stands in clear before it.
        """
        for text in texts:
            for word in {word for pattern in _WORDS for word in pattern.findall(text)}:
                if self._token(word) == token:
                    self._values[token] = word
                    return str(word)
        return None

    def escaped(self, token: str, secret: str, position: MaskPosition) -> str:
        """The secret, escaped for this position: as the program wrote it, if that is known."""
        written = self._escaped_forms.get((token, position.quoting))
        if not written:
            written = escape_for(position.quoting, secret)
        return escape_nested(written, position.depth)

    def _match_line(
        self, line: MaskedLine, asked: str, earlier: list[SentValue]
    ) -> list[SentValue] | None:
        """The values behind one line's masks, or None if `asked` does not fit the line."""
        masks = list(TOKEN.finditer(line.text))
        parts = TOKEN.split(line.text)
        if not asked.endswith(parts[-1]):
            return None
        # The text after a mask may also occur inside its secret, so each end is tried.
        matches_by_end: dict[int, list[SentValue]] = {len(parts[0]): []}
        for mask, following in zip(masks, parts[1:], strict=True):
            extended: dict[int, list[SentValue]] = {}
            for start, found in matches_by_end.items():
                for end in _possible_ends(asked, start, following):
                    sent = self._match_value(line, mask, asked[start:end], earlier + found)
                    if sent:
                        extended.setdefault(end + len(following), [*found, sent])
            matches_by_end = extended
        return matches_by_end.get(len(asked))

    def _match_value(
        self, line: MaskedLine, mask: re.Match[str], raw: str, earlier: list[SentValue]
    ) -> SentValue | None:
        """What `raw` is if it stands in this mask's place, or None if it cannot stand there."""
        token = mask[0]
        if raw == token and token in self.placeholders:
            return SentValue(token, token, is_proved=False, is_credential=True)
        if raw == token and token not in self._real:
            return SentValue(token, token, is_proved=False, is_credential=False)
        written = unescape(raw)
        before = ""
        position = MaskPosition(depth=1, quoting="plain")
        proved = next((one for one in _possible_values(written) if self._token(one) == token), None)
        if proved is None or needs_escapes(written):
            before = open_string(line.text[: mask.start()]) or ""
            position = position_after(before, depth=1)
            for _ in range(position.depth - 1):
                written = unescape(written)
        if proved is not None:
            return SentValue(
                token,
                proved,
                is_proved=True,
                is_credential=line.is_credential,
                quoting=position.quoting,
                written=written,
            )
        if not _is_one_value(written, before, line.text[mask.end() :]):
            return None
        secret = _secret_in(written, position.quoting)
        if line.may_differ(secret):
            return SentValue(token, secret, is_proved=False, is_credential=True)
        if (
            self.has_mask_key
            or not secret
            or raw == token
            or self._conflicts(token, secret, earlier)
        ):
            return None
        return SentValue(
            token,
            secret,
            is_proved=False,
            is_credential=False,
            quoting=position.quoting,
            written=written,
        )

    def _conflicts(self, token: str, secret: str, earlier: list[SentValue]) -> bool:
        """Whether this pair breaks the rule of one value for a mask, and one mask for a value."""
        known = self._values.get(token)
        if known and not _is_same_secret(known, secret):
            return True
        if self._unproved.get(secret, token) != token:
            return True
        for sent in earlier:
            if sent.is_credential:
                continue
            if (sent.token == token) != _is_same_secret(sent.secret, secret):
                return True
        return False

    def _token(self, secret: str) -> str:
        return self._masker.token(well_formed(secret))


def _possible_ends(line: str, start: int, following: str) -> Iterator[int]:
    """Where a value that starts here may end. It stays inside its string."""
    rest = _REST_OF_A_STRING.match(line, start, start + _LONGEST_SECRET)
    assert rest
    limit = rest.end() + len(following)
    end = line.find(following, start, limit)
    while end >= 0:
        yield end
        end = line.find(following, end + 1, limit)


def _possible_values(text: str) -> Iterator[str]:
    """Each value that the masker may have taken this text for."""
    for _ in range(_MAX_NESTING):
        yield text
        if needs_escapes(text):
            yield from (unquote(text), unquote_plus(text), text.replace(" ", "+"))
            yield from (quote(text, safe=""), quote_plus(text))
        inner = unescape(text)
        if inner == text:
            return
        text = inner


def _is_same_secret(one: str, other: str) -> bool:
    return one in _possible_values(other) or other in _possible_values(one)


def _secret_in(written: str, quoting: Quoting) -> str:
    if quoting == "url":
        return unquote(written)
    if quoting == "quoted":
        return unescape(written)
    return written


def _is_one_value(written: str, before: str, rest_of_line: str) -> bool:
    """Whether the text looks like a single secret.

    Without a hash to test, a mask must not swallow text that was added beside its secret.
    """
    if _KEY_BLOCK.match(written):
        return written.rstrip().endswith("-----")
    if _KEY_BLOCK.search(before[-80:]):
        return True
    if "\n" in written:
        return False
    if " " not in written:
        return True
    if before.endswith(('"', "'", ">")):
        return before[-1] not in written.replace('\\"', "")
    ends_the_line = rest_of_line.lstrip("\\").startswith(('"', "n", "r"))
    return ends_the_line and bool(_AFTER_A_NAME.search(before))
