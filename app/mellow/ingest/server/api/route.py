"""A route of Mellow's own API, and a request to it as a handler gets it."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from aiohttp import web
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from mellow.base import jsontext
from mellow.base.errors import suggestion
from mellow.base.text import as_text
from mellow.capture.exchange import Exchange, Request
from mellow.core import Core
from mellow.ingest.server.access import Caller
from mellow.ingest.server.keys import KeyRing
from mellow.ingest.server.replies import Refusal

M = TypeVar("M", bound=BaseModel)

LONGEST_BODY = 8 * 2**20


@dataclass(frozen=True, slots=True)
class ApiRequest:
    """What a route's handler is given."""

    core: Core
    incoming: web.BaseRequest
    request: Request
    caller: Caller
    path_argument: str
    """The agent's name or the id in the path, if the route has one."""
    exchange: Exchange
    keys: KeyRing
    why_cancelled: Callable[[], str]

    @property
    def is_still_allowed(self) -> bool:
        """Whether the caller's key is still valid. One may be revoked during a long stream."""
        key = self.caller.key
        return key is not None and key in self.keys.all() and not key.has_expired

    def query(self, model: type[M]) -> M:
        """The query string as `model`. Raises Refusal if it does not fit."""
        pairs = parse_qsl(urlsplit(self.request.url).query)
        given = dict(pairs)
        if len(given) < len(pairs):
            raise Refusal(400, "A query parameter is given twice. Give each once.")
        return _validated(model, given)

    def body(self, model: type[M]) -> M:
        """The JSON body as `model`. Raises Refusal if it does not fit."""
        if len(self.request.body) > LONGEST_BODY:
            raise Refusal(413, f"The body is larger than {LONGEST_BODY // 2**20} MB.")
        given = jsontext.parse(as_text(self.request.body).removeprefix("\ufeff"))
        if not isinstance(given, dict):
            raise Refusal(400, 'The body must be a JSON object, such as {"message": "Hello"}.')
        return _validated(model, given)


def _validated(model: type[M], given: jsontext.Json) -> M:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problems = [_explain(model, problem) for problem in error.errors()[:5]]
        raise Refusal(400, " ".join(problems)) from None


def _explain(model: type[BaseModel], problem: ErrorDetails) -> str:
    name = ".".join(map(str, problem["loc"])) or "The request"
    if problem["type"] == "extra_forbidden":
        known = [field.alias or key for key, field in model.model_fields.items()]
        return f"{name} is not known here. {suggestion(name, known)}"
    if problem["type"] == "missing":
        return f"{name} is missing."
    return f"{name}: {problem['msg'].removeprefix('Value error, ')}."


Handler = Callable[[ApiRequest], Awaitable[BaseModel | web.StreamResponse]]

PLACEHOLDER = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True, slots=True)
class Route:
    """One route of the API, with the models that describe it in the OpenAPI document."""

    method: str
    path: str
    summary: str
    handler: Handler | None = None
    """None if the gateway answers or relays it."""
    reply: type | None = None
    query: type[BaseModel] | None = None
    body: type[BaseModel] | None = None
    events: Sequence[type[BaseModel]] = ()
    """What each server-sent event may be, for a reply that is a stream."""

    def match_path(self, path: str) -> str | None:
        """The value of the placeholder in `path`, or None if the path is another route's.

        The value is empty for a route that has no placeholder.
        """
        literal_parts = PLACEHOLDER.split(self.path)[::2]
        pattern = "([^/]+)".join(map(re.escape, literal_parts))
        found = re.fullmatch(f"{pattern}/?", path)
        if not found:
            return None
        return unquote("".join(found.groups()))
