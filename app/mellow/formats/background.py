"""What export, import and verify share: the parts of a core that they use, and a worker thread."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

from mellow.base.home import Home
from mellow.capture.capture import Capture
from mellow.store.read.reader import LogReader
from mellow.store.retention.pruning import Progress
from mellow.store.write.recorder import Recorder

T = TypeVar("T")

_REPORT_SECONDS = 0.05


class _Stopped(BaseException):
    pass


async def in_thread(work: Callable[[Progress], T], progress: Progress | None) -> T:
    """Runs blocking work on a thread, and passes its progress to the event loop.

    The work must report often, since a cancellation reaches it as an exception from `report`. A
    report with a total of 0 shows nothing, and only checks for cancellation.
    """
    loop = asyncio.get_running_loop()
    is_stopped = False
    next_report = 0.0

    def report(done: int, total: int) -> None:
        nonlocal next_report
        if is_stopped:
            raise _Stopped
        if progress and total and (time.monotonic() >= next_report or done == total):
            next_report = time.monotonic() + _REPORT_SECONDS
            loop.call_soon_threadsafe(progress, done, total)

    def stop() -> None:
        nonlocal is_stopped
        is_stopped = True

    return await uncancelled(loop.run_in_executor(None, work, report), on_cancel=stop)


def first_half(progress: Progress | None) -> Progress:
    """Reports the first of two passes as the first half of the progress."""

    def report(done: int, total: int) -> None:
        if progress:
            progress(done, 2 * total)

    return report


def second_half(progress: Progress | None) -> Progress:
    """Reports the second of two passes as the second half of the progress."""

    def report(done: int, total: int) -> None:
        if progress:
            progress(total + done, 2 * total)

    return report


async def uncancelled(work: Awaitable[T], on_cancel: Callable[[], None] = lambda: None) -> T:
    """Awaits the work to its end. A cancellation reaches the caller only after that."""
    running = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        on_cancel()
        await asyncio.gather(running, return_exceptions=True)
        raise


class CoreParts(Protocol):
    """The parts of `mellow.core.Core` that this package uses. It cannot import `Core`."""

    @property
    def home(self) -> Home: ...

    @property
    def log(self) -> LogReader: ...

    @property
    def recorder(self) -> Recorder: ...

    @property
    def capture(self) -> Capture: ...
