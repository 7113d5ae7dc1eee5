"""Joins a side call, such as one for a title, to its conversation where no run or session does.

One that comes after an answer quotes that answer. One that comes before the first answer quotes
the words with which the conversation then begins.
"""

from collections import deque
from typing import NamedTuple

from mellow.base.records import SIDE_ROLES, header
from mellow.base.units import MINUTE, SECOND
from mellow.capture.linking.model_request import ModelRequest, Scope, sample_of
from mellow.capture.linking.tool_steps import end_of
from mellow.capture.linking.turns import LinkedConversation, LinkedTurn

_MAX_ANSWERS = 64
_MAX_EARLY_CALLS = 16
_KEPT_QUESTION_CHARS = 4000
_MAX_DELAY_AFTER_ANSWER = 30 * MINUTE
_MAX_HEAD_START = 10 * SECOND

_Client = tuple[Scope, str]
"""Where a call came from, and its `User-Agent`."""


class _EarlyCall(NamedTuple):
    """A side call that has a trace to itself so far."""

    client: _Client
    turn: LinkedTurn
    question: str


class SideCalls:
    """The latest answers and side calls outside any run or session."""

    def __init__(self) -> None:
        self._answered: deque[tuple[_Client, LinkedConversation]] = deque(maxlen=_MAX_ANSWERS)
        self._early: deque[_EarlyCall] = deque(maxlen=_MAX_EARLY_CALLS)

    def add(self, turn: LinkedTurn, request: ModelRequest) -> None:
        """Takes in a call that has ended."""
        if _has_own_trace(request):
            return
        client = _client_of(request)
        if turn.record.role not in SIDE_ROLES:
            if not turn.calls:
                self._answered.append((client, turn.conversation))
        elif not any(one.trace_id == turn.record.trace_id for _, one in self._answered):
            self._early.append(_EarlyCall(client, turn, request.question[-_KEPT_QUESTION_CHARS:]))

    def subject_of(self, request: ModelRequest) -> LinkedConversation | None:
        """The latest conversation whose last answer a side call quotes."""
        if _has_own_trace(request):
            return None
        own = _client_of(request)
        for client, conversation in reversed(self._answered):
            if (
                client == own
                and request.started_us - conversation.ended_us < _MAX_DELAY_AFTER_ANSWER
                and request.holds(sample_of(conversation.answer))
            ):
                return conversation
        return None

    def trace_for(self, request: ModelRequest, words: str) -> str | None:
        """The trace of a side call that has just quoted the words that open a conversation."""
        if _has_own_trace(request) or not words:
            return None
        own = _client_of(request)
        for call in reversed(self._early):
            record = call.turn.record
            is_recent = request.started_us - end_of(record) < _MAX_HEAD_START
            if call.client == own and is_recent and words[-200:] in call.question:
                self._early.remove(call)
                return record.trace_id
        return None


def _has_own_trace(request: ModelRequest) -> bool:
    return bool(request.scope[1] or request.sender.session)


def _client_of(request: ModelRequest) -> _Client:
    # Some programs put the model's name after their own.
    return request.scope, header(request.headers, "user-agent").partition("/")[0]
