"""What a report may say about a trace, and helpers that write its Markdown."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from mellow.analysis.traces import Trace
from mellow.base.records import RUNTIME_SOURCES, WITHHELD, Content, Entry, Kind, Payload, Record
from mellow.base.text import as_text, is_binary, split_lines, visible
from mellow.base.units import format_size
from mellow.dialects.reading import reply_of
from mellow.store.read.reader import LogReader

TO_FILL_IN = "**Left to fill in**"

_LONGEST_QUOTE = 2000


@dataclass(frozen=True, slots=True)
class ReporterNotes:
    """The parts of a report that only the user can supply."""

    expected: str | None = None
    observed: str | None = None
    prompt: str | None = None
    """The smallest prompt that still shows the fault."""
    screen: str | None = None
    """What the program's interface showed in the end."""
    inspected: str | None = None
    """What was only read in source, and not run."""


class Story:
    """A trace's records and their content, as the report's sections read them.

    All content passes through here, so that a report without content cannot hold any.
    """

    def __init__(self, log: LogReader, trace: Trace, *, has_content: bool) -> None:
        self.trace = trace
        self.has_content = has_content
        self._log = log

    @cached_property
    def steps(self) -> list[tuple[int, Record]]:
        """Each step's depth and record. A tool call that never ran is among them, with no seq."""
        return [(step.depth, self._shown(step.record)) for step in self.trace.steps]

    @cached_property
    def records(self) -> list[Record]:
        """The records that are in the log, in order of their start."""
        logged = [record for _, record in self.steps if record.seq]
        return sorted(logged, key=lambda record: record.started_us)

    @property
    def holds_content(self) -> bool:
        """Whether any record has content. The log's own policy may have withheld it."""
        return not all(record.withheld for record in self.records)

    @cached_property
    def run(self) -> Record | None:
        """The first record of kind `run`: of a program, or of an agent's turn."""
        return next(iter(self.of_kind("run")), None)

    @cached_property
    def agent_run(self) -> Record | None:
        """The run, if Mellow's own runtime made it."""
        run = self.run
        if run and (run.agent or run.source in RUNTIME_SOURCES):
            return run
        return None

    def of_kind(self, kind: Kind) -> list[Record]:
        """The records of one kind, without the extra versions that breakpoints keep."""
        return [one for one in self.records if one.kind == kind and one.source != "breakpoint"]

    async def entry(self, record: Record) -> Entry:
        if not record.seq or record.withheld:
            return Entry(record, Content())
        return await self._log.entry(record)

    async def input_text(self, record: Record) -> str:
        """The step's input as text."""
        return _text_of(record, (await self.entry(record)).content.request)

    async def output_text(self, record: Record) -> str:
        """The step's output as text. For a model call, its answer and its tool calls."""
        entry = await self.entry(record)
        reply = reply_of(entry)
        if not reply:
            return _text_of(record, entry.content.response) or record.error or ""
        parts = [reply.message.text, *map(str, reply.message.tool_calls), record.error]
        return "\n".join(filter(None, parts))

    def _shown(self, record: Record) -> Record:
        if self.has_content:
            return record
        return Entry(record, Content()).without_content().record


def _text_of(record: Record, payload: Payload | None) -> str:
    if record.withheld:
        return WITHHELD
    body = payload.body if payload else b""
    if is_binary(body):
        return f"[{format_size(len(body))} of binary data]"
    return as_text(body)


def section(title: str, *paragraphs: str | None) -> str:
    return "\n\n".join([f"## {title}", *filter(None, paragraphs)])


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def block(text: str) -> str:
    """A code block. It is indented, so that no line of it can pass for the export's fence."""
    return "\n".join(f"    {visible(line)}".rstrip() for line in split_lines(text.strip("\n")))


def quoted(label: str, text: str) -> str:
    """A label, then as much of the text as a report quotes, in a code block."""
    if not text.strip():
        return f"{label}: empty."
    if len(text) > _LONGEST_QUOTE:
        label += f", the first {_LONGEST_QUOTE:,} of {len(text):,} characters"
    return f"{label}:\n\n{block(text[:_LONGEST_QUOTE])}"
