"""Serves Responses over a WebSocket. Each turn goes to the same handler as a streamed POST.

`ResponsesSocket` reads the client's messages, a `_Turn` makes a request of one and messages of its
response, and a `_Server` shares a socket to a provider among the turns that go live.
"""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from aiohttp import web

from mellow.base import jsontext
from mellow.base.addresses import Origin
from mellow.base.jsontext import Json, mapping, string
from mellow.base.records import Headers, header, new_id
from mellow.base.text import as_text, one_line
from mellow.capture.exchange import Request
from mellow.capture.http.rules import end_to_end
from mellow.capture.http.transport import Response
from mellow.capture.http.websocket import DROPPED, Message, WebSocket
from mellow.capture.worker import LARGE_BODY, Worker
from mellow.dialects import responses_socket as protocol
from mellow.dialects.framing import ServerSentEvents, server_sent_event
from mellow.ingest.server.downstream import ClientStream, StreamHandler
from mellow.ingest.server.transcript import CONTENT_TYPE, OTHER_MESSAGE
from mellow.ingest.server.upstream import Pool, fetch_http1
from mellow.ingest.server.websocket import (
    GOING_AWAY,
    INTERNAL_ERROR,
    Handshake,
    RelayedSocket,
    open_socket,
)

T = TypeVar("T")

_LONGEST_IN_PLACE = 4 * LARGE_BODY
_ONLY_IN_HANDSHAKE = ("sec-websocket-key", "sec-websocket-version", "sec-websocket-extensions")
_ONLY_IN_TURN = ("content-type", "content-length", protocol.TURN_HEADER)
_JSON = ("Content-Type", "application/json")


def socket_for(incoming: web.BaseRequest, request: Request, worker: Worker) -> Handshake:
    """What serves the WebSocket that a request asks for."""
    if protocol.is_responses_url(request.url):
        return ResponsesSocket(incoming, request, worker)
    return RelayedSocket(incoming, request)


class _Event(NamedTuple):
    """A message from the server."""

    text: str
    fields: Json


_Events = asyncio.Queue[_Event | None]
"""One turn's events. None says that the socket has closed."""


class ResponsesSocket(Handshake):
    """One client's socket. The record of its handshake ends at once, and each turn has its own."""

    def __init__(self, incoming: web.BaseRequest, request: Request, worker: Worker) -> None:
        super().__init__(incoming, request)
        self._worker = worker
        self._last_body_size = 0
        self.history = protocol.SocketHistory()
        self._handler: StreamHandler | None = None
        self._servers: dict[object, _Server | None] = {}
        """By URL and headers. None for one that takes no WebSockets."""
        self._connecting = asyncio.Lock()
        self._lanes: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._jobs: set[asyncio.Task[None]] = set()
        self._readers: list[asyncio.Task[None]] = []

    async def serve(self, handler: StreamHandler) -> web.StreamResponse:
        self._handler = handler
        try:
            return await super().serve(handler)
        finally:
            await self._stop()

    @asynccontextmanager
    async def fetch(self, pool: Pool, origin: Origin, request: Request) -> AsyncIterator[Response]:
        async with open_socket(pool, origin, request) as (response, socket):
            if socket:
                self._servers[_destination(request)] = _Server(self, socket, response.headers)
                response = response._replace(chunks=_whole(b""))
            yield response

    def accept_without_server(self) -> bool:
        self.begin(101, ())
        return True

    async def server_for(self, pool: Pool, origin: Origin, request: Request) -> "_Server | None":
        """The socket that a turn goes out on. It is opened now if the handshake went elsewhere."""
        destination = _destination(request)
        async with self._connecting:
            if destination not in self._servers:
                own = [one for one in self.request.headers if one[0].lower() in _ONLY_IN_HANDSHAKE]
                headers = [*end_to_end(request.headers, *_ONLY_IN_TURN), *own]
                handshake = Request("GET", request.url, headers)
                async with open_socket(pool, origin, handshake) as (response, socket):
                    self._servers[destination] = None
                    if socket:
                        server = _Server(self, socket, response.headers)
                        self._servers[destination] = server
                        self._start_reading(server)
        return self._servers[destination]

    def pass_on(self, message: Message, lane: str) -> None:
        """Give the client a message that is in no turn, after those that came before it."""

        async def send() -> None:
            async with self._lanes[lane]:
                if self.client:
                    self.client.send(message)

        self._start_job(send())

    def start_unasked_turn(self, server: "_Server", created: Json, events: _Events) -> None:
        """Record a response that the server has started by itself."""

        async def run() -> None:
            lane = protocol.lane_of(created)
            async with self._lanes[lane]:
                turn = self.history.start_unasked(created)
                body = await self._body_of(turn)
                await self._answer(_UnaskedTurn(self, turn, body, lane, server, events))

        self._start_job(run())

    async def _after_handshake(self, client: WebSocket, handler: StreamHandler) -> None:
        for server in filter(None, self._servers.values()):
            self._start_reading(server)
        while (message := await client.receive()) is not None:
            fields = mapping(await self._without_stalling(jsontext.parse, message, len(message)))
            if protocol.starts_turn(fields):
                self._start_job(self._run_turn(message, fields))
                await asyncio.sleep(0)  # It goes out before the next message does.
            else:
                self.history.add_message(fields)
                await self._answer(_OtherMessage(self, message, protocol.lane_of(fields)))

    async def _run_turn(self, message: Message, fields: Json) -> None:
        lane = protocol.lane_of(fields)
        async with self._lanes[lane]:
            turn = self.history.start(fields)
            await self._answer(_Turn(self, turn, await self._body_of(turn, message), lane, message))

    async def _body_of(self, turn: protocol.SocketTurn, message: Message = "") -> bytes:
        size = len(message) + (self._last_body_size if turn.continues else 0)
        body = await self._without_stalling(protocol.post_body, turn.body, size)
        self._last_body_size = len(body)
        return body

    async def _without_stalling(self, work: Callable[[Any], T], value: object, size: int) -> T:
        """Does the work in the worker if the value is large. `size` is roughly its bytes."""
        if size > _LONGEST_IN_PLACE and (result := await self._worker.run(work, value)):
            return result
        return work(value)

    async def _answer(self, stream: "_Turn | _OtherMessage") -> None:
        assert self._handler
        try:
            stream.conclude(await self._handler(stream, stream.request))
        except Exception:
            self.abort()  # Or the client would wait for ever.
            raise

    def request_for(self, method: str, body: bytes, *headers: tuple[str, str]) -> Request:
        """A request to the socket's URL, with the headers of its handshake."""
        shared = end_to_end(self.request.headers, *_ONLY_IN_HANDSHAKE, *_ONLY_IN_TURN)
        return Request(method, self.request.url, [*shared, *headers], body)

    def _start_job(self, job: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(job)
        self._jobs.add(task)
        task.add_done_callback(self._jobs.discard)

    def _start_reading(self, server: "_Server") -> None:
        async def read() -> None:
            assert self.client
            self.client.pings_go_to = server.socket
            await server.read()
            if self._jobs:
                await asyncio.wait(self._jobs)
            self.client.close(server.socket.close_code, server.socket.close_reason)

        self._readers.append(asyncio.create_task(read()))

    async def _stop(self) -> None:
        for server in filter(None, self._servers.values()):
            if self.client:
                server.socket.close(self.client.close_code, self.client.close_reason)
            server.socket.close(GOING_AWAY)
            server.socket.hang_up()
        tasks = [*self._jobs, *self._readers]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class _Server:
    """A socket to a provider. It hands each event to the turn that is running in its lane."""

    def __init__(self, owner: ResponsesSocket, socket: WebSocket, headers: Headers) -> None:
        self.socket = socket
        self.own_headers = [one for one in headers if one[0].lower().startswith("x-mellow-")]
        """What the user's gateway said in the handshake, which holds for each turn."""
        self.in_step: set[str] = set()
        """The responses whose history is here what the client believes it to be."""
        self._owner = owner
        self._running: dict[str, _Events] = {}
        self._current: dict[str, str] = {}
        self._ended: dict[str, str] = {}

    def send_turn(self, message: Message, lane: str) -> _Events:
        events: _Events = asyncio.Queue()
        if self.socket.close_code is None:
            self._running[lane] = events
            self.socket.send(message)
        else:
            events.put_nowait(None)
        return events

    async def read(self) -> None:
        """Read until the socket closes."""
        while (message := await self.socket.receive()) is not None:
            if isinstance(message, str):
                self._hand_on(_Event(message, mapping(jsontext.parse(message))))
            else:
                self._owner.pass_on(message, "")
        for events in self._running.values():
            events.put_nowait(None)

    def _hand_on(self, event: _Event) -> None:
        lane = protocol.lane_of(event.fields)
        if lane not in self._running and protocol.starts_response(event.fields):
            self._running[lane] = asyncio.Queue()
            self._owner.start_unasked_turn(self, event.fields, self._running[lane])
        response_id = protocol.response_id_of(event.fields)
        # An error ends a turn, but `response.failed` may still follow it.
        is_late = response_id == self._ended.pop(lane, None) and protocol.ends_turn(event.fields)
        if lane not in self._running or is_late:
            self._owner.pass_on(event.text, lane)
            return
        self._running[lane].put_nowait(event)
        if response_id:
            self._current[lane] = response_id
        if protocol.ends_turn(event.fields):
            del self._running[lane]
            unfinished = self._current.pop(lane, None)
            if unfinished and not response_id:
                self._ended[lane] = unfinished


class _SocketRequest(ClientStream):
    """A client's message as a request. An error response goes back as an error event."""

    request: Request

    def __init__(self, owner: ResponsesSocket, lane: str) -> None:
        super().__init__()
        assert owner.client
        self._owner = owner
        self._client = owner.client
        self._lane = lane
        self._status = 0
        self._unstreamed: list[bytes] = []

    @property
    def is_client_gone(self) -> bool:
        return not self._client.is_open

    def begin(self, status: int, headers: Headers, reason: str = "") -> None:
        self.has_begun = True
        self._status = status

    def send(self, data: bytes) -> bool:
        self._unstreamed.append(data)
        return True

    async def drain(self) -> None:
        await self._client.drain()

    def end(self) -> None:
        if self._status >= 300:
            event = protocol.error_event(self._status, b"".join(self._unstreamed))
            self._give(self._unstreamed_text(event), event)

    def abort(self) -> None:
        self._client.close(DROPPED)

    def _unstreamed_text(self, event: Json) -> str:
        """An event as text: the very body if that is the event."""
        body = b"".join(self._unstreamed)
        if jsontext.parse(body) == event:
            return as_text(body)
        return jsontext.dumps(event)

    def _give(self, text: str, event: Json) -> None:
        # What a recording or a breakpoint gives may name another lane, or none.
        if event and protocol.lane_of(event) != self._lane:
            text = jsontext.dumps(protocol.in_lane(event, self._lane))
        self._client.send(text)


class _OtherMessage(_SocketRequest):
    """A client's message that starts no turn, such as one that steers a running response."""

    can_be_held = False

    def __init__(self, owner: ResponsesSocket, message: Message, lane: str) -> None:
        super().__init__(owner, lane)
        self._message = message
        body = message.encode() if isinstance(message, str) else message
        self.request = owner.request_for(OTHER_MESSAGE, body, _JSON)

    @asynccontextmanager
    async def fetch(self, pool: Pool, origin: Origin, request: Request) -> AsyncIterator[Response]:
        server = await self._owner.server_for(pool, origin, request)
        if not server:
            raise ConnectionError("it takes no WebSockets")
        server.socket.send(self._message)
        yield Response(202, server.own_headers, _whole(b""), is_framed=True)


class _Turn(_SocketRequest):
    """A `response.create` as a POST, and its event stream as messages."""

    def __init__(
        self,
        owner: ResponsesSocket,
        turn: protocol.SocketTurn,
        body: bytes,
        lane: str,
        message: Message,
    ) -> None:
        super().__init__(owner, lane)
        self.request = owner.request_for(
            "POST", body, _JSON, (protocol.TURN_HEADER, turn.header_value)
        )
        self._turn = turn
        self._message = message
        self._server: _Server | None = None
        self._is_edited = False
        self._framer: ServerSentEvents | None = None
        self._has_ended = False
        self._received = hashlib.sha256()
        self._given = hashlib.sha256()

    @asynccontextmanager
    async def fetch(self, pool: Pool, origin: Origin, request: Request) -> AsyncIterator[Response]:
        self._server = server = await self._owner.server_for(pool, origin, request)
        if server:
            yield await self._response(
                server, server.send_turn(self._outgoing(request), self._lane)
            )
        elif protocol.is_warm_up(self._turn.body):
            yield _warm_up_response(self._turn.body)
        else:
            headers = [*end_to_end(request.headers, protocol.TURN_HEADER, "accept-encoding")]
            async with fetch_http1(pool, origin, replace(request, headers=headers)) as response:
                yield response

    def begin(self, status: int, headers: Headers, reason: str = "") -> None:
        super().begin(status, headers)
        if status < 300 and "json" not in header(headers, "content-type"):
            self._framer = ServerSentEvents()

    def send(self, data: bytes) -> bool:
        if not self._framer:
            return super().send(data)
        self._given.update(data)
        for frame in self._framer.feed(data):
            if frame.data != b"[DONE]":
                self._give(as_text(frame.data), mapping(jsontext.parse(frame.data)))
        return False

    def end(self) -> None:
        if self._framer:
            self.send(b"\n\n")
        elif self._status < 300:
            whole = mapping(jsontext.parse(b"".join(self._unstreamed)))
            for event in protocol.events_of_whole(whole):
                self._give(jsontext.dumps(event), event)
        super().end()
        if self._has_ended:
            return
        if self._server and self._server.socket.close_code:
            self._client.close(self._server.socket.close_code, self._server.socket.close_reason)
        else:
            self._client.close(INTERNAL_ERROR, "The answer ended before the model finished.")

    def _outgoing(self, request: Request) -> Message:
        """The client's own message if the server can make sense of it, or else the whole turn."""
        assert self._server
        self._is_edited = request.body != self.request.body
        continues = self._turn.continues
        if not self._is_edited and (not continues or continues in self._server.in_step):
            return self._message
        return protocol.message_for(mapping(jsontext.parse(request.body)), self._lane)

    async def _response(self, server: _Server, events: _Events) -> Response:
        first = await events.get()
        status = protocol.error_status(first.fields) if first else None
        if first and status:
            body = _whole(first.text.encode())
            return Response(status, [_JSON, *server.own_headers], body, is_framed=True)
        chunks = self._event_stream(server, first, events)
        return Response(200, [CONTENT_TYPE, *server.own_headers], chunks, is_framed=True)

    async def _event_stream(
        self, server: _Server, event: _Event | None, events: _Events
    ) -> AsyncIterator[bytes]:
        while event:
            chunk = server_sent_event(one_line(string(event.fields.get("type"))), event.text)
            self._received.update(chunk)
            yield chunk
            if protocol.ends_turn(event.fields):
                return
            event = await events.get()
        closing = one_line(f"{server.socket.close_code:d} {server.socket.close_reason}")
        yield f": The server closed the WebSocket: {closing}\n\n".encode()

    def _give(self, text: str, event: Json) -> None:
        self._owner.history.add_event(self._turn, event)
        if protocol.ends_turn(event):
            self._has_ended = True
            is_as_received = self._given.digest() == self._received.digest()
            if self._server and is_as_received and not self._is_edited:
                self._server.in_step.add(self._turn.response_id)
        super()._give(text, event)


class _UnaskedTurn(_Turn):
    """A turn whose events are already arriving, so that nothing is sent for it."""

    can_be_held = False

    def __init__(
        self,
        owner: ResponsesSocket,
        turn: protocol.SocketTurn,
        body: bytes,
        lane: str,
        server: _Server,
        events: _Events,
    ) -> None:
        super().__init__(owner, turn, body, lane, "")
        self._server = server
        self._events = events

    @asynccontextmanager
    async def fetch(self, pool: Pool, origin: Origin, request: Request) -> AsyncIterator[Response]:
        assert self._server
        yield await self._response(self._server, self._events)


def _destination(request: Request) -> object:
    """What is the same for a handshake and the turns that can use its socket."""
    shared = end_to_end(request.headers, *_ONLY_IN_HANDSHAKE, *_ONLY_IN_TURN)
    return request.url, frozenset((name.lower(), value) for name, value in shared)


def _warm_up_response(body: Json) -> Response:
    """Answers a warm-up for a server without WebSockets, which would take it for a question."""
    blank = {"id": f"resp_{new_id()}", "status": "completed", "model": body.get("model")}
    whole = jsontext.dumps(blank | {"object": "response", "output": []})
    return Response(200, [_JSON], _whole(whole.encode()), is_framed=True)


async def _whole(body: bytes) -> AsyncIterator[bytes]:
    yield body
