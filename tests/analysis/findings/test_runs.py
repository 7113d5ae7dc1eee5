"""Faults planted in real runs of Mellow's runtime."""

import pytest

from mellow.core import open_core
from mellow.runtime.workspaces import remote_agents
from mellow.tui.demo.setup import demo_home
from tests.analysis.findings.program import findings_in
from tests.support.scripted_agent import STOCK_TOOL, ScriptedAgent, Use
from tests.support.settings import write_settings
from tests.support.waiting import logged

NUMBER = "[[requirements]]\ntext = 'Give a number'\nmatches = '\\d'\n"
POLITE = "[[requirements]]\ntext = 'Say please'\nmatches = 'please'\n"


@pytest.fixture
def agent(home, upstream, core):
    ScriptedAgent.prepare(home, upstream, "openai")
    return ScriptedAgent(core, upstream, "openai")


async def diagnosed(agent, file=STOCK_TOOL):
    run = (await agent.thread(file).say("How many?")).record
    await agent.core.recorder.settled(run)
    return await findings_in(agent.core.log, run.trace_id)


async def test_the_demos_warning_header_comes_first_and_the_right_sku_is_healthy():
    async with demo_home(pause=0) as home, open_core(home) as core:
        shop = core.runtime.agent("shop")
        wrong = await core.runtime.run(shop, "How many ab-100?", source="sandbox")
        right = await core.runtime.run(shop, "How many AB-100?", source="sandbox")
        await logged(core, 10)
        [finding] = await findings_in(core.log, wrong.trace_id)
        [request] = finding.records
        assert (request.kind, request.summary) == ("http", "GET /stock?sku=ab-100")
        assert "x-warning: unknown sku" in finding.explanation
        assert "The model never saw that" in finding.explanation
        tool = await core.log.find(request.parent_id)
        assert f"mellow fork {tool.seq} --arguments" in finding.next_step
        assert await findings_in(core.log, right.trace_id) == []


async def test_a_tool_that_is_proposed_and_never_runs(agent):
    for use, file, rule, kind in [
        (Use(), f"{STOCK_TOOL}approval = 'ask'", "tool-denied", "approval"),
        (Use(name="stock"), STOCK_TOOL, "unknown-tool", "model"),
        (Use(), "", "unknown-tool", "model"),
        (Use(arguments='{"sku": 1}'), STOCK_TOOL, "bad-arguments", "model"),
        (Use(arguments="{sku}"), STOCK_TOOL, "bad-arguments", "model"),
    ]:
        [finding] = await diagnosed(agent.says("", use).says("Sorry"), file)
        assert (finding.rule, finding.records[0].kind) == (rule, kind)


async def test_the_token_limit_is_one_finding_and_the_run_that_it_ends_is_none(agent):
    [call] = await diagnosed(agent.says("", Use(arguments='{"sku": "a'), at_limit=True))
    assert (call.rule, [r.kind for r in call.records]) == ("cut-off-tool-call", ["model", "run"])
    [answer] = await diagnosed(agent.says("There are", at_limit=True))
    assert answer.rule == "cut-off-answer"


async def test_a_failed_request_is_opened_and_not_the_tool_above_it(agent):
    agent.tool = lambda call: call.reply(b"down", 500)
    [finding] = await diagnosed(agent.says("", Use()).says("Sorry"))
    assert [record.kind for record in finding.records] == ["http", "tool"]


async def test_a_result_that_was_too_long(agent):
    agent.tool = lambda call: call.reply(b"word " * 21_000)
    [finding] = await diagnosed(agent.says("", Use()).says("Many"))
    assert "only the first 100,000 of 105,000 bytes" in finding.explanation


async def test_a_loop_accounts_for_the_run_that_it_exhausts(agent):
    for number in range(3):
        agent.says("", Use(id=f"c{number}"))
    [finding] = await diagnosed(agent, f"max_steps = 3\n{STOCK_TOOL}")
    assert (finding.rule, finding.records[-1].kind) == ("loop", "run")
    [busy] = await diagnosed(agent.says("", Use()), f"max_steps = 1\n{STOCK_TOOL}")
    assert busy.rule == "out-of-steps"


async def test_why_requirements_fail_and_repair_does_not_help(agent):
    for strategy, answers, reason in [
        ("rejection", ("please", "yes please"), "was not told what failed"),
        ("repair", ("please", "please"), "gave the same answer"),
        ("repair", ("please", "42"), "broke another"),
        ("multi-turn", ("please", "yes please"), "each retry failed the same"),
    ]:
        file = f"strategy = '{strategy}'\nloop_budget = 2\n{NUMBER}{POLITE}"
        unmet, repair = await diagnosed(agent.says(answers[0]).says(answers[1]), file)
        assert (unmet.rule, unmet.records[0].kind) == ("requirement-unmet", "validation")
        assert f"last answer: {answers[1]}" in unmet.explanation
        assert reason in repair.title


async def test_why_sampling_takes_long(agent):
    [finding] = await diagnosed(agent.says("some").says("many").says("42"), NUMBER)
    assert (finding.rule, "3 attempts" in finding.title) == ("slow-sampling", True)
    assert "Give a number" in finding.explanation
    assert await diagnosed(agent.says("", Use()).says("42"), STOCK_TOOL + NUMBER) == []


async def test_a_run_that_is_complete_though_nobody_got_its_answer(agent):
    agent.tool = lambda call: call.reply(b"no_service", 404)
    [unheard] = await diagnosed(agent.says("42"), "[[channels]]\nurl = 'TOOLS/hook'")
    assert unheard.title == "The answer was sent to webhook, which did not acknowledge it"
    [unsent] = await diagnosed(agent.says("42"), "[[channels]]\nurl_env = 'NO_SUCH_HOOK'")
    assert unsent.title == "The answer was never sent to webhook"


async def test_a_workspace_that_signs_in_and_has_no_agents(home, upstream, core, monkeypatch):
    identity = {"name": "team", "version": "1", "key": "partner", "scopes": ["agents"]}
    documents = {"/v1/identity": identity, "/v1/agents": {"agents": [], "problems": []}}
    upstream.answer = lambda call: call.reply(documents[call.target])
    write_settings(home, f"[workspaces.team]\nurl = '{upstream.url}'\napi_key_env = 'TEAM'")
    monkeypatch.setenv("TEAM", "mlw_made_up_for_this_test")
    await remote_agents(core.settings.current(), core.sender)
    root, *_, catalogue = await logged(core, 2)
    [finding] = await findings_in(core.log, root.record.trace_id)
    assert (finding.rule, finding.records[0]) == ("no-agents", catalogue.record)
    assert "Signing in worked" in finding.explanation
