"""Decides when to forward: a server all the time, any other process at exit if no server runs.

Every process runs this, so nothing heavy is imported until there is something to send.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING

from mellow.base.errors import MellowError
from mellow.base.home import Home
from mellow.base.settings import SettingsFile
from mellow.base.units import now
from mellow.capture.capture import Capture
from mellow.capture.events import Bridge
from mellow.formats.otlp.forwarding.cursor import Cursor, cursor_file
from mellow.store.read.reader import LogReader

if TYPE_CHECKING:
    from mellow.formats.otlp.forwarding.forwarder import Forwarder

LOOK_SECONDS = 1.0
FLUSH_SECONDS = 2.0
_SAVING_SECONDS = 0.5


class ForwardScheduler:
    """Runs the forwarder for one process, while `[forward]` is in the settings."""

    def __init__(
        self, home: Home, settings: SettingsFile, log: LogReader, capture: Capture, bridge: Bridge
    ) -> None:
        self._home = home
        self._settings = settings
        self._log = log
        self._capture = capture
        self._bridge = bridge
        self._cursor_file = cursor_file(home)
        self._started_us = now()
        self._forwarder: Forwarder | None = None
        self._problem: str | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Forwards for the block. Leave it after the recorder, to send the last records too."""
        head = 0
        with suppress(MellowError, OSError):  # Whoever next tries to send will say why.
            if await self._sync_cursor_with_settings():
                head = await self._log.head_seq()
        keeping_up = []
        if self._bridge.me.role == "server":
            keeping_up.append(asyncio.create_task(self._keep_up()))
        try:
            yield
        finally:
            for task in keeping_up:
                task.cancel()
            await asyncio.gather(*keeping_up, return_exceptions=True)
            with suppress(MellowError, OSError):  # That includes running out of time.
                await self._flush(head)
            if self._forwarder:
                await self._forwarder.close()

    async def forwarder(self) -> "Forwarder":
        if self._forwarder is None:
            # The import is slow, and must not block the loop, which may be relaying.
            module = await asyncio.to_thread(
                import_module, "mellow.formats.otlp.forwarding.forwarder"
            )
            self._forwarder = module.Forwarder(self._home, self._settings, self._log, self._capture)
        return self._forwarder

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            try:
                if await self._sync_cursor_with_settings() and await self._is_due():
                    await (await self.forwarder()).send()
                    self._problem = None
            except (MellowError, OSError) as error:
                problem = f"Records wait to be forwarded. {error}"
                if problem != self._problem:
                    self._problem = problem
                    self._capture.notice(problem, "warning")

    async def _flush(self, head_at_start: int) -> None:
        if self._settings.current().forward is None or not await self._sync_cursor_with_settings():
            return
        has_server = any(peer.role == "server" for peer in self._bridge.peers)
        if not has_server and await self._log.head_seq() > head_at_start and await self._is_due():
            forwarder = await self.forwarder()
            async with asyncio.timeout(FLUSH_SECONDS):
                await forwarder.send()

    async def _is_due(self) -> bool:
        cursor = Cursor.read(self._cursor_file)
        return cursor.retry_us <= now() and cursor.seq != await self._log.head_seq()

    async def _sync_cursor_with_settings(self) -> bool:
        """Returns whether forwarding is on, and creates or deletes the cursor to match."""
        if not self._settings.current().model_fields_set and self._cursor_file.exists():
            # A file that an editor is saving is missing or empty for a moment.
            await asyncio.sleep(_SAVING_SECONDS)
        if self._settings.current().forward is None:
            self._cursor_file.unlink(missing_ok=True)
            return False
        if not self._cursor_file.exists():
            Cursor(await self._last_seq_before_enabled()).write(self._cursor_file, replace=False)
        else:
            cursor = Cursor.read(self._cursor_file)
            head = await self._log.head_seq()
            if cursor.seq > head:  # The log was replaced by a shorter one.
                Cursor(head).write(self._cursor_file)
        return True

    async def _last_seq_before_enabled(self) -> int:
        # A copied settings file keeps its old time, so go back no further than our own start.
        configured = max(self._started_us, self._settings.path.stat().st_mtime_ns // 1000)
        return await self._log.last_recorded_by(configured)
