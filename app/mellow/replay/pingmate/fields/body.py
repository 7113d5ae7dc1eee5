"""The fields of a body: JSON, a form, multipart with files, raw text or binary."""

import mimetypes
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

from mellow.base import forms, jsontext
from mellow.base.errors import UsageError
from mellow.base.forms import FORM, MULTIPART, FormPart, Multipart
from mellow.base.home import typed_path
from mellow.base.records import header
from mellow.base.text import as_text, is_binary, well_formed
from mellow.base.units import format_size
from mellow.capture.bodies import BODY_LIMIT
from mellow.replay.pingmate.draft import REFERENCE, Draft
from mellow.replay.pingmate.fields.field import Addition, Field

_BINARY = "application/octet-stream"
_MEDIA_TYPES = {
    "none": "",
    "json": "application/json",
    "form": FORM,
    "multipart": MULTIPART,
    "raw": "text/plain",
    "binary": _BINARY,
}
_FILE_HELP = "Type a file's path to send that file instead."


def body_type(draft: Draft) -> str:
    """The kind of body, as a key of `_MEDIA_TYPES`."""
    if _multipart(draft):
        return "multipart"
    if draft.media_type == _BINARY or not _is_text(draft.body):
        return "binary"
    if draft.media_type == FORM:
        return "form"
    if draft.media_type.endswith("json"):
        return "json"
    if draft.body or draft.media_type:
        return "raw"
    return "none"


def body_fields(draft: Draft) -> Iterator[Field]:
    kind = body_type(draft)
    yield Field("body type", "body type", kind, _write_type, choices=list(_MEDIA_TYPES))
    multipart = _multipart(draft)
    if multipart:
        yield from _part_fields(multipart)
    elif kind == "binary":
        size = f"({format_size(len(draft.body))})"
        yield Field("body", "file", "", _write_file, help=_FILE_HELP, summary=size, interest=3)
    elif kind != "none":
        text = as_text(draft.body)
        yield Field("body", "body", text, _write_body, is_multiline=True, interest=3 if text else 0)
    if kind != "form":
        return
    for index, (name, value) in enumerate(forms.read_pairs(as_text(draft.body))):
        write = partial(_write_pair, index)
        remove = partial(_write_pair, index, text=None)
        yield Field(f"form {index}", name, value, write, remove, is_multiline=True, interest=3)


def body_additions(draft: Draft) -> Iterator[Addition]:
    if body_type(draft) in ("form", "multipart"):
        yield Addition("Form field", "Its name, or name=value", _add_pair, "Body")
    if body_type(draft) == "multipart":
        yield Addition(
            "File", "name=path, such as file=~/report.pdf", _add_file, "Body", takes_file=True
        )


def json_problem(draft: Draft) -> str | None:
    """Why a JSON body would not parse. It can be sent anyway: that may be the very test."""
    if body_type(draft) != "json" or not draft.body:
        return None
    try:
        # A reference may stand where a value does. Its stand-in keeps the columns right.
        jsontext.loads(REFERENCE.sub(lambda found: "1" * len(found[0]), as_text(draft.body)))
    except ValueError as error:
        return f"The body is not valid JSON: {error}."
    return None


def read_upload(path: str) -> bytes:
    """Read the file at a path that the user typed. Raises UsageError."""
    file = typed_path(path.strip().removeprefix("@"))
    try:
        if not file.is_file():
            raise UsageError(f"There is no file {file}.")
        if file.stat().st_size > BODY_LIMIT:
            raise UsageError(f"{file} is over {format_size(BODY_LIMIT)}, the limit for a body.")
        return file.read_bytes()
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from error


def _is_text(data: bytes) -> bool:
    return not is_binary(data) and as_text(data).encode() == data


def _multipart(draft: Draft) -> Multipart | None:
    if draft.media_type != MULTIPART:
        return None
    content_type = header(draft.headers, "content-type")
    return Multipart.read(content_type, draft.body)


def _part_fields(multipart: Multipart) -> Iterator[Field]:
    for index, part in enumerate(multipart.parts):
        key = f"part {index}"
        remove = partial(_write_part, multipart, index, None)
        if part.filename is None and _is_text(part.value):
            write = partial(_write_part_text, multipart, index)
            text = as_text(part.value)
            yield Field(key, part.name, text, write, remove, is_multiline=True, interest=3)
        else:
            write = partial(_write_part_file, multipart, index, part.name)
            text = f"{part.filename or 'data'} ({format_size(len(part.value))})"
            yield Field(key, part.name, "", write, remove, help=_FILE_HELP, summary=text)


def _write_part(multipart: Multipart, index: int, part: FormPart | None, draft: Draft) -> Draft:
    return replace(draft, body=multipart.with_part(index, part))


def _write_part_text(multipart: Multipart, index: int, draft: Draft, text: str) -> Draft:
    return replace(draft, body=multipart.with_value(index, well_formed(text).encode()))


def _write_part_file(multipart: Multipart, index: int, name: str, draft: Draft, path: str) -> Draft:
    data = read_upload(path)
    filename = Path(path.strip().removeprefix("@")).name
    part = FormPart(name, data, filename, mimetypes.guess_type(filename)[0] or _BINARY)
    return _write_part(multipart, index, part, draft).keeping_literal(as_text(data))


def _add_file(draft: Draft, text: str) -> Draft:
    name, equals, path = text.partition("=")
    multipart = _multipart(draft)
    if not equals or not multipart:
        raise UsageError("Write the field's name and the file's path as name=path.")
    return _write_part_file(multipart, len(multipart.parts), name, draft, path)


def _add_pair(draft: Draft, text: str) -> Draft:
    name, _, value = text.partition("=")
    return _with_pair(draft, (name, value))


def _with_pair(draft: Draft, pair: tuple[str, str]) -> Draft:
    if multipart := _multipart(draft):
        part = FormPart(pair[0], well_formed(pair[1]).encode())
        return _write_part(multipart, len(multipart.parts), part, draft)
    return _write_body(draft, forms.with_new_pair(as_text(draft.body), *pair))


def _write_pair(index: int, draft: Draft, text: str | None) -> Draft:
    return _write_body(draft, forms.with_pair_value(as_text(draft.body), index, text))


def _write_body(draft: Draft, text: str) -> Draft:
    return replace(draft, body=well_formed(text).encode())


def _write_file(draft: Draft, path: str) -> Draft:
    data = read_upload(path)
    return replace(draft, body=data).keeping_literal(as_text(data))


def _write_type(draft: Draft, kind: str) -> Draft:
    """Change the kind of body.

    Fields carry over between JSON, forms and multipart. Raw and binary keep the bytes.
    """
    pairs = _pairs(draft)
    changed = draft.with_header(f"Content-Type: {_MEDIA_TYPES[kind]}")
    if kind == "none":
        return replace(changed, body=b"")
    if kind == "json" and body_type(draft) in ("form", "multipart"):
        return _write_body(changed, jsontext.dumps(dict(pairs), indent=2))
    if kind == "multipart":
        content_type, empty = forms.encode_multipart([])
        changed = replace(changed.with_header(f"Content-Type: {content_type}"), body=empty)
        return reduce(_with_pair, pairs, changed)
    if kind == "form":
        return reduce(_with_pair, pairs, replace(changed, body=b""))
    return changed


def _pairs(draft: Draft) -> list[tuple[str, str]]:
    """The body's text fields as names and values, from multipart, a form or a JSON object."""
    if multipart := _multipart(draft):
        return [(p.name, as_text(p.value)) for p in multipart.parts if p.filename is None]
    if body_type(draft) == "form":
        return forms.read_pairs(as_text(draft.body))
    members = jsontext.mapping(jsontext.parse(draft.body)).items()
    return [(key, v if isinstance(v, str) else jsontext.dumps(v)) for key, v in members]
