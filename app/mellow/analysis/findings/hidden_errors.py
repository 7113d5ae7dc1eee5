"""Finds errors and warnings inside a response that counts as a success."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from mellow.base import jsontext
from mellow.base.records import CALL_KINDS, Payload, Record, header
from mellow.base.text import as_text, one_line
from mellow.capture.http.rules import is_warning
from mellow.capture.linking import errors_in_document, failure_in, reports_something
from mellow.dialects.conversation import ToolCall
from mellow.dialects.framing import framer_for

Severity = Literal["error", "warning", "deprecation"]

_MAX_REPORTED = 3
_MAX_BODY_CHARS = 2**20
"""An error comes in a short body, and parsing a long one would hold up the screen."""
# Redirects and polling use the first two, and the others report an allowance.
_ROUTINE_HEADER = re.compile("^location$|retry-after|limit|budget|threshold")
_ERROR_HINT = re.compile(
    r'"(?:err|exception|warning|iserror|ok"|success"|fail)|event: ?error', re.I
)
_MODEL_HINT = re.compile(r'"warnings?"')


class HiddenError(NamedTuple):
    """An error, a warning or a deprecation notice, and where in the response it stands."""

    severity: Severity
    place: Literal["header", "body", "stream"]
    text: str


def hidden_errors_in(
    record: Record, response: Payload, body: str, arguments: str = ""
) -> list[HiddenError]:
    """The first few errors in a successful record's response, with deprecation notices last.

    `arguments` are those of a tool call.
    """
    if record.outcome != "ok" or record.kind not in CALL_KINDS:
        return []
    found = [*_in_headers(response), *_in_body(record, response, body, arguments)]
    if record.kind == "model":  # A provider's errors are its dialect's to find.
        found = [one for one in found if one.place == "header" or one.severity == "warning"]
    ordered = sorted(dict.fromkeys(found), key=lambda one: one.severity == "deprecation")
    return ordered[:_MAX_REPORTED]


def _in_headers(response: Payload) -> Iterator[HiddenError]:
    for name, value in response.headers:
        name = name.lower()
        if is_warning(name) and not _ROUTINE_HEADER.search(name) and reports_something(value):
            yield HiddenError(_header_severity(name), "header", f"{name}: {value}")


def _header_severity(name: str) -> Severity:
    if "deprecat" in name or "sunset" in name:
        return "deprecation"
    if "error" in name:
        return "error"
    return "warning"


def _in_body(record: Record, response: Payload, body: str, arguments: str) -> Iterator[HiddenError]:
    if record.kind == "tool" and not body.lstrip().startswith("{"):
        failure = failure_in(body, ToolCall(None, record.tool or "", arguments))
        if failure:
            yield HiddenError("error", "body", one_line(failure, 300))
            return
    hint = _MODEL_HINT if record.kind == "model" else _ERROR_HINT
    if len(body) > _MAX_BODY_CHARS or not hint.search(body):
        return
    framer = framer_for(header(response.headers, "content-type"), response.body)
    if framer is None:
        for severity, text in errors_in_document(jsontext.parse(body)):
            yield HiddenError(severity, "body", text)
        return
    for name, data in [*framer.feed(response.body), *framer.close()]:
        if name == "error":
            yield HiddenError("error", "stream", one_line(as_text(data), 300) or "event: error")
        else:
            for severity, text in errors_in_document(jsontext.parse(data)):
                yield HiddenError(severity, "stream", text)
