"""The tool calls of a program of which only the traffic is seen."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any
from urllib.parse import unquote_plus

from mellow.base.addresses import target_of
from mellow.base.records import Content, Entry, Payload, Record
from mellow.base.text import as_text, one_line, well_formed
from mellow.dialects.conversation import ToolCall, ToolResult
from mellow.dialects.search_text import plain

_NO_RESULT = "No result for this call was seen."

_MOST_VALUES = 16
_LONGEST_VALUE = 200
_SEARCHED_BYTES = 16_384


def tool_step_id(asker: Record, index: int) -> str:
    """Known as soon as the model asks, so that requests can name a call that has no record yet."""
    digest = hashlib.sha256(f"{asker.id} {index}".encode()).digest()
    return "abcdef"[digest[0] % 6] + digest[1:].hex()[:15]


def end_of(record: Record) -> int:
    return record.started_us + (record.duration_us or 0)


def asked_tool(asker: Record, index: int, call: ToolCall) -> Record:
    """The call as it stands until its result is seen."""
    return Record(
        tool_step_id(asker, index),
        end_of(asker),
        "tool",
        asker.source,
        one_line(str(call)),
        outcome="cancelled",
        error=_NO_RESULT,
        tool=one_line(call.name),
        trace_id=asker.trace_id,
        parent_id=asker.id,
        inferred="record",
    )


def tool_steps(
    asker: Record, calls: Sequence[ToolCall], results: Sequence[ToolResult], answered_us: int
) -> list[Entry]:
    """Each lasts from the model's answer to the request that brought the results."""
    steps = []
    for index, (call, parts) in enumerate(zip(calls, paired(calls, results), strict=True)):
        record, response = asked_tool(asker, index, call), None
        if parts:
            text = "\n".join([part.text for part in parts])
            failed = any(part.is_error for part in parts)
            response = _payload(text)
            record = record._replace(
                summary=one_line(f"{one_line(record.summary, 100)} → {text[:1000]}"),
                outcome="failed" if failed else "ok",
                error=one_line(text, 1000) if failed else None,
                duration_us=max(0, answered_us - record.started_us),
            )
        steps.append(Entry(record, Content(_payload(call.arguments), response)))
    return steps


def _payload(text: str) -> Payload:
    return Payload(body=well_formed(text).encode())


def paired(calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> list[list[ToolResult]]:
    """By id where the ids tell the calls apart. Otherwise in order, among calls of one name."""
    ids = [call.id for call in calls]
    paired: list[list[ToolResult]] = [[] for _ in calls]
    unplaced = []
    for result in results:
        if result.call_id and ids.count(result.call_id) == 1:
            paired[ids.index(result.call_id)].append(result)
        else:
            unplaced.append(result)
    for result in unplaced:
        for call, parts in zip(calls, paired, strict=True):
            is_another = call.id and result.call_id and call.id != result.call_id
            if not parts and not is_another and result.name in (None, call.name):
                parts.append(result)
                break
    return paired


def sent_text(entry: Entry) -> str:
    request = entry.content.request
    body = as_text(request.body[:_SEARCHED_BYTES]) if request else ""
    target = target_of(entry.record.url or "")
    return "\n".join([target, unquote_plus(target), plain(body), unquote_plus(body)])


def carried(calls: Sequence[Sequence[str]], text: str, shortest: int) -> list[int]:
    """The places of the calls whose values are in the text, unless another one outdoes them."""
    values = [[value for value in call if len(value) >= shortest] for call in calls]
    found = [{value for value in some if _holds(text, value)} for some in values]
    if not any(found):
        text = text.lower()
        found = [{v.lower() for v in some if _holds(text, v.lower())} for some in values]
    return [
        place
        for place, own in enumerate(found)
        if own and not any(_covers(other, own) and not _covers(own, other) for other in found)
    ]


def _covers(values: set[str], others: set[str]) -> bool:
    """`New York` covers `York`."""
    return all(any(other in value for value in values) for other in others)


def _holds(text: str, value: str) -> bool:
    return value in text and bool(re.search(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", text))


def values_of(call: ToolCall) -> list[str]:
    leaves = islice(_leaves(call.parsed_arguments()), _MOST_VALUES)
    # A URL given as an argument is sent as its target.
    values = (target_of(v) if v.startswith(("http://", "https://")) else v for v in leaves)
    return [_opening(value) for value in values if value.strip(" /")]


def _opening(value: str) -> str:
    if len(value) <= _LONGEST_VALUE:
        return value
    return re.sub(r"[^\W_]+$", "", value[:_LONGEST_VALUE]).rstrip(" \n") or value


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _leaves(inner)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
