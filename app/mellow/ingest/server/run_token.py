"""A program under `mellow run` may call the user's own gateway. Only the run records that.

The run sees the program's other requests too, so only it can build the tree. It shows a key that
names a folder among the user's private files, and the gateway says where it sent the call.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from mellow.base.addresses import Origin, origin_of
from mellow.base.errors import MellowError
from mellow.base.home import Home, file_version
from mellow.base.records import Headers, header
from mellow.capture.events.bridge import SERVER, socket_path
from mellow.capture.exchange import Exchange
from mellow.capture.providers.provider import Provider
from mellow.ingest.server.control import find_server

KEY_HEADER = "x-mellow-run"

_ROUTE_HEADER = "X-Mellow-Route"
_KEY = re.compile(r"program-[0-9a-f]{32}")
_LOCALHOST = ("localhost", "127.0.0.1")


def is_recorded_by_run(home: Home, headers: Mapping[str, str]) -> bool:
    key = headers.get(KEY_HEADER, "")
    return bool(key and _KEY.fullmatch(key)) and (home.run_folder() / key).is_dir()


def route_header(provider: Provider) -> Headers:
    return [(_ROUTE_HEADER, f"{provider.origin} {provider.name}")]


def note_route(exchange: Exchange, headers: Headers) -> None:
    """The URL stays the gateway's, so that a replay takes the same way."""
    if route := header(headers, _ROUTE_HEADER.lower()):
        url, _, provider = route.partition(" ")
        origin = origin_of(url)
        exchange.record = exchange.record._replace(
            provider=provider,
            host=origin.authority,
            locality="local" if origin.is_local else "cloud",
        )


class RunToken:
    """Is shown to the user's own gateway, and to no other server."""

    def __init__(self, home: Home, folder: Path) -> None:
        self._home, self._key = home, folder.name
        self._socket = socket_path(folder.parent, SERVER)
        self._version: tuple[int, ...] = ()
        self._gateway: list[Origin] = []

    async def headers_for(self, origin: Origin) -> Headers:
        # The server may start, or start again, while the program runs.
        if (version := file_version(self._socket)) != self._version:
            self._gateway, self._version = await self._find_gateway(), version
        return [(KEY_HEADER, self._key)] if origin in self._gateway else ()

    async def _find_gateway(self) -> list[Origin]:
        try:
            hello = await find_server(self._home)
        except MellowError:
            return []
        if not hello or not hello.peer.url:
            return []
        origin = origin_of(hello.peer.url)
        hosts = _LOCALHOST if origin.host in _LOCALHOST else [origin.host]
        return [origin._replace(host=host) for host in hosts]
