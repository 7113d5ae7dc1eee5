import json

import pytest

from mellow.analysis.diff.changes import ABSENT, path_text
from mellow.analysis.diff.turns import compare_turns, previous_turn
from tests.support.entries import MESSAGES, history, model_call
from tests.support.traffic import record_chat

MARKER = {"cache_control": {"type": "ephemeral"}}
LONG_ANSWER = "There are forty-two units of that article in the northern warehouse."


def place(before, after):
    broken = compare_turns(before, after).prefix_break
    return broken and (broken.subject, path_text(broken.path), broken.offset)


def tool(name, **schema):
    return {"name": name, "input_schema": schema}


def test_added_messages_keep_the_prefix():
    change = compare_turns(model_call(), model_call(messages=history("Hi", "Hello", "More")))
    assert change.prefix_break is None
    assert [(c.subject, c.before, c.after) for c in change.changes] == [
        ("messages[1] assistant", ABSENT, "Hello"),
        ("messages[2] user", ABSENT, "More"),
    ]


def test_a_timestamp_breaks_the_prefix_at_its_character():
    calls = (model_call(messages=history("Hi", system=f"It is 12:0{n}.")) for n in (4, 5))
    broken = compare_turns(*calls).prefix_break
    assert (broken.subject, broken.offset) == ("messages[0] system", 10)
    assert (broken.shared, broken.before, broken.after) == ("It is 12:0", "4.", "5.")


def test_moving_a_cache_marker_changes_nothing():
    def marked(text):
        return [{"type": "text", "text": text} | MARKER]

    before = model_call(url=MESSAGES, system=marked("S"), messages=history(marked("Hi")))
    after = model_call(url=MESSAGES, system="S", messages=history("Hi", "Hello", marked("More")))
    change = compare_turns(before, after)
    assert change.prefix_break is None
    assert [c.before for c in change.changes] == [ABSENT, ABSENT]


@pytest.mark.parametrize(
    ("edit", "subject"),
    [
        ({"model": "big", "tools": [], "system": "T"}, "model"),
        ({"tools": [tool("b"), tool("a", x=1, y=2)], "system": "T"}, "the list of tools"),
        ({"tools": [tool("a", y=2, x=1), tool("b")], "system": "T"}, "tool a"),
        ({"system": "T", "tool_choice": {"type": "any"}}, "system prompt"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
        ({"temperature": 0}, "messages[0] user"),
    ],
)
def test_the_break_is_the_first_in_the_order_of_caching(edit, subject):
    request = {"url": MESSAGES, "system": "S", "tools": [tool("a", x=1, y=2), tool("b")]}
    after = model_call(messages=history("Other"), **request | edit)
    assert place(model_call(**request), after)[0] == subject


def test_a_deferred_tool_is_no_break():
    after = model_call(url=MESSAGES, tools=[tool("a") | {"defer_loading": True}])
    assert place(model_call(url=MESSAGES), after) is None


def test_a_trimmed_history_breaks_at_its_first_message():
    before = model_call(messages=history("One", "A", "Two", system="S"))
    after = model_call(messages=history("Two", "B", "Three", system="S"))
    assert place(before, after) == ("messages[1] user", "content", 0)
    dropped = [c.before for c in compare_turns(before, after).changes if c.after is ABSENT]
    assert dropped == ["One", "A"]


def test_gemini_is_read_by_its_own_keys():
    def call(system):
        url = "http://127.0.0.1:9/v1beta/models/flash:generateContent"
        instruction, contents = {"parts": [{"text": system}]}, [{"parts": [{"text": "Hi"}]}]
        return model_call(url=url, messages=None, systemInstruction=instruction, contents=contents)

    assert place(call("Day 1"), call("Day 2")) == ("system prompt", "parts[0].text", 4)


def test_withheld_turns_are_not_called_intact():
    change = compare_turns(model_call().without_content(), model_call())
    assert "withheld" in change.caveats[0]
    assert change.as_json()["prefix_kept"] is None


@pytest.fixture
def say(core):
    async def record(*said, system=None, request=None, **options):
        body = json.dumps(request or {"model": "smol", "messages": history(*said, system=system)})
        entry = await record_chat(core, body=body.encode(), **options)
        await core.recorder.settled(entry.record)
        return await core.log.entry(await core.log.find(entry.record.id))

    return record


async def test_interleaved_conversations_keep_their_own_turns(core, say):
    apples, pears = await say("Apples?", answer="OK"), await say("Pears?", answer="OK")
    more_apples, more_pears = await say("Apples?", "OK", "Go"), await say("Pears?", "OK", "Go")
    assert await previous_turn(core.log, more_apples) == apples
    assert await previous_turn(core.log, more_pears) == pears


async def test_the_turn_before_is_found_behind_much_other_traffic(core, say):
    first = await say("Apples?", answer="OK")
    for n in range(40):
        await record_chat(core, f"Question {n}", answer="OK")
    assert await previous_turn(core.log, await say("Apples?", "OK", "Go")) == first


async def test_the_turn_before_is_found_despite_a_timestamp_and_a_trimmed_history(core, say):
    await say("One", system="12:00", answer="A")
    second = await say("One", "A", "Two", system="12:01", answer="B")
    assert await previous_turn(core.log, await say("Two", "B", "Three", system="12:02")) == second


async def test_the_turn_before_is_found_when_a_note_was_taken_off_the_question(core, say):
    first = await say("How many units are there? [12:00]", answer=LONG_ANSWER)
    second = await say("How many units are there?", LONG_ANSWER, "Thanks [12:01]")
    assert await previous_turn(core.log, second) == first


async def test_a_trace_decides_between_twins(core, say):
    ours = await say("Hi", answer="Hello", trace_id="a" * 32)
    await say("Hi", answer="Hello", trace_id="b" * 32)
    assert await previous_turn(core.log, await say("Hi", "Hello", "Go", trace_id="a" * 32)) == ours


async def test_the_same_model_decides_between_twins(core, say):
    ours = await say("Hi", answer="Hello")
    await say(request={"model": "big", "messages": history("Hi")}, answer="Hello")
    assert await previous_turn(core.log, await say("Hi", "Hello", "Go")) == ours


async def test_retries_and_replays_are_not_turns(core, say):
    first = await say("Hi", answer="Hello")
    await say("Hi", answer="Hello", replay_of=first.record.id)
    await say("Hi", "Hello", "Go", status=500, response=b"{}")
    assert await previous_turn(core.log, await say("Hi", "Hello", "Go")) == first


@pytest.mark.parametrize(
    ("earlier", "answer", "later"),
    [
        (["Hi"], "Hello", ["Hi"]),
        (["Apples?"], "OK", ["Pears?"]),
        (["Apples?"], "OK", ["Pears?", "OK", "Go"]),
        (["Apples?"], LONG_ANSWER, ["Pears?", LONG_ANSWER, "Go"]),
        (["Hi"], "Hello", ["Hi", "Good morning", "Go"]),
        (["Apples?", "OK", "Go"], "OK", ["Pears?", "OK", "Go", "OK", "More"]),
    ],
)
async def test_a_turn_before_is_not_invented(core, say, earlier, answer, later):
    await say(*earlier, system="S", answer=answer)
    assert await previous_turn(core.log, await say(*later, system="S")) is None


async def test_a_history_kept_by_the_provider_is_followed_by_its_id(core, say):
    async def respond(own_id, **request):
        response = json.dumps({"id": own_id, "status": "completed", **request}).encode()
        return await say(request=request, response=response, url="http://127.0.0.1:9/v1/responses")

    first = await respond("resp_1", input="Hi")
    await respond("resp_2", input="Left", previous_response_id="resp_1")
    right = await respond("resp_3", input="Right", previous_response_id="resp_1")
    assert await previous_turn(core.log, right) == first
    change = compare_turns(first, right)
    assert change.prefix_break is None
    assert [(c.before, c.after) for c in change.changes] == [(ABSENT, "Right")]


def tool_turn(call_id, *before, arguments='{"sku": "ab"}', text=None):
    """The answer with one tool call, and the request that sends its result."""
    call = {
        "id": call_id,
        "type": "function",
        "function": {"name": "stock", "arguments": arguments},
    }
    answer = {"role": "assistant", "content": text, "tool_calls": [call]}
    response = {"choices": [{"message": answer, "finish_reason": "tool_calls"}]}
    result = {"role": "tool", "tool_call_id": call_id, "content": "42"}
    request = {"model": "smol", "messages": [*history(*before), answer, result]}
    return json.dumps(response).encode(), request


async def test_an_id_that_only_counts_links_no_strangers(core, say):
    response, _ = tool_turn("functions.stock:0")
    await say("Apples?", response=response)
    _, request = tool_turn("functions.stock:0", "Pears?", arguments='{"sku": "cd"}')
    assert await previous_turn(core.log, await say(request=request)) is None


async def test_a_short_random_id_tells_twins_apart(core, say):
    response, request = tool_turn("D681PevKs", "Apples?")
    ours = await say("Apples?", response=response)
    await say("Apples?", response=tool_turn("x9Qm2LpTa", "Apples?")[0])
    assert await previous_turn(core.log, await say(request=request)) == ours


async def test_a_call_is_recognised_without_the_words_that_came_with_it(core, say):
    first = await say("Apples?", response=tool_turn("call_0", "Apples?", text="Let me see.")[0])
    _, request = tool_turn("call_0", "Apples?")
    assert await previous_turn(core.log, await say(request=request)) == first


@pytest.mark.parametrize(("cached", "is_broken"), [(3000, False), (None, False), (0, True)])
def test_a_programs_stamp_breaks_the_prefix_only_if_the_counts_say_so(cached, is_broken):
    def stamped(stamp, **fields):
        system = f"x-anthropic-billing-header: cch={stamp};\nYou edit code."
        return model_call(url=MESSAGES, system=system, fields=fields)

    change = compare_turns(stamped("1a", cached_tokens=3000), stamped("2b", cached_tokens=cached))
    assert (bool(change.prefix_break), change.changes) == (is_broken, [])


def test_another_agents_prompt_after_a_hand_off_is_no_break():
    after = model_call(messages=history("Hi", system="You bill."), fields={"role": "handoff"})
    change = compare_turns(model_call(messages=history("Hi", system="You greet.")), after)
    assert (change.prefix_break, change.new_prompt) == (None, "handoff")
