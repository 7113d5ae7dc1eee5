"""One HTTP/2 connection and its streams, for either end. h2 reads and writes the frames."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self, cast

from h2 import events
from h2.config import H2Configuration
from h2.connection import ConnectionInputs, H2Connection, H2ConnectionStateMachine
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes

from mellow.base.records import Headers
from mellow.capture.http.response_parser import Dropped, NotHttp
from mellow.capture.http.rules import decode_headers

_STREAM_WINDOW = 2**20
_CONNECTION_WINDOW = 2**30
"""Far more than a stream's, so that one which nobody reads does not stall the others."""
_MAX_UNSENT_BYTES = 64 * 2**10
_MOST_STREAMS = 1000


class Stream:
    """One request and its response. Iterating over it gives the other end's body in chunks."""

    def __init__(self, connection: "Http2Connection", stream_id: int) -> None:
        self.id = stream_id
        self.headers: Headers = ()
        """The other end's, with its pseudo-headers."""
        self.trailers: list[tuple[str, str]] = []
        self.has_ended = False
        """Whether the other end has sent all of its body."""
        self.error: Exception | None = None
        """Set once nothing more can be sent."""
        self.on_error: Callable[[], object] | None = None
        self._connection = connection
        self._frames = connection.frames
        self._received: deque[tuple[bytes, int]] = deque()
        self._unsent = bytearray()
        self._ending: Headers | None = None
        """The trailers to send, from the call of `end` until the body has gone out."""
        self._changed = asyncio.Event()

    async def wait_for_headers(self) -> Headers:
        while not self.headers:
            await self._wait()
        return self.headers

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        while not self._received:
            if self.has_ended:
                raise StopAsyncIteration
            await self._wait()
        data, size = self._received.popleft()
        self._connection.acknowledge(size, self.id)
        return data

    def send_headers(self, headers: Headers, *, is_last: bool = False) -> None:
        """Raises ValueError if HTTP/2 does not allow one of them."""
        if self.error:
            return
        encoded = [
            (name.encode("latin-1"), value.encode("utf-8", "surrogateescape"))
            for name, value in headers
        ]
        try:
            self._frames.send_headers(self.id, encoded, end_stream=is_last)
        except ProtocolError:
            raise ValueError("HTTP/2 does not allow these headers") from None
        self._connection.flush()

    def send(self, data: bytes) -> bool:
        """Sends part of the body. Returns False if the other end is behind: await `drain` then."""
        self._unsent += data
        self.send_what_fits()
        return len(self._unsent) <= _MAX_UNSENT_BYTES

    def end(self, trailers: Headers = ()) -> None:
        """Ends the body, once all of it has gone out."""
        self._ending = trailers
        self.send_what_fits()

    async def drain(self) -> None:
        while self._unsent and not self.error:
            await self._wait()

    def close(self, code: ErrorCodes = ErrorCodes.CANCEL) -> None:
        """Forgets the stream, and resets it unless both ends have finished."""
        self.on_error = None
        if not self._connection.streams.pop(self.id, None):
            return
        with suppress(ProtocolError):
            self._frames.reset_stream(self.id, code)
        self._connection.acknowledge(sum(size for _, size in self._received), self.id)
        self._received.clear()
        self.fail(Dropped())

    def send_what_fits(self) -> None:
        """Sends as much of the waiting body as the other end has room for."""
        if self.error:
            self._unsent.clear()
            return
        frames = self._frames
        try:
            while self._unsent and self._connection.is_writable:
                size = min(
                    frames.local_flow_control_window(self.id), frames.max_outbound_frame_size
                )
                if size <= 0:
                    break
                frames.send_data(self.id, bytes(self._unsent[:size]))
                del self._unsent[:size]
            if self._ending is not None and not self._unsent:
                trailers = self._ending
                self._ending = None
                if trailers:
                    self.send_headers(trailers, is_last=True)
                else:
                    frames.end_stream(self.id)
        except (ProtocolError, ValueError):
            self.fail(Dropped())
        self._connection.flush()
        self._changed.set()

    def handle(self, event: events.Event) -> None:
        if isinstance(event, events.RequestReceived | events.ResponseReceived):
            self.headers = decode_headers(event.headers)
        elif isinstance(event, events.TrailersReceived):
            self.trailers += decode_headers(event.headers)
        elif isinstance(event, events.DataReceived):
            self._received.append((event.data, event.flow_controlled_length))
        elif isinstance(event, events.StreamEnded):
            self.has_ended = True
        elif isinstance(event, events.StreamReset):
            self.fail(Dropped())
        self._changed.set()

    def fail(self, error: Exception) -> None:
        if self.error:
            return
        self.error = error
        self._changed.set()
        if self.on_error:
            self.on_error()

    async def _wait(self) -> None:
        if self.error:
            raise self.error
        self._changed.clear()
        await self._changed.wait()


class Http2Connection(asyncio.Protocol):
    """A connection to a server, or with `on_request` one from a client."""

    def __init__(self, on_request: Callable[[Stream], None] | None = None) -> None:
        self.frames = _Frames(H2Configuration(client_side=on_request is None))
        self.streams: dict[int, Stream] = {}
        self.is_writable = True
        self.on_lost: Callable[[], object] | None = None
        self._on_request = on_request
        self._transport: asyncio.Transport | None = None
        self._is_going_away = False
        # Prepared now: after TLS, the server's first frames may come before `connection_made`.
        self.frames.initiate_connection()
        self.frames.update_settings(
            {
                SettingCodes.ENABLE_PUSH: 0,
                SettingCodes.INITIAL_WINDOW_SIZE: _STREAM_WINDOW,
                SettingCodes.MAX_CONCURRENT_STREAMS: _MOST_STREAMS,
            }
        )
        self.frames.increment_flow_control_window(_CONNECTION_WINDOW)

    @property
    def has_room(self) -> bool:
        """Whether the server takes another request on this connection."""
        if self._is_going_away or not self._transport or self._transport.is_closing():
            return False
        return len(self.streams) < self.frames.remote_settings.max_concurrent_streams

    def start_request(self, headers: Headers, *, has_body: bool) -> Stream:
        stream = Stream(self, self.frames.get_next_available_stream_id())
        stream.send_headers(headers, is_last=not has_body)
        self.streams[stream.id] = stream
        return stream

    def acknowledge(self, size: int, stream_id: int) -> None:
        """Tells the other end that there is room for more."""
        with suppress(ProtocolError):
            self.frames.acknowledge_received_data(size, stream_id)
        self.flush()

    def flush(self) -> None:
        if self._transport and not self._transport.is_closing():
            data = self.frames.data_to_send()
            if data:
                self._transport.write(data)

    def close(self) -> None:
        if self._transport:
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.flush()

    def data_received(self, data: bytes) -> None:
        try:
            received = self.frames.receive_data(data)
        except ProtocolError:
            self.flush()
            self.close()
            self._fail(NotHttp())
            return
        for event in received:
            self._handle(event)
        self.flush()

    def connection_lost(self, error: Exception | None) -> None:
        self._is_going_away = True
        self._fail(Dropped())
        if self.on_lost:
            self.on_lost()

    def pause_writing(self) -> None:
        self.is_writable = False

    def resume_writing(self) -> None:
        self.is_writable = True
        self._send_waiting()

    def _handle(self, event: events.Event) -> None:
        if isinstance(event, events.WindowUpdated | events.RemoteSettingsChanged):
            self._send_waiting()
        elif isinstance(event, events.ConnectionTerminated):
            self._is_going_away = True
            if not self._on_request:
                self._fail(Dropped(), after=event.last_stream_id or 0)
        elif isinstance(event, events.RequestReceived) and self._on_request:
            opened = self.streams[event.stream_id] = Stream(self, event.stream_id)
            opened.handle(event)
            self._on_request(opened)
        elif stream := self.streams.get(getattr(event, "stream_id", 0)):
            stream.handle(event)

    def _send_waiting(self) -> None:
        for stream in list(self.streams.values()):
            stream.send_what_fits()

    def _fail(self, error: Exception, after: int = 0) -> None:
        for stream in list(self.streams.values()):
            if stream.id > after:
                stream.fail(error)


class _Frames(H2Connection):
    """Lets open streams finish after a GOAWAY, as RFC 9113 does. h2 would end them all.

    The AWS SDK sends one as soon as the head of its response has arrived.
    """

    def __init__(self, config: H2Configuration) -> None:
        super().__init__(config)
        self.state_machine = _StaysOpen()

    def clear_outbound_data_buffer(self) -> None:
        """h2 calls this only on a GOAWAY."""


class _StaysOpen(H2ConnectionStateMachine):
    def process_input(self, input_: ConnectionInputs) -> list[events.Event]:
        if input_ is ConnectionInputs.RECV_GOAWAY:
            return []
        return super().process_input(input_)
