"""Finds OAuth's codes outside a URL. Most things named `code` are errors, products or programs."""

import re
from collections.abc import Iterator

from mellow.masking.finds import Find, occurrences
from mellow.masking.names import looks_generated

_CODE = re.compile(
    rb"code(?P<verifier>_verifier)?(?:\\*+[\"'] ?: ?|=)(?:\\*+[\"'])?"
    rb"(?P<value>[\w.~/+%-]{8,2048}+=*+)(?=[\\\"'&]|\Z)"
)
_KIND = re.compile(rb"(?:auth|authorization|device)_\Z")
_COMPANY = re.compile(rb"(?i)authorization_code|redirect_uri|client_id|oauth|\bstate(?:=|\\*[\"'])")
_SHORTEST_UNNAMED = 12
_NEARBY = 400


def find_codes(data: bytes, start: int) -> Iterator[Find]:
    end = 0
    for at in occurrences(b"code", data, start):
        if at < end or not (found := _CODE.match(data, at)):
            continue
        end = found.end()
        code = found["value"].decode()
        if looks_generated(code) and (_is_named(data, found) or _has_company(data, found)):
            yield Find(*found.span("value"), code)


def _is_named(data: bytes, found: re.Match[bytes]) -> bool:
    start = found.start()
    return bool(found["verifier"] or _KIND.search(data, max(0, start - 16), start))


def _has_company(data: bytes, found: re.Match[bytes]) -> bool:
    start, end = found.span()
    if len(found["value"]) < _SHORTEST_UNNAMED or data.endswith(b"_", 0, start):
        return False
    return _COMPANY.search(data, max(0, start - _NEARBY), end + _NEARBY) is not None
