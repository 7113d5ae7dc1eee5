"""`mellow doctor`: runs the checks of the setup, and prints them as they finish."""

import shutil
import sys
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import UsageError
from mellow.cli.output import JsonFlag, print_json, print_lines
from mellow.cli.running import run

if TYPE_CHECKING:
    from mellow.doctor.runner import CheckRunner

_MAX_WIDTH = 110


def doctor(
    probe: Annotated[
        bool, typer.Option("--probe", help="Try a model: a small request, streaming, then tools.")
    ] = False,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="PROVIDER/MODEL", help="Probe this one, and not a local or an agent's model."
        ),
    ] = None,
    start_tools: Annotated[
        bool,
        typer.Option("--start-tools", help="Start MCP servers and import your Python code too."),
    ] = False,
    redact: Annotated[
        bool, typer.Option("--redact", help="Leave out user names, paths and private hosts.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Check the setup, stage by stage.

    Exits with 1 if a stage fails.
    """
    from mellow.base.home import Home
    from mellow.doctor.context import CheckOptions
    from mellow.doctor.render import count_line
    from mellow.doctor.runner import CheckRunner
    from mellow.runtime.fields import is_model_name

    if model is not None:
        model = model.strip()
        if not is_model_name(model):
            raise UsageError("--model must be provider/model, such as ollama/llama3.2.")
    options = CheckOptions(probe=probe or bool(model), model=model, start_tools=start_tools)
    runner = CheckRunner(Home.find(), options)
    printer = _Printer(runner, redact)
    with redirect_stdout(sys.stderr):  # The user's modules may print as they are imported.
        if as_json:
            run(runner.run())
        else:
            run(runner.run(printer.print_new_lines))
    if as_json:
        print_json(runner.as_json(redact=redact))
    else:
        print_lines([(), count_line(runner.sections())])
    raise typer.Exit(runner.has_failed)


class _Printer:
    """Prints each check as soon as all those before it are known."""

    def __init__(self, runner: "CheckRunner", redact: bool) -> None:
        self._runner = runner
        self._redact = redact
        self._width = 80
        if sys.stdout.isatty():
            self._width = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
        self._printed = 0

    def print_new_lines(self) -> None:
        from mellow.doctor.render import document

        ready = []
        for section in self._runner.sections(redact=self._redact):
            if section.checks:
                ready.append(section)
            if not section.is_done:
                break
        lines = document(ready, self._width)
        with suppress(typer.Exit):  # The reader has gone, and the exit status still counts.
            print_lines(lines[self._printed :])
        self._printed = len(lines)
