"""Masks the secrets that the user typed into a draft, and leaves references and masks alone."""

import re
from collections.abc import Iterable

from mellow.base.records import Mask
from mellow.capture.masking import TOKEN, Masker, is_placeholder, is_secret_header

_PLAIN_BASIC = re.compile(r"(?i:basic) +((?:\{\{.*?\}\}|[^: ])*+)(?::| +)(.*)", re.S)
_COOKIE_VALUE = re.compile(r"(?<==)[^;]+")


def plain_credentials(name: str, value: str) -> tuple[str, str] | None:
    """The user and password, if a header has them written out as `Basic user:password`.

    .http files allow that in place of base64.
    """
    if name.lower() != "authorization":
        return None
    found = _PLAIN_BASIC.fullmatch(value)
    return (found[1], found[2]) if found else None


class TypedSecrets:
    """Masks a draft's URL, headers and body, and collects the new masks in `masks`."""

    def __init__(self, masker: Masker, references: Iterable[str]) -> None:
        self.masks: list[Mask] = []
        self._masker = masker
        self._reference_or_mask = re.compile(
            f"({'|'.join([TOKEN.pattern, *map(re.escape, references)])})"
        )

    def url(self, url: str) -> str:
        return self._mask_found(url, "url")

    def body(self, body: bytes) -> bytes:
        text = self._mask_found(body.decode("utf-8", "surrogateescape"), "body")
        return text.encode("utf-8", "surrogateescape")

    def header(self, name: str, value: str) -> str:
        place = f"header {name.lower()}"
        credentials = plain_credentials(name, value)
        if credentials:
            user, password = credentials
            # Some APIs take their key as the user's name, with no real password.
            if is_placeholder(password) and not self._reference_or_mask.search(password):
                user = self._mask_whole(user, place)
            return f"Basic {self._mask_found(user, place)}:{self._mask_whole(password, place)}"
        if is_secret_header(name) and not self._reference_or_mask.search(value):
            [(_, value)], masks = self._masker.headers([(name, value)])
            self.masks += masks
            return value
        if name.lower() == "cookie":
            return _COOKIE_VALUE.sub(lambda found: self._mask_whole(found[0], place), value)
        return self._mask_found(value, place)

    def _mask_whole(self, secret: str, place: str) -> str:
        """Mask a value that is known to be a secret."""
        if self._reference_or_mask.search(secret):
            return self._mask_found(secret, place)
        [(_, masked)], masks = self._masker.headers([("authorization", secret)])
        self.masks += [mask._replace(place=place) for mask in masks]
        return masked

    def _mask_found(self, text: str, place: str) -> str:
        """Mask the secrets that the masker finds in a text."""

        def masked(segment: str) -> str:
            data, masks = self._masker.data(segment.encode("utf-8", "surrogateescape"), place)
            self.masks += masks
            if not masks:
                return segment
            return data.decode("utf-8", "surrogateescape")

        segments = self._reference_or_mask.split(text)
        segments[::2] = map(masked, segments[::2])
        return "".join(segments)
