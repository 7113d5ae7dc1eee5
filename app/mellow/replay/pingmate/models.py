"""Points a model call at another model, at the same provider or another."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import quote

from mellow.base.errors import UsageError
from mellow.capture.masking import is_secret_header
from mellow.capture.providers import Provider
from mellow.dialects.registry import dialect_for
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.variables import environment_reference

_ACCOUNT_HEADERS = ("openai-organization", "openai-project", "host")


class Target(NamedTuple):
    """A model to send a call to."""

    provider: Provider | None
    """None leaves the call's address as it is."""
    model: str

    @property
    def name(self) -> str:
        if self.provider:
            return f"{self.provider.name}/{self.model}"
        return self.model


def target_of(draft: Draft, providers: Sequence[Provider] = ()) -> Target | None:
    """The draft's model, and which of the providers it goes to. None unless it is a model call."""
    conversation = draft.conversation()
    dialect = dialect_for(draft.method, draft.url)
    if not conversation or not dialect:
        return None
    model = dialect.model_in(draft.url) or conversation.model
    address = draft.url.partition("?")[0]
    provider = next((one for one in providers if address_at(one, draft) == address), None)
    return Target(provider, model)


def address_at(provider: Provider, draft: Draft) -> str | None:
    """The URL at which a provider takes this call, or None if it speaks another API."""
    route = _route(provider, draft)
    if route is None:
        return None
    server, path = route
    return server.url_for(path)


def with_target(draft: Draft, target: Target) -> Draft:
    """The draft, addressed to the target's provider and naming its model."""
    if target.provider and address_at(target.provider, draft) != draft.url.partition("?")[0]:
        draft = _moved_to(target.provider, draft)
    dialect = dialect_for(draft.method, draft.url)
    current = target_of(draft)
    if not dialect or not current:
        raise UsageError("This is not a model call, so it has no model to change.")
    if current.model == target.model:
        return draft
    in_url = dialect.match(draft.url)
    if in_url and in_url.lastindex:
        start, end = in_url.span(in_url.lastindex)
        model = quote(target.model.removeprefix("models/"), safe=":@")
        return replace(draft, url=draft.url[:start] + model + draft.url[end:])
    # A provider wrote the name, so it is never a {{variable}}.
    return draft.with_text((dialect.model_key,), target.model).keeping_literal(target.model)


def _route(provider: Provider, draft: Draft) -> tuple[Provider, str] | None:
    """The provider as this call would reach it, and the call's path there."""
    dialect = dialect_for(draft.method, draft.url)
    located = dialect.standard_path_of(draft.url.partition("?")[0]) if dialect else None
    if located is None:
        return None
    api, path = located
    # Local servers answer in several dialects, whichever one they are listed under.
    is_multi_dialect = provider.origin.is_local and api in ("openai", "anthropic")
    if not is_multi_dialect and api not in (provider.api, provider.for_chat().api):
        return None
    if api == "openai":
        return provider.for_chat(), path
    return provider, path


def _moved_to(provider: Provider, draft: Draft) -> Draft:
    """The draft addressed to another provider, with its credentials in place of the old ones."""
    route = _route(provider, draft)
    if route is None:
        raise UsageError(f"{provider.name} does not take this kind of call. Choose another.")
    server, path = route
    pairs = draft.url.partition("?")[2].split("&")
    query = "&".join(pair for pair in pairs if not pair.startswith("key="))
    kept = [
        (key, value)
        for key, value in draft.headers
        if not is_secret_header(key) and key.lower() not in _ACCOUNT_HEADERS
    ]
    url = server.url_for(path)
    if query:
        url += f"?{query}"
    moved = replace(draft, headers=kept, url=url)
    key = None
    if server.key_variable:
        key = environment_reference(server.key_variable, draft.literals)
    for name, value in server.own_headers(key):
        moved = moved.with_header(f"{name}: {value}")
    return moved
