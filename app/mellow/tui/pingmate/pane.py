"""The PingMate tab's pane."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container

from mellow.base.errors import UsageError
from mellow.base.home import write_private
from mellow.base.text import Line, Span, well_formed
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.fields.listing import additions_to
from mellow.replay.pingmate.formats.curl_command import is_curl
from mellow.tui import tabs
from mellow.tui.actions import bindings
from mellow.tui.copying import choose_and_copy
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import DashboardSource, Pane, RequestPlace, RunFork, ShowRecord, async_action
from mellow.tui.pingmate import library
from mellow.tui.pingmate.request_editor import RequestEditor
from mellow.tui.pingmate.results import Results
from mellow.tui.pingmate.sending import SendController
from mellow.tui.pingmate.workbench import Workbench
from mellow.tui.prompts import MAX_INLINE_LENGTH
from mellow.views.lines import note
from mellow_widgets.bar import Bar
from mellow_widgets.dialogs import Option

_ACTIONS_WHILE_TYPING = ("finish_field", "send")


class PingMate(Pane):
    """Lays out the editor and the results, and passes each action to the part that does it."""

    SCOPE = tabs.PINGMATE.name
    BINDINGS: ClassVar[list[BindingType]] = bindings(SCOPE)
    DEFAULT_CSS = """
    PingMate > #request { padding: 0 1; }
    PingMate > Container { height: 1fr; }
    PingMate RequestEditor { height: 2fr; }
    PingMate Results { height: 3fr; }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self._core = source.live_core
        self.editor = RequestEditor(source, gate).add_class("zoomable")
        self.results = Results(source, gate).add_class("zoomable")
        self._environment_file = source.home.data_file("environment")
        self.environment: str | None = None
        with suppress(OSError, ValueError):
            self.environment = self._environment_file.read_text(encoding="utf-8") or None
        self._title = Bar(id="request")
        self._sending = SendController(self, self.results)
        self.workbench = Workbench(self, self.editor, self.results, self._sending)

    def compose(self) -> ComposeResult:
        yield self._title
        yield Container(self.editor, self.results)

    def on_mount(self) -> None:
        self.spawn(self._sending.listen)
        self.spawn(self.workbench.close_deleted_records)
        self.editor.load(self.workbench.base, self.workbench.base)
        self.results.reset(None, [], None)
        self.start_action(self._list_providers)

    def on_unmount(self) -> None:
        self.workbench.autosave_now()

    def activate(self) -> None:
        if self.editor.editor.display:
            self.give_focus(self.editor.editor)
        else:
            self.give_focus(self.editor.table)
        self._show_title()
        self.start_action(self.workbench.resume_last_draft)

    def begin(self, place: RequestPlace | None, *, send_at_once: bool) -> None:
        """Sends the request that was just opened, or starts editing its likeliest field."""
        if send_at_once:
            self.action_send()
        elif not self.editor.editor.display and len(self.editor.field.text) <= MAX_INLINE_LENGTH:
            self.action_edit()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self.editor.editor.has_focus:
            return action in _ACTIONS_WHILE_TYPING
        if action == "go_on":
            return bool(self.results.result and self.results.result.record.replay_of)
        if action == "cancel":
            return self._sending.is_sending
        return action != "finish_field"

    def on_request_editor_changed(self) -> None:
        self._show_title()
        self.workbench.schedule_autosave()

    def on_editor_submitted(self) -> None:
        self.start_action(self._finish_editing)

    def on_descendant_blur(self, event: events.DescendantBlur) -> None:
        # The focus went elsewhere by Tab or the mouse. Invalid text stays in the editor.
        if event.widget is self.editor.editor and self.screen.focused is not event.widget:
            with suppress(UsageError):
                self.editor.finish_editing()

    def on_table_chosen(self) -> None:
        self.action_edit()

    def on_paste(self, event: events.Paste) -> None:
        self.start_action(lambda: self.workbench.open_curl(event.text))

    @async_action
    async def action_edit(self) -> None:
        field = self.editor.field
        if self.results.history_table.has_focus:
            await self.results.open_history_row()
        elif self.editor.editor.display:
            self.activate()
        elif field.choices:
            choice = await self.ask.pick(field.label, [Option(c, c) for c in field.choices])
            if choice != field.text:
                had_body = bool(self.editor.draft.body)
                self.editor.write(field, choice)
                if had_body and not self.editor.draft.body:
                    self.show_status(
                        "The body has no fields to carry over, and is gone. U brings it back.",
                        "warning",
                    )
        else:
            self.editor.start_editing()

    def action_cancel(self) -> None:
        self._sending.cancel()

    @async_action
    async def action_finish_field(self) -> None:
        try:
            await self._finish_editing()
        except UsageError as error:
            await self.ask.confirm_or_cancel("Drop this edit?", str(error))
            self.editor.abandon_editing()

    def action_send(self) -> None:
        self._send(self._sending.send)

    @async_action
    async def action_go_on(self) -> None:
        from mellow.replay.fork import NextCall, continue_from

        result = self.results.result
        if result is None:
            raise UsageError("Send the request first, with r.")
        await self._core.recorder.settled(result.record)
        replay = await self._core.log.find(result.record.id)
        continuation = await continue_from(self._core, replay, self.ask)
        if not isinstance(continuation, NextCall):
            self.post_message(RunFork(continuation))
            return
        await self.workbench.open_edited(continuation.draft)
        self.show_status(
            "\n".join(
                ["This is the agent's next model call, with your result.", *continuation.notes]
            )
        )
        self.action_send()

    def action_repeat(self) -> None:
        self._send(self._sending.repeat)

    def action_watch(self) -> None:
        key = self.workbench.key

        async def watch() -> None:
            await self._sending.watch(key, await self._finished_draft(), self._variables())

        running = self._sending.watches.get(key)
        if running and running.task:
            running.task.cancel()
            self.show_status("Stopped watching.")
        else:
            self.start_action(watch)

    @async_action
    async def action_add(self) -> None:
        additions = additions_to(await self._finished_draft(), self.editor.field)
        addition = await self.ask.pick(
            "Add", [Option(addition, addition.title) for addition in additions]
        )
        answer = ""
        if addition.question:
            answer = await self.ask.text(addition.title, addition.question)
        self.editor.change(lambda draft: addition.add(draft, answer))
        if not self.editor.field.text and not self.editor.field.summary:
            self.editor.start_editing()

    @async_action
    async def action_drop(self) -> None:
        await self._finish_editing()
        remove = self.editor.field.remove
        if remove is None:
            raise UsageError(f"The {self.editor.field.label} can be changed, but not dropped.")
        self.editor.change(remove)
        self.show_status("Dropped. U brings it back.")

    @async_action
    async def action_external_editor(self) -> None:
        await self._finish_editing()
        field = self.editor.field
        if field.choices:
            self.action_edit()
            return
        text = field.text
        while (text := await self.ask.in_editor(text)) != field.text:
            try:
                self.editor.write(field, text)
            except UsageError as error:
                await self.ask.confirm_or_cancel(
                    "Edit it again?", f"{error}\nOtherwise the edit is dropped."
                )
            else:
                return

    @async_action
    async def action_undo(self) -> None:
        self.editor.abandon_editing()
        self.editor.undo()

    @async_action
    async def action_revert(self) -> None:
        self.editor.abandon_editing()
        self.editor.change(lambda _: self.workbench.base)
        self.show_status("Back to the original. U brings your draft back.")

    @async_action
    async def action_new(self) -> None:
        await self.workbench.open(Draft())
        self.editor.start_editing("url")

    @async_action
    async def action_paste_curl(self) -> None:
        help_lines = note("As a browser or an API's docs wrote it. No shell runs.")
        await self.workbench.open_curl(await self.ask.long_text("Paste a curl command", help_lines))

    @async_action
    async def action_pick(self) -> None:
        await self.workbench.pick()

    @async_action
    async def action_save(self) -> None:
        await self._finished_draft()
        await self.workbench.save()
        self._show_title()

    @async_action
    async def action_environment(self) -> None:
        self.environment = await library.pick_environment(self, self.editor.draft)
        write_private(self._environment_file, well_formed(self.environment or "").encode())
        self._show_title()

    @async_action
    async def action_copy(self, to_file: bool = False) -> None:
        draft = await self._finished_draft()
        entry = self.results.result or self.results.original
        if not draft.url:
            raise UsageError("Give the request a URL first.")
        if entry:
            entry = self._sending.as_received(entry)
        await choose_and_copy(self, draft, entry, to_file=to_file, environment=self._variables())

    def action_copy_to_file(self) -> None:
        self.action_copy(to_file=True)

    def action_turn_page(self, step: int) -> None:
        self.results.turn_page(step)

    def action_unfold(self) -> None:
        self.results.toggle_fold()

    def action_reveal(self) -> None:
        entry = self.results.result or self.results.original
        if entry:
            self.post_message(ShowRecord(entry.record))

    def _send(self, send_draft: Callable[[Draft, Mapping[str, str]], Awaitable[None]]) -> None:
        async def send() -> None:
            await send_draft(await self._finished_draft(), self._variables())

        if self._sending.is_sending:
            self.show_status("The last send is still running. Esc cancels it.", "warning")
        else:
            self.start_action(send)

    async def _finished_draft(self) -> Draft:
        """The draft, with the text that is being typed written into it."""
        await self._finish_editing()
        return self.editor.draft

    async def _finish_editing(self) -> None:
        key, text = self.editor.unfinished or ("", "")
        if key == "url" and is_curl(text):
            await self.workbench.open_curl(text)
        self.editor.finish_editing()

    def _variables(self) -> Mapping[str, str]:
        return library.variables(self, self.editor.draft, self.environment)

    async def _list_providers(self) -> None:
        release_keys()
        listings = await self._core.catalogue.listings()
        self.editor.set_providers([listing.provider for listing in listings])

    def _show_title(self) -> None:
        draft = self.editor.draft
        url: Span = ("enter types a URL · c pastes curl · p picks a request", "muted")
        if draft.url:
            url = (draft.url, "strong")
        environment: Span = (f"  {self.environment} · " if self.environment else "  ", "literal")
        request: Line = [(f"{draft.method} ", "accent"), url]
        self._title.show(request, [environment, *self.workbench.status_line])
