import pytest
from rich.cells import cell_len

from mellow.analysis.diff.traces import compare_traces, forked_from
from mellow.base.text import plain_text
from mellow.views.trace_diff import trace_diff_lines
from tests.support.forking import case_sensitive_stock, forked, in_capitals, replayed, run_of
from tests.support.scripted_agent import STOCK_TOOL, ScriptedAgent, Use
from tests.support.traffic import record_chat, record_http


@pytest.fixture
def agent(upstream, core):
    agent = ScriptedAgent(core, upstream, "openai")
    agent.tool = case_sensitive_stock
    return agent


async def run(agent, *skus, answer="None", file=STOCK_TOOL):
    for sku in skus:
        agent.says("", Use(f"call_{len(agent.tool_requests)}{sku}", f'{{"sku":"{sku}"}}'))
    return (await run_of(agent.says(answer), file))["run"][0].trace_id


def states(comparison):
    return [pair.state for pair in comparison.pairs]


def shown(comparison, **options):
    lines = [plain_text(line).rstrip() for line in trace_diff_lines(comparison, 80, **options)]
    return "\n".join(lines)


async def test_ids_and_times_are_no_difference(agent):
    agent.tool = lambda call: call.reply({"units": 0, "request_id": len(agent.tool_requests)})
    comparison = await compare_traces(
        agent.core.log, await run(agent, "a", "b"), await run(agent, "a", "b")
    )
    assert (comparison.is_same, comparison.first_difference) == (True, None)
    assert "are the same, apart from" in shown(comparison)
    assert "⋯ 5 more steps" in shown(comparison)
    assert "⋯" not in shown(comparison, unfolded=True)


async def test_an_extra_step_shifts_nothing(agent):
    short, long = await run(agent, "a", "c"), await run(agent, "a", "b", "c")
    comparison = await compare_traces(agent.core.log, short, long)
    assert states(comparison) == ["same"] * 3 + ["added"] * 3 + ["same"] * 4
    assert comparison.as_json()["first_difference"] == 3
    assert states(await compare_traces(agent.core.log, long, short)).count("removed") == 3


async def test_a_changed_setting_shows_once(agent):
    plain, told = (
        await run(agent, "a"),
        await run(agent, "a", file=f'instructions = "Hi"{STOCK_TOOL}'),
    )
    comparison = await compare_traces(agent.core.log, plain, told)
    assert states(comparison) == ["changed", "same", "same", "same"]
    assert 'instructions  "" → "Hi"' in shown(comparison)


async def test_a_fork_differs_from_its_origin_where_it_was_changed(agent):
    steps = await run_of(agent.says("", Use(), Use("b", '{"sku":"x"}')).says("There are none"))
    replay = await replayed(agent.core, steps["http"][0], in_capitals)
    fork = (await forked(agent.says("There are 42 " + "個" * 60).core, replay)).trace_id
    origin = await forked_from(agent.core.log, fork)
    assert (origin, await forked_from(agent.core.log, origin)) == (steps["run"][0].trace_id, None)

    comparison = await compare_traces(agent.core.log, origin, fork)

    assert states(comparison) == ["same", "changed", "changed", "same", "same", "changed"]
    after = comparison.as_json()["after"]
    assert (after["model_calls"], after["tool_calls"], after["reused"]) == (1, 0, 3)
    text = shown(comparison)
    assert text.index("reused  #1") < text.index("first difference") < text.index("units  0 → 42")
    assert "answer   There are none                     There are 42" in text
    assert max(cell_len(line) for line in text.split("\n") if "+ There" not in line) <= 80


async def test_another_programs_turns_are_compared_by_what_each_adds(core):
    for trace_id, question in (("a" * 32, "Rome?"), ("b" * 32, "Paris?")):
        said = ["Hi", "Hello", question, "Hello", "Yes", "Hello", "Yes"]
        for length in (1, 3, 5, 7):
            last = await record_chat(core, *said[:length], answer="Hello", trace_id=trace_id)
    await core.recorder.settled(last.record)
    comparison = await compare_traces(core.log, "a" * 32, "b" * 32)
    assert states(comparison) == ["same", "changed", "same", "same"]
    assert (comparison.after.answer, comparison.as_json()["after"]["tokens"]) == ("Hello", 60)
    assert "+ Paris?" in shown(comparison)


async def test_json_rpc_ids_are_no_difference(core):
    for trace_id, number in (("a" * 32, 1), ("b" * 32, 7)):
        body = b'{"id":%d,"params":{"id":%d}}' % (number, number)
        last = await record_http(core, body=body, response=body, kind="mcp", trace_id=trace_id)
    await core.recorder.settled(last.record)
    [pair] = (await compare_traces(core.log, "a" * 32, "b" * 32)).pairs
    assert {change.path for change in pair.changes} == {("params", "id")}


async def test_withheld_steps_never_count_as_the_same(agent, home):
    home.settings_file.write_text(f'{home.settings_file.read_text()}\n[log]\ncontent = "metadata"')
    await agent.core.recorder.apply_policy()
    comparison = await compare_traces(
        agent.core.log, await run(agent), await run(agent, answer="42")
    )
    assert (states(comparison), comparison.is_same) == (["unknown"], False)
    assert "not compared" in shown(comparison)
