from mellow.capture.context import Context
from mellow.tui.pane import DashboardSource
from tests.support.scripted_agent import ScriptedAgent, Use
from tests.support.traffic import record_chat
from tests.support.waiting import logged


async def call(core, tool, outcome="ok", result="{}"):
    (await core.capture.step(Context("library"), "tool", tool, tool=tool)).finish(outcome, result)


async def test_an_empty_tab_says_what_to_do_and_fills_as_calls_come(core, dashboard, monkeypatch):
    monkeypatch.setattr("mellow.tui.scores.pane._REFRESH_SECONDS", 0.01)
    async with dashboard() as user:
        await user.press("5")
        await user.sees("No tool has been called yet", "mellow run")
        await call(core, "stock")
        await call(core, "[/mail]", "failed", "Timed out")
        await user.sees("2 tools", "not scored")
        await user.press("home")
        await user.reads("Raise its timeout")
        await user.press("down")
        await call(core, "stock")
        await user.sees("3 calls", "Too few calls to judge")
        assert "stock" in user.row


async def test_the_tool_that_fails_comes_first_until_another_order_is_chosen(core, dashboard):
    for tool in ("busy", "busy", "busy", "quiet", "quiet"):
        await call(core, tool)
    await call(core, "rare", "failed", "Timed out")
    await logged(core, 6)
    async with dashboard() as user:
        await user.press("5")
        await user.is_on("rare")
        await user.reads("See `w` on #6 in Insights")
        await user.press("o")
        await user.choose("calls")

        await user.is_on("busy")
        await user.click_on("success")
        await user.is_on("rare")


async def test_a_filter_narrows_both_pages_and_a_row_opens_its_calls(core, dashboard):
    await call(core, "my tool")
    await record_chat(core, model="smol")
    await record_chat(core, model="big", source="cli")
    await logged(core, 3)
    async with dashboard((160, 48)) as user:
        await user.press("5", "enter")
        await user.sees('kind:tool,mcp tool:"my tool"', "1 event")
        await user.type("5/source:cli", "enter")
        await user.sees("No tool call matches")
        await user.press("right")
        await user.sees("1 model", "local/big", "no call was streamed", "cache use")
        await user.press("enter")
        await user.sees("source:cli kind:model provider:local model:big", "1 event")


async def test_nothing_goes_to_a_judge_until_the_user_agrees(core, home, upstream, dashboard):
    ScriptedAgent.prepare(home, upstream, "openai")
    agent = ScriptedAgent(core, upstream, "openai").says("", Use()).says("42").says("No.")
    await agent.thread().ask("Stock?")
    await logged(core)
    async with dashboard() as user:
        for answer in "ny":
            assert len(agent.model_requests) == 2
            await user.press("5")
            await user.is_on("not scored")
            await user.press("J")
            await user.choose("smol")
            await user.sees("Send 1 call to local/smol?")
            await user.press(answer)
        await user.is_on("0% model-labelled")


async def test_a_file_can_be_scored_but_not_judged(core, dashboard):
    await call(core, "stock")
    await logged(core)
    async with dashboard(source=DashboardSource(core.home, core.log, None)) as user:
        await user.press("5")
        await user.is_on("stock")
        assert "J judge" not in user.screen
