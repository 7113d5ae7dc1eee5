"""The longest wait of a small call beside a huge one, and its longest wait alone."""

import json
import subprocess
import sys
from collections.abc import Sequence

from benchmarks.bench import Bench
from benchmarks.load import gateway, upstream
from benchmarks.logs import new_home
from benchmarks.processes import MELLOW, BenchmarkError, count, environment, listening, megabytes
from benchmarks.table import Figure, Results, Row
from mellow.base.home import Home

_PROGRAM = (sys.executable, "-m", "benchmarks.waits_program")
_AT_MOST = 10
_WORKS = {
    "stream": "a cancelled stream of 300,000 events",
    "download": "a 63 MB download",
    "request": "a 60 MB request",
    "socket-stream": "300,000 messages on a WebSocket",
    "socket-message": "a 60 MB message on a WebSocket",
    "socket-turn": "a 60 MB model call on a WebSocket",
}
_HTTP_2_WORKS = {
    "http2-download": "a 63 MB download over HTTP/2",
    "http2-request": "a 60 MB request over HTTP/2",
}


def measure(bench: Bench) -> Results:
    command = [*_PROGRAM, "serve"]
    with upstream(bench) as small_port, listening(command, bench.scratch) as (large_port, _):
        large_url = f"http://127.0.0.1:{large_port}"
        yield "A small call's longest wait at the gateway"
        for work, words in _WORKS.items():
            with gateway(bench, small_port) as (home, port, server):
                with home.settings_file.open("a") as settings:
                    settings.write(f'[providers.large]\nbase_url = "{large_url}"\n')
                url = f"http://127.0.0.1:{port}"
                waits = _waits(home, [], work, url, f"{url}/p/large")
                peak = Figure(megabytes(server.pid), "MB")
            yield _row(home, words, waits)
            yield Row("The server's peak memory", peak, Figure(200, "MB", "limit"), at_most=1)
        yield "A small call's longest wait under `mellow run`"
        for work, words in (_WORKS | _HTTP_2_WORKS).items():
            home = new_home(bench.folder())
            waits = _waits(
                home, [*MELLOW, "run"], work, f"http://127.0.0.1:{small_port}", large_url
            )
            yield _row(home, words, waits)


def _waits(home: Home, wrapper: Sequence[str], *arguments: str) -> dict[str, float]:
    command = [*wrapper, *_PROGRAM, "measure", *arguments]
    done = subprocess.run(command, env=environment(home.data_folder), capture_output=True)
    if done.returncode:
        raise BenchmarkError(f"The program failed. {done.stderr.decode()}")
    waits: dict[str, float] = json.loads(done.stdout)
    return waits


def _row(home: Home, words: str, waits: dict[str, float]) -> Row:
    huge = count(home, "url~huge -url~responses") + count(home, "url~responses kind:model")
    if count(home, "model:bench outcome:ok") != waits["calls"] or huge != 1:
        raise BenchmarkError(f"Not every call was stored beside {words}.")
    alone = Figure(waits["alone"], "ms", "alone")
    return Row(f"Beside {words}", Figure(waits["beside"], "ms"), alone, at_most=_AT_MOST)
