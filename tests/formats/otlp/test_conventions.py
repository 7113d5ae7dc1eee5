import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.dialects.reading import conversation_of, reply_of
from mellow.formats.otlp import conventions
from mellow.store.write.writer import storable_record
from tests.support.spans import entry_of, span

SAID = [("assistant" if n % 2 else "user", f"line {n}") for n in range(12)]
DETAILS = "gen_ai.client.inference.operation.details"
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "smol"}
ARGUMENTS = '{"sku":"ab-100"}'


def flat(template, said):
    """In the order of a sorted map, where 10 comes before 2."""
    fields = {
        template.format(n) + key: value
        for n, (role, text) in enumerate(said)
        for key, value in (("role", role), ("content", text))
    }
    return dict(sorted(fields.items()))


def with_parts(said):
    return [{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in said]


ANSWER = [("assistant", "done")]
STRUCTURED = {
    "gen_ai.input.messages": with_parts(SAID),
    "gen_ai.output.messages": with_parts(ANSWER),
}
AS_TEXT = {key: json.dumps(value) for key, value in STRUCTURED.items()}
ONE_CHAT = {
    "numbered": span(
        CHAT | flat("gen_ai.prompt.{}.", SAID) | flat("gen_ai.completion.{}.", ANSWER)
    ),
    "in a string": span(CHAT | AS_TEXT),
    "structured": span(CHAT | STRUCTURED),
    "on an event": span(CHAT, [(DETAILS, AS_TEXT)]),
    "an event each": span(
        CHAT,
        [
            *((f"gen_ai.{role}.message", {"content": text}) for role, text in SAID),
            ("gen_ai.choice", {"message": '{"content":"done"}'}),
        ],
    ),
    "OpenInference": span(
        {"openinference.span.kind": "LLM", "llm.model_name": "smol"}
        | flat("llm.input_messages.{}.message.", SAID)
        | flat("llm.output_messages.{}.message.", ANSWER)
    ),
}


@pytest.mark.parametrize("convention", ONE_CHAT)
def test_every_convention_gives_the_same_conversation(convention):
    entry = entry_of(ONE_CHAT[convention])
    assert [(m.role, m.text) for m in conversation_of(entry).messages] == SAID
    assert reply_of(entry).message.text == "done"
    assert (entry.record.kind, entry.record.summary) == ("model", "smol: done")
    kept = json.loads(entry.content.response.body)["span"]["attributes"]
    assert list(kept) == [pair["key"] for pair in ONE_CHAT[convention]["attributes"]]


def tool_use_in_genai():
    call = {"type": "tool_call", "id": "c1", "name": "get_stock", "arguments": {"sku": "ab-100"}}
    result = {"type": "tool_call_response", "id": "c1", "response": "none"}
    asking = {"role": "assistant", "parts": [call]}
    return CHAT | {
        "gen_ai.input.messages": json.dumps([asking, {"role": "tool", "parts": [result]}]),
        "gen_ai.output.messages": json.dumps([asking]),
        "gen_ai.tool.definitions": '[{"type":"function","name":"get_stock"}]',
    }


def tool_use_flattened(sent, answered, call, tools):
    asking = {"role": "assistant"} | call
    result = {"role": "tool", "content": "none", "tool_call_id": "c1"}
    places = [(sent.format(0), asking), (sent.format(1), result), (answered, asking)]
    return CHAT | tools | {at + key: value for at, said in places for key, value in said.items()}


@pytest.mark.parametrize(
    "attributes",
    [
        tool_use_in_genai(),
        tool_use_flattened(
            "llm.input_messages.{}.message.",
            "llm.output_messages.0.message.",
            {
                "tool_calls.0.tool_call.id": "c1",
                "tool_calls.0.tool_call.function.name": "get_stock",
                "tool_calls.0.tool_call.function.arguments": ARGUMENTS,
            },
            {"llm.tools.0.tool.json_schema": '{"type":"function","function":{"name":"get_stock"}}'},
        ),
        tool_use_flattened(
            "gen_ai.prompt.{}.",
            "gen_ai.completion.0.",
            {
                "tool_calls.0.id": "c1",
                "tool_calls.0.name": "get_stock",
                "tool_calls.0.arguments": ARGUMENTS,
            },
            {"llm.request.functions.0.name": "get_stock"},
        ),
    ],
    ids=["GenAI", "OpenInference", "OpenLLMetry"],
)
def test_tool_calls_results_and_definitions_are_read(attributes):
    entry = entry_of(span(attributes))
    conversation = conversation_of(entry)
    asking, answering = conversation.messages
    assert [(c.id, c.name, c.arguments) for c in asking.tool_calls] == [
        ("c1", "get_stock", ARGUMENTS)
    ]
    assert [(result.call_id, result.text) for result in answering.tool_results] == [("c1", "none")]
    assert [tool.name for tool in conversation.tools] == ["get_stock"]
    assert entry.record.summary == 'smol → get_stock(sku="ab-100")'


def test_instructions_reasoning_and_images_are_read():
    picture = {"type": "blob", "modality": "image", "content": "AAAA"}
    thought = [{"type": "reasoning", "content": "hm"}, {"type": "text", "content": "A cat"}]
    attributes = {
        "gen_ai.system_instructions": [{"type": "text", "content": "Be brief"}],
        "gen_ai.input.messages": [{"role": "user", "parts": [picture]}],
        "gen_ai.output.messages": [{"role": "assistant", "parts": thought}],
    }
    entry = entry_of(span(CHAT | attributes))
    system, user = conversation_of(entry).messages
    answer = reply_of(entry).message
    assert (system.role, system.text) == ("system", "Be brief")
    assert "image" in user.parts[0].label
    assert (answer.reasoning, answer.text) == ("hm", "A cat")


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({}, (None, None, None)),
        ({"llm.token_count.prompt": 7, "llm.token_count.completion": "3"}, (7, 3, None)),
        ({"gen_ai.usage.prompt_tokens": 7.0, "gen_ai.usage.output_tokens": -1}, (7, None, None)),
        ({"gen_ai.usage.input_tokens": 9, "gen_ai.usage.cache_read.input_tokens": 5}, (9, None, 5)),
        ({"gen_ai.usage.input_tokens": 2, "gen_ai.usage.cache_read_input_tokens": 5}, (7, None, 5)),
    ],
)
def test_input_tokens_include_the_cached_and_what_is_not_reported_is_unknown(usage, expected):
    record = entry_of(span(CHAT | usage)).record
    assert (record.input_tokens, record.output_tokens, record.cached_tokens) == expected


def test_an_agent_that_sums_its_calls_tokens_is_no_model_call():
    attributes = CHAT | {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 9}
    record = entry_of(span(attributes | {"gen_ai.agent.name": "shop"})).record
    assert (record.kind, record.agent, record.input_tokens) == ("span", "shop", None)


def test_a_call_without_content_says_so():
    assert entry_of(span(CHAT)).record.summary == "smol (the span holds no messages)"


def test_the_first_token_is_timed_by_an_attribute_or_an_event():
    by_event = span(CHAT, [("First Token Stream Event", {})])
    by_attribute = span(CHAT | {"gen_ai.response.time_to_first_chunk": 0.001})
    assert [entry_of(one).record.first_token_us for one in (by_event, by_attribute)] == [1000] * 2


def test_a_tool_has_its_arguments_as_request_and_its_result_as_output():
    attributes = {"tool.name": "get_stock", "input.value": ARGUMENTS, "output.value": '{"n":0}'}
    record, content = entry_of(span(attributes))
    assert (record.kind, record.tool) == ("tool", "get_stock")
    assert record.summary == 'get_stock(sku="ab-100") → {"n":0}'
    assert content.request.body == ARGUMENTS.encode()
    assert json.loads(content.response.body)["output"] == {"n": 0}


def test_a_result_keeps_its_numbers_as_they_were_written():
    result = '{"price": 1.10, "mean": NaN}'
    assert result.encode() in entry_of(span({"output.value": result})).content.response.body


def test_only_an_error_status_makes_an_exception_a_failure():
    raised = [("exception", {"exception.message": "no such sku"})]
    assert entry_of(span({}, raised)).record.outcome == "ok"
    failed = entry_of(span({}, raised, status={"code": 2})).record
    assert (failed.outcome, failed.error) == ("failed", "no such sku")


@pytest.mark.parametrize(
    ("address", "locality"), [("127.0.0.1", "local"), ("::1", "local"), ("llm.test", "cloud")]
)
def test_the_server_decides_whether_a_call_left_the_machine(address, locality):
    assert entry_of(span(CHAT | {"server.address": address})).record.locality == locality


KEY = "sk-" + "Zq81" * 10


@pytest.mark.parametrize(
    "one",
    [
        span(name=f"call with {KEY}"),
        span(status={"code": 2, "message": f"Bad key {KEY}"}),
        span({}, [("exception", {"exception.stacktrace": f"line\n{KEY}"})]),
        span({"db.password": "Zq81-horse"}),
        span({"url.full": "https://llm.test/v1?key=Zq81Zq81Zq81"}),
        span({"http.request.header.cookie": ["Zq81"], "http.request.header.x_goog_key": "Zq81"}),
        span({"llm.headers": "{'Authorization': 'Bearer Zq81Zq81'}"}),
        span({"output.value": json.dumps({"token": "Zq81Zq81"})}),
        span({"output.value": f'["\\u0073{KEY[1:]}"]'}),
        span(CHAT | {"llm.invocation_parameters": '{"api_key": "Zq81-horse"}'}),
        span(CHAT | {"gen_ai.input.messages": json.dumps(with_parts([("user", f"x\n{KEY}")]))}),
        span(CHAT | {"gen_ai.input.messages": f'[{{"content":"\\u0073{KEY[1:]}"}}]'}),
    ],
)
def test_secrets_are_masked_wherever_a_span_carries_them(one):
    stored = repr(entry_of(one, resource={"process.command_args": ["--token", KEY]}))
    assert "Zq81" not in stored and "__masked_" in stored


NAMES = [
    *conventions.MODEL, *conventions.PROVIDER, *conventions.FINISH_REASON, *conventions.TOOL,
    *conventions.INPUT, *conventions.OUTPUT, *conventions.COST, *conventions.STATUS,
    "gen_ai.usage.input_tokens", "gen_ai.tool.definitions", "gen_ai.system_instructions",
    "gen_ai.prompt", "gen_ai.prompt.0.content", "gen_ai.completion.0.tool_calls",
    "llm.invocation_parameters", "server.address", "server.port", "url.full",
]  # fmt: skip
WORDS = st.sampled_from([
    "role", "type", "content", "parts", "text", "message", "name", "id", "function", "arguments",
    "model", "tool", "tool_call", "tool_calls", "tool_call_response", "finish_reason", "choices",
    "messages", "\ud800", "[", "²",
])  # fmt: skip
ODD = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@given(
    st.dictionaries(st.sampled_from(NAMES), ODD | ODD.map(json.dumps), max_size=5), st.booleans()
)
def test_no_attribute_keeps_a_span_from_being_stored_and_read(attributes, is_chat):
    entry = entry_of(span(attributes | (CHAT if is_chat else {})))
    assert storable_record(entry.record) == entry.record
    assert (conversation_of(entry) is not None) == (entry.record.kind == "model")
