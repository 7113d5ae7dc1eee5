"""A working example request for each route."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from mellow.base.jsontext import Json
from mellow.base.units import MILLISECOND, now
from mellow.capture.providers import Listing
from mellow.ingest.server.access import IDENTITY, INTAKE, scope_of
from mellow.ingest.server.api.route import PLACEHOLDER, Route

_HELLO = "Say hello."
_MESSAGES = [{"role": "user", "content": _HELLO}]
_CHAT = "/v1/chat/completions"
_EMBEDDINGS = "/v1/embeddings"
_NAMED_PROVIDER = "/p/{provider}/{rest}"
_MODEL_CALLS: dict[str, tuple[str, Json]] = {
    _CHAT: ("openai", {"messages": _MESSAGES}),
    "/v1/responses": ("openai", {"input": _HELLO}),
    _EMBEDDINGS: ("openai", {"input": _HELLO}),
    "/v1/messages": ("anthropic", {"max_tokens": 200, "messages": _MESSAGES}),
    "/api/chat": ("ollama", {"messages": _MESSAGES, "stream": False}),
    _NAMED_PROVIDER: ("openai", {"messages": _MESSAGES}),
}
_QUERIES = {"/v1/activity": "?filter=kind:model&limit=5"}


@dataclass(frozen=True, slots=True)
class RouteExample:
    """An example request, without its method and host."""

    target: str
    body: Json | None
    scope: str | None
    """The scope that it needs when it is sent from this machine, if any."""


def example_of(route: Route, listings: Sequence[Listing] = (), agent: str = "NAME") -> RouteExample:
    """An example for a route. Where the user has no model or agent, capitals stand in."""
    if route.path in _MODEL_CALLS:
        return _model_call(route, listings)
    known = {"name": quote(agent, safe=""), "id": "last"}
    path = PLACEHOLDER.sub(lambda found: known.get(found[1], found[1].upper()), route.path)
    if (route.method, route.path) == INTAKE:
        return RouteExample(path, _span(), None)
    body = {"message": _HELLO} if route.body else None
    scope = "read" if path == IDENTITY else scope_of(path)
    return RouteExample(path + _QUERIES.get(path, ""), body, scope)


def _model_call(route: Route, listings: Sequence[Listing]) -> RouteExample:
    api, body = _MODEL_CALLS[route.path]
    # Prefer a provider that has this API, as Ollama has them all, and then a local one.
    ranked = sorted(
        listings,
        key=lambda one: (one.provider.api not in (api, "ollama"), not one.provider.origin.is_local),
    )
    for listing in ranked:
        models = listing.chat_models
        if route.path == _EMBEDDINGS:
            models = [model for model in listing.models if "embed" in model.lower()]
        if not models:
            continue
        provider = listing.provider
        path = route.path
        if path == _NAMED_PROVIDER:
            rest = provider.for_chat().url_for(_CHAT).removeprefix(provider.base_url)
            path = f"/p/{provider.name}{rest}"
        scope = "models" if provider.key_variable else None
        return RouteExample(path, {"model": models[0], **body}, scope)
    path = route.path
    if path == _NAMED_PROVIDER:
        path = f"/p/PROVIDER{_CHAT}"
    return RouteExample(path, {"model": "MODEL", **body}, None)


def _span() -> Json:
    span = {
        "traceId": os.urandom(16).hex(),
        "spanId": os.urandom(8).hex(),
        "name": "example",
        "startTimeUnixNano": str((now() - 100 * MILLISECOND) * 1000),
        "endTimeUnixNano": str(now() * 1000),
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
