"""A trace of 5,000 steps beside one of 500."""

import asyncio
import time
from statistics import median

from benchmarks.bench import Bench, elapsed
from benchmarks.client import api
from benchmarks.logs import new_home
from benchmarks.processes import BenchmarkError, mellow
from benchmarks.scripted import record_run
from benchmarks.table import Results, growth
from benchmarks.terminal import dashboard
from mellow.analysis.traces.tree import load_trace
from mellow.base.home import Home
from mellow.store.read.reader import LogReader

_SMALL, _LARGE = 500, 5000
_KEPT_TURNS = 10


def measure(bench: Bench) -> Results:
    yield f"A trace of {_LARGE:,} steps, beside {_SMALL}"
    yield from growth(_timings(bench, _LARGE), _timings(bench, _SMALL))


def _timings(bench: Bench, steps: int) -> dict[str, float]:
    home, began = new_home(bench.folder()), time.perf_counter()
    trace_id = asyncio.run(record_run(home, bench.random, steps // 3, _KEPT_TURNS))
    times = {"Python: record and infer": 1000 * (time.perf_counter() - began)}
    times["Python: load"] = median(asyncio.run(_load(home, trace_id, steps)) for _ in range(3))
    times["`mellow trace`"] = bench.timed(mellow, home, "trace", trace_id)
    times["`mellow trace --json`"] = bench.timed(mellow, home, "trace", trace_id, "--json")
    with dashboard(home) as terminal:
        terminal.wait_for(["Done."])
        times["Dashboard: open"] = terminal.milliseconds("t", f"{steps:,} steps")
    with api(home) as call:
        times["HTTP: `/v1/traces/ID`"] = bench.timed(call, f"/v1/traces/{trace_id}")
    times["`mellow report`"] = bench.timed(
        mellow, home, "report", trace_id, "-o", "r.md", "--force"
    )
    return times


async def _load(home: Home, trace_id: str, steps: int) -> float:
    async with LogReader.open(home.log_file) as log:
        taken, trace = await elapsed(load_trace(log, trace_id))
    under_tools = sum(step.depth == 3 for step in trace.steps)
    if (len(trace.steps), under_tools) != (steps, steps // 3):
        raise BenchmarkError(f"Of {steps:,} steps, {under_tools:,} are requests under a tool call.")
    return taken
