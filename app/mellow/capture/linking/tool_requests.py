"""Works out which tool call an HTTP request was made for."""

import re
from collections import deque
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from mellow.base.records import Entry, Record
from mellow.capture.linking.argument_values import MIN_DISTINCTIVE_CHARS, calls_found_in
from mellow.capture.linking.history import chat_dialect
from mellow.capture.linking.model_request import ANY_PROGRAM, Scope
from mellow.capture.linking.tool_steps import end_of, tool_step_id
from mellow.capture.linking.turns import HEAD_START, LinkedTurn, prefer_ended
from mellow.capture.programs import SUBMIT_TOOLS, is_telemetry, program_of

_MAX_TURNS = 256
_MAX_CALLS = 256
_HOUSEKEEPING_PATH = re.compile(
    r"(?:/models|/api/(?:tags|show|ps|version)|count_?[tT]okens|/v1/(?:traces|logs|metrics)"
    r"|/traces/ingest)/?$"
)


class ParentLink(NamedTuple):
    """Where a request belongs in a trace."""

    trace_id: str | None
    parent_id: str
    agent: str | None

    @classmethod
    def under(cls, turn: LinkedTurn, call_index: int) -> "ParentLink":
        return cls(turn.record.trace_id, tool_step_id(turn.record, call_index), turn.record.agent)


class OpenCalls:
    """The tool calls that models have asked for lately, which may now be making requests."""

    def __init__(self) -> None:
        self.turns_with_calls: deque[LinkedTurn] = deque(maxlen=_MAX_TURNS)
        self._model_calls: deque[Record] = deque(maxlen=_MAX_TURNS)

    def add(self, turn: LinkedTurn) -> None:
        self._model_calls.append(turn.record)
        if turn.calls:
            self.turns_with_calls.append(turn)

    def parent_of(
        self, entry: Entry, scope: Scope, in_flight: Iterable[Record]
    ) -> ParentLink | None:
        """The tool call that made this request, or else the model call that asked for it.

        None if the request could have been made for several answers, or for none.
        """
        # It may quote a tool's arguments, and is still none of the tool's work.
        if is_telemetry(entry.record.method or "", entry.record.url or ""):
            return None
        start = entry.record.started_us
        turns = [
            turn
            for turn in self.turns_with_calls
            if turn.was_waiting(start) and turn.scope == scope and _own_calls(turn)
        ]
        turns = prefer_ended(turns, start)
        calls = [(turn, index) for turn in turns for index in _own_calls(turn)]
        if not calls or len(calls) > _MAX_CALLS:
            return None
        is_turn_known = (
            scope != ANY_PROGRAM
            and self._is_only_turn(turns, start, in_flight)
            and not _is_programs_own(entry)
        )
        # Many requests hold a `1`, so a short value only tells the calls of one answer apart.
        min_chars = 1 if is_turn_known else MIN_DISTINCTIVE_CHARS
        values = [turn.argument_values[index] for turn, index in calls]
        found = calls_found_in(entry, values, min_chars)
        if len(found) == 1:
            return ParentLink.under(*calls[found[0]])
        if not is_turn_known:
            return None
        if len(calls) == 1:
            return ParentLink.under(*calls[0])
        model_call = turns[0].record
        return ParentLink(model_call.trace_id, model_call.id, model_call.agent)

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


def _own_calls(turn: LinkedTurn) -> list[int]:
    """The calls that may make requests themselves. A sub-agent's are made by its own tools."""
    return [
        index
        for index, call in enumerate(turn.calls)
        if index not in turn.started and call.name not in SUBMIT_TOOLS
    ]


def is_housekeeping(record: Record) -> bool:
    """Whether it lists models, counts tokens or exports telemetry."""
    return bool(_HOUSEKEEPING_PATH.search((record.url or "").partition("?")[0]))


def _is_programs_own(entry: Entry) -> bool:
    """Whether a program makes such a request for itself, so that its timing says nothing."""
    record, content = entry
    if is_housekeeping(record):
        return True
    return bool(content.request and program_of(content.request.headers))
