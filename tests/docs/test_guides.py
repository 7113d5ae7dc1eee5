"""Follows each guide as a reader would, and compares what happens with what the page shows.

In a `console` block, a line that starts with `$` is run and the lines after it are its output. A
line that holds only `…` stands for any output. A block marked `file=PATH` is appended to that file.
In a numbered list of dashboard steps, code is typed and bold text must appear on the screen.
"""

import asyncio
import os
import re
import shutil
import sys
from asyncio.subprocess import PIPE, STDOUT
from itertools import takewhile
from pathlib import Path

import pytest
from aiohttp.test_utils import unused_port

from tests.docs.pages import DOCS, blocks, tokens
from tests.support.command import MELLOW
from tests.support.paths import ROOT
from tests.support.terminal import Terminal
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.slow

WALKTHROUGH = DOCS / "guide" / "walkthrough.md"
GUIDES = sorted((DOCS / "guide").glob("*.md"))
WITH_COMMANDS = [page for page in GUIDES if blocks(page, "console")]
WITH_KEYS = [WALKTHROUGH, DOCS / "guide" / "dashboard.md"]
# test_examples.py runs the first two, and tests/integrations/test_mellea.py the last.
WITH_PYTHON = [DOCS / "guide" / name for name in ("python.md", "plugins.md", "mellea.md")]

VARYING = "|".join(
    [
        r"\b[0-9a-f]{8,64}\b…?",  # ids and hashes
        r"([A-Z][a-z]{2} \d\d |\d\d-\d\d )?\d\d:\d\d:\d\d",  # times
        r"([\d.]+ (m?s )?→ )?[\d.]+ m?s\b",  # durations
        r"[·━╸╺]{3,}|─{4,}",  # bars and rules
    ]
)
ON_A_TERMINAL = "python -c 'import pty, sys; pty.spawn(sys.argv[1:])' </dev/null"
NAMED_KEYS = {"enter": "\r", "ctrl+u": "\x15"}


def steady(text):
    """The text on one line, without colours and without what differs from run to run."""
    plain = re.sub(r"\x1b\[[\d;]*m", "", text)
    return " ".join(re.sub(VARYING, "_", plain).split())


def matches(printed, shown):
    parts = re.split(r"(?m)^ *…$", shown)
    return re.fullmatch(".*".join(re.escape(steady(part)) for part in parts), steady(printed))


class Shell:
    """A reader's shell in a folder with a copy of examples/, on ports that are free."""

    def __init__(self, folder):
        self.folder = folder
        self.ports = {"8001": str(unused_port()), "1337": str(unused_port())}
        self.jobs = []
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "COLUMNS": "80",
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": str(folder),
        }
        shutil.copytree(ROOT / "examples", folder / "examples")
        for file in (folder / "examples").rglob("*.toml"):
            file.write_text(self.on_free_ports(file.read_text()))

    def on_free_ports(self, text):
        return re.sub(r"\b(8001|1337)\b", lambda port: self.ports[port[0]], text)

    async def follow(self, block):
        text = self.on_free_ports(block.content)
        _, _, path = block.info.partition(" file=")
        if path:
            file = self.folder / path.replace("$MELLOW_HOME", self.environment["MELLOW_HOME"])
            file.write_text(file.read_text() + text if file.exists() else text)
        elif block.info == "console":
            for line, shown in re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text):
                printed = await self.type(line, shown)
                assert matches(printed, shown), f"$ {line}\n{printed}"

    async def type(self, line, shown):
        """Returns what the line prints. Of a background job, as many lines as are shown."""
        if line.endswith("&"):
            job = await self.start(f"exec {line[:-1]}")
            return "".join([(await job.stdout.readline()).decode() for _ in shown.splitlines()])
        if line.startswith(("export ", "eval ")):
            job = await self.start(f"{line} && env -0 >.environment")
            printed, _ = await job.communicate()
            variables = (self.folder / ".environment").read_text().split("\0")
            self.environment = dict(one.split("=", 1) for one in variables if one)
            return printed.decode()
        if line.startswith(("mellow replay", "mellow send")):
            # Into a pipe, these write the body as it came. The page shows a terminal.
            line = f"{ON_A_TERMINAL} {line}"
        printed, _ = await (await self.start(line)).communicate()
        return printed.decode()

    async def start(self, script):
        job = await asyncio.create_subprocess_shell(
            script, cwd=self.folder, env=self.environment, stdout=PIPE, stderr=STDOUT
        )
        self.jobs.append(job)
        return job

    async def close(self):
        for job in reversed(self.jobs):
            if job.returncode is None:
                job.terminate()
                await job.communicate()


def fences(page):
    return [token for token in tokens(page) if token.type == "fence"]


@pytest.mark.parametrize("page", WITH_COMMANDS, ids=lambda page: page.stem)
async def test_each_command_prints_what_the_guide_shows(page, tmp_path):
    steps = fences(page)
    if page != WALKTHROUGH:
        set_up = next(block for block in fences(WALKTHROUGH) if block.info == "console")
        steps.insert(0, set_up)
    shell = Shell(tmp_path)
    try:
        for block in steps:
            await asyncio.wait_for(shell.follow(block), 4 * PATIENCE)
    finally:
        await shell.close()


def dashboard_steps(page):
    """Each item of the page's first numbered list, as the keys to type and the texts to see."""
    every = tokens(page)
    start = [token.type for token in every].index("ordered_list_open")
    for token in takewhile(lambda one: one.type != "ordered_list_close", every[start:]):
        if token.type == "inline":
            keys = [NAMED_KEYS.get(key, key) for key in re.findall("`(.+?)`", token.content)]
            yield "".join(keys), re.findall(r"\*\*(.+?)\*\*", token.content)


@pytest.mark.parametrize("page", WITH_KEYS, ids=lambda page: page.stem)
async def test_each_key_shows_what_the_guide_says(page):
    with Terminal([*MELLOW, "tui", "--demo"], (80, 24)) as terminal:
        await terminal.sees("5 events", "⚠")
        for keys, texts in dashboard_steps(page):
            assert keys and texts
            terminal.type(keys)
            await terminal.sees(*texts)


def test_every_guide_has_an_example_that_is_run():
    assert set(GUIDES) == {*WITH_COMMANDS, *WITH_KEYS, *WITH_PYTHON}


@pytest.mark.parametrize("printed", ["42 units in 3 ms", "7 units in 3 ms\nDone", ""])
def test_other_output_would_be_noticed(printed):
    shown = "42 units in 12 ms\n…\nDone\n"
    assert matches("42 units in 3 ms\nSaved\nDone", shown)
    assert not matches(printed, shown)
