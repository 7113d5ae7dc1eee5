import json

import pytest

from mellow.base.units import now
from mellow.ingest.mcp_proxy.recording import record_connection
from mellow.ingest.mcp_proxy.relay import ConnectionEnd, Line
from tests.support import chats, spans
from tests.support.scripted_agent import Use
from tests.support.traffic import record_http

SCHEMA = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
FUNCTION = {"name": "get_stock", "parameters": SCHEMA}
CAPITALS = {"type": "OBJECT", "properties": {"sku": {"type": "STRING"}}}
OFFERS = {
    chats.Chat: [{"type": "function", "function": FUNCTION}],
    chats.Anthropic: [{"name": "get_stock", "input_schema": SCHEMA}],
    chats.Responses: [{"type": "function", **FUNCTION}],
    chats.Gemini: [{"functionDeclarations": [FUNCTION | {"parameters": CAPITALS}]}],
}


def first_tries(score):
    return score["valid_first_tries"], score["first_tries"]


async def test_a_mended_call_is_no_first_try_but_its_neighbour_is(agent, scores):
    agent.says("", Use("a", '{"sku":1}'), Use("b", '{"sku":"b"}'))
    agent.says("", Use("c", '{"sku":"a"}')).says("", Use("d", "{}", "get_stok")).says("Done")
    await agent.thread().ask("Stock?")
    found = await scores()
    stock = found["get_stock"]
    assert (stock["calls"], stock["failures"], first_tries(stock)) == (3, 1, (1, 2))
    [advice] = stock["recommendations"]
    assert "“The argument sku must be of type string, not 1.”" in advice
    [advice] = found["get_stok"]["recommendations"]
    assert "when it was not on offer" in advice


async def test_repeated_calls_are_pointed_out(agent, scores):
    agent.says("", Use("a")).says("", Use("b")).says("", Use("c")).says("Done")
    await agent.thread().ask("Stock?")
    [advice] = (await scores())["get_stock"]["recommendations"]
    assert advice.startswith("2 of 3 calls repeated an earlier one")


async def test_withheld_arguments_are_not_scored(home, agent, scores):
    with home.settings_file.open("a") as settings:
        settings.write('\n[log]\ncontent = "metadata"\n')
    await agent.core.recorder.apply_policy()
    agent.says("", Use("a", '{"sku":1}'), Use("b")).says("Done")
    await agent.thread().ask("Stock?")
    stock = (await scores())["get_stock"]
    assert (stock["success_rate"], stock["parameter_quality"]) == (0.5, None)


@pytest.mark.parametrize(("dialect", "tools"), [*OFFERS.items(), (chats.Chat, [])])
async def test_inferred_calls_are_checked_against_what_the_model_was_offered(
    core, scores, dialect, tools
):
    chat = dialect()
    chat.options["tools"] = tools
    for sku in ("a", 1, "b", "c"):
        call = chats.use(sku=sku)
        await record_http(core, **chat.exchange("", call), provider="local")
        chat.result(call, "42")
    await record_http(core, **chat.exchange("Done"), provider="local")
    stock = (await scores())["get_stock"]
    assert (stock["inferred"], first_tries(stock)) == (4, (2, 3) if tools else (0, 0))


@pytest.mark.parametrize("is_listed", [True, False])
async def test_mcp_calls_are_checked_against_the_listing_or_the_answer(core, scores, is_listed):
    listed = {"result": {"tools": [{"name": "get_stock", "inputSchema": SCHEMA}]}}
    refused = {"error": {"code": -32602, "message": "Bad sku"}}
    script = [({"method": "tools/list"}, listed)] * is_listed
    for sku, answer in ("a", {"result": {}}), (1, {"result": {}} if is_listed else refused):
        params = {"name": "get_stock", "arguments": {"sku": sku}}
        script.append(({"method": "tools/call", "params": params}, answer))

    async def seen():
        for number, pair in enumerate(script):
            for side, message in zip(("client", "server"), pair, strict=True):
                yield Line(side, json.dumps({"id": number, **message}).encode(), now())
        yield ConnectionEnd("client", True, "", now())

    await record_connection(core.capture, ["shop"], now(), seen())
    assert first_tries((await scores())["get_stock"]) == (1, 2)


@pytest.mark.parametrize(("sku", "quality"), [("a", 1), (1, 0)])
async def test_a_span_is_checked_by_what_the_model_wrote(core, scores, sku, quality):
    asked = {"type": "tool_call", "id": "a", "name": "get_stock", "arguments": {"sku": sku}}
    model = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "smol",
        "gen_ai.tool.definitions": json.dumps([{"type": "function", **FUNCTION}]),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [asked]}]),
    }
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "get_stock",
        "gen_ai.tool.call.arguments": json.dumps({"args": [sku], "kwargs": {}}),
    }
    for attributes in (model, tool):
        await core.recorder.record(spans.entry_of(spans.span(attributes)))
    assert (await scores())["get_stock"]["parameter_quality"] == quality
