import json
from urllib.parse import urlencode

import pytest

from mellow.capture.context import Context
from mellow.capture.events.types import Explained, Streamed
from mellow.ingest.server.keys import KeyRing
from tests.support.shop import Shop, bearer, payloads, read_until
from tests.support.waiting import eventually, logged
from tests.support.wire import ask, connection


@pytest.fixture
def key(home):
    return bearer(home, "read")


async def steps(core, *summaries, trace_id=None):
    for summary in summaries:
        step = await core.capture.step(Context("cli", trace_id), "tool", summary, "given")
        await core.recorder.settled(step.finish("ok", "").record)
    return step.record


async def get(gateway, key, path, **query):
    answer = await ask(gateway, "GET", f"{path}?{urlencode(query)}", key)
    return json.loads(answer.body) if answer.status == 200 else (answer.status, answer.message)


async def test_activity_is_filtered_and_paged_from_the_newest(server, gateway, key):
    await steps(server, *"abcde")
    pages, before = [], ""
    while before is not None:
        page = await get(gateway, key, "/v1/activity", filter="kind:tool", limit=2, before=before)
        pages.append("".join(record["summary"] for record in page["records"]))
        before = page["next"]
        await steps(server, "newer")
    assert pages == ["de", "bc", "a"]
    assert page["records"] == [(await server.log.find("1")).as_json()]


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ({"filter": "knd:tool"}, "kind"),
        ({"limit": 1001}, "1000"),
        ({"limit": "many"}, "integer"),
        ({"fliter": "x"}, "Did you mean filter?"),
        ({"before": "f00"}, "no record"),
    ],
)
async def test_a_bad_query_is_400_with_its_cause(gateway, key, query, problem):
    status, message = await get(gateway, key, "/v1/activity", **query)
    assert (status, problem in message) == (400, True), message


async def test_a_trace_is_found_by_its_id_its_start_or_a_record(server, gateway, key):
    first, second = "1234567890" + "a" * 22, "1234567890" + "b" * 22
    record = await steps(server, "a", "b", trace_id=first)
    await steps(server, "c", trace_id=second)
    running = await server.capture.step(Context("cli", first), "tool", "d")
    for reference in (first, first[:12].upper(), record.id, "1"):
        trace = await get(gateway, key, f"/v1/traces/{reference}")
        assert trace["traceId"] == first
        assert [one["outcome"] for one in trace["records"]] == ["ok", "ok", None]
    running.finish("ok", "")
    assert (await get(gateway, key, "/v1/traces/1234567890"))[0] == 400
    for unknown in ("f" * 32, "********", (await steps(server, "alone")).id):
        assert (await get(gateway, key, f"/v1/traces/{unknown}"))[0] == 404


async def test_a_reading_is_recorded_without_a_copy_of_what_was_read(server, gateway, key):
    record = await steps(server, "a")
    assert (await get(gateway, key, f"/v1/activity/{record.id}"))["request"]["body"] == "given"
    reading = (await logged(server, 2))[1]
    assert (reading.record.kind, reading.content.response.body) == ("api", b"")


async def test_the_live_log_has_every_process_and_costs_nothing_unheard(
    home, upstream, server, gateway, core, key
):
    def is_anything_sent():
        kinds = (Streamed, Explained)
        return any(one.bus.wants(kind) for one in (server, core) for kind in kinds)

    assert not is_anything_sent()
    async with connection(gateway) as client:
        client.send("GET", "/v1/events", key)
        await client.head()
        await eventually(lambda: core.bus.wants(Explained) and server.bus.wants(Explained))
        await Shop(home, upstream).says("Hi").run(core)
        events = await read_until(client, "Stock? → Hi")
        server.capture.notice("From the server")
        events += await read_until(client, "From the server")
    assert [one["kind"] for one in payloads(events, "started")][-2:] == ["run", "model"]
    assert "run" in [one["kind"] for one in payloads(events, "recorded")]
    assert "prompt=Stock?" in payloads(events, "debug")[0]["text"]
    await eventually(lambda: not is_anything_sent())
    await eventually(lambda: len(list(home.run_folder().glob("*.sock"))) == 2)


async def test_revoking_a_key_ends_its_live_log(home, server, gateway, key):
    async with connection(gateway) as client:
        client.send("GET", "/v1/events", key)
        await client.head()
        KeyRing(home).revoke("key0")
        server.capture.notice("Private")
        rest = b""
        while chunk := await client.chunk():
            rest += chunk
    assert b"Private" not in rest
