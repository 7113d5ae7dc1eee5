"""Reads a recording from the log or from an export."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from mellow.analysis.traces import find_trace
from mellow.base.errors import UsageError
from mellow.base.home import Home, typed_path
from mellow.base.ignore_rules import IgnoreRules
from mellow.base.records import Content, Entry, Record
from mellow.base.settings import SettingsFile
from mellow.capture.linking import is_span_export
from mellow.formats.jsonl_reader import ExportFile, Fault
from mellow.ingest.run.offline.recording import Recording
from mellow.ingest.run.offline.shared_requests import SharedRequests
from mellow.store.chain import ChainedRecord
from mellow.store.opening import open_for_reading
from mellow.store.read.chain_reader import ChainReader
from mellow.store.read.reader import LogReader
from mellow.store.read.traces import records_in_trace


async def load_recording(
    home: Home, source: str, live_from: str | None, ignore: Sequence[str] = ()
) -> Recording:
    """Load a recording. `source` names a trace or a file, and `live_from` one of its steps.

    `ignore` has rules as `--ignore` takes them. Those of the settings are added.
    """
    rules = IgnoreRules.parse([*SettingsFile(home.settings_file).latest.replay.ignore, *ignore])
    is_file = any(mark in source for mark in "./") or typed_path(source).is_file()
    if is_file:
        entries = entries_of_file(typed_path(source))
    else:
        entries = await _from_log(home, source)
    entries.sort(key=lambda entry: entry.record.started_us)
    records = [entry.record for entry in entries]
    live_from_us = None if live_from is None else _start_of(live_from, records)
    exchanges = [entry for entry in entries if _is_an_exchange(entry.record)]
    if not exchanges:
        raise UsageError(f"{source} holds no request to answer from. Record with `mellow run`.")
    for record, _ in exchanges:
        if record.withheld and (live_from_us is None or record.started_us < live_from_us):
            raise UsageError(
                f"The content of {record.reference} was withheld, so it cannot be replayed. "
                "Record with "
                'log.content = "full", and export without --no-content.'
            )
    first = exchanges[0].record
    has_mask_key = first.source != "import" and (not is_file or await _was_recorded_in(home, first))
    return recording_of(
        entries, live_from_us, is_file=is_file, has_mask_key=has_mask_key, ignore=rules
    )


def recording_of(
    entries: Sequence[Entry],
    live_from_us: int | None,
    *,
    is_file: bool,
    has_mask_key: bool,
    ignore: IgnoreRules | None = None,
) -> Recording:
    """The recording that a trace's entries make. They are in order of start."""
    root_id = next((record.id for record, _ in entries if record.kind == "run"), None)
    exchanges = [entry for entry in entries if _is_an_exchange(entry.record)]
    return Recording(
        exchanges, root_id, live_from_us, is_file=is_file, has_mask_key=has_mask_key, ignore=ignore
    )


async def _was_recorded_in(home: Home, record: Record) -> bool:
    if not home.log_file.exists():
        return False
    async with open_for_reading(home) as log:
        try:
            return (await log.find(record.id)).source != "import"
        except UsageError:
            return False


def _is_an_exchange(record: Record) -> bool:
    """Whether a record is a request that the program made, with the response that it got.

    A request that an earlier replay refused is not, nor a version that a breakpoint kept.
    """
    if record.replay_of and record.replay_of == record.parent_id:
        return False
    if record.inferred == "record":  # A background call, which other requests carried.
        return False
    if is_span_export(record.method, record.url):  # A replay answers those itself.
        return False
    has_url = (record.url or "").lower().startswith(("http://", "https://"))
    return has_url and record.method is not None and record.outcome != "denied"


async def _from_log(home: Home, reference: str) -> list[Entry]:
    async with open_for_reading(home) as log:
        return await entries_of_trace(log, await find_trace(log, reference))


async def entries_of_trace(log: LogReader, trace_id: str) -> list[Entry]:
    """A trace's records in order of start. Only the exchanges come with their content."""
    records = await records_in_trace(log, trace_id, 0)

    def read() -> list[Entry]:
        requests = SharedRequests()
        entries = []
        with ChainReader.open(log.path) as reader:
            for record in records:
                content = reader.content(record.seq or 0) if record.method else Content()
                entries.append(requests.shared(Entry(record, content)))
        return entries

    return sorted(await asyncio.to_thread(read), key=lambda entry: entry.record.started_us)


def entries_of_file(path: Path) -> list[Entry]:
    """The records of the one trace in an export. Raises UsageError unless it verifies."""
    requests = SharedRequests()
    with ExportFile.open(path, lambda *_: None) as file:
        try:
            records = (item for _, item in file.checked() if isinstance(item, ChainedRecord))
            found = [requests.shared(_entry(item)) for item in records]
        except Fault as fault:
            raise UsageError(f"{path} does not verify. {fault} Export it again.") from None
    traces = {item.record.trace_id for item in found if item.record.method} - {None}
    if len(traces) > 1:
        raise UsageError(
            f"{path} holds {len(traces):,} traces. Export one: mellow export trace:ID -o FILE."
        )
    return [item for item in found if not traces or item.record.trace_id in traces]


def _entry(item: ChainedRecord) -> Entry:
    if item.content is None:
        return Entry(item.record, Content()).without_content()
    return Entry(item.record, item.content)


def _start_of(reference: str, records: Sequence[Record]) -> int:
    """When the step that `--from` names began, in microseconds."""
    wanted = reference.strip().lower().removeprefix("#")
    found = [
        one for one in records if wanted and (one.id.startswith(wanted) or wanted == f"{one.seq}")
    ]
    if wanted == "last":
        found = list(filter(_is_an_exchange, records))[-1:]
    if len(found) != 1:
        problem = "This recording has no step"
        if found:
            problem = "Several steps' ids start with"
        raise UsageError(f"{problem} {reference!r}. `mellow log trace:ID` lists the steps.")
    # A tool's first request can start a moment before its inferred step does.
    return min(one.started_us for one in records if found[0].id in (one.id, one.parent_id))
