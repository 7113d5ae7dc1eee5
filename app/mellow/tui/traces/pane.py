"""The Traces tab's pane."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar, Literal

from textual.app import ComposeResult
from textual.binding import BindingType

from mellow.analysis.traces import Trace, find_trace, load_trace, recent_traces
from mellow.base.errors import UsageError
from mellow.base.records import Record
from mellow.capture.events import Abandoned, Placed, Recorded, Started
from mellow.tui import tabs, welcome
from mellow.tui.actions import bindings
from mellow.tui.detail_pane import DetailPane
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import (
    TALL_SCREEN,
    DashboardSource,
    EditRequest,
    Pane,
    ShowRecord,
    async_action,
)
from mellow.tui.request_options import find_request
from mellow.tui.traces.tables import TraceDiff, TraceList
from mellow.tui.traces.waterfall import Waterfall
from mellow_widgets.table import Table
from mellow_widgets.viewer import Viewer

if TYPE_CHECKING:
    from mellow.analysis.scores import Mark
    from mellow.replay.fork import Fork
    from mellow.tui.traces.forking import ProgramFork

Level = Literal["list", "tree", "detail", "diff"]

_REFRESH_SECONDS = 0.25
_TRACE_ACTIONS = ("open", "look_up", "why", "diff", "report")
_STEP_ACTIONS = ("back", "edit", "reveal", "fork", "mark")
_ACTIONS: dict[Level, tuple[str, ...]] = {
    "list": _TRACE_ACTIONS,
    "tree": (*_TRACE_ACTIONS, *_STEP_ACTIONS, "fold", "fold_all", "next_trouble"),
    "detail": (*_STEP_ACTIONS, "why", "turn_page"),
    "diff": ("back", "fold_all"),
}


class Traces(Pane):
    """Leads from the list of traces to one waterfall, and from there to a step or a diff."""

    SCOPE = tabs.TRACES.name
    WRITE_ACTIONS = ("edit", "fork", "mark", "report")
    BINDINGS: ClassVar[list[BindingType]] = bindings(SCOPE)
    DEFAULT_CSS = """
    Traces > TraceList { height: 1fr; }
    Traces.-tall > TraceList { height: 9; border-bottom: solid $foreground 22%; }
    Traces > #none { height: 1fr; padding: 1 0 0 3; }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.list = TraceList().add_class("zoomable")
        self.waterfall = Waterfall(source, gate).add_class("zoomable")
        self.detail = DetailPane(source, gate).add_class("zoomable")
        self._empty_text = Viewer(id="none")
        self._empty_text.lines = welcome.no_traces()
        self._level: Level = "list"
        self._trace_id: str | None = None
        self._is_stale = asyncio.Event()
        self._diff = TraceDiff().add_class("zoomable")
        self._fork_task: asyncio.Task[object] | None = None
        self._agreed_commands: set[tuple[str | None, str | None]] = set()

    def compose(self) -> ComposeResult:
        yield from (self.list, self.waterfall, self.detail, self._diff, self._empty_text)

    def on_mount(self) -> None:
        self._arrange()
        self.spawn(self._listen)

    def activate(self) -> None:
        self._go_to_level(self._level)
        self.start_action(self._refresh_while_shown, "refreshing")

    async def open_trace(self, trace_id: str, at: str | None = None) -> None:
        """Opens a trace's waterfall, with the cursor on the record whose id is `at`."""
        self._trace_id = trace_id
        self._level = "tree"
        await self._load_trace(at)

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
        self.show_status(ending.text, "bad" if ending.has_failed else "good")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "cancel":
            return self._fork_task is not None
        if self.is_blocked_by_read_only(action):
            return False
        if action not in _ACTIONS[self._level]:
            return False
        return action == "look_up" or self._trace_id is not None

    def on_resize(self) -> None:
        self._arrange()

    def on_descendant_focus(self) -> None:
        # Tab and the mouse move the focus too.
        if self.list.has_focus or self.waterfall.has_focus_within:
            self._level = "list" if self.list.has_focus else "tree"
            self._arrange()

    def on_table_moved(self, event: Table.Moved) -> None:
        if event.table is self.list:
            self._trace_id = self.list.cursor_key
            self._is_stale.set()

    def on_table_chosen(self) -> None:
        self.action_open()

    @async_action
    async def action_open(self) -> None:
        if self._level == "list" and self._trace_id:
            await self.open_trace(self._trace_id)
            self._go_to_level("tree")
        else:
            self.detail.show(self._record(), None)
            self._go_to_level("detail")

    def action_back(self) -> None:
        if self._level == "tree":
            self._go_to_level("list")
        else:
            self._go_to_level("tree")

    @async_action
    async def action_look_up(self) -> None:
        typed = await self.ask.text(
            "Look up a trace", "Its id, the start of that, or a record's id."
        )
        await self.open_trace(await find_trace(self.source.log, typed))
        self._go_to_level("tree")

    def action_fold(self, folded: bool | None) -> None:
        self.waterfall.fold(folded)

    def action_fold_all(self) -> None:
        if self._level == "diff":
            self._diff.toggle_fold()
        else:
            self.waterfall.fold_all()

    def action_next_trouble(self) -> None:
        if not self.waterfall.go_to_next_problem():
            self.show_status("No step of this trace failed or was warned of.")

    def action_turn_page(self, step: int) -> None:
        self.detail.turn_page(step)

    @async_action
    async def action_edit(self, send_at_once: bool) -> None:
        record = await find_request(self.source.log, self._record())
        place = self.detail.place if record == self._record() else None
        self.post_message(EditRequest(record, send_at_once, place))

    @async_action
    async def action_reveal(self) -> None:
        self.post_message(ShowRecord(self._record()))

    @async_action
    async def action_why(self) -> None:
        from mellow.tui.why import explain

        steps = (await self._trace()).steps
        await explain(self, [step.record for step in steps if not step.model_call])

    @async_action
    async def action_fork(self) -> None:
        from mellow.tui.traces.forking import choose_fork

        await self.run_fork(await choose_fork(self, self._record(), self._agreed_commands))

    def action_cancel(self) -> None:
        if self._fork_task:
            self._fork_task.cancel()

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

    async def _trace(self) -> Trace:
        return await load_trace(self.source.log, self._trace_id or "", self.source.in_flight())

    def _record(self) -> Record:
        step = self.waterfall.step
        if step is None:
            raise UsageError("This trace has no steps in the log.")
        return step.record_to_open

    def _go_to_level(self, level: Level) -> None:
        self._level = level
        self._arrange()
        shown = {
            "list": self.list,
            "tree": self.waterfall.table,
            "detail": self.detail.viewer,
            "diff": self._diff,
        }
        if self._empty_text.display:
            self.give_focus(self._empty_text)
        else:
            self.give_focus(shown[level])

    def _arrange(self) -> None:
        level = self._level
        is_tall = self.app.size.height >= TALL_SCREEN
        is_empty = not self._trace_id
        self.set_class(is_tall, "-tall")
        self._empty_text.display = is_empty
        self.list.display = not is_empty and (level == "list" or (is_tall and level == "tree"))
        self.waterfall.display = not is_empty and (level == "tree" or (is_tall and level != "diff"))
        self.detail.display = level == "detail"
        self._diff.display = level == "diff"
        self.refresh_bindings()

    async def _listen(self) -> None:
        core = self.source.core
        if core is None:
            return
        with core.bus.subscribe(Started, Placed, Recorded, Abandoned, limit=1) as changes:
            async for _ in changes.batches(_REFRESH_SECONDS):
                self._is_stale.set()

    async def _refresh_while_shown(self) -> None:
        """Reloads the list and the open trace on each change, while the tab is in front."""
        while self.display:
            self._is_stale.clear()
            traces = await recent_traces(self.source.log, in_flight=self.source.in_flight())
            was_empty = not self._trace_id
            if self._level == "list" and all(trace.trace_id != self._trace_id for trace in traces):
                self._trace_id = traces[0].trace_id if traces else None
            cursor = self._trace_id if self._trace_id != self.list.cursor_key else None
            self.list.show_traces(traces, cursor)
            is_empty = not self._trace_id
            if was_empty != is_empty and self.display:
                self._go_to_level(self._level)
            if self.waterfall.display or self._level == "detail":
                await self._load_trace()
            release_keys()
            # The bar of a step in flight grows even when no event comes.
            timeout = 1 if any(trace.is_running for trace in traces) else None
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._is_stale.wait()

    async def _load_trace(self, at: str | None = None) -> None:
        trace_id = self._trace_id
        if not trace_id:
            return
        trace = await self._trace()
        if trace_id != self._trace_id:  # The user moved on while it loaded.
            return
        self.waterfall.show(trace, at)
        step = self.waterfall.step
        if self._level == "detail" and step:
            self.detail.show(step.record_to_open, None)
