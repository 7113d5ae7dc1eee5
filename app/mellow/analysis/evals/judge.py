"""Says whether a recorded run passed: by the user's mark, its exit status and requirements."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mellow.analysis.traces import RunActions, label_run, load_actions, with_whole_case
from mellow.base import labels
from mellow.base.errors import UsageError, suggestion
from mellow.base.labels import Labels
from mellow.base.records import Record
from mellow.base.text import one_line
from mellow.base.tomlfile import read_toml
from mellow.base.units import MILLISECOND
from mellow.capture.context import Context
from mellow.dialects.errors import is_outage
from mellow.dialects.reading import conversation_of
from mellow.runtime.agents import Agent, AgentFile
from mellow.runtime.conduct import CallsMade
from mellow.runtime.fields import ModelName
from mellow.runtime.generation import ModelCaller
from mellow.runtime.requirements import Requirement
from mellow.runtime.run import Run
from mellow.runtime.validation import check_for
from mellow.store.read.labels import RunLabels, labels_of
from mellow.store.read.reader import LogReader
from mellow.store.read.traces import model_times, trace_counts

if TYPE_CHECKING:
    from mellow.core import Core

_MAX_CONCURRENT_RUNS = 8
_STOPPED = ("cancelled", "interrupted")
_STILL_RUNNING = "It is still running."
_NO_VERDICT = "It has no verdict and no exit status. Give requirements, or mark it."


class _RequirementsFile(AgentFile):
    """An agent's file, in which only the requirements are needed. `model` judges those."""

    model: ModelName = ""


class Requirements(NamedTuple):
    """What a run must satisfy, besides ending well."""

    listed: Sequence[Requirement] = ()
    model: str = ""
    """The judge of a requirement that names none. Without it, the run's own model is."""
    path: Path | None = None


def read_requirements(path: Path) -> Requirements:
    """Reads a TOML file of `[[requirements]]`. Raises UsageError."""
    file = read_toml(path, _RequirementsFile)
    if not file.requirements:
        raise UsageError(f'{path}: has no requirements. Add [[requirements]] and calls = "TOOL".')
    return Requirements(file.requirements, file.model, path.absolute())


def containing(text: str) -> Requirement:
    """The requirement that the answer contains a text, in any letter case and spacing."""
    wanted = " ".join(text.split())

    def check(answer: str) -> tuple[bool, str]:
        return wanted.casefold() in " ".join(answer.split()).casefold(), "it does not"

    return Requirement(text=f'The answer must contain "{wanted}"', check=check)


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    """One run of a case, judged."""

    trace_id: str
    case: str
    passed: bool | None
    """None if it was blocked, or cannot be judged."""
    reason: str = ""
    """Why it did not pass."""
    judged_by: labels.Judge | None = None
    checked: bool | None = None
    """What its exit status and the requirements say. A mark or a stored verdict may differ."""
    is_overruled: bool = False
    """`passed` is from a mark or a stored verdict, and not from `checked`."""
    tokens: int | None = None
    cost: float | None = None
    model_us: int | None = None
    """The time in model calls. A rerun's tools answer from the recording, so theirs is no guide."""
    behaviour: int = 0
    """A fingerprint of its tool calls and its answer."""

    def as_json(self) -> dict[str, Any]:
        names = ("passed", "reason", "judged_by", "tokens", "cost")
        fields = {"trace_id": self.trace_id or None} | {name: getattr(self, name) for name in names}
        fields["model_ms"] = None if self.model_us is None else self.model_us / MILLISECOND
        return fields


class Judge:
    """Judges runs by the same requirements, and stores the result as each run's verdict."""

    def __init__(
        self, core: "Core", requirements: Requirements | None = None, *, is_fresh: bool = False
    ) -> None:
        """With `is_fresh`, verdicts from earlier requirements are ignored: new runs have none."""
        self.requirements = requirements or Requirements()
        self._core = core
        self._is_fresh = is_fresh
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT_RUNS)
        self._cases: set[str] = set()
        self._tools: set[str] = set()

    async def trials(self, trace_ids: Sequence[str]) -> list[Trial]:
        tasks = [asyncio.create_task(self.trial(trace_id)) for trace_id in trace_ids]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def trial(self, trace_id: str, case: str | None = None) -> Trial:
        """Judges a run. Raises UsageError if a requirement names a function that is not there.

        Give a rerun its original's `case`, since its first message may have been changed.
        """
        async with self._slots:
            run = await load_actions(self._core.log, trace_id)
            summary = run.timeline.summary
            stored = summary.labels
            if case is None:
                case = (await with_whole_case(self._core.log, stored)).case or summary.title
            last = run.model_calls[-1] if run.model_calls else None
            trial = _by_exit_status(trace_id, case, run.timeline.run, last)
            if summary.is_running:
                trial = Trial(trace_id=trace_id, case=case, passed=None, reason=_STILL_RUNNING)
            calls = [str(action.call) for action in run.actions]
            times = [call.duration_us for call in run.model_calls if call.duration_us is not None]
            trial = replace(
                trial,
                tokens=None if summary.uncounted_calls else summary.tokens,
                cost=None if summary.unpriced_calls else summary.cost,
                model_us=sum(times) if times else None,
                behaviour=hash((*calls, run.answer)),
            )
            if trial.passed or trial.reason == _NO_VERDICT:
                trial = await self._with_requirements(trial, run)
        if self._keeps_stored_verdict(stored, trial):
            return _overruled(trial, stored)
        is_new = (stored.passed, stored.judged_by) != (trial.passed, "requirements")
        if trial.judged_by == "requirements" and is_new and stored.judged_by != "import":
            verdict = Labels(passed=trial.passed, judged_by="requirements")
            await label_run(self._core, trace_id, verdict, trial.reason)
        return trial

    def _keeps_stored_verdict(self, stored: RunLabels, trial: Trial) -> bool:
        """Whether the run's stored verdict counts, and not what was checked just now."""
        if stored.passed is None or stored.judged_by == "exit status":
            return False
        if stored.judged_by == "user":
            return True
        if trial.judged_by == "requirements":
            return False
        return stored.judged_by == "import" or not (self._is_fresh or self.requirements.listed)

    def doubts(self) -> list[str]:
        """Requirements that may be mistyped, since they fit none of the runs judged so far."""
        found = []
        for one in self.requirements.listed:
            if self._cases and not any(one.applies_to(case) for case in self._cases):
                found.append(f'"{one.title}" applies to none of these cases.')
            if self._tools:
                for name in self._unseen_tools(one):
                    advice = suggestion(name, sorted(self._tools))
                    found.append(f"No run had a tool called {name}. {advice}")
        return list(dict.fromkeys(found))

    def _unseen_tools(self, requirement: Requirement) -> list[str]:
        """The tools that a requirement names, and that no run so far has called or offered."""
        names = requirement.calls or requirement.never_calls or requirement.order or ()
        return [name for name in names if not any(fnmatchcase(tool, name) for tool in self._tools)]

    async def _with_requirements(self, trial: Trial, run: RunActions) -> Trial:
        if not self.requirements.listed:
            return trial
        self._cases.add(trial.case)
        await self._note_tools(run)
        listed = [one for one in self.requirements.listed if one.applies_to(trial.case)]
        if not listed:
            return trial
        if any(call.withheld for call in run.model_calls):
            reason = "The content policy withheld it, so requirements cannot be checked."
            return replace(trial, passed=None, checked=None, reason=reason, judged_by=None)
        core = self._core
        agent = Agent(None, AgentFile.model_construct(model=""), self.requirements.path)
        if any(one.is_judged and not one.judge for one in listed):
            agent = agent._replace(file=AgentFile(model=await self._default_judge(run.last_call)))
        question = trial.case
        if any(one.is_judged for one in listed):
            unnamed = replace(run.timeline.summary.labels, given_case=None)
            question = (await with_whole_case(core.log, unnamed)).case or question
        caller = ModelCaller(
            Run(agent, core.home, core.sender),
            core.catalogue,
            question,
            streams=False,
            may_retract=True,
        )
        calls_made = CallsMade([action.call for action in run.actions], run.model_calls)
        checks = [check_for(one, agent, caller, question, lambda: calls_made) for one in listed]
        # The source keeps a judge's own calls out of every score.
        context = Context("system", agent="judge")
        reasons: dict[bool | None, list[str]] = {}
        for requirement, check in zip(listed, checks, strict=True):
            is_met, reason = await check(context, run.answer)
            title = requirement.title
            if not requirement.text and not requirement.is_about_conduct:
                title = "The answer"  # The reason names the rule.
            reasons.setdefault(is_met, []).append(f"{title}: {one_line(reason, 400)}")
        passed = None
        if False in reasons:
            passed = False
        elif None not in reasons:
            passed = True
        reason = "" if passed else core.capture.caught_up_masker().text("; ".join(reasons[passed]))
        return replace(
            trial, passed=passed, checked=passed, reason=reason, judged_by="requirements"
        )

    async def _note_tools(self, run: RunActions) -> None:
        self._tools.update(action.call.name for action in run.actions)
        if run.last_call and any(map(self._unseen_tools, self.requirements.listed)):
            conversation = conversation_of(await self._core.log.entry(run.last_call))
            if conversation:
                self._tools.update(tool.name for tool in conversation.tools)

    async def _default_judge(self, last_call: Record | None) -> str:
        if self.requirements.model:
            return self.requirements.model
        known = {one.name for one in self._core.catalogue.possible()}
        if last_call and last_call.provider in known and last_call.model:
            return f"{last_call.provider}/{last_call.model}"
        raise UsageError(
            "A requirement with only a text needs a model to judge it. "
            'Add judge = "provider/model" to it.'
        )


async def stored_trials(log: LogReader, trace_ids: Sequence[str]) -> dict[str, Trial]:
    """Judges many runs by their stored verdicts. It is fast, and leaves `behaviour` unset.

    A program's rerun that the user stopped is left out, since it says nothing about its case.
    """
    all_labels = await labels_of(log, trace_ids)
    times = await model_times(log, trace_ids)
    trials = {}
    for counts in await trace_counts(log, trace_ids):
        first = counts.first
        trace_id = first.trace_id or ""
        stored = all_labels[trace_id]
        if first.source == "run" and first.replay_of and first.outcome in _STOPPED:
            continue
        if (stored.question or "").endswith("…"):
            stored = await with_whole_case(log, stored)
        root = first if first.kind == "run" else None
        trial = replace(
            _by_exit_status(trace_id, stored.case or first.summary, root, stored.last_call),
            tokens=None if counts.uncounted_calls else counts.tokens,
            cost=None if counts.unpriced_calls else counts.cost,
            model_us=times.get(trace_id),
        )
        if stored.passed is not None and stored.judged_by != "exit status":
            trial = _overruled(trial, stored)
        elif stored.judged_by == "requirements":
            trial = replace(trial, passed=None, reason=stored.note or "", is_overruled=True)
        trials[trace_id] = trial
    return trials


def _overruled(trial: Trial, stored: RunLabels) -> Trial:
    reason = ""
    if not stored.passed:
        reason = stored.note or "It was marked as failed."
    return replace(
        trial, passed=stored.passed, reason=reason, judged_by=stored.judged_by, is_overruled=True
    )


def _by_exit_status(trace_id: str, case: str, root: Record | None, last: Record | None) -> Trial:
    """A run judged only by how it ended. `last` is its last model call."""
    passed, reason = _ending(root, last)
    return Trial(
        trace_id=trace_id,
        case=case,
        passed=passed,
        reason=reason,
        judged_by=None if passed is None else "exit status",
        checked=passed,
    )


def _ending(root: Record | None, last: Record | None) -> tuple[bool | None, str]:
    """Whether a run ended well, and if not, why."""
    if root is None or root.role == "transcript":
        return None, _NO_VERDICT
    if root.outcome == "ok":
        return True, ""
    if root.outcome == "denied":
        return None, root.error or "It was blocked."
    if root.outcome in _STOPPED:
        return None, "It was stopped before its end."
    if last and last.outcome == "failed":
        problem = one_line(f"{last.status or ''} {last.error or ''}", 300)
        if is_outage(last.status) and root.replay_of:
            return None, f"The model did not answer: {problem}"
        return False, f"Its last model call failed: {problem}"
    return False, root.error or "It failed."
