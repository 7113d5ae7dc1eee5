"""Rules for a tool that a model asked for, and that did not run."""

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
from mellow.analysis.findings.recovery import recovery_from
from mellow.analysis.findings.tool_uses import ToolUse
from mellow.base.jsontext import sequence
from mellow.base.records import Record
from mellow.base.text import one_line

# How Mellow's runtime ends its complaint about arguments.
_REFUSED_ARGUMENTS = re.compile(r" takes: [^\n]*\.$|^JSON has no NaN")
_BY_THE_AGENTS_FILE = re.compile("the agent's file|this tool needs approval")


def denied_tools(case: Case) -> Iterator[Finding]:
    denied = (record for record in case.unexplained("tool") if record.outcome == "denied")
    for steps in grouped(denied, lambda step: (step.tool, step.error)):
        step = steps[0]
        approvals = [r for one in steps for r in case.children(one.id) if r.kind == "approval"]
        if approvals:
            title = f"{step.tool} was not approved, so it never ran"
            advice = _how_to_approve(case, step)
        else:
            title = f"{step.tool} was blocked"
            advice = f"See what blocked it. {try_again(step)}"
        evidence = lines(quote(step.error), how_often(len(steps)))
        records = distinct(*approvals, *steps)
        yield Finding("tool-denied", title, evidence, advice, records, 88, subject=step.tool)


def _how_to_approve(case: Case, step: Record) -> str:
    is_a_fork = bool(case.run and case.run.replay_of and case.run.source != "run")
    if is_a_fork and not _BY_THE_AGENTS_FILE.search(step.error or ""):
        return (
            "A fork asks before it repeats a side effect, whatever the agent's file says. Approve "
            f"it when asked, or give its result: {try_again(step, '--result TEXT')}"
        )
    return f"Approve it when asked, or set its approval in the agent's file. {try_again(step)}"


def unknown_tools(case: Case) -> Iterator[Finding]:
    for uses in grouped(case.uses, lambda use: use.call.name):
        first = uses[0]
        name = first.call.name
        if _is_unknown(case, first):
            limits = case.limits(first.turn)
            offered = list(limits.tools) if limits else []
            nearest = ""
            if similar := get_close_matches(name, offered, 1):
                nearest = f" The nearest is {similar[0]}."
            yield Finding(
                "unknown-tool",
                f"The model called {one_line(name, 40)}, which is not among its tools",
                lines(
                    quote(str(first.call)),
                    f"It was offered: {one_line(', '.join(offered)) or 'no tools'}.{nearest}",
                    how_often(len(uses)),
                ),
                "Register the tool, or take its name out of the prompt. "
                + try_again(first.turn.record, "--instructions TEXT"),
                _records(uses),
                88,
                excuse=_recovery(case, uses[-1]),
                subject=name,
            )


def bad_arguments(case: Case) -> Iterator[Finding]:
    for uses in grouped(case.uses, lambda use: use.call.name):
        limits = case.limits(uses[0].turn)
        required: Sequence[object] = []
        if limits and uses[0].call.name in limits.tools:
            required = sequence(limits.tools[uses[0].call.name].schema.get("required"))
        faults = {use: _fault(case, use, required) for use in uses}
        faulty = [use for use in uses if faults[use]]
        if not faulty or _is_unknown(case, uses[0]):
            continue
        first = faulty[0]
        recovery = _recovery(case, faulty[-1])
        if faulty[-1].turn is not uses[-1].turn:
            recovery = "A later call got them right."
        yield Finding(
            "bad-arguments",
            f"The model gave {one_line(first.call.name, 40)} arguments that do not fit",
            lines(
                quote(str(first.call)),
                one_line(faults[first] or "", 300),
                how_often(len(faulty)),
            ),
            "Describe the parameters more plainly, or add an example. "
            + try_again(first.turn.record, "--instructions TEXT"),
            _records(faulty),
            84,
            excuse=recovery,
            subject=first.call.name,
        )


def calls_in_text(case: Case) -> Iterator[Finding]:
    """Finds a tool call that the model wrote into its answer's text."""
    turns = [turn for turn in case.turns if turn.call_in_text]
    if not turns:
        return
    limits = case.limits(turns[0])
    name = turns[0].call_in_text
    if limits and name in limits.tools and not turns[0].next_turn:
        yield Finding(
            "call-as-text",
            f"The model wrote its call of {name} as text, so nothing ran it",
            lines(quote(turns[0].answer.text), how_often(len(turns))),
            "Check that the server's chat template parses this model's tool calls: "
            "`mellow doctor --probe` tries one. "
            + try_again(turns[0].record, "--model PROVIDER/MODEL"),
            [turn.record for turn in turns],
            86,
        )


def _recovery(case: Case, use: ToolUse) -> str | None:
    return recovery_from(case, use.step) if use.step else None


def _is_unknown(case: Case, use: ToolUse) -> bool:
    if use.step and (use.step.error or "").startswith("There is no tool"):
        return True
    limits = case.limits(use.turn)
    # A span may leave the tools out, and one with no schema may stand for others.
    if not limits or not limits.tools or not all(spec.schema for spec in limits.tools.values()):
        return False
    return use.call.name not in limits.tools and not _worked(case, use)


def _fault(case: Case, use: ToolUse, required: Sequence[object]) -> str | None:
    """A sentence on what is wrong with the call's arguments, or None."""
    arguments = use.call.parsed_arguments()
    if arguments is None:
        return "They are not a whole JSON object."
    if use.step and _REFUSED_ARGUMENTS.search(use.step.error or ""):
        return use.step.error
    missing = [name for name in required if isinstance(name, str) and name not in arguments]
    if missing and not _worked(case, use):
        return f"They lack {', '.join(missing)}."
    return None


def _worked(case: Case, use: ToolUse) -> bool:
    return bool(use.step and use.step.outcome == "ok" and not case.facts(use.step).hidden_errors)


def _records(uses: Sequence[ToolUse]) -> list[Record]:
    return distinct(*(record for use in uses for record in (use.turn.record, use.step)))
