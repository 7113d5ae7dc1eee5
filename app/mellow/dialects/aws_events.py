"""AWS's binary event stream, in which Bedrock streams its answers.

A message is its two lengths and their checksum, typed headers, a payload, and a checksum of all
that. Bedrock's payloads are JSON, and InvokeModel's hold the model's own JSON again in base64.
"""

import base64
import struct
import zlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping, string
from mellow.base.text import as_text

MEDIA_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_STRING = 7
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""The size of a header's value, by its type. Values of the other types start with their size."""


class AwsMessage(NamedTuple):
    """One message of a stream."""

    raw: bytes
    header_bytes: bytes
    headers: dict[str, str]
    """Those whose values are strings."""
    payload: bytes

    @property
    def name(self) -> str:
        """The type of the event or of the error."""
        keys = (":event-type", ":exception-type", ":error-code")
        return next((self.headers[key] for key in keys if key in self.headers), "")

    @property
    def is_error(self) -> bool:
        return self.headers.get(":message-type") in ("exception", "error")

    @property
    def content(self) -> bytes:
        """What it says: the payload, without any base64 around it."""
        if ":error-message" in self.headers:
            return self.headers[":error-message"].encode()
        inner = self._inner()
        return self.payload if inner is None else inner

    def with_content(self, content: bytes) -> bytes:
        """The bytes of this message with other content, and with checksums that fit it."""
        if content == self.content:
            return self.raw
        if ":error-message" in self.headers:
            headers = self.headers | {":error-message": as_text(content)}
            return _message(_header_bytes(headers), self.payload)
        if self._inner() is not None:
            content = _in_base64(content, jsontext.loads(self.payload))
        return _message(self.header_bytes, content)

    def as_json(self) -> bytes:
        """The event as one JSON object: the model's own, or the payload under the event's name."""
        if self.is_error:
            reason = string(mapping(jsontext.parse(self.payload)).get("message"))
            error = {"type": self.name, "message": reason or as_text(self.content)}
            return jsontext.dumps({"error": error}).encode()
        inner = self._inner()
        if inner is not None:
            return inner
        return b"{%s:%s}" % (jsontext.dumps(self.name).encode(), self.payload or b"{}")

    def _inner(self) -> bytes | None:
        if self.headers.get(":event-type") != "chunk":
            return None
        try:
            return base64.b64decode(mapping(jsontext.parse(self.payload))["bytes"], validate=True)
        except (KeyError, TypeError, ValueError):
            return None


def starts_with_message(data: bytes | bytearray, at: int = 0) -> bool:
    """Whether a message starts here. The checksum of its lengths tells, whatever the label says."""
    if len(data) - at < _PRELUDE.size or data[at]:  # No message is 16 MB long.
        return False
    length, header_length, checksum = _PRELUDE.unpack_from(data, at)
    if length < _PRELUDE.size + header_length + _CHECKSUM_BYTES:
        return False
    return bool(zlib.crc32(data[at : at + 8]) == checksum)


def split_messages(data: bytes | bytearray) -> tuple[list[AwsMessage], int]:
    """The whole messages at the start of the data, and where they end."""
    messages = []
    at = 0
    while starts_with_message(data, at):
        length, header_length, _ = _PRELUDE.unpack_from(data, at)
        if at + length > len(data):
            break
        raw = bytes(data[at : at + length])
        payload_start = _PRELUDE.size + header_length
        header_bytes = raw[_PRELUDE.size : payload_start]
        payload = raw[payload_start:-_CHECKSUM_BYTES]
        messages.append(AwsMessage(raw, header_bytes, _read_headers(header_bytes), payload))
        at += length
    return messages, at


def readable(body: bytes) -> bytes:
    """An event stream as JSON lines. Any other body is returned as it is."""
    if not starts_with_message(body):
        return body
    messages, _ = split_messages(body)
    return b"".join([message.as_json() + b"\n" for message in messages])


def rewritten(body: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """A body with its text changed, as by masking. An event stream stays a valid one.

    `change` gets the contents of a stream's messages together, one on each line.
    """
    if not starts_with_message(body):
        return change(body)
    messages, end = split_messages(body)
    contents = [message.content for message in messages]
    changed = change(b"\n".join(contents)).split(b"\n")
    if len(changed) != len(contents) or any(b"\n" in content for content in contents):
        changed = [change(content) for content in contents]
    stream = b"".join(map(AwsMessage.with_content, messages, changed))
    # Half a message is of no use to a client, and may hold a secret in base64.
    if end == len(body) or starts_with_message(body, end):
        return stream
    return stream + change(body[end:])


def write_events(events: Iterable[Json]) -> bytes:
    """A stream of Converse's events. Each is an object with one key, its name."""
    return b"".join(
        _event(name, jsontext.dumps(payload).encode())
        for event in events
        for name, payload in event.items()
    )


def write_chunks(events: Iterable[Json]) -> bytes:
    """A stream of InvokeModel's chunks, each with one event of the model's own."""
    payloads = (_in_base64(jsontext.dumps(event).encode(), {}) for event in events)
    return b"".join([_event("chunk", payload) for payload in payloads])


def _in_base64(content: bytes, chunk: Json) -> bytes:
    return jsontext.dumps(chunk | {"bytes": base64.b64encode(content).decode()}).encode()


def _event(name: str, payload: bytes) -> bytes:
    headers = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    return _message(_header_bytes(headers), payload)


def _message(header_bytes: bytes, payload: bytes) -> bytes:
    length = _PRELUDE.size + len(header_bytes) + len(payload) + _CHECKSUM_BYTES
    lengths = struct.pack(">II", length, len(header_bytes))
    data = lengths + zlib.crc32(lengths).to_bytes(_CHECKSUM_BYTES) + header_bytes + payload
    return data + zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)


def _header_bytes(headers: dict[str, str]) -> bytes:
    data = b""
    for name, text in headers.items():
        key = name.encode()
        value = text.encode()
        data += bytes([len(key)]) + key + struct.pack(">BH", _STRING, len(value)) + value
    return data


def _read_headers(data: bytes) -> dict[str, str]:
    headers = {}
    at = 0
    while at < len(data):
        name_end = at + 1 + data[at]
        if name_end >= len(data):
            break
        name = data[at + 1 : name_end]
        kind = data[name_end]
        at = name_end + 1
        if kind in _FIXED_SIZES:
            at += _FIXED_SIZES[kind]
            continue
        value_end = at + 2 + int.from_bytes(data[at : at + 2])
        if kind == _STRING:
            headers[as_text(name)] = as_text(data[at + 2 : value_end])
        at = value_end
    return headers
