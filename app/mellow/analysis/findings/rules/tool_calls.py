"""A model asked for a tool, and the tool did not run."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.finding import (
    Finding,
    distinct,
    grouped,
    how_often,
    lines,
    quote,
    try_again,
)
from mellow.analysis.findings.tool_uses import ToolUse
from mellow.base.jsontext import sequence
from mellow.base.records import Record
from mellow.base.text import one_line

# How Mellow's runtime ends its complaint about arguments.
_REFUSED_ARGUMENTS = re.compile(r" takes: [^\n]*\.$|^JSON has no NaN")
_BY_THE_AGENTS_FILE = re.compile("the agent's file|this tool needs approval")
_RECOVERED = 40


def denied_tools(case: Case) -> Iterator[Finding]:
    denied = (r for r in case.unexplained("tool") if r.outcome == "denied")
    for steps in grouped(denied, lambda step: (step.tool, step.error)):
        step = steps[0]
        approvals = [r for one in steps for r in case.children(one.id) if r.kind == "approval"]
        yield Finding(
            "tool-denied",
            f"{step.tool} was {'not approved, so it never ran' if approvals else 'blocked'}",
            lines(quote(step.error), how_often(len(steps))),
            _how_to_approve(case, step) if approvals else f"See what blocked it. {try_again(step)}",
            distinct(*approvals, *steps),
            88,
        )


def _how_to_approve(case: Case, step: Record) -> str:
    is_a_fork = bool(case.ending and case.ending.replay_of and case.ending.source != "run")
    if is_a_fork and not _BY_THE_AGENTS_FILE.search(step.error or ""):
        return (
            "A fork asks before it repeats a side effect, whatever the agent's file says. Approve "
            f"it when asked, or give its result: {try_again(step, '--result TEXT')}"
        )
    return f"Approve it when asked, or set its approval in the agent's file. {try_again(step)}"


def unknown_tools(case: Case) -> Iterator[Finding]:
    for uses in grouped(case.uses, lambda use: use.call.name):
        first, name = uses[0], uses[0].call.name
        if _is_unknown(case, first):
            offer = case.offer(first.asker)
            offered = list(offer.tools) if offer else []
            nearest = "".join(f" The nearest is {n}." for n in get_close_matches(name, offered, 1))
            yield Finding(
                "unknown-tool",
                f"The model called {one_line(name, 40)}, which is not among its tools",
                lines(
                    quote(str(first.call)),
                    f"It was offered: {one_line(', '.join(offered)) or 'no tools'}.{nearest}",
                    how_often(len(uses)),
                ),
                "Register the tool, or take its name out of the prompt. "
                + try_again(first.asker.record, "--instructions TEXT"),
                _records(uses),
                88,
            )


def bad_arguments(case: Case) -> Iterator[Finding]:
    for uses in grouped(case.uses, lambda use: use.call.name):
        offer = case.offer(uses[0].asker)
        spec = offer.tools.get(uses[0].call.name) if offer else None
        required = sequence(spec.schema.get("required")) if spec else []
        faulty = [(use, fault) for use in uses if (fault := _fault(case, use, required))]
        if faulty and not _is_unknown(case, uses[0]):
            (first, fault), is_recovered = faulty[0], faulty[-1][0] is not uses[-1]
            yield Finding(
                "bad-arguments",
                f"The model gave {one_line(first.call.name, 40)} arguments that do not fit",
                lines(
                    quote(str(first.call)),
                    one_line(fault, 300),
                    how_often(len(faulty)),
                    "A later call got them right." if is_recovered else "",
                ),
                "Describe the parameters more plainly, or add an example. "
                + try_again(first.asker.record, "--instructions TEXT"),
                _records([use for use, _ in faulty]),
                84 - _RECOVERED * is_recovered,
            )


def written_calls(case: Case) -> Iterator[Finding]:
    turns = [turn for turn in case.turns if turn.written_call]
    offer = case.offer(turns[0]) if turns else None
    if offer and (name := turns[0].written_call) in offer.tools and not turns[0].following:
        yield Finding(
            "call-as-text",
            f"The model wrote its call of {name} as text, so nothing ran it",
            lines(quote(turns[0].said.text), how_often(len(turns))),
            "Check that the server's chat template parses this model's tool calls: "
            "`mellow doctor --probe` tries one. "
            + try_again(turns[0].record, "--model PROVIDER/MODEL"),
            [turn.record for turn in turns],
            86,
        )


def _is_unknown(case: Case, use: ToolUse) -> bool:
    if use.step and (use.step.error or "").startswith("There is no tool"):
        return True
    offer = case.offer(use.asker)
    # A span may leave the tools out, and one with no schema may stand for others.
    if not offer or not offer.tools or not all(spec.schema for spec in offer.tools.values()):
        return False
    return use.call.name not in offer.tools and not _worked(case, use)


def _fault(case: Case, use: ToolUse, required: Sequence[object]) -> str | None:
    if (given := use.call.parsed_arguments()) is None:
        return "They are not a whole JSON object."
    if use.step and _REFUSED_ARGUMENTS.search(use.step.error or ""):
        return use.step.error
    missing = [name for name in required if isinstance(name, str) and name not in given]
    return f"They lack {', '.join(missing)}." if missing and not _worked(case, use) else None


def _worked(case: Case, use: ToolUse) -> bool:
    return bool(use.step and use.step.outcome == "ok" and not case.facts(use.step).complaints)


def _records(uses: Sequence[ToolUse]) -> list[Record]:
    return distinct(*(record for use in uses for record in (use.asker.record, use.step)))
