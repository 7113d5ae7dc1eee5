"""Works out which tool call started a conversation.

From the best evidence to the least:

1. The call's result holds the id that the sub-agent's headers give.
2. The conversation's task holds one of the call's arguments.
3. The call's result holds the conversation's answer.
4. Nothing else was waiting while the conversation began and ended.

The last two are known only once the conversation is in the log. The tool call's record then names
it, and `with_sub_agents_placed` moves it when the trace is read.
"""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mellow.base.records import Record, header
from mellow.base.text import as_text, one_line
from mellow.base.units import MINUTE, SECOND
from mellow.capture.linking.argument_values import holds_word
from mellow.capture.linking.model_request import ModelRequest, Scope, Setup
from mellow.capture.linking.tool_steps import end_of, tool_step_id
from mellow.capture.linking.turns import LinkedConversation, LinkedTurn
from mellow.capture.programs import Patterns
from mellow.dialects.conversation import ToolCall

_NAMES_IN_TASKS = Patterns(lambda program: program.agent_names)
_NAME_ARGUMENTS = (
    "subagent_type", "agent_type", "agent_name", "subagent", "agent", "coworker", "task_name",
)  # fmt: skip

_MIN_PROMPT_CHARS = 20
_MIN_ANSWER_CHARS = 8
_COMPARED_CHARS = 200
_MAX_TASK_CHARS = 2**15
_MAX_UNPLACED = 32
_MAX_SETUPS = 1000
_MAX_TOOL_DURATION = 10 * MINUTE
_MAX_BACKGROUND_DELAY = 30 * SECOND
_MAX_DELAY_AMONG_STRANGERS = 5 * SECOND
_STALE_AFTER = MINUTE


@dataclass(slots=True)
class Opening:
    """The first call of a conversation, which a tool may have started."""

    conversation: LinkedConversation
    scope: Scope
    started_us: int
    parent_id: str | None
    """The parent that was observed."""
    user_agent: str
    task: str
    instructions: str
    """Their start, in lower case."""
    name: str | None
    """The name that its task gives it."""
    only_waiting: str | None = None
    """The id of the model call that awaited results when it began, if just one did."""

    @classmethod
    def of(cls, request: ModelRequest, conversation: LinkedConversation, task: str) -> "Opening":
        record = request.entry.record
        instructions = b" ".join([piece.data[:500] for piece in request.instructions[:4]])
        return cls(
            conversation,
            request.scope,
            request.started_us,
            _observed_parent(record),
            header(request.headers, "user-agent"),
            task[:_MAX_TASK_CHARS],
            as_text(instructions).lower(),
            _NAMES_IN_TASKS.find(task[:_COMPARED_CHARS]),
        )

    @property
    def is_declared(self) -> bool:
        """Whether the request itself says that it is a sub-agent's."""
        return bool(self.conversation.sender.agent_id or self.name)


class _Fit(NamedTuple):
    """How well a tool call fits a conversation. The fields are compared in their order."""

    result_names_it: bool
    holds_prompt: bool
    quoted_chars: int
    instructions_name_it: bool
    is_unclaimed: bool
    is_waiting: bool


class SubAgents:
    """Puts conversations under the tool calls that started them."""

    def __init__(self) -> None:
        self._unplaced: deque[Opening] = deque(maxlen=_MAX_UNPLACED)
        self._top_level: set[tuple[Scope, Setup]] = set()
        """The agents that have begun a conversation while no tool was running."""

    def place(self, opening: Opening, turns: Iterable[LinkedTurn]) -> bool:
        """Puts the conversation under the call of these turns that started it, if one did."""
        moment = opening.started_us
        recent = [turn for turn in turns if _may_have_started(turn, opening)]
        if self._place_among(opening, recent):
            return True
        waiting = [turn for turn in recent if turn.was_waiting(moment)]
        if len(waiting) == 1:
            opening.only_waiting = waiting[0].record.id
        return False

    def add_unplaced(self, opening: Opening) -> None:
        """Keeps a conversation for which no tool call was found, as one may yet turn up."""
        # A record's trace cannot change, so only a conversation within one can still be moved.
        if opening.scope[1] or opening.conversation.sender.session:
            self._unplaced.append(opening)

    def add_top_level(self, scope: Scope, setup: Setup) -> None:
        if len(self._top_level) >= _MAX_SETUPS:
            self._top_level.clear()
        self._top_level.add((scope, setup))

    def place_early_starters(self, turn: LinkedTurn) -> None:
        """Some programs start a tool while the answer that asks for it is still streaming."""
        for opening in self._unplaced_since(turn):
            self._place_among(opening, [turn])

    def place_by_results(self, turn: LinkedTurn) -> None:
        """Rules 1, 3 and 4, once the turn's results have come."""
        openings = self._unplaced_since(turn)
        for opening in openings:
            if self._place_among(opening, [turn]):
                continue
            answer = opening.conversation.answer
            if len(answer) < _MIN_ANSWER_CHARS or self._is_peer(opening, turn):
                continue
            for index, result in enumerate(turn.results):
                if index not in turn.started and answer in result:
                    _put_under(opening, turn, index)
                    break
        if len(turn.calls) > 1 or turn.started:
            return
        for opening in openings:
            conversation = opening.conversation
            if (
                opening.only_waiting == turn.record.id
                and conversation.answer
                and conversation.ended_us <= (turn.answered_us or 0)
                and not conversation.sender.program
                and not self._is_peer(opening, turn)
            ):
                _put_under(opening, turn, 0)
                return

    def _unplaced_since(self, turn: LinkedTurn) -> list[Opening]:
        return [
            opening
            for opening in self._unplaced
            if opening.started_us > turn.record.started_us
            and opening.conversation.parent_id is None
            and opening.conversation is not turn.conversation
            and opening.conversation.trace_id == turn.record.trace_id
            and _may_have_started(turn, opening)
        ]

    def _place_among(self, opening: Opening, turns: Sequence[LinkedTurn]) -> bool:
        fits = [
            (fit, turn, index)
            for turn in turns
            for index in turn.working_calls
            if (fit := self._fit(opening, turn, index))
        ]
        if not fits:
            return False
        best = max(fit for fit, _, _ in fits)
        tied = [(turn, index) for fit, turn, index in fits if fit == best]
        latest = max(end_of(turn.record) for turn, _ in tied)
        tied = [(turn, at) for turn, at in tied if latest - end_of(turn.record) < _STALE_AFTER]
        # Calls with the same prompt are alike, unless they are in different conversations.
        is_alike = best.holds_prompt and len({turn.record.trace_id for turn, _ in tied}) == 1
        if len(tied) > 1 and not is_alike:
            return False
        _put_under(opening, *tied[0])
        return True

    def _fit(self, opening: Opening, turn: LinkedTurn, index: int) -> _Fit | None:
        """None if there is too little evidence that this call started the conversation."""
        task = opening.task
        quoted = [part for value in turn.prompts[index] if (part := _quoted_part(value, task))]
        if not quoted and not opening.is_declared:
            return None
        longest = max(quoted, key=len, default="")
        agent_id = opening.conversation.sender.agent_id
        call = turn.calls[index]
        fit = _Fit(
            result_names_it=bool(agent_id and turn.results and agent_id in turn.results[index]),
            holds_prompt=len(longest) >= _MIN_PROMPT_CHARS or (longest == task != ""),
            quoted_chars=sum(map(len, quoted)),
            instructions_name_it=(_given_name(call) or call.name).lower() in opening.instructions,
            is_unclaimed=index not in turn.started,
            is_waiting=turn.was_waiting(opening.started_us),
        )
        if opening.is_declared:
            is_only_by_timing = fit.is_waiting and fit.is_unclaimed and task != ""
            is_enough = fit.result_names_it or fit.holds_prompt or is_only_by_timing
            return fit if is_enough else None
        # A model often passes on the user's words, and another user may say the same.
        is_models_own = longest[:_COMPARED_CHARS] not in turn.conversation.task
        is_peer = self._is_peer(opening, turn)
        if not fit.is_waiting:
            # A judge or a summary quotes a finished call too, but says more than that.
            is_whole_task = fit.holds_prompt and 2 * len(longest) > len(task)
            is_enough = is_whole_task and fit.is_unclaimed and is_models_own and not is_peer
        elif fit.holds_prompt:
            is_enough = is_models_own or not is_peer
        else:
            is_enough = not is_peer and _follows_closely(opening, turn)
        return fit if is_enough else None

    def _is_peer(self, opening: Opening, turn: LinkedTurn) -> bool:
        """Whether the conversation is with the turn's own agent, or with another top-level one."""
        own = opening.conversation.setup
        if own == turn.setup or (opening.scope, own) in self._top_level:
            return True
        return bool(own.instructions) and own.instructions == turn.setup.instructions


def _observed_parent(record: Record) -> str | None:
    return record.observed_parent_id if record.inferred else record.parent_id


def _may_have_started(turn: LinkedTurn, opening: Opening) -> bool:
    """Whether the turn's calls were made in the same place, and not long before."""
    moment = opening.started_us
    if turn.answered_us is None:
        until = end_of(turn.record) + _MAX_TOOL_DURATION
    elif opening.conversation.sender.agent_id:
        until = turn.answered_us + _MAX_TOOL_DURATION
    else:
        until = turn.answered_us + _MAX_BACKGROUND_DELAY
    if not turn.record.started_us < moment < until or turn.scope != opening.scope:
        return False
    session = opening.conversation.sender.session
    theirs = turn.conversation.sender
    if session and theirs.session and session not in (theirs.session, theirs.agent_id):
        return False
    return opening.parent_id == _observed_parent(turn.record)


def _follows_closely(opening: Opening, turn: LinkedTurn) -> bool:
    """Whether a short value will do as evidence. Outside a run, any program may have sent it."""
    if opening.conversation.sender.session or not turn.had_ended(opening.started_us):
        return False
    if opening.scope[1]:
        return True
    delay = opening.started_us - end_of(turn.record)
    return delay < _MAX_DELAY_AMONG_STRANGERS and opening.user_agent == turn.user_agent


def _quoted_part(value: str, task: str) -> str:
    """As much of an argument as the task holds, or the task if the argument holds that."""
    if len(value) < _MIN_PROMPT_CHARS:
        return value if holds_word(task, value) else ""
    if value in task:
        return value
    if len(task) >= _MIN_PROMPT_CHARS and task in value:
        return task
    # The rest may differ in a mask.
    start = value[:_COMPARED_CHARS]
    return start if len(value) > _COMPARED_CHARS and start in task else ""


def _given_name(call: ToolCall) -> str | None:
    arguments = call.parsed_arguments() or {}
    for key in _NAME_ARGUMENTS:
        name = arguments.get(key)
        if isinstance(name, str) and re.fullmatch(r"\w[\w .:/@-]{0,63}", name):
            return name
    return None


def _put_under(opening: Opening, turn: LinkedTurn, index: int) -> None:
    conversation = opening.conversation
    call = turn.calls[index]
    name = conversation.agent or opening.name or _given_name(call)
    sender = conversation.sender
    if not name and sender.program and sender.agent_id != turn.conversation.sender.agent_id:
        name = sender.program.default_agent
    conversation.agent = one_line(name or call.name, 64)
    conversation.is_sub_agent = True
    conversation.trace_id = turn.record.trace_id
    conversation.parent_id = tool_step_id(turn.record, index)
    turn.started.setdefault(index, conversation.id)


def with_sub_agents_placed(records: Sequence[Record]) -> list[Record]:
    """The records, with every call of a sub-agent under its tool call.

    The first ones may have been recorded before that was known.
    """
    places: dict[str, tuple[str, str | None]] = {}
    for record in records:
        if not record.conversation_id:
            continue
        if record.kind == "tool":
            places.setdefault(record.conversation_id, (record.id, record.tool))
        elif record.inferred and record.parent_id not in (None, record.observed_parent_id):
            places[record.conversation_id] = record.parent_id or "", record.agent
    # A call that the program itself placed in a span stays there.
    spans = {one.id for one in records if one.kind in ("span", "sampling", "validation")}
    moved = {}
    for record in records:
        is_movable = record.kind == "model" and record.parent_id not in spans
        if is_movable and record.conversation_id in places:
            parent_id, agent = places[record.conversation_id or ""]
            if record.parent_id == _observed_parent(record) != parent_id:
                moved[record.id] = record._replace(
                    parent_id=parent_id,
                    observed_parent_id=record.parent_id,
                    inferred=record.inferred or "parent",
                    agent=record.agent or agent,
                    role=None if record.role == "user-turn" else record.role,
                )
    placed = []
    for record in records:
        if record.inferred == "record" and record.parent_id in moved:
            record = record._replace(agent=moved[record.parent_id or ""].agent)
        placed.append(moved.get(record.id, record))
    return placed
