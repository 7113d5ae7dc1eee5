"""Names the commands, and turns failures into a message and an exit status."""

import gc
import os
import sys
from copy import copy
from functools import partial
from typing import Annotated

import typer
from typer.main import get_command_name

from mellow import __version__
from mellow.base.errors import MellowError
from mellow.cli import (
    agent,
    ask,
    breakpoints,
    dashboard,
    diff,
    doctor,
    evidence,
    fork,
    forward,
    keys,
    mcp_proxy,
    memory,
    records,
    replay,
    report,
    run,
    score,
    send,
    server,
    trace,
    why,
)
from mellow.cli.failures import mask_background_crashes, tell_crash, tell_failure
from mellow.cli.help import Command

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_TAKES_A_FILTER = {"ignore_unknown_options": True}  # A filter may start with a minus.
_TAKES_A_COMMAND = {"allow_interspersed_args": False}

app = typer.Typer(
    help="A terminal debugger for LLM agents. Start with `mellow tui --demo`.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_command = partial(app.command, cls=Command)
_command()(dashboard.tui)
_command(context_settings=_TAKES_A_COMMAND)(run.run)
_command()(ask.ask)
_command(context_settings=_TAKES_A_FILTER)(records.log)
_command()(records.show)
_command()(trace.trace)
_command()(why.why)
_command()(replay.replay)
_command()(send.send)
_command()(diff.diff)
_command()(fork.fork)
_command(context_settings=_TAKES_A_FILTER)(score.score)
_command("break", context_settings=_TAKES_A_FILTER)(breakpoints.break_)
_command()(report.report)
_command(cls=evidence.ExportCommand, context_settings=_TAKES_A_FILTER)(evidence.export)
_command("import")(evidence.import_)
_command()(evidence.verify)
_command()(evidence.prune)
_command()(evidence.clear)
_command(context_settings=_TAKES_A_COMMAND)(mcp_proxy.mcp_proxy)
_command()(forward.forward)
_command()(server.serve)
_command()(server.stop)
_command()(server.status)
_command()(server.env)
_command()(doctor.doctor)
app.add_typer(agent.app, name="agent")
app.add_typer(memory.app, name="memory")
app.add_typer(keys.app, name="keys")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mellow {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


def _narrowed_to(word: str) -> typer.Typer:
    """Typer would build every command in order to run one."""
    named = [
        one
        for one in app.registered_commands
        if word == (one.name or (one.callback and get_command_name(one.callback.__name__)))
    ]
    if not named:
        return app
    narrow = copy(app)
    narrow.registered_commands = named
    narrow.registered_groups = []
    return narrow


def main() -> None:
    # Relaying makes many objects and few cycles, so frequent collections are waste.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    mask_background_crashes()
    try:
        _narrowed_to("".join(sys.argv[1:2]))(prog_name="mellow")
    except MellowError as error:
        tell_failure(f"mellow: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        subject = os.fsdecode(error.filename or "error")
        tell_failure(f"mellow: {subject}: {error.strerror or error}.")
        sys.exit(1)
    except Exception as error:  # Typer would replace any sys.excepthook.
        tell_crash(error)
        sys.exit(1)
    finally:
        gc.freeze()  # Or Python would search everything for cycles on its way out.
