"""What a run makes of each way in which a model ends, or a server rejects a request."""

import pytest

from mellow.dialects.adjustments import adjusted, adjustments_for_host, known_rejection
from mellow.dialects.conversation import Conversation, Message, Reasoning, Text, ToolSpec
from mellow.dialects.registry import CHAT_APIS
from mellow.runtime.generation import MAX_PAUSES
from tests.support import streams
from tests.support.scripted_agent import STOCK_TOOL, Use
from tests.support.upstream import DONE, delta, event

NEEDS_NO_EFFORT = "Function tools with reasoning_effort are not supported for smol."


@pytest.fixture
def api():
    return "openai"


def ends(agent, reason, text="Step one is to"):
    if agent.api == "openai":
        return agent.streams(delta(content=text), delta(reason), DONE)
    if agent.api == "ollama":
        said = streams.line(message={"content": text})
        return agent.streams(said, streams.line(True, done_reason=reason))
    said = streams.block(0, {"type": "text", "text": ""}, {"text": text})
    return agent.streams(said, streams.message_end(reason))


def rejects(agent, message, status=400, headers=None):
    agent.turns.append(lambda call: call.reply({"error": message}, status, headers))


@pytest.mark.parametrize("text", ["", "Step one is to"])
@pytest.mark.parametrize(
    ("api", "reason"),
    [
        ("openai", "content_filter"),
        ("openai", "insufficient_system_resource"),
        ("openai", "abort"),
        ("anthropic", "refusal"),
        ("anthropic", "something_new"),
        ("ollama", "unload"),
    ],
)
async def test_a_refusal_or_an_unknown_ending_fails_the_run_and_is_named(agent, reason, text):
    result = await ends(agent, reason, text).thread("").ask("Hi")
    assert (result.outcome, result.text, len(agent.model_requests)) == ("failed", "", 1)
    assert reason in result.error


@pytest.mark.parametrize(
    ("api", "reason"),
    [
        *(("openai", reason) for reason in ("STOP", "eos", "eos_token", "stop_sequence", None)),
        ("anthropic", "stop_sequence"),
        ("ollama", None),
    ],
)
async def test_other_servers_ordinary_endings_succeed(agent, reason):
    result = await ends(agent, reason, "Fine").thread("").ask("Hi")
    assert (result.outcome, result.text) == ("ok", "Fine")


async def test_the_refusal_field_fails_the_run_and_the_thread_goes_on_without_it(agent):
    agent.streams(delta(refusal="I cannot "), delta(refusal="help."), delta("stop"), DONE)
    thread = agent.says("Fine").thread("")
    assert (await thread.ask("Bad")).error == "The model refused: I cannot help."
    assert (await thread.ask("Good")).outcome == "ok"
    assert [message.text for message in agent.history] == ["Good"]


@pytest.mark.parametrize("api", ["anthropic"])
async def test_anthropics_explanation_of_a_refusal_is_shown(agent):
    details = {"type": "refusal", "category": "cyber", "explanation": "It could do harm."}
    ending = {"stop_reason": "refusal", "stop_details": details}
    agent.streams(event({"type": "message_delta", "delta": ending}))
    assert (await agent.thread("").ask("Hi")).error == "The model refused: It could do harm."


async def test_a_call_under_an_unknown_ending_is_not_run(agent):
    call = streams.call_delta('{"sku":"a"}', "get_stock", id="a", index=0)
    result = await agent.streams(call, delta("abort"), DONE).thread().ask("Hi")
    assert (result.outcome, agent.tool_requests) == ("failed", [])


@pytest.mark.parametrize("api", ["anthropic"])
async def test_a_paused_answer_is_sent_back_as_it_came_and_continued(agent):
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "a"}}
    said = streams.block(0, {"type": "text", "text": ""}, {"text": "Looking. "})
    agent.streams(said, streams.block(1, search), streams.message_end("pause_turn"))
    thread = agent.says("Found.").thread("")
    result = await thread.ask("Hi")
    assert (result.outcome, result.text) == ("ok", "Looking. Found.")
    assert "".join(one.text for one in thread.heard("text-delta")) == result.text
    assert agent.model_requests[1].json["messages"][1:] == [
        {"role": "assistant", "content": [{"type": "text", "text": "Looking. "}, search]}
    ]


@pytest.mark.parametrize("api", ["anthropic"])
async def test_endless_pauses_fail_the_run(agent):
    for _ in range(MAX_PAUSES + 2):
        ends(agent, "pause_turn")
    assert "paused" in (await agent.thread("").ask("Hi")).error
    assert len(agent.model_requests) == MAX_PAUSES + 1


async def test_a_model_that_takes_tools_only_without_reasoning_gets_that_from_then_on(agent):
    rejects(agent, NEEDS_NO_EFFORT)
    thread = agent.says("", Use()).says("42").says("Bye").thread("retries = 0" + STOCK_TOOL)
    assert [(await thread.ask("Hi")).text for _ in range(2)] == ["42", "Bye"]
    efforts = [call.json.get("reasoning_effort") for call in agent.model_requests]
    assert efforts == [None, "none", "none", "none"]
    assert 'reasoning_effort = "none"' in thread.heard("retry")[0].reason


async def test_an_effort_that_the_user_set_is_not_lowered(agent):
    rejects(agent, NEEDS_NO_EFFORT)
    result = await agent.thread('parameters.reasoning_effort = "high"' + STOCK_TOOL).ask("Hi")
    assert 'Set reasoning_effort = "none"' in result.error
    assert len(agent.model_requests) == 1


async def test_fields_that_a_server_rejects_are_left_out_or_renamed(agent):
    rejects(agent, {"detail": [{"type": "extra_forbidden", "loc": ["stream_options"]}]}, 422)
    rejects(agent, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    result = await agent.says("Fine").thread("parameters.max_tokens = 9").ask("Hi")
    sent = agent.model_requests[-1].json
    assert (result.text, sent["max_completion_tokens"]) == ("Fine", 9)
    assert not {"stream_options", "max_tokens"} & sent.keys()


async def test_an_adjustment_that_did_not_help_is_tried_once_and_forgotten(agent):
    for _ in range(2):
        rejects(agent, "Too long: {'stream_options': …}")
    thread = agent.says("Fine").thread("")
    assert [(await thread.ask("Hi")).outcome for _ in range(2)] == ["failed", "ok"]
    assert ["stream_options" in call.json for call in agent.model_requests] == [True, False, True]


async def test_a_final_answers_reasoning_goes_back_unless_the_server_rejects_it(agent):
    agent.streams(delta(reasoning_content="Hm."), delta("stop", content="One"), DONE)
    rejects(agent, "property 'reasoning_content' is unsupported")
    thread = agent.says("Two").thread("")
    assert [(await thread.ask("Hi")).text for _ in range(2)] == ["One", "Two"]
    answers = [call.json["messages"][1] for call in agent.model_requests[1:]]
    assert [answer.get("reasoning_content") for answer in answers] == ["Hm.", None]


def test_another_apis_signature_is_not_sent_to_chat():
    thought = Reasoning("Hm.", {"type": "thinking", "signature": "abc"})
    asked = Conversation("m", [Message("assistant", [thought, Text("One")])])
    written = CHAT_APIS["openai"].write_request(asked)["messages"]
    assert written == [{"role": "assistant", "content": "One"}]


def test_mistral_is_never_sent_stream_options():
    asked = adjusted(Conversation("m", []), adjustments_for_host("api.mistral.ai"))
    assert "stream_options" not in CHAT_APIS["openai"].write_request(asked)


@pytest.mark.parametrize("api", ["anthropic"])
async def test_the_default_limit_leaves_room_for_the_thinking_budget(agent):
    file = 'parameters.thinking = { type = "enabled", budget_tokens = 10000 }'
    await agent.says("Fine").thread(file).ask("Hi")
    assert agent.model_requests[0].json["max_tokens"] == 14096


async def test_too_many_tools_for_a_server_is_an_error_that_says_what_to_set(agent):
    many = Conversation("m", [], [ToolSpec(f"t{n}", "", {}) for n in range(129)])
    assert "at most 128" in known_rejection(many, "api.groq.com")
    assert known_rejection(many, "127.0.0.1") is None
    rejects(agent, "Invalid 'tools': array too long.")
    file = "".join(STOCK_TOOL.replace("get_stock", tool.name) for tool in many.tools)
    assert "has 129 tools. Offer fewer with only" in (await agent.thread(file).ask("Hi")).error


@pytest.mark.parametrize(
    ("status", "error", "should_retry", "tries"),
    [
        (429, "Slow down", "false", 1),
        (429, {"message": "Pay", "type": "insufficient_quota"}, "", 1),
        (403, "Not yet", "true", 3),
    ],
)
async def test_the_servers_word_on_retrying_is_followed(agent, status, error, should_retry, tries):
    for _ in range(3):
        rejects(agent, error, status, {"x-should-retry": should_retry, "retry-after": "0"})
    await agent.thread("").ask("Hi")
    assert len(agent.model_requests) == tries
