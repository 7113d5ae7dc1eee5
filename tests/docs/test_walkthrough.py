"""Types the walk-through's commands, and compares what they print with the page."""

import asyncio
import os
import re
import shlex
import sys
from asyncio.subprocess import PIPE, STDOUT
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import pytest
from aiohttp.test_utils import unused_port

from tests.docs.pages import DOCS, blocks
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow

# Trace ids, times of day and durations.
VARYING = r"\b[0-9a-f]{8,32}\b…?|\d\d:\d\d:\d\d|([\d.]+ (m?s )?→ )?[\d.]+ m?s\b"
ON_A_TERMINAL = "python -c 'import pty, sys; pty.spawn(sys.argv[1:])' </dev/null"


def steps(port):
    page = DOCS / "guide/walkthrough.md"
    session = "".join(blocks(page, "console")).replace("8001", str(port))
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE)


def steady(output):
    return re.sub(VARYING, "…", output).split()


async def start(script, folder):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "COLUMNS": "80", "PYTHONUNBUFFERED": "1"}
    return await asyncio.create_subprocess_shell(
        script, cwd=folder, env=environment, stdout=PIPE, stderr=STDOUT
    )


@asynccontextmanager
async def in_background(line, folder):
    server = await start(f"exec {line}", folder)
    try:
        assert b"http://127.0.0.1" in await server.stdout.readline()
        yield
    finally:
        server.terminate()
        await server.communicate()


async def test_each_command_prints_what_the_page_shows(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    ran = set()
    async with AsyncExitStack() as servers:
        for line, shown in steps(unused_port()):
            if line.startswith("export "):
                for assignment in shlex.split(line)[1:]:
                    monkeypatch.setenv(*assignment.split("=", 1))
            elif line.endswith("&"):
                await servers.enter_async_context(in_background(line[:-1], tmp_path))
            else:
                # Into a pipe, `replay` writes the body as it came. The page shows a terminal.
                script = f"{ON_A_TERMINAL} {line}" if line.startswith("mellow replay") else line
                printed, _ = await (await start(script, tmp_path)).communicate()
                printed = re.sub(rb"\x1b\[[\d;]*m", b"", printed)
                assert steady(printed.decode()) == steady(shown), f"$ {line}\n{printed.decode()}"
                ran.update(line.split())
    assert ran >= {"run", "why", "replay", "fork", "diff", "--replay"}
