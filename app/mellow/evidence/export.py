"""Writes chosen records to a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mellow import __version__
from mellow.errors import MellowError
from mellow.evidence.destination import checked_destination, writing_whole
from mellow.evidence.formats import write_csv, write_jsonl, write_markdown
from mellow.evidence.har import write_har
from mellow.evidence.keeper import Keeper
from mellow.evidence.lines import CLOSING_FENCE, OPENING_FENCE, Bare, Manifest, Position
from mellow.evidence.remasking import Remasker
from mellow.evidence.working import first_half, in_thread, second_half, uncancelled
from mellow.filters.keys import KEYS_BY_NAME
from mellow.filters.parser import parse_filter
from mellow.filters.tree import EVERYTHING, AllOf, AnyOf, Filter, Matches, Not, Unknown, Words
from mellow.records import WITHHELD
from mellow.store.chain import Sealed, leaf
from mellow.store.database import LogError, explained
from mellow.store.locks import pruning_lock
from mellow.store.pruning import Progress
from mellow.store.reader import LogReader
from mellow.store.sealed import DAMAGE, SealedLog
from mellow.store.survey import Chosen, Survey
from mellow.store.system import system_entry
from mellow.text import one_line, plural, visible, well_formed
from mellow.units import now, rfc3339, to_datetime

Format = Literal["jsonl", "csv", "md", "har"]

_FOR_READING = {"csv": write_csv, "md": write_markdown, "har": write_har}
_HAS_A_URL = Not(Unknown(KEYS_BY_NAME["url"]))
_NOTHING = "No record matches, so there is nothing to export."


@dataclass(frozen=True, slots=True)
class Selection:
    filter_text: str = ""
    seqs: frozenset[int] | None = None
    """Marked rows. When they are given, the filter plays no part."""

    def condition(self) -> Filter:
        return parse_filter(self.filter_text) if self.seqs is None else EVERYTHING

    def for_manifest(self, *, content: bool) -> str | None:
        """A filter's own words can give away the content or the records that are left out."""
        if self.seqs is not None:
            return None
        tells = _tells(self.condition(), of_absent_text=not content)
        return WITHHELD if tells else well_formed(self.filter_text)


async def preview_export(log: LogReader, selection: Selection, *, content: bool) -> list[str]:
    survey = await Chosen(log, selection.condition(), selection.seqs).survey()
    if not survey:
        return [_NOTHING]
    times = (f"{to_datetime(t):%Y-%m-%d %H:%M:%S}" for t in (survey.earliest_us, survey.latest_us))
    lines = [
        f"{plural(survey.records, 'record')}, from {' to '.join(times)}.",
        f"Models: {one_line(', '.join(survey.models)) or 'none'}.",
    ]
    if content:
        lines.append(
            "Content will leave: prompts with their whole history, answers, tool arguments and "
            "results, headers, query strings and errors (in CSV, no bodies or headers). "
            "Secrets that Mellow recognised are masked."
        )
        if survey.withheld:
            lines.append(f"The policy withheld the content of {plural(survey.withheld, 'record')}.")
    else:
        lines.append(
            "No content will leave, only metadata: times, statuses, token counts, URLs without "
            "their queries, and the names of models, agents and tools."
        )
    if (stated := selection.for_manifest(content=content)) not in (None, "", WITHHELD):
        lines.append(f"The manifest will give the filter: {stated}")
    return list(map(visible, lines))


async def export(
    core: Keeper,
    selection: Selection,
    path: Path,
    *,
    format: Format = "jsonl",
    content: bool = True,
    progress: Progress | None = None,
    preface: str = "",
    replace: bool = False,
) -> int:
    """Returns how many records were written. HAR takes only those that are HTTP exchanges.

    With a preface in Markdown, the JSONL follows it as a block of code.
    """
    target, log = checked_destination(path, core.home, replace=replace), core.log
    condition = AllOf((selection.condition(), *([_HAS_A_URL] if format == "har" else [])))
    chosen = Chosen(log, condition, selection.seqs)
    stated = selection.for_manifest(content=content)
    stated = stated and core.capture.masker.text(stated)
    known = core.capture.masker.of_known_secrets()
    bodies = content and format != "csv"
    written: list[Manifest] = []

    def write(report: Progress) -> None:
        with SealedLog.open(log.path) as sealed, writing_whole(target, replace=replace) as file:
            remasker = Remasker(sealed, known)
            remasker.learn_from_text(f"{stated}\n{preface}".encode())
            for item in _items(sealed, survey, flags, first_half(report), bodies=False):
                if isinstance(item, Sealed):
                    remasker.learn_from(item.record, with_content=bodies)
            manifest = _manifest(sealed, survey, stated and remasker.text(stated), content)
            manifest.models = sorted(set(map(remasker.text, manifest.models)))
            items = (
                remasker.masked(item) if isinstance(item, Sealed) else item
                for item in _items(sealed, survey, flags, second_half(report), bodies=bodies)
            )
            if format == "jsonl":
                file.write(preface and f"{remasker.text(preface)}\n{OPENING_FENCE}\n")
                write_jsonl(file, manifest, items)
                file.write(preface and f"{CLOSING_FENCE}\n")
            else:
                _FOR_READING[format](file, manifest, (i for i in items if isinstance(i, Sealed)))
        written.append(manifest)

    with explained(log.path):
        async with pruning_lock(log.path, shared=True):
            if not (found := await chosen.survey()):
                only_http = " HAR holds only HTTP exchanges." if format == "har" else ""
                raise MellowError(_NOTHING + only_http)
            survey, flags = found, await chosen.flags(found)
            try:
                await in_thread(write, progress)
            except DAMAGE as error:
                raise LogError("A record holds a damaged value. See `mellow verify`.") from error
            finally:
                # A cancellation can come just after the file is in place.
                if written:
                    await uncancelled(_record(core, written[0], target, format))
    return survey.records


async def _record(core: Keeper, manifest: Manifest, target: Path, format: Format) -> None:
    name = core.capture.masker.text(str(target))
    what = plural(manifest.records, "record") + ("" if manifest.content else " without content")
    summary = one_line(f"Exported {what} to {name}")
    entry = system_entry(
        "export", summary, path=name, format=format, manifest=manifest.model_dump()
    )
    try:
        await core.recorder.record(entry)
    except LogError as error:
        raise LogError(f"{target} was written, but the log could not note that. {error}") from error


def _manifest(log: SealedLog, survey: Survey, stated: str | None, content: bool) -> Manifest:
    previous, last = log.hash_at(survey.first_seq - 1), log.hash_at(survey.last_seq)
    if previous is None or last is None:
        raise LogError("The chain is broken where this export starts or ends. See `mellow verify`.")
    return Manifest(
        version=__version__,
        exported_at=rfc3339(now()),
        filter=stated,
        content=content,
        records=survey.records,
        time_range={"from": rfc3339(survey.earliest_us), "to": rfc3339(survey.latest_us)},
        models=survey.models,
        chain=Position(
            first_seq=survey.first_seq,
            last_seq=survey.last_seq,
            previous_hash=previous.hex(),
            last_hash=last.hex(),
        ),
    )


def _items(
    log: SealedLog, survey: Survey, flags: bytearray, report: Progress, *, bodies: bool
) -> Iterator[Sealed | Bare]:
    for sealed in log.records(survey.first_seq - 1, survey.last_seq):
        index = sealed.seq - survey.first_seq
        if not flags[index]:
            yield Bare(sealed.seq, leaf(sealed.record, sealed.digest))
        else:
            yield sealed._replace(content=log.content(sealed.seq)) if bodies else sealed
        report(index + 1, len(flags))


def _tells(condition: Filter, *, of_absent_text: bool) -> bool:
    """Whether the filter quotes content that the export will not hold."""
    match condition:
        case AllOf(parts) | AnyOf(parts):
            return any(_tells(part, of_absent_text=of_absent_text) for part in parts)
        case Not(inner):
            return _tells(inner, of_absent_text=True)
        case Matches(key):
            return of_absent_text and key.type in ("text", "header", "body")
    return of_absent_text and isinstance(condition, Words)
