import asyncio
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.base import jsontext
from mellow.dialects.chat_api import BodyWriter
from mellow.dialects.conversation import Conversation, Message, Text, ToolCall, ToolResult
from mellow.dialects.registry import CHAT_APIS
from mellow.plugins import Block, GenerationPostCall, GenerationPreCall, hook, registered
from mellow.runtime.generation import wait_before_retry
from tests.support.scripted_agent import Use
from tests.support.upstream import DONE, delta, event
from tests.support.waiting import eventually, logged

SECRET = "CANARY/123456789"


@pytest.fixture
def api():
    return "openai"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("mellow.runtime.generation.FIRST_WAIT_SECONDS", 0)


def fails(agent, status, headers=None):
    agent.turns.append(lambda call: call.reply({"error": "busy"}, status, headers))


def streams_in_two(agent, thread, first, second):
    """The second part is sent only once the listener has heard of the first."""

    async def answer(call):
        await call.begin()
        await call.send(first)
        await eventually(lambda: thread.heard("text-delta"))
        await call.send(second)
        await call.end()

    agent.turns.append(answer)


def told(thread, kind="text-delta"):
    return "".join(event.text for event in thread.heard(kind))


async def test_text_arrives_while_it_streams_and_adds_up_to_the_exact_answer(agent):
    thread = agent.thread("")
    first = delta(reasoning_content="Hm. ") + delta(content=f"It is {SECRET[:9]}")
    streams_in_two(agent, thread, first, delta("stop", content=f"{SECRET[9:]} now") + DONE)
    result = await thread.ask("Hi")
    assert thread.heard("text-delta")[0].text == f"It is {SECRET[:9]}"
    assert told(thread) == result.text == f"It is {SECRET} now"
    assert told(thread, "reasoning-delta") == "Hm. "


async def test_text_that_turns_out_to_hold_a_secret_is_told_once_and_stored_masked(agent):
    thread = agent.thread("")
    ending = delta("stop", content='password="Zq81xk22Lp"') + DONE
    streams_in_two(agent, thread, delta(content="Zq81xk22Lp is it, so "), ending)
    result = await thread.ask("Hi")
    assert "".join(one.text for one in thread.heard("text-delta")) == result.text
    assert result.text == 'Zq81xk22Lp is it, so password="Zq81xk22Lp"'
    assert "Zq81" not in str(agent.core.runtime.memory.history(thread.id))


@pytest.mark.parametrize("status", [408, 409, 429, 500, 529])
async def test_a_passing_failure_is_tried_again_as_a_record_of_its_own(agent, status):
    fails(agent, status, {"retry-after-ms": "5"})
    thread = agent.says("Fine").thread("")
    assert (await thread.ask("Hi")).text == "Fine"
    run, failed, answered = (entry.record for entry in await logged(agent.core, 3))
    assert [(r.status, r.parent_id) for r in (failed, answered)] == [
        (status, run.id),
        (200, run.id),
    ]
    [retry] = thread.heard("retry")
    assert (retry.record_id, retry.reason, retry.wait_seconds) == (failed.id, "busy", 0.005)


async def test_a_dropped_connection_a_cut_stream_and_an_overloaded_one_are_tried_again(agent):
    async def drop(call):
        call.writer.close()

    agent.turns.append(drop)
    agent.streams(delta(content="Hal"))
    agent.streams(event({"error": {"type": "overloaded_error", "message": "Later"}}))
    thread = agent.says("Fine").thread("retries = 3")
    assert (await thread.ask("Hi")).text == "Fine"
    assert len(thread.heard("retry")) == 3


@pytest.mark.parametrize(("status", "tries"), [(503, 3), (401, 1), (404, 1)])
async def test_tries_end_at_the_limit_or_at_a_failure_that_will_not_pass(agent, status, tries):
    for _ in range(4):
        fails(agent, status)
    assert (await agent.thread("").ask("Hi")).error == "busy"
    assert len(agent.model_requests) == tries


async def test_a_wait_past_the_cap_fails_at_once_and_says_so(agent):
    fails(agent, 429, {"Retry-After": "3600"})
    assert "3,600 s" in (await agent.thread("").ask("Hi")).error


async def test_text_that_cannot_be_retracted_is_not_tried_again(agent):
    thread = agent.thread("")
    streams_in_two(agent, thread, delta(content="Half of "), event({"error": "overloaded"}))
    answered = await agent.core.runtime.answer(
        thread.agent, "Hi", source="cli", listener=thread.events.append, may_retract=False
    )
    assert (answered.result.error, len(agent.model_requests)) == ("overloaded", 1)


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [
        ("2", 2),
        (" 1.5 ", 1.5),
        ("Wed, 21 Oct 2015 07:28:07 GMT", 7),
        ("Wednesday, 21-Oct-15 07:28:07 GMT", 7),
        ("Wed Oct 21 07:28:07 2015", 7),
        ("Wed, 21 Oct 2015 07:00:00 GMT", 0),
        ("nan", 0),
        ("-3", 0),
    ],
)
def test_retry_after_is_read_in_each_form(asked, seconds):
    headers = [("Retry-After", asked), ("Date", "Wed, 21 Oct 2015 07:28:00 GMT")]
    assert wait_before_retry(headers, 1) == seconds


@given(st.text())
def test_any_retry_after_gives_a_wait(asked):
    assert wait_before_retry([("retry-after", asked), ("retry-after-ms", asked)], 1) >= 0


MESSAGES = st.sampled_from(
    [
        Message("system", [Text("S")]),
        Message("user", [Text('é"')]),
        Message("assistant", [Text("A")]),
        Message("assistant", [ToolCall("1", "f", '{"x":1}')]),
        Message("tool", [ToolResult("1", "R", "f")]),
    ]
)


@given(
    st.sampled_from(list(CHAT_APIS.values())),
    st.lists(st.tuples(st.booleans(), st.lists(MESSAGES))),
)
def test_a_body_written_in_steps_is_the_body_written_at_once(chat_api, steps):
    writer, messages = BodyWriter(chat_api), []
    for goes_on, more in steps:
        messages = [*(messages if goes_on else messages[:-1]), *more]
        conversation = Conversation("m", messages, (), {"temperature": 0})
        whole = jsontext.dumps(chat_api.write_request(conversation))
        assert writer.write(conversation) == whole.encode()


async def test_hooks_name_the_record_of_their_call(agent):
    seen = []
    observers = [hook(kind)(seen.append) for kind in (GenerationPreCall, GenerationPostCall)]
    with registered(observers):
        await agent.says("Fine").thread("").ask("Hi")
    _, model = await logged(agent.core, 2)
    assert [payload.record_id for payload in seen] == [model.record.id] * 2
    assert (seen[0].prompt, seen[1].response) == ("Hi", "Fine")


async def test_a_guard_changes_what_is_sent_and_what_is_answered(agent):
    @hook(GenerationPreCall, guard=True)
    def cool(call):
        return replace(call, parameters={"seed": 1}, messages=[Message("user", [Text("Other")])])

    @hook(GenerationPostCall, guard=True)
    def shout(call):
        return replace(call, response=call.response.upper())

    thread = agent.says("fine").says("").thread("")
    with registered(cool, shout):
        assert (await thread.ask("Hi")).text == told(thread) == "FINE"
    assert (agent.model_requests[0].json["seed"], agent.history[0].text) == (1, "Other")
    await thread.ask("More")
    assert [message.text for message in agent.history] == ["Hi", "FINE", "More"]


async def test_a_blocked_request_is_recorded_and_neither_sent_nor_kept(agent):
    thread = agent.says("Fine").thread("")
    with registered(hook(GenerationPreCall, guard=True)(lambda call: Block("not this"))):
        result = await thread.ask("Bad")
    assert result.outcome == "denied" and "not this" in result.error
    assert [entry.record.outcome for entry in await logged(agent.core, 2)] == ["denied"] * 2
    await thread.ask("Good")
    assert [message.text for message in agent.history] == ["Good"]


async def test_an_answer_that_a_guard_blocks_was_never_streamed(agent):
    async def slowly(call):
        await call.begin()
        await call.send(delta(content="Bad words "))
        await asyncio.sleep(0.12)
        await call.send(delta("stop"), DONE, b"")

    agent.turns.append(slowly)
    thread = agent.thread("")
    with registered(hook(GenerationPostCall, guard=True)(lambda call: Block("no"))):
        result = await thread.ask("Hi")
    assert (result.outcome, result.text, told(thread)) == ("denied", "", "")


async def test_a_tool_result_that_the_provider_refuses_does_not_end_the_thread(agent):
    fails(agent.says("", Use()), 413)
    thread = agent.says("Fine").thread()
    assert [(await thread.ask(text)).outcome for text in "ab"] == ["failed", "ok"]
    assert "left out" in agent.results[0].text


async def test_runs_on_different_threads_overlap(agent):
    async def once_both_have_asked(call):
        await eventually(lambda: len(agent.model_requests) == 2)
        await call.say(call.json["messages"][-1]["content"])

    agent.turns += [once_both_have_asked] * 2
    threads = [agent.thread(""), agent.thread("")]
    await asyncio.gather(threads[0].ask("A"), threads[1].ask("B"))
    assert list(map(told, threads)) == ["A", "B"]


async def test_an_edit_to_the_file_counts_in_the_middle_of_a_thread(agent):
    thread = agent.says("A").says("B").thread("")
    await thread.ask("One")
    agent.thread('instructions = "New"')
    await thread.ask("Two")
    assert [message.text for message in agent.history] == ["New", "One", "A", "Two"]
    thread.agent.path.write_text("model = ")
    assert "not valid TOML" in (await thread.ask("Three")).error


async def test_a_listener_that_raises_does_not_fail_the_run(agent):
    thread = agent.says("Fine").thread("")
    result = await agent.core.runtime.run(thread.agent, "Hi", source="api", listener=int)
    assert result.text == "Fine"
