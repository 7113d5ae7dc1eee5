import pytest

from mellow.replay.rerun import ReplaceText
from tests.support.shop import Shop

ORDER = """instructions = "Order it. Be kind."
[[tools]]
name = "get_stock"
method = "POST"
approval = "auto"
url = "TOOLS/order"
parameters.sku = { type = "string" }
"""


@pytest.fixture
async def ordered(core, home, upstream, rerunner):
    agent = Shop(home, upstream, ORDER).calls("a").says("Ordered.")
    result = await agent.run(core)
    while core.bus.in_flight:
        await core.recorder.settled(next(iter(core.bus.in_flight.values())))
    upstream.calls.clear()
    return agent, await rerunner.run_of(result.trace_id)


async def test_a_repeated_call_gets_its_recorded_result(ordered, rerun, upstream):
    agent, run = ordered
    agent.calls("a").says("Again.")
    result = await rerun(run, edits=[ReplaceText(" Be kind.")])
    assert (result.outcome, result.output, result.status) == ("ok", "Again.", None)
    first, second = (call.json["messages"] for call in upstream.calls)
    assert (first[0]["content"], "42" in second[-1]["content"]) == ("Order it.", True)


async def test_another_write_blocks_the_run_unless_allowed(ordered, rerun, upstream):
    agent, run = ordered
    agent.calls("b")
    result = await rerun(run)
    assert (result.outcome, len(upstream.calls)) == ("denied", 1)
    assert f"POST {upstream.url}/order" in result.blocked_by
    agent.calls("b").says("Both.")
    assert (await rerun(run, live="url:order")).output == "Both."


async def test_a_write_is_allowed_by_its_host_when_its_url_has_no_path(ordered, rerun, upstream):
    agent, run = ordered
    agent.write(ORDER.replace("/order", "?version=2"))
    agent.calls("b").says("Both.")
    result = await rerun(run, live=f"host:{upstream.url.removeprefix('http://')}")
    assert (result.blocked_by, result.output) == (None, "Both.")
