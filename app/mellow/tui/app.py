"""The Textual app: it switches tabs, routes messages between panes, starts up and quits."""

import asyncio
import traceback
from contextlib import suppress
from pkgutil import resolve_name
from typing import TYPE_CHECKING, ClassVar, cast

from rich.console import RenderableType
from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.screen import Screen

from mellow.base.errors import MellowError, UsageError
from mellow.base.settings import Settings
from mellow.capture.events import (
    Abandoned,
    BacklogChanged,
    Notice,
    PeerJoined,
    PeerLeft,
    Recorded,
    Started,
)
from mellow.capture.masking import fit_to_print
from mellow.tui import tabs
from mellow.tui.actions import EVERYWHERE, LIVE_LOG, bindings
from mellow.tui.chrome import Hints, TabBar
from mellow.tui.dashboard import Dashboard
from mellow.tui.insights.pane import Insights
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.keymap import Keymap
from mellow.tui.leaving import ExitReason, Leaving
from mellow.tui.live_log import LiveLog
from mellow.tui.pane import (
    FLOODED_TICK_SECONDS,
    TALL_SCREEN,
    TICK_SECONDS,
    DashboardSource,
    EditDraft,
    EditRequest,
    Pane,
    RunFork,
    ShowFilter,
    ShowRecord,
    ShowStatus,
    ShowTrace,
    StartBisect,
    StartEval,
)
from mellow.tui.server_link import ServerLink
from mellow.tui.theme import MELLOW, usable_themes
from mellow.views.lines import paragraph
from mellow_widgets.bar import Bar, PageBar
from mellow_widgets.viewer import Viewer

if TYPE_CHECKING:
    from mellow.tui.breakpoints import BreakpointController
    from mellow.tui.demo.stories import Stories
    from mellow.tui.evals.pane import Evals
    from mellow.tui.pingmate.pane import PingMate
    from mellow.tui.sandbox.pane import Sandbox
    from mellow.tui.traces.pane import Traces

_LAST_KEYS_SECONDS = 5
_WIDE_SCREEN = 140


class MellowApp(App[ExitReason], inherit_bindings=False):
    """The dashboard."""

    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings(EVERYWHERE),
        Binding("ctrl+c", "interrupt", show=False, priority=True),
    ]

    def __init__(self, source: DashboardSource, link: ServerLink | None = None) -> None:
        """`link` is None where there is no server, as when a file is open."""
        super().__init__()
        self.source = source
        self.link = link
        settings = source.core.settings.current() if source.core else Settings()
        self.keymap = Keymap(settings.keys, source.home.settings_file)
        self.gate = KeyGate(self, self._warn_of_stall)
        self.insights = Insights(source, self.gate)
        self.live_log = LiveLog(source, self.gate) if source.core else None
        self.pane: Pane = self.insights
        self.message = Viewer(id="message")
        self.message.display = self.message.can_focus = False
        self.story_steps = Bar(id="story")
        """What to press in the demo. Unlike a message, it stays while the user follows it."""
        self.story_steps.display = False
        self._panes: dict[tabs.Tab, Pane] = {tabs.INSIGHTS: self.insights}
        self._tab_bar = TabBar(source, link, self.keymap)
        self._body = Container(self.insights, id="panes")
        self._dashboard = Dashboard()
        self.breakpoints: BreakpointController | None = None
        self._live_log_choice: bool | None = None
        """Whether the user showed or hid the live log. None leaves it to the screen's height."""
        self._has_crashed = False
        self._stories: Stories | None = None
        self._leaving = Leaving(self)
        self._middle = Container(self._body, *filter(None, [self.live_log]), id="middle")
        self.register_theme(MELLOW)
        if settings.theme in usable_themes(self):
            self.theme = settings.theme
        else:
            self.theme = MELLOW.name

    @property
    def exit_status(self) -> int:
        """The exit status once the app has ended: 0 if it was asked to end and did not crash."""
        if self._has_crashed or self.return_value is None:
            return 1
        return 0

    @property
    def _current_tab(self) -> tabs.Tab:
        return tabs.TABS_BY_NAME[self.pane.SCOPE]

    def get_default_screen(self) -> Screen[None]:
        return self._dashboard

    def compose(self) -> ComposeResult:
        yield self._tab_bar
        yield self._middle
        yield self.message
        yield self.story_steps
        yield Hints(id="hints", is_demo=self.source.is_demo)

    def on_load(self) -> None:
        # From Python 3.12 on, Textual starts tasks eagerly. That reorders an action and its
        # workers, and uvloop calls the eager factory wrongly on 3.13.
        asyncio.get_running_loop().set_task_factory(None)

    def on_mount(self) -> None:
        self.set_keymap(self.keymap.by_binding)
        self.insights.activate()
        self._layout_live_log()
        self._show_state()
        if self.source.holds_runs:
            self.action_show(tabs.TRACES.name)
        if self.link:
            self.insights.spawn(self._follow_state)
            # Starting the server process competes for the CPU, so the first frame goes first.
            self.call_after_refresh(self.insights.start_action, self._start_up)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            if not self.gate.admits(event):
                return
            self.message.display = False
            if not isinstance(event, events.Key) or event.key != "ctrl+c":
                self._leaving.note_other_key()
        await super().on_event(event)

    def on_show_status(self, event: ShowStatus) -> None:
        # Fill it first. If it is displayed first, Textual can keep the old message's height.
        self.message.show(paragraph(self.pane.with_keys(event.text), event.tone))
        self.message.display = True

    def on_resize(self) -> None:
        self.call_after_refresh(self._layout_live_log)
        self.call_after_refresh(self._show_state)

    def on_page_bar_chosen(self, event: PageBar.Chosen) -> None:
        key = event.page.partition(" ")[0]
        self.action_show(tabs.TABS_BY_KEY[key].name)

    def on_edit_request(self, event: EditRequest) -> None:
        async def edit() -> None:
            pingmate = cast("PingMate", await self.load_pane(tabs.PINGMATE))
            await pingmate.workbench.open_record(event.record, resume=not event.send_at_once)
            self._switch_to(pingmate)
            pingmate.begin(event.place, send_at_once=event.send_at_once)

        self.pane.start_action(edit)

    def on_edit_draft(self, event: EditDraft) -> None:
        async def edit() -> None:
            pingmate = cast("PingMate", await self.load_pane(tabs.PINGMATE))
            await pingmate.workbench.open(event.draft, resume=False)
            self._switch_to(pingmate)

        self.pane.start_action(edit)

    def on_run_fork(self, event: RunFork) -> None:
        async def run() -> None:
            traces = cast("Traces", await self.load_pane(tabs.TRACES))
            self._switch_to(traces)
            traces.start_action(lambda: traces.run_fork(event.fork))

        self.pane.start_action(run)

    def on_start_eval(self, event: StartEval) -> None:
        async def start() -> None:
            evals = cast("Evals", await self.load_pane(tabs.EVALS))
            await evals.start(event.options)
            self._switch_to(evals)

        self.pane.start_action(start)

    def on_start_bisect(self, event: StartBisect) -> None:
        async def start() -> None:
            traces = cast("Traces", await self.load_pane(tabs.TRACES))
            bisection = await traces.bisecting.start(event.trace_id)
            await traces.open_trace(event.trace_id, bisection.calls[0].id)
            self._switch_to(traces)

        self.pane.start_action(start)

    def on_show_filter(self, event: ShowFilter) -> None:
        self._switch_to(self.insights)
        self.insights.filter_bar.apply(event.text)

    def on_show_record(self, event: ShowRecord) -> None:
        self._switch_to(self.insights)
        self.insights.reveal(event.record)

    def on_show_trace(self, event: ShowTrace) -> None:
        async def show() -> None:
            if not event.record.trace_id:
                raise UsageError("This record is part of no trace.")
            traces = cast("Traces", await self.load_pane(tabs.TRACES))
            await traces.open_trace(event.record.trace_id, event.record.id)
            self._switch_to(traces)

        self.pane.start_action(show)

    def action_show(self, tab_name: str) -> None:
        async def show() -> None:
            self._switch_to(await self.load_pane(tabs.TABS_BY_NAME[tab_name]))

        self.pane.start_action(show)

    def action_zoom(self) -> None:
        self._dashboard.zoom.toggle(self.focused)

    def action_toggle_log(self) -> None:
        self._live_log_choice = not (self.live_log and self.live_log.display)
        self._layout_live_log()

    def action_visit_log(self) -> None:
        if self.live_log and not self.live_log.has_focus_within:
            if not self.live_log.display:
                self.action_toggle_log()
            self.live_log.give_focus(self.live_log.viewer)
        else:
            self.pane.activate()

    def action_settings(self) -> None:
        from mellow.tui.settings_screen import show_settings

        self.pane.start_action(lambda: show_settings(self.pane))

    def action_breakpoints(self, show_held: bool) -> None:
        from mellow.tui.breakpoints import BreakpointController

        async def show() -> None:
            if self.breakpoints is None:
                self.breakpoints = BreakpointController(
                    self.insights, self.live_log, self._show_state
                )
            await self.breakpoints.show(show_held, self.insights.filter_bar.text)

        self.pane.start_action(show)

    def action_connect(self) -> None:
        from mellow.tui.connecting import connect_and_choose

        async def connect() -> None:
            model = await connect_and_choose(self.pane)
            sandbox = cast("Sandbox", await self.load_pane(tabs.SANDBOX))
            await sandbox.chat_with(model)
            self._switch_to(sandbox)

        self.pane.start_action(connect)

    def action_help(self) -> None:
        from mellow.tui.help import show_help

        self.pane.start_action(lambda: show_help(self))

    def action_palette(self) -> None:
        from mellow.tui.help import show_palette

        self.pane.start_action(lambda: show_palette(self))

    def action_interrupt(self) -> None:
        self.pane.start_action(self._leaving.interrupt)

    def action_start_server(self) -> None:
        if self.link and not self.link.server and not self.link.is_starting:
            self.insights.start_action(self._start_server)

    def action_demo(self) -> None:
        if self.source.is_demo:
            self.pane.start_action(self._play_demo)
        else:
            self.pane.start_action(lambda: self._leaving.confirm_exit("demo"))

    async def action_quit(self) -> None:
        self.pane.start_action(lambda: self._leaving.confirm_exit("quit"))

    def hang_up(self) -> None:
        """Exits because the terminal is gone, once the last keys typed have been handled."""

        async def leave() -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.gate.until_idle(), _LAST_KEYS_SECONDS)
            self.exit("hangup")

        # `call_later` puts this behind the keys that are still in the app's queue.
        self.call_later(lambda: self.insights.spawn(leave))

    def panic(self, *renderables: RenderableType) -> None:
        self._fatal_error()

    def _fatal_error(self) -> None:
        self._has_crashed = True
        # Textual would print every local variable, and some hold keys.
        error = getattr(self._exception, "error", self._exception)
        report = "Mellow has failed."
        if error:
            report = "".join(traceback.format_exception(error))
        super().panic(Text(fit_to_print(report)))

    async def go_to(self, scope: str) -> Pane:
        """Brings a tab or the live log to the front, and returns it once it is ready for keys."""
        pane: Pane
        if scope == LIVE_LOG and self.live_log:
            pane = self.live_log
            self.action_visit_log()
        else:
            pane = await self.load_pane(tabs.TABS_BY_NAME[scope])
            self._switch_to(pane)
        await self.gate.other_actions()
        return pane

    async def load_pane(self, tab: tabs.Tab) -> Pane:
        """The tab's pane, which is imported and mounted on first use."""
        if tab not in self._panes:
            pane_class: type[Pane] = resolve_name(tab.pane)
            pane = pane_class(self.source, self.gate)
            self._panes[tab] = pane
            pane.display = False
            await self._body.mount(pane)
        return self._panes[tab]

    def _switch_to(self, pane: Pane) -> None:
        self._dashboard.zoom.out()
        self.pane = pane
        for other in self._panes.values():
            other.display = other is pane
        pane.activate()
        self._layout_live_log()
        self._show_state()

    def _layout_live_log(self) -> None:
        if not self.live_log:
            return
        is_tall = self.size.height >= TALL_SCREEN
        is_beside = self._current_tab.has_room_for_live_log and self.size.width >= _WIDE_SCREEN
        self._middle.set_class(is_beside, "-beside")
        self.live_log.place(is_tall=is_tall, is_beside=is_beside)
        if self._live_log_choice is None:
            self.live_log.display = is_tall or self._current_tab.has_room_for_live_log
        else:
            self.live_log.display = self._live_log_choice
        if not self.live_log.display and self.live_log.has_focus_within:
            self.pane.activate()

    def _warn_of_stall(self) -> None:
        self.pane.show_status(
            "Still working. Your keys wait until that is done; Ctrl+C drops them.", "warning"
        )

    def _show_state(self) -> None:
        breakpoint_state = self.breakpoints.state if self.breakpoints else ()
        self._tab_bar.show_state(self._current_tab, breakpoint_state)

    async def _follow_state(self) -> None:
        kinds = (Started, Recorded, Abandoned, PeerJoined, PeerLeft, Notice, BacklogChanged)
        with self.source.live_core.bus.subscribe(*kinds, limit=1) as changes:
            async for _ in changes.batches(TICK_SECONDS, FLOODED_TICK_SECONDS):
                self._show_state()

    async def _start_up(self) -> None:
        release_keys()
        warning = self.source.live_core.warning
        if warning:
            self.source.live_core.capture.notice(warning, "warning")
        if self.source.is_demo:
            self.insights.start_action(self._play_demo)
        await self._start_server()
        await self.answer_other_processes()

    async def _start_server(self) -> None:
        release_keys()
        try:
            if self.link:
                await self.link.ensure_running()
        except MellowError as error:
            problem = f"Other programs are not being recorded. {error}"
            self.source.live_core.capture.notice(problem, "error")
            self.insights.show_status(problem, "bad")
        self._show_state()

    async def answer_other_processes(self) -> None:
        """Shows the approval requests of the user's other Mellow processes."""
        from mellow.runtime.approval import answer_questions
        from mellow.tui.approvals import Approvals

        await answer_questions(self.source.live_core.bridge, Approvals(self, self.gate))

    async def _play_demo(self) -> None:
        from mellow.tui.demo.stories import Stories

        self._stories = self._stories or Stories(self)
        await self._stories.play_next()
