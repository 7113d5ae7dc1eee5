"""`Case`: one trace, read and indexed for the rules of `mellow why`."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from mellow.analysis.findings.facts import Facts, FactsCache, read_facts
from mellow.analysis.findings.request_limits import RequestLimits, read_limits
from mellow.analysis.findings.tool_uses import ModelTurn, ToolUse, link_turns
from mellow.base.records import Record
from mellow.capture.linking import (
    end_of,
    with_mcp_calls_placed,
    with_reports_merged,
    with_sub_agents_placed,
)
from mellow.dialects.registry import hit_token_limit
from mellow.store.read.reader import LogReader

_MAX_REQUESTS_READ = 24


class Case:
    """The records of a trace, their facts, and the turns and tool uses among them."""

    def __init__(self, records: Sequence[Record], cache: FactsCache) -> None:
        self.records = records
        """In order of their start."""
        self.turns = link_turns(records, cache.facts)
        self.uses = [use for turn in self.turns for use in turn.uses]
        self.explained: set[str] = set()
        """The records that a finding accounts for already. Later rules leave them alone."""
        self._cache = cache
        self._by_id = {record.id: record for record in records}
        self._use_by_step = {use.step_id: use for use in self.uses}
        self._children: defaultdict[str | None, list[Record]] = defaultdict(list)
        for record in records:
            self._children[record.parent_id].append(record)
        runs = [record for record in self._children[None] if _is_whole_run(record)]
        self.run = runs[-1] if runs else None
        """The record of the run as a whole. Without it, more steps may yet come."""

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

    def unexplained(self, *kinds: str) -> Iterator[Record]:
        """The records of these kinds that no finding accounts for yet."""
        return (r for r in self.records if r.kind in kinds and r.id not in self.explained)

    def has_ended_after(self, record: Record) -> bool:
        """Whether the run ended, without being cancelled, after this record started."""
        run = self.run
        return bool(run and run.outcome != "cancelled" and end_of(run) >= record.started_us)


async def open_case(log: LogReader, records: Iterable[Record]) -> Case:
    """Reads a case from the log. There must be at least one record, and all must be in the log."""
    merged = with_reports_merged(list(records))
    placed = with_sub_agents_placed(with_mcp_calls_placed(merged))
    ordered = sorted(placed, key=attrgetter("started_us", "seq"))
    # Of a call that was changed at a breakpoint, only the version that the program saw counts.
    ordered = [record for record in ordered if record.source != "breakpoint"] or ordered
    cache = await read_facts(log, ordered)
    case = await asyncio.to_thread(Case, ordered, cache)
    for record in _calls_needing_limits(case.turns):
        if record.id not in cache.limits:
            cache.limits[record.id] = await read_limits(log, record)
    return case


def _is_whole_run(record: Record) -> bool:
    return record.kind == "run" or (record.kind == "span" and record.source == "otlp")


def _calls_needing_limits(turns: Sequence[ModelTurn]) -> list[Record]:
    """The first call of each tool, with and without a result, and the first of each odd answer."""
    firsts: dict[tuple[str, bool] | str, Record] = {}
    for turn in turns:
        for use in turn.uses:
            firsts.setdefault((use.call.name, use.is_answered), turn.record)
        if hit_token_limit(turn.record):
            firsts.setdefault("cut off", turn.record)
        if turn.call_in_text:
            firsts.setdefault("written call", turn.record)
    return list(firsts.values())[-_MAX_REQUESTS_READ:]
