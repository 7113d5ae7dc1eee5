import base64
import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.analysis.context import ContextPart, call_context, trace_context
from mellow.analysis.context.estimates import text_tokens
from mellow.analysis.context.parts import UNRECORDED, apportion
from mellow.analysis.traces import load_trace
from mellow.base.text import plain_text
from mellow.views.context import call_tree, outline, trace_tree
from tests.support.chats import CHATS, Anthropic, Chat, use
from tests.support.command import mellow
from tests.support.entries import MESSAGES, history, model_call
from tests.support.logfiles import written
from tests.support.streams import RESPONSES
from tests.support.traffic import record_http

LOG = "12:00:01 WARN the disk is nearly full\n" * 300


def tool(name, description="Does one thing."):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


def counted(tokens, **request):
    return model_call(fields={"input_tokens": tokens}, **request)


def shares(entry):
    return {(part.kind, part.name): tokens for part, tokens in call_context(entry).shares}


def text_of(tree):
    return "\n".join(map(plain_text, outline(tree, 100)))


async def turn(core, chat, *answer, **fields):
    entry = await record_http(core, **chat.exchange(*answer), **fields)
    await written(core)
    return (await core.log.find(entry.record.id)).trace_id


async def context_of(core, trace_id):
    return await trace_context(core.log, await load_trace(core.log, trace_id))


async def read_a_log(core, chat, counts=({}, {}, {}, {})):
    """Four calls. The second is the first to send the long result."""
    steps = [(use("read", path="big.log"), LOG), (use("ls"), "a b"), (use("ls", path="x"), "c")]
    for (call, result), fields in zip(steps, counts, strict=False):
        await turn(core, chat, "", call, **fields)
        chat.result(call, result)
    return await turn(core, chat, "The disk is full.", **counts[3])


def test_each_part_gets_its_share_of_the_providers_count():
    call = {"id": "c1", "function": {"name": "read", "arguments": '{"path": "big.log"}'}}
    messages = [
        *history("What is wrong?", system="Be brief. " * 100),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": LOG},
    ]
    found = shares(
        counted(5003, messages=messages, tools=[tool("read", "Reads. " * 50), tool("ls")])
    )
    assert sum(found.values()) == 5003
    assert list(found) == [
        ("result", "read big.log"),
        ("system", "system prompt"),
        ("tool", "read"),
        ("message", "assistant: read big.log"),
        ("tool", "ls"),
        ("message", "user: What is wrong?"),
    ]


@given(st.lists(st.integers(0, 10**6)), st.integers(1, 10**7), st.sampled_from([None, UNRECORDED]))
def test_shares_always_add_up_to_the_count(estimates, count, unseen):
    parts, tokens = apportion([ContextPart("message", "", n) for n in estimates], count, unseen)
    assert (len(parts), sum(tokens)) == (len(tokens), count)
    assert min(tokens) >= 0


def test_it_says_whether_the_shares_are_scaled():
    assert "scaled to the provider's count" in text_of(call_tree(call_context(counted(9))))
    assert "The provider reported no count" in text_of(call_tree(call_context(counted(None))))
    cut = counted(2048, messages=history(LOG * 3))
    assert "may have cut the prompt" in text_of(call_tree(call_context(cut)))


def test_what_the_request_does_not_hold_is_not_blamed_on_its_messages():
    imported = counted(20_000)
    imported.content.request.gap = "the log does not hold the tools"
    stored = counted(20_000, url=f"http://x{RESPONSES}", input="Hi", previous_response_id="r1")
    searching = counted(
        20_000, url=MESSAGES, tools=[{"type": "web_search_1", "name": "web_search"}]
    )
    assert shares(imported)["unseen", "not in the recording"] > 19_900
    assert shares(stored)["unseen", "kept by the provider"] > 19_900
    assert shares(searching)["unseen", "added by the provider"] > 19_900


def test_an_image_counts_by_its_pixels_and_a_programs_note_stands_apart():
    png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 750, 400) + bytes(900_000)
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(png).decode()}
    content = [
        {"type": "text", "text": f"<system-reminder>{LOG}</system-reminder>"},
        {"type": "text", "text": "What is this?"},
        {"type": "image", "source": source},
    ]
    found = shares(counted(None, url=MESSAGES, messages=[{"role": "user", "content": content}]))
    assert next(iter(found))[1].startswith("user: <system-reminder>")
    assert 400 < found["message", "user: What is this?"] < 420


def test_a_long_text_is_judged_by_samples():
    assert text_tokens(LOG * 100) == pytest.approx(text_tokens(LOG) * 100, rel=0.02)


@pytest.mark.parametrize("dialect", CHATS)
async def test_a_trace_names_what_was_resent_most(core, dialect):
    [conversation] = (await context_of(core, await read_a_log(core, dialect()))).conversations
    top = conversation.totals[0]
    assert (top.part.kind, top.part.name, top.sends) == ("result", "read big.log", 3)
    assert top.first == conversation.points[1].record
    assert sum(total.tokens for total in conversation.totals) == conversation.tokens


async def test_a_moving_cache_marker_makes_no_new_part(core):
    chat = Anthropic([{"type": "text", "text": LOG}])
    for _ in range(3):
        marked = chat.history[-1]["content"][0]
        marked["cache_control"] = {"type": "ephemeral"}
        trace_id = await turn(core, chat, "", call := use())
        del marked["cache_control"]
        chat.result(call, "4")
    [conversation] = (await context_of(core, trace_id)).conversations
    assert conversation.totals[0].sends == 3


async def test_a_sub_agent_has_a_context_and_unused_tools_of_its_own(core):
    task = "Look into the second item, and say what you find there."
    main, helper = Chat(), Chat(task)
    main.options["tools"] = [tool("agent"), tool("read"), tool("write")]
    helper.options["tools"] = [tool("read"), tool("ls")]
    await turn(core, main, "", start := use("agent", prompt=task))
    await turn(core, helper, "", read := use("read"))
    helper.result(read, LOG)
    await turn(core, helper, "The second item is fine, and nothing needs doing.")
    main.result(start, "The second item is fine, and nothing needs doing.")
    context = await context_of(core, await turn(core, main, "", use("write")))
    assert [
        (one.is_sub_agent, len(one.points), [total.part.name for total in one.unused_tools])
        for one in context.conversations
    ] == [(False, 2, ["read"]), (True, 2, ["ls"])]


async def test_the_chart_marks_cache_misses_and_compactions(core):
    chat = Chat()
    for number, (tokens, cached) in enumerate([(600, 0), (800, 600), (1200, 0), (300, 0)]):
        if number == 3:
            chat.history[1:-2] = []
        exchange = chat.exchange("", call := use(sku=number))
        usage = {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": cached}}
        exchange["response"] = json.dumps(
            json.loads(exchange["response"]) | {"usage": usage}
        ).encode()
        entry = await record_http(core, **exchange)
        chat.result(call, LOG if number < 2 else "4")
    await written(core)
    context = await context_of(core, (await core.log.find(entry.record.id)).trace_id)
    points = context.conversations[0].points
    assert [point.missed_cache for point in points] == [False, False, True, False]
    assert [point.is_compacted for point in points] == [False, False, False, True]
    shown = text_of(trace_tree(context, 100))
    assert "│████ ▒▒▒▒ ████ ████\n" in shown.replace(" \n", "\n")
    assert "└──────────✗────≡────" in shown


async def test_the_commands_show_a_call_and_a_trace(core):
    chat = Chat()
    chat.options["tools"] = [tool("read"), tool("ls"), tool("write")]
    trace_id = await read_a_log(core, chat)
    call = (await mellow("show", "last", "--context", "--json")).json
    assert (call["parts"][0]["kind"], call["parts"][0]["name"]) == ("result", "read big.log")
    assert sum(part["tokens"] for part in call["parts"]) == call["input_tokens"]
    whole = (await mellow("show", trace_id, "--context", "--json")).json
    assert whole["conversations"][0]["unused_tools"] == ["write"]
    assert "Never used: 1 of 3 tools" in (await mellow("trace", "last", "--context")).out
