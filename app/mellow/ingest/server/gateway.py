"""The gateway: chooses the provider and the credential for each request, and relays it."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import unquote

import orjson
from aiohttp import web

from mellow import __version__
from mellow.base.addresses import is_loopback
from mellow.base.errors import UsageError
from mellow.base.records import Headers, Kind, header
from mellow.base.settings import Api
from mellow.base.text import as_text, one_line, visible_json
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.events.bus import Bus
from mellow.capture.exchange import Request
from mellow.capture.http.rules import decode_headers, end_to_end
from mellow.capture.providers.catalogue import Catalogue
from mellow.capture.providers.listing import Listing
from mellow.capture.providers.provider import Provider
from mellow.capture.request import RequestCopy
from mellow.capture.tap import Tap
from mellow.core import Core
from mellow.ingest.server.access import (
    INTAKE,
    Caller,
    Presented,
    check_browser_rules,
    credentials_in,
    is_plainly_no_browser,
    without_credentials,
)
from mellow.ingest.server.keys import KeyRing
from mellow.ingest.server.relay import Relay
from mellow.ingest.server.replies import Health, Refusal, anthropic_model_list, openai_model_list
from mellow.ingest.server.requests import ActiveRequests
from mellow.ingest.server.run_token import KEY_HEADER, is_recorded_by_run, route_header

if TYPE_CHECKING:
    from mellow.ingest.server.api.dispatch import Dispatcher

_RELIST_AFTER_SECONDS = 1
_NAMED_PROVIDER = re.compile(r"/p/([^/?]*)(.*)", re.S)
_ADDS_A_MODEL = ("/api/pull", "/api/create")
_NEEDS_A_MODEL = re.compile(r"/v1/(?:chat/completions|completions|embeddings|responses)(?:\?|$)")
_GEMINI_PATH = re.compile(r"/v1beta/|/v1/models/[^?]*:\w*(?:Content|Contents|Tokens)\b")
_MODEL_IN_PATH = re.compile(r"/v1/models/([^?]+)|/v1beta/models/([^?:/]+)")
_MODEL_IN_FORM = re.compile(rb'; name="model"\r\n(?:[^\r]+\r\n)*\r\n([^\r]{1,1000})\r\n--')

_GATEWAY = Context("gateway")
_API = Context("api")
_MODEL_LIST_SECONDS = 2
_RELAYED = re.compile(
    r"/(?:p|api|v1beta)/|/v1/(?!(?:agents|activity|events|identity|traces)(?:/|$))"
)
# An OpenTelemetry SDK posts these beside its spans. They must not be relayed to a provider.
_OTHER_SIGNALS = ("/v1/logs", "/v1/metrics")
_ONLY_TRACES = "Only traces are taken. Set OTEL_LOGS_EXPORTER and OTEL_METRICS_EXPORTER to none."
_UNREAD = RequestCopy(b"", "it was refused before its body was read")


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


class Gateway:
    def __init__(self, core: Core, relay: Relay, url: str) -> None:
        self._core, self._relay, self._url = core, relay, url
        self._keys = KeyRing(core.home)
        self._api: Dispatcher | None = None
        self._handling = ActiveRequests(core.capture, relay, _GATEWAY, "api")

    async def handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        return await self._handling.of(self._dispatch(incoming))

    async def wind_down(self, grace: float) -> None:
        await self._handling.wind_down(grace)

    async def _own_routes(self) -> "Dispatcher":
        # Not at the start, which should be quick, and not on the loop, which may be relaying.
        if self._api is None:
            module = await asyncio.to_thread(import_module, "mellow.ingest.server.api.dispatch")
            self._api = module.Dispatcher(self._core, self._keys, lambda: self._relay.why_cancelled)
        return self._api

    async def _dispatch(self, incoming: web.BaseRequest) -> web.StreamResponse:
        received = decode_headers(incoming.raw_headers)
        if not is_plainly_no_browser(incoming.headers):
            self._check_browser_rules(incoming, received)
        target = incoming.raw_path if incoming.raw_path.startswith("/") else "/*"
        presented = Presented.of(received, target)
        method, path = incoming.method, presented.target.partition("?")[0]
        is_a_look = method in ("GET", "HEAD")
        if path == "/health" and is_a_look:
            return _health()

        headers = end_to_end(presented.headers, "host", "expect", KEY_HEADER)
        request, copy = Request(method, self._url + presented.target, headers), _UNREAD
        is_relayed = _RELAYED.match(path)
        is_of_a_run = is_relayed and is_recorded_by_run(self._core.home, incoming.headers)
        # Nobody listens to a new bus.
        capture = Capture(Bus(), self._core.capture.masker) if is_of_a_run else self._core.capture
        try:
            caller = presented.caller(self._keys, is_local=is_loopback(incoming.remote or ""))
            caller.check_route(method, path)
            if path == "/" and is_a_look:
                return _health()  # The ollama command asks this before anything else.
            if path == "/v1/models" and is_a_look:
                return await self._list_models(api_of(path, headers))
            if (method, path) == INTAKE:
                return await self._take_spans(request, incoming)
            if method == "POST" and path in _OTHER_SIGNALS:
                raise Refusal(404, _ONLY_TRACES)
            api = None if is_relayed else await self._own_routes()
            route = api and api.route_for(method, path)
            request = await self._handling.with_body(request, incoming)
            if api and route:
                return await api.answer(route, incoming, request, caller)
            copy = self._core.capture.read(request)
            provider, outgoing = await address(self._core, request, presented, copy.model, caller)
        except (Refusal, UsageError) as error:
            refusal = error if isinstance(error, Refusal) else Refusal(503, str(error))
            await _record_refusal(capture, _GATEWAY if is_relayed else _API, request, copy, refusal)
            raise refusal from None
        opening = partial(capture.exchange_at_once, _GATEWAY, outgoing, copy, provider.name, None)
        added = route_header(provider) if is_of_a_run else ()
        tap = Tap(self._core.capture.taps, opening)
        return await self._relay.forward(incoming, outgoing, provider.origin, tap, added)

    async def _take_spans(self, request: Request, incoming: web.BaseRequest) -> web.Response:
        intake = await asyncio.to_thread(import_module, "mellow.ingest.server.otlp_intake")
        response: web.Response = await intake.take_spans(
            self._core, request.headers, lambda: self._handling.with_body(request, incoming)
        )
        return response

    def _check_browser_rules(self, incoming: web.BaseRequest, headers: Headers) -> None:
        own_address, port, *_ = incoming.get_extra_info("sockname", ("", 0))
        try:
            check_browser_rules(headers, self._core.settings.current().server, own_address, port)
        except Refusal as refusal:
            # Not a record: any web page could otherwise fill the disk.
            self._core.capture.notice(f"Refused a request. {refusal}", "warning")
            raise

    async def _list_models(self, api: Api) -> web.Response:
        listings = await self._core.catalogue.listings(_MODEL_LIST_SECONDS)
        if api == "anthropic":
            return _json(anthropic_model_list(listings))
        return _json(openai_model_list(listings))


async def _record_refusal(
    capture: Capture, context: Context, request: Request, copy: RequestCopy, refusal: Refusal
) -> None:
    """So that "my request never arrived" has a row that says why."""
    kind: Kind = "model" if copy.dialect and copy.model else "api"
    refusal.record_in(await capture.exchange(context, request, copy=copy, kind=kind))


def _health() -> web.Response:
    return _json(Health("ok", __version__))


def _json(document: object) -> web.Response:
    body = visible_json(orjson.dumps(document).decode()).encode()
    return web.Response(body=body, content_type="application/json")
