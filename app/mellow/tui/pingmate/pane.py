"""The PingMate tab's pane."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, Vertical

from mellow.base.errors import UsageError
from mellow.base.records import Entry
from mellow.replay.pingmate.draft import Draft
from mellow.replay.pingmate.fields.field import Addition, Field
from mellow.replay.pingmate.fields.pages import additions_on
from mellow.replay.pingmate.formats.curl_command import is_curl
from mellow.replay.pingmate.models import with_target
from mellow.replay.pingmate.versions import Version
from mellow.tui import tabs
from mellow.tui.actions import bindings
from mellow.tui.copying import choose_and_copy
from mellow.tui.keygate import KeyGate, release_keys
from mellow.tui.pane import DashboardSource, Pane, RequestPlace, RunFork, ShowRecord, async_action
from mellow.tui.pingmate import library
from mellow.tui.pingmate.request_editor import RequestEditor
from mellow.tui.pingmate.request_list import RequestList, version_key
from mellow.tui.pingmate.results import COMPARE, Results
from mellow.tui.pingmate.sending import SendController
from mellow.tui.pingmate.targets import Targets
from mellow.tui.pingmate.variables import Variables
from mellow.tui.pingmate.workbench import Workbench
from mellow.views.lines import note
from mellow_widgets.dialogs import Option
from mellow_widgets.form import Form, PathField, TextField
from mellow_widgets.table import Table

_WIDE = 120
"""The width from which the list of requests always has room."""
_SHORT_BODY = 500
"""A request with no more bytes than this leaves more of the room to its answers."""
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_NOT_WHILE_TYPING = ("edit", "turn_page")


class PingMate(Pane):
    """Lays out the list, the editor and the results, and passes each action to its part."""

    SCOPE = tabs.PINGMATE.name
    BINDINGS: ClassVar[list[BindingType]] = bindings(SCOPE)
    DEFAULT_CSS = """
    PingMate > #parts { height: 1fr; }
    PingMate RequestList {
        width: 26%; max-width: 48; height: 100%; border-right: solid $foreground 22%;
    }
    PingMate RequestList:focus { border-right: heavy $primary; }
    PingMate.-narrow RequestList, PingMate.-narrow RequestList:focus {
        width: 0; border-right: none;
    }
    PingMate.-narrow.-listing #parts RequestList {
        dock: top; width: 100%; max-width: 100%; height: 75%;
    }
    PingMate.-narrow.-listing.-sent #parts RequestList { height: 40%; }
    PingMate.-narrow.-listing RequestEditor { height: 0; }
    PingMate #work { width: 1fr; }
    PingMate RequestEditor { height: 11fr; }
    PingMate Results { height: 9fr; }
    PingMate.-short-request Results { height: 12fr; }
    PingMate Results.-unsent, PingMate.-short-request Results.-unsent { height: 3fr; }
    PingMate.-narrow.-reading Results { height: 30fr; }
    """

    def __init__(self, source: DashboardSource, gate: KeyGate) -> None:
        super().__init__(source, gate)
        self._core = source.live_core
        self.editor = RequestEditor(source, gate).add_class("zoomable")
        self.results = Results(source, gate).add_class("zoomable")
        self.requests = RequestList(self.key_of).add_class("zoomable")
        self._variables = Variables(self)
        self._targets = Targets(self)
        self._sending = SendController(
            self, self.results, self._variables, self._targets, self._on_send_progress
        )
        self.workbench = Workbench(
            self, self.editor, self.results, self.requests, self._sending, self._targets
        )
        self._bar_draft: Draft | None = None

    def compose(self) -> ComposeResult:
        yield self.editor.url_bar
        yield Horizontal(self.requests, Vertical(self.editor, self.results, id="work"), id="parts")

    def on_mount(self) -> None:
        self.spawn(self._sending.listen)
        self.spawn(self.workbench.follow_log)
        self.editor.load(self.workbench.base, self.workbench.base)
        self.results.show_page()
        self.start_action(self._list_providers)
        self._fit_width(self.app.size.width)

    def on_unmount(self) -> None:
        self.workbench.autosave_now()

    def on_resize(self, event: events.Resize) -> None:
        self._fit_width(event.size.width)

    def activate(self) -> None:
        async def catch_up() -> None:
            if await self.workbench.catch_up():
                self.give_focus(self.requests)
            elif self.editor.is_editing:
                self.editor.activate()

        self.editor.activate()
        self._show_request()
        self.start_action(catch_up)

    def begin(self, place: RequestPlace | None, *, send_at_once: bool) -> None:
        """Sends the request that was just opened, or starts typing at a place in it."""
        if send_at_once:
            self.action_send()
        elif not (place and self.editor.go_to(place)) and not self.editor.is_editing:
            self.editor.start_likeliest_edit()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "finish_field":
            return self.editor.is_typing
        if action in _NOT_WHILE_TYPING and self.editor.is_typing:
            return False
        if action == "find" and self.editor.is_typing:
            return self.editor.can_find_here
        if action == "edit":
            return not self.requests.has_focus and not self.results.has_focus_within
        if action == "open":
            return self.requests.has_focus and not isinstance(self.requests.item, Version)
        if action in ("restore", "compare"):
            return self.requests.has_focus and isinstance(self.requests.item, Version)
        if action == "back":
            return self.requests.has_focus or self.results.has_focus_within
        if action == "version_list":
            has_versions = any(version.number for version in self.workbench.versions.all)
            return has_versions and not self.requests.has_focus
        if action == "request_list":
            return not self.requests.has_focus
        if action == "go_on":
            return any(one.record and one.record.replay_of for one in self.results.answers)
        if action == "cancel":
            return self._sending.is_sending
        if action in ("model", "several_models"):
            return self.editor.is_model_call
        return True

    def on_request_editor_opened(self) -> None:
        self._fit_height()
        self._show_request()

    def on_request_editor_changed(self) -> None:
        self._show_request()
        self.workbench.schedule_autosave()

    def on_text_area_changed(self) -> None:
        self.on_request_editor_changed()

    def on_editor_submitted(self) -> None:
        self.start_action(self._finished_draft)

    def on_descendant_focus(self) -> None:
        self._show_focus()

    def on_descendant_blur(self) -> None:
        # The focus went elsewhere by Tab or the mouse. Invalid text stays in the editor.
        if self.display and self.screen.is_current and not self.editor.is_typing:
            with suppress(UsageError):
                self.editor.finish_editing()
        self._show_focus()

    def on_table_moved(self, event: Table.Moved) -> None:
        item = self.requests.item
        if isinstance(item, Version):
            self.results.show_version(item)
        self._show_focus()
        self.refresh_bindings()

    def on_table_chosen(self, event: Table.Chosen) -> None:
        if event.table is not self.requests:
            self.action_edit()
        elif isinstance(self.requests.item, Version):
            self.action_restore()
        else:
            self.action_open()

    def on_paste(self, event: events.Paste) -> None:
        async def open_pasted() -> None:
            if event.text.strip().startswith(("http://", "https://")):
                await self.workbench.open(Draft().with_url(event.text))
            else:
                await self.workbench.open_curl(event.text)
            self.editor.activate()

        self.start_action(open_pasted)

    @async_action
    async def action_edit(self) -> None:
        field = self.editor.field
        if self.editor.is_editing:
            self.editor.activate()
        elif field is None:
            self.editor.start_editing("url")
        elif field.choices:
            await self._choose_for(field)
        else:
            self.editor.start_editing()

    @async_action
    async def action_finish_field(self) -> None:
        try:
            await self._finished_draft()
        except UsageError as error:
            await self.ask.confirm_or_cancel("Drop this edit?", str(error))
            self.editor.abandon_editing()

    @async_action
    async def action_url(self) -> None:
        await self._finished_draft()
        self.editor.start_editing("url")

    @async_action
    async def action_method(self) -> None:
        current = (await self._typed_draft()).method
        options = [Option(method, method) for method in dict.fromkeys([*_METHODS, current])]
        method = await self.ask.pick("Method", [*options, Option("", "Other…")], current=current)
        method = method or await self.ask.text("Method", value=current)
        self.editor.change(lambda draft: draft.with_method(method))

    @async_action
    async def action_model(self) -> None:
        target = await self._targets.pick_one(await self._typed_draft())
        self.editor.change(lambda draft: with_target(draft, target))
        self._show_request(anew=True)

    def action_several_models(self) -> None:
        async def choose_and_send(draft: Draft) -> None:
            first = await self._targets.pick_several(draft)
            self.editor.change(lambda draft: with_target(draft, first))
            self._show_request(anew=True)
            await self._sending.send(self.editor.draft)

        self._send(choose_and_send)

    def action_send(self) -> None:
        self._send(self._sending.send)

    def action_repeat(self) -> None:
        self._send(self._sending.repeat)

    def action_cancel(self) -> None:
        self._sending.cancel()

    def action_watch(self) -> None:
        key = self.workbench.key

        async def watch() -> None:
            await self._sending.watch(key, await self._finished_draft())

        running = self._sending.watches.get(key)
        if running and running.task:
            running.task.cancel()
            self.show_status("Stopped watching.")
        else:
            self.start_action(watch)

    @async_action
    async def action_go_on(self) -> None:
        from mellow.replay.fork import NextCall, continue_from

        result = await self._chosen_entry()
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

    @async_action
    async def action_add(self) -> None:
        draft = await self._finished_draft()
        additions = additions_on(self.editor.page, draft, self.editor.field)
        addition = await self.ask.pick("Add", [Option(one, one.title) for one in additions])
        if addition.question:
            await self._add_from_form(addition)
        else:
            self.editor.change(lambda draft: addition.add(draft, ""))
        self.editor.activate()
        field = self.editor.field
        if field and not field.text and not field.summary:
            self.editor.start_editing()

    @async_action
    async def action_drop(self) -> None:
        await self._finished_draft()
        field = self.editor.field
        if field is None or not self.editor.table.has_focus:
            raise UsageError("Select a message, tool, parameter or header to drop.")
        if field.remove is None:
            raise UsageError(f"The {field.label} can be changed, but not dropped.")
        self.editor.change(field.remove)
        self.show_status("Dropped. U brings it back.")

    @async_action
    async def action_external_editor(self) -> None:
        await self._finished_draft()
        field = self.editor.field
        if field is None or field.choices:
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
    async def action_find(self) -> None:
        if self.editor.is_typing:
            self.editor.find_here()
            return
        text = await self.ask.text("Find in the request, or else in its result")
        if text.strip() and not self.editor.find(text) and not await self.results.find(text):
            raise UsageError(f"No matches for {text!r} in the request or on the result's page.")

    @async_action
    async def action_undo(self) -> None:
        self.editor.abandon_editing()
        self.editor.undo()
        self.workbench.follow_undo()

    @async_action
    async def action_redo(self) -> None:
        self.editor.abandon_editing()
        self.editor.redo()
        self.workbench.follow_undo()

    @async_action
    async def action_revert(self) -> None:
        self.editor.abandon_editing()
        self.workbench.versions.current = self.workbench.versions.numbered(0)
        self.editor.change(lambda _: self.workbench.base)
        self.workbench.show_list()
        self.show_status("Back to the original. U brings your draft back.")

    @async_action
    async def action_request_list(self) -> None:
        await self._finished_draft()
        current = self.workbench.versions.current
        if current and current.number:
            self.workbench.show_list(version_key(current))
        self.give_focus(self.requests)
        self.workbench.list_requests()

    def action_version_list(self) -> None:
        self.action_request_list()

    def action_back(self) -> None:
        self.editor.activate()

    @async_action
    async def action_open(self) -> None:
        item = self.requests.item
        if item is not None and not isinstance(item, Version):
            await self.workbench.open_choice(item)
            self.editor.activate()

    @async_action
    async def action_restore(self) -> None:
        if isinstance(self.requests.item, Version):
            self.workbench.restore(self.requests.item)
            self.editor.activate()
            self._show_request(anew=True)

    @async_action
    async def action_step_version(self, step: int) -> None:
        versions = self.workbench.versions
        index = len(versions.all)
        if versions.current in versions.all:
            index = versions.all.index(versions.current)
        if not 0 <= index + step < len(versions.all):
            raise UsageError(f"There is no {'later' if step > 0 else 'earlier'} version.")
        self.workbench.restore(versions.all[index + step])
        self._show_request(anew=True)

    def action_compare(self) -> None:
        version = self.requests.item
        if not isinstance(version, Version):
            return
        if self.results.pinned is version:
            self.results.pinned = None
        else:
            self.results.pinned = version
            self.show_status(f"Move to another version to see it beside {version.name}.")
        self.results.show_page(COMPARE)
        self.workbench.show_list()

    @async_action
    async def action_new(self) -> None:
        await self.workbench.open(Draft())
        self.editor.start_editing("url")

    @async_action
    async def action_paste_curl(self) -> None:
        text = await self.ask.long_text("Paste a curl command", note("It is parsed, not run."))
        await self.workbench.open_curl(text)
        self.editor.activate()

    @async_action
    async def action_pick(self) -> None:
        choice = await library.pick_request(self, await self.workbench.read_shelf())
        await self.workbench.open_choice(choice or await library.from_file(self, self._variables))
        self.editor.activate()

    @async_action
    async def action_open_file(self) -> None:
        await self.workbench.open(await library.from_file(self, self._variables))
        await self.workbench.read_shelf(self.workbench.key)
        self.give_focus(self.requests)

    @async_action
    async def action_save(self) -> None:
        saved = await library.save(self, await self._typed_draft())
        self._variables.remember_saved(saved)
        self.workbench.adopt_saved(saved)
        self._show_request()

    @async_action
    async def action_environment(self) -> None:
        await self._variables.manage(self.editor.draft, self._sending.replayer.forget_secrets)
        self._show_request(anew=True)

    @async_action
    async def action_copy(self, to_file: bool = False) -> None:
        draft = await self._finished_draft()
        if not draft.url:
            raise UsageError("Give the request a URL first.")
        entry = await self._chosen_entry()
        if entry:
            entry = self._sending.replayer.as_received(entry)
        environment = self._variables.for_draft(draft)
        await choose_and_copy(self, draft, entry, to_file=to_file, environment=environment)

    def action_copy_to_file(self) -> None:
        self.action_copy(to_file=True)

    @async_action
    async def action_turn_page(self, step: int) -> None:
        if self.editor.has_focus_within:
            self.editor.turn_page(step)
        else:
            self.results.turn_page(step)

    def action_unfold(self) -> None:
        self.results.toggle_fold()

    @async_action
    async def action_reveal(self) -> None:
        entry = await self._chosen_entry()
        if entry:
            await self._core.recorder.settled(entry.record)
            self.post_message(ShowRecord(entry.record))

    def _send(self, send_draft: Callable[[Draft], Awaitable[None]]) -> None:
        async def send() -> None:
            await send_draft(await self._typed_draft())

        if self._sending.is_sending:
            self.show_status("The last send is still running. Ctrl+C stops it.", "warning")
        else:
            self.start_action(send)

    async def _typed_draft(self) -> Draft:
        """The draft, with the text that is being typed written into it. The typing goes on."""
        key, text = self.editor.unfinished or ("", "")
        if key == "url" and is_curl(text):
            await self.workbench.open_curl(text)
        self.editor.commit()
        return self.editor.draft

    async def _finished_draft(self) -> Draft:
        """Like `_typed_draft`, and keys then command."""
        await self._typed_draft()
        self.editor.abandon_editing()
        return self.editor.draft

    async def _chosen_entry(self) -> Entry | None:
        """The answer that is shown. If there are several, the user says which."""
        answers = self.results.answers
        if len(answers) > 1:
            options = [Option(answer.entry, answer.model) for answer in answers]
            return await self.ask.pick("Whose answer?", options)
        return answers[0].entry if answers else None

    async def _choose_for(self, field: Field) -> None:
        others = [choice for choice in field.choices if choice != field.text]
        choice = others[0]
        if len(others) > 1:
            options = [Option(choice, choice) for choice in field.choices]
            choice = await self.ask.pick(field.label, options, current=field.text)
        if choice != field.text:
            had_body = bool(self.editor.draft.body)
            self.editor.write(field, choice)
            if had_body and not self.editor.draft.body:
                self.show_status(
                    "The body has no fields to carry over, and is gone. U brings it back.",
                    "warning",
                )

    async def _add_from_form(self, addition: Addition) -> None:
        async def add(form: Form) -> None:
            answer = form.text("answer")
            if addition.takes_file:
                answer = f"{answer}={form.text('path')}"
            self.editor.change(lambda draft: addition.add(draft, answer))

        fields = [TextField("answer", addition.title, placeholder=addition.question or "")]
        if addition.takes_file:
            fields = [TextField("answer", "Field name", "file"), PathField("path", "File")]
        await self.ask.form(Form("Add", fields), add)

    async def _list_providers(self) -> None:
        release_keys()
        await self._targets.list_providers()
        self._show_request(anew=True)

    def _on_send_progress(self) -> None:
        self.workbench.note_send()
        self._fit_height()
        self._show_request(anew=True)

    def _fit_width(self, width: int) -> None:
        self.set_class(width < _WIDE, "-narrow")
        self.editor.url_bar.set_menu(width < _WIDE)

    def _fit_height(self) -> None:
        """Divides the room. It is not done at each edit, which would move the text being typed."""
        self.set_class(len(self.editor.draft.body) <= _SHORT_BODY, "-short-request")

    def _show_focus(self) -> None:
        """On a narrow screen, the list takes the editor's place while it has the focus."""
        self.set_class(self.requests.has_focus, "-listing")
        self.set_class(self.results.shown is not None, "-sent")
        self.set_class(self.results.has_focus_within, "-reading")
        self.editor.show_mode()
        self.results.show_focus()

    def _show_request(self, *, anew: bool = False) -> None:
        """Redraws what describes the draft. The URL bar is only worked out again if need be."""
        draft = self.editor.draft
        if anew or draft is not self._bar_draft:
            self._bar_draft = draft
            model = self._targets.label(draft)
            environment = self._variables.label(draft)
            self.editor.url_bar.show(draft, model, environment, self._sending.is_sending)
            self.call_later(self.refresh_bindings)
        self.editor.origin = self.workbench.status_line
        self.editor.show_mode()
