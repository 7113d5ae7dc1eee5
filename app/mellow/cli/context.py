"""`--context`, of `mellow show` and `mellow trace`: what fills a call's context, or a trace's."""

import shutil
import sys

from mellow.analysis.context import call_context, trace_context
from mellow.analysis.traces import NoSuchTrace, find_trace, is_last, load_trace
from mellow.base.errors import MellowError, UsageError
from mellow.base.records import Record
from mellow.base.text import Line, one_line
from mellow.cli.output import print_json, print_lines
from mellow.cli.running import reading_log
from mellow.store.filters import parse_filter
from mellow.store.read.reader import LogReader
from mellow.views.context import call_tree, outline, trace_tree
from mellow.views.detail import WITHHELD_NOTE, Detail

_WIDTH_OF_A_PIPE = 120


async def show_context(reference: str, as_json: bool) -> None:
    """Prints a model call's context. For a trace, or another step of one, it prints the trace's."""
    async with reading_log() as log:
        try:
            record = await _find(log, reference)
        except UsageError as no_record:
            try:
                await print_trace_context(log, reference, as_json)
            except NoSuchTrace:
                raise no_record from None
            return
        if record.kind == "model":
            await _print_call_context(log, record, as_json)
        elif record.trace_id:
            await print_trace_context(log, record.trace_id, as_json)
        else:
            raise UsageError(
                f"Record {record.reference} is not a model call, so it has no context. "
                "`mellow log kind:model` lists the model calls."
            )


async def print_trace_context(log: LogReader, reference: str, as_json: bool) -> None:
    trace = await load_trace(log, await find_trace(log, reference))
    context = await trace_context(log, trace)
    if as_json:
        print_json(context.as_json())
        return
    title: Line = [
        (f"Trace {context.trace_id[:8]}  ", "strong"),
        (one_line(trace.summary.title, _width() - 16), "plain"),
    ]
    print_lines([title, *outline(trace_tree(context, _width()), _width())])


async def _find(log: LogReader, reference: str) -> Record:
    """The record that the user names. Here, `last` is the last model call."""
    last_call = await log.last(parse_filter("kind:model")) if is_last(reference) else None
    return last_call or await log.find(reference)


async def _print_call_context(log: LogReader, record: Record, as_json: bool) -> None:
    detail = await Detail.load(log, record)
    context = call_context(detail.entry, detail.whole_conversation)
    if context is None and record.withheld:
        raise MellowError(WITHHELD_NOTE)
    if context is None:
        raise MellowError(f"Mellow cannot read the request of record {record.reference}.")
    if as_json:
        print_json(context.as_json())
        return
    title: Line = [(f"{record.reference} ", "strong"), (record.model or "", "plain")]
    print_lines([title, *outline(call_tree(context), _width())])


def _width() -> int:
    if sys.stdout.isatty():
        return min(shutil.get_terminal_size().columns, _WIDTH_OF_A_PIPE)
    return _WIDTH_OF_A_PIPE
