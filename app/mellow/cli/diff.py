"""`mellow diff`: compares two records or two traces."""

import shutil
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import UsageError
from mellow.cli.output import JsonFlag, print_json, print_lines
from mellow.cli.running import reading_log, run

if TYPE_CHECKING:
    from mellow.base.records import Entry
    from mellow.store.read.reader import LogReader


def diff(
    first: Annotated[str, typer.Argument(metavar="A", help="A record or a trace.")],
    second: Annotated[
        str | None, typer.Argument(metavar="B", help="The one to set against A.")
    ] = None,
    unfolded: Annotated[bool, typer.Option("--all", help="Also show what is folded.")] = False,
    as_traces: Annotated[
        bool, typer.Option("--traces", help="Compare the traces that the records are in.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Compare two records, or two traces step by step.

    Without B, compare a replay or a fork with its original, or a model call with the turn before.
    """

    async def show() -> None:
        async with reading_log() as log:
            references = [first] if second is None else [first, second]
            if as_traces or await _refer_to_traces(log, references):
                await _diff_traces(log, references, unfolded, as_json)
            else:
                await _diff_records(log, references, unfolded, as_json)

    run(show())


async def _refer_to_traces(log: "LogReader", references: list[str]) -> bool:
    """Whether to compare traces: one is a trace's id, all are runs, or `last` is a fork."""
    from mellow.analysis.diff import forked_from
    from mellow.analysis.traces import NoSuchTrace, find_trace, is_last

    if len(references) == 1 and is_last(references[0]):
        trace_id = (await log.find("last")).trace_id
        if trace_id and await forked_from(log, trace_id):
            return True
    kinds = set()
    for reference in references:
        try:
            kinds.add((await log.find(reference)).kind)
        except UsageError as error:
            try:
                return bool(await find_trace(log, reference))
            except NoSuchTrace:
                raise error from None
    return kinds == {"run"}


async def _diff_traces(
    log: "LogReader", references: list[str], unfolded: bool, as_json: bool
) -> None:
    from mellow.analysis.diff import compare_traces, forked_from
    from mellow.analysis.traces import find_trace
    from mellow.views.trace_diff import trace_diff_lines

    traces = [await find_trace(log, reference) for reference in references]
    if len(traces) > 1:
        before: str | None = traces[0]
    else:
        before = await forked_from(log, traces[0])
    if not before:
        raise UsageError(
            f"{traces[0][:8]} is no fork of a trace in the log. Name two traces: mellow diff A B."
        )
    comparison = await compare_traces(log, before, traces[-1])
    if as_json:
        print_json(comparison.as_json())
    else:
        width = shutil.get_terminal_size().columns
        print_lines(trace_diff_lines(comparison, width, unfolded=unfolded))


async def _diff_records(
    log: "LogReader", references: list[str], unfolded: bool, as_json: bool
) -> None:
    from mellow.analysis.diff import compare, compare_turns
    from mellow.views.diff import diff_headline, diff_lines, turn_lines
    from mellow.views.lines import BLANK

    *others, after = [await log.entry(await log.find(reference)) for reference in references]
    before = others[0] if others else await _counterpart(log, after)
    if not others and not after.record.replay_of:
        change = compare_turns(before, after)
        if as_json:
            print_json(change.as_json())
        else:
            print_lines(turn_lines(change))
        return
    comparison = compare(before, after)
    if as_json:
        print_json(comparison.as_json())
        return
    names = f"{before.record.reference} → {after.record.reference}   "
    print_lines([[(names, "strong"), *diff_headline(comparison)], BLANK])
    print_lines(diff_lines(comparison, unfolded=unfolded))


async def _counterpart(log: "LogReader", entry: "Entry") -> "Entry":
    """What one record is compared with: a replay's original, or the turn before."""
    from mellow.analysis.diff import previous_turn

    record = entry.record
    if record.replay_of:
        try:
            return await log.entry(await log.find(record.replay_of))
        except UsageError:
            reason = "is a replay of a record that is no longer in the log"
    elif record.kind != "model":
        reason = "is neither a replay nor a model call"
    elif record.withheld:
        reason = "had its content withheld, so the turn before cannot be found"
    else:
        earlier = await previous_turn(log, entry)
        if earlier:
            return earlier
        reason = "continues no earlier call in the log"
    raise UsageError(f"{record.reference} {reason}. Name two records: mellow diff A B.")
