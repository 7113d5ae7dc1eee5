"""Recording that is put off gives the record that it would have given at once."""

import time

from mellow.base.units import MILLISECOND, now
from mellow.capture.context import Context
from mellow.capture.events.types import Notice, Started
from mellow.capture.exchange import Request
from mellow.capture.tap import Tap
from tests.support.leaks import assert_nowhere
from tests.support.upstream import DONE, SSE, delta
from tests.support.waiting import eventually, logged
from tests.support.wire import CHAT, chat_body


def tapped(core, *headers):
    capture, request = core.capture, Request("POST", f"http://m{CHAT}", headers, chat_body())

    def start(copy, began):
        return capture.exchange_at_once(Context("gateway"), request, copy, began=began)

    return capture.tap(request, start)


async def test_times_are_those_at_which_the_bytes_passed(core, monkeypatch):
    milliseconds = iter([1, 6, 21, 41, 46])
    monkeypatch.setattr("mellow.capture.tap.perf_counter_ns", lambda: next(milliseconds) * 10**6)
    tap = tapped(core)
    tap.respond(200, list(SSE.items()))
    tap.feed(delta(content="Hel"))
    tap.feed(delta("stop", content="lo") + DONE)
    tap.finish()

    record, content = (await tap.exchange()).finish()
    assert (record.first_token_us, record.duration_us) == (20_000, 45_000)
    assert (content.phase_ends_us, content.event_times_ms) == ([("first byte", 5000)], [20, 40, 40])


async def test_a_pause_while_a_call_is_recorded_does_not_move_its_start(core, monkeypatch):
    new_record = Context.new_record

    def then_paused(*arguments):
        record = new_record(*arguments)
        time.sleep(0.05)
        return record

    monkeypatch.setattr(Context, "new_record", then_paused)
    before = now()
    tap = tapped(core)
    after = now()

    assert before - MILLISECOND <= (await tap.exchange()).record.started_us <= after + MILLISECOND
    tap.finish()


async def test_a_call_is_announced_while_it_waits_for_its_answer(core):
    with core.bus.subscribe(Started) as started:
        tap = tapped(core)
        [event] = await eventually(lambda: started.take().events)
    assert event.record.summary == "smol ← Hi"
    tap.finish()


async def test_an_answer_may_echo_the_secret_of_a_later_request(core):
    first, second = tapped(core), tapped(core, ("x-api-key", "CANARY123456"))
    first.respond(200, ())
    first.feed(b"They sent CANARY123456")
    first.finish()
    second.finish()
    assert b"CANARY" not in (await logged(core, 2))[0].content.response.body


async def test_a_secret_that_an_answer_hands_out_is_masked_in_the_next_request(core):
    login = tapped(core)
    login.respond(200, ())
    login.feed(b'{"access_token": "CANARY123456"}')
    login.finish()
    tapped(core, ("x-note", "with CANARY123456")).finish()
    assert len(await assert_nowhere(core, "CANARY")) == 2


async def test_what_is_recorded_at_once_does_not_overtake_a_tap(core):
    tapped(core, ("x-api-key", "CANARY123456")).finish()
    (await core.capture.step(Context("api"), "tool", "look up CANARY123456")).finish("ok", "")
    assert [entry.record.seq for entry in await assert_nowhere(core, "CANARY")] == [1, 2]


async def test_a_fault_in_one_costs_the_others_nothing(core):
    with core.bus.subscribe(Notice) as notices:
        Tap(core.capture.taps, lambda began: 1 / 0)
        tapped(core).finish()
        assert len(await logged(core)) == 1
        assert "ZeroDivisionError" in notices.take().events[0].text
