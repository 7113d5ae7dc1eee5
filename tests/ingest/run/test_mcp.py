import json

import pytest

from mellow.analysis.traces import load_actions
from mellow.capture.mcp import result_in
from tests.support.upstream import event
from tests.support.waiting import logged

SESSION = {"Mcp-Session-Id": "1", "Accept": "application/json, text/event-stream"}
PARAMS = {"name": "stock", "arguments": {"sku": "AB-100"}}
CALL = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": PARAMS}
TEXT = {"content": [{"type": "text", "text": "none left"}]}


def response(**fields):
    return {"jsonrpc": "2.0", "id": 7, **fields}


@pytest.mark.parametrize(
    ("fields", "outcome", "gist"),
    [
        ({"result": TEXT}, "ok", "none left"),
        ({"result": TEXT | {"isError": True}}, "failed", "none left"),
        ({"error": {"code": -32602, "message": "Bad sku"}}, "failed", "Bad sku (error -32602)"),
    ],
)
async def test_a_tool_call_has_its_name_and_outcome_and_replays(
    run, upstream, replaying, fields, outcome, gist
):
    upstream.answer = lambda call: call.reply(response(**fields))
    await run.client.post(upstream.url, json=CALL)

    async with replaying() as again:
        assert (await again.client.post(upstream.url, json=CALL)).json() == response(**fields)

    [(record, _)] = await run.entries()
    assert (record.kind, record.role, record.tool) == ("mcp", "tool-call", "stock")
    assert (record.outcome, record.gist, record.status) == (outcome, gist, 200)
    assert "AB-100" in record.label and record.arguments_hash
    [action] = (await load_actions(run.core.log, run.trace_id)).actions
    assert action.call.parsed_arguments() == PARAMS["arguments"]
    assert [json.loads(action.result)] == list(fields.values())


@pytest.mark.parametrize(
    ("last", "outcome"), [(response(result=TEXT), "ok"), (response(id=8, result={}), "cancelled")]
)
async def test_a_client_may_leave_once_it_has_its_own_result(run, upstream, last, outcome):
    async def answer(call):
        await call.begin()
        await call.send(event({"jsonrpc": "2.0", "method": "notifications/progress"}) + event(last))
        await call.closed_by_caller()

    upstream.answer = answer
    async with run.client.stream("POST", upstream.url, json=CALL) as stream:
        await anext(stream.aiter_raw())

    [(record, content)] = await logged(run.core)
    assert (record.outcome, result_in(content.response)) == (outcome, last["result"])


async def test_a_standing_stream_is_no_failure_and_stays_open_in_a_replay(run, upstream, replaying):
    async def answer(call):
        if call.method == "DELETE":
            await call.reply(b"", 405)
            return
        await call.begin()
        await call.send(b": ping\n\n")
        await call.closed_by_caller()

    async def talk(client):
        async with client.stream("GET", upstream.url, headers=SESSION) as stream:
            assert await anext(stream.aiter_raw()) == b": ping\n\n"
        assert (await client.delete(upstream.url, headers=SESSION)).status_code == 405

    upstream.answer = answer
    await talk(run.client)
    async with replaying() as again:
        await talk(again.client)

    for entries in await run.entries(), await again.entries():
        assert {(record.summary, record.outcome) for record, _ in entries} == {
            ("stream from the server", "ok"),
            ("end of the session → not offered", "ok"),
        }


async def test_other_json_rpc_stays_http(run, upstream):
    upstream.answer = lambda call: call.reply(response(error={"code": 3}))
    await run.client.post(upstream.url, json=CALL | {"method": "eth_call"})

    [(record, _)] = await run.entries()
    assert (record.kind, record.outcome) == ("http", "ok")
