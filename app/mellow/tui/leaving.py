"""Ctrl+C, and the questions that come before the dashboard ends."""

from typing import TYPE_CHECKING, Literal

from textual.widgets import Input

from mellow.base.text import plural
from mellow.tui import clipboard
from mellow_widgets.dialogs import Dialog

if TYPE_CHECKING:
    from mellow.tui.app import MellowApp

ExitReason = Literal["quit", "demo", "hangup", "signal"]

_ABOUT_THE_DEMO = (
    "It opens in a log of its own, and q brings you back. "
    "Your gateway keeps running, and keeps recording into your log."
)


class Leaving:
    """Ends the dashboard, but never on one press of Ctrl+C and never without saying what stops."""

    def __init__(self, app: "MellowApp") -> None:
        self._app = app
        self._is_armed = False
        """Whether the last key was a Ctrl+C that had nothing to do, so that another quits."""
        self._copied = ""
        """What a Ctrl+C has copied since the last other key. An editor keeps it selected."""

    def note_other_key(self) -> None:
        """Starts counting the presses of Ctrl+C afresh."""
        self._is_armed = False
        self._copied = ""

    async def interrupt(self) -> None:
        """Copies the selection, or else closes, cancels or clears what the user is in."""
        app = self._app
        selected = self._selected_text()
        if selected and selected != self._copied:
            self._is_armed = False
            self._copied = selected
            await self._copy(selected)
        elif self._is_armed:
            self._is_armed = False
            await self.confirm_exit("quit")
        elif isinstance(app.screen, Dialog):
            app.screen.close_if_safe()
        elif not await self._cancel() and not app.pane.clear_input():
            self._is_armed = True
            app.pane.show_status("Press Ctrl+C again to quit.", "warning")

    async def confirm_exit(self, reason: ExitReason) -> None:
        """Exits, after asking about whatever that would interrupt."""
        app = self._app
        title = "Quit?"
        remarks = []
        if reason == "demo":
            title = "Play the demo?"
            if await app.source.log.head_seq():
                remarks.append(_ABOUT_THE_DEMO)
        if isinstance(app.screen, Dialog) and app.screen.has_work_to_lose:
            remarks.append("The open dialog is not finished, and will be lost.")
        if not self._held_ids():
            remarks += self._calls_ended(reason)
        if remarks:
            await app.pane.ask.confirm_or_cancel(title, "\n".join(remarks))
        # A call may have been held while that question was open.
        if app.breakpoints and self._held_ids():
            await app.breakpoints.settle_before_quitting("".join(self._calls_ended(reason)))
        app.exit(reason)

    def _selected_text(self) -> str:
        focused = self._app.focused
        if isinstance(focused, Input) and focused.password:
            return ""
        return self._app.screen.get_selected_text() or getattr(focused, "selected_text", "")

    async def _copy(self, text: str) -> None:
        self._app.screen.clear_selection()
        size = plural(len(text), "character")
        if await clipboard.copy(self._app, text):
            self._app.pane.show_status(f"Copied {size}.", "good")
        else:
            self._app.pane.show_status(f"Sent {size} to your terminal's clipboard.")

    async def _cancel(self) -> bool:
        """Runs the tab's `cancel` action. Returns False if it has nothing to cancel."""
        pane = self._app.pane
        return hasattr(pane, "action_cancel") and await self._app.run_action("cancel", pane)

    def _held_ids(self) -> set[str]:
        if self._app.breakpoints is None:
            return set()
        return self._app.breakpoints.held_ids

    def _calls_ended(self, reason: ExitReason) -> list[str]:
        """A sentence on how many calls leaving would end, apart from held ones, if any would."""
        link = self._app.link
        if link is None or self._app.source.is_demo:
            return []
        calls = link.own_calls if reason == "demo" else link.calls_ended_by_quitting
        held = self._held_ids()
        ended = [call for call in calls if call.id not in held]
        if not ended:
            return []
        noun = "other call" if held else "call"
        return [f"This ends {plural(len(ended), noun)} in flight."]
