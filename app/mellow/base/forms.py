"""Multipart and URL-encoded bodies. An edit leaves the other parts byte for byte."""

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
        name, filename, content_type = (
            found[1] if (found := re.search(pattern, as_text(head), re.IGNORECASE)) else None
            for pattern in (r'\bname="([^"]*)"', r'filename="([^"]*)"', r"content-type: *([^\r]+)")
        )
        return cls(name or "", value.removesuffix(b"\r\n"), filename, content_type)


def encode_multipart(parts: Sequence[FormPart]) -> tuple[str, bytes]:
    """The Content-Type and the body."""
    boundary = f"mellow-{os.urandom(12).hex()}"
    stretches = [b"", *(part.encoded() for part in parts), b"--\r\n"]
    return f"{MULTIPART}; boundary={boundary}", f"--{boundary}".encode().join(stretches)


@dataclass(frozen=True, slots=True)
class Multipart:
    """A body split at its boundary. The first and last stretches are not parts."""

    delimiter: bytes
    stretches: Sequence[bytes]

    @classmethod
    def read(cls, content_type: str, body: bytes) -> "Multipart | None":
        if not (found := _BOUNDARY.search(content_type)):
            return None
        delimiter = f"--{found[1] or found[2]}".encode()
        stretches = body.split(delimiter)
        return cls(delimiter, stretches) if stretches[-1].startswith(b"--") else None

    @property
    def parts(self) -> list[FormPart]:
        return list(map(FormPart.decode, self.stretches[1:-1]))

    def with_value(self, index: int, value: bytes) -> bytes:
        head = self.stretches[index + 1].partition(b"\r\n\r\n")[0]
        return self._spliced(index, [head + b"\r\n\r\n" + value + b"\r\n"])

    def with_part(self, index: int, part: FormPart | None) -> bytes:
        """Replaces a part, drops it, or adds one if the index is just past the last."""
        return self._spliced(index, [part.encoded()] if part else [])

    def _spliced(self, index: int, new: list[bytes]) -> bytes:
        first, *parts, last = self.stretches
        parts[index : index + 1] = new
        return self.delimiter.join([first, *parts, last])


def read_pairs(encoded: str) -> list[tuple[str, str]]:
    """Of a query or a form. There is one for each stretch between ampersands, even if empty."""
    pairs = (pair.partition("=") for pair in encoded.split("&")) if encoded else ()
    return [(unquote_plus(name), unquote_plus(value)) for name, _, value in pairs]


def with_pair_value(encoded: str, index: int, value: str | None) -> str:
    """None drops the pair."""
    pairs = encoded.split("&")
    name = pairs[index].partition("=")[0]
    pairs[index : index + 1] = [] if value is None else [f"{name}={_encoded(value)}"]
    return "&".join(pairs)


def with_new_pair(encoded: str, name: str, value: str = "") -> str:
    return f"{encoded}{'&' if encoded else ''}{_encoded(name)}={_encoded(value)}"


def _encoded(text: str) -> str:
    """References stay readable, since they are encoded when they are expanded."""
    stretches = enumerate(_REFERENCE_OR_TEXT.split(text))
    return "".join(s if i % 2 and "&" not in s else quote(s, safe="") for i, s in stretches)


def _header_safe(text: str) -> str:
    return text.replace('"', "%22").replace("\r", "%0D").replace("\n", "%0A")
