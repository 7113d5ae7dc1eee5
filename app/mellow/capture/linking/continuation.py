"""The rules for whether one model call continues another.

A call continues an earlier one if it sends that call's answer back. Many conversations hold
the same "OK" or `call_1`, so the answer alone proves little. These do, from the best evidence
to the least:

1. The same answer, after the same messages.
2. The id of one of the answer's tool calls, if it looks random.
3. The same distinctive answer, after the same last message.
4. The same answer after the same last message, apart from a secret that has since been masked.
5. After the same messages, the answer with more text added, or its tool calls written as text.

In one run or session, rule 3 holds for any answer. And where results come as text, a request that
adds one to the end of a call's last message continues that call: see `with_longer_prompt`.

The linker and the findings read only the end of each request, and look it up in an `AnswerIndex`.
The diff reads two whole conversations, so `find_continuation` also sees through edited histories.
"""

import json
import re
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Self, TypeVar

from mellow.capture.masking import differ_only_in_masks
from mellow.dialects.conversation import INSTRUCTION_ROLES, Message, ToolCall, ToolResult

T = TypeVar("T")

_MIN_DISTINCTIVE_CHARS = 40
_MIN_START_CHARS = 12
_RANDOM_ID = re.compile(r"[^\W_]{8}$")
"""Some servers only count: `call_1`, `functions.get_stock:0`."""
_MASK_PREFIX = "__masked_"
_MAX_TURNS_PER_KEY = 64
_MAX_KEPT_QUESTION_CHARS = 2**18
_WORD = re.compile(r"[^\W_]+")
_canonical_json = json.JSONEncoder(sort_keys=True).encode


class AnswerInContext(NamedTuple):
    """A model's answer and the prompt before it, as it was given or as it was sent back."""

    history: int
    """A fingerprint of all the messages before the answer."""
    question: str
    """The text of the last of them. It outlasts a trimmed history and a moved cache marker."""
    text: str
    calls: Sequence[ToolCall]
    session: str | None = None
    """The run or the session that the call is known to be part of."""

    @classmethod
    def of(cls, history: int, question: str, answer: Message, session: str | None = None) -> Self:
        return cls(history, question, answer.text, answer.tool_calls, session)


class _Start(NamedTuple):
    """A text, kept as little as is needed to tell whether another starts with it."""

    length: int
    fingerprint: int

    @classmethod
    def of(cls, text: str) -> Self:
        return cls(len(text), hash(text))

    def begins(self, text: str) -> bool:
        return 0 < self.length <= len(text) and hash(text[: self.length]) == self.fingerprint


_NO_START = _Start(0, 0)


class _Filed(NamedTuple, Generic[T]):
    """A turn in the index, with what a request is compared to."""

    turn: T
    calls: Sequence[ToolCall]
    start: _Start


def answer_fingerprint(text: str, calls: Sequence[ToolCall]) -> int:
    """A hash of an answer that stays the same when a client sends it back in its own notation."""
    if calls:
        return calls_fingerprint(calls)
    # Clients may drop the thinking that some models write before their answer.
    return hash(text.rpartition("</think>")[2].strip())


def calls_fingerprint(calls: Sequence[ToolCall]) -> int:
    """A hash of the calls' names and arguments, without their ids."""
    return hash(tuple([(call.name, _canonical_arguments(call)) for call in calls]))


def _canonical_arguments(call: ToolCall) -> str:
    return _canonical_json(call.parsed_arguments() or {})


def _evidence_keys(answer: AnswerInContext) -> list[Hashable]:
    """Rules 1 to 3, as keys. An answer that shares one with another is that answer, resent."""
    fingerprint = answer_fingerprint(answer.text, answer.calls)
    keys: list[Hashable] = [(fingerprint, "history", answer.history)]
    if answer.calls:
        keys += _random_id_keys([call.id for call in answer.calls])
    if _is_distinctive(answer):
        keys.append((fingerprint, "question", hash(answer.question)))
    elif answer.session and answer.text:
        keys.append((fingerprint, "question", hash(answer.question), answer.session))
    return keys


def _random_id_keys(call_ids: Sequence[str | None]) -> list[Hashable]:
    return [("call", one) for one in dict.fromkeys(call_ids) if one and _RANDOM_ID.search(one)]


def _is_distinctive(answer: AnswerInContext) -> bool:
    return bool(answer.calls) or len(answer.text) >= _MIN_DISTINCTIVE_CHARS


def _ids_agree(given: Sequence[ToolCall], resent: Sequence[ToolCall]) -> bool:
    """False if the ids show that the resent calls belong to another, identical answer.

    An id with another prefix shows nothing: some clients put their own in place of the model's.
    Nor does another name under a random id: some clients repair a call of an unknown tool.
    """
    known = {(call.id, call.name) for call in given}
    prefixes = {_id_prefix(call.id) for call in given if call.id}
    random_ids = {call.id for call in given if call.id and _RANDOM_ID.search(call.id)}
    for call in resent:
        if call.id in random_ids:
            continue
        if call.id and _id_prefix(call.id) in prefixes and (call.id, call.name) not in known:
            return False
    return True


def _id_prefix(call_id: str) -> str:
    prefix, separator, _ = call_id.partition("_")
    return prefix if separator else ""


def _holds_a_mask(answer: AnswerInContext) -> bool:
    if _MASK_PREFIX in answer.question or _MASK_PREFIX in answer.text:
        return True
    return any(_MASK_PREFIX in call.arguments for call in answer.calls)


def _matches_but_for_masks(given: AnswerInContext, resent: AnswerInContext) -> bool:
    """Rule 4. No key fits once a secret in the question or the answer has become known."""
    if _is_same_answer(given, resent):
        if given.question == resent.question:
            return False  # No mask is involved, so rules 1 to 3 have decided.
    elif not _is_masked_answer(given, resent):
        return False
    return differ_only_in_masks(given.question, resent.question)


def _is_same_answer(given: AnswerInContext, resent: AnswerInContext) -> bool:
    fingerprint = answer_fingerprint(given.text, given.calls)
    return fingerprint == answer_fingerprint(resent.text, resent.calls)


def _is_masked_answer(given: AnswerInContext, resent: AnswerInContext) -> bool:
    """Whether the two answers differ, but only in a secret that one of them has masked."""
    given_text = _answer_text(given)
    resent_text = _answer_text(resent)
    return given_text != resent_text and differ_only_in_masks(given_text, resent_text)


def _answer_text(answer: AnswerInContext) -> str:
    calls = [f"{call.name} {_canonical_arguments(call)}" for call in answer.calls]
    return "\n".join(calls) or answer.text.strip()


class AnswerIndex(Generic[T]):
    """Finds the turns whose answer a request sends back. A turn is any object of the caller's."""

    def __init__(self, masks_compared: int = 16) -> None:
        """Rule 4 has no key, so it is tried on only the latest `masks_compared` answers."""
        self._newer: dict[Hashable, list[_Filed[T]]] = {}
        self._older: dict[Hashable, list[_Filed[T]]] = {}
        self._latest: deque[tuple[T, AnswerInContext]] = deque(maxlen=masks_compared)

    def add(self, turn: T, answer: AnswerInContext) -> None:
        for key in _evidence_keys(answer):
            self.add_key(key, turn, answer.calls)
        text = answer.text.strip()
        if answer.calls or len(text) >= _MIN_START_CHARS:
            self.add_key(("after", answer.history), turn, answer.calls, _Start.of(text))
        if len(answer.question) > _MAX_KEPT_QUESTION_CHARS:
            answer = answer._replace(question="")
        self._latest.append((turn, answer))

    def candidates(
        self, resent: AnswerInContext | None, results: Sequence[ToolResult]
    ) -> Iterator[list[T]]:
        """The turns that fit each rule, best rule first. Each list is in the order of adding.

        `resent` is the request's last answer, and `results` are the tool results after it.
        """
        keys = _evidence_keys(resent) if resent else []
        calls = resent.calls if resent else ()
        if results and not calls:
            keys += _random_id_keys([result.call_id for result in results])
        for key in keys:
            turns = [one.turn for one in self._lookup(key) if _ids_agree(one.calls, calls)]
            if turns:
                yield turns
        if resent and _holds_a_mask(resent):
            turns = [turn for turn, given in self._latest if _matches_but_for_masks(given, resent)]
            if turns:
                yield turns
        if resent and not resent.calls:
            yield from self._rewritten(resent.history, resent.text.strip())

    def _rewritten(self, history: int, text: str) -> Iterator[list[T]]:
        """Rule 5. The calls' ids tell identical conversations apart, where the text has them."""
        after = self._lookup(("after", history))
        named = [one for one in after if one.calls and all(c.name in text for c in one.calls)]
        by_id = [one for one in named if all(call.id and call.id in text for call in one.calls)]
        extended = [one for one in after if not one.calls and one.start.begins(text)]
        for found in (by_id, named, extended):
            if found:
                yield [one.turn for one in found]

    def add_prompt(self, turn: T, history_before_newest: int, question: str) -> None:
        """Files a turn that asked for tools by its last message, to which a result may be added."""
        self.add_key(("beside", history_before_newest), turn, (), _Start.of(question.rstrip()))

    def with_longer_prompt(
        self, history_before_newest: int, question: str, prefill: str
    ) -> tuple[list[T], str]:
        """The turns whose last message or answer a request's last message extends, and by what."""
        if prefill:
            key, text = "after", prefill.strip()
        else:
            key, text = "beside", question.rstrip()
        filed = self._lookup((key, history_before_newest))
        found = [one for one in filed if one.start.length < len(text) and one.start.begins(text)]
        longest = max([one.start.length for one in found], default=len(text))
        return [one.turn for one in found if one.start.length == longest], text[longest:]

    def add_key(
        self, key: Hashable, turn: T, calls: Sequence[ToolCall] = (), start: _Start = _NO_START
    ) -> None:
        """Files a turn under a key by which a request can name it, such as a response's id."""
        turns = self._newer.setdefault(key, [])
        turns.append(_Filed(turn, calls, start))
        del turns[:-_MAX_TURNS_PER_KEY]

    def with_key(self, key: Hashable) -> list[T]:
        return [one.turn for one in self._lookup(key)]

    def start_batch(self) -> None:
        """Forgets all that was added before the previous call of this method."""
        self._older = self._newer
        self._newer = {}

    def _lookup(self, key: Hashable) -> list[_Filed[T]]:
        return [*self._older.get(key, ()), *self._newer.get(key, ())]


class TraceAnswerIndex(AnswerIndex[T]):
    """An index of one trace. Its calls are known to belong together, so less evidence will do."""

    def __init__(self) -> None:
        super().__init__(masks_compared=48)

    def add(self, turn: T, answer: AnswerInContext) -> None:
        super().add(turn, answer)
        for key in _weak_keys(answer):
            self.add_key(key, turn)

    def candidates(
        self, resent: AnswerInContext | None, results: Sequence[ToolResult]
    ) -> Iterator[list[T]]:
        """After the five rules: the same answer or call id, whatever came before it."""
        yield from super().candidates(resent, results)
        keys = _weak_keys(resent) if resent else []
        keys += [result.call_id for result in results if result.call_id]
        for key in keys:
            if turns := self.with_key(key):
                yield turns
        if resent:
            turns = [turn for turn, given in self._latest if _is_masked_answer(given, resent)]
            if turns:
                yield turns


def _weak_keys(answer: AnswerInContext) -> list[Hashable]:
    """From the best evidence to the least. Some servers name every call `call_0`."""
    if not answer.text and not answer.calls:
        return []
    fingerprint = answer_fingerprint(answer.text, answer.calls)
    call_ids = [call.id for call in answer.calls if call.id]
    return [(fingerprint, *call_ids), *call_ids, fingerprint]


class MessageKey(NamedTuple):
    """A message without what clients change when they send it back, such as its reasoning."""

    role: str
    text: str
    calls: str

    @classmethod
    def of(cls, message: Message) -> Self:
        text = message.text + "".join(result.text for result in message.tool_results)
        return cls(message.role, text.strip(), " ".join(map(str, message.tool_calls)))

    @property
    def size(self) -> int:
        return len(self.text) + len(self.calls)

    def opening_words(self, count: int) -> list[str]:
        searched_chars = count * 20
        words = _WORD.findall(self.text[:searched_chars])
        if len(self.text) > searched_chars:
            words = words[:-1]  # The last may have been cut.
        return words[:count]

    def resembles(self, other: "MessageKey") -> bool:
        """Whether the longer holds nearly all of the shorter, as when a client strips a note."""
        mine = set(self.opening_words(500))
        theirs = set(other.opening_words(500))
        return self.role == other.role and len(mine & theirs) > 0.9 * min(len(mine), len(theirs))


@dataclass(frozen=True, slots=True)
class Transcript:
    """All the messages of one model call, and its answer."""

    instructions: Sequence[str]
    history: Sequence[MessageKey]
    """The messages other than the instructions."""
    resent: dict[int, AnswerInContext]
    """The model's earlier answers, by their index in `history`."""
    answer: AnswerInContext | None

    @classmethod
    def of(cls, messages: Sequence[Message], answer: Message | None) -> Self:
        instructions = []
        history: list[MessageKey] = []
        resent = {}
        fingerprint = 0
        question = ""
        for message in messages:
            if message.role in INSTRUCTION_ROLES:
                instructions.append(message.text)
                continue
            if message.role == "assistant":
                resent[len(history)] = AnswerInContext.of(fingerprint, question, message)
            key = MessageKey.of(message)
            history.append(key)
            fingerprint = hash((fingerprint, key))
            question = key.text
        if answer is None or not MessageKey.of(answer).size:
            return cls(instructions, history, resent, None)
        return cls(instructions, history, resent, AnswerInContext.of(fingerprint, question, answer))


class Continuation(NamedTuple):
    """How well a call continues an earlier one. A greater value is a better fit."""

    position: int
    """How many of the later call's messages come before the earlier call's answer."""
    repeats_call_id: bool
    repeats_answer: bool
    repeats_history: bool
    """Those messages are the earlier call's, or the last of them."""


def find_continuation(
    earlier: Transcript, later: Transcript, *, in_same_trace: bool
) -> Continuation | None:
    """How `later` continues `earlier`, or None. A shared system prompt or trace is no evidence."""
    # The same messages again are a retry or a replay, not a further turn.
    if not earlier.history or later.history == earlier.history:
        return None
    if given := earlier.answer:
        keys = set(_evidence_keys(given))
        for position, resent in reversed(later.resent.items()):
            shares_key = not keys.isdisjoint(_evidence_keys(resent))
            if (
                (shares_key and _ids_agree(given.calls, resent.calls))
                or (_holds_a_mask(resent) and _matches_but_for_masks(given, resent))
                or _follows_edited_history(earlier, later, position, in_same_trace)
            ):
                return _continuation_at(earlier, later, position)
    if _extends_history(earlier, later, in_same_trace):
        return _continuation_at(earlier, later, min(len(earlier.history), len(later.history) - 1))
    return None


def _continuation_at(earlier: Transcript, later: Transcript, position: int) -> Continuation:
    given = earlier.answer
    resent = later.resent.get(position)
    repeats_call_id = False
    repeats_answer = False
    if given and resent:
        given_ids = set(_random_id_keys([call.id for call in given.calls]))
        repeats_call_id = not given_ids.isdisjoint(_evidence_keys(resent))
        repeats_answer = _is_same_answer(given, resent)
    repeats_history = _ends_with(earlier.history, later.history[:position])
    return Continuation(position, repeats_call_id, repeats_answer, repeats_history)


def _ends_with(messages: Sequence[MessageKey], end: Sequence[MessageKey]) -> bool:
    return len(end) <= len(messages) and messages[len(messages) - len(end) :] == end


def _follows_edited_history(
    earlier: Transcript, later: Transcript, position: int, in_same_trace: bool
) -> bool:
    """Whether the answer is resent at `position`, after a trimmed or rewritten history."""
    resent = later.resent[position]
    if not earlier.answer or not _is_same_answer(earlier.answer, resent):
        return False
    leading = later.history[:position]
    if not leading:
        return _is_distinctive(resent) or in_same_trace
    if _ends_with(earlier.history, leading):
        return True
    question = earlier.history[-1]
    if leading[-1] != question and not leading[-1].resembles(question):
        # A summary has replaced all that came before, or this is another conversation.
        return _is_distinctive(resent) and in_same_trace
    known = set(earlier.history)
    if in_same_trace or known.issuperset(leading):
        return True
    shared = [message for message in leading[:-1] if message in known]
    shared += [leading[-1], later.history[position]]
    return sum(message.size for message in shared) >= 2 * _MIN_DISTINCTIVE_CHARS


def _extends_history(earlier: Transcript, later: Transcript, in_same_trace: bool) -> bool:
    """Whether `later` adds to the same messages, though the answer is not resent as it was.

    Some clients drop the answer, rewrite it, or paste it into one growing prompt.
    """
    count = len(earlier.history)
    if len(later.history) < count or later.history[: count - 1] != earlier.history[:-1]:
        return False
    question = earlier.history[-1]
    resent_question = later.history[count - 1]
    answer_text = earlier.answer.text.strip() if earlier.answer else ""
    if len(later.history) == count:
        if not answer_text or not resent_question.text.startswith(question.text):
            return False
        return answer_text in resent_question.text[len(question.text) :]
    if resent_question != question:
        return False
    if count > 1 or in_same_trace:
        return True
    following = later.history[count]
    if following.role == "assistant":
        return following.resembles(MessageKey("assistant", answer_text, ""))
    return later.instructions == earlier.instructions and question.size >= _MIN_DISTINCTIVE_CHARS
