"""Keeps enough disk space for the log to be opened and pruned.

Recording stops when free space falls to a floor. In case other programs fill the rest, a reserve
file holds space that can be given back.
"""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mellow.base.home import open_private

FLOOR = 16 * 2**20
_RESERVE = 8 * 2**20
# A small log has nothing worth pruning, and only needs room to be opened.
_SMALL_LOG = 2**20
_SMALL_RESERVE = 2**19
_BYTES_TO_OPEN = 2**16
_BLOCK = 2**17


def free_bytes(log: Path) -> int:
    return shutil.disk_usage(log.parent).free


def check_room(log: Path) -> None:
    """Raises OSError if free space is below the floor."""
    if free_bytes(log) < FLOOR:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def is_low(log: Path) -> bool:
    """Whether free space is so low that pruning must take care not to use any."""
    return free_bytes(log) < 2 * FLOOR


def keep_reserve(log: Path, leaving: int = FLOOR) -> None:
    """Grows the reserve file towards its full size, while `leaving` bytes stay free."""
    with suppress(OSError):
        wanted = _RESERVE if log.stat().st_size > _SMALL_LOG else _SMALL_RESERVE
        reserve = reserve_file(log)
        size = reserve.stat().st_size if reserve.exists() else 0
        if size >= wanted:
            return
        room = free_bytes(log) - leaving
        if room > 0:
            with os.fdopen(open_private(reserve), "r+b") as file:
                file.seek(size)
                # Zeros would take no room on a file system that compresses.
                file.write((os.urandom(_BLOCK) * (wanted // _BLOCK))[size : size + room])


def make_room_to_open(log: Path, needed: int = _BYTES_TO_OPEN) -> bool:
    """Shrinks the reserve by `needed` bytes. Returns whether there was any to give up.

    Even to be read, the log needs room for an index file beside it.
    """
    with suppress(OSError):
        size = reserve_file(log).stat().st_size
        if size:
            os.truncate(reserve_file(log), max(0, size - needed))
            return True
    return False


def make_room_for(log: Path, needed: int) -> None:
    """Shrinks the reserve if fewer than `needed` bytes are free."""
    if free_bytes(log) < needed:
        make_room_to_open(log, needed)


@contextmanager
def reserve_released(log: Path) -> Iterator[None]:
    """Deletes the reserve file for the length of the block, and then makes it again."""
    reserve_file(log).unlink(missing_ok=True)
    try:
        yield
    finally:
        keep_reserve(log, leaving=_BLOCK)


def reserve_file(log: Path) -> Path:
    return log.with_suffix(".reserve")
