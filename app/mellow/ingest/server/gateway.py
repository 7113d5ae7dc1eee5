"""The gateway's request handler: it checks access, then relays a request or answers it."""

import asyncio
import re
from collections.abc import Awaitable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

import orjson
from aiohttp import web

from mellow import __version__
from mellow.base.addresses import is_loopback
from mellow.base.errors import UsageError
from mellow.base.records import Headers, Kind
from mellow.base.settings import Api
from mellow.base.text import visible_json
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.exchange import Exchange, Request
from mellow.capture.http.rules import decode_headers, end_to_end
from mellow.capture.request import RequestCopy
from mellow.core import Core
from mellow.ingest.server.access import (
    INTAKE,
    Caller,
    StrippedRequest,
    check_browser_rules,
    is_clearly_not_browser,
    strip_mellow_keys,
)
from mellow.ingest.server.downstream import ClientStream
from mellow.ingest.server.keys import KeyRing
from mellow.ingest.server.relay import Relay
from mellow.ingest.server.replies import Health, Refusal, anthropic_model_list, openai_model_list
from mellow.ingest.server.requests import ActiveRequests, opens_websocket
from mellow.ingest.server.routing import NeedsModel, api_of, route_request
from mellow.ingest.server.run_token import TOKEN_HEADER, is_recorded_by_run, route_header

if TYPE_CHECKING:
    from mellow.ingest.server.api.dispatch import Dispatcher

_GATEWAY = Context("gateway")
_API = Context("api")
_MODEL_LIST_SECONDS = 2
_READ_METHODS = ("GET", "HEAD")
_PROVIDER_PATH = re.compile(
    r"/(?:p|api|v1beta)/|/v1/(?!(?:agents|activity|events|identity|traces)(?:/|$))"
)
# An OpenTelemetry SDK posts these beside its spans. They must not be relayed to a provider.
_OTHER_OTLP_PATHS = ("/v1/logs", "/v1/metrics")
_ONLY_TRACES = "Only traces are taken. Set OTEL_LOGS_EXPORTER and OTEL_METRICS_EXPORTER to none."
_UNREAD = RequestCopy(b"", "it was refused before its body was read")


class Gateway:
    """Handles every request to `mellow serve`."""

    def __init__(self, core: Core, relay: Relay, url: str) -> None:
        self._core = core
        self._relay = relay
        self._url = url
        self._keys = KeyRing(core.home)
        self._api: Dispatcher | None = None
        self._requests = ActiveRequests(core.capture, relay, _GATEWAY, "api")

    def handle(self, incoming: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        """The handler to give aiohttp."""
        return self._requests.run(self._dispatch(incoming))

    async def shut_down(self, grace: float) -> None:
        await self._requests.shut_down(grace)

    async def _dispatch(self, incoming: web.BaseRequest) -> web.StreamResponse:
        """Hand a request to the providers' side of the gateway or to Mellow's own routes."""
        received = decode_headers(incoming.raw_headers)
        if not is_clearly_not_browser(incoming.headers):
            self._check_browser_rules(incoming, received)
        target = incoming.raw_path if incoming.raw_path.startswith("/") else "/*"
        stripped = strip_mellow_keys(received, target)
        headers = end_to_end(stripped.headers, "host", "expect", TOKEN_HEADER)
        request = Request(incoming.method, self._url + stripped.target, headers)
        if not _PROVIDER_PATH.match(stripped.path):
            return await self._serve_own_path(incoming, request, stripped)
        if opens_websocket(incoming):
            answer = partial(self._serve_provider_path, incoming, stripped)
            return await self._requests.serve_socket(incoming, request, answer)
        return await self._serve_provider_path(incoming, stripped, None, request)

    async def _serve_provider_path(
        self,
        incoming: web.BaseRequest,
        stripped: StrippedRequest,
        stream: ClientStream | None,
        request: Request,
    ) -> web.StreamResponse:
        """Relay a request to its provider, and record it unless `mellow run` already does.

        With `stream`, the request belongs to the WebSocket that `incoming` asked for.
        """
        core = self._core
        is_from_run = is_recorded_by_run(core.home, incoming.headers)
        capture = core.capture
        if is_from_run:
            capture = Capture.unrecorded(capture.masker_for_reply())
        copy = _UNREAD
        try:
            caller = self._authorize(incoming, stripped)
            if stripped.path == "/v1/models" and request.method in _READ_METHODS:
                return await self._list_models(api_of(stripped.path, request.headers))
            if stripped.path in _OTHER_OTLP_PATHS and request.method == "POST":
                raise Refusal(404, _ONLY_TRACES)
            if stream is None:
                request = await self._requests.read_body(request, incoming)
            copy = core.capture.skim(request)
            if copy.is_skimmed and copy.dialect and not copy.model:
                copy.model = await core.capture.model_of_large(request)
            provider, outgoing = await route_request(core, request, stripped, copy.model, caller)
        except NeedsModel as error:
            if stream is None or not stream.accept_without_server():
                await _refuse(error, capture, _GATEWAY, request, copy)
            return stream
        except (Refusal, UsageError) as error:
            await _refuse(error, capture, _GATEWAY, request, copy)

        def start(read: RequestCopy, began: int) -> Exchange:
            return capture.exchange_at_once(_GATEWAY, outgoing, read, provider.name, began=began)

        tap = core.capture.tap(outgoing, start, copy, provider.name)
        extra_headers = route_header(provider) if is_from_run else ()
        client = incoming if stream is None else stream
        return await self._relay.forward(client, outgoing, provider.origin, tap, extra_headers)

    async def _serve_own_path(
        self, incoming: web.BaseRequest, request: Request, stripped: StrippedRequest
    ) -> web.StreamResponse:
        """Answer a health check, the OTLP intake, or a route of Mellow's API."""
        method = request.method
        path = stripped.path
        if path == "/health" and method in _READ_METHODS:
            return _health()
        try:
            caller = self._authorize(incoming, stripped)
            if path == "/" and method in _READ_METHODS:
                return _health()  # The ollama command asks this before anything else.
            if (method, path) == INTAKE:
                return await self._receive_spans(request, incoming)
            api = await self._load_api()
            match = api.route_for(method, path)
            request = await self._requests.read_body(request, incoming)
            return await api.answer(match, incoming, request, caller)
        except (Refusal, UsageError) as error:
            await _refuse(error, self._core.capture, _API, request, _UNREAD)

    def _authorize(self, incoming: web.BaseRequest, stripped: StrippedRequest) -> Caller:
        """Identify the caller. Raises Refusal unless it may use this route."""
        caller = stripped.authenticate(self._keys, is_local=is_loopback(incoming.remote or ""))
        caller.check_route(incoming.method, stripped.path)
        return caller

    def _check_browser_rules(self, incoming: web.BaseRequest, headers: Headers) -> None:
        own_address, port, *_ = incoming.get_extra_info("sockname", ("", 0))
        try:
            check_browser_rules(headers, self._core.settings.current().server, own_address, port)
        except Refusal as refusal:
            # A notice and not a record: any web page could otherwise fill the disk.
            self._core.capture.notice(f"Refused a request. {refusal}", "warning")
            raise

    async def _load_api(self) -> "Dispatcher":
        # Imported on first use so that start-up is quick, and on a thread so that relaying goes on.
        if self._api is None:
            module = await asyncio.to_thread(import_module, "mellow.ingest.server.api.dispatch")
            self._api = module.Dispatcher(self._core, self._keys, lambda: self._relay.why_cancelled)
        return self._api

    async def _receive_spans(self, request: Request, incoming: web.BaseRequest) -> web.Response:
        intake = await asyncio.to_thread(import_module, "mellow.ingest.server.otlp_intake")
        response: web.Response = await intake.receive_spans(
            self._core, request.headers, lambda: self._requests.read_body(request, incoming)
        )
        return response

    async def _list_models(self, api: Api) -> web.Response:
        listings = await self._core.catalogue.listings(_MODEL_LIST_SECONDS)
        if api == "anthropic":
            return _json(anthropic_model_list(listings))
        return _json(openai_model_list(listings))


async def _refuse(
    error: Refusal | UsageError,
    capture: Capture,
    context: Context,
    request: Request,
    copy: RequestCopy,
) -> NoReturn:
    """Record a refused request, so that the log says why it never arrived, and raise."""
    refusal = error if isinstance(error, Refusal) else Refusal(503, str(error))
    kind: Kind = "model" if copy.dialect and copy.model else "api"
    refusal.record_in(await capture.exchange(context, request, copy=copy, kind=kind))
    raise refusal from None


def _health() -> web.Response:
    return _json(Health("ok", __version__))


def _json(document: object) -> web.Response:
    body = visible_json(orjson.dumps(document).decode()).encode()
    return web.Response(body=body, content_type="application/json")
