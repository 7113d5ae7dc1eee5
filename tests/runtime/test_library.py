import asyncio
import subprocess
import sys

import pytest

import mellow
from mellow.capture.events.types import Started
from mellow.core import open_core
from mellow.plugins import GenerationPreCall, hook, registered
from mellow.views.report.story import ReporterNotes
from mellow.views.report.writer import write_report
from tests.support.scripted_agent import Use
from tests.support.waiting import eventually, logged

SECRET = "CANARY/123456789"


@pytest.fixture
def api():
    return "openai"


def get_stock(sku: str) -> int:
    """Units in stock."""
    return len(sku)


async def test_an_agent_built_in_code_uses_its_tools_and_repairs_its_answer(agent):
    agent.says("", Use()).says("Some").says("6 units")
    shop = mellow.Agent(
        "local/smol",
        name="shop",
        tools=[mellow.tool(get_stock, approval="auto")],
        requirements=[mellow.Requirement(text="Give the number", check=lambda text: "6" in text)],
    )
    reply = await shop.ask_async("Stock?")
    assert (reply.ok, reply.text, reply.attempts) == (True, "6 units", 2)
    assert [result.passed for result in reply.results] == [True]
    assert agent.results[0].text == "6"
    shared = {(r.source, r.agent, r.trace_id) for r, _ in await logged(agent.core, 9)}
    assert shared == {("library", "shop", reply.trace_id)}


async def test_a_plain_function_is_denied_with_nobody_to_ask(agent):
    agent.says("", Use()).says("Sorry")
    reply = await mellow.Agent("local/smol", tools=[get_stock]).ask_async("Stock?")
    assert [tool.success for tool in reply.executed_tools] == [False]


async def test_a_report_on_an_unnamed_agent_does_not_take_it_for_a_program(agent, tmp_path):
    agent.says("Plenty")
    reply = await mellow.Agent("local/smol").ask_async("Stock?")
    await logged(agent.core, 2)

    await write_report(agent.core, reply.trace_id, tmp_path / "report.md", ReporterNotes())

    text = (tmp_path / "report.md").read_text()
    assert "COMMAND" not in text and "Stock?" in text


async def test_the_caller_gets_the_real_text_and_a_thread_keeps_it_between_calls(agent):
    path = agent.says(SECRET).says("Fine").thread("").agent.path
    reply = await asyncio.to_thread(mellow.Agent.load("shop").ask, "Key?")
    await asyncio.to_thread(mellow.Agent.load(path).ask, "More", thread_id=reply.thread_id)
    assert reply.text == agent.history[1].text == SECRET
    assert "CANARY" not in str(await logged(agent.core, 4))


async def test_ask_works_inside_an_event_loop_and_raises_when_there_is_no_answer():
    with pytest.raises(mellow.RunFailed, match="no provider 'local'") as raised:
        mellow.Agent("local/smol").ask("Hi")
    assert raised.value.reply.trace_id in str(raised.value)


async def test_a_sessions_runs_show_live_in_a_dashboard_and_reach_scoped_hooks(agent, home):
    seen = []
    agent.says("A").says("B")
    async with open_core(home, "dashboard", watches=True) as dashboard:
        started = dashboard.bus.subscribe(Started)
        with registered(hook(GenerationPreCall)(seen.append)):
            async with mellow.open_session() as session:
                replies = [await session.ask(mellow.Agent("local/smol"), text) for text in "ab"]
        first, *_ = await eventually(lambda: started.take().events)
    assert first.record.trace_id == replies[0].trace_id
    assert [call.prompt for call in seen] == ["a", "b"]


def test_importing_mellow_and_opening_a_core_load_no_runtime():
    code = (
        "import sys, mellow; assert 'pydantic' not in sys.modules\n"
        "import mellow.core, mellow.cli.main; assert 'mellow.runtime' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
