"""The linker's memory of recent model calls, and its choice among several that fit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from mellow.base.records import Record
from mellow.base.units import MILLISECOND, MINUTE
from mellow.capture.linking.argument_values import prompt_values, searchable_values
from mellow.capture.linking.continuation import AnswerInContext, AnswerIndex
from mellow.capture.linking.model_request import ModelRequest, Scope, Sender, Setup
from mellow.capture.linking.text_calls import from_result_line, has_result_line
from mellow.capture.linking.tool_steps import end_of
from mellow.capture.programs import SUBMIT_TOOLS
from mellow.dialects.conversation import ToolCall, ToolResult

HEAD_START = 50 * MILLISECOND
"""How long before an exchange is over a client may already act on its last bytes."""
HANDOFF_TOOL = re.compile(r"(?:transfer|hand_?off)(?:_back)?_to_(\w+)")

_MAX_TOOL_DURATION = 10 * MINUTE
_BATCH_BYTES = 8 * 2**20
_BYTES_PER_TURN = 2000
_BYTES_PER_CALL = 1000
_STALE_AFTER = MINUTE


@dataclass(eq=False, slots=True)
class LinkedConversation:
    """Model calls that continue one another."""

    id: str
    trace_id: str | None
    sender: Sender
    setup: Setup
    """That of its first call."""
    parent_id: str | None = None
    """The tool call that started it."""
    agent: str | None = None
    is_sub_agent: bool = False
    task: str = ""
    """The start of what it was last asked."""
    answer: str = ""
    """The start of its last answer, unless that asks for tools."""
    calls: int = 0
    ended_us: int = 0


@dataclass(eq=False)
class LinkedTurn:
    """A model call that later requests may continue."""

    record: Record
    scope: Scope
    conversation: LinkedConversation
    setup: Setup
    length: int
    """How many messages its request had."""
    user_agent: str = ""
    calls: Sequence[ToolCall] = ()
    is_structured_output: bool = False
    """Its one tool only gives the answer a shape."""
    is_continued: bool = False
    is_ambiguous: bool = False
    """A request continued either this turn or an identical one."""
    answered_us: int | None = None
    """When the results of its tool calls were first sent."""
    results: Sequence[str] = ()
    """The start of each call's result."""
    started: dict[int, str] = field(default_factory=dict)
    """The id of the conversation that a call started, by the call's index."""

    @cached_property
    def prompts(self) -> list[list[str]]:
        """For each tool call, the texts that may be the task of a sub-agent."""
        return list(map(prompt_values, self.calls))

    @cached_property
    def working_calls(self) -> list[int]:
        """The indexes of the calls that do some work, unlike an answer or a hand-off."""
        if self.is_structured_output:
            return []
        return [
            index
            for index, call in enumerate(self.calls)
            if call.name not in SUBMIT_TOOLS and not HANDOFF_TOOL.match(call.name)
        ]

    @cached_property
    def hands_off(self) -> bool:
        return any(HANDOFF_TOOL.match(call.name) for call in self.calls)

    @property
    def submitted(self) -> list[list[str]]:
        """The texts of the calls that are its answer."""
        return [prompt_values(call) for call in self.calls if call.name in SUBMIT_TOOLS]

    def was_waiting(self, moment: int) -> bool:
        """Whether it had started, and the results of its calls had not yet been sent."""
        closed_us = self.answered_us or end_of(self.record) + _MAX_TOOL_DURATION
        return self.record.started_us < moment < closed_us

    @cached_property
    def argument_values(self) -> list[list[str]]:
        """For each tool call, the values to look for in the requests that it may have made."""
        return list(map(searchable_values, self.calls))

    def had_ended(self, moment: int) -> bool:
        return end_of(self.record) - HEAD_START <= moment


class RecentTurns:
    """Recent turns, in a bounded memory.

    Turns are kept in two batches. When the newer one is full, the older one is forgotten.

    Each lookup gives None if no turn fits, or if it cannot tell which of several does, which it
    then notes on those turns.
    `moment` is when the request that is being linked started.
    """

    def __init__(self) -> None:
        self._index = AnswerIndex[LinkedTurn]()
        self._batch_bytes = 0

    def add(
        self,
        turn: LinkedTurn,
        request: ModelRequest,
        answer: AnswerInContext | None,
        response_id: str | None,
    ) -> None:
        if self._batch_bytes > _BATCH_BYTES:
            self._index.start_batch()
            self._batch_bytes = 0
        self._batch_bytes += _BYTES_PER_TURN + len(turn.conversation.task)
        for call in turn.calls:
            self._batch_bytes += _BYTES_PER_CALL + len(call.arguments)
        if turn.record.outcome != "ok":
            self._index.add_key(("failed", request.history, hash(request.question)), turn)
        if turn.calls:
            self._index.add_prompt(turn, request.history_before_newest, request.question)
        if answer:
            self._index.add(turn, answer)
        if response_id:
            self._index.add_key(response_id, turn)
        if request.stored_conversation_id and turn.record.outcome == "ok":
            self._index.add_key(request.stored_conversation_id, turn)

    def last_in_stored_conversation(self, request: ModelRequest) -> LinkedTurn | None:
        turns = self._index.with_key(request.stored_conversation_id)
        earlier = _in_scope(turns, request.scope, request.started_us)
        return max(earlier, key=lambda turn: turn.record.started_us, default=None)

    def with_response_id(self, response_id: str, scope: Scope, moment: int) -> LinkedTurn | None:
        return _claim(_in_scope(self._index.with_key(response_id), scope, moment), moment)

    def failed_with(self, request: ModelRequest) -> LinkedTurn | None:
        """The turn that had the same messages, and failed."""
        turns = self._index.with_key(("failed", request.history, hash(request.question)))
        return _claim(_in_scope(turns, request.scope, request.started_us), request.started_us)

    def with_longer_prompt(self, request: ModelRequest) -> tuple[LinkedTurn | None, str]:
        """The turn to whose last message or answer the request adds a result, and that result."""
        if not has_result_line(request.question):
            return None, ""
        turns, added = self._index.with_longer_prompt(
            request.history_before_newest, request.question, request.tail.prefill
        )
        result = from_result_line(added)
        if not result:
            return None, ""
        moment = request.started_us
        return _claim(_in_scope(turns, request.scope, moment), moment), result

    def with_answer(
        self,
        resent: AnswerInContext | None,
        results: Sequence[ToolResult],
        request: ModelRequest,
    ) -> LinkedTurn | None:
        moment = request.started_us
        for turns in self._index.candidates(resent, results):
            if candidates := _in_scope(turns, request.scope, moment):
                own = [turn for turn in candidates if turn.conversation.sender == request.sender]
                return _claim(own or candidates, moment)
        return None


def _in_scope(turns: Sequence[LinkedTurn], scope: Scope, moment: int) -> list[LinkedTurn]:
    """The turns of this scope that had started, or else those of the same source.

    Some clients send each call under a `traceparent` of its own. Two runs never share a turn.
    """
    started = [turn for turn in turns if turn.record.started_us <= moment]
    same_scope = [turn for turn in started if turn.scope == scope]
    source = scope[0]
    if same_scope or source == "run":
        return same_scope
    return [turn for turn in started if turn.scope[0] == source]


def _claim(candidates: list[LinkedTurn], moment: int) -> LinkedTurn | None:
    """Returns the one candidate that still waits to be continued, or None.

    Earlier runs of the same prompt do not count once they were continued, or left long ago.
    If several wait, this marks them all as ambiguous, so that no later request is linked to one
    by elimination.
    """
    if len(candidates) == 1:
        return candidates[0]
    waiting = prefer_ended([turn for turn in candidates if not turn.is_continued], moment)
    if not waiting:
        return None
    latest_end = max([end_of(turn.record) for turn in waiting])
    waiting = [turn for turn in waiting if latest_end - end_of(turn.record) < _STALE_AFTER]
    if len(waiting) == 1 and not waiting[0].is_ambiguous:
        return waiting[0]
    if _are_twin_sub_agents(waiting):
        return waiting[0]
    for turn in waiting:
        turn.is_ambiguous = True
    # One of them was continued. Taking it to be the newest lets an abandoned one go stale.
    waiting[-1].is_continued = True
    return None


def _are_twin_sub_agents(turns: Sequence[LinkedTurn]) -> bool:
    """Whether one trace started them all. They have been alike so far, so either fits as well."""
    if len({turn.record.trace_id for turn in turns}) > 1:
        return False
    return all(turn.conversation.parent_id for turn in turns)


def prefer_ended(turns: list[LinkedTurn], moment: int) -> list[LinkedTurn]:
    """The turns that had ended, or else all: a client may act while a stream is still open."""
    return [turn for turn in turns if turn.had_ended(moment)] or turns
