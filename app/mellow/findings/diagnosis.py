"""Findings for a trace, or for a record that is in none."""

import asyncio
from collections.abc import Callable, Iterable, Sequence

from mellow.findings.case import Case, open_case
from mellow.findings.finding import Finding
from mellow.findings.rules import answers, cache, delivery, slowness, tool_calls, tool_results
from mellow.findings.rules.failures import failures
from mellow.findings.rules.hidden import hidden_complaints
from mellow.findings.rules.loops import exhausted_runs, repeating_loops
from mellow.findings.rules.sampling import sampling
from mellow.records import Record
from mellow.store.reader import LogReader
from mellow.store.traces import records_in_trace
from mellow.traces.tree import Trace

Rule = Callable[[Case], Iterable[Finding]]

_RULES: Sequence[Rule] = (
    tool_calls.denied_tools,
    tool_calls.unknown_tools,
    tool_calls.bad_arguments,
    tool_calls.written_calls,
    tool_results.missing_results,
    hidden_complaints,
    tool_results.changed_results,
    answers.cut_off_answers,
    answers.missing_answers,
    answers.failed_provider_tools,
    answers.unfilled_prompts,
    sampling,
    delivery.undelivered,
    delivery.empty_workspaces,
    failures,
    repeating_loops,
    exhausted_runs,
    slowness.full_contexts,
    slowness.model_loads,
    cache.expired_caches,
)
"""From the particular to the general: a failure that one has explained is not reported again."""


async def diagnose(log: LogReader, trace: Trace) -> list[Finding]:
    """The likeliest first. Asking again reads only the content that the trace has gained."""
    return await findings_among(log, logged_steps(trace))


def logged_steps(trace: Trace) -> list[Record]:
    return [step.record for step in trace.steps if step.record.seq]


async def company_of(log: LogReader, record: Record) -> list[Record]:
    """What the log holds of the record's trace, or else of the record."""
    if record.trace_id:
        return await records_in_trace(log, record.trace_id, 0)
    return [record] if record.seq else []


async def findings_among(log: LogReader, records: Sequence[Record]) -> list[Finding]:
    if not records:
        return []
    case = await open_case(log, records)
    broken_caches = await cache.broken_caches(log, case)
    rules = [*_RULES, lambda _: broken_caches, slowness.slow_turns]
    return await asyncio.to_thread(_apply, rules, case)


def _apply(rules: Sequence[Rule], case: Case) -> list[Finding]:
    found: list[Finding] = []
    for rule in rules:
        new = list(rule(case))
        case.explained.update(record.id for finding in new for record in finding.records)
        found += new
    # Among equals, what came first may have caused the rest.
    return sorted(found, key=lambda one: (-one.likelihood, one.records[0].started_us))
