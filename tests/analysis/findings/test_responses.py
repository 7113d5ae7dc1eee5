"""Faults that one exchange shows."""

import re
from itertools import groupby

import pytest

from tests.analysis.findings.program import TOOLS
from tests.support import exchanges
from tests.support.chats import Chat
from tests.support.entries import completion
from tests.support.upstream import DONE, SSE, delta, event

EVENTS = list(SSE.items())
REAL_FAULTS = {
    "truncated": ["cut-off-tool-call"],
    "error-context": ["context-overflow"],
    "ollama/chat-unknown-model": ["unknown-model"],
    "ollama/responses-error-missing-field": [],
    "groq-tool-use-failed": [],  # The next call works, so it is a note.
    "openrouter-stream-error": ["hidden-error"],
}


async def test_warnings_and_errors_inside_a_200(program):
    for options, rule, evidence in [
        ({"response_headers": [("X-Warning", "unknown sku")]}, "warning", "x-warning: unknown sku"),
        ({"response_headers": [("Sunset", "2030")]}, "deprecation", "sunset: 2030"),
        ({"response": {"error": "no such sku"}}, "error", "no such sku"),
        ({"response": {"data": None, "errors": [{"message": "bad"}]}}, "error", "bad"),
        ({"response": {"ok": False, "reason": "locked"}}, "error", "locked"),
        ({"response": {"meta": {"warnings": ["stale"]}}}, "warning", "stale"),
        ({"response": b"event: error\ndata: x y\n\n", "response_headers": EVENTS}, "error", "x y"),
        ({"response": event({"error": "lost"}), "response_headers": EVENTS}, "error", "lost"),
    ]:
        program.begin()
        for _ in range(3):
            program.http(**options)
        [finding] = await program.findings()
        assert (finding.rule, len(finding.records)) == (f"hidden-{rule}", 3)
        assert evidence in finding.explanation


async def test_what_only_looks_like_a_complaint_is_none(program):
    for body in [
        {"error": None, "errors": [], "warning": "", "ok": True},
        {"error": False, "errors": 0, "err": "none", "warnings": {}},
        {"error": {"code": 0, "message": "fine"}},
        {"error": 0.02, "error_rate": "high"},
        {"jobs": [{"error": "disk full", "status": "error"}]},
        [{"error": "a log's line"}],
        b'\0"error"\xff',
        b'"error": <html>',
    ]:
        program.http(response=body)
    routine = {"Location": "/1", "Retry-After": "2", "X-Errors": "0", "X-Error-Limit-Left": "99"}
    program.http(status=202, response_headers=list(routine.items()))
    program.says('Error: {"warning": "the model may say so"}')
    assert await program.rules() == []


async def test_a_models_failure_is_named_by_its_cause(program):
    for status, said, rule in [
        (401, "Incorrect API key provided", "auth"),
        (404, "The model `smol` does not exist", "unknown-model"),
        (500, "llama runner process has terminated: exit status 2", "model-load-failed"),
        (503, "Loading model", "model-loading"),
        (429, "Out of funds (insufficient_quota)", "quota"),
        (429, "Slow down", "rate-limit"),
        (400, "prompt is too long: 9 > 8", "context-overflow"),
        (500, "Oops {0} {seq}", "failed"),
        (200, "Overloaded", "hidden-error"),
    ]:
        program.begin()
        call = program.says(status=status, response={"error": {"message": said}})
        program.ends("failed")
        [finding] = await program.findings()
        assert (finding.rule, finding.records[0].id) == (rule, call)
        assert said in finding.explanation
        assert [record.kind for record in finding.records] == ["model", "run"]


async def test_streams_that_fail_or_stop_and_servers_that_are_not_there(program):
    begun = delta(content="Th")
    for options, rule in [
        ({"response": begun + event({"error": "busy"}) + DONE}, "hidden-error"),
        ({"response": begun}, "broken-off"),
        ({"status": None, "ending": ("broken", "Nothing is listening at x.")}, "unreachable"),
        ({"outcome": "interrupted"}, "interrupted"),
    ]:
        program.begin()
        program.says(response_headers=EVENTS, **options)
        assert await program.rules() == [rule]


async def test_rate_limits_are_one_finding_that_becomes_a_note_once_a_retry_works(program):
    request = program.chat.exchange("Hello")
    for _ in range(5):
        program.http(**request | {"response_headers": [("Retry-After", "7")]}, status=429)
    [standing] = await program.findings()
    assert "retry-after: 7" in standing.explanation
    assert len(standing.records) == 5
    program.http(**request)
    program.http(response_headers=[("Warning", "199 stale")])
    assert await program.rules() == ["hidden-warning"]
    assert "limited the rate of requests" in await program.notes()


async def test_a_program_that_fails_by_itself_is_reported_and_a_cancelled_one_is_not(program):
    for outcome, rules in (("failed", ["failed"]), ("cancelled", [])):
        program.begin()
        program.says("Hello")
        program.ends(outcome)
        assert await program.rules() == rules


async def test_answers_that_are_not_what_was_asked_for(program):
    def ending(text, reason):
        return {"choices": [{"message": {"content": text}, "finish_reason": reason}]}

    written = '<tool_call>{"name": "get_stock", "arguments": {"sku": "a"}}</tool_call>'
    for options, response, rules in [
        ({}, ending("There are", "length"), ["cut-off-answer"]),
        ({"max_tokens": 9}, ending('{"units":', "length"), ["cut-off-answer"]),
        ({"max_tokens": 9}, ending("There are", "length"), []),
        ({}, ending("", "stop"), ["empty-answer"]),
        ({}, ending("", "stop") | {"usage": {"completion_tokens": 49}}, ["empty-answer"]),
        ({}, ending("", "content_filter"), ["refusal"]),
        ({}, b"<html>Sign in</html>", ["not-a-model"]),
        ({"tools": TOOLS}, completion(written), ["call-as-text"]),
        ({}, completion(written), []),
    ]:
        program.begin().options |= options
        program.says(response=response)
        assert await program.rules() == rules


async def test_a_prompt_with_a_hole_in_it(program):
    for question, is_holed in [
        ("How many {sku} are left?", True),
        ("Greet {{ user_name }}.", True),
        ("Summarise [object Object]", True),
        ("What does GET /stock/{sku} do?", False),
        ('Reply as {"units": 1}', False),
        ("Fix this template: Hello {name}", False),
    ]:
        program.begin(Chat(question))
        program.says("Hm")
        # A user may well quote a template on purpose.
        is_certain = "[object" in question
        assert await program.rules() == ["unfilled-prompt"] * is_certain, question
        assert ("The prompt holds {" in await program.notes()) == (is_holed and not is_certain)


@pytest.mark.parametrize("server", ["ollama", "llama-server", "hosted"])
async def test_real_exchanges_yield_their_faults_and_nothing_else(program, server):
    files = [file for file in exchanges.FILES if file.parent.name == server]
    if not files:
        pytest.skip("The hosted providers' exchanges are not part of the repository.")
    for name, turns in groupby(files, lambda file: re.sub(r"-\d$", "", file.stem)):
        program.begin(source="gateway")
        for real in map(exchanges.load, turns):
            sent = {"method": real.method, "body": real.request, "provider": server}
            answer = {
                "status": real.status,
                "response_headers": [("content-type", real.content_type)],
            }
            program.http(f"http://127.0.0.1:9{real.path}", real.response, **sent, **answer)
        known = (rules for sign, rules in REAL_FAULTS.items() if sign in f"{server}/{name}")
        assert await program.rules() == next(known, ["failed"] * (real.status >= 400)), name


async def test_a_tool_that_failed_at_the_provider_unless_it_then_worked(program):
    failed = {"type": "mcp_call", "name": "pay", "arguments": "{}", "error": "card declined"}
    request = {"method": "POST", "body": b'{"model": "m"}', "url": "http://127.0.0.1:9/responses"}

    program.http(**request, response={"status": "completed", "output": [failed]})
    [finding] = await program.findings()
    assert finding.rule == "provider-tool-failed" and "card declined" in finding.explanation

    program.begin()
    retried = [failed, failed | {"error": None}]
    program.http(**request, response={"status": "completed", "output": retried})
    assert await program.findings() == []
