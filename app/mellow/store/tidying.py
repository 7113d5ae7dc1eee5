"""Merges the search index's segments while nothing else is being written.

Under load they are left to pile up, which takes a quarter off the cost of indexing.
"""

import asyncio
from contextlib import suppress

from mellow.events.bus import Bus
from mellow.events.types import Recorded
from mellow.store.failures import LogError
from mellow.store.statements import Db
from mellow.store.writer import LogWriter

QUIET_SECONDS = 1.0
_PAGES_A_STEP = 64
_PAUSE_SECONDS = 0.005  # For other processes' writers, which poll for the lock.


async def keep_tidy(bus: Bus, writer: LogWriter) -> None:
    with bus.subscribe(Recorded, limit=1, local_only=True) as news:
        async for _ in news.batches():
            await asyncio.sleep(QUIET_SECONDS)
            with suppress(LogError):  # It can wait for the next quiet spell.
                while not news.has_news and await tidy_some(writer):
                    await asyncio.sleep(_PAUSE_SECONDS)


async def tidy_some(writer: LogWriter) -> bool:
    """Returns whether there may be more to do."""

    def merge(db: Db) -> bool:
        writer.check_room()
        before = db.total_changes
        db.execute("INSERT INTO search (search, rank) VALUES ('merge', ?)", [_PAGES_A_STEP])
        return db.total_changes - before > 1

    return await writer.write(merge, patience=0)
