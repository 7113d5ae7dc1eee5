"""Keeps a call from being recorded twice when a program under `mellow run` uses the gateway.

Only the run records such a call, since it also sees the program's other requests and so can build
the tree. It sends the gateway a token, which is the name of a folder among the user's private
files. The gateway then records nothing, and says in a header where it sent the call.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from mellow.base.addresses import Origin, origin_of
from mellow.base.errors import MellowError
from mellow.base.home import Home, file_version
from mellow.base.records import Headers, header
from mellow.capture.events import SERVER, socket_path
from mellow.capture.exchange import Exchange
from mellow.capture.providers import Provider
from mellow.ingest.server.control import find_server

TOKEN_HEADER = "x-mellow-run"

_ROUTE_HEADER = "X-Mellow-Route"
_TOKEN = re.compile(r"program-[0-9a-f]{32}")
_LOCALHOST = ("localhost", "127.0.0.1")


def is_recorded_by_run(home: Home, headers: Mapping[str, str]) -> bool:
    """Whether the request carries the token of a run that is still going."""
    token = headers.get(TOKEN_HEADER, "")
    if not token or not _TOKEN.fullmatch(token):
        return False
    return (home.run_folder() / token).is_dir()


def route_header(provider: Provider) -> Headers:
    """The response header in which the gateway tells a run where it sent the call."""
    return [(_ROUTE_HEADER, f"{provider.origin} {provider.name}")]


def record_route(exchange: Exchange, headers: Headers) -> None:
    """Copy the provider and host from the gateway's route header into the record.

    The URL stays the gateway's, so that a replay takes the same way.
    """
    if route := header(headers, _ROUTE_HEADER.lower()):
        url, _, provider = route.partition(" ")
        origin = origin_of(url)
        exchange.record = exchange.record._replace(
            provider=provider,
            host=origin.authority,
            locality="local" if origin.is_local else "cloud",
        )


class RunToken:
    """A run's token. It is sent to the user's own gateway, and to no other server."""

    def __init__(self, home: Home, folder: Path) -> None:
        self._home = home
        self._token = folder.name
        self._socket = socket_path(folder.parent, SERVER)
        self._socket_version: tuple[int, ...] = ()
        self._gateway_origins: list[Origin] = []

    async def headers_for(self, origin: Origin) -> Headers:
        """The token as a header if `origin` is the user's gateway, or else no headers."""
        # The server may start, or start again, while the program runs.
        version = file_version(self._socket)
        if version != self._socket_version:
            self._gateway_origins = await self._find_gateway()
            self._socket_version = version
        if origin in self._gateway_origins:
            return [(TOKEN_HEADER, self._token)]
        return ()

    async def _find_gateway(self) -> list[Origin]:
        try:
            hello = await find_server(self._home)
        except MellowError:
            return []
        if not hello or not hello.peer.url:
            return []
        origin = origin_of(hello.peer.url)
        if origin.host in _LOCALHOST:
            return [origin._replace(host=host) for host in _LOCALHOST]
        return [origin]
