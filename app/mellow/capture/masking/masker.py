"""Replaces each secret with a token, the same token wherever that secret appears."""

import base64
import hmac
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import ClassVar, NamedTuple, Self

from mellow.base.home import Home, write_private
from mellow.base.records import WITHHELD, Headers, Mask
from mellow.base.text import visible_lines, well_formed
from mellow.capture.masking.escapes import (
    View,
    without_colours,
    without_needless_escapes,
    without_percent_escapes,
)
from mellow.capture.masking.finder import find_secrets
from mellow.capture.masking.known import KnownSecrets, SecretLists
from mellow.capture.masking.matches import SecretMatch, without_overlaps
from mellow.capture.masking.names import is_secret_header, strength_of
from mellow.capture.masking.values import (
    is_distinctive,
    is_placeholder,
    looks_generated,
    looks_invented,
    looks_random,
)

TOKEN = re.compile(r"__masked_[0-9a-f]{10}__")

ByModel = bool | Callable[[str], bool]
"""Whether a model wrote the text, or a test of whether a value in it is the model's own."""

_ONLY_TOKENS = re.compile(rf"(?:{TOKEN.pattern}\W*)+")
_CREDENTIAL = re.compile(r"(?:(?:bearer|basic|token|digest|negotiate) +)?(.*)", re.I | re.S)
_COOKIE_VALUE = re.compile(r'="?([^;"]+)')
_PERCENT_ENCODED = re.compile(rb"[\w%.~+*!'()/=-]{4,}")
_SHORTEST_SECRET = 6
_CLEAN_TEXTS = 1024
_LONGEST_CLEAN_TEXT = 256
_LONGEST_WORDLIKE = 1024
_MOST_WORDLIKE = 10_000


class MaskerState(NamedTuple):
    """All that a masker knows, as it is sent to and from the worker."""

    key: bytes
    variables: dict[str, str]
    known: SecretLists
    wordlike: dict[str, bool]


class Masker:
    """Knows the environment's secrets, and remembers those it meets, since servers echo them."""

    latest: ClassVar[deque["Masker"]] = deque(maxlen=8)
    """The maskers last made for a home. They mask a crash report, after its core has closed."""

    def __init__(self, key: bytes, environment: Mapping[str, str]) -> None:
        self.known = KnownSecrets()
        self._key = key
        self._environment = environment
        self._find_secrets: Callable[[bytes], list[SecretMatch]] = find_secrets
        self._variables: dict[str, str] = {}
        self._cached_token = lru_cache(maxsize=512)(self._token)
        # URLs, header values and model names repeat. Each is noted with the generation it passed.
        self._clean: dict[str, int] = {}
        # Each wordlike value that was found, and whether it is a secret or a model made it up.
        self._wordlike: dict[str, bool] = {}
        for name, value in environment.items():
            # GOOGLE_APPLICATION_CREDENTIALS and its like hold a path.
            is_secret = is_secret_header(name) or (strength_of(name) and looks_random(value))
            if is_secret and len(value) >= 8 and not os.path.lexists(value):
                self.read_variable(name)
            # As DATABASE_URL and https_proxy may hold a password, and a private key has lines.
            if "://" in value or "=" in value or "PRIVATE KEY" in value:
                for match in find_secrets(well_formed(value).encode()):
                    if is_distinctive(match.secret):
                        self.known.pin(match.secret)

    @classmethod
    def for_home(cls, home: Home) -> Self:
        """A masker with the home's key, which is made on first use."""
        # Tokens are keyed, so that nobody can test guesses of a password against an export.
        path = home.data_file("mask.key")
        if not path.exists():
            write_private(path, os.urandom(32), replace=False)
        masker = cls(path.read_bytes(), os.environ)
        cls.latest.append(masker)
        return masker

    @classmethod
    def from_state(cls, state: MaskerState) -> Self:
        masker = cls(state.key, {})
        masker._variables = state.variables
        masker.learn(state)
        return masker

    def state(self) -> MaskerState:
        known = self.known.as_lists()
        return MaskerState(self._key, dict(self._variables), known, dict(self._wordlike))

    def learn(self, state: MaskerState) -> None:
        """Takes over what a copy of this masker has met."""
        self.known.add_all(state.known)
        wordlike = list((state.wordlike | self._wordlike).items())
        self._wordlike = dict(wordlike[-_MOST_WORDLIKE:])

    def of_known_secrets(self) -> "Masker":
        """A masker that masks what this one knows, and what is pinned to it, and nothing else."""
        masker = Masker(self._key, {})
        masker._variables = dict(self._variables)
        masker._find_secrets = lambda _: []
        for secret in list(self.known):
            masker.known.pin(secret)
        return masker

    def read_variable(self, name: str) -> str | None:
        """The secret in an environment variable. From now on it is masked everywhere."""
        secret = well_formed(self._environment.get(name, "").strip())
        if secret not in self._variables and not is_placeholder(secret):
            self._variables[secret] = name
            if is_distinctive(secret):
                self.known.pin(secret)
        return secret or None

    def look_up(self, token: str) -> str | None:
        """The secret behind a token, if this process has met it."""
        met = (*self._variables, *self.known, *self._wordlike)
        return next((secret for secret in met if self.token(secret) == token), None)

    def token(self, secret: str) -> str:
        return self._cached_token(secret) if len(secret) <= 4096 else self._token(secret)

    def remember(self, secret: str) -> None:
        """Masks a secret wherever it appears from now on, unless it could occur by chance."""
        self.known.remember(secret)

    def find(self, data: bytes, *, by_model: ByModel = False) -> list[SecretMatch]:
        """The secrets in the data, in order and without overlaps."""
        if len(data) < _SHORTEST_SECRET:
            return []
        if view := without_needless_escapes(data):
            matches = self.known.find(data)
            matches += _in_source(view, self._find_in_text(view.data, by_model))
        else:
            matches = self._find_in_text(data, by_model)
        if view := without_percent_escapes(data):
            decoded = _in_source(view, self._find_plain(view.data, by_model))
            matches += [f for f in decoded if _PERCENT_ENCODED.fullmatch(data, f.start, f.end)]
        return (
            without_overlaps([_whole_escapes(data, match) for match in matches])
            if matches
            else matches
        )

    def data(
        self, data: bytes, place: str = "body", *, by_model: ByModel = False
    ) -> tuple[bytes, list[Mask]]:
        """The data with its secrets masked, and the masks that were made."""
        if not (matches := self.find(data, by_model=by_model)):
            return data, []
        parts = []
        masks = []
        at = 0
        for match in matches:
            masks.append(self._mask(match.secret, place))
            parts += [data[at : match.start], masks[-1].token.encode()]
            at = match.end
        return b"".join([*parts, data[at:]]), masks

    def text(self, text: str, *, by_model: ByModel = False) -> str:
        return self._text(text, "body", by_model)[0]

    def url(self, url: str) -> tuple[str, list[Mask]]:
        return self._text(url, "url")

    def headers(self, headers: Headers) -> tuple[Headers, list[Mask]]:
        """The headers with their secrets masked, and the masks that were made."""
        hidden = []
        masked = []
        masks = []
        # Credentials first: another header may repeat one.
        for name, value in headers:
            if is_secret_header(name):
                value, more = self._credential(name.lower(), well_formed(value))
                masks += more
            hidden.append((name, value))
        for name, value in hidden:
            if self._clean.get(value) != self.known.generation:
                value, more = self._text(value, f"header {name.lower()}")
                masks += more
            masked.append((name, value))
        return masked, masks

    def _find_in_text(self, data: bytes, by_model: ByModel) -> list[SecretMatch]:
        if view := without_colours(data):
            return list(_in_source(view, self._find_plain(view.data, by_model)))
        return self._find_plain(data, by_model)

    def _find_plain(self, data: bytes, by_model: ByModel) -> list[SecretMatch]:
        matches = [match for match in self._find_secrets(data) if self._is_secret(match, by_model)]
        for match in matches:
            self.known.remember(match.secret)
        return self.known.find(data) + matches

    def _is_secret(self, match: SecretMatch, by_model: ByModel) -> bool:
        """Whether a match is a secret, and not a value that a model made up.

        A word or an example is judged where it is first met, so that a history masks alike.
        """
        value = match.secret
        if _ONLY_TOKENS.fullmatch(value):
            return False
        if value in self._variables or value in self.known:
            return True
        if (match.is_shaped or looks_random(value)) and not looks_invented(value):
            return True
        if value not in self._wordlike:
            is_made_up = by_model(value) if callable(by_model) else by_model
            if len(value) > _LONGEST_WORDLIKE:
                return not is_made_up
            self._wordlike[value] = not is_made_up
            if len(self._wordlike) > _MOST_WORDLIKE:
                del self._wordlike[next(iter(self._wordlike))]
        return self._wordlike[value]

    def _credential(self, name: str, value: str) -> tuple[str, list[Mask]]:
        """Masks the value of a secret header. The scheme and a cookie's attributes stay."""
        found = _COOKIE_VALUE.search(value) if name == "set-cookie" else _CREDENTIAL.match(value)
        if not found or is_placeholder(found[1]) or TOKEN.fullmatch(found[1]):
            return value, []
        is_cookie = name.endswith("cookie")
        parts = [found[1]]
        if is_cookie:
            # Cookies also hold regions, languages and time zones.
            parts = _COOKIE_VALUE.findall(value) if name == "cookie" else parts
            parts = [part for part in parts if _is_session_value(part)]
        elif value[:6].lower() == "basic ":
            with suppress(ValueError):
                user, _, password = base64.b64decode(found[1]).decode().partition(":")
                parts.append(password or user)
        masks = [self._mask(found[1], f"header {name}")]
        for part in parts:
            self.known.remember(part, rotates=is_cookie)
            # Noted although its token stands nowhere, so that an export can look for it.
            if part != found[1] and part in self.known:
                masks.append(self._mask(part, f"inside header {name}"))
        return value[: found.start(1)] + masks[0].token + value[found.end(1) :], masks

    def _text(self, text: str, place: str, by_model: ByModel = False) -> tuple[str, list[Mask]]:
        is_short = len(text) <= _LONGEST_CLEAN_TEXT
        if not text or (is_short and self._clean.get(text) == self.known.generation):
            return text, []
        text = well_formed(text)
        data, masks = self.data(text.encode(), place, by_model=by_model)
        if masks:
            return data.decode("utf-8", "replace"), masks
        if is_short:
            if len(self._clean) >= _CLEAN_TEXTS:
                self._clean.clear()
            self._clean[text] = self.known.generation
        return text, masks

    def _token(self, secret: str) -> str:
        return f"__masked_{hmac.digest(self._key, secret.encode(), 'sha256')[:5].hex()}__"

    def _mask(self, secret: str, place: str) -> Mask:
        return Mask(self.token(secret), place, self._variables.get(secret))


def differ_only_in_masks(one: str, other: str) -> bool:
    """Whether two texts are the same, apart from secrets that only one of them has masked.

    That happens to a resent message whose secret became known after it was first recorded.
    """
    return one == other or _fits_masks(one, other) or _fits_masks(other, one)


def _fits_masks(clear: str, masked: str) -> bool:
    """Whether masking some secrets in `clear` would give `masked`."""
    tokens = TOKEN.findall(masked)
    first, *literals = TOKEN.split(masked)
    if not tokens or not clear.startswith(first):
        return False
    at = len(first)
    for index, (token, literal) in enumerate(zip(tokens, literals, strict=True)):
        if clear.startswith(token, at):
            end = at + len(token)
        elif index == len(tokens) - 1:
            end = len(clear) - len(literal)
        else:
            end = clear.find(literal, at + _SHORTEST_SECRET)
        hidden = clear[at:end]
        is_secret = hidden == token or (is_distinctive(hidden) and not TOKEN.search(hidden))
        if end < at or not is_secret or not clear.startswith(literal, end):
            return False
        at = end + len(literal)
    return at == len(clear)


def _is_session_value(cookie: str) -> bool:
    """Whether a cookie's value could identify a session."""
    if looks_random(cookie):
        return True
    return cookie.isalnum() and len(cookie) >= 10 and looks_generated(cookie)


def _in_source(view: View, matches: list[SecretMatch]) -> Iterator[SecretMatch]:
    for match in matches:
        yield match._replace(start=view.source_offset(match.start), end=view.source_end(match.end))


def _whole_escapes(data: bytes, match: SecretMatch) -> SecretMatch:
    """Adjusts a match so that its token splits no escape and covers no quote of the JSON."""
    start = match.start
    end = match.end
    if data.startswith(b'"', start) and not _backslashes_before(data, start) % 2:
        start += 1
    if data.startswith(b'"', end - 1) and not _backslashes_before(data, end - 1) % 2:
        end -= 1
    if data[start : start + 1] in b'\\"/bfnrtu' and _backslashes_before(data, start) % 2:
        start -= 1
    if _backslashes_before(data, end) % 2 and data[end : end + 1] in (b"\\", b'"'):
        end += 1
    return SecretMatch(start, end, match.secret)


def _backslashes_before(data: bytes, at: int) -> int:
    before = data[max(0, at - 256) : at]
    return len(before) - len(before.rstrip(b"\\"))


def fit_to_print(failure: str) -> str:
    """An error or a traceback, masked by all that this process has learnt, for the terminal."""
    try:
        for masker in [*Masker.latest, Masker(os.urandom(32), os.environ)]:
            failure = masker.text(failure)
    except Exception:  # It may be the masking that failed.
        return WITHHELD
    return visible_lines(failure)
