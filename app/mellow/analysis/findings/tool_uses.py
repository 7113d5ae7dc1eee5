"""Follows each tool call from the model that asked for it to the model that got its result."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mellow.analysis.findings.facts import Facts, RequestFacts
from mellow.base.jsontext import dumps
from mellow.base.records import Record
from mellow.base.text import as_text
from mellow.capture.linking.continuation import AnswerInContext, TraceAnswerIndex, calls_fingerprint
from mellow.capture.linking.history import chat_dialect, last_message_text, results_for
from mellow.capture.linking.tool_steps import tool_step_id, tool_steps
from mellow.dialects.conversation import Message, ToolCall

_WRITTEN_CALL = re.compile(
    r'\{\s*"name"\s*:\s*"([\w.-]+)"\s*,\s*"(?:arguments|parameters)"\s*:|<function=([\w.-]+)>'
)


@dataclass(slots=True, eq=False)
class ModelTurn:
    """A model call."""

    record: Record
    facts: Facts
    previous: "ModelTurn | None" = None
    following: "ModelTurn | None" = None
    """The first call that took up this one's answer."""
    uses: "list[ToolUse]" = field(default_factory=list)

    @property
    def said(self) -> Message:
        return self.facts.reply.message if self.facts.reply else Message("assistant", ())

    @property
    def written_call(self) -> str | None:
        """The name of a tool whose call stands in the answer's text, where nothing runs it."""
        found = None if self.uses else _WRITTEN_CALL.search(self.said.text)
        return found and (found[1] or found[2])


@dataclass(slots=True, eq=False)
class ToolUse:
    asker: ModelTurn
    call: ToolCall
    step_id: str
    """The parent of the requests that were made for it."""
    step: Record | None = None
    told: str | None = None
    """The result, as the model got it."""
    is_answered: bool = False
    """With no `told`, the result held no text."""


def follow(records: Sequence[Record], facts: Mapping[str, Facts]) -> list[ModelTurn]:
    """The turns of a trace, linked to each other and to their tool uses.

    `records` must be in order of their start.
    """
    turns = [ModelTurn(record, facts[record.id]) for record in records if chat_dialect(record)]
    records_by_id = {record.id: record for record in records}
    answers = TraceAnswerIndex[ModelTurn]()
    for turn in turns:
        sent = turn.facts.sent
        if sent:
            _link_to_previous(turn, sent, answers)
        if turn.record.outcome != "ok":
            continue
        if sent:
            answers.add(turn, AnswerInContext.of(sent.history, sent.last_words, turn.said))
        else:
            answers.add(turn, AnswerInContext.of(0, "", turn.said))
        for index, call in enumerate(turn.said.tool_calls):
            step_id = tool_step_id(turn.record, index)
            turn.uses.append(ToolUse(turn, call, step_id, records_by_id.get(step_id)))
    _attach_observed_steps(records, {turn.record.id: turn for turn in turns}, facts)
    return turns


def _link_to_previous(
    turn: ModelTurn, sent: RequestFacts, answers: TraceAnswerIndex[ModelTurn]
) -> None:
    resent = None
    if sent.tail.answer:
        question = last_message_text(sent.tail.before)
        resent = AnswerInContext.of(sent.resent, question, sent.tail.answer)
    candidates = next(answers.candidates(resent, sent.tail.results), None)
    if not candidates:
        return
    previous = candidates[-1]
    turn.previous = previous
    if previous.following is None:
        previous.following = turn
        _note_results(previous, turn.record, sent)


def _note_results(asker: ModelTurn, record: Record, sent: RequestFacts) -> None:
    calls, dialect = [use.call for use in asker.uses], chat_dialect(record)
    resent = sent.tail.answer.tool_calls if sent.tail.answer else []
    if calls_fingerprint(resent) == calls_fingerprint(calls):
        calls = resent  # Some clients give the calls ids of their own.
    results = results_for(calls, dialect, sent.tail) if dialect else []
    steps = tool_steps(asker.record, calls, results, record.started_us)
    for use, call, (_, content) in zip(asker.uses, calls, steps, strict=True):
        use.told = as_text(content.response.body) if content.response else None
        use.is_answered = use.told is not None or _is_named_twice(call, sent)


def _is_named_twice(call: ToolCall, sent: RequestFacts) -> bool:
    """By the call and by its result, which may be just an image."""
    quoted, needed = dumps(call.id).encode(), 2 if sent.tail.answer else 1
    return bool(call.id) and sum([piece.data.count(quoted) for piece in sent.newest]) >= needed


def _attach_observed_steps(
    records: Sequence[Record], turns: Mapping[str, ModelTurn], facts: Mapping[str, Facts]
) -> None:
    """Each goes to the latest call with its arguments, or else to the latest answer's first."""
    alike, named = defaultdict[int, list[ToolUse]](list), dict[str, list[ToolUse]]()
    for record in records:
        if turn := turns.get(record.id):
            named |= {use.call.name: [] for use in turn.uses}
            for use in reversed(turn.uses):
                alike[calls_fingerprint([use.call])].append(use)
                named[use.call.name].append(use)
        elif record.kind == "tool" and record.tool and not record.inferred:
            ran = calls_fingerprint([ToolCall(None, record.tool, facts[record.id].given)])
            if free := _last_free(alike[ran]) or _last_free(named.get(record.tool, [])):
                free.step, free.step_id = record, record.id


def _last_free(uses: list[ToolUse]) -> ToolUse | None:
    while uses:
        if (use := uses.pop()).step is None or use.step.inferred:
            return use
    return None
