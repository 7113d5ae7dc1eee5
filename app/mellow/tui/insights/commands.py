"""The Insights commands that open a page or a dialog: compare, verify, export and import."""

import asyncio
from collections.abc import Sequence
from functools import partial

from mellow.analysis.diff import compare, compare_turns, previous_turn
from mellow.base.errors import UsageError
from mellow.base.records import Entry, Record
from mellow.base.text import Line, plural
from mellow.base.units import now, to_datetime
from mellow.formats.export import Selection, export, preview_export
from mellow.formats.export_formats import EXPORT_FORMATS
from mellow.formats.importing import import_file
from mellow.formats.verify import verify_log
from mellow.store.read.reader import LogReader
from mellow.tui.detail_pane import ExtraPage
from mellow.tui.pane import Pane
from mellow.tui.progress import with_progress
from mellow.views.diff import diff_headline, diff_lines, turn_lines
from mellow.views.lines import BLANK, Joined, paragraph
from mellow_widgets.dialogs import Option


async def verify(pane: Pane) -> None:
    """Verifies the log's chain and shows the result. A file was verified as it was opened."""
    if pane.source.core is None:
        await pane.ask.read("This file", paragraph(pane.source.file_verdict))
        return
    options = [
        Option(False, "The log", "check every record against the chain"),
        Option(True, "The log, against an export…", "also catches a chain that was rebuilt"),
    ]
    against = None
    if await pane.ask.pick("Verify", options):
        against = await pane.ask.path("Earlier export")
    verdict = await with_progress(
        pane.ask,
        "Verifying",
        lambda step: verify_log(pane.source.log, against=against, progress=step),
    )
    title = "✓ The chain holds" if verdict.ok else "✗ The chain is broken"
    await pane.ask.read(title, paragraph("\n".join(verdict.lines())))


async def export_rows(pane: Pane, filter_text: str, marked: Sequence[Record]) -> None:
    """Exports the marked rows, or else all that the filter matches, after a preview."""
    core = pane.source.live_core
    # A row may have been marked while it was in flight, and had no seq yet.
    seqs = [record.seq or (await core.log.find(record.id)).seq or 0 for record in marked]
    if marked:
        selection = Selection(seqs=frozenset(seqs))
        what = plural(len(marked), "marked row")
    else:
        selection = Selection(filter_text)
        what = filter_text or "the whole log"
    file_format, content = await pane.ask.pick(f"Export {what}", _format_options())
    name = f"mellow-{to_datetime(now()):%Y%m%d-%H%M%S}.{file_format}"
    path, replace = await pane.ask.new_file("Export to", name, core.home)
    preview = await with_progress(
        pane.ask,
        "Looking through the records",
        lambda _: preview_export(core.log, selection, content=content),
    )
    await pane.ask.confirm_or_cancel(f"Write {path.name}?", "\n".join(preview))
    count = await with_progress(
        pane.ask,
        "Exporting",
        lambda step: export(
            core,
            selection,
            path,
            format=file_format,
            content=content,
            progress=step,
            replace=replace,
        ),
    )
    pane.show_status(f"Exported {plural(count, 'record')} to {path.absolute()}", "good")


def _format_options() -> list[Option[tuple[str, bool]]]:
    """Each export format's name, with content and without."""
    options = []
    for name, file_format in EXPORT_FORMATS.items():
        remark = "it still verifies" if file_format.has_chain else ""
        options.append(Option((name, True), file_format.title, file_format.purpose))
        options.append(Option((name, False), f"{file_format.title}, no content", remark))
    return options


async def import_rows(pane: Pane) -> None:
    core = pane.source.live_core
    warn = partial(core.capture.notice, level="warning")
    path = await pane.ask.path("Import", "A HAR file or a Mellow export.")
    count = await with_progress(
        pane.ask, "Importing", lambda step: import_file(core, path, progress=step, warn=warn)
    )
    pane.show_status(
        f"Imported {plural(count, 'record')}. The filter source:import shows them.", "good"
    )


async def comparison_page(log: LogReader, current: Record, marked: Sequence[Record]) -> ExtraPage:
    """The diff page for the current row.

    It compares the first of these that applies: two marked rows, a marked row and this one, a
    replay and its original, or this model call and the turn before.
    """
    others = [record for record in marked if record.id != current.id]
    if len(marked) > 2:
        raise UsageError("Mark just two rows to compare them. M unmarks all.")
    if others:
        pair = marked if len(marked) == 2 else [others[0], current]
        older, newer = sorted(pair, key=lambda record: record.started_us)
        first = await log.find(older.id)
        second = await log.find(newer.id)
        return await _diff_page(await log.entry(first), await log.entry(second))
    entry = await log.entry(current)
    if current.replay_of and not current.method:
        raise UsageError("This is part of a fork. t opens its trace, and there d compares it.")
    if current.replay_of:
        return await _diff_page(await log.entry(await log.find(current.replay_of)), entry)
    if current.kind != "model":
        raise UsageError("Mark another row with space, then press d to compare the two.")
    before = await previous_turn(log, entry)
    if before is None:
        raise UsageError(
            "No earlier turn of this conversation is in the log. Mark a row to compare."
        )
    change = await asyncio.to_thread(compare_turns, before, entry)
    return lambda _: turn_lines(change)


async def _diff_page(before: Entry, after: Entry) -> ExtraPage:
    comparison = await asyncio.to_thread(compare, before, after)
    names = f"{before.record.reference} → {after.record.reference}   "
    heading: Line = [(names, "strong"), *diff_headline(comparison)]
    return lambda unfolded: Joined([heading, BLANK], diff_lines(comparison, unfolded=unfolded))
