"""Gives each model call its conversation, and its role in it.

A conversation goes on through hand-offs and compactions. A sub-agent and a side call each have
their own.
"""

import re
from collections import deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from mellow.base.records import SIDE_ROLES, Role
from mellow.base.text import one_line
from mellow.capture.linking.model_request import ModelRequest, Scope, sample_of
from mellow.capture.linking.side_calls import SideCalls
from mellow.capture.linking.sub_agents import Opening, SubAgents
from mellow.capture.linking.tool_steps import end_of
from mellow.capture.linking.turns import HANDOFF_TOOL, LinkedConversation, LinkedTurn
from mellow.capture.programs import Patterns

_NAMES_IN_RESULTS = Patterns(lambda program: program.handoff_results)
_ASKS_FOR_SUMMARY = re.compile("[Ss]ummar|[Cc]ompact")

_MAX_SENDERS = 1000
_MAX_SUMMARIES = 16
_KEPT_TASK_CHARS = 1000
_KEPT_ANSWER_CHARS = 200
_MIN_SUMMARY_CHARS = 40
_MIN_MESSAGES_DROPPED = 2


class Place(NamedTuple):
    """A call's conversation, and its role in it."""

    conversation: LinkedConversation
    role: Role | None = None
    is_branch: bool = False
    """It starts from a copy of another's history, so the results in that are not news."""


class _Summary(NamedTuple):
    """An answer from which a conversation may start again."""

    conversation: LinkedConversation
    scope: Scope
    started_us: int
    sample: str
    is_marked: bool
    """Its call is marked as a compaction."""


class Conversations:
    """The conversations that are going on, in a bounded memory."""

    def __init__(self) -> None:
        self.sub_agents = SubAgents()
        self._by_sender: dict[Hashable, LinkedConversation] = {}
        self._summaries: deque[_Summary] = deque(maxlen=_MAX_SUMMARIES)
        self._side_calls = SideCalls()

    def place(
        self,
        request: ModelRequest,
        previous: LinkedTurn | None,
        asking: Sequence[LinkedTurn],
        *,
        has_written_results: bool,
    ) -> Place:
        """Places a request. `asking` are the recent turns that asked for tools."""
        place = self._place(request, previous, asking, has_written_results)
        key = _sender_key(request)
        conversation = place.conversation
        is_senders_own = not conversation.is_sub_agent or request.sender.agent_id
        if key and place.role not in SIDE_ROLES and is_senders_own:
            known = self._by_sender.pop(key, None)
            if known and known.parent_id and request.sender.agent_id:
                conversation = known  # Not one that a tool of the sub-agent started.
            self._by_sender[key] = conversation
            if len(self._by_sender) > _MAX_SENDERS:
                del self._by_sender[next(iter(self._by_sender))]
        return place

    def add(self, turn: LinkedTurn, request: ModelRequest, answer: str) -> None:
        """Takes in a call that has ended."""
        conversation = turn.conversation
        conversation.calls += 1
        conversation.ended_us = end_of(turn.record)
        conversation.answer = answer.strip()[:_KEPT_ANSWER_CHARS]
        self._side_calls.add(turn, request)
        if turn.calls:
            submitted = [value for values in turn.submitted for value in values]
            conversation.answer = max(submitted, key=len, default="")[:_KEPT_ANSWER_CHARS]
            self.sub_agents.place_early_starters(turn)
            return
        is_marked = turn.record.role == "compaction"
        may_be_summary = conversation.calls > 1 and len(answer) >= _MIN_SUMMARY_CHARS
        if is_marked or (may_be_summary and _ASKS_FOR_SUMMARY.search(request.question[:1000])):
            summary = _Summary(
                conversation, turn.scope, request.started_us, sample_of(answer), is_marked
            )
            self._summaries.append(summary)

    def _place(
        self,
        request: ModelRequest,
        previous: LinkedTurn | None,
        asking: Sequence[LinkedTurn],
        has_written_results: bool,
    ) -> Place:
        known = self._by_sender.get(_sender_key(request))
        is_branch = bool(previous and is_another_agent(request, previous))
        if is_branch:
            previous = None
        current = previous.conversation if previous else known
        purpose = request.entry.record.role or request.purpose()
        if purpose in SIDE_ROLES:
            return Place(_beside(request, current or self._side_calls.subject_of(request)), purpose)
        if purpose in ("compaction", "compacted"):
            return Place(current or _new_conversation(request), purpose)
        if previous is None:
            return self._open(request, known, asking)._replace(is_branch=is_branch)
        words = "" if has_written_results else request.words()
        if words and previous.is_continued:
            conversation = _new_conversation(request, words)
            opening = Opening.of(request, conversation, words)
            own = [turn for turn in asking if turn.conversation is previous.conversation]
            if request.setup != previous.setup and self.sub_agents.place(opening, own):
                return Place(conversation, is_branch=True)
        return self._go_on(request, previous, words)

    def _go_on(self, request: ModelRequest, previous: LinkedTurn, words: str) -> Place:
        conversation = previous.conversation
        if _is_handoff(request, previous):
            conversation.agent = _next_agent(request, previous)
            return Place(conversation, "handoff")
        if _has_shrunk(request, previous) and not self._was_compacted(previous):
            return Place(conversation, "compacted")
        return _with_words(conversation, words)

    def _open(
        self, request: ModelRequest, known: LinkedConversation | None, asking: Sequence[LinkedTurn]
    ) -> Place:
        """Places a request that resends no answer that the linker knows."""
        if summary := self._summary_in(request):
            if not summary.is_marked:
                return Place(summary.conversation, "compacted")
            return _with_words(summary.conversation, request.words(newest_only=True))
        words = request.words()
        conversation = _new_conversation(request, words)
        if request.entry.record.agent and request.entry.record.parent_id:
            return Place(conversation)
        if giver := _handing_off(request, asking):
            giver.conversation.agent = _next_agent(request, giver)
            return Place(giver.conversation, "handoff")
        if known and request.sender.session and request.tail.answer:
            return _with_words(known, words)
        # A coding agent always offers its tools. A check of a command may quote a waiting call.
        if known and known.setup.tools and not request.dialect.tool_list(request.document()):
            return Place(_beside(request, known), "side-call")
        if known and known.parent_id and request.sender.agent_id:
            asking = [turn for turn in asking if turn.conversation is known]
        opening = Opening.of(request, conversation, words)
        if self.sub_agents.place(opening, asking):
            return Place(conversation)
        if known and known.parent_id and request.sender.agent_id:
            return Place(known)
        self.sub_agents.add_unplaced(opening)
        conversation.trace_id = conversation.trace_id or self._side_calls.trace_for(request, words)
        moment = request.started_us
        if not any(turn.scope == request.scope and turn.was_waiting(moment) for turn in asking):
            self.sub_agents.add_top_level(request.scope, request.setup)
        return _with_words(conversation, words)

    def _summary_in(self, request: ModelRequest) -> _Summary | None:
        """The summary from which the request starts a conversation again."""
        for summary in reversed(self._summaries):
            conversation = summary.conversation
            if summary.scope != request.scope or conversation.sender != request.sender:
                continue
            # The next stage of a pipeline may be given a summary too.
            if not summary.is_marked and conversation.setup != request.setup:
                continue
            if request.holds(summary.sample):
                return summary
        return None

    def _was_compacted(self, previous: LinkedTurn) -> bool:
        """Whether a call since this turn is already marked as the compaction."""
        since = previous.record.started_us
        return any(
            one.is_marked and one.scope == previous.scope and one.started_us >= since
            for one in self._summaries
        )


def _sender_key(request: ModelRequest) -> Hashable:
    """Names one agent of a known program. None if its calls cannot be told from others'."""
    program, session, agent_id = request.sender
    if program and (session or request.scope[1]):
        return request.scope, program.name, session, agent_id
    return None


def is_another_agent(request: ModelRequest, previous: LinkedTurn) -> bool:
    """Whether a sub-agent was given a copy of its parent's history."""
    record = request.entry.record
    if record.agent and record.parent_id and not previous.conversation.is_sub_agent:
        return record.parent_id != previous.record.parent_id
    agent_id = request.sender.agent_id
    return bool(agent_id) and agent_id != previous.conversation.sender.agent_id


def _new_conversation(request: ModelRequest, task: str = "") -> LinkedConversation:
    record = request.entry.record
    # The gateway shows the linker its latest records again when it starts.
    was_placed = record.inferred and record.parent_id != record.observed_parent_id
    return LinkedConversation(
        record.conversation_id or record.id,
        record.trace_id,
        request.sender,
        request.setup,
        parent_id=record.parent_id if was_placed else None,
        agent=record.agent,
        is_sub_agent=bool(request.sender.agent_id or (record.agent and record.parent_id)),
        task=task[:_KEPT_TASK_CHARS],
    )


def _beside(request: ModelRequest, other: LinkedConversation | None) -> LinkedConversation:
    """A side call's conversation, which stands next to the one that it is about."""
    conversation = _new_conversation(request)
    if other:
        conversation.trace_id = other.trace_id
        conversation.parent_id = other.parent_id
        conversation.agent = other.agent
    return conversation


def _with_words(conversation: LinkedConversation, words: str) -> Place:
    """The place of a call that may bring new words. Only the main agent hears from the user."""
    if not words:
        return Place(conversation)
    conversation.task = words[:_KEPT_TASK_CHARS]
    return Place(conversation, None if conversation.is_sub_agent else "user-turn")


def _has_shrunk(request: ModelRequest, previous: LinkedTurn) -> bool:
    """Whether much of the history is gone. A window that slides keeps its length."""
    if request.tail.answer is None:  # The provider keeps the history.
        return False
    dropped = previous.length - request.length
    return dropped >= _MIN_MESSAGES_DROPPED and 4 * dropped >= previous.length


def _is_handoff(request: ModelRequest, previous: LinkedTurn) -> bool:
    """Whether another agent answers after a tool call. A tool's name alone does not prove that."""
    if not previous.calls or request.setup == previous.setup or request.sender.program:
        return False
    if any(HANDOFF_TOOL.match(call.name) for call in previous.calls):
        return True
    if any(_NAMES_IN_RESULTS.find(result) for result in previous.results):
        return True
    return all(new != old for new, old in zip(request.setup, previous.setup, strict=True))


def _handing_off(request: ModelRequest, asking: Sequence[LinkedTurn]) -> LinkedTurn | None:
    """The turn that handed over to this request, where a hand-off rewrites the history."""
    for turn in reversed(asking):
        if (
            turn.answered_us is None
            and turn.hands_off
            and turn.scope == request.scope
            and turn.setup != request.setup
            and turn.was_waiting(request.started_us)
            and request.holds(sample_of(turn.conversation.task))
        ):
            turn.answered_us = request.started_us
            return turn
    return None


def _next_agent(request: ModelRequest, previous: LinkedTurn) -> str | None:
    """The name of the agent that a turn handed over to."""
    if request.entry.record.agent:
        return request.entry.record.agent
    names = [_NAMES_IN_RESULTS.find(result) for result in previous.results]
    for call in previous.calls:
        if found := HANDOFF_TOOL.match(call.name):
            given = (call.parsed_arguments() or {}).get("agent_name")
            names.append(given if isinstance(given, str) else found[1])
    name = next(filter(None, names), None)
    return one_line(name, 64) if name else None
