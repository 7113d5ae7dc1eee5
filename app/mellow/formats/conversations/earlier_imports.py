"""Knows which sessions the log holds whole, so that an import reads only those that changed.

The record of an import lists the sessions that it read. A session is passed over while its files
have the same size and time, and the log still holds as many of its records.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from mellow import __version__
from mellow.base import jsontext
from mellow.base.jsontext import mapping
from mellow.base.records import Entry
from mellow.formats.conversations.building import record_id
from mellow.formats.conversations.files import Reading
from mellow.store.filters import parse_filter
from mellow.store.read.chain_reader import ChainReader
from mellow.store.read.reader import LogReader

WholeSessions = dict[str, dict[str, int]]
"""By a fingerprint of a session's files: how many records they gave to each trace."""


async def sessions_imported(log: LogReader) -> WholeSessions:
    """The sessions that the log's own imports read whole."""
    sessions: WholeSessions = {}
    imports = parse_filter("source:system tool:import")
    async for page in log.newest(imports, None, await log.head_seq()):
        for record in page:
            entry = await log.entry_at(record.seq)
            if entry and entry.content.response:
                facts = mapping(jsontext.parse(entry.content.response.body))
                sessions |= mapping(facts.get("sessions"))
    return sessions


class EarlierImports:
    """Skips the sessions that earlier imports stored whole, and notes those that this one reads."""

    def __init__(self, log_file: Path, known: WholeSessions, reading: Reading) -> None:
        self._log_file = log_file
        self._known = known
        self._reading = reading
        self.passed_over = 0
        self.read_whole: WholeSessions = {}
        """The sessions that this import has read with nothing left out."""

    def unless_held(
        self, files: Sequence[Path], entries: Iterator[Entry], seen: set[str]
    ) -> Iterator[Entry]:
        """A session's entries, or none if the log holds them. Then `seen` gets their ids."""
        states = [(str(path.resolve()), path.stat()) for path in files]
        stamps = [(name, state.st_size, state.st_mtime_ns) for name, state in states]
        fingerprint = record_id(__version__, sorted(stamps))
        if held := self._held_ids(self._known.get(fingerprint, {})):
            seen.update(held)
            self.passed_over += 1
            self._reading.pass_over(sum(size for _, size, _ in stamps))
            return
        left_out = self._reading.left_out
        ids: dict[str, set[str]] = defaultdict(set)
        for entry in entries:
            ids[entry.record.trace_id or ""].add(entry.record.id)
            yield entry
        if ids and self._reading.left_out == left_out:
            self.read_whole[fingerprint] = {trace: len(some) for trace, some in ids.items()}

    def _held_ids(self, counts: dict[str, int]) -> list[str]:
        """The ids of the traces' records, or none if the log lacks some."""
        held: list[str] = []
        for trace_id, count in counts.items():
            with ChainReader.open(self._log_file) as log:
                ids = log.imported_ids(trace_id)
            if len(ids) < count:
                return []
            held += ids
        return held
