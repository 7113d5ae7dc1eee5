"""One end of an open WebSocket. wsproto reads and writes the frames."""

import asyncio
import base64
import hashlib
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple, Self

from wsproto import events
from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.extensions import Extension, PerMessageDeflate
from wsproto.frame_protocol import CloseReason
from wsproto.utilities import ACCEPT_GUID

from mellow.capture.http.transport import StreamPair

Message = str | bytes

DEFLATE = PerMessageDeflate.name
DROPPED = CloseReason.ABNORMAL_CLOSURE
"""The close code of a connection that ended without a close frame."""

_READ_BYTES = 2**16
_PART_BYTES = 256 * 2**10
_LONGEST_SENT_AT_ONCE = 2**20
_LONGEST_MESSAGE = 256 * 2**20
_TURN_SECONDS = 0.001
_CLOSING_SECONDS = 1


class Part(NamedTuple):
    """A message, or a stretch of a long one."""

    data: Message
    is_last: bool


def accept_value(key: str) -> str:
    """The Sec-WebSocket-Accept that answers a Sec-WebSocket-Key."""
    given = key.encode("utf-8", "surrogateescape")
    digest = hashlib.sha1(given + ACCEPT_GUID, usedforsecurity=False).digest()
    return base64.b64encode(digest).decode()


class WebSocket:
    """Sends and receives messages. It answers pings and a close itself, while it is read."""

    def __init__(self, pair: StreamPair, frames: Connection) -> None:
        self.close_code: int | None = None
        """Set once the other end has closed."""
        self.close_reason = ""
        self.pings_go_to: WebSocket | None = None
        """A socket that is pinged whenever this one is, to keep the far end from timing out."""
        self._pair = pair
        self._frames = frames
        self._fragments: list[Message] = []
        self._size = 0
        self._turn_ends = 0.0
        self._unsent: deque[Iterable[events.Event]] = deque()
        self._sending: asyncio.Task[None] | None = None

    @classmethod
    def to_client(cls, pair: StreamPair) -> Self:
        return cls(pair, Connection(ConnectionType.SERVER))

    @classmethod
    def to_server(cls, pair: StreamPair, accepted_extensions: str) -> Self:
        extensions: list[Extension] = []
        if DEFLATE in accepted_extensions:
            deflate = PerMessageDeflate()
            deflate.finalize(accepted_extensions.replace('"', ""))
            extensions.append(deflate)
        return cls(pair, Connection(ConnectionType.CLIENT, extensions))

    @property
    def is_open(self) -> bool:
        return self._frames.state is ConnectionState.OPEN

    async def receive(self) -> Message | None:
        """The next message, or None once the other end has closed."""
        parts = []
        size = 0
        while part := await self.receive_part():
            parts.append(part.data)
            size += len(part.data)
            if size > _LONGEST_MESSAGE:
                self._closed(events.CloseConnection(CloseReason.MESSAGE_TOO_BIG))
            elif part.is_last:
                return _joined(parts)
        return None

    async def receive_part(self) -> Part | None:
        """The next message, or a part of it if it is long. None once the other end has closed."""
        while self.close_code is None:
            # Reading what is buffered never waits, so a flood would keep the event loop.
            if perf_counter() > self._turn_ends:
                await asyncio.sleep(0)
                self._turn_ends = perf_counter() + _TURN_SECONDS
            for event in self._frames.events():
                part = self._handle(event)
                if part or self.close_code is not None:
                    return part
            data = b""
            with suppress(OSError):
                data = await self._pair.reader.read(_READ_BYTES)
            self._frames.receive_data(data or None)
        return None

    def send(self, message: Message, *, is_last: bool = True) -> None:
        """Send a message or a part of one, unless the socket has closed."""
        if len(message) <= _LONGEST_SENT_AT_ONCE:
            self._send_in_turn(_event_of(message, is_last))
            return
        # Masking and encrypting all of it at once would stall the event loop.
        starts = range(0, len(message), _PART_BYTES)
        self._unsent.append(
            _event_of(message[at : at + _PART_BYTES], is_last and at == starts[-1]) for at in starts
        )
        if not self._sending:
            self._sending = asyncio.create_task(self._send_unsent())

    async def drain(self) -> None:
        if self._sending:
            await asyncio.wait([self._sending])
        with suppress(OSError):
            await self._pair.writer.drain()

    def close(self, code: int | None, reason: str = "") -> None:
        """Begin to close. With None or `DROPPED`, hang up without a close frame."""
        if code is None or code == DROPPED:
            self.hang_up()
        else:
            self._send_in_turn(events.CloseConnection(code, reason))

    def hang_up(self) -> None:
        if self._sending:
            self._sending.cancel()
        self._pair.writer.close()

    async def wait_closed(self) -> None:
        """Give the other end a moment to close. To hang up first could lose what it has to read."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                while await self.receive() is not None:
                    pass

    def _handle(self, event: events.Event) -> Part | None:
        """Act on an event, and return the part that it completes, if any."""
        if isinstance(event, events.Message):
            return self._add_fragment(event.data, is_last=event.message_finished)
        if isinstance(event, events.Ping):
            self._send(event.response())
            if self.pings_go_to:
                self.pings_go_to._send(event)
        elif isinstance(event, events.CloseConnection):
            self._closed(event)
        return None

    def _add_fragment(self, data: str | bytes | bytearray, *, is_last: bool) -> Part | None:
        self._fragments.append(data if isinstance(data, str) else bytes(data))
        self._size += len(data)
        if not is_last and self._size < _PART_BYTES:
            return None
        part = Part(_joined(self._fragments), is_last)
        self._fragments = []
        self._size = 0
        return part

    def _closed(self, event: events.CloseConnection) -> None:
        self.close_code = event.code
        self.close_reason = event.reason or ""
        if self._frames.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            self._write(self._frames.send(event.response()))

    def _send_in_turn(self, event: events.Event) -> None:
        """Send now, or after the long message that is going out."""
        if self._sending:
            self._unsent.append([event])
        else:
            self._send(event)

    async def _send_unsent(self) -> None:
        with suppress(OSError):
            while self._unsent:
                for event in self._unsent.popleft():
                    self._send(event)
                    await self._pair.writer.drain()
                    await asyncio.sleep(0)
        self._sending = None

    def _send(self, event: events.Event) -> None:
        if self.is_open:
            self._write(self._frames.send(event))

    def _write(self, data: bytes) -> None:
        with suppress(RuntimeError):  # uvloop raises it on a closed socket.
            self._pair.writer.write(data)


def _event_of(data: Message, is_last: bool) -> events.Event:
    if isinstance(data, str):
        return events.TextMessage(data, message_finished=is_last)
    return events.BytesMessage(data, message_finished=is_last)


def _joined(parts: list[Any]) -> Message:
    return "".join(parts) if isinstance(parts[0], str) else b"".join(parts)
