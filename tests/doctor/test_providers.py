"""Reach, auth, models, what is loaded, and the probe."""

import asyncio
import socket

import pytest

from mellow.capture.providers.provider import Provider as Candidate
from mellow.doctor.runner import CheckRunner
from tests.support import streams
from tests.support import upstream as scripted
from tests.support.doctor import examine, write_agent
from tests.support.settings import write_settings
from tests.support.upstream import DONE, Upstream, delta
from tests.support.waiting import eventually

KEY = "sk-Zq81LmXw02PdRt55Kc"
LISTED = {"data": [{"id": "smol"}]}


class Provider(Upstream):
    """Unlike an Upstream, it leaves model lists to `answer` too."""

    async def _serve(self, reader, writer):
        self._connections.add(asyncio.current_task())
        try:
            while True:
                self.calls.append(call := await scripted._read_call(reader, writer))
                await self.answer(call)
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            writer.close()


@pytest.fixture
async def keyed(home, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)
    async with Provider() as provider:
        table = f'[providers.local]\nbase_url = "{provider.url}/v1"\napi_key_env = "SHOP_KEY"'
        write_settings(home, table)
        yield provider


def wanting(key):
    def answer(call):
        if call.header("authorization") == f"Bearer {key}":
            return call.reply(LISTED)
        return call.reply({"error": f"Bad key: {call.header('authorization')}"}, 401)

    return answer


async def test_a_key_is_proven_only_by_a_route_that_refuses_a_call_without_it(home, keyed):
    keyed.answer = wanting(KEY)
    assert (await examine(home))["Provider local", "auth"].state == "ok"

    keyed.answer = lambda call: call.reply(LISTED)
    found = await examine(home)
    states = {"reach": "ok", "auth": "not tried", "models": "ok", "loaded": "not tried"}
    assert found.states("Provider local") == states
    assert {call.method for call in keyed.calls} == {"GET"}


async def test_a_refused_key_fails_auth_alone_and_is_not_shown(home, keyed):
    keyed.answer = wanting("another")

    found = await examine(home)

    states = {"reach": "ok", "auth": "failed", "models": "not tried", "loaded": "not tried"}
    assert found.states("Provider local") == states
    assert "Bad key" in found["Provider local", "auth"].quoted
    assert KEY not in repr(found)


async def test_a_missing_key_is_named_and_the_provider_is_still_reached(home, keyed, monkeypatch):
    keyed.answer = wanting(KEY)
    monkeypatch.delenv("SHOP_KEY")

    found = await examine(home)

    assert found["Provider local", "reach"].state == "ok"
    assert found["Provider local", "auth"].next_step.startswith("Export SHOP_KEY")


async def test_a_wrong_address_is_told_from_a_server_that_is_down(home, keyed):
    keyed.answer = lambda call: call.reply(b"<html>", 404)
    assert (await examine(home))["Provider local", "models"].state == "failed"

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        write_settings(home, f'[providers.local]\nbase_url = "{url}"')
        states = (await examine(home)).states("Provider local")
    assert list(states.values()) == ["failed", "not tried", "not tried", "not tried"]


async def test_discovery_shows_only_the_places_where_it_finds_a_server(home, keyed, monkeypatch):
    keyed.answer = lambda call: call.reply(LISTED if call.target.startswith("/here") else {})
    places = [Candidate(name, "openai", f"{keyed.url}/{name}") for name in ("here", "there")]
    monkeypatch.setattr("mellow.capture.providers.catalogue.local_candidates", lambda _: places)
    home.settings_file.write_text("[server]\nport = 0")

    titles = {title for title, _ in await examine(home) if title.startswith("Provider")}

    assert titles == {"Provider here"}


async def test_other_stages_end_while_a_provider_hangs_and_then_it_runs_out_of_time(
    home, keyed, monkeypatch
):
    keyed.answer = lambda call: call.closed_by_caller()
    monkeypatch.setattr("mellow.capture.providers.listing._LOCAL_SECONDS", 600)
    examination = CheckRunner(home)
    running = asyncio.create_task(examination.run())

    def waiting():
        return [section.title for section in examination.sections() if not section.is_done]

    await eventually(lambda: waiting() == ["Provider local"])
    running.cancel()
    await asyncio.wait([running])

    monkeypatch.setattr("mellow.doctor.runner._JOB_SECONDS", 0.01)
    assert (await examine(home))["Provider local", "time"].state == "failed"


@pytest.mark.parametrize(
    ("path", "reply", "state", "said"),
    [
        (
            "/api/ps",
            {
                "models": [
                    {"name": "big", "size": 2**33, "size_vram": 2**32, "context_length": 4096}
                ]
            },
            "warning",
            "big: 8.0 GB of memory, 50% on the GPU, context 4,096.",
        ),
        ("/api/ps", {"models": []}, "ok", "Nothing, so"),
        (
            "/v1/models",
            {
                "data": [
                    {"id": "smol", "owned_by": "llamacpp", "meta": {"n_ctx": 512, "size": 2**20}}
                ]
            },
            "ok",
            "smol: 1.0 MB of weights, context 512.",
        ),
        (
            "/api/v0/models",
            {"data": [{"id": "a", "state": "not-loaded"}, {"id": "b", "state": "loaded"}]},
            "ok",
            "b: loaded.",
        ),
    ],
    ids=["ollama", "ollama idle", "llama.cpp", "LM Studio"],
)
async def test_what_is_loaded_is_shown_where_the_server_tells(
    home, keyed, path, reply, state, said
):
    replies = {"/v1/models": LISTED, path: reply}
    keyed.answer = lambda call: call.reply(replies.get(call.target, {"error": "No such route"}))

    loaded = (await examine(home))["Provider local", "loaded"]

    assert (loaded.state, loaded.detail[: len(said)]) == (state, said)


def model(*, calls_tools=True, ends_streams=True):
    def answer(call):
        if call.method == "GET":
            return call.reply({}, 404)
        request = call.json
        if not request["stream"]:
            return call.reply({"choices": [{"message": {"content": "ready"}}]})
        if not ends_streams:
            return call.stream(delta(content="1"))
        if request["messages"][-1]["role"] == "tool":
            return call.say("We have ", request["messages"][-1]["content"])
        if "tools" in request and calls_tools:
            asked = streams.call_delta('{"sku":"AB-100"}', "get_stock", id="a", index=0)
            return call.stream(asked, delta("tool_calls"), DONE)
        return call.say("1", "2")

    return answer


async def test_the_probe_sends_four_small_requests_to_the_model_that_it_names(home, upstream):
    upstream.models, upstream.answer = ["nomic-embed", "tiny"], model()

    found = await examine(home, probe=True)

    assert set(found.states("Probe").values()) == {"ok"}
    assert "local/tiny" in found["Probe", "model"].detail
    sent = [call.json for call in upstream.calls if call.method == "POST"]
    assert [(one["model"], one["max_tokens"]) for one in sent] == [("tiny", 200)] * 4
    assert not home.log_file.exists()


@pytest.mark.parametrize(
    ("fault", "states"),
    [
        ({"calls_tools": False}, ["ok", "ok", "warning"]),
        ({"ends_streams": False}, ["ok", "failed", "not tried"]),
    ],
)
async def test_the_probe_tells_which_stage_is_at_fault(home, upstream, fault, states):
    upstream.answer = model(**fault)

    found = await examine(home, probe=True, model="local/chosen")

    assert list(found.states("Probe").values())[1:] == states
    assert upstream.calls[-1].method == "GET" or upstream.calls[-1].json["model"] == "chosen"


async def test_a_hosted_model_that_the_user_has_not_named_is_never_paid_for(home, monkeypatch):
    async with Upstream(["dear", "smol"]) as proxy:
        proxy.answer = model()
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        write_settings(home, '[providers.local]\nbase_url = "http://models.example/v1"')

        assert (await examine(home, probe=True))["Probe", "model"].state == "failed"
        assert all(call.method == "GET" for call in proxy.calls)

        write_agent(home, "")
        assert "local/smol" in (await examine(home, probe=True))["Probe", "model"].detail
