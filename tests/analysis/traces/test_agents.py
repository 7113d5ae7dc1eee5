"""Sub-agents, turns and calls in text, from the traffic to the drawn tree."""

import asyncio

from mellow.analysis.traces import find_trace, load_trace
from mellow.base.text import plain_text
from mellow.capture.context import Context
from mellow.capture.events import Placed
from mellow.capture.exchange import Request
from mellow.views.waterfall import step_lines
from tests.capture.linking.agents import FIRST, agent
from tests.support.chats import Chat, use
from tests.support.logfiles import written
from tests.support.traffic import record_http

IN_RUN = {"source": "run", "trace_id": "ab" * 16}


async def last_trace(core):
    await written(core)
    return await load_trace(
        core.log, await find_trace(core.log, "last"), core.bus.in_flight.values()
    )


def titles(trace, width=100):
    lines = [plain_text(line) for step in trace.steps for line in step_lines(trace, step, width)]
    return [line.split("   ")[0].strip() for line in lines]


async def test_a_session_is_drawn_with_its_title_turns_and_sub_agent(core):
    boss, call = agent("Take stock."), use("Agent", subagent_type="clerk", prompt=FIRST)
    naming = Chat("Write a short title for this chat: Take stock.")
    await record_http(core, **naming.exchange("Stocktaking"), **IN_RUN)
    await record_http(core, **boss.exchange("", call), **IN_RUN)
    await record_http(core, **agent(FIRST, "You count.").exchange("Four."), **IN_RUN)
    boss.result(call, "Four.")
    await record_http(core, **boss.exchange("Four."), **IN_RUN)
    boss.ask("Sure?")
    await record_http(core, **boss.exchange("Yes."), **IN_RUN)

    trace = await last_trace(core)
    drawn = titles(trace)
    assert drawn[:2] == ["[title] smol: Stocktaking", "» user: Take stock."]
    assert drawn[3].startswith('└─▾ ≈ @clerk Agent("clerk", prompt=')
    assert drawn[4:] == ["└── ≈ smol: Four.", "smol: Four.", "» user: Sure?", "smol: Yes."]
    assert trace.summary.labels.case == trace.summary.title == "Take stock."
    [tool] = trace.as_json()["tree"][1]["children"]
    assert (tool["sub_agent"]["name"], tool["sub_agent"]["tokens"]) == ("clerk", 305)
    assert tool["children"][0]["agent"] == "clerk"
    assert len(trace.main_conversation) == 3


async def test_a_slow_sub_agent_is_under_its_call_while_it_runs(core):
    await record_http(core, **agent("Take stock.").exchange("", use("clerk", task=FIRST)))
    await written(core)
    sent = agent(FIRST, "You count.").exchange()
    request = Request("POST", sent["url"], sent["headers"], sent["body"])
    with core.bus.subscribe(Placed, limit=1) as placed:
        copy = core.capture.read(request)
        exchange = core.capture.exchange_at_once(Context("gateway"), request, copy)
        await asyncio.wait_for(anext(placed.batches()), 30)
    trace_id = core.bus.in_flight[exchange.record.id].trace_id
    trace = await load_trace(core.log, trace_id, core.bus.in_flight.values())
    exchange.finish("broken", "The test is over.")
    found = [(step.depth, step.sub_agent, step.record.outcome) for step in trace.steps]
    assert found == [(0, None, "ok"), (1, "clerk", None), (2, None, None)]


async def test_the_last_call_in_code_is_a_step_though_no_result_follows(core):
    for code, last in [
        ("print(get_stock(sku=2))", ("get_stock", "cancelled")),
        ("final_answer(4)", ("final_answer", "ok")),
        ("final_answer(get_stock(sku=2))", ("python", "ok")),
    ]:
        chat = Chat(f"How many, for {last}?")
        await record_http(core, **chat.exchange("<code>\nprint(get_stock(sku=1))\n</code>"))
        chat.ask("Observation:\n4")
        await record_http(core, **chat.exchange(f"<code>\n{code}\n</code>"))
        tools = [step.record for step in (await last_trace(core)).steps if step.depth]
        assert [(tool.tool, tool.outcome) for tool in tools] == [("get_stock", "ok"), last]
