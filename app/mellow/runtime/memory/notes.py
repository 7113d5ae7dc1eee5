"""Notes that an agent saves in one thread and recalls in any other, and the tools for that."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mellow.base import jsontext
from mellow.base.errors import MellowError
from mellow.base.home import write_private
from mellow.capture.masking import Masker, Restorer
from mellow.runtime.memory.files import MemoryFolder, file_name
from mellow.runtime.memory.stored import NOT_KEPT, VERSION, Masks, mask, restore
from mellow.runtime.tools.functions import function_tool
from mellow.runtime.tools.tool import BadCall, Tool

LONGEST_NOTE = 4000
MAX_RECALLED = 10

_WORD = re.compile(r"\w+")

# The real text of this process's notes that hold a secret, by the mask token of that text.
_real_texts: dict[str, str] = {}


class Note(NamedTuple):
    """A saved note. Its text is masked."""

    agent: str
    text: str
    updated_us: int


class _StoredNote(NamedTuple):
    note: Note
    masks: Masks | None
    path: Path


class Notes:
    """Saves and recalls notes, each in a file of its own."""

    def __init__(self, folder: MemoryFolder, masker: Masker) -> None:
        self._folder = folder
        self._masker = masker

    def save(self, agent: str, text: str) -> str:
        """Saves a note with its secrets masked, and returns its text. Raises MellowError."""
        text = text.strip()
        if not 0 < len(text) <= LONGEST_NOTE:
            raise MellowError(f"A note must have 1 to {LONGEST_NOTE:,} characters.")
        masked, masks = mask(text, self._masker, by_model=True)
        if masks:
            _real_texts[masks.original] = text
        self._folder.create()
        path = self._folder.file(file_name(agent) + file_name(masked))
        fields = {
            "version": VERSION,
            "agent": agent,
            "text": masked,
            "masks": list(masks) if masks else None,
        }
        write_private(path, jsontext.dumps(fields).encode())
        return text

    async def recall(self, agent: str, query: str, restorer: Restorer) -> list[str]:
        """The unmasked notes that hold most of the query's words, or with no query the latest.

        Raises MissingSecret if a secret in one of them cannot be put back.
        """
        words = set(_WORD.findall(query.casefold()))

        def score(stored: _StoredNote) -> int:
            return sum(word in stored.note.text.casefold() for word in words)

        found = [stored for stored in self._read(agent) if score(stored) or not words]
        texts = []
        for stored in sorted(found, key=score, reverse=True)[:MAX_RECALLED]:
            # Tells the masker that the model wrote this, so it stays unmasked in the result.
            self._masker.text(stored.note.text, by_model=True)
            texts.append(await _real_text(stored, restorer))
            with suppress(FileNotFoundError):
                os.utime(stored.path)
        return texts

    def all(self, agent: str | None = None) -> list[Note]:
        """Lists the notes, or one agent's, the latest first."""
        return [stored.note for stored in self._read(agent)]

    def _read(self, agent: str | None) -> Iterator[_StoredNote]:
        for used, path in self._folder.files("" if agent is None else file_name(agent)):
            with suppress(FileNotFoundError, ValueError, TypeError, KeyError):
                fields = jsontext.loads(path.read_bytes())
                note = Note(fields["agent"], fields["text"], used)
                masks = Masks(*fields["masks"]) if fields.get("masks") else None
                if "version" not in fields and NOT_KEPT in note.text:
                    masks = Masks([NOT_KEPT], "")
                yield _StoredNote(note, masks, path)


async def _real_text(stored: _StoredNote, restorer: Restorer) -> str:
    note, masks, path = stored
    if masks is None:
        return note.text
    if masks.original in _real_texts:
        return _real_texts[masks.original]
    place = f"{path}, a note of {note.agent},"
    return await restore(note.text, masks, restorer, place, "delete that file")


def note_tools(notes: Notes, agent: str, restorer: Restorer) -> list[Tool]:
    """The `save_note` and `recall_notes` tools for one agent."""

    # Both are async so that they stay on the loop's thread, which the masker belongs to.
    async def save_note(text: str) -> str:
        """Save a short note that you can recall in later conversations.

        Args:
            text: One fact, written so that it makes sense alone.
        """
        try:
            return f"Saved: {notes.save(agent, text)}"
        except MellowError as error:
            raise BadCall(str(error)) from None

    async def recall_notes(query: str = "") -> str:
        """Find notes that you saved earlier.

        Args:
            query: Words to look for. Leave it out to get the latest notes.
        """
        found = [f"- {text}" for text in await notes.recall(agent, query, restorer)]
        return "\n".join(found) or "No note was found."

    return [
        function_tool(save_note, approval="auto"),
        function_tool(recall_notes, approval="auto", read_only=True),
    ]
