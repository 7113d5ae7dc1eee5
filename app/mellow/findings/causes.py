"""What a failed record's status and error text say about its cause."""

import re
from collections.abc import Callable
from typing import NamedTuple

from mellow.records import Record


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
