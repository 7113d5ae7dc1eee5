"""File locks between the processes that write, prune and verify the log.

Ctrl-Z is handled here too: a process that was suspended with the write lock would block all others.
"""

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

_thread_lock = threading.Lock()
"""Held by the thread that has the write lock."""
suspend_pending = threading.Event()
"""Set while Ctrl-Z waits for a write to end. No new write begins, and a long one gives up."""

_WRITER_POLL_SECONDS = 0.001
_PRUNER_POLL_SECONDS = 0.05


def defer_ctrl_z() -> None:
    """Makes Ctrl-Z wait until no write is in progress.

    Call it on the main thread, and only in Mellow's own commands: a user's program keeps its
    signals.
    """
    if signal.getsignal(signal.SIGTSTP) is signal.SIG_DFL:
        signal.signal(signal.SIGTSTP, lambda *_: suspend())


def suspend() -> None:
    """Stops this process between two writes, and returns when it is resumed."""
    if suspend_pending.is_set():
        return
    with _between_writes():
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)


@contextmanager
def _between_writes() -> Iterator[None]:
    suspend_pending.set()
    try:
        with _thread_lock:
            yield
    finally:
        suspend_pending.clear()


def head_file(path: Path) -> Path:
    """The file that serves as the write lock, and holds a copy of the chain's head."""
    return path.with_suffix(".head")


def pruning_file(path: Path) -> Path:
    return path.with_suffix(".pruning")


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    """Locks the file without waiting. Returns whether it succeeded."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_unowned(lock_file: Path) -> bool:
    """Whether no process holds a lock on this file, which means that its owner has ended."""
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
    """Waits up to `seconds` for the write lock, and yields the head file's descriptor.

    SQLite's own lock is not enough, as it lets a busy writer starve the others.
    """
    lock = open_private(head_file(path))
    deadline = time.monotonic() + seconds
    try:
        while not _try_write_lock(lock):
            if time.monotonic() > deadline:
                raise LogHeld(path)
            os.utime(lock)  # See `watch_for_waiters`.
            time.sleep(_WRITER_POLL_SECONDS)
        try:
            yield lock
        finally:
            # Closing would not free it if the program has forked meanwhile.
            fcntl.flock(lock, fcntl.LOCK_UN)
            _thread_lock.release()
    finally:
        os.close(lock)


def _try_write_lock(lock: int) -> bool:
    if suspend_pending.is_set() or not _thread_lock.acquire(blocking=False):
        return False
    is_taken = False
    try:
        is_taken = try_lock(lock)
        return is_taken
    finally:
        if not is_taken:
            _thread_lock.release()


def watch_for_waiters(lock: int) -> Callable[[], bool]:
    """Returns a function that tells the lock's holder whether another writer is waiting.

    A waiting writer keeps updating the file's modification time.
    """
    os.utime(lock, (0, 0))
    return lambda: os.fstat(lock).st_mtime > 0


@asynccontextmanager
async def pruning_lock(path: Path, *, shared: bool = False) -> AsyncIterator[None]:
    """Takes the pruning lock: exclusive to prune, or shared to keep pruning out.

    While it is shared the log only grows, so a long read needs no long transaction.
    """
    lock = open_private(pruning_file(path))
    try:
        while not try_lock(lock, shared=shared):
            await asyncio.sleep(_PRUNER_POLL_SECONDS)
        yield
    finally:
        os.close(lock)
