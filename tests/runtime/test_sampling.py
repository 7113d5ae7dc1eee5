import asyncio
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow import plugins
from mellow.runtime.validation import read_verdict
from tests.support.scripted_agent import STOCK_TOOL, Use
from tests.support.waiting import eventually, logged

NUMBER = "\n[[requirements]]\ntext = 'Give the number of units'\nmatches = '\\d+'\n"
RULE = "\n[[requirements]]\ntext = 'Be kind'\n"
ONCE = "loop_budget = 1" + RULE


@pytest.fixture
def api():
    return "openai"


def texts(agent):
    return [(message.role, message.text) for message in agent.history]


async def verdict(agent, rule, answer):
    thread = agent.says(answer).thread(ONCE + rule)
    result = await thread.ask("Hi")
    [found] = thread.heard("validation")[0].results
    assert result.outcome == ("ok" if found.passed else "failed")
    return found.passed, found.reason


@pytest.mark.parametrize("api", ["openai", "anthropic", "ollama"])
async def test_a_repair_goes_on_after_the_tool_result_and_the_thread_keeps_the_answer(agent):
    thread = agent.says("", Use()).says("Some").says("42").thread(NUMBER + STOCK_TOOL)
    result = await thread.ask("Stock?")

    assert (result.outcome, result.text, len(agent.tool_requests)) == ("ok", "42", 1)
    assert b"number of units" not in agent.model_requests[0].body
    assert "Give the number of units (nothing matches the pattern \\d+)" in agent.history[-1].text
    records = [entry.record for entry in await logged(agent.core, 10)]
    kinds = {record.id: record.kind for record in records}
    assert [(kinds.get(r.parent_id), r.kind, r.outcome) for r in records] == [
        (None, "run", "ok"),
        ("run", "sampling", "failed"),
        ("sampling", "model", "ok"),
        ("sampling", "tool", "ok"),
        ("tool", "http", "ok"),
        ("sampling", "model", "ok"),
        ("sampling", "validation", "failed"),
        ("run", "sampling", "ok"),
        ("sampling", "model", "ok"),
        ("sampling", "validation", "ok"),
    ]
    agent.says("1")
    await thread.ask("More")
    assert [text for _, text in texts(agent)] == ["Stock?", "", "", "42", "More"]


@pytest.mark.parametrize(
    ("strategy", "roles", "feedbacks"),
    [("rejection", "u", 0), ("repair", "u", 1), ("multi-turn", "uauau", 2)],
)
async def test_each_strategy_sends_its_own_retry(agent, strategy, roles, feedbacks):
    thread = agent.says("A").says("B").says("3").thread(f"strategy = '{strategy}'{NUMBER}")
    assert (await thread.ask("Stock?")).text == "3"
    assert "".join(role[0] for role, _ in texts(agent)) == roles
    assert agent.model_requests[-1].body.count(b"units (nothing matches") == feedbacks
    assert [event.attempt for event in thread.heard("repair")] == [2, 3]


async def test_a_retry_does_not_repeat_a_side_effect(agent):
    agent.says("", Use("a")).says("Done").says("", Use("b")).says("1 done")
    thread = agent.thread(f'{NUMBER}{STOCK_TOOL}method = "POST"\napproval = "auto"')
    assert (await thread.ask("Order")).text == "1 done"
    assert len(agent.tool_requests) == 1


async def test_a_spent_budget_returns_the_best_attempt_marked_as_failed(agent):
    thread = agent.says("no").says("7").says("none").thread(f"{NUMBER}{RULE}matches = 'please'")
    result = await thread.ask("Stock?")
    assert (result.outcome, result.text) == ("failed", "7")
    assert result.error == "Requirements not met in 3 attempts: Be kind"
    agent.says("1 please")
    await thread.ask("More")
    assert [text for _, text in texts(agent)] == ["Stock?", "7", "More"]


async def test_a_provider_that_fails_in_a_retry_leaves_the_earlier_attempt(agent):
    agent.says("Some").turns.append(lambda call: call.reply({"error": "no"}, 400))
    result = await agent.thread(NUMBER).ask("Stock?")
    assert (result.outcome, result.text, result.error) == ("failed", "Some", "no")


async def test_a_judge_is_recorded_under_the_validation_and_never_heard_as_the_answer(agent):
    parameters = "parameters = { temperature = 0, stop = 'x' }"
    thread = agent.says("Hello").says("Yes.").thread(f"{parameters}{RULE}judge = 'local/smol'")
    assert (await thread.ask("Hi")).text == "Hello"
    assert [event.text for event in thread.heard("text-delta")] == ["Hello"]
    asked = agent.model_requests[-1].json
    assert asked["temperature"] == 0 and "stop" not in asked
    *_, validation, judge = (entry.record for entry in await logged(agent.core, 5))
    assert (validation.kind, judge.parent_id) == ("validation", validation.id)


async def test_another_model_can_judge_and_its_failure_is_no_pass(agent):
    agent.says("Hello").turns.append(lambda call: call.reply({"error": "gone"}, 404))
    thread = agent.thread(f"{ONCE}judge = 'local/big'\njudge_parameters.seed = 3")
    assert (await thread.ask("Hi")).outcome == "failed"
    assert thread.heard("validation")[0].results[0].reason == "the judge failed: gone"
    assert [agent.model_requests[-1].json[key] for key in ("model", "seed")] == ["big", 3]


@pytest.mark.parametrize(
    ("reply", "passed", "reason"),
    [
        ("yes", True, 'validated as "yes"'),
        ("**Yes**, no rude word.", True, 'validated as "yes": no rude word.'),
        ("<think>no?</think>\nAnswer: YES", True, 'validated as "yes"'),
        ("No. It says yes.", False, 'validated as "no": It says yes.'),
        ("Yesterday", False, "neither"),
        ("Not really", False, "neither"),
        ('"yes" or "no"', False, "neither"),
        ("Yes and no. It is half kind.", False, "neither"),
        ("", False, "neither"),
    ],
)
def test_only_a_plain_yes_passes(reply, passed, reason):
    verdict = read_verdict(reply)
    assert bool(verdict.is_yes) is passed and reason in verdict.explanation


@given(st.text())
def test_nothing_after_a_no_makes_it_a_pass(rest):
    assert not read_verdict(f"No {rest}")[0]


async def test_a_pattern_that_runs_away_is_stopped_and_is_no_pass(agent, monkeypatch):
    monkeypatch.setattr("mellow.runtime.validation.MATCH_SECONDS", 0.02)
    passed, reason = await verdict(agent, "matches = '^(a|aa)+$'", "a" * 200 + "!")
    assert not passed and "took over" in reason


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ('{"units": 4}', "fits the schema"),
        ('{"units": "4"}', "$.units: '4' is not of type 'number'"),
        ('{"units": NaN}', "not JSON: NaN is not a JSON number"),
        ("```json\n{}\n```", "not JSON: it is inside a code fence"),
    ],
)
async def test_a_schema_says_where_the_answer_does_not_fit(agent, answer, reason):
    found = await verdict(agent, "json_schema.properties.units.type = 'number'", answer)
    assert found == (reason == "fits the schema", reason)


async def test_a_schemas_reference_is_never_fetched(agent):
    passed, _ = await verdict(agent, """json_schema = '{"$ref": "TOOLS/schema"}'""", "{}")
    assert not passed and not agent.tool_requests


@pytest.mark.parametrize(
    ("code", "passed", "reason"),
    [
        ("def f(a): return a == 'Hello'", True, "returned True"),
        ("async def f(a): return False, 'too short'", False, "too short"),
        ("def f(a): return 1 / 0", False, "raised ZeroDivisionError"),
        ("def f(a): return 'too short'", False, "returned a str"),
        ("import regex\ndef f(a): return regex.search('H', a)", True, "returned True"),
    ],
)
async def test_a_function_beside_the_file_checks_the_answer(agent, home, code, passed, reason):
    home.agents_folder.mkdir()
    (home.agents_folder / "rules.py").write_text(code)
    found = await verdict(agent, "check = 'rules:f'", "Hello")
    assert found[0] is passed and reason in found[1]


async def test_a_function_is_never_taken_from_the_current_directory(agent, tmp_path, monkeypatch):
    (tmp_path / "nearby_rules.py").write_text("def f(a): return True")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    result = await agent.thread(f"{ONCE}check = 'nearby_rules:f'").ask("Hi")
    assert "There is no module nearby_rules" in result.error and not agent.model_requests


async def test_the_hooks_fire_in_order_and_a_guard_can_change_the_feedback(agent):
    seen = []
    kinds = [name for name in plugins.__all__ if name.startswith(("Sampling", "Validation"))]
    observers = [plugins.hook(getattr(plugins, name))(seen.append) for name in kinds]
    guard = plugins.hook(plugins.SamplingRepair, guard=True)(lambda r: replace(r, feedback="Digit"))
    with plugins.registered(observers, guard):
        await agent.says("Some").says("4").thread(NUMBER).ask("Stock?")
    attempt = ["ValidationPreCheck", "ValidationPostCheck", "SamplingIteration"]
    order = ["SamplingLoopStart", *attempt, "SamplingRepair", *attempt, "SamplingLoopEnd"]
    assert [type(payload).__name__ for payload in seen] == order
    assert texts(agent) == [("user", "Stock?\n\nDigit")]


async def test_cancelling_a_judge_finishes_every_record_and_the_thread_goes_on(agent):
    agent.says("Hello").turns.append(lambda call: call.closed_by_caller())
    thread = agent.says("Again").says("yes").thread(RULE)
    running = asyncio.create_task(thread.ask("Hi"))
    await eventually(lambda: len(agent.model_requests) == 2)
    running.cancel()
    await asyncio.wait([running])
    outcomes = [entry.record.outcome for entry in await logged(agent.core, 5)]
    assert outcomes == ["cancelled", "cancelled", "ok", "cancelled", "cancelled"]
    assert (await thread.ask("More")).text == "Again"
