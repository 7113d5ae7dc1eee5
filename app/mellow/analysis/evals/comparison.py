"""Two sets of judged runs, paired by case: what broke, what was fixed, and what it costs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any, Literal, get_args

from mellow.analysis.evals.chance import SIGNIFICANCE, Count, interval, p_value
from mellow.analysis.evals.judge import Trial
from mellow.base.units import MILLISECOND

Verdict = Literal["broken", "blocked", "fixed", "same"]
"""In the order in which a result lists them."""

_WHY_UNJUDGED = {
    "user": "You marked the earlier run, and nothing here checks what you saw. "
    "Give requirements, or mark this run too.",
    "import": "The earlier run's verdict was imported, and nothing here checks the same. "
    "Give requirements, or mark this run.",
    "requirements": "Only the earlier run was checked against requirements. Give them again.",
}


@dataclass(frozen=True, slots=True)
class Side:
    """The runs of one case, before or after the change."""

    trials: Sequence[Trial] = ()

    @property
    def judged(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.passed is not None]

    @property
    def count(self) -> Count:
        judged = self.judged
        return Count(sum(trial.passed is True for trial in judged), len(judged))

    def example(self, passed: bool | None) -> Trial | None:
        """A run with this verdict, or else any."""
        fitting = (trial for trial in self.trials if trial.passed is passed)
        return next(fitting, self.trials[0] if self.trials else None)

    def mean(self, measure: Callable[[Trial], float | None]) -> float | None:
        known = [value for value in map(measure, self.judged) if value is not None]
        if not known or len(known) < len(self.judged):
            return None
        return fmean(known)


@dataclass(frozen=True)
class CaseResult:
    """How one case fared before and after the change."""

    case: str
    before: Side
    after: Side

    @cached_property
    def verdict(self) -> Verdict:
        before = self.before.count.share
        after = self.after.count.share
        if before is None or after is None:
            return "blocked"
        if after < before:
            return "broken"
        if len(self.after.judged) < len(self.after.trials):
            return "blocked"
        return "fixed" if after > before else "same"

    @property
    def pair(self) -> tuple[Trial | None, Trial | None]:
        """An earlier and a later run that show the verdict best."""
        if self.verdict == "blocked":
            return self.before.example(None), self.after.example(None)
        if self.verdict == "same":
            return self.before.example(False), self.after.example(False)
        is_fixed = self.verdict == "fixed"
        return self.before.example(not is_fixed), self.after.example(is_fixed)

    @property
    def reason(self) -> str:
        """Why it fails or is blocked now. For a case that was fixed, why it failed."""
        before, after = self.pair
        if after and after.reason:
            return after.reason
        if before and before.passed is None:
            return f"The earlier run: {before.reason}"
        return before.reason if before else ""

    @property
    def p_value(self) -> float:
        return p_value([(self.before.count, self.after.count)])

    @property
    def could_be_chance(self) -> bool:
        """Whether its runs disagree among themselves too much for the difference to count."""
        varies = any(0 < side.count.passed < side.count.runs for side in (self.before, self.after))
        return self.verdict in ("broken", "fixed") and varies and self.p_value > SIGNIFICANCE

    def as_json(self) -> dict[str, Any]:
        return {
            "case": self.case,
            "before": self.before.count.share,
            "after": self.after.count.share,
            "verdict": self.verdict,
            "reason": self.reason,
            "p_value": self.p_value,
            "could_be_chance": self.could_be_chance,
            "before_runs": [trial.as_json() for trial in self.before.trials],
            "after_runs": [trial.as_json() for trial in self.after.trials],
        }


@dataclass(frozen=True)
class Comparison:
    """The result of an eval."""

    cases: Sequence[CaseResult]
    """Those that have runs on both sides, the broken ones first."""
    only_before: Sequence[str] = ()
    only_after: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)

    def with_verdict(self, verdict: Verdict) -> list[CaseResult]:
        return [case for case in self.cases if case.verdict == verdict]

    @property
    def has_passed(self) -> bool:
        return not any(case.verdict in ("broken", "blocked") for case in self.cases)

    @cached_property
    def compared(self) -> list[CaseResult]:
        """The cases that have a verdict on both sides. Only they count in the totals."""
        return [case for case in self.cases if case.before.judged and case.after.judged]

    @property
    def counts(self) -> tuple[Count, Count]:
        """The runs that passed, before and after."""
        before = Side([trial for case in self.compared for trial in case.before.trials])
        after = Side([trial for case in self.compared for trial in case.after.trials])
        return before.count, after.count

    @cached_property
    def p_value(self) -> float:
        return p_value((case.before.count, case.after.count) for case in self.compared)

    @property
    def could_be_chance(self) -> bool:
        """Whether the overall change in the pass rate could be chance."""
        return self.p_value > SIGNIFICANCE

    @property
    def is_repeated(self) -> bool:
        return any(len(case.before.trials) + len(case.after.trials) > 2 for case in self.cases)

    def total(self, measure: Callable[[Trial], float | None]) -> tuple[float, float] | None:
        """What one run of each case takes, before and after. None if a run's part is unknown."""
        before = 0.0
        after = 0.0
        for case in self.compared:
            earlier = case.before.mean(measure)
            later = case.after.mean(measure)
            if earlier is None or later is None:
                return None
            before += earlier
            after += later
        return (before, after) if self.compared else None

    def as_json(self) -> dict[str, Any]:
        totals = {
            "tokens": self.total(lambda trial: trial.tokens),
            "cost": self.total(lambda trial: trial.cost),
            "model_ms": self.total(lambda trial: trial.model_us and trial.model_us / MILLISECOND),
        }
        sides = {}
        for index, name in enumerate(("before", "after")):
            count = self.counts[index]
            sides[name] = count._asdict() | {"interval": list(interval(*count))}
            sides[name] |= {key: total and total[index] for key, total in totals.items()}
        return {
            "cases": [case.as_json() for case in self.cases],
            **{verdict: len(self.with_verdict(verdict)) for verdict in get_args(Verdict)},
            **sides,
            "p_value": self.p_value,
            "could_be_chance": self.could_be_chance,
            "only_before": list(self.only_before),
            "only_after": list(self.only_after),
            "notes": self.notes,
        }


def compare_sets(before: Iterable[Trial], after: Iterable[Trial]) -> Comparison:
    earlier = by_case(before)
    later = by_case(after)
    cases = []
    for case, trials in earlier.items():
        if case in later:
            judged_alike = [_without_unreliable_verdict(trial, trials) for trial in later[case]]
            cases.append(CaseResult(case, Side(trials), Side(judged_alike)))
    cases.sort(key=lambda case: get_args(Verdict).index(case.verdict))
    return Comparison(
        cases,
        only_before=[case for case in earlier if case not in later],
        only_after=[case for case in later if case not in earlier],
    )


def by_case(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    grouped: dict[str, list[Trial]] = {}
    for trial in trials:
        grouped.setdefault(trial.case, []).append(trial)
    return grouped


def _without_unreliable_verdict(trial: Trial, earlier: Sequence[Trial]) -> Trial:
    """The later run, without a verdict from a check that got an earlier run wrong.

    If a run exited with 0 and was marked as failed, the next run's 0 does not show a fix.
    """
    if trial.is_overruled or trial.passed is None:
        return trial
    missed = [
        one
        for one in earlier
        if one.is_overruled and one.checked is trial.checked and one.passed is not one.checked
    ]
    for one in missed:
        if one.behaviour == trial.behaviour:
            return replace(trial, passed=one.passed, reason=one.reason, judged_by=one.judged_by)
    if missed:
        return replace(trial, passed=None, reason=_WHY_UNJUDGED.get(missed[0].judged_by or "", ""))
    return trial
