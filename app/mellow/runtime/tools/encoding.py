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
_FILES_LISTED = 20

_SEPARATORS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}


def beside(folder: Path, name: str) -> Path:
    """Where a path in an agent's file leads."""
    return folder / typed_path(name)


@dataclass(frozen=True, slots=True)
class Upload:
    path: Path

    def check(self) -> None:
        if not self.path.is_file():
            raise BadCall(f"{self.path}, which the tool sends, is not a file.")
        if self.path.stat().st_size > LARGEST_UPLOAD:
            raise BadCall(f"{self.path.name} is over the limit of {format_size(LARGEST_UPLOAD)}.")

    def part(self, name: str) -> FormPart:
        try:
            data = self.path.read_bytes()
        except OSError as error:
            raise BadCall(f"{self.path.name} cannot be read: {error.strerror}.") from error
        kind = mimetypes.guess_type(self.path)[0] or "application/octet-stream"
        return FormPart(name, data, self.path.name, kind)


def picked_from(folder: Path, name: object) -> Upload:
    """The refusal is the same whether or not a file outside the folder exists."""
    folder = folder.resolve()
    with suppress(OSError, ValueError, RuntimeError):
        if isinstance(name, str) and (path := (folder / name).resolve()).is_file():
            is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
            if not is_hidden:
                return Upload(path)
    names = sorted(path.name for path in folder.glob("[!.]*") if path.is_file())
    raise BadCall(
        f"{jsontext.dumps(name)} is not a file that this tool may send. "
        f"Files: {', '.join(names[:_FILES_LISTED]) or 'none'}."
    )


class Place(NamedTuple):
    """Where an argument goes, in OpenAPI's terms."""

    within: Literal["path", "query", "header", "cookie", "field", "body"]
    name: str
    style: str | None = None
    """None repeats a list's name, and writes an object as JSON. `json` writes all as JSON."""
    explode: bool = True
    is_file: bool = False


def plain(value: Any) -> str:
    return well_formed(value) if isinstance(value, str) else jsontext.dumps(value)


def escaped(value: Any) -> str:
    return quote(plain(value), safe="")


def in_path(argument: str, place: Place, value: Any) -> str:
    if place.style == "matrix":
        return "".join(f";{pair}" for pair in pairs(place, value))
    mark = "." if place.style == "label" else ""
    text = mark + (mark if mark and place.explode else ",").join(_items(place, value, escaped))
    if value is None or text in ("", ".", ".."):
        raise BadCall(f"{argument} is part of a path, so it cannot be {jsontext.dumps(value)}.")
    return text


def in_header(argument: str, place: Place, value: Any) -> str:
    text = ",".join(_items(place, value, plain)).strip()
    if not text.isprintable():
        raise BadCall(f"{argument} goes in a header, so it must be one line of text.")
    return text


def pairs(place: Place, value: Any) -> list[str]:
    """For a query, a form or a cookie. Null is left out."""
    name = escaped(place.name)
    if value is None:
        return []
    if place.style == "deepObject":
        return [f"{escaped(key)}={escaped(leaf)}" for key, leaf in _bracketed(place.name, value)]
    if place.style == "json" or not place.explode:
        separator = _SEPARATORS.get(place.style or "", ",")
        return [f"{name}={separator.join(_items(place, value, escaped))}"]
    if place.style and isinstance(value, dict):
        return [pair for key, v in value.items() for pair in pairs(place._replace(name=key), v)]
    return [f"{name}={escaped(item)}" for item in each(value)]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each plain value within, under a name such as items[0][price]."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _bracketed(f"{name}[{key}]", inner)
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from _bracketed(f"{name}[{index}]", inner)
    elif value is not None:
        yield name, value


def each(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]


def body_of(media_type: str, content: Any, places: dict[str, Place]) -> tuple[str, bytes]:
    """The Content-Type and the body. `places` has the fields that need more than their name."""
    if isinstance(content, Upload):
        return media_type, content.part("").value
    if is_json(media_type):
        return media_type, jsontext.dumps(content).encode()
    if not is_form(media_type):
        return media_type, plain(content).encode()
    if not isinstance(content, dict):
        raise BadCall("The body is a form, so it must be an object.")
    fields = [(places.get(name, Place("field", name)), value) for name, value in content.items()]
    if media_type == FORM:
        return FORM, "&".join(pair for field in fields for pair in pairs(*field)).encode()
    return encode_multipart([part for field in fields for part in _parts(*field)])


def is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


def is_form(media_type: str) -> bool:
    return media_type in (FORM, MULTIPART)


def _parts(place: Place, value: Any) -> list[FormPart]:
    if place.style == "deepObject" and not place.is_file:
        return [_part(Place("field", key), leaf) for key, leaf in _bracketed(place.name, value)]
    if place.style == "json" and isinstance(value, list):
        return [_part(place, value)]
    return [_part(place, item) for item in each(value)]


def _part(place: Place, value: Any) -> FormPart:
    if isinstance(value, Upload):
        return value.part(place.name)
    kind = "application/json" if isinstance(value, dict | list) else None
    filename = place.name if place.is_file else None
    return FormPart(well_formed(place.name), plain(value).encode(), filename, kind)


def _items(place: Place, value: Any, write: Callable[[Any], str]) -> Iterator[str]:
    if place.style == "json":
        yield write(jsontext.dumps(value))
    elif place.style and isinstance(value, dict):
        for key, inner in value.items():
            yield f"{write(key)}{'=' if place.explode else ','}{write(inner)}"
    else:
        yield from map(write, each(value) if place.style else [value])
