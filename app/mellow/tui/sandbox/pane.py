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
from mellow.capture.masking.masker import TOKEN
from mellow.capture.masking.restoring import Restorer, put_back
from mellow.runtime.events import (
    ReasoningDelta,
    RunEvent,
    RunResult,
    RunStarted,
    TextDelta,
    masked_event,
)
from mellow.tui import welcome
from mellow.tui.actions import bindings
from mellow.tui.approvals import Approvals
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import (
    TICK_SECONDS,
    DashboardSource,
    EditRequest,
    Pane,
    Reveal,
    ShowTrace,
    attempted,
)
from mellow.tui.request_options import request_behind
from mellow.tui.sandbox import chat_targets
from mellow.tui.sandbox.chat_targets import Partner
from mellow.tui.sandbox.transcript import Transcript
from mellow.views import cells
from mellow.views.lines import BLANK
from mellow_widgets.bar import Bar
from mellow_widgets.dialogs import Option
from mellow_widgets.editor import Editor
from mellow_widgets.item_viewer import ItemViewer

_ON_A_MESSAGE = ("edit", "reveal", "trace", "new_thread", "copy", "copy_to_file")


class Sandbox(Pane):
    SCOPE = "Sandbox"
    BINDINGS: ClassVar[list[BindingType]] = bindings(SCOPE)
    DEFAULT_CSS = """
    Sandbox > #who { padding: 0 1; }
    Sandbox > ItemViewer { height: 1fr; }
    Sandbox > Horizontal { height: auto; background: $surface; }
    Sandbox > Horizontal:focus-within { background: $panel; }
    Sandbox #prompt { width: 3; }
    Sandbox Editor { width: 1fr; height: auto; max-height: 6; }
    """

    def __init__(self, subject: DashboardSource, gate: KeyGate) -> None:
        super().__init__(subject, gate)
        self.add_class("zoomable")
        self.viewer = ItemViewer()
        self.box = Editor(
            enter_submits=True, placeholder="Message. Enter sends, Ctrl+J adds a line."
        )
        self.transcript = Transcript(subject.live.capture.masker)
        self.partner: Partner | None = None
        self.thread_id: str | None = None
        self._core = subject.live
        self._who = Bar(id="who")
        self._answering: asyncio.Task[object] | None = None
        self._drawing: Timer | None = None
        self._stored_answers: set[str] = set()

    def compose(self) -> ComposeResult:
        yield self._who
        yield self.viewer
        yield Horizontal(Bar([(" › ", "accent")], id="prompt"), self.box)

    def enter(self) -> None:
        # Back from one of its records, the cursor is still on the message that led there.
        self.give_focus(self.box if self.partner and self.viewer.is_following else self.viewer)
        if self.partner is None:
            self.attempt(self._begin, "choosing")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_typing = self.box.has_focus
        is_answering = self._answering is not None
        conditions = {
            "cancel": is_answering,
            "leave_box": is_typing and not is_answering,
            "write": not is_typing,
        }
        return conditions.get(action, action not in _ON_A_MESSAGE or bool(self.transcript.items))

    async def converse(self, text: str) -> None:
        """Says something to the current partner, or to the first there is."""
        partner = self.partner = chat_targets.as_it_is_now(
            self._core, self.partner or await self._first_partner()
        )
        started: list[RunStarted] = []

        def listen(event: RunEvent | RunResult) -> None:
            # The transcript keeps what the model says exact, for copying, and masks it itself.
            if isinstance(event, TextDelta | ReasoningDelta | RunResult):
                self.transcript.add(event)
            else:
                self.transcript.add(masked_event(event, self._core.capture.masker))
            if isinstance(event, RunStarted):
                started.append(event)
                self.thread_id = event.thread_id
            self._drawing = self._drawing or self.set_timer(TICK_SECONDS / 2, self._draw)

        release_keys()
        self._answering = asyncio.current_task()
        self.viewer.is_following = True
        self._show_who()
        try:
            approver = Approvals(self.app, self.gate, self.action_cancel)
            listen(
                await chat_targets.talk(
                    self._core, partner, text, self.thread_id, listen, approver, self.ask
                )
            )
        except asyncio.CancelledError:
            for run in started:
                listen(RunResult.cancelled(run))
            raise
        finally:
            if not started and not self.box.value:
                self.box.load(text)  # It was never sent.
            self._answering = None
            self._show_who()

    def on_editor_submitted(self) -> None:
        if self._answering:
            self.say("Wait for the answer, or cancel it with Esc.", "warning")
        elif text := self.box.value.strip():
            self.attempt(lambda: self._send(text))

    def action_write(self) -> None:
        self.give_focus(self.box)

    def action_cancel(self) -> None:
        if self._answering:
            self._answering.cancel()

    def action_leave_box(self) -> None:
        self.give_focus(self.viewer)

    @attempted
    async def action_choose(self) -> None:
        await self._end_answer()
        options, problems = await chat_targets.partner_options(self._core)
        if problems:
            self.say("\n".join(problems), "bad")
        if not options:
            raise UsageError("No model was found. Start one, then try again.")
        self._start(await self.ask.pick("Agent or model", options))

    @attempted
    async def action_new_thread(self) -> None:
        await self._end_answer()
        if self.partner:
            self._start(self.partner)

    @attempted
    async def action_resume(self) -> None:
        await self._end_answer()
        options = [
            Option(
                (thread, partner),
                thread.title,
                f"{plural(thread.turns, 'turn')} · {thread.agent}",
                cells.moment(thread.updated_us)[0],
            )
            for thread, partner in await chat_targets.resumable_threads(self._core)
        ]
        if not options:
            raise UsageError("There are no earlier conversations.")
        thread, partner = await self.ask.pick("Resume a conversation", options)
        self._start(partner)
        self.thread_id = thread.id
        for event in await asyncio.to_thread(self._core.runtime.memory.history, thread.id):
            self.transcript.add(event)
        self._stored_answers = {item.answer for item in self.transcript.items}
        self._draw()

    @attempted
    async def action_edit(self) -> None:
        self.post_message(EditRequest(await request_behind(self._core.log, await self._record())))

    @attempted
    async def action_reveal(self) -> None:
        self.post_message(Reveal(await self._record()))

    @attempted
    async def action_trace(self) -> None:
        self.post_message(ShowTrace(await self._record()))

    @attempted
    async def action_copy(self, to_file: bool = False) -> None:
        """The answer under the cursor, or else the nearest one before it."""
        from mellow.tui.copying import hand_over

        items = self.transcript.items[: (self.viewer.cursor or 0) + 1]
        text = next((item.answer for item in reversed(items) if item.answer), None)
        if text is None:
            raise UsageError("There is no answer here. Move down to one.")
        # A resumed conversation was read from its file.
        restorer = Restorer(self._core.capture.masker)
        secrets = {}
        for token in TOKEN.findall(text) if text in self._stored_answers else ():
            secrets[token] = await restorer.secret(token, "this answer", "ask the model again")
        data = put_back(text, secrets).encode()
        await hand_over(self, data, "answer.txt", to_file=to_file)

    def action_copy_to_file(self) -> None:
        self.action_copy(to_file=True)

    async def _end_answer(self) -> None:
        if self._answering:
            await self.ask.go_ahead("Cancel the answer?", "It is still coming.")
        if answering := self._answering:
            answering.cancel()
            await asyncio.wait([answering])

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
        # The text stays in the box until there is someone to say it to.
        self.partner = self.partner or await self._first_partner()
        self.box.load("")
        await self.converse(text)

    async def _begin(self) -> None:
        self.viewer.show_message([BLANK, [("Looking for models…", "muted")]])
        try:
            await self._first_partner()
        except UsageError:
            listings = await self._core.catalogue.listings()
            self.viewer.show_message([BLANK, *welcome.how_to_connect(self.subject, listings)])

    async def _first_partner(self) -> Partner:
        partner, problems = await chat_targets.first_partner(self._core)
        if problems:
            self.say("\n".join(problems), "bad")
        if partner is None:
            raise UsageError("No model was found, so nothing was sent.")
        return self.partner or self._start(partner)

    def _start(self, partner: Partner) -> Partner:
        self.partner = partner
        self.thread_id = None
        self.transcript = Transcript(self._core.capture.masker)
        self._show_who()
        self.viewer.show_message(welcome.invitation(partner.title))
        if self.has_focus_within:
            self.give_focus(self.box)
        return partner

    def _draw(self) -> None:
        self._drawing = None
        if items := self.transcript.items:
            self.viewer.show_items([item.lines for item in items])

    def _show_who(self) -> None:
        if self.partner:
            state: Line = [("answering", "accent")] if self._answering else ()
            self._who.show(
                [
                    (self.partner.title, "strong"),
                    (f"  {chat_targets.about(self.partner)}", "muted"),
                ],
                state,
            )
        self.call_later(self.refresh_bindings)
