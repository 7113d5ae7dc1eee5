"""Reading a large log through the commands, HTTP and the dashboard, beside a small one."""

import sys
from functools import partial
from statistics import median
from subprocess import check_call

from benchmarks.bench import SMALL_LOG, Bench
from benchmarks.client import api
from benchmarks.logs import RARE_MODEL, RARE_WORD
from benchmarks.processes import mellow, serving
from benchmarks.table import FLAT, Figure, Results, Row, growth
from benchmarks.terminal import DASHBOARD_WITH_ROWS, ESCAPE, PAGE_UP, dashboard
from mellow.base.home import Home

_COMMANDS = (
    "--version", "--help", "log", f"log {RARE_WORD}", "log status:5xx --json", "show 5000",
    "trace", "why 5000", "status", "env", "doctor", "agent list", "keys list", "memory list",
)  # fmt: skip
_PAGES = 30


def measure(bench: Bench) -> Results:
    yield f"Browsing {bench.large_log:,} records, beside {SMALL_LOG:,}"
    yield Row(
        "Python's own start", Figure(bench.timed(check_call, [sys.executable, "-c", ""]), "ms")
    )
    homes = [bench.copy_with(records) for records in (bench.large_log, SMALL_LOG)]
    for timings in (_in_the_dashboard, _commands, _over_http):
        yield from growth(*(timings(bench, home) for home in homes), FLAT)


def _commands(bench: Bench, home: Home) -> dict[str, float]:
    run = partial(mellow, home, may_find_fault=True)
    with serving(home):
        return {f"`mellow {line}`": bench.timed(run, *line.split()) for line in _COMMANDS}


def _over_http(bench: Bench, home: Home) -> dict[str, float]:
    endings = ("", f"?filter={RARE_WORD}", "?before=5000", "/5000")
    paths = [f"/v1/activity{ending}" for ending in endings]
    with api(home) as call:
        return {f"HTTP: `{path}`": bench.timed(call, path) for path in paths}


def _in_the_dashboard(bench: Bench, home: Home) -> dict[str, float]:
    def session() -> dict[str, float]:
        with dashboard(home) as terminal:
            terminal.wait_for([*DASHBOARD_WITH_ROWS, "p95"])
            row = DASHBOARD_WITH_ROWS[-1]
            times = {"page up": median(terminal.settled(PAGE_UP, row) for _ in range(_PAGES))}
            terminal.settled("@", "Jump to a time")
            times["jump ten days back"] = terminal.settled("10d\r", row)
            terminal.settled(f"/{RARE_WORD}", RARE_WORD)
            times["search"] = terminal.settled("\r", RARE_MODEL)
            terminal.settled(ESCAPE, row)
            terminal.settled("otokens", "tokens, largest")
            times["sort by tokens"] = terminal.settled("\r", "tokens, largest first")
        return {f"Dashboard: {work}": taken for work, taken in times.items()}

    return bench.medians(session)
