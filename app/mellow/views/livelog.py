"""Turns the bus's events into entries of the live log."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from mellow.base.records import RUNTIME_SOURCES, Record
from mellow.base.text import Line, Tone, split_lines
from mellow.base.units import format_duration, now, to_datetime
from mellow.capture.events import (
    Event,
    Explained,
    Level,
    Notice,
    PeerJoined,
    PeerLeft,
    Recorded,
    Started,
)
from mellow.views import cells

Category = Literal["generation", "validation", "sampling", "tools", "requests", "runs", "system"]

_LEVEL_TONES: dict[Level, Tone] = {"info": "muted", "warning": "warning", "error": "bad"}
_START_LABELS = {
    "run": "run-start",
    "model": "model-call",
    "tool": "tool-call",
    "approval": "approval?",
}
_END_LABELS = {"run": "run-end", "model": "model-reply", "tool": "tool-result"}
_CATEGORIES: dict[str, Category] = {
    "model": "generation",
    "tool": "tools",
    "approval": "tools",
    "run": "runs",
    "system": "system",
}
_CLOCK_WIDTH = 10


class LogEntry(NamedTuple):
    """The lines of the live log for one event."""

    moment: int
    """When it happened, which for an activity's end is a little before it is announced."""
    category: Category
    lines: Sequence[Line]
    record_id: str | None = None
    is_detail: bool = False


def log_entries(event: Event) -> Iterator[LogEntry]:
    """The entries for an event. Some events have none."""
    match event:
        case Explained():
            lines: list[Line] = [
                [(text, _tone_of(text, event))] for text in split_lines(event.text)
            ]
            entry = _entry(event.moment_us, event.category, lines, event.record_id)
            yield entry._replace(is_detail=event.level == "debug")
        case Started(record) if record.kind in _START_LABELS and not _is_explained(record):
            line = _labelled(_START_LABELS[record.kind], cells.kind(record)[1], record.summary)
            yield _entry(record.started_us, _category(record), [line], record.id)
        case Recorded(records):
            for record in records:
                if not _is_explained(record):
                    ended = record.started_us + (record.duration_us or 0)
                    yield _entry(ended, _category(record), [_end_line(record)], record.id)
        case Notice(text, level):
            yield system_entry(level, _LEVEL_TONES[level], text)
        case PeerJoined(peer) if peer.role == "server":
            yield system_entry("server", "muted", f"Recording at {peer.url}")
        case PeerLeft(peer) if peer.role == "server":
            yield system_entry("server", "warning", "The server has stopped.")


def system_entry(label: str, tone: Tone, text: str) -> LogEntry:
    """An entry for a message from Mellow itself."""
    return _entry(now(), "system", [_labelled(label, tone, " ".join(text.split()))])


def _entry(
    moment: int, category: Category, lines: list[Line], record_id: str | None = None
) -> LogEntry:
    """An entry with the time before its first line."""
    stamped: list[Line] = []
    margin = f"{to_datetime(moment):%H:%M:%S}"
    for line in lines:
        stamped.append([(margin.ljust(_CLOCK_WIDTH), "muted"), *line])
        margin = ""
    return LogEntry(moment, category, stamped, record_id)


def _is_explained(record: Record) -> bool:
    """Whether the debug plugins already log this step, so that it needs no entry of its own."""
    if record.source not in RUNTIME_SOURCES or record.parent_id is None:
        return False
    if record.kind == "model":
        return record.outcome in (None, "ok")
    return record.kind in ("validation", "sampling")


def _category(record: Record) -> Category:
    return _CATEGORIES.get(record.kind, "requests")


def _tone_of(text: str, event: Explained) -> Tone:
    if text.lstrip(" [").startswith("❌"):
        return "bad"
    if event.level == "debug":
        return "muted"
    return "plain"


def _end_line(record: Record) -> Line:
    label, text = _labelled(
        _END_LABELS.get(record.kind, record.kind), cells.kind(record)[1], record.summary
    )
    status, tone = cells.status(record)
    duration = "" if record.duration_us is None else f"{format_duration(record.duration_us)}  "
    return [label, (f"{status} ", tone), (duration, "muted"), text]


def _labelled(label: str, tone: Tone, text: str) -> Line:
    return [(f"{label:<12} ", tone), (text, "plain")]
