"""Checks whether a tool's arguments fitted the schema that the model was offered."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mellow.analysis.scores.tools import Parameters
from mellow.base import jsontext
from mellow.base.jsontext import mapping, sequence, string
from mellow.base.records import TRAFFIC_SOURCES, Record
from mellow.base.text import as_text, one_line
from mellow.capture.masking import TOKEN
from mellow.capture.mcp import result_in
from mellow.dialects.conversation import ToolCall, ToolSpec
from mellow.dialects.reading import conversation_of, reply_of
from mellow.dialects.tool_schemas import with_lowercase_types
from mellow.runtime.tools.arguments import checked_arguments
from mellow.runtime.tools.results import canonical
from mellow.runtime.tools.tool import BadCall
from mellow.store.read.reader import LogReader
from mellow.store.read.scoring import StoredCall, stored_calls, tool_listings

_MAX_CACHED_TOOL_LISTS = 64

_EXTERNAL_SOURCES = (*TRAFFIC_SOURCES, "otlp", "mcp-proxy")
"""Sources whose tools may succeed with invalid arguments. Mellow's own runtime checks first."""


class _Checked(NamedTuple):
    """What checking one call showed. These sort in order of time."""

    started_us: int
    seq: int
    trace: str
    asker_seq: int | None
    fault: str | None
    """Empty if the arguments were valid, and None if that is not known."""
    is_unoffered: bool
    fingerprint: int | None
    """Of the arguments of a call that succeeded."""


class Checker:
    """Checks the arguments of calls. It reads each once, and keeps only the last batch."""

    def __init__(self, log: LogReader) -> None:
        self._log = log
        self._offered = OfferedTools(log)
        self._checked: dict[int, _Checked] = {}

    async def check(self, seqs_by_tool: Mapping[str, Sequence[int]]) -> dict[str, Parameters]:
        kept: dict[int, _Checked] = {}
        tools = {}
        for tool, seqs in seqs_by_tool.items():
            new = [seq for seq in seqs if seq not in self._checked]
            unchecked = await stored_calls(self._log, new) if new else []
            for call in unchecked:
                checked = await self._check(call)
                self._checked[checked.seq] = checked
                await asyncio.sleep(0)
            calls = {seq: self._checked[seq] for seq in seqs if seq in self._checked}
            tools[tool] = _summed(sorted(calls.values()))
            kept |= calls
        self._checked = kept
        return tools

    async def _check(self, call: StoredCall) -> _Checked:
        record = call.record
        offered = await self._offered.for_call(call)
        spec = offered.get(record.tool or "")
        written = await self._as_written(call)
        arguments = None
        if written and record.outcome == "ok":
            arguments = written.parsed_arguments()
        return _Checked(
            started_us=record.started_us,
            seq=record.seq or 0,
            trace=record.trace_id or record.id,
            asker_seq=call.asker_seq,
            fault=_fault(call, spec, written),
            is_unoffered=bool(offered) and spec is None and record.kind == "tool",
            fingerprint=None if arguments is None else hash(canonical(arguments)),
        )

    async def _as_written(self, call: StoredCall) -> ToolCall | None:
        """The call as the model wrote it."""
        record = call.record
        if record.withheld:
            return None
        given = ToolCall(None, record.tool or "", _arguments(record, call.given))
        if record.source != "otlp":
            return given
        # What a span calls its input is up to the framework.
        asked = await self._offered.requested_calls(call)
        if len(asked) == 1:
            return asked[0]
        arguments = given.parsed_arguments()
        return next((one for one in asked if one.parsed_arguments() == arguments), None)


def _arguments(record: Record, given: bytes) -> str:
    if record.kind != "mcp":
        return as_text(given)
    parameters = jsontext.mapping(jsontext.mapping(jsontext.parse(given)).get("params"))
    return jsontext.dumps(parameters.get("arguments"))


def _fault(call: StoredCall, spec: ToolSpec | None, written: ToolCall | None) -> str | None:
    """What is wrong with the arguments. Empty if nothing is, and None if that is not known."""
    record = call.record
    is_own = record.source not in _EXTERNAL_SOURCES and not record.inferred
    # Without a schema only the invalid calls would be known, which would skew the share.
    if written is None or not (spec or is_own or record.kind == "mcp"):
        return None
    if call.refusal:
        return _short_fault(call.refusal, record.tool)
    if record.outcome == "ok" and (is_own or spec is None):
        return ""
    if not spec:
        return None
    return _schema_fault(spec, written)


def _schema_fault(spec: ToolSpec, written: ToolCall) -> str | None:
    arguments = written.parsed_arguments()
    if arguments is None:
        return "The arguments are not a whole JSON object."
    try:
        checked_arguments(spec, arguments)
    except BadCall as error:
        # Neither a faulty schema nor a masked value is the model's doing.
        if "its schema is faulty" in str(error) or TOKEN.search(str(error)):
            return None
        return _short_fault(str(error), spec.name)
    return ""


def _short_fault(fault: str, tool: str | None) -> str:
    return one_line(fault.partition(f" {tool} takes: ")[0], 200)


def _summed(calls: Sequence[_Checked]) -> Parameters:
    faults = Counter(call.fault for call in _first_tries(calls) if call.fault is not None)
    first_tries = faults.total()
    valid = faults.pop("", 0)
    successes = [(call.trace, call.fingerprint) for call in calls if call.fingerprint is not None]
    return Parameters(
        read=len(calls),
        first_tries=first_tries,
        valid=valid,
        commonest_fault=faults.most_common(1)[0][0] if faults else "",
        unoffered=sum(call.is_unoffered for call in calls),
        repeats=len(successes) - len(set(successes)),
    )


def _first_tries(calls: Sequence[_Checked]) -> list[_Checked]:
    """The calls that are not retries. After an invalid call, one in a later turn is a retry."""
    first_tries = []
    awaiting_retry: dict[str, list[int | None]] = {}
    for call in calls:
        failed_turns = awaiting_retry.setdefault(call.trace, [])
        if failed_turns and (call.asker_seq is None or call.asker_seq != failed_turns[0]):
            del failed_turns[0]
        else:
            first_tries.append(call)
        if call.fault:
            failed_turns.append(call.asker_seq)
    return first_tries


class OfferedTools:
    """Reads from the log which tools a model was offered, and which it asked for."""

    def __init__(self, log: LogReader) -> None:
        self._log = log
        self._cache: dict[str | None, Mapping[str, ToolSpec]] = {}

    async def for_call(self, call: StoredCall) -> Mapping[str, ToolSpec]:
        """The tools on offer when this call was made, by name. Empty if they are not known."""
        is_mcp = call.record.kind == "mcp"
        key = call.record.trace_id if is_mcp else call.offer
        if key and key not in self._cache:
            if is_mcp:
                specs = await self._in_mcp_listings(call.record)
            else:
                specs = await self._in_request(call)
            if len(self._cache) >= _MAX_CACHED_TOOL_LISTS:
                self._cache.clear()
            self._cache[key] = {spec.name: spec for spec in specs}
        return self._cache.get(key, {})

    async def requested_calls(self, call: StoredCall) -> list[ToolCall]:
        """The calls of this tool in the answer that asked for it."""
        model_call = await self._log.entry_at(call.asker_seq)
        reply = reply_of(model_call) if model_call else None
        asked = reply.message.tool_calls if reply else []
        return [one for one in asked if one.name == call.record.tool]

    async def _in_request(self, call: StoredCall) -> list[ToolSpec]:
        model_call = await self._log.entry_at(call.asker_seq)
        conversation = conversation_of(model_call) if model_call else None
        if not conversation:
            return []
        return list(map(_in_json_schema, conversation.tools))

    async def _in_mcp_listings(self, call: Record) -> list[ToolSpec]:
        specs = []
        for listing in await tool_listings(self._log, call.trace_id):
            entry = await self._log.entry_at(listing.seq)
            result = None
            if entry and entry.content.response:
                result = result_in(entry.content.response)
            for tool in map(mapping, sequence(mapping(result).get("tools"))):
                specs.append(
                    ToolSpec(string(tool.get("name")), "", mapping(tool.get("inputSchema")))
                )
        return specs


def _in_json_schema(spec: ToolSpec) -> ToolSpec:
    return ToolSpec(spec.name, "", with_lowercase_types(spec.schema))
