"""Tells from a connection's first bytes whether it carries HTTP, and to where."""

import asyncio
import re
import socket
from contextlib import suppress
from typing import NamedTuple

_REQUEST_LINE = re.compile(rb"[\r\n]*([A-Z][A-Z-]{2,19}) (\S+) HTTP/\d")
_LONG_TARGET = re.compile(rb"([A-Z]{3,7}) (/\S*)\Z")
_PARTIAL_REQUEST_LINE = re.compile(rb"[\r\n]*[A-Z-]{0,20}(?: \S*(?: H?T?T?P?/?)?)?")
_HOST = re.compile(rb"\r\nhost: *([\w.:\[\]-]+)", re.IGNORECASE)
_TLS = b"\x16\x03"
_TLS_HEAD = 5
_ALPN = re.compile(rb"\x00\x10\x00.\x00..{0,40}(?:\x02h2|\x08http/1\.[01])", re.S)
_SERVER_NAME = re.compile(rb"\x00\x00\x00.\x00.\x00\x00(.)([\w.-]+)", re.S)
_SOCKS = re.compile(rb"\x05(?:\x01.|\x02..|\x03...)", re.S)

_MORE_BYTES_SECONDS = 0.5
_ENOUGH_BYTES = 2**16


class FirstBytes(NamedTuple):
    """What a connection's first bytes say about the HTTP request in it."""

    method: str
    """CONNECT where the request cannot be read."""
    host: str = ""
    path: str = "/"
    is_tls: bool = False
    is_surely_http: bool = True
    """False for TLS that does not say what it carries."""


async def read_first_bytes(connection: socket.socket) -> bytes:
    """Read enough of a connection to tell its protocol, if that much comes soon."""
    loop = asyncio.get_running_loop()
    data = await loop.sock_recv(connection, _ENOUGH_BYTES)
    with suppress(TimeoutError):
        while data and is_too_short(data) and len(data) < _ENOUGH_BYTES:
            more = await asyncio.wait_for(
                loop.sock_recv(connection, _ENOUGH_BYTES), _MORE_BYTES_SECONDS
            )
            if not more:
                break
            data += more
    return data


def is_too_short(data: bytes) -> bool:
    """Whether more bytes are needed to tell which protocol these begin."""
    if data.startswith(_TLS):
        return len(data) < _TLS_HEAD + int.from_bytes(data[3:_TLS_HEAD], "big")
    return _TLS.startswith(data) or _PARTIAL_REQUEST_LINE.fullmatch(data) is not None


def http_in(data: bytes) -> FirstBytes | None:
    """The HTTP request that these bytes begin, or None if they begin another protocol."""
    if data.startswith(_TLS):
        name = _SERVER_NAME.search(data)
        host = ""
        if name:
            length = name[1][0]
            host = name[2][:length].decode()
        return FirstBytes(
            "CONNECT", host, is_tls=True, is_surely_http=_ALPN.search(data) is not None
        )
    if _SOCKS.fullmatch(data):
        return FirstBytes("CONNECT")
    line = _REQUEST_LINE.match(data) or _LONG_TARGET.match(data)
    if not line:
        return None
    named = _HOST.search(data)
    host = named[1].decode() if named else ""
    if not line[2].startswith(b"/"):  # HTTP/2's preface, or a request to a proxy.
        return FirstBytes("CONNECT", host)
    return FirstBytes(line[1].decode(), host, line[2].partition(b"?")[0].decode("latin-1"))
