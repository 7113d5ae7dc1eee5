import asyncio
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosed

from mellow.dialects.framing import ServerSentEvents
from mellow.ingest.server import transcript
from mellow.ingest.server.transcript import Line, Transcript
from tests.support.leaks import assert_nowhere
from tests.support.sockets import dial, socket_server
from tests.support.waiting import logged

KEY = "sk-proj-Zq81LmXw7Tb3Vn5Rk9Yc2Hd4"


async def echo(socket):
    await socket.send("hello")
    async for message in socket:
        if message == "bye":
            await socket.close(4000, "done")
        else:
            await socket.send(message)


@pytest.fixture
async def url():
    async with socket_server(echo, select_subprotocol=lambda *_: "chat") as url:
        yield url


async def chat(url, run, *messages):
    async with dial(url, run, subprotocols=["chat"]) as socket:
        got = [socket.subprotocol, await socket.recv()]
        try:
            for message in messages:
                await socket.send(message)
                got.append(await socket.recv())
        except ConnectionClosed as closed:
            got.append(closed.rcvd.code)
    return got


async def test_text_messages_are_kept_in_order_and_masked(run, url):
    got = await chat(url, run, ["in ", "pieces"], KEY, b"\0\1", "bye")

    assert got == ["chat", "hello", "in pieces", KEY, b"\0\1", 4000]
    [(record, content)] = await logged(run.core, 1)
    assert (record.status, record.outcome) == (101, "ok")
    events = [(one.name, one.data[:9]) for one in ServerSentEvents().feed(content.response.body)]
    assert events == [
        ("server", b"hello"),
        ("client", b"in pieces"),
        ("server", b"in pieces"),
        ("client", b"__masked_"),
        ("server", b"__masked_"),
        ("client binary", b"2 B"),
        ("server binary", b"2 B"),
        ("client", b"bye"),
        ("server closed", b"4000 done"),
    ]
    await assert_nowhere(run.core, KEY)


@pytest.mark.parametrize("messages", [("a\r\nb", "", "bye"), ('{"a": 1}',), ()])
async def test_the_same_messages_get_the_same_answers_offline(run, replaying, messages):
    async with socket_server(echo, select_subprotocol=lambda *_: "chat") as url:
        live = await chat(url, run, *messages)
    await logged(run.core, 1)

    async with replaying() as again:
        assert await chat(url, again, *messages) == live

    assert again.playback.failure is None


@pytest.mark.parametrize(("messages", "number"), [(["other"], 1), (["a", "more"], 2)])
async def test_another_message_fails_the_replay(run, url, replaying, messages, number):
    await chat(url, run, "a")
    await logged(run.core, 1)

    async with replaying() as again:
        assert (await chat(url, again, *messages))[-1] == 1011

    assert f"message {number} on this WebSocket is not that of #1" in again.playback.failure


async def test_a_socket_that_the_program_left_open_replays(run, url, replaying):
    async def program(run):
        socket = await dial(url, run, subprotocols=["chat"])
        assert await socket.recv() == "hello"
        socket.transport.abort()

    await program(run)
    await logged(run.core, 1)
    async with replaying() as again:
        await program(again)

    assert (again.playback.failure, again.playback.replayed) == (None, 1)


@pytest.mark.parametrize(("message", "why"), [(b"\0", "binary"), ("x" * 600, "more than 1")])
async def test_what_was_not_kept_is_refused(run, url, replaying, monkeypatch, message, why):
    monkeypatch.setattr(transcript, "TRANSCRIPT_LIMIT", 1024)
    assert (await chat(url, run, message, "after"))[2:] == [message, "after"]
    [(_, content)] = await logged(run.core, 1)

    async with replaying() as again:
        with pytest.raises(Exception, match="HTTP 400"):
            await chat(url, again, message)

    assert len(content.response.body) < 1024
    assert why in again.playback.failure


async def test_a_ping_is_answered(run, url):
    async with dial(url, run, subprotocols=["chat"]) as socket:
        assert await asyncio.wait_for(await socket.ping(), 30) >= 0


@given(st.lists(st.text()))
def test_any_text_reads_back_from_a_transcript(messages):
    writer = Transcript()
    body = b"".join(writer.message("client", message) for message in messages)

    assert [Line.of(frame).text for frame in ServerSentEvents().feed(body)] == messages


async def test_long_messages_arrive_whole_and_are_kept_whole(run, url):
    text, data = "é€" * 400_000 + KEY, bytes(range(256)) * 4096

    assert (await chat(url, run, text, data, "bye"))[2:] == [text, data, 4000]

    [(_, content)] = await logged(run.core, 1)
    events = ServerSentEvents().feed(content.response.body)[1:5]
    assert [one.data[:2_000_009] for one in events] == [
        *[text[:800_000].encode() + b"__masked_"] * 2,
        *[b"1.0 MB"] * 2,
    ]


async def test_all_that_a_program_sent_before_it_hung_up_is_passed_on_and_kept(run):
    received = []
    has_ended = asyncio.Event()

    async def listen(socket):
        with suppress(ConnectionClosed):
            async for message in socket:
                received.append(message)
        has_ended.set()

    messages = [f"message {number}" for number in range(3000)]
    async with socket_server(listen) as url:
        socket = await dial(url, run, compression=None)
        for message in messages:
            await socket.send(message)
        socket.transport.close()
        await asyncio.wait_for(has_ended.wait(), 30)

    [(_, content)] = await logged(run.core, 1)
    lines = map(Line.of, ServerSentEvents().feed(content.response.body))
    assert received == [line.text for line in lines if not line.close_code] == messages
