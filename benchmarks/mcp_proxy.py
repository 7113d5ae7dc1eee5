"""What `mellow mcp-proxy` adds to a tool call, with a large result and a usual one."""

import subprocess
import sys
from collections.abc import Sequence
from statistics import median

import orjson

from benchmarks.bench import Bench, milliseconds
from benchmarks.logs import new_home
from benchmarks.processes import MELLOW, BenchmarkError, count, environment
from benchmarks.prose import passage
from benchmarks.table import Results, growth
from mellow.base.home import Home

_USUAL, _LARGE = 4_000, 40_000
_CALLS = 500
# Answers each call with its own parameters.
_SERVER = """
import sys
for line in sys.stdin.buffer:
    sys.stdout.buffer.write(line.replace(b'"method":"tools/call","params"', b'"result"', 1))
    sys.stdout.buffer.flush()
"""


def measure(bench: Bench) -> Results:
    yield f"`mellow mcp-proxy`, {_LARGE // 1000} KB each way, beside {_USUAL // 1000} KB"
    yield from growth(_added(bench, _LARGE), _added(bench, _USUAL))


def _added(bench: Bench, size: int) -> dict[str, float]:
    home, server = new_home(bench.folder()), [sys.executable, "-c", _SERVER]
    lines = [_call(number, passage(bench.random, size)) for number in range(_CALLS)]
    direct = _round_trips(server, home, lines)
    proxied = _round_trips([*MELLOW, "mcp-proxy", "--", *server], home, lines)
    if (stored := count(home, "tool:echo outcome:ok")) != _CALLS:
        raise BenchmarkError(f"{stored} of {_CALLS} calls were stored.")
    return {
        "Added to the first answer": proxied[0] - direct[0],
        "Added to each call": median(proxied) - median(direct),
    }


def _call(number: int, text: str) -> bytes:
    parameters = {"name": "echo", "arguments": {"text": text}}
    call = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": parameters}
    return orjson.dumps(call) + b"\n"


def _round_trips(command: Sequence[str], home: Home, lines: list[bytes]) -> list[float]:
    def call(line: bytes) -> None:
        server.stdin.write(line)
        server.stdin.flush()
        server.stdout.readline()

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(home.data_folder), **pipes) as server:
        times = [milliseconds(call, line) for line in lines]
        server.communicate()
    return times
