"""Keeps enough of the disk for the log to be opened and pruned, even when all else has filled it.

Recording stops at a floor of free space. Against other programs there is a reserve file.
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
_SMALL_LOG, _SMALL_RESERVE = 2**20, 2**19
_TO_OPEN = 2**16
_BLOCK = 2**17


def free_bytes(log: Path) -> int:
    return shutil.disk_usage(log.parent).free


def check_room(log: Path) -> None:
    if free_bytes(log) < FLOOR:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def is_cramped(log: Path) -> bool:
    return free_bytes(log) < 2 * FLOOR


def keep_reserve(log: Path, leaving: int = FLOOR) -> None:
    """Makes as much of the reserve as leaves so much free."""
    with suppress(OSError):
        wanted = _RESERVE if log.stat().st_size > _SMALL_LOG else _SMALL_RESERVE
        reserve = reserve_file(log)
        size = reserve.stat().st_size if reserve.exists() else 0
        if size < wanted and (room := free_bytes(log) - leaving) > 0:
            with os.fdopen(open_private(reserve), "r+b") as file:
                file.seek(size)
                # Zeros would take no room on a file system that compresses.
                file.write((os.urandom(_BLOCK) * (wanted // _BLOCK))[size : size + room])


def make_room_to_open(log: Path, needed: int = _TO_OPEN) -> bool:
    """Gives up some of the reserve. Even to be read, the log needs room for an index beside it."""
    with suppress(OSError):
        if size := reserve_file(log).stat().st_size:
            os.truncate(reserve_file(log), max(0, size - needed))
            return True
    return False


def make_room_for(log: Path, needed: int) -> None:
    if free_bytes(log) < needed:
        make_room_to_open(log, needed)


@contextmanager
def reserve_spent(log: Path) -> Iterator[None]:
    reserve_file(log).unlink(missing_ok=True)
    try:
        yield
    finally:
        keep_reserve(log, leaving=_BLOCK)


def reserve_file(log: Path) -> Path:
    return log.with_suffix(".reserve")
