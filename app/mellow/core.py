"""What every Mellow process is made of: a bus, a recorder behind it, and a bridge to the others."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from mellow import __version__
from mellow.base.home import Home
from mellow.base.settings import SettingsFile
from mellow.base.units import now
from mellow.capture.capture import Capture
from mellow.capture.events import Bridge, Bus, Peer, Role
from mellow.capture.http.sender import Sender
from mellow.capture.http.transport import SendHook
from mellow.capture.masking import Masker
from mellow.capture.parent_run import enclosing_run, within_run
from mellow.capture.providers import Catalogue
from mellow.formats.otlp.forwarding.scheduler import ForwardScheduler
from mellow.replay.breakpoints.hook import breakpoint_hook
from mellow.store.database import prepare
from mellow.store.read.reader import LogReader
from mellow.store.retention.pruning import Progress
from mellow.store.write.recorder import Recorder
from mellow.store.write.writer import LogWriter

if TYPE_CHECKING:
    from mellow.runtime.runtime import Runtime


@dataclass(frozen=True)
class Core:
    """The services of one Mellow process. `open_core` starts and stops them."""

    home: Home
    settings: SettingsFile
    bus: Bus
    bridge: Bridge
    capture: Capture
    send_hook: SendHook
    """Sends a request by way of the breakpoints, if any are set."""
    sender: Sender
    catalogue: Catalogue
    log: LogReader
    recorder: Recorder
    forwarding: ForwardScheduler
    warning: str | None
    """What the user should know about the place where the log is kept."""

    @cached_property
    def runtime(self) -> "Runtime":
        """The agent runtime, which is made on first use."""
        # Imported late: the dashboard's first frame should not wait for it.
        from mellow.runtime.runtime import Runtime

        return Runtime(self.home, self.settings, self.sender, self.catalogue)

    async def prune(self, *, progress: Progress | None = None) -> int:
        """Applies retention now. Returns how many records were deleted."""
        self.runtime.memory.prune()
        return await self.recorder.retention.prune(progress)

    async def clear(self, *, progress: Progress | None = None) -> int:
        """Deletes every record, and returns how many there were."""
        return await self.recorder.retention.clear(progress)


@asynccontextmanager
async def open_core(
    home: Home, role: Role = "command", *, watches: bool = False, url: str | None = None
) -> AsyncIterator[Core]:
    """Opens the log, joins the other Mellow processes, and starts recording.

    With `watches`, the other processes' events arrive on this bus too.
    """
    bus = Bus()
    capture = Capture(bus, Masker.for_home(home))
    settings = SettingsFile(home.settings_file, lambda problem: capture.notice(problem, "error"))
    warning = await prepare(home.log_file)
    name = role if role == "server" else os.urandom(6).hex()
    peer = Peer(name, role, os.getpid(), __version__, now(), watches, url)
    bridge = Bridge(bus, peer, home.run_folder())
    async with AsyncExitStack() as stack:
        # The bridge closes last, so that watchers hear of the final records.
        await stack.enter_async_context(bridge.open())
        writer = await stack.enter_async_context(LogWriter.open(home.log_file))
        log = await stack.enter_async_context(LogReader.open(home.log_file))
        send_hook = breakpoint_hook(capture, bridge, log)
        run = enclosing_run(home, "run")
        if run:
            sender = Sender(capture, within_run(run, send_hook))
        else:
            sender = Sender(capture, send_hook)
        catalogue = Catalogue(settings, sender)
        forwarding = ForwardScheduler(home, settings, log, capture, bridge)
        await stack.enter_async_context(forwarding.running())
        worker = capture.taps.worker
        stack.callback(worker.close)
        recorder = Recorder(bus, writer, home, settings, capture.caught_up_masker(), worker)
        await stack.enter_async_context(recorder.running())
        stack.push_async_callback(capture.taps.close)
        stack.push_async_callback(sender.close)
        stack.push_async_callback(catalogue.close)
        core = Core(
            home=home,
            settings=settings,
            bus=bus,
            bridge=bridge,
            capture=capture,
            send_hook=send_hook,
            sender=sender,
            catalogue=catalogue,
            log=log,
            recorder=recorder,
            forwarding=forwarding,
            warning=warning,
        )
        stack.push_async_callback(_close_runtime, core)
        yield core


async def _close_runtime(core: Core) -> None:
    # Asking for `core.runtime` would make one.
    if "runtime" in vars(core):
        await core.runtime.close()
