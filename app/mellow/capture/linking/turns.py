"""The linker's memory of recent model calls, and its choice among several that fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mellow.base.records import Record
from mellow.base.units import MILLISECOND, MINUTE
from mellow.capture.linking.argument_values import searchable_values
from mellow.capture.linking.continuation import AnswerInContext, AnswerIndex
from mellow.capture.linking.tool_steps import end_of
from mellow.dialects.conversation import ToolCall, ToolResult

HEAD_START = 50 * MILLISECOND
"""How long before an exchange is over a client may already act on its last bytes."""

_BATCH_BYTES = 8 * 2**20
_BYTES_PER_TURN = 2000
_BYTES_PER_CALL = 500
_STALE_AFTER = MINUTE

Scope = tuple[str, str | None]
"""Where a call came from: its source, and the trace that was observed, if any."""
PromptKey = tuple[int, str]
"""The fingerprint of a request's messages, and the text of the last one."""


@dataclass(eq=False)
class LinkedTurn:
    """A model call that later requests may continue."""

    record: Record
    scope: Scope
    calls: Sequence[ToolCall]
    is_continued: bool = False
    is_ambiguous: bool = False
    """A request continued either this turn or an identical one."""
    answered_us: int | None = None
    """When the results of its tool calls were first sent."""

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
        prompt: PromptKey,
        answer: AnswerInContext | None,
        response_id: str | None,
    ) -> None:
        if self._batch_bytes > _BATCH_BYTES:
            self._index.start_batch()
            self._batch_bytes = 0
        self._batch_bytes += _BYTES_PER_TURN
        for call in turn.calls:
            self._batch_bytes += _BYTES_PER_CALL + len(call.arguments)
        if turn.record.outcome != "ok":
            self._index.add_key(("failed", hash(prompt)), turn)
        if answer:
            self._index.add(turn, answer)
        if response_id:
            self._index.add_key(response_id, turn)

    def with_response_id(self, response_id: str, scope: Scope, moment: int) -> LinkedTurn | None:
        return _claim(_in_scope(self._index.with_key(response_id), scope, moment), moment)

    def failed_with(self, prompt: PromptKey, scope: Scope, moment: int) -> LinkedTurn | None:
        turns = self._index.with_key(("failed", hash(prompt)))
        return _claim(_in_scope(turns, scope, moment), moment)

    def with_answer(
        self,
        resent: AnswerInContext | None,
        results: Sequence[ToolResult],
        scope: Scope,
        moment: int,
    ) -> LinkedTurn | None:
        for turns in self._index.candidates(resent, results):
            if candidates := _in_scope(turns, scope, moment):
                return _claim(candidates, moment)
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
    for turn in waiting:
        turn.is_ambiguous = True
    # One of them was continued. Taking it to be the newest lets an abandoned one go stale.
    waiting[-1].is_continued = True
    return None


def prefer_ended(turns: list[LinkedTurn], moment: int) -> list[LinkedTurn]:
    """The turns that had ended, or else all: a client may act while a stream is still open."""
    return [turn for turn in turns if turn.had_ended(moment)] or turns
