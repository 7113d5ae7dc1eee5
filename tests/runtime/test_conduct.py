import json

import pytest

from mellow.analysis.evals import read_requirements
from mellow.base.errors import UsageError
from mellow.base.records import Record
from mellow.dialects.conversation import ToolCall
from mellow.runtime.conduct import CallsMade, check_conduct
from mellow.runtime.requirements import Requirement
from mellow.store.read.labels import labels_of
from tests.support.scripted_agent import STOCK_TOOL, Use
from tests.support.waiting import logged

CALLS = [
    ToolCall(None, "get_order", json.dumps({"order": "7"})),
    ToolCall(None, "mcp__shop__refund", json.dumps({"order": 7, "how": {"to": "card", "n": 1}})),
    ToolCall(None, "get_order", '{"order": 8'),
]
CALL = Record("a", 0, "model", "run", "", outcome="ok", input_tokens=90, output_tokens=10, cost=0.1)


@pytest.fixture
def api():
    return "openai"


@pytest.mark.parametrize(
    ("rule", "passed", "reason"),
    [
        ({"calls": "get_order", "arguments": {"order": 7}}, True, 'get_order(order="7")'),
        ({"calls": "*refund", "arguments": {"how": {"to": "card"}}}, True, "it called mcp__"),
        ({"calls": "*refund", "arguments": {"how": {"n": True}}}, False, "it called only mcp__"),
        ({"calls": ["get_order", "note"]}, False, "it never called note"),
        ({"calls": "get_order", "times": 1}, False, "it called get_order 2 times"),
        ({"never_calls": ["note", "*refund"]}, False, "it called mcp__shop__refund(order=7"),
        ({"never_calls": "*refund", "arguments": {"order": "8"}}, True, "no such call"),
        ({"order": ["get_order", "*refund", "get_order"]}, True, "then *refund"),
        ({"order": ["*refund", "get_order"]}, False, "it called get_order before *refund"),
        ({"order": ["get_order", "note"]}, False, "it never called note after get_order"),
        ({"max_steps": 3}, True, "3 model calls"),
        ({"max_tokens": 299}, False, "300 tokens"),
        ({"max_cost": 0.3}, True, "$0.3000"),
    ],
)
def test_each_rule_reads_what_was_done(rule, passed, reason):
    found = check_conduct(Requirement(**rule), CallsMade(CALLS, [CALL] * 3))
    assert found[0] is passed
    assert reason in found[1]


def test_an_unknown_cost_is_not_under_a_limit():
    calls_made = CallsMade([], [CALL, CALL._replace(cost=None)])
    assert check_conduct(Requirement(max_cost=1), calls_made)[0] is None
    assert check_conduct(Requirement(max_cost=0.05), calls_made)[0] is False


def test_a_case_is_matched_whole_and_only_a_star_is_special():
    requirement = Requirement(calls="a", case=["Is [x] in?", "*REFUND*", 7])
    cases = ["is [x] in?", "Is x in?", "Is [x] in!", "A refund\nplease", "7", "77"]
    assert [requirement.applies_to(case) for case in cases] == [1, 0, 0, 1, 1, 0]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "has no requirements"),
        ("[[requirements]]\ncall = 'a'", "requirements[1].call is not a known key"),
        ("[[requirements]]\ncalls = 'a'\nmax_steps = 2", "has both calls and max_steps"),
        ("[[requirements]]\narguments = { a = 1 }", "has arguments for no tool"),
        ("[[requirements]]\ncase = 'a'", "has no text"),
        ("[[requirements]]\norder = []", "is empty"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, problem):
    (tmp_path / "good.toml").write_text(text)
    with pytest.raises(UsageError) as raised:
        read_requirements(tmp_path / "good.toml")
    assert problem in str(raised.value)


async def test_an_agent_is_told_to_call_the_tool_that_it_skipped(agent):
    rule = "[[requirements]]\ncalls = 'get_stock'\n"
    thread = agent.says("Some").says("", Use()).says("42").thread(rule + STOCK_TOOL)
    result = await thread.ask("Stock?")
    assert (result.outcome, result.text) == ("ok", "42")
    assert b"Calls get_stock (it never called get_stock)" in agent.model_requests[1].body


async def test_a_forbidden_call_fails_the_run_with_no_further_attempt(agent):
    rule = "[[requirements]]\nnever_calls = 'get_stock'\n"
    result = await agent.says("", Use()).says("42").thread(rule + STOCK_TOOL).ask("Stock?")
    assert result.error == "Requirements not met in 1 attempt: Never calls get_stock"
    await logged(agent.core, 7)
    labels = (await labels_of(agent.core.log, [result.trace_id]))[result.trace_id]
    assert (labels.passed, labels.judged_by) == (False, "requirements")
