"""Canaries go through the real capture code, and must be in no event, record or file."""

import json

import pytest

from mellow.capture.context import Context
from mellow.capture.events.types import Streamed
from mellow.capture.exchange import Request
from mellow.capture.masking.masker import TOKEN
from tests.support.leaks import assert_nowhere, everything_in
from tests.support.traffic import CHAT_URL, JSON, record_chat, record_http
from tests.support.upstream import DONE, SSE, delta, event
from tests.support.waiting import logged
from tests.support.wire import chat_body

CANARY = "CANARY123456"
SHAPED = "sk-CANARY123456abcdefgh"
KEYED = [("X-Api-Key", CANARY)]


async def streaming(core, url=CHAT_URL, headers=KEYED, content_type=SSE["Content-Type"]):
    request = Request("POST", url, headers, chat_body())
    exchange = await core.capture.exchange(Context("gateway"), request, provider="local")
    exchange.respond(200, [("Content-Type", content_type)])
    return exchange


async def test_the_search_for_leaks_sees_compressed_content(core):
    await record_http(core, response=b"plain words " * 99 + b"needle" * 99)
    await logged(core)
    assert b"needle" * 99 in everything_in(core.home)


@pytest.mark.parametrize("padding", [0, 150, 990, 3990, 15_990])
async def test_a_key_in_the_url_is_masked_in_an_error_of_any_length(core, padding):
    echo = f"{'x ' * (padding // 2)}bad {CANARY}"
    url = f"http://127.0.0.1:9/x?key={CANARY}"
    for body in (echo, json.dumps({"error": {"message": echo}})):
        echoed = [("X-Echo", CANARY)]
        await record_http(core, url, headers=echoed, status=400, response=body.encode())
    await assert_nowhere(core, "CANA", 2)


async def test_a_secret_is_masked_before_the_place_that_names_it(core):
    body = json.dumps({"password": CANARY}).encode()
    await record_http(core, f"http://127.0.0.1:9/{CANARY}", headers=[("X-A", CANARY)], body=body)
    issued = b'{"access_token":"CANARY654321"}'
    await record_http(core, response_headers=[("X-B", "CANARY654321")], response=issued)
    await assert_nowhere(core, "CANARY", 2)


async def test_a_long_secret_beside_the_messages_is_masked(core):
    await record_chat(core, body=json.dumps({"model": "m", "api_key": "CANARY." * 60}).encode())
    await assert_nowhere(core, "CANARY")


async def test_a_secret_outlasts_any_number_of_rotating_cookies(core):
    exchange = await streaming(core)
    for index in range(2500):
        core.capture.caught_up_masker().headers([("Set-Cookie", f"sid=Qx7Zk{index}Jw3Vb9; Path=/")])
    exchange.feed(delta("stop", content=CANARY))
    exchange.finish()
    await assert_nowhere(core, CANARY)


async def test_a_credential_that_equals_the_host_does_not_fail_the_call(core):
    entry = await record_http(core, headers=[("X-Api-Key", "127.0.0.1:9")])
    assert (entry.record.outcome, entry.record.locality) == ("ok", "local")


def arguments(text):
    return delta(tool_calls=[{"index": 0, "function": {"name": "f", "arguments": text}}])


def two_choices(text):
    choices = [{"delta": {"content": said}, "index": n} for n, said in enumerate(("-", text))]
    return b"".join(event({"choices": [choice]}) for choice in choices)


STREAMS = {
    "text": (CHAT_URL, f"a {SHAPED} b", lambda text: delta(content=text)),
    "reasoning": (CHAT_URL, f"a {CANARY} b", lambda text: delta(reasoning=text)),
    "arguments": (CHAT_URL, '{"password": "CANARY7x9Qz3k2Wj"}', arguments),
    "second choice": (CHAT_URL, f"a {CANARY} b", two_choices),
    "unknown field": (CHAT_URL, SHAPED, lambda text: delta(audio={"transcript": text})),
    "unknown dialect": ("http://127.0.0.1:9/v9/x", SHAPED, lambda text: event({"delta": text})),
}


@pytest.mark.parametrize("name", STREAMS)
async def test_a_secret_split_at_any_offset_is_masked(core, name):
    url, text, frame = STREAMS[name]
    splits = [(text[:at], text[at:]) for at in range(len(text))] + [tuple(text)]
    for parts in splits:
        exchange = await streaming(core, url)
        exchange.feed(b"".join(map(frame, parts)) + DONE)
        body = exchange.finish().content.response.body.decode()
        assert len(TOKEN.findall(body)) == 1
        events = [json.loads(line[6:]) for line in body.split("\n\n")[:-2]]
        assert not set("CNRY") & set(json.dumps(events))
    await assert_nowhere(core, "CANARY", len(splits))


async def test_a_secret_split_in_unread_reasoning_beside_a_clean_answer_is_masked(core):
    exchange = await streaming(core)
    for text in ("CA", "NARY", "123456"):
        exchange.feed(delta(reasoning_details=[{"type": "reasoning.text", "text": text}]))
    exchange.feed(delta("stop", content="Hello") + DONE)
    exchange.finish()
    await assert_nowhere(core, "NARY")


async def test_a_stream_sent_as_a_json_array_is_masked(core):
    exchange = await streaming(core, "http://127.0.0.1:9/m:stream", content_type="application/json")
    exchange.feed(json.dumps([{"text": "CANARY"}, {"text": "123456"}], indent=2).encode())
    exchange.finish()
    await assert_nowhere(core, "CANARY")


async def test_most_of_a_secret_is_masked_when_the_stream_breaks(core):
    exchange = await streaming(core)
    exchange.feed(delta(content="it is CANA") + delta(content="RY1234"))
    exchange.finish("broken", "gone")
    await assert_nowhere(core, "CANA")


async def test_live_text_is_masked(core):
    with core.bus.subscribe(Streamed) as live:
        exchange, batches, shown = await streaming(core), live.batches(), []
        for part in ("it is CANA", "RY1234", "56 yes "):
            exchange.feed(delta(content=part))
            shown += [one.text for one in (await anext(batches)).events]
    exchange.finish()
    assert [TOKEN.sub("*", text) for text in shown] == ["it is ", "it is ", "it is * yes "]


async def test_a_summary_of_tool_arguments_is_masked(core):
    given = r'{"\u0070assword": "CANARY7x9Qz3k2Wj", "note": "\u0073k-CANARY123456abcdefgh"}'
    call = {"id": "a", "function": {"name": "login", "arguments": given}}
    response = json.dumps({"choices": [{"message": {"tool_calls": [call]}}]}).encode()
    await record_chat(core, response=response, response_headers=JSON)
    [entry] = await assert_nowhere(core, "CANARY")
    assert TOKEN.sub("*", entry.record.summary) == 'smol → login(password="*", note="*")'


async def test_a_step_is_masked_and_finishes_once(core):
    step = await core.capture.step(Context("sandbox"), "tool", f"f({SHAPED})", SHAPED)
    assert step.finish("failed", f"bad {SHAPED}") is step.finish("ok", "")
    assert len(await assert_nowhere(core, "CANARY")) == 1
