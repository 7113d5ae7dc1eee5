"""What each provider API has to supply."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.dialects.assembler import Assembler
from mellow.dialects.conversation import Conversation, Message, arguments_text


@dataclass(frozen=True, slots=True)
class Dialect:
    name: str
    path_pattern: str
    """Matches the end of the paths that speak it. A group, if it has one, is the model."""
    read_request: Callable[[Json], Conversation]
    assembler: Callable[[], Assembler]
    streams_arrays: bool = False
    """A JSON response may be an array whose items arrive one by one."""
    keeps_history: bool = False
    """A request may name the response before instead of resending the history."""

    def match(self, url: str) -> re.Match[str] | None:
        return re.search(f"(?:{self.path_pattern})/?$", url.partition("?")[0])

    def read_message(self, item: Any) -> Message:
        """One item of a request's history."""
        request = {key: [item] for key in ("messages", "contents", "input")}
        messages = self.read_request(request).messages
        return messages[0] if messages else Message("user", ())

    def model_in(self, url: str) -> str | None:
        found = self.match(url)
        return found[1] if found and found.lastindex else None


@dataclass(frozen=True, slots=True)
class ChatApi:
    """How Mellow's own runtime asks a provider for a streamed answer."""

    path: str
    write_request: Callable[[Conversation], Json]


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
    if raw := mapping(fields.get("metadata")).get("raw"):
        text = arguments_text(raw)
        inner = mapping(mapping(jsontext.parse(text)).get("error"))
        message = f"{message}: {string(inner.get('message')) or text}"
    return f"{message} ({category})" if category and category not in message else message


def failure_message(document: Any) -> str | None:
    """The reason in a response whose status says that it failed, where more fields can give one."""
    if reported := error_message(document):
        return reported
    fields = mapping(document)
    reason = fields.get("detail") or fields.get("message") or fields.get("errors")
    if isinstance(reason, str):
        return reason
    problems = map(mapping, sequence(reason) or [reason])
    return "; ".join(filter(None, map(_problem_text, problems))) or None


def _problem_text(problem: Json) -> str:
    """FastAPI gives each invalid field's place as `loc`."""
    text = string(problem.get("msg")) or string(problem.get("message"))
    place = ".".join(map(str, sequence(problem.get("loc"))))
    return f"{place}: {text}" if place and text else text


def other_fields(request: Json, known: Container[str]) -> Json:
    return {key: value for key, value in request.items() if key not in known}
