"""One bisection: its reruns, its budget, and what they have shown."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args
from zlib import crc32

from mellow.analysis.evals import Count, Judge, Requirements, Trial
from mellow.analysis.traces import load_actions
from mellow.base.errors import UsageError
from mellow.base.labels import Labels
from mellow.base.records import SIDE_ROLES, Record
from mellow.base.text import plural
from mellow.capture.linking import chat_dialect
from mellow.core import Core
from mellow.replay.bisect.causes import CauseSearch, Removal
from mellow.replay.bisect.steps import StepSearch
from mellow.replay.bisect.suspects import Kind, Suspect, edits_without, suspects_in
from mellow.replay.rerun import Plan, Rerunner, Result
from mellow.replay.rerun.jobs import Job, job_key, new_job, note_job, stopped_job, time_limit
from mellow.store.read.labels import labels_of

BUDGET = 150
MAX_BUDGET = 10_000
_BLOCKED_IN_A_ROW = 5

Ending = Literal["step", "cause", "chance", "no cause", "open", "blocked"]
"""`chance` and `no cause` blame nothing. `open` means that it was stopped, or ran out of reruns."""


@dataclass(frozen=True, slots=True, kw_only=True)
class BisectOptions:
    """How to judge the reruns, and how many to make."""

    requirements: Requirements | None = None
    budget: int = BUDGET
    live: str | None = None
    seconds: float | None = None
    is_fresh: bool = False
    """Do not go on from a bisection that was left open."""


class NeedsRequirements(UsageError):
    """Only requirements could tell a good rerun of this run from a bad one."""


class _CannotGoOn(Exception):
    """The budget is spent, or the reruns give no verdicts."""


class Bisection:
    """A bisection that has been checked. Nothing is started before `run`.

    Its attributes can be read at any time, to show how far it is.
    """

    def __init__(
        self, core: Core, rerunner: Rerunner, options: BisectOptions, calls: Sequence[Record]
    ) -> None:
        self.options = options
        self.calls = calls
        """The original's model calls, from any of which a rerun can start."""
        self.original: Trial
        self.plan: Plan
        """Of a rerun from the start."""
        self.job: Job
        self.steps = StepSearch(len(calls))
        self.suspects: list[Suspect] = []
        self.search: CauseSearch | None = None
        """Set once reruns have failed from every step."""
        self.ending: Ending = "open"
        self.is_cut_short = True
        """More reruns could show more."""
        self.trials: list[Trial] = []
        self.blocked: list[Result] = []
        self.obstacle: str | None = None
        """Why the next rerun could not be started."""
        self.resumed = 0
        self.trying: tuple[Record, Removal] | None = None
        """The step of the rerun that is being made, and what it takes away."""
        self._core = core
        self._rerunner = rerunner
        self._judge = Judge(core, options.requirements, is_fresh=True)
        self._earlier: defaultdict[str, list[str]] = defaultdict(list)
        """The reruns of the bisection that this one goes on from, by each of their tags."""

    @classmethod
    async def prepare(
        cls, core: Core, rerunner: Rerunner, trace_id: str, options: BisectOptions
    ) -> Self:
        """Checks that the run has failed, and can be run again. Raises UsageError."""
        plan = await rerunner.plan(await rerunner.run_of(trace_id), live=options.live)
        calls = list(
            filter(_can_start_a_rerun, (await load_actions(core.log, trace_id)).model_calls)
        )
        if not calls:
            raise UsageError("No model answered in this run, so there is no step to try again.")
        self = cls(core, rerunner, options, calls)
        self.plan = plan
        self.original = await self._judge.trial(trace_id)
        _check_failure(self.original, has_requirements=bool(options.requirements))
        await rerunner.check_folder(plan)
        await self._start_or_resume_job()
        return self

    @property
    def step(self) -> Record | None:
        """The model call at which the run was lost, if one is to blame."""
        conclusion = self.steps.conclusion
        return self.calls[conclusion] if isinstance(conclusion, int) else None

    @property
    def fixes(self) -> list[tuple[list[Suspect], Count]]:
        """Each smallest set of parts without which the run passes, with its reruns."""
        if not self.search:
            return []
        return [(self.parts(fix), self.search.counts[fix]) for fix in self.search.fixes]

    @property
    def notes(self) -> list[str]:
        return [*self.plan.notes, *self._judge.doubts(), *filter(None, [self.obstacle])]

    def parts(self, removal: Removal) -> list[Suspect]:
        return [self.suspects[number] for number in sorted(removal)]

    async def run(self) -> None:
        """Reruns until something is shown. If it is cancelled, the next one goes on from here."""
        await note_job(self._core, self.job, self.original.trace_id, is_done=False)
        try:
            with suppress(_CannotGoOn):
                await self._find_step()
                if self.steps.conclusion == "always":
                    await self._find_cause()
                self.is_cut_short = self.ending == "blocked" and not self.fixes
        finally:
            self.trying = None
            if self.fixes:
                self.ending = "cause"
        ended = f"{self.ending}, after {plural(len(self.trials), 'rerun')}"
        await note_job(self._core, self.job, ended, is_done=not self.is_cut_short)

    def as_json(self) -> dict[str, Any]:
        step = self.step
        causes = []
        for number, (parts, count) in enumerate(self.fixes, 1):
            causes += [one.as_json() | {"fix": number, "without": count._asdict()} for one in parts]
        counts = zip(self.calls, self.steps.counts, strict=True)
        return {
            "trace_id": self.original.trace_id,
            "result": self.ending,
            "step": {"id": step.id, "seq": step.seq} if step else None,
            "causes": causes,
            "reruns": len(self.trials),
            "blocked": sum(trial.passed is None for trial in self.trials),
            "from_steps": [
                {"id": call.id, "seq": call.seq} | count._asdict()
                for call, count in counts
                if count.runs
            ],
            "is_cut_short": self.is_cut_short,
            "tag": self.job.tag,
            "notes": self.notes,
        }

    async def _start_or_resume_job(self) -> None:
        core = self._core
        key = job_key(core, self.original.trace_id, self.options.live)
        stopped = None
        if not self.options.is_fresh:
            stopped = await stopped_job(core, "bisect", key, [self.plan])
        if not stopped:
            self.job = await new_job(core, "bisect", key)
            return
        self.job, roots = stopped
        roots = [root for root in roots if root.outcome != "denied"]
        self.resumed = len(roots)
        labels = await labels_of(core.log, [root.trace_id or "" for root in roots])
        for trace_id, of_run in labels.items():
            # One tag names the experiment. The user may have added others.
            for tag in of_run.tags:
                self._earlier[tag].append(trace_id)

    async def _find_step(self) -> None:
        while self.steps.conclusion is None:
            step = self.steps.next_step()
            self.steps.note(step, await self._passes(self.calls[step], frozenset()))
        if self.steps.conclusion != "always":
            self.ending = "step" if self.step else "chance"

    async def _find_cause(self) -> None:
        self.suspects = await suspects_in(self._core.log, self.calls)

        async def passes(removal: Removal) -> bool:
            firsts = [suspect.call for suspect in self.parts(removal)] or self.calls[:1]
            return await self._passes(min(firsts, key=self.calls.index), removal)

        groups: dict[Kind, list[int]] = {kind: [] for kind in get_args(Kind)}
        for number, suspect in enumerate(self.suspects):
            groups[suspect.kind].append(number)
        self.search = CauseSearch(passes, self.steps.counts[0])
        # Nearly any fault needs the tool that it misuses, which says nothing of its cause.
        partners = [part for kind, group in groups.items() if kind != "tool" for part in group]
        await self.search.run(list(groups.values()), partners)
        self.ending = "blocked" if self.blocked else "no cause"

    async def _passes(self, call: Record, removal: Removal) -> bool:
        """Reruns until one has a verdict. Raises _CannotGoOn."""
        self.trying = call, removal
        for _ in range(_BLOCKED_IN_A_ROW):
            trial = await self._trial(call, removal)
            self.trials.append(trial)
            unjudged = sum(one.passed is None for one in self.trials)
            # The blocked reruns may be the very ones that would pass, so the rest would mislead.
            if not self.search and unjudged >= max(_BLOCKED_IN_A_ROW, len(self.trials) / 4):
                break
            if trial.passed is not None:
                return trial.passed
            if removal and trial.trace_id in {result.trace_id for result in self.blocked}:
                return False  # It did something else, which is not known to be a fix.
        self.ending = "blocked"
        raise _CannotGoOn

    async def _trial(self, call: Record, removal: Removal) -> Trial:
        if len(self.trials) >= self.options.budget:
            raise _CannotGoOn
        experiment = f"from-{call.seq}"
        if removal:
            experiment += f"-without-{crc32(str(sorted(removal)).encode()):08x}"
        if self._earlier[experiment]:
            return await self._judge.trial(self._earlier[experiment].pop(0), self.original.case)
        plan = await self._rerunner.plan(
            self.plan.original if call is self.calls[0] else call,
            edits=edits_without(self.parts(removal)),
            live=self.options.live,
        )
        problem = await self._rerunner.folder_problem(plan)
        if problem:
            self.obstacle = problem
            self.ending = "blocked"
            raise _CannotGoOn
        result = await self._rerunner.run(
            plan,
            seconds=self.options.seconds or time_limit(plan),
            labels=Labels(tags=(self.job.tag, experiment)),
        )
        if result.is_blocked:
            self.blocked.append(result)
        return await self._judge.trial(result.trace_id, self.original.case)


def _can_start_a_rerun(call: Record) -> bool:
    is_chat = chat_dialect(call) is not None
    return is_chat and call.outcome in ("ok", "truncated") and call.role not in SIDE_ROLES


def _check_failure(original: Trial, *, has_requirements: bool) -> None:
    if original.checked is None:
        raise UsageError(f"This run has neither passed nor failed. {original.reason}")
    if original.checked and has_requirements:
        raise UsageError("This run meets the requirements, so there is no failure to look for.")
    if original.checked:
        raise NeedsRequirements(
            "This run ended without an error, so Mellow could not tell a good rerun from a bad "
            "one. Give requirements that it fails, with --require FILE."
        )
