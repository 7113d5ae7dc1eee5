"""A trace as far as its report may tell it, and the Markdown that a report is made of."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from mellow.analysis.traces.tree import Trace
from mellow.base.records import RUNTIME_SOURCES, WITHHELD, Content, Entry, Kind, Payload, Record
from mellow.base.text import as_text, is_binary, split_lines, visible
from mellow.base.units import format_size
from mellow.dialects.reading import reply_of
from mellow.store.read.reader import LogReader

TO_FILL_IN = "**Left to fill in**"

_LONGEST_QUOTE = 2000


@dataclass(frozen=True, slots=True)
class ReporterNotes:
    """What only the user knows."""

    expected: str | None = None
    observed: str | None = None
    prompt: str | None = None
    """The smallest one that still shows the fault."""
    screen: str | None = None
    """What the program's interface showed in the end."""
    inspected: str | None = None
    """What was only read in source, and not run."""


class Story:
    """All content passes through here, so that a report without content cannot hold any."""

    def __init__(self, log: LogReader, trace: Trace, *, has_content: bool) -> None:
        self.trace, self.has_content = trace, has_content
        self._log = log

    @cached_property
    def steps(self) -> list[tuple[int, Record]]:
        """With their depths. A tool call that never ran is among them, and has no seq."""
        return [(step.depth, self._shown(step.record)) for step in self.trace.steps]

    @cached_property
    def records(self) -> list[Record]:
        """Those in the log, in order of their start."""
        logged = [record for _, record in self.steps if record.seq]
        return sorted(logged, key=lambda record: record.started_us)

    @property
    def holds_content(self) -> bool:
        """The log's own policy may have withheld it."""
        return not all(record.withheld for record in self.records)

    @cached_property
    def run(self) -> Record | None:
        """The record of the whole: of a program, or of an agent's turn."""
        return next(iter(self.of_kind("run")), None)

    @cached_property
    def turn(self) -> Record | None:
        """The run, if it is one of Mellow's own runtime."""
        run = self.run
        return run if run and (run.agent or run.source in RUNTIME_SOURCES) else None

    def of_kind(self, kind: Kind) -> list[Record]:
        """Without the second versions that breakpoints kept."""
        return [one for one in self.records if one.kind == kind and one.source != "breakpoint"]

    async def entry(self, record: Record) -> Entry:
        is_there = record.seq and not record.withheld
        return await self._log.entry(record) if is_there else Entry(record, Content())

    async def given(self, record: Record) -> str:
        return _text_of(record, (await self.entry(record)).content.request)

    async def result(self, record: Record) -> str:
        entry = await self.entry(record)
        if not (reply := reply_of(entry)):
            return _text_of(record, entry.content.response) or record.error or ""
        said = [reply.message.text, *map(str, reply.message.tool_calls), record.error]
        return "\n".join(filter(None, said))

    def _shown(self, record: Record) -> Record:
        return record if self.has_content else Entry(record, Content()).without_content().record


def _text_of(record: Record, payload: Payload | None) -> str:
    if record.withheld:
        return WITHHELD
    body = payload.body if payload else b""
    return f"[{format_size(len(body))} of binary data]" if is_binary(body) else as_text(body)


def section(title: str, *paragraphs: str | None) -> str:
    return "\n\n".join([f"## {title}", *filter(None, paragraphs)])


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def block(text: str) -> str:
    """Indented, so that no recorded line can pass for the start of the export."""
    return "\n".join(f"    {visible(line)}".rstrip() for line in split_lines(text.strip("\n")))


def quoted(label: str, text: str) -> str:
    if not text.strip():
        return f"{label}: empty."
    if len(text) > _LONGEST_QUOTE:
        label += f", the first {_LONGEST_QUOTE:,} of {len(text):,} characters"
    return f"{label}:\n\n{block(text[:_LONGEST_QUOTE])}"
