"""A provider: one model server, with its URLs and its way of taking a key."""

from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import urlsplit

from mellow.base.addresses import Origin, origin_of
from mellow.base.settings import Api
from mellow.dialects.chat_api import ChatApi
from mellow.dialects.registry import CHAT_APIS, PROVIDER_APIS, RESPONSES_API

ANTHROPIC_TOKEN = "ANTHROPIC_AUTH_TOKEN"
"""Anthropic's SDK sends this variable as a bearer token, and not as an API key."""


@dataclass(frozen=True)
class Provider:
    """A model server's name, API and address, and the variable that holds its key."""

    name: str
    api: Api
    base_url: str
    key_variable: str | None = None
    uses_responses: bool = False

    @cached_property
    def origin(self) -> Origin:
        return origin_of(self.base_url)

    @property
    def models_url(self) -> str:
        return self.url_for(PROVIDER_APIS[self.api].models_path)

    def url_for(self, target: str) -> str:
        """Where a standard path such as /v1/messages or /api/chat lies on this server.

        OpenAI's SDK expects /v1 in the base URL and the others' do not, so users write both.
        """
        if target.startswith("/v1/") and self._has_own_prefix:
            return self.base_url + target.removeprefix("/v1")
        return self.base_url.removesuffix("/v1").removesuffix("/v1beta") + target

    def for_chat(self) -> "Provider":
        """The provider as Mellow's agents reach it, which may be through OpenAI's API."""
        openai_path = PROVIDER_APIS[self.api].openai_path
        if openai_path is None:
            return self
        return replace(self, api="openai", base_url=self.url_for(openai_path))

    @property
    def chat_api(self) -> ChatApi:
        """How Mellow's agents write their requests to it."""
        if self.uses_responses:
            return RESPONSES_API
        return CHAT_APIS[self.for_chat().api]

    def key_header(self, key: str) -> tuple[str, str]:
        """The header that carries a key to this provider."""
        name = PROVIDER_APIS[self.api].key_header
        if name and self.key_variable != ANTHROPIC_TOKEN:
            return name, key
        return "Authorization", f"Bearer {key}"

    def own_headers(self, key: str | None) -> list[tuple[str, str]]:
        """The headers for a request that Mellow makes itself."""
        headers = [self.key_header(key)] if key else []
        return [*headers, *PROVIDER_APIS[self.api].headers]

    @cached_property
    def _has_own_prefix(self) -> bool:
        return self.api == "openai" and bool(urlsplit(self.base_url).path)
