"""Judges from their messages whether one model call continues another."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from mellow.base.jsontext import string
from mellow.base.records import Entry, Record
from mellow.capture.linking.history import CONTINUES
from mellow.dialects import embeddings
from mellow.dialects.conversation import Message
from mellow.dialects.reading import conversation_of, reply_of
from mellow.dialects.registry import dialect_for

_INSTRUCTING_ROLES = ("system", "developer")
_DISTINCTIVE_TEXT = 40
_DISTINCTIVE_ID = 12
_WORD = re.compile(r"[^\W_]+")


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
        reach = count * 20
        words = _WORD.findall(self.text[:reach])
        return (words[:-1] if len(self.text) > reach else words)[:count]

    def resembles(self, other: "MessageKey") -> bool:
        """The longer holds nearly all of the shorter, as when a client adds or strips a note."""
        mine, theirs = set(self.opening_words(500)), set(other.opening_words(500))
        return self.role == other.role and len(mine & theirs) > 0.9 * min(len(mine), len(theirs))


class Evidence(NamedTuple):
    """The evidence that a call is an earlier turn. A greater link is a better one."""

    reach: int
    """How many of the later call's messages came before the earlier call's answer."""
    repeats_call_id: bool
    repeats_answer: bool
    repeats_history: bool
    in_same_trace: bool
    has_same_instructions: bool
    has_same_model: bool
    is_original: bool


@dataclass(frozen=True, slots=True)
class ComparedTurn:
    record: Record
    instructions: Sequence[str]
    history: Sequence[MessageKey]
    call_ids: Sequence[frozenset[str]]
    """For each message of the history."""
    answer: MessageKey | None
    answer_ids: frozenset[str]
    continues: str
    """The id of the response before, where the provider keeps the history."""

    @classmethod
    def of(cls, entry: Entry) -> Self | None:
        conversation, reply = conversation_of(entry), reply_of(entry)
        is_embedding = dialect_for(entry.record.method, entry.record.url) is embeddings.DIALECT
        if conversation is None or is_embedding:
            return None
        spoken = [m for m in conversation.messages if m.role not in _INSTRUCTING_ROLES]
        answer = MessageKey.of(reply.message) if reply else None
        return cls(
            entry.record,
            [m.text for m in conversation.messages if m.role in _INSTRUCTING_ROLES],
            list(map(MessageKey.of, spoken)),
            list(map(_call_ids, spoken)),
            answer if answer and answer.size else None,
            _call_ids(reply.message) if reply else frozenset(),
            string(conversation.parameters.get(CONTINUES)),
        )

    @property
    def answers(self) -> list[int]:
        """Where the model's earlier answers stand in the history."""
        return [i for i, said in enumerate(self.history) if said.role == "assistant"]

    def link_to(self, earlier: "ComparedTurn") -> Evidence | None:
        """None unless there is evidence. A shared system prompt or trace alone is none."""
        # The same messages again are a retry or a replay, not a further turn.
        if not earlier.history or self.history == earlier.history:
            return None
        known = set(earlier.history)
        for at in reversed(self.answers):
            if self.history[at] == earlier.answer or self.call_ids[at] & earlier.answer_ids:
                link = self._link(earlier, at, known)
                if self._is_convincing(link, earlier, known):
                    return link
        if self._extends(earlier):
            return self._link(earlier, min(len(earlier.history), len(self.history) - 1), known)
        return None

    def _link(self, earlier: "ComparedTurn", at: int, known: set[MessageKey]) -> Evidence:
        trace = self.record.trace_id
        return Evidence(
            at,
            bool(self.call_ids[at] & earlier.answer_ids),
            self.history[at] == earlier.answer,
            at <= len(earlier.history)
            and self.history[:at] == earlier.history[len(earlier.history) - at :],
            trace is not None and trace == earlier.record.trace_id,
            self.instructions == earlier.instructions,
            (self.record.url, self.record.model) == (earlier.record.url, earlier.record.model),
            earlier.record.replay_of is None,
        )

    def _is_convincing(
        self, link: Evidence, earlier: "ComparedTurn", known: set[MessageKey]
    ) -> bool:
        """Many conversations hold the same "OK", so a repeated answer needs something more."""
        leading, answer = self.history[: link.reach], self.history[link.reach]
        is_distinctive = answer.size >= _DISTINCTIVE_TEXT
        if link.repeats_call_id or (leading and link.repeats_history):
            return True
        if not leading:
            return is_distinctive or link.in_same_trace
        question = earlier.history[-1]
        if leading[-1] != question and not leading[-1].resembles(question):
            # A summary has taken the place of all that came before, or this is a stranger.
            return is_distinctive and link.in_same_trace
        shared = [*(said for said in leading[:-1] if said in known), leading[-1]]
        size = answer.size + sum(said.size for said in shared)
        return link.in_same_trace or known.issuperset(leading) or size >= 2 * _DISTINCTIVE_TEXT

    def _extends(self, earlier: "ComparedTurn") -> bool:
        """For clients that drop the answer, rewrite it, or paste it into one growing prompt."""
        count, answer = len(earlier.history), earlier.answer
        if len(self.history) < count or self.history[: count - 1] != earlier.history[:-1]:
            return False
        mine, theirs = self.history[count - 1], earlier.history[-1]
        if len(self.history) == count:
            grew = mine.text.startswith(theirs.text)
            return bool(
                grew and answer and answer.text and answer.text in mine.text[len(theirs.text) :]
            )
        if mine != theirs:
            return False
        following, trace = self.history[count], self.record.trace_id
        if count > 1 or (trace and trace == earlier.record.trace_id):
            return True
        if following.role == "assistant":
            return answer is not None and following.resembles(answer)
        return self.instructions == earlier.instructions and mine.size >= _DISTINCTIVE_TEXT


def _call_ids(message: Message) -> frozenset[str]:
    """Only ids too long to be a counter."""
    return frozenset(c.id for c in message.tool_calls if c.id and len(c.id) >= _DISTINCTIVE_ID)
