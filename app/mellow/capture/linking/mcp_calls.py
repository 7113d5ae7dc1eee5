"""Puts an MCP call under the tool call that it was made for.

Two processes may record them, so this is worked out when their trace is read.
"""

import hashlib
import json
from collections.abc import Collection, Sequence
from operator import attrgetter

from mellow.base import jsontext
from mellow.base.records import Entry, Record
from mellow.base.text import as_text
from mellow.capture.linking.tool_steps import end_of
from mellow.capture.linking.turns import HEAD_START
from mellow.capture.masking import Masker
from mellow.dialects.conversation import ToolCall


def with_mcp_calls_placed(records: Sequence[Record]) -> list[Record]:
    """The records, with each MCP tool call under the inferred tool call that was running."""
    by_start = attrgetter("started_us")
    calls = sorted((one for one in records if one.kind == "mcp" and one.tool), key=by_start)
    upcoming = sorted((one for one in records if one.inferred == "record"), key=by_start)[::-1]
    running: list[Record] = []
    placed: dict[str, Record] = {}
    taken: set[str] = set()
    for call in calls:
        while upcoming and upcoming[-1].started_us - HEAD_START <= call.started_us:
            running.append(upcoming.pop())
        running = [t for t in running if t.duration_us is None or end_of(t) >= call.started_us]
        tool = _tool_call_for(call, running, taken)
        if tool:
            taken.add(tool.id)
            observed = call.observed_parent_id or call.parent_id
            placed[call.id] = call._replace(
                parent_id=tool.id, inferred="parent", observed_parent_id=observed
            )
    return [placed.get(record.id, record) for record in records]


def with_arguments_hash(entry: Entry, masker: Masker) -> Entry:
    """Gives an inferred tool call, or an MCP tool call, the hash by which they are paired.

    The hash is keyed, because it is kept where the arguments themselves are withheld.
    """
    record, content = entry
    is_mcp_call = record.kind == "mcp" and record.tool is not None
    if not (is_mcp_call or record.inferred == "record"):
        return entry
    if record.arguments_hash or not content.request:
        return entry
    if is_mcp_call:
        request = jsontext.mapping(jsontext.parse(content.request.body))
        if "params" not in request:
            return entry
        arguments = jsontext.mapping(request["params"]).get("arguments") or {}
    else:
        arguments = ToolCall(None, "", as_text(content.request.body)).parsed_arguments()
    try:
        token = masker.token(_canonical(arguments))
    except (ValueError, RecursionError):  # A number too long, or nesting too deep.
        return entry
    # Hashed again, so that it does not look like a mask.
    digest = hashlib.sha256(token.encode()).hexdigest()[:10]
    return Entry(record._replace(arguments_hash=digest), content)


def _canonical(arguments: object) -> str:
    """The same text whatever the order of keys, and for 1.0, which JavaScript sends on as 1."""
    with_whole_numbers = json.loads(json.dumps(arguments), parse_float=_number)
    return json.dumps(with_whole_numbers, sort_keys=True)


def _number(text: str) -> float:
    number = float(text)
    if number.is_integer():
        return int(number)
    return number


def _tool_call_for(call: Record, tools: Sequence[Record], taken: Collection[str]) -> Record | None:
    """The tool call that an MCP call was made for. Among several, the arguments decide."""
    # Clients put the server's name before the tool's.
    named = [tool for tool in tools if (tool.tool or "").endswith(call.tool or "")]
    if len(named) > 1:
        named = [tool for tool in named if _have_same_arguments(tool, call)]
    candidates = [tool for tool in named if tool.id not in taken] or named
    if not candidates:
        return None
    return candidates[-1]


def _have_same_arguments(tool: Record, call: Record) -> bool:
    if tool.arguments_hash and call.arguments_hash:
        return tool.arguments_hash == call.arguments_hash
    # A record has no hash until it is in the log, or if version 1 wrote it.
    if not tool.label or not call.label or call.label.endswith("…"):
        return False
    return tool.label.endswith(call.label)
