import asyncio
from dataclasses import replace

import pytest

from mellow.capture.events.types import Notice
from mellow.dialects.conversation import Message, Text
from mellow.plugins import (
    Block,
    GenerationPreCall,
    ToolPostCall,
    ToolPreCall,
    hook,
    observers,
    register,
    registered,
    unregister,
)
from mellow.plugins.dispatch import Blocked, drain, fire

SECRET = "CANARY-123456789"


async def call_tool(capture, **arguments):
    payload = ToolPreCall(record_id="r", trace_id="t", tool="f", call_id="c", arguments=arguments)
    return await fire(capture, ToolPreCall, lambda: payload)


def collector(payload_type=ToolPreCall, **options):
    seen = []
    return seen, hook(payload_type, **options)(seen.append)


async def test_no_payload_is_built_for_nobody(capture):
    with registered(collector(ToolPostCall)[1]):
        for payload_type in (ToolPreCall, GenerationPreCall):
            assert await fire(capture, payload_type, lambda: pytest.fail("It was built.")) is None


async def test_a_hook_fires_once_from_register_until_unregister(capture):
    seen, observer = collector()
    register(observer)
    try:
        register([observer])
        with registered(observer):
            await call_tool(capture, n=1)
    finally:
        unregister([observer])
    await call_tool(capture, n=2)
    assert [payload.arguments for payload in seen] == [{"n": 1}]


async def test_what_is_not_a_hook_is_refused_and_nothing_is_registered(capture):
    with pytest.raises(TypeError, match=r"print is not a hook.*@hook"):
        register([collector()[1], print])
    with pytest.raises(TypeError, match="takes the payload"):
        hook(print)
    with pytest.raises(TypeError, match="one payload"):
        hook(ToolPostCall)(collector()[1])
    assert await call_tool(capture) is None


async def test_a_scope_covers_its_own_tasks_and_no_others(capture):
    both_inside = asyncio.Barrier(2)

    async def work(name):
        seen, observer = collector()
        with registered(observer):
            await both_inside.wait()
            await asyncio.create_task(call_tool(capture, by=name))
            await both_inside.wait()
        await call_tool(capture, by="later")
        return [payload.arguments["by"] for payload in seen]

    assert await asyncio.gather(work("a"), work("b")) == [["a"], ["b"]]


async def test_guards_go_by_priority_and_observers_see_their_result(capture):
    def appending(letter, priority):
        @hook(ToolPreCall, guard=True, priority=priority)
        async def append(call):
            await asyncio.sleep(0)
            return replace(call, arguments={"order": call.arguments["order"] + letter})

        return append

    seen, observer = collector(priority=0)
    with registered(observer, [appending("b", 50), appending("c", 50), appending("a", 1)]):
        ruled = await call_tool(capture, order="")
    assert ruled.arguments == seen[0].arguments == {"order": "abc"}


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (lambda call: Block("not today"), "not today"),
        (lambda call: Block(""), "no reason"),
        (lambda call: 1 / 0, "raised ZeroDivisionError"),
        (lambda call: replace(call, arguments="{}"), "made arguments a str. It must stay a dict"),
        (lambda call: False, "returned a bool"),
        (lambda call: replace(call, tool="g"), "changed tool, and here a guard may change argum"),
    ],
)
async def test_a_guard_that_refuses_or_goes_wrong_blocks(capture, rule, reason):
    seen, later = collector(guard=True)
    with (
        registered(hook(ToolPreCall, guard=True)(rule), later),
        pytest.raises(Blocked, match=reason),
    ):
        await call_tool(capture)
    assert seen == []


async def test_guards_get_real_text_and_observers_a_masked_copy(capture):
    (guarded, guard), (observed, observer) = collector(guard=True), collector()
    arguments = {"note": f"use {SECRET}", "login": {"password": "hunter2hunter2"}, "n": 1}
    with registered(guard, observer):
        ruled = await call_tool(capture, **arguments)
    assert "CANARY" not in repr(observed)
    assert "hunter2" not in repr(observed)
    observed[0].arguments["login"].clear()
    assert guarded[0].arguments == ruled.arguments == arguments
    assert ruled.arguments["login"] == {"password": "hunter2hunter2"}


async def test_an_observer_reads_a_masked_history(capture):
    seen, observer = collector(GenerationPreCall)
    messages = [Message("user", [Text(f"{n} {SECRET}")]) for n in range(3)]
    payload = GenerationPreCall(
        record_id="r", trace_id="t", generation_id="g", model="m", prompt=SECRET, messages=messages
    )
    with registered(observer):
        await fire(capture, GenerationPreCall, lambda: payload)
    assert [message.text[:10] for message in seen[0].messages[1:]] == ["1 __masked", "2 __masked"]
    assert "CANARY" not in repr(seen)


async def test_an_observer_that_raises_is_logged_and_skipped(capture, caplog):
    @hook(ToolPreCall)
    def broken(call):
        raise ValueError(f"\x1b[2J {SECRET}")

    @hook(ToolPreCall)
    async def broken_later(call):
        raise SystemExit(1)

    seen, observer = collector()
    with registered(broken, broken_later, observer), capture.bus.subscribe(Notice) as notices:
        await call_tool(capture)
        await drain(capture)
        assert len(notices.take().events) == 2
    assert len(seen) == 1
    assert "broken failed and was skipped. ValueError: ␛[2J __masked" in caplog.messages[0]
    assert "broken_later failed" in caplog.messages[1]


async def test_a_slow_observer_delays_nobody_and_keeps_only_the_newest(
    capture, caplog, monkeypatch
):
    monkeypatch.setattr(observers, "BACKLOG_LIMIT", 3)
    go_on, late, prompt = asyncio.Event(), [], []

    @hook(ToolPreCall)
    async def slow(call):
        await go_on.wait()
        late.append(call.arguments["n"])

    @hook(ToolPreCall)
    async def quick(call):
        prompt.append(call.arguments["n"])

    with registered(slow, quick):
        for n in range(10):
            await call_tool(capture, n=n)
            await asyncio.sleep(0)
    assert (late, prompt) == ([], list(range(10)))
    go_on.set()
    await drain(capture)
    assert late == [0, 7, 8, 9]
    assert caplog.messages == ["The observer slow fell behind: 6 calls lost."]


async def test_an_observer_that_hangs_does_not_keep_the_process(capture, caplog, monkeypatch):
    monkeypatch.setattr(observers, "DRAIN_SECONDS", 0.01)
    with registered(hook(ToolPreCall)(lambda call: asyncio.Event().wait())):
        await call_tool(capture)
        await call_tool(capture)
    await drain(capture)
    assert "2 calls lost" in caplog.text
