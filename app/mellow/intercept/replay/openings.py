"""Tells from the first bytes of a connection whether it carries HTTP."""

import re
from typing import NamedTuple

_REQUEST_LINE = re.compile(rb"[\r\n]*([A-Z][A-Z-]{2,19}) (\S+) HTTP/\d")
_LONG_TARGET = re.compile(rb"([A-Z]{3,7}) (/\S*)\Z")
_COULD_BECOME_ONE = re.compile(rb"[\r\n]*[A-Z-]{0,20}(?: \S*(?: H?T?T?P?/?)?)?")
_HOST = re.compile(rb"\r\nhost: *([\w.:\[\]-]+)", re.IGNORECASE)
_TLS = b"\x16\x03"
_TLS_HEAD = 5
_ALPN = re.compile(rb"\x00\x10\x00.\x00..{0,40}(?:\x02h2|\x08http/1\.[01])", re.S)
_SERVER_NAME = re.compile(rb"\x00\x00\x00.\x00.\x00\x00(.)([\w.-]+)", re.S)
_SOCKS = re.compile(rb"\x05(?:\x01.|\x02..|\x03...)", re.S)


class Opening(NamedTuple):
    method: str
    """CONNECT where the request cannot be read."""
    host: str = ""
    path: str = "/"
    is_tls: bool = False
    is_sure: bool = True
    """False for TLS that does not say what it carries."""


def is_too_short(data: bytes) -> bool:
    if data.startswith(_TLS):
        return len(data) < _TLS_HEAD + int.from_bytes(data[3:_TLS_HEAD], "big")
    return _TLS.startswith(data) or _COULD_BECOME_ONE.fullmatch(data) is not None


def http_in(data: bytes) -> Opening | None:
    """None if these bytes start another protocol."""
    if data.startswith(_TLS):
        name = _SERVER_NAME.search(data)
        host = name[2][: name[1][0]].decode() if name else ""
        return Opening("CONNECT", host, is_tls=True, is_sure=_ALPN.search(data) is not None)
    if _SOCKS.fullmatch(data):
        return Opening("CONNECT")
    if not (line := _REQUEST_LINE.match(data) or _LONG_TARGET.match(data)):
        return None
    named = _HOST.search(data)
    host = named[1].decode() if named else ""
    if not line[2].startswith(b"/"):  # HTTP/2's preface, or a request to a proxy.
        return Opening("CONNECT", host)
    return Opening(line[1].decode(), host, line[2].partition(b"?")[0].decode("latin-1"))
