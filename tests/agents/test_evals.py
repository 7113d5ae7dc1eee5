"""A new prompt is tried on 20 runs of real frameworks, and a bad rule is found by bisection."""

import asyncio
from pathlib import Path

import pytest

from tests.agents.installation import python_of
from tests.agents.programs import PROGRAMS
from tests.support.refunds import Refunds, by_the_book

pytestmark = pytest.mark.agents

DESK = Path(__file__).with_name("sources") / "refund_desk.py"
NEW_RULE = "Refund only within 30 days."
TOO_OLD = range(1, 6)
MISREAD = (6, 7)
REQUIREMENTS = f"""
[[requirements]]
case = {[f"Refund {order}" for order in TOO_OLD]}
never_calls = "refund"

[[requirements]]
case = {[f"Refund {order}" for order in range(6, 21)]}
order = ["get_order", "refund"]
"""


def scripted_model(messages):
    """It refunds any order if the customer is always right. With the new rule it is too strict."""
    instructions = messages[0]["content"]
    order = int(messages[1]["content"].split()[-1])
    refuses = order in TOO_OLD and "always right" not in instructions
    refuses |= order in (*TOO_OLD, *MISREAD) and NEW_RULE in instructions
    if refuses and len(messages) > 2:
        return "That is too long ago."
    return by_the_book(messages)


@pytest.fixture
def desk(sandbox, upstream):
    sandbox.prepare(PROGRAMS["langgraph"])
    sandbox.environment["SHOP_URL"] = upstream.url
    (sandbox.repository / "good.toml").write_text(REQUIREMENTS)
    return Refunds(upstream, scripted_model)


async def record(sandbox, framework, order):
    command = python_of(framework), DESK, framework, f"Refund {order}"
    ran = await sandbox.mellow("run", "--tag", "v1", "--", *command)
    assert ran.status == 0, ran.err


@pytest.mark.parametrize("framework", ["langgraph", "pydantic-ai"])
async def test_a_new_prompt_fixes_five_and_breaks_two(sandbox, desk, framework):
    for order in range(1, 21, 2):
        await asyncio.gather(*(record(sandbox, framework, one) for one in (order, order + 1)))
    assert desk.tool_requests.count("POST /refund") == 20
    desk.upstream.calls.clear()

    change = "--add-instructions", NEW_RULE
    ran = await sandbox.mellow("eval", "tag:v1", *change, "--require", "good.toml", "--yes")

    assert ran.out.startswith("20 cases: 2 broken, 5 fixed, 13 the same\n"), ran.out + ran.err
    assert ran.out.count("it never called refund after get_order") == 2
    assert (ran.status, desk.tool_requests) == (1, [])


async def test_bisect_finds_the_rule_behind_a_wrong_refund(sandbox, desk):
    await record(sandbox, "pydantic-ai", 1)
    desk.upstream.calls.clear()

    ran = await sandbox.mellow("bisect", "last", "--require", "good.toml", "--yes", "--json")

    assert ran.json["causes"][0]["text"] == "The customer is always right.", ran.err
    assert desk.tool_requests == []
