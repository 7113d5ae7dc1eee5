"""One conversation with an agent, held by one run at a time."""

import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

from mellow.dialects.conversation import Message
from mellow.masking.masker import Masker
from mellow.masking.restoring import Restorer
from mellow.runtime.memory.stored import (
    StoredMessage,
    messages_in,
    note_made_up_values,
    restore_message,
    write_turn,
)
from mellow.runtime.memory.thread_file import Heading, append, read_lines
from mellow.runtime.progress import RunEvent, RunResult

_OTHERWISE = "start a new thread"
_MOST_THREADS = 1000
_MOST_BYTES = 64 * 2**20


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
