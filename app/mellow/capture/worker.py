"""A second process for the work on large bodies, which would stall the event loop.

A thread would not do: one regular expression, parse or copy of 60 MB holds the GIL throughout.
Large bytes pass through the pipes without it. The process starts with the first job, and ends
when it is idle or its parent has gone.

`streamed` gives one long job, such as reading the files of an import, a process of its own.
"""

import asyncio
import os
import pickle
import select
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar

from mellow.base.errors import MellowError

T = TypeVar("T")

Steps = Generator[Future[Any] | None, None, T]
"""Work that pauses. It yields a worker's job to wait for, or None to let other work in."""

LARGE_BODY = 2**20
"""From this many bytes on, masking or storing a body is a job for the worker."""

_IDLE_SECONDS = 30
_NICENESS = 5
_PYTHON = (sys.executable, "-P", "-c")


class Worker:
    """Runs jobs one at a time. A job that fails gives None, and its caller does it in place."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "mellow-worker")
        self._process: subprocess.Popen[bytes] | None = None
        self._submitted = 0
        self._done = 0

    @property
    def is_busy(self) -> bool:
        return self._done < self._submitted

    def submit(self, job: Callable[..., T], *arguments: object) -> Future[T | None]:
        """Starts a function of some module. Its arguments must not change until it is done."""
        future = self._thread.submit(self._run, job, arguments)
        self._submitted += 1
        return future

    async def run(self, job: Callable[..., T], *arguments: object) -> T | None:
        return await asyncio.shield(asyncio.wrap_future(self.submit(job, *arguments)))

    def close(self) -> None:
        """Ends the process. A job that it is running fails."""
        if process := self._process:
            process.kill()
            self._thread.submit(self._end_process).result()
        self._thread.shutdown(wait=False)

    def _run(self, job: Callable[..., T], arguments: tuple[object, ...]) -> T | None:
        try:
            process = self._running_process()
            assert process.stdin and process.stdout
            pickle.dump((job, arguments), process.stdin)
            process.stdin.flush()
            result: T = pickle.load(process.stdout)
        except Exception:  # It could not start, ran out of memory, or the job raised.
            self._end_process()
            return None
        finally:
            self._done += 1
        return result

    def _running_process(self) -> subprocess.Popen[bytes]:
        if self._process and self._process.poll() is None:
            return self._process
        self._end_process()
        self._process = _started(serve)
        return self._process

    def _end_process(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()
            self._process = None


@contextmanager
def streamed(job: Callable[..., None], *arguments: object) -> Iterator[Iterator[Any]]:
    """Runs `job(send, *arguments)` in a process of its own, and gives what it sends.

    The job waits while its messages are not taken. What it raises is raised here.
    """

    def messages(results: IO[bytes]) -> Iterator[Any]:
        try:
            while (message := pickle.load(results)) is not None:
                if isinstance(message, Exception):
                    raise message
                yield message
        except (EOFError, pickle.UnpicklingError):
            raise MellowError("A second process ended early, perhaps for lack of memory.") from None

    with _started(serve_one) as process:
        assert process.stdin and process.stdout
        try:
            with suppress(BrokenPipeError), process.stdin:
                pickle.dump((job, arguments), process.stdin)
            yield messages(process.stdout)
        finally:
            process.kill()


def _started(main: Callable[[], None]) -> subprocess.Popen[bytes]:
    name = main.__name__
    return subprocess.Popen(
        [*_PYTHON, f"from mellow.capture.worker import {name}; {name}()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # A traceback might quote a secret.
        start_new_session=True,  # After Ctrl-C there are still records to finish.
    )


async def run_steps(steps: Steps[T]) -> T:
    """Does the work, and lets the event loop go on during its pauses."""
    while True:
        try:
            job = next(steps)
        except StopIteration as done:
            result: T = done.value
            return result
        if job:
            await asyncio.shield(asyncio.wrap_future(job))
        else:
            await asyncio.sleep(0)


def serve() -> None:
    """The worker's main function."""
    os.nice(_NICENESS)
    jobs = sys.stdin.buffer
    with suppress(EOFError):
        while select.select([jobs], [], [], _IDLE_SECONDS)[0]:
            job, arguments = pickle.load(jobs)
            _send(job(*arguments))
            del arguments


def serve_one() -> None:
    """The main function of a process that `streamed` started."""
    job, arguments = pickle.load(sys.stdin.buffer)
    try:
        job(_send, *arguments)
    except Exception as error:
        _send(error)
    else:
        _send(None)


def _send(message: object) -> None:
    # Not sys.stdout: under PYTHONUNBUFFERED it may write only a part.
    with open(sys.stdout.fileno(), "wb", closefd=False) as results:
        pickle.dump(message, results)
