"""From a wrong answer to a tested fix: why, fork and the diff of two traces."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import pytest

from mellow.core import open_core
from mellow.store.write.recorder import Recorder
from mellow.tui.demo.setup import demo_home
from mellow.tui.pane import DashboardSource
from tests.support.traffic import record_chat
from tests.support.transcripts import FIND, REFUND, TOO_MUCH, import_runs, transcript
from tests.support.waiting import logged


@pytest.fixture
def played_demo(dashboard):
    @asynccontextmanager
    async def played():
        async with demo_home(pause=0) as home, open_core(home) as core:
            source = DashboardSource(home, core.log, core, "scripted demo", is_demo=True)
            async with dashboard(source=source) as user:
                await user.press("D")
                await user.sees("5 events", "w says why")
                await logged(core, 5)
                yield user

    return played


async def test_a_finding_marks_its_row_and_leads_to_its_step(played_demo):
    async with played_demo() as user:
        [marked] = await user.sees_in_a_line("⚠")
        assert "GET /stock" in marked
        await user.press("w")
        await user.sees("x-warning: unknown sku")
        await user.press("enter")
        await user.sees("f fork")
        await user.is_on("GET /stock")


async def test_the_demo_keeps_its_steps_in_view_until_the_next_story(played_demo):
    async with played_demo() as user:
        await user.press("w", "e")
        await user.lacks("Story 1 of 3")
        await user.sees("type AB-100 and Enter. r sends. f continues the run.")
        await user.press("escape", "D")
        await user.sees("try the new prompt")
        await user.lacks("w says why")


async def test_the_demo_judges_its_runs_only_once_they_are_written(played_demo, monkeypatch):
    write = Recorder._write

    async def write_late(self, entries):
        await asyncio.sleep(0.5)
        await write(self, entries)

    async with played_demo() as user:
        monkeypatch.setattr(Recorder, "_write", write_late)
        await user.press("D")
        await user.sees("Story 2 of 3", "5 of 10")


async def test_a_healthy_call_has_no_findings(core, dashboard):
    await record_chat(core)
    await logged(core)
    async with dashboard() as user:
        await user.is_on("Hello there")
        await user.press("w")
        await user.sees("No findings")


async def test_a_run_is_contrasted_and_causes_are_grouped(core, dashboard, tmp_path):
    runs = [transcript("I cannot do that.", asked="Cancel order 8.")]
    runs += [transcript(FIND, last, "Done.") for last in (REFUND, TOO_MUCH)]
    await import_runs(core, tmp_path, *runs)
    async with dashboard() as user:
        await user.is_on("Imported")
        await user.press("up")
        await user.is_on("Done.")
        await user.press("w")
        await user.sees("Asked     Refund order 7.", "amount=250", "`a` sets it beside")
        await user.press("a")
        await user.sees("Contrast with which good run?", "Same case")
        await user.press("enter")
        await user.sees("refund got another amount")
        await user.press("c")
        await user.sees("1 of 3 runs with a finding", "no-tool-used")
        await user.press("enter")
        await user.sees("It was offered 2 tools")


async def test_an_empty_table_is_explained(dashboard):
    async with dashboard() as user:
        await user.type("/kind:tool", "enter", "w")
        await user.sees("Port", "match kind:tool", "Time range")


async def test_a_report_is_written(played_demo, tmp_path):
    async with played_demo() as user:
        await user.press("t", "R")
        await user.answer("It should say 42.")
        await user.choose("with content")
        await user.answer(str(tmp_path / "report.md"))
        await user.sees("Wrote")
    report = (tmp_path / "report.md").read_text()
    assert "It should say 42." in report and "x-warning" in report


async def test_a_fork_with_other_arguments_is_compared_with_its_origin(played_demo):
    async with played_demo() as user:
        await user.press("t", "home", "down", "down")
        await user.is_on("get_stock(")
        await user.press("-")
        await user.sees("Marked get_stock")
        await user.press("f")
        await user.choose("arguments")
        await user.replace_text("{", "enter")
        await user.sees("JSON", "enter ok")
        await user.replace_text('{"sku": "AB-100"}', "enter")
        await user.sees("The new answer: There are 42 units")
        await user.press("d")
        await user.sees("first difference", "There are no units", "There are 42 units")
        await user.press("escape")
        await user.sees("f fork")


async def test_a_fixed_response_goes_into_an_outside_agents_next_call(
    core, dashboard, gateway, upstream
):
    function = {"name": "stock", "arguments": '{"sku": "ab-100"}'}
    asking = {"role": "assistant", "tool_calls": [{"id": "call_a1b2c3d4", "function": function}]}

    async def answer(call):
        if call.method == "GET":
            await call.reply({"units": 42 if "AB" in call.target else 0})
        elif (last := call.json["messages"][-1])["role"] == "tool":
            said = {"role": "assistant", "content": f"I saw {last['content']}"}
            await call.reply({"choices": [{"message": said, "finish_reason": "stop"}]})
        else:
            await call.reply({"choices": [{"message": asking, "finish_reason": "tool_calls"}]})

    upstream.answer, messages = answer, [{"role": "user", "content": "Stock?"}]
    async with httpx.AsyncClient(base_url=f"{gateway}/p/local") as agent:
        await agent.post("/chat/completions", json={"model": "smol", "messages": messages})
        result = (await agent.get("/stock?sku=ab-100")).text
        messages += [asking, {"role": "tool", "tool_call_id": "call_a1b2c3d4", "content": result}]
        await agent.post("/chat/completions", json={"model": "smol", "messages": messages})
    await logged(core, 4)

    async with dashboard() as user:
        await user.type("/kind:http", "enter")
        await user.is_on("GET /v1/stock")
        await user.press("e")
        await user.replace_text("AB-100", "enter", "r")
        await user.sees_in_a_line('"units": 0', '"units": 42')
        await user.press("f")
        await user.sees('I saw {"units": 42}', 'I saw {"units": 0}')
