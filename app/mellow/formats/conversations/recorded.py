"""Leaves out the part of a coding agent's log that Mellow recorded as it happened."""

from functools import partial

from mellow.base.records import Entry
from mellow.base.text import plural
from mellow.store.write.duplicates import recorded_twins
from mellow.store.write.writer import LogWriter


class RecordedCalls:
    """Drops the saved calls that the log holds as traffic or spans, so that none counts twice."""

    def __init__(self, writer: LogWriter) -> None:
        self._writer = writer
        self._traces: dict[str, str] = {}
        """For each call that was left out, the trace that holds it."""
        self._roots: dict[str | None, Entry] = {}
        """Each trace's root waits for a step that is kept."""
        self._kept_traces: set[str | None] = set()

    async def without(self, batch: list[Entry]) -> list[Entry]:
        """Returns the batch without those calls, their tool calls, and traces that are all such."""
        calls = [one for one, _ in batch if one.kind == "model" and one.input_tokens]
        if calls:
            twins = await self._writer.run(partial(recorded_twins, calls))
            self._traces |= {call_id: twin.trace_id or "" for call_id, twin in twins.items()}
        kept = []
        for entry in batch:
            record = entry.record
            if record.kind == "run" and record.trace_id not in self._kept_traces:
                self._roots[record.trace_id] = entry
            elif record.id not in self._traces and record.parent_id not in self._traces:
                if root := self._roots.pop(record.trace_id, None):
                    kept.append(root)
                kept.append(entry)
                self._kept_traces.add(record.trace_id)
        return kept

    def notes(self) -> list[str]:
        """Returns a sentence that says what was left out, if anything was."""
        traces = set(self._traces.values())
        if not traces:
            return []
        where = plural(len(traces), "trace")
        if len(traces) == 1:
            where = f"trace {traces.pop()[:8]}"
        return [f"Left out {plural(len(self._traces), 'model call')} already recorded in {where}."]
