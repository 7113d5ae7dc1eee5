"""`mellow bisect`: finds by experiment where and why a failed run was lost."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.text import shell_word
from mellow.cli import evals, fork
from mellow.cli.output import (
    JsonFlag,
    LiveBlock,
    print_json,
    print_lines,
    print_lines_stderr,
    print_stderr,
)
from mellow.cli.run import IgnoreOption
from mellow.cli.running import recording, run
from mellow.cli.sending import confirm, terminal_asker, timeout_seconds

if TYPE_CHECKING:
    from mellow.analysis.traces import Trace
    from mellow.replay.bisect import Bisection, BisectOptions

_PROGRESS_SECONDS = 0.2


def bisect(
    reference: Annotated[
        str,
        typer.Argument(
            metavar="ID", help="A trace's id, the start of it, any of its records, or `last`."
        ),
    ],
    require: evals.RequireOption = None,
    budget: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10_000, help="At most N reruns. By default 150."),
    ] = None,
    live: fork.LiveOption = None,
    ignore: IgnoreOption = None,
    reset: fork.ResetOption = None,
    timeout: evals.RerunTimeoutOption = None,
    fresh: evals.FreshFlag = False,
    yes: fork.YesFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Rerun a failed run to find the step at which it was lost.

    If it fails from every step, find the smallest part of its instructions, tools or results that
    makes it fail. It exits with 1 if it ends before it has shown anything.
    """
    from mellow.analysis.evals import read_requirements
    from mellow.replay.bisect import BUDGET, BisectOptions

    options = BisectOptions(
        requirements=read_requirements(require) if require else None,
        budget=budget or BUDGET,
        live=live,
        seconds=None if timeout is None else timeout_seconds(timeout),
        is_fresh=fresh,
    )
    # What a tool or a check prints is no part of the result.
    with redirect_stdout(sys.stderr):
        ending = run(_bisect(reference, options, ignore or [], reset, yes=yes, as_json=as_json))
    if ending in ("open", "blocked"):
        raise typer.Exit(1)


async def _bisect(
    reference: str,
    options: "BisectOptions",
    ignore: list[str],
    reset: str | None,
    *,
    yes: bool,
    as_json: bool,
) -> str:
    import asyncio

    from mellow.analysis.traces import find_trace, load_trace
    from mellow.replay.bisect import Bisection
    from mellow.replay.rerun import Rerunner
    from mellow.views.bisect import plan_lines

    async with recording() as core:
        trace = await load_trace(core.log, await find_trace(core.log, reference))
        with Rerunner(core, terminal_asker(), ignore=ignore, reset=reset) as rerunner:
            bisection = await Bisection.prepare(core, rerunner, trace.summary.trace_id, options)
            print_lines_stderr(plan_lines(bisection))
            if not yes:
                confirm("Start?", "Pass --yes to start without being asked.")
            print_stderr("")
            block = LiveBlock()
            progress = asyncio.create_task(_show_progress(bisection, trace, block))
            try:
                await bisection.run()
            finally:
                progress.cancel()
                block.show([])
                _print_result(bisection, trace, as_json)
    return bisection.ending


async def _show_progress(bisection: "Bisection", trace: "Trace", block: LiveBlock) -> None:
    import asyncio

    from mellow.views.bisect import progress_text, waterfall_lines
    from mellow.views.lines import cut

    while sys.stderr.isatty():
        width, height = shutil.get_terminal_size()
        status = cut([(progress_text(bisection), "accent")], width - 1)
        block.show([*waterfall_lines(bisection, trace, width - 1, height - 3), status])
        await asyncio.sleep(_PROGRESS_SECONDS)


def _print_result(bisection: "Bisection", trace: "Trace", as_json: bool) -> None:
    from mellow.views.bisect import result_lines, waterfall_lines

    if as_json:
        print_json(bisection.as_json())
    else:
        width = shutil.get_terminal_size((120, 24)).columns
        if not bisection.search:
            print_lines([*waterfall_lines(bisection, trace, width, 30), []])
        print_lines(result_lines(bisection))
    for advice in _next_steps(bisection):
        print_stderr(advice)


def _next_steps(bisection: "Bisection") -> Iterator[str]:
    from mellow.views.rerun import unblocking

    if bisection.step:
        step = bisection.step.seq
        yield f"Read it: mellow show {step}"
        yield f"Try a change there: mellow fork {step} --add-instructions TEXT"
    elif bisection.fixes:
        options = []
        for part in bisection.fixes[0][0]:
            options += ["--without-tool" if part.kind == "tool" else "--without"]
            options += [shell_word(part.text)]
        yield f"Try it on your other runs: mellow eval FILTER {' '.join(options)}"
    elif bisection.blocked and (advice := unblocking(bisection.blocked[-1])):
        yield advice
    if bisection.is_cut_short and bisection.ending != "blocked":
        if len(bisection.trials) >= bisection.options.budget:
            yield f"To go on from here, add --budget {2 * len(bisection.trials)}."
        else:
            yield "The same command goes on from here."
