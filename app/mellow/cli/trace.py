"""`mellow trace`: shows one trace as a tree, or lists the recent ones."""

import shutil
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.cli.output import JsonFlag, print_json, print_lines, print_stderr
from mellow.cli.running import reading_log, run

if TYPE_CHECKING:
    from mellow.store.read.reader import LogReader

_WIDTH_OF_A_PIPE = 160


def trace(
    reference: Annotated[
        str | None,
        typer.Argument(
            metavar="ID", help="A trace's id, the start of it, any of its records, or `last`."
        ),
    ] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=2**31, help="How many traces to list.")
    ] = 20,
    as_json: JsonFlag = False,
) -> None:
    """Show a trace as a tree, or list the recent traces."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_OF_A_PIPE

    async def show() -> None:
        async with reading_log() as log:
            if reference is None:
                await _list_traces(log, limit, width, as_json)
            else:
                await _show_trace(log, reference, width, as_json)

    run(show())


async def _list_traces(log: "LogReader", limit: int, width: int, as_json: bool) -> None:
    from mellow.analysis.traces import recent_traces
    from mellow.store.read.traces import long_running
    from mellow.views.waterfall import summary_line

    summaries = await recent_traces(log, limit=limit, in_flight=await long_running(log))
    if as_json:
        print_json(*(summary.as_json() for summary in summaries))
    elif summaries:
        print_lines(summary_line(summary, width) for summary in summaries)
    else:
        print_stderr("There are no traces yet. Record one with `mellow run -- python agent.py`.")


async def _show_trace(log: "LogReader", reference: str, width: int, as_json: bool) -> None:
    from mellow.analysis.traces import find_trace, is_last, load_trace, loose_last_record
    from mellow.store.read.traces import long_running

    running = await long_running(log)
    found = await load_trace(log, await find_trace(log, reference, running), running)
    if is_last(reference):
        loose = await loose_last_record(log, running)
        if loose:
            print_stderr(
                f"The last record, {loose.reference}, is in no trace. This is the last trace."
            )
    if as_json:
        print_json(found.as_json())
        return
    from mellow.views.waterfall import step_lines, trace_heading

    steps = (line for step in found.steps for line in step_lines(found, step, width))
    print_lines([*trace_heading(found, width), (), *steps])
