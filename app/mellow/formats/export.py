"""Writes chosen records to a file, and masks secrets that became known after they were recorded."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from mellow import __version__
from mellow.base.errors import MellowError
from mellow.base.records import WITHHELD, Content, Mask, Payload, Record
from mellow.base.text import one_line, plural, visible, well_formed
from mellow.base.units import now, rfc3339, to_datetime
from mellow.capture.masking.candidates import Candidates
from mellow.capture.masking.finder import find_secrets
from mellow.capture.masking.masker import Masker
from mellow.capture.masking.streams import mask_fragments
from mellow.capture.masking.values import is_distinctive, looks_random
from mellow.formats.background import CoreParts, first_half, in_thread, second_half, uncancelled
from mellow.formats.destination import checked_destination, writing_whole
from mellow.formats.har_export import write_har
from mellow.formats.jsonl import CLOSING_FENCE, OPENING_FENCE, Manifest, OmittedRecord, Position
from mellow.formats.writers import write_csv, write_jsonl, write_markdown
from mellow.store.chain import ChainedRecord, leaf
from mellow.store.database import LogError, explained
from mellow.store.filters.keys import KEYS_BY_NAME
from mellow.store.filters.parser import parse_filter
from mellow.store.filters.tree import EVERYTHING, AllOf, AnyOf, Filter, Matches, Not, Unknown, Words
from mellow.store.locks import pruning_lock
from mellow.store.read.chain_reader import DAMAGE, ChainReader, ExportSummary, SelectedRecords
from mellow.store.read.reader import LogReader
from mellow.store.retention.pruning import Progress
from mellow.store.write.writer import system_entry

_TEXT_FIELDS = (
    "summary", "label", "gist", "error", "url", "host", "model", "agent", "tool", "finish_reason",
)  # fmt: skip

Format = Literal["jsonl", "csv", "md", "har"]

_FOR_READING = {"csv": write_csv, "md": write_markdown, "har": write_har}
_HAS_A_URL = Not(Unknown(KEYS_BY_NAME["url"]))
_NOTHING = "No record matches, so there is nothing to export."


class Remasker:
    """Give it all that will be exported with `learn_from`, and then mask each record."""

    def __init__(self, log: ChainReader, masker: Masker) -> None:
        """The masker is one `of_known_secrets`."""
        self._log = log
        self._masker = masker
        self._candidates = Candidates()
        self._pieces_read: set[int] = set()
        self._is_needed = False

    def learn_from(self, record: Record, *, with_content: bool) -> None:
        texts = [_text_of(record)]
        if with_content and record.seq:
            content = self._log.content(record.seq, self._pieces_read)
            texts.append(content.output.encode())
            for side in filter(None, (content.request, content.response)):
                texts += ["\n".join(value for _, value in side.headers).encode(), side.body]
        self.learn_from_text(b"\n".join(texts))

    def learn_from_text(self, data: bytes) -> None:
        masker = self._masker
        # A mask is a keyed hash, so clear text can be tested against it.
        by_token = {masker.token(text): text for text in self._candidates.in_text(data)}
        secrets = [by_token[token] for token in self._log.masks_among(by_token)]
        # An earlier release recognised fewer forms.
        found = [find.secret for find in find_secrets(data) if looks_random(find.secret)]
        for secret in secrets + found:
            if is_distinctive(secret) and "__mask" not in secret:
                masker.known.pin(secret)
        self._is_needed = self._is_needed or bool(masker.find(data))

    def text(self, text: str) -> str:
        return self._masker.text(text)

    def masked(self, sealed: ChainedRecord) -> ChainedRecord:
        """The same object if nothing in it has to be masked."""
        if not self._is_needed:
            return sealed
        record = self._record(sealed.record)
        content = sealed.content and self._content(sealed.content, sealed.record.url)
        if (record, content) == (sealed.record, sealed.content):
            return sealed
        # With the salt or the digest, anyone could test guesses of the secret against a hash.
        masked = sealed._replace(record=record, content=content, salt=b"")
        original_leaf = leaf(sealed.record, sealed.digest)
        if leaf(record, sealed.digest) == original_leaf:
            return masked._replace(is_remasked=content is not None)
        return masked._replace(is_remasked=True, digest=b"", leaf=original_leaf)

    def _record(self, record: Record) -> Record:
        texts = {name: getattr(record, name) for name in _TEXT_FIELDS}
        masked: dict[str, Any] = {name: self.text(text) for name, text in texts.items() if text}
        return record._replace(**masked)

    def _content(self, content: Content, url: str | None) -> Content:
        masks = self._masker.url(url or "")[1]
        request = content.request
        if request:
            request, more = self._payload(request)
            masks += more
        response = content.response
        if response:
            joined = replace(response, body=mask_fragments(self._masker, response.body))
            response, _ = self._payload(joined)
        return replace(
            content,
            request=request,
            response=response,
            masks=list(dict.fromkeys([*content.masks, *masks])) if masks else content.masks,
            output=self.text(content.output),
        )

    def _payload(self, payload: Payload) -> tuple[Payload, list[Mask]]:
        body, masks = self._masker.data(payload.body)
        headers = []
        for name, value in payload.headers:
            masked, more = self._masker.data(value.encode(), f"header {name.lower()}")
            headers.append((name, masked.decode()))
            masks += more
        return replace(payload, headers=headers, body=body), masks


def _text_of(record: Record) -> bytes:
    return well_formed("\n".join(getattr(record, name) or "" for name in _TEXT_FIELDS)).encode()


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
    survey = await SelectedRecords(log, selection.condition(), selection.seqs).summary()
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
    core: CoreParts,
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
    chosen = SelectedRecords(log, condition, selection.seqs)
    stated = selection.for_manifest(content=content)
    stated = stated and core.capture.caught_up_masker().text(stated)
    known = core.capture.caught_up_masker().of_known_secrets()
    bodies = content and format != "csv"
    written: list[Manifest] = []

    def write(report: Progress) -> None:
        with ChainReader.open(log.path) as sealed, writing_whole(target, replace=replace) as file:
            remasker = Remasker(sealed, known)
            remasker.learn_from_text(f"{stated}\n{preface}".encode())
            for item in _items(sealed, survey, flags, first_half(report), bodies=False):
                if isinstance(item, ChainedRecord):
                    remasker.learn_from(item.record, with_content=bodies)
            manifest = _manifest(sealed, survey, stated and remasker.text(stated), content)
            manifest.models = sorted(set(map(remasker.text, manifest.models)))
            items = (
                remasker.masked(item) if isinstance(item, ChainedRecord) else item
                for item in _items(sealed, survey, flags, second_half(report), bodies=bodies)
            )
            if format == "jsonl":
                file.write(preface and f"{remasker.text(preface)}\n{OPENING_FENCE}\n")
                write_jsonl(file, manifest, items)
                file.write(preface and f"{CLOSING_FENCE}\n")
            else:
                _FOR_READING[format](
                    file, manifest, (i for i in items if isinstance(i, ChainedRecord))
                )
        written.append(manifest)

    with explained(log.path):
        async with pruning_lock(log.path, shared=True):
            if not (found := await chosen.summary()):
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


async def _record(core: CoreParts, manifest: Manifest, target: Path, format: Format) -> None:
    name = core.capture.caught_up_masker().text(str(target))
    what = plural(manifest.records, "record") + ("" if manifest.content else " without content")
    summary = one_line(f"Exported {what} to {name}")
    entry = system_entry(
        "export", summary, path=name, format=format, manifest=manifest.model_dump()
    )
    try:
        await core.recorder.record(entry)
    except LogError as error:
        raise LogError(f"{target} was written, but the log could not note that. {error}") from error


def _manifest(
    log: ChainReader, survey: ExportSummary, stated: str | None, content: bool
) -> Manifest:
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
    log: ChainReader, survey: ExportSummary, flags: bytearray, report: Progress, *, bodies: bool
) -> Iterator[ChainedRecord | OmittedRecord]:
    for sealed in log.records(survey.first_seq - 1, survey.last_seq):
        index = sealed.seq - survey.first_seq
        if not flags[index]:
            yield OmittedRecord(sealed.seq, leaf(sealed.record, sealed.digest))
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
