"""Prepares a fork, and runs it as a new trace."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import get_args

from pydantic import ValidationError

from mellow.base import jsontext
from mellow.base.errors import UsageError, suggestion
from mellow.base.jsontext import Json
from mellow.base.records import Entry, Record, Source, new_trace_id
from mellow.base.text import well_formed
from mellow.capture.masking.masker import Masker
from mellow.capture.masking.restoring import Asker, Restorer
from mellow.core import Core
from mellow.dialects.conversation import Message, ToolCall
from mellow.replay.fork.point import (
    Changeable,
    Changes,
    ForkPoint,
    Subject,
    request_text,
    response_text,
    whole,
)
from mellow.replay.fork.secrets import ForkSecrets
from mellow.replay.fork.state import (
    ForkState,
    PendingCalls,
    RecordedPrompt,
    pending_at,
    portable,
    reused_before,
    scene_at,
    spent_rounds,
    turn_of,
    unmasked,
)
from mellow.runtime.agents import Agent, AgentFile, agent_paths, read_agent
from mellow.runtime.approval import Approver
from mellow.runtime.events import Listener
from mellow.runtime.memory.stored import note_made_up_values
from mellow.runtime.resumption import Resumption
from mellow.runtime.runtime import Answered
from mellow.runtime.tools.repeats import EarlierCall, Repeats
from mellow.runtime.tools.results import arguments_noted
from mellow.runtime.tools.tool import Tool
from mellow.store.errors import LogError
from mellow.store.read.reader import LogReader
from mellow.store.read.steps import entries_without_repeats, forks_of, records_by_id
from mellow.store.read.traces import records_in_trace

_NEVER_BEGAN = ("Denied", "Not run", "Never run")

_TOOLS_LISTED = 5


def agent_now(core: Core, point: ForkPoint) -> Agent | None:
    """None if it was deleted, lies elsewhere or was written in Python."""
    paths = {path.stem: path for path in agent_paths(core.home.agents_folder)}
    return read_agent(paths[point.run.agent]) if point.run.agent in paths else None


def agent_for(point: ForkPoint, now: Agent | None, dialogue: RecordedPrompt) -> Agent:
    try:
        checked = AgentFile(model=dialogue.model, parameters=dialogue.parameters)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise UsageError(f"The parameters {reason}.") from None
    agent = now or Agent(point.run.agent, checked)
    examples = agent.file.examples
    opens_with_them = _gist([one.message for one in examples]) == _gist(
        dialogue.history[: len(examples)]
    )
    recorded = {
        "model": checked.model,
        "parameters": checked.parameters,
        "instructions": dialogue.instructions,
        "examples": examples if opens_with_them else [],
        "channels": [],
    }
    return agent._replace(file=agent.file.model_copy(update=recorded))


def notes_on(
    point: ForkPoint, now: Agent | None, was: RecordedPrompt, changes: Changes
) -> Iterator[str]:
    if now is None and point.run.agent:
        yield f"There is no agent {point.run.agent} in the agents folder now."
    was_checked = any(one.record.kind == "validation" for one in [*point.before, *point.after])
    if was_checked and not (now and now.file.requirements):
        yield "The run's requirements are not at hand, so the answer is not checked."
    if now is None:
        return
    differing = [
        subject
        for subject in ("model", "instructions", "parameters")
        if subject not in changes and getattr(now.file, subject) != getattr(was, subject)
    ]
    if differing:
        yield f"The fork keeps the run's {' and '.join(differing)}, where {now.title} has others."
    if now.file.channels:
        yield "A fork's answer is not delivered to channels."


def _gist(messages: Sequence[Message]) -> list[object]:
    """What stays the same when a message is sent in any dialect and read back."""
    return [
        (m.role, m.text, list(map(str, m.tool_calls)), [r.text for r in m.tool_results])
        for m in messages
    ]


async def earlier_calls(log: LogReader, run: Record, reused: Collection[str]) -> list[EarlierCall]:
    calls, unrecorded = [], []
    for relative in await _family(log, run):
        records = await records_in_trace(log, relative.trace_id or "", 0)
        calls += [record for record in records if record.kind == "tool"]
        if relative.outcome == "interrupted":
            unrecorded += _asked_for_last(records)
    entries = (await entries_without_repeats(log, calls)).values()
    return unrecorded + [
        EarlierCall(entry.record.tool or "", arguments, entry.record.id in reused)
        for entry in filter(_may_have_run, entries)
        for arguments in _arguments_of(entry)
    ]


async def _family(log: LogReader, run: Record) -> list[Record]:
    """The first run, and all that were forked from it or from its forks."""
    while run.replay_of and (found := await records_by_id(log, [run.replay_of])):
        run = found[run.replay_of]
    family = [run]
    for relative in family:
        family += await forks_of(log, relative)
    return family


def _asked_for_last(records: list[Record]) -> list[EarlierCall]:
    """A process that was killed may have made calls that it never recorded."""
    asked = [record for record in records if record.kind == "model"]
    last = max(asked, key=attrgetter("started_us"), default=None)
    names = last.tool.split(",") if last and last.tool else []
    return [EarlierCall(name.strip(), None, is_reused=False) for name in names]


def _may_have_run(entry: Entry) -> bool:
    """A call that failed or was interrupted may still have taken effect."""
    is_refused = entry.record.outcome in ("denied", "cancelled")
    return not (is_refused and response_text(entry).startswith(_NEVER_BEGAN))


def _arguments_of(entry: Entry) -> list[Json | None]:
    """Those that the model wrote, and any that a guard or the user made of them."""
    if entry.content.request is None:
        return [None]
    texts = [request_text(entry), arguments_noted(response_text(entry))]
    parsed = [ToolCall(None, "", text).parsed_arguments() for text in texts if text is not None]
    return [arguments for arguments in parsed if arguments is not None]


@dataclass(frozen=True, slots=True)
class Fork:
    """Ready to run, once. Nothing has been sent or recorded yet."""

    origin_trace_id: str
    summary: str
    """A sentence on where the run is taken up."""
    _core: Core
    _agent: Agent
    _resumption: Resumption

    @property
    def trace_id(self) -> str:
        """Of the new trace, so that it can be watched from its first step."""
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
    ) -> Answered:
        """Cancel the task to stop it. A failure is in `.result`.

        When it returns, the whole trace is in the log.
        """
        core = self._core
        answered = await core.runtime.answer(
            self._agent,
            self._resumption.turn[0].text,
            source=source,
            listener=listener,
            approver=approver,
            tools=tools,
            resumption=self._resumption,
        )
        if root := core.bus.in_flight.get(answered.result.record_id):
            with suppress(LogError):  # The recorder has said so, and the answer still stands.
                await core.recorder.settled(root)
        return answered


async def changeable_at(core: Core, record: Record) -> list[Changeable]:
    """For any record of a run, the likeliest first. Raises UsageError if it cannot be forked."""
    scene = await scene_at(core, record)
    found, was = [], scene.dialogue
    if scene.point.tool and not scene.point.replay:
        step = await whole(core.log, scene.point.tool.record)
        found = [
            Changeable("result", f"Result of {step.record.tool}", response_text(step)),
            Changeable("arguments", f"Arguments of {step.record.tool}", request_text(step)),
        ]
    return [
        *found,
        Changeable("message", "User's message", was.message),
        Changeable("instructions", "Instructions", was.instructions),
        Changeable("model", "Model", was.model),
        Changeable("parameters", "Parameters", jsontext.dumps(was.parameters)),
    ]


async def fork_at(
    core: Core,
    record: Record,
    changes: Changes,
    agent: Agent | None = None,
    asker: Asker | None = None,
) -> Fork:
    """With no changes, the step is taken again. Raises UsageError, also for text that is unfit.

    The record may be a replay of a step. Without an `agent`, the run's is found by its name.
    The `asker` is asked for a masked secret that cannot be looked up.
    """
    changes = {subject: well_formed(text) for subject, text in changes.items()}
    scene = await scene_at(core, record)
    point = scene.point
    _check_subjects(point, changes)
    now = agent or agent_now(core, point)
    notes = list(notes_on(point, now, scene.recorded, changes))
    dialogue, pending = await _to_go_on_with(core, scene, changes, asker)
    agent = agent_for(point, now, dialogue)
    turn, opening = turn_of(point, dialogue, pending.said)
    resumption = Resumption(
        trace_id=new_trace_id(),
        run_id=point.run.id,
        history=dialogue.history[len(agent.file.examples) :],
        turn=turn,
        spent_rounds=spent_rounds(point),
        opening=opening,
        settled=pending.settled,
        reused=reused_before(point),
        repeats=await _repeats(core, point, pending, changes),
        tools=dialogue.tools,
        are_tools_edited=scene.dialogue.tools != scene.recorded.tools,
        notes=notes,
    )
    return Fork(point.run.trace_id or "", _summary(point, changes), core, agent, resumption)


def _summary(point: ForkPoint, changes: Changes) -> str:
    step = (point.tool or point.call).moves[0].shown
    news = [f"the response of {point.replay.reference}"] if point.replay else []
    news += [f"your {subject}" for subject in changes]
    place = "its start" if point.is_start else step.reference
    brought = f", with {' and '.join(news)}" if news else ""
    return f"Forking {(point.run.trace_id or '')[:8]} from {place}{brought}."


def _check_subjects(point: ForkPoint, changes: Changes) -> None:
    for subject in changes.keys() - set(get_args(Subject)):
        raise UsageError(f"A fork has no {subject!r}. {suggestion(subject, get_args(Subject))}")
    if "result" not in changes and "arguments" not in changes:
        return
    if point.replay:
        raise UsageError("A replay brings its own result. To type one, name the tool call instead.")
    if point.tool is None:
        tools = [b.moves[0].shown for b in (*point.before, *point.after) if b.record.kind == "tool"]
        listed = ", ".join(
            f"{tool.reference} {tool.tool or ''}".strip() for tool in tools[:_TOOLS_LISTED]
        )
        advice = f"Name one: {listed}." if tools else "This run made none."
        raise UsageError(f"Only a tool call has arguments and a result. {advice}")


async def _to_go_on_with(
    core: Core, scene: ForkState, changes: Changes, asker: Asker | None
) -> tuple[RecordedPrompt, PendingCalls]:
    dialogue = scene.dialogue.changed(changes)
    pending = await pending_at(core.log, scene.point, scene.call, changes)
    provider = await core.catalogue.provider(dialogue.model.partition("/")[0])
    if provider.name != scene.call.record.provider:
        dialogue, pending = portable(dialogue, pending)
    masker = core.capture.caught_up_masker()
    for message in filter(None, [*scene.dialogue.history, *scene.dialogue.since, pending.said]):
        note_made_up_values(message, masker)
    # A script opens a new core, and so a new masker, for each run.
    restorer = Restorer(masker, asker, changes.values(), earlier=Masker.latest)
    return await unmasked(
        dialogue, pending, ForkSecrets(restorer, scene.witnesses, provider.origin)
    )


async def _repeats(
    core: Core, point: ForkPoint, pending: PendingCalls, changes: Changes
) -> Repeats:
    kept = {step.record.id for step in reused_before(point)}
    for settled in pending.settled.values():
        kept.update([step.record.id for step in settled.steps], [settled.instead_of or ""])
    calls = pending.said.tool_calls if pending.said and "arguments" in changes else ()
    typed = next((call for call in calls if call.id not in pending.settled), None)
    return Repeats(await earlier_calls(core.log, point.run, kept), typed)
