"""Spans in OTLP's JSON, built by hand."""

import json
import os

from mellow.capture.masking.masker import Masker
from mellow.formats.otlp.entries import SpanReader
from mellow.formats.otlp.from_json import spans_in_json

TRACE = "00112233445566778899aabbccddeeff"
START = 1_700_000_000_000_000_000


def any_value(value):
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": list(map(any_value, value))}}
        case dict():
            return {"kvlistValue": {"values": pairs(value)}}
    return {} if value is None else {"stringValue": value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def span(attributes=None, events=(), **fields):
    """Each event is a name and its attributes, and happens a millisecond after the start."""
    return {
        "traceId": TRACE,
        "spanId": os.urandom(8).hex(),
        "name": "step",
        "startTimeUnixNano": str(START),
        "endTimeUnixNano": str(START + 5_000_000),
        "attributes": pairs(attributes or {}),
        "events": [
            {"name": name, "timeUnixNano": str(START + 10**6), "attributes": pairs(own)}
            for name, own in events
        ],
    } | fields


def export_of(*spans, resource=None):
    group = {"resource": {"attributes": pairs(resource or {})}, "scopeSpans": [{"spans": spans}]}
    return json.dumps({"resourceSpans": [group]}).encode()


def entry_of(one, **options):
    reader = SpanReader(Masker(b"key", {}))
    [arrival] = spans_in_json(export_of(one, **options))
    entry = reader.entry(arrival)
    assert entry, reader.notes()
    return entry
