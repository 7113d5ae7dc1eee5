"""Load from wrk, through a relay, to an upstream on loopback."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.bench import Bench
from benchmarks.logs import new_home
from benchmarks.processes import BenchmarkError, Process, listening, serving
from benchmarks.prose import corpus
from mellow.base.home import Home
from mellow.base.records import Headers


class Load(NamedTuple):
    prompt_bytes: int
    resent_messages: int
    connections: int
    headers: Headers = ()


class Outcome(NamedTuple):
    answered: int
    seconds: float
    median_ms: float

    @property
    def rate(self) -> float:
        return self.answered / self.seconds


UNIQUE = Load(prompt_bytes=4096, resent_messages=0, connections=32)
RESENT = Load(prompt_bytes=2048, resent_messages=100, connections=32)
FROM_AN_SDK = UNIQUE._replace(
    headers=[
        ("Authorization", f"Bearer sk-proj-{'Bench0' * 20}"),
        ("Accept", "application/json"),
        ("Accept-Encoding", "gzip, deflate"),
        ("Connection", "keep-alive"),
        ("User-Agent", "OpenAI/Python 2.0.0"),
        *(
            (f"X-Stainless-{name}", "0")
            for name in ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Retry-Count")
        ),
    ]
)
SERIAL = Load(prompt_bytes=4096, resent_messages=0, connections=1)


@contextmanager
def upstream(bench: Bench, pace: float = 0) -> Iterator[int]:
    """With a pace, every answer is a stream that has so many seconds between its tokens."""
    command = [sys.executable, "-m", "benchmarks.upstream", str(pace)]
    with listening(command, bench.scratch) as (port, _):
        yield port


@contextmanager
def gateway(
    bench: Bench, upstream_port: int, folder: Path | None = None
) -> Iterator[tuple[Home, int, Process]]:
    """It has two providers, as most do, and so must route each call by its model."""
    home = new_home(folder or bench.folder(), upstream_port)
    with home.settings_file.open("a") as settings:
        settings.write(f'[providers.other]\nbase_url = "http://127.0.0.1:{upstream_port}/other"\n')
        settings.write('[log]\nretention = "forever"\n')
    with serving(home) as (port, process):
        yield home, port, process


def apply(
    bench: Bench, load: Load, port: int, headers: Headers = (), seconds: int | None = None
) -> Outcome:
    prose = bench.scratch / "prose.txt"
    # The script cuts it anywhere, so it may hold nothing that JSON must escape.
    prose.write_text(corpus().replace('"', "'").replace("\\", "/"))
    command = [
        *("wrk", "-t1", f"-c{load.connections}", f"-d{seconds or bench.load_seconds}s"),
        *("--timeout", "30s", *(f"-H{name}: {value}" for name, value in [*load.headers, *headers])),
        *("-s", Path(__file__).with_suffix(".lua"), f"http://127.0.0.1:{port}", "--"),
        *(prose, load.prompt_bytes, load.resent_messages, bench.random.getrandbits(30)),
    ]
    report = subprocess.check_output(list(map(str, command)), text=True)
    answered, duration_us, median_us, failed = map(int, report.splitlines()[-1].split())
    if failed or not answered:
        raise BenchmarkError(f"Requests failed under load:\n{report}")
    return Outcome(answered, duration_us / 1e6, median_us / 1e3)
