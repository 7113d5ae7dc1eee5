"""An eval: reruns many runs with one change, and compares each with its original."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple, Self

from mellow.analysis.evals import (
    Comparison,
    EvalProgress,
    Judge,
    Requirements,
    Trial,
    compare_sets,
    runs_named,
)
from mellow.base.errors import MellowError, UsageError
from mellow.base.labels import Labels, checked_tags
from mellow.base.records import Record, new_trace_id
from mellow.base.text import plural
from mellow.base.units import SECOND
from mellow.capture.programs import FILE_TOOLS
from mellow.core import Core
from mellow.replay.fork import Changes
from mellow.replay.rerun import Edit, Plan, Rerunner, Result
from mellow.replay.rerun.jobs import Job, job_key, new_job, note_job, stopped_job, time_limit
from mellow.runtime.agents import Agent
from mellow.store.read.traces import records_in_trace

JOBS = 4
_SLOWED = "Several reruns ran at once, which can slow a model. To compare times, use --jobs 1."
MAX_RERUNS = 100_000
MAX_REPEAT = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class EvalOptions:
    """What to rerun, with what changed, and how to judge it."""

    runs: str
    """A filter, or the ID of one run."""
    changes: Changes = field(default_factory=dict)
    added_instructions: str | None = None
    """Added to each run's own system prompt."""
    edits: Sequence[Edit] = ()
    at: str | None = None
    """Rerun from the first call of this tool, and not from the start."""
    agent: Agent | None = None
    live: str | None = None
    requirements: Requirements | None = None
    repeat: int = 1
    tags: Sequence[str] = ()
    jobs: int | None = None
    """How many run at once. Unless it is given, runs that edit one folder take turns."""
    seconds: float | None = None
    is_fresh: bool = False
    """Do not go on from an eval that was stopped."""

    @property
    def has_change(self) -> bool:
        return bool(self.changes or self.edits or self.added_instructions)


class Rerun(NamedTuple):
    """One rerun that has not ended yet."""

    plan: Plan
    original: Trial
    trace_id: str
    edits_files: bool


class Eval:
    """An eval that has been checked. Nothing is started before `run`."""

    def __init__(self, core: Core, rerunner: Rerunner, options: EvalOptions) -> None:
        self.options = options
        self.job: Job
        self.before: list[Trial] = []
        self.after: list[Trial] = []
        """The reruns that have ended, and a blocked trial for each run that cannot be rerun."""
        self.waiting: list[Rerun] = []
        self.running: list[Rerun] = []
        self.resumed = 0
        """How many reruns an eval that was stopped had made already."""
        self.blocked: list[Result] = []
        self.notes: list[str] = []
        self._core = core
        self._rerunner = rerunner
        self._judge = Judge(core, options.requirements, is_fresh=True)
        self._folders: defaultdict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._under_way = 0
        """How many of the running reruns have had their turn."""
        self._have_overlapped = False

    @classmethod
    async def prepare(
        cls,
        core: Core,
        rerunner: Rerunner,
        options: EvalOptions,
        progress: Callable[[int, int], None] | None = None,
    ) -> Self:
        """Judges the originals, and plans their reruns. Raises UsageError."""
        if not options.at and options.changes.keys() & {"result", "arguments"}:
            raise UsageError("Say which tool's call to change, with --at TOOL.")
        self = cls(core, rerunner, replace(options, tags=checked_tags(options.tags)))
        await self._start_or_resume_job(await self._plan(progress))
        return self

    @property
    def is_done(self) -> bool:
        return not self.waiting and not self.running

    def comparison(self) -> Comparison:
        """The result so far. A case with no finished rerun is in `only_before`."""
        comparison = compare_sets(self.before, self.after)
        comparison.notes.extend(dict.fromkeys([*self.notes, *self._judge.doubts()]))
        if self._has_slowed_itself():
            comparison.notes.append(_SLOWED)
        return comparison

    def _has_slowed_itself(self) -> bool:
        """Whether running several at once may be why the model took much longer."""
        before = [trial.model_us for trial in self.before if trial.model_us]
        after = [trial.model_us for trial in self.after if trial.model_us]
        if not before or not after or not self._have_overlapped:
            return False
        return fmean(after) > 1.5 * fmean(before) + SECOND

    def progress(self, *, is_running: bool) -> EvalProgress:
        """The eval as the grid of variants shows it."""
        waiting = {}
        if is_running:
            waiting = {rerun.original.trace_id: False for rerun in self.waiting}
            waiting |= {rerun.original.trace_id: True for rerun in self.running}
        originals = [trial.trace_id for trial in self.before]
        return EvalProgress(self.job.tag, originals, list(self.after), waiting)

    async def run(self) -> None:
        """Makes the reruns. If it is cancelled, those that have ended stay in `after`."""
        started = f"{plural(len(self.waiting), 'rerun')} of {self.options.runs}"
        await note_job(self._core, self.job, started, is_done=False)
        async with asyncio.TaskGroup() as group:
            for _ in range(min(self.options.jobs or JOBS, len(self.waiting))):
                group.create_task(self._work())
        comparison = self.comparison()
        counts = Counter(case.verdict for case in comparison.cases)
        ended = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        await note_job(self._core, self.job, ended, is_done=True)

    async def _plan(self, progress: Callable[[int, int], None] | None) -> list[Rerun]:
        """One rerun for each original that can have one."""
        options = self.options
        trace_ids = await runs_named(self._core.log, options.runs)
        if len(trace_ids) * options.repeat > MAX_RERUNS:
            raise UsageError(f"That is over {MAX_RERUNS:,} reruns. Narrow the filter.")
        roots = [await self._rerunner.run_of(trace_id) for trace_id in trace_ids]
        # Otherwise each eval of `passed:false` would also rerun the reruns of the last.
        matched = {root.id for root in roots}
        roots = [root for root in roots if root.replay_of not in matched]
        self.before = await self._judge.trials([root.trace_id or "" for root in roots])
        reruns: list[Rerun] = []
        for root, original in zip(roots, self.before, strict=True):
            if progress:
                progress(len(reruns) + len(self.after), len(roots))
            records = await records_in_trace(self._core.log, original.trace_id, 0)
            tools = [record for record in records if record.kind == "tool"]
            try:
                plan = await self._plan_from(self._step(root, tools))
            except UsageError as error:
                self._give_up(original, str(error))
                continue
            await self._rerunner.check_folder(plan)
            if "message" in options.changes:
                plan = replace(plan, case=original.case)
            self.notes += plan.notes
            edits_files = any(tool.tool in FILE_TOOLS for tool in tools)
            reruns.append(Rerun(plan, original, "", edits_files))
        if not reruns:
            raise UsageError(self.after[0].reason)
        return reruns

    async def _plan_from(self, step: Record) -> Plan:
        options = self.options
        changes = options.changes
        if options.added_instructions is not None:
            added = options.added_instructions
            changes = await self._rerunner.with_added_instructions(step, changes, added)
        return await self._rerunner.plan(
            step, changes, edits=options.edits, live=options.live, agent=options.agent
        )

    def _step(self, root: Record, tools: Sequence[Record]) -> Record:
        if not self.options.at:
            return root
        calls = [tool for tool in tools if tool.tool == self.options.at]
        if not calls:
            raise UsageError(f"The run never called {self.options.at}.")
        return min(calls, key=lambda call: call.started_us)

    async def _start_or_resume_job(self, reruns: Sequence[Rerun]) -> None:
        """Goes on from the same eval if it was stopped, and otherwise starts a new one."""
        core = self._core
        options = self.options
        agent_path = options.agent.path if options.agent else None
        key = job_key(
            core,
            [rerun.original.trace_id for rerun in reruns],
            (options.changes, options.added_instructions, options.edits, options.at),
            (options.live, options.tags, agent_path),
        )
        stopped = None
        if not options.is_fresh:
            plans = [rerun.plan for rerun in reruns]
            stopped = await stopped_job(core, "eval", key, plans, filter(None, [agent_path]))
        ended: list[Record] = []
        if stopped:
            self.job, ended = stopped
        else:
            self.job = await new_job(core, "eval", key, next(iter(options.tags), None))
        done: Counter[str] = Counter()
        cases = {rerun.plan.original.id: rerun.original.case for rerun in reruns}
        for root in ended:
            original_id = root.replay_of or ""
            trial = await self._judge.trial(root.trace_id or "", cases[original_id])
            if trial.passed is not None and done[original_id] < options.repeat:
                done[original_id] += 1
                self.after.append(trial)
        self.resumed = done.total()
        # In rounds, so that an eval that is stopped early has tried as many cases as it could.
        for number in range(options.repeat):
            for rerun in reruns:
                if number >= done[rerun.plan.original.id]:
                    self.waiting.append(rerun._replace(trace_id=new_trace_id()))

    async def _work(self) -> None:
        while self.waiting:
            rerun = self.waiting.pop(0)
            self.running.append(rerun)
            try:
                await self._make(rerun)
            except MellowError as error:
                self._give_up(rerun.original, str(error))
            self.running.remove(rerun)

    async def _make(self, rerun: Rerun) -> None:
        options = self.options
        turn: AbstractAsyncContextManager[None] = nullcontext()
        if rerun.plan.reset or (rerun.edits_files and not options.jobs):
            turn = self._folders[rerun.plan.folder]
        async with turn, self._counted_as_under_way():
            await self._rerunner.check_folder(rerun.plan)
            result = await self._rerunner.run(
                rerun.plan,
                seconds=options.seconds or time_limit(rerun.plan),
                labels=Labels(tags=tuple(options.tags) or (self.job.tag,)),
                trace_id=rerun.trace_id,
            )
            trial = await self._judge.trial(result.trace_id, rerun.original.case)
        if result.is_blocked:
            self.blocked.append(result)
            reason = f"It needs {result.blocked_by}, which is not in the recording."
            trial = replace(trial, passed=None, reason=reason)
        elif result.outcome == "failed" and trial.passed is False and result.error_output.strip():
            last_line = result.error_output.strip().splitlines()[-1]
            trial = replace(trial, reason=f"{trial.reason}: {last_line}")
        self.notes += result.notes
        self.after.append(trial)

    @asynccontextmanager
    async def _counted_as_under_way(self) -> AsyncIterator[None]:
        self._have_overlapped = self._have_overlapped or self._under_way > 0
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1

    def _give_up(self, original: Trial, reason: str) -> None:
        self.after.append(Trial(trace_id="", case=original.case, passed=None, reason=reason))
