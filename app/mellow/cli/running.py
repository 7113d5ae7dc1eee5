"""Runs a command's coroutine so that a signal ends it in good order and the log is flushed."""

import signal
import sys
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from mellow.cli.output import tell

if TYPE_CHECKING:
    from mellow.core import Core
    from mellow.store.read.reader import LogReader

T = TypeVar("T")

_THREAD_TURN_SECONDS = 0.0002
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def run(command: Coroutine[Any, Any, T], *, until_signalled: bool = False) -> T:
    """With `until_signalled`, a signal is the normal way to end, and the exit status is 0."""
    import asyncio

    import uvloop

    from mellow.store.locks import defer_ctrl_z

    defer_ctrl_z()
    # SQLite's thread needs the GIL after each statement, and would wait 5 ms for a busy loop.
    sys.setswitchinterval(_THREAD_TURN_SECONDS)
    received: list[int] = []

    async def supervised() -> T:
        task = asyncio.ensure_future(command)

        def stop(number: int) -> None:
            # A second signal must not cut the flush short.
            if not received:
                task.cancel()
            received.append(number)

        for number in _ENDING_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        return await task

    try:
        return uvloop.run(supervised())
    except asyncio.CancelledError:
        raise typer.Exit(0 if until_signalled or not received else 128 + received[0]) from None


@contextmanager
def interruptible() -> Iterator[None]:
    """For a prompt. It blocks the event loop, which would otherwise sit on Ctrl-C."""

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
    from mellow.base.home import Home
    from mellow.store.opening import open_for_reading

    async with open_for_reading(Home.find()) as log:
        yield log


@asynccontextmanager
async def recording() -> AsyncIterator["Core"]:
    """A core for a command, which says at its end if its records are not in the log."""
    from mellow.base.home import Home
    from mellow.core import open_core

    async with open_core(Home.find()) as core:
        if core.warning:
            tell(core.warning)
        yield core
    if problem := core.recorder.problem:
        tell(problem)
