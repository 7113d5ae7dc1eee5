"""Events as entries of the live log."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from mellow.base.records import RUNTIME_SOURCES, Record
from mellow.base.text import Line, Tone, split_lines
from mellow.base.units import format_duration, now, to_datetime
from mellow.capture.events.types import (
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
_OPENINGS = {
    "run": "run-start",
    "model": "model-call",
    "tool": "tool-call",
    "approval": "approval?",
}
_ENDINGS = {"run": "run-end", "model": "model-reply", "tool": "tool-result"}
_CATEGORIES: dict[str, Category] = {
    "model": "generation",
    "tool": "tools",
    "approval": "tools",
    "run": "runs",
    "system": "system",
}
_CLOCK_WIDTH = 10


class LogEntry(NamedTuple):
    moment: int
    """When it happened. An ending is announced a little later than that."""
    category: Category
    lines: Sequence[Line]
    record_id: str | None = None
    is_detail: bool = False


def log_entries(event: Event) -> Iterator[LogEntry]:
    match event:
        case Explained():
            lines: list[Line] = [
                [(text, _tone_of(text, event))] for text in split_lines(event.text)
            ]
            entry = _entry(event.moment_us, event.category, lines, event.record_id)
            yield entry._replace(is_detail=event.level == "debug")
        case Started(record) if record.kind in _OPENINGS and not _is_explained(record):
            line = _labelled(_OPENINGS[record.kind], cells.kind(record)[1], record.summary)
            yield _entry(record.started_us, _category(record), [line], record.id)
        case Recorded(records):
            for record in records:
                if not _is_explained(record):
                    ended = record.started_us + (record.duration_us or 0)
                    yield _entry(ended, _category(record), [_ending(record)], record.id)
        case Notice(text, level):
            yield system_entry(level, _LEVEL_TONES[level], text)
        case PeerJoined(peer) if peer.role == "server":
            yield system_entry("server", "muted", f"Recording at {peer.url}")
        case PeerLeft(peer) if peer.role == "server":
            yield system_entry("server", "warning", "The server has stopped.")


def system_entry(label: str, tone: Tone, text: str) -> LogEntry:
    return _entry(now(), "system", [_labelled(label, tone, " ".join(text.split()))])


def _entry(
    moment: int, category: Category, lines: list[Line], record_id: str | None = None
) -> LogEntry:
    clock = f"{to_datetime(moment):%H:%M:%S}"
    stamped: list[Line] = [
        [(("" if n else clock).ljust(_CLOCK_WIDTH), "muted"), *line] for n, line in enumerate(lines)
    ]
    return LogEntry(moment, category, stamped, record_id)


def _is_explained(record: Record) -> bool:
    """The runtime tells of these steps in the debug plugins' words, unless a call goes wrong."""
    is_told = record.kind in ("validation", "sampling") or (
        record.kind == "model" and record.outcome in (None, "ok")
    )
    return is_told and record.source in RUNTIME_SOURCES and record.parent_id is not None


def _category(record: Record) -> Category:
    return _CATEGORIES.get(record.kind, "requests")


def _tone_of(text: str, event: Explained) -> Tone:
    return (
        "bad"
        if text.lstrip(" [").startswith("❌")
        else "muted"
        if event.level == "debug"
        else "plain"
    )


def _ending(record: Record) -> Line:
    label, text = _labelled(
        _ENDINGS.get(record.kind, record.kind), cells.kind(record)[1], record.summary
    )
    status, tone = cells.status(record)
    took = "" if record.duration_us is None else f"{format_duration(record.duration_us)}  "
    return [label, (f"{status} ", tone), (took, "muted"), text]


def _labelled(label: str, tone: Tone, text: str) -> Line:
    return [(f"{label:<12} ", tone), (text, "plain")]
