"""The demo's scripted model: a few fixed rules behind OpenAI's API, so no key is needed."""

import asyncio
import re
from collections.abc import Iterator
from random import Random

import orjson
from aiohttp import web

from mellow.base import jsontext
from mellow.base.jsontext import Json, mapping
from mellow.base.text import well_formed
from mellow.dialects.conversation import Conversation
from mellow.dialects.editing import random_id
from mellow.dialects.registry import REPORTED_DIALECT
from mellow.dialects.request_editing import instructions_of

MODEL = "scripted-model"
_SKU = re.compile(r"\b[A-Za-z]{2}-\d+\b")
_ABOUT = "I am a script, not a model. Ask the shop agent how many ab-100 or AB-100 are in stock."
_LOOKALIKES = {"CD-31": "CD-13"}
_SLIP_RATE = 0.2
_SEED = 1
"""With this seed the first total is wrong, and so is about one in five of the later ones."""


def _answer(conversation: Conversation, random: Random) -> Json:
    """The reply: a tool call for a SKU, the stock from a tool's result, or a fixed text."""
    if not conversation.messages:
        return {"content": _ABOUT}
    if _is_the_till(conversation):
        return _add_up_an_order(conversation, random)
    last = conversation.messages[-1]
    if last.tool_results:
        result = mapping(jsontext.parse(last.tool_results[-1].text))
        if "units" not in result:
            return {"content": "I could not look that up."}
        units = result["units"] or "no"
        return {"content": f"There are {units} units of {result.get('sku')} in stock."}
    sku = _SKU.search(last.text)
    if sku and conversation.tools:
        name = sku[0].upper() if _is_told_to_capitalise(conversation) else sku[0]
        return _call(conversation.tools[0].name, sku=name)
    return {"content": _ABOUT}


def _is_the_till(conversation: Conversation) -> bool:
    return {"get_order", "get_price"} <= {tool.name for tool in conversation.tools}


def _add_up_an_order(conversation: Conversation, random: Random) -> Json:
    """Looks up an order and then each price. Now and then it mixes up two SKUs, as a model may."""
    number = None
    results: list[Json] = []
    for message in conversation.messages:
        if message.tool_results:
            results += [mapping(jsontext.parse(result.text)) for result in message.tool_results]
        elif message.role == "user":
            number = re.search(r"\d+", message.text)
            results = []
    if number is None:
        return {"content": "I am a script, not a model. Ask me what order 7 costs."}
    if not results:
        return _call("get_order", id=number[0])
    items = results[0].get("items")
    prices = [result.get("dollars", "") for result in results[1:]]
    if not isinstance(items, list) or not all(isinstance(one, int | float) for one in prices):
        return {"content": "I could not look that up."}
    if len(prices) >= len(items):
        return {"content": f"Order {number[0]} costs ${sum(prices)}."}
    sku = str(items[len(prices)])
    if sku in _LOOKALIKES and random.random() < _SLIP_RATE:
        sku = _LOOKALIKES[sku]
    return _call("get_price", sku=sku)


def _call(tool: str, **arguments: str) -> Json:
    function = {"name": tool, "arguments": jsontext.dumps(arguments)}
    call = {"index": 0, "id": random_id("call"), "type": "function"}
    return {"tool_calls": [call | {"function": function}]}


def _is_told_to_capitalise(conversation: Conversation) -> bool:
    """The one instruction that the script follows, so that a new prompt has something to change."""
    return re.search(r"(?i)upper.?case|capital", instructions_of(conversation)) is not None


def _deltas(answer: Json) -> Iterator[Json]:
    if "content" not in answer:
        yield answer
    for word in re.findall(r"\s*\S+", well_formed(answer.get("content", ""))):
        yield {"content": word}


def scripted_model_app(pause: float) -> web.Application:
    """The scripted model's server. It waits `pause` seconds between streamed words."""
    random = Random(_SEED)

    async def chat(request: web.Request) -> web.StreamResponse:
        document = mapping(jsontext.parse(await request.read()))
        conversation = REPORTED_DIALECT.read_request(document)
        answer = _answer(conversation, random)
        # A bisection asks for the same total many times.
        wait = pause / 4 if _is_the_till(conversation) else pause
        finish: Json = {
            "index": 0,
            "finish_reason": "stop" if "content" in answer else "tool_calls",
        }
        envelope = {"id": "scripted", "model": MODEL, "created": 0, "object": "chat.completion"}
        if not document.get("stream"):
            choice = finish | {"message": {"role": "assistant", "content": None} | answer}
            return web.json_response(envelope | {"choices": [choice]})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        choices: list[Json] = [
            {"index": 0, "delta": {"role": "assistant"} | delta} for delta in _deltas(answer)
        ]
        for choice in [*choices, finish | {"delta": {}}]:
            await asyncio.sleep(wait)
            event = envelope | {"object": "chat.completion.chunk", "choices": [choice]}
            await response.write(b"data: %s\n\n" % orjson.dumps(event))
        await response.write(b"data: [DONE]\n\n")
        return response

    async def models(request: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": MODEL, "object": "model"}]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    app.router.add_get("/v1/models", models)
    return app
