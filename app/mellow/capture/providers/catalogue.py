"""The providers in use and the models that each lists."""

import asyncio
import os
import time
from collections.abc import Container

from mellow.base.addresses import Origin
from mellow.base.errors import UsageError, suggestion
from mellow.base.settings import Settings, SettingsFile
from mellow.capture.http.sender import Sender
from mellow.capture.masking import is_placeholder
from mellow.capture.providers.discovery import (
    PUBLIC_HOSTS,
    hosted_providers,
    issuer_of,
    local_candidates,
)
from mellow.capture.providers.listing import Listing, list_models
from mellow.capture.providers.provider import Provider


class Catalogue:
    """Knows the providers from the settings and from discovery, and caches their models."""

    def __init__(self, settings: SettingsFile, sender: Sender) -> None:
        self.gateway_port = settings.current().server.port
        """Mellow's own port. The environment may point at it, but it is never a provider."""
        self._settings = settings
        self._sender = sender
        self._read_key = sender.capture.caught_up_masker().read_variable
        self._given_keys: dict[tuple[str | None, Origin], str] = {}
        self._declared: list[Provider] = []
        self._declared_for: tuple[Settings, int] | None = None
        self._listings: list[Listing] = []
        self._listed_for: Settings | None = None
        self._listed_at = 0.0
        self._refreshing: asyncio.Task[None] | None = None

    async def listings(self, max_age: float = float("inf")) -> list[Listing]:
        """Each provider's models, fetched again if they are over `max_age` seconds old."""
        is_stale = time.monotonic() - self._listed_at > max_age
        # A refresh that was already under way may be for settings that have since changed.
        while is_stale or self._listed_for is not self._settings.current():
            is_stale = False
            if self._refreshing is None or self._refreshing.done():
                self._refreshing = asyncio.create_task(self._refresh())
            await asyncio.shield(self._refreshing)
        return self._listings

    async def provider(self, name: str) -> Provider:
        """The provider with this name. Raises UsageError if there is none.

        Models are listed only if the name is not known without that.
        """
        known = self.declared()
        if self._listed_for is self._settings.current():
            known += [listing.provider for listing in self._listings]
        if all(provider.name != name for provider in known):
            known = [listing.provider for listing in await self.listings(max_age=1)]
        for provider in known:
            if provider.name == name:
                return provider
        names = [provider.name for provider in known]
        fix = suggestion(name, names) if names else f"Add it to {self._settings.path}."
        raise UsageError(f"There is no provider {name!r}. {fix}")

    def only_provider(self) -> Provider | None:
        """The one provider, if the settings leave no room for another."""
        # Checked first without reading the file, which `listings` is then about to do anyway.
        if not _allows_only_one(self._settings.latest):
            return None
        settings = self._settings.current()
        if not _allows_only_one(settings):
            return None
        return next(iter(self._declared_in(settings)), None)

    def declared(self) -> list[Provider]:
        """The providers in the settings, then those whose keys are in the environment."""
        return list(self._declared_in(self._settings.current()))

    def candidates(self) -> list[Provider]:
        """The places on this machine where discovery looks for a provider."""
        if not self._settings.current().discover:
            return []
        usual = local_candidates(os.environ)
        return [one for one in _new_among(self.declared(), usual) if not self._is_mellow(one)]

    def possible(self) -> list[Provider]:
        """The declared providers and discovery's candidates, without asking any of them."""
        return [*self.declared(), *self.candidates()]

    async def list_now(self, provider: Provider) -> Listing:
        """Asks one provider for its models, without the cache."""
        try:
            key = self.key_of(provider)
        except UsageError as error:
            return Listing(
                provider, problem=self._sender.capture.caught_up_masker().text(str(error))
            )
        return await list_models(self._sender, provider, key)

    def takes_one_of(self, keys: Container[str], provider: Provider) -> bool:
        """Whether the provider's own key is among these."""
        if not provider.key_variable:
            return False
        key = self._read_key(provider.key_variable)
        return bool(key and key in keys)

    def is_for_another(self, key: str, provider: Provider) -> bool:
        """Whether a caller's key is known to belong to some other server."""
        owners = [one.origin for one in self._declared if self.takes_one_of([key], one)]
        if owners:
            return provider.origin not in owners and not is_placeholder(key)
        # A server that the user named may be a proxy that wants the vendor's key.
        may_be_a_proxy = provider in self._declared and provider.origin.host not in PUBLIC_HOSTS
        return not may_be_a_proxy and issuer_of(key) not in (None, provider.origin.host)

    def use_key(self, provider: Provider, key: str) -> None:
        """Has this process send the key to the provider, in place of its variable's."""
        self._given_keys[provider.key_variable, provider.origin] = key
        self._listed_for = None

    def find_key(self, provider: Provider) -> str | None:
        """The key that was given for the provider, or else the one in its variable, if any."""
        if not provider.key_variable:
            return None
        given = self._given_keys.get((provider.key_variable, provider.origin))
        return given or self._read_key(provider.key_variable)

    def key_of(self, provider: Provider) -> str | None:
        """The provider's key, or None if it takes none. Raises UsageError if it is unset."""
        if not provider.key_variable:
            return None
        if key := self.find_key(provider):
            return key
        raise UsageError(
            f"Provider {provider.name} takes its key from {provider.key_variable}, which was not "
            "set when Mellow started. Set it and start Mellow again."
        )

    async def close(self) -> None:
        if self._refreshing:
            self._refreshing.cancel()
            await asyncio.wait([self._refreshing])

    def _declared_in(self, settings: Settings) -> list[Provider]:
        if (settings, self.gateway_port) != self._declared_for:
            providers = [
                Provider(name, given.api, given.base_url, given.api_key_env, given.use_responses)
                for name, given in settings.providers.items()
            ]
            if settings.discover:
                providers += _new_among(providers, hosted_providers(os.environ))
            self._declared = [one for one in providers if not self._is_mellow(one)]
            self._declared_for = (settings, self.gateway_port)
        return self._declared

    async def _refresh(self) -> None:
        settings = self._settings.current()
        declared = self.declared()
        listings = await asyncio.gather(*map(self.list_now, [*declared, *self.candidates()]))
        self._listings = [one for one in listings if one.provider in declared or not one.problem]
        self._listed_for = settings
        self._listed_at = time.monotonic()

    def _is_mellow(self, provider: Provider) -> bool:
        return provider.origin.is_local and provider.origin.port == self.gateway_port


def _allows_only_one(settings: Settings) -> bool:
    return not settings.discover and len(settings.providers) == 1


def _new_among(known: list[Provider], found: list[Provider]) -> list[Provider]:
    """The found providers that share neither a name nor an address with a known one."""
    names = {provider.name for provider in known}
    addresses = set(map(_address, known))
    return [one for one in found if one.name not in names and _address(one) not in addresses]


def _address(provider: Provider) -> tuple[str, int]:
    """The host and the port. All names of this machine count as one host."""
    if provider.origin.is_local:
        return "", provider.origin.port
    return provider.origin.host, provider.origin.port
