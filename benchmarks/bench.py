"""What the benchmarks of one run share."""

import asyncio
import shutil
import sys
import tempfile
import zlib
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from random import Random
from statistics import median
from time import perf_counter
from typing import TypeVar

from benchmarks.isolation import is_isolated
from benchmarks.logs import build_home, traffic
from mellow.base.home import Home
from mellow.base.records import Entry
from mellow.store.schema import SCHEMA

SMALL_LOG = 10_000
_RUNNING = shutil.ignore_patterns("run")

T = TypeVar("T")


@dataclass
class Bench:
    is_quick: bool
    random: Random
    scratch: Path
    shelf: Path
    """Where the large logs are built, or found."""
    notes: set[str] = field(default_factory=set)
    """What was not measured, and why. They go under the table."""

    @property
    def large_log(self) -> int:
        return 100_000 if self.is_quick else 1_000_000

    @property
    def load_seconds(self) -> int:
        return 2 if self.is_quick else 8

    @property
    def rounds(self) -> int:
        return 1 if self.is_quick else 3

    def program(self, name: str) -> str | None:
        if (path := shutil.which(name)) is None:
            self.notes.add(f"`{name}` is not on PATH.")
        return path

    def exposed_program(self, name: str) -> str | None:
        """One that listens on every interface, and so may run only where there is no network."""
        if is_isolated():
            return self.program(name)
        self.notes.add(
            f"`{name}` listens on every interface, and `unshare -rn` does not work here."
        )
        return None

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def home_with(
        self, records: int, entries: Callable[[int, Random], Iterator[Entry]] = traffic
    ) -> Home:
        """Built through the real writer, unless it is on the shelf with today's schema."""
        folder = self.shelf / f"{entries.__name__}-{records}-{zlib.crc32(SCHEMA.encode()):08x}"
        if not folder.exists():
            print(f"  building a log of {records:,} records", file=sys.stderr)
            build_home(folder, islice(entries(records, self.random), records))
        return Home.at(folder)

    def copy_with(self, records: int) -> Home:
        """For work that adds to the log or takes from it. Those on the shelf stay as they are."""
        kept = self.home_with(records).data_folder
        return Home.at(shutil.copytree(kept, self.folder() / kept.name, ignore=_RUNNING))

    def timed(self, work: Callable[..., object], *arguments: object) -> float:
        """Milliseconds: the median of a few rounds."""
        return median(milliseconds(work, *arguments) for _ in range(self.rounds))

    def medians(self, timings: Callable[[], dict[str, float]]) -> dict[str, float]:
        rounds = [timings() for _ in range(self.rounds)]
        return {work: median(times[work] for times in rounds) for work in rounds[0]}


async def elapsed(work: Awaitable[T]) -> tuple[float, T]:
    """Milliseconds, and the result."""
    began = perf_counter()
    result = await work
    return 1000 * (perf_counter() - began), result


async def longest_pause(work: Awaitable[object]) -> float:
    """The most milliseconds that the event loop, and so a key, had to wait meanwhile."""
    running, longest = asyncio.ensure_future(work), 0.0
    while not running.done():
        due = perf_counter() + 0.005
        await asyncio.sleep(0.005)
        longest = max(longest, perf_counter() - due)
    await running
    return longest * 1000


def milliseconds(work: Callable[..., object], *arguments: object) -> float:
    began = perf_counter()
    work(*arguments)
    return 1000 * (perf_counter() - began)
