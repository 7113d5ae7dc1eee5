"""A run says when it holds traffic that looks like a model's, and that was not read."""

import json

import pytest

from mellow.analysis.findings import explain_trace
from mellow.base.text import plain_text
from mellow.dialects.unread import looks_like_a_model_call
from mellow.ingest.run.session import RunSummary
from mellow.views.run_report import closing_line
from tests.support.streams import text_item
from tests.support.traffic import record_chat, record_http
from tests.support.waiting import logged

HOST = "http://127.0.0.1:9"
MESSAGES = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    ("method", "url", "body", "expected"),
    [
        ("POST", "/v1beta/interactions", {"model": "m", "input": "Hi"}, True),
        ("POST", "/generate", {"inputs": "Hi", "parameters": {"max_new_tokens": 9}}, True),
        ("POST", "/completion", {"prompt": "Hi", "n_predict": 9}, True),
        ("POST", "/v1/audio/transcriptions", "multipart", True),
        ("POST", "/v1/threads/thread_1/runs", {}, True),
        ("GET", "/v1/realtime?model=m", None, True),
        ("CONNECT", "https://api.openai.com:443", None, True),
        ("CONNECT", "https://db.invalid:443", None, False),
        ("POST", "/v1/messages/count_tokens", {"model": "m", "messages": MESSAGES}, False),
        ("POST", "/api/show", {"model": "m"}, False),
        ("POST", "/v1/memories", {"messages": MESSAGES}, False),
        ("POST", "/log", {"model": "m", "input": "Hi", "output": "Hello"}, False),
        ("POST", "/cars", {"model": "Corolla", "year": 2020}, False),
    ],
)
def test_what_looks_like_a_model_call(method, url, body, expected):
    url = HOST + url if url.startswith("/") else url
    assert looks_like_a_model_call(method, url, json.dumps(body).encode()) is expected


async def told_after(core, path, request, response):
    """The closing line and the notes of a run with one ordinary call, and then this one."""
    run = {"source": "run", "trace_id": "a" * 32}
    await record_chat(core, **run)
    bodies = {"body": json.dumps(request).encode(), "response": json.dumps(response).encode()}
    await record_http(core, HOST + path, method="POST", **bodies, **run)
    records = [entry.record for entry in await logged(core, 2)]
    line = closing_line(RunSummary(0, "a" * 32, records, 0, (), None))
    return plain_text(line), " ".join((await explain_trace(core.log, records)).notes)


@pytest.mark.parametrize("path", ["/acme/talk", "/v1/chat/completions"])
async def test_an_unknown_api_or_an_unknown_answer_is_named(core, path):
    line, notes = await told_after(core, path, {"model": "m", "messages": MESSAGES}, {"say": "Hi"})
    assert "1 likely model call not read" in line
    assert f"the first to {HOST}{path}" in notes


async def test_a_background_call_that_was_never_fetched_is_named(core):
    request = {"model": "m", "input": "Hi", "background": True}
    line, notes = await told_after(core, "/responses", request, {"id": "r", "status": "queued"})
    assert "1 likely model call not read" in line
    assert "No answer was fetched for 1 background call" in notes


async def test_the_token_limit_is_told_apart_from_a_break(core):
    response = {"status": "incomplete", "output": [text_item("There are")]}
    response["incomplete_details"] = {"reason": "max_output_tokens"}
    line, notes = await told_after(core, "/responses", {"model": "m", "input": "Hi"}, response)
    assert "1 at the token limit" in line
    assert "cut off" not in line and "not read" not in line + notes
