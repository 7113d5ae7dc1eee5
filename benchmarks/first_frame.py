"""From starting the process to the first useful screen, beside peers with nothing loaded."""

import sys
import time
from collections.abc import Sequence
from functools import partial
from statistics import median

from benchmarks.bench import Bench
from benchmarks.logs import new_home
from benchmarks.screens import Start, peer_screens
from benchmarks.table import Figure, Results, Row
from benchmarks.terminal import DASHBOARD_WITH_ROWS, EMPTY_DASHBOARD, QUIT, dashboard, on_terminal

_FLOORS = {
    "An empty Textual app": "",
    "The same, with typer and one pydantic model": (
        "import typer, pydantic; pydantic.create_model('Settings', theme=(str, ''))()"
    ),
}
_EMPTY_APP = """
from textual.app import App
from textual.widgets import Static
class Empty(App):
    def compose(self): yield Static("Painted")
Empty().run()
"""


def measure(bench: Bench) -> Results:
    yield "First frame"
    runs = 2 if bench.is_quick else 5
    peers = {
        name.partition(",")[0]: Figure(_seconds(start, (), runs), "s", name)
        for name, start in peer_screens(bench).items()
    }
    empty = _seconds(partial(dashboard, new_home(bench.folder())), EMPTY_DASHBOARD, runs)
    yield Row("Empty log", Figure(empty, "s"), peers.get("posting"), at_most=0.5)
    home = bench.home_with(bench.large_log)
    full = Figure(_seconds(partial(dashboard, home), DASHBOARD_WITH_ROWS, runs), "s")
    yield Row(f"{bench.large_log:,} records", full, peers.get("posting"), at_most=0.5)
    if "mitmproxy" in peers:
        yield Row("″", full, peers["mitmproxy"])
    for work, imports in _FLOORS.items():
        start = partial(
            on_terminal, [sys.executable, "-c", imports + _EMPTY_APP], bench.folder(), QUIT
        )
        yield Row(work, Figure(_seconds(start, ["Painted"], runs), "s"), peers.get("posting"))


def _seconds(start: Start, texts: Sequence[str], runs: int) -> float:
    """The median, after one run that warms the caches."""
    times = []
    for _ in range(1 + runs):
        with start() as terminal:
            terminal.wait_for(texts)
            times.append(time.perf_counter() - terminal.began)
    return median(times[1:])
