"""The Evals tab: its grid, and starting and stopping an eval."""

import asyncio

import pytest

from mellow.analysis.evals import Requirements, containing
from mellow.core import open_core
from mellow.replay.evals import Eval, EvalOptions
from mellow.replay.rerun import Rerunner
from tests.support.demo import asked, demo_dashboard

QUESTIONS = ("Any AB-100 left?", "Any ab-200 left?", "Any xs-1 left?")
UPPER = "Write each SKU in upper case."


@pytest.fixture
def demo(dashboard):
    return lambda *size: demo_dashboard(dashboard, *size)


async def test_an_empty_grid_says_what_to_do_and_a_wrong_form_is_kept(dashboard):
    async with dashboard() as user:
        await user.press("7")
        await user.sees("No run has a tag yet", "mellow run --tag v1")
        await user.press("enter", "t", "m", "X", "v", "J", "right", "E")
        await user.type("tag:v9", "enter")
        await user.sees("No run matches tag:v9", "Repeats")


async def test_an_eval_from_a_filter_with_two_changes_and_repeats(demo, tmp_path):
    (tmp_path / "good.toml").write_text("[[requirements]]\nmatches = 'are \\d+'\n")
    async with demo() as (user, core):
        await asked(core, *QUESTIONS, tag="v1")
        await user.type("2/tag:v1", "enter", "E")
        await user.sees("Repeats")
        await user.press("down", "down")
        await user.paste(str(tmp_path / "none.toml"))
        await user.press("enter")
        await user.reads("No such file")
        await user.press("ctrl+u")
        await user.paste(str(tmp_path / "good.toml"))
        await user.press("down", "0", "enter")
        await user.sees("a whole number from 1 to 1,000")
        await user.type("2", "enter")
        await user.choose("add")
        await user.type(UPPER, "enter")
        await user.sees("6 reruns of 3 cases", "about 12 model calls", UPPER)
        await user.press("c")
        await user.choose("param")
        await user.replace_text('{"temperature": 0.5}', "enter")
        await user.sees("Start the eval?", UPPER, '"temperature": 0.5')
        await user.press("y")
        await user.sees("eval-1 is done", "1 broken, 1 fixed, 1 the same", "2 of 3", "4 of 6")
        await user.sees_in_a_line("▸ Any xs-1", "passed", "✗ broken 0/2")
        await user.sees("There are no units of XS-1")

        await user.press("enter")
        await user.sees('get_stock(sku="XS-1")', "other arguments")
        await user.press("escape", "t")
        await user.sees("f fork", "XS-1")


async def test_another_process_fills_the_grid_and_a_mark_changes_it(demo):
    async with demo() as (user, core):
        await asked(core, *QUESTIONS)
        await user.press("7")
        await user.sees("No run has a tag yet")
        async with open_core(core.home) as other:
            options = EvalOptions(
                runs="agent:shop",
                added_instructions=UPPER,
                requirements=Requirements([containing("7 UNITS")]),
            )
            with Rerunner(other) as rerunner:
                await (await Eval.prepare(other, rerunner, options)).run()
        await user.sees("eval-1 against originals", "3 cases: 1 fixed, 2 the same")

        await user.press("down", "m", "left", "enter")
        await user.sees("3 cases: 2 fixed, 1 the same")

        await user.press("J")
        await user.type("3 units", "enter")
        await user.sees_in_a_line("Any xs-1", "✗ broken")
        await user.lacks("esc cancel")  # The grid fills in behind the form.
        await user.press("v")
        await user.choose("eval-1")
        await user.sees("eval-1, the baseline")


async def test_ctrl_c_keeps_what_has_finished_and_the_same_eval_goes_on(demo, monkeypatch):
    is_open = asyncio.Event()
    run = Rerunner.run

    async def last_one_waits(self, plan, **options):
        if "xs-1" in plan.original.summary:
            await is_open.wait()
        return await run(self, plan, **options)

    monkeypatch.setattr(Rerunner, "run", last_one_waits)
    async with demo() as (user, core):
        await asked(core, *QUESTIONS, tag="v1")
        await user.press("7")
        await user.sees("v1, the baseline")

        async def start():
            await user.press("E", "enter")
            await user.choose("nothing")
            await user.sees("only by its exit status")

        await start()
        await user.press("y")
        await user.sees("2 of 3 reruns", "▶ running", "2 the same")
        await user.press("ctrl+c")
        await user.sees("Stopped after 2 of 3 reruns", "2 of 2")
        await user.lacks("running")

        is_open.set()
        await start()
        await user.sees("1 rerun of 3 cases", "stopped after 2 reruns")
        await user.press("y")
        await user.sees("eval-1 is done", "3 the same")
