"""A rerun before it starts, and after it has ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mellow.base.records import Outcome, Record
from mellow.ingest.run.offline.playback import Miss


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """A rerun that has been checked, and can be run any number of times. Its text is masked."""

    original: Record
    """The record of the run."""
    summary: str
    """A sentence that says where it starts, and what is changed."""
    live_calls: Sequence[Record]
    """The original's model calls from the step on. A rerun makes about as many."""
    notes: Sequence[str]
    case: str | None = None
    """The case that the original was given, which a rerun keeps."""
    command: str | None = None
    """The shell line that will be started. None for Mellow's runtime, which starts no program."""
    folder: str | None = None
    reset: str | None = None
    """The user's shell command that restores the folder before the program starts."""
    live_filter: str | None = None
    """The requests that go out for real though the recording lacks them."""

    @property
    def trace_id(self) -> str:
        """The original's."""
        return self.original.trace_id or ""

    @property
    def cost(self) -> float | None:
        """What `live_calls` cost, in US dollars. None if a price is not known."""
        costs = [call.cost for call in self.live_calls if call.cost is not None]
        return sum(costs) if len(costs) == len(self.live_calls) else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """How a rerun ended. Its whole trace is in the log, and its text is masked."""

    trace_id: str
    outcome: Outcome
    """Of the new run. It is `denied` if the run was blocked."""
    error: str | None
    status: int | None = None
    """A program's exit status, which is negative if a signal ended it."""
    output: str = ""
    """The end of a program's standard output, or the answer of Mellow's runtime."""
    error_output: str = ""
    blocked_by: str | None = None
    """The request that it needed and could not make, such as `POST https://shop.example/refund`."""
    misses: Sequence[Miss] = field(default=(), repr=False)
    """A program's refused requests, each with the reason and the nearest recorded one."""
    notes: Sequence[str] = ()

    @property
    def is_blocked(self) -> bool:
        """A blocked run has neither passed nor failed."""
        return self.blocked_by is not None

    def as_json(self) -> dict[str, Any]:
        names = ("trace_id", "outcome", "error", "status", "output", "error_output", "blocked_by")
        return {name: getattr(self, name) for name in names} | {"notes": list(self.notes)}
