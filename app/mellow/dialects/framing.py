"""Splits a streamed body into events. It works on bytes, since a chunk may end mid-character."""

import re
from typing import NamedTuple, Protocol

from mellow.dialects import aws_events

_CR = ord("\r")  # Looking for a number is five times as quick as looking for a byte string.
_OUTSIDE_STRING = re.compile(rb'[{}"]')
_INSIDE_STRING = re.compile(rb'["\\]')
_EVENT_STREAM = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:(?:(?:event|id|retry)?:[^\r\n]*)?[\r\n])*+data: ?[{\[]"
)
_LINE_BREAK = re.compile(r"\r\n?|\n")
_JSON = re.compile(rb"\s*[{\[]")


class Frame(NamedTuple):
    """One event of a stream. JSON lines have no names."""

    name: str
    data: bytes


class Framer(Protocol):
    """Splits one body into events as its chunks arrive."""

    def feed(self, chunk: bytes) -> list[Frame]:
        """The events that this chunk completes."""

    def close(self) -> list[Frame]:
        """The last event, if the stream ended without closing it."""


class _Lines:
    """Splits at CR, LF and CRLF, and nowhere else."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._after_cr = False
        self._is_first = True

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if _CR in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines and self._unfinished:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
        if lines and self._is_first:
            lines[0] = lines[0].removeprefix(b"\xef\xbb\xbf")
            self._is_first = False
        if rest:
            self._unfinished.append(rest)
        return lines


class ServerSentEvents:
    """The framer for text/event-stream."""

    def __init__(self) -> None:
        self._lines = _Lines()
        self._name = ""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Frame]:
        frames = []
        for line in self._lines.feed(chunk):
            if not line:
                if self._data:
                    frames.append(Frame(self._name, b"\n".join(self._data)))
                self._name = ""
                self._data = []
                continue
            field, _, value = line.partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
            elif field == b"event":
                self._name = value.strip().decode("utf-8", "replace")
        return frames

    def close(self) -> list[Frame]:
        return self.feed(b"\n\n\n")


def server_sent_event(name: str, data: str) -> bytes:
    """One event of a text/event-stream. Each line break in `data` reads back as LF."""
    lines = [f"data: {line}\n" for line in _LINE_BREAK.split(data)]
    if name:
        lines.insert(0, f"event: {name}\n")
    return "".join([*lines, "\n"]).encode("utf-8", "backslashreplace")


class JsonLines:
    """The framer for one JSON document on each line."""

    def __init__(self) -> None:
        self._lines = _Lines()

    def feed(self, chunk: bytes) -> list[Frame]:
        return [Frame("", line) for line in self._lines.feed(chunk) if line.strip()]

    def close(self) -> list[Frame]:
        return self.feed(b"\n")


class JsonArray:
    """The framer for the objects of a JSON array. Any other document has no events."""

    def __init__(self) -> None:
        self.is_array: bool | None = None
        """None until the first character is in."""
        self._buffer = bytearray()
        self._at = 0
        self._depth = 0
        self._in_string = False

    def feed(self, chunk: bytes) -> list[Frame]:
        if self.is_array is None and chunk.strip():
            self.is_array = chunk.lstrip().startswith(b"[")
        if not self.is_array:
            return []
        self._buffer += chunk
        frames = []
        while brace := self._next_brace():
            if brace == b"{" and not self._depth:
                self._take(self._at - 1)
            self._depth += 1 if brace == b"{" else -1
            if not self._depth:
                frames.append(Frame("", self._take(self._at)))
        return frames

    def _next_brace(self) -> bytes | None:
        """Moves past the next brace outside a string, and returns it. None if none has come."""
        buffer = self._buffer
        while True:
            pattern = _INSIDE_STRING if self._in_string else _OUTSIDE_STRING
            found = pattern.search(buffer, self._at)
            if not found:
                self._at = max(self._at, len(buffer))
                return None
            mark = found[0]
            self._at = found.end()
            if mark == b"\\":
                self._at += 1
            elif mark == b'"':
                self._in_string = not self._in_string
            else:
                return mark

    def _take(self, length: int) -> bytes:
        taken = bytes(self._buffer[:length])
        del self._buffer[:length]
        self._at -= length
        return taken


class AwsEvents:
    """The framer for AWS's binary event stream. Each event's data is JSON."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[Frame]:
        self._buffer += chunk
        messages, end = aws_events.split_messages(self._buffer)
        del self._buffer[:end]
        return [Frame(message.name, message.as_json()) for message in messages]

    def close(self) -> list[Frame]:
        return []


def shows_framing(start: bytes) -> bool:
    """Whether enough of a body has come to tell an event stream from JSON."""
    if _JSON.match(start) or _EVENT_STREAM.match(start):
        return True
    return aws_events.starts_with_message(start)


def framer_for(content_type: str, start: bytes = b"") -> Framer | None:
    """The framer for a body, or None if it is not a stream.

    The body's `start` outranks a wrong content type.
    """
    if _EVENT_STREAM.match(start):
        return ServerSentEvents()
    if start.startswith(b"\0") and aws_events.starts_with_message(start):
        return AwsEvents()
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type == "text/event-stream":
        return None if _JSON.match(start) else ServerSentEvents()
    if media_type.endswith(("ndjson", "jsonl", "jsonlines", "stream+json")):
        return JsonLines()
    if media_type == aws_events.MEDIA_TYPE and not _JSON.match(start):
        return AwsEvents()
    return None
