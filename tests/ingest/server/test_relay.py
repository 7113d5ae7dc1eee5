"""What goes in comes out, byte for byte."""

import asyncio
import gzip
import zlib

import brotli
import pytest
import zstandard

from mellow.capture import bodies
from mellow.ingest.server import requests
from tests.support.upstream import DONE, SSE, Upstream, delta
from tests.support.waiting import eventually, logged
from tests.support.wire import CHAT, ask, chat_body, connection, head


async def test_each_event_reaches_the_client_before_the_next_is_sent(server, gateway, upstream):
    seen = asyncio.Event()

    async def answer(call):
        await call.begin()
        await call.send(delta(content="one "))
        await seen.wait()
        await call.send(delta("stop", content="two"), DONE)
        await call.end()

    upstream.answer = answer
    async with connection(gateway) as client:
        client.send()
        await client.head()
        assert await client.chunk() == delta(content="one ")
        seen.set()
        while await client.chunk():
            pass
    [entry] = await logged(server)
    assert (entry.record.outcome, entry.content.output) == ("ok", "one two")


async def test_the_request_arrives_untouched_with_nothing_added(gateway, upstream):
    body = b'{"z":1.0,  "model":"smol","a":{"y":1,"b":2},"future_field":1}'
    sent = ["anthropic-beta: a", "X-Empty: ", "Anthropic-Beta: b", "X-Odd: caf\xe9 \xc3\xa9 \xff"]
    hop = ["Connection: X-Hop", "X-Hop: 1", "Keep-Alive: 5", "Proxy-Authorization: Basic eDp5"]
    target = "/v1/messages?beta=true&q=a%2Fb+c%7e&&x"
    await ask(gateway, "POST", target, *sent, *hop, body=body)
    [call] = upstream.calls
    assert (call.target, call.body) == (target, body)
    assert call.headers == [
        ("Host", f"127.0.0.1:{upstream.port}"),
        ("anthropic-beta", "a"),
        ("X-Empty", ""),
        ("Anthropic-Beta", "b"),
        ("X-Odd", "caf\xe9 \xc3\xa9 \xff"),
        ("Content-Length", str(len(body))),
    ]


async def test_the_response_arrives_untouched_with_nothing_added(server, gateway, upstream):
    async def answer(call):
        call.writer.write(
            b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 299 Odd\r\nSet-Cookie: a=1\r\n"
            b"set-cookie: b=2\r\nX-Odd: caf\xe9\r\nKeep-Alive: 5\r\nContent-Length: 2\r\n\r\n\0\xff"
        )

    upstream.answer = answer
    got = await ask(gateway, "PATCH", "/p/local/unknown/../path")
    assert (got.status, got.body) == (299, b"\0\xff")
    assert [(name.lower(), value) for name, value in got.headers] == [
        ("set-cookie", "a=1"),
        ("set-cookie", "b=2"),
        ("x-odd", "caf\xe9"),
        ("content-length", "2"),
    ]
    await ask(gateway, "GET", "/p/local/again")
    assert upstream.calls[0].target == "/v1/unknown/../path"
    assert upstream.calls[1].header("cookie") is None
    assert ("X-Odd", "caf\ufffd") in (await logged(server, 2))[0].content.response.headers


@pytest.mark.parametrize(
    ("method", "status", "headers"),
    [
        ("HEAD", 200, [("Content-Length", "42")]),
        ("HEAD", 200, []),
        ("GET", 204, []),
        ("GET", 304, [("Content-Length", "42")]),
        ("GET", 200, [("Content-Length", "0")]),
    ],
)
async def test_a_response_without_a_body_leaves_the_connection_usable(
    server, gateway, upstream, method, status, headers
):
    async def answer(call):
        call._head(status, dict(headers))

    upstream.answer = answer
    async with connection(gateway) as client:
        for _ in range(2):
            client.send(method, "/p/local/thing")
            got = await client.head()
            assert (got.status, got.headers) == (status, headers)
    assert [entry.record.outcome for entry in await logged(server, 2)] == ["ok", "ok"]


async def test_a_chunked_request_that_expects_continue_is_relayed(server, gateway, upstream):
    async with connection(gateway) as client:
        client.writer.write(
            head("POST", CHAT, "Transfer-Encoding: chunked", "Expect: 100-continue")
        )
        assert (await client.head()).status == 100
        for part in (chat_body()[:9], chat_body()[9:], b""):
            client.writer.write(b"%x\r\n%s\r\n" % (len(part), part))
        assert (await client.answer()).status == 200
    assert upstream.calls[0].body == chat_body()
    assert (await logged(server))[0].record.model == "smol"


async def test_a_redirect_is_passed_on_and_not_followed(gateway, upstream):
    async with Upstream() as elsewhere:
        upstream.answer = lambda call: call.reply(status=307, headers={"Location": elsewhere.url})
        got = await ask(gateway)
    assert (got.status, got.header("location"), elsewhere.calls) == (307, elsewhere.url, [])


async def test_a_gzip_stream_is_relayed_event_by_event(server, gateway, upstream):
    packer, seen = zlib.compressobj(wbits=31), asyncio.Event()
    first = packer.compress(delta(content="Hel")) + packer.flush(zlib.Z_SYNC_FLUSH)

    async def answer(call):
        await call.begin(SSE | {"Content-Encoding": "gzip"})
        await call.send(first)
        await seen.wait()
        await call.send(packer.compress(delta("stop", content="lo")) + packer.flush(), b"")

    upstream.answer = answer
    async with connection(gateway) as client:
        client.send()
        assert (await client.head()).header("content-encoding") == "gzip"
        assert await client.chunk() == first
        seen.set()
        await client.chunk()
    assert (await logged(server))[0].content.output == "Hello"


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("br", brotli.compress),
        ("zstd", zstandard.compress),
        ("gzip, BR", lambda data: brotli.compress(gzip.compress(data))),
    ],
)
async def test_compressed_bodies_pass_raw_and_are_recorded_decoded(
    server, gateway, upstream, encoding, pack
):
    packed = pack(chat_body())
    upstream.answer = lambda call: call.reply(packed, headers={"Content-Encoding": encoding})
    got = await ask(gateway, "POST", "/v1/responses", f"Content-Encoding: {encoding}", body=packed)
    assert got.body == upstream.calls[0].body == packed
    [entry] = await logged(server)
    assert entry.content.request.body == entry.content.response.body == chat_body()


@pytest.mark.parametrize("encoding", ["rot13", "gzip", "br", "zstd", "identity"])
async def test_a_body_that_cannot_be_read_is_still_relayed(server, gateway, upstream, encoding):
    body = b"\xff\xfe{not what it says"
    got = await ask(gateway, "POST", CHAT, f"Content-Encoding: {encoding}", body=body)
    assert (got.status, upstream.calls[0].body) == (200, body)
    [entry] = await logged(server)
    assert entry.record.outcome == "ok"
    assert entry.content.request.body == body or "Content-Encoding" in entry.content.request.gap


@pytest.fixture
def limit(monkeypatch):
    for module in (bodies, requests):
        monkeypatch.setattr(module, "BODY_LIMIT", 10_000)
    return 10_000


@pytest.mark.parametrize("is_chunked", [False, True])
async def test_bodies_past_the_limit_are_relayed_whole_and_marked(
    server, gateway, upstream, limit, is_chunked
):
    body = chat_body("word " * 400_000)
    upstream.answer = lambda call: call.reply(call.body)
    async with connection(gateway) as client:
        if is_chunked:
            client.writer.write(head("POST", CHAT, "Transfer-Encoding: chunked"))
            client.writer.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))
        else:
            client.send(body=body)
        assert (await client.answer()).body == body
    [entry] = await logged(server)
    for side in (entry.content.request, entry.content.response):
        assert side.body == body[:limit]
        assert "only its start" in side.gap


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [("gzip", gzip.compress), ("zstd", zstandard.compress), ("br", brotli.compress)],
)
async def test_a_compression_bomb_is_relayed_but_not_unpacked(
    server, gateway, upstream, limit, encoding, pack
):
    bomb = pack(bytes(2_000_000))
    upstream.answer = lambda call: call.reply(bomb, headers={"Content-Encoding": encoding})
    got = await ask(gateway, "POST", CHAT, f"Content-Encoding: {encoding}", body=bomb)
    assert got.body == upstream.calls[0].body == bomb
    [entry] = await logged(server)
    assert len(entry.content.request.body) == len(entry.content.response.body) == limit


async def test_hundreds_of_streams_are_open_at_once(server, gateway, upstream):
    count, release = 150, asyncio.Event()

    async def answer(call):
        await release.wait()
        await call.say(call.json["messages"][0]["content"])

    upstream.answer = answer
    calls = asyncio.gather(*(ask(gateway, body=chat_body(f"n{n}.")) for n in range(count)))
    await eventually(lambda: len(upstream.calls) == count)
    release.set()
    assert all(b"n%d." % n in got.body for n, got in enumerate(await calls))
    assert len(await logged(server, count)) == count
