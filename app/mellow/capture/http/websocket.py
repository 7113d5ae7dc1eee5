"""One end of an open WebSocket, as whole messages. wsproto reads and writes the frames."""

import asyncio
import base64
import hashlib
from contextlib import suppress
from typing import Self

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
_LONGEST_MESSAGE = 256 * 2**20
_CLOSING_SECONDS = 1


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
        self._fragments: list[bytes] = []
        self._size = 0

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
        while self.close_code is None:
            for event in self._frames.events():
                message = self._handle(event)
                if message is not None or self.close_code is not None:
                    return message
            data = b""
            with suppress(OSError):
                data = await self._pair.reader.read(_READ_BYTES)
            self._frames.receive_data(data or None)
        return None

    def send(self, message: Message) -> None:
        """Send a message, unless the socket has closed."""
        if isinstance(message, str):
            self._send(events.TextMessage(message))
        else:
            self._send(events.BytesMessage(message))

    async def drain(self) -> None:
        with suppress(OSError):
            await self._pair.writer.drain()

    def close(self, code: int | None, reason: str = "") -> None:
        """Begin to close. With None or `DROPPED`, hang up without a close frame."""
        if code is None or code == DROPPED:
            self.hang_up()
        else:
            self._send(events.CloseConnection(code, reason))

    def hang_up(self) -> None:
        self._pair.writer.close()

    async def wait_closed(self) -> None:
        """Give the other end a moment to close. To hang up first could lose what it has to read."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                while await self.receive() is not None:
                    pass

    def _handle(self, event: events.Event) -> Message | None:
        """Act on an event, and return the message that it completes, if any."""
        if isinstance(event, events.Message):
            return self._add_fragment(event.data, is_last=event.message_finished)
        if isinstance(event, events.Ping):
            self._send(event.response())
            if self.pings_go_to:
                self.pings_go_to._send(event)
        elif isinstance(event, events.CloseConnection):
            self._closed(event)
        return None

    def _add_fragment(self, data: str | bytes | bytearray, *, is_last: bool) -> Message | None:
        self._fragments.append(data.encode() if isinstance(data, str) else bytes(data))
        self._size += len(data)
        if self._size > _LONGEST_MESSAGE:
            self._closed(events.CloseConnection(CloseReason.MESSAGE_TOO_BIG))
            return None
        if not is_last:
            return None
        whole = b"".join(self._fragments)
        self._fragments = []
        self._size = 0
        return whole.decode() if isinstance(data, str) else whole

    def _closed(self, event: events.CloseConnection) -> None:
        self.close_code = event.code
        self.close_reason = event.reason or ""
        if self._frames.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            self._write(self._frames.send(event.response()))

    def _send(self, event: events.Event) -> None:
        if self.is_open:
            self._write(self._frames.send(event))

    def _write(self, data: bytes) -> None:
        with suppress(RuntimeError):  # uvloop raises it on a closed socket.
            self._pair.writer.write(data)
