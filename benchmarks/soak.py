"""Ten minutes of 200 streams at once, with a dashboard attached in tmux."""

import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from statistics import median, quantiles
from typing import NamedTuple

from benchmarks import idle
from benchmarks.bench import Bench
from benchmarks.load import gateway, upstream
from benchmarks.processes import MELLOW, count, cpu_seconds, megabytes, mellow
from benchmarks.streams import stream
from benchmarks.table import Figure, Results, Row, leaves_keys_free
from benchmarks.terminal import EMPTY_DASHBOARD, ESCAPE, QUIT, Terminal, on_terminal
from mellow.base.home import Home

_STREAMS, _PACE = 200, 0.05
_STRETCHES = 10
_FILLED = 7  # Until about then, the caches of resent messages and of turns are still filling.
_GROWTH = 1.02


class Stretch(NamedTuple):
    """A tenth of the soak, with the memory of the server and the dashboard at its end."""

    keys: list[float]
    memory: dict[str, float]


def measure(bench: Bench) -> Results:
    if not bench.program("tmux"):
        return
    seconds = 40 if bench.is_quick else 600
    yield f"Soak: {seconds} s of {_STREAMS} streams, each {1 / _PACE:.0f} tokens/s"
    with (
        upstream(bench, _PACE) as upstream_port,
        gateway(bench, upstream_port) as (home, port, server),
        _in_tmux(home) as (terminal, dashboard_pid),
        ProcessPoolExecutor(1) as callers,
    ):
        pids = {"Server": server.pid, "Dashboard": dashboard_pid}
        calls = callers.submit(stream, bench, port, at_once=_STREAMS, pace=_PACE, seconds=seconds)
        stretches = [_stretch(terminal, pids, seconds / _STRETCHES) for _ in range(_STRETCHES)]
        terminal.watch_until(calls.done)
        for name, pid in pids.items():
            first, late, last = (stretches[at].memory[name] for at in (0, _FILLED - 1, -1))
            ours, beside = Figure(last, "MB"), Figure(late, "MB", f"after {_FILLED} tenths")
            yield Row(f"{name}, memory at the end", ours, beside, at_most=_GROWTH)
            yield Row("″", ours, Figure(first, "MB", "after a tenth"))
            yield Row(f"{name}, CPU", Figure(100 * cpu_seconds(pid) / seconds, "%"))
        yield from _key_rows(stretches)
        yield from idle.idle_rows(bench, "Idle afterwards", terminal, dashboard_pid)
    yield Row("Records", Figure(count(home), ""), Figure(calls.result(), "requests"), 1, 1)
    mellow(home, "verify")
    yield Row("The chain holds", Figure(count(home, ""), "records"))


def _stretch(terminal: Terminal, pids: dict[str, int], seconds: float) -> Stretch:
    until = time.monotonic() + seconds
    terminal.press("/")
    keys = terminal.key_times(int(seconds))
    terminal.press(ESCAPE)
    terminal.watch_until(lambda: time.monotonic() > until)
    return Stretch(keys, {name: megabytes(pid, "VmRSS") for name, pid in pids.items()})


def _key_rows(stretches: list[Stretch]) -> Results:
    first = Figure(median(stretches[0].keys), "ms", "in the first tenth")
    yield Row("Key to paint at the end, median", Figure(median(stretches[-1].keys), "ms"), first)
    keys = [taken for stretch in stretches for taken in stretch.keys]
    yield leaves_keys_free("Key to paint, p95", quantiles(keys, n=20)[-1])
    yield Row("Key to paint, worst", Figure(max(keys), "ms"))


@contextmanager
def _in_tmux(home: Home) -> Iterator[tuple[Terminal, int]]:
    """The terminal that tmux is attached to, and the pid of the dashboard inside."""
    settings = home.data_folder / "tmux.conf"
    settings.write_text("set -g status off\nset -g escape-time 0\nset -g destroy-unattached on\n")
    tmux = ["tmux", "-S", str(home.data_folder / "tmux"), "-f", str(settings)]
    with on_terminal([*tmux, "new-session", *MELLOW, "tui"], home.data_folder, QUIT) as terminal:
        terminal.wait_for(EMPTY_DASHBOARD)
        yield terminal, int(subprocess.check_output([*tmux, "display", "-p", "#{pane_pid}"]))
