"""Chooses the provider for a request, and the credential that goes with it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote

from mellow.capture.exchange import Request
from mellow.core import Core
from mellow.errors import UsageError
from mellow.providers.catalogue import Catalogue
from mellow.providers.listing import Listing
from mellow.providers.provider import Provider
from mellow.records import Headers, header
from mellow.server.access import Caller, Presented, credentials_in, without_credentials
from mellow.server.refusal import Refusal
from mellow.settings import Api
from mellow.text import as_text, one_line

_RELIST_AFTER_SECONDS = 1
_NAMED_PROVIDER = re.compile(r"/p/([^/?]*)(.*)", re.S)
_ADDS_A_MODEL = ("/api/pull", "/api/create")
_NEEDS_A_MODEL = re.compile(r"/v1/(?:chat/completions|completions|embeddings|responses)(?:\?|$)")
_GEMINI_PATH = re.compile(r"/v1beta/|/v1/models/[^?]*:\w*(?:Content|Contents|Tokens)\b")
_MODEL_IN_PATH = re.compile(r"/v1/models/([^?]+)|/v1beta/models/([^?:/]+)")
_MODEL_IN_FORM = re.compile(rb'; name="model"\r\n(?:[^\r]+\r\n)*\r\n([^\r]{1,1000})\r\n--')


@dataclass(frozen=True, slots=True)
class _Call:
    """What a request says about where it should go."""

    target: str
    api: Api
    model: str | None
    """One that the provider must already have."""
    keys: list[str]


async def address(
    core: Core, request: Request, presented: Presented, model: str | None, caller: Caller
) -> tuple[Provider, Request]:
    """The provider, and the request as it goes there."""
    catalogue, headers, target = core.catalogue, request.headers, presented.target
    keys = credentials_in(headers, target)
    if named := _NAMED_PROVIDER.fullmatch(target):
        try:
            provider = await catalogue.provider(named[1])
        except UsageError as error:
            raise Refusal(404, str(error)) from None
        url = provider.base_url + named[2]
    else:
        provider = catalogue.only_provider() or await _choose(
            core, _Call(target, api_of(target, headers), _model_of(request, target, model), keys)
        )
        # An SDK sends its one key whatever the model, and it was Mellow that chose the server.
        if foreign := [key for key in keys if catalogue.is_for_another(key, provider)]:
            headers, target = without_credentials(headers, target, foreign)
            keys = credentials_in(headers, target)
        url = provider.url_for(target)
    if provider.key_variable and not keys:
        caller.require("models", f"Spending Mellow's key for {provider.name}")
        headers = [*headers, provider.key_header(catalogue.key_of(provider) or "")]
    return provider, Request(request.method, url, headers, request.body)


def api_of(target: str, headers: Headers) -> Api:
    """The API that the caller speaks."""
    if target.startswith("/api/"):
        return "ollama"
    if target.startswith("/v1/messages") or header(headers, "anthropic-version"):
        return "anthropic"
    if _GEMINI_PATH.match(target) or header(headers, "x-goog-api-key"):
        return "gemini"
    return "openai"


def _model_of(request: Request, target: str, in_body: str | None) -> str | None:
    if target.startswith(_ADDS_A_MODEL):
        return None
    if in_body:
        return in_body
    if in_path := _MODEL_IN_PATH.match(target):
        return unquote(in_path[1] or in_path[2])
    is_form = header(request.headers, "content-type").startswith("multipart/")
    if is_form and (in_form := _MODEL_IN_FORM.search(request.body)):
        return as_text(in_form[1])
    return None


async def _choose(core: Core, call: _Call) -> Provider:
    catalogue = core.catalogue
    listings = await catalogue.listings()
    fitting = _fitting(catalogue, listings, call)
    if len(fitting) != 1:
        # A server may have started, or pulled the model, since it was last asked.
        listings = await catalogue.listings(_RELIST_AFTER_SECONDS)
        fitting = _fitting(catalogue, listings, call)
    # Providers answer to names that they do not list.
    candidates = fitting or [one for one in listings if _speaks(call, one)] or listings
    if len(candidates) == 1:
        return candidates[0].provider
    model = call.model and one_line(core.capture.masker.text(call.model))
    raise _no_route(listings, fitting, model)


def _fitting(catalogue: Catalogue, listings: list[Listing], call: _Call) -> list[Listing]:
    if model := call.model:
        fitting = [one for one in listings if one.offers(model)]
        fitting = fitting or [one for one in listings if one.has_alias(model)]
        return _prefer(fitting, partial(_speaks, call))
    fitting = [one for one in listings if _speaks(call, one)]
    if _NEEDS_A_MODEL.match(call.target):
        return fitting  # Its model could not be read. A guess could send a local prompt away.
    # A call for a stored response or a file goes where the SDK would have sent it.
    fitting = _prefer(fitting, lambda one: catalogue.takes_one_of(call.keys, one.provider))
    return _prefer(fitting, lambda one: one.provider.name == call.api)


def _speaks(call: _Call, listing: Listing) -> bool:
    api = listing.provider.api
    return api == call.api or (api, call.api) == ("ollama", "openai")


def _prefer(listings: list[Listing], is_better: Callable[[Listing], bool]) -> list[Listing]:
    return list(filter(is_better, listings)) or listings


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
