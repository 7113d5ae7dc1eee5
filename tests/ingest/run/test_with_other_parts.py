"""A run beside the gateway and Mellow's own runtime."""

from contextlib import asynccontextmanager

import httpx
import pytest

from mellow.analysis.findings.diagnosis import diagnose
from mellow.analysis.traces.tree import load_trace
from mellow.base.errors import UsageError
from mellow.capture.context import RUN_VARIABLE
from mellow.capture.masking.commands import masked_command
from mellow.capture.providers.provider import Provider
from mellow.core import open_core
from mellow.ingest.run.live import provider_of
from mellow.ingest.run.offline.loading import load_recording
from mellow.replay.fork.point import find_step
from tests.support.forking import forked, steps_of
from tests.support.logs import made_up
from tests.support.proxying import running
from tests.support.scripted_agent import ScriptedAgent, Use
from tests.support.settings import write_settings
from tests.support.waiting import logged
from tests.support.wire import CHAT, chat_body


@pytest.mark.parametrize("route", ["", "/p/local"])
async def test_a_gateway_trace_answers_calls_to_the_gateway(server, gateway, upstream, route):
    async with httpx.AsyncClient(trust_env=False) as client:
        await client.post(gateway + route + CHAT, content=chat_body())
    [(record, _)] = await logged(server, 1)
    recording, calls = await load_recording(server.home, "last", None), len(upstream.calls)
    async with running(server, recording) as run:
        answered = await run.client.post(gateway + route + CHAT, content=chat_body())
        refused = await run.client.get(f"{upstream.url}/stock")

    assert (answered.status_code, len(upstream.calls)) == (record.status, calls)
    assert "only what went through the gateway" in refused.text
    assert (await run.entries())[0].record.replay_of == record.id


@pytest.fixture
def asking(core, upstream, monkeypatch):
    """An agent in another core, as in a program under a run."""
    provider = f'[providers.local]\napi = "openai"\nbase_url = "{upstream.url}"'
    write_settings(core.home, f"{provider}\n[prices.smol]\ninput = 1\noutput = 1")

    @asynccontextmanager
    async def under_a_run(recording=None):
        async with running(core, recording) as run:
            with monkeypatch.context() as inside:
                inside.setenv(RUN_VARIABLE, f"00-{run.trace_id}-{'a' * 16}-01")
                inside.setenv("MELLOW_AUTHORITY", str(run.endpoint.authority_file))
                async with open_core(core.home) as inner:
                    inside.setattr(inner.sender, "client_for", lambda *_: _through(run))
                    yield ScriptedAgent(inner, upstream, "openai"), run

    return under_a_run


def _through(run):
    """What the shim does to Mellow's own client."""

    async def keep_headers(response):
        response.extensions["headers_as_sent"] = response.headers.multi_items()

    run.client.event_hooks = {"response": [keep_headers]}
    return run.client


async def test_the_runtime_under_a_run_is_recorded_once_and_replays_for_free(
    core, asking, upstream
):
    async with asking() as (agent, run):
        await agent.says("", Use()).says("42").thread().ask("Stock?")
    async with asking(await load_recording(core.home, run.trace_id, None)) as (agent, again):
        assert (await agent.thread().ask("Stock?")).text == "42"
        assert (await agent.thread().ask("Other?")).outcome == "failed"

    first, replayed = [[e.record for e in await one.entries()] for one in (run, again)]
    assert [(one.kind, one.source) for one in first] == [
        (kind, "sandbox") for kind in ("model", "http", "model")
    ]
    assert [one.replay_of for one in replayed[:3]] == [one.id for one in first]
    assert [one.cost for one in replayed] == [0, None, 0, 0]
    assert [call.header("x-mellow-recorded") or None for call in upstream.calls] == [None] * 3
    findings = await diagnose(core.log, await load_trace(core.log, again.trace_id))
    assert [finding.rule for finding in findings] == ["replay-mismatch"]


async def test_one_of_a_programs_runs_can_be_forked(core, asking):
    async with asking() as (agent, run):
        await agent.says("One").thread().ask("First?")
        await agent.says("Two").thread().ask("Second?")
    with pytest.raises(UsageError, match="holds 2 runs"):
        await find_step(core.log, run.trace_id)
    agent.says("Again")
    assert (await forked(core, (await steps_of(core, run.trace_id))["model"][1])).text == "Again"
    assert [message.text for message in agent.history] == ["Second?"]


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("http://localhost:9/v1/chat/completions", "chat"),
        ("http://127.0.0.1:9/v1/messages", "claude"),
        ("https://shared.example/team/v1/chat/completions", "team"),
        ("https://shared.example/other/v1/chat/completions", None),
    ],
)
def test_a_call_is_named_for_the_provider_at_its_address(url, name):
    providers = [
        Provider("chat", "openai", "http://127.0.0.1:9/v1"),
        Provider("claude", "anthropic", "http://127.0.0.1:9"),
        Provider("team", "openai", "https://shared.example/team/v1"),
    ]
    assert provider_of(made_up(kind="model", url=url), providers) == name
    assert provider_of(made_up(kind="http", url=url), providers) is None


async def test_a_plain_curl_password_is_masked_in_the_command(core):
    for words in (["-u", "bob:plain word"], ["-subob:plain"], ["--proxy-user", "bob:plain"]):
        assert "plain" not in masked_command(
            ["curl", *words, "http://h"], core.capture.caught_up_masker()
        )
    for script in ("curl -u bob:plain http://h", "curl --user 'bob:so plain'; ls"):
        assert "plain" not in masked_command(["sh", "-c", script], core.capture.caught_up_masker())
    harmless = ["docker", "run", "-u", "1:1", "curl", "-u", "$ME:$PASS", "http://h:80"]
    assert "masked" not in masked_command(harmless, core.capture.caught_up_masker())
