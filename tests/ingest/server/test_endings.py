"""However a call ends, both sides learn the truth and the log gets exactly one record."""

import asyncio
import gc
import socket

import pytest

from mellow.capture.context import Context
from mellow.capture.events.types import Finished, Notice, Started, Streamed
from mellow.capture.exchange import Request
from mellow.core import open_core
from mellow.ingest.server.service import serving
from tests.support.leaks import assert_nowhere
from tests.support.settings import write_settings
from tests.support.upstream import DONE, delta, event
from tests.support.waiting import eventually, logged
from tests.support.wire import CHAT, ask, chat_body, connection, head

SSE_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
HEL = delta(content="Hel")


def says_and_closes(data):
    async def answer(call):
        call.writer.write(data)
        call.writer.close()

    return answer


@pytest.mark.parametrize(
    "rest",
    [
        b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(HEL), HEL),
        b"Content-Length: 9999\r\n\r\n" + HEL,
        b"\r\n" + HEL,
    ],
    ids=["chunked", "length", "until close"],
)
async def test_a_dropped_upstream_breaks_the_client_too(server, gateway, upstream, rest):
    upstream.answer = says_and_closes(SSE_HEAD + rest)
    got = await ask(gateway)
    assert not got.is_whole
    assert b"DONE" not in got.body
    [entry] = await logged(server)
    assert (entry.record.outcome, entry.record.status) == ("truncated", 200)
    assert entry.content.response.body == HEL


async def test_a_slow_client_still_gets_all_that_came_before_the_drop(server, gateway, upstream):
    data = b"x" * 12_000_000
    upstream.answer = says_and_closes(
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(data), data)
    )
    async with connection(gateway) as client:
        client.send("GET", "/p/local/file")
        await client.head()
        received = 0
        while chunk := await client.reader.read(2**16):
            received += chunk.count(b"x")
    assert received == len(data)


async def test_an_answer_without_a_terminator_is_complete(server, gateway, upstream):
    upstream.answer = lambda call: call.stream(HEL, delta("stop"))
    got = await ask(gateway)
    assert (got.is_whole, got.body) == (True, HEL + delta("stop"))
    assert (await logged(server))[0].record.outcome == "ok"


async def through_the_relay(server, upstream):
    return (await ask(server.bridge.me.url)).body


async def from_mellow_itself(server, upstream):
    request = Request("POST", upstream.url + CHAT, [], chat_body())
    return (await server.sender.send(Context("pingmate"), request)).body


@pytest.mark.parametrize("call_model", [through_the_relay, from_mellow_itself])
async def test_usage_that_comes_long_after_the_finish_reason_is_kept(
    server, upstream, monkeypatch, call_model
):
    usage = event({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}})
    loop = asyncio.get_running_loop()
    real_time = loop.time

    async def answer(call):
        await call.begin()
        with server.bus.subscribe(Streamed) as texts:
            await call.send(HEL, delta("stop"))
            await eventually(lambda: texts.take().events)
        monkeypatch.setattr(loop, "time", lambda: real_time() + 6)
        await ask(server.bridge.me.url, "GET", "/health")  # Timers that are now due have fired.
        await call.send(usage, DONE)
        await call.end()

    upstream.answer = answer
    assert await call_model(server, upstream) == HEL + delta("stop") + usage + DONE
    [(record, _)] = await logged(server)
    assert (record.outcome, record.input_tokens, record.output_tokens) == ("ok", 7, 3)


@pytest.mark.parametrize(("last", "outcome"), [(delta("stop"), "truncated"), (DONE, "ok")])
async def test_a_drop_after_the_finish_reason_is_passed_on(
    server, gateway, upstream, last, outcome
):
    async def answer(call):
        await call.begin()
        await call.send(HEL, last)
        call.writer.close()

    upstream.answer = answer
    got = await ask(gateway)
    assert (got.is_whole, got.body) == (False, HEL + last)
    await from_mellow_itself(server, upstream)
    assert [entry.record.outcome for entry in await logged(server, 2)] == [outcome] * 2


@pytest.mark.parametrize(
    ("chunks", "outcome"), [(None, "cancelled"), ([HEL, HEL], "cancelled"), ([HEL, DONE], "ok")]
)
async def test_a_client_that_leaves_closes_the_upstream(server, gateway, upstream, chunks, outcome):
    closed = asyncio.Event()

    async def answer(call):
        if chunks:
            await call.begin()
            await call.send(*chunks)
        await call.closed_by_caller()
        closed.set()

    upstream.answer = answer
    async with connection(gateway) as client:
        client.send()
        await eventually(lambda: upstream.calls)
        received = b""
        if chunks:
            await client.head()
            while received != b"".join(chunks):
                received += await client.chunk()
    await eventually(closed.is_set)
    [entry] = await logged(server)
    assert entry.record.outcome == outcome
    assert entry.record.error == ("Cancelled by client." if outcome == "cancelled" else None)
    assert (entry.content.response.body if chunks else b"") == received


async def test_a_client_that_leaves_while_uploading_is_recorded(server, gateway, upstream):
    async with connection(gateway) as client:
        client.writer.write(head("POST", CHAT, "Content-Length: 99", "Expect: 100-continue"))
        await client.head()
        client.writer.write(b'{"model":')
    [entry] = await logged(server)
    assert (entry.record.outcome, upstream.calls) == ("cancelled", [])


async def test_a_full_bus_holds_calls_back_and_one_that_leaves_is_never_sent(
    server, gateway, upstream
):
    with server.bus.subscribe(Finished, limit=1, lossless=True):
        await ask(gateway)
        await logged(server)
        async with connection(gateway) as client:
            client.send(body=chat_body("leaves"))
            patient = asyncio.create_task(ask(gateway, body=chat_body("waits")))
            await ask(gateway, "GET", "/health")
        await ask(gateway, "GET", "/health")
        assert len(upstream.calls) == 1
    assert (await patient).status == 200
    assert [call.body for call in upstream.calls[1:]] == [chat_body("waits")]
    assert len(await logged(server, 2)) == 2


async def test_an_upstream_that_is_down_is_a_502_that_says_so(home, server, gateway):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        write_settings(home, f'[providers.down]\nbase_url = "{url}"')
        got = await ask(gateway, "POST", f"{CHAT}?key=CANARY123456")
    assert got.status == 502
    assert "Nothing is listening" in got.message
    [entry] = await assert_nowhere(server, "CANARY123456")
    assert (entry.record.outcome, entry.record.status) == ("failed", None)


@pytest.mark.parametrize(
    "said",
    [
        b"",
        b"CANARY123456 is no HTTP\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nX-Other: CANARY123456\r\n",
        b"HTTP/1.1 200 OK\r\nSet-Cookie: a=CANARY123456\0\r\n\r\n",
    ],
)
async def test_an_answer_that_is_not_http_is_a_502(server, gateway, upstream, said):
    upstream.answer = says_and_closes(said)
    assert (await ask(gateway)).status == 502
    [entry] = await assert_nowhere(server, "CANARY123456")
    assert entry.record.outcome == "failed"


@pytest.mark.parametrize(
    "request_bytes",
    [
        head("GET", "/v1/x", "Authorization: Bearer CANARY123456\0"),
        head("GET", "/v1/x", "X-Api-Key: CANARY123456" + "x" * 70_000),
        head("GET", "/v1/x?key=CANARY123456 y"),
        head("POST", CHAT, "Transfer-Encoding: chunked") + b"CANARY123456\r\n",
    ],
    ids=["nul", "long", "space", "chunk"],
)
async def test_a_request_that_is_not_http_is_refused_quietly(server, gateway, request_bytes):
    with server.bus.subscribe(Notice) as notices:
        async with connection(gateway) as client:
            client.writer.write(request_bytes)
            assert (await client.head()).status == 400
        assert notices.take().events == [
            Notice("Refused a request that is not valid HTTP.", "warning")
        ]


def broken(*_, **__):
    raise RuntimeError("CANARY123456")


@pytest.mark.parametrize(
    "part",
    [
        "mellow.capture.request.RequestSplitter.split",
        "mellow.dialects.dialect.Dialect.message_words",
        "mellow.capture.response._headline",
        "mellow.dialects.reading.ReplyReader.__init__",
        "mellow.dialects.reading.ReplyReader.feed",
        "mellow.dialects.reading.ReplyReader.close",
        "mellow.capture.masking.masker.Masker.find",
        "mellow.capture.masking.masker.Masker.headers",
        "mellow.capture.response.mask_fragments",
    ],
)
async def test_a_fault_in_recording_neither_fails_the_call_nor_leaks(
    server, gateway, upstream, monkeypatch, part
):
    monkeypatch.setattr(part, broken)
    upstream.answer = lambda call: call.say("CANARY", "123456")
    with server.bus.subscribe(Started, Finished) as events:
        got = await ask(gateway, "POST", CHAT, "X-Api-Key: CANARY123456")
        assert (got.status, got.is_whole, got.body.endswith(DONE)) == (200, True, True)
        [entry] = await assert_nowhere(server, "CANARY")
        assert [type(event) for event in events.take().events] == [Started, Finished]
    assert entry.record.outcome == "ok"


async def test_a_fault_in_relaying_still_leaves_one_record(server, gateway, monkeypatch):
    monkeypatch.setattr("mellow.ingest.server.relay.send_request", broken)
    assert (await ask(gateway, "POST", CHAT, "X-Api-Key: CANARY123456")).status == 502
    [entry] = await assert_nowhere(server, "CANARY123456")
    assert entry.record.outcome == "failed"


async def test_stopping_records_the_calls_in_flight(home, upstream, monkeypatch):
    monkeypatch.setattr("mellow.ingest.server.service._GRACE_SECONDS", 0.05)

    async def answer(call):
        await call.begin()
        await call.send(HEL)
        await call.closed_by_caller()

    upstream.answer = answer
    async with serving(home) as server:
        calls = asyncio.gather(*(ask(server.bridge.me.url) for _ in range(3)))
        await eventually(lambda: len(upstream.calls) == 3)
    assert [(got.body, got.is_whole) for got in await calls] == [(HEL, False)] * 3
    async with open_core(home) as core:
        endings = [(e.record.error, e.content.output) for e in await logged(core, 3)]
    assert endings == [("Mellow's server was stopped.", "Hel")] * 3


async def test_a_failed_call_does_not_wait_for_the_collector_to_free_its_body(
    server, gateway, upstream
):
    def requests():
        # With isinstance, each lazy module of an SDK would load.
        return sum(type(one) is Request and b"unique" in one.body for one in gc.get_objects())

    upstream.answer = says_and_closes(b"")
    gc.disable()
    try:
        assert (await ask(gateway, body=chat_body("unique"))).status == 502
        await logged(server)
        await eventually(lambda: not requests())
    finally:
        gc.enable()
