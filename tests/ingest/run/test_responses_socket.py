import asyncio
import json
import sys

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from mellow.capture.events import Streamed
from tests.support.leaks import assert_nowhere
from tests.support.sockets import (
    SocketModel,
    create,
    dial,
    last_event,
    said,
    socket_server,
    text_of,
    turn,
)
from tests.support.waiting import PATIENCE, logged

KEY = "sk-proj-Zq81LmXw7Tb3Vn5Rk9Yc2Hd4"


@pytest.fixture
async def model(users_authority):
    model = SocketModel()
    async with socket_server(model, users_authority.context_for("127.0.0.1")) as url:
        model.url = f"{url}/v1/responses"
        yield model


async def converse(run, url):
    """A warm-up, a tool call and its result, each with only its new input."""
    async with dial(url, run, additional_headers={"Authorization": f"Bearer {KEY}"}) as socket:
        warm = await turn(socket, [], generate=False, store=False)
        asked = await turn(socket, "stock?", previous_response_id=warm["response"]["id"])
        call_id = asked["response"]["output"][0]["call_id"]
        result = [{"type": "function_call_output", "call_id": call_id, "output": "7 left"}]
        return await turn(socket, result, previous_response_id=asked["response"]["id"])


async def calls_of(run):
    return [entry for entry in await run.entries() if entry.record.kind == "model"]


async def test_each_turn_is_a_model_call_with_its_whole_history(run, model):
    assert text_of(await converse(run, model.url)) == "3 items"

    records = [entry.record for entry in await logged(run.core, 5)]
    assert [(one.kind, one.summary) for one in records] == [
        ("http", "GET /v1/responses"),
        ("http", "smol: warm-up"),
        ("model", 'smol → stock(sku="AB-100")'),
        ("tool", 'stock(sku="AB-100") → 7 left'),
        ("model", "smol: 3 items"),
    ]
    assert [one.input_tokens for one in records if one.kind == "model"] == [5, 5]
    body = json.loads((await calls_of(run))[-1].content.request.body)
    assert [item.get("type") for item in body["input"]] == [
        None,
        "function_call",
        "function_call_output",
    ]
    assert body.keys() == {"model", "input", "stream"}
    assert model.messages[1] == create("stock?", previous_response_id="resp_1")
    [handshake] = model.handshakes
    assert handshake.headers["Authorization"] == f"Bearer {KEY}"
    assert handshake.headers["Sec-WebSocket-Extensions"] == "permessage-deflate"
    await assert_nowhere(run.core, KEY)


async def test_the_openai_sdk_is_recorded_and_replayed(run, model, replaying):
    program = f"""
import openai
client = openai.OpenAI(base_url="{model.url.removesuffix("/responses")}", api_key="{KEY}")
with client.responses.connect() as connection:
    options = {{}}
    for text in "one", "two":
        connection.response.create(model="smol", input=text, store=False, **options)
        response = next(e for e in connection if e.type == "response.completed").response
        options = {{"previous_response_id": response.id}}
        print(response.output_text)
"""
    assert await run.program(sys.executable, "-c", program) == "1 items\n3 items\n"
    async with replaying() as again:
        assert await again.program(sys.executable, "-c", program) == "1 items\n3 items\n"

    assert (again.playback.failure, len(model.handshakes)) == (None, 1)


async def test_a_live_turn_can_continue_one_from_the_recording(run, model, replaying):
    await converse(run, model.url)

    async with replaying(live_from=-1) as again:
        assert text_of(await converse(again, model.url)) == "3 items"

    assert len(model.messages) == 4
    sent = json.loads(model.messages[-1])
    assert (sent.keys(), len(sent["input"])) == ({"type", "model", "input"}, 3)


async def test_a_turn_that_is_not_in_the_recording_gets_an_error_event(run, model, replaying):
    await converse(run, model.url)

    async with replaying() as again, dial(model.url, again) as socket:
        refused = await turn(socket, "something else", stream_id="b")

    assert (refused["status"], refused["stream_id"]) == (400, "b")
    assert "not in the recording" in refused["error"]["message"]
    assert len(model.handshakes) == 1


async def test_an_error_fails_its_turn_only_and_replays(run, model, replaying):
    async def program(run):
        async with dial(model.url, run) as socket:
            return [await turn(socket, "a", previous_response_id="gone"), await turn(socket, "b")]

    live = await program(run)
    async with replaying() as again:
        assert await program(again) == live

    assert live[0]["error"]["code"] == "previous_response_not_found"
    assert [(r.status, r.outcome, r.error) for r, _ in await calls_of(run)] == [
        (400, "failed", "No such response."),
        (200, "ok", None),
    ]


async def test_a_turn_streams_live_and_a_close_in_its_middle_truncates_it(run, replaying):
    may_close = asyncio.Event()

    async def talk(socket):
        await socket.recv()
        await socket.send(json.dumps({"type": "response.output_text.delta", "delta": "Hel l"}))
        await asyncio.wait_for(may_close.wait(), PATIENCE)
        await socket.close(1012, "restarting")

    async with socket_server(talk) as url, dial(f"{url}/responses", run) as socket:
        with run.core.bus.subscribe(Streamed) as events:
            await socket.send(create("hi"))
            assert (await anext(events.batches())).events[0].text.startswith("Hel")
        may_close.set()
        with pytest.raises(ConnectionClosed, match=r"1012.*restarting"):
            await last_event(socket)
    async with replaying() as again, dial(f"{url}/responses", again) as socket:
        await socket.send(create("hi"))
        assert "Hel" in await socket.recv()
        with pytest.raises(ConnectionClosed):
            await socket.recv()

    [(record, content)] = await calls_of(run)
    assert (record.outcome, record.summary) == ("truncated", "smol: Hel l")
    assert b"1012 restarting" in content.response.body
    assert again.playback.failure is None


async def test_a_client_that_leaves_in_mid_turn_closes_the_providers_socket(run):
    closed = asyncio.Event()

    async def talk(socket):
        await socket.recv()
        await socket.send(json.dumps({"type": "response.output_text.delta", "delta": "Hel l"}))
        await socket.wait_closed()
        closed.set()

    async with socket_server(talk) as url:
        async with dial(f"{url}/responses", run) as socket:
            await socket.send(create("hi"))
            await socket.recv()
        await closed.wait()

    assert [entry.record.outcome for entry in await logged(run.core, 2)] == ["ok", "cancelled"]


async def test_lanes_run_side_by_side(run):
    async def talk(socket):
        model = SocketModel()
        asked = [json.loads(await socket.recv()) for _ in "ab"]
        streams = [model.events(one, [{}] * len(one["input"])) for one in asked]
        for events in zip(*streams, strict=True):
            for event in reversed(events):
                await socket.send(json.dumps(event))

    async with socket_server(talk) as url, dial(f"{url}/responses", run) as socket:
        await socket.send(create("x", stream_id="a"))
        await socket.send(create("yy", stream_id="b"))
        ends = [await last_event(socket) for _ in "ab"]

    assert {one["stream_id"]: text_of(one) for one in ends} == {"a": "1 items", "b": "2 items"}
    answers = {json.loads(c.request.body)["input"]: r.summary for r, c in await calls_of(run)}
    assert answers == {"x": "smol: 1 items", "yy": "smol: 2 items"}


async def test_a_steered_response_and_its_successor_are_both_recorded(run):
    async def talk(socket):
        def event(kind, **response):
            return socket.send(json.dumps({"type": f"response.{kind}", "response": response}))

        await socket.recv()
        await event("created", id="r1")
        assert json.loads(await socket.recv())["type"] == "response.steer"
        await event("completed", id="r1", output=[said("long")])
        await event("created", id="r2", previous_response_id="r1")
        await event("completed", id="r2", output=[said("short")])

    async with socket_server(talk) as url, dial(f"{url}/responses", run) as socket:
        await socket.send(create("tell me"))
        await socket.recv()
        steer = {"type": "response.steer", "previous_response_id": "r1", "input": "briefly"}
        await socket.send(json.dumps(steer))
        assert [text_of(await last_event(socket)) for _ in "ab"] == ["long", "short"]

    successor = (await calls_of(run))[-1]
    assert (successor.record.summary, successor.record.question) == ("smol: short", "briefly")


async def test_a_refused_handshake_reaches_the_client_and_replays(run, upstream, replaying):
    upstream.answer = lambda call: call.reply(b"Use HTTP.", 426)

    async def status(run):
        with pytest.raises(InvalidStatus) as refused:
            await dial(f"{upstream.url}/v1/responses", run)
        return refused.value.response.status_code

    assert await status(run) == 426
    async with replaying() as again:
        assert await status(again) == 426


async def test_a_huge_turn_goes_out_whole_beside_another_and_can_be_continued(run, model):
    long = "An é and a long question. " * 200_000
    async with dial(model.url, run) as socket:
        await socket.send(create(f"{long}{KEY}", stream_id="a"))
        await socket.send(create("Short", stream_id="b"))
        ended = [await last_event(socket), await last_event(socket)]
        [first] = [event["response"]["id"] for event in ended if event["stream_id"] == "a"]
        assert text_of(await turn(socket, "More", previous_response_id=first)) == "3 items"

    given = [json.loads(text)["input"] for text in model.messages]
    assert sorted(given[:2]) == [f"{long}{KEY}", "Short"] and given[2] == "More"
    await logged(run.core, 4)
    last = json.loads((await calls_of(run))[-1].content.request.body)
    assert last["input"][0]["content"].startswith(f"{long}__masked_")
