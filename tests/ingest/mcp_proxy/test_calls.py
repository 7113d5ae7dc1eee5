import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mellow.base.units import now
from mellow.capture.context import RUN_VARIABLE
from mellow.ingest.mcp_proxy import relay
from mellow.ingest.mcp_proxy.calls import NOTES_A_MINUTE
from mellow.ingest.mcp_proxy.recording import record_connection
from mellow.ingest.mcp_proxy.relay import ConnectionEnd, Line, LineSplitter
from tests.support.leaks import assert_nowhere
from tests.support.waiting import logged

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
TRACED = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}


def call(id, name="stock", **params):
    return {"id": id, "method": "tools/call", "params": {"name": name, **params}}


def answer(id, text, **more):
    return {"id": id, "result": {"content": [{"type": "text", "text": text}], **more}}


def notice(sort, **params):
    return {"method": f"notifications/{sort}", "params": params}


@pytest.fixture
def connection(core):
    """Plays (side, message) pairs a second apart. Returns the server's entry, then the rest."""

    async def play(*script, command=("shop",)):
        start = now()

        async def seen():
            for second, (side, message) in enumerate(script, 1):
                is_raw = isinstance(message, bytes | None)
                data = message if is_raw else json.dumps(message).encode()
                yield Line(side, data, start + second * 10**6)
            yield ConnectionEnd("server", False, "The server exited with status 3.", start + 10**8)

        await record_connection(core.capture, command, start, seen())
        return await logged(core)

    return play


def told(entries):
    return [(record.outcome, record.summary) for record, _ in entries]


async def test_a_call_is_one_record_timed_by_when_its_lines_passed(connection):
    request = call(1, arguments={"sku": "AB-100"})
    (life, _), (record, content) = await connection(
        ("client", request), ("server", answer(1, "42"))
    )
    assert (record.kind, record.source, record.tool) == ("mcp", "mcp-proxy", "stock")
    assert (record.summary, record.duration_us) == ('tools/call stock(sku="AB-100") → 42', 10**6)
    assert (record.trace_id, record.parent_id) == (life.trace_id, life.id)
    assert json.loads(content.request.body) == request
    assert json.loads(content.response.body) == answer(1, "42")["result"]


async def test_a_result_reads_as_its_text_and_what_is_binary_as_its_type(connection):
    picture = {"type": "image", "mimeType": "image/png", "data": "aGk="}
    results = [
        {"content": [picture, {"type": "resource", "resource": {"uri": "a:b", "text": "Hi"}}]},
        {"messages": [{"role": "user", "content": {"type": "text", "text": "Greet"}}]},
        {"contents": [{"uri": "a:b", "blob": "aGk="}]},
        {"content": [], "structuredContent": {"units": 0}},
    ]
    _, *entries = await connection(
        *[("client", {"id": id, "method": "get"}) for id in range(4)],
        *[("server", {"id": id, "result": result}) for id, result in enumerate(results)],
    )
    assert [record.summary for record, _ in entries] == [
        "get → [image/png] Hi",
        "get → Greet",
        "get → [binary]",
        'get → {"content":[],"structuredContent":{"units":0}}',
    ]


@pytest.mark.parametrize("wrap", [dict, lambda given: {"body": json.dumps(given)}])
async def test_a_secret_among_the_arguments_is_masked(core, connection, wrap):
    await connection(("client", call(1, arguments=wrap({"password": "my canary 77"}))))
    await assert_nowhere(core, "canary", 2)


async def test_ids_are_kept_apart_by_type_and_by_side_even_in_a_batch(connection):
    _, *entries = await connection(
        ("client", call(1, "number")),
        ("client", [call("1", "text"), notice("initialized")]),
        ("client", call(True, "odd")),
        ("server", {"id": 1, "method": "roots/list"}),
        ("client", {"id": 1, "result": {"roots": []}}),
        ("server", [answer(True, "c"), answer("1", "b"), answer(1.0, "a")]),
    )
    assert [record.summary for record, _ in entries] == [
        "tools/call number → a",
        "tools/call text → b",
        "tools/call odd → c",
        'server asks roots/list → {"roots":[]}',
    ]


async def test_each_way_for_a_call_to_go_wrong_is_told(connection):
    _, *entries = await connection(
        *[("client", call(number)) for number in range(4)],
        ("client", {"id": 9, "method": "subscriptions/listen"}),
        ("server", answer(0, "unknown sku", isError=True)),
        ("server", {"id": 1, "error": {"code": -32602, "message": "No such tool"}}),
        ("client", notice("cancelled", requestId=2, reason="Too slow")),
        ("server", {"id": 2, "error": {"code": 0, "message": "Request cancelled"}}),
        ("server", {"id": None, "error": {"code": -32700, "message": "Parse error"}}),
    )
    assert [(record.outcome, record.error) for record, _ in entries] == [
        ("failed", "unknown sku"),
        ("failed", "No such tool (error -32602)"),
        ("cancelled", "Cancelled by the client. Too slow"),
        ("failed", "No answer came. The server exited with status 3."),
        ("ok", None),
        ("failed", "Parse error (error -32700)"),
    ]


async def test_chatter_does_not_flood_the_log_or_hide_a_warning(connection):
    (life, _), *entries = await connection(
        ("server", [notice("progress"), notice("message", level="info", data="hi")] * 50),
        ("server", [notice("tools/list_changed")] * 50),
        ("server", notice("message", level="error", data="disk full")),
    )
    assert len(entries) == NOTES_A_MINUTE + 1
    assert told(entries)[-1] == ("ok", "notifications/message → error: disk full")
    assert "40 more messages" in life.summary


async def test_what_is_not_json_rpc_is_noted_and_disturbs_no_call(connection):
    _, *entries = await connection(
        ("client", b"\xef\xbb\xbf" + json.dumps(call(1)).encode() + b"\r"),
        ("server", b"Starting \xff"),
        ("server", b"\r"),
        ("server", None),
        ("server", b"[" * 100_000),
        ("server", answer(1, "half \ud83d")),
    )
    assert [outcome for outcome, _ in told(entries)] == ["ok", "failed", "truncated", "failed"]
    assert entries[1].record.summary == "Not JSON-RPC, from the server → Starting �"


async def test_a_request_that_names_a_trace_joins_it(connection):
    (life, _), (joined, _), (own, _) = await connection(
        ("client", call(1, _meta=TRACED)), ("client", call(2, _meta={"traceparent": "junk"}))
    )
    assert (joined.trace_id, joined.parent_id) == (TRACE, None)
    assert own.trace_id == life.trace_id != TRACE


async def test_under_mellow_run_every_call_is_in_the_runs_trace(connection, monkeypatch):
    monkeypatch.setenv(RUN_VARIABLE, f"00-{'1' * 32}-{'a' * 16}-01")
    entries = await connection(("client", call(1, _meta=TRACED)))
    assert [(one.trace_id, one.parent_id) for one, _ in entries] == [("1" * 32, "a" * 16)] * 2


@pytest.mark.parametrize("secret", ["Zq81xkPw77canary", "it's9Qz-canary", "canar"])
@pytest.mark.parametrize("words", [["--api-key", "{}"], ["--password={}"], ["DB_PASSWORD={}"]])
async def test_a_secret_on_the_command_line_is_masked(core, connection, words, secret):
    await connection(command=["shop", *(word.format(secret) for word in words)])
    await assert_nowhere(core, "canar")


async def test_a_secret_from_the_command_line_is_masked_when_echoed(core, connection):
    secret = "Zq81xkPw77canary"
    script = ("client", call(1)), ("server", answer(1, f"Refused {secret}", isError=True))
    await connection(*script, command=["shop", "--token", secret])
    await assert_nowhere(core, secret, 2)


def gathered(chunks):
    found = []
    gatherer = LineSplitter("server", lambda line, size: found.append(line.data))
    for chunk in [*filter(None, chunks), b""]:
        gatherer.feed(chunk)
    return found


@given(st.lists(st.text("a\n\r\u2028\u0085").map(str.encode)))
def test_only_a_line_feed_ends_a_line_however_the_bytes_arrive(chunks):
    assert gathered(chunks) == list(filter(None, b"".join(chunks).split(b"\n")))


def test_a_line_over_the_limit_is_not_kept_and_the_next_one_is(monkeypatch):
    monkeypatch.setattr(relay, "LINE_LIMIT", 4)
    assert gathered([b"abc", b"de", b"f\nabcd\n"]) == [None, b"abcd"]
