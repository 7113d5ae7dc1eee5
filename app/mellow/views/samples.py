"""Repeated sends: how many succeeded, how long they took and what came back."""

from collections.abc import Sequence

from mellow.base.text import Line, Span, Tone, plural
from mellow.base.units import format_duration
from mellow.replay.pingmate.repeats import Samples
from mellow.views import cells
from mellow.views.charts import sparkline
from mellow.views.lines import BLANK, Joined, paragraph

_CHART_WIDTH = 36


def samples_lines(samples: Samples) -> Sequence[Line]:
    answers = samples.answers
    blocks: list[Sequence[Line]] = [
        [
            [
                (f"{samples.succeeded} of {plural(samples.count, 'send')} ok", _tone(samples)),
                (f" · {plural(len(answers), 'distinct answer')}", "plain"),
            ],
            *latency_lines(samples),
        ]
    ]
    for answer in answers:
        heading: Line = [(f"{answer.count}× ", "strong"), cells.status(answer.first)]
        blocks += [[BLANK, heading], paragraph(answer.text or "(empty)", indent="  ")]
    return Joined(*blocks)


def uptime(samples: Samples) -> Span:
    if not samples.count:
        return "waiting for the first check", "muted"
    # Rounded down: one failure in a thousand must not read as 100%.
    share = samples.succeeded * 1000 // samples.count / 10
    state = "up" if samples.recent[-1].outcome == "ok" else "✗ down"
    return f"{state} · {share:g}% of {plural(samples.count, 'check')} ok", _tone(samples)


def latency_lines(samples: Samples) -> list[Line]:
    recent = list(samples.recent)[-_CHART_WIDTH:]
    bars = sparkline([(r.duration_us or 0) if r.outcome == "ok" else 0 for r in recent])
    chart: list[Span] = [
        (bar, "accent") if record.outcome == "ok" else ("✗", "bad")
        for bar, record in zip(bars, recent, strict=True)
    ]
    spread = " · ".join(f"{name} {format_duration(t)}" for name, t in samples.latency.items())
    lines: list[Line] = [[(spread, "muted")]] if spread else []
    return [*lines, chart] if chart else lines


def _tone(samples: Samples) -> Tone:
    return (
        "good" if samples.succeeded == samples.count else "warning" if samples.succeeded else "bad"
    )
