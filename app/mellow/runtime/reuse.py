"""Shows, in a fork's trace, the steps that it takes over instead of taking them again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mellow.base.records import Record
from mellow.capture.capture import Capture
from mellow.capture.context import Context

GIVEN = "changed: "
"""Opens the summary of a result that the user gave."""


class Reused(NamedTuple):
    record: Record
    depth: int


async def show_reused(capture: Capture, context: Context, steps: Sequence[Reused]) -> None:
    """Each is a span that points at its record, so no cost or tool call is counted twice."""
    parents = [context]
    for record, depth in steps:
        label = "from PingMate" if record.source == "pingmate" else "reused"
        pointing = replace(parents[depth], replay_of=record.id)
        step = await capture.step(pointing, "span", f"{label}: {record.summary}")
        step.finish("ok", "")
        parents[depth + 1 :] = [step.context]
