"""Reads and edits multipart and URL-encoded bodies. An edit changes no other part's bytes."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote_plus

from mellow.base.text import as_text

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"

_BOUNDARY = re.compile(r'boundary=(?:"([^"]+)"|([^\s;]+))', re.IGNORECASE)
_REFERENCE_OR_TEXT = re.compile(r"(\{\{[^{}]*\}\})")


@dataclass(frozen=True, slots=True)
class FormPart:
    """One field or file of a multipart body."""

    name: str
    value: bytes
    filename: str | None = None
    content_type: str | None = None

    def encoded(self) -> bytes:
        head = f'Content-Disposition: form-data; name="{_header_safe(self.name)}"'
        if self.filename is not None:
            head += f'; filename="{_header_safe(self.filename)}"'
        if self.content_type:
            head += f"\r\nContent-Type: {_header_safe(self.content_type)}"
        return f"\r\n{head}\r\n\r\n".encode() + self.value + b"\r\n"

    @classmethod
    def decode(cls, raw: bytes) -> "FormPart":
        head, _, value = raw.partition(b"\r\n\r\n")
        headers = as_text(head)
        return cls(
            name=_first_group(r'\bname="([^"]*)"', headers) or "",
            value=value.removesuffix(b"\r\n"),
            filename=_first_group(r'filename="([^"]*)"', headers),
            content_type=_first_group(r"content-type: *([^\r]+)", headers),
        )


def encode_multipart(parts: Sequence[FormPart]) -> tuple[str, bytes]:
    """Returns the Content-Type and the body, with a new boundary."""
    boundary = f"mellow-{os.urandom(12).hex()}"
    segments = [b"", *(part.encoded() for part in parts), b"--\r\n"]
    return f"{MULTIPART}; boundary={boundary}", f"--{boundary}".encode().join(segments)


@dataclass(frozen=True, slots=True)
class Multipart:
    """A body split at its boundary. The first and last segments are not parts."""

    delimiter: bytes
    segments: Sequence[bytes]

    @classmethod
    def read(cls, content_type: str, body: bytes) -> "Multipart | None":
        """Splits a body. Returns None if there is no boundary, or no closing one."""
        found = _BOUNDARY.search(content_type)
        if not found:
            return None
        delimiter = f"--{found[1] or found[2]}".encode()
        segments = body.split(delimiter)
        if not segments[-1].startswith(b"--"):
            return None
        return cls(delimiter, segments)

    @property
    def parts(self) -> list[FormPart]:
        return list(map(FormPart.decode, self.segments[1:-1]))

    def with_value(self, index: int, value: bytes) -> bytes:
        head = self.segments[index + 1].partition(b"\r\n\r\n")[0]
        return self._spliced(index, [head + b"\r\n\r\n" + value + b"\r\n"])

    def with_part(self, index: int, part: FormPart | None) -> bytes:
        """Replaces a part, drops it, or adds one if the index is just past the last."""
        return self._spliced(index, [part.encoded()] if part else [])

    def _spliced(self, index: int, new: list[bytes]) -> bytes:
        first, *parts, last = self.segments
        parts[index : index + 1] = new
        return self.delimiter.join([first, *parts, last])


def read_pairs(encoded: str) -> list[tuple[str, str]]:
    """Returns the names and values of a query or a form. Empty pairs count too."""
    if not encoded:
        return []
    pairs = (pair.partition("=") for pair in encoded.split("&"))
    return [(unquote_plus(name), unquote_plus(value)) for name, _, value in pairs]


def with_pair_value(encoded: str, index: int, value: str | None) -> str:
    """Sets the value of the pair at this index. None drops the pair."""
    pairs = encoded.split("&")
    name = pairs[index].partition("=")[0]
    if value is None:
        del pairs[index]
    else:
        pairs[index] = f"{name}={_url_encoded(value)}"
    return "&".join(pairs)


def with_new_pair(encoded: str, name: str, value: str = "") -> str:
    pair = f"{_url_encoded(name)}={_url_encoded(value)}"
    return f"{encoded}&{pair}" if encoded else pair


def _url_encoded(text: str) -> str:
    """Percent-encodes text, except for `{{references}}`, which are encoded when expanded."""
    encoded = []
    for index, segment in enumerate(_REFERENCE_OR_TEXT.split(text)):
        is_reference = index % 2 == 1
        if is_reference and "&" not in segment:
            encoded.append(segment)
        else:
            encoded.append(quote(segment, safe=""))
    return "".join(encoded)


def _first_group(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text, re.IGNORECASE)
    return found[1] if found else None


def _header_safe(text: str) -> str:
    return text.replace('"', "%22").replace("\r", "%0D").replace("\n", "%0A")
