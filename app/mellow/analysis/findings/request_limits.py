"""What a model request allowed. Finding out takes the whole request, so few are read."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from mellow.base.records import Entry, Record
from mellow.dialects.conversation import ToolSpec
from mellow.dialects.reading import request_of
from mellow.store.read.reader import LogReader


class RequestLimits(NamedTuple):
    """The tools that a request offered, and how it restricted the answer."""

    tools: Mapping[str, ToolSpec]
    forces_tool_call: bool
    """The model had to call a tool. Clients ask that to get an answer as a tool's arguments."""
    token_limit: int | None


async def read_limits(log: LogReader, record: Record) -> RequestLimits | None:
    """Reads a model call's request. None if it is gone or cannot be read."""
    entry = await log.entry_at(record.seq)
    if not entry:
        return None
    return await asyncio.to_thread(_limits_in, entry)


def _limits_in(entry: Entry) -> RequestLimits | None:
    found = request_of(entry)
    if found is None:
        return None
    dialect, request = found
    tools = {tool.name: tool for tool in dialect.read_request(request).tools}
    return RequestLimits(tools, dialect.forces_tool_call(request), dialect.token_limit(request))
