"""Finds the turn before a model call, and compares the two requests."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from mellow.analysis.diff.alignment import Effort
from mellow.analysis.diff.cache_prefix import (
    PrefixBreak,
    find_break,
    has_lost_cache,
    named_break,
    unstamped,
    without_markers,
)
from mellow.analysis.diff.changes import Change
from mellow.analysis.diff.prompts import Prompt, prompt_changes
from mellow.analysis.diff.records import caveats_of
from mellow.analysis.history import call_with_response_id, kept_history
from mellow.base.jsontext import Json
from mellow.base.records import SIDE_ROLES, Entry, Record, Role
from mellow.capture.linking import (
    Continuation,
    Transcript,
    chat_dialect,
    find_continuation,
    previous_response_id,
    stored_conversation_id,
)
from mellow.dialects.conversation import other_fields
from mellow.dialects.dialect import Dialect
from mellow.dialects.reading import conversation_of, reply_of
from mellow.store.filters import KEYS_BY_NAME, AllOf, Filter, Matches, Words
from mellow.store.read.reader import LogReader

_MODEL_CALLS = Matches(KEYS_BY_NAME["kind"], "model")
_NEW_PROMPT_ROLES = ("handoff", "compaction", "compacted", *SIDE_ROLES)
_CANDIDATES_PER_SEARCH = 30
_SEARCHED_WORDS = 12
_MAX_READS_AFTER_MATCH = 12


@dataclass(frozen=True, slots=True)
class TurnChange:
    """What a model call's request changed since the turn before."""

    before: Record
    after: Record
    changes: Sequence[Change] = ()
    prefix_break: PrefixBreak | None = None
    caveats: Sequence[str] = ()
    """Why the requests could not be compared, if they could not."""
    new_prompt: Role | None = None
    """The later call's role, if that is why its prompt starts differently. That is no break."""

    def as_json(self) -> Json:
        return {
            "before": self.before.as_json(),
            "after": self.after.as_json(),
            "caveats": list(self.caveats),
            "prefix_kept": None if self.caveats else not (self.prefix_break or self.new_prompt),
            "new_prompt": self.new_prompt,
            "prefix_break": self.prefix_break and self.prefix_break.as_json(),
            "request": [change.as_json() for change in self.changes],
        }


def compare_turns(before: Entry, after: Entry) -> TurnChange:
    """Compares two model requests, and finds where the later would miss the prompt cache."""
    old = Prompt.of(before)
    new = Prompt.of(after)
    if not old or not new:
        caveats = [*caveats_of(before, "earlier"), *caveats_of(after, "later")]
        unread = "These are not two conversations that Mellow can read."
        return TurnChange(before.record, after.record, caveats=caveats or [unread])
    old = without_markers(old)
    new = without_markers(new)
    keys = (new.dialect.continuation_key, new.dialect.conversation_key)
    if key := next((key for key in keys if key and new.document.get(key)), None):
        # The provider holds the history, so every message here is an added one.
        old = replace(old, document=other_fields(old.document, (old.dialect.history_key, key)))
        new = replace(new, document=other_fields(new.document, (key,)))
    broken: PrefixBreak | None
    if before.record.host != after.record.host:
        broken = named_break("server", before.record.host, after.record.host)
    elif old.dialect is not new.dialect:
        broken = named_break("API", old.dialect.name, new.dialect.name)
    else:
        broken = find_break(unstamped(old), unstamped(new))
        if not broken and has_lost_cache(before.record, after.record):
            broken = find_break(old, new)  # This server reads a stamp as part of the prompt.
    changes = list(prompt_changes(unstamped(old), unstamped(new), Effort()))
    if broken and after.record.role in _NEW_PROMPT_ROLES:
        return TurnChange(before.record, after.record, changes, new_prompt=after.record.role)
    return TurnChange(before.record, after.record, changes, broken)


@dataclass(frozen=True, slots=True)
class _ModelCall:
    """A model call, read whole."""

    record: Record
    dialect: Dialect
    transcript: Transcript
    previous_response_id: str
    """Set where the provider keeps the history."""

    @classmethod
    def of(cls, entry: Entry) -> Self | None:
        conversation = conversation_of(entry)
        dialect = chat_dialect(entry.record)
        if conversation is None or dialect is None:
            return None
        reply = reply_of(entry)
        transcript = Transcript.of(conversation.messages, reply.message if reply else None)
        return cls(entry.record, dialect, transcript, previous_response_id(dialect, entry.content))


class _Rank(NamedTuple):
    """How likely a call is to be the turn before. The fields are compared in their order."""

    continuation: Continuation
    in_same_trace: bool
    has_same_instructions: bool
    has_same_model: bool
    is_original: bool
    """It is not a replay."""

    @property
    def is_certain(self) -> bool:
        if not self.is_original:
            return False
        if self.continuation.repeats_call_id:
            return True
        is_same_agent = self.in_same_trace or (self.has_same_instructions and self.has_same_model)
        repeats_all = self.continuation.repeats_answer and self.continuation.repeats_history
        return is_same_agent and repeats_all


async def previous_turn(log: LogReader, entry: Entry) -> Entry | None:
    """The latest earlier call in the log that this one continues."""
    call = await asyncio.to_thread(_ModelCall.of, entry)
    if call is None:
        return None
    if call.previous_response_id:
        return await call_with_response_id(
            log, call.dialect, call.record, call.previous_response_id
        )
    if stored_conversation_id(call.dialect, entry.content):
        calls = [one for one in (await kept_history(log, entry)).records if one.kind == "model"]
        return await log.entry(calls[-1]) if calls else None
    if not call.transcript.history:
        return None
    return await _best_candidate(log, call)


async def _best_candidate(log: LogReader, call: _ModelCall) -> Entry | None:
    last_answer = max(call.transcript.resent, default=0)
    best_entry = None
    best_rank = None
    reads_since_match = 0
    async with aclosing(_candidates(log, call)) as candidates:
        async for record in candidates:
            entry = await log.entry(record)
            rank = await asyncio.to_thread(_rank, entry, call)
            if rank and (best_rank is None or rank > best_rank):
                best_entry = entry
                best_rank = rank
            # Reading a long conversation is slow, so stop once little could beat the best.
            if best_rank and best_rank.continuation.position >= last_answer:
                reads_since_match += 1
                if best_rank.is_certain or reads_since_match > _MAX_READS_AFTER_MATCH:
                    break
    return best_entry


def _rank(candidate: Entry, later: _ModelCall) -> _Rank | None:
    """None if `later` does not continue the candidate."""
    earlier = _ModelCall.of(candidate)
    if earlier is None:
        return None
    old = earlier.record
    new = later.record
    in_same_trace = new.trace_id is not None and new.trace_id == old.trace_id
    continuation = find_continuation(
        earlier.transcript, later.transcript, in_same_trace=in_same_trace
    )
    if continuation is None:
        return None
    return _Rank(
        continuation,
        in_same_trace,
        has_same_instructions=earlier.transcript.instructions == later.transcript.instructions,
        has_same_model=old.url == new.url and old.model == new.model,
        is_original=old.replay_of is None,
    )


async def _candidates(log: LogReader, call: _ModelCall) -> AsyncGenerator[Record, None]:
    """Earlier model calls, likeliest first."""
    seen = set()
    for search in _searches(call):
        condition = AllOf((_MODEL_CALLS, *search))
        found = await log.page(condition, limit=_CANDIDATES_PER_SEARCH, beyond=call.record)
        for record in reversed(found):
            if record.id not in seen and not record.withheld:
                seen.add(record.id)
                yield record


def _searches(call: _ModelCall) -> Iterator[Sequence[Filter]]:
    """Filters for the turn before, narrowest first.

    The words of the last question and answer find it behind any amount of other traffic.
    """
    last_answer = max(call.transcript.resent, default=-1)
    question_and_answer = call.transcript.history[max(last_answer - 1, 0) : last_answer + 1]
    phrases = [" ".join(one.opening_words(_SEARCHED_WORDS)) for one in question_and_answer]
    words = [Words(phrase) for phrase in phrases if phrase]
    if call.record.trace_id:
        in_trace = Matches(KEYS_BY_NAME["trace"], call.record.trace_id)
        yield [in_trace, *words]
        yield [in_trace]
    yield words
    if len(words) > 1:
        for phrase in reversed(words):
            yield [phrase]
    if words:
        yield []
