import asyncio
import os
import re
import shlex
import signal
import sys
from asyncio.subprocess import PIPE

import pytest
from aiohttp.test_utils import TestServer

from mellow.core import open_core
from mellow.tui.demo.scripted_model import MODEL, scripted_model_app
from tests.support.command import MELLOW, mellow, start_mellow
from tests.support.leaks import everything_in
from tests.support.paths import ROOT
from tests.support.settings import write_settings
from tests.support.stock_run import AGENT, assert_the_warning_is_under_its_tool_call, stock_world
from tests.support.terminal import Terminal, needs_tmux
from tests.support.waiting import eventually, logged

pytestmark = pytest.mark.slow

KEY = "sk-Canary0123456789abcdef"
MANUAL = ROOT / "docs" / "guide" / "offline-replay.md"
SWALLOWS_ERRORS = """
import sys, urllib.request
try: urllib.request.urlopen(sys.argv[1])
except OSError: pass
"""
COUNTS_INTERRUPTS = """
import signal
count = []
signal.signal(signal.SIGINT, lambda *_: (count.append(1), print("interrupted", flush=True)))
while (word := input("say> ")) != "bye":
    print("heard", word, "after", len(count))
raise SystemExit(7)
"""


async def shell(line, folder):
    """A line of the manual, where the example is the user's agent."""
    line = line.replace("python agent.py", shlex.join(map(str, AGENT)))
    script = f'mellow() {{ {shlex.join(MELLOW)} "$@"; }}; {line}'
    process = await asyncio.create_subprocess_shell(script, cwd=folder, stdout=PIPE, stderr=PIPE)
    out, err = await process.communicate()
    assert process.returncode == 0, err.decode()
    return out.decode(), err.decode()


async def test_an_unchanged_agent_is_recorded_and_becomes_a_ci_test(home, tmp_path, monkeypatch):
    section = MANUAL.read_text().partition("## A recorded run as a CI test")[2]
    on_the_desk, in_ci = re.findall(r"```sh\n(.*?)```", section, re.S)[:2]
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    async with (
        TestServer(scripted_model_app(0)) as model,
        stock_world(monkeypatch, str(model.make_url("/v1")), MODEL),
    ):
        record, export = on_the_desk.splitlines()
        answer, said = await shell(record, tmp_path)
    await shell(export.replace("ID", said.split()[-1]), tmp_path)

    assert answer == "There are no units of ab-100 in stock.\n"
    assert re.match(r"mellow: 2 model calls · 1 request · .* 0 failed · 1 warning · trace \w", said)
    assert KEY.encode() not in everything_in(home)
    await assert_the_warning_is_under_its_tool_call()

    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("MELLOW_HOME", str(tmp_path / "ci"))
    write_settings(type(home).find())
    again, said = await shell(in_ci, tmp_path)

    assert again == answer and "3 replayed" in said


async def test_a_run_shows_live_and_a_replay_fails_though_the_program_does_not(home, upstream):
    program = (sys.executable, "-c", SWALLOWS_ERRORS)
    async with open_core(home, "dashboard", watches=True) as dashboard:

        async def answer_once_seen(call):
            await eventually(lambda: len(dashboard.bridge.in_flight()) == 2)
            await call.reply()

        upstream.answer = answer_once_seen
        recorded = await mellow("run", *program, f"{upstream.url}/stock?sku=ab-100")

    result = await mellow("run", "--replay", "last", *program, f"{upstream.url}/stock?sku=AB-100")

    assert "1 request · 0 failed" in recorded.err
    assert (result.status, len(upstream.calls)) == (1, 1)
    assert "ab-100" in result.err and "The nearest is #1" in result.err


async def test_signals_reach_the_program_and_its_status_is_mellows(core):
    traps = 'trap "echo hup" HUP; trap "echo int" INT; echo ready; while :; do sleep 0.05; done'
    process = await start_mellow("run", "--", "sh", "-c", traps, "--password", "hunter2")
    assert await process.stdout.readline() == b"ready\n"
    for number, word in ((signal.SIGHUP, b"hup\n"), (signal.SIGINT, b"int\n")):
        os.kill(process.pid, number)
        assert await process.stdout.readline() == word
    process.terminate()
    _, said = await process.communicate()

    [(root, _)] = await logged(core)
    assert process.returncode == 128 + signal.SIGTERM
    assert b"nothing was captured" in said
    assert (root.kind, root.source, root.outcome) == ("run", "run", "cancelled")
    assert b"hunter2" not in everything_in(core.home)


@needs_tmux
async def test_an_interactive_program_keeps_its_terminal_and_keys(tmp_path):
    (tmp_path / "chat.py").write_text(COUNTS_INTERRUPTS)
    with Terminal(["env", "PS1=$ ", "bash", "--norc"], (120, 30), tmp_path) as terminal:
        terminal.type(shlex.join([*MELLOW, "run", "--", sys.executable, "chat.py"]) + "\n")
        await terminal.sees("say>")
        await terminal.press("C-c")
        await terminal.sees("interrupted")
        await terminal.press("C-z")
        await terminal.sees("Stopped")
        terminal.type('fg; echo "status $?"\nhello\n')
        await terminal.sees("heard hello after 1")
        terminal.type("bye\n")
        await terminal.sees("status 7")


async def test_what_cannot_run_is_explained(home, tmp_path):
    missing = await mellow("run", "--", tmp_path / "missing")
    write_settings(home, "nonsense =")
    unsettled = await mellow("run", "--", "touch", tmp_path / "ran")

    assert missing.status == 127 and "Cannot start" in missing.err
    assert unsettled.status == 2 and not (tmp_path / "ran").exists()
