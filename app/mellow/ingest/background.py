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
_PATIENCE_SECONDS = 15


class Background(Generic[T]):
    """Hands what any thread `put`s to `record`, in order. Problems go to `complain`."""

    def __init__(
        self,
        record: Callable[["Capture", AsyncIterator[T]], Awaitable[None]],
        complain: Callable[[str], None],
    ) -> None:
        self._record, self._complain = record, complain
        self._lock = threading.Lock()
        self._waiting: deque[tuple[T, int]] = deque()
        self._backlog = self._dropped = 0
        self._is_closed = False
        self._wake: Callable[[], object] | None = None
        self._opened = threading.Event()
        self._thread = threading.Thread(target=self._run, name="mellow", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wait_until_open(self) -> None:
        """Also returns if the log cannot be opened."""
        self._opened.wait(_PATIENCE_SECONDS)

    def put(self, item: T, size: int = 0) -> None:
        with self._lock:
            if self._is_closed:
                return
            if size and self._backlog > BACKLOG_BYTES:
                self._dropped += 1
                return
            self._waiting.append((item, size + _ITEM_BYTES))
            self._backlog += size + _ITEM_BYTES
            self._rouse()

    def close(self) -> None:
        """Returns once all that was put is in the log."""
        with self._lock:
            self._is_closed = True
            self._rouse()
        self._thread.join(_PATIENCE_SECONDS)
        if self._thread.is_alive():
            self._complain("The log is too slow or is locked, so the last records are missing.")
        if dropped := self._dropped:
            self._complain(f"The log fell behind, and missed {plural(dropped, 'message')}.")

    def _rouse(self) -> None:
        wake, self._wake = self._wake, None
        if wake:
            with suppress(RuntimeError):  # The loop has ended, and has said why.
                wake()

    def _run(self) -> None:
        loop = asyncio.new_event_loop()
        loop.set_default_executor(_Inline())
        try:
            loop.run_until_complete(self._keep_recording())
        except Exception as error:
            reason = error if isinstance(error, MellowError | OSError) else type(error).__name__
            self._complain(f"Nothing more is recorded. {reason}")
        finally:
            with self._lock:
                self._is_closed = True
                self._waiting.clear()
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
            self._complain(problem)

    async def _items(self) -> AsyncIterator[T]:
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        while True:
            with self._lock:
                taken, self._waiting = self._waiting, deque()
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
                    self._backlog -= size
                yield item


class _Inline(ThreadPoolExecutor):
    """Python's pools refuse work once the program is exiting, which is when the last is written."""

    def submit(self, job: Callable[..., T], /, *given: Any, **named: Any) -> Future[T]:
        future: Future[T] = Future()
        try:
            future.set_result(job(*given, **named))
        except Exception as error:
            future.set_exception(error)
        return future
