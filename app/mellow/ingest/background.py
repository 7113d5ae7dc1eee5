"""Records on a thread of its own, for a program that the log must neither slow nor break."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from mellow.base.errors import MellowError
from mellow.base.text import plural

if TYPE_CHECKING:
    from mellow.capture.capture import Capture

T = TypeVar("T")

BACKLOG_BYTES = 256 * 2**20
_ITEM_BYTES = 200
_TIMEOUT_SECONDS = 15


class Background(Generic[T]):
    """A queue into a core that runs on its own thread.

    Any thread may `put` items, and `record` gets them in order. Nothing is raised to the caller:
    problems go to `on_problem`.
    """

    def __init__(
        self,
        record: Callable[["Capture", AsyncIterator[T]], Awaitable[None]],
        on_problem: Callable[[str], None],
    ) -> None:
        self._record = record
        self._on_problem = on_problem
        self._lock = threading.Lock()
        self._queue: deque[tuple[T, int]] = deque()
        self._queued_bytes = 0
        self._dropped = 0
        self._is_closed = False
        self._wake: Callable[[], object] | None = None
        self._opened = threading.Event()
        self._thread = threading.Thread(target=self._run, name="mellow", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wait_until_open(self) -> None:
        """Wait until the log is open, or has failed to open."""
        self._opened.wait(_TIMEOUT_SECONDS)

    def put(self, item: T, size: int = 0) -> None:
        """Queue an item without waiting. One with a `size` is dropped if the queue is full."""
        with self._lock:
            if self._is_closed:
                return
            if size and self._queued_bytes > BACKLOG_BYTES:
                self._dropped += 1
                return
            self._queue.append((item, size + _ITEM_BYTES))
            self._queued_bytes += size + _ITEM_BYTES
            self._wake_loop()

    def close(self) -> None:
        """Stop taking items, and wait until all that were put are in the log."""
        with self._lock:
            self._is_closed = True
            self._wake_loop()
        self._thread.join(_TIMEOUT_SECONDS)
        if self._thread.is_alive():
            self._on_problem("The log is too slow or is locked, so the last records are missing.")
        dropped = self._dropped
        if dropped:
            self._on_problem(f"The log fell behind, and missed {plural(dropped, 'message')}.")

    def _wake_loop(self) -> None:
        wake = self._wake
        self._wake = None
        if wake:
            with suppress(RuntimeError):  # The loop has ended, and has said why.
                wake()

    def _run(self) -> None:
        loop = asyncio.new_event_loop()
        loop.set_default_executor(_InlineExecutor())
        try:
            loop.run_until_complete(self._keep_recording())
        except Exception as error:
            reason = error if isinstance(error, MellowError | OSError) else type(error).__name__
            self._on_problem(f"Nothing more is recorded. {reason}")
        finally:
            with self._lock:
                self._is_closed = True
                self._queue.clear()
            self._opened.set()
            loop.close()

    async def _keep_recording(self) -> None:
        # Imported here, so that the caller's thread does not wait for it.
        from mellow.base.home import Home
        from mellow.core import open_core

        async with open_core(Home.find()) as core:
            self._opened.set()
            await self._record(core.capture, self._items())
        if problem := core.recorder.problem:
            self._on_problem(problem)

    async def _items(self) -> AsyncIterator[T]:
        """Yield the queued items as they come, until the queue is closed and empty."""
        loop = asyncio.get_running_loop()
        arrived = asyncio.Event()
        while True:
            with self._lock:
                taken = self._queue
                self._queue = deque()
                if not taken and self._is_closed:
                    return
                if not taken:
                    arrived.clear()
                    self._wake = lambda: loop.call_soon_threadsafe(arrived.set)
            if not taken:
                await arrived.wait()
            while taken:
                item, size = taken.popleft()
                with self._lock:
                    self._queued_bytes -= size
                yield item


class _InlineExecutor(ThreadPoolExecutor):
    """Runs each job at once, on the calling thread.

    Python's thread pools refuse work once the program is exiting, which is when the last records
    are written.
    """

    def submit(self, job: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        try:
            future.set_result(job(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future
