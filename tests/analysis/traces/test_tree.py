import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mellow.analysis.traces.recent import NoSuchTrace, find_trace, recent_traces
from mellow.analysis.traces.tree import load_trace
from mellow.base.errors import UsageError
from mellow.base.units import MINUTE, now
from mellow.capture.context import Context
from tests.support.chats import Chat, use
from tests.support.logfiles import found
from tests.support.logs import NOON, append, log_of, made_up
from tests.support.traffic import record_http

TRACE = "ab" * 16


def step(name, parent=None, start=0, **fields):
    fields = {"trace_id": TRACE, "duration_us": 10, "id": name} | fields
    return made_up(name, parent_id=parent, started_us=NOON + start, **fields)


def outline(trace):
    return " ".join(">" * step.depth + step.record.summary for step in trace.steps)


async def test_steps_are_depth_first_and_add_up_as_in_the_list(home):
    spent = {"kind": "model", "input_tokens": 10, "output_tokens": 2, "cost": 0.25}
    records = [
        step("late", "run", 90, duration_us=60, **spent),
        step("request", "early", 20, outcome="failed"),
        step("early", "run", 10, **spent),
        step("run", kind="run", duration_us=100, input_tokens=20),
    ]
    async with log_of(home, records) as log:
        trace = await load_trace(log, TRACE)
        assert await recent_traces(log) == [trace.summary]
    assert outline(trace) == "run >early >>request >late"
    assert trace.summary[2:-3] == (150, "run", "run", 4, 1, 24, 0.5, 0, 0, False, 0, "ok", None)
    assert (trace.steps[1].totals.tokens, trace.steps[1].totals.failures) == (12, 1)


@settings(max_examples=30)
@given(parents=st.lists(st.integers(0, 8), min_size=1, max_size=8))
async def test_with_cycles_and_missing_parents_each_step_is_shown_once(home, parents):
    records = [step(f"s{n}", f"s{parent}") for n, parent in enumerate(parents)]
    async with log_of(home, []) as log:
        trace = await load_trace(log, TRACE, records)
    assert sorted(step.record for step in trace.steps) == records
    assert sum(step.totals.steps for step in trace.steps if not step.depth) == len(records)


async def test_a_chain_of_any_depth_can_be_read_as_json(home):
    async with log_of(home, [step(f"s{n}", f"s{n - 1}", n) for n in range(1200)]) as log:
        trace = await load_trace(log, TRACE)
    assert trace.steps[-1].depth == 1199
    assert json.dumps(trace.as_json()).count('"children"') == 1200


async def test_a_running_trace_gains_steps_and_then_its_root(home):
    root = step("run", kind="run", outcome=None, duration_us=None)
    async with log_of(home, [step("one", "run", 1)]) as log:
        running = await load_trace(log, TRACE, [root])
        assert (outline(running), running.summary.is_running) == ("run >one", True)
        assert [one.title for one in await recent_traces(log, in_flight=[root])] == ["run"]
        await append(home, [step("two", "run", 2), root._replace(outcome="ok")])
        ended = await load_trace(log, TRACE, [root])
        assert (outline(ended), ended.summary.is_running) == ("run >one >two", False)


async def test_a_call_with_no_result_yet_holds_its_request_and_opens_its_answer(core):
    chat, call = Chat(), use(sku="ab-100")
    await record_http(core, **chat.exchange("", call))
    await record_http(core, "http://127.0.0.1:9/stock/ab-100")
    asker, _ = await found(core)
    _, waiting, request = (await load_trace(core.log, asker.trace_id)).steps
    assert (waiting.record.summary, waiting.record_to_open) == ('get_stock(sku="ab-100")', asker)
    assert (request.depth, request.is_inferred) == (2, True)

    chat.result(call, "0")
    await record_http(core, **chat.exchange("None"))
    await found(core)
    _, answered, request, _ = (await load_trace(core.log, asker.trace_id)).steps
    assert (answered.record.id, answered.model_call, request.depth) == (waiting.record.id, None, 2)


async def test_a_step_that_is_recorded_late_still_lasts_from_its_start(core):
    late = await core.capture.step(Context("run", TRACE), "run", "run", started_us=now() - MINUTE)
    assert late.finish("ok", "").record.duration_us >= MINUTE


async def test_a_trace_is_found_by_its_start_a_record_or_last(home):
    other = "ab" + "0" * 30
    records = [step("a1b2"), step("c3d4", start=5, trace_id=other), step("e5", trace_id=None)]
    async with log_of(home, records) as log:
        for reference, expected in {" ABAB ": TRACE, "1": TRACE, "c3d4": other}.items():
            assert await find_trace(log, reference) == expected
        assert await find_trace(log, "last") == other
        with pytest.raises(UsageError, match="Give more of the id"):
            await find_trace(log, "ab")
        for reference in ("3", "ffff", "", "%", "\ud83d", "9" * 30):
            with pytest.raises(NoSuchTrace):
                await find_trace(log, reference)
