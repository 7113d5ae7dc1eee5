"""Shows, in a fork's trace, the steps that it takes over instead of taking them again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mellow.base.records import Record, Role
from mellow.capture.capture import Capture
from mellow.capture.context import Context


class Reused(NamedTuple):
    record: Record
    depth: int


async def show_reused(capture: Capture, context: Context, steps: Sequence[Reused]) -> None:
    """Each is a span that points at its record, so no cost or tool call is counted twice."""
    parents = [context]
    for record, depth in steps:
        role: Role = "resent" if record.source == "pingmate" else "reused"
        pointing = replace(parents[depth], replay_of=record.id)
        step = await capture.step(pointing, "span", record.title, role=role)
        step.finish("ok", "", gist=record.gist)
        parents[depth + 1 :] = [step.context]
