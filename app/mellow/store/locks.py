"""The file locks that keep the log's writers, pruners and checkers apart."""

import asyncio
import fcntl
import os
import signal
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from mellow.base.home import open_private
from mellow.store.errors import LogHeld

writing = threading.Lock()
"""Held by whichever thread has the writers' lock."""
is_waiting = threading.Event()
"""Set while Ctrl-Z waits. No write begins then, and a long one gives up."""

_WRITER_POLL_SECONDS = 0.001
_PRUNER_POLL_SECONDS = 0.05


def defer_ctrl_z() -> None:
    """For the main thread of Mellow's own commands. A user's program keeps its signals."""
    if signal.getsignal(signal.SIGTSTP) is signal.SIG_DFL:
        signal.signal(signal.SIGTSTP, lambda *_: suspend())


def suspend() -> None:
    """Stops this process between two writes, and returns when it is resumed."""
    if is_waiting.is_set():
        return
    with _between_writes():
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)


@contextmanager
def _between_writes() -> Iterator[None]:
    is_waiting.set()
    try:
        with writing:
            yield
    finally:
        is_waiting.clear()


def head_file(path: Path) -> Path:
    """Is the writers' lock, and holds the chain's head outside the database."""
    return path.with_suffix(".head")


def pruning_file(path: Path) -> Path:
    return path.with_suffix(".pruning")


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_unowned(lock_file: Path) -> bool:
    """Whether the process that locked this file has ended."""
    try:
        lock = os.open(lock_file, os.O_RDWR)
    except FileNotFoundError:
        return True
    try:
        return try_lock(lock)
    finally:
        os.close(lock)


@contextmanager
def write_lock(path: Path, seconds: float) -> Iterator[int]:
    """Blocks, then yields the head file. SQLite's own lock lets a busy writer starve others."""
    lock, deadline = open_private(head_file(path)), time.monotonic() + seconds
    try:
        while not _take(lock):
            if time.monotonic() > deadline:
                raise LogHeld(path)
            os.utime(lock)
            time.sleep(_WRITER_POLL_SECONDS)
        try:
            yield lock
        finally:
            # Closing would not free it if the program has forked meanwhile.
            fcntl.flock(lock, fcntl.LOCK_UN)
            writing.release()
    finally:
        os.close(lock)


def _take(lock: int) -> bool:
    if is_waiting.is_set() or not writing.acquire(blocking=False):
        return False
    is_taken = False
    try:
        return (is_taken := try_lock(lock))
    finally:
        if not is_taken:
            writing.release()


def watch_for_waiters(lock: int) -> Callable[[], bool]:
    """For the holder of the write lock. Whoever waits for it keeps touching the file."""
    os.utime(lock, (0, 0))
    return lambda: os.fstat(lock).st_mtime > 0


@asynccontextmanager
async def pruning_lock(path: Path, *, shared: bool = False) -> AsyncIterator[None]:
    """While it is shared the log only grows, so a long read needs no long transaction."""
    lock = open_private(pruning_file(path))
    try:
        while not try_lock(lock, shared=shared):
            await asyncio.sleep(_PRUNER_POLL_SECONDS)
        yield
    finally:
        os.close(lock)
