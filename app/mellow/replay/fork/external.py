"""Puts a replay's response into the model call that an outside agent made next."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from operator import attrgetter
from typing import Any, NamedTuple

from mellow.analysis.diff import path_text
from mellow.analysis.traces import SECOND_VERSIONS
from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsonedit import read_value
from mellow.base.jsontext import JsonPath
from mellow.base.records import Entry, Mask, Record
from mellow.base.text import is_binary
from mellow.capture.linking import end_of, results_by_call, tool_step_id
from mellow.capture.masking import TOKEN
from mellow.dialects.conversation import ToolResult
from mellow.dialects.reading import conversation_of, reply_of
from mellow.dialects.registry import dialect_for
from mellow.replay.fork.point import answered_replay, complete_entry, response_text
from mellow.replay.pingmate.draft import Draft
from mellow.store.read.reader import LogReader
from mellow.store.read.traces import records_in_trace

_SHORTEST_MATCH = 8
"""A shorter text may occur in a result by chance."""
_LAYOUTS: list[dict[str, Any]] = [{}, {"separators": (",", ":")}, {"indent": 2}, {"indent": 4}]
_SERIALIZERS: list[Callable[[Any], str]] = [
    *(
        partial(json.dumps, ensure_ascii=is_ascii, sort_keys=is_sorted, **layout)
        for is_sorted, layout, is_ascii in product((False, True), _LAYOUTS, (True, False))
    ),
    str,  # Python's own notation, which frameworks give to a dict that a tool returns.
]


class NextCall(NamedTuple):
    """An outside agent's next model call, with the replay's response as the tool's result."""

    draft: Draft
    """Not sent yet. Its `original` is the recorded call."""
    notes: list[str]


async def next_call_with(log: LogReader, request: Record, replay: Record) -> NextCall:
    """Drafts the model call that followed a tool's `request`, with the `replay`'s response."""
    old = await complete_entry(log, request)
    new = await answered_replay(log, replay)
    if new.content.response and is_binary(new.content.response.body):
        raise UsageError(
            f"The response of {replay.reference} is binary, and a tool's result is text."
        )
    call, results = await _results_sent(log, request)
    draft = Draft.of(call)
    body = response_text(new)
    candidates = []
    for result in results:
        if reencoded := reencode(result.text, response_text(old), body):
            candidates.append((result, reencoded))
    if len(candidates) != 1:
        raise UsageError(
            f"It is not plain how the response of {request.reference} became a tool's result, so "
            f"the new result is not known. Edit it by hand in {call.record.reference}."
        )
    result, (text, note) = candidates[0]
    draft = _with_result(draft, result, text)
    notes = [note] if note else []
    if result.is_error and replay.outcome == "ok":
        marked = _marked_as_success(draft, result)
        if marked:
            draft = marked
        else:
            notes.append("The new result stands where the error did, so it still reads as one.")
    known = {mask.token for mask in draft.masks if mask.place == "body"}
    # Masks that the draft lists are put back when it is sent.
    added = [Mask(token, "body", None) for token in TOKEN.findall(text) if token not in known]
    draft = replace(draft, masks=[*draft.masks, *added])
    if added:
        notes.append("The new result holds a secret, which goes to the model.")
    return NextCall(draft.keeping_literal(text), notes)


async def _results_sent(log: LogReader, request: Record) -> tuple[Entry, list[ToolResult]]:
    """The model call that came next, and the results in it that may be this request's."""
    records = {one.id: one for one in await records_in_trace(log, request.trace_id or "", 0)}
    tool = records.get(request.parent_id or "")
    requesting_call = None
    if tool and tool.inferred == "record":
        requesting_call = records.get(tool.parent_id or "")
    since = end_of(tool if tool and requesting_call else request)
    later = [
        one
        for one in records.values()
        if one.kind == "model" and one.started_us >= since and one.source not in SECOND_VERSIONS
    ]
    if not later:
        raise UsageError(
            f"No model call is known to have followed {request.reference}, so there is none to put "
            "the response in."
        )
    call = await complete_entry(log, min(later, key=attrgetter("started_us")), with_response=False)
    results = _last_results(call)
    if tool and requesting_call and (reply := reply_of(await complete_entry(log, requesting_call))):
        for index, parts in enumerate(results_by_call(reply.message.tool_calls, results)):
            if tool_step_id(requesting_call, index) == tool.id:
                return call, parts
    return call, results


def _last_results(call: Entry) -> list[ToolResult]:
    """The tool results in a request that follow the model's last tool calls."""
    conversation = conversation_of(call)
    if conversation is None:
        return []
    results: list[ToolResult] = []
    for message in conversation.messages:
        if message.tool_calls:
            results = []
        results += message.tool_results
    return results


def _with_result(draft: Draft, result: ToolResult, text: str) -> Draft:
    """The draft with `text` in place of a tool's result."""
    path = result.path or result.object_path
    old_json = read_value(draft.body, path) if path else None
    if old_json is None or (
        old_json.startswith(b"{") and not isinstance(jsontext.parse(text), dict)
    ):
        raise UsageError("The new response does not fit where the program put the old one.")
    if old_json.startswith(b"{"):
        return draft.with_json(path, text)
    return draft.with_text(path, text)


def _marked_as_success(draft: Draft, result: ToolResult) -> Draft | None:
    """The draft without the error flag on a result. None if its dialect has no such flag."""
    dialect = dialect_for(draft.method, draft.url)
    flag = dialect.success_flag(result) if dialect else None
    if flag is None:
        return None
    path, value = flag
    return draft.with_json(path, jsontext.dumps(value))


class Reencoded(NamedTuple):
    """A new tool result, written in the way that the program wrote the old one."""

    text: str
    note: str | None
    """What was done, for the user. None if the program passed the response on as it was."""


def reencode(result: str, old: str, new: str) -> Reencoded | None:
    """Makes a tool result of the body `new`, as the program made `result` of the body `old`.

    Returns None unless it is clear what the program did.
    """
    if result == old:
        return Reencoded(new, None)
    if result == old.strip():
        return Reencoded(new.strip(), None)
    pairs = list(_serializations(old, new))
    for old_text, new_text in pairs:
        if result == old_text:
            return Reencoded(
                new_text, "The JSON was written anew, in the way that the program writes it."
            )
    quoted = [
        (jsontext.dumps(old_text)[1:-1], jsontext.dumps(new_text)[1:-1])
        for old_text, new_text in pairs
    ]
    for old_text, new_text in [*pairs, *quoted]:
        if len(old_text) >= _SHORTEST_MATCH and result.count(old_text) == 1:
            return Reencoded(
                result.replace(old_text, new_text), "The text around the response is kept."
            )
    return _reencode_part(result, jsontext.parse(old), jsontext.parse(new))


def _serializations(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Both bodies, in each way that a program may have written them out again."""
    yield old.strip(), new.strip()
    before = jsontext.parse(old)
    after = jsontext.parse(new)
    if before is not None:
        for serialize in _SERIALIZERS:
            if after is None:
                yield serialize(before), new
            else:
                yield serialize(before), serialize(after)


def _reencode_part(result: str, old: Any, new: Any) -> Reencoded | None:
    """Re-encodes a result that holds just one of the values inside the response."""
    value = jsontext.parse(result)
    places = [
        (path, part) for path, part in _nested_values(old, ()) if _matches(part, result, value)
    ]
    if len(places) != 1:
        return None
    [(path, old_value)] = places
    new_value = next((part for place, part in _nested_values(new, ()) if place == path), None)
    if new_value is None:
        return None
    serialize = next(
        (serialize for serialize in _SERIALIZERS if serialize(old_value) == result), jsontext.dumps
    )
    where = "the JSON in its own spelling"
    if path:
        where = f"only {path_text(path)} of the response"
    return Reencoded(serialize(new_value), f"The program passed on {where}.")


def _matches(part: Any, result: str, value: Any) -> bool:
    return part == result or (value is not None and type(part) is type(value) and part == value)


def _nested_values(value: Any, path: JsonPath) -> Iterator[tuple[JsonPath, Any]]:
    """Yields a value and those inside its objects, each with its path.

    Lists are not entered, since which item a program picks may depend on the items.
    """
    yield path, value
    for key, inner in jsontext.mapping(value).items():
        yield from _nested_values(inner, (*path, key))
