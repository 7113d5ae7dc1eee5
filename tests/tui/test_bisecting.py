"""`X` on a failed run, and the keys that lead on from its result."""

import asyncio

from mellow.replay.rerun import Rerunner
from tests.support.demo import asked, demo_dashboard
from tests.support.refunds import Refunds

RULE = "Write each SKU in upper case."


async def test_a_cause_is_one_key_from_pingmate_a_fork_and_an_eval(dashboard):
    async with demo_dashboard(dashboard) as (user, core):
        agent = core.home.agents_folder / "shop.toml"
        agent.write_text(agent.read_text().replace("about stock.", f"about stock.\\n\\n{RULE}"))
        *_, trace_id = await asked(core, "Any ab-100 left?", "Any xs-1 left?", tag="v1")
        await user.sees("12 events")
        await user.press("G", "w")
        await user.sees("sku=XS-1 answered 200", "X bisect")
        await user.press("X", "enter")
        await user.sees("Type a text that a good answer has")
        await user.type("no units", "enter")
        await user.sees("This run meets the requirements")
        await user.press("ctrl+u")
        await user.type("3 units", "enter", "y")
        await user.sees("This makes the run fail", RULE, "f fork without it")

        await user.press("e")
        await user.until(lambda: getattr(user.app.focused, "selected_text", "") == RULE)

        await user.press("escape", "2", "f")
        await user.sees("The new answer: There are 3 units of xs-1")

        await user.type(f"/{trace_id[:12]}", "enter")
        await user.sees("E eval without it")
        await user.press("E")
        await user.type("", "down", *"42 units", "enter")
        await user.sees("2 reruns of 2 cases", f"Without: {RULE}")
        await user.press("y")
        await user.sees("eval-1 against v1", "eval-1 is done")
        await user.sees_in_a_line("Any ab-100", "✗ broken")


async def test_esc_stops_it_and_it_goes_on_past_its_budget(dashboard, monkeypatch):
    is_open = asyncio.Event()
    made = []
    run = Rerunner.run

    async def third_waits(self, plan, **options):
        if len(made) == 2:
            await is_open.wait()
        made.append(plan)
        return await run(self, plan, **options)

    monkeypatch.setattr(Rerunner, "run", third_waits)
    async with demo_dashboard(dashboard) as (user, core):
        await asked(core, "What does order 7 cost?", agent="till")
        await user.press("2")
        await user.sees_in_a_line("Order 7 costs", " ok ")
        await user.type("X$84", "down", "down", "3", "enter", "y")
        await user.sees("Rerun 3 of at most 3", "▶")
        await user.press("escape")
        await user.sees("Nothing is shown yet", "X go on from here")

        is_open.set()
        await user.press("X")
        await user.sees("goes on from 2 earlier reruns")
        await user.press("y")
        await user.sees("3 reruns. They are")
        await user.press("X")
        await user.sees("at most 6")
    assert len(made) == 3


async def test_an_exit_status_needs_no_form_and_the_command_is_shown(core, dashboard, upstream):
    shop = Refunds(upstream)
    shop.model = lambda messages: "Sorry"
    await shop.record(core)
    async with dashboard() as user:
        await user.press("2")
        await user.sees("1 trace")
        await user.press("X")
        await user.sees("Start the bisection?", "Command", "Folder", "at most 150")
        await user.press("escape")
        await user.lacks("Start the bisection?", "Rerun")
    assert not upstream.calls
