"""Writes an export's file: privately, whole or not at all, and never over another file."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from mellow.base.errors import MellowError, UsageError
from mellow.base.home import Home, open_private
from mellow.formats.export_formats import EXPORT_FORMATS
from mellow.store.disk_space import reserve_file
from mellow.store.locks import head_file, is_unowned, pruning_file, try_lock

_DRAFT_PREFIX = ".mellow-export-"
_OPEN_FILES = Path("/proc/self/fd")
# A report does not count as an export, since its author may have edited it.
_EXPORT_STARTS = re.compile("|".join(one.start for one in EXPORT_FORMATS.values()))
_START_LENGTH = 4096


def checked_destination(path: Path, home: Home, *, replace: bool = False) -> Path:
    """Returns the real path to write to, or raises UsageError if it is not allowed.

    Without `replace`, a file that is there already must be an earlier export, or empty.
    """
    target = Path(os.path.realpath(path))
    if not os.path.isdir(target.parent):  # noqa: PTH112  Path.is_dir can raise; this cannot.
        raise UsageError(f"There is no folder {target.parent}. Create it, or name another file.")
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110
        raise UsageError(f"{path} is not a regular file. Name a file to write.")
    log = home.log_file
    own = [Path(f"{log}{side}") for side in ("", "-wal", "-shm", "-journal")]
    own += [head_file(log), pruning_file(log), reserve_file(log), home.settings_file]
    own += map(home.data_file, ("mask.key", "keys.json"))
    # Ignoring letter case, as macOS does.
    if str(target).casefold() in {os.path.realpath(file).casefold() for file in own}:
        raise UsageError(f"{path} is one of Mellow's own files. Name another.")
    if not replace:
        _refuse_to_overwrite(target)
    return target


@contextmanager
def writing_whole(target: Path, *, replace: bool = False) -> Iterator[TextIO]:
    """Writes a draft, which takes the target's place once it is complete."""
    draft = target.with_name(f"{_DRAFT_PREFIX}{os.urandom(4).hex()}")
    try:
        _remove_abandoned_drafts(target.parent)
        unnamed = _open_unnamed(target.parent)
        descriptor = unnamed or open_private(draft, os.O_WRONLY | os.O_EXCL)
        try:
            with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
                with suppress(OSError):  # Some file systems have no locks.
                    try_lock(descriptor)
                yield file
                file.flush()
                os.fsync(descriptor)
                if not replace:  # A long export gives another program time to write there.
                    _refuse_to_overwrite(target)
                if unnamed:
                    # Only when it is given a descriptor does Python follow the link in /proc.
                    os.link(_OPEN_FILES / str(unnamed), draft, src_dir_fd=unnamed)
                draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise MellowError(f"Cannot write {target}: {error.strerror}.") from error


def _refuse_to_overwrite(target: Path) -> None:
    """Raises UsageError unless the target is missing, empty or an earlier export."""
    with suppress(OSError):  # What cannot be read is not known to be an export.
        if not os.path.lexists(target):
            return
        with target.open(encoding="utf-8-sig", errors="replace") as file:
            start = file.read(_START_LENGTH)
        if not start or _EXPORT_STARTS.match(start):
            return
    raise UsageError(
        f"{target} exists, and is not an earlier export. Name another file with -o, or add --force."
    )


def _open_unnamed(folder: Path) -> int | None:
    """Opens a file that vanishes however this process ends. Only Linux has such files."""
    if hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir():
        with suppress(OSError):  # Not every file system does.
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
    return None


def _remove_abandoned_drafts(folder: Path) -> None:
    """Deletes the named drafts that killed exports left behind."""
    for draft in folder.glob(_DRAFT_PREFIX + "[0-9a-f]" * 8):
        with suppress(OSError):
            if is_unowned(draft):
                draft.unlink()
