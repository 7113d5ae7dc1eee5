"""The Insights commands that open a page or a dialog: compare, verify, export and import."""

import asyncio
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from mellow.analysis.diff import compare, compare_turns, previous_turn
from mellow.base.errors import UsageError
from mellow.base.home import typed_path
from mellow.base.records import Entry, Record
from mellow.base.text import Line, plural
from mellow.base.units import now, to_datetime
from mellow.formats.export import Selection, export, preview_export
from mellow.formats.export_formats import EXPORT_FORMATS
from mellow.formats.importing import import_file
from mellow.formats.verify import verify_log
from mellow.tui import tabs
from mellow.tui.detail_pane import ExtraPage
from mellow.tui.pane import Pane
from mellow.tui.progress import with_progress
from mellow.views.diff import diff_headline, diff_lines, turn_lines
from mellow.views.lines import BLANK, Joined, paragraph
from mellow_widgets.dialogs import Option
from mellow_widgets.form import CheckField, ChoiceField, Form, PathField

_FORMATS_BY_TITLE = {file_format.title: name for name, file_format in EXPORT_FORMATS.items()}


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
        latest = str(pane.source.exports[-1]) if pane.source.exports else ""
        about = "A JSONL export or a report that was made from this log."
        against = await pane.ask.path("Earlier export", about, latest)
    verdict = await with_progress(
        pane.ask,
        "Verifying",
        lambda step: verify_log(pane.source.log, against=against, progress=step),
    )
    title = "✓ The chain is intact" if verdict.ok else "✗ The chain is broken"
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
    previews = await with_progress(
        pane.ask,
        "Looking through the records",
        lambda _: asyncio.gather(
            preview_export(core.log, selection, content=False),
            preview_export(core.log, selection, content=True),
        ),
    )

    async def write(form: Form) -> None:
        path = typed_path(form.text("path"))
        file_format = _FORMATS_BY_TITLE[form.text("format")]
        replace = await pane.ask.to_replace(path, core.home)
        count = await with_progress(
            pane.ask,
            "Exporting",
            lambda step: export(
                core,
                selection,
                path,
                format=file_format,
                content=form.is_checked("content"),
                progress=step,
                replace=replace,
            ),
        )
        if EXPORT_FORMATS[file_format].has_chain:
            pane.source.exports.append(path.absolute())
        pane.show_status(f"Exported {plural(count, 'record')} to {path.absolute()}", "good")

    await pane.ask.form(_ExportForm(f"Export {what}", *previews), write)


class _ExportForm(Form):
    """Asks for a file and a format, under a description of what the file will contain."""

    DEFAULT_CSS = "_ExportForm > Vertical > Viewer { max-height: 36vh; }"

    def __init__(self, title: str, without_content: list[str], with_content: list[str]) -> None:
        self._previews = {False: without_content, True: with_content}
        self._path = PathField("path", "File", f"mellow-{to_datetime(now()):%Y%m%d-%H%M%S}.jsonl")
        self._format = ChoiceField("format", "Format", list(_FORMATS_BY_TITLE))
        self._format.help = EXPORT_FORMATS["jsonl"].purpose
        content = CheckField("content", "Content", True, "prompts, answers, bodies and headers")
        lines = paragraph("\n".join(with_content))
        super().__init__(title, [self._path, self._format, content], lines, "export")

    def on_field_changed(self) -> None:
        name = _FORMATS_BY_TITLE[self.text("format")]
        stem, _, extension = self._path.text.rpartition(".")
        if extension in EXPORT_FORMATS:
            self._path.input.set_text(f"{stem}.{name}")
        self._format.help = EXPORT_FORMATS[name].purpose
        self.show_lines(paragraph("\n".join(self._previews[self.is_checked("content")])))
        self.on_descendant_focus()


async def import_rows(pane: Pane) -> None:
    core = pane.source.live_core
    warn = partial(core.capture.notice, level="warning")

    async def read(path: Path) -> int:
        return await with_progress(
            pane.ask, "Importing", lambda step: import_file(core, path, progress=step, warn=warn)
        )

    count = await pane.ask.with_path("Import", read, "A HAR file or a Mellow export.")
    pane.show_status(
        f"Imported {plural(count, 'record')}. The filter source:import shows them.", "good"
    )


async def comparison_page(pane: Pane, current: Record, marked: Sequence[Record]) -> ExtraPage:
    """The diff page for the current row.

    It compares the first of these that applies: two marked rows, a marked row and this one, a
    replay and its original, or this model call and the turn before.
    """
    log = pane.source.log
    key_of = pane.key_of
    others = [record for record in marked if record.id != current.id]
    if len(marked) > 2:
        raise UsageError(f"Mark just two rows to compare them. {key_of('unmark_all')} unmarks all.")
    if others:
        pair = marked if len(marked) == 2 else [others[0], current]
        older, newer = sorted(pair, key=lambda record: record.started_us)
        first = await log.find(older.id)
        second = await log.find(newer.id)
        return await _diff_page(await log.entry(first), await log.entry(second))
    entry = await log.entry(current)
    if current.replay_of and not current.method:
        diff = pane.keymap.key_of(tabs.TRACES.name, "diff")
        raise UsageError(
            f"This is part of a fork. {key_of('trace')} opens its trace, "
            f"and there {diff} compares it."
        )
    if current.replay_of:
        return await _diff_page(await log.entry(await log.find(current.replay_of)), entry)
    if current.kind != "model":
        raise UsageError(
            f"Mark another row with {key_of('mark')}, then press {key_of('diff')} to compare."
        )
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
