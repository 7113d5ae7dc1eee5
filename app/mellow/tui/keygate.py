"""Lets each key take effect before the next is delivered.

Over SSH, keys arrive in bursts. Textual would hand a whole burst to whichever widget has the focus
at its start, so `/error` could replay a request three times instead of filling the filter bar.
"""

import asyncio
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, cast

from textual import events
from textual._ansi_sequences import ANSI_SEQUENCES_KEYS
from textual.app import App
from textual.message_pump import MessagePump
from textual.worker import Worker

_STALL_SECONDS = 2
_QUIT_KEYS = ("ctrl+c", "ctrl+q")
_TYPING_PAUSE_SECONDS = 0.7
_POLL_SECONDS = 0.01
# Alt+B and Alt+F stay as they are: they move by words.
_ALT_LETTER = re.compile(r"alt\+(?![bf]$)(shift\+)?([a-z0-9])")

_Input = events.Key | events.Paste


class KeyHold:
    """Keeps keys waiting while an action gets ready for them."""

    def __init__(self) -> None:
        self.released = asyncio.Event()

    def release(self) -> None:
        self.released.set()

    def renew(self) -> None:
        self.released.clear()


current_hold: ContextVar[KeyHold] = ContextVar("current_hold")


def release_keys() -> None:
    """Lets waiting keys through. An action calls this before it waits for something slow."""
    hold = current_hold.get(None)
    if hold:
        hold.release()


class KeyGate:
    """Queues keys and pastes, and delivers each once the one before has been handled."""

    def __init__(self, app: App[Any], on_stall: Callable[[], None]) -> None:
        """`on_stall` is called when a key is slow to take effect and others wait behind it."""
        self._on_stall = on_stall
        self._is_stalled = False
        self._holds: set[KeyHold] = set()
        # Textual reads Esc and a quick 2 as the ™ that Option+2 gives on a Mac.
        for digit in "0123456789":
            cast("dict[str, object]", ANSI_SEQUENCES_KEYS).pop(f"\x1b{digit}", None)
        self._app = app
        self._waiting: deque[_Input] = deque()
        self._typing_until = 0.0
        self._admitted: _Input | None = None
        self._delivering: Worker[None] | None = None

    @property
    def is_idle(self) -> bool:
        return self._delivering is None or self._delivering.is_finished

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Holds keys back until the block ends, or until it calls `release_keys`."""
        hold = KeyHold()
        current_hold.set(hold)
        self._holds.add(hold)
        try:
            yield
        finally:
            hold.release()
            self._holds.discard(hold)

    def admits(self, event: _Input) -> bool:
        """Whether the app may handle the event now. If not, it is posted again in its turn."""
        if event is self._admitted:
            return True
        if self._is_stalled and isinstance(event, events.Key) and event.key in _QUIT_KEYS:
            self._stop_waiting()
        elif self._is_stalled:
            self._on_stall()
        self._waiting += _split_alt_key(event)
        self._typing_until = time.monotonic()
        if isinstance(event, events.Key) and event.key != "enter":
            self._typing_until += _TYPING_PAUSE_SECONDS
        if self.is_idle:
            self._delivering = self._app.run_worker(self._deliver(), group="keys")
        return False

    async def until_idle(self) -> None:
        while not self.is_idle:
            await asyncio.sleep(_POLL_SECONDS)

    async def other_actions(self) -> None:
        """Waits until the actions that the running one has started are ready for keys."""
        await _drain_messages(self._app)
        own = current_hold.get(None)
        for hold in self._holds - {own}:
            await hold.released.wait()

    async def pause_in_typing(self) -> None:
        """Waits until the user has stopped typing, and no key is still queued."""
        await self.until_idle()
        while (wait := self._typing_until - time.monotonic()) > 0:
            await asyncio.sleep(wait)
            await self.until_idle()

    async def _deliver(self) -> None:
        # What is still loading, such as the first rows, may be what the key is meant for.
        with self._watching_for_a_stall():
            await self._wait_for_holds()
        while self._waiting and self._app.is_running:
            self._admitted = self._waiting.popleft()
            self._app.post_message(self._admitted)
            with self._watching_for_a_stall():
                await self._settle()
        self._waiting.clear()

    @contextmanager
    def _watching_for_a_stall(self) -> Iterator[None]:
        """Reports a stall if the block takes long.

        It never cuts the wait short: on a busy machine, text that was meant for an editor would
        then run as commands.
        """
        stall = asyncio.get_running_loop().call_later(_STALL_SECONDS, self._note_stall)
        try:
            yield
        finally:
            stall.cancel()
            self._is_stalled = False

    def _note_stall(self) -> None:
        self._is_stalled = True
        if self._waiting:
            self._on_stall()

    def _stop_waiting(self) -> None:
        """Drops the keys that wait, and lets the slow action go on without holding others."""
        self._waiting.clear()
        for hold in self._holds:
            hold.release()

    async def _settle(self) -> None:
        # Once for the key to bubble up, and once for the messages that its action sent.
        for _ in range(2):
            await self._drain_focus_chain()
        await self._wait_for_holds()

    async def _wait_for_holds(self) -> None:
        while holding := [hold for hold in self._holds if not hold.released.is_set()]:
            await holding[0].released.wait()
            await self._drain_focus_chain()

    async def _drain_focus_chain(self) -> None:
        """Waits for the app, the focused widget and its ancestors to handle their messages."""
        await _drain_messages(self._app)
        if self._app.screen_stack:
            for node in (self._app.focused or self._app.screen).ancestors_with_self:
                await _drain_messages(node)


async def _drain_messages(node: MessagePump) -> None:
    """Returns once the node has handled all that was sent to it so far, or has closed."""
    reached = asyncio.Event()
    if node.call_later(reached.set):
        while node.is_running and not reached.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await reached.wait()


def _split_alt_key(event: _Input) -> list[_Input]:
    """Splits Alt+key into Esc and the key, since a terminal sends the two alike."""
    if not isinstance(event, events.Key):
        return [event]
    alt = _ALT_LETTER.fullmatch(event.key)
    if not alt:
        return [event]
    shift, letter = alt.groups()
    if shift:
        letter = letter.upper()
    return [events.Key("escape", None), events.Key(letter, letter)]
