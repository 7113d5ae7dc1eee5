"""Puts a call that `mellow mcp-proxy` saw under the tool call that it was made for.

Two processes record them, so this is worked out when their trace is read.
"""

from collections.abc import Sequence
from operator import attrgetter

from mellow.base.records import Record
from mellow.capture.linking.tool_steps import end_of
from mellow.capture.linking.turns import HEAD_START


def with_mcp_calls_placed(records: Sequence[Record]) -> list[Record]:
    by_start = attrgetter("started_us")
    calls = sorted((one for one in records if one.kind == "mcp" and one.tool), key=by_start)
    coming = sorted((one for one in records if one.inferred == "record"), key=by_start)[::-1]
    waiting: list[Record] = []
    placed: dict[str, Record] = {}
    for call in calls:
        while coming and coming[-1].started_us - HEAD_START <= call.started_us:
            waiting.append(coming.pop())
        waiting = [t for t in waiting if t.duration_us is None or end_of(t) >= call.started_us]
        if tool := _asking_for(call, waiting):
            placed[call.id] = call._replace(
                parent_id=tool.id, inferred="parent", observed_parent_id=call.parent_id
            )
    return [placed.get(record.id, record) for record in records]


def _asking_for(call: Record, tools: Sequence[Record]) -> Record | None:
    """Clients put the server's name before the tool's. Among several, the arguments decide."""
    named = [tool for tool in tools if (tool.tool or "").endswith(call.tool or "")]
    if len(named) > 1:
        named = [tool for tool in named if _arguments(tool) == _arguments(call) != ""]
    return named[-1] if named else None


def _arguments(record: Record) -> str:
    return record.summary.partition(" → ")[0].partition("(")[2]
