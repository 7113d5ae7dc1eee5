import asyncio
import json

import pytest

from tests.support.settings import write_settings
from tests.support.sockets import SocketModel, dial, socket_server, text_of, turn


@pytest.fixture(autouse=True)
async def model(home, upstream):
    model = SocketModel()
    async with socket_server(model) as url:
        write_settings(home, f'[providers.local]\nbase_url = "{url}/v1"')
        yield model


@pytest.fixture
async def socket(gateway):
    async with dial(f"{gateway}/v1/responses") as socket:
        yield socket


async def test_an_edited_turn_goes_out_edited_and_the_next_as_the_program_knows_it(
    user, socket, model
):
    await user.holds_back("request", "kind:model")
    asking = asyncio.create_task(turn(socket, "one"))
    hold = await user.next_hold()
    hold.write(next(field for field in hold.fields() if field.label == "user"), "uno")
    hold.release()
    first = await asking
    asking = asyncio.create_task(turn(socket, "two", previous_response_id=first["response"]["id"]))
    (await user.next_hold()).release()

    assert text_of(await asking) == "3 items"
    edited, following = map(json.loads, model.messages)
    assert edited == {"type": "response.create", "model": "smol", "input": "uno"}
    assert following["input"][0]["content"] == "one"


async def test_a_turn_answered_by_hand_can_be_continued(user, socket, model):
    await user.holds_back("request", "kind:model")
    asking = asyncio.create_task(turn(socket, "one", stream_id="a"))
    hold = await user.next_hold()
    hold.answer("by hand")
    hold.release()
    first = await asking
    asking = asyncio.create_task(turn(socket, "two", previous_response_id=first["response"]["id"]))
    (await user.next_hold()).release()

    assert (text_of(first), first["stream_id"]) == ("by hand", "a")
    assert text_of(await asking) == "3 items"
    assert "by hand" in model.messages[0]


async def test_a_turn_can_be_made_to_fail(user, socket, model):
    await user.holds_back("request", "kind:model")
    asking = asyncio.create_task(turn(socket, "one"))
    (await user.next_hold()).fail("429")

    assert ((await asking)["status"], model.messages) == (429, [])
