"""Steps that failed, and the cause that each one's status and error text point to."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.finding import (
    Finding,
    distinct,
    grouped,
    how_often,
    lines,
    quote,
    subject,
    try_again,
)
from mellow.analysis.findings.rules.loops import is_out_of_steps
from mellow.base.records import FAILURES, RUNTIME_SOURCES, WITHHELD, Record

_BAD_ENDINGS = (*FAILURES, "truncated")
_RECOVERED = 45
"""How much less likely a failure is to matter once a later try has worked."""
_ASIDE = 20
_ID = re.compile(r"\b\w*\d\w*\b")
_TELLING_START = 40


class Cause(NamedTuple):
    """Its texts are templates, which `rules/failures.py` fills in."""

    rule: str
    title: str
    next_step: str
    likelihood: int = 90


def _sign(words: str, *statuses: int, kind: str | None = None) -> Callable[[Record], bool]:
    def shows(record: Record) -> bool:
        is_said = words and re.search(words, record.error or "", re.IGNORECASE)
        is_exchange = record.kind == kind if kind else record.kind in ("model", "http")
        return is_exchange and (record.status in statuses or bool(is_said))

    return shows


def _is_cut_call(record: Record) -> bool:
    is_at_limit = record.outcome == "truncated" and record.finish_reason is not None
    return record.kind == "model" and is_at_limit and record.tool is not None


def _is_under_a_200(record: Record) -> bool:
    return record.outcome == "failed" and record.status is not None and record.status < 300


def is_by_a_breakpoint(record: Record) -> bool:
    """An edited request is still answered by its server."""
    return record.ruling not in (None, "request edited")


def _is_refused_by_a_replay(record: Record) -> bool:
    """A guard blocks a call before it has any status, and the gateway with a 401 or a 403."""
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

_CAUSES: list[tuple[Callable[[Record], bool], Cause]] = [
    (
        is_by_a_breakpoint,
        Cause(
            "breakpoint",
            "A breakpoint made {it} fail, and not the server",
            "`mellow show {seq}` prints what the program got. Without the breakpoint, the "
            "server's own answer gets through.",
        ),
    ),
    (
        _is_refused_by_a_replay,
        Cause(
            "replay-mismatch",
            "The replay had no recorded answer for {it}",
            "`mellow show {seq}` prints the request. If it is meant to differ, go live at its "
            "step with `mellow run --replay TRACE --from ID -- CMD`.",
        ),
    ),
    (
        _is_cut_call,
        Cause(
            "cut-off-tool-call",
            "{it} was cut off in the middle of a tool call",
            "Raise the token limit (max_tokens), or ask for shorter arguments. {again}",
        ),
    ),
    (
        _sign(_LOAD_FAILED, kind="model"),
        Cause(
            "model-load-failed",
            "{host} could not load or run {it}",
            "Check that the model's files are whole and fit in memory; pull it again if not. "
            "`mellow doctor` shows what is loaded.",
        ),
    ),
    (
        _sign(_LOADING, kind="model"),
        Cause(
            "model-loading",
            "{it} was still being loaded",
            "Wait until `mellow doctor` finds the server ready. {again}",
        ),
    ),
    (
        _sign(_QUOTA, 402, kind="model"),
        Cause(
            "quota",
            "The account at {host} is out of quota or credit",
            "Waiting will not help: check the plan and its billing. {again}",
        ),
    ),
    (
        _sign(_RATE, 429),
        Cause(
            "rate-limit",
            "{host} limited the rate of requests",
            "Send fewer at once, or wait between tries. `mellow log status:429` lists them all. "
            "{again}",
        ),
    ),
    (
        _sign(_CONTEXT, kind="model"),
        Cause(
            "context-overflow",
            "The prompt does not fit the context of {it}",
            "Shorten the history or the tool results, or give the model a larger context. "
            "`mellow show {seq}` prints what was sent.",
        ),
    ),
    (
        _sign(_NO_MODEL, kind="model"),
        Cause(
            "unknown-model",
            "{host} does not have the model {it}",
            "`mellow doctor` lists each provider's models. {again}",
        ),
    ),
    (
        _sign(_KEY, 401, 403, kind="model"),
        Cause(
            "auth",
            "{host} refused the credentials",
            "`mellow doctor` checks each provider's key. {again}",
        ),
    ),
    (
        _sign("", 401, 403),
        Cause("auth", "{host} refused the credentials for {it}", "Check its key. {again}", 86),
    ),
    (
        _sign(
            r"nothing is listening|did not answer in time|the connection to \S+ failed"
            r"|the certificate of \S+ is not trusted"
        ),
        Cause(
            "unreachable",
            "{host} could not be reached, or did not answer",
            "Check the address, and that the server runs. `mellow doctor` tries each provider "
            "and tool. {again}",
        ),
    ),
    (
        _is_under_a_200,
        Cause("hidden-error", "{it} answered {status}, and then reported an error", "{again}"),
    ),
    (
        lambda record: record.outcome == "interrupted",
        Cause("interrupted", "{it} never finished: the process ended first", "{again}", 70),
    ),
    (
        lambda record: record.outcome == "denied",
        Cause("denied", "{it} was blocked", "Check the guard or the key that it names. {again}"),
    ),
    (
        lambda record: record.outcome == "truncated",
        Cause("broken-off", "{it} broke off before its answer was whole", "{again}", 86),
    ),
    (
        lambda record: record.status is not None,
        Cause("failed", "{it} failed with status {status}", "{again}", 86),
    ),
    (
        lambda record: record.kind in ("run", "span"),
        Cause("failed", "{it} failed", "{again}", 55),
    ),
]
_PLAIN = Cause("failed", "{it} failed", "{again}", 82)


def cause_of(record: Record) -> Cause:
    return next((cause for shows, cause in _CAUSES if shows(record)), _PLAIN)


def failures(case: Case) -> Iterator[Finding]:
    # A replay that worked did nothing for the run.
    successes = (r for r in case.records if r.outcome == "ok" and r.source != "pingmate")
    last_success = {_errand(record): record.started_us for record in successes}
    failed = [record for record in case.records if _has_failed(record)]
    recovered = {r.id for r in failed if last_success.get(_errand(r), 0) > r.started_us}
    symptoms = {r.id for r in failed if _is_symptom(case, r, recovered)}
    roots = [r for r in failed if r.id not in symptoms and not _is_accounted_for(case, r)]
    for group in grouped(roots, _cause):
        # The one to open is a failure that stood.
        group.sort(key=lambda record: record.id in recovered)
        yield _finding(case, group, symptoms, is_recovered=group[0].id in recovered)


def _has_failed(record: Record) -> bool:
    """A program that gives up on a breakpoint's silence cancels its call."""
    is_given_up = record.outcome == "cancelled" and is_by_a_breakpoint(record)
    return is_given_up or record.outcome in _BAD_ENDINGS


def _is_accounted_for(case: Case, record: Record) -> bool:
    """Other findings name a model call for what it was sent, which need not be why it failed."""
    return is_out_of_steps(record) or (record.id in case.explained and record.kind != "model")


def _errand(record: Record) -> Hashable:
    """The same for each try at one thing."""
    what = record.title if record.kind != "model" else record.model
    return record.kind, record.url, what


def _cause(record: Record) -> Hashable:
    cause = cause_of(record)
    is_plain = cause.rule == "failed" and not record.status
    words = _ID.sub("", record.error or "")[:_TELLING_START] if is_plain else record.status
    return cause, record.kind, record.host or record.tool, record.model, words


def _is_symptom(case: Case, record: Record, recovered: set[str]) -> bool:
    children = case.children(record.id) if record.kind != "model" else ()
    # An agent's run outlives a failed tool, so there only its last step can have ended it.
    is_agent = record.kind in ("run", "sampling") and record.source in RUNTIME_SOURCES
    return any(
        _has_failed(child) and child.id not in recovered
        for child in (children[-1:] if is_agent else children)
    ) or (record.outcome == "truncated" and any(c.id in case.explained for c in children[-1:]))


def _finding(
    case: Case, records: Sequence[Record], symptoms: set[str], *, is_recovered: bool
) -> Finding:
    record, cause = records[0], cause_of(records[0])
    wait = case.facts(record).retry_after
    names = {"it": subject(record), "host": record.host or "The server", "seq": record.seq}
    names |= {"status": record.status, "again": try_again(record)}
    return Finding(
        cause.rule,
        cause.title.format_map(names),
        lines(
            "The error's text was withheld." if record.error == WITHHELD else quote(record.error),
            quote(wait, "retry-after: "),
            _aftermath(case, record),
            how_often(len(records)),
            "A later try worked." if is_recovered else "",
        ),
        cause.next_step.format_map(names),
        distinct(*records, *(one for r in records for one in _victims(case, r, symptoms))),
        cause.likelihood - (_RECOVERED if is_recovered else _ASIDE * _is_aside(case, record)),
    )


def _is_aside(case: Case, record: Record) -> bool:
    """A request for no tool, such as telemetry, that the program outlived."""
    has_ended_well = case.ending is not None and case.ending.outcome == "ok"
    return record.kind == "http" and has_ended_well and not case.use_of(record)


def _aftermath(case: Case, record: Record) -> str:
    use = case.use_of(record)
    if use and use.told and use.step and use.step.outcome == "ok":
        return lines(f"{subject(use.step)} passed this on as a success:", quote(use.told))
    return ""


def _victims(case: Case, record: Record, symptoms: set[str]) -> Iterator[Record]:
    seen = set()
    while (parent := case.parent(record)) and parent.id in symptoms and parent.id not in seen:
        seen.add(parent.id)
        yield (record := parent)
