"""Where a response that counts as a success says that something is wrong."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping
from mellow.base.records import Payload, Record, header
from mellow.base.text import as_text, one_line
from mellow.capture.http.rules import is_warning
from mellow.dialects.framing import framer_for

Gravity = Literal["error", "warning", "deprecation"]

_KINDS = ("http", "model", "tool", "mcp")
_MOST = 3
_LONGEST_BODY = 2**20
"""An error comes in a short body, and parsing a long one would hold up the screen."""
# Redirects and polling use the first two, and the others report an allowance.
_ROUTINE_HEADER = re.compile("^location$|retry-after|limit|budget|threshold")
_TELLING_KEY = re.compile(r"(?:(err|error|exception)|warning)s?(?:_?(?:message|msg))?", re.I)
_SIGN = re.compile(r'"(?:err|exception|warning|iserror|ok"|success"|fail)|event: ?error', re.I)
_MODEL_SIGN = re.compile(r'"warnings?"')
_ERROR_TEXT = re.compile(
    r"\s*(?:(?:\w*error|\w*exception)(?: executing tool \w+)?:|an error occurred"
    r"|traceback \(most recent call last\))",
    re.I,
)
_ALL_IS_WELL = ("", "0", "no", "none", "null", "nil", "false", "ok", "success", "no error", "n/a")
_ENVELOPES = ("meta", "metadata", "extensions", "result", "response")


class Complaint(NamedTuple):
    gravity: Gravity
    place: Literal["header", "body", "stream"]
    text: str


def complaints_in(record: Record, response: Payload, body: str) -> list[Complaint]:
    if record.outcome != "ok" or record.kind not in _KINDS:
        return []
    found = [*_in_headers(response), *_in_body(record, response, body)]
    if record.kind == "model":  # A provider's errors are its dialect's to find.
        found = [one for one in found if one.place == "header" or one.gravity == "warning"]
    return sorted(dict.fromkeys(found), key=lambda one: one.gravity == "deprecation")[:_MOST]


def _in_headers(response: Payload) -> Iterator[Complaint]:
    for name, value in ((name.lower(), value) for name, value in response.headers):
        if is_warning(name) and not _ROUTINE_HEADER.search(name) and _says_something(value):
            gravity: Gravity = "error" if "error" in name else "warning"
            is_notice = "deprecat" in name or "sunset" in name
            yield Complaint("deprecation" if is_notice else gravity, "header", f"{name}: {value}")


def _in_body(record: Record, response: Payload, body: str) -> Iterator[Complaint]:
    if record.kind == "tool" and _ERROR_TEXT.match(body):
        yield Complaint("error", "body", one_line(body, 300))
    elif len(body) > _LONGEST_BODY or not (_MODEL_SIGN if record.kind == "model" else _SIGN).search(
        body
    ):
        return
    elif framer := framer_for(header(response.headers, "content-type"), response.body):
        for name, data in [*framer.feed(response.body), *framer.close()]:
            if name == "error":
                yield Complaint("error", "stream", one_line(as_text(data), 300) or "event: error")
            else:
                yield from (
                    Complaint(g, "stream", t) for g, t in _in_document(jsontext.parse(data))
                )
    else:
        yield from (Complaint(g, "body", t) for g, t in _in_document(jsontext.parse(body)))


def _in_document(document: Any) -> Iterator[tuple[Gravity, str]]:
    """Only the envelope counts. Deeper down, an `error` is data: a log's line, a job's state."""
    top = mapping(document)
    for fields in (top, *(mapping(top.get(key)) for key in _ENVELOPES)):
        told = list(_telling_fields(fields))
        yield from told
        if not told and _reports_failure(fields):
            yield "error", one_line(jsontext.dumps(fields), 300)


def _telling_fields(fields: Json) -> Iterator[tuple[Gravity, str]]:
    for key, value in fields.items():
        if (found := _TELLING_KEY.fullmatch(key)) and _says_something(value):
            gravity: Gravity = "error" if found[1] else "warning"
            yield gravity, one_line(f'"{key}": {jsontext.dumps(value)}', 300)


def _reports_failure(fields: Json) -> bool:
    return (
        fields.get("ok") is False
        or fields.get("success") is False
        or fields.get("isError") is True
        or jsontext.string(fields.get("status")).lower() in ("error", "fail")
    )


def _says_something(value: Any) -> bool:
    """A number does not: it is a count or a measurement."""
    if isinstance(value, str):
        return value.strip(" .").lower() not in _ALL_IS_WELL
    if isinstance(value, dict):
        return value.get("code") not in (0, "0", 200) and any(map(_says_something, value.values()))
    return any(map(_says_something, value)) if isinstance(value, list) else value is True
