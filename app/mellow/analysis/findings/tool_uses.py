"""Follows each tool call from the model that asked for it to the model that got its result."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from mellow.analysis.findings.facts import Facts, RequestFacts
from mellow.base.jsontext import dumps
from mellow.base.records import Record
from mellow.base.text import as_text
from mellow.capture.linking.history import chat_dialect, gist, is_same_but_for_masks, results_for
from mellow.capture.linking.tool_steps import tool_step_id, tool_steps
from mellow.dialects.conversation import Message, ToolCall

_MOST_COMPARED = 48
_WRITTEN_CALL = re.compile(
    r'\{\s*"name"\s*:\s*"([\w.-]+)"\s*,\s*"(?:arguments|parameters)"\s*:|<function=([\w.-]+)>'
)


@dataclass(slots=True, eq=False)
class ModelTurn:
    """A model call."""

    record: Record
    facts: Facts
    previous: "ModelTurn | None" = None
    following: "ModelTurn | None" = None
    """The first call that took up this one's answer."""
    uses: "list[ToolUse]" = field(default_factory=list)

    @property
    def said(self) -> Message:
        return self.facts.reply.message if self.facts.reply else Message("assistant", ())

    @property
    def written_call(self) -> str | None:
        """The name of a tool whose call stands in the answer's text, where nothing runs it."""
        found = None if self.uses else _WRITTEN_CALL.search(self.said.text)
        return found and (found[1] or found[2])


@dataclass(slots=True, eq=False)
class ToolUse:
    asker: ModelTurn
    call: ToolCall
    step_id: str
    """The parent of the requests that were made for it."""
    step: Record | None = None
    told: str | None = None
    """The result, as the model got it."""
    is_answered: bool = False
    """With no `told`, the result held no text."""


def follow(records: Sequence[Record], facts: Mapping[str, Facts]) -> list[ModelTurn]:
    """The records come in order of their start."""
    turns = [ModelTurn(record, facts[record.id]) for record in records if chat_dialect(record)]
    by_id, givers = {record.id: record for record in records}, dict[Hashable, ModelTurn]()
    for turn in turns:
        if sent := turn.facts.sent:
            _link(turn, sent, givers)
        if turn.record.outcome == "ok":
            givers |= dict.fromkeys(_keys(turn.said), turn)
            ids = (tool_step_id(turn.record, n) for n in range(len(turn.said.tool_calls)))
            pairs = zip(turn.said.tool_calls, ids, strict=True)
            turn.uses = [ToolUse(turn, call, one, by_id.get(one)) for call, one in pairs]
    _attach_observed_steps(records, {turn.record.id: turn for turn in turns}, facts)
    return turns


def _link(turn: ModelTurn, sent: RequestFacts, givers: dict[Hashable, ModelTurn]) -> None:
    keys = [*_keys(sent.tail.answer), *(one.call_id for one in sent.tail.results if one.call_id)]
    earlier = next((givers[key] for key in keys if key in givers), None)
    if not earlier and (resent := sent.tail.answer):
        waiting = islice(reversed(givers.values()), _MOST_COMPARED)
        earlier = next((one for one in waiting if is_same_but_for_masks(one.said, resent)), None)
    turn.previous = earlier
    if earlier and earlier.following is None:
        earlier.following = turn
        _note_results(earlier, turn.record, sent)


def _keys(answer: Message | None) -> Iterator[Hashable]:
    """From the best evidence to the least. Some servers name every call `call_0`."""
    if answer and (answer.text or answer.tool_calls):
        said, ids = gist(answer.text, answer.tool_calls), [c.id for c in answer.tool_calls if c.id]
        yield from ((said, *ids), *ids, said)


def _note_results(asker: ModelTurn, record: Record, sent: RequestFacts) -> None:
    calls, dialect = [use.call for use in asker.uses], chat_dialect(record)
    resent = sent.tail.answer.tool_calls if sent.tail.answer else []
    if gist("", resent) == gist("", calls):
        calls = resent  # Some clients give the calls ids of their own.
    results = results_for(calls, dialect, sent.tail) if dialect else []
    steps = tool_steps(asker.record, calls, results, record.started_us)
    for use, call, (_, content) in zip(asker.uses, calls, steps, strict=True):
        use.told = as_text(content.response.body) if content.response else None
        use.is_answered = use.told is not None or _is_named_twice(call, sent)


def _is_named_twice(call: ToolCall, sent: RequestFacts) -> bool:
    """By the call and by its result, which may be just an image."""
    quoted, needed = dumps(call.id).encode(), 2 if sent.tail.answer else 1
    return bool(call.id) and sum([piece.data.count(quoted) for piece in sent.newest]) >= needed


def _attach_observed_steps(
    records: Sequence[Record], turns: Mapping[str, ModelTurn], facts: Mapping[str, Facts]
) -> None:
    """Each goes to the latest call with its arguments, or else to the latest answer's first."""
    alike, named = defaultdict[int, list[ToolUse]](list), dict[str, list[ToolUse]]()
    for record in records:
        if turn := turns.get(record.id):
            named |= {use.call.name: [] for use in turn.uses}
            for use in reversed(turn.uses):
                alike[gist("", [use.call])].append(use)
                named[use.call.name].append(use)
        elif record.kind == "tool" and record.tool and not record.inferred:
            ran = gist("", [ToolCall(None, record.tool, facts[record.id].given)])
            if free := _last_free(alike[ran]) or _last_free(named.get(record.tool, [])):
                free.step, free.step_id = record, record.id


def _last_free(uses: list[ToolUse]) -> ToolUse | None:
    while uses:
        if (use := uses.pop()).step is None or use.step.inferred:
            return use
    return None
