"""A coding agent's long session: record it, then export, import and replay it."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import coding_agent
from benchmarks.bench import Bench
from benchmarks.logs import new_home
from benchmarks.processes import MELLOW, BenchmarkError, count, environment, listening
from benchmarks.table import LINEAR, Figure, Results, Row
from mellow.base.home import Home

_ROOT = Path(__file__).parents[1]
_REPLAY_MEGABYTES = 150
_IMPORT_MEGABYTES = 200


class Cost(NamedTuple):
    """What a command took, with the program that it ran."""

    seconds: float
    cpu_seconds: float
    peak_megabytes: float


class Session(NamedTuple):
    """The costs of a session's commands, and the megabytes of its files."""

    costs: dict[str, Cost]
    sizes: dict[str, float]


def measure(bench: Bench) -> Results:
    turns = 3 * coding_agent.QUICK_TURNS if bench.is_quick else coding_agent.FULL_TURNS
    with listening([*coding_agent.COMMAND, "serve"], bench.folder()) as (port, _):
        long = _session(bench, port, turns)
        short = _session(bench, port, turns // 10)

    yield f"A coding agent's session of {turns} turns"
    log = Figure(long.sizes["log"], "MB", "log")
    for name in ("export", "report"):
        yield Row(f"Size of the {name}", Figure(long.sizes[name], "MB"), log, at_most=2)
    recording = long.costs["run"]
    for name in ("run --replay TRACE", "run --replay FILE"):
        replay = long.costs[name]
        beside = Figure(recording.seconds, "s", "recording")
        yield Row(f"`{name}`", Figure(replay.seconds, "s"), beside, at_most=1)
        beside = Figure(recording.cpu_seconds, "s", "recording")
        yield Row(f"`{name}`, CPU", Figure(replay.cpu_seconds, "s"), beside)
    for name, cost in long.costs.items():
        limit = _REPLAY_MEGABYTES if "--replay" in name else _IMPORT_MEGABYTES
        peak = Figure(cost.peak_megabytes, "MB")
        yield Row(f"`{name}`, memory", peak, Figure(limit, "MB", "limit"), at_most=1)

    yield f"Its CPU time, beside {turns // 10} turns"
    for name, cost in long.costs.items():
        beside = Figure(short.costs[name].cpu_seconds, "s")
        # A HAR must hold each request whole, and the program itself sends each one whole.
        limit = None if "HAR" in name or name.startswith("run") else LINEAR
        yield Row(f"`{name}`", Figure(cost.cpu_seconds, "s"), beside, at_most=limit)


def _session(bench: Bench, port: int, turns: int) -> Session:
    home = new_home(bench.folder())
    folder = bench.folder()
    export, report, har = (folder / name for name in ("all.jsonl", "report.md", "all.har"))
    program = ["--", *coding_agent.COMMAND, "play", f"http://127.0.0.1:{port}", turns]

    costs = {"run": _cost(home, "run", *program)}
    sizes = {"log": _megabytes(home.log_file)}
    costs["report"] = _cost(home, "report", "last", "-o", report)
    costs["export"] = _cost(home, "export", "-o", export)
    costs["export, HAR"] = _cost(home, "export", "-o", har)
    costs["verify FILE"] = _cost(home, "verify", export)
    costs["run --replay TRACE"] = _cost(home, "run", "--replay", "last", *program)
    costs["run --replay FILE"] = _cost(home, "run", "--replay", export, *program)
    for name, file in (("import", export), ("import, HAR", har)):
        empty = new_home(bench.folder())
        costs[name] = _cost(empty, "import", file)
        if count(empty) != turns:
            raise BenchmarkError(f"Some calls of {file} were not imported.")
    har.unlink()
    return Session(costs, sizes | {"export": _megabytes(export), "report": _megabytes(report)})


def _cost(home: Home, *arguments: object) -> Cost:
    command = [*MELLOW, *map(str, arguments)]
    began = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            env=environment(home.data_folder),
            cwd=_ROOT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise BenchmarkError(f"{' '.join(command[2:])}: {output.read().decode()}")
    seconds = time.perf_counter() - began
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def _megabytes(file: Path) -> float:
    return file.stat().st_size / 2**20
