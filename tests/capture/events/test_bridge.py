import asyncio
import socket
import stat
from contextlib import AsyncExitStack

import pytest

from mellow.base.home import Home
from mellow.capture.context import Context
from mellow.capture.events import bridge
from mellow.capture.events.bridge import Bridge, socket_path
from mellow.capture.events.bus import Bus
from mellow.capture.events.types import (
    Abandoned,
    Notice,
    Peer,
    PeerJoined,
    PeerLeft,
    Recorded,
    Started,
)
from tests.support.waiting import eventually

RECORD = Context("cli").new_record("http", "GET /é\u2028\n")


def peer(name, watches=False):
    return Peer(name, "command", 1, "0", 0, watches)


class Process:
    def __init__(self, home, name, watches=False):
        self.bus, self.me = Bus(), peer(name, watches)
        self.bridge = Bridge(self.bus, self.me, home.run_folder())
        self._events = self.bus.subscribe(*bridge.SHARED_EVENTS, PeerJoined, PeerLeft, limit=10**6)
        self._heard = []

    @property
    def heard(self):
        self._heard += self._events.take().events
        return self._heard

    async def hears(self, event):
        await eventually(lambda: event in self.heard)


async def introduce(home, name, me):
    """A peer that does only what the test does."""
    path = socket_path(home.run_folder(), name)
    reader, writer = await asyncio.open_unix_connection(path)
    writer.write(bridge.encode(bridge.Hello(me, [])))
    return reader, writer


@pytest.mark.parametrize("folder", ["short", "long" * 50])
async def test_a_short_command_is_heard_from_first_to_last(tmp_path, folder):
    home = Home.at(tmp_path / folder)
    watcher, command = Process(home, "w" * 12, watches=True), Process(home, "c" * 12)
    async with watcher.bridge.open():
        modes = [path.stat().st_mode for path in (home.run_folder(), *home.run_folder().iterdir())]
        assert list(map(stat.S_IMODE, modes)) == [0o700, 0o600]
        async with command.bridge.open():
            command.bus.publish(Started(RECORD))
            command.bus.publish(Recorded([RECORD]))
        await watcher.hears(PeerLeft(command.me))
    assert watcher.heard[:3] == [PeerJoined(command.me), Started(RECORD), Recorded([RECORD])]
    home.run_folder().rmdir()


async def test_a_late_watcher_learns_what_is_in_flight(home):
    watcher, server = Process(home, "w", watches=True), Process(home, "s")
    async with server.bridge.open():
        server.bus.publish(Started(RECORD))
        async with watcher.bridge.open():
            await watcher.hears(Started(RECORD))
            assert watcher.bridge.in_flight() == [RECORD]
        await eventually(lambda: not server.bridge._watchers)


async def test_watchers_that_start_together_hear_each_event_once(home):
    processes = [Process(home, name, watches=True) for name in "abc"]
    async with AsyncExitStack() as stack:
        await asyncio.gather(*(stack.enter_async_context(p.bridge.open()) for p in processes))
        for text in ("first", "last"):
            for process in processes:
                process.bus.publish(Notice(f"{text} {process.me.name}"))
            for process in processes:
                for name in "abc":
                    await process.hears(Notice(f"{text} {name}"))
        assert [len(process.heard) for process in processes] == [2 + 6] * 3


async def test_closing_a_spare_link_does_not_make_a_peer_leave(home):
    watcher = Process(home, "w", watches=True)
    async with watcher.bridge.open():
        _, used = await introduce(home, "w", peer("p"))
        used.write(bridge.encode(Started(RECORD)))
        await watcher.hears(Started(RECORD))
        reader, spare = await introduce(home, "w", peer("p"))
        spare.write_eof()
        await reader.read()
        assert watcher.bridge.in_flight() == [RECORD]
        used.close()
        spare.close()


async def test_a_peer_that_dies_mid_line_has_its_activities_abandoned(home):
    watcher = Process(home, "w", watches=True)
    async with watcher.bridge.open():
        _, writer = await introduce(home, "w", peer("p"))
        writer.write(b"FromTheFuture {}\n" + bridge.encode(Started(RECORD)) + b'Notice {"te')
        await watcher.hears(Started(RECORD))
        writer.transport.abort()
        await watcher.hears(PeerLeft(peer("p")))
    assert watcher.heard[1:] == [Started(RECORD), Abandoned([RECORD.id]), PeerLeft(peer("p"))]


async def test_a_stalled_watcher_is_told_exactly_how_much_it_missed(home):
    server, total = Process(home, "s"), 8000
    async with server.bridge.open():
        reader, writer = await introduce(home, "s", peer("w", watches=True))
        await reader.readline()
        await reader.readline()
        for index in range(total):
            server.bus.publish(Notice("x" * 500))
            if index % 1000 == 0:
                await asyncio.sleep(0.03)
        received = skipped = 0
        while received + skipped < total:
            message = bridge.decode(await reader.readline())
            received += isinstance(message, Notice)
            skipped += getattr(message, "skipped", 0)
        writer.close()
    assert skipped > 0
    assert received + skipped == total


async def test_dead_and_silent_sockets_hold_nobody_up(home):
    folder = home.run_folder()
    with socket.socket(socket.AF_UNIX) as silent, socket.socket(socket.AF_UNIX) as dead:
        silent.bind(str(folder / "silent.sock"))
        silent.listen()
        dead.bind(str(folder / "dead.sock"))
        async with Process(home, "w", watches=True).bridge.open():
            assert sorted(path.stem for path in folder.iterdir()) == ["silent", "w"]
