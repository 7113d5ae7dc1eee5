"""Writes made-up records straight to a log, for tests of the code that reads it."""

from contextlib import asynccontextmanager

from mellow.base.records import Content, Entry, Record, new_id
from mellow.store.database import prepare
from mellow.store.filters.parser import parse_filter
from mellow.store.read.reader import LogReader
from mellow.store.write.writer import LogWriter

NOON = 1_800_014_400_000_000
"""2027-01-15T12:00Z"""


def made_up(summary="step", **fields):
    defaults = {"started_us": NOON, "kind": "tool", "source": "run", "outcome": "ok"}
    return Record(summary=summary, **{"id": new_id()} | defaults | fields)


async def append(home, records):
    """Returns them with their seqs."""
    await prepare(home.log_file)
    async with LogWriter.open(home.log_file) as writer:
        return await writer.append([Entry(record, Content()) for record in records])


@asynccontextmanager
async def log_of(home, records):
    await append(home, records)
    async with LogReader.open(home.log_file) as log:
        yield log


async def summaries(log, text):
    return [record.summary for record in await log.page(parse_filter(text), limit=1000)]
