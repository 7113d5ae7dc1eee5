"""Replies that bend their dialect, or say more than a plain answer does."""

import json
import random
import zlib

import pytest

from mellow.capture.bodies import BodyCopy
from mellow.dialects import anthropic, gemini, ollama, openai_chat, openai_responses
from mellow.dialects.conversation import Attachment
from mellow.dialects.errors import failure_message
from mellow.dialects.reading import ReplyReader, reply_of
from tests.support.spans import entry_of, span

JSON, SSE = "application/json", "text/event-stream"


def read(module, body, content_type=JSON, seed=0):
    """In chunks of random sizes."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    reader, sizes, at = ReplyReader(module.DIALECT, content_type), random.Random(seed), 0
    while at < len(body):
        size = sizes.randint(1, 12)
        reader.feed(body[at : at + size])
        at += size
    return reader.close(body)


def events(*documents):
    return "".join(f"data: {json.dumps(document)}\n\n" for document in documents).encode()


def chat(**message):
    return {"choices": [{"message": {"content": "4", **message}, "finish_reason": "stop"}]}


def candidate(*parts, reason="STOP"):
    return {"candidates": [{"content": {"parts": parts}, "finishReason": reason}]}


@pytest.mark.parametrize("content_type", ["", JSON, "text/plain", "application/x-ndjson", SSE])
@pytest.mark.parametrize("opening", [b"", b"\xef\xbb\xbf", b": ping\r\n\r\n", b"\nevent: chunk\n"])
def test_an_event_stream_is_read_under_any_content_type(content_type, opening):
    for seed in range(20):
        reply = read(openai_chat, opening + events(chat()), content_type, seed)
        assert (reply.message.text, reply.complete) == ("4", True)


@pytest.mark.parametrize("content_type", ["", JSON, SSE])
def test_json_is_read_under_any_content_type(content_type):
    whole = {"type": "message", "content": [{"type": "text", "text": "hi"}]}
    lines = b'{"response": "h"}\n{"response": "i", "done": true}\n'

    for reply in (read(anthropic, whole, content_type), read(ollama, lines, content_type)):
        assert (reply.message.text, reply.complete) == ("hi", True)


@pytest.mark.parametrize("wrapper", [15, -15, 31])
@pytest.mark.parametrize("size", [1, 1000])
def test_deflate_is_read_with_any_header_or_none(wrapper, size):
    packed, copy = zlib.compress(b"deflated " * 50, wbits=wrapper), BodyCopy("deflate")
    for at in range(0, len(packed), size):
        copy.feed(packed[at : at + size])

    assert (copy.joined(), copy.gap) == (b"deflated " * 50, None)


@pytest.mark.parametrize(
    "blank",
    [
        {"function_call": {"name": "", "arguments": ""}},
        {"tool_calls": [{"id": "", "function": {"name": "", "arguments": ""}}]},
    ],
)
def test_a_call_whose_fields_are_all_empty_is_no_call(blank):
    assert read(openai_chat, chat(**blank)).message.tool_calls == []


@pytest.mark.parametrize(
    "key",
    ["prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens"],
)
def test_cache_hits_count_under_each_providers_name(key):
    usage = {"prompt_tokens": 100, "prompt_tokens_details": None, key: 90}

    assert read(openai_chat, chat() | {"usage": usage}).usage.cached_tokens == 90


def test_a_chat_answer_keeps_its_images_and_the_tools_that_the_provider_ran():
    tool = {"index": 0, "type": "search", "arguments": "{}"}
    picture = {"type": "image_url", "image_url": {"url": "data:,"}}
    deltas = [{"executed_tools": [tool]}, {"executed_tools": [tool | {"output": "found"}]}]
    body = events(*({"choices": [{"delta": one}]} for one in [*deltas, {"images": [picture]}]))

    call, image = read(openai_chat, body, SSE).message.parts

    assert (call.name, call.result, call.run_by_provider) == ("search", "found", True)
    assert image.label == "image"


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ({"type": "mcp_call", "status": "failed", "error": "declined"}, ("declined", True)),
        ({"type": "mcp_call", "error": {"type": "http_error", "message": "no"}}, ("no", True)),
        ({"type": "mcp_call", "output": "paid", "error": None}, ("paid", False)),
        ({"type": "web_search_call", "status": "failed"}, ("", True)),
        ({"type": "code_interpreter_call", "outputs": [{"logs": "2"}]}, ("2", False)),
    ],
)
def test_a_responses_tool_keeps_its_result_or_error(item, expected):
    [call] = read(openai_responses, {"output": [item]}).message.server_tool_calls

    assert (call.result, call.has_failed) == expected


def test_claudes_own_tool_is_marked_when_it_fails():
    error = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    result = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": error}
    content = [{"type": "server_tool_use", "id": "s1", "name": "web_search"}, result]

    call, block = read(anthropic, {"content": content}).message.parts

    assert (call.result, call.has_failed, block.block) == ("unavailable", True, result)


def test_a_streamed_compaction_keeps_its_summary():
    summary = {"content": "So far…", "encrypted_content": "E"}
    start = {"type": "compaction", "content": None}
    body = events(
        {"type": "content_block_start", "index": 0, "content_block": start},
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "compaction_delta"} | summary,
        },
    )

    assert read(anthropic, body, SSE).message.parts == [Attachment("compaction", start | summary)]


def test_geminis_own_tools_are_named():
    tool = {"id": "a", "toolType": "FILE_SEARCH"}
    parts = [{"thoughtSignature": "S", key: tool} for key in ("toolCall", "toolResponse", "novel")]

    call, result, other = read(gemini, candidate(*parts)).message.parts

    assert (call.name, call.run_by_provider) == ("file_search", True)
    assert (result.label, other.label) == ("file_search result", "novel")


@pytest.mark.parametrize("reason", ["NO_IMAGE", "IMAGE_OTHER", "OTHER", "LANGUAGE", "NEW_REASON"])
def test_gemini_stopping_for_an_odd_reason_is_no_success(reason):
    reply = read(gemini, candidate(reason=reason))

    assert reason in (reply.error or reply.cut_off_by)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"error": {"message": "Failed", "metadata": {"raw": "busy"}}}, "Failed: busy"),
        (
            {"error": {"message": "Failed", "metadata": {"raw": '{"error": {"message": "long"}}'}}},
            "Failed: long",
        ),
        ([{"error": {"message": "Bad key", "status": "DENIED"}}], "Bad key (DENIED)"),
        ({"detail": "No such model"}, "No such model"),
        ({"detail": [{"loc": ["body", "n"], "msg": "Too big"}]}, "body.n: Too big"),
        ({"message": "Forbidden"}, "Forbidden"),
        ({"detail": 5}, None),
    ],
)
def test_an_error_is_read_in_each_providers_wording(body, expected):
    assert failure_message(body) == expected


def test_a_span_keeps_its_images_and_the_tools_that_the_provider_ran():
    parts = [
        {"type": "server_tool_call", "id": "s", "name": "search", "server_tool_call": {"q": "x"}},
        {"type": "server_tool_call_response", "id": "s", "server_tool_call_response": {"n": 1}},
        {"type": "blob", "modality": "image", "content": "AAAA"},
    ]
    output = json.dumps([{"role": "assistant", "parts": parts}])
    entry = entry_of(span({"gen_ai.operation.name": "chat", "gen_ai.output.messages": output}))

    call, image = reply_of(entry).message.parts

    assert (str(call), call.result, call.run_by_provider) == ('search(q="x")', '{"n":1}', True)
    assert image.label == "image"


def test_arguments_that_vertex_streams_by_value_are_put_together():
    def more(*pieces):
        return {"partialArgs": pieces, "willContinue": True}

    calls = [
        {"name": "find", "willContinue": True},
        more({"jsonPath": "$.city", "stringValue": "Ber"}),
        more({"jsonPath": "$.city", "stringValue": "gen"}, {"jsonPath": "$.city"}),
        more({"jsonPath": "$.days[0].n", "numberValue": 2}, {"jsonPath": "$.x", "nullValue": None}),
        more({"jsonPath": "$.city.wrong", "boolValue": True}, {"jsonPath": "$.days[7]"}),
        {},
        {"name": "stop", "args": {}},
    ]
    chunks = [candidate({"functionCall": call}, reason="") for call in calls]

    whole = read(gemini, events(*chunks), SSE).message.tool_calls
    [cut] = read(gemini, events(*chunks[:2]), SSE).message.tool_calls

    assert list(map(str, whole)) == ['find(city="Bergen", days=[{"n":2}], x=null)', "stop()"]
    assert cut.parsed_arguments() is None
