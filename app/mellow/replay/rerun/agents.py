"""Tells which of a program's agents a live request comes from, by what the recording has."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

from mellow.base.records import Record
from mellow.capture.linking import end_of
from mellow.dialects.conversation import Conversation
from mellow.dialects.request_editing import instructions_of
from mellow.replay.rerun.edits import is_same_text, user_texts

_WORD = re.compile(r"[^\W\d_]+")
_ALIKE = 0.5


class Prompt(NamedTuple):
    """What marks the requests of one conversation."""

    words: frozenset[str]
    """Of the instructions, without numbers, since many programs put the time there."""
    tools: frozenset[str]
    task: str
    """The first message. Empty where the provider keeps the history."""

    @classmethod
    def of(cls, conversation: Conversation) -> Self:
        texts = user_texts(conversation)
        return cls(
            frozenset(_WORD.findall(instructions_of(conversation))),
            frozenset(tool.name for tool in conversation.tools),
            texts[0].text if texts else "",
        )

    def likeness(self, other: "Prompt") -> tuple[float, bool]:
        either = self.words | other.words
        shared = len(self.words & other.words) / len(either) if either else 1.0
        return shared, self.tools == other.tools

    def has_task_of(self, live: "Prompt") -> bool:
        return self.tools == live.tools and is_same_text(self.task, live.task)


class AgentScope:
    """The agent that made one recorded call, in that conversation and in those that follow it."""

    def __init__(
        self, own: Prompt, calls: Sequence[tuple[Record, Prompt]], *, is_from_start: bool
    ) -> None:
        self._own = own
        self._recorded = {prompt: self._is_own(prompt) for _, prompt in calls}
        self._twins: set[str] = set()
        """The tasks that copies of the agent had at the same time."""
        if not is_from_start:
            ended = max(end_of(call) for call, prompt in calls if own.has_task_of(prompt))
            self._twins = {prompt.task for call, prompt in calls if call.started_us < ended}
            self._twins -= {own.task, ""}

    def holds(self, conversation: Conversation) -> bool:
        live = Prompt.of(conversation)
        if any(is_same_text(task, live.task) for task in self._twins):
            return False
        nearest = max(self._recorded, key=lambda one: (one.likeness(live), self._recorded[one]))
        if nearest.likeness(live)[0] >= _ALIKE:
            return self._recorded[nearest]
        # The program has other instructions now.
        return self._own.has_task_of(live)

    def _is_own(self, prompt: Prompt) -> bool:
        own = self._own
        if prompt.words == own.words:
            return bool(own.words) or prompt.tools == own.tools
        return own.has_task_of(prompt) and bool(own.tools) and own.likeness(prompt)[0] >= _ALIKE
