"""The relay's own HTTP: what it takes from servers, reused connections, and back-pressure."""

import asyncio
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.capture.http.response_parser import NotHttp, ResponseParser, chunk_of
from mellow.capture.http.rules import encode_head
from tests.support.settings import write_settings
from tests.support.waiting import eventually, logged
from tests.support.wire import CHAT, ask, chat_body, connection

OK = b"HTTP/1.1 200 OK\r\n"
THING = "/p/local/thing"


def says(data):
    async def answer(call):
        call.writer.write(data)

    return answer


async def test_one_connection_carries_call_after_call(gateway, upstream):
    for _ in range(3):
        assert (await ask(gateway)).is_whole
    assert len({call.writer for call in upstream.calls}) == 1


async def test_an_idle_connection_is_closed(gateway, upstream, monkeypatch):
    monkeypatch.setattr("mellow.ingest.server.upstream._IDLE_SECONDS", 0.01)
    await ask(gateway)
    await eventually(upstream.calls[0].writer.is_closing)
    assert (await ask(gateway)).status == 200


@pytest.mark.parametrize(("method", "status", "calls"), [("GET", 200, 3), ("POST", 502, 2)])
async def test_only_a_harmless_request_is_sent_again_when_its_connection_drops(
    gateway, upstream, method, status, calls
):
    async def answer(call):
        call.writer.close() if len(upstream.calls) == 2 else await call.reply(b"here")

    upstream.answer = answer
    await ask(gateway, method, THING)
    assert ((await ask(gateway, method, THING)).status, len(upstream.calls)) == (status, calls)


async def test_it_is_sent_again_only_once_however_many_connections_are_idle(gateway, upstream):
    together = asyncio.Barrier(4)

    async def answer(call):
        if call.method == "DELETE":
            return call.writer.close()
        await together.wait()
        return await call.reply()

    upstream.answer = answer
    await asyncio.gather(*(ask(gateway, "GET", THING) for _ in range(4)))
    assert (await ask(gateway, "DELETE", THING)).status == 502
    assert [call.method for call in upstream.calls].count("DELETE") == 2


async def test_a_coding_that_is_not_chunked_lasts_until_the_close(gateway, upstream):
    async def answer(call):
        call.writer.write("HTTP/1.1 200 Très\r\nTransfer-Encoding: identity\r\n\r\nhi".encode())
        call.writer.close()

    upstream.answer = answer
    async with connection(gateway) as client:
        client.send("GET", THING)
        assert (await client.reader.readuntil(b"\r\n\r\n")).startswith("HTTP/1.1 200 Très".encode())
        assert [await client.chunk(), await client.chunk()] == [b"hi", b""]


@pytest.mark.parametrize(
    ("method", "first"),
    [
        ("GET", OK + b"Content-Length: 1\r\n\r\nA" + OK + b"Content-Length: 5\r\n\r\nstale"),
        ("GET", OK + b"Content-Length: 1\r\n\r\nA and more"),
        ("GET", OK + b"Content-Length: 1\r\nConnection: close\r\n\r\nA"),
        ("HEAD", OK + b"Content-Length: 5\r\n\r\nstale"),
    ],
)
async def test_what_follows_an_answer_never_reaches_the_next_caller(
    gateway, upstream, method, first
):
    upstream.answer = says(first)
    async with connection(gateway) as client:
        client.send(method, THING)
        assert (await (client.head() if method == "HEAD" else client.answer())).status == 200
        upstream.answer = lambda call: call.reply(b"fresh")
        client.send("GET", THING)
        assert (await client.answer()).body == b"fresh"
    assert upstream.calls[0].writer is not upstream.calls[1].writer


@pytest.mark.parametrize("opening", ["HTTP/1.0", "HTTP/1.1\r\nConnection: close"])
async def test_a_client_that_wants_one_answer_gets_it_and_a_close(gateway, opening):
    body = chat_body()
    async with connection(gateway) as client:
        lines = f"POST {CHAT} {opening}\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        client.writer.write(lines.encode() + body)
        got, rest = await client.head(), await client.reader.read()
    assert got.header("connection") == "close" and b"[DONE]" in rest
    assert rest.startswith(b"data:") == (opening == "HTTP/1.0")


async def test_a_client_that_does_not_read_holds_the_server_back(server, gateway, upstream):
    megabyte, sent = bytes(2**20), []

    async def answer(call):
        await call.begin({})
        for _ in range(48):
            sent.append(await call.send(megabyte))
        await call.end()

    upstream.answer = answer
    async with connection(gateway) as client:
        client.send("GET", THING)
        await client.head()
        for _ in range(60):  # Each of these is several turns of the loop for the download.
            await ask(gateway, "GET", "/health")
        assert len(sent) < 48
        size = 0
        while chunk := await client.chunk():
            size += len(chunk)
    assert size == 48 * 2**20


async def test_an_answer_may_come_before_a_huge_request_has_gone(
    server, gateway, home, monkeypatch
):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        await reader.read()
        writer.close()

    monkeypatch.setattr("mellow.ingest.server.requests.BODY_LIMIT", 10)
    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as early:
        port = early.sockets[0].getsockname()[1]
        write_settings(home, f'[providers.local]\nbase_url = "http://127.0.0.1:{port}"')
        async with connection(gateway) as client:
            client.send("PUT", THING, "Content-Length: 999", body=b"")
            client.writer.write(b"only the start of it")
            assert (await client.head()).status == 413
    assert (await logged(server))[0].record.status == 413


@pytest.mark.parametrize("headers", [b"", b"Content-Length: 0\r\n"])
def test_a_server_may_speak_first_in_a_tunnel(headers):
    answer = ResponseParser("CONNECT")
    answer.feed(OK + headers + b"\r\nSSH-2.0\r\n")
    answer.feed(b"more")
    assert (answer.status, answer.after_head) == (200, b"SSH-2.0\r\nmore")


@pytest.mark.parametrize("value", ["a\r\nX-Other: b", "a\nb", "a\rb", "a\0"])
def test_a_header_cannot_become_two(value):
    with pytest.raises(NotHttp):
        encode_head("GET / HTTP/1.1", [("X-A", value)])


@given(
    st.lists(st.tuples(st.sampled_from(["a", "X-B"]), st.text("xy:é", max_size=5)), max_size=4),
    st.lists(st.binary(min_size=1, max_size=20), max_size=4),
    st.lists(st.integers(0, 200), max_size=8),
)
def test_an_answer_reads_the_same_wherever_it_is_cut(headers, chunks, cuts):
    headers = [*headers, ("Transfer-Encoding", "chunked")]
    said = b"HTTP/1.1 100 Continue\r\n\r\n" + encode_head("HTTP/1.1 200 Very well", headers)
    said += b"".join(map(chunk_of, [*chunks, b""]))
    answer = ResponseParser("GET")
    for start, end in pairwise([0, *sorted(cuts), len(said) + 200]):
        answer.feed(said[start:end])
    assert answer.headers == headers
    assert (answer.status, answer.reason, answer.take()) == (200, "Very well", b"".join(chunks))
    assert answer.is_over and answer.keeps_alive
