import pytest

from mellow.dialects.conversation import Attachment, Reasoning, Text, ToolCall
from tests.support.streams import GEMINI, RESPONSES, candidate, read, read_whole, text_item, typed
from tests.support.upstream import event

CALL = {"type": "function_call", "id": "fc", "call_id": "a", "name": "f", "arguments": ""}


def added(item, **fields):
    return typed("response.output_item.added", item=item, **fields)


def done(item, **fields):
    return typed("response.output_item.done", item=item, **fields)


def more(kind, text, **fields):
    return typed(f"response.{kind}.delta", delta=text, **fields)


def completed(*output):
    return typed("response.completed", response={"output": output})


def parts(*chunks):
    return read(RESPONSES, *chunks).message.parts


@pytest.mark.parametrize(
    ("place", "ids"),
    [({"output_index": 0}, "aaa"), ({}, "aaa"), ({"output_index": 0}, "abc"), ({}, [None] * 3)],
    ids=["both", "no index", "changing ids", "neither"],
)
def test_a_done_item_replaces_the_provisional_one(place, ids):
    chunks = [
        added(text_item("", id=ids[0]), **place),
        more("output_text", "h", item_id=ids[1], **place),
    ]
    assert parts(*chunks) == [Text("h")]
    assert parts(*chunks, done(text_item("hi", id=ids[2]), **place), completed()) == [Text("hi")]


def test_two_items_may_share_an_index():
    chunks = [
        added(text_item("", id="m"), output_index=0),
        added(CALL, output_index=0),
        more("output_text", "hi", item_id="m", output_index=0),
        more("function_call_arguments", "{}", item_id="fc", output_index=0),
    ]
    assert parts(*chunks) == [Text("hi"), ToolCall("a", "f", "{}")]


def test_the_final_output_fills_in_but_never_takes_away():
    call = CALL | {"arguments": "{}"}
    both = [Text("hi"), ToolCall("a", "f", "{}")]
    assert parts(done(text_item("hi")), completed(text_item("hi"), call)) == both
    assert parts(done(text_item("hi")), done(call), completed(call)) == both
    assert parts(more("output_text", "h"), completed(text_item("hi"))) == [Text("hi")]


def test_a_reasoning_summary_streams_as_paragraphs():
    chunks = [added({"type": "reasoning", "summary": []})]
    for index, text in enumerate("ab"):
        chunks.append(typed("response.reasoning_summary_part.added", summary_index=index))
        chunks.append(more("reasoning_summary_text", text))
    summary = [{"type": "summary_text", "text": text} for text in "ab"]
    assert read(RESPONSES, *chunks).message.reasoning == "a\n\nb"
    chunks.append(done({"type": "reasoning", "summary": summary}))
    assert read(RESPONSES, *chunks).message.reasoning == "a\n\nb"


def test_the_providers_own_tools_are_told_from_the_clients():
    output = [
        {"type": "web_search_call", "id": "w", "action": {"query": "q"}},
        {"type": "mcp_call", "id": "m", "name": "roll", "arguments": "{}", "output": "4"},
        {"type": "image_generation_call", "id": "i", "result": "AAAA"},
        {"type": "shell_call", "call_id": "h", "environment": {"type": "container_reference"}},
        {"type": "local_shell_call", "call_id": "s", "action": {"command": ["ls"]}},
        {"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": "*** Begin"},
    ]
    message = read_whole(RESPONSES, {"output": output}).message
    assert list(map(str, message.server_tool_calls[:3])) == [
        'web_search(query="q")',
        "roll()",
        "image_generation()",
    ]
    assert list(map(str, message.tool_calls)) == [
        'local_shell(command=["ls"])',
        'patch(input="*** Begin")',
    ]


def test_geminis_parts_keep_their_order_and_its_own_tools_are_marked():
    result = {"codeExecutionResult": {"output": "2"}}
    last = candidate({"text": "is 2"}, {"thoughtSignature": "S"}, finish="STOP")
    last["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["q"]}
    events = [
        candidate({"text": "h", "thought": True}),
        candidate({"text": "m", "thought": True}, {"executableCode": {"code": "1+1"}}, result),
        candidate({"text": "It "}),
        last,
    ]
    assert read(GEMINI, *map(event, events)).message.parts == [
        ToolCall(None, "google_search", '{"queries":["q"]}', run_by_provider=True),
        Reasoning("hm"),
        ToolCall(None, "code_execution", '{"code":"1+1"}', run_by_provider=True, result="2"),
        Attachment("codeExecutionResult", result),
        Text("It is 2"),
    ]


def test_an_unspecified_finish_reason_does_not_end_a_gemini_stream():
    assert not read(GEMINI, event(candidate(finish="FINISH_REASON_UNSPECIFIED"))).complete
