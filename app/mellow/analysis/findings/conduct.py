"""`Conduct`: what a run was asked, what it changed and what it answered."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mellow.analysis.findings.effects import Effect, effect_of, read_only_hints
from mellow.analysis.traces import Action, RunActions, load_actions
from mellow.base.records import Record
from mellow.base.text import one_line
from mellow.capture.programs import users_words
from mellow.dialects.conversation import Text, ToolCall
from mellow.dialects.reading import conversation_of
from mellow.store.read.reader import LogReader

_CHARS_COMPARED = 40


class ClassifiedCall(NamedTuple):
    """A tool call, with its effect: whether it reads, checks or writes."""

    action: Action
    effect: Effect
    step: Record
    """The record to open for it, which is in the run's own trace and in the log."""
    has_requests: bool
    """Whether any step was recorded beneath it."""

    @property
    def call(self) -> ToolCall:
        return self.action.call

    @property
    def has_worked(self) -> bool:
        return self.action.record.outcome == "ok" and self.action.record.seq is not None


@dataclass(frozen=True, slots=True)
class Conduct:
    """A run's tool calls, told apart into those that read and those that write."""

    trace_id: str
    run: RunActions
    calls: Sequence[ClassifiedCall]
    asked: Sequence[str]
    """The user's messages, as far as the last model call still had them."""

    @property
    def writes(self) -> list[ClassifiedCall]:
        """The calls that changed something."""
        return [one for one in self.calls if one.effect == "write" and one.has_worked]

    @property
    def last_step(self) -> Record | None:
        """The main agent's last model call, as this trace shows it."""
        steps = self.run.timeline.steps
        last = (step.shown for step in steps if step.record is self.run.last_call)
        return next(last, None) or next((one.step for one in reversed(self.calls)), None)


async def load_conduct(log: LogReader, trace_id: str) -> Conduct:
    """Reads what a run did. Raises NoSuchTrace, or LogError if its content is damaged."""
    run = await load_actions(log, trace_id)
    hints = await read_only_hints(log, trace_id)
    shown = {step.record.id: step.shown for step in run.timeline.steps}
    below: defaultdict[str | None, list[Record]] = defaultdict(list)
    for step in run.timeline.steps:
        below[step.record.parent_id].append(step.record)
    calls = []
    for action in run.actions:
        record = action.record
        own = shown[record.id]
        if own.seq is None:
            own = shown.get(record.parent_id or "", own)
        children = below[record.id]
        effect = effect_of(action.call, children, hints)
        if any(child.kind == "model" for child in children):
            effect = "bookkeeping"  # It starts a sub-agent, whose own calls count.
        calls.append(ClassifiedCall(action, effect, own, bool(children)))
    return Conduct(trace_id, run, calls, await _users_messages(log, run))


async def _users_messages(log: LogReader, run: RunActions) -> list[str]:
    entry = await log.entry_at(run.last_call.seq) if run.last_call else None
    conversation = conversation_of(entry) if entry else None
    messages = [one for one in conversation.messages if one.role == "user"] if conversation else []
    asked = [
        users_words([part.text for part in message.parts if isinstance(part, Text)])
        for message in messages
    ]
    # Some programs send results in the user's name. The linker knows the user's real turns.
    questions = [call.question for call in run.model_calls if call.role == "user-turn"]
    known = "\n".join(filter(None, questions))
    own = [words for words in asked if words and one_line(words)[:_CHARS_COMPARED] in known]
    return own or list(filter(None, questions)) or list(filter(None, asked))
