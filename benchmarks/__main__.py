"""Runs the benchmarks and prints one table.

wrk, tmux and the peers come from PATH: mitmdump, mitmproxy, posting, phoenix, promptfoo,
claude-code-log and Portkey's gateway.
"""

import argparse
import os
import platform
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from random import Random

from benchmarks.bench import Bench
from benchmarks.isolation import isolate
from benchmarks.processes import BenchmarkError
from benchmarks.table import Row, as_markdown

USUAL = (
    "relay", "waits",
    "first-frame", "keys", "idle", "memory", "disk", "otlp", "run", "mcp-proxy", "filters",
    "browsing", "bodies", "traces", "why", "trace-diff", "scores", "evidence", "runtime", "agents",
    "breakpoints", "evals", "long-session", "agent-logs",
)  # fmt: skip
BENCHMARKS = (*USUAL, "soak")


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; by default all but soak"
    )
    parser.add_argument("--quick", action="store_true", help="short runs, and a tenth of the log")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep and reuse large logs")
    parser.add_argument("--seed", type=int, default=Random().getrandbits(32), help="repeat a run")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {unknown.pop()}; use {', '.join(BENCHMARKS)}")
    return options


def main() -> int:
    """The exit status is 1 if a benchmark could not run. A missed target is only marked."""
    options, status = read_options(), 0
    isolate()
    rows: list[Row | str] = []
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="mellow-bench-") as folder:
        scratch = Path(folder)
        shelf = options.keep.absolute() if options.keep else scratch
        bench = Bench(options.quick, Random(options.seed), scratch, shelf)
        for name in options.names or USUAL:
            print(f"{time.monotonic() - began:4.0f} s  {name}", file=sys.stderr)
            try:
                rows.extend(import_module(f"benchmarks.{name.replace('-', '_')}").measure(bench))
            except BenchmarkError as error:
                print(f"{name} failed. {error}", file=sys.stderr)
                status = 1
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    run = f"--seed {options.seed}, {time.monotonic() - began:.0f} s"
    print(f"{as_markdown(rows)}\n\n{machine}, Python {platform.python_version()}, {run}")
    for note in sorted(bench.notes):
        print(f"Not measured: {note}")
    return status


if __name__ == "__main__":
    sys.exit(main())
