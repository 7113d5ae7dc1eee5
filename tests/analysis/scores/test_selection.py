import pytest

from mellow.analysis.scores.board import Scorer
from mellow.analysis.scores.judge import calls_to_judge, judge_calls
from mellow.analysis.scores.ratings import mark_call
from mellow.base.errors import MellowError, UsageError
from mellow.store.filters.parser import parse_filter
from mellow.store.filters.tree import EVERYTHING
from tests.support.logs import append, made_up
from tests.support.scripted_agent import Use
from tests.support.waiting import logged


@pytest.fixture
async def run(agent, core):
    """The records by kind. The model asks for one call, and then for two."""
    agent.says("", Use("a")).says("", Use("b", '{"sku":"b"}'), Use("c", '{"sku":"c"}')).says("42")
    await agent.thread().ask("How many are left?")
    records = [entry.record for entry in await logged(core)]
    return {kind: [r for r in records if r.kind == kind] for kind in ("model", "tool", "http")}


def selection(score):
    return score["right"], score["marked"], score["model_labelled"]


async def judge(core, limit=50):
    calls = await calls_to_judge(core, Scorer(core.log, EVERYTHING), limit)
    return await judge_calls(core, calls, "local/judge")


async def test_the_latest_mark_wins_and_can_be_taken_off(core, run, scores):
    scorer, call = Scorer(core.log, EVERYTHING), run["tool"][0]
    for mark, accuracy in ("right", 1), ("wrong", 0), ("unmarked", None):
        await mark_call(core, call, mark)
        assert (await scores(scorer=scorer))["get_stock"]["selection_accuracy"] == accuracy
    assert await core.log.count(parse_filter(f"kind:system parent:{call.id}")) == 3


async def test_a_mark_finds_the_call_that_a_record_belongs_to(core, home, run):
    call = run["tool"][0]
    [reused] = await append(home, [made_up(kind="span", replay_of=call.id)])
    for near in (run["http"][0], run["model"][0], reused):
        assert await mark_call(core, near, "wrong") == f"Marked get_stock (#{call.seq}) wrong."
    refusals = {"several calls": run["model"][1], "not a tool call": run["model"][2]}
    for reason, record in (refusals | {"not in the log yet": made_up()}).items():
        with pytest.raises(UsageError, match=reason):
            await mark_call(core, record, "right")


async def test_a_filter_leaves_out_the_marks_of_other_calls(core, run, scores):
    first, second, _ = run["tool"]
    await mark_call(core, first, "wrong")
    await mark_call(core, second, "right")
    assert selection((await scores(f"id:{second.id}"))["get_stock"]) == (1, 1, 0)


async def test_marks_count_when_the_log_keeps_no_content(core, home, run, scores):
    with home.settings_file.open("a") as settings:
        settings.write('\n[log]\ncontent = "metadata"\n')
    await core.recorder.apply_policy()
    await mark_call(core, run["tool"][0], "right")
    assert selection((await scores())["get_stock"]) == (1, 1, 0)


async def test_a_judge_rules_once_on_each_call_and_a_mark_outranks_it(core, agent, run, scores):
    agent.says("No. A search fits better.").says("Perhaps").says("**Yes**, it counts stock.")
    assert await judge(core) == (1, 1, 1)
    assert "How many are left?" in agent.history[0].text
    found = await scores()
    assert (set(found), found["smol"]["calls"]) == ({"get_stock", "smol"}, 3)
    assert selection(found["get_stock"]) == (1, 0, 2)
    assert "1 of 2 calls (model-labelled)" in found["get_stock"]["recommendations"][0]

    await mark_call(core, run["tool"][0], "wrong")
    agent.says("yes")
    assert await judge(core) == (1, 0, 0)
    assert selection((await scores())["get_stock"]) == (1, 1, 2)


async def test_verdicts_outlast_a_judge_that_fails(core, agent, run, scores):
    agent.says("yes").turns.append(lambda call: call.reply({"error": "No such model"}, 404))
    with pytest.raises(MellowError, match="No such model"):
        await judge(core)
    assert selection((await scores())["get_stock"]) == (1, 0, 1)
