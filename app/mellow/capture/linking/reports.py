"""Merges what a program reports of itself, in spans or through a plugin, with its traffic.

The reports give the trace its shape and its agents' names. Each call is one step, and a model
call is shown as its traffic, which can be sent again.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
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
    """A trace's records, with one for each model call, tool call and request."""
    if not any(one.duplicate_of or one.source == "otlp" for one in records):
        return list(records)
    steps = {record.id: record for record in records}
    merged = [*_merged_duplicates(steps), *_merged_tool_calls(steps)]
    stands_for = {version.id: step.id for step, versions in merged for version in versions}
    starters = _starters(steps, stands_for)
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
    _move_sub_agents(steps, starters)
    _name_sub_agents(steps)
    return _with_agents(steps)


def traffic_versions(records: Sequence[Record]) -> dict[str, Record]:
    """For each record of a call that has several, by its id: the one made from the traffic."""
    steps = {record.id: record for record in records}
    found: dict[str, Record] = {}
    for _, versions in [*_merged_duplicates(steps), *_merged_tool_calls(steps)]:
        for version in versions:
            if version.method or version.inferred == "record":
                found |= {one.id: version for one in versions}
    return found


def _merged_duplicates(steps: dict[str, Record]) -> list[tuple[Record, list[Record]]]:
    """Each model call or request that has several records, as one step, and those records."""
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
        step = with_usage_of(fullest, counted)._replace(kind=versions[0].kind, duplicate_of=None)
        step = _in_place_of(outermost, step)
        # A span does not hold its request's body, so it may have been paired with a neighbour's.
        tool = steps.get(fullest.parent_id or "")
        if fullest.is_plain_request and tool and tool.inferred == "record":
            step = step._replace(parent_id=tool.id, agent=fullest.agent)
        merged.append((step, versions))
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
    step = step._replace(conversation_id=inferred.conversation_id, agent=inferred.agent)
    return _in_place_of(reported, step)


def _in_place_of(report: Record, step: Record) -> Record:
    return step._replace(
        parent_id=report.parent_id,
        agent=report.agent or step.agent,
        inferred=None,
        observed_parent_id=None,
    )


def _above(step: Record, steps: dict[str, Record]) -> Iterator[Record]:
    """The step's parent, that one's parent, and so on. Spans can form a cycle."""
    seen = {step.id}
    while step.parent_id in steps and step.parent_id not in seen:
        step = steps[step.parent_id]
        seen.add(step.id)
        yield step


def _starters(steps: dict[str, Record], stands_for: dict[str, str]) -> dict[str, str]:
    """For each conversation that the traffic shows to be a sub-agent's, its tool call's step."""
    starters: dict[str, str] = {}
    for step in steps.values():
        if not step.conversation_id:
            continue
        tool = step if step.kind == "tool" else steps.get(step.parent_id or "")
        if tool and tool.kind == "tool":
            starters.setdefault(step.conversation_id, stands_for.get(tool.id, tool.id))
    return starters


def _move_sub_agents(steps: dict[str, Record], starters: dict[str, str]) -> None:
    """Puts a sub-agent's spans below its tool call, where the program reports no such call."""
    if not starters:
        return
    calls = [step for step in steps.values() if step.kind == "model"]
    conversations_below: defaultdict[str, set[str | None]] = defaultdict(set)
    for call in calls:
        for span in _above(call, steps):
            conversations_below[span.id].add(call.conversation_id)
    for call in calls:
        tool_id = starters.get(call.conversation_id or "")
        above = list(_above(call, steps))
        if not tool_id or tool_id in (step.id for step in above):
            continue
        own = [one for one in above if one.kind == "span" and len(conversations_below[one.id]) == 1]
        if own:
            steps[own[-1].id] = own[-1]._replace(parent_id=tool_id, agent=call.agent)


def _name_sub_agents(steps: dict[str, Record]) -> None:
    """Names a span that has no agent, and lies between a tool call and an agent's steps."""
    for step in [one for one in steps.values() if one.kind in ("span", "model") and one.agent]:
        wrapper = None
        for above in _above(step, steps):
            if above.kind == "tool" and wrapper:
                steps[wrapper.id] = wrapper._replace(agent=step.agent)
            if above.kind != "span" or above.agent:
                break
            wrapper = above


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
        if name and step.kind in ("model", "tool", "http") and not has_own_name:
            step = step._replace(agent=name)
        named.append(step)
    return named
