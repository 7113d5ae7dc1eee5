import asyncio
import os
from asyncio.subprocess import PIPE

import pytest

from mellow.capture.masking.masker import Masker
from mellow.cli.approval_prompt import TerminalApprover
from mellow.cli.narration import Narrator
from mellow.runtime.approval import Answer, Question
from tests.support.command import MELLOW, mellow, start_mellow
from tests.support.scripted_agent import ScriptedAgent, Use
from tests.support.upstream import DONE, delta

SHOP = """
model = "local/smol"   # provider/model
instructions = "You answer questions about stock."
strategy = "repair"    # rejection, repair or multi-turn
loop_budget = 3
parameters = { temperature = 0 }
examples = []          # messages that open every thread, tool calls and results included

[[requirements]]
text = "Give the number of units"
matches = '\\d+'

[[tools]]
name = "get_stock"
description = "Units in stock for a SKU"
approval = "auto"      # auto, ask or deny
method = "GET"
url = "TOOLS/stock?sku={sku}"
parameters.sku = { type = "string" }
"""


@pytest.fixture
def model(home, upstream):
    home.agents_folder.mkdir()
    (home.agents_folder / "shop.toml").write_text(SHOP.replace("TOOLS", upstream.url))
    return ScriptedAgent(None, upstream, "openai")


@pytest.mark.slow
async def test_only_the_chosen_answer_goes_to_standard_output(model):
    model.says("Looking", Use()).says("Some").says("42 units")
    result = await mellow("ask", "shop", "Stock?", "--debug")
    assert (result.status, result.out) == (0, "42 units\n")
    for line in ('→ get_stock {"sku":"ab-100"}', "✗ Give the number", "REPAIR ATTEMPT", "✓ Give"):
        assert line in result.err


@pytest.mark.slow
async def test_a_failed_run_exits_1_and_wrong_settings_exit_2(model):
    model.says("A").says("B").says("C")
    failed, wrong = await asyncio.gather(
        mellow("ask", "shop", "Stock?", "--json"), mellow("ask", "locl/smol", "Hi")
    )
    assert (failed.status, failed.json["text"], failed.json["outcome"]) == (1, "A", "failed")
    assert (wrong.status, wrong.out) == (2, "") and "Did you mean local?" in wrong.err


@pytest.mark.slow
async def test_a_prompt_from_standard_input_is_answered_as_it_streams(model):
    heard = asyncio.Event()

    async def answer(call):
        await call.begin()
        await call.send(delta(content="One "))
        await heard.wait()
        await call.send(delta("stop", content="two"), DONE, b"")

    model.turns.append(answer)
    process = await asyncio.create_subprocess_exec(
        *MELLOW, "ask", "local/smol", "-", stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    process.stdin.write(b"\xef\xbb\xbfa\r\nb\r\n")
    process.stdin.close()
    assert await asyncio.wait_for(process.stdout.read(4), 30) == b"One "
    heard.set()
    assert (await process.communicate())[0] == b"two\n"
    assert model.history[0].text == "a\nb"


@pytest.mark.slow
async def test_two_processes_on_one_thread_lose_nothing_and_memory_can_be_cleared(model):
    model.says("A").says("B")
    asking = [await start_mellow("ask", "local/smol", text, "--thread", "t") for text in "xy"]
    await asyncio.gather(*(process.communicate() for process in asking))
    assert sorted(message.text for message in model.history) == ["A", "x", "y"]
    listed, unasked = await asyncio.gather(
        mellow("memory", "list", "--json"), mellow("memory", "clear")
    )
    assert (listed.json["id"], listed.json["turns"], unasked.status) == ("t", 2, 2)
    assert (await mellow("memory", "clear", "--yes", "--json")).json == {"deleted": 1}


@pytest.mark.slow
async def test_a_new_agent_runs_as_written_and_is_never_overwritten(model, upstream, home):
    upstream.models = ["nomic-embed-text", "smol"]
    model.says("Hello")
    path = home.agents_folder / "first.toml"
    assert (await mellow("agent", "new", "first")).out == f"{path}\n"
    (home.agents_folder / "bad.toml").write_text("?")
    asked, again, listed = await asyncio.gather(
        mellow("ask", "first", "Hi"),
        mellow("agent", "new", "First", "--model", "a/b"),
        mellow("agent", "list", "--json"),
    )
    assert (asked.out, again.status, listed.status) == ("Hello\n", 2, 2)
    assert [agent["model"] for agent in listed.json_lines] == ["local/smol"] * 2
    assert "bad.toml" in listed.err


@pytest.mark.parametrize(
    ("typed", "answer"),
    [
        ("y\n", Answer("once")),
        ("what\n R \n", Answer("run")),
        ("always\n", Answer("always")),
        ("e\n\nn\n", Answer("deny")),
        ('e\n[1]\n{"n": 2}\n', Answer("once", '{"n": 2}')),
        ("\x04", Answer("deny")),
    ],
)
async def test_a_terminal_gives_each_answer_and_nothing_typed_ahead(monkeypatch, typed, answer):
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal) as stdin:  # noqa: PTH123
        monkeypatch.setattr("sys.stdin", stdin)
        keys.write(b"a\n" if answer.decision != "always" else b"n\n")
        asking = asyncio.create_task(
            TerminalApprover(Narrator(Masker(b"key", {}), streams=False))(
                Question("shop", "f", "{}", "POST /")
            )
        )
        await asyncio.sleep(0)
        keys.write(typed.encode())
        assert await asking == answer
