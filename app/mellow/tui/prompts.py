"""Questions to the user, as coroutines."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from textual.app import App, SuspendNotSupported

from mellow.base.errors import UsageError
from mellow.base.home import Home, typed_path
from mellow.base.text import Line
from mellow.formats.destination import checked_destination
from mellow.tui.keygate import current_hold
from mellow.views.lines import paragraph
from mellow_widgets.dialogs import Confirm, Dialog, Option, Picker, Prompt, TextDialog

T = TypeVar("T")

# TextArea wraps the whole document on each edit, so past this size keys would lag.
MAX_INLINE_LENGTH = 50_000


class PromptCancelled(Exception):
    """The user closed a dialog, which ends the action that opened it."""


class Ask:
    """Opens dialogs and awaits their answers. Closing a dialog raises PromptCancelled."""

    def __init__(self, app: App[Any]) -> None:
        self._app = app

    async def dialog(self, dialog: Dialog[T]) -> T:
        """Shows a dialog and returns its answer. Keys flow while it is open."""
        answered: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        hold = current_hold.get(None)
        if hold and hold.released.is_set():
            hold = None  # The action is a slow one, and keys must not wait for the rest of it.

        def on_answer(answer: T | None) -> None:
            if not answered.done():
                answered.set_result(answer)
                if hold:
                    hold.renew()

        dialog.answer_callback = on_answer
        try:
            await self._app.push_screen(dialog)
            if hold:
                hold.release()
            answer = await answered
        except asyncio.CancelledError:
            dialog.action_answer(None)
            raise
        if answer is None:
            raise PromptCancelled
        return answer

    async def yes_or_no(self, title: str, text: str) -> bool:
        """Asks a yes-or-no question. Esc counts as no."""
        try:
            return await self.dialog(Confirm(title, paragraph(text)))
        except PromptCancelled:
            return False

    async def confirm_or_cancel(self, title: str, text: str) -> None:
        """Asks a yes-or-no question, and raises PromptCancelled unless the answer is yes."""
        if not await self.yes_or_no(title, text):
            raise PromptCancelled

    async def text(self, title: str, help: str = "", value: str = "") -> str:
        lines = paragraph(help, "muted") if help else ()
        return await self.dialog(Prompt(title, lines, value))

    async def long_text(self, title: str, lines: Sequence[Line] = (), value: str = "") -> str:
        """Asks for several lines. Very long text is edited in $EDITOR instead."""
        from mellow_widgets.paste_dialog import PasteDialog

        if len(value) > MAX_INLINE_LENGTH:
            return await self.in_editor(value)
        return await self.dialog(PasteDialog(title, lines, value))

    async def in_editor(self, text: str) -> str:
        """Suspends the dashboard while the user edits the text in $EDITOR."""
        from mellow.replay.pingmate.external_editor import edit_outside

        try:
            with ExitStack() as screen:
                screen.enter_context(self._app.suspend())
                try:
                    return await edit_outside(text)
                finally:
                    screen.close()  # An error passing through would leave the screen suspended.
        except SuspendNotSupported:
            raise UsageError("This terminal cannot be handed to an editor.") from None

    async def path(self, title: str, help: str = "", value: str = "") -> Path:
        typed = (await self.text(title, help, value)).strip()
        if not typed:
            raise PromptCancelled
        return typed_path(typed)

    async def new_file(self, title: str, name: str, home: Home) -> tuple[Path, bool]:
        """Asks for a file to write. Returns it, and whether the user agreed to replace it."""
        path = await self.path(title, value=name)
        checked_destination(path, home, replace=True)
        exists = path.exists()
        if exists:
            await self.confirm_or_cancel("Replace the file?", f"{path} exists.")
        return path, exists

    async def pick(self, title: str, options: Sequence[Option[T]], query: str = "") -> T:
        return (await self.dialog(Picker(title, options, query))).value

    async def read(self, title: str, lines: Sequence[Line]) -> None:
        """Shows text until the user closes it, which raises PromptCancelled."""
        await self.dialog(TextDialog(title, lines))

    async def secret(self, question: str) -> str:
        """Asks for a secret that is needed to send a request. Part of the `Asker` protocol."""
        text = paragraph(f"{question}\nType it, or leave it empty to send without it.")
        return await self.dialog(Prompt("A secret is needed", text, is_secret=True))

    async def confirm(self, question: str) -> None:
        """Asks before a secret goes to another server. Part of the `Asker` protocol."""
        await self.confirm_or_cancel("Send a secret to another server?", question)
