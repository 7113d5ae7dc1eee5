"""How each conversation of a trace grew, what was resent most, and which tools were never used."""

import asyncio
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from mellow.analysis.context.parts import UNRECORDED, ContextPart, apportion
from mellow.analysis.context.requests import RequestParts, RequestReader
from mellow.analysis.traces import Trace, TraceStep
from mellow.base.jsontext import Json
from mellow.base.records import Piece, Record
from mellow.capture.linking import chat_dialect
from mellow.dialects.prices import context_window
from mellow.store.read.chain_reader import DAMAGE
from mellow.store.read.reader import LogReader
from mellow.store.read.steps import Excerpt, excerpts_of, packed_pieces


class ContextPoint(NamedTuple):
    """The size of the context at one call."""

    record: Record
    tokens: int
    """The provider's count, or else an estimate."""
    is_compacted: bool
    """The history was compacted since the call before."""
    missed_cache: bool
    """The cache had served this conversation, and now served under half of what it could have."""

    def as_json(self) -> Json:
        record = self.record
        return {
            "id": record.id,
            "seq": record.seq,
            "tokens": self.tokens,
            "input_tokens": record.input_tokens,
            "cached_tokens": record.cached_tokens,
            "compacted": self.is_compacted,
            "missed_cache": self.missed_cache,
        }


@dataclass(slots=True)
class PartTotal:
    """What one part took over all the calls that sent it."""

    part: ContextPart
    first: Record
    """The first call that sent it."""
    last: Record
    first_tokens: int = 0
    tokens: int = 0
    sends: int = 1

    @property
    def resent_tokens(self) -> int:
        return self.tokens - self.first_tokens

    def as_json(self) -> Json:
        return {
            "kind": self.part.kind,
            "name": self.part.name,
            "tokens": self.tokens,
            "resent_tokens": self.resent_tokens,
            "sends": self.sends,
            "first_seq": self.first.seq,
        }


@dataclass(frozen=True, slots=True)
class ConversationContext:
    """The context of one conversation, from call to call."""

    agent: str | None
    is_sub_agent: bool
    points: Sequence[ContextPoint]
    totals: Sequence[PartTotal]
    """Largest first."""
    unused_tools: Sequence[PartTotal]
    gap: str | None
    """Why some of the requests are not in the recording."""
    window: int | None

    @property
    def tokens(self) -> int:
        """The input of all its calls together."""
        return sum(point.tokens for point in self.points)

    @property
    def cached_tokens(self) -> int | None:
        counts = [point.record.cached_tokens for point in self.points]
        if all(count is None for count in counts):
            return None
        return sum(filter(None, counts))

    @property
    def peak(self) -> ContextPoint:
        return max(self.points, key=lambda point: point.tokens)

    def as_json(self) -> Json:
        return {
            "agent": self.agent,
            "sub_agent": self.is_sub_agent,
            "tokens": self.tokens,
            "cached_tokens": self.cached_tokens,
            "context_window": self.window,
            "gap": self.gap,
            "calls": [point.as_json() for point in self.points],
            "parts": [total.as_json() for total in self.totals],
            "unused_tools": [total.part.name for total in self.unused_tools],
        }


@dataclass(frozen=True, slots=True)
class TraceContext:
    """The contexts of a trace: the main conversation's first, and then each sub-agent's."""

    trace_id: str
    conversations: Sequence[ConversationContext]

    def as_json(self) -> Json:
        parts = [
            total.as_json() | {"agent": conversation.agent}
            for conversation in self.conversations
            for total in conversation.totals
        ]
        return {
            "trace_id": self.trace_id,
            "tokens": sum(conversation.tokens for conversation in self.conversations),
            "estimated": True,
            "parts": sorted(parts, key=lambda part: -part["tokens"]),
            "conversations": [conversation.as_json() for conversation in self.conversations],
        }


async def trace_context(log: LogReader, trace: Trace) -> TraceContext:
    """The context of each conversation in a trace. Side calls, such as for a title, have none."""
    ordered = sorted(trace.conversations, key=lambda steps: steps[0].record.started_us)
    ordered.sort(key=lambda steps: steps is not trace.main_conversation)
    conversations = [
        [step for step in steps if _filled_a_context(step.record)] for steps in ordered
    ]
    excerpts = await excerpts_of(log, [step.record for steps in conversations for step in steps])

    def piece_ids() -> set[int]:
        return set[int]().union(*(excerpt.piece_ids() for excerpt in excerpts.values()))

    packed = await packed_pieces(log, await asyncio.to_thread(piece_ids))

    def read() -> list[ConversationContext]:
        pieces = {}
        for piece_id, stored in packed.items():
            with suppress(*DAMAGE):  # The requests that hold it count as not recorded.
                pieces[piece_id] = Piece(stored.data(), stored.is_message)
        return [_conversation_context(steps, excerpts, pieces) for steps in conversations if steps]

    return TraceContext(trace.summary.trace_id, await asyncio.to_thread(read))


def _filled_a_context(record: Record) -> bool:
    """Whether a model read the request. One that was refused with a 429 cost nothing."""
    was_read = bool(record.input_tokens) or record.outcome in ("ok", "truncated")
    return was_read and record.seq is not None and chat_dialect(record) is not None


def _conversation_context(
    steps: Sequence[TraceStep], excerpts: Mapping[int | None, Excerpt], pieces: Mapping[int, Piece]
) -> ConversationContext:
    reader = RequestReader(pieces)
    totals: dict[Hashable, PartTotal] = {}
    points: list[ContextPoint] = []
    gap = None
    for step in steps:
        record = step.record
        try:
            request = reader.read(record, excerpts[record.seq])
        except DAMAGE:
            request = RequestParts([], UNRECORDED, "its content is damaged, or was pruned")
        gap = gap or request.gap
        if record.withheld:
            gap = gap or "the content policy withheld it"
        parts, counts = apportion(request.parts, record.input_tokens, request.unseen)
        for part, tokens in zip(parts, counts, strict=True):
            total = totals.get(part.key)
            if total is None:
                total = totals[part.key] = PartTotal(part, record, record)
            elif total.last is not record:
                total.last = record
                total.sends += 1
            total.tokens += tokens
            if total.first is record:
                total.first_tokens += tokens
        points.append(_point(record, sum(counts), points))
    reader.finish()
    largest_first = sorted(totals.values(), key=lambda total: -total.tokens)
    unused = [total for total in largest_first if _is_unused_tool(total.part, reader.called)]
    peak = max(points, key=lambda point: point.tokens)
    return ConversationContext(
        steps[0].record.agent,
        steps[0].is_in_sub_agent,
        points,
        largest_first,
        unused,
        gap,
        context_window(peak.record),
    )


def _point(record: Record, tokens: int, earlier: Sequence[ContextPoint]) -> ContextPoint:
    if not earlier:
        return ContextPoint(record, tokens, False, False)
    before = earlier[-1]
    is_compacted = record.role == "compacted" or before.record.role == "compaction"
    was_cached = before.record.cached_tokens or before.record.cache_write_tokens
    missed_cache = False
    if was_cached and record.cached_tokens is not None and not is_compacted:
        missed_cache = record.cached_tokens < min(was_cached, tokens) / 2
    return ContextPoint(record, tokens, is_compacted, missed_cache)


def _is_unused_tool(part: ContextPart, called: set[str]) -> bool:
    # The calls of a provider's own tool may go by another name.
    return part.kind == "tool" and not part.is_providers_tool and part.name not in called
