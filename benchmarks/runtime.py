"""What the runtime costs for each step of a tool loop, in short runs and in long ones."""

import asyncio
import logging
import os
import sys
import time
from random import Random
from statistics import median

import uvloop

from benchmarks.bench import Bench
from benchmarks.logs import new_home
from benchmarks.processes import BenchmarkError, listening
from benchmarks.prose import passage
from benchmarks.table import Results, growth
from mellow.base.home import Home
from mellow.core import Core, open_core
from mellow.plugins import builtin_debug, registered
from mellow.runtime.agents import Agent, AgentFile
from mellow.runtime.tools.functions import function_tool

_SHORT, _LONG = 5, 200
_RESULT_BYTES = 500
_PLUGINS = {"no plugins": (), "all eight plugins": builtin_debug.ALL}


def measure(bench: Bench) -> Results:
    yield f"A step of an agent's run of {_LONG}, beside a run of {_SHORT}"
    folder = bench.folder()
    with listening([sys.executable, "-m", "benchmarks.looping_model"], folder) as (port, _):
        home = new_home(folder, port)
        costs = uvloop.run(_costs(home, bench.random, rounds=3 * bench.rounds))
    long, short = ({f"Python: {p}": costs[p, steps] for p in _PLUGINS} for steps in (_LONG, _SHORT))
    yield from growth(long, short, 1.5)


async def _costs(home: Home, random: Random, rounds: int) -> dict[tuple[str, int], float]:
    """The cases take turns, so that a busy moment on the machine falls on all of them."""
    times: dict[tuple[str, int], list[float]] = {}
    logger = logging.getLogger(builtin_debug.__name__)
    logger.setLevel(logging.DEBUG)
    logger.addHandler(logging.FileHandler(os.devnull))
    async with open_core(home) as core:
        for _ in range(rounds):
            for plugins, hooks in _PLUGINS.items():
                for steps in (_SHORT, _LONG):
                    with registered(hooks):
                        cost = await _cost(core, random, steps)
                    times.setdefault((plugins, steps), []).append(cost)
    return {case: median(costs) for case, costs in times.items()}


async def _cost(core: Core, random: Random, steps: int) -> float:
    """Milliseconds a step, over as many steps in short runs as in one long run, all on disk."""
    results = [passage(random, _RESULT_BYTES) for _ in range(_LONG)]

    async def look_up(page: int) -> str:
        return results.pop()

    tools = [function_tool(look_up, approval="auto")]
    agent = Agent("bench", AgentFile(model=f"local/{steps}", max_steps=steps))
    runs, stored = _LONG // steps, await core.log.count()
    began = time.perf_counter()
    for _ in range(runs):
        answered = await core.runtime.answer(agent, "Read on", source="library", tools=tools)
        if answered.error:
            raise BenchmarkError(f"A run failed: {answered.result.error}")
    while core.bus.in_flight:
        await asyncio.sleep(0.001)
    elapsed = time.perf_counter() - began
    # Each step is a model call and a tool call, but for the last, whose place the run takes.
    if (added := await core.log.count() - stored) < 2 * _LONG:
        raise BenchmarkError(f"Only {added} of {2 * _LONG} records were stored.")
    return 1000 * elapsed / _LONG
