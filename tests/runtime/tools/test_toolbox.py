import asyncio
from dataclasses import replace

import pytest

from mellow.base.errors import UsageError
from mellow.plugins import Block, ToolPostCall, ToolPreCall, hook, registered
from mellow.runtime.approval import Answer
from mellow.runtime.tools.functions import function_tool
from mellow.runtime.tools.results import LONGEST_RESULT
from tests.support.waiting import eventually
from tests.support.workshop import AUTO, ORDER, STOCK


def guard(payload_type, function):
    return registered(hook(payload_type, guard=True)(function))


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (("get_price", {}), "There is no tool get_price. Tools: get_stock."),
        (("get_stock", {}), "The argument sku is missing. get_stock takes: sku."),
        (("get_stock", {"sku": "x", "n": 1}), "There is no argument n. get_stock takes: sku."),
        (("get_stock", '{"sku":"a'), 'The arguments are not a whole JSON object: {"sku":"a'),
    ],
)
async def test_a_wrong_call_is_explained_to_the_model_and_nobody_is_asked(shop, call, told):
    await shop.open(STOCK + 'approval = "ask"')
    [result] = await shop.call_all(call)
    assert (result.text, result.is_error) == (told, True)
    assert [tool.error for tool in shop.run.executed_tools] == [told]
    assert not shop.requests and not shop.questions


async def test_two_tools_of_one_name_are_refused(shop):
    with pytest.raises(UsageError, match="two tools named get_stock"):
        await shop.open(STOCK, function_tool(lambda: 1, name="get_stock"))


async def test_calls_run_at_once_and_their_results_keep_their_order(shop):
    async def answer(call):
        if call.target.endswith("a"):
            await eventually(lambda: shop.reported("tool-result"))
        await call.reply(call.target[-1].encode())

    shop.upstream.answer = answer
    await shop.open(STOCK)
    results = await shop.call_all(("get_stock", {"sku": "a"}), ("get_stock", {"sku": "b"}))
    assert [(result.call_id, result.text) for result in results] == [("id0", "a"), ("id1", "b")]
    assert [tool.result for tool in shop.run.executed_tools] == ["a", "b"]


@pytest.mark.parametrize("cancels", [1, 2])
async def test_a_cancel_leaves_each_call_one_result_that_tells_how_far_it_got(shop, cancels):
    shop.upstream.answer = lambda c: c.closed_by_caller() if "slow" in c.target else c.reply(b"9")
    await shop.open(STOCK + ORDER)
    shop.will_answer("deny", asyncio.Future())
    stock = [("get_stock", {"sku": sku}) for sku in ("quick", "slow")]
    running = asyncio.create_task(shop.call_all(*stock, *[("order", {"sku": "x"})] * 3))
    await eventually(lambda: len(shop.reported("tool-result")) == len(shop.requests) == 2)
    for _ in range(cancels):
        running.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await running
    told = [result.text for result in shop.results]
    assert [text.partition(":")[0] for text in told] == [
        *("9", "Interrupted", "Denied by the user.", "Never run", "Never run")
    ]
    assert [entry.content.response.body.decode() for entry in await shop.entries("tool")] == told
    assert await shop.outcomes("approval") == ["denied", "cancelled"]


async def test_an_approver_that_fails_leaves_nothing_open(shop):
    await shop.open(ORDER)
    shop.will_answer(answer := asyncio.Future())
    answer.set_exception(KeyError("screen"))
    with pytest.raises(KeyError):
        await shop.call("order", sku="x")
    assert shop.results[0].text.startswith("Never run")
    assert [entry.record.outcome for entry in await shop.entries()] == ["failed", "failed"]


@pytest.mark.parametrize("start", ["é" * LONGEST_RESULT, "x " * (LONGEST_RESULT // 2 - 4)], ids=len)
async def test_a_long_result_is_cut_and_recorded_as_the_model_got_it(shop, start):
    body = f"{start}CANARY/123456789 and more".encode()
    shop.upstream.answer = lambda call: call.reply(body)
    await shop.open(STOCK)
    told = await shop.call("get_stock", sku="x")
    kept, _, notice = told.partition("\n")
    assert start.startswith(kept) and len(kept.encode()) > LONGEST_RESULT - 10
    assert f"of {len(body):,} bytes" in notice
    tool, http = await shop.entries()
    assert tool.content.response.body.decode() == told
    assert http.content.response.body.endswith(b" and more")


async def test_what_a_guard_leaves_is_what_is_approved_and_run(shop):
    await shop.open(ORDER)
    shop.will_answer("once")
    with guard(ToolPreCall, lambda call: replace(call, arguments={"sku": "AB"})):
        told = await shop.call("order", sku="ab")
    assert shop.questions[0].arguments.encode() == shop.requests[0].body == b'{"sku":"AB"}'
    assert told == '[A guard changed the arguments. The call ran with: {"sku":"AB"}]\n{"units": 42}'
    assert shop.run.executed_tools[0].result == {"units": 42}


@pytest.mark.parametrize(
    "ruling", [lambda call: Block("closed"), lambda call: call.arguments.update(sku=1)]
)
async def test_a_call_that_a_guard_blocks_or_breaks_is_neither_asked_nor_run(shop, ruling):
    await shop.open(ORDER)
    with guard(ToolPreCall, ruling):
        assert (await shop.call("order", sku="ab")).startswith("Blocked")
    assert (shop.questions, shop.requests, await shop.outcomes("tool")) == ([], [], ["denied"])


async def test_a_guard_may_change_or_withhold_a_result(shop):
    await shop.open(STOCK)
    with guard(ToolPostCall, lambda call: replace(call, result="plenty")):
        assert await shop.call("get_stock", sku="x") == "plenty"
    with guard(ToolPostCall, lambda call: Block("private")):
        assert (await shop.call("get_stock", sku="x")).startswith("The call was made, but")
    assert "42" not in "".join(e.content.response.body.decode() for e in await shop.entries("tool"))


async def test_a_retry_repeats_no_side_effect(shop):
    await shop.open(STOCK + ORDER + AUTO)
    first, _ = await shop.call_all(("order", {"sku": "a"}), ("get_stock", {"sku": "a"}))
    shop.toolbox.begin_retry()
    same, other, read = await shop.call_all(
        ("order", '{ "sku" : "a" }'), ("order", {"sku": "b"}), ("get_stock", {"sku": "a"})
    )
    assert (same, read.is_error, other.is_error) == (first, False, True)
    assert other.text.startswith("Not run: order already ran")
    assert sorted(request.method for request in shop.requests) == ["GET", "GET", "POST"]
    spared = [e.record for e in await shop.entries("tool") if "not run again" in e.record.summary]
    assert [record.outcome for record in spared] == ["ok", "denied"]
    assert [t.success for t in shop.run.executed_tools if t.tool_name == "order"] == [True, False]


async def test_a_call_that_failed_may_have_had_its_effect(shop):
    shop.upstream.answer = lambda call: call.reply(b"", 500)
    await shop.open(ORDER + AUTO)
    await shop.call("order", sku="a")
    shop.toolbox.begin_retry()
    assert (await shop.call("order", sku="a"), len(shop.requests)) == ("HTTP 500", 1)


async def test_a_retry_may_make_a_call_that_never_ran_and_remembers_an_edit(shop):
    await shop.open(ORDER)
    shop.will_answer("deny", Answer("once", '{"sku":"b"}'))
    await shop.call("order", sku="a")
    shop.toolbox.begin_retry()
    told = await shop.call("order", sku="a")
    shop.toolbox.begin_retry()
    assert [await shop.call("order", sku=sku) for sku in "ab"] == [told, told]
    assert (len(shop.questions), [r.json for r in shop.requests]) == (2, [{"sku": "b"}])
