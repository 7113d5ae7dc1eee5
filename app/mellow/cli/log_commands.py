"""The commands on the log as a whole: `verify`, `export`, `import`, `prune` and `clear`."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from mellow.base.errors import MellowError, UsageError
from mellow.base.text import Line, plural
from mellow.cli.help import Command
from mellow.cli.output import (
    ForceFlag,
    JsonFlag,
    print_json,
    print_lines,
    print_stderr,
    terminal_progress,
)
from mellow.cli.records import FilterWords, read_filter
from mellow.cli.running import reading_log, recording, run
from mellow.formats.export_formats import EXPORT_FORMATS

if TYPE_CHECKING:
    from mellow.core import Core
    from mellow.formats.verify import Verdict
    from mellow.store.retention.pruning import Progress

    FormatName = str
else:
    FormatName = Literal[tuple(EXPORT_FORMATS)]  # Typer takes an option's choices from its type.

_MEMORY_IS_KEPT = "Agent memory is separate, and is not cleared. Neither are exports."


class ExportCommand(Command):
    """Accepts -o for --output by rewriting it.

    Declared as a short option, -o would also be found inside the filter `-source:run`.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, ["--output" if word == "-o" else word for word in args])


def verify(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="An export. Without it, the log.")
    ] = None,
    against: Annotated[
        Path | None,
        typer.Option(metavar="EXPORT", help="An earlier export, to catch a rebuilt chain."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check that the log, or an export, is as it was recorded.

    Exits with 1 if it is not.
    """
    from mellow.formats.verify import verify_export, verify_log

    async def check() -> "Verdict":
        with terminal_progress("Verifying") as progress:
            if file:
                return await verify_export(file, against=against, progress=progress)
            async with reading_log() as log:
                return await verify_log(log, against=against, progress=progress)

    verdict = run(check())
    if as_json:
        print_json(verdict.as_json())
    else:
        first, *rest = verdict.lines()
        details: list[Line] = [[(line, "plain")] for line in rest]
        print_lines([[(first, "good" if verdict.ok else "bad")], *details])
    if not verdict.ok:
        raise typer.Exit(1)


def export(
    output: Annotated[Path, typer.Option(metavar="FILE", help="The file to write. -o for short.")],
    words: FilterWords = None,
    format: Annotated[
        FormatName | None,
        typer.Option(
            metavar="|".join(EXPORT_FORMATS),
            case_sensitive=False,
            help="By default FILE's extension, or else jsonl.",
        ),
    ] = None,
    no_content: Annotated[
        bool, typer.Option("--no-content", help="Write only metadata. It still verifies.")
    ] = False,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Write records to a file.

    JSONL carries the chain, so that others can verify it.
    """
    from mellow.formats.export import Selection
    from mellow.formats.export import export as write

    read_filter(words)  # Refuses a bad filter before any work starts.
    if str(output) == "-":
        raise UsageError("An export is written whole or not at all, so -o must name a file.")
    by_suffix = {f".{name}": name for name in EXPORT_FORMATS}
    chosen = format or by_suffix.get(output.suffix.lower(), "jsonl")
    selection = Selection(" ".join(words or ()))
    count = _with_core(
        "Exporting",
        lambda core, progress: write(
            core,
            selection,
            output,
            format=chosen,
            content=not no_content,
            progress=progress,
            replace=force,
        ),
    )
    contents = "no content" if no_content else "content. Review it before you share it"
    _print_result(
        count, as_json, f"Exported {plural(count, 'record')} to {output}, with {contents}."
    )


def import_(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="PATH",
            help="An export, HAR, OTLP JSON, transcripts, or Claude Code's or Codex's logs.",
        ),
    ],
    as_json: JsonFlag = False,
) -> None:
    """Add what a file or a folder holds to the log."""
    from mellow.formats.importing import import_file

    count = _with_core(
        "Importing",
        lambda core, progress: import_file(core, file, progress=progress, warn=print_stderr),
    )
    if count:
        _print_result(count, as_json, f"Imported {plural(count, 'record')}.")
    else:
        _print_result(count, as_json, "Imported nothing: the log already holds these records.")


def prune(as_json: JsonFlag = False) -> None:
    """Delete the records past the retention or the size budget."""
    count = _with_core("Pruning", lambda core, progress: core.prune(progress=progress))
    done = f"Pruned {plural(count, 'record')}."
    if count:
        _print_result(count, as_json, done)
    else:
        _print_result(count, as_json, "No record is past the retention or the size budget.")


def clear(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete every record in the log, for good."""
    if not yes:
        question = f"This deletes every record in the log, for good. {_MEMORY_IS_KEPT}"
        if not sys.stdin.isatty():
            raise UsageError(f"{question} There is no terminal to ask on: add --yes to go ahead.")
        print_stderr(question)
        if not typer.confirm("Clear the log?", err=True):
            raise MellowError("Nothing was deleted.")
    count = _with_core("Clearing", lambda core, progress: core.clear(progress=progress))
    _print_result(count, as_json, f"Cleared {plural(count, 'record')}. {_MEMORY_IS_KEPT}")


def _with_core(label: str, work: Callable[["Core", "Progress | None"], Awaitable[int]]) -> int:
    """Runs work on the log with a progress line, and returns its count of records."""

    async def command() -> int:
        async with recording() as core:
            with terminal_progress(label) as progress:
                count = await work(core, progress)
            warning = core.recorder.retention.warning
            if warning:
                print_stderr(warning)
            return count

    return run(command())


def _print_result(count: int, as_json: bool, message: str) -> None:
    if as_json:
        print_json({"records": count})
    else:
        print_stderr(message)
