"""The results of repeated sends: how many succeeded, how long they took and what came back."""

from collections.abc import Sequence

from mellow.base.text import Line, Span, Tone, plural
from mellow.base.units import format_duration
from mellow.replay.pingmate.repeats import Samples
from mellow.views import cells
from mellow.views.charts import sparkline
from mellow.views.lines import BLANK, Joined, paragraph

_CHART_WIDTH = 36


def samples_lines(samples: Samples) -> Sequence[Line]:
    """The counts and the latencies, then each distinct answer."""
    answers = samples.answers
    counts: Line = [
        (f"{samples.succeeded} of {plural(samples.count, 'send')} ok", _tone(samples)),
        (f" · {plural(len(answers), 'distinct answer')}", "plain"),
    ]
    blocks: list[Sequence[Line]] = [[counts, *_latency_lines(samples)]]
    for answer in answers:
        heading: Line = [(f"{answer.count}× ", "strong"), cells.status(answer.first)]
        blocks += [[BLANK, heading], paragraph(answer.text or "(empty)", indent="  ")]
    return Joined(*blocks)


def uptime(samples: Samples) -> Span:
    """The state of a monitored request, and the share of its checks that passed."""
    if not samples.count:
        return "waiting for the first check", "muted"
    # Rounded down: one failure in a thousand must not read as 100%.
    share = samples.succeeded * 1000 // samples.count / 10
    state = "up" if samples.recent[-1].outcome == "ok" else "✗ down"
    return f"{state} · {share:g}% of {plural(samples.count, 'check')} ok", _tone(samples)


def _latency_lines(samples: Samples) -> list[Line]:
    """The percentiles, and a chart of the latest sends in which a failure is a cross."""
    lines: list[Line] = []
    figures = [f"{name} {format_duration(time)}" for name, time in samples.latency.items()]
    if figures:
        lines.append([(" · ".join(figures), "muted")])
    recent = list(samples.recent)[-_CHART_WIDTH:]
    durations = [(record.duration_us or 0) if record.outcome == "ok" else 0 for record in recent]
    chart: list[Span] = [
        (bar, "accent") if record.outcome == "ok" else ("✗", "bad")
        for bar, record in zip(sparkline(durations), recent, strict=True)
    ]
    if chart:
        lines.append(chart)
    return lines


def _tone(samples: Samples) -> Tone:
    if samples.succeeded == samples.count:
        return "good"
    if samples.succeeded:
        return "warning"
    return "bad"
