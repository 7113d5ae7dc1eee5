"""Chooses the provider for a request, and the credential that goes with it."""

import re

from mellow.capture.exchange import Request
from mellow.core import Core
from mellow.errors import UsageError
from mellow.providers.listing import Listing
from mellow.providers.provider import Provider
from mellow.server.access import Caller, Presented, has_credential, without_credentials
from mellow.server.refusal import Refusal
from mellow.text import one_line

_RELIST_AFTER_SECONDS = 1
_NAMED_PROVIDER = re.compile(r"/p/([^/?]*)(.*)", re.S)
_ADDS_A_MODEL = ("/api/pull", "/api/create")


async def address(
    core: Core, request: Request, presented: Presented, model: str | None, caller: Caller
) -> tuple[Provider, Request]:
    """The provider, and the request as it goes there."""
    catalogue, headers, target = core.catalogue, request.headers, presented.target
    if named := _NAMED_PROVIDER.fullmatch(target):
        try:
            provider = await catalogue.provider(named[1])
        except UsageError as error:
            raise Refusal(404, str(error)) from None
        url = provider.base_url + named[2]
    else:
        provider = catalogue.only_provider() or await _choose(core, target, model)
        url = provider.url_for(target)
        # An SDK sends its one key whatever the model, and it was Mellow that chose the server.
        headers = without_credentials(headers, catalogue.keys_of_others(provider))
    if provider.key_variable and not has_credential(headers, target):
        caller.require("models", f"Spending Mellow's key for {provider.name}")
        headers = [*headers, provider.key_header(catalogue.key_of(provider) or "")]
    return provider, Request(request.method, url, headers, request.body)


async def _choose(core: Core, path: str, model: str | None) -> Provider:
    catalogue = core.catalogue
    fitting = _fitting(listings := await catalogue.listings(), path, model)
    if len(fitting) != 1:
        # A server may have started, or pulled the model, since it was last asked.
        fitting = _fitting(listings := await catalogue.listings(_RELIST_AFTER_SECONDS), path, model)
    if len(fitting) == 1 or len(listings) == 1:
        return (fitting or listings)[0].provider
    raise _no_route(listings, fitting, model and one_line(core.capture.masker.text(model)))


def _fitting(listings: list[Listing], path: str, model: str | None) -> list[Listing]:
    if model and not path.startswith(_ADDS_A_MODEL):
        return [listing for listing in listings if listing.offers(model)]
    return [one for one in listings if one.provider.api == "ollama" and path.startswith("/api/")]


def _no_route(listings: list[Listing], fitting: list[Listing], model: str | None) -> Refusal:
    if not listings:
        return Refusal(
            503,
            "No provider is set up. Start Ollama, llama.cpp or LM Studio, or add one under "
            "[providers.NAME] in config.toml; it is then also at /p/NAME/….",
        )
    routes = " or ".join(f"/p/{one.provider.name}/…" for one in fitting or listings)
    if not model:
        return Refusal(400, f"This request names no model to route by. Send it to {routes}.")
    if fitting:
        return Refusal(400, f"Several providers list the model {model!r}. Send it to {routes}.")
    silent = "".join(f" ({one.provider.name}: {one.problem})" for one in listings if one.problem)
    return Refusal(404, f"No provider lists the model {model!r}{silent}. Send it to {routes}.")
