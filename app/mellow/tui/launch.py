"""Opens the dashboard on the user's log, on the demo, or on a file."""

import asyncio
import signal
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory

from mellow.base.home import Home
from mellow.core import open_core
from mellow.store.retention.pruning import Progress
from mellow.tui.app import MellowApp
from mellow.tui.pane import DashboardSource
from mellow.tui.server_link import ServerLink
from mellow.tui.terminal import TerminalDriver, discard_output, guard_output


async def launch(*, demo: bool) -> int:
    """Runs the dashboard on the user's log, or on the demo, and returns the exit status.

    The user can go from their log to the demo and back. Their gateway runs all the while.
    """
    if demo:
        return (await _run_demo()).exit_status
    async with open_core(Home.find(), "dashboard", watches=True) as core:
        link = ServerLink(core)
        app = MellowApp(DashboardSource(core.home, core.log, core), link)
        await _run(app)
        while app.return_value == "demo" and not app.exit_status:
            app = await _run_demo()
            if app.return_value == "quit" and not app.exit_status:
                app = MellowApp(DashboardSource(core.home, core.log, core), link)
                await _run(app)
        # After a hang-up or a crash the server stays, so the user's agents are still recorded.
        if app.return_value in ("quit", "signal"):
            await link.stop_child()
    return app.exit_status


async def launch_on_file(
    path: Path, showing_progress: AbstractContextManager[Progress | None]
) -> int:
    """Runs the dashboard read-only on an export, and returns the exit status."""
    from mellow.formats.importing import load_for_viewing
    from mellow.store.filters import parse_filter
    from mellow.store.opening import open_for_reading

    with TemporaryDirectory(prefix="mellow-view-") as folder:
        home = Home.at(Path(folder))
        with showing_progress as progress:
            verdict = await load_for_viewing(path, home, progress=progress)
        label = f"{path.name} · read-only"
        if not verdict.ok:
            label += " · ✗ does not verify"
        async with open_for_reading(home) as log:
            file_verdict = "\n".join(verdict.lines())
            holds_runs = await log.count(parse_filter("kind:run source:import")) > 0
            source = DashboardSource(
                home, log, None, label, holds_runs=holds_runs, file_verdict=file_verdict
            )
            app = MellowApp(source)
            await _run(app)
    return app.exit_status


async def _run_demo() -> MellowApp:
    from mellow.tui.demo.setup import demo_home

    async with demo_home() as home, open_core(home, "dashboard", watches=True) as core:
        link = ServerLink(core)
        app = MellowApp(DashboardSource(home, core.log, core, "scripted demo", is_demo=True), link)
        try:
            await _run(app)
        finally:
            await link.stop_child()
    return app


async def _run(app: MellowApp) -> None:
    def hang_up() -> None:
        discard_output()
        app.hang_up()

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGHUP, hang_up)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, app.exit, "signal")
    guard_output()
    app.driver_class = TerminalDriver
    await app.run_async()
