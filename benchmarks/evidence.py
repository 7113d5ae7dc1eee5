"""Verify, export, import and prune, on a log and on one ten times its size."""

import subprocess
import time

from benchmarks.bench import Bench, milliseconds
from benchmarks.logs import new_home
from benchmarks.processes import MELLOW, BenchmarkError, count, environment, megabytes, mellow
from benchmarks.table import Figure, Results, Row, growth
from benchmarks.terminal import DASHBOARD_WITH_ROWS, EMPTY_DASHBOARD, ESCAPE, dashboard
from mellow.base.home import Home

_FLAT_MEMORY = 1.2
_CLEAR_FIELD = "\x15"


def measure(bench: Bench) -> Results:
    sizes = bench.large_log, bench.large_log // 10
    yield "Verify {:,} records, beside {:,}".format(*sizes)
    (large_ms, large_mb), (small_ms, small_mb) = (_verify(bench.home_with(n)) for n in sizes)
    yield from growth({"`mellow verify`": large_ms}, {"`mellow verify`": small_ms})
    yield Row("Its memory", Figure(large_mb, "MB"), Figure(small_mb, "MB"), at_most=_FLAT_MEMORY)
    sizes = bench.large_log // 50, bench.large_log // 500
    yield "Export, import and prune {:,} records, beside {:,}".format(*sizes)
    yield from growth(*(_timings(bench, records) for records in sizes))


def _verify(home: Home) -> tuple[float, float]:
    """Milliseconds, and peak megabytes."""
    variables, began, peak = environment(home.data_folder), time.perf_counter(), 0.0
    with subprocess.Popen([*MELLOW, "verify"], env=variables, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, megabytes(process.pid))
            time.sleep(0.01)
    if process.returncode:
        raise BenchmarkError(
            f"{home.log_file} did not verify. If it is from another version, delete it."
        )
    return 1000 * (time.perf_counter() - began), peak


def _timings(bench: Bench, records: int) -> dict[str, float]:
    home, times = bench.copy_with(records), {}
    files = {suffix: home.data_folder / f"all.{suffix}" for suffix in ("jsonl", "csv", "md", "har")}
    for suffix, file in files.items():
        times[f"`mellow export`, {suffix}"] = milliseconds(mellow, home, "export", "-o", file)
    times["`mellow verify`, jsonl"] = milliseconds(mellow, home, "verify", files["jsonl"])
    for suffix in ("jsonl", "har"):
        empty = new_home(bench.folder())
        times[f"`mellow import`, {suffix}"] = milliseconds(mellow, empty, "import", files[suffix])
        if count(empty, "source:import") < records:
            raise BenchmarkError(f"Some records of the {suffix} file were not imported.")
    times |= _in_the_dashboard(home, new_home(bench.folder()))
    settings = home.settings_file
    settings.write_text(settings.read_text().replace('"forever"', '"10d"'))
    times["`mellow prune`, half"] = milliseconds(mellow, home, "prune")
    if count(home, "") > 0.6 * records:
        raise BenchmarkError("Too little was pruned.")
    return times | {"`mellow clear`, the rest": milliseconds(mellow, home, "clear", "--yes")}


def _in_the_dashboard(home: Home, empty: Home) -> dict[str, float]:
    file = home.data_folder / "shown.jsonl"
    with dashboard(home) as terminal:
        terminal.wait_for(DASHBOARD_WITH_ROWS)
        terminal.settled("v", "against an export")
        verifying = terminal.settled("\r", "is intact")
        terminal.press(ESCAPE)
        terminal.watch(0.5)  # Otherwise the next key would read as Alt and that key.
        terminal.settled("x", "Format")
        terminal.settled(f"{_CLEAR_FIELD}{file.name}", file.name)
        exporting = terminal.settled("\r", f"to {file}")
        terminal.watch(0.5)  # Until the form has closed, quitting would ask first.
    with dashboard(empty) as terminal:
        terminal.wait_for(EMPTY_DASHBOARD)
        terminal.settled(f"I{file}", file.name)
        importing = terminal.settled("\r", "source:import shows them")
    works = ("Dashboard: verify", "Dashboard: export", "Dashboard: import")
    return dict(zip(works, (verifying, exporting, importing), strict=True))
