"""Writes a tool's arguments into an HTTP request: its path, query, headers, body and files."""

import mimetypes
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from mellow.base import jsontext
from mellow.base.forms import FORM, MULTIPART, FormPart, encode_multipart
from mellow.base.home import typed_path
from mellow.base.text import well_formed
from mellow.base.units import format_size
from mellow.runtime.tools.tool import BadCall

LARGEST_UPLOAD = 32 * 2**20
_MAX_FILES_LISTED = 20

_SEPARATORS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}


def resolve_path(folder: Path, name: str) -> Path:
    """Resolves a path in an agent's file against that file's folder."""
    return folder / typed_path(name)


@dataclass(frozen=True, slots=True)
class Upload:
    """A local file that a tool sends."""

    path: Path

    def check(self) -> None:
        """Raises BadCall if the file is missing or too large."""
        if not self.path.is_file():
            raise BadCall(f"{self.path}, which the tool sends, is not a file.")
        if self.path.stat().st_size > LARGEST_UPLOAD:
            raise BadCall(f"{self.path.name} is over the limit of {format_size(LARGEST_UPLOAD)}.")

    def part(self, name: str) -> FormPart:
        """Reads the file into a form part."""
        try:
            data = self.path.read_bytes()
        except OSError as error:
            raise BadCall(f"{self.path.name} cannot be read: {error.strerror}.") from error
        kind = mimetypes.guess_type(self.path)[0] or "application/octet-stream"
        return FormPart(name, data, self.path.name, kind)


def upload_from(folder: Path, name: object) -> Upload:
    """The file in `folder` that the model named. Raises BadCall unless it may be sent.

    Hidden files may not, nor those outside the folder. The error does not reveal whether they
    exist.
    """
    folder = folder.resolve()
    with suppress(OSError, ValueError, RuntimeError):
        if isinstance(name, str):
            path = (folder / name).resolve()
            # For a path outside the folder this raises ValueError.
            parts = path.relative_to(folder).parts
            is_hidden = any(part.startswith(".") for part in parts)
            if path.is_file() and not is_hidden:
                return Upload(path)
    names = sorted(path.name for path in folder.glob("[!.]*") if path.is_file())
    raise BadCall(
        f"{jsontext.dumps(name)} is not a file that this tool may send. "
        f"Files: {', '.join(names[:_MAX_FILES_LISTED]) or 'none'}."
    )


class Place(NamedTuple):
    """Where an argument goes, in OpenAPI's terms."""

    within: Literal["path", "query", "header", "cookie", "field", "body"]
    name: str
    style: str | None = None
    """None repeats a list's name, and writes an object as JSON. `json` writes all as JSON."""
    explode: bool = True
    is_file: bool = False


def as_plain_text(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    if isinstance(value, str):
        return well_formed(value)
    return jsontext.dumps(value)


def percent_encoded(value: Any) -> str:
    """The value as text, percent-encoded."""
    return quote(as_plain_text(value), safe="")


def encode_path(argument: str, place: Place, value: Any) -> str:
    """Encodes a path parameter. Raises BadCall for a value such as "..", or an empty one."""
    if place.style == "matrix":
        return "".join(f";{pair}" for pair in encode_pairs(place, value))
    prefix = "." if place.style == "label" else ""
    separator = "." if prefix and place.explode else ","
    text = prefix + separator.join(_format_items(place, value, percent_encoded))
    if value is None or text in ("", ".", ".."):
        raise BadCall(f"{argument} is part of a path, so it cannot be {jsontext.dumps(value)}.")
    return text


def encode_header(argument: str, place: Place, value: Any) -> str:
    """Encodes a header parameter. Raises BadCall unless it is one line of text."""
    text = ",".join(_format_items(place, value, as_plain_text)).strip()
    if not text.isprintable():
        raise BadCall(f"{argument} goes in a header, so it must be one line of text.")
    return text


def encode_pairs(place: Place, value: Any) -> list[str]:
    """Encodes a value as `name=value` pairs for a query, a form or a cookie. Null gives none."""
    name = percent_encoded(place.name)
    if value is None:
        return []
    if place.style == "deepObject":
        return [
            f"{percent_encoded(key)}={percent_encoded(leaf)}"
            for key, leaf in _flatten(place.name, value)
        ]
    if place.style == "json" or not place.explode:
        separator = _SEPARATORS.get(place.style or "", ",")
        return [f"{name}={separator.join(_format_items(place, value, percent_encoded))}"]
    if place.style and isinstance(value, dict):
        return [
            pair for key, v in value.items() for pair in encode_pairs(place._replace(name=key), v)
        ]
    return [f"{name}={percent_encoded(item)}" for item in non_null_items(value)]


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields each scalar inside the value, under a name such as items[0][price]."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(f"{name}[{key}]", item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flatten(f"{name}[{index}]", item)
    elif value is not None:
        yield name, value


def non_null_items(value: Any) -> list[Any]:
    """A list's items, or a single value in a list, without nulls."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if item is not None]


def encode_body(media_type: str, content: Any, places: dict[str, Place]) -> tuple[str, bytes]:
    """Returns a request's Content-Type and body.

    `places` says how to write the form fields that have a style of their own or are files.
    """
    if isinstance(content, Upload):
        return media_type, content.part("").value
    if is_json(media_type):
        return media_type, jsontext.dumps(content).encode()
    if not is_form(media_type):
        return media_type, as_plain_text(content).encode()
    if not isinstance(content, dict):
        raise BadCall("The body is a form, so it must be an object.")
    fields = [(places.get(name, Place("field", name)), value) for name, value in content.items()]
    if media_type == FORM:
        return FORM, "&".join(pair for field in fields for pair in encode_pairs(*field)).encode()
    return encode_multipart([part for field in fields for part in _form_parts(*field)])


def is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


def is_form(media_type: str) -> bool:
    return media_type in (FORM, MULTIPART)


def _form_parts(place: Place, value: Any) -> list[FormPart]:
    if place.style == "deepObject" and not place.is_file:
        return [_form_part(Place("field", key), leaf) for key, leaf in _flatten(place.name, value)]
    if place.style == "json" and isinstance(value, list):
        return [_form_part(place, value)]
    return [_form_part(place, item) for item in non_null_items(value)]


def _form_part(place: Place, value: Any) -> FormPart:
    if isinstance(value, Upload):
        return value.part(place.name)
    kind = "application/json" if isinstance(value, dict | list) else None
    filename = place.name if place.is_file else None
    return FormPart(well_formed(place.name), as_plain_text(value).encode(), filename, kind)


def _format_items(place: Place, value: Any, write: Callable[[Any], str]) -> Iterator[str]:
    """Yields the value's items as text in the parameter's style, each passed through `write`."""
    if place.style == "json":
        yield write(jsontext.dumps(value))
    elif not place.style:
        yield write(value)
    elif isinstance(value, dict):
        separator = "=" if place.explode else ","
        for key, item in value.items():
            yield f"{write(key)}{separator}{write(item)}"
    else:
        yield from map(write, non_null_items(value))
