import asyncio

import pytest

from mellow.runtime.agents import Agent
from tests.support.scripted_agent import STOCK_TOOL, ScriptedThread, Use
from tests.support.streams import block, call_delta, message_end
from tests.support.upstream import DONE, delta
from tests.support.waiting import eventually, logged

SECRET = "CANARY/123456789"


def only(api):
    return pytest.mark.parametrize("api", [api])


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_tool_loop_is_one_trace_with_each_request_under_its_cause(agent):
    agent.says("Looking", Use()).says("There are 42.")
    thread = agent.thread()
    run = await thread.say("Stock?")

    assert (run.record.outcome, run.content.response.body) == ("ok", b"There are 42.")
    assert [event.record_id for event in thread.heard("run-start")] == [run.record.id]
    assert [call.target for call in agent.tool_requests] == ["/stock?sku=ab-100"]
    assert [(result.call_id, result.text) for result in agent.results] == [("a", '{"units": 42}')]
    records = [entry.record for entry in await logged(agent.core, 5)]
    kinds = {record.id: record.kind for record in records}
    assert [(kinds.get(record.parent_id), record.kind) for record in records] == [
        (None, "run"),
        ("run", "model"),
        ("run", "tool"),
        ("tool", "http"),
        ("run", "model"),
    ]
    shared = {(r.trace_id, r.agent, r.source, r.outcome) for r in records}
    assert shared == {(run.record.trace_id, "shop", "sandbox", "ok")}


async def test_history_is_sent_in_the_form_that_the_api_wants(agent, api):
    agent.says("", Use("a"), Use("b")).says("Done")
    await agent.thread().say("Stock?")
    _, asked, *results = agent.model_requests[-1].json["messages"]
    if api == "anthropic":
        assert [part["input"] for part in asked["content"]] == [{"sku": "ab-100"}] * 2
        assert [[part["tool_use_id"] for part in one["content"]] for one in results] == [["a", "b"]]
    else:
        arguments = '{"sku":"ab-100"}' if api == "openai" else {"sku": "ab-100"}
        assert [call["function"]["arguments"] for call in asked["tool_calls"]] == [arguments] * 2
        assert [result["tool_call_id"] for result in results] == ["a", "b"]


async def test_instructions_examples_and_parameters_open_every_request(agent, api):
    file = """
    instructions = "Be brief"
    parameters = { temperature = 0, max_tokens = 9 }
    examples = [
        { role = "user", content = "Q" },
        { role = "assistant", tool_calls = [{ id = "1", function = { name = "f" } }] },
        { role = "tool", tool_call_id = "1", content = "R" },
        { role = "assistant", content = "A" },
    ]
    """
    thread = agent.says("One").says("Two").thread(file)
    runs = [await thread.say(text) for text in ("First", "Second")]

    assert [m.text for m in agent.history] == [
        "Be brief",
        "Q",
        "",
        "",
        "A",
        "First",
        "One",
        "Second",
    ]
    assert [result.text for result in agent.results] == ["R"]
    assert runs[0].record.trace_id != runs[1].record.trace_id
    sent = agent.model_requests[-1].json
    if api == "ollama":
        assert sent["options"] == {"temperature": 0, "num_predict": 9}
    else:
        assert (sent["temperature"], sent["max_tokens"]) == (0, 9)


@pytest.mark.parametrize("given", [None, "same"])
async def test_a_missing_or_repeated_id_is_made_up_and_marked(agent, given):
    agent.says("", Use(given), Use(given)).says("Done")
    await agent.thread().say("Stock?")
    ids = [call.id for call in agent.history[1].tool_calls]
    assert ids == [result.call_id for result in agent.results]
    assert ids[0] != ids[1] and ids[1].startswith("made_up_")
    assert ids[0].startswith(given or "made_up_")


async def assert_not_logged(agent, secret):
    for record, content in await logged(agent.core, 5):
        assert secret not in f"{record}{content.request}{content.response}"


@only("openai")
async def test_extra_content_goes_back_unmasked(agent):
    extra = {"google": {"thought_signature": SECRET}}
    opening = call_delta('{"sku":', "get_stock", id="a", extra_content=extra)
    agent.streams(delta(reasoning_content=SECRET), opening, call_delta('"x"}'), delta("stop"))
    await agent.says("Done").thread().say("Stock?")
    asked = agent.model_requests[-1].json["messages"][1]
    assert (asked["tool_calls"][0]["extra_content"], asked["reasoning_content"]) == (extra, SECRET)
    await assert_not_logged(agent, SECRET)


@only("anthropic")
async def test_thinking_goes_back_signed_unmasked_and_in_order(agent):
    thinking = {"type": "thinking", "thinking": "", "signature": ""}
    redacted = {"type": "redacted_thinking", "data": "R"}
    use = {"type": "tool_use", "id": "a", "name": "get_stock", "input": {}}
    agent.streams(
        block(0, thinking, {"thinking": "a "}, {"thinking": SECRET}, {"signature": SECRET}),
        block(1, redacted),
        block(2, thinking, {"signature": "T"}),
        block(3, {"type": "text", "text": ""}, {"text": "\n\n"}),
        block(4, use, {"partial_json": '{"sku":"x"}'}),
        message_end("tool_use"),
    )
    await agent.says("Done").thread().say("Stock?")
    assert agent.model_requests[-1].json["messages"][1]["content"] == [
        thinking | {"thinking": f"a {SECRET}", "signature": SECRET},
        redacted,
        thinking | {"signature": "T"},
        use | {"input": {"sku": "x"}},
    ]
    await assert_not_logged(agent, SECRET)


@pytest.mark.parametrize("arguments", ['{"sku":"ab', ""])
async def test_a_call_cut_off_by_the_limit_is_never_run(agent, arguments):
    thread = (
        agent.says("", Use("a", arguments), at_limit=True)
        .says("Yes")
        .thread(STOCK_TOOL.replace('"string"', '"string", default = "all"'))
    )
    run = await thread.say("Stock?")
    assert run.record.outcome == "failed"
    assert "cut off" in run.record.error and "Raise the limit" in run.record.error
    assert (await thread.say("Again")).record.outcome == "ok"
    assert not agent.tool_requests and not any(message.tool_calls for message in agent.history)


async def test_broken_arguments_are_never_run_and_the_model_is_told(agent):
    agent.says("", Use("a", '{"sku":"ab')).says("Sorry")
    await agent.thread().say("Stock?")
    assert not agent.tool_requests
    assert agent.results[0].text == 'The arguments are not a whole JSON object: {"sku":"ab'
    assert agent.history[1].tool_calls[0].arguments == "{}"


async def test_an_answer_at_the_limit_is_marked_as_cut_short(agent):
    thread = agent.says("Some", at_limit=True).says("", at_limit=True).thread()
    assert (await thread.say("One")).record.outcome == "truncated"
    assert "token limit" in (await thread.say("Two")).record.error


async def test_an_empty_answer_stays_out_of_the_history(agent):
    thread = agent.says("").says("Hello").thread()
    assert [(await thread.say(text)).record.outcome for text in "ab"] == ["ok", "ok"]
    assert {message.role for message in agent.history} == {"user"}


async def test_the_step_limit_ends_a_run_and_the_thread_goes_on(agent):
    thread = agent.says("", Use("a")).says("", Use("b")).thread("max_steps = 2" + STOCK_TOOL)
    assert "max_steps" in (await thread.say("Stock?")).record.error
    agent.says("Fine")
    assert (await thread.say("Stop")).record.outcome == "ok"
    assert [result.call_id for result in agent.results] == ["a", "b"]


async def test_cancelling_gives_each_call_one_result_that_says_what_became_of_it(agent):
    agent.tool = lambda call: call.closed_by_caller()
    ordering = STOCK_TOOL.replace("get_stock", "order") + 'approval = "ask"'
    agent.says("", Use("a"), Use("b", name="order")).says("Fine")
    thread = agent.thread(STOCK_TOOL + ordering, lambda question: asyncio.Event().wait())
    running = asyncio.create_task(thread.say("Stock?"))
    await eventually(lambda: agent.tool_requests)
    await cancel(running)

    outcomes = {e.record.kind: e.record.outcome for e in await logged(agent.core, 4)}
    assert outcomes.pop("model") == "ok"
    assert outcomes == dict.fromkeys(["run", "tool", "http", "approval"], "cancelled")
    assert (await thread.say("Never mind")).record.outcome == "ok"
    told = [(result.call_id, result.text.partition(":")[0]) for result in agent.results]
    assert told == [("a", "Interrupted"), ("b", "Never run")]


async def test_cancelling_an_answer_closes_the_connection_and_the_thread_goes_on(agent):
    closed = asyncio.Event()

    async def stall(call):
        await call.begin()
        await call.closed_by_caller()
        closed.set()

    agent.turns.append(stall)
    thread = agent.says("Fine").thread()
    running = asyncio.create_task(thread.say("One"))
    await eventually(lambda: agent.model_requests)
    await cancel(running)
    await eventually(closed.is_set)
    assert [entry.record.outcome for entry in await logged(agent.core, 2)] == ["cancelled"] * 2
    assert (await thread.say("Two")).record.outcome == "ok"


async def test_two_messages_at_once_take_turns(agent):
    thread = agent.says("", Use()).says("A").says("B").thread()
    await asyncio.gather(thread.say("One"), thread.say("Two"))
    assert [m.role for m in agent.history] == ["user", "assistant", "tool", "assistant", "user"]
    assert [m.text for m in agent.history if m.text] == ["One", "A", "Two"]


@pytest.mark.parametrize(("status", "kept"), [(503, "OneTwo"), (400, "Two")])
async def test_a_providers_error_fails_the_run_and_a_refused_message_is_not_resent(
    agent, status, kept
):
    agent.turns.append(lambda call: call.reply({"error": {"message": "no"}}, status))
    thread = agent.says("Fine").thread("retries = 0")
    run = await thread.say("One")
    assert (run.record.outcome, run.record.error) == ("failed", "no")
    assert (await thread.say("Two")).record.outcome == "ok"
    assert "".join(message.text for message in agent.history) == kept


@only("openai")
@pytest.mark.parametrize(
    ("ending", "cause"), [(b"", "ended before"), (b'data: {"error":"busy"}\n\n' + DONE, "busy")]
)
async def test_calls_in_a_stream_that_failed_are_not_run(agent, ending, cause):
    agent.streams(call_delta('{"sku":"x"}', "get_stock", id="a") + ending)
    assert cause in (await agent.thread("retries = 0" + STOCK_TOOL).say("Stock?")).record.error
    assert not agent.tool_requests


@pytest.mark.parametrize("body", [b"<html>", {"status": "up"}])
async def test_a_server_that_is_no_model_fails_the_run(agent, body):
    agent.turns.append(lambda call: call.reply(body))
    assert "base_url" in (await agent.thread().say("Hi")).record.error


@only("openai")
async def test_an_unknown_provider_fails_the_run_with_the_fix(agent):
    thread = ScriptedThread(agent.core, Agent.bare("locl/smol"))
    assert "Did you mean local?" in (await thread.say("Hi")).record.error


@only("openai")
async def test_a_finished_answer_counts_though_the_socket_stays_open(agent, monkeypatch):
    async def linger(call):
        await call.begin()
        await call.send(delta("stop", content="Hello"), b"data: [DONE]\n\n")
        await call.closed_by_caller()

    monkeypatch.setattr("mellow.capture.http.sender.IDLE_AFTER_END_SECONDS", 0.01)
    agent.turns.append(linger)
    assert (await agent.thread().say("Hi")).content.response.body == b"Hello"
    assert [entry.record.outcome for entry in await logged(agent.core, 2)] == ["ok", "ok"]
