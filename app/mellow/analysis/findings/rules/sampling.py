"""Rules for requirements that fail, repairs that do not help, and sampling that takes long."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mellow.analysis.findings.case import Case
from mellow.analysis.findings.finding import Finding, distinct, grouped, lines, quote, try_again
from mellow.base.records import Record
from mellow.base.text import one_line, plural, split_lines
from mellow.base.units import format_duration
from mellow.capture.linking import end_of

_FAILED_MARK = "✗ "
_REQUIREMENTS_SHOWN = 3


class _Attempt(NamedTuple):
    """One try at an answer: its check, the step that holds it, and its model calls."""

    check: Record
    step: Record | None
    calls: Sequence[Record]
    answer: str
    unmet: dict[str, str]
    """Each requirement that failed, and its line of the report."""

    @property
    def has_passed(self) -> bool:
        return self.check.outcome == "ok"


def failed_requirements(case: Case) -> Iterator[Finding]:
    checks = (r for r in case.unexplained("validation") if r.outcome in ("ok", "failed"))
    attempts = [_attempt(case, check) for check in checks]
    for loop in grouped(attempts, lambda one: one.step.parent_id if one.step else one.check.id):
        failed = [attempt for attempt in loop if not attempt.has_passed]
        if failed and len(failed) < len(loop):
            yield _slow_sampling(loop, failed)
        elif failed:
            yield _unmet(case, failed)
            if len(failed) > 1:
                yield _futile_repair(case, failed)


def _attempt(case: Case, check: Record) -> _Attempt:
    parent = case.parent(check)
    facts = case.facts(check)
    step = parent if parent and parent.kind == "sampling" else None
    calls = []
    if step:
        calls = [r for r in case.children(step.id) if r.kind == "model"]
    marked = [line[2:] for line in split_lines(facts.result or "") if line.startswith(_FAILED_MARK)]
    unmet = {line.partition(": ")[0]: line for line in marked}
    return _Attempt(check, step, calls, facts.input, unmet)


def _unmet(case: Case, attempts: Sequence[_Attempt]) -> Finding:
    last = attempts[-1]
    always = _always_unmet(attempts)
    names = always or list(last.unmet)
    what = "the requirements"
    if len(always) == 1:
        what = f'"{one_line(names[0], 44)}"'
    reasons = [quote(last.unmet[name], _FAILED_MARK) for name in names[:_REQUIREMENTS_SHOWN]]
    records = _evidence(attempts[::-1])
    loop = case.parent(last.step) if last.step else None
    if loop and loop.outcome != "ok":
        records.append(loop)
    return Finding(
        "requirement-unmet",
        f"The answer did not meet {what} in {plural(len(attempts), 'attempt')}",
        lines(lines(*reasons) or quote(last.check.error), quote(last.answer, "last answer: ")),
        "If the answer is right, fix the check. If not, put the requirement in the prompt. "
        + try_again(_first_call(attempts[0]) or last.check, "--instructions TEXT"),
        distinct(*records),
        72,
    )


def _futile_repair(case: Case, attempts: Sequence[_Attempt]) -> Finding:
    last = attempts[-1]
    why, advice = _why_repair_failed(case, attempts)
    feedback = case.facts(last.step).input if last.step else ""
    compare = ""
    if attempts[0].calls and last.calls:
        pair = f"{attempts[0].calls[-1].seq} {last.calls[-1].seq}"
        compare = f" `mellow diff {pair}` compares the first attempt with the last."
    return Finding(
        "repair-not-helping",
        f"Trying again did not help: {why}",
        lines(
            quote(feedback, "feedback: "),
            f"{plural(len(attempts), 'attempt')} took {_time_of(attempts)}, and all failed.",
        ),
        advice + compare,
        distinct(*last.calls[:1], *(attempt.step or attempt.check for attempt in attempts)),
        60,
    )


def _why_repair_failed(case: Case, attempts: Sequence[_Attempt]) -> tuple[str, str]:
    """Why trying again did not help, and what to do about it."""
    first, second = [
        case.facts(one.calls[0]).request if one.calls else None for one in attempts[:2]
    ]
    is_same_prompt = first and second and first.history == second.history
    first_step = attempts[0].step
    if is_same_prompt or (first_step and first_step.role == "rejection"):
        return "the model was not told what failed", 'Use a strategy that does, such as "repair".'
    if attempts[0].answer and len({attempt.answer for attempt in attempts}) == 1:
        advice = "Give the requirement a plainer text, raise the temperature, or change the model."
        return "the model gave the same answer despite the feedback", advice
    if attempts[0].unmet and not _always_unmet(attempts):
        return "meeting one requirement broke another", "Check that they can all be met at once."
    advice = "Check that the feedback says how to pass, and that the model has the facts to do so."
    return "each retry failed the same requirement", advice


def _slow_sampling(attempts: Sequence[_Attempt], failed: Sequence[_Attempt]) -> Finding:
    reasons = {name: line for attempt in failed for name, line in attempt.unmet.items()}
    return Finding(
        "slow-sampling",
        f"Sampling took {plural(len(attempts), 'attempt')} to meet the requirements",
        lines(
            *(quote(line, _FAILED_MARK) for line in [*reasons.values()][:_REQUIREMENTS_SHOWN]),
            f"Rejected answers took {_time_of(failed)} of {_time_of(attempts)}.",
        ),
        "Put what failed in the first prompt. "
        + try_again(_first_call(failed[0]) or failed[0].check, "--instructions TEXT"),
        _evidence(failed),
        30,
    )


def _first_call(attempt: _Attempt) -> Record | None:
    return next(iter(attempt.calls), None)


def _always_unmet(attempts: Sequence[_Attempt]) -> list[str]:
    """The requirements that failed in every attempt."""
    return [name for name in attempts[-1].unmet if all(name in one.unmet for one in attempts)]


def _evidence(attempts: Sequence[_Attempt]) -> list[Record]:
    return distinct(*(one.check for one in attempts), *(one.step for one in attempts))


def _time_of(attempts: Sequence[_Attempt]) -> str:
    steps = [attempt.step or attempt.check for attempt in attempts]
    return format_duration(sum(end_of(step) - step.started_us for step in steps))
