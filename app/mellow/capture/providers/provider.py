"""One model server."""

from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import urlsplit

from mellow.base.addresses import Origin, origin_of
from mellow.base.settings import Api

ANTHROPIC_TOKEN = "ANTHROPIC_AUTH_TOKEN"
"""Anthropic's SDK sends this variable as a bearer token, and not as an API key."""

_KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}
_MODEL_LISTS = {
    "openai": "/v1/models",
    "anthropic": "/v1/models?limit=1000",
    "ollama": "/api/tags",
    "gemini": "/v1beta/models?pageSize=1000",
}


@dataclass(frozen=True)
class Provider:
    name: str
    api: Api
    base_url: str
    key_variable: str | None = None

    @cached_property
    def origin(self) -> Origin:
        return origin_of(self.base_url)

    @property
    def models_url(self) -> str:
        return self.url_for(_MODEL_LISTS[self.api])

    def url_for(self, target: str) -> str:
        """Where a standard path such as /v1/messages or /api/chat lies on this server.

        OpenAI's SDK expects /v1 in the base URL and the others' do not, so users write both.
        """
        if target.startswith("/v1/") and self._has_own_prefix:
            return self.base_url + target.removeprefix("/v1")
        return self.base_url.removesuffix("/v1").removesuffix("/v1beta") + target

    def for_chat(self) -> "Provider":
        """Mellow's own runtime reaches Gemini through its OpenAI-compatible endpoint."""
        if self.api != "gemini":
            return self
        return replace(self, api="openai", base_url=self.url_for("/v1beta/openai"))

    def key_header(self, key: str) -> tuple[str, str]:
        name = _KEY_HEADERS.get(self.api)
        if name and self.key_variable != ANTHROPIC_TOKEN:
            return name, key
        return "Authorization", f"Bearer {key}"

    def own_headers(self, key: str | None) -> list[tuple[str, str]]:
        """For a request that Mellow makes itself."""
        headers = [self.key_header(key)] if key else []
        if self.api == "anthropic":
            headers.append(("anthropic-version", "2023-06-01"))
        return headers

    @cached_property
    def _has_own_prefix(self) -> bool:
        return self.api == "openai" and bool(urlsplit(self.base_url).path)
