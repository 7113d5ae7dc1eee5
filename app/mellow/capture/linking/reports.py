"""Merges what a program reports of itself, in spans or through a plugin, with its traffic.

The reports give the trace its shape and its agents' names. Each call is one step, and a model
call is shown as its traffic, which can be sent again.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from mellow.base.records import Record
from mellow.capture.linking.tool_steps import end_of

_USAGE = (
    "input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens",
    "cost", "cost_is_lower_bound",
)  # fmt: skip
_WORD = re.compile(r"\w+")
_start = attrgetter("started_us")


def is_span_export(method: str | None, url: str | None) -> bool:
    """Whether a request sends spans to an OTLP collector."""
    return method == "POST" and (url or "").partition("?")[0].endswith("/v1/traces")


def with_usage_of(record: Record, other: Record) -> Record:
    """The record with the other's tokens and cost."""
    return record._replace(**{name: getattr(other, name) for name in _USAGE})


def with_reports_merged(records: Sequence[Record]) -> list[Record]:
    """A trace's records, with one for each model call and each tool call."""
    if not any(one.duplicate_of or one.source == "otlp" for one in records):
        return list(records)
    steps = {record.id: record for record in records}
    merged = [*_merged_model_calls(steps), *_merged_tool_calls(steps)]
    stands_for = {version.id: step.id for step, versions in merged for version in versions}
    for version_id in stands_for:
        del steps[version_id]
    steps |= {step.id: step for step, _ in merged}

    run = next((one for one in records if one.kind == "run" and not one.parent_id), None)
    for step in list(steps.values()):
        parent_id = stands_for.get(step.parent_id or "", step.parent_id)
        # A span ends after its children, so its own record may be still to come.
        is_reported = step.source == "otlp" or step.id in stands_for
        if run and is_reported and parent_id not in steps:
            parent_id = run.id
        if parent_id != step.parent_id:
            steps[step.id] = step._replace(parent_id=parent_id)
    return _with_agents(steps)


def _merged_model_calls(steps: dict[str, Record]) -> list[tuple[Record, list[Record]]]:
    """Each model call that has several records, as one step, and those records."""
    duplicates: defaultdict[str, list[Record]] = defaultdict(list)
    for record in steps.values():
        if record.duplicate_of in steps and not steps[record.duplicate_of].duplicate_of:
            duplicates[record.duplicate_of].append(record)
    merged = []
    for first_id, later in duplicates.items():
        versions = [steps[first_id], *later]
        ids = {version.id for version in versions}
        fullest = max(versions, key=lambda one: (bool(one.method), bool(one.question)))
        counted = max(versions, key=lambda one: one.input_tokens is not None)
        outermost = min(
            versions, key=lambda one: (bool(one.method), one.parent_id in ids, one.started_us)
        )
        step = with_usage_of(fullest, counted)._replace(kind="model", duplicate_of=None)
        merged.append((_in_place_of(outermost, step), versions))
    return merged


def _merged_tool_calls(steps: dict[str, Record]) -> list[tuple[Record, list[Record]]]:
    """Each tool call that was both reported and inferred, as one step, and those two records."""
    tools = sorted((one for one in steps.values() if one.kind == "tool"), key=_start)
    unpaired: defaultdict[str | None, list[Record]] = defaultdict(list)
    for tool in tools:
        if tool.inferred != "record":
            unpaired[tool.tool].append(tool)
    merged = []
    for inferred in tools:
        if inferred.inferred != "record":
            continue
        # A program may start a tool while the answer that asks for it still streams.
        asker = steps.get(inferred.parent_id or "", inferred)
        reported = _take_report(inferred, asker.started_us, unpaired[inferred.tool])
        if reported:
            merged.append((_one_tool_call(reported, inferred), [reported, inferred]))
    return merged


def _take_report(inferred: Record, earliest_us: int, reports: list[Record]) -> Record | None:
    """Removes and returns the report that ran at the right time with the most similar arguments."""
    first = bisect_left(reports, earliest_us, key=_start)
    last = len(reports)
    if inferred.duration_us is not None:
        last = bisect_left(reports, end_of(inferred) + 1, key=_start)
    words = set(_WORD.findall(inferred.label or ""))

    def distance(index: int) -> tuple[int, int]:
        report = reports[index]
        other_words = words.symmetric_difference(_WORD.findall(report.label or ""))
        return len(other_words), abs(report.started_us - inferred.started_us)

    if first >= last:
        return None
    return reports.pop(min(range(first, last), key=distance))


def _one_tool_call(reported: Record, inferred: Record) -> Record:
    """A report knows the times and an exception. The traffic knows what the model was told."""
    step = reported
    if inferred.gist and not reported.gist:
        step = inferred._replace(started_us=reported.started_us, duration_us=reported.duration_us)
    for version in (inferred, reported):
        if version.outcome == "failed":
            step = step._replace(outcome="failed", error=version.error)
    return _in_place_of(reported, step._replace(conversation_id=inferred.conversation_id))


def _in_place_of(report: Record, step: Record) -> Record:
    return step._replace(
        parent_id=report.parent_id,
        agent=report.agent or step.agent,
        inferred=None,
        observed_parent_id=None,
    )


def _with_agents(steps: dict[str, Record]) -> list[Record]:
    """The steps, where each call has the name of the agent whose span is nearest above it."""
    names: dict[str | None, str | None] = {}
    named = []
    for step in steps.values():
        path = []
        above = steps.get(step.parent_id or "")
        while above and above.id not in names:
            is_named = above.kind == "span" and above.agent
            names[above.id] = above.agent if is_named else None
            path.append(above.id)
            if not is_named:
                above = steps.get(above.parent_id or "")
        name = names[above.id] if above else None
        names |= dict.fromkeys(path, name)
        has_own_name = step.agent and step.source == "otlp"
        if name and step.kind in ("model", "tool") and not has_own_name:
            step = step._replace(agent=name)
        named.append(step)
    return named
