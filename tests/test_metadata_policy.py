"""Under the `metadata` policy, content reaches whoever asked, and nothing that watches."""

import asyncio
import json
import logging

import pytest

from mellow.capture.events.types import Explained, Notice, Recorded, Started, Streamed
from mellow.core import open_core
from mellow.ingest.server.keys import KeyRing
from mellow.plugins import builtin_debug, registered
from mellow.runtime.agents import Agent, AgentFile
from mellow.runtime.events import TextDelta
from tests.support.leaks import everything_in
from tests.support.upstream import DONE, delta
from tests.support.waiting import eventually, logged
from tests.support.wire import CHAT, ask, chat_body, connection

LIVE = (Started, Streamed, Recorded, Notice, Explained)


def withhold(home):
    with home.settings_file.open("a") as settings:
        settings.write('\n[log]\ncontent = "metadata"\n')


@pytest.fixture
def slow_model(upstream):
    """Scripted. It stops in the middle of its answer until the test lets it go on."""
    go_on = asyncio.Event()

    async def answer(call):
        await call.begin()
        await call.send(delta(content="A PRIVATE answer "))
        await go_on.wait()
        await call.send(delta("stop"), DONE)
        await call.end()

    upstream.answer = answer
    return go_on


async def test_a_relayed_call_shows_no_content_to_a_dashboard_the_api_or_the_disk(
    home, server, gateway, slow_model
):
    withhold(home)
    key = f"X-Mellow-Key: {KeyRing(home).create('all', ['read'])}"
    async with open_core(home, "dashboard", watches=True) as dashboard, connection(gateway) as api:
        api.send("GET", "/v1/events", key)
        await api.head()
        watched = dashboard.bus.subscribe(*LIVE)
        own = server.bus.subscribe(Streamed, gets_withheld_text=True)
        body = chat_body("A PRIVATE question")
        asking = asyncio.create_task(ask(gateway, "POST", f"{CHAT}?q=PRIVATE", body=body))
        await eventually(lambda: own.has_events)
        await eventually(lambda: [one for one in dashboard.bridge.in_flight() if one.model])
        in_flight = dashboard.bridge.in_flight() + server.bridge.in_flight()
        slow_model.set()
        assert b"PRIVATE" in (await asking).body
        told = b""
        while told.count(b"smol [withheld]") < 2:
            told += await api.chunk()
        await eventually(lambda: not dashboard.bridge.in_flight())
    assert "PRIVATE" in own.take().events[0].text
    assert "PRIVATE" not in repr([in_flight, watched.take().events, told])
    assert b"PRIVATE" not in everything_in(home)


async def test_a_run_tells_its_caller_all_and_the_live_log_and_debug_lines_nothing(
    home, upstream, caplog
):
    async def answer(call):
        if len(upstream.calls) == 1:
            await call.reply({"error": {"message": "PRIVATE trouble"}}, 429, {"Retry-After": "0"})
        else:
            await call.say("A PRIVATE answer")

    withhold(home)
    upstream.answer = answer
    caplog.set_level(logging.DEBUG, "mellow.plugins")
    file = AgentFile(model="local/smol", requirements=["Be PRIVATE"], loop_budget=2)
    heard = []
    async with open_core(home) as core:
        watched = core.bus.subscribe(*LIVE)
        with registered(builtin_debug.ALL):
            result = await core.runtime.run(
                Agent(None, file), "A PRIVATE question", source="sandbox", listener=heard.append
            )
        await logged(core)
    events = watched.take().events
    assert {Started, Recorded, Notice, Explained} == set(map(type, events))
    assert "REPAIR-TRIGGERED" in caplog.text
    assert "PRIVATE" not in repr(events) + caplog.text
    assert result.text == "A PRIVATE answer"
    assert "PRIVATE" in json.dumps([one.text for one in heard if isinstance(one, TextDelta)])
