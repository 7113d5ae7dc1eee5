"""For each route, a request that works."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from mellow.base.jsontext import Json
from mellow.base.units import MILLISECOND, now
from mellow.capture.providers.listing import Listing
from mellow.ingest.server.access import IDENTITY, INTAKE, scope_of
from mellow.ingest.server.api.route import PLACEHOLDER, Route

_HELLO = "Say hello."
_MESSAGES = [{"role": "user", "content": _HELLO}]
_CHAT, _EMBEDDINGS, _PASSED_ON = "/v1/chat/completions", "/v1/embeddings", "/p/{provider}/{rest}"
_MODEL_CALLS: dict[str, tuple[str, Json]] = {
    _CHAT: ("openai", {"messages": _MESSAGES}),
    "/v1/responses": ("openai", {"input": _HELLO}),
    _EMBEDDINGS: ("openai", {"input": _HELLO}),
    "/v1/messages": ("anthropic", {"max_tokens": 200, "messages": _MESSAGES}),
    "/api/chat": ("ollama", {"messages": _MESSAGES, "stream": False}),
    _PASSED_ON: ("openai", {"messages": _MESSAGES}),
}
_QUERIES = {"/v1/activity": "?filter=kind:model&limit=5"}


@dataclass(frozen=True, slots=True)
class RouteExample:
    target: str
    body: Json | None
    scope: str | None
    """Of the key that it needs from this machine, if it needs one."""


def example_of(route: Route, listings: Sequence[Listing] = (), agent: str = "NAME") -> RouteExample:
    """What the user has none of is written in capitals."""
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
    # One that speaks the dialect, and then one that costs nothing. Ollama speaks them all.
    ranked = sorted(
        listings,
        key=lambda one: (one.provider.api not in (api, "ollama"), not one.provider.origin.is_local),
    )
    for listing in ranked:
        embedders = [model for model in listing.models if "embed" in model.lower()]
        if models := embedders if route.path == _EMBEDDINGS else listing.chat_models:
            provider, path = listing.provider, route.path
            if path == _PASSED_ON:
                rest = provider.for_chat().url_for(_CHAT).removeprefix(provider.base_url)
                path = f"/p/{provider.name}{rest}"
            return RouteExample(
                path, {"model": models[0], **body}, provider.key_variable and "models"
            )
    path = f"/p/PROVIDER{_CHAT}" if route.path == _PASSED_ON else route.path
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
