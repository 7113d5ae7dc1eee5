"""Looks at the log's files from outside, and records as if in the past."""

import re
import sqlite3
import subprocess
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from unittest.mock import patch

from mellow.base.units import DAY, now
from mellow.store.content import unpack
from mellow.store.disk_space import reserve_file
from mellow.store.filters.parser import parse_filter
from tests.support.waiting import eventually

_ZSTD_FRAME = b"\x28\xb5\x2f\xfd"


def sql(home, statement, *values):
    with closing(sqlite3.connect(home.log_file, isolation_level=None)) as db:
        return db.execute(statement, values).fetchall()


def files_holding(home, text):
    """The names of the files that hold the text, as it is or in a compressed frame."""
    needle, names = text.encode(), []
    for path in filter(Path.is_file, home.data_folder.rglob("*")):
        if path == reserve_file(home.log_file):
            continue  # It holds only random bytes, in which a short text turns up now and then.
        # Closing a file drops this process's locks on it, so another process reads it.
        data = subprocess.run(["cat", path], capture_output=True).stdout
        if needle in data or any(needle in frame for frame in _frames(data)):
            names.append(path.name)
    return names


def _frames(data):
    for found in re.finditer(re.escape(_ZSTD_FRAME), data):
        with suppress(ValueError):
            yield unpack(b"\1" + data[found.start() : found.start() + 8192])


async def written(core):
    await eventually(lambda: not core.bus.in_flight)


@asynccontextmanager
async def days_ago(core, days):
    with patch("mellow.store.write.writer.now", lambda: now() - int(days * DAY)):
        yield
        await written(core)


async def found(core, text=""):
    await written(core)
    return await core.log.page(parse_filter(text), limit=10_000)


async def seqs(core, text=""):
    return sorted(record.seq for record in await found(core, text))
