"""Turns the bus's events into entries of the live log."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from mellow.base.records import RUNTIME_SOURCES, Record
from mellow.base.text import Line, Span, Tone, split_lines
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
from mellow.views.lines import line_width

Category = Literal["generation", "validation", "sampling", "tools", "requests", "runs", "system"]

_LEVEL_TONES: dict[Level, Tone] = {"info": "muted", "warning": "warning", "error": "bad"}
_MARKS: dict[Tone, str] = {"bad": "✗", "warning": "!"}
_START_LABELS = {
    "run": "run-start",
    "model": "model-call",
    "tool": "tool-call",
    "approval": "approval?",
    "sampling": "attempt",
}
_END_LABELS = {
    "run": "run-end",
    "model": "model-reply",
    "tool": "tool-result",
    "sampling": "attempt-end",
}
_CATEGORIES: dict[str, Category] = {
    "model": "generation",
    "tool": "tools",
    "approval": "tools",
    "validation": "validation",
    "sampling": "sampling",
    "run": "runs",
    "system": "system",
}
_CLOCK_WIDTH = 9
_LABEL_WIDTH = 11
_STATUS_WIDTH = 5
_DURATION_WIDTH = 7
_TEXT_COLUMN = _CLOCK_WIDTH + _LABEL_WIDTH + 1 + _STATUS_WIDTH + _DURATION_WIDTH + 2


class LogEntry(NamedTuple):
    """The lines of the live log for one event."""

    moment: int
    """When it happened, which for an activity's end is a little before it is announced."""
    category: Category
    lines: Sequence[Line]
    record_id: str | None = None
    is_from_plugin: bool = False
    """Whether it is a debug plugin's own text, and not in the log's columns."""
    is_detail: bool = False
    """Whether the plugin logged it at the DEBUG level."""
    is_explained: bool = False
    """Whether the debug plugins log this step too, so that it gives way to their lines."""


def log_entries(event: Event) -> Iterator[LogEntry]:
    """The entries for an event. Some events have none."""
    match event:
        case Explained():
            lines: list[Line] = [
                [(text, _tone_of(text, event))] for text in split_lines(event.text)
            ]
            entry = _entry(event.moment_us, event.category, lines, event.record_id)
            yield entry._replace(is_from_plugin=True, is_detail=event.level == "debug")
        case Started(record) if record.kind in _START_LABELS:
            line = _columns(_START_LABELS[record.kind], cells.kind(record)[1], record.summary)
            yield _record_entry(record, record.started_us, line)
        case Recorded(records):
            for record in records:
                ended = record.started_us + (record.duration_us or 0)
                yield _record_entry(record, ended, _end_line(record))
        case Notice(text, level):
            yield system_entry(level, _LEVEL_TONES[level], text)
        case PeerJoined(peer) if peer.role == "server":
            yield system_entry("server", "muted", f"Recording at {peer.url}")
        case PeerLeft(peer) if peer.role == "server":
            yield system_entry("server", "warning", "The server has stopped.")


def system_entry(label: str, tone: Tone, text: str) -> LogEntry:
    """An entry for a message from Mellow itself."""
    return _entry(now(), "system", [_columns(label, tone, " ".join(text.split()))])


def breakpoint_entry(label: str, record: Record, text: str) -> LogEntry:
    """An entry for a call that was held, or whose hold has ended."""
    return _entry(now(), _category_of(record), [_columns(label, "warning", text)], record.id)


def text_column(line: Line) -> int | None:
    """Where the text of an entry's line starts, or None if the line is not in columns."""
    if line_width(line[:-1]) == _TEXT_COLUMN:
        return _TEXT_COLUMN
    return None


def _category_of(record: Record) -> Category:
    return _CATEGORIES.get(record.kind, "requests")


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
    """Whether the debug plugins already log this step, so that one of the two entries is enough."""
    if record.source not in RUNTIME_SOURCES or record.parent_id is None:
        return False
    if record.kind == "model":
        return record.outcome in (None, "ok")
    return record.kind in ("validation", "sampling")


def _record_entry(record: Record, moment: int, line: Line) -> LogEntry:
    entry = _entry(moment, _category_of(record), [line], record.id)
    return entry._replace(is_explained=_is_explained(record))


def _tone_of(text: str, event: Explained) -> Tone:
    if text.lstrip(" [").startswith("❌"):
        return "bad"
    if event.level == "debug":
        return "muted"
    return "plain"


def _end_line(record: Record) -> Line:
    status, tone = cells.status(record)
    text = record.summary
    if record.source == "breakpoint":
        text = f"[the server's version] {text}"
    if len(status) > _STATUS_WIDTH:
        # The word moves into the text, so that the columns stay narrow.
        word = status.lstrip("✗✂⊘ ")
        if word != "failed":  # The mark says that.
            text = f"{word}: {text}"
        status = _MARKS.get(tone, "")
    duration = "" if record.duration_us is None else format_duration(record.duration_us)
    label = _END_LABELS.get(record.kind, record.kind)
    return _columns(label, cells.kind(record)[1], text, (status, tone), duration)


def _columns(
    label: str, tone: Tone, text: str, status: Span = ("", "plain"), duration: str = ""
) -> Line:
    """An entry's line after the clock: what happened, how it ended, how long it took, its text."""
    return [
        (f"{label:<{_LABEL_WIDTH}} ", tone),
        (f"{status[0]:<{_STATUS_WIDTH}}", status[1]),
        (f"{duration:>{_DURATION_WIDTH}}  ", "muted"),
        (text, "plain"),
    ]
