"""Chooses the provider and the credential for each request that the gateway relays."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote

from mellow.base.errors import UsageError
from mellow.base.records import Headers, header
from mellow.base.settings import Api
from mellow.base.text import as_text, one_line
from mellow.capture.exchange import Request
from mellow.capture.providers import Catalogue, Listing, Provider
from mellow.core import Core
from mellow.ingest.server.access import (
    Caller,
    StrippedRequest,
    credentials_in,
    without_credentials,
)
from mellow.ingest.server.replies import Refusal

_RELIST_AFTER_SECONDS = 1
_NAMED_PROVIDER = re.compile(r"/p/([^/?]*)(.*)", re.S)
_ADDS_A_MODEL = ("/api/pull", "/api/create")
_NEEDS_A_MODEL = re.compile(r"/v1/(?:chat/completions|completions|embeddings|responses)(?:\?|$)")
_GEMINI_PATH = re.compile(r"/v1beta/|/v1/models/[^?]*:\w*(?:Content|Contents|Tokens)\b")
_MODEL_IN_PATH = re.compile(r"/v1/models/([^?]+)|/v1beta/models/([^?:/]+)")
_MODEL_IN_QUERY = re.compile(r"[?&]model=([^&]+)")
_MODEL_IN_FORM = re.compile(rb'; name="model"\r\n(?:[^\r]+\r\n)*\r\n([^\r]{1,1000})\r\n--')


class NeedsModel(Refusal):
    """Several providers could take a request, and it names no model to choose by."""


@dataclass(frozen=True, slots=True)
class _Call:
    """What a request says about where it should go."""

    target: str
    api: Api
    model: str | None
    """The model that the provider must already have, if the request names one."""
    keys: list[str]


async def route_request(
    core: Core, request: Request, stripped: StrippedRequest, model: str | None, caller: Caller
) -> tuple[Provider, Request]:
    """Choose the provider, and return it with the request to send there.

    `model` is the one that the body names. Raises Refusal if no single provider fits, or if the
    caller may not spend the provider's key.
    """
    catalogue = core.catalogue
    headers = request.headers
    target = stripped.target
    keys = credentials_in(headers, target)
    if named := _NAMED_PROVIDER.fullmatch(target):
        try:
            provider = await catalogue.provider(named[1])
        except UsageError as error:
            raise Refusal(404, str(error)) from None
        url = provider.base_url + named[2]
    else:
        if only := catalogue.only_provider():
            provider = only
        else:
            call = _Call(target, api_of(target, headers), _model_of(request, target, model), keys)
            provider = await _choose_provider(core, call)
        # An SDK sends its one key whatever the model. Another provider's key must not go here.
        foreign_keys = [key for key in keys if catalogue.is_for_another(key, provider)]
        if foreign_keys:
            headers, target = without_credentials(headers, target, foreign_keys)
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
    """The model to route by: from the JSON body, the URL or a form field."""
    if target.startswith(_ADDS_A_MODEL):
        return None
    if in_body:
        return in_body
    if in_path := _MODEL_IN_PATH.match(target):
        return unquote(in_path[1] or in_path[2])
    if in_query := _MODEL_IN_QUERY.search(target):
        return unquote(in_query[1])
    is_form = header(request.headers, "content-type").startswith("multipart/")
    if is_form and (in_form := _MODEL_IN_FORM.search(request.body)):
        return as_text(in_form[1])
    return None


async def _choose_provider(core: Core, call: _Call) -> Provider:
    catalogue = core.catalogue
    listings = await catalogue.listings()
    matching = _matching_listings(catalogue, listings, call)
    if len(matching) != 1:
        # A server may have started, or pulled the model, since it was last asked.
        listings = await catalogue.listings(_RELIST_AFTER_SECONDS)
        matching = _matching_listings(catalogue, listings, call)
    # Providers also answer to model names that they do not list.
    candidates = matching or _prefer(listings, partial(_speaks, call))
    if len(candidates) == 1:
        return candidates[0].provider
    model = None
    if call.model:
        model = one_line(core.capture.masker_for_reply().text(call.model))
    raise _no_route(listings, matching, model)


def _matching_listings(catalogue: Catalogue, listings: list[Listing], call: _Call) -> list[Listing]:
    """The listings of the providers that suit the call best."""
    if model := call.model:
        matching = [listing for listing in listings if listing.offers(model)]
        if not matching:
            matching = [listing for listing in listings if listing.has_alias(model)]
        return _prefer(matching, partial(_speaks, call))
    matching = [listing for listing in listings if _speaks(call, listing)]
    if _NEEDS_A_MODEL.match(call.target):
        # Its model could not be read. A guess could send a local prompt to the cloud.
        return matching
    # A call for a stored response or a file goes where the SDK would have sent it.
    matching = _prefer(
        matching, lambda listing: catalogue.takes_one_of(call.keys, listing.provider)
    )
    return _prefer(matching, lambda listing: listing.provider.name == call.api)


def _speaks(call: _Call, listing: Listing) -> bool:
    """Whether the provider has the call's API. Ollama has OpenAI's as well as its own."""
    api = listing.provider.api
    return api == call.api or (api, call.api) == ("ollama", "openai")


def _prefer(listings: list[Listing], is_better: Callable[[Listing], bool]) -> list[Listing]:
    """The better listings, or all of them if none is better."""
    return list(filter(is_better, listings)) or listings


def _no_route(listings: list[Listing], matching: list[Listing], model: str | None) -> Refusal:
    """The refusal that says why no provider could be chosen, and what to do."""
    if not listings:
        return Refusal(
            503,
            "No provider is set up. Start Ollama, llama.cpp or LM Studio, or add one under "
            "[providers.NAME] in config.toml; it is then also at /p/NAME/….",
        )
    routes = " or ".join(f"/p/{listing.provider.name}/…" for listing in matching or listings)
    if not model:
        return NeedsModel(400, f"This request names no model to route by. Send it to {routes}.")
    if matching:
        return Refusal(400, f"Several providers list the model {model!r}. Send it to {routes}.")
    problems = "".join(
        f" ({listing.provider.name}: {listing.problem})" for listing in listings if listing.problem
    )
    return Refusal(404, f"No provider lists the model {model!r}{problems}. Send it to {routes}.")
