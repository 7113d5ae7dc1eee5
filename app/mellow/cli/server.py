"""The commands for the server: `serve`, `stop`, `status` and `env`."""

import os
import shlex
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mellow.base.jsontext import Json
from mellow.base.text import plural
from mellow.cli.output import JsonFlag, print_json, print_stderr, print_table, write
from mellow.cli.running import reading_log, run

if TYPE_CHECKING:
    from mellow.capture.events import Batch
    from mellow.core import Core


def serve(
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Instead of server.host.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="Instead of server.port; 0 is any."),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only problems.")] = False,
) -> None:
    """Run the recording gateway without a screen."""
    import asyncio

    from mellow.base.home import Home
    from mellow.capture.events import Notice
    from mellow.ingest.server.service import serving

    async def announce(core: "Core") -> None:
        print_stderr(
            f'Recording at {core.bridge.me.url}. Point SDKs at it with: eval "$(mellow env)"'
        )
        listings = await core.catalogue.listings()
        for listing in listings:
            state = listing.problem or plural(len(listing.models), "model")
            print_stderr(
                core.capture.caught_up_masker().text(
                    f"  {listing.provider.name}: {listing.provider.base_url}, {state}"
                )
            )
        if not listings:
            print_stderr(
                f"  No provider yet. Start a model server, or add one to {core.settings.path}."
            )

    def print_notices(batch: "Batch[Notice]") -> None:
        for notice in batch.events:
            if not quiet or notice.level == "error":
                print_stderr(notice.text)

    async def run_server() -> None:
        with ExitStack() as after_serving:
            async with serving(Home.find(), host, port) as core:
                if core.warning:
                    print_stderr(core.warning)

                def report(_: object, context: dict[str, Any]) -> None:
                    # The default prints a traceback, and the traffic that the error quotes.
                    cause = type(context.get("exception")).__name__
                    core.capture.notice(f"Something failed in the background: {cause}.", "error")

                asyncio.get_running_loop().set_exception_handler(report)
                notices = after_serving.enter_context(core.bus.subscribe(Notice, limit=20))
                # Some problems are only reported as the server stops.
                after_serving.callback(lambda: print_notices(notices.take()))
                if quiet:
                    await core.catalogue.listings()
                else:
                    await announce(core)
                async for batch in notices.batches(pause=1):
                    print_notices(batch)

    run(run_server(), until_signalled=True)


def stop() -> None:
    """Stop your server, once it has written its last records."""
    from mellow.base.home import Home
    from mellow.ingest.server.control import find_server, stop_server

    async def stop_if_running() -> str:
        home = Home.find()
        hello = await find_server(home)
        if hello is None:
            return "The server is not running."
        await stop_server(home, hello.peer.pid)
        return f"Stopped the server at {hello.peer.url}."

    print_stderr(run(stop_if_running()))


def status(as_json: JsonFlag = False) -> None:
    """Say whether your server runs.

    Exits with 1 if it does not.
    """
    from mellow.base.home import Home
    from mellow.base.settings import SettingsFile
    from mellow.base.units import rfc3339
    from mellow.ingest.server.control import find_server
    from mellow.store.write.recovery import Backlog

    async def inspect() -> Json:
        home = Home.find()
        SettingsFile(home.settings_file)  # Raises if the settings are invalid.
        hello = await find_server(home)
        async with reading_log() as log:
            records = await log.count()
        server: Json = dict.fromkeys(("url", "pid", "version", "started_at", "in_flight"))
        if hello:
            server = {
                "url": hello.peer.url,
                "pid": hello.peer.pid,
                "version": hello.peer.version,
                "started_at": rfc3339(hello.peer.started_us),
                "in_flight": len(hello.in_flight),
            }
        return {
            "running": hello is not None,
            **server,
            "records": records,
            **Backlog.of(home.log_file)._asdict(),
            "log": str(home.log_file),
            "settings": str(home.settings_file),
        }

    state = run(inspect())
    if as_json:
        print_json(state)
    else:
        server = "not running; `mellow serve` starts it"
        if state["running"]:
            server = "running at {url}, pid {pid}, {in_flight} in flight".format(**state)
        print_table(
            [
                ["server", server],
                ["log", f"{state['log']}, {plural(state['records'], 'record')}"],
                *(["", line] for line in Backlog(state["waiting"], state["lost"]).lines()),
                ["settings", state["settings"]],
            ]
        )
    if not state["running"]:
        raise typer.Exit(1)


def env(as_json: JsonFlag = False) -> None:
    """Print shell exports that point SDKs at the server.

    To apply them: `eval "$(mellow env)"`
    """
    from mellow.base.home import Home
    from mellow.capture.providers import pointed_at
    from mellow.ingest.server.control import find_server, future_url

    home = Home.find()
    hello = run(find_server(home))
    running_url = hello.peer.url if hello else None
    url = running_url or future_url(home)
    variables = pointed_at(url, os.environ)
    if as_json:
        print_json(variables)
    else:
        exports = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        write(os.fsencode("".join(exports)))
    if not hello:
        print_stderr(
            f"Your server is not running at {url} yet. Start `mellow tui` or `mellow serve`."
        )
