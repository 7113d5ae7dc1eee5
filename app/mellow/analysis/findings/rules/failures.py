"""The rule for steps that failed. Each one's status and error text point to a cause."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.finding import (
    Finding,
    display_name,
    distinct,
    grouped,
    how_often,
    lines,
    quote,
    try_again,
)
from mellow.analysis.findings.recovery import WORKED_LATER, recovery_from
from mellow.analysis.findings.rules.endings import is_out_of_steps
from mellow.base.records import FAILURES, RUNTIME_SOURCES, SIDE_ROLES, WITHHELD, Record
from mellow.capture.linking import is_housekeeping
from mellow.capture.programs import is_telemetry

_BAD_ENDINGS = (*FAILURES, "truncated")
_LESS_LIKELY_IF_INCIDENTAL = 20
_ID = re.compile(r"\b\w*\d\w*\b")
_ERROR_CHARS_COMPARED = 40


class _FailureKind(NamedTuple):
    """A kind of failure.

    Its texts are templates, with the fields `it`, `host`, `seq`, `status` and `again`.
    """

    rule: str
    title: str
    next_step: str
    likelihood: int = 90


def _error_matches(
    pattern: str, *statuses: int, kind: str | None = None
) -> Callable[[Record], bool]:
    """A test for an exchange that has one of these statuses, or this pattern in its error."""
    kinds = (kind,) if kind else ("model", "http")

    def matches(record: Record) -> bool:
        if record.kind not in kinds:
            return False
        if record.status in statuses:
            return True
        return bool(pattern and re.search(pattern, record.error or "", re.IGNORECASE))

    return matches


def _is_cut_off_tool_call(record: Record) -> bool:
    is_at_limit = record.outcome == "truncated" and record.finish_reason is not None
    return record.kind == "model" and is_at_limit and record.tool is not None


def _failed_after_success_status(record: Record) -> bool:
    return record.outcome == "failed" and record.status is not None and record.status < 300


def _is_by_a_breakpoint(record: Record) -> bool:
    """Whether a breakpoint decided the outcome. An edited request still goes to its server."""
    return record.ruling not in (None, "request edited")


def _is_refused_by_a_replay(record: Record) -> bool:
    """Whether an offline replay denied the call.

    A guard's denial differs in that it has no status, and the gateway's is a 401 or a 403.
    """
    is_denied = record.outcome == "denied" and record.method is not None
    return is_denied and (record.source == "run" or record.status == 400)


_LOADING = r"loading model|model is (?:currently |still )?loading"
_LOAD_FAILED = (
    r"(?:error|failed|unable)(?: to)? load(?:ing)? (?:the )?model|runner process|out of memory"
    r"|more system memory|insufficient system resources|gguf|missing tensor|invalid file magic"
)
_CONTEXT = r"context.(?:size|length|window)|prompt is too long|maximum number of tokens"
_NO_MODEL = r"model\b.{0,80}(?:not.found|does not exist)|(?:unknown|invalid|lists the) model"
_QUOTA = r"insufficient.quota|credit balance|insufficient credits"
_RATE = r"rate.?limit|too many requests|resource.exhausted"
_KEY = r"api.?key|authentication"

_FAILURE_KINDS: list[tuple[Callable[[Record], bool], _FailureKind]] = [
    (
        _is_by_a_breakpoint,
        _FailureKind(
            "breakpoint",
            "A breakpoint made {it} fail, and not the server",
            "`mellow show {seq}` prints what the program got. Without the breakpoint, the "
            "server's own answer gets through.",
        ),
    ),
    (
        _is_refused_by_a_replay,
        _FailureKind(
            "replay-mismatch",
            "The replay had no recorded answer for {it}",
            "`mellow show {seq}` prints the request. If it is meant to differ, --ignore gives it "
            "the recorded answer, and --live sends it for real.",
        ),
    ),
    (
        _is_cut_off_tool_call,
        _FailureKind(
            "cut-off-tool-call",
            "{it} was cut off in the middle of a tool call",
            "Raise the token limit (max_tokens), or ask for shorter arguments. {again}",
        ),
    ),
    (
        _error_matches(_LOAD_FAILED, kind="model"),
        _FailureKind(
            "model-load-failed",
            "{host} could not load or run {it}",
            "Check that the model's files are whole and fit in memory; pull it again if not. "
            "`mellow doctor` shows what is loaded.",
        ),
    ),
    (
        _error_matches(_LOADING, kind="model"),
        _FailureKind(
            "model-loading",
            "{it} was still being loaded",
            "Wait until `mellow doctor` finds the server ready. {again}",
        ),
    ),
    (
        _error_matches(_QUOTA, 402, kind="model"),
        _FailureKind(
            "quota",
            "The account at {host} is out of quota or credit",
            "Waiting will not help: check the plan and its billing. {again}",
        ),
    ),
    (
        _error_matches(_RATE, 429),
        _FailureKind(
            "rate-limit",
            "{host} limited the rate of requests",
            "Send fewer at once, or wait between tries. `mellow log status:429` lists them all. "
            "{again}",
        ),
    ),
    (
        _error_matches(_CONTEXT, kind="model"),
        _FailureKind(
            "context-overflow",
            "The prompt does not fit the context of {it}",
            "Shorten the history or the tool results, or give the model a larger context. "
            "`mellow show {seq}` prints what was sent.",
        ),
    ),
    (
        _error_matches(_NO_MODEL, kind="model"),
        _FailureKind(
            "unknown-model",
            "{host} does not have the model {it}",
            "`mellow doctor` lists each provider's models. {again}",
        ),
    ),
    (
        _error_matches(_KEY, 401, 403, kind="model"),
        _FailureKind(
            "auth",
            "{host} refused the credentials",
            "`mellow doctor` checks each provider's key. {again}",
        ),
    ),
    (
        _error_matches("", 401, 403),
        _FailureKind(
            "auth", "{host} refused the credentials for {it}", "Check its key. {again}", 86
        ),
    ),
    (
        _error_matches(
            r"nothing is listening|did not answer in time|the connection to \S+ failed"
            r"|the certificate of \S+ is not trusted"
        ),
        _FailureKind(
            "unreachable",
            "{host} could not be reached, or did not answer",
            "Check the address, and that the server runs. `mellow doctor` tries each provider "
            "and tool. {again}",
        ),
    ),
    (
        _failed_after_success_status,
        _FailureKind(
            "hidden-error", "{it} answered {status}, and then reported an error", "{again}"
        ),
    ),
    (
        lambda record: record.outcome == "interrupted",
        _FailureKind("interrupted", "{it} never finished: the process ended first", "{again}", 70),
    ),
    (
        lambda record: record.outcome == "denied",
        _FailureKind(
            "denied", "{it} was blocked", "Check the guard or the key that it names. {again}"
        ),
    ),
    (
        lambda record: record.outcome == "truncated",
        _FailureKind("broken-off", "{it} broke off before its answer was whole", "{again}", 86),
    ),
    (
        lambda record: record.status is not None,
        _FailureKind("failed", "{it} failed with status {status}", "{again}", 86),
    ),
    (
        lambda record: record.kind in ("run", "span"),
        _FailureKind("failed", "{it} failed", "{again}", 55),
    ),
]
_OTHER_FAILURE = _FailureKind("failed", "{it} failed", "{again}", 82)


def _failure_kind(record: Record) -> _FailureKind:
    """The first kind of failure that fits a failed record."""
    return next((kind for matches, kind in _FAILURE_KINDS if matches(record)), _OTHER_FAILURE)


def failures(case: Case) -> Iterator[Finding]:
    """One finding for each cause of failure, at the steps where it began."""
    # A replay that worked did nothing for the run.
    successes = (r for r in case.records if r.outcome == "ok" and r.source != "pingmate")
    last_success = {_retry_key(record): record.started_us for record in successes}
    failed = [record for record in case.records if _has_failed(record)]
    recovered = {r.id for r in failed if last_success.get(_retry_key(r), 0) > r.started_us}
    symptoms = {r.id for r in failed if _is_symptom(case, r, recovered)}
    roots = [r for r in failed if r.id not in symptoms and not _is_accounted_for(case, r)]
    for group in grouped(roots, _group_key):
        excuses = {one.id: _excuse(case, one, is_retried=one.id in recovered) for one in group}
        # The one to open is a failure that nothing made good.
        group.sort(key=lambda record: excuses[record.id] is not None)
        yield _finding(case, group, symptoms, excuses[group[0].id])


def _excuse(case: Case, record: Record, *, is_retried: bool) -> str | None:
    """Why the failure did no harm, or None."""
    if _is_by_a_breakpoint(record) or _is_refused_by_a_replay(record):
        return None
    if is_telemetry(record.method or "", record.url or "") or record.role in SIDE_ROLES:
        return "The agent's work does not depend on it."
    if is_housekeeping(record) and _is_incidental(case, record) and case.turns:
        return "The program did without it."
    if is_retried:
        return WORKED_LATER
    if record.kind == "model":
        return None
    return recovery_from(case, record)


def _has_failed(record: Record) -> bool:
    """Whether it ended badly, or was cancelled while a breakpoint kept it waiting."""
    is_given_up = record.outcome == "cancelled" and _is_by_a_breakpoint(record)
    return is_given_up or record.outcome in _BAD_ENDINGS


def _is_accounted_for(case: Case, record: Record) -> bool:
    """Whether another rule reports this failure.

    Other findings name a model call for what it was sent, which need not be why it failed.
    """
    return is_out_of_steps(record) or (record.id in case.explained and record.kind != "model")


def _retry_key(record: Record) -> Hashable:
    """A key that is the same for each try at one thing."""
    what = record.title if record.kind != "model" else record.model
    return record.kind, record.url, what


def _group_key(record: Record) -> Hashable:
    """A key that is the same for the failures that make one finding."""
    failure = _failure_kind(record)
    detail: Hashable = record.status
    if failure.rule == "failed" and not record.status:
        detail = _ID.sub("", record.error or "")[:_ERROR_CHARS_COMPARED]
    return failure, record.kind, record.host or record.tool, record.model, detail


def _is_symptom(case: Case, record: Record, recovered: set[str]) -> bool:
    """Whether the record failed only because a step beneath it did."""
    children = case.children(record.id)
    if record.kind == "model" or not children:
        return False
    if record.kind == "run" and record.outcome == "denied":
        return any(map(_is_refused_by_a_replay, case.records))
    if record.outcome == "truncated" and children[-1].id in case.explained:
        return True
    # An agent's run outlives a failed tool, so there only its last step can have ended it.
    if record.kind in ("run", "sampling") and record.source in RUNTIME_SOURCES:
        children = children[-1:]
    return any(_has_failed(child) and child.id not in recovered for child in children)


def _finding(
    case: Case, records: Sequence[Record], symptoms: set[str], excuse: str | None
) -> Finding:
    record = records[0]
    failure = _failure_kind(record)
    fields = {
        "it": display_name(record),
        "host": record.host or "The server",
        "seq": record.seq,
        "status": record.status,
        "again": try_again(record),
    }
    likelihood = failure.likelihood
    if _is_incidental(case, record):
        likelihood -= _LESS_LIKELY_IF_INCIDENTAL
    parents = [parent for one in records for parent in _failed_parents(case, one, symptoms)]
    step = case.step_of(record)
    return Finding(
        failure.rule,
        failure.title.format_map(fields),
        lines(
            "The error's text was withheld." if record.error == WITHHELD else quote(record.error),
            quote(case.facts(record).retry_after, "retry-after: "),
            _passed_on_as_success(case, record),
            how_often(len(records)),
        ),
        failure.next_step.format_map(fields),
        distinct(*records, *parents),
        likelihood,
        excuse=excuse,
        subject=step.call.name if step else record.model or record.host,
    )


def _is_incidental(case: Case, record: Record) -> bool:
    """Whether it is a request outside any tool, such as telemetry, in a run that ended well."""
    has_ended_well = case.run is not None and case.run.outcome == "ok"
    return (
        record.is_plain_request and not record.tool and has_ended_well and not case.use_of(record)
    )


def _passed_on_as_success(case: Case, record: Record) -> str:
    """Lines of evidence, if a tool gave the model this failure as its result."""
    use = case.use_of(record)
    if use and use.result and use.step and use.step.outcome == "ok":
        return lines(f"{display_name(use.step)} passed this on as a success:", quote(use.result))
    return ""


def _failed_parents(case: Case, record: Record, symptoms: set[str]) -> Iterator[Record]:
    """The steps above the record that failed because of it, nearest first."""
    return takewhile(lambda parent: parent.id in symptoms, case.ancestors(record))
