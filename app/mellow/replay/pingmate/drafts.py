"""Keeps edited requests on disk, so that a quit or a dropped link loses nothing."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter

from mellow.base.home import Home, file_version, write_private
from mellow.capture.masking import TOKEN, Masker
from mellow.replay.pingmate.draft import Draft


@dataclass(frozen=True, slots=True)
class KeptDraft:
    """A draft as it is stored."""

    __pydantic_config__ = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    key: str
    draft: Draft
    unfinished: tuple[str, str] | None = None
    """A field's key and text that does not fit it yet, such as half-typed JSON."""


def draft_key(draft: Draft) -> str:
    """The key to keep a draft under: the same for all drafts of one record or saved request."""
    if draft.file:
        return hashlib.sha256(f"{draft.file}#{draft.name}".encode()).hexdigest()[:16]
    if draft.original:
        return f"record-{draft.original.seq}"
    return os.urandom(8).hex()


class Drafts:
    """The drafts folder, with one JSON file for each draft."""

    def __init__(self, home: Home, masker: Masker) -> None:
        self._folder = home.drafts_folder
        self._masker = masker
        self._versions: dict[str, tuple[int, ...]] = {}

    def keep(self, kept: KeptDraft) -> str:
        """Save a draft, and return its key.

        The key is a new one if the old one holds edits that were not resumed. Secrets that the user
        typed are masked like any other, and asked for again later.
        """
        key = kept.key
        if not self._may_overwrite(key):
            key = f"{key}-{os.urandom(3).hex()}"
        # A file's variables may be secrets too. They are read from the file again.
        draft = replace(kept.draft.masked(self._masker), variables={})
        unfinished = kept.unfinished
        if unfinished:
            # Text that fits no field has no place for a mask to name.
            unfinished = unfinished[0], self._without_new_secrets(unfinished[1])
        masked = KeptDraft(key, draft, unfinished)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        write_private(self._file(key), _adapter().dump_json(masked, warnings=False))
        self._versions[key] = file_version(self._file(key))
        return key

    def discard(self, key: str) -> None:
        if self._may_overwrite(key):
            self._file(key).unlink(missing_ok=True)

    def resume(self, key: str) -> KeptDraft | None:
        """Read a draft to go on editing it. `keep` then overwrites it."""
        self._versions[key] = file_version(self._file(key))
        return self._read(key)

    def set_aside(self, key: str) -> None:
        """Stop editing the draft under this key, so that `keep` and `discard` leave it alone."""
        self._versions.pop(key, None)

    def all(self) -> list[KeptDraft]:
        """Every draft, the most recently edited first."""
        return list(self._newest_first())

    def latest(self) -> KeptDraft | None:
        return next(self._newest_first(), None)

    def _without_new_secrets(self, text: str) -> str:
        """The text with its secrets removed. Masks that it already had stay."""
        masked = self._masker.text(text)
        return TOKEN.sub(lambda token: token[0] if token[0] in text else "", masked)

    def _newest_first(self) -> Iterator[KeptDraft]:
        files = sorted(self._folder.glob("*.json"), key=os.path.getmtime, reverse=True)
        for file in files:
            kept = self._read(file.stem)
            if kept:
                yield kept

    def _read(self, key: str) -> KeptDraft | None:
        with suppress(OSError, ValueError):
            return _adapter().validate_json(self._file(key).read_bytes())
        return None

    def _may_overwrite(self, key: str) -> bool:
        """Whether the file is absent, or unchanged since this process last read or wrote it."""
        return file_version(self._file(key)) in ((), self._versions.get(key))

    def _file(self, key: str) -> Path:
        return self._folder / f"{key}.json"


@cache
def _adapter() -> TypeAdapter[KeptDraft]:
    return TypeAdapter(KeptDraft)
