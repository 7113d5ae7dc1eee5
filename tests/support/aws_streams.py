"""Writes AWS's binary event stream, apart from the code that reads it."""

import base64
import json
import struct
import zlib

AWS_EVENTS = "application/vnd.amazon.eventstream"


def string_header(name, value):
    return (
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
    )


def message(payload, headers, more_headers=b""):
    head = more_headers + b"".join(string_header(*pair) for pair in headers.items())
    data = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    data += struct.pack(">I", zlib.crc32(data)) + head + payload
    return data + struct.pack(">I", zlib.crc32(data))


def aws_event(name, fields):
    return message(json.dumps(fields).encode(), {":event-type": name, ":message-type": "event"})


def aws_exception(name, reason):
    headers = {":exception-type": name, ":message-type": "exception"}
    return message(json.dumps({"message": reason}).encode(), headers)


def converse_stream(events):
    """Each event is an object with one key, its name."""
    return b"".join(aws_event(*pair) for event in events for pair in event.items())


def invoke_stream(events):
    encoded = (base64.b64encode(json.dumps(event).encode()).decode() for event in events)
    return b"".join(aws_event("chunk", {"bytes": text}) for text in encoded)


def converse_text(*fragments):
    """The events of an answer that is only text."""
    deltas = [{"contentBlockIndex": 0, "delta": {"text": text}} for text in fragments]
    return [
        *({"contentBlockDelta": delta} for delta in deltas),
        {"messageStop": {"stopReason": "end_turn"}},
        {"metadata": {"usage": {"inputTokens": 12, "outputTokens": 5}}},
    ]
