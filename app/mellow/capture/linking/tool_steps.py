"""Makes records for the tool calls of a program of which only the traffic is seen."""

import hashlib
from collections.abc import Sequence

from mellow.base.records import Content, Entry, Payload, Record
from mellow.base.text import one_line, well_formed
from mellow.capture.linking.tool_errors import error_line, failure_in, output_of
from mellow.capture.programs import SUBMIT_TOOLS
from mellow.dialects.conversation import ToolCall, ToolResult

_NO_RESULT = "No result for this call was seen."


def tool_step_id(model_call: Record, index: int) -> str:
    """The record id of a model call's tool call at `index`.

    It is known as soon as the model asks, so a request can name a parent that has no record yet.
    """
    digest = hashlib.sha256(f"{model_call.id} {index}".encode()).digest()
    return "abcdef"[digest[0] % 6] + digest[1:].hex()[:15]


def end_of(record: Record) -> int:
    """When the record ended, in microseconds. Its start, if it has no duration."""
    return record.started_us + (record.duration_us or 0)


def unanswered_tool_step(model_call: Record, index: int, call: ToolCall) -> Record:
    """The record of a tool call whose result has not been seen. A submit tool needs none."""
    is_answer = _is_answer(call)
    return Record(
        id=tool_step_id(model_call, index),
        started_us=end_of(model_call),
        kind="tool",
        source=model_call.source,
        summary="",
        outcome="ok" if is_answer else "cancelled",
        error=None if is_answer else _NO_RESULT,
        agent=model_call.agent,
        tool=one_line(call.name),
        trace_id=model_call.trace_id,
        parent_id=model_call.id,
        inferred="record",
    ).with_label(str(call))


def _is_answer(call: ToolCall) -> bool:
    """Whether the call is one of a submit tool, or code that calls one."""
    if call.name == "python":
        return any(f"{name}(" in call.arguments for name in SUBMIT_TOOLS)
    return call.name in SUBMIT_TOOLS


def tool_steps(
    model_call: Record, calls: Sequence[ToolCall], results: Sequence[ToolResult], answered_us: int
) -> list[Entry]:
    """An entry for each call. It lasts from the answer to the request that brought the results."""
    steps = []
    for index, (call, parts) in enumerate(zip(calls, results_by_call(calls, results), strict=True)):
        record = unanswered_tool_step(model_call, index, call)
        response = None
        if parts:
            text = "\n".join([part.text for part in parts])
            output = output_of(text)
            error = failure_in(text, call)
            if not error and any(part.is_error for part in parts):
                error = error_line(output)
            response = _payload(text)
            record = record.with_gist(error or output[:1000])._replace(
                outcome="ok" if error is None else "failed",
                error=error,
                duration_us=max(0, answered_us - record.started_us),
            )
        steps.append(Entry(record, Content(_payload(call.arguments), response)))
    return steps


def _payload(text: str) -> Payload:
    return Payload(body=well_formed(text).encode())


def results_by_call(
    calls: Sequence[ToolCall], results: Sequence[ToolResult]
) -> list[list[ToolResult]]:
    """The results of each call.

    They are matched by id where ids tell the calls apart, and otherwise by name and order.
    """
    ids = [call.id for call in calls]
    by_call: list[list[ToolResult]] = [[] for _ in calls]
    unmatched = []
    for result in results:
        if result.call_id and ids.count(result.call_id) == 1:
            by_call[ids.index(result.call_id)].append(result)
        else:
            unmatched.append(result)
    for result in unmatched:
        for call, parts in zip(calls, by_call, strict=True):
            has_other_id = call.id and result.call_id and call.id != result.call_id
            if not parts and not has_other_id and result.name in (None, call.name):
                parts.append(result)
                break
    return by_call
