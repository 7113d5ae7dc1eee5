"""What a breakpoint adds to a relayed call: one that does not match, and one that edits."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.bench import Bench
from benchmarks.load import RESENT, SERIAL, Load, apply, gateway, upstream
from benchmarks.processes import MELLOW, BenchmarkError, end, environment
from benchmarks.table import Results, growth
from mellow.base.home import Home

_BREAKPOINTS = {"Not matched": "model:other", "Held and edited": "model:bench"}


def measure(bench: Bench) -> Results:
    if not bench.program("wrk"):
        return
    yield "A call past `mellow break`, of 200 KB beside 20 KB"
    loads = (SERIAL._replace(prompt_bytes=RESENT.prompt_bytes, resent_messages=n) for n in (99, 9))
    yield from growth(*(_timings(bench, load) for load in loads))


def _timings(bench: Bench, load: Load) -> dict[str, float]:
    with upstream(bench) as upstream_port, gateway(bench, upstream_port) as (home, port, _):
        times = {"No breakpoint": apply(bench, load, port, seconds=1).median_ms}
        for work, condition in _BREAKPOINTS.items():
            with _holding(home, condition):
                times[work] = apply(bench, load, port, seconds=2).median_ms
    return times


@contextmanager
def _holding(home: Home, condition: str) -> Iterator[None]:
    said = home.data_folder / "rulings.txt"
    with said.open("wb") as file:
        command = [*MELLOW, "break", condition, "--set", "temperature=0"]
        process = subprocess.Popen(command, env=environment(home.data_folder), stderr=file)
    try:
        while not said.stat().st_size and process.poll() is None:
            time.sleep(0.05)
        if process.poll() is not None:
            raise BenchmarkError(said.read_text())
        yield
    finally:
        end(process)
