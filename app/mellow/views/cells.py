"""A record's fields, each short enough for a table cell. Colour is never the only signal."""

import math

from mellow.base.records import Record
from mellow.base.text import Span, Tone
from mellow.base.units import format_count, format_duration, now, to_datetime

UNKNOWN: Span = ("–", "muted")
FINDING: Span = ("⚠", "warning")

OUTCOMES: dict[str | None, Span] = {
    None: ("running", "accent"),
    "ok": ("ok", "good"),
    "failed": ("✗ failed", "bad"),
    "truncated": ("✂ cut off", "warning"),
    "cancelled": ("cancelled", "warning"),
    "denied": ("⊘ denied", "bad"),
    "interrupted": ("✗ killed", "bad"),
}
_KIND_TONES: dict[str, Tone] = {
    "model": "accent",
    "tool": "literal",
    "http": "key",
    "run": "strong",
}


def clock(record: Record) -> Span:
    return moment(record.started_us)


def moment(started_us: int) -> Span:
    """The time if it is today's, and otherwise the date."""
    started = to_datetime(started_us)
    is_today = started.date() == to_datetime(now()).date()
    return f"{started:%H:%M:%S}" if is_today else f"{started:%b %d}", "muted"


def kind(record: Record) -> Span:
    return record.kind, _KIND_TONES.get(record.kind, "muted")


def source(record: Record) -> Span:
    return record.source, "muted"


def locality(record: Record) -> Span:
    return ("↗cloud", "warning") if record.locality == "cloud" else ("local", "muted")


def destination(record: Record) -> Span:
    return record.provider or record.host or "", "muted"


def summary(record: Record) -> Span:
    text = record.summary_without_role if record.role == "reused" else record.summary
    return "↻ " * bool(record.replay_of) + text, "muted" if record.withheld else "plain"


def _is_reused(record: Record) -> bool:
    """A fork's pointer to a step. Its own outcome says nothing of how that step went."""
    return record.kind == "span" and record.replay_of is not None and record.tool is None


def status(record: Record) -> Span:
    if _is_reused(record):
        return "reused", "muted"
    if record.status and record.outcome == "ok":
        return str(record.status), "good"
    if record.status and record.status >= 400:
        return f"✗ {record.status}", "bad"
    return OUTCOMES[record.outcome]


def duration(record: Record) -> Span:
    if record.duration_us is None:
        return UNKNOWN if record.outcome else ("", "muted")
    return format_duration(record.duration_us), "plain"


def tokens(record: Record) -> Span:
    counts = (record.input_tokens, record.output_tokens)
    if record.kind != "model" or record.outcome is None:
        return "", "muted"
    if counts == (None, None):
        return UNKNOWN
    return "→".join("–" if count is None else format_count(count) for count in counts), "muted"


def cost(record: Record) -> Span:
    if record.kind != "model" or record.outcome is None:
        return "", "muted"
    if record.cost is None:
        return UNKNOWN
    return dollars(record.cost, record.cost_is_lower_bound), "muted"


def dollars(amount: float, is_lower_bound: bool = False) -> str:
    if is_lower_bound:
        # Rounded down, so that it stays true. The small term undoes a float's own error.
        places = 2 if amount >= 0.1 else 4
        if amount < 0.0001:
            places = 5
        bound = math.floor(amount * 10**places + 1e-6) / 10**places
        return f"≥${bound:,.{places}f}" if bound else "≥$0"
    places = 2 if amount >= 0.1 or not amount else 4 if amount >= 0.001 else 5
    return f"${max(amount, 0.00001 * bool(amount)):,.{places}f}"


def verdict(record: Record) -> list[Span]:
    """Status, outcome and duration, for a title."""
    spans: list[Span] = [status(record)]
    if record.status and record.status < 400 and record.outcome != "ok":
        spans.insert(0, (f"{record.status} ", "plain"))
    if record.duration_us is not None:
        spans.append((f" · {format_duration(record.duration_us)}", "muted"))
    return spans
