"""Joins the event buses of one user's Mellow processes, through Unix sockets.

Each process listens on a socket and, as it starts, connects to all the others. A connection stays
open if either side watches the other's events. So nobody polls, and even a short command is seen
from its first event.

A process can also ask another a question. That uses a connection of its own, so it is never dropped
as events can be, and either side ends it by disconnecting.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from mellow.base.records import Record
from mellow.base.text import plural
from mellow.capture.events.bus import Bus, Subscription, track
from mellow.capture.events.types import (
    Abandoned,
    Breakpoint,
    Event,
    Explained,
    Notice,
    Peer,
    PeerJoined,
    PeerLeft,
    Placed,
    Recorded,
    Started,
    Streamed,
)

LONGEST_LINE = 64 * 2**20
SHARED_EVENTS = (Started, Placed, Streamed, Recorded, Abandoned, Notice, Explained)

SERVER = "server"
"""The name of the server's socket. Other processes' names are random."""

Responder = Callable[[str], Coroutine[Any, Any, str | None]]

_TIMEOUT_SECONDS = 0.5
_PAUSE_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Hello:
    """The first line from each side, sent again after a slow reader has missed events."""

    peer: Peer
    in_flight: list[Record]
    skipped: int = 0
    breakpoints: list[Breakpoint] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Breakpoints:
    """All the breakpoints that the sender has, sent after each change."""

    breakpoints: list[Breakpoint]


@dataclass(frozen=True, slots=True)
class Said:
    """A question, sent in place of a greeting on a connection of its own, or the answer to it."""

    text: str
    topic: str = ""


Message = Event | Hello | Breakpoints | Said

_TYPES = {kind.__name__.encode(): kind for kind in (Hello, Breakpoints, Said, *SHARED_EVENTS)}


@cache
def _adapter(name: bytes) -> TypeAdapter[Any]:
    return TypeAdapter(_TYPES[name])


def encode(message: Message) -> bytes:
    """A message as one line: the name of its class, a space, and JSON."""
    name = type(message).__name__.encode()
    return b"%s %s\n" % (name, _adapter(name).dump_json(message, warnings=False))


def decode(line: bytes) -> Message | None:
    """The message in a line, or None if this version cannot read it."""
    name, _, body = line.partition(b" ")
    try:
        message: Message = _adapter(name).validate_json(body)
    except (KeyError, ValueError):
        return None
    return message


async def read_greeting(socket: Path) -> Hello | None:
    """The greeting of the process behind a socket, or None if there is none."""
    try:
        reader, writer = await asyncio.open_unix_connection(socket, limit=LONGEST_LINE)
    except OSError:
        return None
    try:
        hello = decode(await reader.readline())
    except OSError:
        return None
    finally:
        writer.close()
    return hello if isinstance(hello, Hello) else None


async def ask(socket: Path, topic: str, question: str) -> str | None:
    """Asks the process behind a socket a question. Cancelling withdraws it.

    Returns None if the process ends the connection without an answer.
    """
    try:
        reader, writer = await asyncio.open_unix_connection(socket, limit=LONGEST_LINE)
    except OSError:
        return None
    try:
        writer.write(encode(Said(question, topic)))
        await reader.readline()  # Its greeting.
        answer = decode(await reader.readline())
    except OSError:
        return None
    finally:
        writer.transport.abort()
    return answer.text if isinstance(answer, Said) else None


def socket_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.sock"


class Bridge:
    """This process's connections to the other Mellow processes."""

    def __init__(self, bus: Bus, me: Peer, folder: Path) -> None:
        self.me = me
        self.peers: dict[Peer, dict[str, Record]] = {}
        """The processes that this one watches, and what each has in flight."""
        self.breakpoints: dict[Peer, list[Breakpoint]] = {}
        """The breakpoints of each process that has any, this one included."""
        self._bus = bus
        self._folder = folder
        self._watchers: dict[Peer, Subscription[Event]] = {}
        self._links: set[asyncio.Task[None]] = set()
        self._senders: set[asyncio.Task[None]] = set()
        self._writers: set[asyncio.StreamWriter] = set()
        self._responders: dict[str, tuple[Responder, asyncio.Future[None]]] = {}

    @property
    def dashboards(self) -> list[Peer]:
        """The dashboards that watch this process."""
        return [peer for peer in self._watchers if peer.role == "dashboard"]

    async def ask(self, peer: Peer, topic: str, question: str) -> str | None:
        return await ask(socket_path(self._folder, peer.name), topic, question)

    async def respond(self, topic: str, responder: Responder) -> None:
        """Answers other processes' questions until it is cancelled."""
        stopped = asyncio.get_running_loop().create_future()
        self._responders[topic] = responder, stopped
        try:
            await stopped
        finally:
            del self._responders[topic]

    def set_breakpoints(self, breakpoints: list[Breakpoint]) -> None:
        """Sets this process's breakpoints and tells the others.

        Only a process that watches can have any, since only its connections stay open.
        """
        self._store_breakpoints(self.me, breakpoints)
        for writer in self._writers:
            self._send_breakpoints(writer)

    def in_flight(self) -> list[Record]:
        """Activities under way, here and in every watched process."""
        tables = (self._bus.in_flight, *self.peers.values())
        return [record for table in tables for record in table.values()]

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Listens and connects to the other processes, for as long as the block lasts."""
        own = socket_path(self._folder, self.me.name)
        # Bound under another name, or a new process could delete it as dead before it listens.
        unready = own.with_suffix(".new")
        server = await asyncio.start_unix_server(self._accept, unready, limit=LONGEST_LINE)
        unready.chmod(0o600)
        unready.replace(own)
        try:
            others = [path for path in self._folder.glob("*.sock") if path != own]
            await asyncio.gather(*map(self._connect_to, others))
            yield
        finally:
            own.unlink(missing_ok=True)
            server.close()
            await self._close_links()

    async def _connect_to(self, path: Path) -> None:
        try:
            # A stopped process never answers, and must not hold this one up.
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                reader, writer = await asyncio.open_unix_connection(path, limit=LONGEST_LINE)
                await self._start_link(reader, writer).wait()
        except ConnectionRefusedError:
            # A new server may have just put its own socket in the dead one's place.
            if path.stem != SERVER:
                path.unlink(missing_ok=True)
        except OSError:
            pass

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._start_link(reader, writer)

    def _start_link(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> asyncio.Event:
        """Serves a connection in a task. The event is set once the other side has greeted."""
        greeted = asyncio.Event()
        link = asyncio.create_task(self._serve_link(reader, writer, greeted))
        self._links.add(link)
        link.add_done_callback(self._links.discard)
        return greeted

    async def _serve_link(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, greeted: asyncio.Event
    ) -> None:
        try:
            writer.write(self._hello())
            hello = decode(await reader.readline())
            greeted.set()
            if isinstance(hello, Hello) and (hello.peer.watches or self.me.watches):
                await self._exchange_events(hello, reader, writer)
            elif isinstance(hello, Said):
                await self._reply(hello, reader, writer)
        except (OSError, ValueError):
            pass  # The peer died, or sent a line past the limit.
        finally:
            greeted.set()
            # Closing in good order would wait for a stalled peer to read.
            writer.transport.abort()

    async def _reply(
        self, question: Said, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Answers a question, unless the asker leaves or the responder stops first."""
        if question.topic not in self._responders:
            return
        responder, stopped = self._responders[question.topic]
        answering = asyncio.create_task(responder(question.text))
        withdrawn = asyncio.create_task(_wait_until_closed(reader))
        try:
            endings: list[asyncio.Future[Any]] = [answering, withdrawn, stopped]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            answer = answering.result() if answering.done() else None
            if answer is not None:
                writer.write(encode(Said(answer)))
                # Closing waits for senders, so a process that ends now still delivers its answer.
                self._senders.add(withdrawn)
                withdrawn.add_done_callback(self._senders.discard)
                await withdrawn
        finally:
            answering.cancel()
            withdrawn.cancel()

    async def _exchange_events(
        self, hello: Hello, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        peer = hello.peer
        # Two processes that start together connect to each other. Each sends on one link only.
        sends = peer.watches and peer not in self._watchers
        if sends:
            self._start_sending(peer, writer)
        self._store_breakpoints(peer, hello.breakpoints)
        self._writers.add(writer)
        if self.me.watches:  # They may have changed since the greeting.
            self._send_breakpoints(writer)
        receives = False
        try:
            while line := await reader.readline():
                message = decode(line)
                if isinstance(message, Breakpoints):
                    self._store_breakpoints(peer, message.breakpoints)
                elif self.me.watches and isinstance(message, Event | Hello):
                    receives = True
                    self._receive(peer, message)
        finally:
            self._writers.discard(writer)
            self._store_breakpoints(peer, [])
            if sends:
                self._watchers.pop(peer).close()
            if receives and peer in self.peers:
                in_flight = self.peers.pop(peer)
                self._bus.publish_from_peer(Abandoned(list(in_flight)))
                self._bus.publish_from_peer(PeerLeft(peer))

    def _start_sending(self, peer: Peer, writer: asyncio.StreamWriter) -> None:
        events = self._bus.subscribe(*SHARED_EVENTS, local_only=True)
        self._watchers[peer] = events
        writer.transport.set_write_buffer_limits(0)  # Once drained, all is with the kernel.
        writer.write(self._hello())
        sender = asyncio.create_task(self._send(events, writer))
        self._senders.add(sender)
        sender.add_done_callback(self._senders.discard)

    async def _send(self, events: Subscription[Event], writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            async for batch in events.batches(_PAUSE_SECONDS):
                if writer.is_closing():
                    return
                writer.write(b"".join(map(encode, batch.events)))
                if batch.skipped:
                    writer.write(self._hello(batch.skipped))
                await writer.drain()

    def _hello(self, skipped: int = 0) -> bytes:
        in_flight = self._bus.in_flight.values()
        breakpoints = self.breakpoints.get(self.me, [])
        return encode(Hello(self.me, list(in_flight), skipped, breakpoints))

    def _send_breakpoints(self, writer: asyncio.StreamWriter) -> None:
        if not writer.is_closing():
            writer.write(encode(Breakpoints(self.breakpoints.get(self.me, []))))

    def _store_breakpoints(self, peer: Peer, breakpoints: list[Breakpoint]) -> None:
        if breakpoints:
            self.breakpoints[peer] = breakpoints
        else:
            self.breakpoints.pop(peer, None)

    def _receive(self, peer: Peer, message: Event | Hello) -> None:
        if peer not in self.peers:
            self.peers[peer] = {}
            self._bus.publish_from_peer(PeerJoined(peer))
        known = self.peers[peer]
        events = _events_from_hello(known, message) if isinstance(message, Hello) else [message]
        for event in events:
            track(known, event)
            self._bus.publish_from_peer(event)

    async def _close_links(self) -> None:
        for events in self._watchers.values():
            events.close()
        if self._senders:
            await asyncio.wait(self._senders, timeout=_TIMEOUT_SECONDS)
        tasks = self._links | self._senders
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _wait_until_closed(reader: asyncio.StreamReader) -> None:
    with suppress(OSError):
        await reader.read()


def _events_from_hello(known: dict[str, Record], hello: Hello) -> list[Event]:
    """The events that turn what was known of a peer into what it now reports."""
    events: list[Event] = [Started(record) for record in hello.in_flight if record.id not in known]
    if hello.skipped:
        gone = known.keys() - {record.id for record in hello.in_flight}
        missed = f"Skipped {plural(hello.skipped, 'live event')}; the log has every record."
        events += [Abandoned(list(gone)), Notice(missed, "warning")]
    return events
