"""A chart of the phases of requests, from connecting to the last byte."""

from collections.abc import Sequence

from mellow.base.records import Entry, tokens_per_second
from mellow.base.text import Line, Span, Tone
from mellow.base.units import format_duration
from mellow.views.lines import BLANK

_BAR_WIDTH = 36
_TONES: dict[str, Tone] = {
    "connect": "key",
    "TLS": "literal",
    "first byte": "warning",
    "body": "good",
}


def timing_lines(entries: Sequence[tuple[str, Entry]]) -> list[Line]:
    """A block for each named entry, the last one first. All bars are on one scale."""
    longest = max(entry.record.duration_us or 0 for _, entry in entries)
    lines: list[Line] = []
    for name, entry in reversed(entries):
        record = entry.record
        title: list[Span] = [
            (f"{name}  ", "strong"),
            (format_duration(record.duration_us or 0), "plain"),
        ]
        if record.first_token_us is not None:
            title.append((f" · first token {format_duration(record.first_token_us)}", "muted"))
        if speed := tokens_per_second(record):
            title.append((f" · {speed:.0f} tok/s", "muted"))
        lines += [BLANK, title, *_phase_lines(entry, _BAR_WIDTH / max(1, longest))]
    return lines[1:]


def _phase_lines(entry: Entry, scale: float) -> list[Line]:
    """A bar for each phase. `scale` is in cells per microsecond."""
    ends = dict(entry.content.phase_ends_us)
    if "first byte" in ends:
        ends["body"] = entry.record.duration_us or 0
    lines: list[Line] = []
    start = 0
    for phase, end in ends.items():
        offset = min(round(start * scale), _BAR_WIDTH - 1)
        bar = "█" * max(1, round(end * scale) - offset)
        label = f"  {phase:<11}{format_duration(max(0, end - start)):>8}  "
        lines.append([(label + " " * offset, "muted"), (bar, _TONES.get(phase, "plain"))])
        start = end
    return lines
