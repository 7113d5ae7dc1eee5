"""Replaces each secret with a token, the same token wherever that secret appears."""

import base64
import hmac
import os
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import ClassVar, Self

from mellow.home import Home, write_private
from mellow.masking.escapes import View, without_needless_escapes, without_percent_escapes
from mellow.masking.finder import find_secrets
from mellow.masking.finds import Find, without_overlaps
from mellow.masking.known import KnownSecrets, is_distinctive
from mellow.masking.names import is_placeholder, is_secret_header, looks_generated
from mellow.records import Headers, Mask
from mellow.text import well_formed

TOKEN = re.compile(r"__masked_[0-9a-f]{10}__")

_ONLY_TOKENS = re.compile(rf"(?:{TOKEN.pattern}\W*)+")
_CREDENTIAL = re.compile(r"(?:(?:bearer|basic|token|digest|negotiate) +)?(.*)", re.I | re.S)
_COOKIE_VALUE = re.compile(r'="?([^;"]+)')
_PERCENT_ENCODED = re.compile(rb"[\w%.~+*!'()/=-]{4,}")
_SHORTEST_FIND = 6
_CLEAN_TEXTS = 1024
_LONGEST_CLEAN_TEXT = 256


class Masker:
    """Knows the environment's secrets, and remembers those it meets, since servers echo them."""

    latest: ClassVar[deque["Masker"]] = deque(maxlen=8)
    """Those of homes. A crash is reported after its core has closed."""

    def __init__(self, key: bytes, environment: Mapping[str, str]) -> None:
        self.known = KnownSecrets()
        self._key = key
        self._environment = environment
        self._variables: dict[str, str] = {}
        self._cached_token = lru_cache(maxsize=512)(self._token)
        # URLs, header values and model names repeat. Each is noted with the lessons it passed.
        self._clean: dict[str, int] = {}
        for name, value in environment.items():
            # GOOGLE_APPLICATION_CREDENTIALS and its like hold a path.
            if is_secret_header(name) and len(value) >= 8 and not os.path.lexists(value):
                self.read_variable(name)
            elif "://" in value:  # As DATABASE_URL and https_proxy, which may hold a password.
                for find in find_secrets(well_formed(value).encode()):
                    if is_distinctive(find.secret):
                        self.known.pin(find.secret)

    @classmethod
    def for_home(cls, home: Home) -> Self:
        # Tokens are keyed, so that nobody can test guesses of a password against an export.
        path = home.data_file("mask.key")
        if not path.exists():
            write_private(path, os.urandom(32), replace=False)
        cls.latest.append(masker := cls(path.read_bytes(), os.environ))
        return masker

    def read_variable(self, name: str) -> str | None:
        """The secret in an environment variable. From now on it is masked everywhere."""
        secret = well_formed(self._environment.get(name, "").strip())
        if secret not in self._variables and not is_placeholder(secret):
            self._variables[secret] = name
            if is_distinctive(secret) or len(secret) >= 12:
                self.known.pin(secret)
        return secret or None

    def look_up(self, token: str) -> str | None:
        """The secret behind a token, if this process has met it."""
        known = (*self._variables, *self.known)
        return next((secret for secret in known if self.token(secret) == token), None)

    def token(self, secret: str) -> str:
        return self._cached_token(secret) if len(secret) <= 4096 else self._token(secret)

    def remember(self, secret: str) -> None:
        self.known.remember(secret)

    def behind(self, masks: Sequence[Mask]) -> list[str]:
        """The secrets of masks just made, for a caller that will need them remembered again."""
        if not masks:
            return []
        tokens = {mask.token for mask in masks}
        return [secret for secret in self.known if self.token(secret) in tokens]

    def find(self, data: bytes) -> list[Find]:
        """The secrets in the data, in order and without overlaps."""
        if len(data) < _SHORTEST_FIND:
            return []
        view = without_needless_escapes(data)
        finds = self._find_plain(view.data if view else data)
        if view:
            finds = [*self.known.find(data), *_in_source(view, finds)]
        if view := without_percent_escapes(data):
            decoded = _in_source(view, self._find_plain(view.data))
            finds += [f for f in decoded if _PERCENT_ENCODED.fullmatch(data, f.start, f.end)]
        return without_overlaps([_whole_escapes(data, find) for find in finds]) if finds else finds

    def data(self, data: bytes, place: str = "body") -> tuple[bytes, list[Mask]]:
        if not (finds := self.find(data)):
            return data, []
        parts, masks, at = [], [], 0
        for find in finds:
            masks.append(self._mask(find.secret, place))
            parts += [data[at : find.start], masks[-1].token.encode()]
            at = find.end
        return b"".join([*parts, data[at:]]), masks

    def text(self, text: str) -> str:
        return self._text(text, "body")[0]

    def url(self, url: str) -> tuple[str, list[Mask]]:
        return self._text(url, "url")

    def headers(self, headers: Headers) -> tuple[Headers, list[Mask]]:
        hidden, masked, masks = [], [], []
        # Credentials first: another header may repeat one.
        for name, value in headers:
            if is_secret_header(name):
                value = well_formed(value)
                if span := self._credential(name.lower(), value):
                    masks.append(self._mask(value[span], f"header {name.lower()}"))
                    value = value[: span.start] + masks[-1].token + value[span.stop :]
            hidden.append((name, value))
        for name, value in hidden:
            if self._clean.get(value) != self.known.lessons:
                value, more = self._text(value, f"header {name.lower()}")
                masks += more
            masked.append((name, value))
        return masked, masks

    def _find_plain(self, data: bytes) -> list[Find]:
        if not (finds := find_secrets(data)):
            return self.known.find(data)
        finds = [find for find in finds if not _ONLY_TOKENS.fullmatch(find.secret)]
        # Before the new ones are learnt, as so many could push the old ones out.
        lessons, echoes = self.known.lessons, self.known.find(data)
        for find in finds:
            self.known.remember(find.secret)
        if self.known.lessons != lessons:
            echoes += self.known.find(data)
        return echoes + finds

    def _credential(self, name: str, value: str) -> slice | None:
        """Which part of a secret header to hide. The scheme and a cookie's attributes stay."""
        found = _COOKIE_VALUE.search(value) if name == "set-cookie" else _CREDENTIAL.match(value)
        if not found or is_placeholder(found[1]) or TOKEN.fullmatch(found[1]):
            return None
        parts = [found[1]]
        if name == "cookie":
            parts += filter(looks_generated, _COOKIE_VALUE.findall(value))
        elif name == "set-cookie" and not looks_generated(found[1]):
            parts = []
        elif value[:6].lower() == "basic ":
            with suppress(ValueError):
                user, _, password = base64.b64decode(found[1]).decode().partition(":")
                parts.append(password or user)
        for part in parts:
            self.known.remember(part)
        return slice(*found.span(1))

    def _text(self, text: str, place: str) -> tuple[str, list[Mask]]:
        is_short = len(text) <= _LONGEST_CLEAN_TEXT
        if not text or (is_short and self._clean.get(text) == self.known.lessons):
            return text, []
        text = well_formed(text)
        data, masks = self.data(text.encode(), place)
        if masks:
            return data.decode("utf-8", "replace"), masks
        if is_short:
            if len(self._clean) >= _CLEAN_TEXTS:
                self._clean.clear()
            self._clean[text] = self.known.lessons
        return text, masks

    def _token(self, secret: str) -> str:
        return f"__masked_{hmac.digest(self._key, secret.encode(), 'sha256')[:5].hex()}__"

    def _mask(self, secret: str, place: str) -> Mask:
        return Mask(self.token(secret), place, self._variables.get(secret))


def _in_source(view: View, finds: list[Find]) -> Iterator[Find]:
    for start, end, secret in finds:
        yield Find(view.source_offset(start), view.source_offset(end), secret)


def _whole_escapes(data: bytes, find: Find) -> Find:
    """A token in the middle of an escape, or over a string's own quote, would break JSON."""
    start, end = find.start, find.end
    if data.startswith(b'"', start) and not _backslashes_before(data, start) % 2:
        start += 1
    if data.startswith(b'"', end - 1) and not _backslashes_before(data, end - 1) % 2:
        end -= 1
    if data[start : start + 1] in b'\\"/bfnrtu' and _backslashes_before(data, start) % 2:
        start -= 1
    if _backslashes_before(data, end) % 2 and data[end : end + 1] in (b"\\", b'"'):
        end += 1
    return Find(start, end, find.secret)


def _backslashes_before(data: bytes, at: int) -> int:
    before = data[max(0, at - 256) : at]
    return len(before) - len(before.rstrip(b"\\"))
