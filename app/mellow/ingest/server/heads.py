"""The head of an HTTP/1 message, spelled as it came."""

from mellow.base.records import Headers
from mellow.capture.http.response_parser import NotHttp

LONGEST_HEADER = 64 * 1024
MOST_HEADERS = 128


def spelled(first_line: str, headers: Headers) -> bytes:
    head = "\r\n".join([first_line, *map(": ".join, headers), "", ""])
    if not head.count("\n") == head.count("\r") == len(headers) + 2 or "\0" in head:
        raise NotHttp
    return head.encode("utf-8", "surrogateescape")
