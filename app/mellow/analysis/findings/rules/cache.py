"""Rules for a prompt cache that was not used, though the conversation went on."""

import asyncio
import re
from collections.abc import Iterator, Sequence

from mellow.analysis.diff import PrefixBreak, compare_turns
from mellow.analysis.findings.case import Case
from mellow.analysis.findings.effects import effect_by_name
from mellow.analysis.findings.finding import Finding, distinct, how_often, lines, quote
from mellow.analysis.findings.tool_uses import ModelTurn
from mellow.base.records import SIDE_ROLES, Record
from mellow.base.units import MINUTE, format_duration
from mellow.capture.linking import end_of
from mellow.store.read.reader import LogReader

_MIN_CACHED_TOKENS = 1024
"""Providers cache no shorter prompt, and a local server reads one in no time."""
_MIN_CACHE_LIFETIME = 5 * MINUTE
_MAX_PAIRS_COMPARED = 3
_MESSAGE_NUMBER = re.compile(r"\w+\[(\d+)\]")

Pair = tuple[ModelTurn, ModelTurn]


async def broken_caches(log: LogReader, case: Case) -> list[Finding]:
    """Finds a change early in the prompt that made the cache miss.

    Comparing two whole requests is slow, so their pieces and counters pick the suspects.
    """
    suspects = [pair for pair in _misses(case) if not _keeps_prefix(*pair)]
    for at, (before, after) in enumerate(suspects[:_MAX_PAIRS_COMPARED]):
        broken = await _break_between(log, before.record, after.record)
        if broken and (after.record.cached_tokens is not None or _is_early(broken, before)):
            return [_broken_cache(broken, suspects[at:])]
    return []


def expired_caches(case: Case) -> Iterator[Finding]:
    """Finds an unchanged prompt that missed the cache after a long pause."""
    expired = [
        (before.record, after.record)
        for before, after in _misses(case)
        if _keeps_prefix(before, after)
        and after.record.cached_tokens == 0
        and (before.record.cached_tokens or before.record.cache_write_tokens)
        and after.record.started_us - end_of(before.record) > _MIN_CACHE_LIFETIME
    ]
    if expired:
        before, after = expired[0]
        pause = format_duration(after.started_us - end_of(before))
        yield Finding(
            "cache-expired",
            f"The prompt cache had expired after a pause of {pause}",
            lines(f"The prompt began as before. {_counters(after)}", how_often(len(expired))),
            f"Ask the provider to keep it longer. `mellow diff {after.seq}` shows what was new.",
            [after for _, after in expired],
            25,
        )


def _misses(case: Case) -> Iterator[Pair]:
    """The pairs of turns where the later could have used the cache, and mostly did not."""
    for turn in case.turns:
        if turn.previous and turn.record.outcome == "ok" and not _starts_anew(turn):
            old = turn.previous.record
            new = turn.record
            size = min(old.input_tokens or 0, new.input_tokens or 0)
            is_same_model = (old.url, old.model) == (new.url, new.model)
            if is_same_model and size >= _MIN_CACHED_TOKENS and (new.cached_tokens or 0) < size / 2:
                yield turn.previous, turn


def _starts_anew(turn: ModelTurn) -> bool:
    """Whether another prompt is to be expected, as it is after a hand-off or a compaction."""
    if turn.record.role in ("handoff", "compaction", "compacted", *SIDE_ROLES):
        return True
    before = turn.previous
    if before is None or before.record.agent != turn.record.agent:
        return True
    return any(effect_by_name(use.call.name) == "ending" for use in before.uses)


def _keeps_prefix(before: ModelTurn, after: ModelTurn) -> bool:
    old = before.facts.request
    new = after.facts.request
    if old is None or new is None:
        return False
    return old.history == new.history_before_answer and old.after_messages == new.after_messages


async def _break_between(log: LogReader, before: Record, after: Record) -> PrefixBreak | None:
    old = await log.entry_at(before.seq)
    new = await log.entry_at(after.seq)
    if old is None or new is None:
        return None
    change = await asyncio.to_thread(compare_turns, old, new)
    return change.prefix_break


def _is_early(broken: PrefixBreak, before: ModelTurn) -> bool:
    """Whether the break comes before the later half of the messages.

    With no counter to go by, a later one is taken to cost little.
    """
    number = _MESSAGE_NUMBER.match(broken.subject)
    request = before.facts.request
    return not number or not request or int(number[1]) < (request.length - 1) / 2


def _broken_cache(broken: PrefixBreak, pairs: Sequence[Pair]) -> Finding:
    before = pairs[0][0].record
    after = pairs[0][1].record
    return Finding(
        "cache-broken",
        f"A change in {broken.subject} broke the prompt cache",
        lines(
            quote(broken.shared + broken.before or "(nothing)", "before: "),
            quote(broken.shared + broken.after or "(nothing)", "after:  "),
            f"A cache reaches only as far as the first change. {_counters(after)}",
            f"{len(pairs):,} turns began anew." if len(pairs) > 1 else "",
        ),
        "Keep the start of the prompt the same, and put what changes last. "
        f"`mellow diff {before.seq} {after.seq}` shows every change.",
        distinct(*(turn.record for _, turn in pairs)),
        45,
    )


def _counters(record: Record) -> str:
    if record.cached_tokens is None:
        return f"The server does not say how many of {record.input_tokens:,} tokens were cached."
    return f"{record.cached_tokens:,} of {record.input_tokens:,} input tokens were cached."
