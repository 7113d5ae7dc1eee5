"""Works out which tool call an HTTP request was made for."""

from collections import deque
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from mellow.base.records import Entry, Record
from mellow.base.units import MINUTE
from mellow.capture.linking.argument_values import calls_found_in
from mellow.capture.linking.history import chat_dialect
from mellow.capture.linking.tool_steps import end_of, tool_step_id
from mellow.capture.linking.turns import HEAD_START, LinkedTurn, Scope, prefer_ended

_MAX_TURNS = 256
_MAX_CALLS = 256
_MAX_TOOL_DURATION = 10 * MINUTE
_MIN_DISTINCTIVE_VALUE_CHARS = 4
_ANY_PROGRAM: Scope = ("gateway", None)


class ParentLink(NamedTuple):
    """Where a request belongs in a trace."""

    trace_id: str | None
    parent_id: str

    @classmethod
    def under(cls, turn: LinkedTurn, call_index: int) -> "ParentLink":
        return cls(turn.record.trace_id, tool_step_id(turn.record, call_index))


class OpenCalls:
    """The tool calls that models have asked for lately, which may now be making requests."""

    def __init__(self) -> None:
        self._turns_with_calls: deque[LinkedTurn] = deque(maxlen=_MAX_TURNS)
        self._model_calls: deque[Record] = deque(maxlen=_MAX_TURNS)

    def add(self, turn: LinkedTurn) -> None:
        self._model_calls.append(turn.record)
        if turn.calls:
            self._turns_with_calls.append(turn)

    def parent_of(
        self, entry: Entry, scope: Scope, in_flight: Iterable[Record]
    ) -> ParentLink | None:
        """The tool call that made this request, or else the model call that asked for it.

        None if the request could have been made for several answers, or for none.
        """
        start = entry.record.started_us
        turns = [
            turn
            for turn in self._turns_with_calls
            if _was_open(turn, start) and turn.scope == scope
        ]
        turns = prefer_ended(turns, start)
        calls = [(turn, index) for turn in turns for index in range(len(turn.calls))]
        if not calls or len(calls) > _MAX_CALLS:
            return None
        is_turn_known = scope != _ANY_PROGRAM and self._is_only_turn(turns, start, in_flight)
        # Many requests hold a `1`, so a short value only tells the calls of one answer apart.
        min_chars = 1 if is_turn_known else _MIN_DISTINCTIVE_VALUE_CHARS
        values = [turn.argument_values[index] for turn, index in calls]
        found = calls_found_in(entry, values, min_chars)
        if len(found) == 1:
            return ParentLink.under(*calls[found[0]])
        if not is_turn_known:
            return None
        if len(calls) == 1:
            return ParentLink.under(*calls[0])
        model_call = turns[0].record
        return ParentLink(model_call.trace_id, model_call.id)

    def _is_only_turn(
        self, turns: list[LinkedTurn], moment: int, in_flight: Iterable[Record]
    ) -> bool:
        """Whether one answer awaited its results, and no model had been called since."""
        turn = turns[0]
        if len(turns) > 1 or not turn.had_ended(moment):
            return False
        since = max(end_of(turn.record) - HEAD_START, turn.record.started_us + 1)
        source, trace_id = turn.scope
        return not any(
            since <= other.started_us <= moment
            and other.kind == "model"
            and other.source == source
            and trace_id in (None, other.trace_id)
            and chat_dialect(other)
            for other in chain(self._model_calls, in_flight)
        )


def _was_open(turn: LinkedTurn, moment: int) -> bool:
    """Whether the turn had started, and the results of its calls had not yet been sent."""
    closed_us = turn.answered_us or end_of(turn.record) + _MAX_TOOL_DURATION
    return turn.record.started_us < moment < closed_us
