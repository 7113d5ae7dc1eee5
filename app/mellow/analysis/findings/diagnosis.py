"""Runs the rules on a trace, and tells which rows of the table have a finding."""

import asyncio
from collections.abc import Callable, Iterable, Sequence

from mellow.analysis.findings.case import Case, open_case
from mellow.analysis.findings.finding import Finding
from mellow.analysis.findings.rules import (
    answers,
    cache,
    delivery,
    endings,
    loops,
    slowness,
    tool_calls,
    tool_results,
)
from mellow.analysis.findings.rules.failures import failures
from mellow.analysis.findings.rules.hidden import hidden_errors
from mellow.analysis.findings.rules.sampling import failed_requirements
from mellow.analysis.traces import Trace
from mellow.base.labels import labelled_trace
from mellow.base.records import Record
from mellow.store.filters import EVERYTHING
from mellow.store.read.reader import LogReader
from mellow.store.read.traces import records_in_trace

Rule = Callable[[Case], Iterable[Finding]]

_RULES: Sequence[Rule] = (
    tool_calls.denied_tools,
    tool_calls.unknown_tools,
    tool_calls.bad_arguments,
    tool_calls.calls_in_text,
    tool_results.missing_results,
    hidden_errors,
    tool_results.changed_results,
    answers.cut_off_answers,
    answers.missing_answers,
    answers.failed_provider_tools,
    answers.unfilled_prompts,
    failed_requirements,
    delivery.undelivered,
    delivery.empty_workspaces,
    loops.repeating_loops,
    loops.repeated_answers,
    endings.exhausted_runs,
    failures,
    endings.unfinished_tasks,
    slowness.full_contexts,
    slowness.model_loads,
    cache.expired_caches,
)
"""The rules, most specific first. A failure that one has explained is not reported again."""

_MAX_CACHED_TRACES = 5000
_MAX_NEW_RECORDS = 2000
"""After more new records than this, starting afresh is cheaper than reading them."""


async def diagnose(log: LogReader, trace: Trace) -> list[Finding]:
    """A trace's findings, likeliest first. Asking again reads only the content that is new."""
    return await findings_among(log, logged_steps(trace))


def logged_steps(trace: Trace) -> list[Record]:
    """The trace's records that are in the log."""
    return [step.record for step in trace.steps if step.record.seq]


async def records_of_trace(log: LogReader, record: Record) -> list[Record]:
    """What the log holds of the record's trace, or just the record if it is in none."""
    trace_id = record.trace_id or labelled_trace(record.labels)
    if trace_id:
        return await records_in_trace(log, trace_id, 0)
    return [record] if record.seq else []


async def findings_among(log: LogReader, records: Sequence[Record]) -> list[Finding]:
    """The findings for one trace's records, or for a record in none, likeliest first."""
    if not records:
        return []
    found = await apply_rules(log, await open_case(log, records))
    return [finding for finding in found if not finding.excuse]


async def apply_rules(log: LogReader, case: Case) -> list[Finding]:
    """All that the rules find, likeliest first. A finding with an excuse is only a note."""
    broken_caches = await cache.broken_caches(log, case)
    rules = [*_RULES, lambda _: broken_caches, slowness.slow_turns]
    return await asyncio.to_thread(_apply, rules, case)


def _apply(rules: Sequence[Rule], case: Case) -> list[Finding]:
    found: list[Finding] = []
    named: set[str] = set()
    for rule in rules:
        new = [one for one in rule(case) if not one.excuse or one.records[0].id not in named]
        for finding in new:
            named.update(record.id for record in finding.records)
            # What one rule excuses, a later one may still find fault with.
            if not finding.excuse:
                case.explained.update(record.id for record in finding.records)
        found += new
    # Among equals, what came first may have caused the rest.
    return sorted(found, key=lambda one: (-one.likelihood, one.records[0].started_us))


class FindingMarks:
    """Tells which rows of the activity table a finding names.

    Keep one for as long as the table lives. A call may be cancelled at any moment.
    """

    def __init__(self, log: LogReader) -> None:
        self._log = log
        self._marked: dict[str, set[str]] = {}
        """The ids that findings name, by the id of a trace or of a record that is in none."""
        self._anchor_seq = 0
        self._head_seq = 0

    async def among(self, records: Sequence[Record]) -> set[str]:
        """The ids of the records that a finding names. Only traces that grew are read again."""
        await self._forget_what_changed()
        marked: set[str] = set()
        by_trace = {record.trace_id or record.id: record for record in records if record.seq}
        for key, record in by_trace.items():
            if key in self._marked:
                marked |= self._marked[key]
            else:
                marked |= await self._read(key, record)
        return marked.intersection([record.id for record in records])

    async def _read(self, key: str, record: Record) -> set[str]:
        head_seq = self._head_seq
        findings = await findings_among(self._log, await records_of_trace(self._log, record))
        named = {one.id for finding in findings for one in finding.records}
        # If the head moved, another call has seen new records that this one missed.
        if head_seq == self._head_seq:
            self._marked[key] = named
        return named

    async def _forget_what_changed(self) -> None:
        anchor_seq = await self._log.anchor_seq()
        head_seq = await self._log.head_seq()
        is_too_much = (
            head_seq - self._head_seq > _MAX_NEW_RECORDS or len(self._marked) > _MAX_CACHED_TRACES
        )
        if is_too_much or anchor_seq != self._anchor_seq:
            self._marked.clear()
        elif self._marked and head_seq > self._head_seq:
            new = await self._log.appended(EVERYTHING, after=self._head_seq, up_to=head_seq)
            for record in new:
                self._marked.pop(record.trace_id or record.id, None)
        self._anchor_seq = anchor_seq
        self._head_seq = head_seq
