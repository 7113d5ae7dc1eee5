import asyncio
import json

import pytest

import mellow
from mellow.base.errors import UsageError
from mellow.base.records import Content, Entry, Payload, new_id
from mellow.replay.fork.fork import changeable_at, fork_at
from mellow.replay.fork.from_replay import continue_from
from mellow.replay.fork.point import find_step
from tests.support.forking import forked, in_capitals, replayed, run_of, steps_of
from tests.support.scripted_agent import APIS, STOCK_TOOL, Use
from tests.support.settings import write_settings
from tests.support.upstream import DONE, delta

RICH = f"""
instructions = "Be brief."
parameters = {{ temperature = 0, max_tokens = 50 }}
examples = [{{ role = "user", content = "Hi" }}, {{ role = "assistant", content = "Hello" }}]
{STOCK_TOOL}"""
NUMBER = '[[requirements]]\ntext = "A number"\nmatches = "[0-9]"\n'


@pytest.mark.parametrize("api", APIS)
async def test_an_unchanged_fork_sends_the_very_request_that_was_recorded(agent):
    thread = agent.thread(RICH)
    agent.says("Looking", Use(), Use("b")).says("None").says("", Use("c")).says("Still none")
    await thread.ask("Stock?")
    steps = await steps_of(agent.core, (await thread.ask("And now?")).trace_id)
    recorded = agent.model_requests[-1].body

    agent.says("Again")
    fork = await fork_at(agent.core, steps["model"][1], {})
    await fork.run("cli", None)
    assert (agent.model_requests[-1].body, fork.notes) == (recorded, [])

    agent.says("Again")
    await forked(agent.core, steps["tool"][0], instructions="Be brief.")
    assert agent.model_requests[-1].body == recorded
    assert len(agent.tool_requests) == 3


@pytest.mark.parametrize("api", APIS)
async def test_a_replayed_request_becomes_the_result_and_its_siblings_keep_theirs(agent):
    agent.says("", Use(), Use("b", '{"sku":"zz-7"}')).says("None")
    steps = await run_of(agent)
    first = await replayed(agent.core, steps["http"][0], lambda draft: draft)
    replay = await replayed(agent.core, await agent.core.log.find(first.id), in_capitals)
    agent.says("42 units")

    fork = await continue_from(agent.core, replay)
    result = (await fork.run("sandbox", None)).result

    assert (result.text, result.trace_id, result.executed_tools) == ("42 units", fork.trace_id, [])
    assert [one.text for one in agent.results] == ['{"units": 42}', '{"units": 0}']
    assert (len(agent.model_requests), len(agent.tool_requests)) == (3, 4)
    new = await steps_of(agent.core, fork.trace_id)
    assert (new.keys(), len(new["model"])) == ({"run", "span", "model"}, 1)
    assert (new["run"][0].replay_of, new["model"][0].replay_of) == (steps["run"][0].id, None)
    labels = [span.summary.partition(":")[0] for span in new["span"]]
    assert labels == ["reused", "changed", "from PingMate", "reused", "reused"]


async def test_a_replayed_model_call_becomes_that_turn(agent):
    steps = await run_of(agent.says("", Use()).says("None"))
    agent.says("", Use("z", '{"sku":"AB-100"}'))
    edit = lambda draft: draft.with_text(("messages", 0, "content"), "Use capitals")  # noqa: E731
    replay = await replayed(agent.core, steps["model"][0], edit)
    agent.says("42 units")

    result = (await (await continue_from(agent.core, replay)).run("cli", None)).result

    assert (result.text, len(agent.model_requests)) == ("42 units", 4)
    assert (agent.history[0].text, agent.results[0].text) == ("Use capitals", '{"units": 42}')


async def test_a_replayed_answer_is_checked_and_repaired(agent):
    steps = await run_of(agent.says("7"), NUMBER)
    replay = await replayed(agent.says("Seven").core, steps["model"][0], lambda draft: draft)
    agent.says("8")
    assert (await forked(agent.core, replay)).text == "8"
    assert "did not meet" in agent.history[-1].text


async def test_a_replay_that_got_an_error_status_is_a_failed_call(agent):
    steps = await run_of(agent.says("", Use()).says("None"))
    agent.tool = lambda call: call.reply(b"gone", 404)
    replay = await replayed(agent.core, steps["http"][0], in_capitals)
    await forked(agent.says("Sorry").core, replay)
    assert agent.results[0].text == "HTTP 404: gone"

    agent.tool = lambda call: asyncio.sleep(0, call.writer.close())
    with pytest.raises(UsageError, match="got no whole response"):
        await forked(agent.core, await replayed(agent.core, steps["http"][0], in_capitals))


async def test_changed_arguments_run_only_that_call(agent):
    steps = await run_of(agent.says("", Use("b", '{"sku":"zz-7"}'), Use()).says("None"))
    result = await forked(agent.says("42").core, steps["http"][1], arguments='{"sku": "AB-100"}')
    assert [call.target for call in agent.tool_requests[2:]] == ["/stock?sku=AB-100"]
    assert str(agent.history[1].tool_calls[1]) == 'get_stock(sku="AB-100")'
    assert [one.result for one in result.executed_tools] == [{"units": 42}]


async def test_the_prompt_changes_midway_or_from_the_start(agent):
    steps = await run_of(agent.says("", Use()).says("None"), RICH)
    await forked(agent.says("Aucun").core, steps["model"][1], instructions="French", message="Hm?")
    assert [one.text for one in agent.history] == ["French", "Hi", "Hello", "Hm?", "", ""]
    root = await find_step(agent.core.log, steps["run"][0].trace_id)
    await forked(agent.says("Yes").core, root, message="Open?", parameters='{"seed": 1}')
    assert [one.text for one in agent.history] == ["Be brief.", "Hi", "Hello", "Open?"]
    sent = agent.model_requests[-1].json
    assert (sent["seed"], "temperature" in sent) == (1, False)


@pytest.mark.parametrize("api", ["anthropic", "ollama"])
async def test_another_provider_gets_the_run_in_its_own_dialect(agent, home, upstream):
    steps = await run_of(agent.says("", Use()).says("None"), RICH)
    write_settings(home, f'[providers.other]\nbase_url = "{upstream.url}/v1"')
    agent.tool = lambda call: call.say("From the other")
    assert (await forked(agent.core, steps["model"][1], model="other/big")).text == "From the other"
    sent = upstream.calls[-1].json
    assert (sent["model"], sent["temperature"], sent["max_tokens"]) == ("big", 0, 50)
    assert sent["messages"][-1] == {"role": "tool", "tool_call_id": "a", "content": '{"units": 0}'}


async def test_reasoning_goes_back_as_the_server_sent_it(agent):
    call = {"index": 0, "id": "a", "function": {"name": "get_stock", "arguments": '{"sku":"x"}'}}
    agent.streams(delta(reasoning_content="Hm"), delta("stop", tool_calls=[call]), DONE)
    steps = await run_of(agent.says("None"))
    await forked(agent.says("Again").core, steps["model"][1])
    assert agent.model_requests[-1].json["messages"][1]["reasoning_content"] == "Hm"


async def test_a_fork_of_a_fork_keeps_its_changes(agent):
    steps = await run_of(agent.says("", Use()).says("None"))
    changes = {"result": "one", "model": "local/big", "message": "Really?"}
    first = await forked(agent.says("1").core, steps["tool"][0], **changes)
    given = (await steps_of(agent.core, first.trace_id))["span"][1]
    offered = {one.kind: one.text for one in await changeable_at(agent.core, given)}
    assert changes.items() < offered.items()

    await forked(agent.says("2").core, given, result="two")
    sent = (agent.model_requests[-1].json["model"], agent.history[0].text, agent.results[0].text)
    assert sent == ("big", "Really?", "two")


@pytest.mark.parametrize("strategy", ["repair", "multi-turn"])
async def test_a_fork_in_a_later_attempt_has_its_feedback_and_what_is_left_of_the_budget(
    agent, strategy
):
    steps = await run_of(
        agent.says("no").says("no").says("3"), f'strategy = "{strategy}"\n{NUMBER}'
    )
    recorded = [call.body for call in agent.model_requests]
    result = await forked(agent.says("no").says("nor").core, steps["sampling"][1])
    assert [call.body for call in agent.model_requests[3:]] == recorded[1:]
    assert result.error == "Requirements not met in 3 attempts: A number"


async def test_the_original_thread_is_untouched_and_the_forks_can_go_on(agent):
    thread = agent.thread(RICH)
    agent.says("Before").says("", Use()).says("None").says("42").says("Bye")
    await thread.ask("First")
    steps = await steps_of(agent.core, (await thread.ask("Stock?")).trace_id)
    before = agent.core.runtime.memory.history(thread.id)
    result = await forked(agent.core, steps["tool"][0], result="42")
    assert agent.core.runtime.memory.history(thread.id) == before

    thread.id = result.thread_id
    await thread.ask("Thanks")
    texts = [one.text for one in agent.history if one.text]
    assert texts == ["Be brief.", "Hi", "Hello", "First", "Before", "Stock?", "42", "Thanks"]


async def test_a_changed_or_deleted_agent_is_said_so(agent, home):
    steps = await run_of(agent.says("", Use()).says("0"), f"{RICH}\n{NUMBER}")
    agent.thread(RICH.replace("Be brief", "Be long").replace("url =", 'description = "New"\nurl ='))
    fork = await fork_at(agent.says("a").core, steps["model"][1], {})
    await fork.run("cli", None)
    assert agent.history[0].text == "Be brief."
    assert all(
        word in " ".join(fork.notes) for word in ("instructions", "get_stock", "not checked")
    )

    (home.agents_folder / "shop.toml").unlink()
    fork = await fork_at(agent.says("", Use()).says("b").core, steps["tool"][0], {"result": "1"})
    assert (await fork.run("cli", None)).text == "b"
    assert "not available" in agent.results[-1].text
    assert "no agent shop" in fork.notes[0]
    rerun = await forked(agent.core, steps["tool"][0], arguments="{}")
    assert "get_stock cannot be run" in rerun.error


async def test_python_brings_its_own_tools(agent):
    def get_stock(sku: str) -> int:
        return len(sku)

    mine = mellow.Agent("local/smol", tools=[mellow.tool(get_stock, approval="auto")])
    session = mellow.Session(agent.says("", Use()).says("6").says("2").core)
    steps = await steps_of(agent.core, (await session.ask(mine, "Stock?")).trace_id)
    reply = await session.fork(mine, steps["tool"][0].seq, {"arguments": json.dumps({"sku": "ab"})})
    assert (reply.text, agent.results[0].text) == ("2", "2")


async def test_a_fork_can_be_cancelled(agent):
    steps, asked = await run_of(agent.says("Hi")), asyncio.Event()
    agent.turns.append(lambda call: asked.set() or call.closed_by_caller())
    fork = await fork_at(agent.core, steps["run"][0], {})
    task = asyncio.create_task(fork.run("cli", None))
    await asked.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await steps_of(agent.core, fork.trace_id))["run"][0].outcome == "cancelled"


async def test_what_does_not_fit_is_refused_before_anything_is_sent(agent):
    steps = await run_of(agent.says("", Use()).says("None"))
    model, tool = steps["model"][0], steps["tool"][0]
    for record, changes, reason in [
        (model, {"result": "1"}, f"Name one: #{tool.seq} get_stock"),
        (tool, {"arguments": "{"}, "not valid JSON"),
        (tool, {"arguments": "[]"}, "must be a JSON object"),
        (model, {"model": "smol"}, "provider/model"),
        (model, {"model": "nobody/smol"}, "no provider 'nobody'"),
        (model, {"message": " "}, "message is empty"),
        (model, {"parameters": '{"stream": false}'}, "must not set stream"),
        (model, {"mesage": "Hi"}, "Did you mean message"),
        (model._replace(source="gateway"), {}, "not a step of a run"),
    ]:
        with pytest.raises(UsageError, match=reason):
            await fork_at(agent.core, record, changes)
    assert len(agent.model_requests) == 2


async def test_a_cut_response_is_refused(agent):
    steps = await run_of(agent.says("", Use()).says("None"))
    request = steps["http"][0]
    replay = request._replace(id=new_id(), seq=None, source="pingmate", replay_of=request.id)
    cut = Content(Payload(), Payload(body=b'{"uni', gap="it was too long"))
    await agent.core.recorder.record(Entry(replay, cut))
    with pytest.raises(UsageError, match="not whole, because it was too long"):
        await continue_from(agent.core, replay)


async def test_withheld_content_is_refused(agent, home):
    home.settings_file.write_text(f'{home.settings_file.read_text()}\n[log]\ncontent = "metadata"')
    await agent.core.recorder.apply_policy()
    steps = await run_of(agent.says("Hi"))
    with pytest.raises(UsageError, match="content policy withheld"):
        await changeable_at(agent.core, steps["model"][0])
