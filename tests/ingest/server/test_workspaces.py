"""`gateway` is the other team's server, and `here` a second one, in a home of its own."""

import asyncio

import pytest

from mellow.base.home import Home
from mellow.ingest.server.keys import KeyRing
from mellow.ingest.server.service import serving
from mellow.runtime.events import RunStarted, ToolReturned
from mellow.runtime.workspaces import remote_agents, run_remote
from tests.support.leaks import assert_nowhere
from tests.support.settings import write_settings
from tests.support.shop import STOCK, Shop
from tests.support.upstream import Upstream
from tests.support.waiting import eventually, logged


@pytest.fixture
def shop(home, upstream):
    shop = Shop(home, upstream, f'published = true\ndescription = "Knows the stock"\n{STOCK}')
    shop.write("", "private")
    return shop


@pytest.fixture
def key(home, monkeypatch):
    monkeypatch.setenv("TEAM", key := KeyRing(home).create("partner", ["agents"]))
    return key


@pytest.fixture
async def here(gateway, key, tmp_path, monkeypatch):
    monkeypatch.setenv("MELLOW_HOME", str(tmp_path / "here"))
    point_at(own := Home.find(), gateway)
    async with serving(own) as core:
        yield core


def point_at(home, url):
    write_settings(home, f'[workspaces.team]\nurl = "{url}/"\napi_key_env = "TEAM"')


async def survey(here):
    return await remote_agents(here.settings.current(), here.sender)


async def the_problem(here):
    agents, [problem] = await survey(here)
    assert agents == []
    return problem


async def test_published_agents_are_listed_and_both_replies_recorded(shop, here, key):
    [agent], problems = await survey(here)
    assert (agent.title, agent.description, problems) == ("shop@team", "Knows the stock", [])
    root, identity, catalogue = await assert_nowhere(here, key, 3)
    assert {entry.record.kind for entry in (root, identity, catalogue)} == {"workspace"}
    assert b'"key":"partner","scopes":["agents"]' in identity.content.response.body
    assert b'"name":"private"' in catalogue.content.response.body


async def test_each_way_to_have_no_agents_says_which(home, upstream, shop, here, monkeypatch):
    shop.write("")
    assert "has 2 agents, and none is published" in await the_problem(here)
    monkeypatch.setenv("TEAM", KeyRing(home).create("reader", ["read"]))
    assert "reader lacks the scope agents" in await the_problem(here)
    KeyRing(home).revoke("reader")
    assert "refused the key in TEAM" in await the_problem(here)
    point_at(here.home, upstream.url)
    assert "does not answer as a Mellow server would" in await the_problem(here)
    async with Upstream() as gone:
        point_at(here.home, gone.url)
    assert "cannot be reached. Nothing is listening" in await the_problem(here)
    monkeypatch.delenv("TEAM")
    assert "TEAM is not set" in await the_problem(here)
    roots = [entry.record for entry in await logged(here, 6) if not entry.record.parent_id]
    assert [record.outcome for record in roots] == ["failed"] * 6


async def test_a_run_happens_there_and_its_local_trace_names_the_remote(shop, server, here):
    [agent], _ = await survey(here)
    shop.calls("a").says("42").says("Still 42")
    events = []
    result = await run_remote(here.sender, agent, "Stock?", source="cli", listener=events.append)
    assert (result.text, result.executed_tools[0].result) == ("42", {"units": 42})
    assert {RunStarted, ToolReturned} <= set(map(type, events))
    local = [entry.record for entry in await logged(here, 6)][3:]
    assert [(one.kind, one.trace_id, one.outcome) for one in local] == [
        (kind, result.trace_id, "ok") for kind in ("run", "workspace", "workspace")
    ]
    assert {event.record_id for event in events} <= {record.id for record in local}
    [remote] = [one.record for one in await logged(server, 8) if one.record.kind == "run"]
    assert local[2].summary == f"Remote trace in team → {remote.trace_id}"

    await run_remote(here.sender, agent, "Now?", source="cli", thread_id=result.thread_id)
    assert shop.upstream.calls[-1].json["messages"][0]["content"] == "Stock?"


async def test_a_refused_run_is_a_failed_result(home, shop, here):
    [agent], _ = await survey(here)
    (home.agents_folder / "shop.toml").unlink()
    result = await run_remote(here.sender, agent, "Stock?", source="cli")
    assert (result.outcome, "no agent named shop" in result.error) == ("failed", True)


async def test_cancelling_here_cancels_there(shop, server, here):
    [agent], _ = await survey(here)
    shop.turns.append(lambda call: call.closed_by_caller())
    running = asyncio.create_task(run_remote(here.sender, agent, "Stock?", source="cli"))
    await eventually(lambda: shop.upstream.calls)
    running.cancel()
    for core in (here, server):
        records = [entry.record for entry in await logged(core, 5)]
        assert [one.outcome for one in records if one.kind == "run"] == ["cancelled"]
