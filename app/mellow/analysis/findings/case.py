"""`Case`: one trace, read and indexed for the rules of `mellow why`."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from mellow.analysis.findings.effects import Effect, effect_of, read_only_hints
from mellow.analysis.findings.facts import Facts, FactsCache, read_facts
from mellow.analysis.findings.request_limits import RequestLimits, read_limits
from mellow.analysis.findings.tool_uses import ModelTurn, ToolUse, link_turns
from mellow.base.records import SIDE_ROLES, Record
from mellow.capture.linking import (
    end_of,
    with_mcp_calls_placed,
    with_reports_merged,
    with_sub_agents_placed,
)
from mellow.dialects.conversation import ToolCall
from mellow.dialects.registry import hit_token_limit
from mellow.store.read.reader import LogReader

_MAX_REQUESTS_READ = 24
_NOT_THE_MAIN_AGENT = ("tool", "validation", "channel")


@dataclass(frozen=True, slots=True, eq=False)
class ToolStep:
    """One run of a tool, whether a model asked for it by a tool call or in its text."""

    record: Record
    call: ToolCall
    result: str | None
    has_worked: bool
    """It did not fail, and its result holds no error."""
    effect: Effect
    turn: ModelTurn | None
    """The model call that asked for it, if that was recorded."""
    conversation: Hashable
    """A key that all steps of one agent share, and that differs between agents."""

    @property
    def has_written(self) -> bool:
        """Whether it changed something."""
        return self.effect == "write" and self.has_worked


class Case:
    """The records of a trace, their facts, and the turns and tool uses among them."""

    def __init__(
        self, records: Sequence[Record], cache: FactsCache, hints: Mapping[str, bool]
    ) -> None:
        self.records = records
        """The trace's records, in order of their start."""
        self.turns = link_turns(records, cache.facts)
        self.successful_turns = [turn for turn in self.turns if turn.record.outcome == "ok"]
        self.uses = [use for turn in self.turns for use in turn.uses]
        self.explained: set[str] = set()
        """The records that a finding accounts for already. Later rules leave them alone."""
        self._cache = cache
        self._hints = hints
        self._by_id = {record.id: record for record in records}
        self._use_by_step = {use.step_id: use for use in self.uses}
        self._children: defaultdict[str | None, list[Record]] = defaultdict(list)
        for record in records:
            self._children[record.parent_id].append(record)
        runs = [record for record in self._children[None] if _is_whole_run(record)]
        self.run = runs[-1] if runs else None
        """The record of the run as a whole. Without it, more steps may yet come."""
        self.main_turns = [turn for turn in self.turns if self._is_main_agent_call(turn.record)]
        """The main agent's turns: not those of sub-agents or judges, or a program's own calls."""
        self._conversations: dict[str, Hashable] = {}
        for turn in self.turns:
            self._conversations[turn.record.id] = self._conversation_of(turn)
        self.steps = list(self._tool_steps())
        self._step_by_id = {step.record.id: step for step in self.steps}
        self._steps_by_turn: defaultdict[ModelTurn | None, list[ToolStep]] = defaultdict(list)
        for step in self.steps:
            self._steps_by_turn[step.turn].append(step)

    def facts(self, record: Record) -> Facts:
        return self._cache.facts[record.id]

    def limits(self, turn: ModelTurn) -> RequestLimits | None:
        """What the turn's request allowed. It is read only for a few turns."""
        return self._cache.limits.get(turn.record.id)

    def children(self, record_id: str) -> Sequence[Record]:
        return self._children.get(record_id, ())

    def parent(self, record: Record) -> Record | None:
        return self._by_id.get(record.parent_id or "")

    def use_of(self, record: Record) -> ToolUse | None:
        """The tool call that this record is, or was made for."""
        return self._use_by_step.get(record.id) or self._use_by_step.get(record.parent_id or "")

    def step_of(self, record: Record) -> ToolStep | None:
        """The run of a tool that this record is, or was made for."""
        return self._step_by_id.get(record.id) or self._step_by_id.get(record.parent_id or "")

    def steps_of(self, turn: ModelTurn) -> Sequence[ToolStep]:
        return self._steps_by_turn.get(turn, ())

    def steps_after(self, step: ToolStep) -> list[ToolStep]:
        """What the same agent did once it had this step's result."""
        return [
            later
            for later in self.steps[self.steps.index(step) + 1 :]
            if later.conversation == step.conversation
            if later.turn is None or later.turn is not step.turn
        ]

    def starter_of(self, record: Record) -> ToolStep | None:
        """The tool call that started the sub-agent whose record this is."""
        tools = (one for one in self.ancestors(record) if one.kind == "tool")
        return next((self._step_by_id[tool.id] for tool in tools), None)

    def conversation(self, turn: ModelTurn) -> Hashable:
        """A key that all turns of one agent share."""
        return self._conversations[turn.record.id]

    def effect(self, use: ToolUse) -> Effect:
        return effect_of(use.call, self.children(use.step_id), self._hints)

    def is_text_answer(self, turn: ModelTurn) -> bool:
        """Whether the model answered without calling a tool."""
        return turn.record.outcome == "ok" and not turn.uses and not self.steps_of(turn)

    @cached_property
    def replies(self) -> list[ModelTurn]:
        """The main agent's answers in words that the conversation went on from."""
        return [turn for turn in self.main_turns if turn.next_turn and self.is_text_answer(turn)]

    def has_user_spoken_after(self, turn: ModelTurn) -> bool:
        """Whether the user replied to an answer that came after this turn."""
        return bool(self.replies) and self.replies[-1].record.started_us > turn.record.started_us

    def unexplained(self, *kinds: str) -> Iterator[Record]:
        """The records of these kinds that no finding accounts for yet."""
        return (r for r in self.records if r.kind in kinds and r.id not in self.explained)

    def has_ended_after(self, record: Record) -> bool:
        """Whether the run ended, without being cancelled, after this record started."""
        run = self.run
        return bool(run and run.outcome != "cancelled" and end_of(run) >= record.started_us)

    def ancestors(self, record: Record) -> Iterator[Record]:
        """The steps above a record, nearest first."""
        seen = {record.id}
        parent = self.parent(record)
        while parent and parent.id not in seen:
            yield parent
            seen.add(parent.id)
            parent = self.parent(parent)

    def _is_main_agent_call(self, call: Record) -> bool:
        if call.role in (*SIDE_ROLES, "compaction") or call.source == "pingmate":
            return False
        return not any(one.kind in _NOT_THE_MAIN_AGENT for one in self.ancestors(call))

    def _conversation_of(self, turn: ModelTurn) -> Hashable:
        if turn.record.conversation_id:
            return turn.record.conversation_id
        if turn.previous:
            return self._conversations[turn.previous.record.id]
        if turn.facts.request:
            return turn.record.id
        return self._agent_key(turn.record)

    def _agent_key(self, record: Record) -> Hashable:
        """A key for a record's agent where there are no messages: its name and the tool above."""
        tools = (one.id for one in self.ancestors(record) if one.kind == "tool")
        return record.agent, next(tools, None)

    def _tool_steps(self) -> Iterator[ToolStep]:
        turns = {turn.record.id: turn for turn in self.turns}
        latest_turns: dict[Hashable, ModelTurn] = {}
        for record in self.records:
            if record.id in turns:
                latest_turns[self._agent_key(record)] = turns[record.id]
            if record.kind != "tool":
                continue
            facts = self.facts(record)
            call = ToolCall(None, record.tool or "", facts.input)
            use = self._use_by_step.get(record.id)
            turn = use.turn if use else turns.get(record.parent_id or "")
            agent = self._agent_key(record)
            turn = turn or latest_turns.get(agent)
            has_error = any(error.severity == "error" for error in facts.hidden_errors)
            yield ToolStep(
                record,
                call,
                facts.result,
                has_worked=record.outcome == "ok" and not has_error,
                effect=effect_of(call, self.children(record.id), self._hints),
                turn=turn,
                conversation=self.conversation(turn) if turn else agent,
            )


async def open_case(log: LogReader, records: Iterable[Record]) -> Case:
    """Reads a case from the log. There must be at least one record, and all must be in the log."""
    merged = with_reports_merged(list(records))
    placed = with_sub_agents_placed(with_mcp_calls_placed(merged))
    ordered = sorted(placed, key=attrgetter("started_us", "seq"))
    # Of a call that was changed at a breakpoint, only the version that the program saw counts.
    ordered = [record for record in ordered if record.source != "breakpoint"] or ordered
    cache = await read_facts(log, ordered)
    hints: Mapping[str, bool] = {}
    if any(record.role == "tool-list" for record in ordered):
        hints = await read_only_hints(log, ordered[0].trace_id)
    case = await asyncio.to_thread(Case, ordered, cache, hints)
    for record in _calls_needing_limits(case):
        if record.id not in cache.limits:
            cache.limits[record.id] = await read_limits(log, record)
    return case


def _is_whole_run(record: Record) -> bool:
    return record.kind == "run" or (record.kind == "span" and record.source == "otlp")


def _calls_needing_limits(case: Case) -> list[Record]:
    """The calls whose requests a rule may ask about.

    Those are the first call that was cut off, the first that wrote a tool call as text, the first
    for each tool that did not always work, and the last call of a run that used no tool.
    """
    firsts: dict[tuple[str, bool] | str, Record] = {}
    worked = {step.record.id for step in case.steps if step.has_worked}
    doubtful = {
        use.call.name for use in case.uses if not use.is_answered or use.step_id not in worked
    }
    if case.main_turns and not case.steps:
        firsts["no tool used"] = case.main_turns[-1].record
    for turn in case.turns:
        for use in turn.uses:
            if use.call.name in doubtful:
                firsts.setdefault((use.call.name, use.is_answered), turn.record)
        if hit_token_limit(turn.record):
            firsts.setdefault("cut off", turn.record)
        if turn.call_in_text:
            firsts.setdefault("written call", turn.record)
    return list(firsts.values())[-_MAX_REQUESTS_READ:]
