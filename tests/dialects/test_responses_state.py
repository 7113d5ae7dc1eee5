"""Calls whose history or answer the provider keeps: stored conversations and background mode."""

import json

import pytest

from mellow.analysis.diff import compare_turns, previous_turn
from mellow.analysis.history import kept_history, whole_conversation
from mellow.base.text import plain_text
from mellow.dialects.reading import conversation_of, reply_of
from mellow.formats.export import Selection, export
from mellow.views.detail import Detail
from mellow.views.printing import printed
from tests.support.streams import EVENTS, text_item, typed
from tests.support.traffic import JSON, record_http
from tests.support.waiting import logged

BASE = "http://127.0.0.1:9/v1"
CALL = {"type": "function_call", "call_id": "c1", "name": "get_stock", "arguments": "{}"}
RESULT = {"type": "function_call_output", "call_id": "c1", "output": "42 units"}
USAGE = {"input_tokens": 50, "output_tokens": 20}


def response(name, *output, status="completed", **fields):
    usage = USAGE if output else None
    return {"id": name, "status": status, "output": output, "usage": usage, **fields}


async def post(core, path, request, answer, **options):
    if isinstance(answer, dict):
        answer = json.dumps(answer).encode()
    body = json.dumps(request).encode()
    return await record_http(
        core, BASE + path, method="POST", headers=JSON, body=body, response=answer, **options
    )


async def ask(core, given, answer, **fields):
    return await post(core, "/responses", {"model": "smol", "input": given, **fields}, answer)


async def poll(core, answer):
    await record_http(core, f"{BASE}/responses/resp_1", response=json.dumps(answer).encode())


async def of_kind(core, count, kind):
    return [entry for entry in await logged(core, count) if entry.record.kind == kind]


def said(conversation):
    return [
        (one.role, one.text or [call.name for call in one.tool_calls] or one.tool_results[0].text)
        for one in conversation.messages
    ]


async def test_a_chain_of_responses_shows_its_own_branch_and_the_newest_instructions(core):
    await ask(core, "How many?", response("resp_1", CALL), instructions="Old")
    await ask(core, "Other", response("resp_x", text_item("No")), previous_response_id="resp_1")
    await ask(core, [RESULT], response("resp_2", text_item("42")), previous_response_id="resp_1")
    last = {"previous_response_id": "resp_2", "instructions": "New"}
    await ask(core, "Thanks", response("resp_3", text_item("Bye")), **last)
    entry = (await of_kind(core, 5, "model"))[-1]

    assert said(await whole_conversation(core.log, entry)) == [
        ("system", "New"),
        ("user", "How many?"),
        ("assistant", ["get_stock"]),
        ("tool", "42 units"),
        ("assistant", "42"),
        ("user", "Thanks"),
    ]
    detail = await Detail.load(core.log, entry.record)
    notes = [node.note.startswith("kept by") for node in detail.conversation_tree().children]
    assert notes == [False, True, True, True, True, False, False]
    assert "kept 4 messages" in plain_text(printed(detail.conversation_tree())[0])


async def test_history_that_the_log_lacks_is_named(core):
    await ask(core, "And?", response("resp_2", text_item("42")), previous_response_id="resp_1")
    [entry] = await logged(core)
    detail = await Detail.load(core.log, entry.record)
    assert "earlier messages of resp_1" in plain_text(printed(detail.conversation_tree())[0])


@pytest.mark.parametrize("named", ["conv_1", {"id": "conv_1"}])
async def test_a_stored_conversation_is_one_trace_with_all_that_was_added_to_it(core, named):
    def items(text):
        return {"items": [{"role": "user", "content": text}]}

    await post(core, "/conversations", items("I am Ann"), {"id": "conv_1"})
    await ask(core, "How many?", response("resp_1", CALL), conversation=named)
    await ask(core, "Elsewhere", response("resp_x", text_item("No")), conversation="conv_12")
    await ask(core, "Lost", {"error": {"message": "Busy"}}, conversation="conv_13")
    await ask(core, [RESULT], response("resp_2", text_item("42")), conversation=named)
    await post(core, "/conversations/conv_1/items", items("In boxes"), {"data": []})
    await ask(core, "Thanks", response("resp_3", text_item("Bye")), conversation=named)
    first, other, _, second, last = await of_kind(core, 8, "model")
    [tool] = await of_kind(core, 8, "tool")

    traces = [entry.record.trace_id for entry in (first, tool, second, last)]
    assert set(traces) == {first.record.trace_id} != {other.record.trace_id}
    texts = [text for _, text in said(await whole_conversation(core.log, last))]
    assert texts == ["I am Ann", "How many?", ["get_stock"], "42 units", "42", "In boxes", "Thanks"]
    assert not (await kept_history(core.log, last)).missing
    assert (await kept_history(core.log, other)).missing == "conv_12"
    assert (await previous_turn(core.log, last)).record.id == second.record.id
    assert compare_turns(second, last).prefix_break is None


async def test_a_background_call_counts_once_with_its_question_answer_and_tool(core):
    await ask(core, "How many?", response("resp_1", status="queued"), background=True)
    await poll(core, response("resp_1", status="in_progress"))
    for _ in range(2):
        await poll(core, response("resp_1", CALL, background=True))
    await ask(core, [RESULT], response("resp_2", text_item("42")), previous_response_id="resp_1")
    call, last = await of_kind(core, 7, "model")
    start, *polls = await of_kind(core, 7, "http")
    [tool] = await of_kind(core, 7, "tool")

    record = call.record
    assert (record.summary, record.outcome, record.input_tokens) == ("smol → get_stock()", "ok", 50)
    assert said(conversation_of(call)) == [("user", "How many?")]
    assert (tool.record.parent_id, last.record.trace_id) == (record.id, record.trace_id)
    assert (start.record.role, start.record.trace_id) == ("background", record.trace_id)
    assert [one.record.parent_id for one in polls[:2]] == [start.record.id] * 2
    assert len((await whole_conversation(core.log, last)).messages) == 3


async def test_a_har_file_holds_only_the_requests_of_a_background_call(core, tmp_path):
    await ask(core, "How many?", response("resp_1", status="queued"), background=True)
    await poll(core, response("resp_1", text_item("42")))
    await logged(core, 3)
    await export(core, Selection(""), tmp_path / "out.har", format="har")
    entries = json.loads((tmp_path / "out.har").read_text())["log"]["entries"]
    assert [entry["request"]["method"] for entry in entries] == ["POST", "GET"]


@pytest.mark.parametrize(
    ("status", "outcome"),
    [("failed", "failed"), ("cancelled", "cancelled"), ("incomplete", "truncated")],
)
async def test_a_background_call_has_the_outcome_of_its_last_poll(core, status, outcome):
    await ask(core, "How many?", response("resp_1", status="queued"), background=True)
    await poll(core, response("resp_1", status=status))
    [call] = await of_kind(core, 3, "model")
    assert call.record.outcome == outcome


async def test_a_background_stream_that_was_dropped_and_resumed_is_one_call(core):
    events = {"response_headers": [("Content-Type", EVENTS)]}
    begun = typed("response.created", response=response("resp_1", status="queued", background=True))
    await post(core, "/responses", {"model": "smol", "background": True}, begun, **events)
    rest = typed("response.completed", response=response("resp_1", text_item("42")))
    url = f"{BASE}/responses/resp_1?stream=true&starting_after=0"
    await record_http(core, url, response=rest, **events)
    [call] = await of_kind(core, 3, "model")
    assert (call.record.outcome, reply_of(call).message.text) == ("ok", "42")
