"""Outcomes and tokens, as they stand in the record."""

import json

import pytest

from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.dialects.assembler import TOKEN_LIMITS
from mellow.dialects.reading import conversation_of, reply_of
from tests.support.streams import (
    CHAT,
    DOCUMENT,
    EVENTS,
    GEMINI,
    LINES,
    MESSAGES,
    OLLAMA,
    RESPONSES,
    block,
    call_delta,
    candidate,
    line,
    message_end,
    text_item,
    typed,
)
from tests.support.traffic import record_http
from tests.support.upstream import DONE, delta, event


def whole(document):
    return json.dumps(document, indent=1).encode()


async def record(core, path, response, body=b'{"model":"m"}'):
    is_document = response.startswith((b"[", b"{\n"))
    kind = DOCUMENT if is_document else LINES if path == OLLAMA else EVENTS
    url, headers = f"http://127.0.0.1:9{path}", [("Content-Type", kind)]
    return await record_http(
        core,
        url,
        method="POST",
        body=body,
        response_headers=headers,
        response=response,
        provider="local",
    )


def cases(**named):
    return [pytest.param(*values, id=name) for name, values in named.items()]


HEL = {
    CHAT: delta(content="Hel"),
    MESSAGES: block(0, {"type": "text", "text": ""}, {"type": "text_delta", "text": "Hel"}),
    RESPONSES: typed("response.output_text.delta", delta="Hel", item_id="m", output_index=0),
    OLLAMA: line(message={"content": "Hel"}),
    GEMINI: event(candidate({"text": "Hel"})),
}
BUSY = {"message": "busy"}
ARRAY_START = b"[" + whole(candidate({"text": "Hel"}))
TOOL_USE = {"type": "tool_use", "id": "a", "name": "f", "input": {}}


@pytest.mark.parametrize(
    ("path", "ending"),
    cases(
        anthropic=(MESSAGES, typed("error", error={"type": "overloaded_error"} | BUSY)),
        then_done=(CHAT, event({"error": BUSY}) + DONE),
        after_the_finish=(CHAT, delta("stop") + event({"error": "busy"})),
        in_a_choice=(CHAT, event({"choices": [{"finish_reason": "error", "error": BUSY}]})),
        not_nested=(CHAT, event({"object": "error"} | BUSY) + DONE),
        not_json=(CHAT, b"event: error\ndata: busy\n\n"),
        response_failed=(RESPONSES, typed("response.failed", response={"error": BUSY})),
        response_error=(RESPONSES, event({"type": "error", "code": "server_error"} | BUSY)),
        ollama=(OLLAMA, b'{"error":"busy"}\n'),
        gemini=(GEMINI, event({"error": {"code": 503, "status": "UNAVAILABLE"} | BUSY})),
    ),
)
async def test_an_error_inside_a_200_stream_fails_it_and_keeps_the_text(core, path, ending):
    entry = await record(core, path, HEL[path] + ending)
    assert (entry.record.status, entry.record.outcome) == (200, "failed")
    assert entry.record.error.startswith("busy")
    assert reply_of(entry).message.text == "Hel"
    assert entry.content.response.body == HEL[path] + ending


@pytest.mark.parametrize(
    ("path", "response", "cause"),
    cases(
        array=(GEMINI, ARRAY_START + b"," + whole({"error": BUSY}) + b"]", "busy"),
        blocked=(GEMINI, whole({"promptFeedback": {"blockReason": "SAFETY"}}), "SAFETY"),
        malformed=(GEMINI, event(candidate(finish="MALFORMED_FUNCTION_CALL")), "MALFORMED"),
        unsigned=(GEMINI, event(candidate(finish="MISSING_THOUGHT_SIGNATURE")), "SIGNATURE"),
        schema=(MESSAGES, block(0, TOOL_USE) + message_end("schema_enforcement_failed"), "schema"),
        unexplained=(RESPONSES, typed("response.failed", response={"error": None}), "no reason"),
    ),
)
async def test_other_failures_under_a_200_name_their_cause(core, path, response, cause):
    entry = await record(core, path, response)
    assert entry.record.outcome == "failed"
    assert cause in entry.record.error


@pytest.mark.parametrize(
    ("path", "response"),
    [*HEL.items(), (GEMINI, ARRAY_START + b"]"), (GEMINI, ARRAY_START + b',{"candi')],
    ids=[*HEL, "array", "cut array"],
)
async def test_a_stream_without_a_terminator_is_truncated(core, path, response):
    entry = await record(core, path, response)
    assert entry.record.outcome == "truncated"
    assert reply_of(entry).message.text == "Hel"
    assert entry.content.response.body == response


@pytest.mark.parametrize(
    ("path", "ending", "reason"),
    cases(
        no_done=(CHAT, delta("stop"), "stop"),
        only_done=(CHAT, b"data: [DONE] \n\n", None),
        chat_limit=(CHAT, delta("length") + DONE, "length"),
        whole_call_at_limit=(CHAT, call_delta("{}", "f") + delta("length"), "length"),
        anthropic_limit=(MESSAGES, message_end("max_tokens"), "max_tokens"),
        ollama_limit=(OLLAMA, line(True, done_reason="length"), "length"),
        gemini_limit=(GEMINI, event(candidate(finish="MAX_TOKENS")), "MAX_TOKENS"),
        responses=(RESPONSES, typed("response.completed", response={}), "completed"),
    ),
)
async def test_an_answer_that_says_it_is_over_is_ok(core, path, ending, reason):
    entry = await record(core, path, HEL[path] + ending)
    assert (entry.record.outcome, entry.record.finish_reason) == ("ok", reason)


@pytest.mark.parametrize(
    ("chunk", "outcome"),
    [(b"", "truncated"), (delta("stop"), "truncated"), (delta("stop") + DONE, "ok")],
)
async def test_a_dropped_connection_matters_only_before_the_last_event(core, chunk, outcome):
    request = Request("POST", f"http://127.0.0.1:9{CHAT}", (), b'{"model":"m"}')
    exchange = await core.capture.exchange(Context("gateway"), request)
    exchange.respond(200, [("Content-Type", EVENTS)])
    exchange.feed(HEL[CHAT] + chunk)
    assert exchange.finish("broken", "reset").record.outcome == outcome


@pytest.mark.parametrize(
    ("path", "response"),
    cases(
        chat=(CHAT, call_delta('{"path":"/da', "f") + delta("length") + DONE),
        not_the_last=(
            CHAT,
            call_delta("{", "f", id="a") + call_delta("{}", "f", id="b") + delta("length"),
        ),
        before_any=(CHAT, call_delta("", "f") + delta("length") + DONE),
        filtered=(CHAT, call_delta("", "f") + delta("content_filter") + DONE),
        anthropic=(
            MESSAGES,
            block(0, TOOL_USE, {"partial_json": '{"a'}) + message_end("max_tokens"),
        ),
        refused=(MESSAGES, block(0, TOOL_USE, {"partial_json": "{}"}) + message_end("refusal")),
        anthropic_before_any=(MESSAGES, block(0, TOOL_USE) + message_end("max_tokens")),
        anthropic_whole=(MESSAGES, whole({"content": [TOOL_USE], "stop_reason": "max_tokens"})),
    ),
)
async def test_a_tool_call_that_was_cut_off_is_truncated(core, path, response):
    entry = await record(core, path, response)
    assert entry.record.outcome == "truncated"
    assert "cut off a tool call" in entry.record.error


@pytest.mark.parametrize(
    ("name", "outcome"), [("completed", "ok"), ("incomplete", "truncated"), ("failed", "failed")]
)
async def test_each_end_of_a_response_has_its_outcome_and_keeps_the_items(core, name, outcome):
    stream = typed("response.output_item.done", output_index=0, item=text_item("hi"))
    streamed = await record(
        core, RESPONSES, stream + typed(f"response.{name}", response={"output": []})
    )
    at_once = await record(core, RESPONSES, whole({"status": name, "output": [text_item("hi")]}))
    for entry in (streamed, at_once):
        assert (entry.record.outcome, reply_of(entry).message.text) == (outcome, "hi")


async def test_an_incomplete_response_says_why(core):
    response = {"status": "incomplete", "incomplete_details": {"reason": "overload"}}
    entry = await record(core, RESPONSES, typed("response.incomplete", response=response))
    assert entry.record.finish_reason == "overload"
    assert "overload" in entry.record.error


async def test_a_provider_that_ran_out_of_time_truncated_the_answer(core):
    entry = await record(core, MESSAGES, HEL[MESSAGES] + message_end("server_timeout"))
    assert (entry.record.outcome, reply_of(entry).message.text) == ("truncated", "Hel")


@pytest.mark.parametrize(
    ("path", "ending"),
    [
        (GEMINI, event(candidate(finish="MAX_TOKENS"))),
        (
            RESPONSES,
            typed(
                "response.incomplete",
                response={"incomplete_details": {"reason": "max_output_tokens"}},
            ),
        ),
    ],
)
async def test_each_name_for_the_token_limit_is_known(core, path, ending):
    assert (await record(core, path, HEL[path] + ending)).record.finish_reason in TOKEN_LIMITS


async def test_the_tokens_of_a_compaction_are_counted_though_the_totals_leave_them_out(core):
    spent = {"input_tokens": 100, "output_tokens": 10}
    steps = [{"type": "compaction", "input_tokens": 900, "output_tokens": 50}, spent]
    row = (await record(core, MESSAGES, message_end(**spent, iterations=steps))).record
    assert (row.input_tokens, row.output_tokens) == (1000, 60)


async def test_compacting_a_history_is_a_model_call_whose_answer_is_not_the_users_words(core):
    output = [text_item("Hi", role="user"), {"type": "compaction", "encrypted_content": "x"}]
    usage = {"input_tokens": 900, "output_tokens": 50}
    entry = await record(core, f"{RESPONSES}/compact", whole({"output": output, "usage": usage}))
    assert (entry.record.kind, entry.record.input_tokens) == ("model", 900)
    assert [part.label for part in reply_of(entry).message.parts] == ["compaction"]


async def test_a_fallback_names_the_model_that_answered(core):
    start = typed("message_start", message={"model": "first"})
    fallback = block(0, {"type": "fallback", "to": {"model": "second"}})
    assert reply_of(await record(core, MESSAGES, start + fallback)).model == "second"


async def test_ollama_streams_without_being_asked_and_two_lines_may_share_a_read(core):
    entry = await record(core, OLLAMA, HEL[OLLAMA] + line(True, {"content": "lo"}))
    assert (entry.record.outcome, entry.record.summary) == ("ok", "m: Hello")


@pytest.mark.parametrize(
    "frame", [whole, lambda events: b"".join(map(event, events))], ids=["array", "events"]
)
async def test_gemini_reads_the_same_in_either_framing_with_a_huge_signature(core, frame):
    call = {"functionCall": {"name": "f", "args": {"x": 1}}, "thoughtSignature": "S" * 200_000}
    events = [candidate({"text": "Hel"}), candidate({"text": "lo"}, call, finish="STOP")]
    entry = await record(core, GEMINI, frame(events), b'{"contents":[]}')
    assert (entry.record.outcome, entry.record.summary) == ("ok", "gemini-x → f(x=1)")
    assert len(entry.content.event_times_ms) == 2
    text, tool_call = reply_of(entry).message.parts
    assert (text.text, tool_call.extra) == ("Hello", {"thoughtSignature": "S" * 200_000})


async def test_a_secret_split_across_an_arrays_items_is_masked(core):
    core.capture.caught_up_masker().headers([("Authorization", "Bearer CANARY123456789")])
    events = [candidate({"text": "CANARY12"}), candidate({"text": "3456789"}, finish="STOP")]
    entry = await record(core, GEMINI, whole(events))
    assert b"CANARY" not in entry.content.response.body


async def test_a_comment_or_an_empty_delta_is_not_the_first_token(core):
    waiting = b": wait\n\n" + delta(role="assistant", content="")
    assert (await record(core, CHAT, waiting)).record.first_token_us is None
    assert (await record(core, CHAT, waiting + HEL[CHAT])).record.first_token_us is not None


USAGE = {"prompt_tokens": 7, "completion_tokens": 2}
LO = {"index": 0, "delta": {"content": "lo"}}


@pytest.mark.parametrize(
    "rest",
    [
        delta("stop", content="lo") + event({"choices": [], "usage": USAGE}),
        delta("stop", content="lo") + event({"usage": USAGE}),
        delta("stop", content="lo") + event({"choices": None, "x_groq": {"usage": USAGE}}),
        event({"choices": [LO], "usage": USAGE}) + event({"choices": [], "usage": None}),
        event({"choices": [LO | {"finish_reason": "stop", "usage": USAGE}]}),
    ],
    ids=["empty choices", "no choices", "groq", "with content", "in the choice"],
)
async def test_usage_is_found_in_whichever_chunk_holds_it(core, rest):
    row = (await record(core, CHAT, HEL[CHAT] + rest + DONE)).record
    assert (row.input_tokens, row.output_tokens, row.summary) == (7, 2, "m: Hello")


def anthropic_usage(start, end):
    return typed("message_start", message={"usage": start}) + message_end(**end)


def chat_usage(given, made, **more):
    return event({"usage": {"prompt_tokens": given, "completion_tokens": made, **more}}) + DONE


def gemini_usage(**counts):
    usage = {f"{name}TokenCount": count for name, count in counts.items()}
    return HEL[GEMINI] + event(candidate(finish="STOP", usageMetadata=usage))


START = {"input_tokens": 10, "cache_read_input_tokens": 50, "output_tokens": 1}
CACHED = {"input_tokens": 15, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 5}
DETAILED = {
    "input_tokens": 4,
    "output_tokens": 3,
    "input_tokens_details": {"cached_tokens": 2, "cache_write_tokens": 1},
    "output_tokens_details": {"reasoning_tokens": 1},
}


@pytest.mark.parametrize(
    ("path", "response", "expected"),
    cases(
        chat_cache=(
            CHAT,
            chat_usage(100, 1, prompt_tokens_details={"cached_tokens": 80}),
            {"input": 100, "output": 1, "cached": 80},
        ),
        chat_reasoning=(
            CHAT,
            chat_usage(
                10, 95, total_tokens=105, completion_tokens_details={"reasoning_tokens": 90}
            ),
            {"input": 10, "output": 95, "reasoning": 90},
        ),
        reasoning_only_in_total=(
            CHAT,
            chat_usage(10, 5, total_tokens=105),
            {"input": 10, "output": 95, "reasoning": 90},
        ),
        not_reported=(CHAT, HEL[CHAT] + DONE, {}),
        nonsense=(CHAT, chat_usage(2**64, -1), {}),
        anthropic_cache=(
            MESSAGES,
            anthropic_usage(CACHED, {}),
            {"input": 100, "cached": 80, "cache_write": 5},
        ),
        repeated_totals=(
            MESSAGES,
            anthropic_usage(START, START | {"output_tokens": 9}),
            {"input": 60, "cached": 50, "output": 9},
        ),
        only_output=(
            MESSAGES,
            anthropic_usage(START, {"input_tokens": None, "output_tokens": 9}),
            {"input": 60, "cached": 50, "output": 9},
        ),
        lower=(
            MESSAGES,
            anthropic_usage(
                START, {"input_tokens": 4, "output_tokens_details": {"thinking_tokens": 1}}
            ),
            {"input": 54, "cached": 50, "output": 1, "reasoning": 1},
        ),
        gemini_thoughts=(
            GEMINI,
            gemini_usage(prompt=10, candidates=5, thoughts=90, total=105),
            {"input": 10, "output": 95, "reasoning": 90},
        ),
        gemini_cache_and_tools=(
            GEMINI,
            gemini_usage(prompt=100, cachedContent=80, toolUsePrompt=7),
            {"input": 107, "cached": 80},
        ),
        responses=(
            RESPONSES,
            typed("response.completed", response={"usage": DETAILED}),
            {"input": 4, "output": 3, "cached": 2, "cache_write": 1, "reasoning": 1},
        ),
        ollama=(
            OLLAMA,
            line(True, prompt_eval_count=9, prompt_eval_cached_count=8, eval_count=2),
            {"input": 9, "output": 2, "cached": 8},
        ),
        embeddings=(
            "/v1/embeddings",
            whole({"data": [{}], "usage": {"prompt_tokens": 3}}),
            {"input": 3},
        ),
        ollama_embed=(
            "/api/embed",
            whole({"embeddings": [[0.5]], "prompt_eval_count": 3}),
            {"input": 3},
        ),
        ollama_embeddings=("/api/embeddings", whole({"embedding": [0.5]}), {}),
    ),
)
async def test_tokens_are_counted_once_or_left_unknown(core, path, response, expected):
    row = (await record(core, path, response)).record
    counts = {
        name: n for name, n in row._asdict().items() if name.endswith("_tokens") and n is not None
    }
    assert counts == {f"{name}_tokens": count for name, count in expected.items()}
    assert (row.kind, row.outcome) == ("model", "ok")


@pytest.mark.parametrize(
    "path",
    ["/v1/messages/count_tokens", "/v1/responses/input_tokens", "/v1beta/models/m:countTokens"],
)
async def test_counting_tokens_is_not_a_model_call(core, path):
    row = (await record(core, path, whole({"input_tokens": 27}))).record
    assert (row.kind, row.input_tokens) == ("http", None)


@pytest.mark.parametrize(
    ("path", "kind"),
    [(CHAT, "model"), ("/openai/deployments/d/embeddings", "model"), ("/sms/messages", "http")],
)
async def test_with_no_model_or_provider_only_a_telling_path_is_a_model_call(core, path, kind):
    body = b'{"messages":[{"content":"Hi"}]}'
    entry = await record_http(core, f"http://127.0.0.1:9{path}", method="POST", body=body)
    assert entry.record.kind == kind


@pytest.mark.parametrize("value", ["18446744073709551617", r'"\ud83d"', "NaN"])
async def test_unusual_json_values_lose_neither_the_conversation_nor_the_call(core, value):
    body = b'{"model":"m","x":%s,"messages":[{"role":"user","content":"Hi"}]}' % value.encode()
    stream = call_delta({"x": 0}, "f").replace(b'"x": 0', b'"x": ' + value.encode()) + DONE
    entry = await record(core, CHAT, stream, body)
    assert entry.content.request.body == body
    assert conversation_of(entry).messages[0].text == "Hi"
    assert entry.record.summary == f"m → f(x={value})"
