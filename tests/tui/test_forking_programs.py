"""`f` on a step of a program that `mellow run` recorded."""

from tests.support.command import mellow
from tests.support.refunds import Refunds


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


async def test_an_imported_run_starts_nothing(core, dashboard, tmp_path):
    (tmp_path / "run.json").write_text(
        '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}]}'
    )
    await mellow("import", str(tmp_path / "run.json"))
    async with dashboard() as user:
        await user.press("2", "enter", "f")
        await user.sees("was imported")
