"""Tool calls that a model writes as text or code."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mellow.capture.linking import calls_in_text
from tests.capture.linking.agents import FIRST, agent, roles, sub_agents
from tests.support.chats import Chat, use

STOCK = 'get_stock(sku="ab-100")'
REACT = 'Thought: I will look.\nAction: get_stock\nAction Input: {"sku": "ab-100"}'
AS_JSON = '{"name": "get_stock", "arguments": {"sku": "ab-100"}}'
FORMS = [
    (REACT, "Observation: 4", STOCK),
    ("Action: Search[ab-100]", "Observation: 4", 'Search(input="ab-100")'),
    (f"<code>\nprint({STOCK})\n</code>", "Observation:\nExecution logs:\n4", STOCK),
    ("<code>\nprint(2 + 2)", "Observation:\n4", 'python(code="print(2 + 2)")'),
    (f"<tool_call>{AS_JSON}</tool_call>", "<tool_response>\n4\n</tool_response>", STOCK),
    ("<get_stock>\n<sku>ab-100</sku>\n</get_stock>", "[get_stock] Result:\n4", STOCK),
    ("```bash\nwc -l a\n```", "Observation: 4", 'bash(command="wc -l a")'),
]


@pytest.mark.parametrize(("answer", "result", "call"), FORMS)
def test_a_call_in_text_is_a_step_and_its_result_is_not_the_users(relayed, answer, result, call):
    chat = Chat()
    relayed.call(chat, answer)
    chat.ask(result)
    relayed.call(chat, "Four.")
    assert [tool.summary for tool in relayed.tools] == [f"{call} → 4"]
    assert roles(relayed) == ["user-turn", None]


@pytest.mark.parametrize("answer", [form[0] for form in FORMS])
def test_an_example_that_no_result_follows_is_no_step(relayed, answer):
    chat = Chat("How do I call it?")
    relayed.call(chat, answer)
    chat.ask("Thanks, and in Go?")
    relayed.call(chat, "Much the same.")
    assert (relayed.tools, roles(relayed)) == ([], ["user-turn"] * 2)


def test_a_prompt_that_grows_by_each_observation_is_one_conversation(relayed):
    prompt = "Answer with the tools.\nQuestion: How many?\n"
    for units in (4, 5):
        relayed.call(Chat(prompt), REACT)
        prompt += f"{REACT}\nObservation: {units}\nThought:"
    relayed.call(Chat(prompt), "Final Answer: 5")
    assert [tool.summary for tool in relayed.tools] == [f"{STOCK} → 4", f"{STOCK} → 5"]
    assert len(relayed.traces) == 1


def test_a_native_call_may_come_back_as_text_with_its_error(relayed):
    chat, call = Chat(), use(sku="ab-100")
    relayed.call(chat, "", call)
    chat.history[-1] = {"role": "assistant", "content": f"Calling tools: {call[0]} get_stock"}
    chat.ask("Error:\nNo such sku\nNow let's retry: take care not to repeat previous errors!")
    relayed.call(chat, "Sorry.")
    assert [(tool.outcome, tool.error) for tool in relayed.tools] == [("failed", "No such sku")]


def test_code_may_start_a_sub_agent(anywhere):
    boss = agent("Take stock.", tools=())
    anywhere.call(boss, f'<code>\nfor _ in [1]:\n    print(clerk(task="{FIRST}"))\n</code>')
    task = f"You're a helpful agent named 'clerk'.\nTask:\n{FIRST}"
    anywhere.call(agent(task, "You count.", tools=()), '<code>\nfinal_answer("4")\n</code>')
    boss.ask("Observation:\n4")
    anywhere.call(boss, "Four.")
    assert [found[1:] for found in sub_agents(anywhere)] == [("clerk", 1)]


_BITS = ["<code>", "</code>", "\n", "Action: ", "f(", ")", "```py", "<tool_call>", "{", '"', "\0"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*_BITS, AS_JSON, "b'a'", "{1}", "1j", "**x", "<function=f>"])))
def test_any_text_gives_calls_with_names(parts):
    assert all(call.name for call in calls_in_text("".join(parts), has_result=True))
