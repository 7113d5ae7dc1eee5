"""Imports a file into a log: an export, HAR, OTLP, transcripts, or a coding agent's logs."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from mellow.base.errors import MellowError, UsageError
from mellow.base.home import Home
from mellow.base.records import Content, Entry, Outcome, PiecedPayload
from mellow.base.text import one_line, plural
from mellow.capture.request import RequestSplitter
from mellow.capture.restoring import restored
from mellow.dialects.prices import with_corrected_cost, with_cost
from mellow.formats.background import CoreParts, first_half, in_thread, second_half, uncancelled
from mellow.formats.conversations.earlier_imports import WholeSessions, sessions_imported
from mellow.formats.conversations.reader import ConversationReader, kind_of
from mellow.formats.conversations.recorded import RecordedCalls
from mellow.formats.file_kinds import seems_to_be
from mellow.formats.har_import import HarReader, Unchained, is_har
from mellow.formats.jsonl_reader import ExportFile, Fault, is_export
from mellow.formats.otlp.file_import import OtlpReader, is_otlp
from mellow.formats.verify import Verdict, verify_export
from mellow.store.chain import ChainedRecord
from mellow.store.database import prepare
from mellow.store.errors import as_log_errors
from mellow.store.retention.erasing import STEP_PAUSE
from mellow.store.retention.pruning import Progress
from mellow.store.write.deduplicate import add_in_place, add_unseen, close_gaps
from mellow.store.write.duplicates import DuplicateFinder
from mellow.store.write.writer import LogWriter, storable, system_entry

T = TypeVar("T", Entry, tuple[Entry, ChainedRecord])

_Reader = HarReader | OtlpReader | ConversationReader
_Read = Callable[[Path, Progress], Iterator[Entry]]

_RECORDS_PER_BATCH = 200
_BYTES_PER_BATCH = 4 * 2**20
_LARGEST_BATCH = 12 * 2**20


async def import_file(
    core: CoreParts,
    path: Path,
    *,
    progress: Progress | None = None,
    warn: Callable[[str], None] | None = None,
) -> int:
    """Adds a file's records to the log, and returns how many were new.

    An export that does not verify adds none.
    """
    reader = _foreign_reader(path, core.home)
    if reader:
        recorded = None
        sessions: Callable[[], WholeSessions] = dict
        if isinstance(reader, ConversationReader):
            recorded = RecordedCalls(core.recorder.writer)
            reader.known = await sessions_imported(core.log)
            sessions = reader.sessions
        added = await _add(core, path, reader.entries, progress, recorded, sessions)
        notes = reader.notes()
        if recorded:
            notes += recorded.notes()
        for note in notes:
            (warn or core.capture.notice)(note)
        return added
    verdict = await _verify_first(path, progress)
    if not verdict.ok:
        raise MellowError(f"{path} does not verify, so nothing was imported. {verdict.fault}")
    return await _add(core, path, _entries_of_export, second_half(progress))


async def load_for_viewing(path: Path, home: Home, *, progress: Progress | None = None) -> Verdict:
    """Fills an empty home's log with every readable record, as it was in its own log."""
    reader = _foreign_reader(path, home)
    if reader:
        return await _view_foreign(path, reader, home, progress)

    def placed(path: Path, report: Progress) -> Iterator[tuple[Entry, ChainedRecord]]:
        splitter = RequestSplitter()
        with ExportFile.open(path, report) as file:
            for chained in file.readable_records():
                yield _entry(chained, splitter), chained

    verdict = await _verify_first(path, progress)
    await prepare(home.log_file)
    async with (
        LogWriter.open(home.log_file) as writer,
        aclosing(_batches(path, placed, second_half(progress))) as batches,
    ):
        async for batch in batches:
            await add_in_place(writer, batch)
        await close_gaps(writer)
    return verdict


def _foreign_reader(path: Path, home: Home) -> _Reader | None:
    """Returns the reader for a folder, or for a file that Mellow did not write."""
    if path.is_dir():
        return ConversationReader(home)
    if is_har(path):
        return HarReader(home)
    if is_otlp(path):
        return OtlpReader(home)
    if not path.is_file() or is_export(path):
        return None
    if kind_of(path):
        return ConversationReader(home)
    raise UsageError(
        f"{seems_to_be(path)} Mellow opens its own exports and reports, HAR, OTLP JSON, "
        "transcripts with `messages`, and the logs of Claude Code and Codex."
    )


async def _view_foreign(
    path: Path, reader: _Reader, home: Home, progress: Progress | None
) -> Verdict:
    count = 0
    await prepare(home.log_file)
    async with (
        LogWriter.open(home.log_file) as writer,
        aclosing(_batches(path, _priced(reader.entries), progress)) as batches,
    ):
        duplicates = DuplicateFinder(writer, {})
        async for batch in batches:
            count += await add_unseen(writer, await duplicates.marked(batch))
    return Unchained(str(path), count, notes=reader.notes(), format=reader.format)


async def _add(
    core: CoreParts,
    path: Path,
    read: _Read,
    progress: Progress | None,
    recorded: RecordedCalls | None = None,
    sessions: Callable[[], WholeSessions] = dict,
) -> int:
    """Adds the masked entries that `read` yields on a thread, and records the import."""
    added = 0
    is_complete = False
    duplicates = DuplicateFinder(core.recorder.writer, {})

    async def add(batch: list[Entry]) -> None:
        nonlocal added
        if recorded:
            batch = await recorded.without(batch)
        batch = await duplicates.marked(batch)
        added += await add_unseen(core.recorder.writer, await core.recorder.as_kept(batch))

    try:
        async with aclosing(_batches(path, _priced(read), progress)) as batches:
            async for batch in batches:
                await uncancelled(add(batch))
                await asyncio.sleep(STEP_PAUSE)
        is_complete = True
    finally:
        if added:
            name = core.capture.caught_up_masker().text(str(path))
            summary = one_line(f"Imported {plural(added, 'record')} from {name}")
            outcome: Outcome = "ok" if is_complete else "interrupted"
            facts = {"path": name, "records": added}
            if is_complete and sessions():
                facts["sessions"] = sessions()
            entry = system_entry("import", summary, outcome, **facts)
            await uncancelled(core.recorder.record(entry))
    return added


def _priced(read: _Read) -> _Read:
    """Looks up list prices on the reading thread, while the batch before is being stored."""
    return lambda path, report: (with_cost(entry, {}) for entry in read(path, report))


def _entries_of_export(path: Path, report: Progress) -> Iterator[Entry]:
    splitter = RequestSplitter()
    with ExportFile.open(path, report) as file:
        try:
            for _, item in file.checked():
                if isinstance(item, ChainedRecord):
                    entry = storable(_entry(item, splitter))
                    if file.manifest.format_version == 1:
                        entry = with_corrected_cost(entry)
                    record, content = entry
                    yield Entry(record._replace(source="import"), content)
        except Fault as fault:
            raise MellowError(f"{path} changed while it was being imported. {fault}") from None


def _entry(chained: ChainedRecord, splitter: RequestSplitter) -> Entry:
    """Returns an exported record as an entry, with the derived parts worked out again."""
    record = chained.record
    content = chained.content
    if content is None:
        return Entry(record, Content()).without_content()
    # A hostile file could name any variable, and a replay would send its value to a server.
    masks = [mask._replace(variable=None) for mask in content.masks]
    content = replace(content, masks=masks)
    return restored(Entry(record, content), splitter)


async def _verify_first(path: Path, progress: Progress | None) -> Verdict:
    if path.is_fifo() or path.is_char_device():
        raise UsageError(f"{path} is not a regular file, and must be read twice. Save it first.")
    return await verify_export(path, progress=first_half(progress))


async def _batches(
    path: Path, read: Callable[[Path, Progress], Iterator[T]], progress: Progress | None
) -> AsyncGenerator[list[T], None]:
    """Runs `read` on a thread, a batch at a time, and yields the batches."""
    position = (0, 1)
    check_cancelled: Progress

    def note(done: int, total: int) -> None:
        nonlocal position
        position = done, total
        check_cancelled(0, 0)

    def read_all() -> Generator[T, None, None]:
        yield from read(path, note)

    items = read_all()

    def take(report: Progress) -> list[T]:
        nonlocal check_cancelled
        check_cancelled = report
        batch = []
        limit = position[0] + _BYTES_PER_BATCH
        size = 0
        for item in items:
            batch.append(item)
            # A few bytes of an export can make a request that holds a whole history.
            request = (item if isinstance(item, Entry) else item[0]).content.request
            if request and not isinstance(request, PiecedPayload):
                size += len(request.body)
            if len(batch) == _RECORDS_PER_BATCH or position[0] > limit or size > _LARGEST_BATCH:
                break
        return batch

    # The next batch is read while SQLite, which needs no GIL, stores this one.
    reading = asyncio.create_task(in_thread(take, None))
    try:
        with as_log_errors(path):
            while batch := await reading:
                reading = asyncio.create_task(in_thread(take, None))
                yield batch
                if progress:
                    progress(*position)
    finally:
        reading.cancel()
        await uncancelled(asyncio.gather(reading, return_exceptions=True))
        items.close()
