"""Prepares a fork, and runs it as a new trace."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import get_args

from pydantic import ValidationError

from mellow.base import jsontext
from mellow.base.errors import UsageError, suggestion
from mellow.base.jsontext import Json
from mellow.base.records import Entry, Record, Source, new_trace_id
from mellow.base.text import well_formed
from mellow.capture.masking import Asker, Masker, Restorer
from mellow.core import Core
from mellow.dialects.conversation import Message, ToolCall
from mellow.replay.fork.point import (
    Changeable,
    ChangeKind,
    Changes,
    ForkPoint,
    complete_entry,
    request_text,
    response_text,
)
from mellow.replay.fork.secrets import ForkSecrets
from mellow.replay.fork.state import (
    ForkState,
    PendingCalls,
    RecordedPrompt,
    earlier_rounds,
    pending_at,
    portable,
    reused_before,
    state_at,
    turn_of,
    unmasked,
)
from mellow.runtime.agents import Agent, AgentFile, agent_paths, read_agent
from mellow.runtime.approval import Approver
from mellow.runtime.events import Listener
from mellow.runtime.memory.stored import note_made_up_values
from mellow.runtime.resumption import Resumption
from mellow.runtime.runtime import RunReport
from mellow.runtime.tools.repeats import EarlierCall, Repeats
from mellow.runtime.tools.results import arguments_noted
from mellow.runtime.tools.tool import Tool
from mellow.store.errors import LogError
from mellow.store.read.reader import LogReader
from mellow.store.read.steps import entries_without_repeats, forks_of, records_by_id
from mellow.store.read.traces import records_in_trace

_NEVER_STARTED = ("Denied", "Not run", "Never run")

_MAX_TOOLS_LISTED = 5


@dataclass(frozen=True, slots=True)
class Fork:
    """A fork that is ready to run, once. Nothing has been sent or recorded yet."""

    original: Record
    """The record of the run that is forked."""
    summary: str
    """A sentence that says where the fork starts, and what is changed."""
    _core: Core
    _agent: Agent
    _resumption: Resumption

    @property
    def origin_trace_id(self) -> str:
        return self.original.trace_id or ""

    def as_trial(self, trace_id: str) -> "Fork":
        """The fork as nobody watches it: a repeated side effect gets its recorded result."""
        repeats = self._resumption.repeats.with_recorded_results()
        resumption = replace(self._resumption, trace_id=trace_id, repeats=repeats)
        return replace(self, _resumption=resumption)

    @property
    def trace_id(self) -> str:
        """The new trace's id, known early so that it can be watched from its first step."""
        return self._resumption.trace_id

    @property
    def notes(self) -> list[str]:
        """Sentences for the user, such as that the agent has changed. The run may add more."""
        return self._resumption.notes

    async def run(
        self,
        source: Source,
        approver: Approver | None,
        listener: Listener | None = None,
        tools: Sequence[Tool] = (),
    ) -> RunReport:
        """Runs the fork, and returns once its whole trace is in the log.

        A failure is in `.result`. Cancel the task to stop it.
        """
        core = self._core
        report = await core.runtime.answer(
            self._agent,
            self._resumption.turn[0].text,
            source=source,
            listener=listener,
            approver=approver,
            tools=tools,
            resumption=self._resumption,
        )
        with suppress(LogError):  # The recorder has reported it, and the answer still stands.
            await core.recorder.settled_if_in_flight(report.result.record_id)
        return report


async def fork_at(
    core: Core,
    record: Record,
    changes: Changes,
    agent: Agent | None = None,
    asker: Asker | None = None,
    *,
    edit: Callable[[Entry], Entry] | None = None,
) -> Fork:
    """Prepares a fork from a step. Raises UsageError if it cannot, or a change is not valid.

    With no changes, the step is run again. The record may be a replay of a step.
    Without an `agent`, the run's is found by its name.
    The `asker` is asked for a masked secret that cannot be looked up.
    `edit` changes the recorded model call that the fork goes on from.
    """
    changes = {kind: well_formed(text) for kind, text in changes.items()}
    state = await state_at(core, record, edit)
    point = state.point
    _check_changes(point, changes)
    current = agent or _current_agent(core, point)
    notes = list(_notes_on(point, current, state.recorded, changes))
    prompt, pending = await _prepare_prompt(core, state, changes, asker)
    agent = _agent_for(point, current, prompt)
    turn, opening = turn_of(point, prompt, pending.answer)
    resumption = Resumption(
        trace_id=new_trace_id(),
        run_id=point.run.id,
        history=prompt.history[len(agent.file.examples) :],
        turn=turn,
        earlier_rounds=earlier_rounds(point),
        opening=opening,
        known_results=pending.known_results,
        reused=reused_before(point),
        repeats=await _repeats(core, point, pending, changes),
        tools=prompt.tools,
        are_tools_edited=bool(edit) or state.prompt.tools != state.recorded.tools,
        notes=notes,
    )
    return Fork(point.run, _summary(point, changes), core, agent, resumption)


async def changeable_at(core: Core, record: Record) -> list[Changeable]:
    """What the user can change at a step, the likeliest first.

    Raises UsageError if the step cannot be forked.
    """
    state = await state_at(core, record)
    found = []
    prompt = state.prompt
    if state.point.tool and not state.point.replay:
        step = await complete_entry(core.log, state.point.tool.record)
        found = [
            Changeable("result", f"Result of {step.record.tool}", response_text(step)),
            Changeable("arguments", f"Arguments of {step.record.tool}", request_text(step)),
        ]
    return [
        *found,
        Changeable("message", "User's message", prompt.message),
        Changeable("instructions", "Instructions", prompt.instructions),
        Changeable("model", "Model", prompt.model),
        Changeable("parameters", "Parameters", jsontext.dumps(prompt.parameters)),
    ]


def _check_changes(point: ForkPoint, changes: Changes) -> None:
    """Raises UsageError for a change that is unknown, or does not apply at this point."""
    for kind in changes:
        if kind not in get_args(ChangeKind):
            raise UsageError(f"A fork has no {kind!r}. {suggestion(kind, get_args(ChangeKind))}")
    if "result" not in changes and "arguments" not in changes:
        return
    if point.replay:
        raise UsageError("A replay brings its own result. To type one, name the tool call instead.")
    if point.tool is None:
        tools = [b.steps[0].shown for b in (*point.before, *point.after) if b.record.kind == "tool"]
        listed = ", ".join(
            f"{tool.reference} {tool.tool or ''}".strip() for tool in tools[:_MAX_TOOLS_LISTED]
        )
        advice = "This run made none."
        if tools:
            advice = f"Name one: {listed}."
        raise UsageError(f"Only a tool call has arguments and a result. {advice}")


def _summary(point: ForkPoint, changes: Changes) -> str:
    step = (point.tool or point.call).steps[0].shown
    differences = []
    if point.replay:
        differences.append(f"the response of {point.replay.reference}")
    differences += [f"your {kind}" for kind in changes]
    place = "its start" if point.is_start else step.reference
    summary = f"Forking {(point.run.trace_id or '')[:8]} from {place}"
    if differences:
        summary += f", with {' and '.join(differences)}"
    return f"{summary}."


async def _prepare_prompt(
    core: Core, state: ForkState, changes: Changes, asker: Asker | None
) -> tuple[RecordedPrompt, PendingCalls]:
    """The prompt and pending calls to continue with: changed, fit to send, and unmasked."""
    prompt = state.prompt.changed(changes)
    pending = await pending_at(core.log, state.point, state.call, changes)
    provider = await core.catalogue.provider(prompt.model.partition("/")[0])
    if provider.name != state.call.record.provider:
        prompt, pending = portable(prompt, pending)
    masker = core.capture.caught_up_masker()
    for message in filter(None, [*state.prompt.history, *state.prompt.since, pending.answer]):
        note_made_up_values(message, masker)
    # A script opens a new core, and so a new masker, for each run.
    restorer = Restorer(masker, asker, changes.values(), earlier=Masker.latest)
    return await unmasked(
        prompt, pending, ForkSecrets(restorer, state.model_calls, provider.origin)
    )


def _current_agent(core: Core, point: ForkPoint) -> Agent | None:
    """The run's agent as its file is now, or None if the agents folder has no such file."""
    paths = {path.stem: path for path in agent_paths(core.home.agents_folder)}
    if point.run.agent in paths:
        return read_agent(paths[point.run.agent])
    return None


def _agent_for(point: ForkPoint, current: Agent | None, prompt: RecordedPrompt) -> Agent:
    """The agent that the fork runs as: the current one, with the recorded prompt's settings."""
    try:
        checked = AgentFile(model=prompt.model, parameters=prompt.parameters)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise UsageError(f"The parameters {reason}.") from None
    agent = current or Agent(point.run.agent, checked)
    examples = agent.file.examples
    starts_with_examples = _comparable([one.message for one in examples]) == _comparable(
        prompt.history[: len(examples)]
    )
    recorded = {
        "model": checked.model,
        "parameters": checked.parameters,
        "instructions": prompt.instructions,
        "examples": examples if starts_with_examples else [],
        "channels": [],
    }
    return agent._replace(file=agent.file.model_copy(update=recorded))


def _notes_on(
    point: ForkPoint, current: Agent | None, recorded: RecordedPrompt, changes: Changes
) -> Iterator[str]:
    """Yields warnings about how the fork will differ from the original run or its agent."""
    if current is None and point.run.agent:
        yield f"There is no agent {point.run.agent} in the agents folder now."
    was_checked = any(one.record.kind == "validation" for one in [*point.before, *point.after])
    if was_checked and not (current and current.file.requirements):
        yield "The run's requirements are not at hand, so the answer is not checked."
    if current is None:
        return
    differing = [
        kind
        for kind in ("model", "instructions", "parameters")
        if kind not in changes and getattr(current.file, kind) != getattr(recorded, kind)
    ]
    if differing:
        settings = " and ".join(differing)
        yield f"The fork keeps the run's {settings}, where {current.title} has others."
    if current.file.channels:
        yield "A fork's answer is not delivered to channels."


def _comparable(messages: Sequence[Message]) -> list[object]:
    """What stays the same when a message is sent in any dialect and read back."""
    return [
        (m.role, m.text, list(map(str, m.tool_calls)), [r.text for r in m.tool_results])
        for m in messages
    ]


async def _earlier_calls(log: LogReader, run: Record, reused: Collection[str]) -> list[EarlierCall]:
    """The tool calls that may have taken effect, in this run or any that is related to it."""
    calls = []
    unrecorded = []
    for related in await _related_runs(log, run):
        records = await records_in_trace(log, related.trace_id or "", 0)
        calls += [record for record in records if record.kind == "tool"]
        if related.outcome == "interrupted":
            unrecorded += _last_requested_calls(records)
    entries = await entries_without_repeats(log, calls)
    recorded = []
    for entry in filter(_may_have_run, entries.values()):
        is_in_history = entry.record.id in reused
        result = None
        if entry.record.outcome == "ok" and entry.record.trace_id == run.trace_id:
            result = response_text(entry)
        for arguments in _arguments_of(entry):
            recorded.append(EarlierCall(entry.record.tool or "", arguments, is_in_history, result))
    return unrecorded + recorded


async def _related_runs(log: LogReader, run: Record) -> list[Record]:
    """The first run, and all that were forked from it or from its forks."""
    while run.replay_of and (found := await records_by_id(log, [run.replay_of])):
        run = found[run.replay_of]
    runs = [run]
    for related in runs:
        runs += await forks_of(log, related)
    return runs


def _last_requested_calls(records: list[Record]) -> list[EarlierCall]:
    """The calls that the model last asked for. A killed process may not have recorded them."""
    asked = [record for record in records if record.kind == "model"]
    last = max(asked, key=attrgetter("started_us"), default=None)
    names = last.tool.split(",") if last and last.tool else []
    return [EarlierCall(name.strip(), None, is_in_history=False) for name in names]


def _may_have_run(entry: Entry) -> bool:
    """Whether a tool call may have taken effect, as even a failed or interrupted one may."""
    is_refused = entry.record.outcome in ("denied", "cancelled")
    return not (is_refused and response_text(entry).startswith(_NEVER_STARTED))


def _arguments_of(entry: Entry) -> list[Json | None]:
    """The arguments that the model wrote, and those that a guard or the user changed them to."""
    if entry.content.request is None:
        return [None]
    texts = [request_text(entry), arguments_noted(response_text(entry))]
    parsed = [ToolCall(None, "", text).parsed_arguments() for text in texts if text is not None]
    return [arguments for arguments in parsed if arguments is not None]


async def _repeats(
    core: Core, point: ForkPoint, pending: PendingCalls, changes: Changes
) -> Repeats:
    """The earlier tool calls that the fork must not repeat without asking."""
    reused = {step.record.id for step in reused_before(point)}
    for known in pending.known_results.values():
        reused.update(step.record.id for step in known.steps)
        if known.instead_of:
            reused.add(known.instead_of)
    typed = None
    if pending.answer and "arguments" in changes:
        calls = pending.answer.tool_calls
        typed = next((call for call in calls if call.id not in pending.known_results), None)
    return Repeats(await _earlier_calls(core.log, point.run, reused), typed)
