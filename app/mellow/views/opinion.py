"""A judge's opinion as lines. It is always labelled as one model's opinion."""

import textwrap
from collections.abc import Iterator

from mellow.analysis.opinion import Opinion
from mellow.base.text import Line, Tone, one_line, visible
from mellow.views.lines import cut

_EVIDENCE = {
    "elsewhere": "These words are in the run, but not at that step.",
    "not found": "Its quote is not in the run, so do not rely on this.",
}


def opinion_lines(opinion: Opinion, width: int) -> Iterator[Line]:
    yield [(f"The opinion of {visible(opinion.model)}", "heading"), (", not proved", "muted")]
    if opinion.problem:
        yield from _wrapped(opinion.problem, width, "warning")
        yield from _wrapped(opinion.reason, width, "muted", "It said: ")
        return
    if opinion.step is None:
        yield from _wrapped(f"Nothing went wrong. {opinion.reason}", width)
        return
    step: Line = [(f"  {opinion.step.reference} ", "accent"), (opinion.step.summary, "strong")]
    yield cut(step, width)
    yield from _wrapped(opinion.reason, width)
    if opinion.quote:
        yield from _wrapped(opinion.quote, width, "literal", "│ ")
    if opinion.evidence in _EVIDENCE:
        yield from _wrapped(_EVIDENCE[opinion.evidence], width, "warning", "⚠ ")
    if opinion.change:
        label = "Try adding: " if opinion.change.kind == "instruction" else "Try the result: "
        yield from _wrapped(one_line(opinion.change.text, 1000), width, "plain", label)


def _wrapped(text: str, width: int, tone: Tone = "plain", label: str = "") -> Iterator[Line]:
    for line in textwrap.wrap(visible(text), max(20, width - 2 - len(label))):
        yield [(f"  {label}", "muted"), (line, tone)]
        if label != "│ ":
            label = " " * len(label)
