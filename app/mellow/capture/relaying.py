"""Rules of HTTP that the gateway and Mellow's own sender share."""

import re
from collections.abc import Iterable
from functools import lru_cache

from mellow.addresses import Origin
from mellow.records import Headers, header

IDLE_AFTER_ANSWER_SECONDS = 5.0
"""Some servers finish an answer and then neither send more nor close."""

_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"}
    | {"te", "trailer", "transfer-encoding", "upgrade"}
)


def decode_headers(raw: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    """Bytes that are not UTF-8 become lone surrogates, which the relay writes back as they were."""
    return [(key.decode("latin-1"), text.decode("utf-8", "surrogateescape")) for key, text in raw]


def end_to_end(headers: Headers, *also_drop: str) -> list[tuple[str, str]]:
    """Without the headers that belong to one connection."""
    dropped = _dropped(header(headers, "connection"), *also_drop)
    return [(name, value) for name, value in headers if name.lower() not in dropped]


@lru_cache(maxsize=16)
def _dropped(connection: str, *also: str) -> frozenset[str]:
    return _HOP_BY_HOP.union(connection.lower().replace(",", " ").split(), also)


def without_status(status: int, body: str) -> str:
    """Many servers open an error's text with its status: `404: Not Found`."""
    return re.sub(rf"\A{status}:? ", "", body)


def connection_problem(origin: Origin, error: BaseException) -> str:
    """Libraries wrap the telling error in vague ones, so look through all its causes."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause.exceptions[0] if isinstance(cause, ExceptionGroup) else cause)
    if any(isinstance(cause, ConnectionRefusedError) for cause in causes):
        return f"Nothing is listening at {origin.authority}. Is the server running?"
    if any("Timeout" in type(cause).__name__ for cause in causes):
        return f"{origin.authority} did not answer in time."
    detail = next(filter(None, map(str, causes)), type(error).__name__)
    return f"The connection to {origin.authority} failed: {detail}"
