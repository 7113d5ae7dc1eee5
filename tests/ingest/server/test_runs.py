import asyncio
import json
import os
import shutil
from asyncio.subprocess import PIPE

import pytest

from mellow.core import open_core
from mellow.ingest.server import service
from mellow.ingest.server.api import streaming
from mellow.runtime.approval import Answer, answer_questions
from tests.support.leaks import assert_nowhere
from tests.support.paths import ROOT
from tests.support.shop import (
    RUN,
    STOCK,
    Shop,
    bearer,
    events_in,
    payloads,
    read_until,
    run_body,
    run_over_http,
)
from tests.support.upstream import delta
from tests.support.waiting import eventually, logged
from tests.support.wire import ask, connection

ASKING = f'{STOCK}approval = "ask"'


@pytest.fixture
def shop(home, upstream):
    return Shop(home, upstream)


@pytest.fixture
def key(home):
    return bearer(home, "agent:shop", "read")


async def stall(call):
    await call.begin()
    await call.send(delta(content="Let me see "))
    await call.closed_by_caller()


async def test_a_run_streams_its_steps_and_ends_with_complete(shop, gateway, key):
    shop.calls("ab-100").says("There are ", "42.")
    *events, last = await run_over_http(gateway, key)
    assert {(event["type"], *event["event"]) for event in events} == {
        ("mellow-event", "type", "payload")
    }
    [call], [result] = payloads(events, "tool-call"), payloads(events, "tool-result")
    assert (call["toolName"], call["args"]) == ("get_stock", {"sku": "ab-100"})
    assert (result["toolName"], result["result"]) == ("get_stock", {"units": 42})
    assert "".join(one["text"] for one in payloads(events, "text-delta")) == "There are 42."
    data = last.pop("data")
    assert last == {"type": "complete", "isComplete": True}
    assert set(data) == {"text", "threadId", "traceId", "recordId", "outcome", "executedTools"}
    [tool] = data["executedTools"]
    assert isinstance(tool.pop("executionTime"), int)
    assert tool == {"toolName": "get_stock", "success": True, "result": {"units": 42}}

    trace = json.loads((await ask(gateway, "GET", f"/v1/traces/{data['traceId']}", key)).body)
    assert [(one["kind"], one["source"], one["outcome"]) for one in trace["records"]] == [
        (kind, "api", "ok") for kind in ("run", "model", "tool", "http", "model")
    ]


async def test_a_failed_tool_has_an_error_and_scores_are_added_on_request(shop, gateway, key):
    shop.other = lambda call: call.reply({}, 500 if "bad" in call.target else 200)
    shop.calls("a", "bad", "b", "c").says("Done")
    data = (await run_over_http(gateway, key, logToolScore=True))[-1]["data"]
    assert set(data["executedTools"][1]) == {"toolName", "success", "executionTime", "error"}
    [score] = data["toolScores"]
    assert (score["toolName"], score["calls"], score["failures"]) == ("get_stock", 4, 1)
    assert (score["successRate"], score["parameterQuality"]) == (0.75, 1)
    assert score["selectionAccuracy"] is None
    assert 0 < score["minTime"] <= score["meanTime"] <= score["maxTime"]
    assert sum(bucket["calls"] for bucket in score["histogram"]) == 4
    assert score["recommendations"][0].startswith("1 of 4 calls that ran failed")


async def test_a_failed_run_still_completes_with_its_trace(shop, gateway, key):
    shop.turns.append(lambda call: call.reply({"error": {"message": "No such model"}}, 404))
    data = (await run_over_http(gateway, key))[-1]["data"]
    assert "No such model" in data["error"]
    assert (data["outcome"], len(data["traceId"]), data["executedTools"]) == ("failed", 32, [])


@pytest.mark.parametrize("body", [b"null", b'{"a":NaN,"b":"\\ud800"}', b"1" + b"0" * 30])
async def test_odd_tool_results_reach_the_caller_as_valid_json(shop, gateway, key, body):
    shop.other = lambda call: call.reply(body)
    shop.calls("a").says("Done")
    [tool] = (await run_over_http(gateway, key))[-1]["data"]["executedTools"]
    assert set(tool) == {"toolName", "success", "executionTime", "result"}


async def test_the_caller_gets_the_exact_answer_and_its_record_no_secret(
    shop, server, gateway, key
):
    secret = "sk-" + "CANARY1x" * 5
    shop.says("It is ", secret[:9], secret[9:])
    *_, complete = await run_over_http(gateway, key, message=f"Repeat {secret}")
    assert complete["data"]["text"] == f"It is {secret}"
    await assert_nowhere(server, key.split()[-1], 3)
    record, content = (await assert_nowhere(server, secret, 3))[0]
    assert (record.kind, record.source, record.status, record.outcome) == ("api", "api", 200, "ok")
    assert events_in(content.response.body)[-1]["type"] == "complete"


async def test_a_thread_goes_on_and_is_closed_to_other_agents_keys(home, shop, gateway, key):
    shop.write("", "other")
    shop.says("One").says("Two")
    thread = (await run_over_http(gateway, key))[-1]["data"]["threadId"]
    outsider = bearer(home, "agent:other")
    for target in (RUN, "/v1/agents/other/run"):
        got = await ask(gateway, "POST", target, outsider, body=run_body(threadId=thread))
        assert got.status == 403
    await run_over_http(gateway, key, threadId=thread, message="More?")
    said = [message["content"] for message in shop.upstream.calls[-1].json["messages"]]
    assert said == ["Stock?", "One", "More?"]


async def test_bad_requests_say_what_is_wrong(home, shop, server, gateway):
    key = bearer(home, "agents")
    shop.write("max_steps = 0", "broken")
    cases = [
        (RUN, b"message=Hi", 400, "must be a JSON object"),
        (RUN, b"{}", 400, "message is missing"),
        (RUN, run_body(message=" "), 400, "must not be empty"),
        (RUN, run_body(message=1), 400, "valid string"),
        (RUN, run_body(threadID="a"), 400, "Did you mean threadId?"),
        (RUN, run_body(threadId=""), 400, "threadId"),
        (RUN, run_body(message="x" * 2**23), 413, "larger than 8 MB"),
        ("/v1/agents/Shop/run", run_body(), 404, "no agent named Shop"),
        ("/v1/agents/local%2Fsmol/run", run_body(), 404, "no agent named local/smol"),
        ("/v1/agents/broken/run", run_body(), 503, "max_steps"),
        ("/v1/agents", b"{}", 405, "takes GET"),
    ]
    for target, body, status, problem in cases:
        got = await ask(gateway, "POST", target, key, body=body)
        assert (got.status, problem in got.message) == (status, True), got.message
    assert shop.upstream.calls == []
    records = [entry.record for entry in await logged(server, len(cases))]
    assert [(one.kind, one.status) for one in records] == [("api", case[2]) for case in cases]


async def test_a_caller_that_leaves_cancels_the_run(shop, server, gateway, key):
    shop.turns.append(stall)
    async with connection(gateway) as client:
        client.send("POST", RUN, key, body=run_body())
        await client.head()
        await read_until(client, "Let me")
    outcomes = {entry.record.kind: entry.record.outcome for entry in await logged(server, 3)}
    assert outcomes == dict.fromkeys(("api", "run", "model"), "cancelled")


async def test_a_server_that_stops_completes_its_runs(home, shop, key, monkeypatch):
    monkeypatch.setattr(service, "_GRACE_SECONDS", 0.01)
    shop.calls("a").turns.append(stall)
    async with service.serving(home) as server:
        running = asyncio.create_task(run_over_http(server.bridge.me.url, key))
        await eventually(lambda: len(shop.upstream.calls) == 3)
    data = (await running)[-1]["data"]
    assert (data["outcome"], data["error"]) == ("cancelled", "Mellow's server was stopped.")
    assert [tool["success"] for tool in data["executedTools"]] == [True]


async def test_past_the_backlog_events_are_counted_and_complete_is_kept(
    shop, gateway, key, monkeypatch
):
    monkeypatch.setattr(streaming, "BACKLOG_BYTES", 100)
    may_read, write = asyncio.Event(), streaming.EventStream._write

    async def write_slowly(self, batch):
        await may_read.wait()
        await write(self, batch)

    monkeypatch.setattr(streaming.EventStream, "_write", write_slowly)
    shop.calls("a", "b", "c").says("Done")
    running = asyncio.create_task(run_over_http(gateway, key))
    await eventually(lambda: len(shop.upstream.calls) == 5)
    may_read.set()
    events = await running
    assert payloads(events, "skipped")[0]["count"] >= 8
    assert len(events[-1]["data"]["executedTools"]) == 3


async def test_a_silent_run_sends_comments(shop, gateway, key, monkeypatch):
    monkeypatch.setattr(streaming, "HEARTBEAT_SECONDS", 0.01)
    shop.turns.append(lambda call: call.closed_by_caller())
    async with connection(gateway) as client:
        client.send("POST", RUN, key, body=run_body())
        assert (await client.head()).header("content-type") == "text/event-stream"
        assert len(await read_until(client, "\n\n: waiting\n\n")) == 1


async def test_a_dashboard_approves_and_without_one_the_call_is_denied(
    home, shop, server, gateway, key
):
    shop.write(ASKING)
    shop.calls("a").says("No").calls("a").says("Yes")
    [denial] = payloads(await run_over_http(gateway, key), "approval")
    assert denial["decision"] == "deny"

    async def approve(question):
        return Answer("once", question.arguments.replace('"a"', '"edited"'))

    async with open_core(home, "dashboard", watches=True) as dashboard:
        answering = asyncio.create_task(answer_questions(dashboard.bridge, approve))
        await eventually(lambda: server.bridge.dashboards)
        await run_over_http(gateway, key)
        answering.cancel()
    assert [call.target for call in shop.upstream.calls if call.method == "GET"] == [
        "/stock?sku=edited"
    ]


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed.")
async def test_the_node_client_prints_the_tool_calls_and_the_trace(shop, server, gateway, key):
    shop.calls("ab-100").says("Il y en a 42 ✓")
    script = ROOT / "examples" / "run_client.mjs"
    environment = os.environ | {"MELLOW_URL": gateway, "MELLOW_KEY": key.split()[-1]}
    node = await asyncio.create_subprocess_exec(
        "node", script, "shop", "Stock?", stdout=PIPE, env=environment
    )
    printed = (await node.communicate())[0].decode()
    assert printed.splitlines() == [
        'Tool call: get_stock {"sku":"ab-100"}',
        'Tool result: {"units":42}',
        'Answer: "Il y en a 42 ✓"',
        f"Trace: {(await logged(server, 6))[1].record.trace_id}",
    ]
