"""Follows each tool call from the model that asked for it to the model that got its result."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mellow.analysis.findings.equivalence import contains_words
from mellow.analysis.findings.facts import Facts, RequestFacts
from mellow.base.jsontext import dumps, mapping
from mellow.base.records import Record
from mellow.base.text import as_text
from mellow.capture.linking import (
    AnswerInContext,
    TraceAnswerIndex,
    calls_fingerprint,
    chat_dialect,
    last_message_words,
    results_for,
    tool_step_id,
    tool_steps,
)
from mellow.dialects.conversation import Message, ToolCall, arguments_text

_CALL_IN_TEXT = re.compile(
    r'\{\s*"name"\s*:\s*"([\w.-]+)"\s*,\s*"(?:arguments|parameters)"\s*:|<function=([\w.-]+)>'
)


@dataclass(slots=True, eq=False)
class ModelTurn:
    """A model call in a trace, with the calls before and after it in its conversation."""

    record: Record
    facts: Facts
    previous: "ModelTurn | None" = None
    next_turn: "ModelTurn | None" = None
    """The first call that sent this one's answer back."""
    uses: "list[ToolUse]" = field(default_factory=list)

    @property
    def answer(self) -> Message:
        if self.facts.reply:
            return self.facts.reply.message
        return Message("assistant", ())

    @property
    def question(self) -> str:
        """The words of the request's last message."""
        if self.facts.request:
            return self.facts.request.last_message_words
        return ""

    @property
    def call_in_text(self) -> str | None:
        """The name of a tool whose call stands in the answer's text, where nothing runs it."""
        if self.uses:
            return None
        match = _CALL_IN_TEXT.search(self.answer.text)
        if match is None:
            return None
        return match[1] or match[2]


@dataclass(slots=True, eq=False)
class ToolUse:
    """One tool call: the turn that asked for it, the step that ran it, and its result."""

    turn: ModelTurn
    call: ToolCall
    step_id: str
    """The parent id of the requests that were made for it."""
    step: Record | None = None
    """The record of the tool's run, observed or inferred."""
    result: str | None = None
    """The result, as the model got it."""
    is_answered: bool = False
    """A result was sent. If `result` is None, it held no text."""
    is_guessed: bool = False
    """Another call of the tool was open too, and `step` may be that one's."""

    @property
    def has_observed_step(self) -> bool:
        """Whether the program reported the tool's run, so that `step` is not merely inferred."""
        return self.step is not None and not self.step.inferred


def link_turns(records: Sequence[Record], facts: Mapping[str, Facts]) -> list[ModelTurn]:
    """The turns of a trace, linked to each other and to their tool uses.

    `records` must be in order of their start.
    """
    turns = [ModelTurn(record, facts[record.id]) for record in records if chat_dialect(record)]
    records_by_id = {record.id: record for record in records}
    answers = TraceAnswerIndex[ModelTurn]()
    for turn in turns:
        request = turn.facts.request
        if request:
            _link_to_previous(turn, request, answers)
        if turn.record.outcome != "ok":
            continue
        history = request.history if request else 0
        answers.add(turn, AnswerInContext.of(history, turn.question, turn.answer))
        for index, call in enumerate(turn.answer.tool_calls):
            step_id = tool_step_id(turn.record, index)
            turn.uses.append(ToolUse(turn, call, step_id, records_by_id.get(step_id)))
    _attach_observed_steps(records, {turn.record.id: turn for turn in turns}, facts)
    return turns


def _link_to_previous(
    turn: ModelTurn, request: RequestFacts, answers: TraceAnswerIndex[ModelTurn]
) -> None:
    resent = None
    if request.tail.answer:
        question = last_message_words(request.dialect, request.tail.before)
        resent = AnswerInContext.of(request.history_before_answer, question, request.tail.answer)
    candidates = next(answers.candidates(resent, request.tail.results), None)
    if not candidates:
        return
    # Two sub-agents may have given the same answer to the same question.
    own = [one for one in candidates if _is_same_agent(one.record, turn.record)]
    previous = (own or candidates)[-1]
    turn.previous = previous
    if previous.next_turn is None:
        previous.next_turn = turn
        _attach_results(previous, turn.record, request)


def _is_same_agent(first: Record, second: Record) -> bool:
    return (first.conversation_id, first.agent) == (second.conversation_id, second.agent)


def _attach_results(turn: ModelTurn, later: Record, request: RequestFacts) -> None:
    """Gives the turn's tool uses the results that a later call's request holds."""
    calls = [use.call for use in turn.uses]
    resent = []
    if request.tail.answer:
        resent = request.tail.answer.tool_calls
    if calls_fingerprint(resent) == calls_fingerprint(calls):
        calls = resent  # Some clients give the calls ids of their own.
    dialect = chat_dialect(later)
    results = []
    if dialect:
        results = results_for(calls, dialect, request.tail)
    steps = tool_steps(turn.record, calls, results, later.started_us)
    for use, call, step in zip(turn.uses, calls, steps, strict=True):
        if step.content.response:
            use.result = as_text(step.content.response.body)
        use.is_answered = use.result is not None or _has_result_id(call, request)


def _has_result_id(call: ToolCall, request: RequestFacts) -> bool:
    """Whether a result names the call's id. It finds a result that is only an image."""
    if not call.id:
        return False
    quoted = dumps(call.id).encode()
    mentions = sum([piece.data.count(quoted) for piece in request.newest])
    if request.tail.answer:
        mentions -= 1  # The call itself.
    return mentions > 0


def _attach_observed_steps(
    records: Sequence[Record], turns: Mapping[str, ModelTurn], facts: Mapping[str, Facts]
) -> None:
    """Gives each tool run that the program reported to the tool use that asked for it.

    That is the latest use with the same arguments. Or else it is the open use whose values its
    input holds, or the first of that name in the latest answer of the same agent, or of any.
    """
    by_fingerprint: defaultdict[int, list[ToolUse]] = defaultdict(list)
    by_only_value: defaultdict[tuple[str, str], list[ToolUse]] = defaultdict(list)
    by_agent: dict[tuple[str | None, str], list[ToolUse]] = {}
    by_name: dict[str, list[ToolUse]] = {}
    unmatched: defaultdict[str, list[ToolUse]] = defaultdict(list)
    for record in records:
        if record.id in turns:
            uses = turns[record.id].uses
            by_name |= {use.call.name: [] for use in uses}
            by_agent |= {(record.agent, use.call.name): by_name[use.call.name] for use in uses}
            for use in reversed(uses):
                by_fingerprint[calls_fingerprint([use.call])].append(use)
                by_name[use.call.name].append(use)
                unmatched[use.call.name].append(use)
                # LangChain reports a tool's only argument without its name.
                values = list(mapping(use.call.parsed_arguments()).values())
                if len(values) == 1:
                    by_only_value[use.call.name, arguments_text(values[0])].append(use)
        elif record.kind == "tool" and record.tool and not record.inferred:
            given = facts[record.id].input
            fingerprint = calls_fingerprint([ToolCall(None, record.tool, given)])
            waiting = [use for use in unmatched[record.tool] if _is_waiting(use, record)]
            unmatched[record.tool] = waiting
            match = (
                _pop_unmatched(by_fingerprint[fingerprint])
                or _pop_unmatched(by_only_value[record.tool, given])
                or _pop_unmatched([use for use in waiting if holds_arguments(given, use.call)])
                or _pop_unmatched(by_agent.get((record.agent, record.tool), []))
                or _pop_unmatched(by_name.get(record.tool, []))
            )
            if match:
                match.step = record
                match.step_id = record.id
                _mark_guesses(match, waiting, given)


def _mark_guesses(match: ToolUse, waiting: Sequence[ToolUse], step_input: str) -> None:
    """Marks the uses between which a step's input does not decide.

    The input may lack the arguments, or two agents may have made the same call.
    """
    rivals = [use for use in waiting if use is not match]
    if holds_arguments(step_input, match.call):
        rivals = [use for use in rivals if holds_arguments(step_input, use.call)]
    if rivals:
        for use in (match, *rivals):
            use.is_guessed = True


def holds_arguments(text: str, call: ToolCall) -> bool:
    """Whether the call has arguments, and the text holds the words of all of them."""
    values = mapping(call.parsed_arguments()).values()
    return bool(values) and all(contains_words(text, arguments_text(value)) for value in values)


def _is_waiting(use: ToolUse, step: Record) -> bool:
    """Whether the use had no step, and had not been answered, when this step began."""
    later = use.turn.next_turn
    is_open = later is None or later.record.started_us >= step.started_us
    return is_open and not use.has_observed_step


def _pop_unmatched(uses: list[ToolUse]) -> ToolUse | None:
    """Takes uses off the end of the list, up to one that has no observed step yet."""
    while uses:
        use = uses.pop()
        if not use.has_observed_step:
            return use
    return None
