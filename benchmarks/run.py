"""`mellow run` beside mitmdump, each recording one program's model calls over HTTPS."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

import uvloop

from benchmarks.bench import Bench
from benchmarks.logs import new_home
from benchmarks.processes import MELLOW, BenchmarkError, count, environment, listening
from benchmarks.prose import corpus
from benchmarks.relays import count_flows
from benchmarks.table import Figure, Results, Row, growth
from benchmarks.upstream import Connection
from mellow.capture.http.policy import users_roots
from mellow.ingest.run.endpoint import CertificateAuthority

PROGRAM = (sys.executable, str(Path(__file__).with_name("run_program.py")))
PROMPT_CHARACTERS = 4096


class Timing(NamedTuple):
    """In milliseconds."""

    until_start: float
    whole: float
    call: float


def measure(bench: Bench) -> Results:
    yield "`mellow run`"
    with _secure_upstream(bench.folder()) as (url, roots):
        stage = Stage(bench, url, roots, bench.folder(), bench.program("mitmdump"))
        short = stage.medians(calls=1, rounds=3 if bench.is_quick else 5)
        yield _row("Until the program starts", [t.until_start for t in short[1:]])
        yield _row("A program of one call, start to end", [t.whole for t in short[1:]])
        replays = []
        for calls in (100, 1000):
            direct, *recorded = stage.medians(calls, rounds=1 if bench.is_quick else 3)
            added = [timing.call - direct.call for timing in recorded]
            yield _row(f"Added to each of {calls:,} HTTPS calls", added, at_most=0.5)
            replays.insert(0, {"`--replay` of 1,000 calls, beside 100": stage.replay().whole})
        yield from growth(*replays)


def _row(work: str, figures: Sequence[float], at_most: float = 1) -> Row:
    peer = Figure(figures[1], "ms", "mitmdump") if figures[1:] else None
    return Row(work, Figure(figures[0], "ms"), peer, at_most=at_most)


@dataclass
class Stage:
    bench: Bench
    url: str
    roots: Path
    folder: Path
    mitmdump: str | None
    prompts: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.home = new_home(self.folder)
        self.environment = environment(self.folder) | {"SSL_CERT_FILE": str(self.roots)}
        self.medians(calls=1, rounds=1)  # Each makes its files once, mitmdump its authority.

    def medians(self, calls: int, rounds: int) -> list[Timing]:
        """With no proxy, with Mellow and with mitmdump, in turn so that noise meets them alike."""
        ways = [self._direct, self._mellow, *[self._mitmdump] * bool(self.mitmdump)]
        text, timings = corpus(), []
        for _ in range(rounds):
            starts = [self.bench.random.randrange(len(text) // 2) for _ in range(calls)]
            self.prompts = [text[start : start + PROMPT_CHARACTERS] for start in starts]
            timings.append([way() for way in ways])
        return [Timing(*map(median, zip(*way, strict=True))) for way in zip(*timings, strict=True)]

    def replay(self) -> Timing:
        return self._timed([*MELLOW, "run", "--replay", "last"], self.environment, time.time())

    def _direct(self) -> Timing:
        return self._timed([], self.environment, time.time())

    def _mellow(self) -> Timing:
        before = count(self.home)
        timing = self._timed([*MELLOW, "run"], self.environment, time.time())
        self._check(count(self.home) - before)
        return timing

    def _mitmdump(self) -> Timing:
        flows = self.folder / "flows"
        command = [self.mitmdump, "-q", "-w", str(flows), "--listen-host", "127.0.0.1"]
        command += ["--set", f"ssl_verify_upstream_trusted_ca={self.roots}", "--listen-port"]
        authority, began = self.folder / ".mitmproxy" / "mitmproxy-ca-cert.pem", time.time()
        with listening(command, self.folder) as (port, _):
            while not (authority.exists() and authority.stat().st_size):
                time.sleep(0.05)  # At its first start it listens before it has an authority.
            through = {"https_proxy": f"http://127.0.0.1:{port}", "SSL_CERT_FILE": str(authority)}
            timing = self._timed([], self.environment | through, began)
        whole = 1000 * (time.time() - began)
        self._check(count_flows(flows))
        return timing._replace(whole=whole)

    def _timed(self, wrapper: list[str], variables: dict[str, str], began: float) -> Timing:
        command, prompts = [*wrapper, *PROGRAM, self.url], json.dumps(self.prompts)
        done = subprocess.run(command, input=prompts, env=variables, capture_output=True, text=True)
        ended = time.time()
        if done.returncode:
            raise BenchmarkError(done.stderr)
        started, seconds = json.loads(done.stdout)
        return Timing(1000 * (started - began), 1000 * (ended - began), 1000 * median(seconds))

    def _check(self, stored: int) -> None:
        if stored != len(self.prompts):
            raise BenchmarkError(f"{stored:,} of {len(self.prompts):,} calls were stored.")


@contextmanager
def _secure_upstream(folder: Path) -> Iterator[tuple[str, Path]]:
    """Its URL, and a file of the system's roots and its own, as a user's machine would have."""
    authority, loop, roots = (
        CertificateAuthority(folder),
        uvloop.new_event_loop(),
        folder / "roots.pem",
    )
    roots.write_bytes(b"\n".join([*users_roots(), authority.certificate]))
    starting = loop.create_server(
        Connection, "127.0.0.1", 0, ssl=authority.context_for("127.0.0.1")
    )
    server = loop.run_until_complete(starting)
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", roots
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
