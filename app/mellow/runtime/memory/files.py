"""The folders that hold threads and notes, and the expiry of their files.

A file's modification time is the time of its last use.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mellow.base.clock import expiry_cutoff, recent_jumps
from mellow.base.home import Home
from mellow.base.settings import SettingsFile
from mellow.base.units import DAY


def file_name(text: str) -> str:
    """A file name for any text: its hash, which is unique even where letter case is ignored."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


class MemoryFolder:
    """A private folder whose files are deleted once they are unused for too long."""

    def __init__(self, home: Home, settings: SettingsFile, name: str) -> None:
        self._data_folder = home.data_folder
        self._path = home.data_folder / "memory" / name
        self._settings = settings

    def file(self, name: str) -> Path:
        """The path of a file. If the file has expired, it is deleted first."""
        path = self._path / name
        self._last_use_or_delete(path, self._oldest_kept())
        return path

    def create(self) -> None:
        for folder in (self._path.parent, self._path):
            folder.mkdir(mode=0o700, exist_ok=True)

    def files(self, prefix: str = "") -> list[tuple[int, Path]]:
        """Each file's time of last use and path, the latest first. Expired files are deleted."""
        oldest = self._oldest_kept()
        uses = ((self._last_use_or_delete(path, oldest), path) for path in self._paths(prefix))
        return sorted([(used, path) for used, path in uses if used], reverse=True)

    def _paths(self, prefix: str) -> Iterator[Path]:
        # A name that starts with a dot is a file that is being written.
        return self._path.glob(f"{prefix}[!.]*")

    def _oldest_kept(self) -> float:
        days = self._settings.current().memory.retention
        if not days:
            return 0
        return expiry_cutoff(int(days * DAY), recent_jumps(self._data_folder))

    def _last_use_or_delete(self, path: Path, oldest: float) -> int | None:
        """When the file was last used. None if it is missing, or expired and is now deleted."""
        with suppress(FileNotFoundError, NotADirectoryError):
            used = path.stat().st_mtime_ns // 1000
            if used >= oldest:
                return used
            path.unlink()
        return None
