"""Exports the records that the user chose to a file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from mellow import __version__
from mellow.base.errors import MellowError
from mellow.base.records import WITHHELD
from mellow.base.text import first_few, one_line, plural, visible, well_formed
from mellow.base.units import now, rfc3339, to_datetime
from mellow.formats.background import CoreParts, first_half, in_thread, second_half, uncancelled
from mellow.formats.destination import checked_destination, writing_whole
from mellow.formats.export_formats import EXPORT_FORMATS
from mellow.formats.jsonl import CLOSING_FENCE, OPENING_FENCE, Manifest, OmittedRecord, Position
from mellow.formats.remasking import Remasker
from mellow.store.chain import ChainedRecord, leaf
from mellow.store.errors import LogError, as_log_errors
from mellow.store.filters import (
    EVERYTHING,
    KEYS_BY_NAME,
    AllOf,
    AnyOf,
    Filter,
    Matches,
    Not,
    Unknown,
    Words,
    parse_filter,
)
from mellow.store.locks import pruning_lock
from mellow.store.read.chain_reader import DAMAGE, ChainReader, ExportSummary, SelectedRecords
from mellow.store.read.reader import LogReader
from mellow.store.retention.pruning import Progress
from mellow.store.write.writer import system_entry

_WAS_SENT = AllOf(
    (Not(Unknown(KEYS_BY_NAME["url"])), Not(Matches(KEYS_BY_NAME["inferred"], "record")))
)
_MAX_NAMES_IN_A_PREVIEW = 5
_NOTHING_MATCHES = "No record matches, so there is nothing to export."


@dataclass(frozen=True, slots=True)
class Selection:
    """The records to export: those that match a filter, or rows that the user marked."""

    filter_text: str = ""
    seqs: frozenset[int] | None = None
    """Marked rows. When they are given, the filter plays no part."""

    def condition(self) -> Filter:
        return parse_filter(self.filter_text) if self.seqs is None else EVERYTHING

    def for_manifest(self, *, content: bool) -> str | None:
        """Returns the filter as the manifest states it, or None for marked rows.

        It is withheld if its own words could give away content or records that are left out.
        """
        if self.seqs is not None:
            return None
        if _quotes_omitted_text(self.condition(), is_omitted=not content):
            return WITHHELD
        return well_formed(self.filter_text)


async def preview_export(log: LogReader, selection: Selection, *, content: bool) -> list[str]:
    """Returns sentences that tell the user what an export would hold."""
    summary = await SelectedRecords(log, selection.condition(), selection.seqs).summary()
    if not summary:
        return [_NOTHING_MATCHES]
    times = (
        f"{to_datetime(t):%Y-%m-%d %H:%M:%S}" for t in (summary.earliest_us, summary.latest_us)
    )
    lines = [
        f"{plural(summary.records, 'record')}, from {' to '.join(times)}.",
        f"Models: {_preview_of_names(summary.models)}.",
    ]
    if content:
        lines.append(
            "The file will contain: prompts with their whole history, answers, tool arguments and "
            "results, headers, query strings and errors (in CSV, no bodies or headers). "
            "Secrets that Mellow recognised are masked."
        )
        if summary.withheld:
            lines.append(
                f"The policy withheld the content of {plural(summary.withheld, 'record')}."
            )
    else:
        lines.append(
            "The file will contain only metadata: times, statuses, token counts, URLs without "
            "their queries, and the names of models, agents and tools."
        )
    filter_text = selection.for_manifest(content=content)
    if filter_text and filter_text != WITHHELD:
        lines.append(f"The manifest will give the filter: {filter_text}")
    return list(map(visible, lines))


def _preview_of_names(names: Sequence[str]) -> str:
    return first_few([one_line(name, 60) for name in names], _MAX_NAMES_IN_A_PREVIEW) or "none"


async def export(
    core: CoreParts,
    selection: Selection,
    path: Path,
    *,
    format: str = "jsonl",
    content: bool = True,
    progress: Progress | None = None,
    preface: str = "",
    replace: bool = False,
) -> int:
    """Writes the selected records to a file, and returns how many there were.

    `format` is a name in `EXPORT_FORMATS`. With a `preface` in Markdown, the JSONL follows it as a
    block of code.
    """
    file_format = EXPORT_FORMATS[format]
    write_records = resolve_name(file_format.writer)
    target = checked_destination(path, core.home, replace=replace)
    log = core.log
    condition = selection.condition()
    if file_format.is_only_for_http:
        condition = AllOf((condition, _WAS_SENT))
    selected = SelectedRecords(log, condition, selection.seqs, with_labels=file_format.has_chain)
    filter_text = selection.for_manifest(content=content)
    if filter_text:
        filter_text = core.capture.caught_up_masker().text(filter_text)
    known = core.capture.caught_up_masker().of_known_secrets()
    bodies = content and file_format.has_bodies
    written: list[Manifest] = []

    def write(report: Progress) -> None:
        with ChainReader.open(log.path) as reader, writing_whole(target, replace=replace) as file:
            remasker = Remasker(reader, known)
            remasker.learn_from_text(f"{filter_text}\n{preface}".encode())
            for item in _items(reader, summary, flags, first_half(report), bodies=False):
                if isinstance(item, ChainedRecord):
                    remasker.learn_from(item.record, with_content=bodies)
            manifest = _manifest(reader, summary, filter_text, content)
            if manifest.filter:
                manifest.filter = remasker.text(manifest.filter)
            manifest.models = sorted(set(map(remasker.text, manifest.models)))
            items = (
                remasker.masked(item) if isinstance(item, ChainedRecord) else item
                for item in _items(reader, summary, flags, second_half(report), bodies=bodies)
            )
            if not file_format.has_chain:
                records = (item for item in items if isinstance(item, ChainedRecord))
                write_records(file, manifest, records)
            elif preface:
                file.write(f"{remasker.text(preface)}\n{OPENING_FENCE}\n")
                write_records(file, manifest, items)
                file.write(f"{CLOSING_FENCE}\n")
            else:
                write_records(file, manifest, items)
        written.append(manifest)

    with as_log_errors(log.path):
        async with pruning_lock(log.path, shared=True):
            found = await selected.summary()
            if not found:
                if file_format.is_only_for_http:
                    reason = f"{file_format.title} holds only HTTP exchanges."
                    raise MellowError(f"{_NOTHING_MATCHES} {reason}")
                raise MellowError(_NOTHING_MATCHES)
            summary = found
            flags = await selected.flags(summary)
            try:
                await in_thread(write, progress)
            except DAMAGE as error:
                raise LogError("A record holds a damaged value. See `mellow verify`.") from error
            finally:
                # A cancellation can come just after the file is in place.
                if written:
                    await uncancelled(_record_export(core, written[0], target, format))
    return summary.records


async def _record_export(core: CoreParts, manifest: Manifest, target: Path, format: str) -> None:
    name = core.capture.caught_up_masker().text(str(target))
    what = plural(manifest.records, "record")
    if not manifest.content:
        what += " without content"
    summary = one_line(f"Exported {what} to {name}")
    entry = system_entry(
        "export", summary, path=name, format=format, manifest=manifest.model_dump()
    )
    try:
        await core.recorder.record(entry)
    except LogError as error:
        raise LogError(f"{target} was written, but the log could not note that. {error}") from error


def _manifest(
    log: ChainReader, summary: ExportSummary, filter_text: str | None, content: bool
) -> Manifest:
    previous = log.hash_at(summary.first_seq - 1)
    last = log.hash_at(summary.last_seq)
    if previous is None or last is None:
        raise LogError("The chain is broken where this export starts or ends. See `mellow verify`.")
    return Manifest(
        version=__version__,
        exported_at=rfc3339(now()),
        filter=filter_text,
        content=content,
        records=summary.records,
        time_range={"from": rfc3339(summary.earliest_us), "to": rfc3339(summary.latest_us)},
        models=summary.models,
        chain=Position(
            first_seq=summary.first_seq,
            last_seq=summary.last_seq,
            previous_hash=previous.hex(),
            last_hash=last.hex(),
        ),
    )


def _items(
    log: ChainReader, summary: ExportSummary, flags: bytearray, report: Progress, *, bodies: bool
) -> Iterator[ChainedRecord | OmittedRecord]:
    """Yields each selected record, and only the leaf of each one in between."""
    for chained in log.records(summary.first_seq - 1, summary.last_seq):
        index = chained.seq - summary.first_seq
        if not flags[index]:
            yield OmittedRecord(chained.seq, leaf(chained.record, chained.digest))
        elif bodies:
            yield chained._replace(content=log.content(chained.seq))
        else:
            yield chained
        report(index + 1, len(flags))


def _quotes_omitted_text(condition: Filter, *, is_omitted: bool) -> bool:
    """Whether the filter quotes content that the export will not hold."""
    match condition:
        case AllOf(parts) | AnyOf(parts):
            return any(_quotes_omitted_text(part, is_omitted=is_omitted) for part in parts)
        case Not(inner):
            return _quotes_omitted_text(inner, is_omitted=True)
        case Matches(key):
            return is_omitted and key.type in ("text", "header", "body")
    return is_omitted and isinstance(condition, Words)
