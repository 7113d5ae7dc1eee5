"""The command of a run as its root record keeps it, and how a rerun gets it back.

The record's request is the masked shell line. Its headers hold the folder, a keyed hash of the
exact command, and any argument that is not valid UTF-8. Format 1 has only the line.
"""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from mellow.base.errors import UsageError
from mellow.base.records import Entry, Headers, Payload, header
from mellow.base.text import as_text, well_formed
from mellow.capture.masking import TOKEN, Masker, Restorer, masked_command

_FOLDER = "folder"
_HASH = "command-hash"
_MASK_PREFIX = "__masked_"


class Command(NamedTuple):
    """A program's arguments and the folder that it starts in, unmasked."""

    words: Sequence[str]
    folder: str | None
    """None if it is not known."""

    def recorded(self, masker: Masker) -> tuple[str, Headers]:
        """The masked shell line, and the headers that go with it."""
        line = masked_command(list(map(well_formed, self.words)), masker)
        headers = [(_HASH, _hash(self.words, masker))]
        if self.folder:
            headers.append((_FOLDER, _escaped(masker.text(self.folder), self.folder)))
        for number, (word, shown) in enumerate(zip(self.words, shlex.split(line), strict=True)):
            if shown != word and not TOKEN.search(shown):
                headers.append((f"argument-{number}", _escaped(shown, word)))
        return line, headers


def present_folder() -> str | None:
    """The working folder, or None if it has been deleted."""
    try:
        return str(Path.cwd())
    except OSError:
        return None


def recorded_line(root: Entry) -> str:
    """The masked shell line of a run."""
    return as_text((root.content.request or Payload()).body)


async def restored_command(root: Entry, masker: Masker, restorer: Restorer) -> Command:
    """A run's exact command, with its secrets put back. Raises UsageError if it cannot be had."""
    headers = (root.content.request or Payload()).headers
    try:
        words = shlex.split(recorded_line(root))
    except ValueError:
        words = []
    if not words:
        raise UsageError(f"The log holds no command for {root.record.reference}. Record it again.")
    for number, word in enumerate(words):
        exact = _unescaped(header(headers, f"argument-{number}"))
        words[number] = exact or await _unmasked(word, "the command", restorer)
    expected = header(headers, _HASH)
    if expected and _hash(words, masker) != expected:
        raise UsageError(
            f"The command of {root.record.reference} cannot be put together as it was: a secret "
            "in it has another value or spelling. Record it again, with the secret in a variable."
        )
    folder = await _unmasked(_unescaped(header(headers, _FOLDER)), "the folder", restorer)
    return Command(words, folder or None)


async def _unmasked(text: str, place: str, restorer: Restorer) -> str:
    for token in dict.fromkeys(TOKEN.findall(text)):
        secret = restorer.look_up(token) or await restorer.ask(
            token,
            f"{token} in {place} stands for a secret that Mellow does not store.",
            "Put its value in any environment variable.",
        )
        text = text.replace(token, secret)
    return text


def _hash(words: Sequence[str], masker: Masker) -> str:
    """Keyed, so that it tests no guess of a secret. It must not look like a mask."""
    token = masker.token(" ".join(quote(os.fsencode(word)) for word in words))
    return token.removeprefix(_MASK_PREFIX).strip("_")


def _escaped(masked: str, exact: str) -> str:
    """A header's value that keeps every byte, unless the text held a secret."""
    text = masked if TOKEN.search(masked) else exact
    return quote(os.fsencode(text), safe="/ @+,=")


def _unescaped(value: str) -> str:
    return unquote(value, errors="surrogateescape")
