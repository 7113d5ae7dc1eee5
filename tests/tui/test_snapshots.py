"""Each screen at both sizes, empty and full. `make snapshots` redraws them."""

import asyncio

import pytest

from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.core import open_core
from mellow.doctor import runner
from mellow.ingest.server.keys import KeyRing
from mellow.tui.demo.setup import demo_home
from mellow.tui.pane import DashboardSource
from tests.support.demo import demo_dashboard
from tests.support.doctor import write_agent
from tests.support.traffic import record_chat, record_http
from tests.support.waiting import logged
from tests.tui.conftest import SMALL

pytestmark = pytest.mark.slow

CHAT = b'{"model": "smol", "messages": [{"role": "user", "content": "Name a colour"}]}'


async def test_first_run(dashboard, size, looks_right):
    async with dashboard(size) as user:
        await user.sees("No model was found", "Play the demo")
        await looks_right(user, "insights")

        await user.press("2")
        await user.sees("No traces yet")
        await looks_right(user, "traces")

        await user.press("3")
        await user.sees("paste a curl command")
        await looks_right(user, "pingmate")

        await user.press("4")
        await user.sees("Connect a model")
        await looks_right(user, "sandbox")

        await user.press("escape", "5")
        await user.sees("No tool has been called yet")
        await looks_right(user, "scores")

        await user.press("C")
        await user.sees("Key variable")
        await looks_right(user, "connect")


async def test_the_server_tab(dashboard, size, looks_right, monkeypatch, upstream, home):
    # The other stages tell of this machine.
    jobs, kept = runner._jobs, ("Provider", "Agent", "Workspaces", "Probe")
    monkeypatch.setattr(
        runner, "_jobs", lambda visit: [j for j in jobs(visit) if j.title.startswith(kept)]
    )
    upstream.models[:] = ["another"]
    write_agent(home, "")
    async with dashboard(size) as user:
        await user.press("6")
        await user.sees("! 1 warning")
        await user.lacks("checking")
        await looks_right(user, "doctor")

        await user.press("right")
        await user.sees("There are no access keys")
        await looks_right(user, "no keys")

        await user.press("right")
        await user.sees("/v1/identity")
        await looks_right(user, "api")

        KeyRing(home).create("ci", ["read", "ingest"], None)
        await user.press("left")
        await user.sees("read ingest")
        await looks_right(user, "keys")


async def test_the_demo_from_the_wrong_answer_to_the_right_one(dashboard, size, looks_right):
    async with demo_home(pause=0) as home, open_core(home) as core:
        source = DashboardSource(home, core.log, core, "scripted demo", is_demo=True)
        async with dashboard(size, source) as user:
            await user.press("D")
            await user.sees("5 events", "w says why")
            # Lines that come in the same instant may stand in any order, so the live log goes.
            await user.press(*("LL" if size == SMALL else "L"))
            await user.is_on("→ There are no")
            await user.lacks("running")
            await user.press("up", "enter")
            await user.sees("x-warning: unknown sku, defaulted to 0", "#2 GET")
            await user.until(lambda: size == SMALL or "⚠ 200" in user.screen)
            await looks_right(user, "insights")

            await user.press("w")
            await user.sees("never saw")
            await looks_right(user, "why")

            await user.press("enter")
            await user.sees("f fork")
            await looks_right(user, "traces")

            await user.press("e")
            await user.type("AB-100", "enter", "r")
            await user.sees_in_a_line('"units": 0', '"units": 42')
            await logged(core, 6)
            await looks_right(user, "pingmate")

            await user.press("4")
            await user.sees("There are no units of ab-100 in stock.")
            await looks_right(user, "sandbox")

            await user.press("escape", "3", "f")
            await user.sees("The new answer")
            await user.press("d")
            await user.sees("first difference")
            await user.lacks("running")
            await looks_right(user, "diff")

            await user.press("5")
            await user.sees("not scored")
            await looks_right(user, "tool scores")

            await user.press("right")
            await user.sees("cache use")
            await looks_right(user, "model scores")


async def test_versions_of_a_prompt_on_two_models(core, dashboard, size, looks_right, upstream):
    upstream.models = ["smol", "big"]

    def answer(call):
        is_brief = "brief" in call.json["messages"][-1]["content"]
        return call.say("Paris." if is_brief else f"It is Paris, says {call.json['model']}.")

    upstream.answer = answer
    await record_chat(core, "France?", url=f"{upstream.url}/v1/chat/completions")
    await logged(core)
    async with dashboard(size) as user:
        await user.press("L", "e", "ctrl+g")
        await user.type("big ", "enter")
        await user.sees_in_a_line("says smol", "says big")
        await user.sees(" Send ")
        await user.type(" Be brief.", "ctrl+r")
        await logged(core, 5)
        await user.sees("v2 of #1", " Send ")
        await looks_right(user, "typing")

        await user.press("escape", "v", "down", "d", "up")
        await user.sees("v1 → v2", 'user +"Be brief."')

        await looks_right(user, "compared")


async def test_a_busy_table_and_its_dialogs(core, dashboard, size, looks_right):
    hosted = "https://api.openai.com/v1/chat/completions"
    await record_chat(core, "Name a colour", answer="Blue.")
    await record_http(core, "https://shop.example/orders/7", status=503, response=b"Try later")
    history = ("Name a colour", "Blue.", "Another? 色をもう一つ")
    await record_chat(
        core, *history, answer="Green 🌿", model="gpt-4o", url=hosted, provider="openai"
    )
    await logged(core, 3)
    async with dashboard(size) as user:
        await user.sees("3 events · 1 failed", "↗cloud", "✗ 503")
        await looks_right(user, "table")

        await user.type("/kind:")
        await user.sees("approval")
        await looks_right(user, "completion")

        await user.press("escape", "enter", "right")
        await user.sees("Another?")
        await looks_right(user, "conversation")

        await user.press(",")
        await user.sees("Content policy")
        await looks_right(user, "settings")

        await user.press("escape", "?")
        await user.sees("Type to search the keys", "Next match")
        await looks_right(user, "help")

        await user.press("escape", "B", "enter")
        asking = Request("POST", "http://127.0.0.1:9/v1/chat/completions", body=CHAT)
        sending = asyncio.create_task(core.sender.send(Context("sandbox"), asking))
        await user.sees("1 held")
        await user.press("b")
        await user.sees("keep holding")
        await looks_right(user, "hold")
        await user.press("f", "enter")
        assert (await sending).entry.record.status == 429


async def test_the_demos_eval_and_bisection(dashboard, size, looks_right, monkeypatch):
    # One at a time, so that the records' numbers and times are the same in each run.
    monkeypatch.setattr("mellow.replay.evals.JOBS", 1)
    monkeypatch.setattr("mellow.tui.demo.stories._AT_ONCE", 1)
    async with demo_dashboard(dashboard, size) as (user, core):
        await user.press(*("7" if size == SMALL else "7L"))
        await user.sees("No run has a tag yet")
        await looks_right(user, "no evals")

        await user.press("1", "D")
        await user.sees("Story 1 of 3", "5 events")
        await logged(core, 5)
        await user.press("D")
        await user.sees("Story 2 of 3", "5 of 10")
        await user.press("E", "enter")
        await user.sees("10 reruns of 10 cases", "Finds the product")
        await user.press("y")
        await user.sees("eval-1 is done", "eval-1 against v1  10 cases: 2 broken, 5 fixed, 3 the")
        await user.sees("There are no units of XS-1")
        await user.lacks("reruns")
        await looks_right(user, "grid")

        await user.press("D")
        await user.sees("Story 3 of 3", "costs $70")
        await user.press("w")
        await user.sees("No findings", "X bisect")
        await user.press("X", "enter", "y")
        await user.sees("The run was lost at", "e edit its request")
        await user.sees_in_a_line("▸", "✗", 'get_price(sku="CD-13")')
        await user.until(lambda: size == SMALL or "17 of 31 runs passed" in user.screen)
        await looks_right(user, "bisected")
