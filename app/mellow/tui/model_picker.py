"""The picker for a provider and one of its models."""

import asyncio
from collections.abc import Callable, Collection
from importlib import import_module
from typing import NamedTuple

from mellow.base.errors import UsageError
from mellow.capture.providers import Provider
from mellow.core import Core
from mellow.tui.pane import Pane
from mellow_widgets.checklist import Checklist
from mellow_widgets.dialogs import Option

_LISTING_SECONDS = 5


class ModelChoice(NamedTuple):
    """A model, and the provider that serves it."""

    provider: Provider
    model: str

    @property
    def name(self) -> str:
        return f"{self.provider.name}/{self.model}"


async def model_options(core: Core) -> list[Option[ModelChoice]]:
    """Every provider's models. Local ones that can chat come first, since they cost nothing."""
    await asyncio.to_thread(import_module, "httpx")
    listings = await core.catalogue.listings(max_age=_LISTING_SECONDS)
    options = []
    for listing in sorted(listings, key=lambda listing: not listing.provider.origin.is_local):
        where = "local" if listing.provider.origin.is_local else "↗cloud"
        for model in dict.fromkeys([*listing.chat_models, *listing.models]):
            choice = ModelChoice(listing.provider, model)
            options.append(Option(choice, choice.name, tag=where))
    return options


async def pick_model(pane: Pane, title: str = "Model") -> ModelChoice:
    """Asks for one model."""
    return await pane.ask.pick(title, await _offered(pane, lambda _: True))


async def pick_models(
    pane: Pane,
    title: str,
    checked: Collection[str] = (),
    accepts: Callable[[Provider], bool] = lambda _: True,
) -> list[ModelChoice]:
    """Asks for several models. Those whose names are in `checked` start out checked."""
    options = await _offered(pane, accepts)
    chosen = [option.value for option in options if option.label in checked]
    return await pane.ask.dialog(Checklist(title, options, chosen))


async def _offered(pane: Pane, accepts: Callable[[Provider], bool]) -> list[Option[ModelChoice]]:
    options = await model_options(pane.source.live_core)
    options = [option for option in options if accepts(option.value.provider)]
    if not options:
        raise UsageError("No provider lists a model for this. Connect one in the settings.")
    return options
