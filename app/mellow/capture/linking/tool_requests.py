"""Which tool call an HTTP request was made for."""

from collections import deque
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from mellow.base.records import Entry, Record
from mellow.base.units import MINUTE
from mellow.capture.linking.history import chat_dialect
from mellow.capture.linking.tool_steps import carried, end_of, sent_text, tool_step_id
from mellow.capture.linking.turns import HEAD_START, LinkedTurn, Scope, ended_by

_MOST_ASKERS = 256
_MOST_CALLS = 256
_LONGEST_WAIT = 10 * MINUTE
_DISTINCTIVE_VALUE = 4
_ANY_PROGRAM: Scope = ("gateway", None)


class ParentLink(NamedTuple):
    trace_id: str | None
    parent_id: str

    @classmethod
    def under(cls, turn: LinkedTurn, index: int) -> "ParentLink":
        return cls(turn.record.trace_id, tool_step_id(turn.record, index))


class OpenCalls:
    def __init__(self) -> None:
        self._askers: deque[LinkedTurn] = deque(maxlen=_MOST_ASKERS)
        self._model_calls: deque[Record] = deque(maxlen=_MOST_ASKERS)

    def note(self, turn: LinkedTurn) -> None:
        self._model_calls.append(turn.record)
        if turn.calls:
            self._askers.append(turn)

    def place_of(
        self, entry: Entry, scope: Scope, in_flight: Iterable[Record]
    ) -> ParentLink | None:
        """None if the request could have been made for several answers, or for none."""
        start = entry.record.started_us
        turns = [turn for turn in self._askers if _was_open(turn, start) and turn.scope == scope]
        turns = ended_by(start, turns)
        calls = [(turn, n) for turn in turns for n in range(len(turn.calls))]
        if not calls or len(calls) > _MOST_CALLS:
            return None
        is_timely = scope != _ANY_PROGRAM and self._is_only_turn(turns, start, in_flight)
        # A `1` is in many a request, and tells only which call of a known answer it is for.
        shortest = 1 if is_timely else _DISTINCTIVE_VALUE
        found = carried([turn.values[n] for turn, n in calls], sent_text(entry), shortest)
        if len(found) == 1:
            return ParentLink.under(*calls[found[0]])
        if not is_timely:
            return None
        asker = turns[0].record
        return (
            ParentLink.under(*calls[0]) if len(calls) == 1 else ParentLink(asker.trace_id, asker.id)
        )

    def _is_only_turn(
        self, turns: list[LinkedTurn], moment: int, in_flight: Iterable[Record]
    ) -> bool:
        """Whether one answer awaited its results, and no model had been called since."""
        turn, asker = turns[0], turns[0].record
        if len(turns) > 1 or not turn.had_ended(moment):
            return False
        since = max(end_of(asker) - HEAD_START, asker.started_us + 1)
        return not any(
            since <= other.started_us <= moment
            and (other.kind, other.source) == ("model", asker.source)
            and turn.scope[1] in (None, other.trace_id)
            and chat_dialect(other)
            for other in chain(self._model_calls, in_flight)
        )


def _was_open(turn: LinkedTurn, moment: int) -> bool:
    closed = turn.answered_us or end_of(turn.record) + _LONGEST_WAIT
    return turn.record.started_us < moment < closed
