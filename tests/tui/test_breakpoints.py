import asyncio

from mellow.capture.context import Context
from mellow.capture.exchange import Request


async def held(user, core, upstream, side):
    await user.press("B")
    await user.type("url:/stock", "tab")
    if side == "response":
        await user.press("right")
    await user.press("enter")
    await user.sees("1 breakpoint")
    request = Request("GET", f"{upstream.url}/stock?sku=ab-100")
    sending = asyncio.create_task(core.sender.send(Context("sandbox"), request))
    await user.sees("1 held (b)")
    await user.is_on("‖ held")
    await user.press("enter" if side == "request" else "b")
    await user.sees(f"Held {side}")
    return sending


async def test_a_request_is_edited_and_both_versions_compare(dashboard, core, upstream):
    upstream.answer = lambda call: call.reply({"asked": call.target})
    async with dashboard() as user:
        sending = await held(user, core, upstream, "request")
        await user.is_on("ab-100")
        await user.press("enter")
        await user.replace_text("AB-100", "enter", "r")
        assert b"AB-100" in (await sending).body
        await user.sees("[request edited]")
        await user.is_on("↻ GET /stock?sku=AB-100")
        await user.press("d")
        await user.sees("ab-100", "→")


async def test_a_request_is_answered_by_hand(dashboard, core, upstream):
    async with dashboard() as user:
        sending = await held(user, core, upstream, "request")
        await user.press("a")
        await user.answer('{"units": 42}')
        await user.sees("Your answer")
        await user.press("r")
        assert (await sending).body == b'{"units": 42}' and upstream.calls == []


async def test_a_response_is_failed(dashboard, core, upstream):
    async with dashboard() as user:
        sending = await held(user, core, upstream, "response")
        await user.press("f")
        await user.choose("429")
        assert (await sending).entry.record.status == 429 and len(upstream.calls) == 1


async def test_a_hold_outlasts_its_dialog_and_ends_with_its_breakpoint(dashboard, core, upstream):
    async with dashboard() as user:
        sending = await held(user, core, upstream, "request")
        await user.press("escape", "B")
        assert not sending.done()
        await user.choose("stop")
        assert (await sending).entry.record.status == 200
        await user.lacks("1 held", "1 breakpoint")


async def test_quitting_with_a_held_request_can_be_called_off(dashboard, core, upstream):
    async with dashboard() as user:
        sending = await held(user, core, upstream, "request")
        await user.press("escape", "q")
        await user.sees("Quit with 1 call held?", "s send", "f fail", "esc stay")
        await user.press("y", "enter", "escape")
        await user.lacks("Quit with")
        await user.sees("1 held (b)")

        assert upstream.calls == [] and not sending.done()
        sending.cancel()


async def test_quitting_can_fail_a_held_request_which_is_then_never_sent(dashboard, core, upstream):
    async with dashboard() as user:
        sending = await held(user, core, upstream, "request")
        await user.press("escape", "q", "f")
        await user.has_quit()

    assert (await sending).entry.record.status == 400
    assert upstream.calls == []


async def test_quitting_can_send_a_held_request_as_edited_and_waits_for_it(
    dashboard, core, upstream, monkeypatch
):
    monkeypatch.setattr("mellow.tui.progress._QUICK_SECONDS", 0)
    may_answer = asyncio.Event()

    async def answer(call):
        await may_answer.wait()
        await call.reply({"asked": call.target})

    upstream.answer = answer
    async with dashboard() as user:
        sending = await held(user, core, upstream, "request")
        await user.press("enter")
        await user.replace_text("AB-100", "enter", "escape", "q", "s")
        await user.sees("Quitting once the held calls have ended")
        may_answer.set()
        await user.has_quit()

    assert b"AB-100" in (await sending).body


async def test_the_live_log_tells_of_a_hold_and_of_its_end(dashboard, core, upstream):
    async with dashboard((160, 48)) as user:
        sending = await held(user, core, upstream, "request")
        await user.press("escape")
        await user.sees_in_a_line("‖ held", "request: GET")
        await user.press("b", "r")
        await sending
        await user.sees_in_a_line("hold-end", "released: GET")
