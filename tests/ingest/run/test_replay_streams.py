"""Streams that the client closed, and those that answer other requests, as MCP's do."""

import asyncio
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import httpx
import pytest

from tests.support.command import mellow
from tests.support.proxying import told
from tests.support.upstream import event

SDK = (sys.executable, Path(__file__).with_name("mcp_over_http.py"))
CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
RESULT = event({"jsonrpc": "2.0", "id": 1, "result": {}})
NEWS = event({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["stateless", "streamable", "sse"])
async def test_the_official_sdk_replays_without_its_server(core, transport):
    server = await asyncio.create_subprocess_exec(*SDK, "serve", transport, stdout=PIPE)
    try:
        client = (*SDK, "ask", transport, int(await server.stdout.readline()))
        live = await mellow("run", "--", *client)
    finally:
        server.kill()
        await server.wait()

    again = await mellow("run", "--replay", "last", "--", *client)

    assert "1.0 of 2.0\n42 of CD-200" in live.out, live.err
    assert (again.status, again.out) == (0, live.out), again.err
    calls = [record for record in await core.log.page(limit=100) if record.role == "tool-call"]
    assert [(call.kind, call.tool) for call in calls] == [("mcp", "stock")] * 4
    # Over SSE a result comes on another stream, and the client may leave before its POST has ended.
    if transport != "sse":
        results = {(call.outcome, call.gist) for call in calls}
        assert results == {("ok", "42 of AB-100"), ("ok", "42 of CD-200")}
    if transport == "stateless":
        forked = await mellow("fork", calls[0].seq, "--result", "none left", "--yes")
        assert "none left\n" in forked.out and "42 of CD-200" in forked.out, forked.err


@pytest.mark.parametrize("sent", [RESULT, NEWS])
async def test_a_standing_stream_waits_for_the_request_and_stays_open(
    run, upstream, replaying, sent
):
    async def answer(call):
        if call.method == "GET":
            await call.begin()
            await call.closed_by_caller()
        else:
            await asyncio.sleep(0.002)  # Events are timed to the millisecond.
            await upstream.calls[0].send(sent)
            await call.reply(status=202)

    async def talk(client):
        async with client.stream("GET", upstream.url) as stream:
            chunks = stream.aiter_raw()
            first = asyncio.ensure_future(anext(chunks))
            assert not (await asyncio.wait([first], timeout=0.05))[0]
            await client.post(upstream.url, json=CALL)
            assert await first == sent
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(chunks), 0.05)

    upstream.answer = answer
    await talk(run.client)
    async with replaying() as again:
        await talk(again.client)

    assert (again.playback.replayed, told(again)) == (2, "")


async def test_a_program_that_waits_for_more_than_was_recorded_is_stopped(
    run, upstream, replaying, monkeypatch
):
    async def begin_only(call):
        await call.begin()
        await call.send(NEWS)
        await call.closed_by_caller()

    upstream.answer = begin_only
    async with run.client.stream("POST", upstream.url) as stream:
        await anext(stream.aiter_raw())
    monkeypatch.setattr("mellow.ingest.run.offline.response._HANG_UP_SECONDS", 0)

    async with replaying() as again:
        with pytest.raises(httpx.RemoteProtocolError):
            await again.client.post(upstream.url)

    assert "waits for more" in again.playback.failure


async def test_a_standing_stream_that_was_not_recorded_is_declined(run, upstream, replaying):
    await run.client.post(upstream.url, json=CALL)

    async with replaying() as again:
        await again.client.post(upstream.url, json=CALL)
        headers = {"Accept": "text/event-stream", "Mcp-Session-Id": "1"}
        assert (await again.client.get(upstream.url, headers=headers)).status_code == 405

    assert not again.playback.failure


async def test_a_background_call_replays_with_its_polls_and_counts_once(run, upstream, replaying):
    async def ask(client):
        request = {"model": "smol", "input": "Hi", "background": True}
        states = [await client.post(f"{upstream.url}/v1/responses", json=request)]
        states += [await client.get(f"{upstream.url}/v1/responses/resp_1") for _ in range(2)]
        return [state.json()["status"] for state in states]

    statuses = ["queued", "in_progress", "completed"]
    remaining = iter(statuses)
    upstream.answer = lambda call: call.reply({"id": "resp_1", "status": next(remaining)})
    await ask(run.client)

    async with replaying() as again:
        assert await ask(again.client) == statuses

    assert told(again) == ""
    assert [entry.record.kind for entry in await again.entries()].count("model") == 1
