"""The Traces tab's pane: what can be done with a trace, or with one of its steps."""

import asyncio
from typing import TYPE_CHECKING, ClassVar

from textual.binding import BindingType

from mellow.analysis.traces import is_filter
from mellow.base.errors import UsageError
from mellow.tui import tabs
from mellow.tui.actions import bindings
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import (
    DashboardSource,
    EditRequest,
    RequestPlace,
    ShowRecord,
    StartBisect,
    StartEval,
    async_action,
)
from mellow.tui.request_options import find_request
from mellow.tui.traces.browser import Level, TraceBrowser

if TYPE_CHECKING:
    from mellow.analysis.scores import Mark
    from mellow.replay.fork import Fork
    from mellow.tui.traces.bisecting import Bisecting
    from mellow.tui.traces.forking import ProgramFork

_LIST_ACTIONS = ("filter", "clear_filter", "errors_only", "filter_by", "saved_filters", "sort")
_TRACE_ACTIONS = ("open", "filter", "why", "opinion", "context", "label", "diff", "report")
_EXPERIMENTS = ("bisect", "evaluate")
_STEP_ACTIONS = ("back", "edit", "reveal", "fork", "mark")
_TREE_ACTIONS = ("fold", "fold_all", "next_trouble")
_ACTIONS: dict[Level, tuple[str, ...]] = {
    "list": (*_TRACE_ACTIONS, *_EXPERIMENTS, *_LIST_ACTIONS),
    "tree": (*_TRACE_ACTIONS, *_EXPERIMENTS, *_STEP_ACTIONS, *_TREE_ACTIONS),
    "detail": (*_STEP_ACTIONS, "why", "context", "label", "turn_page"),
    "diff": ("back", "fold_all"),
    "context": ("back", "show_call", "edit", "reveal"),
}


class Traces(TraceBrowser):
    """The Traces tab. `_ACTIONS` says at which level each action applies."""

    SCOPE = tabs.TRACES.name
    WRITE_ACTIONS = ("edit", "fork", "mark", "label", "report", "opinion", *_EXPERIMENTS)
    BINDINGS: ClassVar[list[BindingType]] = bindings(SCOPE)

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self._fork_task: asyncio.Task[object] | None = None
        self._agreed_commands: set[tuple[str | None, str | None]] = set()
        self._bisecting: Bisecting | None = None

    @property
    def bisecting(self) -> "Bisecting":
        from mellow.tui.traces.bisecting import Bisecting

        self._bisecting = self._bisecting or Bisecting(self, self.waterfall)
        return self._bisecting

    @property
    def _shows_a_running_bisection(self) -> bool:
        is_on_it = self._bisecting is not None and self._bisecting.is_running_on(self._trace_id)
        return is_on_it and self._level == "tree"

    async def run_fork(self, fork: "Fork | ProgramFork") -> None:
        """Runs a fork, shows its trace as it grows, and reports how it ended."""
        from mellow.tui.approvals import Approvals
        from mellow.tui.traces.forking import run_fork

        def show_on_first_event(_: object) -> None:
            if not has_started.is_set():
                has_started.set()
                self._trace_id = fork.trace_id
                self._go_to_level("tree")
                self._is_stale.set()

        if self._fork_task:
            raise UsageError("A fork is still running. Esc cancels it.")
        has_started = asyncio.Event()
        self._fork_task = asyncio.current_task()
        release_keys()
        try:
            approver = Approvals(self.app, self.gate, self.action_cancel)
            ending = await run_fork(self.source.live_core, fork, approver, show_on_first_event)
        finally:
            self._fork_task = None
            self.call_later(self.refresh_bindings)
        advice = f"{self.key_of('diff')} compares this run with the original."
        self.show_status(f"{ending.text}\n{advice}", "bad" if ending.has_failed else "good")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "cancel":
            return self._fork_task is not None or self._shows_a_running_bisection
        if self.filter_bar.input.has_focus or self.is_blocked_by_read_only(action):
            return False
        if action not in _ACTIONS[self._level]:
            return False
        if action == "clear_filter":
            return self.list.is_filtered
        return action in _LIST_ACTIONS or self._trace_id is not None

    def action_fold(self, folded: bool | None) -> None:
        self.waterfall.fold(folded)
        self._show_step()

    def action_fold_all(self) -> None:
        if self._level == "diff":
            self._diff.toggle_fold()
        else:
            self.waterfall.fold_all()
            self._show_step()

    def action_next_trouble(self) -> None:
        if not self.waterfall.go_to_next_problem():
            self.show_status("No step of this trace failed or was warned of.")
        self._show_step()

    def action_turn_page(self, step: int) -> None:
        self.detail.turn_page(step)

    @async_action
    async def action_edit(self, send_at_once: bool) -> None:
        record = await find_request(self.source.log, self._record())
        place = self.detail.place if record == self._record() else None
        if (
            self._bisecting
            and self._level == "tree"
            and (cause := self._bisecting.cause_at(record))
        ):
            place = RequestPlace(passage=cause[0].text)
        self.post_message(EditRequest(record, send_at_once, place))

    @async_action
    async def action_reveal(self) -> None:
        self.post_message(ShowRecord(self._record()))

    @async_action
    async def action_why(self) -> None:
        from mellow.tui.why import explain

        steps = (await self._trace()).steps
        records = [step.record for step in steps if not step.model_call]
        await explain(self, records, self.filter_bar.text)

    @async_action
    async def action_fork(self) -> None:
        from mellow.tui.traces.forking import choose_fork

        if self._bisecting and (cause := self._bisecting.cause_at(self._record())):
            await self.run_fork(await self._bisecting.fork_without(cause))
        else:
            await self.run_fork(await choose_fork(self, self._record(), self._agreed_commands))

    @async_action
    async def action_opinion(self) -> None:
        from mellow.tui.traces.forking import choose_fork
        from mellow.tui.traces.opinion import ask_for_opinion

        step, changes = await ask_for_opinion(self, (await self._trace()).summary.trace_id)
        await self.run_fork(await choose_fork(self, step, self._agreed_commands, changes))

    def action_cancel(self) -> None:
        if self._fork_task:
            self._fork_task.cancel()
        else:
            self.bisecting.stop()

    def action_bisect(self) -> None:
        self.post_message(StartBisect(self._trace_id or ""))

    @async_action
    async def action_evaluate(self) -> None:
        summary = (await self._trace()).summary
        runs = self.filter_bar.text
        if not runs:
            runs = f"tag:{summary.labels.tags[0]}" if summary.labels.tags else summary.trace_id
        elif not is_filter(runs):
            runs = f'"{runs}"'
        self.post_message(StartEval(self.bisecting.eval_of(runs, summary.trace_id)))

    @async_action
    async def action_diff(self) -> None:
        await self._diff.compare(self, (await self._trace()).summary.trace_id)
        await self._load_trace()
        self._go_to_level("diff")

    @async_action
    async def action_mark(self, mark: "Mark") -> None:
        from mellow.analysis.scores import mark_call

        self.show_status(await mark_call(self.source.live_core, self._record(), mark))

    @async_action
    async def action_report(self) -> None:
        from mellow.tui.traces.reporting import ask_for_report

        await ask_for_report(self, self._trace_id or "")

    @async_action
    async def action_context(self) -> None:
        await self._load_trace()
        await self._context_view.show_trace(await self._trace())
        self._go_to_level("context")

    @async_action
    async def action_show_call(self) -> None:
        await self._load_trace(self._record().id)
        self._go_to_level("tree")

    @async_action
    async def action_label(self) -> None:
        from mellow.tui.traces.labelling import ask_for_labels

        await ask_for_labels(self, (await self._trace()).summary)
