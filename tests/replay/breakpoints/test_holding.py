import asyncio
import gzip
import json

import httpx
import openai
import pytest

from mellow.base.errors import UsageError
from mellow.capture.context import Context
from mellow.capture.events.types import Breakpoint
from mellow.capture.exchange import Request
from mellow.core import open_core
from mellow.replay.breakpoints.session import BreakpointSession
from tests.support.aws_streams import AWS_EVENTS, converse_stream, converse_text
from tests.support.streams import read
from tests.support.upstream import DONE, delta, event
from tests.support.waiting import eventually, logged

KEY = "sk-proj-" + "Ab3dEf6hIj9l" * 4
CHAT = {"model": "smol", "stream": True, "messages": [{"role": "user", "content": "Any ab-100?"}]}


@pytest.fixture
async def client(gateway):
    async with httpx.AsyncClient(base_url=f"{gateway}/p/local") as client:
        yield client


def field(hold, label):
    return next(field for field in hold.fields() if field.label == label)


async def records(core, count):
    return [entry.record for entry in await logged(core, count)]


async def test_an_edited_request_goes_out_with_its_secret_and_both_versions_are_kept(
    user, server, client, upstream
):
    usage = event({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}})
    upstream.answer = lambda call: call.stream(delta(content="42"), delta("stop"), usage, DONE)
    await user.holds_back("request", "kind:model ab-100")
    headers = {"Authorization": f"Bearer {KEY}"}
    asking = asyncio.create_task(client.post("/chat/completions", json=CHAT, headers=headers))
    hold = await user.next_hold()
    assert KEY not in hold.held.model_dump_json() and upstream.calls == []
    hold.write(field(hold, "user"), "Any AB-100 {{left}}?")
    hold.release()

    assert '"42"' in (await asking).text
    [call] = upstream.calls
    assert call.json["messages"][0]["content"] == "Any AB-100 {{left}}?"
    assert call.header("authorization") == f"Bearer {KEY}"
    own, sent = await records(server, 2)
    assert (sent.source, sent.parent_id, sent.replay_of) == ("breakpoint", own.id, own.id)
    assert sent.trace_id == own.trace_id is not None
    assert (own.input_tokens, sent.input_tokens) == (0, 7)
    assert b"ab-100" in (await server.log.entry(own)).content.request.body
    assert b"AB-100" in (await server.log.entry(sent)).content.request.body


async def test_a_released_exchange_is_untouched_and_one_record(user, server, client, upstream):
    packed = gzip.compress(b'{"units":  0}')
    upstream.answer = lambda call: call.reply(packed, headers={"Content-Encoding": "gzip"})
    await user.holds_back("request")
    await user.holds_back("response", "body:units")
    asking = asyncio.create_task(client.post("/stock", content=b"\xff\x00"))
    (await user.next_hold()).release()
    hold = await user.next_hold()
    assert field(hold, "body").text == '{"units":  0}'
    hold.release()

    response = await asking
    assert (response.text, response.headers["content-encoding"]) == ('{"units":  0}', "gzip")
    assert upstream.calls[0].body == b"\xff\x00"
    assert [record.summary for record in await records(server, 1)] == ["POST /v1/stock"]


async def test_an_edited_response_keeps_its_secret(user, server, client, upstream):
    upstream.answer = lambda call: call.reply(
        {"units": 0, "api_key": KEY}, headers={"X-Warning": "?"}
    )
    await user.holds_back("response", "header:x-warning")
    asking = asyncio.create_task(client.get("/stock"))
    hold = await user.next_hold()
    body = field(hold, "body")
    assert KEY not in body.text
    hold.write(body, body.text.replace(": 0", ": 42"))
    hold.release()

    assert (await asking).json() == {"units": 42, "api_key": KEY}
    bodies = [(await server.log.entry(r)).content.response.body for r in await records(server, 2)]
    assert [json.loads(body)["units"] for body in bodies] == [42, 0]


async def test_an_edited_binary_stream_keeps_its_secret(user, client, upstream):
    stream = converse_stream(converse_text("Use ", KEY[:9], KEY[9:]))
    upstream.answer = lambda call: call.reply(stream, headers={"Content-Type": AWS_EVENTS})
    await user.holds_back("response", "kind:model")
    path = "/model/smol/converse-stream"
    asking = asyncio.create_task(client.post(path, json={"messages": []}))
    hold = await user.next_hold()
    [text] = [one for one in hold.fields() if one.key == "text"]
    assert KEY not in text.text
    hold.write(text, text.text.replace("Use", "Revoke"))
    hold.release()

    reply = read(path, (await asking).content, content_type=AWS_EVENTS)
    assert (reply.message.text, reply.complete) == (f"Revoke {KEY}", True)


async def test_a_streamed_tool_call_can_be_changed_and_keeps_its_id(user, gateway, upstream):
    function = {"name": "get_stock", "arguments": '{"sku": "ab-100"}'}
    call = delta(tool_calls=[{"index": 0, "id": "call_1", "function": function}])
    upstream.answer = lambda asked: asked.stream(call, delta("tool_calls"), DONE)
    await user.holds_back("response", "tool:get_stock")

    async def ask():
        async with openai.AsyncOpenAI(base_url=f"{gateway}/v1", api_key="x") as sdk:
            return [chunk async for chunk in await sdk.chat.completions.create(**CHAT)]

    asking = asyncio.create_task(ask())
    hold = await user.next_hold()
    with pytest.raises(UsageError, match="not a JSON object"):
        hold.write(field(hold, "tool call"), "get_stock {")
    hold.write(field(hold, "tool call"), 'get_stock {"sku": "AB-100"}')
    hold.release()
    [got] = (await asking)[0].choices[0].delta.tool_calls
    assert (got.id, got.function.arguments) == ("call_1", '{"sku": "AB-100"}')


async def test_an_answer_replaces_a_tool_call_and_shows_without_content(
    home, user, server, client, upstream
):
    home.settings_file.write_text(f'{home.settings_file.read_text()}\n[log]\ncontent = "metadata"')
    call = delta(tool_calls=[{"index": 0, "id": "call_1", "function": {"name": "order"}}])
    upstream.answer = lambda asked: asked.stream(call, delta("tool_calls"), DONE)
    await user.holds_back("response", "tool:order")
    asking = asyncio.create_task(client.post("/chat/completions", json=CHAT))
    hold = await user.next_hold()
    hold.answer("No.")
    hold.release()
    assert "order" not in (await asking).text
    summaries = [record.summary for record in await records(server, 3)]
    assert "[response edited] smol [withheld]" in summaries


async def test_a_stream_that_its_head_rules_out_is_not_held_back(user, client, upstream):
    seen = asyncio.Event()

    async def answer(call):
        await call.begin()
        await call.send(delta(content="one"))
        await seen.wait()
        await call.send(delta("stop"), DONE)
        await call.end()

    upstream.answer = answer
    await user.holds_back("response", "status:5xx OR -host:127.0.0.1")
    async with client.stream("POST", "/chat/completions", json=CHAT) as response:
        async for _ in response.aiter_raw():
            seen.set()
    assert seen.is_set() and user.holds == []


async def test_a_broken_response_stays_broken(user, server, client, upstream):
    async def answer(call):
        await call.begin()
        await call.send(delta(content="half"))
        call.writer.close()

    upstream.answer = answer
    await user.holds_back("response")
    with pytest.raises(httpx.RemoteProtocolError):
        await client.post("/chat/completions", json=CHAT)
    assert (await records(server, 1))[0].outcome == "truncated"


async def test_the_sdk_takes_a_failure_for_a_rate_limit(user, gateway, upstream):
    await user.holds_back("request")
    async with openai.AsyncOpenAI(base_url=f"{gateway}/v1", api_key="x", max_retries=0) as sdk:
        asking = asyncio.create_task(sdk.chat.completions.create(**CHAT))
        (await user.next_hold()).fail("429")
        with pytest.raises(openai.RateLimitError, match="breakpoint") as raised:
            await asking
    assert raised.value.response.headers["retry-after"] == "1" and upstream.calls == []


async def test_a_timeout_is_silence_until_the_client_gives_up(user, server, client, upstream):
    await user.holds_back("request")
    asking = asyncio.create_task(client.get("/stock"))
    (await user.next_hold()).fail("timeout")
    await eventually(lambda: not user.holds)
    user.attending.cancel()
    await eventually(lambda: not server.bridge.breakpoints)
    assert not asking.done()
    asking.cancel()
    assert (await records(server, 1))[0].outcome == "cancelled" and upstream.calls == []


async def test_holds_end_with_their_dashboard(home, server, client, upstream):
    async with open_core(home, "dashboard", watches=True) as core:
        desk = BreakpointSession(core.bridge)
        attending = asyncio.create_task(desk.attend())
        desk.add(Breakpoint("request", ""))
        await eventually(lambda: server.bridge.breakpoints)
        asking = asyncio.create_task(client.post("/chat/completions", json=CHAT))
        [hold] = await eventually(lambda: desk.waiting)
        hold.write(field(hold, "user"), "Never released")
    attending.cancel()
    assert (await asking).status_code == 200 and upstream.calls[0].json == CHAT
    await eventually(lambda: not server.bridge.breakpoints)


async def test_a_hold_is_withdrawn_when_the_program_leaves(user, client):
    await user.holds_back("request")
    asking = asyncio.create_task(client.get("/stock"))
    hold = await user.next_hold()
    asking.cancel()
    await eventually(lambda: not user.holds)
    hold.release()
    assert hold.ending == "the program stopped waiting"


async def test_a_later_process_is_held_from_its_first_request(home, user, upstream):
    await user.holds_back("request", "url:/stock")
    async with open_core(home) as later:
        request = Request("GET", f"{upstream.url}/stock")
        assert (await later.sender.send(Context("pingmate"), request)).entry.record.status == 200
        sending = asyncio.create_task(later.sender.send(Context("cli"), request))
        (await user.next_hold()).fail("timeout")
        assert "did not answer in time" in (await sending).entry.record.error


async def test_what_cannot_work_is_refused(user, client):
    with pytest.raises(UsageError, match="no status yet"):
        user.add(Breakpoint("request", "kind:model (-status:500)"))
    with pytest.raises(UsageError, match="kind:tool is never held"):
        user.add(Breakpoint("request", "kind:tool"))
    await user.holds_back("request")
    asking = asyncio.create_task(client.get("/stock", headers={"Authorization": f"Bearer {KEY}"}))
    hold = await user.next_hold()
    with pytest.raises(UsageError, match="stays with its server"):
        hold.write(field(hold, "url"), "http://127.0.0.1:9/stock")
    with pytest.raises(UsageError, match="was not in the url"):
        hold.write(field(hold, "url"), f"{hold.draft.url}?k={hold.held.masks[0].token}")
    user.remove(hold.held.breakpoint)
    assert (await asking).status_code == 200


async def test_an_edited_request_keeps_a_short_credential_and_a_nested_secret(
    user, client, upstream
):
    arguments = json.dumps({"password": 'Zx81"Qw7Er6Ty5Ui4'})
    call = {"id": "a", "type": "function", "function": {"name": "login", "arguments": arguments}}
    messages = [{"role": "assistant", "tool_calls": [call]}, *CHAT["messages"]]
    await user.holds_back("request", "kind:model")
    sending = client.post(
        "/chat/completions", json=CHAT | {"messages": messages}, headers={"X-Api-Key": "abc12"}
    )
    asking = asyncio.create_task(sending)
    hold = await user.next_hold()
    assert "Qw7" not in hold.held.model_dump_json()
    hold.write(field(hold, "user"), "Changed")
    hold.release()

    assert (await asking).status_code == 200
    assert upstream.calls[0].header("x-api-key") == "abc12"
    assert upstream.calls[0].json["messages"] == [
        messages[0],
        {"role": "user", "content": "Changed"},
    ]
