import asyncio
from contextlib import suppress
from dataclasses import replace

import pytest

from mellow.analysis.findings.diagnosis import diagnose
from mellow.analysis.traces.tree import load_trace
from mellow.base.errors import UsageError
from mellow.base.records import Entry, new_id, new_trace_id
from mellow.capture.masking.masker import Masker
from mellow.core import open_core
from mellow.plugins import ToolPostCall, hook, registered
from mellow.replay.fork.fork import fork_at
from mellow.replay.fork.point import find_step
from mellow.runtime.approval import Answer
from mellow.store.write.markers import interrupted
from tests.support.asking import ScriptedUser
from tests.support.forking import ORDER_TOOL, forked, run_of, steps_of
from tests.support.scripted_agent import STOCK_TOOL, Use
from tests.support.settings import write_settings
from tests.support.upstream import Upstream

ORDER = Use(name="order")
OTHER_ORDER = Use("b", '{"sku":"zz-7"}', "order")
KEY = "sk-proj-" + "Ab3dEf9hIj" * 4


class User:
    def __init__(self, decision):
        self.decision, self.questions = decision, []

    async def __call__(self, question):
        self.questions.append(question)
        return Answer(self.decision)


async def test_a_side_effect_is_repeated_only_if_the_user_agrees(agent):
    steps = await run_of(agent.says("", ORDER).says("Done"), ORDER_TOOL)
    await forked(agent.says("Not done").core, steps["tool"][0])
    assert len(agent.tool_requests) == 1
    assert "with the same arguments, so it needs approval" in agent.results[0].text

    user = User("always")
    for made in (2, 3):
        await forked(agent.says("", ORDER).says("Done").core, steps["run"][0], user)
        assert (len(agent.tool_requests), len(user.questions)) == (made, made - 1)
    assert user.questions[0].action.startswith("Again (it ran before this fork, with the same")


async def test_a_call_that_the_model_words_anew_asks_too(agent):
    steps = await run_of(agent.says("", ORDER).says("Done"), ORDER_TOOL)
    await forked(agent.says("", OTHER_ORDER).says("No").core, steps["run"][0])
    assert len(agent.tool_requests) == 1
    assert "with other arguments" in agent.results[0].text

    await forked(agent.says("", OTHER_ORDER).says("Both").core, steps["model"][1])
    assert agent.tool_requests[-1].target == "/orders?sku=zz-7"


async def test_typed_arguments_run_once_across_all_forks(agent):
    steps = await run_of(agent.says("", ORDER).says("Done"), ORDER_TOOL)
    for _ in range(2):
        await forked(agent.says("Done").core, steps["tool"][0], arguments='{"sku":"AB-100"}')
        assert len(agent.tool_requests) == 2


async def test_a_call_that_a_killed_run_asked_for_may_have_been_made(agent):
    core, steps = agent.core, await run_of(agent.says("", ORDER).says("Done"), ORDER_TOOL)
    links = {"trace_id": new_trace_id(), "seq": None}
    root = steps["run"][0]._replace(id=new_id(), **links)
    call = steps["model"][0]._replace(id=new_id(), parent_id=root.id, **links)
    await core.recorder.record(Entry(call, (await core.log.entry(steps["model"][0])).content))
    await core.recorder.record(interrupted(root))

    await forked(agent.says("", ORDER).says("No").core, root)

    assert (agent.history[0].text, len(agent.tool_requests)) == ("Stock?", 1)
    assert "may have run" in agent.results[0].text


async def test_what_only_reads_or_never_ran_is_not_asked_about(agent):
    unfit = Use("b", '{"size":1}', "order")
    steps = await run_of(agent.says("", Use(), unfit).says("No"), STOCK_TOOL + ORDER_TOOL)
    await forked(agent.says("", Use(), OTHER_ORDER).says("Done").core, steps["run"][0])
    assert len(agent.tool_requests) == 3


async def test_a_retry_in_a_fork_does_not_repeat_a_reused_effect(agent):
    file = f'{ORDER_TOOL}\n[[requirements]]\ntext = "A number"\nmatches = "[0-9]"'
    steps = await run_of(agent.says("", ORDER).says("no").says("1"), file)
    user = User("once")
    await forked(agent.says("", OTHER_ORDER).says("2").core, steps["model"][2], user)
    assert (len(agent.tool_requests), user.questions) == (1, [])


async def test_an_answer_is_not_delivered_a_second_time(agent):
    steps = await run_of(agent.says("Hi"), '[[channels]]\nurl = "TOOLS/hook"')
    fork = await fork_at(agent.says("Hello").core, steps["run"][0], {})
    await fork.run("cli", None)
    assert (len(agent.tool_requests), "not delivered" in fork.notes[0]) == (1, True)


async def test_guards_review_a_result_that_the_user_gave(agent):
    @hook(ToolPostCall, guard=True)
    def redact(call):
        return replace(call, result=call.result.replace("Ada", "[name]"))

    steps = await run_of(agent.says("", Use()).says("None"))
    with registered([redact]):
        await forked(agent.says("One").core, steps["tool"][0], result="Sold to Ada")
    assert agent.results[0].text == "Sold to [name]"


async def test_a_secret_goes_back_only_to_the_server_that_saw_it(agent, home, upstream):
    steps = await run_of(agent.says("Hi"), message=f"My key is {KEY}")
    await forked(agent.says("Hi").core, steps["run"][0])
    assert agent.history[0].text == f"My key is {KEY}"

    async with Upstream() as other:
        write_settings(home, f'[providers.other]\nbase_url = "{other.url}/v1"')
        with pytest.raises(UsageError, match=f"in the user's message .* {other.url} has not been"):
            await forked(agent.core, steps["run"][0], model="other/smol")
        assert other.calls == []
        fork = await fork_at(
            agent.core, steps["run"][0], {"model": "other/smol"}, asker=ScriptedUser(KEY)
        )
        await fork.run("cli", None)
    assert other.calls[0].json["messages"][0]["content"] == f"My key is {KEY}"


async def test_a_process_that_never_met_a_secret_stops_until_it_has_it(agent, home, monkeypatch):
    agent.tool = lambda call: call.reply({"key": KEY})
    steps = await run_of(agent.says("", Use(arguments=f'{{"sku":"{KEY}"}}')).says("Hi"))
    original = agent.model_requests[-1].json
    mask = agent.core.capture.caught_up_masker().token(KEY)
    Masker.latest.clear()
    async with open_core(home) as another:
        with pytest.raises(UsageError, match=f"{mask} in message 2 .assistant. of the recording"):
            await fork_at(another, steps["model"][1], {})
        with pytest.raises(UsageError, match=f"{mask} in the arguments of get_stock needs its"):
            await fork_at(another, steps["tool"][0], {}, asker=ScriptedUser(""))
        monkeypatch.setenv("ANYTHING", KEY)
        agent.says("Hi")
        await forked(another, steps["model"][1])
    assert agent.model_requests[-1].json == original


async def test_text_that_only_looks_like_a_mask_is_forked_as_it_stands(agent):
    steps = await run_of(agent.says("Hi"), message="What is __masked_0123456789__?")
    await forked(agent.says("Hi").core, steps["run"][0])
    assert agent.history[0].text == "What is __masked_0123456789__?"


async def test_cancelling_at_an_approval_is_no_denial(agent):
    steps = await run_of(agent.says("", ORDER).says("Done"), ORDER_TOOL)
    is_asking = asyncio.Event()

    async def swallowing(_):
        is_asking.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Future()

    fork = await fork_at(agent.core, steps["tool"][0], {})
    running = asyncio.create_task(fork.run("cli", swallowing))
    await is_asking.wait()
    running.cancel()
    await asyncio.wait([running])
    [approval] = (await steps_of(agent.core, fork.trace_id))["approval"]
    assert (approval.outcome, approval.error) == ("cancelled", "Cancelled by the user.")


async def test_why_knows_that_a_fork_asks_whatever_the_agents_file_says(agent):
    steps = await run_of(agent.says("", ORDER).says("Done"), ORDER_TOOL)
    agent.says("Sorry")
    result = await forked(agent.core, steps["tool"][0])
    [finding] = await diagnose(agent.core.log, await load_trace(agent.core.log, result.trace_id))
    assert "A fork asks" in finding.next_step
    assert "--result TEXT" in finding.next_step


async def test_last_is_the_whole_run_and_an_import_is_refused_as_such(agent):
    steps = await run_of(agent.says("", Use()).says("None"))
    assert await find_step(agent.core.log, "last") == steps["run"][0]
    with pytest.raises(UsageError, match="was imported"):
        await fork_at(agent.core, steps["model"][0]._replace(source="import"), {})
