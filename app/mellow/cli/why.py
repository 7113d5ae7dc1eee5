"""`mellow why`: prints the findings for a trace."""

import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from mellow.base.errors import UsageError
from mellow.base.text import shell_word
from mellow.cli.output import JsonFlag, print_json, print_lines, print_stderr
from mellow.cli.running import reading_log, run

if TYPE_CHECKING:
    from mellow.analysis.opinion import Opinion
    from mellow.base.records import Record
    from mellow.store.read.reader import LogReader

_MAX_WIDTH = 100


def why(
    reference: Annotated[
        str,
        typer.Argument(metavar="ID", help="A trace's id, the start of it, or any of its records."),
    ] = "last",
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
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH)

    async def explain() -> bool:
        async with reading_log() as log:
            records = await _records_to_explain(log, reference)
            opinion = None
            if judge is not None or transcript:
                from mellow.cli.opinion import ask_judge, print_transcript, trace_of

                if transcript:
                    await print_transcript(trace_of(records), tokens, as_json)
                    return True
                opinion = await ask_judge(trace_of(records), judge or "", tokens)
            if records:
                return await _print_diagnosis(log, records, width, as_json, opinion)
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
    width: int,
    as_json: bool,
    opinion: "Opinion | None",
) -> bool:
    """Prints the findings. Returns True if records are logged and there are no findings."""
    from mellow.analysis.findings import findings_among, notes_on
    from mellow.views.findings import verdict_lines

    logged = [record for record in records if record.seq]
    findings = await findings_among(log, logged)
    notes = await notes_on(log, records)
    if as_json:
        found = [finding.as_json() for finding in findings]
        document = {"trace_id": records[0].trace_id, "findings": found, "notes": notes}
        print_json(document | {"opinion": opinion.as_json()} if opinion else document)
    else:
        print_lines(verdict_lines(records, findings, notes, width))
        if opinion:
            from mellow.cli.opinion import print_opinion

            print_opinion(opinion, width)
    return bool(logged) and not findings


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
