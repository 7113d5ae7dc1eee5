"""Plans the rerun of a program that `mellow run` recorded: where it goes live, and with what."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self, get_args

from mellow.base import jsontext
from mellow.base.addresses import origin_of
from mellow.base.errors import UsageError, suggestion
from mellow.base.ignore_rules import IgnoreRules
from mellow.base.jsontext import Json
from mellow.base.records import RUNTIME_SOURCES, Entry, Payload, Record, header
from mellow.capture.linking import chat_dialect, end_of, tool_step_id, traffic_versions
from mellow.capture.masking import TOKEN, Restorer, put_back
from mellow.capture.mcp import result_in
from mellow.capture.programs import is_bookkeeping_field, without_notes
from mellow.core import Core
from mellow.dialects.conversation import Conversation, ToolCall, other_fields
from mellow.dialects.editing import HeldRequest, ResponseBody
from mellow.dialects.reading import reply_of, request_of
from mellow.dialects.request_editing import ModelRequest, instructions_of
from mellow.ingest.run.command import Command, present_folder
from mellow.ingest.run.offline.loading import entries_of_trace, recording_of
from mellow.ingest.run.offline.playback import LiveRules
from mellow.ingest.run.offline.recording import Recording
from mellow.replay.fork import (
    Changeable,
    ChangeKind,
    Changes,
    checked_object,
    response_text,
)
from mellow.replay.rerun.agents import AgentScope, Prompt
from mellow.replay.rerun.edits import (
    SHORTEST_RANDOM_ID,
    Edit,
    SetMessage,
    SetModel,
    SetResult,
    user_texts,
)
from mellow.replay.rerun.plan import Plan

_IMPORTED = (
    "was imported, so it cannot be run again: a file must not choose a command to start. "
    "Record the program with `mellow run`."
)
_NO_COMMAND = (
    "has no command to start: Mellow saw only its requests. Record the program with `mellow run`."
)


class CannotRerun(UsageError):
    """Nothing can be run again from this run, whatever the step or the change."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ProgramPlan(Plan):
    """A plan, with all that it takes to start the program."""

    to_start: Command = field(repr=False)
    recording: Recording = field(repr=False)
    rules: LiveRules = field(repr=False)
    wire: "WireChanges" = field(repr=False)
    inherited: Sequence[Edit] = field(repr=False)
    """The edits that the original was made with, if it is itself a rerun."""
    stored_changes: str
    """As JSON, for a rerun of this rerun."""


@dataclass(slots=True)
class WireChanges:
    """What the user's changes come to on the wire."""

    live_from_us: int
    edits: list[Edit] = field(default_factory=list)
    answers: dict[str, Entry] = field(default_factory=dict)
    """By record id, what the program gets in place of a recorded exchange."""


class RecordedProgram:
    """A run of `mellow run`, read once for all of its reruns."""

    def __init__(self, root: Entry, entries: Sequence[Entry], ignore: IgnoreRules) -> None:
        self.root = root
        self._ignore = ignore
        self._entries = {entry.record.id: entry for entry in entries}
        self.calls = [
            entry
            for entry in entries
            if entry.record.source in ("run", "gateway", *RUNTIME_SOURCES) and _is_chat(entry)
        ]

    @classmethod
    async def load(cls, core: Core, step: Record, ignore: IgnoreRules) -> Self:
        """Reads the run that a record is in. Raises CannotRerun."""
        if step.source == "import":
            raise CannotRerun(f"{step.reference} {_IMPORTED}")
        entries = await entries_of_trace(core.log, step.trace_id or "")
        records = [entry.record for entry in entries]
        root = next((one for one in records if (one.kind, one.source) == ("run", "run")), None)
        if root is None and step.source == "run":
            raise CannotRerun("This run has not ended yet, or its first record is not in the log.")
        if root is None:
            raise CannotRerun(f"{step.reference} {_NO_COMMAND}")
        if any(record.withheld for record in records):
            raise CannotRerun(
                f"The content policy withheld {root.reference}, so it cannot be run again. "
                'Set log.content = "full" to keep new records.'
            )
        own = [entry for entry in entries if entry.record.source != "import"]
        return cls(await core.log.entry(root), own, ignore)

    @cached_property
    def recording(self) -> Recording:
        entries = list(self._entries.values())
        return recording_of(entries, None, is_file=False, has_mask_key=True, ignore=self._ignore)

    @cached_property
    def _traffic_versions(self) -> dict[str, Record]:
        """A trace may show a step as the program's span, but only its traffic can be changed."""
        return traffic_versions([entry.record for entry in self._entries.values()])

    def changeable_at(self, step: Record) -> list[Changeable]:
        """What the user can change at a step, the likeliest first."""
        step = self._traffic_versions.get(step.id, step)
        found = []
        if step.kind == "tool":
            _, _, call = self._tool_call(step)
            found = [
                Changeable("result", f"Result of {step.tool}", self._result_text(step)),
                Changeable("arguments", f"Arguments of {step.tool}", call.arguments),
            ]
        elif step.is_plain_request and step.role == "tool-call":
            result = result_in(self._entry(step).content.response or Payload())
            found = [Changeable("result", f"Result of {step.tool}", jsontext.dumps(result))]
        elif step.is_plain_request:
            found = [Changeable("result", "Response", response_text(self._entry(step)))]
        if not self.calls:
            return found
        request = _request_in(self._call_at(step))
        conversation = request.conversation
        texts = user_texts(conversation)
        if texts:
            found.append(Changeable("message", "User's message", texts[-1].text))
        bookkeeping = filter(is_bookkeeping_field, conversation.parameters)
        left_out = [*request.dialect.transport_keys, *bookkeeping]
        parameters = other_fields(conversation.parameters, left_out)
        return [
            *found,
            Changeable("instructions", "Instructions", instructions_of(conversation)),
            Changeable("model", "Model", request.model),
            Changeable("parameters", "Parameters (null removes one)", jsontext.dumps(parameters)),
        ]

    async def on_the_wire(self, core: Core, step: Record, changes: Changes) -> WireChanges:
        """Works out the changes, which are unmasked. Raises UsageError if one is not valid."""
        for kind in changes:
            if kind not in get_args(ChangeKind):
                raise UsageError(
                    f"A fork has no {kind!r}. {suggestion(kind, get_args(ChangeKind))}"
                )
        step = self._traffic_versions.get(step.id, step)
        wire = WireChanges(live_from_us=0 if step.kind == "run" else step.started_us)
        if step.is_plain_request and "result" in changes:
            wire.answers[step.id] = _with_response(self._entry(step), changes["result"])
        elif "result" in changes:
            self._change_result(wire, step, changes["result"])
        if "arguments" in changes:
            self._change_arguments(wire, step, changes["arguments"])
        if changes.keys() - {"result", "arguments"}:
            await self._change_prompt(core, wire, step, changes)
        return wire

    def _entry(self, step: Record) -> Entry:
        if step.id not in self._entries:
            raise UsageError(f"{step.reference} is not in the log yet. Wait until it has ended.")
        return self._entries[step.id]

    def _call_at(self, step: Record) -> Entry:
        """The model call whose conversation a step is in. For the start, the main agent's first."""
        if not self.calls:
            raise UsageError("This run made no model call, so there is no prompt to change.")
        if step.kind == "run":
            # A call that only writes a title or picks a model often comes first, without tools.
            with_tools = (call for call, prompt in self._prompts if prompt.tools)
            return self._entries[next(with_tools, self.calls[0].record).id]
        entry = self._entries.get(step.id) or self._entries.get(step.parent_id or "")
        while entry and not _is_chat(entry):
            entry = self._entries.get(entry.record.parent_id or "")
        later = (call for call in self.calls if call.record.started_us >= step.started_us)
        return entry or next(later, self.calls[-1])

    @cached_property
    def _prompts(self) -> list[tuple[Record, Prompt]]:
        return [(call.record, Prompt.of(_request_in(call).conversation)) for call in self.calls]

    def _tool_call(self, step: Record) -> tuple[Entry, int, ToolCall]:
        """The model call that asked for a tool step, and which of its tool calls that is."""
        for entry in self.calls:
            if entry.record.id == step.parent_id and (reply := reply_of(entry)):
                for index, call in enumerate(reply.message.tool_calls):
                    if tool_step_id(entry.record, index) == step.id:
                        return entry, index, call
        tools = [one.record for one in self._entries.values() if one.record.kind == "tool"]
        listed = ", ".join(f"{tool.reference} {tool.tool}" for tool in tools[:5])
        advice = f"Name one: {listed}." if tools else "This run made none."
        raise UsageError(f"Only a tool call has arguments and a result. {advice}")

    def _call_with_result(self, step: Record) -> tuple[Entry, SetResult] | None:
        """The model call that first brought a tool's result, and an edit that finds it there."""
        asking, index, call = self._tool_call(step)
        finder = SetResult(call, "")
        reply = reply_of(asking)
        siblings = reply.message.tool_calls[:index] if reply else []
        same_before = sum(str(one) == str(call) for one in siblings)
        in_history = len(finder.results_in(_request_in(asking).conversation))
        asker = Prompt.of(_request_in(asking).conversation)
        for entry in self.calls:
            if entry.record.started_us < end_of(step):
                continue
            conversation = _request_in(entry).conversation
            same = finder.results_in(conversation)
            if not same or not _goes_on_from(asker, call, conversation):
                continue
            earlier = min(in_history + same_before, len(same) - 1)
            return entry, SetResult(call, "\n".join(one.text for one in same[earlier]), earlier)
        return None

    def _result_text(self, step: Record) -> str:
        found = self._call_with_result(step)
        return without_notes(found[1].text) if found else ""

    def _change_result(self, wire: WireChanges, step: Record, text: str) -> None:
        found = self._call_with_result(step)
        if not found:
            raise UsageError(
                f"The program never sent the result of {step.reference} to a model, so there is "
                "nowhere to put another. Fork from the tool's own request instead."
            )
        carrier, finder = found
        set_result = replace(finder, text=text)
        set_result(_request_in(carrier))  # Raises now if it cannot be done.
        asker = Prompt.of(_request_in(self._tool_call(step)[0]).conversation)

        def edit(request: ModelRequest) -> None:
            if _goes_on_from(asker, finder.call, request.conversation):
                set_result(request)

        wire.edits.append(edit)
        # A sub-agent that the tool ran is not paid for again, since its answer is thrown away.
        wire.live_from_us = carrier.record.started_us

    def _change_arguments(self, wire: WireChanges, step: Record, text: str) -> None:
        asking, index, call = self._tool_call(step)
        if wire.edits:
            raise UsageError("Give a program's tool call new arguments or a new result, not both.")
        arguments = jsontext.dumps(checked_object("arguments", text))
        request = _request_in(asking)
        response = asking.content.response or Payload()
        editor = request.dialect.reply_editor(
            HeldRequest(request.url, request.body, request.model, asking.record.id),
            ResponseBody(header(response.headers, "content-type"), response.body),
        )
        editor.set_call(index, replace(call, arguments=arguments))
        edited = replace(response, body=editor.written().body)
        wire.answers[asking.record.id] = Entry(
            asking.record, replace(asking.content, response=edited)
        )

    async def _change_prompt(
        self, core: Core, wire: WireChanges, step: Record, changes: Changes
    ) -> None:
        call = self._call_at(step)
        if call.record.source in RUNTIME_SOURCES:
            raise UsageError(
                f"{call.record.reference} is a call of Mellow's own runtime. Fork from that step."
            )
        recorded = _request_in(call)
        own = Prompt.of(recorded.conversation)
        scope = AgentScope(own, self._prompts, is_from_start=step.kind == "run")
        parameters = _checked_parameters(recorded, changes.get("parameters", "{}"))

        def edit(request: ModelRequest) -> None:
            if not scope.holds(request.conversation):
                return
            if "instructions" in changes:
                request.set_instructions(changes["instructions"])
            if parameters:
                request.set_parameters(parameters)

        edits: list[Edit] = [edit]
        if "message" in changes:
            edits.append(_set_message(recorded.conversation, changes["message"]))
        if "model" in changes:
            edits.append(await _set_model(core, call.record, recorded.model, changes["model"]))
        for one in edits:
            one(recorded)  # Raises now if it cannot be done.
        wire.edits += edits


def checked_folder(command: Command, notes: list[str]) -> Command:
    """The command with a folder that is there. Raises CannotRerun."""
    if command.folder is None:
        notes.append("This run's folder was not recorded, so the present one is used.")
        return command._replace(folder=present_folder())
    if not Path(command.folder).is_dir():
        raise CannotRerun(f"The run's folder is gone: {command.folder}. Record the program again.")
    return command


async def unmasked_changes(changes: Changes, restorer: Restorer) -> Changes:
    """The changes with the secrets put back, since a form offers masked text to edit."""
    secrets = {}
    for kind, text in changes.items():
        for token in TOKEN.findall(text):
            secrets[token] = await restorer.secret(token, f"the new {kind}", "take it out")
    return {kind: put_back(text, secrets) for kind, text in changes.items()}


def _is_chat(entry: Entry) -> bool:
    is_sent = entry.record.method and entry.record.outcome != "denied"
    return bool(is_sent and chat_dialect(entry.record))


def _request_in(call: Entry) -> ModelRequest:
    """A copy of a recorded call's request."""
    found = request_of(call)
    if not found:
        raise UsageError(f"The log does not hold all of the request of {call.record.reference}.")
    return ModelRequest(found[0], call.record.url or "", (), found[1])


def _goes_on_from(asker: Prompt, call: ToolCall, conversation: Conversation) -> bool:
    """Whether a request is of the conversation that made a tool call. Another may make the same."""
    ids = [result.call_id for one in conversation.messages for result in one.tool_results]
    if call.id in ids and len(call.id or "") >= SHORTEST_RANDOM_ID:
        return True
    live = Prompt.of(conversation)
    return not live.task or asker._replace(tools=live.tools).has_task_of(live)


def _with_response(entry: Entry, text: str) -> Entry:
    """An exchange as if the server had answered with this text."""
    record, content = entry
    if record.role == "tool-call":
        text = _mcp_response(entry, text)
    is_json = jsontext.parse(text) is not None
    headers = [("Content-Type", "application/json" if is_json else "text/plain; charset=utf-8")]
    answered = record._replace(status=200, outcome="ok", error=None)
    return Entry(answered, replace(content, response=Payload(headers, text.encode())))


def _mcp_response(call: Entry, text: str) -> str:
    """The response to an MCP tool call. `text` is a whole result as JSON, or the tool's text."""
    record, content = call
    if record.status == 202:
        raise UsageError(
            f"The result of {record.reference} came on another stream. Fork from the model's tool "
            "call instead."
        )
    result = jsontext.mapping(jsontext.parse(text))
    if not isinstance(result.get("content"), list):
        recorded = jsontext.mapping(result_in(content.response or Payload()))
        result = {"content": [{"type": "text", "text": text}], "isError": False}
        if "resultType" in recorded:
            result["resultType"] = "complete"
        # Clients check this copy against the tool's schema, and some give it to the model.
        structured = jsontext.mapping(recorded.get("structuredContent"))
        if structured.keys() == {"result"} and isinstance(structured["result"], str):
            result["structuredContent"] = {"result": text}
        elif structured.keys() == {"result"}:
            result["structuredContent"] = {"result": jsontext.parse(text)}
        elif structured:
            result["structuredContent"] = checked_object("result", text)
    request = jsontext.mapping(jsontext.parse((content.request or Payload()).body))
    return jsontext.dumps({"jsonrpc": "2.0", "id": request.get("id"), "result": result})


def _checked_parameters(recorded: ModelRequest, text: str) -> Json:
    """The parameters that differ from the recorded ones."""
    dialect = recorded.dialect
    given = checked_object("parameters", text)
    changed = {key: value for key, value in given.items() if recorded.body.get(key) != value}
    fixed = changed.keys() & {*dialect.transport_keys, *dialect.message_keys, dialect.model_key}
    if fixed:
        raise UsageError(f"The parameters cannot set {min(fixed)}, which the program depends on.")
    return changed


def _set_message(recorded: Conversation, text: str) -> SetMessage:
    texts = [part.text for part in user_texts(recorded)]
    if not text.strip():
        raise UsageError("The message is empty. Write something to ask.")
    if not texts:
        raise UsageError("This request holds no message of the user's. Fork from an earlier step.")
    return SetMessage(texts[-1], text, texts.count(texts[-1]) - 1)


async def _set_model(core: Core, call: Record, old: str, text: str) -> SetModel:
    """`text` is PROVIDER/MODEL, or a model of the server that the program calls."""
    model = text.strip()
    if not model:
        raise UsageError("Name a model, such as ollama/llama3.2.")
    name, _, rest = model.partition("/")
    known = {one.name for one in core.catalogue.possible()}
    if rest and name == call.provider:
        return SetModel(old, rest)
    if not rest or name not in known:
        return SetModel(old, model)
    provider = await core.catalogue.provider(name)
    if provider.origin == origin_of(call.url or ""):
        return SetModel(old, rest)
    return SetModel(old, rest, provider, provider.own_headers(core.catalogue.key_of(provider)))
