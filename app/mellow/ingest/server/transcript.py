"""The record of a WebSocket's messages: the body of its 101, with one event for each message.

event: client
data: {"subscribe": "prices"}

event: server closed
data: 1000 bye
"""

from typing import Literal, NamedTuple

from mellow.base import jsontext
from mellow.base.records import Payload, header
from mellow.base.text import as_text, one_line
from mellow.base.units import format_size
from mellow.dialects.framing import Frame, ServerSentEvents, server_sent_event

TRANSCRIPT_LIMIT = 8 * 2**20
CONTENT_TYPE = ("Content-Type", "text/event-stream")
OTHER_MESSAGE = "SEND"
"""The method in the record of a message on a Responses socket that starts no turn."""

Side = Literal["client", "server"]

_BINARY = "binary"
_QUOTED = "quoted"
_CLOSED = "closed"
_LEFT_OUT = "left out"


class OtherMessage(Exception):
    """In a replay, the client has sent a message that the transcript does not have there."""

    def __init__(self, number: int) -> None:
        super().__init__(f"The program's message {number} on this WebSocket")


class Transcript:
    """Writes the events of one socket, up to a limit."""

    def __init__(self) -> None:
        self._room = TRANSCRIPT_LIMIT

    def message(self, side: Side, message: str | bytes) -> bytes:
        """A message's event. It is empty once the limit has been passed."""
        if self._room < 0:
            return b""
        if isinstance(message, bytes):
            event = server_sent_event(f"{side} {_BINARY}", format_size(len(message)))
        elif "\r" in message:  # An event cannot hold one.
            event = server_sent_event(f"{side} {_QUOTED}", jsontext.dumps(message))
        else:
            event = server_sent_event(side, message)
        self._room -= len(event)
        if self._room < 0:
            return server_sent_event(_LEFT_OUT, f"All after {format_size(TRANSCRIPT_LIMIT)}.")
        return event

    def close(self, side: Side, code: int | None, reason: str) -> bytes:
        return server_sent_event(f"{side} {_CLOSED}", one_line(f"{code:d} {reason}"))


class Line(NamedTuple):
    """One event of a transcript, read back."""

    side: str
    text: str
    """The message, or the reason for closing."""
    close_code: int | None = None

    @classmethod
    def of(cls, frame: Frame) -> "Line":
        side, _, form = frame.name.partition(" ")
        text = as_text(frame.data)
        if form == _QUOTED:
            return cls(side, jsontext.string(jsontext.parse(text)))
        if form == _CLOSED:
            code, _, reason = text.partition(" ")
            return cls(side, reason, int(code) if code.isdecimal() else 1000)
        return cls(side, text)


def why_incomplete(response: Payload) -> str | None:
    """What the transcript in a 101 lacks, or None if it has every message."""
    if header(response.headers, "content-type") != CONTENT_TYPE[1]:
        return "the messages of its WebSocket were not recorded"
    for frame in ServerSentEvents().feed(response.body):
        if frame.name == _LEFT_OUT:
            return f"its WebSocket carried more than {format_size(TRANSCRIPT_LIMIT)} of text"
        if frame.name.endswith(_BINARY):
            return "its WebSocket carried binary messages, which are not kept"
    return None
