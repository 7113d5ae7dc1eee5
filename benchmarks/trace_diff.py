"""Comparing two traces of an agent that resends its history, at a usual size and ten times that."""

import asyncio
import time

from benchmarks.bench import Bench
from benchmarks.logs import new_home
from benchmarks.processes import BenchmarkError, mellow
from benchmarks.prose import passage
from benchmarks.scripted import ask, ask_for_tool
from benchmarks.table import Results, growth
from benchmarks.terminal import dashboard
from mellow.analysis.diff.traces import compare_traces
from mellow.base.home import Home
from mellow.base.jsontext import Json
from mellow.base.records import new_trace_id
from mellow.capture.context import Context
from mellow.core import open_core
from mellow.store.read.reader import LogReader
from mellow.views.trace_diff import trace_diff_lines

_USUAL, _LARGE = 20, 200
_RESULT_BYTES = 500


def measure(bench: Bench) -> Results:
    yield f"Diff of two traces of {_LARGE} turns, beside {_USUAL}"
    yield from growth(_timings(bench, _LARGE), _timings(bench, _USUAL))


def _timings(bench: Bench, turns: int) -> dict[str, float]:
    """The second run has one more turn, and then other results."""
    home = new_home(bench.folder())
    pages = {page: passage(bench.random, _RESULT_BYTES) for page in range(turns)}
    early, late = list(pages.items())[: turns // 2], list(pages)[turns // 2 :]
    other = dict([*early, (-1, "Index"), *((page, f"{pages[page]} Revised.") for page in late)])
    traces = [asyncio.run(_record(home, run)) for run in (pages, other)]
    times = bench.medians(lambda: {"Python": asyncio.run(_compare(home, traces, turns))})
    times["`mellow diff --traces`"] = bench.timed(mellow, home, "diff", "--traces", *traces)
    with dashboard(home) as terminal:
        terminal.wait_for(["Done."])
        terminal.milliseconds("t", "steps")
        terminal.milliseconds("d", "Compare with")
        times["Dashboard"] = terminal.milliseconds("\r", "irst difference")
    return times


async def _compare(home: Home, traces: list[str], parting_step: int) -> float:
    """From the log to the lines."""
    async with LogReader.open(home.log_file) as log:
        began = time.perf_counter()
        comparison = await compare_traces(log, *traces)
        trace_diff_lines(comparison, 80)
        taken = 1000 * (time.perf_counter() - began)
    if comparison.first_difference != parting_step:
        raise BenchmarkError(f"The first difference was put at {comparison.first_difference}.")
    return taken


async def _record(home: Home, pages: dict[int, str]) -> str:
    context = Context("run", trace_id := new_trace_id())
    history: list[Json] = [{"role": "user", "content": "Read on"}]
    async with open_core(home) as core:
        for page, text in pages.items():
            call = await ask_for_tool(core, context, history, "look_up", {"page": page})
            history.append({"role": "tool", "tool_call_id": call, "content": text})
        await ask(core, context, history, {"content": "Done."})
    return trace_id
