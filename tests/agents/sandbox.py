"""Runs Mellow and a real program with a scratch home and repository, and only loopback up."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
from asyncio.subprocess import DEVNULL, PIPE
from dataclasses import dataclass
from pathlib import Path

from tests.agents.installation import NODE_MODULES, PATH
from tests.agents.programs import TASK
from tests.agents.scripted_model import URL, ScriptedModel
from tests.support.command import MELLOW, Result

_PATIENCE = 300

_KEYS = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY"]
_SWITCHES = """
    DO_NOT_TRACK DISABLE_TELEMETRY DISABLE_AUTOUPDATER CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC
    OPENCODE_DISABLE_AUTOUPDATE OPENCODE_DISABLE_MODELS_FETCH OPENCODE_DISABLE_LSP_DOWNLOAD
    OPENCODE_DISABLE_DEFAULT_PLUGINS OPENAI_AGENTS_DISABLE_TRACING HF_HUB_OFFLINE
"""
_ENVIRONMENT = {
    **dict.fromkeys(_KEYS, "scripted-key-0123456789"),
    **dict.fromkeys(_SWITCHES.split(), "1"),
    "AWS_ACCESS_KEY_ID": "AKIASCRIPTED00000000",
    "AWS_SECRET_ACCESS_KEY": "scripted-secret-0123456789",
    "AWS_EC2_METADATA_DISABLED": "true",
    "METADATA_SERVER_DETECTION": "none",
    "NO_GCE_CHECK": "true",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "npm_config_offline": "true",
    "PATH": PATH,
    "LANG": "C.UTF-8",
    "SHELL": "/bin/bash",
    "SCRIPTED_URL": URL,
    "NODE_MODULES": str(NODE_MODULES),
    # Fixed, so that the repository's commit is the same in a replay.
    "GIT_AUTHOR_DATE": "2026-01-01T00:00:00Z",
    "GIT_COMMITTER_DATE": "2026-01-01T00:00:00Z",
}


def has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


@dataclass
class Recording:
    result: Result
    model: ScriptedModel


class Sandbox:
    """A Mellow home, and beside it the home folder and repository of the recorded program."""

    def __init__(self, mellow_home):
        if not has_only_loopback():
            raise RuntimeError("Real agents try to reach their makers. Use `make agents-test`.")
        self.mellow_home = Path(mellow_home).absolute()
        self.scratch = Path(f"{self.mellow_home}-scratch")
        self.home = self.scratch / "home"
        self.repository = self.scratch / "shop"
        self.environment = {}

    def prepare(self, program):
        """Makes the home folder and the repository anew, at the same paths."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.home.mkdir(parents=True)
        self.repository.mkdir()
        for name, text in program.files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)
        self.environment = {
            **_ENVIRONMENT,
            **program.environment,
            "HOME": str(self.home),
            "MELLOW_HOME": str(self.mellow_home),
        }
        (self.repository / "stock.txt").write_text("AB-100 4\nCD-200 0\nEF-300 17\n")
        git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        for arguments in ["init -qb main", "add .", "commit -qm Stock"]:
            command = [*git, *arguments.split()]
            subprocess.run(command, cwd=self.repository, env=self.environment, check=True)

    async def record(self, program, *options, script=None, task=TASK, tls=None, **environment):
        """Runs `mellow run OPTIONS -- PROGRAM TASK` from a fresh start, with a model of its own."""
        self.prepare(program)
        self.environment.update(environment)
        async with ScriptedModel(script or program.script, tls) as model:
            result = await self.mellow("run", *options, "--", *program.command, task)
        return Recording(result, model)

    async def mellow(self, *arguments):
        return await self.run(*MELLOW, *arguments)

    async def imported(self, path):
        """Imports a file or a folder into an empty log, and returns its only trace."""
        home = self.scratch / "second-log"
        shutil.rmtree(home, ignore_errors=True)
        mellow = ["env", f"MELLOW_HOME={home}", *MELLOW]
        result = await self.run(*mellow, "import", path)
        assert (result.status, result.err.startswith("Imported")) == (0, True), result.err
        assert len((await self.run(*mellow, "trace", "--json")).json_lines) == 1
        return (await self.run(*mellow, "trace", "last", "--json")).json

    async def run(self, *command):
        """Runs any command in the repository. For a model, wrap it in a `ScriptedModel`."""
        process = await asyncio.create_subprocess_exec(
            *map(str, command),
            cwd=self.repository,
            env=self.environment,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,
        )
        try:
            out, err = await asyncio.wait_for(process.communicate(), _PATIENCE)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        return Result(process.returncode, out, err.decode(errors="replace"))
