"""A request as lines that can be compared with those of a recorded one."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, unquote_plus

from mellow.analysis.diff import volatile_header
from mellow.base.addresses import origin_of, target_of
from mellow.base.records import Payload, header
from mellow.capture.masking import is_secret_header

_CLIENT_HEADER = re.compile(
    r"user-agent|accept-(encoding|language)|baggage|priority|(.*-)?idempotency-key|x-stainless-.*"
    r"|x-mellow-recorded|sec-.*|x-goog-api-client|amz-sdk-.*|x-amz-content-sha256|x-datadog-.*|x-b3-.*|b3"
    r"|openai-(organization|project)|(.*-)?(session-?id|timestamp|nonce|signature)"
)
_BOUNDARY = re.compile(r'boundary="?([^";]+)')


def request_key(method: str, url: str, payload: Payload, *, sort_keys: bool = True) -> list[str]:
    """The request, without what may differ between two runs of one program.

    Each line holds one value, written as JSON. Those of a parameter, a header or a top-level field
    start with its place, as in `"query sku": "AB-100"`.
    """
    path, _, query = target_of(url).partition("?")
    segments = [unquote(one, errors="surrogateescape") for one in path.split("/")]
    path = "/".join(one.replace("%", "%25").replace("/", "%2F") for one in segments)
    content_type = header(payload.headers, "content-type")
    headers = [(name.lower(), value) for name, value in payload.headers]
    body = payload.body.decode("utf-8", "surrogateescape")
    boundary = _BOUNDARY.search(content_type)
    if boundary:
        body = body.replace(boundary[1], "boundary")
        headers = [(name, value.replace(boundary[1], "boundary")) for name, value in headers]
    fields = [
        (f"{method} {origin_of(url)}", path),
        *_form_fields("query", query),
        *[(f"header {name}", value) for name, value in headers if is_compared_header(name)],
        *_body_fields(body, content_type),
    ]
    if sort_keys:
        # The sort is stable, so the values of one name keep their order.
        fields[1:] = sorted(fields[1:], key=lambda field: field[0])
    encode = json.JSONEncoder(sort_keys=sort_keys, separators=(",\n", ": ")).encode
    text = "\n".join(f"{encode(place)}: {encode(value)}" for place, value in fields)
    return text.split("\n")


def is_compared_header(name: str) -> bool:
    """Whether a replay compares this header. Credentials and headers that vary are left out."""
    name = name.lower()
    return not (volatile_header(name) or is_secret_header(name) or _CLIENT_HEADER.fullmatch(name))


def _body_fields(text: str, content_type: str) -> list[tuple[str, Any]]:
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(text, parse_float=_exact_float)
            if isinstance(value, dict) and value:
                return [(f"field {name}", inner) for name, inner in value.items()]
            return [("json", value)]
    if "x-www-form-urlencoded" in content_type.lower():
        return _form_fields("form", text)
    return [("body", text)]


def _exact_float(number: str) -> float | dict[str, str]:
    """Parse a JSON float. A long one stays text, since rounding could make two of them equal."""
    if len(number) > 15:
        return {"\0": number}
    return float(number)


def _form_fields(place: str, text: str) -> list[tuple[str, Any]]:
    fields = []
    for pair in filter(None, text.split("&")):
        name, _, value = pair.partition("=")
        name = unquote_plus(name, errors="surrogateescape")
        fields.append((f"{place} {name}", unquote_plus(value, errors="surrogateescape")))
    return fields
