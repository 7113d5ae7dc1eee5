"""The entry point: registers the commands, and turns errors into exit statuses."""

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
    bisect,
    breakpoints,
    dashboard,
    diff,
    doctor,
    evals,
    fork,
    forward,
    keys,
    log_commands,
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
from mellow.cli.failures import mask_background_crashes, print_crash, print_failure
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
_command("eval", context_settings=_TAKES_A_FILTER)(evals.eval_)
_command()(bisect.bisect)
_command(context_settings=_TAKES_A_FILTER)(score.score)
_command("break", context_settings=_TAKES_A_FILTER)(breakpoints.break_)
_command()(report.report)
_command(cls=log_commands.ExportCommand, context_settings=_TAKES_A_FILTER)(log_commands.export)
_command("import")(log_commands.import_)
_command()(log_commands.verify)
_command()(log_commands.prune)
_command()(log_commands.clear)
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


def _app_for(word: str) -> typer.Typer:
    """An app with only the command of this name, or the whole app if there is none.

    This saves start-up time: Typer would build every command in order to run one.
    """
    for command in app.registered_commands:
        name = command.name
        if name is None and command.callback:
            name = get_command_name(command.callback.__name__)
        if name == word:
            single = copy(app)
            single.registered_commands = [command]
            single.registered_groups = []
            return single
    return app


def main() -> None:
    # Relaying makes many objects and few cycles, so frequent collections are waste.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    mask_background_crashes()
    try:
        first_word = sys.argv[1] if len(sys.argv) > 1 else ""
        _app_for(first_word)(prog_name="mellow")
    except MellowError as error:
        print_failure(f"mellow: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        filename = os.fsdecode(error.filename or "error")
        print_failure(f"mellow: {filename}: {error.strerror or error}.")
        sys.exit(1)
    except Exception as error:  # Typer would replace any sys.excepthook.
        print_crash(error)
        sys.exit(1)
    finally:
        gc.freeze()  # Otherwise Python would search everything for cycles as it exits.
