"""Finds a request's route, runs its handler, and records the call."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from aiohttp import web

from mellow.base.errors import MellowError
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.core import Core
from mellow.ingest.server.access import Caller, scope_of
from mellow.ingest.server.api.route import ApiRequest, Handler
from mellow.ingest.server.api.routes import ROUTES
from mellow.ingest.server.keys import KeyRing
from mellow.ingest.server.replies import Refusal
from mellow.runtime.protocol import as_json

_JSON = (("Content-Type", "application/json"),)


class RouteMatch(NamedTuple):
    """The handler that a request's path leads to."""

    handler: Handler
    path_argument: str
    """What stands in the route's placeholder, or empty."""
    records_reply: bool
    """Whether the response's body goes into the log."""


class Dispatcher:
    """Serves the routes in `ROUTES` that have a handler."""

    def __init__(self, core: Core, keys: KeyRing, why_cancelled: Callable[[], str]) -> None:
        self._core = core
        self._keys = keys
        self._why_cancelled = why_cancelled

    def route_for(self, method: str, path: str) -> RouteMatch:
        """Find a request's route. Raises Refusal for an unknown path or a wrong method."""
        for route in ROUTES:
            argument = route.match_path(path)
            if argument is None or route.handler is None:
                continue
            if route.method != method:
                raise Refusal(405, f"{path} takes {route.method}.", allow=route.method)
            # A copy of records inside a newer one would outlive their retention.
            return RouteMatch(route.handler, argument, records_reply=scope_of(path) != "read")
        url = self._core.bridge.me.url
        raise Refusal(404, f"There is no route {path}. Model calls go to {url}/v1/….")

    async def answer(
        self, match: RouteMatch, incoming: web.BaseRequest, request: Request, caller: Caller
    ) -> web.StreamResponse:
        """Run the handler and record the call. An error becomes an error response."""
        core = self._core
        exchange = await core.capture.exchange(Context("api"), request, kind="api")
        call = ApiRequest(
            core=core,
            incoming=incoming,
            request=request,
            caller=caller,
            path_argument=match.path_argument,
            exchange=exchange,
            keys=self._keys,
            why_cancelled=self._why_cancelled,
        )
        try:
            response = await self._reply(match, call)
            exchange.finish()
        except (asyncio.CancelledError, ConnectionError):
            exchange.finish("cancelled", self._why_cancelled())
            raise asyncio.CancelledError from None
        except MellowError as error:
            return _refuse(call, Refusal(503, str(error)))
        except Refusal as refusal:
            return _refuse(call, refusal)
        except Exception as error:
            return _refuse(call, Refusal(500, f"The request failed: {type(error).__name__}."))
        return response

    async def _reply(self, match: RouteMatch, call: ApiRequest) -> web.StreamResponse:
        reply = await match.handler(call)
        if isinstance(reply, web.StreamResponse):
            return reply
        body = as_json(reply)
        call.exchange.respond(200, _JSON)
        if match.records_reply:
            call.exchange.feed(body)
        return web.Response(body=body, headers=_JSON)


def _refuse(call: ApiRequest, refusal: Refusal) -> web.Response:
    refusal.record_in(call.exchange)
    return refusal.response(call.core.capture.caught_up_masker())
