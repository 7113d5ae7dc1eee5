"""`mellow eval`: reruns many runs with a change, or compares two recorded sets."""

import shutil
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import UsageError
from mellow.cli import fork
from mellow.cli.ask import find_agent
from mellow.cli.output import (
    JsonFlag,
    print_json,
    print_lines,
    print_lines_stderr,
    print_stderr,
    show_status,
    write,
)
from mellow.cli.records import filter_text
from mellow.cli.run import IgnoreOption
from mellow.cli.running import recording, run
from mellow.cli.sending import confirm, terminal_asker, timeout_seconds

if TYPE_CHECKING:
    from mellow.analysis.evals import Comparison
    from mellow.replay.evals import Eval, EvalOptions

RequireOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Judge by these [[requirements]] too.")
]
JobsOption = Annotated[
    int | None,
    typer.Option("--jobs", "-j", metavar="N", min=1, max=256, help="Reruns at once. By default 4."),
]
RerunTimeoutOption = Annotated[
    str | None, typer.Option(metavar="TIME", help="Stop a rerun after this long, as failed.")
]
FreshFlag = Annotated[
    bool, typer.Option("--fresh", help="Start over, though the same job was stopped midway.")
]

_PROGRESS_SECONDS = 0.25
_STANDARD_OUTPUT = Path("-")


def eval_(
    words: Annotated[
        list[str], typer.Argument(metavar="FILTER", help="The runs, such as tag:v1, or one's ID.")
    ],
    against: Annotated[
        str | None, typer.Option(metavar="FILTER", help="Run nothing; compare with these runs.")
    ] = None,
    require: RequireOption = None,
    instructions: fork.InstructionsOption = None,
    add_instructions: fork.AddInstructionsOption = None,
    model: fork.ModelOption = None,
    parameters: fork.ParametersOption = None,
    message: fork.MessageOption = None,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Take this out of the prompts and results."),
    ] = None,
    without_tool: Annotated[
        list[str] | None, typer.Option(metavar="TOOL", help="Do not offer this tool.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TOOL", help="Rerun from the first call of this tool.")
    ] = None,
    result: fork.ResultOption = None,
    arguments: fork.ArgumentsOption = None,
    agent: fork.AgentOption = None,
    live: fork.LiveOption = None,
    ignore: IgnoreOption = None,
    reset: fork.ResetOption = None,
    repeat: Annotated[
        int, typer.Option(metavar="N", min=1, max=1000, help="Rerun each run N times.")
    ] = 1,
    tags: Annotated[
        list[str] | None,
        typer.Option("--tag", metavar="TAG", help="Tag the reruns. By default eval-1, eval-2…"),
    ] = None,
    jobs: JobsOption = None,
    timeout: RerunTimeoutOption = None,
    fresh: FreshFlag = False,
    yes: fork.YesFlag = False,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write JUnit XML. - is standard output.")
    ] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write Markdown. - is standard output.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Try a change on many runs, and see what it fixes and breaks.

    Without a change, it tries each program's code as it is now. Model calls are live, and other
    requests are answered from the recording. It exits with 1 if a case is broken or blocked.
    """
    from mellow.analysis.evals import read_requirements
    from mellow.replay.evals import EvalOptions
    from mellow.replay.rerun import Edit, RemovePassages, RemoveTool

    changes = fork.read_changes(
        {
            "result": result,
            "arguments": arguments,
            "message": message,
            "instructions": instructions,
            "model": model,
            "parameters": parameters,
        }
    )
    edits: list[Edit] = [RemoveTool(name) for name in without_tool or ()]
    if without:
        if not all(map(str.strip, without)):
            raise UsageError("--without needs a text to take out.")
        edits.append(RemovePassages([text.strip() for text in without], also_within=True))
    options = EvalOptions(
        runs=filter_text(words),
        changes=changes,
        added_instructions=add_instructions,
        edits=edits,
        at=at,
        live=live,
        requirements=read_requirements(require) if require else None,
        repeat=repeat,
        tags=tags or (),
        jobs=jobs,
        seconds=None if timeout is None else timeout_seconds(timeout),
        is_fresh=fresh,
    )
    if against is not None and (options.has_change or at or agent or live or tags or repeat > 1):
        raise UsageError("--against compares runs that are recorded, so it takes no change.")
    output = _Output(options.runs, as_json, junit, markdown)
    output.check()
    # What a tool or a check prints is no part of the result.
    with redirect_stdout(sys.stderr):
        if against is None:
            comparison = run(_rerun(options, agent, ignore or [], reset, yes, output))
        else:
            comparison = run(_compare(options, against, output))
    if not comparison.has_passed:
        raise typer.Exit(1)


@dataclass(frozen=True, slots=True)
class _Output:
    """Where a result goes."""

    name: str
    as_json: bool
    junit: Path | None
    markdown: Path | None

    def check(self) -> None:
        """Refuses a file that could not be written, before any model is paid for."""
        from mellow.base.home import Home
        from mellow.formats.destination import checked_destination
        from mellow.views.eval_reports import JUNIT_START, MARKDOWN_START

        if self.as_json + [self.junit, self.markdown].count(_STANDARD_OUTPUT) > 1:
            raise UsageError("Only one format can go to standard output.")
        if self.junit and self.junit == self.markdown:
            raise UsageError("--junit and --markdown name the same file.")
        for path, start in ((self.junit, JUNIT_START), (self.markdown, MARKDOWN_START)):
            if path is None or path == _STANDARD_OUTPUT:
                continue
            target = checked_destination(path, Home.find(), replace=True)
            with suppress(FileNotFoundError), target.open(errors="replace") as file:
                if file.read(len(start)) not in ("", start):
                    raise UsageError(f"{path} exists, and is not an eval's result. Name another.")

    def give(self, comparison: "Comparison", tag: str | None = None) -> None:
        from mellow.formats.destination import writing_whole
        from mellow.views import eval_reports
        from mellow.views.evals import result_lines

        if self.as_json:
            print_json(comparison.as_json() | {"tag": tag})
        elif _STANDARD_OUTPUT not in (self.junit, self.markdown):
            print_lines(result_lines(comparison, shutil.get_terminal_size((120, 24)).columns))
        files = {}
        if self.junit:
            files[self.junit] = eval_reports.junit(comparison, self.name)
        if self.markdown:
            files[self.markdown] = eval_reports.markdown(comparison)
        for path, text in files.items():
            if path == _STANDARD_OUTPUT:
                write(text.encode())
                continue
            with writing_whole(path.resolve(), replace=True) as file:
                file.write(text)


async def _compare(options: "EvalOptions", against: str, output: _Output) -> "Comparison":
    from mellow.analysis.evals import compare_recorded

    async with recording() as core:
        comparison = await compare_recorded(core, options.runs, against, options.requirements)
    output.give(comparison)
    return comparison


async def _rerun(
    options: "EvalOptions",
    agent: str | None,
    ignore: list[str],
    reset: str | None,
    yes: bool,
    output: _Output,
) -> "Comparison":
    import asyncio

    from mellow.replay.evals import Eval
    from mellow.replay.rerun import Rerunner
    from mellow.views.evals import plan_lines, progress_text, reruns_made
    from mellow.views.rerun import unblocking

    async def show_progress(running: "Eval") -> None:
        while sys.stderr.isatty():
            show_status(progress_text(running))
            await asyncio.sleep(_PROGRESS_SECONDS)

    async with recording() as core:
        if agent:
            options = replace(options, agent=find_agent(core, agent))
        with Rerunner(core, terminal_asker(), ignore=ignore, reset=reset) as rerunner:
            planned = await Eval.prepare(core, rerunner, options)
            print_lines_stderr(plan_lines(planned))
            if planned.resumed:
                print_stderr("To start over, add --fresh.")
            if planned.waiting and not yes:
                confirm("Start?", "Pass --yes to start without being asked.")
            progress = asyncio.create_task(show_progress(planned))
            try:
                await planned.run()
            finally:
                progress.cancel()
                show_status("")
                print_stderr("")
                comparison = planned.comparison()
                output.give(comparison, planned.job.tag)
                if not planned.is_done:
                    print_stderr(
                        f"Stopped after {reruns_made(planned)}. The same command goes on from here."
                    )
    for advice in dict.fromkeys(filter(None, map(unblocking, planned.blocked[:3]))):
        print_stderr(advice)
    return comparison
