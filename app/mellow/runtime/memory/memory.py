"""Lists, opens and forgets threads and notes."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from mellow.base.errors import UsageError
from mellow.base.home import Home, write_private
from mellow.base.settings import SettingsFile
from mellow.base.text import one_line
from mellow.base.units import HOUR, now
from mellow.capture.masking import TOKEN, Masker
from mellow.runtime.events import RunEvent, RunResult
from mellow.runtime.memory.files import MemoryFolder, file_name
from mellow.runtime.memory.notes import Notes
from mellow.runtime.memory.stored import events_in
from mellow.runtime.memory.thread import (
    Heading,
    Thread,
    append,
    locked,
    read_heading,
    read_lines,
)

LONGEST_THREAD_ID = 256


class ThreadSummary(NamedTuple):
    """A thread as it is listed."""

    id: str
    agent: str
    title: str
    updated_us: int
    turns: int


class Memory:
    """The threads and notes of all agents."""

    def __init__(self, home: Home, settings: SettingsFile, masker: Masker) -> None:
        self._threads = MemoryFolder(home, settings, "threads")
        self._notes = MemoryFolder(home, settings, "notes")
        self.notes = Notes(self._notes, masker)
        self._masker = masker
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._pruned_us = 0

    def threads(self, agent_title: str | None = None) -> list[ThreadSummary]:
        """Lists the threads, or one agent's, the newest first."""
        return [summary for summary, _ in self._summaries(agent_title)]

    def history(self, thread_id: str) -> list[RunEvent | RunResult]:
        """Each turn's events, with deltas merged, and then its result."""
        try:
            _, _, turns = self._path(thread_id).read_bytes().partition(b"\n")
        except FileNotFoundError:
            return []
        return [event for turn in read_lines(turns, events_in) for event in turn]

    def branch(self, thread_id: str, before_run: str) -> str | None:
        """Copies the turns before the one with this run's record id to a new thread.

        Returns the new thread's id, or None if there are no such turns.
        """
        try:
            with self._path(thread_id).open("rb") as file:
                heading = read_heading(file)
                lines = list(takewhile(lambda line: before_run not in _run_ids(line), file))
        except FileNotFoundError:
            return None
        if not heading or not lines:
            return None
        copy = heading._replace(id=os.urandom(8).hex(), edition=os.urandom(8).hex())
        write_private(self._path(copy.id), b"".join([copy.line(), *lines]))
        return copy.id

    def forget(self, thread_id: str) -> bool:
        """Deletes a thread, and returns whether it existed."""
        try:
            self._path(thread_id).unlink()
        except FileNotFoundError:
            return False
        return True

    def clear(self) -> int:
        """Deletes every thread and note, and returns how many there were."""
        files = [*self._threads.files(), *self._notes.files()]
        for _, path in files:
            path.unlink(missing_ok=True)
        return len(files)

    def prune(self) -> None:
        """Deletes what has outlived its retention."""
        self._pruned_us = now()
        # Listing a folder deletes its expired files.
        self._threads.files()
        self._notes.files()

    @asynccontextmanager
    async def hold(self, thread_id: str, agent_title: str, message: str) -> AsyncIterator[Thread]:
        """Opens a thread for one run, after waiting for its other runs in any process.

        A thread that does not exist is made, with `message` as its title.
        """
        if not 0 < len(thread_id) <= LONGEST_THREAD_ID:
            raise UsageError(f"A thread's id must have 1 to {LONGEST_THREAD_ID} characters.")
        if now() - self._pruned_us > HOUR:
            self.prune()
        self._threads.create()
        # The file's lock alone would not keep the order of arrival.
        lock = self._locks.setdefault(thread_id, asyncio.Lock())
        async with lock, locked(self._path(thread_id)) as file:
            heading = read_heading(file)
            if heading is None:
                heading = self._new_heading(thread_id, agent_title, message)
                # The file is new, or else its heading was damaged and its turns stay.
                file.seek(0)
                turns = file.read().partition(b"\n")[2]
                os.ftruncate(file.fileno(), 0)
                append(file, heading.line() + turns)
            if heading.agent != agent_title:
                raise UsageError(f"That thread is not {agent_title}'s. Give another id, or none.")
            yield Thread(file, heading, self._masker)

    def _new_heading(self, thread_id: str, agent_title: str, message: str) -> Heading:
        title = one_line(self._masker.text(message), 80)
        return Heading(self._masker.text(thread_id), agent_title, title, os.urandom(8).hex())

    def _path(self, thread_id: str) -> Path:
        # An id that holds a secret is listed masked, and can be opened by that name too.
        if TOKEN.search(thread_id):
            for summary, path in self._summaries(None):
                if summary.id == thread_id:
                    return path
        return self._threads.file(file_name(thread_id))

    def _summaries(self, agent_title: str | None) -> Iterator[tuple[ThreadSummary, Path]]:
        for used, path in self._threads.files():
            with suppress(FileNotFoundError), path.open("rb") as file:
                heading = read_heading(file)
                if heading and agent_title in (None, heading.agent):
                    turns = file.read().count(b"\n")
                    yield ThreadSummary(heading.id, heading.agent, heading.title, used, turns), path


def _run_ids(line: bytes) -> list[str]:
    """The record id of a stored turn's run, or none if the line is damaged."""
    return list(read_lines(line + b"\n", lambda turn: turn["result"]["recordId"]))
