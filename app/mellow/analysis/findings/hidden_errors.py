"""Finds errors and warnings inside a response that counts as a success."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping
from mellow.base.records import Payload, Record, header
from mellow.base.text import as_text, one_line
from mellow.capture.http.rules import is_warning
from mellow.dialects.framing import framer_for

Severity = Literal["error", "warning", "deprecation"]

_KINDS = ("http", "model", "tool", "mcp")
_MAX_REPORTED = 3
_MAX_BODY_CHARS = 2**20
"""An error comes in a short body, and parsing a long one would hold up the screen."""
# Redirects and polling use the first two, and the others report an allowance.
_ROUTINE_HEADER = re.compile("^location$|retry-after|limit|budget|threshold")
_ERROR_KEY = re.compile(r"(?:(err|error|exception)|warning)s?(?:_?(?:message|msg))?", re.I)
_ERROR_HINT = re.compile(
    r'"(?:err|exception|warning|iserror|ok"|success"|fail)|event: ?error', re.I
)
_MODEL_HINT = re.compile(r'"warnings?"')
_ERROR_TEXT = re.compile(
    r"\s*(?:(?:\w*error|\w*exception)(?: executing tool \w+)?:|an error occurred"
    r"|traceback \(most recent call last\))",
    re.I,
)
_NO_ERROR_VALUES = (
    "",
    "0",
    "no",
    "none",
    "null",
    "nil",
    "false",
    "ok",
    "success",
    "no error",
    "n/a",
)
_ENVELOPES = ("meta", "metadata", "extensions", "result", "response")


class HiddenError(NamedTuple):
    """An error, a warning or a deprecation notice, and where in the response it stands."""

    severity: Severity
    place: Literal["header", "body", "stream"]
    text: str


def hidden_errors_in(record: Record, response: Payload, body: str) -> list[HiddenError]:
    """The first few in a successful record's response, with deprecation notices last."""
    if record.outcome != "ok" or record.kind not in _KINDS:
        return []
    found = [*_in_headers(response), *_in_body(record, response, body)]
    if record.kind == "model":  # A provider's errors are its dialect's to find.
        found = [one for one in found if one.place == "header" or one.severity == "warning"]
    return sorted(dict.fromkeys(found), key=lambda one: one.severity == "deprecation")[
        :_MAX_REPORTED
    ]


def _in_headers(response: Payload) -> Iterator[HiddenError]:
    for name, value in response.headers:
        name = name.lower()
        if is_warning(name) and not _ROUTINE_HEADER.search(name) and _is_message(value):
            yield HiddenError(_header_severity(name), "header", f"{name}: {value}")


def _header_severity(name: str) -> Severity:
    if "deprecat" in name or "sunset" in name:
        return "deprecation"
    if "error" in name:
        return "error"
    return "warning"


def _in_body(record: Record, response: Payload, body: str) -> Iterator[HiddenError]:
    if record.kind == "tool" and _ERROR_TEXT.match(body):
        yield HiddenError("error", "body", one_line(body, 300))
        return
    hint = _MODEL_HINT if record.kind == "model" else _ERROR_HINT
    if len(body) > _MAX_BODY_CHARS or not hint.search(body):
        return
    framer = framer_for(header(response.headers, "content-type"), response.body)
    if framer is None:
        for severity, text in _in_document(jsontext.parse(body)):
            yield HiddenError(severity, "body", text)
        return
    for name, data in [*framer.feed(response.body), *framer.close()]:
        if name == "error":
            yield HiddenError("error", "stream", one_line(as_text(data), 300) or "event: error")
        else:
            for severity, text in _in_document(jsontext.parse(data)):
                yield HiddenError(severity, "stream", text)


def _in_document(document: Any) -> Iterator[tuple[Severity, str]]:
    """The errors at the top of a JSON document, or in its envelope.

    Deeper down, an `error` is data, such as a log's line or a job's state.
    """
    top = mapping(document)
    for fields in (top, *(mapping(top.get(key)) for key in _ENVELOPES)):
        errors = list(_error_fields(fields))
        yield from errors
        if not errors and _reports_failure(fields):
            yield "error", one_line(jsontext.dumps(fields), 300)


def _error_fields(fields: Json) -> Iterator[tuple[Severity, str]]:
    for key, value in fields.items():
        found = _ERROR_KEY.fullmatch(key)
        if found and _is_message(value):
            severity: Severity = "error" if found[1] else "warning"
            yield severity, one_line(f'"{key}": {jsontext.dumps(value)}', 300)


def _reports_failure(fields: Json) -> bool:
    return (
        fields.get("ok") is False
        or fields.get("success") is False
        or fields.get("isError") is True
        or jsontext.string(fields.get("status")).lower() in ("error", "fail")
    )


def _is_message(value: Any) -> bool:
    """Whether an error field's value reports anything. A number is only a count."""
    if isinstance(value, str):
        return value.strip(" .").lower() not in _NO_ERROR_VALUES
    if isinstance(value, dict):
        return value.get("code") not in (0, "0", 200) and any(map(_is_message, value.values()))
    if isinstance(value, list):
        return any(map(_is_message, value))
    return value is True
