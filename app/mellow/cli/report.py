"""`mellow report`: writes a bug report for a trace."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mellow.base.errors import UsageError
from mellow.base.text import plural
from mellow.cli.output import ForceFlag, JsonFlag, print_json, print_stderr, write
from mellow.cli.running import run

if TYPE_CHECKING:
    from mellow.views.report.writer import WrittenReport


def _text_option(help: str) -> Any:
    return typer.Option(metavar="TEXT", help=help)


def report(
    reference: Annotated[
        str,
        typer.Argument(
            metavar="ID", help="A trace's id, the start of it, any of its records, or `last`."
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="By default mellow-report-ID.md."),
    ] = None,
    expected: Annotated[str | None, _text_option("What should have happened.")] = None,
    observed: Annotated[
        str | None, _text_option("What you saw, besides the trace's result.")
    ] = None,
    prompt: Annotated[str | None, _text_option("The smallest prompt that still shows it.")] = None,
    screen: Annotated[str | None, _text_option("What your program showed in the end.")] = None,
    inspected: Annotated[str | None, _text_option("What you only read in source.")] = None,
    no_content: Annotated[
        bool, typer.Option("--no-content", help="Leave out prompts, answers and bodies.")
    ] = False,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Write one file from which others can reproduce a trace."""
    from mellow.analysis.traces import find_trace
    from mellow.base.home import Home
    from mellow.core import open_core
    from mellow.views.report.story import ReporterNotes
    from mellow.views.report.writer import default_name, write_report

    if str(output) == "-":
        raise UsageError("A report is written whole or not at all, so -o must name a file.")
    notes = ReporterNotes(
        expected=expected, observed=observed, prompt=prompt, screen=screen, inspected=inspected
    )

    async def command() -> "WrittenReport":
        async with open_core(Home.find()) as core:
            trace_id = await find_trace(core.log, reference)
            path = output or Path(default_name(trace_id))
            return await write_report(
                core, trace_id, path, notes, content=not no_content, replace=force
            )

    written = run(command())
    if as_json:
        print_json(written._asdict() | {"path": str(written.path)})
    else:
        write(bytes(written.path) + b"\n")
    contents = "content, so read it before you share it" if written.has_content else "no content"
    counts = f"{plural(written.records, 'record')} and {plural(written.findings, 'finding')}"
    print_stderr(f"Wrote {counts}, with {contents}.")
    if written.blanks:
        places = plural(written.blanks, "place")
        print_stderr(f'It says "Left to fill in" in {places}. You can edit its text.')
