"""Opens the log for a command that records nothing of its own."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from mellow.base.home import Home
from mellow.store.database import prepare
from mellow.store.errors import LogError
from mellow.store.read.reader import LogReader
from mellow.store.write.markers import Markers
from mellow.store.write.recovery import PENDING, Backlog, catch_up
from mellow.store.write.writer import LogWriter


@asynccontextmanager
async def open_for_reading(home: Home) -> AsyncIterator[LogReader]:
    """Opens a reader, after adding any records that other processes left unwritten."""
    await prepare(home.log_file)
    async with LogReader.open(home.log_file) as log:
        has_work = await log.query(f"SELECT 1 FROM markers UNION ALL {PENDING} LIMIT 1")
        if has_work or any(Backlog.of(home.log_file)):
            with suppress(LogError):  # A log that cannot be written to can still be read.
                async with LogWriter.open(home.log_file) as writer:
                    async for _ in catch_up(writer, Markers(writer)):
                        pass
        yield log
