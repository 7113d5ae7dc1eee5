"""The chat: a transcript, a message box, and the thread behind them."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.timer import Timer

from mellow.base.errors import UsageError
from mellow.base.records import Record
from mellow.base.text import Line, plural, well_formed
from mellow.capture.events import Recorded
from mellow.capture.masking import TOKEN, Restorer, put_back
from mellow.runtime.agents import Agent, AgentFile
from mellow.runtime.events import (
    ReasoningDelta,
    RunEvent,
    RunResult,
    RunStarted,
    TextDelta,
    masked_event,
)
from mellow.store.errors import LogError
from mellow.store.read.traces import records_in_trace
from mellow.tui import tabs, welcome
from mellow.tui.actions import bindings
from mellow.tui.approvals import Approvals
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import (
    FLOODED_TICK_SECONDS,
    TALL_SCREEN,
    TICK_SECONDS,
    DashboardSource,
    EditRequest,
    Pane,
    ShowRecord,
    ShowTrace,
    async_action,
)
from mellow.tui.request_options import find_request
from mellow.tui.sandbox import agent_forms, chat_targets
from mellow.tui.sandbox.chat_targets import ChatTarget
from mellow.tui.sandbox.message_box import MessageBox
from mellow.tui.sandbox.transcript import Item, Transcript, Turn, footer_of
from mellow.views import cells
from mellow.views.lines import BLANK
from mellow_widgets.bar import Bar
from mellow_widgets.dialogs import Option
from mellow_widgets.item_viewer import ItemViewer

_RECENT_TURNS = 3
_MESSAGE_ACTIONS = (
    "edit",
    "reveal",
    "trace",
    "new_thread",
    "copy",
    "copy_to_file",
    "retry",
    "rewrite",
)


class Sandbox(Pane):
    """The Sandbox tab's pane. Each message starts a run of the chosen agent or model."""

    SCOPE = tabs.SANDBOX.name
    BINDINGS: ClassVar[list[BindingType]] = bindings(SCOPE)
    DEFAULT_CSS = """
    Sandbox > #who { padding: 0 1; }
    Sandbox > ItemViewer { height: 1fr; }
    Sandbox > MessageBox, Sandbox > MessageBox:focus {
        height: auto; max-height: 35%; padding: 0 1; border: round $foreground 22%;
    }
    Sandbox > MessageBox:focus { border: round $primary; }
    Sandbox.-tall > MessageBox { min-height: 5; }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self.add_class("zoomable")
        self.viewer = ItemViewer()
        self.box = MessageBox(source.live_core)
        self.transcript = Transcript(source.live_core.capture.caught_up_masker())
        self.target: ChatTarget | None = None
        self.thread_id: str | None = None
        self._core = source.live_core
        self._title = Bar(id="who")
        self._run_task: asyncio.Task[object] | None = None
        self._draw_timer: Timer | None = None
        self._stored_masks = set(TOKEN.findall(self.box.saved_text))
        """The masks in text that was read from disk. Any other mask is text that the user typed."""
        self._rewriting: Turn | None = None
        """The turn whose message is in the box to be changed."""
        self._for_models = AgentFile(model="any/model")
        """The system prompt and the parameters that every bare model gets."""

    def compose(self) -> ComposeResult:
        yield from (self._title, self.viewer, self.box)

    def on_mount(self) -> None:
        self._mark_rewriting(None)
        self.spawn(self._add_footers_as_runs_end)
        self.spawn(self._recall_earlier_messages)

    def on_resize(self) -> None:
        self.set_class(self.app.size.height >= TALL_SCREEN, "-tall")

    def activate(self) -> None:
        # Back from one of its records, the cursor is still on the message that led there.
        if self.target and self.viewer.is_following:
            self.give_focus(self.box)
        else:
            self.give_focus(self.viewer)
        if self.target is None:
            self.start_action(self._wait_for_a_target, "choosing")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_typing = self.box.has_focus
        is_answering = self._run_task is not None
        has_a_file = isinstance(self.target, Agent) and self.target.path is not None
        conditions = {
            "cancel": is_answering,
            "leave_box": is_typing and not is_answering,
            "write": not is_typing,
            "instruct": isinstance(self.target, Agent),
            "open_agent": has_a_file,
            "agent_in_editor": has_a_file,
        }
        return conditions.get(action, action not in _MESSAGE_ACTIONS or bool(self.transcript.items))

    def clear_input(self) -> bool:
        if not self.box.has_focus or not self.box.value:
            return False
        self.box.replace_text("")
        self._mark_rewriting(None)
        self.show_status("Cleared the message. ↑ brings it back.")
        return True

    async def chat_with(self, name: str) -> None:
        """Starts a conversation with an agent, or with `provider/model`."""
        await self._confirm_cancel_run()
        self._change_target(self._core.runtime.agent(name))

    async def send_message(self, text: str) -> None:
        """Sends a message to the current target, or the default one, and shows the run."""
        target = self.target or await self._default_target()
        target = chat_targets.reloaded(self._core, target)
        self.target = target
        started: list[RunStarted] = []

        def listen(event: RunEvent | RunResult) -> None:
            # The transcript masks these texts itself, and keeps them exact for copying.
            if isinstance(event, RunStarted | TextDelta | ReasoningDelta | RunResult):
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

    def on_message_box_paged(self, event: MessageBox.Paged) -> None:
        self.viewer.action_page(event.direction)

    def action_write(self) -> None:
        self.give_focus(self.box)

    def action_cancel(self) -> None:
        if self._run_task:
            self._run_task.cancel()

    def action_leave_box(self) -> None:
        if self._rewriting:
            self.box.replace_text("")
            self._mark_rewriting(None)
        self.give_focus(self.viewer)

    @async_action
    async def action_retry(self) -> None:
        turn = self._current_item().turn
        await self._confirm_cancel_run()
        text = await self._unmasked(turn.message)
        await self._rewind_to(turn)
        await self.send_message(text)

    def action_rewrite(self) -> None:
        turn = self._current_item().turn
        self.box.replace_text(turn.message)
        self._mark_rewriting(turn)
        self.give_focus(self.box)

    @async_action
    async def action_choose(self) -> None:
        await self._confirm_cancel_run()
        targets, problems = await chat_targets.target_options(self._core)
        if problems:
            self.show_status("\n".join(problems), "bad")
        options = [Option[ChatTarget | Path | str](*option) for option in targets]
        for path in chat_targets.broken_agent_files(self._core):
            options.append(Option(path, path.stem, "has an error; opens its file", "✗ agent"))
        options.append(Option("new_agent", "Create an agent…", tag="+"))
        options.append(Option("app.connect", "Connect a model…", tag="+"))
        title = self.target.title if self.target else None
        current = next((option.value for option in targets if option.label == title), None)
        chosen = await self.ask.pick("Agent or model", options, current=current)
        if isinstance(chosen, str):
            await self.run_action(chosen)
        elif isinstance(chosen, Path):
            self._change_target(await agent_forms.edit_file(self, chosen))
        else:
            self._change_target(chosen)

    @async_action
    async def action_instruct(self) -> None:
        agent = await agent_forms.instruct(self, self._agent())
        if agent.path is None:
            self._for_models = agent.file
        self._change_target(agent)

    @async_action
    async def action_new_agent(self) -> None:
        await self._confirm_cancel_run()
        like = self.target.file if isinstance(self.target, Agent) else None
        agent = await agent_forms.new_agent(self, like)
        self._change_target(agent)
        self.show_status(f"Created {agent.path}", "good")

    @async_action
    async def action_open_agent(self, in_editor: bool = False) -> None:
        path = self._agent().path
        if path:
            self._change_target(await agent_forms.edit_file(self, path, in_editor=in_editor))

    def action_agent_in_editor(self) -> None:
        self.action_open_agent(in_editor=True)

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
        for item in self.transcript.items:
            self._stored_masks.update(TOKEN.findall(item.answer + item.turn.message))
        for turn in self.transcript.turns:
            self.box.remember(turn.message)
        self._draw()
        await self._add_footers(self.transcript.turns)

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
        """Copies the message under the cursor, or else the nearest answer of its turn."""
        from mellow.tui.copying import copy_or_save

        item = self._current_item()
        text = item.answer
        if item is next(other for other in self.transcript.items if other.turn is item.turn):
            text = item.turn.message
        answers = (other.answer for other in self.transcript.items[::-1] if other.turn is item.turn)
        text = text or next(filter(None, answers), "")
        if not text:
            raise UsageError("This message has no answer.")
        data = well_formed(await self._unmasked(text)).encode()
        await copy_or_save(self, data, "answer.txt", to_file=to_file)

    def action_copy_to_file(self) -> None:
        self.action_copy(to_file=True)

    async def _confirm_cancel_run(self) -> None:
        """If a run is under way, asks to cancel it and waits for it to end."""
        if self._run_task:
            await self.ask.confirm_or_cancel("Cancel the answer?", "The model is still answering.")
        task = self._run_task  # It may have ended while the question was open.
        if task:
            task.cancel()
            await asyncio.wait([task])

    def _agent(self) -> Agent:
        """The agent or the model of this chat, as its file now stands."""
        target = self.target and chat_targets.reloaded(self._core, self.target)
        if not isinstance(target, Agent):
            raise UsageError("Choose a model, or an agent of your own, first.")
        return target

    def _current_item(self) -> Item:
        """The item under the cursor, or the last one while the user is in the message box."""
        items = self.transcript.items
        if self.box.has_focus or self.viewer.is_following:
            return items[-1]
        return items[self.viewer.cursor or 0]

    async def _unmasked(self, text: str) -> str:
        """The text with its secrets back, where it was read from a file."""
        restorer = Restorer(self._core.capture.caught_up_masker(), self.ask)
        secrets = {}
        for token in self._stored_masks.intersection(TOKEN.findall(text)):
            secrets[token] = await restorer.secret(token, "this text", "write it again")
        return put_back(text, secrets)

    async def _rewind_to(self, turn: Turn) -> None:
        """Goes on in a copy of the conversation that ends before this turn."""
        if not isinstance(self.target, Agent):
            self.show_status("A workspace cannot go back, so this is sent as a further message.")
            return
        if turn is not self.transcript.turns[-1]:
            await self.ask.confirm_or_cancel(
                "Go back to this message?",
                "The messages after it leave the chat. The whole of it can still be resumed.",
            )
        if self.thread_id:
            memory = self._core.runtime.memory
            self.thread_id = await asyncio.to_thread(memory.branch, self.thread_id, turn.run_id)
        self.transcript.drop_from(turn)
        self._mark_rewriting(None)

    def _mark_rewriting(self, turn: Turn | None) -> None:
        self._rewriting = turn
        self.box.border_title = "Changing a message: Enter replaces it, Esc leaves it"
        if turn is None:
            self.box.border_title = "Message"

    async def _record(self) -> Record:
        item = self._current_item()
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
        text = await self._unmasked(text)
        if self._rewriting:
            await self._rewind_to(self._rewriting)
        self._mark_rewriting(None)
        self.box.take()
        await self.send_message(text)

    async def _wait_for_a_target(self) -> None:
        """Takes the default target, or says how to get one and takes the first that appears."""
        self.viewer.show_message([BLANK, [("Looking for models…", "muted")]])
        with suppress(UsageError):
            await self._default_target()
            return
        async for listings in welcome.changing_listings(self._core):
            if self.target:
                return
            if any(listing.models for listing in listings):
                await self._default_target()
                return
            self.viewer.show_message([BLANK, *welcome.how_to_connect(self, listings)])
            release_keys()

    async def _recall_earlier_messages(self) -> None:
        messages = await asyncio.to_thread(chat_targets.recent_messages, self._core)
        self._stored_masks.update(TOKEN.findall("\n".join(messages)))
        self.box.remember_older(messages)

    async def _add_footers_as_runs_end(self) -> None:
        with self._core.bus.subscribe(Recorded, limit=1) as changes:
            async for _ in changes.batches(TICK_SECONDS, FLOODED_TICK_SECONDS):
                # The next run's end tries again, and Insights reports a log that cannot be read.
                with suppress(LogError):
                    await self._add_footers(self.transcript.turns[-_RECENT_TURNS:])

    async def _add_footers(self, turns: Sequence[Turn]) -> None:
        """Gives a footer to each of these turns whose run is in the log."""
        for turn in list(turns):
            if turn.footer or turn.run_id in self._core.bus.in_flight:
                continue
            records = await records_in_trace(self._core.log, turn.trace_id, 0)
            run = next((record for record in records if record.id == turn.run_id), None)
            if run:
                turn.footer = footer_of(run, records)
                self._draw()

    async def _default_target(self) -> ChatTarget:
        target, problems = await chat_targets.default_target(self._core)
        if problems:
            self.show_status("\n".join(problems), "bad")
        if target is None:
            key = self.key_of("connect")
            raise UsageError(f"No model was found, so nothing was sent. {key} connects one.")
        return self.target or self._start_thread(target)

    def _change_target(self, target: ChatTarget) -> None:
        """Goes on with a new version of the same target, or starts a conversation with another."""
        if self.target and self.target.title == target.title:
            self.target = self._instructed(target)
            self._show_title()
            return
        if self.transcript.items:
            resume = self.key_of("resume")
            self.show_status(
                f"New conversation with {target.title}. Esc, then {resume}, resumes the last one."
            )
        self._start_thread(target)

    def _instructed(self, target: ChatTarget) -> ChatTarget:
        """The target, with the user's system prompt and temperature if it is a bare model."""
        if isinstance(target, Agent) and target.name is None:
            file = self._for_models.model_copy(update={"model": target.file.model})
            return target._replace(file=file)
        return target

    def _start_thread(self, target: ChatTarget) -> ChatTarget:
        target = self._instructed(target)
        self.target = target
        self._mark_rewriting(None)
        self.thread_id = None
        self.transcript = Transcript(self._core.capture.caught_up_masker())
        self._show_title()
        is_agent = isinstance(target, Agent) and target.path is not None
        self.viewer.show_message(welcome.invitation(self, target.title, is_agent=is_agent))
        if self.has_focus_within:
            self.give_focus(self.box)
        return target

    def _draw(self) -> None:
        self._draw_timer = None
        if self.transcript.items:
            self.viewer.show_items(self.transcript.blocks())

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
