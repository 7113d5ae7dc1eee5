"""Sends a model call to another provider that speaks the same dialect."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from mellow.masking.names import is_secret_header
from mellow.pingmate.draft import Draft
from mellow.pingmate.fields.field import Field
from mellow.pingmate.variables import environment_reference
from mellow.providers.provider import Provider

_STANDARD_PATHS = {
    "ollama": (r"/api/(?:chat|generate|embed|embeddings)$", ""),
    "gemini": (r"/models/[^/]+:\w+$", "/v1beta"),
    "anthropic": (r"/messages$", "/v1"),
    "openai": (r"/(?:chat/completions|completions|responses|embeddings)$", "/v1"),
}
_ACCOUNT_HEADERS = ("openai-organization", "openai-project", "host")


def provider_field(draft: Draft, providers: Sequence[Provider]) -> Iterator[Field]:
    address = draft.url.partition("?")[0]
    for api, (pattern, prefix) in _STANDARD_PATHS.items():
        if found := re.search(pattern, address):
            path = prefix + found[0]
            able = {
                p.name: p.for_chat() if api == "openai" else p for p in providers if _speaks(p, api)
            }
            current = next((name for name, p in able.items() if p.url_for(path) == address), "")
            if able.keys() - {current}:
                write = partial(_send_to, able, path)
                yield Field("provider", "provider", current, write, choices=list(able))
            return


def _speaks(provider: Provider, api: str) -> bool:
    # Local servers answer in several dialects, whichever one they are listed under.
    is_polyglot = provider.origin.is_local and api in ("openai", "anthropic")
    return provider.api == api or is_polyglot or (provider.api, api) == ("gemini", "openai")


def _send_to(providers: dict[str, Provider], path: str, draft: Draft, name: str) -> Draft:
    """The old provider's credentials stay behind."""
    provider = providers[name]
    pairs = draft.url.partition("?")[2].split("&")
    query = "&".join(pair for pair in pairs if not pair.startswith("key="))
    kept = [
        (key, value)
        for key, value in draft.headers
        if not is_secret_header(key) and key.lower() not in _ACCOUNT_HEADERS
    ]
    moved = replace(draft, headers=kept, url=provider.url_for(path) + (query and f"?{query}"))
    key = provider.key_variable and environment_reference(provider.key_variable)
    for own_name, value in provider.own_headers(key):
        moved = moved.with_header(f"{own_name}: {value}")
    return moved
