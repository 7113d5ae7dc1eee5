"""`mellow import` of a folder of Claude Code's logs, beside claude-code-log making its pages."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from uuid import UUID

from benchmarks.bench import Bench, milliseconds
from benchmarks.logs import new_home
from benchmarks.processes import BenchmarkError, count, environment, mellow
from benchmarks.prose import passage
from benchmarks.table import Figure, Results, against
from mellow.base.jsontext import Json

_TURNS = 250
_SESSIONS_IN_A_PROJECT = 10


def measure(bench: Bench) -> Results:
    megabytes = 20 if bench.is_quick else 200
    yield f"An import of {megabytes} MB of Claude Code's logs"
    projects = bench.folder() / "projects"
    sessions = _write_logs(projects, megabytes, bench.random)

    home = new_home(bench.folder())
    ours = milliseconds(mellow, home, "import", projects)
    if count(home) != sessions * _TURNS:
        raise BenchmarkError("Some calls were not imported.")
    again = milliseconds(mellow, home, "import", projects)

    peers = []
    if path := bench.program("claude-code-log"):
        # It writes its pages and its cache beside the logs.
        copy = shutil.copytree(projects, bench.folder() / "projects")
        command = [path, "convert", str(copy), "--all-projects"]
        variables = environment(copy.parent) | {"HOME": str(copy.parent)}
        taken = milliseconds(lambda: subprocess.run(command, env=variables, capture_output=True))
        if not list(copy.glob("*/*.html")):
            raise BenchmarkError("claude-code-log made no pages.")
        peers.append(Figure(1000 * megabytes / taken, "MB/s", "claude-code-log"))
    yield from against("Import", Figure(1000 * megabytes / ours, "MB/s"), peers, at_least=2)
    yield from against("The same folder again", Figure(1000 * megabytes / again, "MB/s"), [])


def _write_logs(projects: Path, megabytes: int, random: Random) -> int:
    """Writes sessions until they have this size. Returns how many there are."""
    size = 0
    sessions = 0
    while size < megabytes * 2**20:
        folder = projects / f"-home-dev-shop{sessions // _SESSIONS_IN_A_PROJECT}"
        folder.mkdir(parents=True, exist_ok=True)
        session_id = _uuid(random)
        lines = _with_envelopes(_session(random), session_id, sessions, random)
        text = "".join(f"{json.dumps(line, separators=(',', ':'))}\n" for line in lines)
        size += (folder / f"{session_id}.jsonl").write_text(text)
        sessions += 1
    return sessions


def _session(random: Random) -> Iterator[Json]:
    """A question every 25 turns. Each turn has some text, and a command with 3 KB of output."""
    for turn in range(_TURNS):
        if turn % 25 == 0:
            yield {"type": "user", "message": {"role": "user", "content": passage(random, 200)}}
        name = f"{random.getrandbits(96):024x}"
        usage = {"input_tokens": 5, "cache_read_input_tokens": 900 * turn, "output_tokens": 90}
        message = {"id": f"msg_{name}", "type": "message", "role": "assistant", "usage": usage}
        message |= {"model": "claude-sonnet-4-5", "stop_reason": "tool_use"}
        call = {"type": "tool_use", "id": f"toolu_{name}", "name": "Bash"}
        blocks = [
            {"type": "text", "text": passage(random, 300)},
            {**call, "input": {"command": f"grep -rn '{passage(random, 30)}' ."}},
        ]
        for block in blocks:
            yield {"type": "assistant", "message": {**message, "content": [block]}}
        output = passage(random, 3000)
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
        yield {
            "type": "user",
            "message": {"role": "user", "content": [result]},
            "toolUseResult": {"stdout": output, "stderr": "", "interrupted": False},
        }


def _with_envelopes(
    lines: Iterator[Json], session_id: str, number: int, random: Random
) -> Iterator[Json]:
    began = datetime.now(UTC).timestamp() - 3600 * (number + 1)
    shared = {"sessionId": session_id, "isSidechain": False, "userType": "external"}
    shared |= {"cwd": "/home/dev/shop", "version": "2.1.358", "gitBranch": "main"}
    parent = None
    for index, line in enumerate(lines):
        own = _uuid(random)
        moment = datetime.fromtimestamp(began + index, UTC).isoformat(timespec="milliseconds")
        stamp = moment.replace("+00:00", "Z")
        yield {"parentUuid": parent, **line, "uuid": own, "timestamp": stamp, **shared}
        parent = own


def _uuid(random: Random) -> str:
    return str(UUID(int=random.getrandbits(128), version=4))
