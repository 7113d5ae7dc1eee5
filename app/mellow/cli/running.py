"""What commands need around their work: the event loop, signals, and an open log or core."""

import signal
import sys
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from mellow.cli.output import print_stderr

if TYPE_CHECKING:
    from mellow.core import Core
    from mellow.store.read.reader import LogReader

T = TypeVar("T")

_GIL_SWITCH_SECONDS = 0.0002
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def run(command: Coroutine[Any, Any, T], *, until_signalled: bool = False) -> T:
    """Runs a command's coroutine. A signal cancels it, so that the log is still flushed.

    With `until_signalled`, a signal is the normal way to end, and the exit status is 0.
    """
    import asyncio

    import uvloop

    from mellow.store.locks import defer_ctrl_z

    defer_ctrl_z()
    # SQLite's thread needs the GIL after each statement, and would wait 5 ms for a busy loop.
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    received: list[int] = []

    async def supervised() -> T:
        task = asyncio.ensure_future(command)

        def stop(number: int) -> None:
            # A second signal must not cut the flush short.
            if not received:
                task.cancel()
            received.append(number)

        for number in _ENDING_SIGNALS:
            is_under_nohup = number == signal.SIGHUP and signal.getsignal(number) is signal.SIG_IGN
            if not is_under_nohup:
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        return await task

    try:
        return uvloop.run(supervised())
    except asyncio.CancelledError:
        if until_signalled or not received:
            raise typer.Exit(0) from None
        raise typer.Exit(128 + received[0]) from None


@contextmanager
def interruptible() -> Iterator[None]:
    """Lets Ctrl-C abort a blocking prompt, during which the event loop handles no signals."""

    def abort(*_: object) -> None:
        raise typer.Abort

    handlers = [signal.signal(number, abort) for number in _ENDING_SIGNALS]
    try:
        yield
    except EOFError:
        abort()
    finally:
        for number, handler in zip(_ENDING_SIGNALS, handlers, strict=True):
            signal.signal(number, handler)


@asynccontextmanager
async def reading_log() -> AsyncIterator["LogReader"]:
    """Opens the user's log for reading."""
    from mellow.base.home import Home
    from mellow.store.opening import open_for_reading

    async with open_for_reading(Home.find()) as log:
        yield log


@asynccontextmanager
async def recording() -> AsyncIterator["Core"]:
    """Opens a core. At the end it warns if the command's records did not reach the log."""
    from mellow.base.home import Home
    from mellow.core import open_core

    async with open_core(Home.find()) as core:
        if core.warning:
            print_stderr(core.warning)
        yield core
    problem = core.recorder.problem
    if problem:
        print_stderr(problem)
