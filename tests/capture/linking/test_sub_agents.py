"""Which tool call started a conversation."""

import pytest

from tests.capture.linking.agents import FIRST, SECOND, agent, claude_code, roles, sub_agents, uses
from tests.support.chats import CHATS, Anthropic, Gemini, Responses, use
from tests.support.traffic import JSON


def delegate(traffic, boss, calls, workers, headers=None, worker_headers=None):
    """The workers run at once, the last one ahead. Each uses a tool and then answers."""
    traffic.call(boss, "", *calls, **headers or {})
    workers = list(zip(workers, worker_headers or [{}] * len(workers), strict=True))[::-1]
    for worker, own in workers:
        uses(traffic, worker, call=use(id="call_7fK2pQ9xLm", sku="ab-100"), **own)
    for worker, own in workers:
        traffic.call(worker, "There are four.", **own)
    for call in calls:
        boss.result(call, "There are four.")
    traffic.call(boss, "Eight in all.", **headers or {})


@pytest.mark.parametrize("dialect", CHATS)
def test_sub_agents_that_run_at_once_are_each_under_their_own_call(anywhere, dialect):
    calls = [use("clerk", task=FIRST), use("auditor", task=SECOND)]
    boss = agent("Take stock.", dialect=dialect)
    anywhere.call(boss, "", *calls)
    clerk = agent(FIRST, "You count.", dialect)
    auditor = agent(f"Your task:\n{SECOND}", "You check.", dialect)
    uses(anywhere, auditor)
    uses(anywhere, clerk)
    uses(anywhere, auditor)
    anywhere.call(clerk, "Four.")
    anywhere.call(auditor, "Nine.")
    boss.result(calls[0], "Four.")
    boss.result(calls[1], "Nine.")
    anywhere.call(boss, "Thirteen.")

    assert sub_agents(anywhere) == [
        (f'clerk(task="{FIRST}")', "clerk", 2),
        (f'auditor(task="{SECOND}")', "auditor", 3),
    ]
    assert len(anywhere.traces) == 1
    assert list(filter(None, roles(anywhere))) == ["user-turn"]


def test_twins_are_told_apart_by_their_headers(anywhere):
    calls = [use("Agent", prompt=FIRST, subagent_type="Explore") for _ in range(2)]
    workers = [agent(FIRST, "You search.", Anthropic) for _ in calls]
    boss = agent("Take stock.", dialect=Anthropic)
    delegate(anywhere, boss, calls, workers, claude_code(), [claude_code("a1"), claude_code("a2")])
    assert [found[1:] for found in sub_agents(anywhere)] == [("Explore", 2)] * 2
    assert [tool.tool for tool in anywhere.tools] == ["get_stock"] * 2 + ["Agent"] * 2


def test_twins_that_nothing_tells_apart_each_keep_their_tool_call(anywhere):
    calls = [use("invoke_agent", agent_name="generalist", prompt=FIRST) for _ in range(2)]
    workers = [agent(FIRST, "You search.", Gemini) for _ in calls]
    delegate(anywhere, agent("Take stock.", dialect=Gemini), calls, workers)
    assert [found[1:] for found in sub_agents(anywhere)] == [("generalist", 2)] * 2
    assert len({tool.parent_id for tool in anywhere.tools if tool.tool == "get_stock"}) == 2


def test_a_sub_agent_may_start_another(anywhere):
    boss, clerk = agent("Take stock."), agent(FIRST, "You count.")
    uses(anywhere, boss, "Nine.", use("clerk", task=FIRST))
    asking = uses(anywhere, clerk, "Nine.", use("porter", task=SECOND))
    anywhere.call(agent(SECOND, "You carry."), "Nine.")
    anywhere.call(clerk, "Nine.")
    anywhere.call(boss, "Nine.")
    assert [found[1:] for found in sub_agents(anywhere)] == [("porter", 1), ("clerk", 2)]
    assert (anywhere.tools[0].parent_id, anywhere.tools[0].agent) == (asking.id, "clerk")


def test_a_sub_agent_may_start_in_the_background_from_a_copy_of_the_history(anywhere):
    def codex(thread):
        ids = [("session-id", "s-1"), ("thread-id", thread)]
        return {"headers": [*JSON, ("user-agent", "codex_exec/0.1"), *ids]}

    boss = agent("Take stock.", dialect=Responses)
    uses(anywhere, boss, **codex("s-1"))
    copy = agent("", dialect=Responses)
    copy.history = list(boss.history)
    uses(anywhere, boss, '{"agent_id": "t-2"}', use("spawn_agent", message=FIRST), **codex("s-1"))
    anywhere.call(boss, "It has begun.", **codex("s-1"))
    copy.ask(FIRST)
    anywhere.call(copy, "Four.", **codex("t-2"))
    assert [found[1:] for found in sub_agents(anywhere)] == [("default", 1)]
    assert [tool.tool for tool in anywhere.tools] == ["get_stock", "spawn_agent"]


def test_in_a_run_a_task_that_is_not_quoted_is_placed_by_its_answer(run):
    boss, calls = agent("Take stock."), [use("weather"), use("news")]
    run.call(boss, "", *calls)
    run.call(agent("What is in the papers?", "You read."), "Prices have risen.")
    boss.result(calls[0], "Rain.")
    boss.result(calls[1], "Prices have risen.")
    run.call(boss, "Done.")
    assert sub_agents(run) == [("news()", "news", 1)]


def test_another_user_who_asks_the_same_is_no_sub_agent(anywhere):
    one, other = agent(FIRST), agent(FIRST)
    uses(anywhere, one, call=use("search", query=FIRST))
    anywhere.call(other, "Which shelf is that?")
    anywhere.call(one, "Four.")
    assert sub_agents(anywhere) == []


def test_a_judge_that_quotes_a_finished_call_is_no_sub_agent(anywhere):
    boss = agent("Take stock.")
    uses(anywhere, boss, call=use("search", query=FIRST))
    anywhere.call(boss, "Four.")
    question = f"An agent searched for '{FIRST}' and then said four. Was that a sound answer?"
    anywhere.call(agent(question, "You judge."), "Yes.")
    assert sub_agents(anywhere) == []


def test_a_coding_agents_check_of_a_command_is_a_side_call(anywhere):
    boss, command = agent("Test it.", dialect=Anthropic), "pytest -q tests/test_stock.py"
    uses(anywhere, boss, call=use("Bash", command=command), **claude_code())
    check = agent(f"Is this safe? {command}", "You vet commands.", Anthropic, tools=())
    anywhere.call(check, "Yes.", **claude_code())
    anywhere.call(boss, "It passes.", **claude_code())
    assert (sub_agents(anywhere), roles(anywhere)) == ([], ["user-turn", "side-call", None])
    assert len(anywhere.traces) == 1


def test_two_sessions_that_do_the_same_keep_their_own_sub_agents(relayed):
    bosses = {session: agent("Take stock.", dialect=Anthropic) for session in ("s-1", "s-2")}
    for session, boss in bosses.items():
        uses(relayed, boss, call=use("Agent", prompt=FIRST), **claude_code(session=session))
    for session in bosses:
        relayed.call(agent(FIRST, "You search.", Anthropic), "4", **claude_code("a1", session))
    for session, boss in bosses.items():
        relayed.call(boss, "Four.", **claude_code(session=session))
    assert [found[1:] for found in sub_agents(relayed)] == [("general-purpose", 1)] * 2
    assert list(map(len, relayed.traces)) == [4, 4]
