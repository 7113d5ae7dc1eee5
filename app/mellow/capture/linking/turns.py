"""Recent answers of models, and which of them a later request takes up."""

import re
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from mellow.base.records import ModelAnswer, Piece, Record
from mellow.base.units import MILLISECOND, MINUTE
from mellow.capture.linking.history import PromptFingerprint, Tail, gist, is_same_but_for_masks
from mellow.capture.linking.tool_steps import end_of, values_of
from mellow.capture.masking.masker import differ_only_in_masks
from mellow.dialects.conversation import Message, Text, ToolCall
from mellow.dialects.search_text import message_prose

HEAD_START = 50 * MILLISECOND
"""A client acts on an answer's last bytes a moment before its exchange is over."""

_GENERATION_BYTES = 8 * 2**20
_TURN_BYTES = 2000
_CALL_BYTES = 500
_MOST_ALIKE = 64
_MOST_COMPARED = 16
_LONGEST_COMPARED = 2**18
_DISTINCTIVE_TEXT = 40
_RANDOM_ID = re.compile(r"[^\W_]{8}$")
"""Some servers only count: `call_1`, `functions.get_stock:0`."""
_STALE = MINUTE

Scope = tuple[str, str | None]
"""A source, and the trace that was observed, if any."""


@dataclass(eq=False)
class LinkedTurn:
    record: Record
    scope: Scope
    calls: Sequence[ToolCall]
    is_continued: bool = False
    is_in_doubt: bool = False
    """A request went on from this turn or from one just like it."""
    answered_us: int | None = None
    """When the results of its tool calls were first sent."""

    @cached_property
    def values(self) -> list[list[str]]:
        """Of each call's arguments."""
        return list(map(values_of, self.calls))

    def had_ended(self, moment: int) -> bool:
        return end_of(self.record) - HEAD_START <= moment


class RecentTurns:
    """Holds two generations. When the newer is full, the older is forgotten."""

    def __init__(self) -> None:
        self._newer: dict[Hashable, list[LinkedTurn]] = {}
        self._older: dict[Hashable, list[LinkedTurn]] = {}
        self._bytes = 0
        self._latest: deque[tuple[LinkedTurn, Piece | None, Message]] = deque(maxlen=_MOST_COMPARED)

    def add(
        self,
        turn: LinkedTurn,
        asked: PromptFingerprint,
        question: Piece | None,
        answer: ModelAnswer | None,
    ) -> None:
        if self._bytes > _GENERATION_BYTES:
            self._older, self._newer, self._bytes = self._newer, {}, 0
        self._bytes += _TURN_BYTES + sum([_CALL_BYTES + len(c.arguments) for c in turn.calls])
        keys: list[Hashable] = [] if turn.record.outcome == "ok" else [asked]
        if answer:
            said = Message("assistant", [Text(answer.text), *turn.calls])
            is_small = question and len(question.data) <= _LONGEST_COMPARED
            self._latest.append((turn, question if is_small else None, said))
            keys += _keys(asked, answer.text, turn.calls, [call.id for call in turn.calls])
            keys += [answer.response_id] if answer.response_id else []
        for key in keys:
            alike = self._newer.setdefault(key, [])
            alike.append(turn)
            del alike[:-_MOST_ALIKE]

    def giver_of(self, response_id: str, scope: Scope, moment: int) -> LinkedTurn | None:
        return _only(_in_reach(self._under(response_id), scope, moment), moment)

    def failed_at(self, asked: PromptFingerprint, scope: Scope, moment: int) -> LinkedTurn | None:
        return _only(_in_reach(self._under(asked), scope, moment), moment)

    def answering(self, tail: Tail, scope: Scope, moment: int) -> LinkedTurn | None:
        """The turn that gave this answer. None if there was none, or it could be one of several."""
        before, answer, results = tail
        calls = answer.tool_calls if answer else []
        ids = [call.id for call in calls] or [result.call_id for result in results]
        keys = (
            _keys(PromptFingerprint.of(before), answer.text, calls, ids)
            if answer
            else _id_keys(ids)
        )
        for key in keys:
            alike = [turn for turn in self._under(key) if _agree(turn.calls, calls)]
            if rivals := _in_reach(alike, scope, moment):
                return _only(rivals, moment)
        rivals = _in_reach(self._alike_but_for_masks(tail), scope, moment)
        return _only(rivals, moment) if rivals else None

    def _alike_but_for_masks(self, tail: Tail) -> list[LinkedTurn]:
        """No fingerprint fits once a secret in the question or the answer has become known."""
        if not tail.answer or not tail.before:
            return []
        asked = message_prose(tail.before[-1].data)
        if "__masked_" not in f"{asked} {tail.answer.text} {tail.answer.tool_calls}":
            return []
        resent = gist(tail.answer.text, tail.answer.tool_calls)
        alike = []
        for turn, question, said in self._latest:
            is_same = gist(said.text, turn.calls) == resent
            if not question or not (is_same or is_same_but_for_masks(said, tail.answer)):
                continue
            before = message_prose(question.data)
            if (before != asked or not is_same) and differ_only_in_masks(before, asked):
                alike.append(turn)
        return alike

    def _under(self, key: Hashable) -> list[LinkedTurn]:
        return [*self._older.get(key, ()), *self._newer.get(key, ())]


def _keys(
    asked: PromptFingerprint, text: str, calls: Sequence[ToolCall], ids: Sequence[str | None]
) -> list[Hashable]:
    """From the best evidence to the least. Many conversations hold an "OK" or a `call_1`."""
    said = gist(text, calls)
    is_distinctive = bool(calls) or len(text) >= _DISTINCTIVE_TEXT
    by_question: list[Hashable] = [(said, "question", asked.question)] if is_distinctive else []
    return [(said, "history", asked.history), *_id_keys(ids), *by_question]


def _id_keys(ids: Sequence[str | None]) -> list[Hashable]:
    return [("call", one) for one in dict.fromkeys(ids) if one and _RANDOM_ID.search(one)]


def _agree(given: Sequence[ToolCall], resent: Sequence[ToolCall]) -> bool:
    """An id of another kind says nothing: some clients put their own in place of the model's."""
    named = {(call.id, call.name) for call in given}
    kinds = {_kind_of(call.id) for call in given if call.id}
    return all((c.id, c.name) in named for c in resent if c.id and _kind_of(c.id) in kinds)


def _kind_of(call_id: str) -> str:
    prefix, has_prefix, _ = call_id.partition("_")
    return prefix if has_prefix else ""


def _in_reach(turns: Sequence[LinkedTurn], scope: Scope, moment: int) -> list[LinkedTurn]:
    """Some clients send each call under a `traceparent` of its own, but a run is closed."""
    begun = [turn for turn in turns if turn.record.started_us <= moment]
    own = [turn for turn in begun if turn.scope == scope]
    return own or [turn for turn in begun if turn.scope[0] == scope[0] != "run"]


def _only(rivals: list[LinkedTurn], moment: int) -> LinkedTurn | None:
    """Earlier runs of the same prompt are no rivals once they went on, or were left long ago."""
    if len(rivals) == 1:
        return rivals[0]
    waiting = ended_by(moment, [turn for turn in rivals if not turn.is_continued])
    latest = max([end_of(turn.record) for turn in waiting], default=0)
    waiting = [turn for turn in waiting if latest - end_of(turn.record) < _STALE]
    if len(waiting) == 1 and not waiting[0].is_in_doubt:
        return waiting[0]
    for turn in waiting:
        turn.is_in_doubt = True
    # One of them went on. Counting the newest lets the doubt end when an abandoned one is stale.
    for turn in waiting[-1:]:
        turn.is_continued = True
    return None


def ended_by(moment: int, turns: list[LinkedTurn]) -> list[LinkedTurn]:
    """Or else all of them, as a client may act on an answer whose stream is still open."""
    return [turn for turn in turns if turn.had_ended(moment)] or turns
