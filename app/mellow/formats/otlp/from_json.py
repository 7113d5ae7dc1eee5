"""Reads the spans of an OTLP export request in JSON.

Protobuf's own JSON parser is no use: it silently reads OTLP's hexadecimal ids as base64.
"""

import base64
import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from mellow.base.jsontext import Json, mapping, sequence, string
from mellow.base.text import well_formed
from mellow.formats.otlp.spans import Span, SpanOrError, details, finite, readable

_BASE64_ID_LENGTHS = (12, 24)
_MAX_DIGITS = 20
_OLD_SCOPE_SPANS = "instrumentationLibrarySpans"


def _in_camel_case(fields: Json) -> Json:
    """Returns the object with its snake_case keys in camelCase.

    As a Python hook, it also lets other threads run while a large document is parsed.
    """
    if "_" not in "".join(fields):
        return fields
    converted = {}
    for key, value in fields.items():
        if "_" in key:
            key = key[:1] + key.title().replace("_", "")[1:]
        converted[key] = value
    return converted


# A float would round nanoseconds.
DECODER = json.JSONDecoder(object_hook=_in_camel_case, parse_float=Decimal)


def spans_in_json(data: bytes) -> Iterator[SpanOrError]:
    """Returns the spans, read lazily. Raises ValueError at once if this is no export request."""
    try:
        return spans_in_document(DECODER.decode(data.decode("utf-8-sig")))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError, ArithmeticError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from None


def spans_in_document(document: Any) -> Iterator[SpanOrError]:
    """Like `spans_in_json`, for a document that `DECODER` has parsed."""
    if not isinstance(document, dict) or (document and "resourceSpans" not in document):
        raise ValueError("it has no resourceSpans")
    scopes = []
    for group in _objects(document, "resourceSpans"):
        for scoped in _objects(group, "scopeSpans") or _objects(group, _OLD_SCOPE_SPANS):
            scope = _text(mapping(scoped.get("scope")).get("name"))
            scopes.append((mapping(group.get("resource")), scope, _objects(scoped, "spans")))
    return (span for scoped in scopes for span in _spans(*scoped))


def _objects(parent: Json, key: str) -> list[Json]:
    found = parent.get(key) or []
    if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
        raise ValueError(f"its {key} is not a list of objects")
    return found


def _spans(resource: Json, scope: str, spans: list[Json]) -> Iterator[SpanOrError]:
    origin: Json = {}
    for span in spans:
        try:
            origin = origin or {"scope": scope, "resource": _attributes(resource)}
            yield _span(span, origin)
        except RecursionError:
            yield ValueError("it is nested too deeply")
        except ValueError as error:
            yield error


def _span(span: Json, origin: Json) -> Span:
    events = [
        {
            "name": _text(event.get("name")),
            "time_unix_nano": _integer(event.get("timeUnixNano")),
            "attributes": _attributes(event),
        }
        for event in _objects(span, "events")
    ]
    links = [
        {
            "trace_id": _id(link, "traceId"),
            "span_id": _id(link, "spanId"),
            "attributes": _attributes(link),
        }
        for link in _objects(span, "links")
    ]
    name = _text(span.get("name"))
    status = mapping(span.get("status"))
    return Span(
        trace_id=_id(span, "traceId"),
        span_id=_id(span, "spanId"),
        parent_id=_id(span, "parentSpanId"),
        start_ns=_integer(span.get("startTimeUnixNano")),
        end_ns=_integer(span.get("endTimeUnixNano")),
        is_error=status.get("code") in (2, "2", "STATUS_CODE_ERROR"),
        details=details(
            name, _text(status.get("message")), _attributes(span), events, links, origin
        ),
    )


def _id(parent: Json, key: str) -> str:
    given = string(parent.get(key))
    try:
        if len(given) in _BASE64_ID_LENGTHS and given.endswith("="):
            return _from_base64(given).hex()
        return bytes.fromhex(given).hex()
    except ValueError:
        raise ValueError(f"its {key} is not hexadecimal") from None


def _from_base64(text: str) -> bytes:
    return base64.urlsafe_b64decode(f"{text}==")


def _integer(given: Any) -> int:
    try:
        number = Decimal(given or 0)
        if number.adjusted() < _MAX_DIGITS:
            whole = int(number)
            if -(2**63) <= whole < 2**64:
                return whole
    except (ArithmeticError, ValueError, TypeError):
        pass
    raise ValueError("a time or an intValue in it is not a 64-bit integer")


def _text(given: Any) -> str:
    return well_formed(string(given))


def _attributes(parent: Json, key: str = "attributes") -> Json:
    return {_text(pair.get("key")): _value(pair.get("value")) for pair in _objects(parent, key)}


def _value(given: Any) -> Any:
    match given:
        case {"stringValue": str(text)}:
            return well_formed(text)
        case {"intValue": number}:
            return _integer(number)
        case {"doubleValue": str() | int() | float() | Decimal() as number}:
            return finite(float(str(number)))
        case {"boolValue": bool(truth)}:
            return truth
        case {"arrayValue": array}:
            return list(map(_value, sequence(mapping(array).get("values"))))
        case {"kvlistValue": pairs}:
            return _attributes(mapping(pairs), "values")
        case {"bytesValue": str(encoded)}:
            return readable(_from_base64(encoded))
    return None
