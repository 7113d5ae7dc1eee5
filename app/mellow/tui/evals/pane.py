"""The Evals tab's pane."""

import asyncio
import time
from contextlib import ExitStack
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widget import Widget

from mellow.analysis.diff import compare_traces
from mellow.analysis.evals import Baseline, Judge, Trial, Variants
from mellow.analysis.traces import load_actions, load_timeline
from mellow.base.errors import MellowError, UsageError
from mellow.base.text import Line, plural
from mellow.capture.events import Recorded
from mellow.replay.evals import Eval, EvalOptions
from mellow.replay.rerun import Rerunner
from mellow.tui import tabs, welcome
from mellow.tui.actions import bindings
from mellow.tui.evals.checks import Checks
from mellow.tui.evals.grid import GridView
from mellow.tui.evals.planning import Planner
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import (
    TALL_SCREEN,
    DashboardSource,
    Pane,
    ShowTrace,
    StartBisect,
    async_action,
)
from mellow.tui.traces.labelling import ask_for_labels
from mellow.tui.traces.trace_diff import TraceDiff
from mellow.views.evals import headline, reruns_made
from mellow.views.lines import BLANK, note
from mellow.views.rerun import live_option
from mellow_widgets.dialogs import Option
from mellow_widgets.form import Form
from mellow_widgets.viewer import Viewer

_REFRESH_SECONDS = 0.2
_REST_PER_SECOND_OF_WORK = 4
_RUN_ACTIONS = ("open", "trace", "label", "bisect")


class Evals(Pane):
    """Shows the grid while the tab is in front, and runs one eval at a time."""

    SCOPE = tabs.EVALS.name
    BINDINGS: ClassVar[list[BindingType]] = bindings(SCOPE)
    DEFAULT_CSS = "Evals > #none { height: 1fr; padding: 1 0 0 3; }"

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.view = GridView().add_class("zoomable")
        self.suggestion: EvalOptions | None = None
        """What the next eval starts from, in the demo."""
        self._diff = TraceDiff().add_class("zoomable")
        self._empty_text = Viewer(id="none")
        self._empty_text.lines = note("Reading the runs…")
        self._variants = Variants(source.live_core)
        self._planner = Planner(self)
        self._baseline: Baseline | None = None
        """The user's choice. Without one, the grid follows the newest variant."""
        self._eval: Eval | None = None
        self._eval_task: asyncio.Task[object] | None = None
        self._shows_diff = False
        self._is_stale = asyncio.Event()
        self._one_load = asyncio.Lock()

    def compose(self) -> ComposeResult:
        yield from (self.view, self._diff, self._empty_text)

    def on_mount(self) -> None:
        self._arrange()
        self.spawn(self._listen)

    def activate(self) -> None:
        self.give_focus(self._arrange())
        self.start_action(self._refresh_while_shown, "refreshing")

    async def start(self, options: EvalOptions) -> None:
        """Asks what to rerun and what to change, and starts the eval. Raises PromptCancelled."""
        if self._eval_task:
            raise UsageError("An eval is still running. Esc in Evals stops it.")
        with ExitStack() as stack:
            rerunner = stack.enter_context(Rerunner(self.source.live_core, self.ask, "sandbox"))
            planned = await self._planner.plan(rerunner, options)
            held = stack.pop_all()
        self._eval = planned
        self._baseline = self.suggestion = None
        self._shows_diff = False
        self.view.start_over(planned.job.tag)
        self.start_action(lambda: self._run(planned, held))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("back", "fold_all"):
            return self._shows_diff
        if action == "cancel":
            return self._eval_task is not None and not self._shows_diff
        if action == "evaluate":
            return self._eval_task is None and not self._shows_diff
        if action == "open" and self._shows_diff:
            return False
        if action in _RUN_ACTIONS:
            return self.view.runs[1] is not None
        return bool(self.view.grid.columns) and not self._shows_diff

    def on_resize(self) -> None:
        self._arrange()

    def on_table_moved(self) -> None:
        self._note_selection()

    def on_table_chosen(self) -> None:
        if self.view.runs[1]:
            self.action_open()

    def action_move(self, step: int) -> None:
        self.view.move(step)
        self._note_selection()

    def action_back(self) -> None:
        self._shows_diff = False
        self._is_stale.set()
        self.give_focus(self._arrange())

    def action_fold_all(self) -> None:
        self._diff.toggle_fold()

    def action_cancel(self) -> None:
        if self._eval_task:
            self._eval_task.cancel()

    @async_action
    async def action_open(self) -> None:
        before = self.view.runs[0]
        if before is None:
            await self._show_trace()
            return
        after = self._selected_run()
        comparison = await compare_traces(self.source.log, before.trace_id, after.trace_id)
        self._diff.show_comparison(comparison)
        self._shows_diff = True
        self.give_focus(self._arrange())

    @async_action
    async def action_trace(self) -> None:
        await self._show_trace()

    @async_action
    async def action_label(self) -> None:
        timeline = await load_timeline(self.source.log, self._selected_run().trace_id)
        await ask_for_labels(self, timeline.summary)
        await self._load()

    @async_action
    async def action_bisect(self) -> None:
        trace_id = self._selected_run().trace_id
        Checks.recalled(self.source, trace_id, self._runs()).keep(self.source, trace_id)
        self.post_message(StartBisect(trace_id))

    @async_action
    async def action_evaluate(self) -> None:
        await self.start(self.suggestion or EvalOptions(runs=self._runs()))

    @async_action
    async def action_baseline(self) -> None:
        options = [
            Option(baseline, baseline.name, plural(len(baseline.trace_ids), "run"))
            for baseline in self._variants.baselines()
        ]
        if not options:
            raise UsageError("No run has a tag yet.")
        self._baseline = await self.ask.pick("Compare the other tags with", options)
        self.view.start_over()
        await self._load()

    @async_action
    async def action_judge(self) -> None:
        runs = self._runs()
        columns = self.view.grid.columns
        trace_ids = list({one.trace_id: None for column in columns for one in column.trials})
        trace_ids = list(filter(None, trace_ids))

        async def judge_all(form: Form) -> Judge:
            checks = Checks.of(form)
            judge = Judge(self.source.live_core, checks.needed_requirements())
            form.show_busy("Judging…")
            release_keys()
            await judge.trials(trace_ids)
            checks.keep(self.source, runs)
            return judge

        about = note("Each keeps the verdict, unless you marked it. A model's judging is paid for.")
        title = f"Judge {plural(len(trace_ids), 'run')}"
        form = Form(title, Checks.recalled(self.source, runs).fields(), about, "judge")
        doubts = (await self.ask.form(form, judge_all)).doubts()
        if doubts:
            self.show_status("\n".join(doubts), "warning")

    def _runs(self) -> str:
        """A filter for the baseline's runs, if there is one."""
        baseline = self.view.grid.baseline
        if baseline and baseline.is_tag:
            return f"tag:{baseline.name}"
        return self._eval.options.runs if self._eval else ""

    def _selected_run(self) -> Trial:
        run = self.view.runs[1]
        if run is None or not run.trace_id:
            raise UsageError("This case could not be run again, so the cell has no run.")
        return run

    async def _show_trace(self) -> None:
        timeline = await load_timeline(self.source.log, self._selected_run().trace_id)
        self.post_message(ShowTrace(timeline.steps[0].record))

    async def _run(self, running: Eval, held: ExitStack) -> None:
        self._eval_task = asyncio.current_task()
        self._is_stale.set()
        release_keys()
        try:
            with held:
                await running.run()
        except asyncio.CancelledError:
            stopped = f"Stopped after {reruns_made(running)}. The same eval goes on from here."
            self.show_status(stopped, "warning")
            raise
        finally:
            self._eval_task = None
            self._is_stale.set()
        self._report(running)

    def _report(self, ended: Eval) -> None:
        comparison = ended.comparison()
        lines = [f"{ended.job.tag} is done. {headline(comparison)}.", *comparison.notes]
        if ended.blocked and (option := live_option(ended.blocked[0])):
            lines.append(f"To send a blocked request for real, run mellow eval with {option}")
        if self.source.is_demo:
            lines.append("Enter shows what a case did differently. D plays the next story.")
        self.show_status("\n".join(lines), "good" if comparison.has_passed else "warning")

    async def _listen(self) -> None:
        with self.source.live_core.bus.subscribe(Recorded, limit=1) as changes:
            async for _ in changes.batches(_REFRESH_SECONDS):
                self._is_stale.set()

    async def _refresh_while_shown(self) -> None:
        while self.display:
            self._is_stale.clear()
            began = time.monotonic()
            await self._load()
            release_keys()
            # A large grid must leave time for the keys, and for the eval that is filling it.
            await asyncio.sleep(min(1, (time.monotonic() - began) * _REST_PER_SECOND_OF_WORK))
            await self._is_stale.wait()

    async def _load(self) -> None:
        async with self._one_load:
            running = self._eval if self._eval_task else None
            progress = self._eval.progress(is_running=bool(running)) if self._eval else None
            grid = await self._variants.grid(self._baseline, progress)
        if self._shows_diff:  # The keys act on the pair that it shows, so the cursor must stay.
            return
        had_focus = self.has_focus_within
        was_empty = self._empty_text.display
        self.view.show(grid, reruns_made(running) if running else "")
        self._empty_text.update(self._empty_lines())
        shown = self._arrange()
        if had_focus and was_empty != self._empty_text.display:
            self.give_focus(shown)
        self._note_selection()

    def _note_selection(self) -> None:
        self.refresh_bindings()
        self.spawn(self._load_answers, "answers")

    async def _load_answers(self) -> None:
        answers = {}
        for run in self.view.runs:
            if run and run.trace_id:
                try:
                    actions = await load_actions(self.source.log, run.trace_id)
                except MellowError as error:
                    answers[run.trace_id] = str(error)
                else:
                    answers[run.trace_id] = actions.answer
        self.view.show_answers(answers)

    def _arrange(self) -> Widget:
        """Shows the grid, the diff or the text for an empty log. Returns what takes the keys."""
        is_empty = not self.view.grid.columns
        self._empty_text.display = is_empty
        self._diff.display = self._shows_diff and not is_empty
        self.view.display = not self._shows_diff and not is_empty
        self.view.set_class(self.app.size.height >= TALL_SCREEN, "-tall")
        self.refresh_bindings()
        if is_empty:
            return self._empty_text
        return self._diff if self._shows_diff else self.view.table

    def _empty_lines(self) -> list[Line]:
        return [
            [("No run has a tag yet.", "strong")],
            *note("An eval reruns your runs with a change, and shows what it fixes and breaks."),
            BLANK,
            [
                ("Record a few with ", "plain"),
                ("mellow run --tag v1 -- python agent.py", "literal"),
            ],
            welcome.step(self.key_of("evaluate"), "rerun them, or any others"),
            welcome.step(self.key_of("demo"), "or play the demo"),
        ]
