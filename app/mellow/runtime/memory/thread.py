"""One conversation with an agent, and its file. A lock lets one run hold it at a time."""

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
from mellow.capture.masking.masker import Masker
from mellow.capture.masking.restoring import Restorer
from mellow.dialects.conversation import Message
from mellow.runtime.events import RunEvent, RunResult
from mellow.runtime.memory.stored import (
    StoredMessage,
    messages_in,
    note_made_up_values,
    restore_message,
    write_turn,
)

T = TypeVar("T")

_POLL_SECONDS = 0.02
_DAMAGE = (ValueError, LookupError, TypeError, RecursionError)

_OTHERWISE = "start a new thread"
_MOST_THREADS = 1000
_MOST_BYTES = 64 * 2**20


class Heading(NamedTuple):
    id: str
    agent: str
    title: str
    edition: str
    """Tells a thread from one that had the same id and was forgotten."""

    def line(self) -> bytes:
        return f"{jsontext.dumps(self._asdict())}\n".encode()


def read_heading(file: BinaryIO) -> Heading | None:
    file.seek(0)
    return next(read_lines(file.readline(), lambda fields: Heading(**fields)), None)


def read_lines(data: bytes, read: Callable[[Json], T]) -> Iterator[T]:
    """A line that a crash cut short, or that was damaged, costs only its own turn."""
    for line in data.split(b"\n")[:-1]:
        with suppress(*_DAMAGE):
            yield read(json.loads(line))


def append(file: BinaryIO, line: bytes) -> int:
    """Returns where the file now ends. No buffer is left to fail again as the file closes."""
    end = os.fstat(file.fileno()).st_size
    if end and os.pread(file.fileno(), 1, end - 1) != b"\n":
        line = b"\n" + line
    while line:
        written = os.pwrite(file.fileno(), line, end)
        line, end = line[written:], end + written
    return end


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[BinaryIO]:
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
class _Read:
    end: int
    """How much of the file the messages stand for."""
    messages: list[Message | StoredMessage] = field(default_factory=list)
    """One that was read from the file is restored when it is first needed."""


# The process's own turns keep their real text here, whichever of its runtimes made them.
_recent: OrderedDict[str, _Read] = OrderedDict()
_recent_lock = threading.Lock()


class Thread:
    """Reads only the turns that other processes have added since this one last held it."""

    def __init__(self, file: BinaryIO, heading: Heading, masker: Masker) -> None:
        self._file, self._masker = file, masker
        self._id = heading.id
        self._read = _recall(heading)
        file.seek(self._read.end)
        # A last line with no end is the turn that a killed process was in.
        for messages in read_lines(file.read() + b"\n", messages_in):
            self._read.messages += messages
        self._read.end = file.tell()

    async def messages(self, restorer: Restorer) -> list[Message]:
        """With their real text. Raises MissingSecret if a secret cannot be put back."""
        restored = []
        for index, message in enumerate(self._read.messages):
            if isinstance(message, StoredMessage):
                note_made_up_values(message.masked, self._masker)
                place = f"message {index + 1} ({message.role}) of the thread {self._id}"
                message = await restore_message(message, restorer, place, _OTHERWISE)
                self._read.messages[index] = message
            restored.append(message)
        return restored

    def add_turn(
        self, messages: Sequence[Message], events: Sequence[RunEvent], result: RunResult
    ) -> None:
        """If the file cannot be written, the thread still goes on in this process."""
        self._read.messages += messages
        self._read.end = self._write(write_turn(messages, events, result, self._masker))

    def save_progress(
        self, messages: Sequence[Message], events: Sequence[RunEvent], result: RunResult
    ) -> None:
        """Stores an unfinished turn. Its line has no end, so listings pass over it."""
        self._write(write_turn(messages, events, result, self._masker).removesuffix(b"\n"))

    def _write(self, line: bytes) -> int:
        """Puts the line in place of any progress that this turn has saved."""
        os.ftruncate(self._file.fileno(), self._read.end)
        return append(self._file, line)


def _recall(heading: Heading) -> _Read:
    with _recent_lock:
        read = _recent.pop(heading.edition, None) or _Read(len(heading.line()))
        size = sum([other.end for other in _recent.values()])
        while size > _MOST_BYTES or len(_recent) >= _MOST_THREADS:
            size -= _recent.popitem(last=False)[1].end
        _recent[heading.edition] = read
    return read
