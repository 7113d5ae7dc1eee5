"""Diagnosing a run of 1,000 turns beside one of 100, where each turn resends the whole history."""

import asyncio

from benchmarks.bench import Bench, elapsed
from benchmarks.logs import new_home
from benchmarks.processes import BenchmarkError, mellow
from benchmarks.scripted import WARNING, record_run
from benchmarks.table import Results, growth
from benchmarks.terminal import dashboard
from mellow.analysis.findings.diagnosis import FindingMarks, diagnose, logged_steps
from mellow.analysis.traces.tree import load_trace
from mellow.base.home import Home
from mellow.store.read.reader import LogReader

_USUAL, _LARGE = 100, 1000
_PAGE = 50


def measure(bench: Bench) -> Results:
    yield f"Why, for {_LARGE:,} turns, beside {_USUAL}"
    yield from growth(_timings(bench, _LARGE), _timings(bench, _USUAL))


def _timings(bench: Bench, turns: int) -> dict[str, float]:
    home = new_home(bench.folder())
    trace_id = asyncio.run(record_run(home, bench.random, turns, kept_turns=turns + 1))
    times = bench.medians(lambda: asyncio.run(_in_python(home, trace_id)))
    times["`mellow why`"] = bench.timed(lambda: mellow(home, "why", may_find_fault=True))
    with dashboard(home) as terminal:
        terminal.wait_for(["Done."])
        times["Dashboard: why"] = terminal.milliseconds("w", WARNING, "close")
    return times


async def _in_python(home: Home, trace_id: str) -> dict[str, float]:
    async with LogReader.open(home.log_file) as log:
        trace = await load_trace(log, trace_id)
        diagnosing, findings = await elapsed(diagnose(log, trace))
        marking, _ = await elapsed(FindingMarks(log).among(logged_steps(trace)[-_PAGE:]))
    if [finding.rule for finding in findings] != ["hidden-warning"]:
        raise BenchmarkError(f"One warning was planted, and these were found: {findings}")
    return {"Python: diagnose": diagnosing, "Python: the table's marks": marking}
