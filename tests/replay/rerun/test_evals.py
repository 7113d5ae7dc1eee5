import asyncio
import itertools
import json
import os
import time
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from mellow.analysis.evals import Judge, Requirements, compare_recorded
from mellow.analysis.traces import label_run
from mellow.base.errors import UsageError
from mellow.base.labels import Labels
from mellow.base.text import plain_text
from mellow.base.units import SECOND
from mellow.replay.evals import Eval, EvalOptions
from mellow.replay.rerun import Rerunner
from mellow.runtime.requirements import Requirement
from mellow.store.read.labels import labels_of
from mellow.views.evals import result_lines
from tests.support.command import mellow
from tests.support.refunds import by_the_book
from tests.support.shop import STOCK, Shop
from tests.support.waiting import eventually

NEW = {"instructions": "New."}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


@pytest.fixture
def record(core, shop):
    async def record(*questions):
        runs = [shop.record(core, one, options=["--tag", "v1"]) for one in questions]
        return [records[0].trace_id for records in await asyncio.gather(*runs)]

    return record


@pytest.fixture
def evaluate(core, rerunner):
    async def evaluate(runs="tag:v1", **options):
        planned = await Eval.prepare(core, rerunner, EvalOptions(runs=runs, **options))
        await planned.run()
        return planned.comparison()

    return evaluate


def verdicts(comparison):
    return {case.case: case.verdict for case in comparison.cases}


def text_of(comparison):
    return "\n".join(map(plain_text, result_lines(comparison, 80)))


def two_prompts(messages):
    """The new prompt mends order 1, gives up on 2, and refunds the wrong order for 3."""
    is_new = messages[0]["content"] == "New."
    order = messages[1]["content"][-1]
    if (order, is_new) in (("1", False), ("2", True)):
        return "Sorry <b>|"
    if (order, is_new) == ("3", True):
        return [("refund", {"order": "33"})]
    return by_the_book(messages)


def looks_only(messages):
    said = two_prompts(messages)
    return "done" if len(messages) > 2 and messages[1]["content"][-1] == "1" else said


async def test_the_command_leads_with_what_broke_and_repeats_no_refund(shop, record, folder):
    shop.model = looks_only
    await record("Refund 1", "<b>@x|`y`\x1b 2", "Refund 3", "Refund 4")
    command = ["eval", "tag:v1", "--instructions", "New."]
    unasked = await mellow(*command)
    assert (unasked.status, shop.prompts) == (2, [])
    assert "4 reruns of 4 cases" in unasked.err
    ran = await mellow(*command, "--yes", "--json", "--junit", "j.xml", "--markdown", "r.md")
    assert ran.status == 1
    assert [(one["verdict"], one["before"], one["after"]) for one in ran.json["cases"]] == [
        ("broken", 1, 0),
        ("blocked", 1, None),
        ("fixed", 0, 1),
        ("same", 1, 1),
    ]
    assert shop.tool_requests == ["GET /orders/1"]
    assert "--live" in ran.err
    assert (ran.json["before"]["tokens"], ran.json["after"]["tokens"]) == (770, 660)
    suite = ElementTree.parse(folder / "j.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["4", "1", "1"]
    page = MarkdownIt().enable("table").render((folder / "r.md").read_text())
    assert "<code>&lt;b&gt;@x|`y`" in page
    assert page.count("<td>") == 20
    again = await mellow("eval", "tag:eval-1", "--against", "tag:v1", "--junit", "j.xml")
    assert again.out.startswith("4 cases: 1 broken, 1 blocked, 1 fixed, 1 the same\n\nBroken\n")
    refused = await mellow(*command, "--yes", "--junit", "r.md")
    assert (refused.status, "is not an eval's result" in refused.err) == (2, True)


async def test_requirements_judge_both_sides_and_are_kept(core, shop, record, evaluate):
    [original] = await record("Refund 7")
    shop.model = lambda messages: "done"
    listed = [Requirement(never_calls="refund"), Requirement(never_calls="refnud", case="Ref*")]
    comparison = await evaluate(requirements=Requirements(listed))
    assert verdicts(comparison) == {"Refund 7": "fixed"}
    assert "No run had a tool called refnud" in comparison.notes[0]
    labels = (await labels_of(core.log, [original]))[original]
    assert (labels.passed, labels.note) == (
        False,
        'Never calls refund: it called refund(order="7")',
    )
    assert verdicts(await compare_recorded(core, "tag:eval-1", "tag:v1")) == {"Refund 7": "fixed"}
    # The first rerun matches this filter too, and is not run again.
    plain = await evaluate("case:Refund*")
    assert (verdicts(plain), plain.counts) == ({"Refund 7": "same"}, ((1, 1), (1, 1)))
    assert "Only exit statuses were checked" in text_of(plain)


async def test_an_exit_status_cannot_mend_what_the_user_marked(core, shop, record, evaluate):
    [original] = await record("Refund 7")
    await label_run(core, original, Labels(passed=False, judged_by="user"), "Not due.")
    [same] = (await evaluate()).cases
    assert (same.verdict, same.after.count, same.reason) == ("same", (0, 1), "Not due.")
    shop.model = lambda messages: "done, without a refund"
    [unknown] = (await evaluate(tags=["v2"])).cases
    assert (unknown.verdict, "You marked the earlier run" in unknown.reason) == ("blocked", True)
    await label_run(core, unknown.pair[1].trace_id, Labels(passed=True, judged_by="user"))
    assert verdicts(await compare_recorded(core, "tag:v2", "tag:v1")) == {"Refund 7": "fixed"}


async def test_a_provider_that_fails_breaks_nothing(upstream, record, evaluate):
    await record("Refund 7")
    upstream.answer = lambda call: call.reply({"error": {"message": "Slow down"}}, status=429)
    [case] = (await evaluate()).cases
    assert (case.verdict, case.reason) == ("blocked", "The model did not answer: 429 Slow down")


async def test_repeats_give_rates_and_name_chance(shop, record, evaluate):
    await record("Refund 7")
    answers = itertools.cycle(["done", "done", "no"])
    shop.model = lambda messages: next(answers)
    comparison = await evaluate(repeat=3)
    assert "passed → 2/3, could be chance" in text_of(comparison)
    assert "The overall change could be chance" in text_of(comparison)


async def test_a_tool_result_is_changed_in_every_run(shop, record, evaluate):
    await record("Refund 7")
    with pytest.raises(UsageError, match="--at TOOL"):
        await evaluate(changes={"result": "void"})
    with pytest.raises(UsageError, match="never called note"):
        await evaluate(changes={"result": "void"}, at="note")
    rule = Requirements([Requirement(matches="done: void")])
    comparison = await evaluate(changes={"result": "void"}, at="get_order", requirements=rule)
    assert (verdicts(comparison), shop.tool_requests) == ({"Refund 7": "fixed"}, [])


async def test_a_stopped_eval_goes_on_unless_the_code_changed(core, rerunner, shop, record, folder):
    await record("Refund 7")
    options = EvalOptions(runs="tag:v1", changes=NEW, repeat=5, jobs=1)
    first = await Eval.prepare(core, rerunner, options)
    running = asyncio.create_task(first.run())
    await eventually(lambda: first.after)
    running.cancel()
    await asyncio.wait([running])
    second = await Eval.prepare(core, rerunner, options)
    assert second.resumed >= len(first.after) >= 1
    assert (second.job.tag, len(second.waiting)) == ("eval-1", 5 - second.resumed)
    (folder / "prompt.txt").write_text("Edited.")
    os.utime(folder / "prompt.txt", (time.time() + 1,) * 2)
    third = await Eval.prepare(core, rerunner, options)
    assert (third.job.tag, third.resumed) == ("eval-2", 0)


async def test_imported_sets_are_compared_and_never_started(core, evaluate, folder):
    def transcript(question, tool, model):
        call = {"id": "1", "function": {"name": tool, "arguments": '{"a": 1}'}}
        messages = [
            {"role": "user", "content": question},
            {"role": "assistant", "tool_calls": [call]},
        ]
        return {"model": model, "passed": True, "messages": messages}

    runs = [transcript("A", "look", "old"), transcript("A", "pay", "new")]
    (folder / "runs.json").write_text(json.dumps([*runs, transcript("B", "look", "old")]))
    await mellow("import", "runs.json")
    assert verdicts(await compare_recorded(core, "model:new", "model:old")) == {"A": "same"}
    rule = Requirements([Requirement(never_calls="pay", arguments={"a": 1})])
    comparison = await compare_recorded(core, "model:new", "model:old", rule)
    assert (verdicts(comparison), comparison.only_before) == ({"A": "broken"}, ["B"])
    with pytest.raises(UsageError, match="was imported"):
        await evaluate("model:old")


async def test_a_tool_that_only_a_later_run_offers_is_no_typo(core, home, upstream):
    agent = Shop(home, upstream)
    judge = Judge(core, Requirements([Requirement(never_calls="refund")]))
    for tool in ("get_stock", "refund"):
        agent.write(STOCK.replace("get_stock", tool))
        result = await agent.says("No need.").run(core)
        while core.bus.in_flight:
            await core.recorder.settled(next(iter(core.bus.in_flight.values())))
        assert (await judge.trial(result.trace_id)).passed
    assert judge.doubts() == []


@pytest.mark.parametrize("reset", [None, "true"])
async def test_slow_reruns_are_blamed_on_each_other_only_if_they_overlapped(core, record, reset):
    await record("Refund order 1", "Refund order 2")
    with Rerunner(core, reset=reset) as rerunner:  # With a reset they take turns.
        planned = await Eval.prepare(core, rerunner, EvalOptions(runs="tag:v1"))
        await planned.run()
    planned.after = [replace(trial, model_us=60 * SECOND) for trial in planned.after]

    assert any("ran at once" in note for note in planned.comparison().notes) == (reset is None)
