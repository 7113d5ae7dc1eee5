"""The record of a WebSocket's messages: the body of its 101, with one event for each message.

event: client
data: {"subscribe": "prices"}

event: server closed
data: 1000 bye
"""

from collections import Counter, defaultdict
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
        self._texts: dict[Side, list[str]] = defaultdict(list)
        self._sizes: Counter[Side] = Counter()
        """For each side, how much of its unfinished message has come so far."""

    def message(self, side: Side, part: str | bytes, *, is_last: bool = True) -> bytes:
        """A message's event. It is empty before the last part, and once the limit is passed."""
        if self._room < 0:
            return b""
        self._sizes[side] += len(part)
        if isinstance(part, str):
            if self._sizes[side] > self._room:
                return self._leave_out_the_rest()
            self._texts[side].append(part)
        if not is_last:
            return b""
        size = self._sizes.pop(side)
        text = "".join(self._texts.pop(side, ()))
        if isinstance(part, bytes):
            event = server_sent_event(f"{side} {_BINARY}", format_size(size))
        elif "\r" in text:  # An event cannot hold one.
            event = server_sent_event(f"{side} {_QUOTED}", jsontext.dumps(text))
        else:
            event = server_sent_event(side, text)
        self._room -= len(event)
        return self._leave_out_the_rest() if self._room < 0 else event

    def _leave_out_the_rest(self) -> bytes:
        self._room = -1
        self._texts.clear()
        return server_sent_event(_LEFT_OUT, f"All after {format_size(TRANSCRIPT_LIMIT)}.")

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
