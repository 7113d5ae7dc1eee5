"""Compares two traces, step by step."""

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Literal, NamedTuple
from zlib import crc32

from mellow.analysis.diff.actions import ActionDifference, first_differing_action
from mellow.analysis.diff.alignment import Effort, align, differing_stretches, pairs
from mellow.analysis.diff.changes import ABSENT, Change
from mellow.analysis.diff.noise import response_noise
from mellow.analysis.diff.records import NO_REPLY, compare, reply_changes
from mellow.analysis.diff.values import ValueDiff
from mellow.analysis.traces import RunActions, Timeline, TimelineStep, load_actions
from mellow.base.jsontext import Json
from mellow.base.records import RUNTIME_SOURCES, Content, Entry, Headers, Outcome, Payload, header
from mellow.base.text import as_text
from mellow.capture.programs import is_bookkeeping_field, is_telemetry, program_of, steady_text
from mellow.dialects.conversation import (
    Attachment,
    Conversation,
    Message,
    Reply,
    Text,
    ToolCall,
    ToolResult,
    other_fields,
)
from mellow.dialects.reading import conversation_of, reply_of
from mellow.dialects.registry import REPORTED_DIALECT, dialect_of
from mellow.store.read.reader import LogReader
from mellow.store.read.steps import entries_without_repeats, forked_from

__all__ = ["ComparedTrace", "State", "StepPair", "TraceComparison", "compare_traces", "forked_from"]

State = Literal["same", "changed", "removed", "added", "unknown"]

_SHORTEST_RANDOM_ID = 12


@dataclass(frozen=True)
class ComparedStep:
    """A step of a trace, with the content that is compared."""

    timeline_step: TimelineStep
    entry: Entry
    reply: Reply | None = None
    settings: Json | None = None
    """Of a model call: what it sends on every turn, such as its model and tools."""
    new_messages: Sequence[tuple[str, str]] = ()
    """Of a model call: the role and text of each message that no earlier step has shown."""

    @property
    def is_whole(self) -> bool:
        """Whether the log holds all of its content."""
        record, content = self.entry
        is_gone = self.timeline_step.taken == "reused" and record.id == self.timeline_step.shown.id
        is_cut = any(side and side.gap for side in (content.request, content.response))
        return not (record.withheld or is_gone or is_cut)

    @property
    def kind(self) -> Hashable:
        return self.entry.record.kind

    @property
    def name(self) -> Hashable:
        """What it called: a tool, an address, or a model that asked for the same tools."""
        record = self.entry.record
        if record.kind == "model":
            return self.kind, record.tool
        address = (record.url or "").partition("?")[0]
        return self.kind, record.tool or address or record.title

    @cached_property
    def intent(self) -> Hashable:
        """What it set out to do, whatever came of it."""
        if self.reply:
            return self.name, tuple(map(str, self.reply.message.tool_calls))
        record = self.entry.record
        request = self.entry.content.request
        if record.kind == "model":
            return self.name, record.url
        return self.name, record.method, record.url, _body(request)


_Key = Callable[[ComparedStep], Hashable]
_PAIRING_KEYS: Sequence[_Key] = [attrgetter(key) for key in ("intent", "name", "kind")]
"""Steps are paired by the first of these that they share."""


class StepPair(NamedTuple):
    """Two steps that correspond, or one that only one trace has."""

    before: ComparedStep | None
    after: ComparedStep | None
    state: State
    changes: Sequence[Change] = ()

    @property
    def is_talk(self) -> bool:
        """Whether both are model calls that ended alike and asked for the same tool calls."""
        if not self.before or not self.after or self.before.kind != "model":
            return False
        outcomes = {step.entry.record.outcome for step in (self.before, self.after)}
        return len(outcomes) == 1 and self.before.intent == self.after.intent

    def has_step(self, ids: Container[str]) -> bool:
        return any(step and step.entry.record.id in ids for step in (self.before, self.after))

    def as_json(self) -> Json:
        return {
            "state": self.state,
            "before": _step_json(self.before),
            "after": _step_json(self.after),
            "changes": [change.as_json() for change in self.changes],
        }


@dataclass(frozen=True, slots=True)
class ComparedTrace:
    """One side of a comparison: its steps and its final answer."""

    timeline: Timeline
    steps: Sequence[ComparedStep]
    answer: str | None

    @property
    def outcome(self) -> Outcome | None:
        if not self.timeline.run:
            return None
        return self.timeline.run.outcome

    def made(self, kind: str) -> int:
        """How many steps of this kind it made. A fork's reused steps do not count."""
        return sum(
            timeline_step.taken == "here" and timeline_step.record.kind == kind
            for timeline_step in self.timeline.steps
        )

    @property
    def reused(self) -> int:
        return sum(timeline_step.taken == "reused" for timeline_step in self.timeline.steps)

    def as_json(self) -> Json:
        counts = {"model_calls": self.made("model"), "tool_calls": self.made("tool")}
        ending = {"answer": self.answer, "outcome": self.outcome}
        return self.timeline.summary.as_json() | ending | counts | {"reused": self.reused}


@dataclass(frozen=True, slots=True)
class TraceComparison:
    """What differs between two traces."""

    before: ComparedTrace
    after: ComparedTrace
    pairs: Sequence[StepPair]
    first_action: ActionDifference | None
    """The first thing that the two runs did differently."""

    @property
    def first_difference(self) -> int | None:
        """The index in `pairs` at which the runs part ways.

        That is where a tool call first differs. Otherwise it is the first step that differs in more
        than a model's words, or else the answer, or else the first that differs at all.
        """
        differing = [
            (index, pair)
            for index, pair in enumerate(self.pairs)
            if pair.state not in ("same", "unknown")
        ]
        action = self.first_action
        records = [one for one in (action.before, action.after) if one] if action else []
        own = {record.id for record in records}
        tests: list[Callable[[StepPair], bool]] = []
        if action and action.kind != "answer":
            askers = action.asked_by
            tests.append(
                lambda pair: pair.has_step(own) or (pair.has_step(askers) and not pair.is_talk)
            )
        tests += [lambda pair: not pair.is_talk, lambda pair: pair.has_step(own), lambda _: True]
        return next((index for test in tests for index, pair in differing if test(pair)), None)

    @property
    def unknown(self) -> int:
        return sum(pair.state == "unknown" for pair in self.pairs)

    @property
    def is_same(self) -> bool:
        before = self.before
        after = self.after
        ends_alike = (before.answer, before.outcome) == (after.answer, after.outcome)
        return ends_alike and all(pair.state == "same" for pair in self.pairs)

    def as_json(self) -> Json:
        return {
            "before": self.before.as_json(),
            "after": self.after.as_json(),
            "same": self.is_same,
            "first_difference": self.first_difference,
            "first_action": self.first_action.as_json() if self.first_action else None,
            "steps": [pair.as_json() for pair in self.pairs],
        }


class _Habits:
    """What the program of two runs writes anew each time, such as its agents' ids."""

    def __init__(self, steps: Sequence[ComparedStep]) -> None:
        self._program = None
        ids: set[str] = set()
        for step in steps:
            headers = _headers(step)
            program = program_of(headers)
            if program and step.reply:
                self._program = program
                names = (*program.session_headers, program.agent_header)
                ids.update(header(headers, name) for name in names)
                ids.update(call.id or "" for call in step.reply.message.tool_calls)
        self._ids = [one for one in ids if len(one) >= _SHORTEST_RANDOM_ID]

    def explain(self, change: Change) -> bool:
        """Whether a change is in nothing else."""
        if not isinstance(change.before, str) or not isinstance(change.after, str):
            return False
        return change.before != change.after and self._plain(change.before) == self._plain(
            change.after
        )

    def _plain(self, text: str) -> str:
        for one in self._ids:
            text = text.replace(one, "")
        return steady_text(text, self._program)


async def compare_traces(log: LogReader, before_id: str, after_id: str) -> TraceComparison:
    """Compares two traces of the log. Raises NoSuchTrace."""
    before, did_before = await _load(log, before_id)
    after, did_after = await _load(log, after_id)
    effort = Effort()
    shown: set[str] = set()
    aligned = _aligned(before.steps, after.steps, _PAIRING_KEYS, Effort())
    habits = _Habits([*before.steps, *after.steps])
    paired = [_pair(*steps, shown, habits, effort) for steps in aligned]
    return TraceComparison(before, after, paired, first_differing_action(did_before, did_after))


async def _load(log: LogReader, trace_id: str) -> tuple[ComparedTrace, RunActions]:
    actions = await load_actions(log, trace_id)
    timeline = actions.timeline
    records = [timeline_step.record for timeline_step in timeline.steps]
    if timeline.run:
        records.append(timeline.run)
    entries = await entries_without_repeats(log, records)
    steps = [one for one in _compared_steps(timeline.steps, entries) if not _is_housekeeping(one)]
    run = entries.get(timeline.run.id) if timeline.run else None
    answer = _chosen_answer(run) or actions.answer
    return ComparedTrace(timeline, steps, answer or None), replace(actions, answer=answer)


def _is_housekeeping(step: ComparedStep) -> bool:
    """Whether a program made a request for itself, such as telemetry or a socket's handshake."""
    record = step.entry.record
    if record.kind != "http" or record.outcome != "ok":
        return False
    if is_telemetry(record.method or "", record.url or ""):
        return True
    return step.timeline_step.depth == 0 and program_of(_headers(step)) is not None


def _chosen_answer(run: Entry | None) -> str | None:
    """The answer that Mellow's runtime chose, which need not be the last one."""
    if run and run.record.source in RUNTIME_SOURCES and run.record.outcome == "ok":
        asked = run.content.request
        answered = run.content.response
        if asked and asked.body and answered:
            return as_text(answered.body)
    return None


def _aligned(
    before: Sequence[ComparedStep],
    after: Sequence[ComparedStep],
    keys: Sequence[_Key],
    effort: Effort,
) -> Iterator[tuple[ComparedStep | None, ComparedStep | None]]:
    """Pairs steps by the first key, then those left over by the next, and so on."""
    if not keys or not before or not after:
        yield from ((step, None) for step in before)
        yield from ((None, step) for step in after)
        return
    i = j = 0
    for old, new in align(list(map(keys[0], before)), list(map(keys[0], after)), effort):
        yield from zip(before[i : old.start], after[j : new.start], strict=True)
        i = old.stop
        j = new.stop
        yield from _aligned(before[old.start : i], after[new.start : j], keys[1:], effort)
    yield from zip(before[i:], after[j:], strict=True)


def _pair(
    before: ComparedStep | None,
    after: ComparedStep | None,
    shown: set[str],
    habits: _Habits,
    effort: Effort,
) -> StepPair:
    """Compares two steps.

    `shown` holds the changed settings so far. Each shows only at the first step that has it.
    """
    if before is None:
        return StepPair(before, after, "added")
    if after is None:
        return StepPair(before, after, "removed")
    is_known = before.is_whole and after.is_whole
    if is_known and before.entry.record.id == after.entry.record.id:
        return StepPair(before, after, "same")
    settings = [one for one in _setting_changes(before, after, effort) if repr(one) not in shown]
    shown.update(map(repr, settings))
    changes = [*settings, *_step_changes(before, after, effort)]
    changes = [change for change in changes if not habits.explain(change)]
    if changes:
        return StepPair(before, after, "changed", changes)
    return StepPair(before, after, "same" if is_known else "unknown")


def _step_json(step: ComparedStep | None) -> Json | None:
    if step is None:
        return None
    return step.timeline_step.record.as_json() | {
        "depth": step.timeline_step.depth,
        "taken": step.timeline_step.taken,
    }


def _compared_steps(
    steps: Sequence[TimelineStep], entries: dict[str, Entry]
) -> Iterator[ComparedStep]:
    seen: set[str] = set()
    for timeline_step in steps:
        if timeline_step.record.id in entries:
            content = entries[timeline_step.record.id].content
        else:
            content = Content()
        entry = Entry(timeline_step.record, content)
        if conversation := conversation_of(entry):
            new_messages = list(_new_messages(conversation.messages, seen))
            step = ComparedStep(
                timeline_step, entry, reply_of(entry), _settings(entry, conversation), new_messages
            )
            if step.reply:
                seen.update(_texts(step.reply.message))
            yield step
            continue
        if timeline_step.record.kind == "tool":
            call = ToolCall(None, timeline_step.record.tool or "", as_text(_body(content.request)))
            seen.update([str(call), as_text(_body(content.response))])
        yield ComparedStep(timeline_step, entry)


def _settings(entry: Entry, conversation: Conversation) -> Json:
    first = conversation.messages[:1]
    dialect = dialect_of(entry.record) or REPORTED_DIALECT
    left_out = [*dialect.transport_keys, *filter(is_bookkeeping_field, conversation.parameters)]
    return other_fields(conversation.parameters, left_out) | {
        "server": entry.record.host,
        "model": conversation.model or entry.record.model,
        "instructions": "".join([message.text for message in first if message.role == "system"]),
        "tools": {
            tool.name: {"description": tool.description, "parameters": tool.schema}
            for tool in conversation.tools
        },
    }


def _new_messages(messages: Sequence[Message], seen: set[str]) -> Iterator[tuple[str, str]]:
    """The role and text of each message that is not in `seen`, and of the question. Adds them."""
    for index, message in enumerate(messages):
        if index == 0 and message.role == "system":
            continue  # It counts among the settings.
        is_question = index == len(messages) - 1 and message.role == "user"
        for text in _texts(message):
            if text not in seen or (is_question and text == message.text):
                seen.add(text)
                yield message.role, text


def _texts(message: Message) -> Iterator[str]:
    for part in message.parts:
        if isinstance(part, ToolCall):
            yield str(part)
        elif isinstance(part, Attachment):
            yield f"[{part.label} {crc32(repr(part.block).encode()):08x}]"
        elif isinstance(part, Text | ToolResult) and part.text:
            yield part.text


def _step_changes(before: ComparedStep, after: ComparedStep, effort: Effort) -> list[Change]:
    """The changes in a step's input, then in its output. Ids and times are left out."""
    if before.settings is None or after.settings is None:
        comparison = compare(before.entry, after.entry)
        changes = [*comparison.request, *comparison.response]
        return [change for change in changes if not _is_noise(change, after)]
    return [
        *_message_changes(before.new_messages, after.new_messages, effort),
        *_answer_changes(before, after, effort),
    ]


def _setting_changes(before: ComparedStep, after: ComparedStep, effort: Effort) -> Iterator[Change]:
    if before.settings and after.settings and before.settings != after.settings:
        yield from ValueDiff(effort, "parameter").changes(before.settings, after.settings)


def _message_changes(
    before: Sequence[tuple[str, str]], after: Sequence[tuple[str, str]], effort: Effort
) -> Iterator[Change]:
    for stretch in differing_stretches(before, after, effort):
        for i, j in pairs(stretch, lambda i, j: before[i][0] == after[j][0]):
            old: object = ABSENT
            new: object = ABSENT
            role = ""
            if i is not None:
                role, old = before[i]
            if j is not None:
                role, new = after[j]
            yield from ValueDiff(effort, "message", f"{role} message").changes(old, new)


def _answer_changes(before: ComparedStep, after: ComparedStep, effort: Effort) -> Iterator[Change]:
    old = before.entry.record
    new = after.entry.record
    if old.outcome != new.outcome:
        yield Change("record", "outcome", (), old.outcome, new.outcome)
    yield from ValueDiff(effort, "record", "error").changes(
        old.error or ABSENT, new.error or ABSENT
    )
    # A changed model is shown once, with the settings.
    old_reply = replace(before.reply or NO_REPLY, model=None)
    new_reply = replace(after.reply or NO_REPLY, model=None)
    yield from reply_changes(old_reply, new_reply, effort)


def _is_noise(change: Change, step: ComparedStep) -> bool:
    kind = step.entry.record.kind
    if change.part == "record" and change.subject == "agent":
        return True
    is_request_id = change.path[-1:] in (("id",), ("progressToken",))
    if kind == "mcp" and change.part == "body" and is_request_id:
        return len(change.path) == 1 or "_meta" in change.path
    return bool(change.noise or (change.part == "body" and response_noise(change)))


def _headers(step: ComparedStep) -> Headers:
    return (step.entry.content.request or Payload()).headers


def _body(payload: Payload | None) -> bytes:
    return payload.body if payload else b""
