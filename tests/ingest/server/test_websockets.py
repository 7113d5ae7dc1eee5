import json

import pytest
from websockets.exceptions import InvalidStatus

from mellow.ingest.server.service import serving
from tests.support.proxying import running
from tests.support.settings import write_settings
from tests.support.sockets import SocketModel, dial, socket_server, text_of, turn
from tests.support.upstream import Upstream, event
from tests.support.waiting import logged


@pytest.fixture
async def model(home, upstream):
    model = SocketModel()
    async with socket_server(model) as url:
        write_settings(home, f'[providers.local]\nbase_url = "{url}/v1"')
        yield model


async def two_turns(url, run=None):
    async with dial(f"{url}/v1/responses", run) as socket:
        last = await turn(socket, [], generate=False)
        for text in "one", "two":
            last = await turn(socket, text, previous_response_id=last["response"]["id"])
    return text_of(last)


async def test_the_turns_of_a_socket_make_one_trace(model, server, gateway):
    assert await two_turns(gateway) == "3 items"

    _, *turns = [entry.record for entry in await logged(server, 4)]
    assert [(one.kind, one.provider) for one in turns] == [
        ("http", "local"),
        ("model", "local"),
        ("model", "local"),
    ]
    assert len({one.trace_id for one in turns} - {None}) == 1


async def test_a_runs_turns_through_the_gateway_are_recorded_once(model, gateway, core):
    async with running(core) as run:
        assert await two_turns(gateway, run) == "3 items"

    calls = [record for record, _ in await logged(core, 4) if record.kind == "model"]
    assert [(one.source, one.provider) for one in calls] == [("run", "local")] * 2
    assert len(model.handshakes) == 1
    assert not any(name.startswith("x-mellow") for name in model.handshakes[0].headers)


async def test_a_turn_is_routed_by_its_model_even_to_a_provider_without_sockets(home, upstream):
    async def answer(call):
        if call.method == "GET":
            await call.reply(b"", 404)
        else:
            await call.stream(*map(event, scripted.events(call.json, call.json["input"])))

    scripted = SocketModel()
    upstream.answer = answer
    async with Upstream(["big"]) as other:
        write_settings(
            home,
            f'[providers.local]\nbase_url = "{upstream.url}/v1"\n'
            f'[providers.other]\nbase_url = "{other.url}/v1"',
        )
        async with serving(home) as server:
            assert await two_turns(server.bridge.me.url) == "3 items"

    assert [(call.method, call.target) for call in upstream.calls] == [
        ("GET", "/v1/responses"),
        ("POST", "/v1/responses"),
        ("POST", "/v1/responses"),
    ]
    assert json.loads(upstream.calls[-1].body).keys() == {"model", "input", "stream"}


async def test_a_web_page_cannot_open_a_socket(model, gateway):
    with pytest.raises(InvalidStatus, match="403"):
        await dial(f"{gateway}/v1/responses", origin="https://page.invalid")

    assert model.handshakes == []
