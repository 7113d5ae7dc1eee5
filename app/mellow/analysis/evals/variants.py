"""The log's tagged runs as a grid of cases by variants, kept up to date as runs come in.

A variant is the runs with one tag. Each is compared with a baseline by the verdicts in the log,
as `mellow eval --against` would compare them.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from mellow.analysis.evals.comparison import CaseResult, Comparison, Side, by_case, compare_sets
from mellow.analysis.evals.judge import Judge, Trial, stored_trials
from mellow.store.read.labels import RunOrigin, origins_of, runs_changed_after, tagged_runs

if TYPE_CHECKING:
    from mellow.core import Core

ORIGINALS = "originals"
"""The name of a baseline whose runs have no tag in common."""
_BISECTION_TAG = re.compile(r"bisect-\d+")
_MOST_VARIANTS = 20


class Baseline(NamedTuple):
    """The runs that the variants are compared with."""

    name: str
    trace_ids: Sequence[str]
    is_tag: bool = True


@dataclass(frozen=True)
class Variant:
    """One column of the grid."""

    name: str
    trials: Sequence[Trial]
    comparison: Comparison | None = None
    """With the baseline. None for the baseline itself."""

    @cached_property
    def results(self) -> dict[str, CaseResult]:
        return {one.case: one for one in self.comparison.cases} if self.comparison else {}

    @cached_property
    def sides(self) -> dict[str, Side]:
        if self.comparison:
            return {case: result.after for case, result in self.results.items()}
        return {case: Side(trials) for case, trials in by_case(self.trials).items()}


@dataclass(frozen=True)
class Grid:
    """A baseline and its variants, the oldest first. It has no column if nothing has a tag."""

    baseline: Baseline | None = None
    columns: Sequence[Variant] = ()
    running: Mapping[tuple[str, str], bool] = field(default_factory=dict)
    """For a variant's name and a case with a rerun to come: whether that has started."""

    def cases_by(self, variant: Variant) -> list[str]:
        """All cases, first those that this variant broke, blocked or fixed, then the failing."""
        sides = self.columns[0].sides
        changed = [case for case, one in variant.results.items() if one.verdict != "same"]
        failing = [case for case, side in variant.sides.items() if side.count.share != 1]
        return list(dict.fromkeys([*changed, *failing, *variant.sides, *sides]))


class EvalProgress(NamedTuple):
    """The state of an eval that this process is running. The log lags behind it."""

    tag: str
    originals: Sequence[str]
    ended: Sequence[Trial]
    waiting: Mapping[str, bool]
    """For each original with a rerun to come: whether that has started."""


class Variants:
    """Reads the tagged runs once, and after that only those that have changed."""

    def __init__(self, core: "Core") -> None:
        self._core = core
        self._seq: int | None = None
        self._origins: dict[str, RunOrigin] = {}
        self._trials: dict[str, Trial | None] = {}
        """None for a rerun that was stopped, which says nothing about its case."""
        self._read_whole: set[str] = set()
        self._by_tag: dict[str, list[str]] = {}
        """The tags that were last in use come last."""

    def baselines(self) -> list[Baseline]:
        """Each set of runs that could be a baseline, the newest first."""
        found = []
        for tag, runs in reversed(self._by_tag.items()):
            found.append(Baseline(tag, runs))
            originals = self._baseline_of(self._originals(runs))
            if originals.trace_ids and not originals.is_tag:
                found.append(originals)
        return found

    async def grid(
        self, chosen: Baseline | None = None, progress: EvalProgress | None = None
    ) -> Grid:
        """The grid of the chosen baseline, or else of the newest variant's."""
        await self._catch_up(progress.originals if progress else ())
        baseline = self._current(chosen, progress)
        if baseline is None:
            return Grid()
        before = await self._judged(baseline.trace_ids)
        running = self._running(baseline, progress)
        variants = self._variants_of(baseline)
        for name, _ in running:
            variants.setdefault(name, [])
        if progress and not set(progress.originals).isdisjoint(baseline.trace_ids):
            variants.setdefault(progress.tag, [])
        columns = []
        for name, trace_ids in variants.items():
            after = await self._judged(trace_ids)
            if await self._read_behaviour(before, after):
                before = await self._judged(baseline.trace_ids)
                after = await self._judged(trace_ids)
            if progress and progress.tag == name:
                after = _with_reasons(after, progress.ended)
            columns.append(Variant(name, after, compare_sets(before, after)))
        return Grid(baseline, [Variant(baseline.name, before), *columns], running)

    async def _catch_up(self, also: Sequence[str]) -> None:
        log = self._core.log
        head = await log.head_seq()
        if self._seq is None:
            changed = await tagged_runs(log)
        else:
            changed = await runs_changed_after(log, self._seq)
        wanted = {*changed, *(one for one in also if one not in self._origins)}
        while wanted:
            found = await origins_of(log, list(wanted))
            for origin in found:
                self._origins[origin.trace_id] = origin
                self._trials.pop(origin.trace_id, None)
                self._read_whole.discard(origin.trace_id)
            wanted = {one.original for one in found if one.original} - self._origins.keys()
        self._seq = head
        by_tag = defaultdict(list)
        for origin in sorted(self._origins.values(), key=lambda one: one.started_us):
            if not any(map(_BISECTION_TAG.fullmatch, origin.tags)):
                for tag in origin.tags:
                    by_tag[tag].append(origin.trace_id)
        self._by_tag = dict(sorted(by_tag.items(), key=lambda pair: self._start(pair[1][-1])))

    def _start(self, trace_id: str) -> int:
        return self._origins[trace_id].started_us

    def _current(self, chosen: Baseline | None, progress: EvalProgress | None) -> Baseline | None:
        if chosen and not chosen.is_tag:
            return chosen
        if chosen and chosen.name in self._by_tag:
            return Baseline(chosen.name, self._by_tag[chosen.name])
        if not self._by_tag:
            return self._baseline_of(progress.originals) if progress else None
        newest = next(reversed(self._by_tag))
        runs = self._by_tag[newest]
        if progress and (progress.waiting or progress.tag == newest):
            return self._baseline_of(progress.originals)
        if originals := self._originals(runs):
            return self._baseline_of(originals)
        cases = set(map(self._short_case, runs))
        for tag, others in reversed(self._by_tag.items()):
            is_recorded = not self._originals(others) and set(others).isdisjoint(runs)
            if is_recorded and not cases.isdisjoint(map(self._short_case, others)):
                return Baseline(tag, others)
        return Baseline(newest, runs)

    def _originals(self, trace_ids: Iterable[str]) -> list[str]:
        found = {self._origins[one].original for one in trace_ids}
        return sorted((one for one in found if one and one in self._origins), key=self._start)

    def _baseline_of(self, originals: Sequence[str]) -> Baseline:
        """The smallest tag that all these runs have, or else just the runs."""
        wanted = set(originals)
        tags = [tag for tag, runs in self._by_tag.items() if wanted and wanted.issubset(runs)]
        if not tags:
            return Baseline(ORIGINALS, originals, is_tag=False)
        tag = min(tags, key=lambda tag: len(self._by_tag[tag]))
        return Baseline(tag, self._by_tag[tag])

    def _variants_of(self, baseline: Baseline) -> dict[str, list[str]]:
        """The other runs of the baseline's cases, by their tags."""
        own = set(baseline.trace_ids)
        cases = set(map(self._short_case, own))
        found: dict[str, list[str]] = {}
        for tag, runs in reversed(self._by_tag.items()):
            others = [one for one in runs if one not in own and self._short_case(one) in cases]
            if others and others not in found.values() and len(found) < _MOST_VARIANTS:
                found[tag] = others
        return dict(sorted(found.items(), key=lambda pair: self._start(pair[1][0])))

    def _running(
        self, baseline: Baseline, progress: EvalProgress | None
    ) -> dict[tuple[str, str], bool]:
        if progress is None:
            return {}
        running = {}
        for original, has_started in progress.waiting.items():
            trial = self._trials.get(original)
            if trial and original in baseline.trace_ids:
                running[progress.tag, trial.case] = has_started
        return running

    def _case_source(self, trace_id: str) -> RunOrigin:
        """The run that names this one's case. A rerun's own first message may have been changed."""
        origin = self._origins[trace_id]
        while not origin.given_case and origin.original and origin.original in self._origins:
            origin = self._origins[origin.original]
        return origin

    def _short_case(self, trace_id: str) -> str | None:
        source = self._case_source(trace_id)
        return source.given_case or source.question

    async def _judged(self, trace_ids: Sequence[str]) -> list[Trial]:
        sources = {one: self._case_source(one).trace_id for one in trace_ids}
        missing = {*sources, *sources.values()} - self._trials.keys()
        if missing:
            found = await stored_trials(self._core.log, list(missing))
            self._trials |= {one: found.get(one) for one in missing}
        judged = []
        for trace_id, source in sources.items():
            trial = self._trials[trace_id]
            named = self._trials[source]
            if trial and named and trial.case != named.case:
                trial = self._trials[trace_id] = replace(trial, case=named.case)
            if trial:
                judged.append(trial)
        return judged

    async def _read_behaviour(self, before: Sequence[Trial], after: Sequence[Trial]) -> bool:
        """Reads in full the runs whose comparison needs `behaviour`. True if it read any."""
        overruled = [one for one in before if one.is_overruled and one.passed is not one.checked]
        unchecked = [one for one in after if not one.is_overruled and one.passed is not None]
        cases = {one.case for one in overruled} & {one.case for one in unchecked}
        doubtful = [one for one in (*overruled, *unchecked) if one.case in cases]
        unread = [one for one in doubtful if one.trace_id not in self._read_whole]
        for trial in unread:
            self._trials[trial.trace_id] = await Judge(self._core).trial(trial.trace_id, trial.case)
            self._read_whole.add(trial.trace_id)
        return bool(unread)


def _with_reasons(stored: Sequence[Trial], ended: Sequence[Trial]) -> list[Trial]:
    """The stored trials, with what only the eval knows: why a run failed, or could not start."""
    known = {trial.trace_id: trial for trial in ended}
    trials = [trial for trial in ended if not trial.trace_id]
    for trial in stored:
        own = known.get(trial.trace_id)
        if own and not trial.is_overruled:
            trial = replace(trial, passed=own.passed, reason=own.reason)
        trials.append(trial)
    return trials
