"""Sets breakpoints, and shows a held request or response for the user to edit."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from mellow.base.errors import UsageError
from mellow.base.text import Line, Span, one_line, plural
from mellow.capture.events.types import Breakpoint, Side
from mellow.replay.breakpoints.session import FAILURES, BreakpointSession, Hold
from mellow.replay.pingmate.fields.field import Field
from mellow.replay.pingmate.fields.listing import likeliest_edit
from mellow.tui.pane import TICK_SECONDS, Pane
from mellow.tui.progress import with_progress
from mellow.tui.prompts import PromptCancelled
from mellow.views.lines import note, paragraph
from mellow_widgets.dialogs import Choice, Dialog, Option
from mellow_widgets.table import Column, Table

_KEYS = {"enter": "edit", "r": "release", "a": "answer", "f": "fail"}

_HELP = "A filter, such as kind:model, url:/orders or status:5xx. Empty holds all."
_SIDES = [
    Option[Side]("request", "Requests", "before the server sees them"),
    Option[Side]("response", "Responses", "before the program sees them"),
]
_FAILURE_AT_QUIT = "400"  # Clients would retry a 429 or a 5xx, and no breakpoint would stop that.
_MOST_LISTED = 5


class HoldDialog(Dialog[tuple[str, Field]]):
    DEFAULT_CSS = "HoldDialog Table { margin-top: 1; max-height: 60vh; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(key, f"choose('{verb}')", show=False)
        for key, verb in (_KEYS | {"e": "edit"}).items()
    ]
    HINTS = (*_KEYS.items(), ("esc", "keep holding"))

    def __init__(self, hold: Hold, at: str | None) -> None:
        is_by_hand = hold.is_answer and hold.held.response is None
        super().__init__(f"Your answer to the {hold}" if is_by_hand else f"Held {hold}")
        self._fields = fields = hold.fields()
        unedited = {field.value for field in hold.fields(unedited=True)}

        def cells(index: int) -> list[Span]:
            field = fields[index]
            return [(field.label, "muted"), (one_line(field.summary or field.text), "plain")]

        self._table = Table([Column("", 12), Column("")], has_header=False)
        self._table.styles.height = len(fields)
        self._table.marked = {field.key for field in fields if field.value not in unedited}
        self._table.show([field.key for field in fields], cells, at or likeliest_edit(fields).key)

    def compose_body(self) -> ComposeResult:
        yield self._table

    def action_choose(self, verb: str) -> None:
        self.action_answer((verb, self._fields[self._table.cursor]))

    def on_table_chosen(self) -> None:
        self.action_choose("edit")


class BreakpointController:
    def __init__(self, pane: Pane, on_change: Callable[[], None]) -> None:
        self._pane = pane
        self._ask = pane.ask
        self._on_change = on_change
        self._desk = BreakpointSession(pane.subject.live.bridge)
        pane.beside(self._desk.attend)
        pane.beside(self._announce)

    @property
    def state(self) -> Line:
        if waiting := self._desk.waiting:
            return [(f"‖ {len(waiting)} held (b)", "warning")]
        count = len(self._desk.breakpoints)
        return [(plural(count, "breakpoint"), "accent")] if count else []

    @property
    def held_ids(self) -> set[str]:
        """The records of the calls that are held."""
        return {hold.held.record.id for hold in self._desk.waiting}

    async def settle_before_quitting(self, warning: str) -> None:
        """Asks what becomes of the held calls, and sees it done. Raises CalledOff to stay."""
        waiting = self._desk.waiting
        lines = [f"‖ {hold}" for hold in waiting[:_MOST_LISTED]]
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
        for hold in self._desk.waiting:
            if choice == "send":
                hold.release()
            else:
                hold.fail(_FAILURE_AT_QUIT)
        # Or a response to what was just sent could be held in its turn.
        for breakpoint in self._desk.breakpoints:
            self._desk.remove(breakpoint)
        await with_progress(
            self._ask, "Quitting once the held calls have ended", lambda _: self._until_ended(ids)
        )

    async def _until_ended(self, ids: set[str]) -> None:
        while self._desk.holds or any(one.id in ids for one in self._pane.subject.in_flight()):
            await asyncio.sleep(TICK_SECONDS)

    async def show(self, held_first: bool, table_filter: str) -> None:
        if not (held_first and (waiting := self._desk.waiting)):
            await self._manage(table_filter)
            return
        options = [Option(hold, str(hold)) for hold in waiting]
        hold = await self._ask.pick("Held", options) if len(waiting) > 1 else waiting[0]
        await self._work_on(hold)
        self._pane.say(f"{hold.ending.capitalize()}: {hold.held.record.summary}")

    async def _manage(self, table_filter: str) -> None:
        options = [Option[Breakpoint | None](None, "Add a breakpoint")]
        options += [Option(one, f"Stop holding {one}") for one in self._desk.breakpoints]
        if options[1:] and (chosen := await self._ask.pick("Breakpoints", options)):
            self._desk.remove(chosen)
            self._pane.say(f"No longer holding {chosen}.")
            return
        typed = table_filter
        advice = _HELP
        while True:
            typed = await self._ask.text("A breakpoint: hold what?", advice, typed)
            side = await self._ask.pick("Hold", _SIDES)
            try:
                self._desk.add(breakpoint := Breakpoint(side, typed.strip()))
            except UsageError as error:
                advice = str(error)
            else:
                self._pane.say(f"Holding {breakpoint}, until you quit or remove it with B.")
                return

    async def _work_on(self, hold: Hold) -> None:
        at = None
        while not hold.ruling.done():
            verb, field = await self._ask.dialog(HoldDialog(hold, at))
            with suppress(PromptCancelled):
                if verb == "release":
                    hold.release()
                elif verb == "fail":
                    options = [Option(name, name, what) for name, what in FAILURES.items()]
                    hold.fail(await self._ask.pick("Fail it with", options))
                elif verb == "answer":
                    await self._answer(hold)
                else:
                    await self._edit(hold, field)
            at = field.key if verb != "answer" else None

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
                return hold.write(field, text) if text != field.text else None
            except UsageError as error:
                advice = paragraph(str(error), "bad")

    async def _announce(self) -> None:
        known: list[Hold] = []
        while True:
            await self._desk.changed()
            if new := [hold for hold in self._desk.waiting if hold not in known]:
                self._pane.say(f"b, or f4 while typing, opens the held {new[-1]}", "warning")
            known = self._desk.waiting
            self._on_change()
