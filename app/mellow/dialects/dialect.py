"""What each provider API has to supply."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from mellow import jsontext
from mellow.dialects.assembler import Assembler
from mellow.dialects.conversation import Conversation, Message
from mellow.jsontext import Json, mapping, string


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
    return f"{message} ({category})" if category and category not in message else message


def other_fields(request: Json, known: Container[str]) -> Json:
    return {key: value for key, value in request.items() if key not in known}
