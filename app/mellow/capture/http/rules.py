"""Rules of HTTP that the relay and Mellow's own sender share."""

import errno
import re
import ssl
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import lru_cache

from mellow.base.addresses import Origin
from mellow.base.records import Headers, header
from mellow.capture import open_files
from mellow.capture.http.policy import ProxyFailure, proxy_for
from mellow.capture.http.response_parser import Dropped, NotHttp

IDLE_AFTER_END_SECONDS = 5.0
"""Some servers send a stream's last event, and then neither send more nor close."""

_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"}
    | {"te", "trailer", "transfer-encoding", "upgrade"}
)

_NUMBER = re.compile(r"\d+(?:\.\d+)?", re.ASCII)

_WARNING_HEADER = re.compile("warn|error|deprecat|sunset|retry-after|^location$", re.IGNORECASE)


def decode_headers(raw: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    """Bytes that are not UTF-8 become lone surrogates, which the relay writes back as they were."""
    return [(key.decode("latin-1"), text.decode("utf-8", "surrogateescape")) for key, text in raw]


def encode_head(first_line: str, headers: Headers) -> bytes:
    """The head of an HTTP/1 message. Raises NotHttp if it holds a line break or a NUL."""
    head = "\r\n".join([first_line, *map(": ".join, headers), "", ""])
    if not head.count("\n") == head.count("\r") == len(headers) + 2 or "\0" in head:
        raise NotHttp
    return head.encode("utf-8", "surrogateescape")


def end_to_end(headers: Headers, *also_drop: str) -> list[tuple[str, str]]:
    """The headers without the hop-by-hop ones, which belong to one connection."""
    dropped = _dropped(header(headers, "connection"), *also_drop)
    return [(name, value) for name, value in headers if name.lower() not in dropped]


@lru_cache(maxsize=16)
def _dropped(connection: str, *also: str) -> frozenset[str]:
    return _HOP_BY_HOP.union(connection.lower().replace(",", " ").split(), also)


def without_status(status: int, body: str) -> str:
    """An error's text without the status that may open it, as in `404: Not Found`."""
    return re.sub(rf"\A{status}:? ", "", body)


def connection_problem(origin: Origin, error: BaseException) -> str:
    """Says why a call got no whole response, and what to do."""
    causes = _causes_of(error)
    server = origin.authority
    failed = f"The connection to {server} failed"
    if any(isinstance(cause, OSError) and cause.errno == errno.EMFILE for cause in causes):
        return f"{failed}: {open_files.advice()}"
    for cause in causes:
        if isinstance(cause, ProxyFailure):
            return f"{failed}: {cause}"
        if isinstance(cause, ConnectionRefusedError):
            return f"Nothing is listening at {server}. Is the server running?"
    return _server_problem(server, causes) + _note_on_proxy(origin)


def _causes_of(error: BaseException) -> list[BaseException]:
    """The error and all that led to it. Libraries wrap a precise error in vague ones."""
    causes = [error]
    while True:
        cause = causes[-1].__cause__ or causes[-1].__context__
        if cause is None or cause in causes:
            return causes
        if isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        causes.append(cause)


def _server_problem(server: str, causes: list[BaseException]) -> str:
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"The certificate of {server} is not trusted: {cause.verify_message.rstrip('.')}. "
                "If it is your own, name it or its issuer in SSL_CERT_FILE."
            )
        if isinstance(cause, NotHttp):
            return f"The answer from {server} is not valid HTTP, or its headers are too long."
        if isinstance(cause, Dropped):
            return f"The connection to {server} broke before the answer was complete."
        if "Timeout" in type(cause).__name__:
            return f"{server} did not answer in time."
    detail = next(filter(None, map(str, causes)), type(causes[0]).__name__)
    return f"The connection to {server} failed: {detail.rstrip('.')}."


def _note_on_proxy(origin: Origin) -> str:
    """A sentence that names the proxy, if any, since its faults can look like the server's."""
    with suppress(ProxyFailure):
        if proxy := proxy_for(origin):
            return f" The call went through {proxy}."
    return ""


def retry_after(headers: Headers) -> float | None:
    """The wait in seconds, from `retry-after-ms` or `Retry-After`. None if neither gives one."""
    milliseconds = header(headers, "retry-after-ms").strip()
    if _NUMBER.fullmatch(milliseconds):
        return float(milliseconds) / 1000
    value = header(headers, "retry-after").strip()
    if _NUMBER.fullmatch(value):
        return float(value)
    until = _timestamp(value)
    if until is None:
        return None
    # The server's own clock, since ours may differ.
    now = _timestamp(header(headers, "date")) or time.time()
    return max(0, until - now)


def _timestamp(date: str) -> float | None:
    try:
        parsed = parsedate_to_datetime(date)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def is_warning(name: str) -> bool:
    """Whether a response header of this name deserves the user's attention."""
    return _WARNING_HEADER.search(name) is not None


def warnings_in(headers: Iterable[tuple[str, str]]) -> list[str]:
    """The headers that warn of something, as `name: value`."""
    return [f"{name.lower()}: {value}" for name, value in headers if is_warning(name)]
