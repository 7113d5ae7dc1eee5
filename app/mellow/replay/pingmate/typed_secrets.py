"""Masks the secrets that the user typed, and leaves references and older masks standing."""

import re
from collections.abc import Iterable

from mellow.base.records import Mask
from mellow.capture.masking.masker import TOKEN, Masker
from mellow.capture.masking.names import is_secret_header
from mellow.capture.masking.values import is_placeholder

_PLAIN_BASIC = re.compile(r"(?i:basic) +((?:\{\{.*?\}\}|[^: ])*+)(?::| +)(.*)", re.S)
_COOKIE_VALUE = re.compile(r"(?<==)[^;]+")


def plain_credentials(name: str, value: str) -> tuple[str, str] | None:
    """As in .http files, Basic credentials may be written out as `user:password`."""
    found = _PLAIN_BASIC.fullmatch(value) if name.lower() == "authorization" else None
    return (found[1], found[2]) if found else None


class TypedSecrets:
    def __init__(self, masker: Masker, references: Iterable[str]) -> None:
        self.masks: list[Mask] = []
        self._masker = masker
        self._standing = re.compile(f"({'|'.join([TOKEN.pattern, *map(re.escape, references)])})")

    def url(self, url: str) -> str:
        return self._text(url, "url")

    def body(self, body: bytes) -> bytes:
        text = self._text(body.decode("utf-8", "surrogateescape"), "body")
        return text.encode("utf-8", "surrogateescape")

    def header(self, name: str, value: str) -> str:
        place = f"header {name.lower()}"
        if credentials := plain_credentials(name, value):
            user, password = credentials
            # Some APIs take their key as the user's name, with no real password.
            if is_placeholder(password) and not self._standing.search(password):
                user = self._whole(user, place)
            return f"Basic {self._text(user, place)}:{self._whole(password, place)}"
        if is_secret_header(name) and not self._standing.search(value):
            [(_, value)], masks = self._masker.headers([(name, value)])
            self.masks += masks
            return value
        if name.lower() == "cookie":
            return _COOKIE_VALUE.sub(lambda found: self._whole(found[0], place), value)
        return self._text(value, place)

    def _whole(self, secret: str, place: str) -> str:
        if self._standing.search(secret):
            return self._text(secret, place)
        [(_, masked)], masks = self._masker.headers([("authorization", secret)])
        self.masks += [mask._replace(place=place) for mask in masks]
        return masked

    def _text(self, text: str, place: str) -> str:
        def masked(stretch: str) -> str:
            data, masks = self._masker.data(stretch.encode("utf-8", "surrogateescape"), place)
            self.masks += masks
            return data.decode("utf-8", "surrogateescape") if masks else stretch

        stretches = self._standing.split(text)
        stretches[::2] = map(masked, stretches[::2])
        return "".join(stretches)
