"""Warnings and errors inside a response that counts as a success."""

from collections.abc import Iterator, Sequence

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.equivalence import holds
from mellow.analysis.findings.finding import (
    Finding,
    can_fork,
    grouped,
    how_often,
    lines,
    quote,
    subject,
    try_again,
)
from mellow.analysis.findings.hidden_errors import Complaint
from mellow.base.records import Record

_LIKELIHOODS = {"error": 80, "warning": 76, "deprecation": 15}
_UNDER_A_TOOL = 8
_NOUNS = {"error": "an error", "warning": "a warning", "deprecation": "a deprecation notice"}


def hidden_complaints(case: Case) -> Iterator[Finding]:
    def cause(record: Record) -> tuple[str | None, ...]:
        first = case.facts(record).complaints[0]
        return record.host or record.tool, first.gravity, first.text.partition(":")[0]

    records = (r for r in case.records if r.kind != "tool" or r.id not in case.explained)
    telling = [r for r in records if case.facts(r).complaints and not _passes_one_on(case, r)]
    for group in grouped(telling, cause):
        yield _finding(case, group)


def _passes_one_on(case: Case, record: Record) -> bool:
    return record.kind == "tool" and any(
        child.outcome != "ok" or case.facts(child).complaints for child in case.children(record.id)
    )


def _finding(case: Case, records: Sequence[Record]) -> Finding:
    record = records[0]
    complaints, use = case.facts(record).complaints, case.use_of(record)
    gravity, place, _ = complaints[0]
    verdict = f"answered {record.status}" if record.status else "succeeded"
    where = "a header" if place == "header" else f"its {place if record.status else 'result'}"
    return Finding(
        f"hidden-{gravity}",
        f"{subject(record)} {verdict} with {_NOUNS[gravity]} in {where}",
        lines(
            *(quote(complaint.text) for complaint in complaints),
            _what_the_model_got(use.told, complaints[0]) if use and record.status else "",
            how_often(len(records)),
        ),
        _next_step(record, use.step if use else None),
        records,
        _LIKELIHOODS[gravity] + _UNDER_A_TOOL * bool(use),
    )


def _what_the_model_got(told: str | None, complaint: Complaint) -> str:
    if not told or complaint.gravity == "deprecation":
        return ""
    if holds(told, complaint.text.partition(":")[2]):
        return "The model was told of it."
    return lines("The model never saw that. It was given only:", quote(told))


def _next_step(record: Record, step: Record | None) -> str:
    if record.kind != "http" or not record.method:
        return try_again(record)
    replay = f"Try another request with `mellow replay {record.seq} --url URL`."
    if step and can_fork(step):
        return f"{replay} Then {try_again(step, '--arguments JSON')}"
    return f"{replay} Then `mellow diff last` shows what that changed."
