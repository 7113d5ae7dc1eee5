"""Which model calls belong together, and the tool calls between them."""

import gc
import json
from copy import deepcopy
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mellow.base.units import MINUTE, SECOND
from mellow.capture.linking import turns
from mellow.capture.linking.linker import Linker
from tests.support.chats import CHATS, Anthropic, Chat, Gemini, Ollama, Responses, use
from tests.support.traffic import JSON

each_dialect = pytest.mark.parametrize("dialect", CHATS)
without_ids = pytest.mark.parametrize("dialect", [Ollama, Gemini])


def asks(traffic, chat, call=None, result="0", **changes):
    """The model calls a tool, and its result joins the history."""
    call = call or use(sku="ab-100")
    record = traffic.call(chat, "", call, **changes)
    chat.result(call, result)
    return record


def under(trace_id):
    return [*JSON, ("traceparent", f"00-{trace_id}-{'1' * 16}-01")]


@each_dialect
def test_a_conversation_is_one_trace_with_its_tool_call(relayed, dialect):
    chat = dialect()
    first = asks(relayed, chat)
    relayed.call(chat, "None")
    chat.ask("Sure?")
    relayed.call(chat, "Yes")

    call = 'get_stock(sku="ab-100")'
    assert relayed.traces == [[f"smol → {call}", f"{call} → 0", "smol: None", "smol: Yes"]]
    assert [r.inferred for r, _ in relayed.entries] == ["trace", "record", "trace", "trace"]
    tool, content = relayed.entries[1]
    assert (tool.parent_id, tool.tool, tool.outcome) == (first.id, "get_stock", "ok")
    assert (tool.started_us, tool.duration_us) == (first.started_us + SECOND, SECOND)
    assert (json.loads(content.request.body), content.response.body) == ({"sku": "ab-100"}, b"0")


@each_dialect
def test_parallel_calls_each_get_their_own_result(relayed, dialect):
    chat, calls = dialect(), [use(sku="a"), use("get_price", sku="a"), use(sku="b")]
    relayed.call(chat, "Wait", *calls)
    for n in (1, 0, 2):
        chat.result(calls[n], f"r{n}")
    relayed.call(chat, "Done")
    assert [tool.summary[-2:] for tool in relayed.tools] == ["r0", "r1", "r2"]


def test_calls_that_are_resent_one_at_a_time_keep_their_results(relayed):
    chat, calls = Responses(), [use(sku="a"), use(sku="b"), use(sku="c")]
    relayed.call(chat, "", *calls)
    items, chat.history = chat.history[1:], chat.history[:1]
    for item, call in zip(items, calls, strict=True):
        chat.history.append(item)
        chat.result(call, call[2]["sku"].upper())
    relayed.call(chat, "Done")
    assert [tool.summary[-1] for tool in relayed.tools] == ["A", "B", "C"]


@pytest.mark.parametrize(("prefix", "results"), [("fc_", ["A", "B"]), ("call_x", [])])
def test_a_client_may_use_ids_of_its_own_but_not_another_answers(relayed, prefix, results):
    calls = [use(sku="a"), use(sku="b")]
    relayed.call(Responses(), "", *calls)
    chat, renamed = Responses(), [(f"{prefix}{n}", *call[1:]) for n, call in enumerate(calls)]
    chat.exchange("", *renamed)
    chat.result(renamed[1], "B"), chat.result(renamed[0], "A")
    relayed.call(chat, "Done")
    assert [tool.summary[-1] for tool in relayed.tools] == results


def test_a_result_alone_is_joined_by_its_calls_id(relayed):
    chat = Responses()
    chat.options["conversation"] = "conv_1"
    asks(relayed, chat)
    del chat.history[:-1]
    relayed.call(chat, "None")
    assert (len(relayed.traces), len(relayed.tools)) == (1, 1)


def test_a_bare_prompt_may_come_back_as_a_message(relayed):
    chat = Responses("Hi")
    asks(relayed, chat, use(id="call_1"), body=b'{"model":"smol","input":"Hi"}')
    relayed.call(chat, "None")
    assert len(relayed.traces) == 1


@pytest.mark.parametrize("dialect", [Chat, Ollama])
def test_the_system_prompt_may_change_between_calls(relayed, dialect):
    chat = dialect()
    chat.history.insert(0, {"role": "system", "content": "It is 12:00"})
    asks(relayed, chat)
    chat.history[0]["content"] = "It is 12:01"
    relayed.call(chat, "None")
    assert len(relayed.traces) == 1


def test_an_error_result_fails_its_call_and_a_missing_one_is_not_made_up(relayed):
    chat, calls = Anthropic(), [use(sku="a"), use(sku="b")]
    relayed.call(chat, "", *calls)
    chat.result(calls[1], "No such SKU", is_error=True)
    relayed.call(chat, "Sorry")
    missing, failed = relayed.tools
    assert (missing.outcome, missing.duration_us) == ("cancelled", None)
    assert (failed.outcome, failed.error) == ("failed", "No such SKU")


def test_a_screenshot_is_a_result(relayed):
    chat = Anthropic()
    asks(relayed, chat, use("look"), [{"type": "image", "source": {"data": "AAAA"}}])
    relayed.call(chat, "A cat")
    assert [(tool.outcome, tool.summary) for tool in relayed.tools] == [("ok", "look() → [image]")]


def test_a_streamed_answer_may_come_back_as_one_message_a_chunk(relayed):
    chat = Gemini()
    relayed.call(chat, "Hello")
    chat.history[1:] = [{"role": "model", "parts": [{"text": text}]} for text in ("Hel", "lo", "")]
    chat.ask("More")
    relayed.call(chat, "No")
    assert len(relayed.traces) == 1


def test_examples_in_a_prompt_are_not_tool_calls(relayed):
    chat, call = Chat(), use(sku="zz-7")
    chat.exchange("", call)
    chat.result(call, "12")
    relayed.call(chat, "Twelve")
    assert relayed.traces == [["smol: Twelve"]]


def test_results_that_are_sent_again_run_no_second_tool(relayed):
    chat = Chat()
    asks(relayed, chat)
    relayed.call(deepcopy(chat), status=503, response=b"busy")
    relayed.call(chat, "None")
    assert (len(relayed.traces), len(relayed.tools)) == (1, 1)


@pytest.mark.parametrize(("counts", "traces"), [("012", 1), ("000", 3)])
def test_an_sdks_retries_of_a_first_call_are_one_trace(relayed, counts, traces):
    for count, changes in zip(counts, [{"status": 429, "response": b""}] * 2 + [{}], strict=True):
        relayed.call(Chat(), "Hi", headers=[("X-Stainless-Retry-Count", count)], **changes)
    assert len(relayed.traces) == traces


@each_dialect
@settings(max_examples=10)
@given(order=st.permutations([0, 1, 2] * 3))
def test_interleaved_conversations_stay_apart(relayed, dialect, order):
    relayed.linker, chats = Linker(), [dialect(f"Question {n}") for n in range(3)]
    seen = {(n, asks(relayed, chats[n], use(id="call_1")).trace_id) for n in order}
    assert len(seen) == len({trace_id for _, trace_id in seen}) == 3


@pytest.mark.parametrize("dialect", [d for d in CHATS if d not in (Ollama, Gemini)])
def test_identical_conversations_are_told_apart_by_their_ids(relayed, dialect):
    chats = [dialect() for _ in range(100)]
    firsts = [asks(relayed, chat).trace_id for chat in chats]
    assert [relayed.call(chat, "None").trace_id for chat in chats] == firsts
    assert len(set(firsts)) == len(relayed.tools) == 100


@without_ids
def test_the_same_conversation_held_again_is_a_new_trace(relayed, dialect):
    for chat in (dialect(), dialect(), dialect()):
        asks(relayed, chat)
        relayed.call(chat, "None")
    assert list(map(len, relayed.traces)) == [3, 3, 3]


@without_ids
def test_no_link_is_invented_between_twins_that_overlap(relayed, dialect):
    a, b, c, later = (dialect() for _ in range(4))
    asks(relayed, a), asks(relayed, b), relayed.call(a, "None")
    asks(relayed, c), relayed.call(b, "None"), relayed.call(c, "None")
    assert list(map(len, relayed.traces)) == [1] * 6

    assert asks(relayed, later).trace_id == relayed.call(later, "None").trace_id


def test_a_twin_that_was_still_being_answered_is_no_rival(relayed):
    a, b, call = Ollama(), Ollama(), use()
    first = asks(relayed, a, call)
    slow = relayed.begin(**b.exchange("", call))
    going_on = relayed.begin(**a.exchange("None"))
    relayed.end(slow._replace(record=slow.record._replace(duration_us=3 * SECOND)))
    assert relayed.end(going_on).trace_id == first.trace_id


def test_a_twin_that_was_abandoned_long_ago_is_no_rival(relayed):
    asks(relayed, Ollama())
    relayed.clock += MINUTE
    chat = Ollama()
    assert asks(relayed, chat).trace_id == relayed.call(chat, "None").trace_id


@pytest.mark.parametrize("call_id", ["call_1", "functions.get_stock:0"])
def test_a_counted_id_or_a_short_answer_joins_no_strangers(relayed, call_id):
    asks(relayed, Chat("One"), use(id=call_id, sku="a"))
    relayed.call(Chat("Two"), "OK")
    unseen, call = Chat("Three"), use(id=call_id, sku="b")
    unseen.exchange("", call), unseen.result(call, "0"), relayed.call(unseen, "None")
    unseen = Chat("Four")
    unseen.exchange("OK"), unseen.ask("More"), relayed.call(unseen, "No")
    assert len(relayed.traces) == 4


def test_a_traceparent_is_observed_and_keeps_twins_apart(relayed):
    chats = {"1" * 32: Ollama(), "2" * 32: Ollama()}
    firsts = [asks(relayed, chat, headers=under(name)) for name, chat in chats.items()]
    lasts = [relayed.call(chat, "None", headers=under(name)) for name, chat in chats.items()]
    assert [(r.trace_id, r.inferred) for r in firsts + lasts] == [(n, None) for n in chats] * 2
    assert [(t.trace_id, t.parent_id) for t in relayed.tools] == [
        (first.trace_id, first.id) for first in firsts
    ]


def test_a_run_takes_nothing_from_another_run(run):
    chat = Chat()
    asks(run, chat)
    run.context = replace(run.context, trace_id="cd" * 16)
    assert run.call(chat, "None").inferred is None
    assert run.tools == []


def test_memory_is_bounded_even_when_prompts_come_round_again(relayed, monkeypatch):
    monkeypatch.setattr(turns, "_BATCH_BYTES", 20_000)
    for n in range(300):
        relayed.call(Chat(f"Question {n % 8}"), "Answer")
    gc.collect()
    mine = {record.id for record, _ in relayed.entries}
    assert sum(type(o) is turns.LinkedTurn and o.record.id in mine for o in gc.get_objects()) <= 22
