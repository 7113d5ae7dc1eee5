"""What a long conversation takes on disk, beside the bytes that were sent."""

import asyncio
from random import Random

import orjson

from benchmarks.bench import Bench
from benchmarks.logs import new_home
from benchmarks.processes import BenchmarkError, count
from benchmarks.prose import passage
from benchmarks.scripted import ask
from benchmarks.table import Figure, Results, Row
from mellow.base.home import Home
from mellow.capture.context import Context
from mellow.core import open_core

_TURNS = 200
_QUESTION_BYTES, _ANSWER_BYTES = 2500, 1000


def measure(bench: Bench) -> Results:
    yield "Disk"
    home = new_home(bench.folder())
    sent = asyncio.run(_converse(home, bench.random))
    if count(home) != _TURNS:
        raise BenchmarkError("Some turns were not stored.")
    stored = sum(file.stat().st_size for file in home.data_folder.glob("activity.db*"))
    ours, beside = Figure(stored / 2**20, "MB"), Figure(sent / 2**20, "MB", "sent")
    yield Row(f"A conversation of {_TURNS} turns", ours, beside, at_most=1 / 50)


async def _converse(home: Home, random: Random) -> int:
    """Returns the bytes sent."""
    messages, sent = [], 0
    async with open_core(home) as core:
        for _ in range(_TURNS):
            messages.append({"role": "user", "content": passage(random, _QUESTION_BYTES)})
            sent += len(orjson.dumps(messages))
            answer = {"content": passage(random, _ANSWER_BYTES)}
            # One transaction a turn, as when a model takes its time.
            await core.recorder.settled(await ask(core, Context("gateway"), messages, answer))
    return sent
