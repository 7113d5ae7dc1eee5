"""Agents that reach their model through OpenAI's Responses API."""

import pytest

from mellow.dialects.conversation import Conversation, Message, Reasoning, Text
from mellow.dialects.registry import RESPONSES_API
from tests.runtime.test_endings import rejects
from tests.support.scripted_agent import STOCK_TOOL, Use
from tests.support.streams import CHAT, RESPONSES, typed

ADVICE = (
    "Function tools with reasoning_effort are not supported for smol in /v1/chat/completions. "
    "Please use /v1/responses instead."
)
THOUGHT = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "Look it up."}],
    "encrypted_content": "opaque",
}
CALL = {"type": "function_call", "call_id": "a", "name": "get_stock", "arguments": '{"sku":"x"}'}


@pytest.fixture
def api():
    return "responses"


async def test_reasoning_calls_and_results_go_back_as_items_also_in_a_later_turn(agent):
    output = [THOUGHT | {"status": "completed"}, CALL | {"id": "fc_1"}]
    agent.streams(typed("response.completed", response={"output": output}))
    thread = agent.says("42").says("Bye").thread('instructions = "Be brief."' + STOCK_TOOL)
    assert [(await thread.ask(text)).text for text in ("How many?", "Thanks")] == ["42", "Bye"]

    sent = agent.model_requests[-1].json
    question, thought, call, result, answer, thanks = sent["input"]
    assert (question["content"], thought, call) == ("How many?", THOUGHT, CALL)
    assert (result["type"], result["call_id"]) == ("function_call_output", "a")
    assert (answer, thanks["content"]) == ({"role": "assistant", "content": "42"}, "Thanks")
    assert (sent["instructions"], sent["store"]) == ("Be brief.", False)
    assert [(tool["name"], tool["strict"]) for tool in sent["tools"]] == [("get_stock", False)]


async def test_an_answer_at_the_token_limit_is_kept_as_in_any_api(agent):
    result = await agent.says("There are", at_limit=True).thread("").ask("Hi")
    assert (result.text, result.outcome) == ("There are", "truncated")


async def test_a_model_that_does_not_reason_is_not_asked_for_its_reasoning(agent):
    rejects(agent, "Encrypted content is not supported with this model.")
    assert (await agent.says("Fine").thread("").ask("Hi")).text == "Fine"
    assert ["include" in call.json for call in agent.model_requests] == [True, False]


@pytest.mark.parametrize("api", ["openai"])
@pytest.mark.parametrize("status", [400, 404])
async def test_a_rejection_that_points_to_responses_moves_the_model_there(agent, status):
    rejects(agent, ADVICE, status)
    agent.api = "responses"
    agent.says("", Use()).says("42").says("Bye")
    thread = agent.thread('parameters.reasoning_effort = "high"' + STOCK_TOOL)
    assert [(await thread.ask("Hi")).text for _ in range(2)] == ["42", "Bye"]
    assert [call.target for call in agent.model_requests] == [CHAT, *[RESPONSES] * 3]
    assert agent.model_requests[-1].json["reasoning"] == {"effort": "high"}
    assert "through the Responses API" in thread.heard("retry")[0].reason


@pytest.mark.parametrize("api", ["openai"])
async def test_behind_a_proxy_without_responses_tools_work_without_reasoning(agent):
    rejects(agent, ADVICE)
    rejects(agent, "Not found", 404)
    rejects(agent, ADVICE)
    assert (await agent.says("Fine").thread().ask("Hi")).text == "Fine"
    last = agent.model_requests[-1]
    assert (last.target, last.json["reasoning_effort"]) == (CHAT, "none")


def test_chats_parameters_are_renamed_and_read_back_for_a_fork():
    schema = {"name": "stock", "schema": {"type": "object"}}
    given = {
        "max_tokens": 9,
        "reasoning_effort": "low",
        "reasoning": {"summary": "auto"},
        "response_format": {"type": "json_schema", "json_schema": schema},
        "tool_choice": {"type": "function", "function": {"name": "get_stock"}},
        "temperature": 0,
    }
    sent = RESPONSES_API.write_request(Conversation("m", [], (), given))
    assert sent["max_output_tokens"] == 9
    assert sent["reasoning"] == {"effort": "low", "summary": "auto"}
    assert sent["text"] == {"format": {"type": "json_schema", **schema}}
    assert sent["tool_choice"] == {"type": "function", "name": "get_stock"}
    del sent["model"], sent["input"]
    assert RESPONSES_API.read_parameters(sent) == given


@pytest.mark.parametrize(
    "parts",
    [
        [Reasoning("Hm.", {"type": "thinking", "signature": "abc"}), Text("One")],
        [Reasoning("Hm.", {"type": "reasoning", "id": "rs_1", "summary": []}), Text("One")],
        [Reasoning("Hm.", THOUGHT)],
    ],
    ids=["another API's", "only stored", "with nothing after it"],
)
def test_reasoning_that_the_api_would_refuse_is_left_out(parts):
    sent = RESPONSES_API.write_request(Conversation("m", [Message("assistant", parts)]))
    assert all(item.get("type") != "reasoning" for item in sent["input"])
