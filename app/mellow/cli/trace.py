"""`mellow trace`: shows one trace as a tree, or lists traces."""

import shutil
import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from mellow.base.errors import UsageError
from mellow.base.text import Line
from mellow.cli.output import JsonFlag, print_json, print_lines, print_stderr
from mellow.cli.running import reading_log, run

if TYPE_CHECKING:
    from mellow.store.read.reader import LogReader

_WIDTH_OF_A_PIPE = 160


def trace(
    reference: Annotated[
        str | None,
        typer.Argument(
            metavar="ID|FILTER",
            help="A trace's id, the start of it, any of its records, or `last`. "
            "A filter, such as tag:v1, lists the traces that it matches.",
        ),
    ] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=2**31, help="How many traces to list.")
    ] = 20,
    mark: Annotated[
        Literal["passed", "failed", "none"] | None,
        typer.Option(
            metavar="VERDICT",
            help="Give the run your own verdict: passed, failed or none.",
            case_sensitive=False,
        ),
    ] = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="With --mark: your reason.")] = "",
    tags: Annotated[
        list[str] | None, typer.Option("--tag", metavar="TAG", help="Add a tag. It repeats.")
    ] = None,
    untags: Annotated[
        list[str] | None, typer.Option("--untag", metavar="TAG", help="Take a tag off.")
    ] = None,
    case: Annotated[str | None, typer.Option(metavar="NAME", help="Name the run's case.")] = None,
    context: Annotated[
        bool, typer.Option("--context", help="Show how the context grew, and what filled it.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show a trace as a tree, list traces, or label them."""
    if note and not mark:
        raise UsageError("--note goes with a verdict. Add --mark passed or --mark failed.")
    if mark or tags or untags or case is not None:
        if context:
            raise UsageError("--context does not go with an option that labels the run.")
        if reference is None:
            raise UsageError("Name the run to label, such as: mellow trace last --mark failed")
        from mellow.cli.labelling import LabelOptions, label_runs

        run(
            label_runs(reference, LabelOptions(mark, note, tags or [], untags or [], case), as_json)
        )
        return
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_OF_A_PIPE

    async def show() -> None:
        from mellow.analysis.traces import is_filter

        async with reading_log() as log:
            if context:
                from mellow.cli.context import print_trace_context

                if reference and is_filter(reference):
                    raise UsageError("--context is of one trace. Give its id, or `last`.")
                await print_trace_context(log, reference or "last", as_json)
            elif reference is None or is_filter(reference):
                await _list_traces(log, reference, limit, width, as_json)
            else:
                await _show_trace(log, reference, width, as_json)

    run(show())


async def _list_traces(
    log: "LogReader", filter_text: str | None, limit: int, width: int, as_json: bool
) -> None:
    from mellow.analysis.traces import recent_traces, summarise_traces, with_whole_case
    from mellow.store.filters import parse_filter
    from mellow.store.read.traces import NEWEST_FIRST, list_traces, long_running, records_at
    from mellow.views.matches import excerpts_of_matches
    from mellow.views.waterfall import summary_line

    running = await long_running(log)
    matching: dict[str, int] = {}
    excerpts: dict[str | None, Line] = {}
    if filter_text:
        condition = parse_filter(filter_text)
        matching = (await list_traces(log, condition, NEWEST_FIRST)).first_matches
        newest = list(matching)[:limit]
        summaries = await summarise_traces(log, newest, running)
        records = await records_at(log, [matching[trace_id] for trace_id in newest])
        found = await excerpts_of_matches(log, records, condition)
        excerpts = {record.trace_id: found.get(record.id, ()) for record in records}
    else:
        summaries = await recent_traces(log, limit=limit, in_flight=running)
    if as_json:
        for summary in summaries:
            labels = await with_whole_case(log, summary.labels)
            print_json(summary._replace(labels=labels).as_json())
    elif summaries:
        print_lines(summary_line(one, width, excerpts.get(one.trace_id, ())) for one in summaries)
    elif filter_text:
        print_stderr("No trace matches.")
    else:
        print_stderr("There are no traces yet. Record one with `mellow run -- python agent.py`.")
    if len(matching) > limit:
        print_stderr(f"These are the last {limit:,} of {len(matching):,}. --limit lists more.")


async def _show_trace(log: "LogReader", reference: str, width: int, as_json: bool) -> None:
    from mellow.analysis.traces import (
        find_trace,
        is_last,
        load_trace,
        loose_last_record,
        with_whole_case,
    )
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
        print_json(found.as_json() | (await with_whole_case(log, found.summary.labels)).as_json())
        return
    from mellow.views.waterfall import step_lines, trace_heading

    steps = (line for step in found.steps for line in step_lines(found, step, width))
    print_lines([*trace_heading(found, width), (), *steps])
