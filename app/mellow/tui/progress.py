"""Runs long work behind a progress dialog. Esc cancels the work."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from textual.app import ComposeResult

from mellow.store.retention.pruning import Progress
from mellow.tui.prompts import Ask, PromptCancelled
from mellow_widgets.bar import Bar
from mellow_widgets.dialogs import Dialog

T = TypeVar("T")

_QUICK_SECONDS = 0.15
_BAR_WIDTH = 40


class ProgressDialog(Dialog[None]):
    """A progress bar."""

    DEFAULT_CSS = "ProgressDialog #progress { margin-top: 1; }"
    HINTS = (("esc", "cancel"),)

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self._bar = Bar([("Working…", "muted")], id="progress")

    @property
    def has_work_to_lose(self) -> bool:
        return True

    def compose_body(self) -> ComposeResult:
        yield self._bar

    def advance(self, done: int, total: int) -> None:
        share = min(1, done / total) if total else 0
        filled = round(share * _BAR_WIDTH)
        rest = "─" * (_BAR_WIDTH - filled)
        self._bar.show([("━" * filled, "accent"), (rest, "faint"), (f" {share:.0%}", "muted")])


async def with_progress(ask: Ask, title: str, work: Callable[[Progress], Awaitable[T]]) -> T:
    """Runs `work`, and shows the dialog if it is slow. Esc raises PromptCancelled."""
    dialog = ProgressDialog(title)
    working = asyncio.ensure_future(work(dialog.advance))
    tasks: list[asyncio.Future[T] | asyncio.Future[None]] = [working]
    try:
        await asyncio.wait([working], timeout=_QUICK_SECONDS)
        if not working.done():
            tasks.append(asyncio.ensure_future(ask.dialog(dialog)))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise PromptCancelled
        return working.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
