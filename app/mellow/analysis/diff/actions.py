"""Finds the first thing that two runs did differently: a tool call, its arguments or the answer.

What a model said on the way does not count, nor does the order of calls that it made at once.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from mellow.analysis.traces import Action, RunActions
from mellow.base.jsontext import Json
from mellow.base.records import Record
from mellow.capture.programs import SUBMIT_TOOLS

DifferenceKind = Literal["tool", "arguments", "removed", "added", "answer"]

_WORDS: dict[DifferenceKind, str] = {
    "tool": "another tool is called",
    "arguments": "a tool gets other arguments",
    "removed": "a tool call is left out",
    "added": "a tool call is added",
    "answer": "the final answer",
}
_AGENT_ID = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{16,}")


class ActionDifference(NamedTuple):
    """The first action that differs. A side's record and text are None if it has no such action."""

    kind: DifferenceKind
    before: Record | None
    after: Record | None
    """The tool call's step, or for the answer, the last model call."""
    before_text: str | None
    after_text: str | None
    """The call, as in `refund(order="7")`, or the answer."""
    agent: str | None = None
    """The sub-agent that acted, if it was one and has a name."""
    asked_by: Sequence[str] = ()
    """The ids of the model calls that asked for the tool calls."""

    @property
    def description(self) -> str:
        """Such as `a tool gets other arguments`."""
        if self.agent:
            return f"{_WORDS[self.kind]}, in {self.agent}"
        return _WORDS[self.kind]

    def as_json(self) -> Json:
        document: Json = {"kind": self.kind, "agent": self.agent, "before": None, "after": None}
        sides = [("before", self.before, self.before_text), ("after", self.after, self.after_text)]
        for side, record, text in sides:
            if record:
                document[side] = {"id": record.id, "seq": record.seq, "text": text}
        return document


def first_differing_action(before: RunActions, after: RunActions) -> ActionDifference | None:
    """None if both runs made the same tool calls and gave the same answer, as far as is known."""
    for difference in _differences(_Run(before), _Run(after), None, None):
        return difference
    last_calls = [before.last_call, after.last_call]
    is_known = not any(call and call.withheld for call in last_calls)
    if is_known and before.answer.strip() != after.answer.strip():
        return ActionDifference(
            "answer", before.last_call, after.last_call, before.answer or None, after.answer or None
        )
    return None


class _Run:
    """A run's tool calls, by the agent that made them."""

    def __init__(self, run: RunActions) -> None:
        self.calls_under: defaultdict[str | None, list[Action]] = defaultdict(list)
        """By the id of the tool call that started the agent. None is the main agent."""
        by_id = {action.record.id: action for action in run.actions}
        above: list[Action | None] = []
        starters: dict[str, Action] = {}
        self.askers: dict[str, str | None] = {}
        """By a tool call's id, that of the model call which asked for it."""
        latest_call: dict[str | None, str] = {}
        for step in run.timeline.steps:
            del above[step.depth :]
            starter = next(filter(None, reversed(above)), None)
            action = by_id.get(step.record.id)
            above.append(action)
            agent = starter.record.id if starter else None
            if step.record.kind == "model":
                latest_call[agent] = step.record.id
                if starter:
                    starters[starter.record.id] = starter
            # Handing in the answer is compared as the answer.
            if action and action.call.name not in SUBMIT_TOOLS:
                self.calls_under[agent].append(action)
                self.askers[action.record.id] = latest_call.get(agent)
        self._agent_ids = [
            word for one in starters.values() for word in _AGENT_ID.findall(one.result or "")
        ]

    def next_round(self, actions: Sequence[Action]) -> list[Action]:
        """The first call, with those that the model asked for together with it."""
        asker = self.askers[actions[0].record.id]
        if asker is None:
            return [actions[0]]
        return list(takewhile(lambda action: self.askers[action.record.id] == asker, actions))

    def arguments(self, action: Action) -> str:
        """A call's arguments in one spelling, with sub-agents numbered: their ids are random."""
        parsed = action.call.parsed_arguments()
        text = action.call.arguments if parsed is None else json.dumps(parsed, sort_keys=True)
        for number, agent_id in enumerate(self._agent_ids):
            text = text.replace(agent_id, f"<agent {number}>")
        return text


def _differences(
    before: _Run, after: _Run, old_starter: str | None, new_starter: str | None
) -> Iterator[ActionDifference]:
    """The first difference of one agent, and of each sub-agent that both runs started before it."""

    def is_same(old: Action, new: Action) -> bool:
        if old.call.name != new.call.name:
            return False
        is_unknown = old.record.withheld or new.record.withheld
        return bool(is_unknown) or before.arguments(old) == after.arguments(new)

    olds = list(before.calls_under[old_starter])
    news = list(after.calls_under[new_starter])
    while olds and news:
        pairs = ((old, new) for old in before.next_round(olds) for new in after.next_round(news))
        pair = next((pair for pair in pairs if is_same(*pair)), None)
        if not pair:
            break
        olds.remove(pair[0])
        news.remove(pair[1])
        yield from _differences(before, after, pair[0].record.id, pair[1].record.id)
    if not olds and not news:
        return
    # One run may only have a call more, after which the two agree again.
    is_added = not olds or any(is_same(olds[0], new) for new in news)
    is_removed = not news or (bool(olds) and any(is_same(old, news[0]) for old in olds))
    kind: DifferenceKind
    if is_added and not is_removed:
        kind = "added"
        olds = []
    elif is_removed and not is_added:
        kind = "removed"
        news = []
    else:
        namesakes = [new for new in after.next_round(news) if new.call.name == olds[0].call.name]
        kind = "arguments" if namesakes else "tool"
        news = namesakes or news
    askers = [before.askers[old.record.id] for old in olds[:1]]
    askers += [after.askers[new.record.id] for new in news[:1]]
    yield ActionDifference(
        kind,
        before=olds[0].record if olds else None,
        after=news[0].record if news else None,
        before_text=str(olds[0].call) if olds else None,
        after_text=str(news[0].call) if news else None,
        agent=(news or olds)[0].record.agent if old_starter else None,
        asked_by=tuple(filter(None, askers)),
    )
