"""Bisects a run from the dashboard: asks, shows the reruns on its waterfall, and offers a fix."""

import asyncio
from contextlib import ExitStack, suppress
from dataclasses import replace

from mellow.base.errors import UsageError
from mellow.base.records import Record
from mellow.base.text import Line, Span
from mellow.replay.bisect import (
    BUDGET,
    MAX_BUDGET,
    Bisection,
    BisectOptions,
    NeedsRequirements,
    Suspect,
    edits_without,
)
from mellow.replay.evals import EvalOptions
from mellow.replay.rerun import Rerunner
from mellow.tui.evals.checks import Checks, whole_number
from mellow.tui.keygate import release_keys
from mellow.tui.pane import Pane
from mellow.tui.prompts import PromptCancelled
from mellow.tui.traces.forking import ProgramFork
from mellow.tui.traces.waterfall import Overlay, Waterfall
from mellow.views import bisect
from mellow.views.lines import note
from mellow.views.rerun import live_option
from mellow_widgets.dialogs import Choice
from mellow_widgets.form import Form, TextField

_PROGRESS_SECONDS = 0.15
_ANSWERS = {"y": "start", "c": "checks and budget"}
_ABOUT = "Mellow runs it again from different steps, and counts the good reruns."
_LEGEND = "Beside each step: its reruns that passed, and how likely it is to blame."


class Bisecting:
    """Runs one bisection at a time, and keeps each result for as long as the dashboard is open."""

    def __init__(self, pane: Pane, waterfall: Waterfall) -> None:
        self._pane = pane
        self._waterfall = waterfall
        self._bisections: dict[str, Bisection] = {}
        self._running: Bisection | None = None
        self._task: asyncio.Task[object] | None = None

    def is_running_on(self, trace_id: str | None) -> bool:
        return self._running is not None and self._running.original.trace_id == trace_id

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def start(self, trace_id: str) -> Bisection:
        """Asks what it must, and starts the bisection. Raises PromptCancelled or UsageError."""
        if self._running:
            raise UsageError("A bisection is still running. Esc on its trace stops it.")
        with ExitStack() as stack:
            rerunner = stack.enter_context(self._rerunner())
            bisection = await self._plan(rerunner, trace_id)
            held = stack.pop_all()
        self._running = self._bisections[trace_id] = bisection
        self._show(bisection)
        self._pane.start_action(lambda: self._run(bisection, held))
        return bisection

    def cause_at(self, record: Record) -> list[Suspect]:
        """The parts that make the record's run fail, if they first came in this call."""
        bisection = self._bisections.get(record.trace_id or "")
        for parts, _ in bisection.fixes if bisection else ():
            if any(part.call.id == record.id for part in parts):
                return sorted(parts, key=lambda part: part.call.id != record.id)
        return []

    def eval_of(self, runs: str, trace_id: str) -> EvalOptions:
        """An eval of these runs, without the parts that make this trace fail if any are known."""
        bisection = self._bisections.get(trace_id)
        if bisection is None or not bisection.fixes:
            return EvalOptions(runs=runs)
        return EvalOptions(runs=runs, edits=edits_without(bisection.fixes[0][0]))

    async def fork_without(self, parts: list[Suspect]) -> ProgramFork:
        """A fork without these parts. The user has agreed to its command for the bisection."""
        rerunner = self._rerunner()
        first = min((part.call for part in parts), key=lambda call: call.started_us)
        bisection = self._bisections[first.trace_id or ""]
        step = bisection.plan.original if first.id == bisection.calls[0].id else first
        return ProgramFork(rerunner, await rerunner.plan(step, edits=edits_without(parts)))

    def _rerunner(self) -> Rerunner:
        return Rerunner(self._pane.source.live_core, self._pane.ask, "sandbox")

    async def _plan(self, rerunner: Rerunner, trace_id: str) -> Bisection:
        core = self._pane.source.live_core
        options = BisectOptions()
        earlier = self._bisections.get(trace_id)
        if earlier:
            options = earlier.options
            if len(earlier.trials) >= options.budget:
                options = replace(options, budget=min(MAX_BUDGET, 2 * options.budget))
        try:
            bisection = await Bisection.prepare(core, rerunner, trace_id, options)
        except NeedsRequirements:
            bisection = await self._ask_for_checks(rerunner, trace_id, options, are_needed=True)
        while True:
            lines = list(bisect.plan_lines(bisection))
            question = Choice("Start the bisection?", lines, _ANSWERS, "cancel")
            if await self._pane.ask.dialog(question) == "start":
                return bisection
            with suppress(PromptCancelled):
                options = bisection.options
                bisection = await self._ask_for_checks(rerunner, trace_id, options)

    async def _ask_for_checks(
        self, rerunner: Rerunner, trace_id: str, options: BisectOptions, *, are_needed: bool = False
    ) -> Bisection:
        source = self._pane.source

        async def prepare(form: Form) -> Bisection:
            checks = Checks.of(form)
            budget = whole_number(form, "budget", MAX_BUDGET)
            given = replace(options, requirements=checks.requirements(), budget=budget)
            try:
                bisection = await Bisection.prepare(source.live_core, rerunner, trace_id, given)
            except NeedsRequirements:
                checks.needed_requirements()
                raise
            checks.keep(source, trace_id)
            return bisection

        about = f"This run ended without an error. {_ABOUT}" if are_needed else _ABOUT
        limit = f"It stops after this many reruns. By default {BUDGET}."
        fields = Checks.recalled(source, trace_id).fields()
        fields.append(TextField("budget", "Most reruns", str(options.budget), help=limit))
        form = Form("Bisect: what is a good run?", fields, note(about), "next")
        return await self._pane.ask.form(form, prepare)

    async def _run(self, bisection: Bisection, held: ExitStack) -> None:
        async def show_progress() -> None:
            followed = bisection.calls[0].id
            while True:
                # The cursor goes with the reruns, until the user moves it.
                step = self._waterfall.step
                cursor = None
                if bisection.trying and step and step.record.id == followed:
                    cursor = followed = bisection.trying[0].id
                self._show(bisection, cursor)
                await asyncio.sleep(_PROGRESS_SECONDS)

        self._task = asyncio.current_task()
        release_keys()
        progress = asyncio.create_task(show_progress())
        try:
            with held:
                await bisection.run()
        finally:
            progress.cancel()
            self._running = self._task = None
            if self._pane.is_running:
                self._conclude(bisection)

    def _conclude(self, bisection: Bisection) -> None:
        blamed = bisection.step
        if bisection.fixes:
            blamed = bisection.fixes[0][0][0].call
        self._show(bisection, blamed.id if blamed else None)
        self._pane.refresh_bindings()
        trace = self._waterfall.trace
        trace_id = bisection.original.trace_id
        if not self._pane.display or not trace or trace.summary.trace_id != trace_id:
            self._pane.show_status(f"The bisection has ended. Its result is on {trace_id[:8]}.")

    def _show(self, bisection: Bisection, cursor: str | None = None) -> None:
        lines: list[Line] = [[(bisect.progress_text(bisection), "accent")], *note(_LEGEND)]
        if bisection is not self._running:
            lines = [*filter(None, bisect.result_lines(bisection)), *self._offers(bisection)]
        step_ids = {call.id for call in bisection.calls}
        overlay = Overlay(lambda record: bisect.gutter(bisection, record), lines, step_ids)
        self._waterfall.show_overlay(bisection.original.trace_id, overlay, cursor)

    def _offers(self, bisection: Bisection) -> list[Line]:
        """The keys that lead on from the result."""
        offers = {}
        if bisection.step:
            offers = {"edit(False)": "edit its request", "fork": "fork there"}
            offers["evaluate"] = "try a change on many runs"
        elif bisection.fixes:
            offers = {"edit(False)": "edit the passage", "fork": "fork without it"}
            offers["evaluate"] = "eval without it"
        elif bisection.blocked and (option := live_option(bisection.blocked[-1])):
            return note(f"To send that request for real, run mellow bisect with {option}")
        if bisection.is_cut_short and bisection.ending != "blocked":
            offers["bisect"] = "go on from here"
        line: list[Span] = []
        for action, text in offers.items():
            key = self._pane.key_of(action)
            line += [(key, "accent"), (f" {text}   ", "plain")]
        return [line] if line else []
