"""Whether a tool's arguments fitted the schema that the model was offered."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mellow.analysis.scores.tools import Parameters
from mellow.base import jsontext
from mellow.base.jsontext import mapping, sequence, string
from mellow.base.records import TRAFFIC_SOURCES, Record
from mellow.base.text import as_text, one_line
from mellow.capture.masking.masker import TOKEN
from mellow.dialects.conversation import ToolCall, ToolSpec
from mellow.dialects.reading import conversation_of, reply_of
from mellow.dialects.tool_schemas import with_lowercase_types
from mellow.runtime.tools.arguments import checked_arguments
from mellow.runtime.tools.results import canonical
from mellow.runtime.tools.tool import BadCall
from mellow.store.read.reader import LogReader
from mellow.store.read.scoring import StoredCall, stored_calls, tool_listings

_MOST_REMEMBERED = 64

_OF_OTHERS = (*TRAFFIC_SOURCES, "otlp", "mcp-proxy")
"""In a tool of Mellow's own runtime, only valid arguments get as far as a success."""


class OfferedTools:
    def __init__(self, log: LogReader) -> None:
        self._log = log
        self._known: dict[str | None, Mapping[str, ToolSpec]] = {}

    async def made_for(self, call: StoredCall) -> Mapping[str, ToolSpec]:
        """By name. Empty if it is not known."""
        is_mcp = call.record.kind == "mcp"
        key = call.record.trace_id if is_mcp else call.offer
        if key and key not in self._known:
            specs = await (self._listed(call.record) if is_mcp else self._sent(call))
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            self._known[key] = {spec.name: spec for spec in specs}
        return self._known.get(key, {})

    async def asked_in(self, call: StoredCall) -> list[ToolCall]:
        """The calls of this tool in the answer that asked for it."""
        asker = await self._log.entry_at(call.asker_seq)
        reply = reply_of(asker) if asker else None
        asked = reply.message.tool_calls if reply else []
        return [one for one in asked if one.name == call.record.tool]

    async def _sent(self, call: StoredCall) -> list[ToolSpec]:
        asker = await self._log.entry_at(call.asker_seq)
        conversation = conversation_of(asker) if asker else None
        return list(map(_in_json_schema, conversation.tools)) if conversation else []

    async def _listed(self, call: Record) -> list[ToolSpec]:
        specs = []
        for listing in await tool_listings(self._log, call.trace_id):
            entry = await self._log.entry_at(listing.seq)
            body = entry.content.response.body if entry and entry.content.response else b""
            for tool in map(mapping, sequence(mapping(jsontext.parse(body)).get("tools"))):
                specs.append(
                    ToolSpec(string(tool.get("name")), "", mapping(tool.get("inputSchema")))
                )
        return specs


def _in_json_schema(spec: ToolSpec) -> ToolSpec:
    return ToolSpec(spec.name, "", with_lowercase_types(spec.schema))


class _Checked(NamedTuple):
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
    """Reads each call once, and remembers only those that were last asked about."""

    def __init__(self, log: LogReader) -> None:
        self._log, self._offers = log, OfferedTools(log)
        self._checked: dict[int, _Checked] = {}

    async def check(self, seqs_by_tool: Mapping[str, Sequence[int]]) -> dict[str, Parameters]:
        kept: dict[int, _Checked] = {}
        tools = {}
        for tool, seqs in seqs_by_tool.items():
            new = [seq for seq in seqs if seq not in self._checked]
            for call in await stored_calls(self._log, new) if new else ():
                checked = await self._check(call)
                self._checked[checked.seq] = checked
                await asyncio.sleep(0)
            calls = {seq: self._checked[seq] for seq in seqs if seq in self._checked}
            tools[tool] = _summed(sorted(calls.values()))
            kept |= calls
        self._checked = kept
        return tools

    async def _check(self, call: StoredCall) -> _Checked:
        record, offered = call.record, await self._offers.made_for(call)
        spec, written = offered.get(record.tool or ""), await self._written(call)
        arguments = written.parsed_arguments() if written and record.outcome == "ok" else None
        return _Checked(
            record.started_us,
            record.seq or 0,
            record.trace_id or record.id,
            call.asker_seq,
            _fault(call, spec, written),
            bool(offered) and spec is None and record.kind == "tool",
            None if arguments is None else hash(canonical(arguments)),
        )

    async def _written(self, call: StoredCall) -> ToolCall | None:
        """The call as the model wrote it."""
        record = call.record
        if record.withheld:
            return None
        given = ToolCall(None, record.tool or "", _arguments(record, call.given))
        if record.source != "otlp":
            return given
        # What a span calls its input is up to the framework.
        asked = await self._offers.asked_in(call)
        same = [one for one in asked if one.parsed_arguments() == given.parsed_arguments()]
        return asked[0] if len(asked) == 1 else next(iter(same), None)


def _arguments(record: Record, given: bytes) -> str:
    if record.kind != "mcp":
        return as_text(given)
    parameters = jsontext.mapping(jsontext.mapping(jsontext.parse(given)).get("params"))
    return jsontext.dumps(parameters.get("arguments"))


def _fault(call: StoredCall, spec: ToolSpec | None, written: ToolCall | None) -> str | None:
    record = call.record
    is_own = record.source not in _OF_OTHERS and not record.inferred
    # Where only one of the two verdicts could be told, counting it would tilt the share.
    if written is None or not (spec or is_own or record.kind == "mcp"):
        return None
    if call.refusal:
        return _gist(call.refusal, record.tool)
    if record.outcome == "ok" and (is_own or spec is None):
        return ""
    return _misfit(spec, written) if spec else None


def _misfit(spec: ToolSpec, written: ToolCall) -> str | None:
    if (arguments := written.parsed_arguments()) is None:
        return "The arguments are not a whole JSON object."
    try:
        checked_arguments(spec, arguments)
    except BadCall as error:
        is_unfair = "its schema is faulty" in str(error) or TOKEN.search(str(error))
        return None if is_unfair else _gist(str(error), spec.name)
    return ""


def _gist(fault: str, tool: str | None) -> str:
    return one_line(fault.partition(f" {tool} takes: ")[0], 200)


def _summed(calls: Sequence[_Checked]) -> Parameters:
    faults = Counter(call.fault for call in _first_tries(calls) if call.fault is not None)
    first_tries, valid = faults.total(), faults.pop("", 0)
    made = [(call.trace, call.fingerprint) for call in calls if call.fingerprint is not None]
    return Parameters(
        read=len(calls),
        first_tries=first_tries,
        valid=valid,
        commonest_fault=faults.most_common(1)[0][0] if faults else "",
        unoffered=sum(call.is_unoffered for call in calls),
        repeats=len(made) - len(set(made)),
    )


def _first_tries(calls: Sequence[_Checked]) -> list[_Checked]:
    """Each invalid call makes a retry of one call in a later turn of its trace."""
    first_tries = []
    unmended: dict[str, list[int | None]] = {}
    for call in calls:
        askers = unmended.setdefault(call.trace, [])
        if askers and (call.asker_seq is None or call.asker_seq != askers[0]):
            del askers[0]
        else:
            first_tries.append(call)
        if call.fault:
            askers.append(call.asker_seq)
    return first_tries
