"""Sets breakpoints, and shows a held request or response for the user to edit."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from mellow.base.errors import UsageError
from mellow.base.text import Line, Span, one_line, plural
from mellow.capture.events import Breakpoint, Side
from mellow.replay.breakpoints.session import FAILURES, BreakpointSession, Hold
from mellow.replay.pingmate.fields.field import Field
from mellow.replay.pingmate.fields.listing import likeliest_edit
from mellow.tui.live_log import LiveLog
from mellow.tui.pane import TICK_SECONDS, Pane
from mellow.tui.progress import with_progress
from mellow.tui.prompts import PromptCancelled
from mellow.views.lines import note, paragraph
from mellow.views.livelog import breakpoint_entry
from mellow_widgets.dialogs import Choice, Dialog, Option
from mellow_widgets.form import ChoiceField, Form, TextField
from mellow_widgets.table import Column, Table

_KEYS = {"enter": "edit", "r": "release", "a": "answer", "f": "fail"}

_HELP = "Such as kind:model, url:/orders or status:5xx. Leave it empty to pause everything."
_SIDES: dict[str, Side] = {"requests": "request", "their responses": "response"}
_SIDES_HELP = "A request pauses before the server sees it, a response before the program does."
_FAILURE_AT_QUIT = "400"  # Clients would retry a 429 or a 5xx, and no breakpoint would stop that.
_MAX_LISTED = 5


class HoldDialog(Dialog[tuple[str, Field]]):
    """Lists the fields of a held call. Its answer is the chosen action and the selected field."""

    DEFAULT_CSS = "HoldDialog Table { margin-top: 1; max-height: 60vh; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(key, f"choose('{action}')", show=False)
        for key, action in (_KEYS | {"e": "edit"}).items()
    ]
    HINTS = (*_KEYS.items(), ("esc", "keep holding"))

    def __init__(self, hold: Hold, cursor_key: str | None) -> None:
        if hold.is_answer and hold.held.response is None:
            super().__init__(f"Your answer to the {hold}")
        else:
            super().__init__(f"Held {hold}")
        fields = hold.fields()
        self._fields = fields
        unedited = {field.value for field in hold.fields(unedited=True)}

        def cells(index: int) -> list[Span]:
            field = fields[index]
            return [(field.label, "muted"), (one_line(field.summary or field.text), "plain")]

        self._table = Table([Column("", 12), Column("")], has_header=False)
        self._table.styles.height = len(fields)
        self._table.marked = {field.key for field in fields if field.value not in unedited}
        self._table.show(
            [field.key for field in fields], cells, cursor_key or likeliest_edit(fields).key
        )

    def compose_body(self) -> ComposeResult:
        yield self._table

    def action_choose(self, action: str) -> None:
        self.action_answer((action, self._fields[self._table.cursor]))

    def on_table_chosen(self) -> None:
        self.action_choose("edit")


class BreakpointController:
    """Connects the dashboard's dialogs to its `BreakpointSession`."""

    def __init__(self, pane: Pane, live_log: LiveLog | None, on_change: Callable[[], None]) -> None:
        self._pane = pane
        self._live_log = live_log
        self._ask = pane.ask
        self._on_change = on_change
        self._session = BreakpointSession(pane.source.live_core.bridge)
        pane.spawn(self._session.attend)
        pane.spawn(self._announce)

    @property
    def state(self) -> Line:
        """The text for the tab bar: how many calls are held, or else how many breakpoints."""
        waiting = self._session.waiting
        if waiting:
            key = self._pane.key_of("breakpoints(True)")
            return [(f"‖ {len(waiting)} held ({key})", "warning")]
        if self._session.breakpoints:
            return [(plural(len(self._session.breakpoints), "breakpoint"), "accent")]
        return []

    @property
    def held_ids(self) -> set[str]:
        """The record ids of the calls that are held."""
        return {hold.held.record.id for hold in self._session.waiting}

    async def settle_before_quitting(self, warning: str) -> None:
        """Asks whether to send or fail the held calls, and waits for them to end.

        Raises PromptCancelled if the user chooses to stay.
        """
        waiting = self._session.waiting
        lines = [f"‖ {hold}" for hold in waiting[:_MAX_LISTED]]
        lines += [
            "",
            "Send passes each on, with your edits, and waits for it to end.",
            f"Fail gives the program HTTP {_FAILURE_AT_QUIT}, and passes nothing on.",
        ]
        if warning:
            lines.append(warning)
        title = f"Quit with {plural(len(waiting), 'call')} held?"
        dialog = Choice(title, paragraph("\n".join(lines)), {"s": "send", "f": "fail"}, "stay")
        choice = await self._ask.dialog(dialog)
        ids = self.held_ids
        for hold in self._session.waiting:
            if choice == "send":
                hold.release()
            else:
                hold.fail(_FAILURE_AT_QUIT)
        # Otherwise the response to a request that was just released could be held too.
        for breakpoint in self._session.breakpoints:
            self._session.remove(breakpoint)
        await with_progress(
            self._ask, "Quitting once the held calls have ended", lambda _: self._until_ended(ids)
        )

    async def _until_ended(self, ids: set[str]) -> None:
        while self._session.holds or any(item.id in ids for item in self._pane.source.in_flight()):
            await asyncio.sleep(TICK_SECONDS)

    async def show(self, held_first: bool, table_filter: str) -> None:
        """Opens a held call if `held_first` and there is one, or else the breakpoint list."""
        waiting = self._session.waiting
        if not held_first or not waiting:
            await self._manage(table_filter)
            return
        hold = waiting[0]
        if len(waiting) > 1:
            hold = await self._ask.pick("Held", [Option(held, str(held)) for held in waiting])
        await self._edit_hold(hold)

    async def open_held(self, record_id: str) -> None:
        """Opens the held call with this record's id, if it is still held."""
        for hold in self._session.waiting:
            if hold.held.record.id == record_id:
                await self._edit_hold(hold)
                return

    async def _manage(self, table_filter: str) -> None:
        """Removes a breakpoint or adds one. A new one starts from the table's filter."""
        options = [Option[Breakpoint | None](None, "Add a breakpoint")]
        options += [Option(item, f"Stop holding {item}") for item in self._session.breakpoints]
        if self._session.breakpoints:
            chosen = await self._ask.pick("Breakpoints", options)
            if chosen:
                self._session.remove(chosen)
                self._pane.show_status(f"No longer holding {chosen}.")
                return

        async def add(form: Form) -> Breakpoint:
            breakpoint = Breakpoint(_SIDES[form.text("side")], form.text("filter").strip())
            self._session.add(breakpoint)
            return breakpoint

        fields = [
            TextField("filter", "Filter", table_filter, placeholder="everything", help=_HELP),
            ChoiceField("side", "Pause", list(_SIDES), help=_SIDES_HELP),
        ]
        form = Form("Pause requests that match", fields, verb="set breakpoint")
        added = await self._ask.form(form, add)
        self._pane.show_status(f"Holding {added}, until you quit or remove it with B.")

    async def _edit_hold(self, hold: Hold) -> None:
        """Shows the held call again after each action, until it is released or failed."""
        cursor_key = None
        while not hold.decision.done():
            action, field = await self._ask.dialog(HoldDialog(hold, cursor_key))
            with suppress(PromptCancelled):
                if action == "release":
                    hold.release()
                elif action == "fail":
                    options = [Option(name, name, what) for name, what in FAILURES.items()]
                    hold.fail(await self._ask.pick("Fail it with", options))
                elif action == "answer":
                    await self._answer(hold)
                else:
                    await self._edit(hold, field)
            cursor_key = field.key if action != "answer" else None
        self._pane.show_status(f"{hold.ending.capitalize()}: {hold.held.record.summary}")

    async def _answer(self, hold: Hold) -> None:
        advice = note(
            "This replaces the server's answer. Its status and tool calls can be set next."
        )
        hold.answer(await self._ask.long_text("Answer by hand", advice))

    async def _edit(self, hold: Hold, field: Field) -> None:
        text = field.text
        advice = paragraph(field.help, "muted") if field.help else ()
        while True:
            if field.choices:
                text = await self._ask.pick(field.label, [Option(c, c) for c in field.choices])
            else:
                text = await self._ask.long_text(field.label, advice, text)
            try:
                if text != field.text:
                    hold.write(field, text)
                return
            except UsageError as error:
                advice = paragraph(str(error), "bad")

    async def _announce(self) -> None:
        """Tells the user of each held call, and keeps the tab bar and the live log up to date."""
        known: list[Hold] = []
        while True:
            await self._session.changed()
            new = [hold for hold in self._session.waiting if hold not in known]
            if new:
                self._pane.show_status(
                    f"b, or f4 while typing, opens the held {new[-1]}", "warning"
                )
            for hold in known:
                if hold.decision.done():
                    self._log("hold-end", hold, hold.ending)
            for hold in new:
                self._log("‖ held", hold, hold.held.breakpoint.side)
            known = self._session.waiting
            self._on_change()

    def _log(self, label: str, hold: Hold, detail: str) -> None:
        record = hold.held.record
        summary = self._pane.source.live_core.capture.quoted(record.summary)
        if self._live_log:
            self._live_log.add([breakpoint_entry(label, record, f"{detail}: {summary}")])
