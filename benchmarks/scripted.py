"""An agent's traffic, recorded through the capture code with no network."""

from random import Random

import orjson

from benchmarks.logs import JSON
from benchmarks.prose import passage
from mellow.base.home import Home
from mellow.base.jsontext import Json
from mellow.base.records import Headers, Record, new_id, new_trace_id
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.core import Core, open_core

WARNING = "x-warning"
_MODEL_URL = "http://127.0.0.1:9/v1/chat/completions"


async def record_run(home: Home, random: Random, turns: int, kept_turns: int) -> str:
    """Each turn is a model call, a tool call and its request. One request has a warning."""
    async with open_core(home) as core:
        root = await core.capture.step(Context("run", trace := new_trace_id()), "run", "agent.py")
        history: list[Json] = [{"role": "user", "content": "Count the stock."}]
        for turn in range(turns):
            call = await ask_for_tool(
                core, root.context, history, "get_stock", {"sku": f"ab-{turn}"}
            )
            stock = {"units": turn, "note": passage(random, 400), "error": None}
            request = Request("GET", f"http://127.0.0.1:8001/stock?sku=ab-{turn}")
            headers = [*JSON, (WARNING, "unknown sku")] if turn == 7 else JSON
            await _exchange(core, root.context, request, stock, headers)
            result = {"role": "tool", "tool_call_id": call, "content": orjson.dumps(stock).decode()}
            history = [*history, result][-2 * kept_turns :]
        await ask(core, root.context, history, {"content": "Done."})
        await core.recorder.settled(root.finish("ok", "").record)
    return trace


async def ask_for_tool(
    core: Core, context: Context, history: list[Json], tool: str, arguments: Json
) -> str:
    """Returns the id of the model's call."""
    function = {"name": tool, "arguments": orjson.dumps(arguments).decode()}
    call = {"id": new_id(), "function": function}
    await ask(core, context, history, {"tool_calls": [call]})
    return call["id"]


async def ask(core: Core, context: Context, history: list[Json], answer: Json) -> Record:
    """The answer joins the history."""
    body = orjson.dumps({"model": "bench", "messages": history})
    history.append({"role": "assistant", **answer})
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 20}
    response = {"choices": [{"message": history[-1], "finish_reason": "stop"}], "usage": usage}
    return await _exchange(core, context, Request("POST", _MODEL_URL, JSON, body), response, JSON)


async def _exchange(
    core: Core, context: Context, request: Request, response: Json, headers: Headers
) -> Record:
    exchange = await core.capture.exchange(context, request)
    exchange.respond(200, headers)
    exchange.feed(orjson.dumps(response))
    return exchange.finish().record
