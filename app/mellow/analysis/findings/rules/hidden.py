"""The rule for warnings and errors inside a response that counts as a success."""

from collections.abc import Iterator, Sequence

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.equivalence import contains_words
from mellow.analysis.findings.finding import (
    Finding,
    can_fork,
    display_name,
    grouped,
    how_often,
    lines,
    quote,
    try_again,
)
from mellow.analysis.findings.hidden_errors import HiddenError
from mellow.analysis.findings.recovery import recovery_from
from mellow.base.records import Record
from mellow.capture.programs import is_telemetry

_LIKELIHOODS = {"error": 80, "warning": 76, "deprecation": 15}
_MORE_LIKELY_UNDER_A_TOOL = 8
_NOUNS = {"error": "an error", "warning": "a warning", "deprecation": "a deprecation notice"}


def hidden_errors(case: Case) -> Iterator[Finding]:
    def cause(record: Record) -> tuple[str | None, ...]:
        first = case.facts(record).hidden_errors[0]
        kind = first.severity, first.text.partition(":")[0]
        return record.host or record.tool, *kind, recovery_from(case, record)

    records = (r for r in case.records if r.kind != "tool" or r.id not in case.explained)
    records = (r for r in records if not is_telemetry(r.method or "", r.url or ""))
    affected = [r for r in records if case.facts(r).hidden_errors and not _repeats_a_child(case, r)]
    for group in grouped(affected, cause):
        yield _finding(case, group)


def _repeats_a_child(case: Case, record: Record) -> bool:
    """Whether this is a tool that only passes on the error of one of its requests."""
    return record.kind == "tool" and any(
        child.outcome != "ok" or case.facts(child).hidden_errors
        for child in case.children(record.id)
    )


def _finding(case: Case, records: Sequence[Record]) -> Finding:
    record = records[0]
    errors = case.facts(record).hidden_errors
    severity, place, _ = errors[0]
    if place == "header":
        where = "a header"
    elif record.status:
        where = f"its {place}"
    else:
        where = "its result"
    verdict = "succeeded"
    if record.status:
        verdict = f"answered {record.status}"
    evidence = [quote(error.text) for error in errors]
    likelihood = _LIKELIHOODS[severity]
    use = case.use_of(record)
    if use:
        likelihood += _MORE_LIKELY_UNDER_A_TOOL
        if record.status:
            evidence.append(_what_the_model_got(use.result, errors[0]))
    return Finding(
        f"hidden-{severity}",
        f"{display_name(record)} {verdict} with {_NOUNS[severity]} in {where}",
        lines(*evidence, how_often(len(records))),
        _next_step(record, use.step if use else None),
        records,
        likelihood,
        excuse=recovery_from(case, record),
        subject=use.call.name if use else record.host or record.tool,
    )


def _what_the_model_got(result: str | None, hidden_error: HiddenError) -> str:
    if not result or hidden_error.severity == "deprecation":
        return ""
    if contains_words(result, hidden_error.text.partition(":")[2]):
        return "The model was told of it."
    return lines("The model never saw that. It was given only:", quote(result))


def _next_step(record: Record, step: Record | None) -> str:
    if not record.is_plain_request or not record.method:
        return try_again(record)
    replay = f"Try another request with `mellow replay {record.seq} --url URL`."
    if step and can_fork(step):
        return f"{replay} Then {try_again(step, '--arguments JSON')}"
    return f"{replay} Then `mellow diff last` shows what that changed."
