"""What all the checks of one doctor run share."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Self

from mellow.base.addresses import Origin, origin_of
from mellow.base.errors import MellowError
from mellow.base.home import Home
from mellow.base.settings import Settings, SettingsFile
from mellow.capture.capture import Capture
from mellow.capture.events import Peer
from mellow.capture.http.sender import Sender
from mellow.capture.masking import Masker
from mellow.capture.providers import Catalogue, Listing, Provider, list_models
from mellow.ingest.server.control import find_server
from mellow.runtime.agents import Agent, load_agents

NEEDS_SETTINGS = "the settings cannot be read."


@dataclass(frozen=True, slots=True)
class CheckOptions:
    """What the doctor may do besides looking: call a model, or run the user's code."""

    probe: bool = False
    model: str | None = None
    """The model to probe, as `provider/model`."""
    start_tools: bool = False


class CheckContext:
    """The settings, agents, providers and server, each looked up once for all the checks.

    It opens no core, since a core needs valid settings and a sound log, and writes to disk.
    """

    def __init__(self, home: Home, options: CheckOptions) -> None:
        self.home = home
        self.options = options
        self.masker = Masker(os.urandom(32), os.environ)
        self.sender = Sender(Capture.unrecorded(self.masker))
        self.hosts: set[str] = set()
        """Every host that a check may have named."""
        self.settings: Settings | None = None
        self.settings_problem = ""
        self.catalogue: Catalogue | None = None
        self.server: Peer | None = None
        self.server_problem = ""
        self.agents: list[Agent] = []
        self.agent_problems: list[str] = []
        self._listings: dict[Provider, asyncio.Task[Listing]] = {}

    @classmethod
    @asynccontextmanager
    async def open(cls, home: Home, options: CheckOptions) -> AsyncIterator[Self]:
        context = cls(home, options)
        context._read_files()
        await context._find_server()
        try:
            yield context
        finally:
            for listing in context._listings.values():
                listing.cancel()
            await asyncio.gather(*context._listings.values(), return_exceptions=True)
            await context.sender.close()

    @property
    def declared(self) -> list[Provider]:
        """The providers that the settings name."""
        return self.catalogue.declared() if self.catalogue else []

    @property
    def candidates(self) -> list[Provider]:
        """The providers that discovery looks for."""
        return self.catalogue.candidates() if self.catalogue else []

    def origin(self, url: str) -> Origin:
        """The URL's origin. Its host is noted, so that a redacted report can hide it."""
        origin = origin_of(url)
        self.hosts.add(origin.host)
        return origin

    def key_of(self, provider: Provider) -> str | None:
        if not provider.key_variable:
            return None
        return self.masker.read_variable(provider.key_variable)

    async def listing(self, provider: Provider) -> Listing:
        """A provider's models. It is asked only once, and without a key if that is missing."""
        if provider not in self._listings:
            request = list_models(self.sender, provider, self.key_of(provider))
            self._listings[provider] = asyncio.create_task(request)
        return await asyncio.shield(self._listings[provider])

    async def listings(self) -> list[Listing]:
        """The listings of the declared providers, and of those that discovery finds."""
        found = await asyncio.gather(*map(self.listing, [*self.declared, *self.candidates]))
        return [one for one in found if one.provider in self.declared or not one.problem]

    async def listing_named(self, name: str) -> Listing | None:
        for provider in (*self.declared, *self.candidates):
            if provider.name == name:
                listing = await self.listing(provider)
                if listing.problem and provider not in self.declared:
                    return None  # Discovery found nothing there.
                return listing
        return None

    def _read_files(self) -> None:
        with suppress(OSError):  # The settings lie in the same folder, and will say why.
            self.agents, self.agent_problems = load_agents(self.home.agents_folder)
        try:
            file = SettingsFile(self.home.settings_file)
        except (MellowError, OSError) as error:
            self.settings_problem = str(error)
        else:
            self.settings = file.current()
            self.catalogue = Catalogue(file, self.sender)

    async def _find_server(self) -> None:
        # Asking would create the folder.
        if not os.path.isdir(self.home.run_path):  # noqa: PTH112
            return
        try:
            hello = await find_server(self.home)
        except (MellowError, OSError) as error:
            self.server_problem = str(error)
            return
        self.server = hello.peer if hello else None
        if self.catalogue and self.server and self.server.url:
            self.catalogue.gateway_port = origin_of(self.server.url).port
