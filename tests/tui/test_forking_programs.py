"""`f` on a step of a program that `mellow run` recorded."""

import json

from tests.support.command import mellow
from tests.support.refunds import Refunds, of_kind


async def fork_the_lookup(user, change, text):
    await user.press("home", "down", "down")
    await user.is_on("≈ get_order(")
    await user.press("f")
    await user.choose(change)
    await user.replace_text(text, "enter")


async def test_a_program_is_asked_about_once_and_repeats_no_refund(core, dashboard, upstream):
    shop = Refunds(upstream)
    await shop.record(core)
    shop.model = lambda seen: [("refund", {"order": "8"})] if "paid" in str(seen[-1]) else "done"
    async with dashboard() as user:
        await user.press("2", "enter")
        await fork_the_lookup(user, "arguments", '{"order": "8"}')
        await user.sees("Start the program?", "Command", "Folder")
        await user.press("n")
        assert not upstream.calls

        await fork_the_lookup(user, "arguments", '{"order": "8"}')
        await user.press("y")
        await user.sees("Blocked at POST", "--live")
        await user.press("d")
        await user.sees("a tool gets other arguments", '+ get_order(order="8")')

        await user.press("escape")
        await fork_the_lookup(user, "result", "cancelled")
        await user.sees("The new answer: done")
        await user.lacks("hand-off")
    assert shop.tool_requests == ["GET /orders/8"]


async def test_a_judge_is_asked_with_consent_and_one_key_tries_its_change(
    core, dashboard, upstream
):
    shop = Refunds(upstream)
    lookup = of_kind(await shop.record(core), "tool")[0]
    answer = {"step": lookup.seq, "quote": "paid", "reason": "It is [b]void.", "result": "void"}
    shop.model = lambda seen: f"done: {seen[-1]['content']}" if seen[1:] else json.dumps(answer)
    async with dashboard() as user:
        await user.press("2", "J")
        await user.choose("local/")
        await user.sees("Send this run?", "go to local/smol")
        assert not shop.prompts
        await user.press("y")
        await user.sees("not proved", "It is [b]void.", "Try the result: void")
        await user.press("f")
        await user.sees("Start the program?")
        await user.press("y")
        await user.sees("The new answer: done: void")


async def test_an_imported_run_starts_nothing(core, dashboard, tmp_path):
    (tmp_path / "run.json").write_text(
        '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}]}'
    )
    await mellow("import", str(tmp_path / "run.json"))
    async with dashboard() as user:
        await user.press("2", "enter", "f")
        await user.sees("was imported")
