"""What a run did, without its talk: the tool calls that it made, and its final answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from mellow.analysis.traces.timeline import Timeline, load_timeline
from mellow.base import jsontext
from mellow.base.records import SIDE_ROLES, Entry, Kind, Payload, Record
from mellow.base.text import as_text
from mellow.capture.linking import calls_in_text, end_of, tool_step_id, traffic_versions
from mellow.capture.mcp import arguments_in, result_in
from mellow.capture.programs import SUBMIT_TOOLS
from mellow.dialects.conversation import ToolCall
from mellow.dialects.reading import reply_of
from mellow.store.read.reader import LogReader
from mellow.store.read.steps import entries_without_repeats, responses_of
from mellow.store.read.traces import records_in_trace

_NOT_THE_AGENTS_WORK = ("validation", "channel")


class Action(NamedTuple):
    """One tool call of a run."""

    record: Record
    """Its step. That of a call which got no result is not in the log, and has no seq."""
    call: ToolCall
    result: str | None


@dataclass(frozen=True, slots=True)
class RunActions:
    """A run's tool calls, its model calls and its answer. A fork's reused steps are among them."""

    timeline: Timeline
    actions: Sequence[Action]
    """In order of their start. Sub-agents' calls are among them."""
    model_calls: Sequence[Record]
    """In order of their start, without those of a judge."""
    last_call: Record | None
    """The main agent's last model call."""
    answer: str
    """What it said there, or what it handed to a tool such as `final_answer`."""


async def load_actions(log: LogReader, trace_id: str) -> RunActions:
    """Reads what a run did. Raises NoSuchTrace, or LogError if its content is damaged."""
    timeline = await load_timeline(log, trace_id)
    tools: list[Record] = []
    model_calls: list[Record] = []
    main_calls: list[Record] = []
    above: list[Record] = []
    for step in timeline.steps:
        del above[step.depth :]
        kinds_above = {record.kind for record in above}
        above.append(step.record)
        if kinds_above.intersection(_NOT_THE_AGENTS_WORK):
            continue
        if _is_tool_call(step.record, kinds_above):
            tools.append(step.record)
        elif step.record.kind == "model":
            model_calls.append(step.record)
            if "tool" not in kinds_above and step.record.role not in (*SIDE_ROLES, "compaction"):
                main_calls.append(step.record)
    # An embedding, which has no answer, may come last.
    talking = [call for call in main_calls if call.output_tokens != 0 and not _is_embedding(call)]
    last_call = max(talking or main_calls, key=end_of, default=None)
    askers = {tool.parent_id for tool in tools if tool.seq is None}
    wanted = [call for call in model_calls if call is last_call or call.id in askers]
    entries = await responses_of(log, wanted)
    entries |= await _tool_entries(log, trace_id, [tool for tool in tools if tool.seq])
    tools.sort(key=attrgetter("started_us"))
    model_calls.sort(key=attrgetter("started_us"))
    actions = [_action(tool, entries) for tool in tools]
    answer = _answer(entries.get(last_call.id), actions) if last_call else ""
    return RunActions(timeline, actions, model_calls, last_call, answer)


async def _tool_entries(log: LogReader, trace_id: str, tools: list[Record]) -> dict[str, Entry]:
    """The tool calls as the traffic shows them, if it does. A span may lack arguments' names."""
    versions: dict[str, Record] = {}
    if any(tool.source == "otlp" for tool in tools):
        versions = traffic_versions(await records_in_trace(log, trace_id, 0))
    read = {tool.id: versions.get(tool.id, tool) for tool in tools}
    entries = await entries_without_repeats(log, list(read.values()))
    return {step_id: entries[one.id] for step_id, one in read.items() if one.id in entries}


def _is_tool_call(record: Record, kinds_above: set[Kind]) -> bool:
    if record.kind == "mcp":
        return record.role == "tool-call" and "tool" not in kinds_above
    return record.kind == "tool"


def _is_embedding(call: Record) -> bool:
    return call.output_tokens is None and call.finish_reason is None and call.outcome == "ok"


def _action(tool: Record, entries: dict[str, Entry]) -> Action:
    name = tool.tool or ""
    if tool.id in entries:
        content = entries[tool.id].content
        arguments = as_text((content.request or Payload()).body)
        result = as_text(content.response.body) if content.response else None
        if tool.kind == "mcp":
            arguments = jsontext.dumps(arguments_in(jsontext.parse(arguments)))
            if content.response and (carried := result_in(content.response)):
                result = jsontext.dumps(carried)
        return Action(tool, ToolCall(None, name, arguments), result)
    asker = entries.get(tool.parent_id or "")
    reply = reply_of(asker) if asker else None
    if asker and reply:
        for index, call in enumerate(reply.message.tool_calls or calls_in_text(reply.message.text)):
            if tool_step_id(asker.record, index) == tool.id:
                return Action(tool, call, None)
    return Action(tool, ToolCall(None, name, ""), None)


def _answer(last_call: Entry | None, actions: Sequence[Action]) -> str:
    reply = reply_of(last_call) if last_call else None
    if not last_call or not reply:
        return ""
    for action in reversed(actions):
        # A tool's own span is beside the call that asked for it, not below it.
        is_last = action.record.parent_id == last_call.record.id or (
            action.record.source == "otlp"
            and action.record.started_us >= last_call.record.started_us
        )
        if action.call.name in SUBMIT_TOOLS and is_last:
            values = list((action.call.parsed_arguments() or {}).values())
            if len(values) == 1 and isinstance(values[0], list):
                values = values[0]  # The positional arguments of a call that was written as code.
            if action.call.name != "final_result" and len(values) == 1:
                return str(values[0])
            return action.call.arguments
    return reply.message.text
