"""Tells whether an agent got over a tool call that failed."""

from collections.abc import Sequence

from mellow.analysis.findings.case import Case, ToolStep
from mellow.analysis.findings.results import is_empty
from mellow.analysis.findings.wording import blames_earlier_faults
from mellow.base.records import Record

WORKED_LATER = "A later try worked."
_FAILURES_IN_A_ROW = 3


def recovery_from(case: Case, record: Record) -> str | None:
    """A sentence on how the agent got over this failed tool call or its request, or None."""
    step = case.step_of(record)
    if step is None:
        return None
    own_later = case.steps_after(step)
    if step.has_worked:
        # The tool hid the failure from the model, so only the same call can make up for it.
        is_repeated = any(one.call == step.call and _is_clean(case, one) for one in own_later)
        if is_repeated:
            return WORKED_LATER
        return None
    good = [one for one in own_later if _is_clean(case, one)]
    if step.effect == "check":
        return _recovery_from_checks(case)
    if any(_is_retry(one, step) for one in good):
        return WORKED_LATER
    if _has_gone_another_way(step, good):
        return "The agent went on in another way."
    if step.turn and case.has_user_spoken_after(step.turn) and not _stays_broken(case, step):
        return "The conversation went on."
    starter = case.starter_of(step.record)
    if starter and any(_is_clean(case, one) for one in case.steps_after(starter)):
        return "It was a sub-agent's call, and the main agent went on."
    return None


def _stays_broken(case: Case, step: ToolStep) -> bool:
    """Whether the last few calls of this tool all failed."""
    last_tries = [one for one in case.steps if _is_retry(one, step)][-_FAILURES_IN_A_ROW:]
    return len(last_tries) == _FAILURES_IN_A_ROW and not any(one.has_worked for one in last_tries)


def _recovery_from_checks(case: Case) -> str | None:
    """A sentence on why a failed check did no harm, or None.

    Tests are expected to fail along the way, so only their last run counts.
    """
    last = [step for step in case.steps if step.effect == "check"][-1]
    if last.has_worked:
        return "A later check passed."
    if any(step.has_written for step in case.steps_after(last)):
        return "The agent then changed something, but did not check again."
    if case.main_turns and blames_earlier_faults(case.main_turns[-1].answer.text):
        return "The answer says that its work is not the cause."
    return None


def _is_clean(case: Case, step: ToolStep) -> bool:
    """Whether the call and all its requests worked, and it gave something."""
    if not step.has_worked or is_empty(step.result or ""):
        return False
    requests = [one for one in case.children(step.record.id) if one.kind == "http"]
    return all(one.outcome == "ok" and not case.facts(one).hidden_errors for one in requests[-1:])


def _is_retry(later: ToolStep, failed: ToolStep) -> bool:
    return (later.call.name, later.effect) == (failed.call.name, failed.effect)


def _has_gone_another_way(failed: ToolStep, good: Sequence[ToolStep]) -> bool:
    """Whether later work made up for the failure. Only another write makes up for a write."""
    if failed.effect == "write":
        return any(one.effect == "write" for one in good)
    return any(one.effect not in ("bookkeeping", "ending") for one in good)
