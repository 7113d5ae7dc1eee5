"""Calls that the proxy saw go under the tool calls that the model's traffic implies."""

import json

import pytest

from mellow.analysis.traces.tree import load_trace
from mellow.base.units import SECOND, now
from mellow.capture.context import RUN_VARIABLE
from mellow.ingest.mcp_proxy.recording import record_connection
from mellow.ingest.mcp_proxy.relay import ConnectionEnd, Line
from tests.support.settings import write_settings
from tests.support.traffic import record_chat
from tests.support.waiting import logged

TRACE = "ab" * 16
FOLDER = "/srv/" + "a-long-folder/" * 20


async def record_model_calls(core, all_arguments, start):
    """The model asks for a call with each of the arguments, and gets their results 9 s later."""
    functions = [{"name": "files__read", "arguments": json.dumps(one)} for one in all_arguments]
    calls = [{"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    asking = {"role": "assistant", "tool_calls": calls}
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "text"} for call in calls]
    history = [{"role": "user", "content": "Read them"}, asking, *results]
    answer = json.dumps({"choices": [{"message": asking, "finish_reason": "tool_calls"}]}).encode()
    body = json.dumps({"model": "smol", "messages": history}).encode()
    place = {"source": "run", "trace_id": TRACE}
    await record_chat(core, "Read them", response=answer, started_us=start, **place)
    await record_chat(core, body=body, started_us=start + 9 * SECOND, **place)


async def record_mcp_calls(core, all_arguments, start):
    async def lines():
        for n, arguments in enumerate(all_arguments):
            params = {"name": "read", "arguments": arguments}
            request = {"id": n, "method": "tools/call", "params": params}
            yield Line("client", json.dumps(request).encode(), start + n)
        for n in range(len(all_arguments)):
            yield Line("server", json.dumps({"id": n, "result": {}}).encode(), start + SECOND)
        yield ConnectionEnd("client", True, "Done.", start + 2 * SECOND)

    await record_connection(core.capture, ["files"], start, lines())


@pytest.mark.parametrize("policy", ["full", "metadata"])
@pytest.mark.parametrize(
    ("asked", "sent", "places"),
    [
        (
            [{"path": f"{FOLDER}a"}, {"path": f"{FOLDER}b"}, {"path": f"{FOLDER}c"}],
            [{"path": f"{FOLDER}b"}, {"path": f"{FOLDER}a"}, {"path": f"{FOLDER}c"}],
            [1, 0, 2],
        ),
        ([{"n": 1.0, "é": "x → y"}, {"n": 2}], [{"é": "x → y", "n": 1}, {"n": 2}], [0, 1]),
        ([{}, {"n": 2}], [None, {"n": 2}], [0, 1]),
        ([{"n": 1}, {"n": 1}], [{"n": 1}, {"n": 1}], [1, 0]),
        ([{"n": 1}, {"n": 2}], [{"n": 3}], [None]),
    ],
)
async def test_parallel_calls_each_go_under_their_own_tool_call(
    core, home, monkeypatch, policy, asked, sent, places
):
    write_settings(home, f'[log]\ncontent = "{policy}"')
    await core.recorder.apply_policy()
    monkeypatch.setenv(RUN_VARIABLE, f"00-{TRACE}-{'a' * 16}-01")
    start = now() - 60 * SECOND
    await record_model_calls(core, asked, start)
    await record_mcp_calls(core, sent, start + 3 * SECOND)
    await logged(core, 3 + len(asked) + len(sent))

    records = [step.record for step in (await load_trace(core.log, TRACE)).steps]

    tools = sorted((one for one in records if one.kind == "tool"), key=lambda one: one.seq)
    place_of = {tool.id: place for place, tool in enumerate(tools)}
    calls = sorted((one for one in records if one.role == "tool-call"), key=lambda one: one.seq)
    assert [place_of.get(call.parent_id) for call in calls] == places
    assert {call.withheld for call in calls} == {policy == "metadata"}
