"""From a key to its paint while 1,000 events arrive each second, beside a RichLog."""

import asyncio
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random
from statistics import median, quantiles

from benchmarks.bench import Bench
from benchmarks.logs import new_home
from benchmarks.processes import BenchmarkError, count, cpu_seconds
from benchmarks.prose import passage
from benchmarks.scripted import ask
from benchmarks.table import Figure, Results, Row
from benchmarks.terminal import EMPTY_DASHBOARD, QUIT, Terminal, dashboard, on_terminal
from mellow.base.home import Home
from mellow.capture.context import Context
from mellow.core import open_core

_EVENTS_A_SECOND = 1000
_CALLS_A_SECOND = _EVENTS_A_SECOND // 2  # Each starts and ends.
_SECONDS_A_KEY = 0.3
_WORKS = (
    ("Key to paint, p95", "ms", 0.25),
    ("Key to paint, median", "ms", None),
    ("CPU", "%", None),
)


def measure(bench: Bench) -> Results:
    yield f"The dashboard under {_EVENTS_A_SECOND:,} events/s"
    keys = 20 if bench.is_quick else 80
    figures = zip(_WORKS, _mellow(bench, keys), _rich_log(bench, keys), strict=True)
    for (work, unit, target), ours, peer in figures:
        yield Row(work, Figure(ours, unit), Figure(peer, unit, "RichLog"), at_most=target)


def _mellow(bench: Bench, keys: int) -> list[float]:
    home, calls = new_home(bench.folder()), int(_CALLS_A_SECOND * (2 + keys * _SECONDS_A_KEY))
    with dashboard(home) as terminal, ProcessPoolExecutor(1) as other:
        terminal.wait_for(EMPTY_DASHBOARD)
        terminal.watch(2)  # Its server is starting.
        recording = other.submit(_record, home, bench.random, calls)
        terminal.settled("/", "bench")
        figures = _figures(terminal, keys)
        was_under_load = not recording.done()
        terminal.watch_until(recording.done)
        terminal.watch(0.5)
    if not was_under_load or count(home) != calls:
        raise BenchmarkError("The events ended before the keys did, or some were not stored.")
    return figures


def _rich_log(bench: Bench, keys: int) -> list[float]:
    command = [sys.executable, str(Path(__file__).with_name("rich_log.py")), str(_EVENTS_A_SECOND)]
    with on_terminal(command, bench.folder(), QUIT) as terminal:
        terminal.wait_for(["bench"])
        try:
            return _figures(terminal, keys)
        except BenchmarkError:
            bench.notes.add("RichLog fell so far behind that it stopped painting keys.")
            return [0] * len(_WORKS)


def _figures(terminal: Terminal, keys: int) -> list[float]:
    terminal.watch(1)
    began, spent = time.monotonic(), cpu_seconds(terminal.process.pid)
    times = terminal.key_times(keys)
    share = (cpu_seconds(terminal.process.pid) - spent) / (time.monotonic() - began)
    return [quantiles(times, n=20, method="inclusive")[-1], median(times), 100 * share]


def _record(home: Home, random: Random, calls: int) -> None:
    async def record() -> None:
        async with open_core(home) as core:
            began = time.monotonic()
            for number in range(calls):
                await asyncio.sleep(began + number / _CALLS_A_SECOND - time.monotonic())
                history = [{"role": "user", "content": passage(random, 160)}]
                await ask(core, Context("gateway"), history, {"content": passage(random, 120)})

    asyncio.run(record())
