"""All that `mellow why` says of one trace: the rules' findings, the contrast, and the notes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mellow.analysis.diff import first_differing_action
from mellow.analysis.findings.case import open_case
from mellow.analysis.findings.conduct import Conduct
from mellow.analysis.findings.contrast import contrast, is_comparable
from mellow.analysis.findings.diagnosis import apply_rules
from mellow.analysis.findings.finding import Finding
from mellow.analysis.findings.good_runs import MAX_GOOD_RUNS, GoodRuns
from mellow.analysis.findings.notes import notes_on
from mellow.analysis.findings.wording import without_thoughts
from mellow.base.errors import MellowError, UsageError
from mellow.base.jsontext import Json
from mellow.base.records import Record
from mellow.base.text import one_line, plural
from mellow.store.read.reader import LogReader
from mellow.store.read.traces import long_running

_MORE_LIKELY_IF_ASKED_FOR = 24
_IDS_SHOWN = 3


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """What may have gone wrong in a trace, or in one record that is in none."""

    records: Sequence[Record]
    """The trace's records. Some may be in flight."""
    findings: Sequence[Finding]
    """The findings, likeliest first."""
    notes: Sequence[str]
    conduct: Conduct | None = None
    """What the run did. None for a lone record, and where the content is damaged."""
    good_runs: Sequence[str] = ()
    """The ids of the traces that it was set beside."""

    @property
    def trace_id(self) -> str | None:
        return self.records[0].trace_id

    @property
    def is_running(self) -> bool:
        return not all(record.seq for record in self.records)

    @property
    def asked(self) -> str | None:
        """What the user last asked."""
        if self.conduct and self.conduct.asked:
            return self.conduct.asked[-1]
        return None

    @property
    def answer(self) -> str | None:
        """The run's final answer, without any reasoning that is written into it."""
        if self.conduct is None:
            return None
        return without_thoughts(self.conduct.run.answer) or None

    def as_json(self) -> Json:
        writes = self.conduct.writes if self.conduct else []
        return {
            "trace_id": self.trace_id,
            "findings": [finding.as_json() for finding in self.findings],
            "notes": list(self.notes),
            "against": list(self.good_runs),
            "asked": self.asked,
            "changed": [
                {"id": one.step.id, "seq": one.step.seq, "call": str(one.call)} for one in writes
            ],
            "answer": self.answer,
        }


async def explain_trace(
    log: LogReader, records: Sequence[Record], against: Sequence[str] = ()
) -> Diagnosis:
    """Diagnoses a trace's records, of which there must be one at least.

    It is set beside the traces `against`, or else beside the passing runs of its case. Raises
    UsageError if `against` cannot be used.
    """
    trace_id = records[0].trace_id
    logged = [record for record in records if record.seq]
    running = [one for one in await long_running(log) if trace_id and one.trace_id == trace_id]
    case = None
    found: list[Finding] = []
    if logged:
        case = await open_case(log, logged)
        found = await apply_rules(log, case)
    findings = [finding for finding in found if not finding.excuse]
    diagnosis = Diagnosis(records, findings, notes_on(case, found, running))
    if not trace_id or not logged:
        if against:
            raise UsageError("Only a run can be contrasted. Name one that `mellow trace` lists.")
        return diagnosis
    runs = GoodRuns(log)
    try:
        diagnosis = replace(diagnosis, conduct=await runs.conduct(trace_id))
    except MellowError:
        if against:
            raise
        return diagnosis  # A note says that it is damaged.
    if against:
        others = [other for other in against if other != trace_id]
        if not others:
            raise UsageError("A run is not contrasted with itself. Name a good run of its task.")
        good = [await runs.conduct(other) for other in others[-MAX_GOOD_RUNS:]]
        return _with_contrast(diagnosis, good, is_asked_for=True)
    if running or diagnosis.is_running:
        return diagnosis  # What seems to be missing may yet come.
    return _with_contrast(diagnosis, await runs.examples_for(trace_id), is_asked_for=False)


def _with_contrast(
    diagnosis: Diagnosis, good: Sequence[Conduct], *, is_asked_for: bool
) -> Diagnosis:
    run = diagnosis.conduct
    if run is None or not good:
        return diagnosis
    bonus = _MORE_LIKELY_IF_ASKED_FOR if is_asked_for else 0
    found = [replace(one, likelihood=one.likelihood + bonus) for one in contrast(run, good)]
    ids = [one.trace_id[:8] for one in good[:_IDS_SHOWN]]
    if len(good) > _IDS_SHOWN:
        ids.append("…")
    note = f"Contrasted with {plural(len(good), 'good run')} ({', '.join(ids)})."
    if not is_comparable(run, good):
        note += " Too little of their content was kept to compare what they did."
    elif not found:
        note += " No write and no skipped tool sets it apart."
        if is_asked_for or run.run.timeline.summary.labels.passed is False:
            note += f" {_first_difference(run, good[0])}"
    return replace(
        diagnosis,
        findings=sorted([*diagnosis.findings, *found], key=lambda one: -one.likelihood),
        notes=[note, *diagnosis.notes],
        good_runs=[one.trace_id for one in good],
    )


def _first_difference(run: Conduct, good: Conduct) -> str:
    difference = first_differing_action(good.run, run.run)
    if difference is None:
        return "Its calls and its answer are the same."
    here = one_line(difference.after_text or "nothing", 80)
    there = one_line(difference.before_text or "nothing", 80)
    sides = f"here: {here}; there: {there}".replace("`", "'")
    return (
        f"The first difference: {difference.description} ({sides}). "
        f"`mellow diff {good.trace_id[:8]} {run.trace_id[:8]}` shows the rest."
    )
