"""Formats a record's fields as table cells.

A cell is a span: a text and a tone. The text alone always carries the meaning, since a terminal may
have no colour.
"""

import math
import re

from mellow.base.records import Record
from mellow.base.text import Line, Span, Tone, visible
from mellow.base.units import format_count, format_duration, now, to_datetime
from mellow.views.lines import cut, line_width

UNKNOWN: Span = ("–", "muted")
FINDING: Span = ("⚠", "warning")
HELD: Span = ("‖ held", "warning")

OUTCOMES: dict[str | None, Span] = {
    None: ("running", "accent"),
    "ok": ("ok", "good"),
    "failed": ("✗ failed", "bad"),
    "truncated": ("✂ cut off", "warning"),
    "cancelled": ("cancelled", "warning"),
    "denied": ("⊘ denied", "bad"),
    "interrupted": ("✗ killed", "bad"),
}
_MODEL_DATE = re.compile(r"[-@](?:\d{8}|\d{4}-\d\d-\d\d|latest)(?:-v\d.*)?$|-v\d+:\d+$")
_KIND_TONES: dict[str, Tone] = {
    "model": "accent",
    "tool": "literal",
    "http": "key",
    "run": "strong",
}


def clock(record: Record) -> Span:
    """When the record started."""
    return moment(record.started_us)


def moment(started_us: int) -> Span:
    """The time of day for a moment today, and otherwise the date."""
    started = to_datetime(started_us)
    if started.date() == to_datetime(now()).date():
        return f"{started:%H:%M:%S}", "muted"
    return f"{started:%b %d}", "muted"


def kind(record: Record) -> Span:
    return record.kind, _KIND_TONES.get(record.kind, "muted")


def source(record: Record) -> Span:
    return record.source, "muted"


def locality(record: Record) -> Span:
    if record.locality == "cloud":
        return "↗cloud", "warning"
    if record.has_unknown_locality:
        return "–", "muted"
    return "local", "muted"


def destination(record: Record) -> Span:
    return record.provider or record.host or "", "muted"


def summary(record: Record) -> Span:
    """The summary, with a mark if the record repeats another."""
    text = record.summary
    if record.role == "reused":  # The status cell says so.
        text = record.summary_without_role
    if record.replay_of:
        text = f"↻ {text}"
    if record.withheld:
        return text, "muted"
    return text, "plain"


def short_model(name: str, width: int) -> str:
    """A model's name without its date, and with only as many of its last words as fit."""
    if len(name) <= width:
        return name
    short = _MODEL_DATE.sub("", name)
    while len(short) > width and (first := re.match(r".+?[-/_](?=.)", short)):
        short = short[first.end() :]
    return short


def kind_or_model(record: Record, width: int) -> Span:
    """For a table with one column for both: a model call's model, and any other record's kind."""
    if record.kind != "model" or not record.model:
        return kind(record)
    short = short_model(record.model, width)
    # A last word without a version, such as `model` or `instruct`, would not tell which it is.
    if not re.search(r"\d", short):
        short = record.model.rpartition("/")[2]
    return short, "accent"


def answer(record: Record) -> Span:
    """A model call's summary without the model's name: its text, its tool calls or its error."""
    text = record.summary.removeprefix(f"[{record.ruling}] ")
    if not record.model or not text.startswith(record.model):
        return text, "plain"
    text = text.removeprefix(record.model)
    if text.startswith(" → "):
        return text.removeprefix(" → "), "literal"
    return text.removeprefix(":").lstrip(), "bad" if record.error else "plain"


def question_and_answer(record: Record, width: int) -> Line:
    """What a model was asked and what it said. Any other record has its summary."""
    if record.kind != "model" or record.withheld:
        return [summary(record)]
    marks: list[Span] = []
    if record.replay_of:
        marks.append(("↻ ", "plain"))
    if record.ruling:
        marks.append((f"[{record.ruling}] ", "warning"))
    # After an edit, the model answered another question than the one that the program sent.
    if not record.question or record.ruling == "request edited":
        return [*marks, answer(record)]
    asked: Line = [(record.question, "muted")]
    if record.outcome is None:
        return [*marks, *asked]
    room = width - line_width(marks)
    is_later_step = record.conversation_id not in (None, record.id) and record.role is None
    if is_later_step or record.question.startswith(("{", "[")):
        # It answers a tool, whose own row shows the result already.
        spare = room - line_width([answer(record)]) - len(" → ")
        asked = cut([(visible(record.question), "muted")], max(room // 4, spare))
    return [*marks, *sharing(asked, " → ", [answer(record)], room)]


def sharing(left: Line, arrow: str, right: Line, width: int) -> Line:
    """Two texts with an arrow between them. Each has half the room, and what the other leaves."""
    left = [(visible(text), tone) for text, tone in left]
    right = [(visible(text), tone) for text, tone in right]
    room = width - len(arrow)
    left = cut(left, max(room // 2, room - line_width(right)))
    return [*left, (arrow, "accent"), *cut(right, room - line_width(left))]


def _is_reused(record: Record) -> bool:
    """Whether this is a fork's pointer to an earlier step, whose own outcome means nothing."""
    return record.kind == "span" and record.replay_of is not None and record.tool is None


def status(record: Record) -> Span:
    """The HTTP status, or the outcome where that says more."""
    if _is_reused(record):
        return "reused", "muted"
    if record.status and record.outcome == "ok":
        return str(record.status), "good"
    if record.status and record.status >= 400:
        return f"✗ {record.status}", "bad"
    return OUTCOMES[record.outcome]


def duration(record: Record) -> Span:
    if record.duration_us is not None:
        return format_duration(record.duration_us), "plain"
    if record.outcome is None:
        return "", "muted"
    return UNKNOWN


def tokens(record: Record) -> Span:
    """A finished model call's input and output tokens, such as `1.2k→40`."""
    counts = (record.input_tokens, record.output_tokens)
    if record.kind != "model" or record.outcome is None:
        return "", "muted"
    # A call that was changed at a breakpoint has its tokens on the server's version.
    if counts == (None, None) or (record.ruling and not any(counts)):
        return UNKNOWN
    return "→".join("–" if count is None else format_count(count) for count in counts), "muted"


def cost(record: Record) -> Span:
    if record.kind != "model" or record.outcome is None:
        return "", "muted"
    if record.cost is None:
        return UNKNOWN
    return dollars(record.cost, record.cost_is_lower_bound), "muted"


def dollars(amount: float, is_lower_bound: bool = False) -> str:
    """A cost in dollars, with more decimal places for a small one. Only zero reads as zero."""
    if is_lower_bound:
        return _at_least_dollars(amount)
    if amount == 0 or amount >= 0.1:
        return f"${amount:,.2f}"
    if amount >= 0.001:
        return f"${amount:.4f}"
    return f"${max(amount, 0.00001):.5f}"


def _at_least_dollars(amount: float) -> str:
    if amount >= 0.1:
        places = 2
    elif amount >= 0.0001:
        places = 4
    else:
        places = 5
    # Rounded down, so that it stays true. The small term undoes a float's own error.
    bound = math.floor(amount * 10**places + 1e-6) / 10**places
    if not bound:
        return "≥$0"
    return f"≥${bound:,.{places}f}"


def verdict(record: Record) -> list[Span]:
    """The status, the outcome and the duration, for a title."""
    spans: list[Span] = [status(record)]
    if record.status and record.status < 400 and record.outcome != "ok":
        spans.insert(0, (f"{record.status} ", "plain"))
    if record.duration_us is not None:
        spans.append((f" · {format_duration(record.duration_us)}", "muted"))
    return spans
