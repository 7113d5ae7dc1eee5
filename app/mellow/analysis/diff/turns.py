"""What a model call changed since the turn before."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from mellow.analysis.diff.alignment import Effort
from mellow.analysis.diff.cache_prefix import PrefixBreak, find_break, named_break, without_markers
from mellow.analysis.diff.changes import Change
from mellow.analysis.diff.lineage import ComparedTurn, Evidence
from mellow.analysis.diff.prompts import Prompt, prompt_changes
from mellow.analysis.diff.records import caveats_of
from mellow.base.jsontext import Json, dumps
from mellow.base.records import Entry, Record
from mellow.capture.linking.history import CONTINUES
from mellow.dialects.conversation import other_fields
from mellow.store.filters.keys import KEYS_BY_NAME
from mellow.store.filters.tree import AllOf, Filter, Matches, Words
from mellow.store.read.reader import LogReader

_MODEL_CALLS = Matches(KEYS_BY_NAME["kind"], "model")
_CANDIDATES_A_SEARCH = 30
_WORDS_SOUGHT = 12
_RIVALS = 12


@dataclass(frozen=True, slots=True)
class TurnChange:
    before: Record
    after: Record
    changes: Sequence[Change] = ()
    prefix_break: PrefixBreak | None = None
    caveats: Sequence[str] = ()
    """Why the requests could not be compared, if they could not."""

    def as_json(self) -> Json:
        return {
            "before": self.before.as_json(),
            "after": self.after.as_json(),
            "caveats": list(self.caveats),
            "prefix_kept": None if self.caveats else self.prefix_break is None,
            "prefix_break": self.prefix_break and self.prefix_break.as_json(),
            "request": [change.as_json() for change in self.changes],
        }


def compare_turns(before: Entry, after: Entry) -> TurnChange:
    old, new = Prompt.of(before), Prompt.of(after)
    if not old or not new:
        caveats = [*caveats_of(before, "earlier"), *caveats_of(after, "later")]
        unread = "These are not two conversations that Mellow can read."
        return TurnChange(before.record, after.record, caveats=caveats or [unread])
    old, new = without_markers(old), without_markers(new)
    if new.document.get(CONTINUES):
        # The provider holds the history, so every message here is an added one.
        old = replace(old, document=other_fields(old.document, (old.messages_key, CONTINUES)))
        new = replace(new, document=other_fields(new.document, (CONTINUES,)))
    broken: PrefixBreak | None
    if before.record.host != after.record.host:
        broken = named_break("server", before.record.host, after.record.host)
    elif old.dialect is not new.dialect:
        broken = named_break("API", old.dialect.name, new.dialect.name)
    else:
        broken = find_break(old, new)
    return TurnChange(before.record, after.record, list(prompt_changes(old, new, Effort())), broken)


async def previous_turn(log: LogReader, entry: Entry) -> Entry | None:
    """The latest earlier call that this one continues, judged by what was said in both."""
    turn = await asyncio.to_thread(ComparedTurn.of, entry)
    if turn is None:
        return None
    if turn.continues:
        return await _giver_of(log, turn.continues, entry.record)
    return await _best_linked(log, turn) if turn.history else None


async def _giver_of(log: LogReader, response_id: str, later: Record) -> Entry | None:
    mention = Matches(KEYS_BY_NAME["body"], response_id)
    condition = AllOf((_MODEL_CALLS, Matches(KEYS_BY_NAME["url"], "/responses"), mention))
    quoted = dumps(response_id).encode()
    while found := await log.page(condition, limit=1, beyond=later):
        later, content = entry = await log.entry(found[0])
        # Another branch from the same response names it too, in its request.
        is_branch = content.request and quoted in content.request.body
        if content.response and quoted in content.response.body and not is_branch:
            return entry
    return None


async def _best_linked(log: LogReader, turn: ComparedTurn) -> Entry | None:
    last_answer = max(turn.answers, default=0)
    best: tuple[Evidence, Entry] | None = None
    rivals = 0
    async with aclosing(_candidates(log, turn)) as candidates:
        async for record in candidates:
            earlier = await log.entry(record)
            link = await asyncio.to_thread(_link, turn, earlier)
            if link and (best is None or link > best[0]):
                best = link, earlier
            # Reading a long conversation is slow, so stop once little could beat the best.
            if best and best[0].reach >= last_answer:
                rivals += 1
                if _is_certain(best[0]) or rivals > _RIVALS:
                    break
    return best[1] if best else None


def _link(turn: ComparedTurn, entry: Entry) -> Evidence | None:
    earlier = ComparedTurn.of(entry)
    return turn.link_to(earlier) if earlier else None


def _is_certain(link: Evidence) -> bool:
    is_ours = (link.has_same_instructions and link.has_same_model) or link.in_same_trace
    repeats_all = link.repeats_answer and link.repeats_history
    return link.is_original and (link.repeats_call_id or (repeats_all and is_ours))


async def _candidates(log: LogReader, turn: ComparedTurn) -> AsyncGenerator[Record, None]:
    seen = set()
    for search in _searches(turn):
        condition = AllOf((_MODEL_CALLS, *search))
        found = await log.page(condition, limit=_CANDIDATES_A_SEARCH, beyond=turn.record)
        for record in reversed(found):
            if record.id not in seen and not record.withheld:
                seen.add(record.id)
                yield record


def _searches(turn: ComparedTurn) -> Iterator[Sequence[Filter]]:
    """From the likeliest place to the least. Words find a turn behind any amount of traffic."""
    at = max(turn.answers, default=-1)
    exchange = turn.history[max(at - 1, 0) : at + 1]
    phrases = [" ".join(said.opening_words(_WORDS_SOUGHT)) for said in exchange]
    words = [Words(phrase) for phrase in phrases if phrase]
    if trace := turn.record.trace_id:
        in_trace = Matches(KEYS_BY_NAME["trace"], trace)
        yield in_trace, *words
        yield (in_trace,)
    yield words
    if len(words) > 1:
        yield from ((phrase,) for phrase in reversed(words))
    if words:
        yield ()
