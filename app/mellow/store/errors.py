"""The log's errors. Each says what happened and what to do."""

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
    """Another process holds the log's lock."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"Another process is holding {path}. Wait for it, or resume it if it is suspended."
        )


class DiskFull(LogError):
    """There is no space to write a file."""

    def __init__(self, path: Path) -> None:
        advice = "Free some space"
        if path.name == LOG_NAME:
            advice += ", or lower log.retention"
        super().__init__(f"The disk that holds {path} is full. {advice}.")


class LogDamaged(LogError):
    """The database file is corrupt."""

    def __init__(self, path: Path, symptom: object) -> None:
        folder = shlex.quote(str(path.parent))
        super().__init__(
            f"{path} is damaged ({symptom}). Mellow has left it as it is. To keep it and start a "
            f"new log, stop Mellow and run: cd {folder} && mv {path.stem}.* "
            '"$(mktemp -d damaged-XXXX)"'
        )


@contextmanager
def as_log_errors(path: Path) -> Iterator[None]:
    """Turns errors from SQLite and the operating system into a LogError about this file."""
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


def is_caused_by_data(error: Exception) -> bool:
    """Whether the data that was written caused the error, so that retrying cannot help."""
    refusals = (sqlite3.IntegrityError, sqlite3.DataError)
    return not isinstance(error, LogError) or isinstance(error.__cause__, refusals)
