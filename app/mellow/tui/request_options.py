"""Finds the recorded request behind a record, and lists requests in pickers."""

from typing import TypeVar

from mellow.base.errors import UsageError
from mellow.base.records import Record
from mellow.base.text import plain_text
from mellow.store.filters import parse_filter, quote
from mellow.store.read.reader import LogReader
from mellow.views import cells
from mellow_widgets.dialogs import Option

T = TypeVar("T")


def request_option(value: T, record: Record, tag: str = "") -> Option[T]:
    """A picker's row for a recorded request."""
    detail = f"{cells.clock(record)[0]}  {plain_text(cells.verdict(record))}  {record.host}"
    return Option(value, cells.summary(record)[0], detail, tag)


async def find_request(log: LogReader, record: Record) -> Record:
    """The record's own request, or else the first one made under it, as by a tool or a run."""
    if record.outcome is None:
        raise UsageError("This is still in flight. Its content is here once it has ended.")
    step = record
    while not step.method and step.trace_id:
        query = f"trace:{quote(step.trace_id)} parent:{quote(step.id)} -kind:approval"
        children = await log.page(parse_filter(query), limit=1, backwards=False)
        if not children:
            return record
        step = children[0]
    return step
