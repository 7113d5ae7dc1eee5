"""Prepares a fork, and runs it as a new trace."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

from mellow import jsontext
from mellow.core import Core
from mellow.errors import UsageError, suggestion
from mellow.forking.agent import agent_for, agent_now, notes_on
from mellow.forking.changes import Changeable, Changes, Subject
from mellow.forking.dialogue import Dialogue
from mellow.forking.effects import earlier_calls
from mellow.forking.pending import Pending, pending_at
from mellow.forking.point import Point
from mellow.forking.recorded import name, request_text, response_text, whole
from mellow.forking.resuming import portable, reused_before, spent_rounds, turn_of, unmasked
from mellow.forking.scene import Scene, scene_at
from mellow.forking.secrets import Secrets
from mellow.masking.masker import Masker
from mellow.masking.restoring import Asker, Restorer
from mellow.records import Record, Source, new_trace_id
from mellow.runtime.agents import Agent
from mellow.runtime.approval import Approver
from mellow.runtime.memory.stored import note_made_up_values
from mellow.runtime.progress import Listener
from mellow.runtime.resumption import Resumption
from mellow.runtime.tools.repeats import Repeats
from mellow.runtime.tools.tool import Tool
from mellow.runtime.turn import Answered
from mellow.store.failures import LogError
from mellow.text import well_formed

_TOOLS_LISTED = 5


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


def _summary(point: Point, changes: Changes) -> str:
    step = (point.tool or point.call).moves[0].shown
    news = [f"the response of {name(point.replay)}"] if point.replay else []
    news += [f"your {subject}" for subject in changes]
    place = "its start" if point.is_start else name(step)
    brought = f", with {' and '.join(news)}" if news else ""
    return f"Forking {(point.run.trace_id or '')[:8]} from {place}{brought}."


def _check_subjects(point: Point, changes: Changes) -> None:
    for subject in changes.keys() - set(get_args(Subject)):
        raise UsageError(f"A fork has no {subject!r}. {suggestion(subject, get_args(Subject))}")
    if "result" not in changes and "arguments" not in changes:
        return
    if point.replay:
        raise UsageError("A replay brings its own result. To type one, name the tool call instead.")
    if point.tool is None:
        tools = [b.moves[0].shown for b in (*point.before, *point.after) if b.record.kind == "tool"]
        listed = ", ".join(
            f"{name(tool)} {tool.tool or ''}".strip() for tool in tools[:_TOOLS_LISTED]
        )
        advice = f"Name one: {listed}." if tools else "This run made none."
        raise UsageError(f"Only a tool call has arguments and a result. {advice}")


async def _to_go_on_with(
    core: Core, scene: Scene, changes: Changes, asker: Asker | None
) -> tuple[Dialogue, Pending]:
    dialogue = scene.dialogue.changed(changes)
    pending = await pending_at(core.log, scene.point, scene.call, changes)
    provider = await core.catalogue.provider(dialogue.model.partition("/")[0])
    if provider.name != scene.call.record.provider:
        dialogue, pending = portable(dialogue, pending)
    masker = core.capture.masker
    for message in filter(None, [*scene.dialogue.history, *scene.dialogue.since, pending.said]):
        note_made_up_values(message, masker)
    # A script opens a new core, and so a new masker, for each run.
    restorer = Restorer(masker, asker, changes.values(), earlier=Masker.latest)
    return await unmasked(dialogue, pending, Secrets(restorer, scene.witnesses, provider.origin))


async def _repeats(core: Core, point: Point, pending: Pending, changes: Changes) -> Repeats:
    kept = {step.record.id for step in reused_before(point)}
    for settled in pending.settled.values():
        kept.update([step.record.id for step in settled.steps], [settled.instead_of or ""])
    calls = pending.said.tool_calls if pending.said and "arguments" in changes else ()
    typed = next((call for call in calls if call.id not in pending.settled), None)
    return Repeats(await earlier_calls(core.log, point.run, kept), typed)
