"""Questions to the user, as coroutines."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from textual.app import App, SuspendNotSupported

from mellow.base.errors import MellowError, UsageError
from mellow.base.home import Home, typed_path
from mellow.base.text import Line
from mellow.formats.destination import checked_destination
from mellow.tui.keygate import KeyHold, current_hold
from mellow.views.lines import paragraph
from mellow_widgets.dialogs import Confirm, Dialog, Option, Picker, Prompt, TextDialog

if TYPE_CHECKING:
    from mellow_widgets.form import Form

T = TypeVar("T")
F = TypeVar("F", bound="Form")

# TextArea wraps the whole document on each edit, so past this size keys would lag.
MAX_INLINE_LENGTH = 50_000


class PromptCancelled(Exception):
    """The user closed a dialog, which ends the action that opened it."""


def error_text(error: MellowError | OSError) -> str:
    """An error as the user reads it."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror or error}."
    return str(error)


class Ask:
    """Opens dialogs and awaits their answers. Closing a dialog raises PromptCancelled."""

    def __init__(self, app: App[Any]) -> None:
        self._app = app

    async def dialog(self, dialog: Dialog[T]) -> T:
        """Shows a dialog and returns its answer. Keys flow while it is open."""
        answered: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        hold = _unreleased_hold()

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

    async def form(self, form: F, submit: Callable[[F], Awaitable[T]]) -> T:
        """Shows a form until `submit` succeeds on it, and returns what that returns.

        An error that `submit` raises is shown in the form, which keeps its text. `submit` may open
        dialogs. A slow one calls `form.show_busy` and `release_keys`, so that Esc can cancel it.
        """
        from mellow_widgets.form import FieldError

        hold = _unreleased_hold()
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        async def try_each_submission() -> None:
            await form.is_shown.wait()
            while True:
                await form.submitted.wait()
                if hold:
                    hold.renew()
                try:
                    done.set_result(await submit(form))
                except FieldError as error:
                    form.show_error(str(error), error.field)
                except (MellowError, OSError) as error:
                    form.show_error(error_text(error))
                except PromptCancelled:
                    form.show_error("")
                except Exception as error:
                    done.set_exception(error)
                if done.done():
                    form.action_answer(True)
                    return
                form.submitted.clear()
                if hold:
                    hold.release()

        trying = asyncio.create_task(try_each_submission())
        try:
            await self.dialog(form)
        finally:
            trying.cancel()
        return done.result()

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

    async def in_editor(self, text: str, file_name: str = "") -> str:
        """Suspends the dashboard while the user edits the text in $EDITOR."""
        from mellow.replay.pingmate.external_editor import edit_outside

        try:
            with ExitStack() as screen:
                screen.enter_context(self._app.suspend())
                try:
                    return await edit_outside(text, file_name)
                finally:
                    screen.close()  # An error passing through would leave the screen suspended.
        except SuspendNotSupported:
            raise UsageError("This terminal cannot be handed to an editor.") from None

    async def with_path(
        self, title: str, use: Callable[[Path], Awaitable[T]], help: str = "", value: str = ""
    ) -> T:
        """Asks for a file's path, with Tab completion, until `use` succeeds on it."""
        from mellow_widgets.form import Form, PathField

        async def submit(form: Form) -> T:
            if not form.text("path").strip():
                raise UsageError("Type the path of a file.")
            return await use(typed_path(form.text("path")))

        lines = paragraph(help, "muted") if help else ()
        return await self.form(Form(title, [PathField("path", "File", value)], lines), submit)

    async def path(self, title: str, help: str = "", value: str = "") -> Path:
        """Asks for the path of a file or folder that exists."""

        async def existing(path: Path) -> Path:
            await asyncio.to_thread(path.stat)
            return path

        return await self.with_path(title, existing, help, value)

    async def new_file(self, title: str, name: str, home: Home) -> tuple[Path, bool]:
        """Asks for a file to write. Returns it, and whether the user agreed to replace it."""

        async def writable(path: Path) -> tuple[Path, bool]:
            return path, await self.to_replace(path, home)

        return await self.with_path(title, writable, value=name)

    async def to_replace(self, path: Path, home: Home) -> bool:
        """Checks a file to write. If it exists, asks to replace it and returns True."""
        checked_destination(path, home, replace=True)
        exists = await asyncio.to_thread(path.exists)
        if exists:
            await self.confirm_or_cancel("Replace the file?", f"{path} exists.")
        return exists

    async def pick(
        self, title: str, options: Sequence[Option[T]], query: str = "", current: T | None = None
    ) -> T:
        return (await self.dialog(Picker(title, options, query, current))).value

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


def _unreleased_hold() -> KeyHold | None:
    """The running action's hold on the keys. None for a slow action, which has let go of them."""
    hold = current_hold.get(None)
    if hold and hold.released.is_set():
        return None
    return hold
