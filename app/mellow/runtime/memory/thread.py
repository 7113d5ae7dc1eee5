"""One conversation with an agent, and its file: a heading, and then a line for each turn."""

import asyncio
import fcntl
import json
import os
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from mellow.base import jsontext
from mellow.base.home import open_private
from mellow.base.jsontext import Json
from mellow.capture.masking import Masker, Restorer
from mellow.dialects.conversation import Message
from mellow.runtime.events import RunEvent, RunResult
from mellow.runtime.memory.stored import (
    StoredMessage,
    TurnWriter,
    messages_in,
    note_made_up_values,
    restore_message,
)

T = TypeVar("T")

_POLL_SECONDS = 0.02
_DAMAGED_LINE_ERRORS = (ValueError, LookupError, TypeError, RecursionError)

_OTHERWISE = "start a new thread"
_MAX_CACHED_THREADS = 1000
_MAX_CACHED_BYTES = 64 * 2**20


class Heading(NamedTuple):
    """The first line of a thread's file."""

    id: str
    agent: str
    title: str
    edition: str
    """A random value that tells this thread apart from a deleted one with the same id."""

    def line(self) -> bytes:
        return f"{jsontext.dumps(self._asdict())}\n".encode()


def read_heading(file: BinaryIO) -> Heading | None:
    """The file's heading, or None if the file is empty or its first line is damaged."""
    file.seek(0)
    return next(read_lines(file.readline(), lambda fields: Heading(**fields)), None)


def read_lines(data: bytes, read: Callable[[Json], T]) -> Iterator[T]:
    """Parses each complete line with `read`, and skips those that are damaged."""
    for line in data.split(b"\n")[:-1]:
        with suppress(*_DAMAGED_LINE_ERRORS):
            yield read(json.loads(line))


def append(file: BinaryIO, line: bytes) -> int:
    """Appends a line, and returns the file's new size.

    It writes unbuffered, so that a failed write does not fail again when the file is closed.
    """
    end = os.fstat(file.fileno()).st_size
    if end and os.pread(file.fileno(), 1, end - 1) != b"\n":
        line = b"\n" + line
    while line:
        written = os.pwrite(file.fileno(), line, end)
        line = line[written:]
        end += written
    return end


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[BinaryIO]:
    """Opens or creates a thread's file, and holds an exclusive lock on it."""
    while True:
        with os.fdopen(open_private(path), "rb") as file:
            while not _try_lock(file):
                await asyncio.sleep(_POLL_SECONDS)
            # The thread may have been forgotten while we waited.
            if os.fstat(file.fileno()).st_nlink:
                os.utime(file.fileno())
                try:
                    yield file
                finally:
                    # Closing would not do if a tool has forked, since the child shares the lock.
                    fcntl.flock(file, fcntl.LOCK_UN)
                return


def _try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@dataclass(slots=True)
class _CachedThread:
    end: int
    """The offset in the file up to which `messages` has been read."""
    messages: list[Message | StoredMessage] = field(default_factory=list)
    """A StoredMessage is restored when it is first needed."""


# By edition, the least recently used first. It keeps this process's own turns unmasked.
_cache: OrderedDict[str, _CachedThread] = OrderedDict()
_cache_lock = threading.Lock()


class Thread:
    """A thread that one run holds.

    It reads only the turns that other processes have added since this one last held it.
    """

    def __init__(self, file: BinaryIO, heading: Heading, masker: Masker) -> None:
        self._file = file
        self._masker = masker
        self._writer = TurnWriter(masker)
        self._id = heading.id
        self._cached = _cached_thread(heading)
        file.seek(self._cached.end)
        # A last line with no newline is the turn that a killed process was in.
        for messages in read_lines(file.read() + b"\n", messages_in):
            self._cached.messages += messages
        self._cached.end = file.tell()

    async def messages(self, restorer: Restorer) -> list[Message]:
        """The thread's messages, unmasked. Raises MissingSecret if a secret is not found."""
        restored = []
        for index, message in enumerate(self._cached.messages):
            if isinstance(message, StoredMessage):
                note_made_up_values(message.masked, self._masker)
                place = f"message {index + 1} ({message.role}) of the thread {self._id}"
                message = await restore_message(message, restorer, place, _OTHERWISE)
                self._cached.messages[index] = message
            restored.append(message)
        return restored

    def add_turn(
        self, messages: Sequence[Message], events: Sequence[RunEvent], result: RunResult
    ) -> None:
        """Appends a finished turn. If that raises OSError, this process still remembers it."""
        self._cached.messages += messages
        self._cached.end = self._write(self._writer.line(messages, events, result))

    def save_progress(
        self, messages: Sequence[Message], events: Sequence[RunEvent], result: RunResult
    ) -> None:
        """Stores an unfinished turn. Its line has no newline, so listings skip it."""
        self._write(self._writer.line(messages, events, result).removesuffix(b"\n"))

    def _write(self, line: bytes) -> int:
        """Puts the line in place of any progress that this turn has saved."""
        os.ftruncate(self._file.fileno(), self._cached.end)
        return append(self._file, line)


def _cached_thread(heading: Heading) -> _CachedThread:
    """The thread's entry in the cache. Older entries are evicted to make room."""
    with _cache_lock:
        cached = _cache.pop(heading.edition, None) or _CachedThread(len(heading.line()))
        size = sum([other.end for other in _cache.values()])
        while size > _MAX_CACHED_BYTES or len(_cache) >= _MAX_CACHED_THREADS:
            size -= _cache.popitem(last=False)[1].end
        _cache[heading.edition] = cached
    return cached
