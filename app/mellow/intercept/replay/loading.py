"""Reads a recording from the log or from an export."""

from collections.abc import Sequence
from pathlib import Path

from mellow.errors import UsageError
from mellow.evidence.checking import Fault
from mellow.evidence.exportfile import ExportFile
from mellow.home import Home, typed_path
from mellow.intercept.replay.recording import Recording
from mellow.records import Content, Entry, Record
from mellow.store.chain import Sealed
from mellow.store.opening import open_for_reading
from mellow.store.traces import records_in_trace
from mellow.traces.recent import find_trace


async def load_recording(home: Home, source: str, live_from: str | None) -> Recording:
    """`source` names a trace or a file, and `live_from` one of its steps."""
    is_file = any(mark in source for mark in "./") or typed_path(source).is_file()
    entries = _from_file(typed_path(source)) if is_file else await _from_log(home, source)
    entries.sort(key=lambda entry: entry.record.started_us)
    records = [entry.record for entry in entries]
    cut_us = None if live_from is None else _start_of(live_from, records)
    exchanges = [entry for entry in entries if _is_an_exchange(entry.record)]
    if not exchanges:
        raise UsageError(f"{source} holds no request to answer from. Record with `mellow run`.")
    for record, _ in exchanges:
        if record.withheld and (cut_us is None or record.started_us < cut_us):
            raise UsageError(
                f"The content of #{record.seq} was withheld, so it cannot be replayed. Record with "
                'log.content = "full", and export without --no-content.'
            )
    root_id = next((record.id for record in records if record.kind == "run"), None)
    first = exchanges[0].record
    is_own = first.source != "import" and (not is_file or await _was_recorded_in(home, first))
    return Recording(exchanges, root_id, cut_us, is_file=is_file, is_own=is_own)


async def _was_recorded_in(home: Home, record: Record) -> bool:
    if not home.log_file.exists():
        return False
    async with open_for_reading(home) as log:
        try:
            return (await log.find(record.id)).source != "import"
        except UsageError:
            return False


def _is_an_exchange(record: Record) -> bool:
    """The program never got what an earlier replay refused, or what a breakpoint kept aside."""
    if record.replay_of and record.replay_of == record.parent_id:
        return False
    has_url = (record.url or "").lower().startswith(("http://", "https://"))
    return has_url and record.method is not None and record.outcome != "denied"


async def _from_log(home: Home, reference: str) -> list[Entry]:
    async with open_for_reading(home) as log:
        records = await records_in_trace(log, await find_trace(log, reference), 0)
        return [await log.entry(one) if one.method else Entry(one, Content()) for one in records]


def _from_file(path: Path) -> list[Entry]:
    with ExportFile.open(path, lambda *_: None) as file:
        try:
            found = [item for _, item in file.checked() if isinstance(item, Sealed)]
        except Fault as fault:
            raise UsageError(f"{path} does not verify. {fault} Export it again.") from None
    traces = {item.record.trace_id for item in found if item.record.method} - {None}
    if len(traces) > 1:
        raise UsageError(
            f"{path} holds {len(traces):,} traces. Export one: mellow export trace:ID -o FILE."
        )
    return [_entry(item) for item in found if not traces or item.record.trace_id in traces]


def _entry(item: Sealed) -> Entry:
    if item.content is None:
        return Entry(item.record, Content()).without_content()
    return Entry(item.record, item.content)


def _start_of(reference: str, records: Sequence[Record]) -> int:
    wanted = reference.strip().lower().removeprefix("#")
    found = [
        one for one in records if wanted and (one.id.startswith(wanted) or wanted == f"{one.seq}")
    ]
    if wanted == "last":
        found = list(filter(_is_an_exchange, records))[-1:]
    if len(found) != 1:
        problem = "Several steps' ids start with" if found else "This recording has no step"
        raise UsageError(f"{problem} {reference!r}. `mellow log trace:ID` lists the steps.")
    # A tool's first request can start a moment before its inferred step does.
    return min(one.started_us for one in records if found[0].id in (one.id, one.parent_id))
