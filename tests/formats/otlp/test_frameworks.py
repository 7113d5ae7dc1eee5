"""Spans in the shapes that the Vercel AI SDK and LangChain give them."""

import json

import pytest
from hypothesis import given

from mellow.dialects.reading import conversation_of, reply_of
from mellow.formats.otlp.entries import without_span
from tests.support.json_values import json_values
from tests.support.spans import entry_of, span


def vercel(operation, **attributes):
    named = {f"ai.{name.replace('_', '.')}": value for name, value in attributes.items()}
    return entry_of(span({"ai.operationId": operation, **named}, name=operation))


@pytest.mark.parametrize("arguments", ["input", "args"])
def test_a_vercel_model_call_has_its_conversation_tools_and_tokens(arguments):
    call = {"toolCallId": "c1", "toolName": "stock", arguments: {"sku": "a"}}
    result = {"type": "tool-result", "toolCallId": "c1", "output": {"type": "json", "value": [4]}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "How many?"}]},
        {"role": "assistant", "content": [{"type": "tool-call", **call}]},
        {"role": "tool", "content": [result]},
    ]
    entry = vercel(
        "ai.streamText.doStream",
        model_id="smol",
        model_provider="openai.chat",
        telemetry_functionId="clerk",
        prompt_messages=json.dumps(messages),
        prompt_tools=[json.dumps({"name": "stock", "inputSchema": {"type": "object"}})],
        response_text="Once more.",
        response_toolCalls=json.dumps([call]),
        usage_inputTokens=40,
        usage_cachedInputTokens=30,
        usage_outputTokens=2,
    )
    record = entry.record
    assert (record.kind, record.provider, record.agent) == ("model", "openai", "clerk")
    assert (record.input_tokens, record.cached_tokens, record.output_tokens) == (40, 30, 2)
    assert (record.summary, record.question) == ('smol → stock(sku="a")', "[4]")
    conversation = conversation_of(entry)
    asked, said, answered = conversation.messages
    assert (asked.text, said.tool_calls[0].id) == ("How many?", "c1")
    assert [(one.call_id, one.text) for one in answered.tool_results] == [("c1", "[4]")]
    assert [tool.name for tool in conversation.tools] == ["stock"]
    assert reply_of(entry).message.text == "Once more."


def test_a_vercel_run_sums_its_calls_and_so_is_no_call():
    record = vercel(
        "ai.generateText",
        model_id="smol",
        usage_inputTokens=40,
        telemetry_functionId="clerk",
        response_text="Four.",
    ).record
    assert (record.kind, record.input_tokens) == ("span", None)
    assert record.summary == "clerk: ai.generateText → Four."


def test_a_vercel_tool_call_and_embedding_are_what_they_are():
    tool = vercel(
        "ai.toolCall", toolCall_name="stock", toolCall_args='{"n":1}', toolCall_result="4"
    )
    assert (tool.record.kind, tool.record.summary) == ("tool", "stock(n=1) → 4")
    embedding = vercel("ai.embed.doEmbed", model_id="small", values=['"a"'], usage_tokens=3).record
    assert (embedding.kind, embedding.input_tokens) == ("model", 3)


def langchain(kind, output, name="node"):
    attributes = {
        "openinference.span.kind": kind,
        "output.value": json.dumps(output),
        "metadata": json.dumps({"lc_agent_name": "clerk"}),
    }
    return entry_of(span(attributes, name=name))


SAID = {"type": "ai", "data": {"type": "ai", "content": "Four."}}
ASKED = {
    "type": "ai",
    "data": {"type": "ai", "content": "", "tool_calls": [{"name": "stock", "args": {"n": 1}}]},
}


@pytest.mark.parametrize(
    ("output", "gist"),
    [
        ({"messages": [ASKED, SAID]}, "Four."),
        ([{"graph": None, "update": {"messages": [ASKED]}}], "stock(n=1)"),
        ({"messages": [{"lc": 1, "type": "constructor", "kwargs": SAID["data"]}]}, "Four."),
        ({"units": 4}, '{"units": 4}'),
    ],
)
def test_a_graphs_step_shows_its_last_message_and_keeps_its_whole_output(output, gist):
    record, content = langchain("CHAIN", output)
    assert (record.gist, record.agent) == (gist, "clerk")
    assert json.loads(content.response.body)["output"] == output


def test_a_langchain_tool_shows_what_it_returned():
    message = {"type": "tool", "data": {"content": "4 units", "tool_call_id": "c1"}}
    record, content = langchain("TOOL", message, "stock")
    assert record.summary == "stock → 4 units"
    assert without_span(content.response).body == b"4 units"


@given(json_values)
def test_any_output_can_be_read(value):
    for output in (value, {"messages": [value]}, {"type": "ai", "data": value}):
        assert langchain("CHAIN", output).record.kind == "span"
        assert langchain("TOOL", output).record.kind == "tool"


@pytest.mark.parametrize(
    ("given", "output", "summary"),
    [
        ({"args": [], "kwargs": {"n": 1}}, "4", "stock(n=1) → 4"),
        ({"args": ["a"], "kwargs": {}}, "4", "stock(a) → 4"),
        ({"args": ["-l"]}, "4", 'stock(args=["-l"]) → 4'),
        (
            {"callId": "c1", "name": "stock", "args": {"n": 1}},
            {"response": {"responseParts": [{"functionResponse": {"response": {"output": "4"}}}]}},
            "stock(n=1) → 4",
        ),
    ],
)
def test_a_tools_arguments_and_result_show_without_their_wrappers(given, output, summary):
    if not isinstance(output, str):
        output = json.dumps(output)
    attributes = {"tool.name": "stock", "input.value": json.dumps(given), "output.value": output}
    assert entry_of(span(attributes)).record.summary == summary


def test_a_tool_fails_if_only_its_output_says_so():
    record = langchain("TOOL", {"error": "No such item."}, "stock").record
    assert record.outcome == "failed"
    assert "No such item." in record.error


def test_a_hand_off_is_not_a_second_tool_call():
    assert langchain("TOOL", "reporter", "handoff to reporter").record.kind == "span"


def test_an_http_clients_span_is_named_for_its_path_too():
    attributes = {"http.request.method": "GET", "url.full": "https://shop.example/stock/a?n=1"}
    assert entry_of(span(attributes, name="GET")).record.summary == "GET /stock/a"
    assert entry_of(span(attributes, name="look up")).record.summary == "look up"


def test_messages_in_geminis_own_form_have_their_calls_and_results():
    call = {"role": "model", "parts": [{"functionCall": {"name": "stock", "args": {"n": 1}}}]}
    result = {"functionResponse": {"id": "c1", "name": "stock", "response": {"output": "4"}}}
    attributes = {
        "gen_ai.operation.name": "llm_call",
        "gen_ai.request.model": "smol",
        "gen_ai.input.messages": json.dumps([{"role": "user", "parts": [result]}]),
        "gen_ai.output.messages": json.dumps([call]),
    }
    record = entry_of(span(attributes)).record
    assert (record.kind, record.question, record.summary) == ("model", "4", "smol → stock(n=1)")
