"""`mellow why`: prints the findings for a trace."""

import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import UsageError
from mellow.base.text import shell_word
from mellow.cli.output import JsonFlag, print_json, print_lines, print_stderr, terminal_progress
from mellow.cli.running import reading_log, run

if TYPE_CHECKING:
    from mellow.analysis.opinion import Opinion
    from mellow.base.records import Record
    from mellow.store.read.reader import LogReader

_MAX_WIDTH = 100


def why(
    reference: Annotated[
        str | None,
        typer.Argument(
            metavar="ID",
            help="A trace's id, the start of it, or any of its records; by default the last. "
            "With --all, a filter.",
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Contrast it with this good run, or those of a filter."),
    ] = None,
    all_runs: Annotated[
        bool, typer.Option("--all", help="Group the causes of many runs, commonest first.")
    ] = False,
    judge: Annotated[
        str | None, typer.Option(metavar="PROVIDER/MODEL", help="Also ask this model.")
    ] = None,
    transcript: Annotated[
        bool, typer.Option("--transcript", help="Only print what a judge would be sent.")
    ] = False,
    tokens: Annotated[
        int | None,
        typer.Option(metavar="N", min=500, help="Cut that transcript to about N tokens."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Say what may have gone wrong in a trace, likeliest first.

    Exits with 1 if there is a finding, or if nothing has been recorded.
    """
    if transcript and judge is not None:
        raise UsageError("--transcript sends nothing, so it takes no --judge.")
    if transcript and against is not None:
        raise UsageError("--transcript prints one run, so it takes no --against.")
    if all_runs and (transcript or judge is not None or against is not None):
        raise UsageError("--against, --judge and --transcript are for one run, not --all.")
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH)

    async def explain() -> bool:
        async with reading_log() as log:
            if all_runs:
                return await _print_causes(log, reference, width, as_json)
            records = await _records_to_explain(log, "last" if reference is None else reference)
            good = [] if against is None else await _runs_named(log, against)
            opinion = None
            if judge is not None or transcript:
                from mellow.cli.opinion import ask_judge, print_transcript, trace_of

                if transcript:
                    await print_transcript(trace_of(records), tokens, as_json)
                    return True
                opinion = await ask_judge(trace_of(records), judge or "", tokens)
            if records:
                return await _print_diagnosis(log, records, good, width, as_json, opinion)
        await _print_absence(width, as_json)
        return False

    if not run(explain()):
        raise typer.Exit(1)


async def _records_to_explain(log: "LogReader", reference: str) -> "list[Record]":
    """The records of the trace, with its steps in flight, or one record that is in none."""
    from mellow.analysis.traces import NoSuchTrace, find_trace, is_last, loose_last_record
    from mellow.store.read.traces import long_running, records_in_trace

    running = await long_running(log)
    if is_last(reference):
        loose = await loose_last_record(log, running)
        if loose:
            await _point_at_last_trace(log, loose)
            return [loose]
    try:
        trace_id = await find_trace(log, reference, running)
    except NoSuchTrace as no_trace:
        if is_last(reference):
            return []
        try:
            return [await log.find(reference)]
        except UsageError:
            raise no_trace from None
    records = [record for record in running if record.trace_id == trace_id]
    records += await records_in_trace(log, trace_id, 0)
    return list({record.id: record for record in records}.values())


async def _runs_named(log: "LogReader", text: str) -> list[str]:
    from mellow.analysis.evals import runs_named

    return await runs_named(log, text)


async def _print_causes(log: "LogReader", runs: str | None, width: int, as_json: bool) -> bool:
    """Prints the causes of the runs that match. Returns True if there are runs and no findings."""
    from mellow.analysis.findings import common_causes
    from mellow.store.filters import EVERYTHING
    from mellow.store.read.labels import runs_matching
    from mellow.views.causes import causes_lines

    if runs is None:
        trace_ids = await runs_matching(log, EVERYTHING)
    else:
        trace_ids = await _runs_named(log, runs)
    with terminal_progress("Reading the runs") as progress:
        found = await common_causes(log, trace_ids, progress)
    if as_json:
        print_json(found.as_json())
    elif trace_ids:
        print_lines(causes_lines(found, width))
    else:
        await _print_absence(width, as_json)
    return bool(trace_ids) and not found.causes


async def _point_at_last_trace(log: "LogReader", loose: "Record") -> None:
    from mellow.store.read.traces import newest_trace_ids

    trace_ids = await newest_trace_ids(log, 1)
    if trace_ids:
        command = f"mellow why {shell_word(trace_ids[0][:8])}"
        print_stderr(
            f"The last record, {loose.reference}, is in no trace. For the last trace: {command}"
        )


async def _print_diagnosis(
    log: "LogReader",
    records: "Sequence[Record]",
    against: Sequence[str],
    width: int,
    as_json: bool,
    opinion: "Opinion | None",
) -> bool:
    """Prints the findings. Returns True if records are logged and there are no findings."""
    from mellow.analysis.findings import explain_trace
    from mellow.views.findings import verdict_lines

    diagnosis = await explain_trace(log, records, against)
    if as_json:
        document = diagnosis.as_json()
        print_json(document | {"opinion": opinion.as_json()} if opinion else document)
    else:
        print_lines(verdict_lines(diagnosis, width))
        if opinion:
            from mellow.cli.opinion import print_opinion

            print_opinion(opinion, width)
    return any(record.seq for record in records) and not diagnosis.findings


async def _print_absence(width: int, as_json: bool) -> None:
    from mellow.base.home import Home
    from mellow.doctor.missing_traffic import why_no_records
    from mellow.views.findings import absence_lines

    reasons = await why_no_records(Home.find())
    if as_json:
        notes = [f"{topic}: {text}" for topic, text in reasons]
        print_json({"trace_id": None, "findings": [], "notes": notes})
    else:
        print_lines(absence_lines(reasons, width))
