"""The head of an HTTP/1 message, spelled as it came."""

from mellow.records import Headers, header

LONGEST_HEADER = 64 * 1024
MOST_HEADERS = 128


class NotHttp(ConnectionError):
    """It never quotes the offending bytes, which may be half a secret."""


def spelled(first_line: str, headers: Headers) -> bytes:
    head = "\r\n".join([first_line, *map(": ".join, headers), "", ""])
    if not head.count("\n") == head.count("\r") == len(headers) + 2 or "\0" in head:
        raise NotHttp
    return head.encode("utf-8", "surrogateescape")


def has_no_body(method: str, status: int) -> bool:
    is_tunnel = method == "CONNECT" and status < 300
    return method == "HEAD" or status in (101, 204, 304) or is_tunnel


def is_framed(headers: Headers) -> bool:
    """If not, a body lasts until its connection closes."""
    codings = header(headers, "transfer-encoding")
    return codings.lower().endswith("chunked") or bool(header(headers, "content-length"))


def chunk_of(data: bytes) -> bytes:
    """The empty chunk ends a body."""
    return b"%x\r\n%b\r\n" % (len(data), data)
