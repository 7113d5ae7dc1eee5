"""Records, in a fork's trace, the steps that it takes from the original run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mellow.base.records import Record, Role
from mellow.capture.capture import Capture
from mellow.capture.context import Context


class ReusedStep(NamedTuple):
    """A step of the original run, and how deep it is among the reused steps."""

    record: Record
    depth: int


async def record_reused(capture: Capture, context: Context, steps: Sequence[ReusedStep]) -> None:
    """Records each step as a span that points at the original, so nothing is counted twice."""
    parents = [context]
    for record, depth in steps:
        role: Role = "resent" if record.source == "pingmate" else "reused"
        step_context = replace(parents[depth], replay_of=record.id)
        step = await capture.step(step_context, "span", record.title, role=role)
        step.finish("ok", "", gist=record.gist)
        parents[depth + 1 :] = [step.context]
