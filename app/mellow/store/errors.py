"""The ways in which the log fails, each told with what to do about it."""

import errno
import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mellow.base.errors import MellowError
from mellow.base.home import LOG_NAME


class LogError(MellowError):
    """SQLite or the disk under it failed."""


class LogHeld(LogError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"Another process is holding {path}. Wait for it, or resume it if it is suspended."
        )


class DiskFull(LogError):
    def __init__(self, path: Path) -> None:
        way_out = ", or lower log.retention" * (path.name == LOG_NAME)
        super().__init__(f"The disk that holds {path} is full. Free some space{way_out}.")


class LogDamaged(LogError):
    def __init__(self, path: Path, sign: object) -> None:
        folder = shlex.quote(str(path.parent))
        super().__init__(
            f"{path} is damaged ({sign}). Mellow has left it as it is. To keep it and start a "
            f"new log, stop Mellow and run: cd {folder} && mv {path.stem}.* "
            '"$(mktemp -d damaged-XXXX)"'
        )


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise LogDamaged(path, error) from error
        if name.startswith("SQLITE_BUSY"):
            raise LogHeld(path) from error
        if lacks_room(error):
            raise DiskFull(path) from error
        raise LogError(f"{path}: {error}.") from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFull(path) from error
        raise LogError(f"{error.filename or path}: {error.strerror}.") from error


def lacks_room(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")


def blames_an_entry(error: Exception) -> bool:
    """Whether what was written is at fault, so that no later try can do better."""
    refusals = (sqlite3.IntegrityError, sqlite3.DataError)
    return not isinstance(error, LogError) or isinstance(error.__cause__, refusals)
