"""`mellow doctor`."""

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

_WIDEST = 110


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

    if model is not None and not is_model_name(model := model.strip()):
        raise UsageError("--model must be provider/model, such as ollama/llama3.2.")
    examination = CheckRunner(Home.find(), CheckOptions(probe or bool(model), model, start_tools))
    printer = _Printer(examination, redact)
    with redirect_stdout(sys.stderr):  # The user's modules may print as they are imported.
        run(examination.run() if as_json else examination.run(printer.catch_up))
    if as_json:
        print_json(examination.as_json(redact=redact))
    else:
        print_lines([(), count_line(examination.sections())])
    raise typer.Exit(examination.has_failed)


class _Printer:
    """Prints each check as soon as all those before it are known."""

    def __init__(self, examination: "CheckRunner", redact: bool) -> None:
        self._examination = examination
        self._redact = redact
        self._width = (
            min(shutil.get_terminal_size().columns, _WIDEST) if sys.stdout.isatty() else 80
        )
        self._printed = 0

    def catch_up(self) -> None:
        from mellow.doctor.render import document

        known = []
        for section in self._examination.sections(redact=self._redact):
            known += [section] * bool(section.checks)
            if not section.is_done:
                break
        lines = document(known, self._width)
        with suppress(typer.Exit):  # The reader has gone, and the exit status still counts.
            print_lines(lines[self._printed :])
        self._printed = len(lines)
