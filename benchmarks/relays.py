"""Mellow's gateway and its peers, each in front of the same upstream."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.bench import Bench
from benchmarks.load import gateway
from benchmarks.processes import count, listening
from mellow.base.records import Headers


class Relay(NamedTuple):
    port: int
    pid: int
    stored: Callable[[], float]
    """How many exchanges it has kept. Ask once it has stopped."""
    headers: Headers = ()


def relays(
    bench: Bench, upstream_port: int, *, streams: bool = False
) -> dict[str, Callable[[], AbstractContextManager[Relay]]]:
    """Mellow first, and then the peers that are installed."""
    found = {"Mellow": partial(mellow_relay, bench, upstream_port)}
    origin = f"http://127.0.0.1:{upstream_port}"
    if program := bench.program("mitmdump"):
        found["mitmdump"] = partial(_mitmdump, bench, program, origin, streams)
    if program := bench.exposed_program("gateway"):
        found["Portkey"] = partial(_portkey, bench, program, origin)
    return found


def count_flows(path: Path) -> int:
    """Each of mitmdump's flows is its length, a colon, that many bytes and one more."""
    flows = 0
    with path.open("rb") as file:
        while start := file.read(16):
            length = start.partition(b":")[0]
            file.seek(len(length) + int(length) + 2 - len(start), os.SEEK_CUR)
            flows += 1
    return flows


@contextmanager
def mellow_relay(bench: Bench, upstream_port: int, folder: Path | None = None) -> Iterator[Relay]:
    with gateway(bench, upstream_port, folder) as (home, port, process):
        yield Relay(port, process.pid, partial(count, home, "model:bench outcome:ok"))


@contextmanager
def _mitmdump(bench: Bench, program: str, origin: str, streams: bool) -> Iterator[Relay]:
    flows = bench.folder() / "flows"
    command = [program, "-q", "-w", str(flows), "--listen-host", "127.0.0.1"]
    command += ["--set", "stream_large_bodies=1", "--set", "store_streamed_bodies=true"] * streams
    command += ["--mode", f"reverse:{origin}", "--listen-port"]
    with listening(command, flows.parent) as (port, process):
        yield Relay(port, process.pid, partial(count_flows, flows))


@contextmanager
def _portkey(bench: Bench, program: str, origin: str) -> Iterator[Relay]:
    """It stores nothing, so every answer counts."""
    headers = [("x-portkey-provider", "openai"), ("x-portkey-custom-host", f"{origin}/v1")]
    with listening([program, "--headless", "--port="], bench.folder()) as (port, process):
        yield Relay(port, process.pid, lambda: float("inf"), headers)
