"""Finds the error in a response or an event. Providers report errors in much the same ways."""

from typing import Any

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.dialects.conversation import arguments_text, other_fields

_OUTAGE_STATUSES = (401, 402, 403, 408, 429)


def is_outage(status: int | None) -> bool:
    """Whether a failure says nothing about the request: the server was down, busy or refused a key.

    The status is None if no answer came.
    """
    return not status or status >= 500 or status in _OUTAGE_STATUSES


def error_message(document: Any) -> str | None:
    """The error that a response or an event reports, in any provider's wording."""
    if isinstance(document, list) and document:  # Google wraps it in an array.
        document = document[0]
    document = mapping(document)
    error = document.get("error")
    if not error and "error" in (document.get("type"), document.get("object")):
        error = other_fields(document, ("object",)) | {"type": document.get("code")}
    if not error:
        return None
    if isinstance(error, str):
        return error
    fields = mapping(error)
    category = string(fields.get("type")) or string(fields.get("status"))
    message = string(fields.get("message")) or jsontext.dumps(error)
    # OpenRouter's own message says only that the provider behind it failed.
    raw = mapping(fields.get("metadata")).get("raw")
    if raw:
        text = arguments_text(raw)
        inner = mapping(mapping(jsontext.parse(text)).get("error"))
        message = f"{message}: {string(inner.get('message')) or text}"
    if category and category not in message:
        return f"{message} ({category})"
    return message


def failure_message(document: Any) -> str | None:
    """The reason in a response with an error status. It tries more fields than `error_message`."""
    reported = error_message(document)
    if reported:
        return reported
    fields = mapping(document)
    reason = fields.get("detail") or fields.get("message") or fields.get("errors")
    reason = reason or fields.get("Message")  # Some of AWS's errors
    if isinstance(reason, str):
        return reason
    problems = map(mapping, sequence(reason) or [reason])
    return "; ".join(filter(None, map(_problem_text, problems))) or None


def _problem_text(problem: Json) -> str:
    """One item of a list of problems. FastAPI gives each invalid field's place as `loc`."""
    text = string(problem.get("msg")) or string(problem.get("message"))
    place = ".".join(map(str, sequence(problem.get("loc"))))
    return f"{place}: {text}" if place and text else text


def error_document(status: int, message: str) -> Json:
    """An error response's body, in a form that OpenAI's, Anthropic's and Google's SDKs all read."""
    kind = "rate_limit_error" if status == 429 else "api_error"
    return {"type": "error", "error": {"type": kind, "code": status, "message": message}}
