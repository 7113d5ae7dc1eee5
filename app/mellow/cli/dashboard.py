"""`mellow tui`: opens the dashboard."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from mellow.base.errors import UsageError
from mellow.cli.output import terminal_progress
from mellow.cli.running import run


def tui(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="PATH", help="Anything that `import` takes, opened read-only."),
    ] = None,
    demo: Annotated[
        bool, typer.Option("--demo", help="Play a scripted case. Your own log is left alone.")
    ] = False,
) -> None:
    """Open the dashboard."""
    if file and demo:
        raise UsageError("Give either a file or --demo.")
    if not sys.stdin.isatty() or not sys.stdout.isatty():
        raise UsageError("The dashboard needs a terminal. In scripts, use `mellow log`.")
    gc.disable()  # Importing makes no garbage, and looking for some would take 15 ms.
    from mellow.tui.launch import launch, launch_on_file

    gc.freeze()
    gc.enable()
    if file is None:
        raise typer.Exit(run(launch(demo=demo)))
    raise typer.Exit(run(launch_on_file(file, terminal_progress("Reading"))))
