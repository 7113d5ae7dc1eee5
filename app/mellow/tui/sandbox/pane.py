"""The chat: a transcript, a message box, and the thread behind them."""

import asyncio
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal
from textual.timer import Timer

from mellow.base.errors import UsageError
from mellow.base.records import Record
from mellow.base.text import Line, plural
from mellow.capture.masking import TOKEN, Restorer, put_back
from mellow.runtime.events import (
    ReasoningDelta,
    RunEvent,
    RunResult,
    RunStarted,
    TextDelta,
    masked_event,
)
from mellow.tui import tabs, welcome
from mellow.tui.actions import bindings
from mellow.tui.approvals import Approvals
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import (
    TICK_SECONDS,
    DashboardSource,
    EditRequest,
    Pane,
    ShowRecord,
    ShowTrace,
    async_action,
)
from mellow.tui.request_options import find_request
from mellow.tui.sandbox import chat_targets
from mellow.tui.sandbox.chat_targets import ChatTarget
from mellow.tui.sandbox.transcript import Transcript
from mellow.views import cells
from mellow.views.lines import BLANK
from mellow_widgets.bar import Bar
from mellow_widgets.dialogs import Option
from mellow_widgets.editor import Editor
from mellow_widgets.item_viewer import ItemViewer

_MESSAGE_ACTIONS = ("edit", "reveal", "trace", "new_thread", "copy", "copy_to_file")


class Sandbox(Pane):
    """The Sandbox tab's pane. Each message starts a run of the chosen agent or model."""

    SCOPE = tabs.SANDBOX.name
    BINDINGS: ClassVar[list[BindingType]] = bindings(SCOPE)
    DEFAULT_CSS = """
    Sandbox > #who { padding: 0 1; }
    Sandbox > ItemViewer { height: 1fr; }
    Sandbox > Horizontal { height: auto; background: $surface; }
    Sandbox > Horizontal:focus-within { background: $panel; }
    Sandbox #prompt { width: 3; }
    Sandbox Editor { width: 1fr; height: auto; max-height: 6; }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.add_class("zoomable")
        self.viewer = ItemViewer()
        self.box = Editor(
            enter_submits=True, placeholder="Message. Enter sends, Ctrl+J adds a line."
        )
        self.transcript = Transcript(source.live_core.capture.caught_up_masker())
        self.target: ChatTarget | None = None
        self.thread_id: str | None = None
        self._core = source.live_core
        self._title = Bar(id="who")
        self._run_task: asyncio.Task[object] | None = None
        self._draw_timer: Timer | None = None
        self._stored_answers: set[str] = set()

    def compose(self) -> ComposeResult:
        yield self._title
        yield self.viewer
        yield Horizontal(Bar([(" › ", "accent")], id="prompt"), self.box)

    def activate(self) -> None:
        # Back from one of its records, the cursor is still on the message that led there.
        if self.target and self.viewer.is_following:
            self.give_focus(self.box)
        else:
            self.give_focus(self.viewer)
        if self.target is None:
            self.start_action(self._choose_default_target, "choosing")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_typing = self.box.has_focus
        is_answering = self._run_task is not None
        conditions = {
            "cancel": is_answering,
            "leave_box": is_typing and not is_answering,
            "write": not is_typing,
        }
        return conditions.get(action, action not in _MESSAGE_ACTIONS or bool(self.transcript.items))

    async def send_message(self, text: str) -> None:
        """Sends a message to the current target, or the default one, and shows the run."""
        target = self.target or await self._default_target()
        target = chat_targets.reloaded(self._core, target)
        self.target = target
        started: list[RunStarted] = []

        def listen(event: RunEvent | RunResult) -> None:
            # The transcript masks the model's text itself, and keeps it exact for copying.
            if isinstance(event, TextDelta | ReasoningDelta | RunResult):
                self.transcript.add(event)
            else:
                self.transcript.add(masked_event(event, self._core.capture.caught_up_masker()))
            if isinstance(event, RunStarted):
                started.append(event)
                self.thread_id = event.thread_id
            if self._draw_timer is None:
                self._draw_timer = self.set_timer(TICK_SECONDS / 2, self._draw)

        release_keys()
        self._run_task = asyncio.current_task()
        self.viewer.is_following = True
        self._show_title()
        try:
            approver = Approvals(self.app, self.gate, self.action_cancel)
            result = await chat_targets.run_turn(
                self._core,
                target,
                text,
                thread_id=self.thread_id,
                listener=listen,
                approver=approver,
                asker=self.ask,
            )
            listen(result)
        except asyncio.CancelledError:
            for run in started:
                listen(RunResult.cancelled(run))
            raise
        finally:
            if not started and not self.box.value:
                self.box.load(text)  # It was never sent.
            self._run_task = None
            self._show_title()

    def on_editor_submitted(self) -> None:
        if self._run_task:
            self.show_status("Wait for the answer, or cancel it with Esc.", "warning")
            return
        text = self.box.value.strip()
        if text:
            self.start_action(lambda: self._send(text))

    def action_write(self) -> None:
        self.give_focus(self.box)

    def action_cancel(self) -> None:
        if self._run_task:
            self._run_task.cancel()

    def action_leave_box(self) -> None:
        self.give_focus(self.viewer)

    @async_action
    async def action_choose(self) -> None:
        await self._confirm_cancel_run()
        options, problems = await chat_targets.target_options(self._core)
        if problems:
            self.show_status("\n".join(problems), "bad")
        if not options:
            raise UsageError("No model was found. Start one, then try again.")
        self._start_thread(await self.ask.pick("Agent or model", options))

    @async_action
    async def action_new_thread(self) -> None:
        await self._confirm_cancel_run()
        if self.target:
            self._start_thread(self.target)

    @async_action
    async def action_resume(self) -> None:
        await self._confirm_cancel_run()
        options = [
            Option(
                (thread, target),
                thread.title,
                f"{plural(thread.turns, 'turn')} · {thread.agent}",
                cells.moment(thread.updated_us)[0],
            )
            for thread, target in await chat_targets.resumable_threads(self._core)
        ]
        if not options:
            raise UsageError("There are no earlier conversations.")
        thread, target = await self.ask.pick("Resume a conversation", options)
        self._start_thread(target)
        self.thread_id = thread.id
        for event in await asyncio.to_thread(self._core.runtime.memory.history, thread.id):
            self.transcript.add(event)
        self._stored_answers = {item.answer for item in self.transcript.items}
        self._draw()

    @async_action
    async def action_edit(self) -> None:
        self.post_message(EditRequest(await find_request(self._core.log, await self._record())))

    @async_action
    async def action_reveal(self) -> None:
        self.post_message(ShowRecord(await self._record()))

    @async_action
    async def action_trace(self) -> None:
        self.post_message(ShowTrace(await self._record()))

    @async_action
    async def action_copy(self, to_file: bool = False) -> None:
        """Copies the answer under the cursor, or else the nearest one before it."""
        from mellow.tui.copying import copy_or_save

        items = self.transcript.items[: (self.viewer.cursor or 0) + 1]
        text = next((item.answer for item in reversed(items) if item.answer), None)
        if text is None:
            raise UsageError("There is no answer here. Move down to one.")
        secrets = {}
        if text in self._stored_answers:
            # A resumed conversation was read from its file, where secrets are masked.
            restorer = Restorer(self._core.capture.caught_up_masker())
            for token in TOKEN.findall(text):
                secrets[token] = await restorer.secret(token, "this answer", "ask the model again")
        data = put_back(text, secrets).encode()
        await copy_or_save(self, data, "answer.txt", to_file=to_file)

    def action_copy_to_file(self) -> None:
        self.action_copy(to_file=True)

    async def _confirm_cancel_run(self) -> None:
        """If a run is under way, asks to cancel it and waits for it to end."""
        if self._run_task:
            await self.ask.confirm_or_cancel("Cancel the answer?", "It is still coming.")
        task = self._run_task  # It may have ended while the question was open.
        if task:
            task.cancel()
            await asyncio.wait([task])

    async def _record(self) -> Record:
        item = self.transcript.items[self.viewer.cursor or 0]
        try:
            return await self._core.log.find(item.record_id)
        except UsageError:
            if item.record_id in self._core.bus.in_flight:
                return self._core.bus.in_flight[item.record_id]
            raise UsageError(
                "This step is not in the log: it was deleted, or ran elsewhere."
            ) from None

    async def _send(self, text: str) -> None:
        # The text stays in the box until there is a target to send it to.
        self.target = self.target or await self._default_target()
        self.box.load("")
        await self.send_message(text)

    async def _choose_default_target(self) -> None:
        self.viewer.show_message([BLANK, [("Looking for models…", "muted")]])
        try:
            await self._default_target()
        except UsageError:
            listings = await self._core.catalogue.listings()
            self.viewer.show_message([BLANK, *welcome.how_to_connect(self.source, listings)])

    async def _default_target(self) -> ChatTarget:
        target, problems = await chat_targets.default_target(self._core)
        if problems:
            self.show_status("\n".join(problems), "bad")
        if target is None:
            raise UsageError("No model was found, so nothing was sent.")
        return self.target or self._start_thread(target)

    def _start_thread(self, target: ChatTarget) -> ChatTarget:
        self.target = target
        self.thread_id = None
        self.transcript = Transcript(self._core.capture.caught_up_masker())
        self._show_title()
        self.viewer.show_message(welcome.invitation(target.title))
        if self.has_focus_within:
            self.give_focus(self.box)
        return target

    def _draw(self) -> None:
        self._draw_timer = None
        items = self.transcript.items
        if items:
            self.viewer.show_items([item.lines for item in items])

    def _show_title(self) -> None:
        if self.target:
            state: Line = [("answering", "accent")] if self._run_task else ()
            self._title.show(
                [
                    (self.target.title, "strong"),
                    (f"  {chat_targets.describe(self.target)}", "muted"),
                ],
                state,
            )
        self.call_later(self.refresh_bindings)
