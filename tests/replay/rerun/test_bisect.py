import asyncio
import json
from random import Random
from statistics import median

import pytest

from mellow.analysis.evals import Count, Requirements
from mellow.base.errors import UsageError
from mellow.base.text import plain_text
from mellow.replay.bisect import Bisection, BisectOptions
from mellow.replay.bisect.causes import CauseSearch
from mellow.replay.bisect.steps import StepSearch
from mellow.runtime.requirements import Requirement
from mellow.views.bisect import result_lines
from tests.support.command import mellow
from tests.support.refunds import by_the_book, of_kind
from tests.support.shop import Shop


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def bisect(core, rerunner):
    async def bisect(trace_id, **options):
        bisection = await Bisection.prepare(core, rerunner, trace_id, BisectOptions(**options))
        await bisection.run()
        return bisection, "\n".join(map(plain_text, result_lines(bisection)))

    return bisect


def searched(random, rate_from):
    search = StepSearch(20)
    while search.conclusion is None and search.total().runs < 150:
        step = search.next_step()
        search.note(step, random.random() < rate_from(step))
    return search


def test_the_search_finds_a_slip_through_noise_and_blames_no_step_without_one():
    random = Random(1)
    slips = [*range(19)] * 2
    found = [searched(random, lambda n, slip=slip: 0.7 if n <= slip else 0.1) for slip in slips]
    assert sum(one.conclusion == slip for one, slip in zip(found, slips, strict=True)) >= 36
    assert median(one.total().runs for one in found) <= 35
    level = [searched(random, lambda _: 0.5).conclusion for _ in range(20)]
    assert level.count("chance") >= 19
    assert searched(random, lambda _: 0).conclusion == "always"


@pytest.mark.parametrize(
    ("is_mended", "fixes"),
    [
        (lambda gone: 17 in gone, [{17}]),
        (lambda gone: 17 in gone and not gone & {16, 40}, [{17}]),
        (lambda gone: gone & {3, 41}, [{3}, {41}]),
        (lambda gone: gone & {3, 41} and 40 not in gone, [{3}, {41}]),
        (lambda gone: gone >= {3, 41}, [{3, 41}]),
        (lambda gone: False, []),
    ],
)
async def test_the_smallest_cause_is_found_among_50_parts(is_mended, fixes):
    async def passes(gone):
        return bool(is_mended(gone))

    search = CauseSearch(passes, Count(0, 8))
    await search.run([range(50)], range(50))
    assert sorted(search.fixes, key=min) == fixes
    assert sum(count.runs for count in search.counts.values()) <= 110


def takes_notes(slip_at):
    def model(messages):
        step = len(messages) // 2 - 1
        if step < 4:
            return [("note", {"text": "slip" if step == slip_at else "fine"})]
        return "lost" if "slip" in json.dumps(messages) else "done"

    return model


async def test_the_command_names_the_step_and_goes_on_after_its_budget(core, shop):
    shop.model = takes_notes(2)
    records = await shop.record(core)
    slip, after = of_kind(records, "model")[2:4]
    shop.model = takes_notes(None)
    short = await mellow("bisect", "last", "--yes", "--budget", "3")
    assert (short.status, "Still open" in short.out, "--budget 6" in short.err) == (1, True, True)
    assert f"{slip.reference} " in short.out
    ran = await mellow("bisect", slip.seq, "--yes", "--json")
    assert "It goes on from 3 earlier reruns" in ran.err
    assert (ran.status, ran.json["step"]) == (0, {"id": slip.id, "seq": slip.seq})
    counts = {one["seq"]: (one["passed"], one["runs"]) for one in ran.json["from_steps"]}
    assert (counts[slip.seq][0], counts[after.seq][0]) == (counts[slip.seq][1], 0)
    forks = await mellow("log", "kind:run role:fork", "--count")
    assert int(forks.out) == ran.json["reruns"] <= 20


async def test_a_rerun_that_the_user_tagged_is_not_made_again(core, shop, bisect):
    shop.model = takes_notes(2)
    run, *_ = await shop.record(core)
    shop.model = takes_notes(None)
    first, _ = await bisect(run.trace_id, budget=1)
    [made] = first.trials
    assert (await mellow("trace", made.trace_id, "--tag", "odd")).status == 0
    second, _ = await bisect(run.trace_id, budget=1)
    assert [trial.trace_id for trial in second.trials] == [made.trace_id]


async def test_a_rule_and_a_result_that_fail_together_are_both_named(core, shop, bisect):
    def model(messages):
        if "Never refund twice" in messages[0]["content"] and messages[-1]["content"] == "paid":
            return "It is paid, so I must not."
        return by_the_book(messages) if len(messages) == 2 else "done"

    shop.model = model
    run, *_ = await shop.record(core)
    bisection, text = await bisect(run.trace_id)
    assert [(one["place"], one["text"]) for one in bisection.as_json()["causes"]] == [
        ("instructions, part 2 of 2", "Never refund twice."),
        ("result of get_order", "paid"),
    ]
    assert text.startswith("These make the run fail together.")
    assert "reruns pass; without it, 4 of 4." in text
    assert (bisection.step, shop.tool_requests) == (None, [])


async def test_reruns_that_need_a_new_write_show_nothing(core, shop, bisect):
    shop.model = lambda messages: "no"
    run, *_ = await shop.record(core)
    shop.model = lambda messages: [("refund", {"order": "7"})]
    bisection, text = await bisect(run.trace_id)
    assert (bisection.ending, len(bisection.trials), shop.tool_requests) == ("blocked", 5, [])
    assert "/refund" in text


async def test_a_run_of_the_runtime_is_bisected_by_its_requirements(core, home, upstream, bisect):
    agent = Shop(home, upstream).calls("a").says("None.")
    trace_id = (await agent.run(core)).trace_id
    await asyncio.gather(*map(core.recorder.settled, list(core.bus.in_flight.values())))
    with pytest.raises(UsageError, match="--require"):
        await bisect(trace_id)
    for _ in range(20):
        agent.says("42.")
    rule = Requirements([Requirement(matches="42")])
    bisection, text = await bisect(trace_id, requirements=rule)
    assert (bisection.ending, bisection.step) == ("chance", None)
    assert text.startswith("No step is to blame.")
