"""Puts a replay's response into the model call that an outside agent made next."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from operator import attrgetter
from typing import Any, NamedTuple

from mellow.analysis.diff.changes import path_text
from mellow.analysis.traces.timeline import SECOND_VERSIONS
from mellow.base import jsontext
from mellow.base.errors import UsageError
from mellow.base.jsonedit import read_value
from mellow.base.jsontext import JsonPath
from mellow.base.records import Entry, Mask, Record
from mellow.base.text import is_binary
from mellow.capture.linking.tool_steps import end_of, paired, tool_step_id
from mellow.capture.masking.masker import TOKEN
from mellow.dialects.conversation import ToolResult
from mellow.dialects.reading import conversation_of, reply_of
from mellow.dialects.registry import dialect_for
from mellow.replay.fork.point import answered, response_text, whole
from mellow.replay.pingmate.draft import Draft
from mellow.store.read.reader import LogReader
from mellow.store.read.traces import records_in_trace

_SHORTEST_QUOTE = 8
"""A shorter text may stand in a result by chance."""
_LAYOUTS: list[dict[str, Any]] = [{}, {"separators": (",", ":")}, {"indent": 2}, {"indent": 4}]
_SPELLINGS: list[Callable[[Any], str]] = [
    *(
        partial(json.dumps, ensure_ascii=is_ascii, sort_keys=is_sorted, **layout)
        for is_sorted, layout, is_ascii in product((False, True), _LAYOUTS, (True, False))
    ),
    str,  # Python's own spelling, which frameworks give to a dict that a tool returns.
]


class Respelled(NamedTuple):
    text: str
    how: str | None
    """None if the program passed the response on as it was."""


def respelled(result: str, old: str, new: str) -> Respelled | None:
    """`result` is what became of the body `old`. None unless the way is plain to see."""
    if result in (old, old.strip()):
        return Respelled(new if result == old else new.strip(), None)
    pairs = list(_spellings(old, new))
    for was, now in pairs:
        if result == was:
            return Respelled(
                now, "The JSON was written anew, in the way that the program writes it."
            )
    quoted = [(jsontext.dumps(was)[1:-1], jsontext.dumps(now)[1:-1]) for was, now in pairs]
    for was, now in [*pairs, *quoted]:
        if len(was) >= _SHORTEST_QUOTE and result.count(was) == 1:
            return Respelled(result.replace(was, now), "The text around the response is kept.")
    return _from_a_part(result, jsontext.parse(old), jsontext.parse(new))


def _spellings(old: str, new: str) -> Iterator[tuple[str, str]]:
    yield old.strip(), new.strip()
    before, after = jsontext.parse(old), jsontext.parse(new)
    if before is not None:
        for spell in _SPELLINGS:
            yield spell(before), new if after is None else spell(after)


def _from_a_part(result: str, old: Any, new: Any) -> Respelled | None:
    value = jsontext.parse(result)
    places = [(path, part) for path, part in _parts(old, ()) if _reads_as(part, result, value)]
    if len(places) != 1:
        return None
    [(path, was)] = places
    now = next((part for place, part in _parts(new, ()) if place == path), None)
    if now is None:
        return None
    spell = next((spell for spell in _SPELLINGS if spell(was) == result), jsontext.dumps)
    where = f"only {path_text(path)} of the response" if path else "the JSON in its own spelling"
    return Respelled(spell(now), f"The program passed on {where}.")


def _reads_as(part: Any, result: str, value: Any) -> bool:
    return part == result or (value is not None and type(part) is type(value) and part == value)


def _parts(value: Any, path: JsonPath) -> Iterator[tuple[JsonPath, Any]]:
    """Lists are not entered: which item a program picks may depend on the items."""
    yield path, value
    for key, inner in jsontext.mapping(value).items():
        yield from _parts(inner, (*path, key))


class NextCall(NamedTuple):
    """An outside agent's next model call, with the replay's response as the tool's result."""

    draft: Draft
    """Not sent yet. Its `original` is the recorded call."""
    notes: list[str]


async def next_call_with(log: LogReader, request: Record, replay: Record) -> NextCall:
    """`request` is the tool's own, which `replay` sent again."""
    old, new = await whole(log, request), await answered(log, replay)
    if new.content.response and is_binary(new.content.response.body):
        raise UsageError(
            f"The response of {replay.reference} is binary, and a tool's result is text."
        )
    call, results = await _results_sent(log, request)
    draft = Draft.of(call)
    body = response_text(new)
    fixes = [
        (one, fix) for one in results if (fix := respelled(one.text, response_text(old), body))
    ]
    if len(fixes) != 1:
        raise UsageError(
            f"It is not plain how the response of {request.reference} became a tool's result, so "
            f"the new result is not known. Edit it by hand in {call.record.reference}."
        )
    [(result, (text, how))] = fixes
    draft = _with_result(draft, result, text)
    notes = [how] if how else []
    if result.is_error and replay.outcome == "ok":
        marked = _marked_as_success(draft, result)
        if marked:
            draft = marked
        else:
            notes.append("The new result stands where the error did, so it still reads as one.")
    known = {mask.token for mask in draft.masks if mask.place == "body"}
    # Listed, they are put back when the draft is sent, like the request's own.
    added = [Mask(token, "body", None) for token in TOKEN.findall(text) if token not in known]
    draft = replace(draft, masks=[*draft.masks, *added])
    if added:
        notes.append("The new result holds a secret, which goes to the model.")
    return NextCall(draft.keeping_literal(text), notes)


async def _results_sent(log: LogReader, request: Record) -> tuple[Entry, list[ToolResult]]:
    """The model call that came next, and the results in it that may be this request's."""
    records = {one.id: one for one in await records_in_trace(log, request.trace_id or "", 0)}
    tool = records.get(request.parent_id or "")
    asker = records.get(tool.parent_id or "") if tool and tool.inferred == "record" else None
    since = end_of(tool) if tool and asker else end_of(request)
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
    call = await whole(log, min(later, key=attrgetter("started_us")), with_response=False)
    results = _last_results(call)
    if tool and asker and (reply := reply_of(await whole(log, asker))):
        for index, parts in enumerate(paired(reply.message.tool_calls, results)):
            if tool_step_id(asker, index) == tool.id:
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
    was = read_value(draft.body, path) if path else None
    if was is None or (was.startswith(b"{") and not isinstance(jsontext.parse(text), dict)):
        raise UsageError("The new response does not fit where the program put the old one.")
    if was.startswith(b"{"):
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
