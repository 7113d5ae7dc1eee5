"""The providers in use and the models that each lists."""

import asyncio
import os
import time
from collections.abc import Container

from mellow.base.errors import UsageError, suggestion
from mellow.base.settings import Settings, SettingsFile
from mellow.capture.http.sender import Sender
from mellow.capture.masking.values import is_placeholder
from mellow.capture.providers.discovery import (
    PUBLIC_HOSTS,
    hosted_providers,
    issuer_of,
    local_candidates,
)
from mellow.capture.providers.listing import Listing, list_models
from mellow.capture.providers.provider import Provider


class Catalogue:
    def __init__(self, settings: SettingsFile, sender: Sender) -> None:
        self.gateway_port = settings.current().server.port
        """Mellow is never its own provider, though the user's environment may point at it."""
        self._settings, self._sender = settings, sender
        self._read_key = sender.capture.caught_up_masker().read_variable
        self._declared: list[Provider] = []
        self._declared_for: tuple[Settings, int] | None = None
        self._listings: list[Listing] = []
        self._listed_for: Settings | None = None
        self._listed_at = 0.0
        self._refreshing: asyncio.Task[None] | None = None

    async def listings(self, max_age: float = float("inf")) -> list[Listing]:
        """Asks the providers again if the last answer is older than `max_age` seconds."""
        is_stale = time.monotonic() - self._listed_at > max_age
        # A refresh that was already under way may be for settings that have since changed.
        while is_stale or self._listed_for is not self._settings.current():
            is_stale = False
            if self._refreshing is None or self._refreshing.done():
                self._refreshing = asyncio.create_task(self._refresh())
            await asyncio.shield(self._refreshing)
        return self._listings

    async def provider(self, name: str) -> Provider:
        """A provider whose address is known is returned without asking anyone for models."""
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
        # Where there were several, `listings` is about to look at the file anyway.
        if _has_one(self._settings.latest) and _has_one(settings := self._settings.current()):
            return next(iter(self._declared_in(settings)), None)
        return None

    def declared(self) -> list[Provider]:
        """The providers in the settings, then those whose keys are in the environment."""
        return list(self._declared_in(self._settings.current()))

    def candidates(self) -> list[Provider]:
        """The places on this machine where discovery looks for a provider."""
        usual = local_candidates(os.environ) if self._settings.current().discover else []
        return [one for one in _unlike(self.declared(), usual) if not self._is_mellow(one)]

    async def list_now(self, provider: Provider) -> Listing:
        try:
            key = self.key_of(provider)
        except UsageError as error:
            return Listing(
                provider, problem=self._sender.capture.caught_up_masker().text(str(error))
            )
        return await list_models(self._sender, provider, key)

    def takes_one_of(self, keys: Container[str], provider: Provider) -> bool:
        key = provider.key_variable and self._read_key(provider.key_variable)
        return bool(key and key in keys)

    def is_for_another(self, key: str, provider: Provider) -> bool:
        """Whether a caller's key is known to belong to some other server."""
        owners = [one.origin for one in self._declared if self.takes_one_of([key], one)]
        if owners:
            return provider.origin not in owners and not is_placeholder(key)
        # A server that the user named may be a proxy that wants the vendor's key.
        may_be_a_proxy = provider in self._declared and provider.origin.host not in PUBLIC_HOSTS
        return not may_be_a_proxy and issuer_of(key) not in (None, provider.origin.host)

    def key_of(self, provider: Provider) -> str | None:
        if not provider.key_variable:
            return None
        if key := self._read_key(provider.key_variable):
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
                Provider(name, given.api, given.base_url, given.api_key_env)
                for name, given in settings.providers.items()
            ]
            if settings.discover:
                providers += _unlike(providers, hosted_providers(os.environ))
            self._declared = [one for one in providers if not self._is_mellow(one)]
            self._declared_for = (settings, self.gateway_port)
        return self._declared

    async def _refresh(self) -> None:
        settings, declared = self._settings.current(), self.declared()
        listings = await asyncio.gather(*map(self.list_now, [*declared, *self.candidates()]))
        self._listings = [one for one in listings if one.provider in declared or not one.problem]
        self._listed_for, self._listed_at = settings, time.monotonic()

    def _is_mellow(self, provider: Provider) -> bool:
        return provider.origin.is_local and provider.origin.port == self.gateway_port


def _has_one(settings: Settings) -> bool:
    return not settings.discover and len(settings.providers) == 1


def _unlike(known: list[Provider], found: list[Provider]) -> list[Provider]:
    """Those that are not already known under some name."""

    def place(provider: Provider) -> tuple[str, int]:
        return "" if provider.origin.is_local else provider.origin.host, provider.origin.port

    names, places = {provider.name for provider in known}, set(map(place, known))
    return [one for one in found if one.name not in names and place(one) not in places]
