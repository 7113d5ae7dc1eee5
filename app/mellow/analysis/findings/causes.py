"""Groups the findings of many runs by their cause."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mellow.analysis.findings.contrast import contrast
from mellow.analysis.findings.diagnosis import findings_among
from mellow.analysis.findings.finding import Finding
from mellow.analysis.findings.good_runs import GoodRuns
from mellow.base.errors import MellowError
from mellow.base.jsontext import Json
from mellow.store.read.reader import LogReader
from mellow.store.read.traces import long_running, records_in_trace


class Occurrence(NamedTuple):
    """A run that has a cause, with its verdict."""

    trace_id: str
    passed: bool | None
    finding: Finding


@dataclass(slots=True)
class Cause:
    """One rule's findings on one tool or host. A run counts once."""

    rule: str
    subject: str | None
    runs: list[Occurrence] = field(default_factory=list)

    def count(self, *, passed: bool) -> int:
        return sum(run.passed is passed for run in self.runs)

    @property
    def example(self) -> Occurrence:
        """A run with the commonest title, and one that failed if there is one."""
        titles = Counter(run.finding.title for run in self.runs)
        return max(self.runs, key=lambda run: (run.passed is False, titles[run.finding.title]))

    def as_json(self) -> Json:
        return {
            "rule": self.rule,
            "subject": self.subject,
            "title": self.example.finding.title,
            "runs": len(self.runs),
            "failed": self.count(passed=False),
            "passed": self.count(passed=True),
            "trace_ids": [run.trace_id for run in self.runs],
        }


@dataclass(frozen=True, slots=True)
class Causes:
    """What many runs have in common."""

    verdicts: dict[str, bool | None]
    """Whether each run passed, by its trace's id."""
    causes: Sequence[Cause]
    """The causes, commonest first."""

    @property
    def with_findings(self) -> set[str]:
        """The ids of the traces that have a finding."""
        return {run.trace_id for cause in self.causes for run in cause.runs}

    @property
    def failed(self) -> list[str]:
        return [trace_id for trace_id, passed in self.verdicts.items() if passed is False]

    @property
    def unexplained(self) -> list[str]:
        """The runs that failed, and have no finding."""
        explained = self.with_findings
        return [trace_id for trace_id in self.failed if trace_id not in explained]

    def as_json(self) -> Json:
        return {
            "runs": len(self.verdicts),
            "failed": len(self.failed),
            "with_findings": len(self.with_findings),
            "causes": [cause.as_json() for cause in self.causes],
            "unexplained": self.unexplained,
        }


async def common_causes(
    log: LogReader, trace_ids: Sequence[str], progress: Callable[[int, int], None] | None = None
) -> Causes:
    """Diagnoses each run as `mellow why` does, and groups the findings."""
    good_runs = GoodRuns(log)
    labels = await good_runs.labels(trace_ids)
    running = {record.trace_id for record in await long_running(log)}
    causes: dict[tuple[str, str | None], Cause] = {}
    # Case by case, so that each good run is read once.
    for done, trace_id in enumerate(sorted(trace_ids, key=lambda one: labels[one].case or ""), 1):
        findings = await findings_among(log, await records_in_trace(log, trace_id, 0))
        if trace_id not in running:
            findings += await _contrasts(good_runs, trace_id)
        # Reversed, so that the first finding of each cause is the one that stays.
        by_cause = {(one.rule, one.subject): one for one in reversed(findings)}
        for key, finding in by_cause.items():
            cause = causes.setdefault(key, Cause(*key))
            cause.runs.append(Occurrence(trace_id, labels[trace_id].passed, finding))
        if progress:
            progress(done, len(trace_ids))
    ordered = sorted(causes.values(), key=lambda one: (-len(one.runs), -one.count(passed=False)))
    return Causes({trace_id: labels[trace_id].passed for trace_id in trace_ids}, ordered)


async def _contrasts(good_runs: GoodRuns, trace_id: str) -> list[Finding]:
    good = await good_runs.examples_for(trace_id)
    if not good:
        return []
    try:
        return contrast(await good_runs.conduct(trace_id), good)
    except MellowError:  # It is damaged, or was pruned just now.
        return []
