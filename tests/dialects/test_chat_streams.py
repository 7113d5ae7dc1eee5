import json

import pytest

from mellow.dialects.conversation import Reasoning, Text, ToolCall
from tests.support.streams import CHAT, call_delta, read, read_whole
from tests.support.upstream import DONE, delta, event


def calls(*chunks):
    return [(c.id, c.name, c.arguments) for c in read(CHAT, *chunks).message.tool_calls]


def test_a_call_without_an_index_is_assembled_and_keeps_its_signature():
    extra = {"google": {"thought_signature": "S"}}
    opening = call_delta('{"x":', "f", id="a", extra_content=extra)
    reply = read(CHAT, opening, call_delta("1}", extra_content=None), delta("stop"))
    assert reply.message.parts == [ToolCall("a", "f", '{"x":1}', {"extra_content": extra})]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"index": 0, "id": "a"}, {"index": 0, "id": "b"}),
        ({"id": "a"}, {"id": "b"}),
        ({"index": 1}, {"index": 2}),
        ({"index": 0}, {"index": 0}),
        ({"id": ""}, {"id": ""}),
        ({"index": 0}, {"index": 0, "id": "b"}),
        ({"index": 0, "id": "a"}, {"index": 1, "id": "a"}),
    ],
    ids=str,
)
def test_parallel_calls_stay_apart(first, second):
    assert calls(call_delta("{}", "f", **first), call_delta('{"x":2}', "f", **second)) == [
        (first.get("id") or None, "f", "{}"),
        (second.get("id") or None, "f", '{"x":2}'),
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"index": 1},
        {"index": 1, "id": "a"},
        {"index": 1, "id": ""},
        {"index": 1, "id": None, "name": ""},
        {"index": 1, "id": "a", "name": "f"},
        {"index": 1, "name": "f"},
        {"index": 2, "id": "a"},
        {},
    ],
    ids=str,
)
def test_a_later_fragment_continues_its_call(fields):
    chunks = [call_delta(text, **fields) for text in ("}", "")]
    assert calls(call_delta('{"x":{}', "f", index=1, id="a"), *chunks) == [("a", "f", '{"x":{}}')]


@pytest.mark.parametrize(("a", "b"), [({"index": 0}, {"index": 1}), ({"id": "a"}, {"id": "b"})])
def test_interleaved_calls_are_sorted_out(a, b):
    chunks = [
        call_delta('{"x":', "f", **a | {"id": "a"}),
        call_delta('{"y":', "g", **b | {"id": "b"}),
        call_delta("1}", **a),
        call_delta("2}", **b),
    ]
    assert calls(*chunks) == [("a", "f", '{"x":1}'), ("b", "g", '{"y":2}')]


def test_a_name_and_an_id_may_come_late():
    chunks = call_delta(name="get_", index=0), call_delta("{}", "stock", index=0, id="a")
    assert calls(*chunks) == [("a", "get_stock", "{}")]


def test_a_call_needs_neither_id_nor_type():
    assert calls(call_delta("{}", "f", index=0)) == [(None, "f", "{}")]


def test_arguments_may_be_an_object():
    assert calls(call_delta({"x": 1}, "f", index=0, id="a")) == [("a", "f", '{"x":1}')]


@pytest.mark.parametrize(
    "given", [{"arguments": ""}, {"arguments": None}, {"arguments": "null"}, {}]
)
def test_empty_arguments_mean_an_empty_object(given):
    chunk = delta(tool_calls=[{"id": "a", "function": {"name": "f"} | given}])
    reply = read(CHAT, chunk, delta("tool_calls"))
    assert reply.message.tool_calls[0].parsed_arguments() == {}
    assert reply.cut_off_by is None


def test_cut_off_arguments_are_shown_raw_and_flagged():
    [call] = read(CHAT, call_delta('{"path":"/da', "f"), delta("length")).message.tool_calls
    assert call.parsed_arguments() is None
    assert str(call) == 'f({"path":"/da [not valid JSON])'


def test_the_older_function_call_is_a_tool_call():
    chunks = delta(function_call={"name": "f"}), delta(function_call={"arguments": "{}"})
    assert calls(*chunks) == [(None, "f", "{}")]


def test_a_custom_tools_text_is_not_broken_json():
    custom = {"id": "a", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
    [call] = read_whole(CHAT, {"choices": [{"message": {"tool_calls": [custom]}}]}).message.parts
    assert str(call) == 'sql(input="SELECT 1")'


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": "hm"},
        {"reasoning_content": "hm"},
        {"reasoning": "hm", "reasoning_content": "hm"},
        {"reasoning": "hm", "reasoning_content": None},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]},
    ],
    ids=str,
)
def test_reasoning_is_shown_once_and_apart_from_the_answer(fields):
    message = read(CHAT, delta(**fields), delta(content=[{"type": "text", "text": "hi"}])).message
    assert (message.reasoning, message.text) == ("hm", "hi")


def test_signed_reasoning_details_are_put_together_again():
    text = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "E", "index": 0}
    details = [text | {"text": "a", "signature": ""}, text | {"text": "b"}]
    details += [text | {"signature": "S"}, sealed, sealed]
    reply = read(CHAT, *(delta(reasoning_details=[detail]) for detail in details))
    whole = [text | {"text": "ab", "signature": "S"}, sealed, sealed]
    assert reply.message.parts == [Reasoning("ab", {"reasoning_details": whole})]


def test_a_stream_is_over_only_when_every_choice_is():
    other = {"index": 1, "delta": {"content": "no"}}
    chunks = [event({"choices": [other]}), delta("stop", content="yes")]
    assert not read(CHAT, *chunks).complete
    reply = read(CHAT, *chunks, event({"choices": [other | {"finish_reason": "length"}]}))
    assert (reply.message.text, reply.finish_reason) == ("yes", "stop")
    assert reply.complete and reply.has_other_answers


def test_a_closing_copy_of_the_message_is_not_added_again():
    closing = {"delta": {}, "message": {"content": "hi"}, "finish_reason": "stop"}
    assert read(CHAT, delta(content="hi"), event({"choices": [closing]})).message.text == "hi"


def test_an_emoji_sent_as_two_halves_is_joined():
    halves = [{"choices": [{"delta": {"content": half}}]} for half in ("\ud83d", "\ude42")]
    chunks = [b"data: %s\n\n" % json.dumps(half).encode() for half in halves]
    assert read(CHAT, *chunks, DONE).message.parts == [Text("🙂")]


def test_a_spoken_answer_is_read_from_its_transcript():
    chunks = [delta(audio={"transcript": "Hel"}), delta(audio={"data": "AAAA", "transcript": "lo"})]
    assert read(CHAT, *chunks).message.text == "Hello"


def test_a_name_repeated_with_each_fragment_is_one_call():
    fragments = ['{"code":"if (a) {', "b}", " else ", "{c}", '"}']
    chunks = [call_delta(fragment, "f", index=0) for fragment in fragments]
    assert calls(*chunks) == [(None, "f", "".join(fragments))]
